"""Under the real trainer's losses, a thinned step has on average the gradient and the log-prob gap of the whole."""

from dataclasses import replace
from itertools import pairwise
from types import SimpleNamespace

import numpy as np
import pytest

from mindgames.rl.samples import episode_samples, spans_of
from mindgames.rl.thinning import chances, gradient_size, thinned, units_of
from tests.swift.harness import TETRIS, build, flags_for, metrics, plugins
from tests.swift.test_merged import conversations, learn, trainer  # noqa: F401

pytestmark = pytest.mark.slow

ADDED = 0.1


def every_draw(groups, weight):
    """With one uniform number for all samples, there are few draws. Each comes with its probability."""
    odds = chances([gradient_size(copies, weight) for copies in units_of(groups)], ADDED)
    for low, high in pairwise(sorted({0, *odds, 1})):
        rng = SimpleNamespace(random=lambda count, at=(low + high) / 2: np.full(count, at))
        yield high - low, thinned(groups, ADDED, rng, weight)


@pytest.mark.parametrize(
    "settings",
    [
        *({"loss_type": name} for name in ("dapo", "grpo", "bnpo", "dr_grpo", "cispo", "sapo", "fipo")),
        {"overlong_filter": True},
        {"importance_sampling_level": "sequence", "rollout_importance_sampling_mode": "token_truncate"},
    ],
    ids=lambda settings: " ".join(f"{name}={value}" for name, value in settings.items()),
)
def test_the_mean_of_all_draws_is_the_whole_batch_in_both_iterations(trainer, monkeypatch, settings):  # noqa: F811
    import torch

    from mindgames.swift.update import token_weight

    for name, value in ({"beta": 0, "loss_type": "dapo"} | settings).items():
        monkeypatch.setattr(trainer, name, value)
        monkeypatch.setattr(trainer.args, name, value)
    group = [sample for episode, credit in conversations() for sample in episode_samples(episode, credit)]
    sure = [replace(span, logprobs=[0.0] * len(span.logprobs)) for span in group[2].spans]  # as after top-p
    group[2] = replace(group[2], spans=sure)
    _, expected, expected_gaps = learn(trainer, group)
    found, gaps, sizes = 0, 0, set()
    for probability, samples in every_draw([group], token_weight(trainer.args)):
        _, gradients, their_gaps = learn(trainer, samples)
        found, gaps = found + probability * torch.stack(gradients), gaps + probability * their_gaps
        sizes.add(sum(bool(span.advantage) for span in spans_of(samples)))
    assert len(sizes) > 2
    for ours, theirs in zip(found, expected, strict=True):
        assert (ours - theirs).norm() < 1e-5 * theirs.norm()
    torch.testing.assert_close(gaps, expected_gaps)


def test_a_step_reads_fewer_tokens_unless_every_turn_counts(player, recorded, tmp_path, monkeypatch):
    def step(name, settings=(), **flags):
        flags = flags_for(player, tmp_path / name, [TETRIS], external_plugins=plugins("replay_first_batch"), **flags)
        build(flags, **{"added_variance": 0.5} | dict(settings)).train()
        return metrics(tmp_path / name)[0]

    monkeypatch.setenv("RECORDED", str(recorded))
    whole, thin = step("whole", {"added_variance": 0}), step("thin")
    assert thin["trained_share"] < 0.9 and 0 < thin["trained_tokens"] < whole["trained_tokens"]
    for every in (step("kl", beta=0.1), step("entropy", log_entropy=True), whole):
        assert every["trained_share"] == 1 and every["trained_tokens"] >= whole["trained_tokens"]
