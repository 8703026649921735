"""Rows of conversations, and the ids that a warm start makes of them."""

import asyncio
import json
from dataclasses import replace

import pytest

import mindgames
from mindgames.core import Deal, InputError, Reply, play, read_episodes, tool_call
from mindgames.core.conversation import ConversationOptions
from mindgames.datasets.files import read_sft_rows, write_rows
from mindgames.datasets.sft import expert_episodes, sft_rows, without_reasoning, without_system_prompt
from mindgames.datasets.sft_ids import examples
from mindgames.evaluation.run import evaluate
from mindgames.policies.bot import BotPolicy
from tests.core.toy import Script
from tests.policies import test_renderer as rendering

LEDGER = f"{__file__}:Ledger"


class Ledger(mindgames.Task):
    """It has no system message, and knows its answer only while it is open."""

    bots = {"expert": lambda question, rng: question.results[0] if question.results else tool_call("balance")}

    def question(self):
        return "What is the balance?"

    async def start(self):
        self.book = {"balance": "7"}

    async def close(self):
        del self.book

    @mindgames.tool
    async def balance(self):
        """Read it."""
        await asyncio.sleep(0)
        return self.book["balance"]

    def verify(self, answer):
        return answer == self.book["balance"]


def desk(*replies):
    return asyncio.run(play(rendering.Desk(0, ConversationOptions()), Script(*replies)))


def said(row):
    return [(each["content"], each.get("loss")) for each in row["messages"] if each["role"] == "assistant"]


def test_an_async_game_with_resources_gives_one_row_with_its_tools():
    [row] = sft_rows(expert_episodes([Deal(LEDGER, 0)]))
    asked, called, result, answer = row["messages"]
    assert [tool["function"]["name"] for tool in row["tools"]] == ["balance"]
    assert called["tool_calls"][0]["function"] == {"name": "balance", "arguments": "{}"}
    assert result == {"role": "tool", "tool_call_id": called["tool_calls"][0]["id"], "content": "7"}
    assert answer == {"role": "assistant", "content": "7", "loss": True}


def test_each_seat_of_a_conversation_has_its_own_row():
    [episode] = expert_episodes([Deal("hanabi", 0, {"variant": "mini", "conversation": True})])
    replies = [[turn.reply.text for turn in episode.turns if turn.seat == seat] for seat in (0, 1)]
    assert [[text for text, _ in said(row)] for row in sft_rows([episode])] == replies


def test_an_invalid_reply_is_only_context_and_a_row_never_ends_with_one():
    episode = desk(tool_call("echo", wrong=1), "hello", tool_call("absent"), "bye")
    assert said(next(sft_rows([episode]))) == [("", False), ("hello", True), ("", False), ("bye", True)]
    assert said(next(sft_rows([replace(episode, turns=episode.turns[:3])]))) == [("", False), ("hello", True)]
    assert not list(sft_rows([replace(episode, turns=episode.turns[:1])]))


def test_every_replys_reasoning_is_kept_or_dropped_and_a_providers_fields_never_stay():
    echo = {"reasoning_content": "Apart.", "tool_calls": [{"id": "theirs", "thought_signature": "c2ln"}]}
    episode = desk(Reply(tool_call("echo", text="a"), "Apart.", echo=echo), "<think>Inline.</think>hello", "bye")
    [kept], [dropped] = sft_rows([episode]), sft_rows(without_reasoning([episode]))
    assert [text for text, _ in said(kept)] == ["<think>\nApart.\n</think>\n\n", "<think>Inline.</think>hello", "bye"]
    assert json.dumps(kept).count("Apart.") == 1 and "c2ln" not in json.dumps(kept)
    assert [dropped] == list(sft_rows([desk(tool_call("echo", text="a"), "hello", "bye")]))


def test_an_evaluations_system_prompt_leaves_a_conversation_whole(tmp_path):
    asyncio.run(evaluate([Deal(LEDGER, 0)], [BotPolicy("expert")], tmp_path, workers=1, system_prompt="Be wise."))
    assert (tmp_path / "episodes.jsonl").read_text().count("Be wise.") == 1
    rows = sft_rows(without_system_prompt(read_episodes(tmp_path), LEDGER, "Be wise."))
    assert list(rows) == list(sft_rows(expert_episodes([Deal(LEDGER, 0)])))


def test_other_spellings_of_a_chat_are_read_alike_and_other_forms_are_refused(tmp_path):
    [row] = sft_rows(expert_episodes([Deal(LEDGER, 0)]))
    asked, called, result, answer = row["messages"]
    call = called["tool_calls"][0] | {"function": {"name": "balance", "arguments": {}}}
    parts = asked | {"content": [{"type": "text", "text": asked["content"]}], "tool_calls": None}
    messages = [parts, called | {"content": None, "tool_calls": [call]}, result, answer]
    write_rows(path := tmp_path / "rows.jsonl", [{"messages": messages, "tools": json.dumps(row["tools"])}])
    assert list(read_sft_rows(path)) == [row]
    write_rows(path, [row, {"messages": [asked, {"role": "tool_call", "content": "{}"}, answer]}])
    with pytest.raises(InputError, match="line 2: .* OpenAI's form"):
        list(read_sft_rows(path))


def as_sampled(turns):
    """Each run of turns that extend each other: its ids, and the places of its valid replies."""
    runs = []
    for turn in turns:
        tokens = turn.reply.tokens
        runs += [] if tokens.earlier else [([], [])]
        ids, taught = runs[-1]
        ids += tokens.prompt + tokens.reply
        taught += [] if turn.error else [slice(len(ids) - len(tokens.reply), len(ids))]
    return [run for run in runs if run[1]]


@pytest.mark.slow
@pytest.mark.parametrize("thinking", [False, True])
@pytest.mark.parametrize("family", ["qwen3", "qwen2_5", "llama3_1", "smollm2", "bare", "forgetful"])
def test_a_row_has_the_ids_of_the_episode_in_which_a_model_wrote_it(family, thinking):
    renderer = rendering.renderer_of(family, thinking)
    between = {"qwen3": "\n", "qwen2_5": "\n", "llama3_1": "; ", "bare": "; "}.get(family, "")
    a, b, wrong = (rendering.call(family, **each) for each in ({"text": "é"}, {"text": "b"}, {"wrong": 1}))
    replies = [a, wrong, a + between + b, "hello", b]
    thoughts = [f"<think>\nThought {n}.\n</think>\n\n" * thinking for n in range(len(replies))]
    script = rendering.Script(renderer, map(str.__add__, thoughts, replies))
    episode = asyncio.run(play(rendering.Desk(0, ConversationOptions()), script))
    assert [bool(turn.error) for turn in episode.turns] == [False, True, False, False, False, False]
    [row] = sft_rows([episode])
    made, expected = list(examples(row, renderer, 10**6)), as_sampled(episode.turns)
    assert [renderer.tokenizer.decode(ids) for ids, _ in made] == [renderer.tokenizer.decode(i) for i, _ in expected]
    assert made == expected
    if thinking:
        assert (len(made) > 1) == (family in ("forgetful", "qwen3"))
    first = episode.turns[0].reply.tokens
    assert list(examples(row, renderer, len(first.prompt + first.reply))) == as_sampled(episode.turns[:1])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("family", "thinking", "reply", "taught"),
    [
        ("qwen3_5_think", True, "<think>\nHmm.\n</think>\n\n4", "Hmm.\n</think>\n\n4"),
        ("qwen3_5_think", True, "4", "</think>\n\n4"),
        ("qwen3", False, "<think>\n\n</think>\n\n4", "4"),
        ("qwen3", False, "4<|im_end|>5", "4< |im_end|>5"),
    ],
)
def test_a_reply_begins_where_its_prompt_ends_and_stays_text(family, thinking, reply, taught):
    renderer = rendering.renderer_of(family, thinking)
    row = {"messages": [{"role": "user", "content": "2+2"}, {"role": "assistant", "content": reply}]}
    [(ids, [span])] = examples(row, renderer, 1000)
    assert renderer.tokenizer.decode(ids[span]) == f"{taught}<|im_end|>"
