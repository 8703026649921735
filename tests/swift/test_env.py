"""ms-swift's `Env` as a game, beside ms-swift's own scheduler."""

import asyncio
import json
import random
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from mindgames import ContextFull, GameError, InputError, Outage, Policy, Reply, make, play
from mindgames.core import Deal, loop, training_seed
from mindgames.core.deal import VALIDATION_STEP
from mindgames.datasets.files import read_deals
from mindgames.datasets.rows import deal_from_row, row_from_deal

pytestmark = pytest.mark.slow
PLUGIN = str(Path(__file__).with_name("plugins") / "gym_envs.py")
REPLIES = [("<think>left</think> up ", "stop"), ("", "stop"), ("<think>cut o", "length"), ("  down\n", "stop")] * 2


class Script(Policy):
    name = "script"

    def __init__(self, replies=REPLIES):
        self.replies = replies

    async def reply(self, request):
        await asyncio.sleep(0)
        text, ending = self.replies[request.turn % len(self.replies)]
        return Reply(text, finish_reason=ending)


def played(name, seed=0, **options):
    return asyncio.run(play(make(f"swift:{name}", seed, plugin=PLUGIN, **options), Script()))


@pytest.fixture(autouse=True)
def events(monkeypatch):
    monkeypatch.setattr(loop, "REPLAY_WAITS", (0,))
    make("swift:ledger", plugin=PLUGIN)
    from swift.rollout import envs

    envs["ledger"].events.clear()
    return envs["ledger"].events


def by_ms_swift(row, max_turns):
    from swift.infer_engine import RequestConfig, protocol
    from swift.rollout import multi_turns

    replies = iter(REPLIES)

    async def infer_async(request, config):
        text, ending = next(replies)
        choice = protocol.ChatCompletionResponseChoice(0, protocol.ChatMessage("assistant", text), ending)
        choice.token_ids = list(text.encode())
        return protocol.ChatCompletionResponse("model", [choice], protocol.UsageInfo(0, 0, 0))

    tokenizer = SimpleNamespace(decode=lambda ids, **_: bytes(ids).decode())
    engine = SimpleNamespace(infer_async=infer_async, tokenizer=tokenizer)
    scheduler = multi_turns["gym_scheduler"](engine, max_turns, gym_env="ledger")
    request = protocol.RolloutInferRequest(messages=row["messages"], data_dict=row, uuid="1")
    return asyncio.run(scheduler.run(request, RequestConfig()))


@pytest.mark.parametrize("game", ["swift:ledger", f"{PLUGIN}:Ledger"], ids=["by name", "by file"])
@pytest.mark.parametrize("seed", [*range(8), 2**60 + 1])
def test_each_turn_pays_what_ms_swifts_own_scheduler_pays(game, seed):
    row = {"messages": [{"role": "user", "content": "Hi"}], "problem": "Add up."}
    row["env_config"] = {"seed": seed, "Bonus": 3, "retries": 5}
    deal = deal_from_row(row, Deal(game, options={"max_steps": 6}))
    assert deal_from_row(row_from_deal(deal)) == deal  # as the trainer hands it to a server
    episode, theirs = asyncio.run(play(deal.make(), Script())), by_ms_swift(row, 6)
    assert [turn.rewards[0] for turn in episode.turns] == theirs.rollout_infos["step_rewards"]
    assert episode.reward == episode.score == theirs.rollout_infos["total_reward"]
    assert episode.truncated != theirs.rollout_infos["gym_done"]
    assert episode.turns[-1].messages == [
        each if isinstance(each["content"], str) else each | {"content": bytes(each["content"]).decode()}
        for each in theirs.messages[:-1]
    ]
    assert episode.state["info"] == {"array": [0, 1], "nan": None}


@pytest.mark.parametrize("reseeds", [False, True])
def test_episodes_share_a_deal_and_leave_each_others_chance_alone(reseeds):
    import torch

    def states():
        return random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()

    async def together(seeds):
        games = [make("swift:dice", seed, max_steps=3, reseeds=reseeds) for seed in seeds]
        return await asyncio.gather(*(play(game, Script()) for game in games))

    before, trained = states(), training_seed(0, 0, 0)
    first, other, twin = asyncio.run(together([trained, 1, trained]))
    assert first == twin == asyncio.run(together([trained]))[0]
    words = [episode.turns[-1].messages[-1]["content"].split() for episode in (first, other)]
    assert all(one != two for one, two in zip(*words, strict=True))
    assert states() == before


def test_the_seeds_of_training_fit_31_bits_and_meet_no_others():
    trained = {make("swift:dice", training_seed(0, step, 0)).own_seed for step in range(200)}
    chosen_by = {make("swift:dice", training_seed(0, VALIDATION_STEP, n)).own_seed for n in range(200)}
    assert len(trained) == len(chosen_by) == 200
    assert 10**9 < min(trained) <= max(trained) < min(chosen_by) <= max(chosen_by) < 2**31


def test_a_lost_connection_is_played_again_and_a_hang_is_an_outage(events):
    assert played("faulty", fault="once").reward == 1
    assert events == ["reset", "close"] * 2
    with pytest.raises(Outage, match=r"no answer in 0.3 s.*tried 2 times"):
        played("faulty", fault="hangs", timeout=0.3, replays=1)
    assert events == ["reset", "close"] * 4
    with pytest.raises(Outage, match="URLError"):
        played("faulty", fault="urllib", replays=0)


class Answers(Policy):
    name = "answers"

    def __init__(self, reply):
        self.given = reply

    async def reply(self, request):
        if not self.given:
            raise ContextFull
        return self.given


def test_a_full_context_costs_only_what_the_environment_charges():
    episode = asyncio.run(play(make("swift:dice", max_steps=5), Answers(None)))
    assert (episode.reward, episode.ending) == (0, "context")


@pytest.mark.parametrize(
    ("reply", "written"),
    [
        (Reply("1", reasoning="hmm"), "<think>\nhmm\n</think>\n\n1"),
        (Reply("", reasoning="hm", finish_reason="length"), "<think>\nhm"),
    ],
)
def test_reasoning_that_an_api_gives_apart_reaches_the_environment(reply, written):
    assert asyncio.run(play(make("swift:dice", max_steps=1), Answers(reply))).turns[0].move == written


def test_the_environments_own_word_on_success_counts():
    assert played("faulty", fault="numpy").success


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("raises", "ZeroDivisionError.*gym_envs.py"),
        ("nan", "no finite number"),
        ("five", "an Env gives"),
        ("picture", "only text"),
    ],
)
def test_a_fault_of_its_own_has_no_score_and_is_not_played_again(fault, cause, events):
    with pytest.raises(GameError, match=cause):
        played("faulty", fault=fault)
    assert events == ["reset", "close"]


def test_an_observation_and_a_reply_are_bounded():
    episode = played("faulty", fault="huge", max_steps=2, max_observation_chars=100)
    shown = episode.turns[1].messages[-1]["content"]
    assert len(shown) < 150 and "more characters were cut" in shown and "<|im_end|>" not in shown
    assert "info" not in episode.state
    flood = Script([("x" * 1_000_001, "stop"), ("x", "stop")])
    turns = asyncio.run(play(make("swift:faulty", fault="huge", max_steps=1), flood)).turns
    assert [turn.error for turn in turns] == ["it is longer than 1,000,000 characters", None]


def test_a_record_holds_no_plugin_and_no_timeout():
    assert played("dice", max_steps=1, timeout=5) == played("dice", max_steps=1)
    assert "gym_envs" not in played("dice", max_steps=1).to_json()


def test_a_rows_own_name_wins_and_our_own_games_stay_ours(tmp_path):
    configs = [{}, {"name": "dice"}, {"name": "tetris"}]
    (file := tmp_path / "rows.jsonl").write_text("\n".join(json.dumps({"env_config": each}) for each in configs))
    assert [deal.game for deal in read_deals(file, Deal("swift:ledger"))] == ["swift:ledger", "swift:dice", "tetris"]


@pytest.mark.parametrize(
    ("name", "options", "cause"),
    [
        ("swift:ledgr", {}, "did you mean 'ledger'.*plugin=FILE.py"),
        ("swift:ledger", {"plugin": "absent.py"}, "absent.py: no such file"),
        (f"{PLUGIN}:Tips", {}, "Tips cannot be played: a scheduler.*Env"),
        (f"{PLUGIN}:Env", {}, "has yet to define close, reset, step"),
        (f"{PLUGIN}:Absent", {}, "it defines Quiet, Ledger"),
    ],
)
def test_what_cannot_be_played_is_refused_with_the_reason(name, options, cause):
    with pytest.raises(InputError, match=cause):
        make(name, **options)
