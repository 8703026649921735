"""`model/` holds the whole update when it is loaded as its user will load it."""

import json
import shutil
import subprocess

import pytest

from mindgames.policies.manifest import write_manifest
from mindgames.runs.folder import TrainingFolder
from mindgames.training.ms_swift.backend import SwiftBackend
from mindgames.training.ms_swift.export import rounded
from mindgames.training.recipe import load_recipe
from tests.training.running import MINDGAMES

pytestmark = pytest.mark.slow

STEP = 2e-5  # far below half a step of bfloat16, for most weights


def load(folder, dtype="auto"):
    from transformers import AutoModelForCausalLM

    return AutoModelForCausalLM.from_pretrained(folder, dtype=dtype)


def matrices(model):
    import torch

    return torch.cat([each.detach().float().flatten() for name, each in model.named_parameters() if "proj" in name])


def share_kept(start, learnt, shipped):
    update = matrices(learnt) - matrices(start)
    return float((matrices(shipped) - matrices(start)) @ update / (update @ update))


def exported(model, base, out, tuner, **saving):
    run = SwiftBackend(load_recipe("tetris", model=str(base), gpus="cpu", tuner=tuner), TrainingFolder(out))
    model.save_pretrained(checkpoint := run.folder.checkpoints / "checkpoint-1", **saving)
    write_manifest(checkpoint / "mindgames_state.json", {})
    run.write_model()
    return run.folder.model


@pytest.fixture
def tuned(qwen):
    import torch
    from peft import LoraConfig, get_peft_model

    torch.manual_seed(0)
    model = get_peft_model(load(qwen, torch.float32), LoraConfig(target_modules="all-linear"))
    for name, weight in model.named_parameters():
        if "lora_B" in name:
            torch.nn.init.normal_(weight, std=5 * STEP)
    return model


def test_a_merge_is_in_the_models_own_type_and_keeps_the_update(qwen, tuned, tmp_path):
    import torch

    shipped = load(exported(tuned, qwen, tmp_path / "run", "lora"))
    learnt = tuned.merge_and_unload()
    assert {weight.dtype for weight in shipped.parameters()} == {torch.bfloat16}
    assert share_kept(load(qwen), learnt, shipped) == pytest.approx(1, abs=0.05)
    nearest = load(qwen)
    nearest.load_state_dict(learnt.state_dict())
    assert share_kept(load(qwen), learnt, nearest) < 0.5


def test_the_command_merges_an_adapter_and_replaces_nothing(qwen, tuned, tmp_path):
    tuned.save_pretrained(tmp_path / "adapter")
    merge = [*MINDGAMES, "merge", tmp_path / "adapter", "--out", tmp_path / "whole"]
    subprocess.run(merge, check=True)
    assert share_kept(load(qwen), tuned.merge_and_unload(), load(tmp_path / "whole")) == pytest.approx(1, abs=0.05)
    assert "is already there" in subprocess.run(merge, capture_output=True, text=True).stderr


@pytest.mark.parametrize("saving", [{}, {"max_shard_size": "100KB"}])
def test_float32_weights_of_full_tuning_go_back_to_the_models_type_with_their_update(qwen, tmp_path, saving):
    import torch

    learnt, chance = load(qwen, torch.float32), torch.Generator().manual_seed(0)
    for weight in learnt.parameters():
        weight.data += STEP * torch.randn(weight.shape, generator=chance)
    shipped = load(exported(learnt, qwen, tmp_path / "run", "full", **saving))
    assert {weight.dtype for weight in shipped.parameters()} == {torch.bfloat16}
    assert share_kept(load(qwen), learnt, shipped) == pytest.approx(1, abs=0.05)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_rounding_is_right_on_average_and_leaves_what_needs_none(dtype):
    import torch

    values = torch.tensor([0.0, 1.0, -0.5, 1.0001, -1.0001, 0.99995, 3e-3, -7e-8])[:, None].expand(-1, 200_000)
    short = rounded(values, getattr(torch, dtype), torch.Generator().manual_seed(0))
    assert short[:3].float().equal(values[:3]) and all(len(line.unique()) <= 2 for line in short)
    assert short.double().mean(1).tolist() == pytest.approx(values[:, 0].tolist(), rel=1e-5, abs=1e-9)


@pytest.mark.parametrize("brings", ["tokenizer", "jinja", "config", "named"])
def test_an_adapter_is_played_with_its_own_chat_template(qwen, tuned, tmp_path, brings):
    from mindgames.policies.adapters import lies_on
    from mindgames.policies.hf import find_model
    from mindgames.policies.template import Template
    from mindgames.runtime.vllm_server import VllmServer

    def prompt():
        return Template(find_model(str(tmp_path))[2]).text([{"role": "user", "content": "left"}])

    tuned.save_pretrained(tmp_path)
    assert prompt().startswith("<|im_start|>") and lies_on(str(tmp_path), str(qwen), 8)
    template = "Own: {{ messages[0].content }}"
    for file in qwen.glob("tokenizer*") if brings == "tokenizer" else ():
        shutil.copy(file, tmp_path)
    if brings in ("config", "named"):
        named = [{"name": "tool_use", "template": "Tools"}, {"name": "default", "template": template}]
        settings = {"chat_template": named if brings == "named" else template}
        (tmp_path / "tokenizer_config.json").write_text(json.dumps(settings))
    else:
        (tmp_path / "chat_template.jinja").write_text(template)
    assert prompt() == "Own: left" and not lies_on(str(tmp_path), str(qwen), 8)
    served = set(VllmServer(str(tmp_path), tmp_path / "log").command)
    assert str(qwen) in served and served & {f"--tokenizer={tmp_path}", f"--chat-template={template}"}


def test_an_adapters_tokenizer_without_a_template_takes_its_bases(qwen, tuned, tmp_path):
    from transformers import AutoTokenizer

    from mindgames.policies.hf import find_model
    from mindgames.runtime.vllm_server import VllmServer

    tuned.save_pretrained(tmp_path)
    own = AutoTokenizer.from_pretrained(qwen)
    template, own.chat_template = own.chat_template, None
    own.add_tokens("<own>")
    own.save_pretrained(tmp_path)
    found = find_model(str(tmp_path))[2]
    assert (found.chat_template, found.tokenize("<own>")) == (template, ["<own>"])
    served = set(VllmServer(str(tmp_path), tmp_path / "log").command)
    assert {f"--tokenizer={tmp_path}", f"--chat-template={template}"} <= served


def test_an_adapters_vocabulary_may_be_in_the_older_files(qwen, tuned, tmp_path):
    from mindgames.policies.hf import find_model

    tuned.save_pretrained(tmp_path)
    (tmp_path / "vocab.json").write_text(json.dumps({"a": 0, "b": 1, "ab": 2, "<|endoftext|>": 3}))
    (tmp_path / "merges.txt").write_text("#version: 0.2\na b\n")
    (tmp_path / "tokenizer_config.json").write_text(json.dumps({"tokenizer_class": "Qwen2Tokenizer"}))
    assert find_model(str(tmp_path))[2].encode("abb") == [2, 1]


def test_an_adapter_that_brings_the_only_template_does_not_share_the_learners_prompts(qwen, tuned, tmp_path):
    from mindgames.policies.adapters import lies_on, name_base

    base = shutil.copytree(qwen, tmp_path / "base")
    tuned.save_pretrained(adapter := tmp_path / "adapter")
    name_base(adapter, str(base))
    shutil.copy(base / "chat_template.jinja", adapter)
    assert lies_on(str(adapter), str(base), 8)
    (base / "chat_template.jinja").unlink()
    assert not lies_on(str(adapter), str(base), 8)
