import subprocess
import sys

import pytest

HEAVY = {"torch", "transformers", "swift", "vllm"}


def loaded_by(*words, cwd):
    done = subprocess.run([sys.executable, "-X", "importtime", *words], cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-2000:]
    return {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}


def test_help_loads_only_the_argument_parser(tmp_path):
    loaded = loaded_by("-m", "mindgames", "--help", cwd=tmp_path)
    assert "typer" in loaded
    assert not loaded & (HEAVY | {"pydantic", "asyncio", "numpy", "rich"})


@pytest.mark.slow
@pytest.mark.parametrize(
    "command", ["games", "eval hanabi --policy bot:expert --episodes 2 --out run", "train hanabi --gpus 4+4 --dry-run"]
)
def test_a_command_that_does_not_train_loads_no_torch(tmp_path, command):
    loaded = loaded_by("-m", "mindgames", *command.split(), cwd=tmp_path)
    assert "pydantic" in loaded
    assert not loaded & HEAVY
