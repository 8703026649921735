import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from mindgames import PolicyError
from mindgames.games.qa import maths, verifier, workers

pytest.importorskip("math_verify")

TOWER = "9^{9^{9^{9}}}"


@pytest.mark.parametrize(
    ("gold", "answer", "verdict"),
    [
        ("1,234", "1234", True),
        ("007", "7", True),
        ("18", r"\$18.00", True),
        ("18 eggs", "18", True),
        ("1e5", "100000", True),
        ("-5", "−5", True),
        ("18", "19", False),
        (str(10**30), str(10**30 + 1), False),
        ("0.0000001", "0", False),
        (r"6.6 \times 10^{-34}", r"1 \cdot 10^{-34}", False),
        (r"1.5 \times 10^3", "1500", True),
        ("0.3333333", "0.333333", True),
        ("New York", r"\text{new york}", True),
        (r"\text{Evelyn}", "Evelyn", True),
        ("listen", "silent", False),
    ],
)
def test_plain_numbers_and_words_need_no_worker(gold, answer, verdict, monkeypatch):
    monkeypatch.delattr(workers, "verify")
    assert maths.equal(gold, answer, 5) is verdict


@pytest.mark.parametrize(
    ("gold", "answer", "verdict"),
    [
        (r"2\sqrt{3}", r"\sqrt{12}", True),
        (r"2\sqrt{3}", "2", False),
        (r"$\pi$", "2π/2", True),
        ("(1,2)", r"\left( 1, 2 \right)", True),
        ("(1,2)", "(2,1)", False),
        ("1<x<2", "(1,2)", True),
        ("(1,2)", "1<x<2", False),
        ("1/4", "0.25", True),
        ("1e5", "10^5", True),
        (r"\frac13", "0.333", False),
        ("x^2-1", "(x-1)(x+1)", True),
        ("18", r"x = 18", True),
        ("18", r"18 \text{ eggs}", True),
        ("18", "18 million", False),
        ("e", r"\sum_{n=0}^{\infty}\frac{1}{n!}", True),
        ("0.5", r"]] \frac{1}{2} [[", False),
        ("5", "3$ or $5", False),
        ("#@ 7", "#@  7", True),
    ],
)
def test_math_verify_judges_the_rest(gold, answer, verdict):
    assert maths.equal(gold, answer, 30) is verdict


def our_workers(parent=None):
    children = psutil.Process(parent).children(recursive=True)
    return [each for each in children if alive(each) and verifier.__file__ in each.cmdline()]


def alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.mark.slow
def test_the_time_limit_holds_in_a_thread_and_leaves_out_the_start_and_our_alarm():
    before = signal.getsignal(signal.SIGALRM), signal.getitimer(signal.ITIMER_REAL)[0] > 0
    with ThreadPoolExecutor(1) as thread:
        assert thread.submit(maths.equal, "2", TOWER, 0.2).result() is None
    assert maths.equal("1/2", "0.5", 0.2) is True
    assert (signal.getsignal(signal.SIGALRM), signal.getitimer(signal.ITIMER_REAL)[0] > 0) == before


@pytest.mark.slow
def test_a_killed_worker_is_replaced_and_a_broken_one_is_no_verdict(tmp_path, monkeypatch):
    def kill_all():
        for worker in our_workers():
            worker.kill()
            until(lambda worker=worker: not alive(worker))

    assert maths.equal("1/2", "0.5", 5) and our_workers()[0].rlimit(psutil.RLIMIT_AS)[0] == verifier.MAX_BYTES
    kill_all()
    assert maths.equal("1/2", "0.5", 5)
    kill_all()
    (tmp_path / "sympy.py").write_text("raise ImportError('half installed')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    with pytest.raises(PolicyError, match="math-verify failed.*half installed"):
        maths.equal("1/2", "0.5", 5)


SERVER = f"""
import multiprocessing, os
from mindgames.games.qa import maths

def rollouts():
    print(maths.equal("1/2", "0.5", 5), os.getpid(), flush=True)
    maths.equal("2", {TOWER!r}, 60)

print("started", flush=True)
child = multiprocessing.get_context("fork").Process(target=rollouts, daemon=True)
child.start()
child.join()
"""


@pytest.mark.slow
def test_a_daemon_has_workers_that_do_not_run_its_program_and_die_with_it(tmp_path):
    (tmp_path / "server.py").write_text(SERVER)
    with subprocess.Popen([sys.executable, tmp_path / "server.py"], stdout=subprocess.PIPE, text=True) as server:
        started, (verdict, daemon) = server.stdout.readline(), server.stdout.readline().split()
        (worker,) = our_workers(server.pid)
        idle = worker.cpu_times().user
        until(lambda: worker.cpu_times().user > idle + 0.3)
        os.kill(int(daemon), signal.SIGKILL)
        until(lambda: not alive(worker))
        assert (started, verdict, server.stdout.read()) == ("started\n", "True", "")


REPLIES_AS_CODE = r"""
import os, runpy, sys
import sympy

program = runpy.run_path(sys.argv[1])
compiled = []
sys.addaudithook(lambda event, given: event == "compile" and compiled.append(given[0]))

def attempt(name):
    code = f"open('{name}', 'w')"
    series = r"\sum_{\variable{%s}=0}^{\infty}\frac{1}{\variable{%s}!}" % (name, name)
    for answer in (code, r"\text{%s}" % code, series):
        program["equal"]("2", answer)
    reached_python = any(name in str(source) for source in compiled)
    try:
        sympy.Number(code)
    except (TypeError, ValueError):
        pass
    print(reached_python, os.path.exists(name))

attempt("markerone")
program["forbid_execution"]()
attempt("markertwo")
print("torch" in sys.modules)
"""


@pytest.mark.slow
def test_the_text_of_an_answer_reaches_python_only_without_the_guard(tmp_path):
    command = [sys.executable, "-c", REPLIES_AS_CODE, verifier.__file__]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout.splitlines() == ["True True", "False False", "False"], done.stderr


def test_an_answer_that_is_a_program_is_only_wrong(tmp_path):
    assert maths.equal("2", f"__import__('pathlib').Path('{tmp_path}/marker').touch() or 2", 30) is False
    assert not (tmp_path / "marker").exists()
