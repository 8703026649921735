import shutil
from pathlib import Path

import pytest

from tests.training.running import CHECKOUT


@pytest.fixture
def home(tmp_path, request):
    """A working folder with the training folders that commit 1877027 wrote, or d1c9b59 if that is the parameter.

    They lack their logs, ms-swift's arguments and the weights that a resume never reads. `packaged` has no weights.
    """
    first = Path(__file__).with_name("trained.v1")
    if getattr(request, "param", "1877027") == "1877027":
        shutil.copytree(first, tmp_path, symlinks=True, dirs_exist_ok=True)
    else:
        shutil.copytree(first.with_name("trained.v1.later"), tmp_path, symlinks=True, dirs_exist_ok=True)
        shutil.copytree(first / "run/warm_start", tmp_path / "start")
    shutil.copy(CHECKOUT / "examples" / "kuhn_poker.py", tmp_path)
    for file in (file for pattern in ("*.json*", "*.yaml") for file in tmp_path.rglob(pattern)):
        file.write_text(file.read_text().replace("WORKING_FOLDER", str(tmp_path)))
    return tmp_path
