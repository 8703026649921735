"""What each kind of launcher would run. `UPDATE_DRY_RUNS=1 pytest` writes dry_runs.txt again, for the diff."""

import os
import re
import runpy
import shlex
import sys
from pathlib import Path

import pytest

from tests.training.running import CHECKOUT, script

RECORD = Path(__file__).with_name("dry_runs.txt")
UPDATE = os.environ.get("UPDATE_DRY_RUNS")
RECORDED = dict(block.partition("\n")[::2] for block in RECORD.read_text().strip().split("\n\n"))
FREE_PORT = r"(?<![\w.])2\d{4}(?=$|/v1| |')"


def module_and_arguments(program, *words):
    if program == "mindgames":
        return [program, *words]
    line = Path(script(program)[1]).read_text().splitlines()[-1]
    dry_run = ["--dry-run"] if program == "train_grpo_mint.sh" else []  # the script reads DRY_RUN itself
    return [*re.search(r' -m (.*) "\$@"', line)[1].split(), *dry_run, *words]


def in_lines(command):
    """A line for each variable and flag, sorted, so that a diff shows only what has changed."""
    variables, _, rest = command.partition(" PYTHON -m mindgames.swift ")
    program, *flags = re.split(r" (?=--)", rest)
    return [f"swift {program}", *(f"  {each}" for each in sorted(shlex.split(variables)) + sorted(flags))]


@pytest.mark.filterwarnings("ignore:.*found in sys.modules")
@pytest.mark.parametrize("case", RECORDED)
def test_a_dry_run_is_as_recorded(case, machine, monkeypatch, capsys):
    words = shlex.split(case.replace("CHECKOUT", str(CHECKOUT)))
    os.environ.update(DRY_RUN="1", COLUMNS="120")
    while "=" in words[0]:
        os.environ.update([words.pop(0).split("=", 1)])
    module, *arguments = module_and_arguments(*words)
    monkeypatch.setitem(sys.modules, "swift", None)  # whose parser takes seconds to start, and has tests of its own
    monkeypatch.setattr(sys, "argv", [module, *arguments])
    with pytest.raises(SystemExit) as ended:
        runpy.run_module(module, run_name="__main__")
        sys.exit()
    printed = capsys.readouterr()
    text = f"{printed.err.splitlines()[-1]}" if ended.value.code else printed.out
    for real, name in ((sys.executable, "PYTHON"), (Path.cwd(), "."), (CHECKOUT, "CHECKOUT")):
        text = text.replace(str(real), name)
    lines = [in_lines(line) if " -m mindgames.swift " in line else [line] for line in text.splitlines() if line]
    found = "\n".join(re.sub(FREE_PORT, "PORT", line) for line in sum(lines, []))
    if UPDATE:
        RECORDED[case] = found
        RECORD.write_text("\n".join(f"{name}\n{block}\n" for name, block in RECORDED.items()))
    assert found == RECORDED[case]
