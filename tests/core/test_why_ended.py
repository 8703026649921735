import asyncio

import pytest

from mindgames.core import Episode, IllegalMove, Task, TaskOptions, play
from mindgames.core.loop import MAX_WHY_CHARS
from mindgames.policies.bot import BotPolicy


class Echo(Task):
    def question(self):
        return "word"

    def verify(self, answer):
        return 0.5


def played(**members):
    return asyncio.run(play(type("Own", (Echo,), members)(0, TaskOptions()), BotPolicy("random")))


def test_the_reason_is_stored_as_one_short_line():
    assert played().why_ended == "the answer earned 0.5 of 1"
    episode = played(why_ended=lambda self: "out\n of  time " * 100)
    assert episode.why_ended == ("out of time " * 100)[:MAX_WHY_CHARS]
    assert Episode.from_dict(episode.to_dict()) == episode


@pytest.mark.parametrize("own", [None, 3, [], lambda self: {}, lambda self, seat: "", property(lambda self: 1 / 0)])
def test_a_game_that_has_its_own_use_for_the_name_plays_as_before(own):
    episode = played(why_ended=own)
    assert episode.score == 0.5 and "why_ended" not in episode.to_dict()


def test_a_game_may_keep_its_reason_in_an_attribute():
    def verify(self, answer):
        self.why_ended = "said so"
        return True

    assert played(verify=verify).why_ended == "said so"


def test_the_final_view_is_stored_as_the_game_gives_it():
    assert played(final_view=lambda self, seat: f"x .\n. {seat}").final_view == "x .\n. 0"
    for episode in (played(), played(final_view=[]), played(final_view=lambda self: "another use")):
        assert episode.score == 0.5 and "final_view" not in episode.to_dict()


def test_a_refusal_with_no_message_is_recorded_as_one():
    def parse(self, reply):
        raise IllegalMove

    assert [turn.error for turn in played(parse=parse).turns] == ["the game gave no reason"]
