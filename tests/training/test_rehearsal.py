"""`GPUS=cpu:1+2 tools/train/gpu_check.sh`: a GPU run in all but the device."""

import json
import statistics

import pytest

from mindgames import read_episodes
from mindgames.policies.openai_endpoint import ATTEMPTS
from tests.training.running import PATIENCE, metrics, run, script

pytestmark = [pytest.mark.slow, pytest.mark.timeout(PATIENCE)]


def test_the_default_way_of_training_passes_its_own_check(tmp_path):
    import torch
    from safetensors.torch import load_file
    from swift.model import get_processor
    from swift.template import get_template

    from mindgames.swift.codec import Codec

    output = run(script("gpu_check.sh"), tmp_path, GPUS="cpu:1+2")
    assert "ok     the trainer's ranks held equal weights after every step" in output
    assert output.count("\nok     ") == 4
    (out,) = tmp_path.glob("output/gpu-check-*")

    checkpoint = out / "checkpoints" / "checkpoint-4"
    used = json.loads((checkpoint / "args.json").read_text())
    as_on_a_gpu = {"torch_dtype": "bfloat16", "bf16": True, "gradient_checkpointing": True, "global_world_size": 2}
    as_on_a_gpu |= {"template": "qwen3", "tuner_type": "lora", "rollout_importance_sampling_mode": "token_truncate"}
    assert {name: used[name] for name in as_on_a_gpu} == as_on_a_gpu
    assert {weight.dtype for weight in load_file(checkpoint / "adapter_model.safetensors").values()} == {torch.float32}
    assert {int(state["step"]) for state in torch.load(checkpoint / "optimizer.pt")["state"].values()} == {4}
    assert [(line["grad_norm"] > 0, line["logprob_gap"] < 0.05) for line in metrics(out)] == [(True, True)] * 4

    template = get_template(get_processor(used["model"]), template_type="qwen3", enable_thinking=False)
    codec = Codec(template, 4096, None, [])
    for stage, model in (("before", used["model"]), ("after", checkpoint)):
        episodes = list(read_episodes(out / "eval" / stage))
        assert {tuple(episode.policies) for episode in episodes} == {(f"openai:{model}",)}
        turns = [turn for episode in episodes for turn in episode.turns]
        # An empty reply is asked for again, and the turn then counts its prompt twice.
        attempts = [turn.reply.usage.prompt_tokens / len(codec.prompt_ids(turn.messages)) for turn in turns]
        assert set(attempts) <= set(range(1, ATTEMPTS + 1))
        assert statistics.median(attempts) == 1
