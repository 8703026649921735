"""DeepSpeed in bfloat16 on two ranks: the sum of a step's passes, and a reference that moves."""

import json
import shutil

import pytest

from tests.swift.harness import AS_ON_A_GPU, HANABI, TETRIS, flags_for, in_matrix, launch, metrics, plugins

pytestmark = pytest.mark.slow

ON_TWO_RANKS = AS_ON_A_GPU | {"ddp_backend": "gloo", "temperature": 1}


@pytest.mark.parametrize("zero", ["zero2", *in_matrix("zero0", "zero1", "zero3", "zero2_offload")])
def test_the_last_of_many_passes_count_as_much_as_the_first(qwen, tmp_path, zero):
    more = {"deepspeed": zero, "external_plugins": plugins("small_gradients"), "generation_batch_size": 48}
    flags = flags_for(qwen, tmp_path, [TETRIS, HANABI], **ON_TWO_RANKS, **more, log_entropy=True)
    launch(flags, {"token_budget": 1}, NPROC_PER_NODE="2", ONLY_GLOO="1", PASSES=str(tmp_path / "passes"))
    passes = int((tmp_path / "passes").read_text())
    assert passes > 25
    assert metrics(tmp_path)[0]["grad_norm"] == pytest.approx(1 + (passes - 1) / 512, abs=0.01)


@pytest.mark.matrix
def test_a_deepspeed_file_with_a_schedule_of_its_own_warms_up(qwen, tmp_path):
    auto = dict.fromkeys(("train_batch_size", "train_micro_batch_size_per_gpu", "gradient_accumulation_steps"), "auto")
    rising = dict.fromkeys(("warmup_min_lr", "warmup_max_lr", "warmup_num_steps"), "auto")
    own = {"zero_optimization": {"stage": 2}, "bf16": {"enabled": "auto"}, "gradient_clipping": "auto"}
    (tmp_path / "zero.json").write_text(json.dumps(auto | own | {"scheduler": {"type": "WarmupLR", "params": rising}}))
    more = {"deepspeed": tmp_path / "zero.json", "warmup_steps": 3, "max_steps": 5}
    launch(flags_for(qwen, tmp_path, [TETRIS], **ON_TWO_RANKS, **more), NPROC_PER_NODE="2")
    rates = [line["learning_rate"] for line in metrics(tmp_path)]
    assert rates == sorted(rates) and rates[0] < rates[-1] == pytest.approx(1e-3)


@pytest.mark.parametrize("zero", in_matrix("zero2", "zero3"))
def test_a_reference_that_has_moved_comes_back_with_its_checkpoint(qwen, tmp_path, zero):
    moving = {"beta": 0.5, "sync_ref_model": True, "ref_model_sync_steps": 2, "max_steps": 5, "save_steps": 3}
    flags = flags_for(qwen, tmp_path, [TETRIS], **ON_TWO_RANKS, **moving, deepspeed=zero)
    launch(flags, NPROC_PER_NODE="2")
    unbroken = shutil.move(tmp_path / "checkpoint-5", tmp_path / "unbroken")
    launch(flags | {"resume_from_checkpoint": tmp_path / "checkpoint-3"}, NPROC_PER_NODE="2")
    for name in ("model.safetensors", "reference.safetensors"):
        assert (tmp_path / "checkpoint-5" / name).read_bytes() == (unbroken / name).read_bytes()
