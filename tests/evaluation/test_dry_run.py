"""A dry run gives the refusal that the real command gives, and writes nothing."""

import os
import shlex
from pathlib import Path

import pytest
from typer.testing import CliRunner

from mindgames import InputError
from mindgames.cli import build_app
from mindgames.evaluation.folder import held
from mindgames.launchers import evaluations

RACE = f"{Path(__file__).with_name('race.py')}:Race"
EVAL = f"eval {RACE} --policy bot:zero --episodes 3 --no-baselines --out out"
TOURNAMENT = f"tournament {RACE} --set players=2 --policy bot:zero --policy bot:expert --episodes 3 --out out"
EXPLOITABILITY = "exploitability openspiel:kuhn_poker --policy bot:random --samples 2 --out out"

pytestmark = pytest.mark.usefixtures("machine")


def mindgames(line):
    return CliRunner().invoke(build_app(), shlex.split(line), catch_exceptions=False)


def written():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


def refusal(line):
    with pytest.raises(InputError) as refused:
        mindgames(line)
    return str(refused.value)


def assert_refused_alike(line, cause):
    before, dry = written(), refusal(f"{line} --dry-run")
    assert written() == before
    assert cause in dry and dry == refusal(line)


@pytest.mark.parametrize(
    ("first", "second", "cause"),
    [
        (EVAL, f"{EVAL} --set length=4", "holds another evaluation: options.length"),
        (EVAL, EVAL.replace("bot:zero", "human"), "holds another evaluation: policies"),
        (EVAL, f"{EVAL} --episodes 2", "not among the episodes asked for"),
        (EVAL, f"{EVAL} --out out/run.json/inner", "is not a folder"),
        (EVAL, EVAL.replace("bot:zero", "hf:./absent"), "no such folder"),
        (EVAL, TOURNAMENT, "holds an evaluation"),
        (TOURNAMENT, EVAL, "holds a tournament"),
        (TOURNAMENT, f"{TOURNAMENT} --seed 5", "holds another evaluation: seed"),
        (TOURNAMENT, f"{TOURNAMENT} --episodes 2", "not among the episodes asked for"),
        (EVAL, EXPLOITABILITY, "holds another evaluation"),
    ],
)
def test_a_dry_run_is_refused_as_the_real_one_is(first, second, cause):
    if "openspiel" in second:
        pytest.importorskip("pyspiel")
    mindgames(first)
    assert_refused_alike(second, cause)


@pytest.mark.parametrize("line", [EVAL, TOURNAMENT])
def test_a_dry_run_makes_no_folder_mends_no_file_and_sees_a_run_in_progress(line):
    assert "Would play" in mindgames(f"{line} --dry-run").stdout and not Path("out").exists()
    mindgames(line)
    with next(Path("out").rglob("episodes.jsonl")).open("a") as file:
        file.write('{"torn": ')
    before = written()
    assert "Would play" in mindgames(f"{line} --episodes 5 --dry-run").stdout and written() == before
    with held(Path("out")):
        assert_refused_alike(line, "another process")


def test_a_dry_run_accepts_the_folder_of_a_named_person():
    line = EVAL.replace("bot:zero", "human:ann")
    assert CliRunner().invoke(build_app(), shlex.split(line), input="1\n" * 100).exit_code == 0
    assert "Would play" in mindgames(f"{line} --episodes 4 --dry-run").stdout


def test_a_launchers_dry_run_is_refused_too(monkeypatch, capsys):
    monkeypatch.setattr("mindgames.cli.guard_streams", lambda: None)
    mindgames(EVAL)
    os.environ |= {"DRY_RUN": "1", "OUT_DIR": "out"}
    for launcher in ("api", "vllm", "tetris"):
        with pytest.raises(SystemExit, match="1"):
            evaluations.launch(launcher, [])
        assert "holds another evaluation" in capsys.readouterr().err
