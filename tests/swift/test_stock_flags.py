"""On a task of one turn, a flag does what it does in stock ms-swift. Both trainers get the same replies and rewards."""

from dataclasses import replace

import pytest

from mindgames import InputError
from mindgames.core import Deal
from tests.swift.harness import PLAIN_SGD, build, change, flags_for, metrics

pytestmark = pytest.mark.slow

QUESTION = Deal("addition", None, {"style": "terse"})
ROWS = [{"messages": [{"role": "user", "content": "The replies are given."}]}] * 4
UNEVEN, TIED = [[0, 1, 1, 5], [2, 2.5, 2, 2], [9, 0, 3, 3], [1, 0, 0, 0]], [1, 1, 1, 1]


def train_both(player, folder, monkeypatch, draws, budget=100_000, **flags):
    """`draws` holds the rewards of each batch that is asked for, by group. Returns each side's update and last log."""
    from swift.rewards import ORM, orms

    from mindgames.swift.rollouts import Played

    rewards, played = iter(draws), []
    flags = PLAIN_SGD | {"logging_steps": 1} | flags
    ours = build(flags_for(player, folder / "ours", [QUESTION], **flags), token_budget=budget, added_variance=0)
    start = ours.rollouts.start

    def pay(matches):
        paid = zip(start(matches)().episodes, sum(next(rewards), []), strict=True)
        played.append([replace(episode, turns=episode.turns[:1], rewards=[reward]) for episode, reward in paid])
        return lambda: Played(played[-1], 0.0)

    ours.rollouts.start = pay
    ours.train()

    class Given(ORM):
        def __call__(self, completions, paid, **columns):
            return paid

    def replay(samples):
        for sample, episode in zip(samples, played[len(asked)], strict=True):
            (turn,) = episode.turns
            sample.messages = [*turn.messages, {"role": "assistant", "content": turn.reply.text}]
            sample.response_token_ids, sample.finish_reason = [turn.reply.tokens.reply], turn.reply.finish_reason
            sample.add_eos, sample.extra["paid"] = False, episode.rewards[0]
        asked.append(samples)
        return samples

    monkeypatch.setitem(orms, "given", Given)
    stock = build(
        flags_for(player, folder / "stock", ROWS, reward_funcs="given", per_device_train_batch_size=16, **flags)
    )
    asked, stock._generate_completions = [], replay
    stock.train()
    assert len(asked) == len(played) == len(draws)
    sides, last = {"ours": ours, "stock": stock}, f"checkpoint-{stock.state.global_step}"
    return [(change(player, folder / name / last), each.state.log_history[0]) for name, each in sides.items()]


@pytest.mark.parametrize(
    ("flags", "draws"),
    [
        ({"scale_rewards": "batch"}, [[*UNEVEN[:3], TIED]]),
        ({"advantage_estimator": "rloo"}, [UNEVEN]),
        ({"advantage_estimator": "rloo", "scale_rewards": "group"}, [UNEVEN]),
        ({"top_entropy_quantile": 0.3, "log_entropy": True}, [[*UNEVEN[:3], TIED]]),
        ({"dynamic_sample": True}, [[TIED, UNEVEN[0], TIED, TIED], [TIED, TIED, UNEVEN[1], TIED], UNEVEN[::-1]]),
    ],
    ids=["batch", "rloo", "scaled rloo", "entropy", "dynamic"],
)
def test_the_update_is_stock_ms_swifts(player, tmp_path, monkeypatch, flags, draws):
    import torch

    (found, our_log), (expected, stock_log) = train_both(player, tmp_path, monkeypatch, draws, **flags)
    assert expected.norm() > 0.01
    torch.testing.assert_close(found, expected, atol=1e-5, rtol=1e-3)
    names = [f"entropy/{name}" for name in ("mean", "max", "min", "threshold") if "log_entropy" in flags]
    assert [our_log[name] for name in names] == pytest.approx([stock_log[name] for name in names], abs=1e-4)


def test_rloo_with_a_kl_term_is_refused_until_it_goes_to_the_loss(player, tmp_path):
    flags = flags_for(player, tmp_path, [QUESTION], advantage_estimator="rloo", beta=0.1)
    with pytest.raises(InputError, match="add --kl_in_reward false"):
        build(flags)
    build(flags | {"kl_in_reward": False}).train()
    assert len(metrics(tmp_path)) == 1
