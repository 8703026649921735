import resource
import subprocess
import sys

import pytest

from mindgames import read_episodes

EVAL = ("eval", "tetris", "--policy", "bot:random", "--episodes", "12", "--out")


def mindgames(*words, room=None):
    def limit():
        if room:
            resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))

    argv = [sys.executable, "-B", "-c", "from mindgames.cli import main; main()", *map(str, words)]
    return subprocess.run(argv, preexec_fn=limit, capture_output=True, text=True)


def assert_named(result, folder):
    assert result.returncode == 1 and "Traceback" not in result.stderr
    last = result.stderr.splitlines()[-1]
    assert last.startswith("error: the disk is full") and str(folder) in last
    assert {path.name for path in folder.rglob(".*")} <= {".lock"}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    assert mindgames(*EVAL, folder).returncode == 0
    return folder


def test_an_evaluation_stops_at_a_full_disk_and_resumes(run, tmp_path):
    assert_named(mindgames(*EVAL, tmp_path, room=(run / "episodes.jsonl").stat().st_size // 2), tmp_path)
    assert 0 < len(list(read_episodes(tmp_path))) < 12
    assert mindgames(*EVAL, tmp_path).returncode == 0
    resumed, whole = (sorted((each.seed, each.score) for each in read_episodes(folder)) for folder in (tmp_path, run))
    assert resumed == whole


@pytest.mark.parametrize(("command", "name"), [("data", "rows.jsonl"), ("view", "page.html"), ("report", "report")])
def test_a_command_names_the_full_disk_and_leaves_no_file(command, name, run, tmp_path):
    source = "tetris" if command == "data" else run
    assert_named(mindgames(command, source, "--out", tmp_path / name, room=100), tmp_path)
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]
