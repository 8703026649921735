"""A full context, nonsense or a stall is no way out of a game."""

import asyncio

import pytest

from mindgames import ContextFull, Options, Policy, Reply, make, make_policy, play
from mindgames.core import Ending, Episode, loop
from tests.core.test_seats import KUHN
from tests.core.toy import Count, Duel, Script


class Until(Policy):
    """Plays as `policy` does for so many turns of the game, and then has no room."""

    name = "until"

    def __init__(self, turns=0, policy=None):
        self.turns, self.policy = turns, policy

    async def reply(self, request):
        if request.turn >= self.turns:
            raise ContextFull
        return await self.policy.reply(request)


class Always(Script):
    async def reply(self, request):
        return Reply(self.replies[0])


def played(game, *table):
    return asyncio.run(play(game, table))


@pytest.mark.parametrize(
    ("game", "options"),
    [
        ("openspiel:cliff_walking", {}),
        ("tetris", {}),
        ("tetris", {"tool_calls": 10}),
        ("hanabi", {"variant": "mini"}),
        (KUHN, {}),
    ],
)
def test_a_full_context_scores_no_more_than_the_worst_of_random_play(game, options):
    if game.startswith("openspiel"):
        pytest.importorskip("pyspiel")
    going_on = [played(make(game, seed, **options), make_policy("bot:random")) for seed in range(20)]
    out = played(make(game, 0, **options), Until())
    assert out.ending is Ending.CONTEXT
    assert out.score <= min(each.score for each in going_on) and out.reward <= min(each.reward for each in going_on)


def test_a_hanabi_team_cannot_bank_its_score_by_running_out_of_context():
    episode = played(make("hanabi"), Until(30, make_policy("bot:expert")))
    assert episode.metrics["kept_score"] > 0 and episode.scores == [0, 0]


def test_a_seat_that_is_out_gains_nothing_from_a_forfeit_that_is_a_move():
    class Lenient(Count):
        def forfeit(self):
            return self._move(9)

    episode = played(Lenient(0, Options()), Script("2", ContextFull()))
    assert (episode.scores, episode.successes, episode.rewards) == ([2, 2], [False, False], [1.4, 1.4])


def test_an_opponent_plays_on_and_a_seat_that_is_out_can_only_lose():
    class Lenient(Duel):
        def forfeit(self):
            return self._move(9)

    episode = played(Lenient(0, Options()), Until(), Always("2"))
    assert episode.state["moves"] == [9, 2, 9, 2] and episode.rewards[0] == pytest.approx(-2.4)


def test_a_seat_that_is_out_leaves_a_dropout_whose_rewards_the_last_turn_holds_too():
    episode = played(Duel(0, Options()), Always("2"), Until())
    assert [(each.seat, each.after, each.state) for each in episode.dropouts] == [
        (1, 1, {"moves": [2]}),
        (1, 2, {"moves": [2, -1, 2]}),
    ]
    assert [each.rewards for each in episode.dropouts] == [pytest.approx([1, -1.2])] * 2
    assert [turn.rewards for turn in episode.turns] == [pytest.approx([3, -3.2])] * 2
    assert Episode.from_dict(episode.to_dict()) == episode
    (shared,) = played(Count(0, Options()), Until()).dropouts  # partners stop together
    assert (shared.seat, shared.after, shared.rewards) == (0, 0, pytest.approx([-4.8, -4.8]))


class Long(Count):
    """A forfeit only passes one of 2,000 turns."""

    seats = 1

    def forfeit(self):
        self.moves.append(0)
        self.done = len(self.moves) == 2000
        return 0

    def state(self):
        return {}


@pytest.mark.parametrize("policy", [Until(), Always("?")])
def test_penalties_do_not_pile_up_over_thousands_of_turns(policy):
    assert played(Long(0, Options()), policy).reward == -2


def test_a_move_starts_the_count_of_penalties_again(monkeypatch):
    monkeypatch.setattr(loop, "MAX_PENALTIES", 1)
    replies = ["x", "x", "x", "1", "x", "x", "x", "1"]  # seat 0 forfeits twice, and seat 1 slips before each move
    assert played(Duel(0, Options()), Script(*replies)).rewards == pytest.approx([-4.1, 3.8])


class Endless(Duel):
    """Only a forfeit ends it."""

    def _move(self, value):
        self.moves.append(min(value, 0) * (-1 if self.seat else 1))
        self.seat, self.done = 1 - self.seat, value < 0
        return min(value, 0)


@pytest.mark.parametrize("limit", [4, 5])
def test_a_stall_to_the_loops_limit_is_a_loss_for_every_seat_whoever_is_to_move(monkeypatch, limit):
    monkeypatch.setattr(loop, "MAX_TURNS", limit)
    episode = played(Endless(0, Options()), Always("0"))
    assert (episode.ending, episode.scores, episode.rewards) == (Ending.STEP_LIMIT, [-1, -1], [-1, -1])
    assert episode.successes == [False, False]
