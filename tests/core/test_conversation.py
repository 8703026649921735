import asyncio
import json
import multiprocessing
import signal
import subprocess
import sys
import time

import pytest

import mindgames
from mindgames import ContextFull, Episode, GameError, IllegalMove, PolicyError, Reply, Response, tool, tool_call
from mindgames.core import Ending
from mindgames.core.loop import Referee
from mindgames.core.scaffolds import first_prompt
from mindgames.policies.bot import BotPolicy
from tests.core.test_tools import Script, played, results


class Guess(mindgames.Conversation):
    def opening(self):
        self.number = 4
        return "Guess my number."

    async def respond(self, reply):
        await asyncio.sleep(0)
        if reply == "pass":
            raise IllegalMove("you cannot pass")
        if reply == str(self.number):
            return Response(reward=1.5, done=True)
        return f"Not {reply}.", -0.25, False


def contents(turn):
    return [message["content"] for message in turn.messages]


def test_each_prompt_extends_the_last_and_the_game_reads_no_reasoning():
    episode = played(Guess, "<think>Low?</think>1", "pass", "4")
    assert contents(episode.turns[-1]) == [
        "Guess my number.",
        "<think>Low?</think>1",
        "Not 1.",
        "pass",
        "Your last reply was invalid: you cannot pass. Try again.",
    ]
    assert [turn.rewards for turn in episode.turns] == [[-0.25], [-0.1], [1.5]]
    assert (episode.score, episode.success, episode.ending) == (1.25, True, Ending.FINISHED)
    assert episode.conversations == [episode.turns]
    assert Episode.from_dict(json.loads(episode.to_json())) == episode


class Helped(Guess):
    @tool
    def hint(self):
        return self.number


@pytest.mark.parametrize("giving_up", ["", "pass", ContextFull(), tool_call("hint"), "<tool_call>" * 11])
def test_giving_up_pays_no_more_than_stalling(giving_up):
    stalled, given_up = (played(Helped, "1", reply, max_steps=5) for reply in ("1", giving_up))
    assert (stalled.score, stalled.ending, results(stalled.turns[-1])) == (-1.25, Ending.STEP_LIMIT, ["Not 1."])
    assert given_up.reward < given_up.score == stalled.score


def test_a_conversation_may_have_tools():
    episode = played(Helped, tool_call("hint"), "3", "4", max_steps=2)
    assert [each["role"] for each in episode.turns[-1].messages] == ["user", "assistant", "tool", "assistant", "user"]
    assert results(episode.turns[0]) == ["4"] and episode.success


@pytest.mark.parametrize(
    "given",
    [None, "No.", ("No.", 0), ("No.", "0", False), ([], 0, False), ([{"content": "No."}], 0, False), (7, 0, False)],
)
def test_a_wrong_response_is_the_games_fault(given):
    with pytest.raises(GameError, match=r"Wrong\.respond gave"):
        played(type("Wrong", (Guess,), {"respond": lambda self, reply: given}), "1")


class Holder(Guess):
    fails = ()
    time_limit = 0.3

    def note(self, event):
        self.events = [*getattr(self, "events", ()), event]
        if event in self.fails:
            raise OSError(f"{event} broke")

    async def start(self):
        self.note("start")
        self.greeting = "Ready."

    async def close(self):
        await asyncio.sleep(0)
        self.note("close")

    def opening(self):
        return f"{self.greeting} {super().opening()}"

    async def respond(self, reply):
        self.note("step")
        await asyncio.sleep(100 if reply == "hang" else 0)
        return await super().respond(reply)


@pytest.mark.parametrize(
    ("fails", "reply", "error", "events"),
    [
        ((), "4", None, "start step close"),
        ((), ContextFull(), None, "start step close"),
        ((), PolicyError("down"), "down", "start close"),
        ((), KeyboardInterrupt("stop"), "stop", "start close"),
        ((), "hang", "still running", "start step close"),
        (("start",), "4", "start broke", "start close"),
        (("step", "close"), "4", "step broke", "start step close"),
        (("close",), "4", "close broke", "start step close"),
    ],
)
def test_a_game_is_started_and_closed_once_whatever_ends_it(fails, reply, error, events):
    game = Holder(0, mindgames.ConversationOptions(max_steps=1))
    game.fails = fails
    try:
        asyncio.run(mindgames.play(game, Script(reply)))
    except (GameError, PolicyError, KeyboardInterrupt) as raised:
        assert error and error in str(raised)
    else:
        assert error is None
    assert game.events == events.split()


def test_a_cancelled_episode_is_closed_and_is_no_fault_of_the_game():
    game = Holder(0, mindgames.ConversationOptions())

    async def cancel():
        playing = asyncio.create_task(mindgames.play(game, Script("hang")))
        await asyncio.sleep(0.01)
        playing.cancel()
        await playing

    with pytest.raises(asyncio.CancelledError):
        asyncio.run(cancel())
    assert game.events == ["start", "step", "close"]


STOPPED = """
import asyncio, os, signal, mindgames

class Held(mindgames.Conversation):
    async def start(self):
        print("start", flush=True)

    async def close(self):
        os.kill(os.getpid(), signal.SIGTERM)
        await asyncio.sleep(0.05 * self.seed)
        print("close", flush=True)

    def opening(self):
        return "Go."

    async def respond(self, reply):
        await asyncio.sleep(0.1 if self.seed == 1 else 100)
        return mindgames.Response(done=True)

async def worker(seed):
    while True:
        await mindgames.play(Held(seed, mindgames.ConversationOptions()), mindgames.make_policy("bot:random"))

async def main():
    await asyncio.gather(*map(worker, range(4)))

asyncio.run(main())
"""


def test_sigterm_ends_a_process_once_its_games_are_closed():
    """The signal comes as the first game closes, and again from each of the others."""
    ended = subprocess.run([sys.executable, "-c", STOPPED], capture_output=True, text=True, timeout=60)
    assert (ended.returncode, ended.stdout.split()) == (-signal.SIGTERM, ["start"] * 4 + ["close"] * 4)


def test_a_game_with_resources_can_terminate_a_process_of_its_own():
    class Forking(Holder):
        time_limit = None

        def respond(self, reply):
            processes = multiprocessing.get_context("fork")
            began = processes.Event()
            child = processes.Process(target=lambda: (began.set(), time.sleep(5)))
            child.start()
            began.wait()
            child.terminate()
            child.join()
            return Response(reward=child.exitcode, done=True)

    assert played(Forking, "4").score == -signal.SIGTERM


def test_the_state_of_a_conversation_may_need_its_opening():
    game = type("Shown", (Holder,), {"state": lambda self: {"number": self.number}})(0, Holder.options_class())
    game.greeting = ""
    assert asyncio.run(Referee(game).rule([], Reply("4"))).state == {"number": 4}


def test_a_first_prompt_is_had_from_a_started_game_even_inside_an_event_loop():
    async def look():
        return first_prompt(game)

    game = Holder(0, mindgames.ConversationOptions())
    assert asyncio.run(look())[0]["content"] == "Ready. Guess my number." and game.events == ["start", "close"]


def test_a_board_games_own_start_and_close_are_left_alone():
    class Maze(mindgames.core.game_class("tetris")):
        start = (0, 0)

        def close(self, door):
            raise AssertionError

    assert played(Maze, "down").turns


def test_any_games_step_may_be_async():
    class Waiting(mindgames.core.game_class("tetris")):
        async def step(self, move):
            await asyncio.sleep(0)
            return super().step(move)

    assert played(Waiting, "down").reward == played(Waiting.__base__, "down").reward


def test_with_the_option_each_seat_keeps_its_own_turns_and_plays_the_same_game():
    plain, kept = (
        asyncio.run(mindgames.play(mindgames.make("hanabi", 3, conversation=on), BotPolicy("expert")))
        for on in (False, True)
    )
    assert (kept.state, kept.setup) == (plain.state, plain.setup) and "conversation" not in plain.options
    for seat, turns in enumerate(kept.conversations):
        own = [turn for turn in plain.turns if turn.seat == seat]
        said = [text for turn in own for text in (turn.messages[-1]["content"], turn.reply.text)]
        assert contents(turns[-1]) == [own[0].messages[0]["content"], *said[:-1]]
    assert len(kept.to_json()) < len(plain.to_json())
    assert Episode.from_dict(json.loads(kept.to_json())) == kept


def test_with_the_option_a_retry_adds_only_the_reason_and_a_forfeit_the_next_view():
    kind = mindgames.core.game_class("tetris")
    episode = played(kind, "eh", Reply("hm", finish_reason="length"), "down", conversation=True, system_prompt="Win.")
    rules, view, *rest, next_view = contents(episode.turns[2])
    assert rules.startswith("Win.") and view != next_view and next_view.startswith("Pieces in this game")
    assert rest == ["eh", "Your last reply was invalid: it names no move. Try again.", "hm"]
