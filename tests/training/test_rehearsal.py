"""`GPUS=cpu:1+2 tools/train/gpu_check.sh`: a GPU run in all but the device."""

import json
import statistics
from pathlib import Path

import pytest

from mindgames import read_episodes
from mindgames.evaluation.summary import read_summary
from mindgames.policies.adapters import base_of
from mindgames.policies.openai_endpoint import ATTEMPTS
from mindgames.runs.names import merge
from mindgames.runs.recipe import read_yaml
from mindgames.runtime.ports import free_port
from mindgames.training.packaged import RECIPES
from mindgames.training.recipe import load_recipe
from tests.swift.harness import plugins
from tests.training.hub_stand_in import Repo, serve_hub
from tests.training.running import PATIENCE, card_command, metrics, run, script

pytestmark = [pytest.mark.slow, pytest.mark.timeout(PATIENCE)]


def test_the_default_way_of_training_passes_its_own_check(tmp_path):
    import torch
    from safetensors.torch import load_file
    from transformers import AutoTokenizer

    from mindgames.policies.renderer import Renderer
    from mindgames.policies.template import Template
    from mindgames.training.small.tiny_qwen import build_tiny_qwen

    packaged = read_yaml(RECIPES / "gpu-check.yaml")
    alone = {key: packaged.pop(key) for key in ("game", "options")}
    packaged["mix"] = [alone, alone | {"options": alone["options"] | {"tool_calls": 4}}]
    packaged["max_length"] = 2048
    (tmp_path / "check.yaml").write_text(json.dumps(packaged))
    base = build_tiny_qwen(load_recipe(tmp_path / "check.yaml").deals(), tmp_path / "built")
    # As in the default recipe, the model is one of the Hub's.
    changes = {"model": "Qwen/Qwen3-0.6B", "hub": {"repo": "tester/tetris"}, "evaluation": {"episodes": 64}}
    changes["swift"] = {"external_plugins": [str(plugins("keep_episodes")[-1])], "reward_funcs": ["keep"]}
    (tmp_path / "check.yaml").write_text(json.dumps(merge(packaged, changes)))
    with serve_hub() as hub:
        hub.repos["models/Qwen/Qwen3-0.6B"] = Repo(False, {file.name: file.read_bytes() for file in base.iterdir()})
        # A proxy that nothing answers at, which the Hub's client is told to pass by.
        proxy = {"http_proxy": f"http://127.0.0.1:{free_port()}", "NO_PROXY": "localhost"}
        variables = hub.environment(tmp_path) | proxy | {"HF_ENDPOINT": hub.url.replace("127.0.0.1", "localhost")}
        hub.url, variables["KEPT"] = variables["HF_ENDPOINT"], str(tmp_path / "kept.jsonl")
        variables["FORK_SERVER"] = "1"  # the server of test_two_terminals.py is spawned
        output = run(script("gpu_check.sh"), tmp_path, GPUS="cpu:1+2", RECIPE="check.yaml", **variables)
        (out,) = tmp_path.glob("output/gpu-check-*")
        pushed = hub.repos["models/tester/tetris"].files
        run(card_command(pushed["README.md"].decode()), tmp_path / "reader", **hub.environment(tmp_path / "reader"))
    assert "ok     the trainer's ranks held equal weights after every step" in output
    assert output.count("\nok     ") == 4

    assert [pushed[name] == (base / name).read_bytes() for name in ("tokenizer.json", "chat_template.jinja")] == [
        True
    ] * 2
    assert Path(base_of(out / "checkpoints/checkpoint-4")).is_dir()  # or PEFT would ask the Hub about it at every sync
    assert json.loads(pushed["adapter_config.json"])["base_model_name_or_path"] == "Qwen/Qwen3-0.6B"
    assert (
        pushed["adapter_model.safetensors"] == (out / "checkpoints/checkpoint-4/adapter_model.safetensors").read_bytes()
    )
    again, after, before = (
        {(each.seed, bool(each.tools)): [turn.reply.text for turn in each.turns] for each in read_episodes(folder)}
        for folder in (tmp_path / "reader/runs/check", out / "eval/after", out / "eval/before")
    )
    # A batch of another shape rounds otherwise in bfloat16, which now and then tips a draw.
    repeated, unchanged = (sum(other[deal] == after[deal] for deal in after) for other in (again, before))
    print(f"\nof 64 games, {repeated} are repeated by the card's command, and {unchanged} were so before GRPO")
    assert repeated >= 58 > unchanged
    assert f"| After GRPO | 64 | {read_summary(out / 'eval/after').score:.2f} |" in pushed["README.md"].decode()

    checkpoint = out / "checkpoints" / "checkpoint-4"
    used = json.loads((checkpoint / "args.json").read_text())
    as_on_a_gpu = {"torch_dtype": "bfloat16", "bf16": True, "gradient_checkpointing": True, "global_world_size": 2}
    as_on_a_gpu |= {"template": "qwen3", "tuner_type": "lora", "rollout_importance_sampling_mode": "token_truncate"}
    as_on_a_gpu["adapters"] = [str(out / "warm_start")]
    assert {name: used[name] for name in as_on_a_gpu} == as_on_a_gpu
    assert {weight.dtype for weight in load_file(checkpoint / "adapter_model.safetensors").values()} == {torch.float32}
    assert {int(state["step"]) for state in torch.load(checkpoint / "optimizer.pt")["state"].values()} == {4}
    assert [(line["grad_norm"] > 0, line["logprob_gap"] < 0.05) for line in metrics(out)] == [(True, True)] * 4
    # The first half of the episodes came before the resume.
    trained = list(read_episodes(tmp_path / "kept.jsonl"))
    for half in (trained[: len(trained) // 2], trained[len(trained) // 2 :]):
        called = [episode.turns for episode in half if episode.tools and episode.turns[0].move]
        merged = [[bool(turn.reply.tokens.earlier) for turn in turns] for turns in called]
        assert max(map(len, merged)) > 1 and all(not first and all(later) for first, *later in merged)

    renderer = Renderer(Template(AutoTokenizer.from_pretrained(base), thinking=False))
    for stage, model in (("before", out / "warm_start"), ("after", out / "model")):
        episodes = list(read_episodes(out / "eval" / stage))
        assert {tuple(episode.policies) for episode in episodes} == {(f"openai:{model}",)}
        turns = [turn for episode in episodes if not episode.tools for turn in episode.turns]
        # An empty reply is asked for again, and the turn then counts its prompt twice.
        attempts = [turn.reply.usage.prompt_tokens / len(renderer.start(turn.messages)) for turn in turns]
        assert set(attempts) <= set(range(1, ATTEMPTS + 1))
        assert statistics.median(attempts) == 1
