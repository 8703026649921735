"""A dry run on a machine with no GPU plans for those of `--gpu-memory`, and its advice works as it is typed."""

import json
import re
import shlex
import shutil
from itertools import combinations
from pathlib import Path

import pytest

from mindgames import cli
from mindgames.policies.manifest import write_manifest
from mindgames.runs.folder import TrainingFolder
from mindgames.training.ms_swift import model_check
from mindgames.training.recipe import load_recipe
from tests.training.running import show_eight_gpus
from tests.training.test_fit import MIXTURE, QWEN3_8B


def qwen(hidden, inner, layers, heads):
    names = ("hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads")
    return QWEN3_8B | dict(zip(names, (hidden, inner, layers, heads), strict=True))


MODELS = {
    "8b": QWEN3_8B,
    "14b": qwen(5120, 17408, 40, 40),
    "32b": qwen(5120, 25600, 64, 64),
    "70b": qwen(8192, 28672, 80, 64),
    "mixture": MIXTURE,
    "quantised": QWEN3_8B | {"quantization_config": {"bits": 4}},
    "unknown": QWEN3_8B | {"model_type": "other", "n_routed_experts": 128, "moe_intermediate_size": 1536},
}
FULL = "--with tuner=full"


@pytest.fixture
def train(machine, monkeypatch, capsys):
    """Returns the exit status, what is said, and the commands less their ports."""
    monkeypatch.setattr(model_check, "_ask", lambda *args, **kwargs: None)
    for name, config in MODELS.items():
        Path(name).mkdir()
        Path(name, "config.json").write_text(json.dumps(config))

    def run(words, game="tetris --gpus 4+4 --model ./8b --with keep_best=0 --dry-run"):
        with pytest.raises(SystemExit) as ended:
            cli.main(["train", *shlex.split(f"{game} {words}")])
        printed = capsys.readouterr()
        return ended.value.code, printed.err, re.sub(r"(?i)port[ =]\d+", "", printed.out)

    return run


def cures_in(said):
    """Each as the options that make it."""
    cures = said.partition("; set ")[2].split(", or set ")
    changes = [re.findall(r"--(?:gpus|nodes) [\d+]+|\S+=[\w.]+", cure) for cure in cures]
    return [[each if each.startswith("--") else f"--with {each}" for each in cure] for cure in changes]


@pytest.mark.parametrize(
    ("words", "advice"),
    [
        (f"--model ./14b {FULL}", r"set deepspeed=zero3$"),
        ("--model ./70b", r"set deepspeed=zero3$"),
        ("--model ./32b --gpus 8", r"set server.tensor_parallel=4 and deepspeed=zero3$"),
        ("--model ./70b --gpus 1+7 --with groups_per_step=7 --with deepspeed=zero3", r"set --gpus 4\+4$"),
        (
            f"--model ./14b {FULL} --gpus 6+2 --with deepspeed=zero3 --with server.tensor_parallel=1",
            r"set --gpus 4\+4$",
        ),
        (f"--model ./32b {FULL} --with deepspeed=zero3 --nodes 5+1 --gpus 4", r"set --nodes 2\+4$"),
        (f"--model ./32b {FULL} --with deepspeed=zero3", r"zero3_offload \(slower.* 590 GB.*, or set tuner=lora \("),
        (f"--model ./70b {FULL}", r"zero3_offload .*, or set deepspeed=zero3 and tuner=lora \(which changes what"),
        ("--model ./70b --with sampling.max_tokens=32768", r"set deepspeed=zero3 and sampling.max_tokens=8192 \("),
    ],
)
def test_the_named_changes_make_it_fit_and_no_fewer_of_them_do(train, words, advice):
    def fits(changes):
        status, said, _ = train(f"{words} --gpu-memory 80 {' '.join(changes)}")
        return status == 0 and "memory may run out" not in said

    status, said, commands = train(f"{words} --gpu-memory 80")
    assert (status, commands) == (1, "") and re.search(advice, said.strip())
    for cure in cures_in(said):
        assert fits(cure)
        assert not any(fits(fewer) for count in range(1, len(cure)) for fewer in combinations(cure, count))


def test_what_no_change_helps_is_told_so(train):
    status, said, _ = train("--model ./70b --gpu-memory 24")
    assert status == 1 and "no change of settings makes it fit, so it needs more GPUs" in said


def test_a_change_that_the_folders_results_forbid_needs_a_new_folder(train):
    folder = TrainingFolder(Path("out"))
    with folder.claimed(load_recipe("tetris", model="./70b", gpus="4+4")):
        (checkpoint := folder.checkpoints / "checkpoint-5").mkdir(parents=True)
        write_manifest(checkpoint / "mindgames_state.json", {"version": 1, "step": 5})
    assert "set deepspeed=zero3 (in a new folder)" in train("--gpu-memory 80", game="out --dry-run")[1]


@pytest.mark.parametrize(("words", "expected"), [("", "8192}"), ("--model ./32b", "--vllm_tensor_parallel_size 4")])
def test_the_plan_and_the_refusal_are_those_of_a_machine_with_such_gpus(train, words, expected):
    planned, refused = (train(f"{words} {more} --gpu-memory 80") for more in ("", f"{FULL} --with deepspeed=zero1"))
    assert expected in planned[2] and refused[0] == 1
    show_eight_gpus(81559)
    real = train(words)
    assert real[2] == planned[2] and re.findall("Memory.*", real[1]) == re.findall("Memory.*", planned[1])
    assert "not checked" not in real[1] + planned[1]
    assert train(f"{words} {FULL} --with deepspeed=zero1")[1].splitlines()[-1] == refused[1].splitlines()[-1]
    assert "of 24 on each trainer GPU" in train("--gpu-memory 24")[1]


@pytest.mark.parametrize(
    ("size", "mebibytes"),
    [("80GB", 81559), (" 80 GiB", 81559), ("141g", 143748), ("48", 46080), ("24564 MiB", 24564), ("79.5", 81049)],
)
def test_a_size_is_read_as_people_type_it(train, size, mebibytes):
    assert f"Planning for GPUs of {mebibytes} MiB each" in train(f"--gpu-memory '{size}'")[1]


@pytest.mark.parametrize("size", ["", "0", "-80", "nan", "1e2", "81559", "80MB", "8x80", "H100", "9" * 5000])
def test_a_bad_size_is_refused(train, size):
    status, said, _ = train(f"--gpu-memory='{size}'")
    assert status == 1 and "write the size of one GPU" in said and len(said) < 300


@pytest.mark.parametrize(
    ("words", "reason"),
    [
        ("--gpus 4+4", "add --dry-run"),
        ("--dry-run --gpus cpu", "this plan is for the CPU; give their number"),
        ("--dry-run --backend mint", "does not go with MinT"),
        ("--dry-run --gpus 4+4 --model ./quantised", "not estimated for a model of this kind"),
        ("--dry-run --gpus 4+4 --model /elsewhere/model", "not estimated until the model's config.json"),
        ("--dry-run --gpus 4+4 --model ./8b -- --optim adafactor", "not estimated with --optim"),
    ],
)
def test_what_cannot_be_checked_is_refused(train, words, reason):
    status, said, commands = train(f"--gpu-memory 80 {words}", game="tetris")
    assert (status, commands) == (1, "") and reason in said


def test_the_experts_of_an_unknown_family_count(train):
    said = train("--model ./unknown --gpu-memory 80 -- --target_modules q_proj")[1]
    assert "That is rough" in said and "memory may run out" in said


@pytest.mark.parametrize("words", ["--gpus 4+4 --model ./70b", "--gpus 4+4 --model some/model", ""])
def test_without_the_flag_the_fit_is_said_to_be_unchecked(train, words):
    status, said, _ = train(words, game="tetris --dry-run")
    assert status == 0 and re.search("The fit was not checked.*--gpu-memory 80", said)


def test_a_hub_models_config_is_fetched_once_and_its_download_counts(train, monkeypatch, tmp_path):
    repo, fetched = tmp_path / "hub/models--some--model", []
    snapshot = repo / "snapshots/abc"

    def download(name, file, revision):
        fetched.append(file)
        for folder in (snapshot, repo / "refs"):
            folder.mkdir(parents=True, exist_ok=True)
        (repo / "refs/main").write_text("abc")
        return shutil.copy("8b/config.json", snapshot)

    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(repo.parent))
    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    usage = shutil.disk_usage(".")._replace(free=100e9)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)
    assert "Disk: not estimated" in train("--model some/model")[1] and not fetched
    _, said, commands = train("--model some/model --gpu-memory 80")
    assert fetched == ["config.json", "tokenizer.json"] and "--vllm_data_parallel_size 4" in commands
    assert f"16.4 GB of weights, to {repo.parent}" in said and "GB of 84 at the peak" in said
    usage = usage._replace(free=10e9)
    assert "has room for 10.0 GB; set HF_HOME" in train("--model some/model")[1]
    with (snapshot / "model.safetensors").open("wb") as file:
        file.truncate(16_400_000_000)  # sparse
    assert "Download" not in train("--model some/model")[1]
    (snapshot / "model.safetensors").unlink()
