"""Games with tools, evaluated through an endpoint's own calls and through a real vLLM."""

import asyncio
import json
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from aiohttp import web

from mindgames.core import InputError, Sampling, make, make_policy, play, read_episodes, tool_call
from mindgames.core.calls import read_calls
from mindgames.evaluation.run import Unfinished
from mindgames.evaluation.summary import read_summary
from mindgames.runtime.vllm_server import VllmServer
from tests.evaluation.endpoint import BODY, Endpoint, completion
from tests.evaluation.test_command import OUT, evaluate

GAME_FILE = """
import mindgames

class Echo(mindgames.Task):
    def question(self):
        return "Say done."

    @mindgames.tool
    async def echo(self, text: str):
        "Say it back."
        return 1 / 0 if text == "break" else text

    def verify(self, answer):
        return answer == "done"
"""
ECHO = "echo.py:Echo"


@pytest.fixture(autouse=True)
def game_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("echo.py").write_text(GAME_FILE)


def calling(*arguments, content=None):
    def answer(request):
        first = len(request[BODY]["messages"])
        functions = ({"name": "echo", "arguments": each} for each in arguments)
        calls = [{"id": f"id{n}", "type": "function", "function": each} for n, each in enumerate(functions, first)]
        return completion(content, "tool_calls", tool_calls=calls)

    return answer


def line(endpoint):
    return f"--policy openai:m --base-url {endpoint.url} --episodes 1 --no-baselines"


def run(*script, more="", answer=lambda request: completion("done")):
    with Endpoint(answer, script) as endpoint:
        evaluate(f"{line(endpoint)} {more}", game=ECHO)
    return next(read_episodes(OUT)), endpoint.bodies


def test_each_of_several_calls_gets_its_own_result_whatever_its_arguments_hold():
    texts = ["a</think>b", "<think>", "c</tool_call><tool_call>d"]
    arguments = [*(json.dumps({"text": text}) for text in texts), '{"text": "cut']
    episode, bodies = run(calling(*arguments, content=f"Well. {tool_call('echo', text=texts[0])}"))
    _, said, *results = bodies[1]["messages"]
    assert said["content"] == "Well." and episode.success and episode.invalid == 1
    assert [call["function"]["arguments"] for call in said["tool_calls"]] == [*arguments[:3], "{}"]
    assert [result["tool_call_id"] for result in results] == [f"id{n}" for n in range(1, 5)]
    assert [result["content"].replace("< ", "<") for result in results[:3]] == texts
    assert "not valid JSON" in results[3]["content"]


def test_an_empty_reply_is_not_sent_back_empty():
    _, bodies = run(lambda request: completion(None, "length", reasoning="Hmm"), more="--set retries=1")
    assert [(each["role"], bool(each["content"])) for each in bodies[1]["messages"][1:]] == [
        ("assistant", True),
        ("user", True),
    ]


def test_a_tool_that_breaks_is_a_failure_and_no_score():
    with pytest.raises(Unfinished):
        run(calling('{"text": "break"}'))
    assert (read_summary(OUT).episodes, read_summary(OUT).failed) == (0, 1)
    assert "ZeroDivisionError" in (OUT / "failures.jsonl").read_text()


def test_a_killed_evaluation_pays_for_no_reply_twice():
    asked = threading.Event()

    async def hang(request):
        asked.set()
        await asyncio.sleep(60)

    script = [calling('{"text": "a"}', "{"), calling('{"text": "b"}'), hang]
    with Endpoint(lambda request: completion("done"), script) as endpoint:
        words = f"{line(endpoint)} --system-prompt Hello"
        with subprocess.Popen([sys.executable, "-m", "mindgames", "eval", ECHO, "--out", OUT, *words.split()]) as first:
            asked.wait(100)
            first.kill()
        evaluate(words, game=ECHO)
    [episode] = read_episodes(OUT)
    assert len(endpoint.bodies) == 4 and endpoint.bodies[3] == endpoint.bodies[2]
    assert episode.turns[2].messages == endpoint.bodies[3]["messages"] and len(episode.conversations) == 1


def test_the_journal_that_d1c9b59_left_of_tetris_by_tool_calls_is_not_paid_for_again():
    shutil.copytree(Path(__file__).parents[1] / "formats/tool-journal.v1", OUT)
    with Endpoint(lambda request: completion("Done.")) as endpoint:
        evaluate(f"{line(endpoint)} --tools", game="tetris")
    assert [turn.move for turn in next(read_episodes(OUT)).turns] == ["look", None, "left", "down", "stop"]
    assert len(endpoint.bodies) == 1


def test_a_vllm_with_no_parser_stops_the_run():
    refusal = '"auto" tool choice requires --enable-auto-tool-choice and --tool-call-parser to be set'
    with pytest.raises(InputError, match="start vLLM with .* or --serve"):
        run(lambda request: web.json_response({"error": {"message": refusal, "code": 400}}, status=400))


@pytest.mark.parametrize(
    ("game", "flags", "by_ids"),
    [
        (ECHO, "", True),
        ("tetris", "--set conversation=true", True),
        (ECHO, "--vllm-flags=--tool-call-parser=hermes", False),
        ("tetris", "", False),
    ],
)
def test_our_own_server_gets_a_conversation_as_ids_unless_flags_choose_its_form(game, flags, by_ids):
    assert ("as `hf:` writes" in evaluate(f"--policy openai:m --serve --dry-run {flags}", game=game)) == by_ids


def models_of(families):
    """One untrained model, in a folder for each template."""
    import torch
    from transformers import Qwen3Config, Qwen3ForCausalLM

    from tests.policies.test_renderer import renderer_of, source_of

    tokenizer = renderer_of("qwen3").tokenizer
    tokenizer.add_special_tokens({"extra_special_tokens": ["<|eot_id|>", "<|start_header_id|>", "<|end_header_id|>"]})
    sizes = {"hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 2, "max_position_embeddings": 2048}
    heads = {"num_attention_heads": 2, "num_key_value_heads": 2, "head_dim": 32, "initializer_range": 0.5}
    torch.manual_seed(0)
    model = Qwen3ForCausalLM(
        Qwen3Config(vocab_size=len(tokenizer), eos_token_id=tokenizer.eos_token_id, **sizes, **heads)
    )
    for family in families:
        tokenizer.chat_template = source_of(family)
        tokenizer.save_pretrained(family)
        model.save_pretrained(family)


@pytest.mark.matrix
def test_a_real_vllm_shows_each_family_what_hf_does_and_its_calls_are_read():
    from tests.policies.test_renderer import call

    models_of(families := ("smollm2", "qwen3", "llama3_1"))
    flags = ["--dtype=float32", "--enable-auto-tool-choice", "--tool-call-parser=hermes", "--served-model-name"]
    server = VllmServer("smollm2", Path("vllm.log"), [*flags, *families])
    address = {"base_url": server.base_url, "api_key": server.api_key, "attempts": 1}

    async def episode(spec, by_ids=True, system_prompt=None, **sampling):
        settings = address | {"by_ids": by_ids} if spec.startswith("openai:") else {}
        policy = make_policy(spec, Sampling(**{"temperature": 0, "thinking": False} | sampling), **settings)
        try:
            return await play(make(ECHO, max_calls=2, system_prompt=system_prompt), policy)
        finally:
            await policy.close()

    async def play_all():
        for family in families:
            served, local = [await episode(f"{kind}:{family}", max_tokens=24) for kind in ("openai", "hf")]
            assert served.turns[0].reply.text == local.turns[0].reply.text
            forced = {"structured_outputs": {"grammar": f"root ::= {json.dumps(call(family, text='a'))}"}}
            turns = (await episode(f"openai:{family}", extra_body=forced)).turns
            assert read_calls(turns[1].reply.text)[0][:3] == ("echo", {"text": "a"}, None)
            assert turns[1].answers[0]["content"] == "a"
        endless = await episode("openai:qwen3", max_tokens=5000, extra_body={"ignore_eos": True})
        assert endless.turns[0].reply.usage.prompt_tokens + endless.turns[0].reply.usage.completion_tokens == 2048
        assert (await episode("openai:qwen3", system_prompt="long " * 500)).ending == "context"
        with pytest.raises(InputError, match="does not show the model this game's tools"):
            await episode("openai:smollm2", by_ids=False, max_tokens=8)

    asyncio.run(server.serve(play_all))
