"""DeepSpeed in bfloat16 on two ranks: the sum of a step's passes, and a reference that moves."""

import shutil

import pytest

from tests.swift.harness import AS_ON_A_GPU, HANABI, TETRIS, flags_for, launch, metrics, plugins

pytestmark = pytest.mark.slow

ON_TWO_RANKS = AS_ON_A_GPU | {"ddp_backend": "gloo", "temperature": 1}


def in_ci(*ours, others):
    return [*ours, *(pytest.param(each, marks=pytest.mark.matrix) for each in others)]


@pytest.mark.parametrize("zero", in_ci("zero1", "zero2", others=["zero0", "zero3"]))
def test_the_last_of_many_passes_count_as_much_as_the_first(qwen, tmp_path, zero):
    more = {"deepspeed": zero, "external_plugins": plugins("small_gradients"), "generation_batch_size": 48}
    flags = flags_for(qwen, tmp_path, [TETRIS, HANABI], **ON_TWO_RANKS, **more, log_entropy=True)
    launch(flags, {"token_budget": 1}, NPROC_PER_NODE="2", PASSES=str(tmp_path / "passes"))
    passes = int((tmp_path / "passes").read_text())
    assert passes > 25
    assert metrics(tmp_path)[0]["grad_norm"] == pytest.approx(1 + (passes - 1) / 512, abs=0.01)


@pytest.mark.parametrize("zero", in_ci(others=["zero2", "zero3"]))
def test_a_reference_that_has_moved_comes_back_with_its_checkpoint(qwen, tmp_path, zero):
    moving = {"beta": 0.5, "sync_ref_model": True, "ref_model_sync_steps": 2, "max_steps": 5, "save_steps": 3}
    flags = flags_for(qwen, tmp_path, [TETRIS], **ON_TWO_RANKS, **moving, deepspeed=zero)
    launch(flags, NPROC_PER_NODE="2")
    unbroken = shutil.move(tmp_path / "checkpoint-5", tmp_path / "unbroken")
    launch(flags | {"resume_from_checkpoint": tmp_path / "checkpoint-3"}, NPROC_PER_NODE="2")
    for name in ("model.safetensors", "reference.safetensors"):
        assert (tmp_path / "checkpoint-5" / name).read_bytes() == (unbroken / name).read_bytes()
