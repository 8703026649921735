"""What each seat is paid, and whose figures a run reports."""

import asyncio
import json
from statistics import fmean

import pytest

from mindgames import ContextFull, Episode, InputError, Policy, Reply, make, make_policy, play
from mindgames.core import Deal, Ending, Roster, Seat
from mindgames.datasets.rows import deal_from_row
from mindgames.datasets.sft import expert_episodes, sft_rows
from mindgames.evaluation.baselines import baselines
from mindgames.evaluation.summary import summarize
from tests.core import test_loop
from tests.core.toy import Script
from tests.evaluation.played import stored_without
from tests.training.running import CHECKOUT

KUHN = f"{CHECKOUT}/examples/kuhn_poker.py:KuhnPoker"


def test_a_game_pays_each_seat_its_own_and_the_seat_that_slips_pays_its_penalty():
    assert test_loop.play(Script("1", "2", "3"), "Poker").rewards == [-3, 8, -5]
    episode = test_loop.play(Script("1", "x", "2", "x", "x"), "Poker")  # the last seat forfeits
    assert episode.rewards == pytest.approx([-3, 7.9, -5.2])
    assert episode.turns[1].rewards == pytest.approx([0, -0.1, 0])
    assert (episode.scores, episode.successes) == ([-3, 8, -5], [False, True, False])
    assert Episode.from_dict(json.loads(episode.to_json())) == episode


def test_a_game_may_score_each_seat_and_the_model_gets_the_mean_of_its_own():
    episode = test_loop.play([make_policy("bot:random"), Script(None, "1"), Script(None, None, "1")], "Teams")
    assert (episode.score, episode.scores, episode.successes) == (1, [1, 2, 1], [True, False, True])
    assert episode.own == (1.5, 0.5, 1.5)


def test_a_list_of_the_wrong_length_is_named():
    with pytest.raises(InputError, match=r"Miscounted.step or forfeit gave \[1, 2\].* each of the 3 seats"):
        test_loop.play(Script("1"), "Miscounted")


def test_a_seat_keeps_a_models_name_as_written_and_says_whether_it_learns():
    deal = deal_from_row({"env_config": {"name": "hanabi", "seats": [" Model", "HF:/Ckpt", "Bot:Expert"]}})
    assert deal.seats == ("model", "hf:/Ckpt", "bot:expert")
    assert [seat.learns for seat in deal.seats] == [True, False, False]
    assert (Seat("hf:C:/Ckpt").kind, Seat("hf:C:/Ckpt").name) == ("hf", "C:/Ckpt")


def test_a_roster_makes_a_policy_once_and_closes_it_whatever_happens(monkeypatch):
    closed = []

    async def close(policy):
        closed.append(policy.name)

    async def fail():
        async with Roster() as roster:
            assert roster.policy("bot:expert") is roster.policy("Bot:Expert ")
            await roster.play(Deal("hanabi", seats=("bot:random", "model")), Script(KeyError(), KeyError()))

    monkeypatch.setattr(Policy, "close", close)
    with pytest.raises(KeyError):
        asyncio.run(fail())
    assert closed == ["bot:expert", "bot:random"]


class Folder(Policy):
    name = "folder"

    async def reply(self, request):
        return Reply("?" if request.game.seed % 2 else request.game.legal_moves()[0])


def test_summaries_and_baselines_are_those_of_the_models_seat_in_old_records_too():
    deals = [Deal(KUHN, seed, seats=("bot:always_bet", "model")) for seed in range(200)]
    episodes = [asyncio.run(Roster().play(deal, Folder())) for deal in deals]
    older = [stored_without(each, "setup", "model_seats", "scores", "successes") for each in episodes]
    for summary in map(summarize, (episodes, older)):
        assert (summary.score.mean, summary.success.mean, summary.reward.mean) == pytest.approx((-1.5, 0, -1.6))
        assert summary.invalid_rate.mean == pytest.approx(2 / 3)
    bots = baselines(deals)
    assert bots["expert"].reward == bots["expert"].seat_rewards[1]
    assert bots["expert"].score.mean > 0 > bots["random"].score.mean


def test_all_of_the_experts_turns_become_rows():
    episodes = list(expert_episodes(Deal(KUHN, seed) for seed in range(100)))
    replies = [row["messages"][-1]["content"] for row in sft_rows(episodes)]
    assert len(replies) == sum(len(episode.turns) for episode in episodes) and "fold" in replies


class Nonsense(Policy):
    name = "nonsense"

    def __init__(self, room_for_a_retry):
        self.has_room = room_for_a_retry

    async def reply(self, request):
        if not self.has_room and "Your last reply was invalid" in request.messages[-1]["content"]:
            raise ContextFull
        return Reply("?")


@pytest.mark.parametrize(
    ("game", "options", "others"),
    [
        ("tetris", {"dim_board": [6, 6], "box_type": 3}, []),
        ("tetris", {"dim_board": [4, 4], "box_type": 2}, []),
        ("hanabi", {}, []),
        (KUHN, {}, ["bot:always_bet"]),
    ],
)
def test_running_out_of_context_never_pays_better_than_playing_on(game, options, others):
    def episodes(policy):
        table = [policy, *map(make_policy, others)]
        return [asyncio.run(play(make(game, seed, **options), table)) for seed in range(50)]

    overflowing, going_on = episodes(Nonsense(False)), episodes(Nonsense(True))
    assert {episode.ending for episode in overflowing} == {Ending.CONTEXT}
    assert [each.rewards for each in overflowing] == [each.rewards for each in going_on]
    assert fmean(each.reward for each in overflowing) < fmean(
        each.reward for each in episodes(make_policy("bot:random"))
    )
