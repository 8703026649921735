import asyncio
import json
from collections import Counter
from dataclasses import replace

import pytest

from mindgames import Policy, Reply
from mindgames.core import Deal, Roster, Tokens
from mindgames.core.errors import GameError
from mindgames.games.tetris import Tetris
from mindgames.rl.alarms import WINDOW
from mindgames.rl.held_out import held_out, in_proportion
from mindgames.rl.learner import Learner
from mindgames.rl.settings import LearnerSettings
from mindgames.runs.recipe import Recipe
from tests.core.test_seats import KUHN


class GivesUp(Policy):
    name = "model"

    async def reply(self, request):
        return Reply(request.game.legal_moves()[0], tokens=Tokens([1], [2], [-0.5]))


def two_by_two(**trainer):
    return LearnerSettings(groups_per_step=2, group_size=2, keep_best=1, trainer={"added_variance": 0} | trainer)


def play(matches):
    return [asyncio.run(Roster().play(deal, GivesUp(), repeat)) for deal, repeat in matches]


def learner_of(deal, folder=None, **settings):
    learner = Learner([deal], two_by_two(**settings))
    if folder:
        learner.keep_record(folder, 0)
    return learner


def step(learner, number):
    dealt = learner.deal(number - 1)
    return learner.conclude(number, learner.credit(dealt, play(dealt.matches)), {}, play)


def test_the_figures_and_the_curriculum_follow_the_model_into_the_second_seat(tmp_path):
    curriculum = {"game": KUHN, "levels": [{}, {"retries": 0}], "promote_at": 0, "window": 4}
    learner = learner_of(Deal(KUHN, seats=("bot:always_bet", "model")), tmp_path, curriculum=curriculum, eval_every=2)
    step(learner, 1)
    figures = step(learner, 2)
    lost = {"score": -1, "success": 0, "reward": -1, "eval_score": -1, "eval_success": 0, "level": 0}
    assert figures.items() >= lost.items()
    assert json.loads((tmp_path / "metrics.jsonl").read_text().splitlines()[-1]).items() >= lost.items()


def test_only_a_seat_that_learns_gives_samples_whatever_the_others_replies_hold():
    learner = learner_of(Deal(KUHN))
    dealt = learner.deal(0)
    episodes = play(dealt.matches)  # both seats check
    assert len(learner.credit(dealt, episodes).samples) == 8
    assert len(learner.credit(dealt, [replace(each, model_seats=[1]) for each in episodes]).samples) == 4


def test_self_play_is_measured_on_the_deals_and_opponents_of_the_evaluations():
    recipe = Recipe(game=KUHN, evaluation={"episodes": 40}, trainer={"eval_every": 1, "eval_episodes": 10})
    assert recipe.curve_deals() == recipe.held_out_deals()[:10]
    assert recipe.replace(trainer={"eval_episodes": 99}).curve_deals() == recipe.held_out_deals()
    learner, asked = learner_of(Deal(KUHN), **recipe.trainer.model_dump()), []  # as under ms-swift's own command
    dealt = learner.deal(0)
    learner.conclude(
        1, learner.credit(dealt, play(dealt.matches)), {}, lambda matches: asked.extend(matches) or play(matches)
    )
    assert [match.deal for match in asked] == recipe.curve_deals()
    assert {match.deal.seats for match in asked} == {("model", "bot:expert")}


def test_held_out_deals_avoid_the_seeds_that_rows_train_on_and_a_part_keeps_their_shares():
    assert [deal.seed for deal in held_out([Deal("tetris", 0), Deal("tetris", 2)], 3)] == [1, 3, 4]
    by_game = [Deal("tetris", seed) for seed in range(300)] + [Deal("hanabi", seed) for seed in range(100)]
    assert Counter(deal.game for deal in in_proportion(by_game, 40)) == {"tetris": 30, "hanabi": 10}


@pytest.mark.parametrize("paid", [False, True])
def test_a_paid_game_is_not_played_for_a_warning(tmp_path, monkeypatch, paid):
    monkeypatch.setattr(Tetris, "paid", paid)
    monkeypatch.setitem(Tetris.bots, "always_down", lambda view, rng: moves.append(view) or "down")
    learner, moves = learner_of(Deal("tetris", options={"max_steps": 8}), tmp_path), []
    for number in range(1, WINDOW + 1):
        step(learner, number)
    assert bool(moves) != paid


@pytest.mark.parametrize(("redraws", "left", "advantages"), [(1, 0.5, {0, 1, -1}), (5, 0, {1, -1})])
def test_tied_groups_give_way_to_new_deals_and_the_figures_stay_those_of_the_first(redraws, left, advantages):
    learner = Learner(
        [Deal(KUHN, seats=("model", "bot:random"))], two_by_two(dynamic_sample=True, max_resample_times=redraws)
    )
    rewards, seeds = iter([[3, 3, 3, 3], [5, 5, 0, 1], [0, 1, 0, 1]]), []

    def play_more(dealt):
        seeds.extend(match.deal.seed for match in dealt.matches[::2])
        paid = zip(play(dealt.matches), next(rewards), strict=True)
        return [replace(episode, rewards=[reward, 0]) for episode, reward in paid], ()

    dealt = learner.deal(0)
    batch = learner.credit(dealt, *play_more(dealt), play_more=play_more)
    assert [batch.figures[name] for name in ("reward", "tied_groups", "tied_groups_left")] == [3, 1, left]
    assert {round(span.advantage) for sample in batch.samples for span in sample.spans} == advantages
    seeds += [match.deal.seed for match in learner.deal(1).matches[::2]]
    assert len(set(seeds)) == len(seeds) == 2 * (2 + min(redraws, 2))


def test_a_batch_that_serves_two_steps_is_counted_once():
    learner = learner_of(Deal(KUHN))
    dealt = learner.deal(0)
    batch = learner.credit(dealt, play(dealt.matches))
    lines = [learner.conclude(number, batch, {"rollout_seconds": 3.0}, play) for number in (1, 2)]
    assert [(line["sampled_tokens"], line["rollout_seconds"]) for line in lines] == [(8, 3), (0, 0)]


def test_the_tokens_of_further_draws_count_as_sampled():
    learner = Learner([Deal(KUHN)], two_by_two(dynamic_sample=True, max_resample_times=2))
    dealt = learner.deal(0)
    batch = learner.credit(dealt, play(dealt.matches), play_more=lambda more: (play(more.matches), []))
    assert (batch.figures["tied_groups_left"], batch.figures["sampled_tokens"]) == (1, 24)


def test_a_failed_validation_is_a_warning_and_the_checkpoint_is_still_saved(tmp_path):
    def broken(matches):
        raise GameError(KUHN, 7, "it raised")

    learner = Learner([Deal(KUHN)], two_by_two(), validation_deals=[Deal(KUHN, 7)])
    learner.keep_record(tmp_path, 0)
    for number, player in ((1, play), (2, broken)):
        dealt = learner.deal(number - 1)
        figures = learner.conclude(number, learner.credit(dealt, play(dealt.matches)), {}, player, saves=True)
    assert [each.step for each in learner.best] == [1] and "failed on seed 7" in figures["warnings"][0]
