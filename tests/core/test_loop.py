import asyncio

import pytest

import mindgames
from mindgames import ContextFull, InputError, PolicyError, Reply
from mindgames.core import Ending, loop
from tests.core import toy
from tests.core.toy import Script


def play(policies, game="Count", **options):
    return asyncio.run(mindgames.play(mindgames.make(f"{toy.__file__}:{game}", **options), policies))


def test_every_seat_shares_the_rewards_of_a_cooperative_game():
    episode = play(Script("1", "2", "3", "4"))
    assert [turn.seat for turn in episode.turns] == [0, 1, 0, 1]
    assert (episode.reward, episode.rewards, episode.score, episode.ending) == (10, [10, 10], 10, Ending.FINISHED)
    assert [turn.state["moves"] for turn in episode.turns] == [[], [1], [1, 2], [1, 2, 3]]


def test_in_a_competitive_game_the_other_seat_pays_for_a_move_but_gains_nothing_from_a_penalty():
    episode = play(Script("5", "x", "1", "0", "0"), "Duel")
    assert episode.rewards == pytest.approx([4, -4.1])


def test_an_invalid_reply_is_penalised_and_retried_once_with_the_reason():
    episode = play(Script("12", "1", "2", "3", "4"))
    failed, retry, following, *_ = episode.turns
    assert (failed.move, failed.error, failed.rewards) == ("12", "that is more than one digit", [-0.1, -0.1])
    assert retry.seat == 0
    assert retry.messages[-1]["content"].startswith("Move 0\n\nYour last reply was invalid: that is more than one")
    assert following.messages[-1]["content"] == "Move 1"
    assert (episode.invalid, episode.score, episode.reward) == (1, 10, 9.9)


def test_a_second_invalid_reply_forfeits_the_turn():
    episode = play(Script("x", Reply("<think>", finish_reason="length"), "2", "3", "4"))
    assert episode.state["moves"] == [-1, 2, 3, 4]
    assert episode.turns[1].error == "it ran out of tokens before naming a move"
    assert episode.reward == pytest.approx(7.8)


def test_a_reply_past_the_limit_is_invalid_unread():
    episode = play(Script("1" * (loop.MAX_REPLY_CHARS + 1), "1", "2", "3", "4"))
    assert (episode.turns[0].move, episode.turns[0].error) == (None, "it is longer than 4,000,000 characters")


def test_a_full_context_truncates_the_episode_and_keeps_its_turns():
    episode = play(Script("7", ContextFull()))
    assert (episode.ending, episode.truncated, episode.reward, len(episode.turns)) == (Ending.CONTEXT, True, 3.4, 1)
    assert (episode.score, episode.state) == (4, {"moves": [7, -1, -1, -1]})
    assert episode.turns[0].rewards == pytest.approx([3.4, 3.4])  # three turns of two penalties and a forfeit


def test_a_game_that_does_not_end_is_truncated(monkeypatch):
    monkeypatch.setattr(loop, "MAX_TURNS", 2)
    assert play(Script("1", "2")).ending == Ending.STEP_LIMIT


def test_a_failed_request_is_an_error_and_never_a_reward():
    with pytest.raises(PolicyError):
        play(Script("7", PolicyError("down")))


def test_each_seat_is_played_by_its_own_policy():
    episode = play([Script("9", None, "9"), mindgames.make_policy("bot:random")])
    assert episode.policies == ["script", "bot:random"]
    assert episode.state["moves"][::2] == [9, 9]
    with pytest.raises(InputError, match="2 seats here; give 1 policy or 2, not 3"):
        play([Script()] * 3)
