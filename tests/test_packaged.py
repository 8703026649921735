"""The package as it is installed far from its checkout, with this environment's other packages."""

import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from tests.training.running import CHECKOUT, PATIENCE, metrics, run

UV = shutil.which("uv") or shutil.which("uv", path=CHECKOUT / ".uv/bin")

pytestmark = [pytest.mark.slow, pytest.mark.timeout(PATIENCE), pytest.mark.skipif(not UV, reason="uv is not installed")]


def do(*words, folder):
    done = subprocess.run(words, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("form", ["wheel", pytest.param("git", marks=pytest.mark.matrix)])
def test_it_trains_and_shows_the_run(tmp_path, form):
    source, python = tmp_path / "source", tmp_path / "env/bin/python"
    shutil.copytree(CHECKOUT / "mindgames", source / "mindgames")
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(CHECKOUT / name, source)
    if form == "wheel":
        do(UV, "build", "--out-dir", tmp_path / "dist", folder=source)
        (requirement,) = tmp_path.glob("dist/*.whl")
    else:
        for words in (
            ["init"],
            ["add", "."],
            ["-c", "user.name=t", "-c", "user.email=t@example.invalid", "commit", "-mt"],
        ):
            do("git", *words, folder=source)
        requirement = f"mindgames @ git+{source.as_uri()}"
    do(sys.executable, "-m", "venv", "--without-pip", "env", folder=tmp_path)
    do(UV, "pip", "install", "--no-deps", "--python", python, requirement, folder=tmp_path)
    (packages,) = tmp_path.glob("env/lib/python*/site-packages")
    (packages / "others.pth").write_text(sysconfig.get_path("purelib"))  # the .pth files there stay unread
    shutil.rmtree(source)
    assert Path(do(python, "-c", "import mindgames; print(mindgames.__file__)", folder=tmp_path)).is_relative_to(
        packages
    )

    mindgames, keys = (
        python.with_name("mindgames"),
        ["warm_start.episodes=40", "warm_start.steps=40", "evaluation.episodes=8"],
    )
    output = run([mindgames, "train", "--steps=2", *(f"--with={key}" for key in keys)], tmp_path)
    assert "paired change" in output
    assert [line["grad_norm"] > 0 for line in metrics(tmp_path / "output/tetris-small")] == [True, True]
    run([mindgames, "view", "output/tetris-small", "--no-open"], tmp_path)
    assert "<script" in (tmp_path / "output/tetris-small/view.html").read_text()
