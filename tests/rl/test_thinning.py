import math
import random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mindgames import Policy, Reply
from mindgames.core import Deal, Roster, Tokens
from mindgames.core.lifetime import run_alone
from mindgames.rl.learner import Learner
from mindgames.rl.samples import Sample, Span, spans_of
from mindgames.rl.settings import LearnerSettings
from mindgames.rl.thinning import chances, gradient_size, thinned, units_of


def turn(prompt, advantage, *probabilities):
    return Sample([[prompt], [0] * len(probabilities)], [Span(1, list(map(math.log, probabilities)), advantage)])


def mean_advantages(groups, draws=4000, **more):
    drawn = (thinned(groups, 0.2, np.random.default_rng(seed), **more) for seed in range(draws))
    return np.mean([[span.advantage for span in spans_of(samples)] for samples in drawn], axis=0)


@settings(derandomize=True, max_examples=100)
@given(st.lists(st.floats(1e-6, 1e3), min_size=1, max_size=50), st.floats(1e-3, 1))
def test_the_draw_adds_the_variance_asked_for_and_keeps_the_larger_more_often(sizes, share):
    odds, sizes = chances(sizes, share), np.array(sizes)
    assert (sizes**2 * (1 / odds - 1)).sum() == pytest.approx(share * (sizes**2).sum())
    assert odds.min() > 0 and odds.max() <= 1 and (np.diff(odds[sizes.argsort()]) >= 0).all()


def test_turns_that_are_alike_are_nearly_all_kept():
    assert chances([3.0] * 100, 0.05) == pytest.approx(1 / 1.05)


@pytest.mark.parametrize("size", [0.0, math.nan])
def test_a_sample_of_no_known_size_is_kept_as_it_is(size):
    assert chances([size, 1.0, 1e-3], 0.05)[0] == chances([size], 0.05)[0] == 1


def test_a_size_is_the_advantage_times_the_doubt():
    assert gradient_size([turn(1, -2, 0.7, 1, 0.6)]) == pytest.approx(2 * 0.5)
    assert gradient_size([turn(1, -2, 0.7, 1, 0.6)], lambda span: 1 / 3) == pytest.approx(2 * 0.5 / 3)
    assert gradient_size([turn(1, 3, 0.5), turn(1, -1, 0.5)]) == pytest.approx(2 * 0.5)


def test_every_turn_keeps_its_advantage_on_average_even_where_the_sampler_was_sure_or_copies_cancel():
    group = [
        turn(1, 0.1, 0.5),
        turn(2, -0.02, 0.4),
        turn(3, 2, 1.0),
        turn(4, 1, 0.2),
        turn(4, -1, 0.2),
        turn(5, 0, 0.1),
    ]
    assert mean_advantages([group]) == pytest.approx([0.1, -0.02, 2, 1, -1, 0], rel=0.08)


def test_a_groups_equal_turns_and_a_conversations_are_kept_or_dropped_together():
    talk = Sample([[7, 0, 8, 0]], [Span(1, [-0.01], 1), Span(3, [-0.1], 1)])
    groups = [[turn(1, 1, 0.9), turn(1, 1, 0.9), talk, turn(2, 1, 0.1)], [turn(1, 1, 0.9)]]
    assert list(map(len, units_of(groups))) == [2, 1, 1, 1]
    draws = [spans_of(thinned(groups, 0.3, np.random.default_rng(seed))) for seed in range(50)]
    weights = np.array([[span.stands_for for span in spans] for spans in draws])
    assert (weights[:, 0] == weights[:, 1]).all() and (weights[:, 2] == weights[:, 3]).all()
    assert weights[:, [0, 2]].any(0).all() and not weights[:, [0, 2]].all(0).any()


class Unsure(Policy):
    """Of one reply in ten."""

    name = "model"

    async def reply(self, request):
        rng = random.Random(f"{request.game.seed}:{request.repeat}:{request.turn}")
        tokens = Tokens([rng.getrandbits(30)], [2], [-1.0 if rng.random() < 0.1 else -0.02])
        return Reply(rng.choice(request.game.legal_moves()), tokens=tokens)


@pytest.fixture(scope="module")
def episodes():
    matches = Learner([Deal("hanabi")], LearnerSettings(groups_per_step=4, group_size=4)).deal(0).matches
    return [run_alone(Roster().play(deal, Unsure(), repeat)) for deal, repeat in matches]


def batch_of(episodes, number=0, seed=0, trainer=(), **more):
    learning = LearnerSettings(groups_per_step=4, group_size=4, seed=seed, trainer=dict(trainer))
    learner = Learner([Deal("hanabi")], learning, **more)
    return learner.credit(learner.deal(number), episodes)


def kept(batch):
    return [bool(span.advantage) for span in spans_of(batch.samples)]


def test_the_learner_thins_by_the_seed_and_the_step_and_says_what_it_kept(episodes):
    whole, batch = batch_of(episodes, trainer={"added_variance": 0}), batch_of(episodes)
    assert whole.figures["trained_share"] == 1 and len(whole.samples) == len(batch.samples)
    assert 0.05 < batch.figures["trained_share"] == sum(kept(batch)) / sum(kept(whole)) < 0.5
    assert kept(batch) == kept(batch_of(episodes))
    assert kept(batch_of(episodes, number=1)) != kept(batch) != kept(batch_of(episodes, seed=1))


def test_a_back_end_that_learns_from_more_than_advantages_gets_every_turn(episodes):
    batch = batch_of(episodes, token_weight=None)
    assert batch.samples == batch_of(episodes, trainer={"added_variance": 0}).samples
