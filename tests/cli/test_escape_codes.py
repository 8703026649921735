"""Escape codes in data reach neither the terminal nor a report."""

import io
import json
import os
import re
import subprocess
import sys

import pytest
from rich.console import Console

from mindgames.evaluation.display import watching
from mindgames.evaluation.progress import Progress
from mindgames.publishing.card import model_card
from mindgames.reports.document import write_report
from mindgames.terminal import Guarded, plain
from mindgames.training.display import Display
from tests.evaluation.played import made_up, save
from tests.reports.test_report import drawn  # noqa: F401
from tests.training.finished_run import finished_run

CODES = "a\x1b[41mb\x1b]0;title\x07c\x9b2Jd\x1bce\rf\x08g\x7fh\u202ei"
SHOWN = r"ab\u001b]0;title\u0007c\u009b2Jd\u001bce\u000df\u0008g\u007fh\u202ei"
ANY_CODE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202e]")


def test_only_codes_change_and_printed_json_keeps_its_value():
    assert plain(CODES) == SHOWN
    assert plain("é 花火 👩‍🔬\tx\r\ny") == "é 花火 👩‍🔬\tx\ny"
    assert plain(os.fsdecode(b"\x9b")) == r"\udc9b"
    assert json.loads(plain(json.dumps(CODES, ensure_ascii=False))) == CODES


def test_a_guarded_stream_lets_a_bar_draw_but_not_what_it_quotes():
    stream = Guarded(shown := io.StringIO())
    for text in (f"\r50% {CODES}", "\x1b[A", "\x1b[2Jx"):
        stream.write(text)
    for byte in "\r1é\x9b\x07".encode():
        stream.buffer.write(bytes([byte]))
    assert shown.getvalue() == f"\r50% {SHOWN}\x1b[Ax\r1é\\u009b\\u0007"


@pytest.mark.parametrize(
    ("words", "status"),
    [
        (["mindgames", "view", CODES, "--no-open"], 0),
        (["mindgames", "compare", CODES, CODES], 0),
        (["mindgames", "view", f"{CODES}/missing"], 1),
        (["mindgames", "games", "tetris", CODES], 2),
        (["mindgames", "check", "broken.py:Game"], 1),
        (["mindgames.launchers", "evaluations", "api", "--dry-run", "--out", f"{CODES}/new"], 0),
    ],
    ids=["note", "table", "error", "usage", "traceback", "launcher"],
)
def test_no_command_prints_them(tmp_path, words, status):
    save(tmp_path / CODES, [made_up(0, 1.0, policies=[CODES])])
    (tmp_path / "broken.py").write_text(f"raise RuntimeError({CODES!r})")
    variables = os.environ | {"OPENAI_API_KEY": "none", "OPENAI_BASE_URL": "http://127.0.0.1:9/v1"}
    done = subprocess.run([sys.executable, "-m", *words], cwd=tmp_path, env=variables, capture_output=True)
    printed = (done.stdout + done.stderr).decode()
    assert (done.returncode, ANY_CODE.findall(printed)) == (status, []), printed
    assert "0;title" in printed


def test_a_live_display_draws_with_its_own_codes_alone(monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    for name in ("stdout", "stderr"):
        monkeypatch.setattr(sys, name, Guarded(shown := io.StringIO()) if name == "stdout" else Guarded(shown))
    progress, console = Progress(), Console(stderr=True, markup=False, highlight=False)
    progress.retries, progress.last_retry = 1, CODES
    with watching(progress, console):
        console.print(CODES)
        print(CODES, file=sys.stderr)
    with Display() as display:
        display.say(CODES)
        print(CODES)
    assert shown.getvalue().count("\x1b[?25l") == 2  # each hides the cursor
    assert shown.getvalue().count(r"\u001b]0;title") >= 5
    assert not re.search("\x1b[^[]|\x1b\\[41m|[\x07\x9b\u202e]", shown.getvalue())


def test_a_report_its_plots_and_a_model_card_hold_none(tmp_path, drawn):  # noqa: F811
    episodes = [made_up(n, 1.0, policies=[CODES], options={CODES: CODES * n}, metrics={CODES: 1}) for n in (1, 2)]
    text = write_report([save(tmp_path / (CODES + os.fsdecode(b"\x9b")), episodes)], tmp_path).read_bytes().decode()
    assert f"| Policy | `{SHOWN}` |" in text and not ANY_CODE.search(text)
    assert drawn["runs.png"].axes[0].get_yticklabels()[0].get_text().startswith(r"ab\u001b]0")
    folder = finished_run(tmp_path / "run")
    (folder / "recipe.yaml").write_text(f"game: {json.dumps(CODES)}\noptions: {{day: 2025-02-30}}")
    card = model_card(folder, "me/model")
    assert f"eval '{SHOWN.lower()}' --set day=2025-02-30" in card and not ANY_CODE.search(card)
