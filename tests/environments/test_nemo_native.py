"""`nemo:URL` on our own server."""

import asyncio
import json
import signal
import subprocess
import sys
from contextlib import ExitStack
from dataclasses import replace
from urllib.request import ProxyHandler, build_opener

import pytest

from mindgames.core import Deal, InputError, Outage, Reply, loop, play, tool_call, training_seed
from mindgames.core.deal import VALIDATION_STEP
from mindgames.core.errors import ContextFull
from mindgames.datasets.files import read_deals
from mindgames.datasets.nemo_gym import nemo_row
from mindgames.datasets.rows import deal_from_row, row_from_deal
from mindgames.environments import nemo_session
from mindgames.environments.rows import row_id
from mindgames.environments.session import WAIT_FOR_A_SESSION, Full
from mindgames.policies.bot import BotPolicy
from tests.environments.nemo_servers import Script, cut, ours, played, wait_until, written
from tests.server.test_server import client

pytestmark = pytest.mark.slow

GAMES = """
import mindgames

class Guess(mindgames.Conversation):
    def opening(self):
        self.left = 3
        return [{"role": "system", "content": "Say a number."}, {"role": "user", "content": str(self.rng.random())}]

    def respond(self, reply):
        if not reply.isdigit():
            raise mindgames.IllegalMove("that is no number")
        self.left -= 1
        heard = [{"role": "user", "content": text} for text in (f"Heard {reply}.", "Another.")]
        return mindgames.Response(heard, int(reply) / 10 - self.rng.random() / 10, not self.left)

class Verbatim(Guess):
    verbatim = True

    def respond(self, reply):
        return mindgames.Response("More.", len(reply) - 100 * self.cut_off, "!" in reply)

class Plugged(Guess):
    class options_class(mindgames.ConversationOptions):
        typed_only = ("program",)
        program: str | None = None

    tools = []

    async def start(self):
        if self.options.program:
            open(self.options.program, "a").write("started")
        if self.options.program or self.seed == 13:
            self.tools = [{"type": "function", "function": {"name": "ask"}}]

    def tool_schemas(self):
        return self.tools
"""
FULL = ContextFull()


def step(*actions):
    return tool_call("step", actions=actions)


@pytest.fixture(scope="module")
def games(tmp_path_factory):
    (file := tmp_path_factory.mktemp("games") / "served.py").write_text(GAMES)
    return file


@pytest.fixture(scope="module")
def served():
    with ExitStack() as stack:
        names = {}
        yield lambda game: names.get(game) or names.setdefault(game, stack.enter_context(ours(game)))


def sessions(name):
    with build_opener(ProxyHandler({})).open(f"{name.removeprefix('nemo:')}/health") as answer:
        return json.load(answer)["sessions"]


def outcome(episode):
    turns = [(round(turn.rewards[0], 9), turn.error) for turn in episode.turns]
    return episode.reward, episode.score, episode.success, episode.ending, turns


def both(name, deal, replies, tools=False):
    """The episode on the server, from the row that `mindgames data` writes. It must be the native one."""
    there = played(deal_from_row(nemo_row(deal, 0, tools=tools), Deal(name)), *replies)
    at_home = replace(deal, options={"tool_calls": 10} | deal.options) if tools else deal
    here = played(at_home, *replies)
    assert outcome(there) == outcome(here)
    assert (there.turns[0].messages, there.tools) == (here.turns[0].messages, here.tools)
    assert sessions(name) == 0
    return there, here


@pytest.mark.parametrize(
    ("options", "replies", "reward"),
    [
        ({"dim_board": [2, 2]}, ["left", "<answer>down</answer>"], 19.8),
        ({}, ["Hmm.", "down", "", "no", "down"], -1.5),
        (
            {},
            [cut("<answer>left</answer> since"), cut("<answer>le"), cut("<think><answer>left</answer>"), "down"],
            -1.5,
        ),
        ({}, ["<think><answer>left</answer></think><answer>down</answer>", Reply("down", reasoning="left")], -0.4),
        ({}, ["left"], -12.8),
        ({}, ["left", FULL], -14.8),
        ({"notes": True, "retries": 0}, ["down<note>left</note>", "?", "down"], -1.3),
    ],
)
def test_tetris_pays_as_it_does_here(served, options, replies, reward):
    assert both(served("tetris"), Deal("tetris", 0, options), replies)[0].reward == reward


@pytest.mark.parametrize(
    ("options", "replies", "reward"),
    [
        ({"dim_board": [2, 2]}, [step(), "<think>" + step("Left") + "</think>" + step("Down")], 19.9),
        ({}, [step("Left") + step("Right", "Down"), step("Down") + step("Rotate"), step("Down")], -0.7),
        ({}, [tool_call("verify"), cut(step("Down")[:-20])], -13.0),
        ({}, [step("Down"), "I stop."], -12.8),
        ({}, [step("Left")], -12.8),
        ({"tool_calls": 2}, [step("Down")], -12.8),
        ({}, [step("Down"), FULL], -13.0),
    ],
)
def test_tetris_by_its_tool_pays_as_it_does_here(served, options, replies, reward):
    there, here = both(served("tetris"), Deal("tetris", 0, options), replies, tools=True)
    assert there.reward == reward
    assert there.turns[-1].messages == here.turns[-1].messages


@pytest.mark.parametrize(("replies", "score"), [([step("Left"), step(*["Down"] * 9), "Lost."], -0.5), (["No."], -12.8)])
def test_the_plain_tool_protocol_gives_the_score_too(served, monkeypatch, replies, score):
    monkeypatch.setattr(nemo_session, "NATIVE", "unknown_to_the_server")
    deal = deal_from_row(nemo_row(Deal("tetris", 0), 0, tools=True), Deal(served("tetris")))
    episode = played(deal, *replies)
    assert [turn.rewards[0] for turn in episode.turns] == [0] * (len(replies) - 1) + [score]
    assert played(Deal("tetris", 0, {"tool_calls": 10}), *replies).score == score


@pytest.mark.parametrize("seed", [3, training_seed(0, 0, 0), training_seed(0, VALIDATION_STEP, 0)])
def test_a_task_asks_and_pays_as_it_does_here_with_or_without_a_row(served, seed):
    name, deal = served("arithmetic"), Deal("arithmetic", seed)
    right = asyncio.run(play(deal.make(), BotPolicy("expert"))).turns[0].reply.text
    for reply, reward in ((right, 1), (f"<think>7</think>{right}", 1), (cut(f"<think>{right}"), 0), ("", 0)):
        there, here = both(name, deal, [reply])
        assert (there.reward, there.success) == (reward, bool(reward))
    assert played(Deal(name, seed), right).turns[0].messages == here.turns[0].messages


@pytest.mark.parametrize(
    ("game", "replies"),
    [
        ("Guess", ["9", "nine", "<think>1</think>8", cut("7"), "5"]),
        ("Guess", ["1", "one"]),
        ("Guess", ["1", FULL]),
        ("Verbatim", ["<think> a </think>\n b ", "", cut("<think>c"), "!"]),
    ],
)
def test_a_conversation_pays_and_answers_as_it_does_here(served, games, game, replies):
    there, here = both(served(f"{games}:{game}"), Deal(f"{games}:{game}", 5), replies)
    assert there.turns[-1].messages == here.turns[-1].messages


def test_a_step_limit_of_ours_is_paid_as_giving_up(served):
    episode = played(Deal(served("tetris"), 0, {"max_steps": 2}), "left")
    assert (len(episode.turns), episode.reward, episode.score, episode.ending) == (2, -14.8, -12.8, "step_limit")


def test_a_server_that_pays_only_wins_still_does():
    with ours("tetris", reward="success", options={"dim_board": [2, 2]}) as name:
        assert [turn.rewards for turn in played(Deal(name, 0), "left", "down").turns] == [[0], [19.8]]
        assert played(Deal(name, 0), "left", FULL).reward == 0


def test_the_tool_needs_no_row(served):
    episode = played(Deal(served("tetris"), 0, {"protocol": "tools"}), step("Down"))
    assert (episode.reward, len(episode.turns), episode.tools[0]["function"]["name"]) == (-0.4, 4, "step")


def test_our_rows_differ_only_in_their_seeds_and_survive_the_trainers_file(tmp_path):
    rows = [nemo_row(Deal("tetris", seed), seed, tools=False) for seed in (4, 5)]
    deals = read_deals(written(tmp_path / "rows.jsonl", *rows), Deal("nemo:http://127.0.0.1:1"))
    assert [deal.seed for deal in deals] == [4, 5] and row_id(deals[0]) == row_id(deals[1])
    assert read_deals(written(tmp_path / "again.jsonl", *map(row_from_deal, deals)), deals[0], is_ours=True) == deals


def test_a_full_server_is_waited_for():
    async def several(name):
        return await asyncio.gather(*(play(Deal(name, 0, {"replays": 0}).make(), Script("down")) for _ in range(6)))

    async def unwilling(name):
        WAIT_FOR_A_SESSION.set(False)
        await (first := Deal(name).make()).start()
        with pytest.raises(Full):
            await (second := Deal(name).make()).start()
        await asyncio.gather(first.close(), second.close())

    with ours("tetris", max_sessions=1) as name:
        assert [episode.reward for episode in asyncio.run(several(name))] == [-0.4] * 6
        asyncio.run(unwilling(name))


def test_an_expired_session_is_played_again_and_never_paid(monkeypatch):
    monkeypatch.setattr(loop, "REPLAY_WAITS", (0,))
    with ours("tetris", session_seconds=0.2) as name, pytest.raises(Outage, match=r"session was lost.*tried 2 times"):
        played(Deal(name, 0, {"replays": 1}), lambda _: wait_until(lambda: not sessions(name)) or "down")


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_closes_every_session(served, stop):
    name = served("tetris")
    code = f"""
import asyncio, signal, mindgames
signal.signal(signal.SIGINT, signal.default_int_handler)
class Silent(mindgames.Policy):
    async def reply(self, request):
        await asyncio.Event().wait()
async def main():
    await asyncio.gather(*(mindgames.play(mindgames.make({name!r}), Silent()) for _ in range(5)))
asyncio.run(main())
"""
    with subprocess.Popen([sys.executable, "-c", code], stderr=subprocess.DEVNULL) as process:
        try:
            wait_until(lambda: sessions(name) == 5)
        finally:
            process.send_signal(stop)
    assert sessions(name) == 0


def test_no_request_starts_a_program(games, tmp_path):
    program, http = tmp_path / "program", client(f"{games}:Plugged")
    for config in ({"program": str(program)}, json.dumps({"PROGRAM": str(program)})):
        refused = http.post("/reset", json={"env_config": config})
        assert refused.status_code == 400 and "may not set program" in refused.json()["detail"]
    assert not program.exists()


def test_tools_that_come_with_the_start_are_refused(games, tmp_path):
    with pytest.raises(InputError, match="has tools"):
        client(f"{games}:Plugged", options={"program": str(tmp_path / "program")})
    http = client(f"{games}:Plugged")
    assert "has tools" in http.post("/reset", json={"seed": 13}).json()["detail"]
    assert http.get("/health").json()["sessions"] == 0


def test_a_row_cannot_give_qa_an_mcp_server(tmp_path):
    questions = written(tmp_path / "questions.jsonl", {"question": "1 + 1?", "answer": "2"})
    http, command = client("qa", options={"file": str(questions)}), f"touch {tmp_path}/started"
    assert "may not set mcp" in http.post("/reset", json={"env_config": {"mcp": command}}).json()["detail"]
    assert not (tmp_path / "started").exists()


def test_the_arguments_of_a_call_cannot_choose_another_protocol():
    http = client()
    http.post("/seed_session", json={"seed": 0})
    for arguments in ({"response": {"output": []}}, {"_mindgames": {"reply": None}}):
        assert http.post("/step", json=arguments).status_code == 400
