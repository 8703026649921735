"""torch's lock on an extension that DeepSpeed builds."""

import subprocess
import sys

import pytest
from filelock import FileLock, Timeout

pytestmark = pytest.mark.slow

BUILD = """
import os, sys
from torch.utils import cpp_extension
from mindgames.swift.mends import mend_process

mend_process()
cpp_extension._write_ninja_file_and_build_library = lambda **_: print("building", flush=True) or sys.stdin.read()
cpp_extension.load("op", [sys.argv[1] + "/op.cpp"], build_directory=sys.argv[1])
"""


@pytest.mark.matrix
def test_a_build_waits_for_one_that_runs_and_not_for_one_that_was_stopped(tmp_path):
    (tmp_path / "op.cpp").touch()
    (tmp_path / "lock").touch()  # as a build under torch's own lock leaves it
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", BUILD, tmp_path, "--deepspeed"], **pipes) as stopped:
        assert "building\n" in iter(stopped.stdout.readline, "")
        with pytest.raises(Timeout):
            FileLock(tmp_path / "mindgames.lock", blocking=False).acquire()
        stopped.kill()
    later = subprocess.run(
        [sys.executable, "-c", BUILD, tmp_path, "--deepspeed"], input="", capture_output=True, text=True, timeout=300
    )
    assert "building" in later.stdout, later.stderr
