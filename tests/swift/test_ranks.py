"""Two ranks, with episodes of very different lengths, against one.

This is the one place for float32, in which the shares of a batch can be checked to the sixth digit.
"""

import subprocess
import sys

import pytest

from mindgames import read_episodes
from tests.swift.harness import (
    HANABI,
    PLAIN_SGD,
    TETRIS,
    build,
    change,
    environment,
    flags_for,
    in_matrix,
    launch,
    metrics,
    plugins,
)

pytestmark = pytest.mark.slow

SETTINGS = {"token_budget": 300}


def flags(player, folder, **more):
    replay = {"external_plugins": plugins("replay_first_batch", "user_rewards"), "reward_funcs": "brevity"}
    return flags_for(player, folder, [TETRIS, HANABI], save_steps=1, **replay, **PLAIN_SGD, **more)


@pytest.fixture(scope="module")
def one_rank(player, recorded, tmp_path_factory):
    folder = tmp_path_factory.mktemp("one_rank")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RECORDED", str(recorded))
        build(flags(player, folder), **SETTINGS).train()
    return change(player, folder / "checkpoint-1")


@pytest.mark.parametrize("zero", [None, *in_matrix("zero2", "zero3")])
def test_two_ranks_make_the_update_of_one_and_then_play_on(player, recorded, one_rank, tmp_path, zero):
    import torch

    lengths = [sum(len(turn.reply.tokens.prompt) for turn in each.turns) for each in read_episodes(recorded)]
    assert sum(lengths[8:]) > 3 * sum(lengths[:8])
    two_ranks = flags(player, tmp_path, max_steps=2, ddp_backend="gloo", deepspeed=zero)
    launch(two_ranks, SETTINGS, NPROC_PER_NODE="2", RECORDED=str(recorded))
    assert one_rank.norm() > 0.01
    torch.testing.assert_close(change(player, tmp_path / "checkpoint-1"), one_rank, atol=2e-6, rtol=1e-3)
    assert [line["logprob_gap"] < 1e-4 for line in metrics(tmp_path)] == [True, True]
    assert (tmp_path / "checkpoint-2" / "mindgames_state.json").exists()
    shards = list(tmp_path.glob("checkpoint-2/global_step2/*zero_pp_rank_*optim_states.pt"))
    assert len(shards) == (2 if zero else 0)


@pytest.mark.matrix
def test_without_deepspeed_a_run_resumes_on_another_number_of_ranks(player, tmp_path):
    """As it does on another split of its GPUs."""
    import torch

    more = {"tuner_type": "lora", "save_steps": 1}
    launch(flags_for(player, tmp_path, [TETRIS], ddp_backend="gloo", **more), SETTINGS, NPROC_PER_NODE="2")
    first = str(tmp_path / "checkpoint-1")
    build(flags_for(player, tmp_path, [TETRIS], max_steps=2, resume_from_checkpoint=first, **more)).train(first)
    assert [line["step"] for line in metrics(tmp_path)] == [1, 2]
    adam = torch.load(tmp_path / "checkpoint-2" / "optimizer.pt")["state"]
    assert {int(each["step"]) for each in adam.values()} == {2}


LEAVES_A_TENSOR_TO_GLOO = """
import sys, time, torch
from mindgames.swift.ranks import pause_at_exit

class SlowToGo:
    def __del__(self, sleep=time.sleep):
        sleep(0.3)

pause_at_exit()
torch.distributed.init_process_group("gloo", store=torch.distributed.HashStore(), rank=0, world_size=1)
held = torch.distributed.group.WORLD, SlowToGo()
sys.setswitchinterval(100)  # gloo's thread gets the interpreter lock only when this one waits
torch.distributed.all_gather([torch.empty(20_000_000)], torch.ones(20_000_000), async_op=True)
end = time.time() + 1
while time.time() < end:
    pass
"""


def test_a_rank_that_ends_just_after_a_collective_is_not_aborted():
    variables = environment(RANK="0", PYTHONPATH="")  # with Python's own exit, which tests/site shortens
    done = subprocess.run([sys.executable, "-c", LEAVES_A_TENSOR_TO_GLOO], env=variables, timeout=300)
    assert done.returncode == 0
