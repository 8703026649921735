"""Turns that merge into one sample teach what they teach as samples of their own, under the real trainer's loss."""

import asyncio
import math
import random
from dataclasses import replace
from unittest import mock

import pytest

import mindgames
from mindgames.rl.samples import episode_samples
from tests.rl.chains import chain, episode_of, separate
from tests.swift.harness import TETRIS, build, flags_for, plugins

pytestmark = pytest.mark.slow

BUDGET = 150  # two or three conversations


def conversations():
    """Episodes and their advantages. Two are equal, and turns are unjudged, cut off or without advantage anywhere."""
    rng, played = random.Random(0), []

    def ids(most):
        return rng.choices(range(10, 60), k=rng.randint(1, most))

    rules = ids(30)
    for length in (1, 2, 4, 5, 7, 7):
        turns = chain((rules + ids(5), ids(6)), *((ids(6), ids(9)) for _ in range(length - 1)))
        turns[1::4] = [replace(turn, reply=replace(turn.reply, finish_reason="length")) for turn in turns[1::4]]
        turns[3::3] = [replace(turn, unjudged="smudged") for turn in turns[3::3]]
        played.append((episode_of(turns), [rng.choice([0, -1.5, 0.5, 1]) for _ in turns]))
    return [*played, (played[3][0], [2 * each for each in played[3][1]])]


@pytest.fixture(scope="module")
def trainer(player, tmp_path_factory):
    """One for all cases, which set what the flags would. Its weights have left the reference, so KL has a gradient."""
    import torch

    flags = {"beta": 0.1, "reward_funcs": "brevity", "external_plugins": plugins("user_rewards")}
    trainer = build(flags_for(player, tmp_path_factory.mktemp("merged"), [TETRIS], **flags))
    torch.manual_seed(0)
    for weight in trainer.model.train().parameters():
        weight.data += 0.01 * torch.randn_like(weight)
    trainer.teacher_model = trainer.ref_model
    return trainer


def learn(trainer, samples):
    """Two iterations on one batch. The second is at other weights, so that its ratios are not 1."""
    import torch

    from mindgames.swift.update import Update

    update, model, gradients = Update(trainer, samples, BUDGET), trainer.model, []
    for temperature in (1.5, 1.2):  # moves every log-prob, as a step of the optimiser would
        model.zero_grad()
        with mock.patch.object(trainer.reader, "_temperature", temperature):
            _, gaps = update.run(model)
        gradients.append(torch.cat([weight.grad.flatten() for weight in model.parameters()]))
    return update, gradients, gaps


@pytest.mark.parametrize("shares", [True, False], ids=["shared opening", "plain"])
@pytest.mark.parametrize(
    "settings",
    [
        *({"loss_type": name} for name in ("dapo", "grpo", "bnpo", "dr_grpo", "cispo", "sapo", "fipo")),
        {"beta": 0.1},
        {"beta": 0.1, "loss_type": "grpo", "overlong_filter": True},
        {"importance_sampling_level": "sequence", "loss_type": "grpo"},
        {"rollout_importance_sampling_mode": "sequence_truncate"},
        {"off_policy_sequence_mask_delta": 0.5},
        {"compute_entropy": True},
        {"is_taught": True},
    ],
    ids=lambda settings: " ".join(f"{name}={value}" for name, value in settings.items()),
)
def test_the_gradient_of_merged_turns_is_that_of_separate_ones(trainer, monkeypatch, settings, shares):
    import torch

    for name, value in ({"beta": 0, "loss_type": "dapo"} | settings).items():
        monkeypatch.setattr(trainer, name, value)
    monkeypatch.setattr(trainer.reader, "shares", shares)
    played = conversations()
    merged = [sample for episode, credit in played for sample in episode_samples(episode, credit)]
    apart = [sample for episode, credit in played for sample in episode_samples(separate(episode), credit)]
    assert len(merged) == len(played) < len(apart) / 3
    (update, found, gaps), (other, expected, expected_gaps) = learn(trainer, merged), learn(trainer, apart)
    assert 1 < len(update.passes) < len(other.passes)
    for ours, theirs in zip(found, expected, strict=True):
        assert (ours - theirs).norm() < 1e-5 * theirs.norm()
    torch.testing.assert_close(gaps, expected_gaps)
    assert update.entropy_figures() == pytest.approx(other.entropy_figures(), abs=1e-5)


def sampled_at(trainer, shift):
    """A conversation whose second turn was sampled with each probability `shift(p)` and not the model's own."""
    import torch

    episode, credit = conversations()[2]
    (sample,) = episode_samples(episode, credit)
    with torch.no_grad():
        ids = torch.tensor(sample.ids.tolist())
        true = (trainer.model(ids[None]).logits[0, :-1] / 1.5).log_softmax(-1)[range(len(ids) - 1), ids[1:]]
    logprobs = [true[span.start - 1 : span.end - 1] for span in sample.spans]
    logprobs[1] = shift(logprobs[1].exp()).log()
    return replace(sample, spans=[replace(s, logprobs=p.tolist()) for s, p in zip(sample.spans, logprobs, strict=True)])


def test_the_probe_measures_the_gap_of_each_token(trainer):
    from mindgames.swift.update import Update

    sample = sampled_at(trainer, lambda chance: chance / math.e)
    total, count = Update(trainer, [sample], BUDGET).close_with_probe(trainer.model, [sample])
    assert (total.item(), count) == (pytest.approx(len(sample.spans[1].logprobs), abs=1e-3), len(sample.scored))


@pytest.mark.parametrize(("fall", "advantage", "is_left_out"), [(0.25, -1, True), (0.25, 1, False), (0.15, -1, False)])
def test_a_stale_token_is_not_pushed_further_the_way_that_it_has_gone(
    trainer, monkeypatch, fall, advantage, is_left_out
):
    import torch

    from mindgames.swift.update import MOST_DRIFT, Update

    def gradient(second, most_drift=None):
        spans = [replace(span, advantage=second if n == 1 else 1) for n, span in enumerate(sample.spans)]
        trainer.model.zero_grad()
        (update := Update(trainer, [replace(sample, spans=spans)], BUDGET, most_drift=most_drift)).run(trainer.model)
        return torch.cat([weight.grad.flatten() for weight in trainer.model.parameters()]), update.drift_figures()

    monkeypatch.setattr(trainer, "beta", 0)
    sample = sampled_at(trainer, lambda chance: chance + fall)
    (found, figures), (whole, _), (without, _) = gradient(advantage, MOST_DRIFT), gradient(advantage), gradient(0)
    assert (whole - without).norm() > 0.1 * whole.norm()
    torch.testing.assert_close(found, without if is_left_out else whole)
    assert figures == {"drifted_share": is_left_out * len(sample.spans[1].logprobs) / len(sample.scored)}


@pytest.mark.parametrize("seats", [[0, 1], [0]])
def test_a_reward_function_gets_each_conversation_once_and_the_last_reply_last(trainer, monkeypatch, seats):
    from mindgames.swift.bonuses import score_bonuses

    def reward(completions, messages, **columns):
        given.extend([*completions, *messages])
        return [0.0]

    game = mindgames.make("hanabi", variant="mini", conversation=True, max_steps=5)
    episode = replace(asyncio.run(mindgames.play(game, mindgames.make_policy("bot:expert"))), model_seats=seats)
    given, turns = [], episode.turns
    monkeypatch.setattr(trainer, "reward_funcs", [reward])
    score_bonuses(trainer, [episode], [0])
    completion, messages = given
    replies = [turn.reply.text for turn in [*(turns[1::2] if 1 in seats else ()), *turns[::2]]]
    assert (len(turns), completion) == (5, turns[-1].reply.text)
    assert [message["content"] for message in messages if message["role"] == "assistant"] == replies
    assert len(messages) == len(seats) + 2 * len(replies)
