import compileall
import gzip
import json
import os
import signal
from pathlib import Path
from unittest import mock

import pytest
from filelock import FileLock
from hypothesis import settings

REFERENCE = Path(__file__).parents[2] / "shared" / "reference"

# A shell's background job ignores Ctrl-C and passes that on, and some tests send it to the programs that they start.
signal.signal(signal.SIGINT, signal.default_int_handler)

# Several files run at a time, and torch's threads spin while they wait for a core.
os.environ["OMP_NUM_THREADS"] = "1"
os.environ["PYTHONPATH"] = str(Path(__file__).with_name("site"))
# Or, under PYTHONDONTWRITEBYTECODE, each of the hundreds of commands that the tests run would compile the package.
compileall.compile_dir(Path(__file__).parents[1] / "mindgames", quiet=2)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=25)
settings.load_profile("seeded")


# These go first, so that no worker is left with one at the end. Files that start vLLM are spread out, for its memory.
LONGEST = (
    "test_rehearsal",
    "test_two_terminals",
    "test_docs",
    "test_finished",
    "test_pools",
    "test_in_force",
    "test_cluster",
    "test_train",
    "test_check",
    "test_staleness",
    "test_trainer",
    "test_pipeline",
    "test_environments",
    "test_supervisor",
    "test_small_model",
    "test_matrix",
    "test_zero",
    "test_ranks",
    "test_libraries",
    "test_guests",
)


def pytest_collection_modifyitems(config, items):
    items.sort(key=lambda item: LONGEST.index(item.path.stem) if item.path.stem in LONGEST else len(LONGEST))
    if "matrix" not in config.option.markexpr:
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("matrix")])
        items[:] = [item for item in items if not item.get_closest_marker("matrix")]


@pytest.fixture(scope="session")
def built_once(tmp_path_factory):
    """Returns the path that `build(folder)` returns. The first worker that asks builds it for all."""
    own = tmp_path_factory.getbasetemp()
    shared = own.parent if "PYTEST_XDIST_WORKER" in os.environ else own

    def path_of(name, build):
        built = shared / f"{name}.built"
        with FileLock(shared / f"{name}.lock"):
            if not built.exists():
                built.symlink_to(build(tmp_path_factory.mktemp(name)))
        return built.readlink()

    return path_of


@pytest.fixture(scope="session")
def qwen(built_once):
    """A tiny Qwen3 in bfloat16 that half knows terse Tetris and Hanabi."""
    from mindgames.training.small.tiny_qwen import build_tiny_qwen
    from tests.swift.harness import HANABI, TETRIS

    return built_once("qwen", lambda folder: build_tiny_qwen([TETRIS, HANABI], folder))


@pytest.fixture(scope="session")
def player(built_once):
    """A small model that half knows Tetris and Hanabi, so that its episodes differ in length and reward."""
    from mindgames.runs.sections import WarmStart
    from mindgames.training.small.model import build_small_model
    from mindgames.training.small.warm_start import warm_start
    from tests.swift.harness import HANABI, TETRIS

    def build(folder):
        untrained = build_small_model([TETRIS, HANABI], folder / "untrained", layers=2)
        settings = WarmStart(episodes=100, steps=80, batch_size=32, learning_rate=3e-3)
        return warm_start(untrained, [TETRIS, HANABI], folder / "warm", settings)

    return built_once("player", build)


@pytest.fixture(scope="session")
def reference():
    """Reads the rows of a file recorded from an independent engine, or skips the test where it is absent."""

    def rows(name):
        path = REFERENCE / name
        if not path.exists():
            pytest.skip(f"the reference file {name} is not beside the checkout")
        with (gzip.open if name.endswith(".gz") else open)(path, "rt", encoding="utf-8") as file:
            return [json.loads(line) for line in file]

    return rows


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """An empty folder and environment. Calling it with a number gives it an `nvidia-smi` that lists so many GPUs."""
    tools = tmp_path / "bin"
    tools.mkdir()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))

    def install_gpus(count):
        (tools / "nvidia-smi").write_text(f"#!/bin/sh\nprintf '%s\\n' {' '.join(map(str, range(count)))}\n")
        (tools / "nvidia-smi").chmod(0o755)
        (tools / "gcc").touch(0o755)

    with mock.patch.dict(os.environ, {"PATH": str(tools), "HOME": str(tmp_path)}, clear=True):
        yield install_gpus
