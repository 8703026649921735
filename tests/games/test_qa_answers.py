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
        ("5", r"5 \approx 6", False),
        (r"2\pi", r"2\pi \approx 6.28", True),
        (r"\frac{4}{3}", r"x = \frac{4}{3} \approx 1", True),
        ("(1,2)", "(y,x)=(1,2)", False),
        ("(1,2)", "(y, x) = (2, 1)", True),
        ("(1,2)", "(x,y)=(1,2)", True),
        (r"$\pi$", "2π/2", True),
        ("(1,2)", r"\left( 1, 2 \right)", True),
        ("(1,2)", "(2,1)", False),
        ("1<x<2", "(1,2)", True),
        ("(1,2)", "1<x<2", True),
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
def test_a_worker_judges_the_rest(gold, answer, verdict):
    assert maths.equal(gold, answer, 30) is verdict


# A gold, its right answers and its wrong ones.
UNITS = [
    ("5 miles", ["5", "5 mi", r"5\,\text{Miles}", r"\text{5 miles}"], ["5 meters", r"5 \text{ km}", "5m", "5 mph"]),
    ("5", ["5 months", r"5\text{ cm}^2", "5kg", "5th"], ["5x", "5t", "5 abc", "5 dozen", "5 thirds", "5 at least"]),
    ("18 dollars", [r"\$18.00", "USD 18"], ["18 cents", r"18\%", "18 eggs"]),
    ("$5", ["5", "5 dollars"], ["€5", "£5", "5 euros", r"-\$5"]),
    ("5 pm", [r"5 \text{ P.M.}", "5:00pm", "17:00"], ["5 am", "5:30 pm", "5:00 a.m."]),
    ("9.8 m/s^2", [r"9.8\,\mathrm{m\,s^{-2}}", "9.8 meters per second squared"], ["9.8 m/s", r"9.8 \text{ ft/s}^2"]),
    (r"15\mbox{ cm}^2", ["15", "15 square centimetres", "15 cm²"], ["15 cm", "15 cm^3", "225"]),
    ("5 mW", ["5 milliwatts"], ["5 MW", "5 W"]),
    (r"30^\circ", ["30", "30 degrees"], ["30 radians", r"30^\circ 15'"]),
    ("30°C", [r"30^{\circ}\mathrm{C}", "30 degrees Celsius"], ["30°F", "30 K"]),
    ("5 ft 3 in", ["5 feet and 3 inches"], ["3 ft 5 in", "5 m 3 cm", "8"]),
    ("3 cm, 4 cm", ["4, 3"], ["3 m, 4 m", "3 cm, 4 m"]),
    ("1.5 million", ["1,500,000"], ["1.5", "1.5 billion"]),
    ("52_8", ["52", "52_{8}"], ["52_9"]),
    ("14 (marbles)", ["14", "14 red marbles"], ["15", "14 boats", "marbles"]),
    ("6 (boats)", ["6", r"6 \text{ boats}"], ["7 (boats)"]),
    ("36 (sq. inches)", ["36", r"36 \text{ in}^2"], ["36 inches"]),
    ("41 (fourth graders)", ["41"], ["4"]),
]
CODES = [
    ("2024-03-05", ["March 5th, 2024", "2024/3/5"], ["2024-05-03", "2016", "May 3, 2024"]),
    ("03/05/2024", [r"\text{03/05/2024}"], ["03/2024/05", "06/10/2024"]),
    ("3:30", ["03:30"], ["1:10", "0.1"]),
    ("3:4", [r"\frac{3}{4}"], ["4:3"]),
    ("1:2:3", ["1 : 2 : 3"], ["1:3:2"]),
    ("1.2.3", [], ["1.3.2", "1.2.30"]),
    ("10-20", ["10–20"], ["20-30", "-10"]),
    ("H2O", [r"\mathrm{H}_{2} \mathrm{O}", "H₂O", "h2o"], ["HO2", "2HO"]),
    ("(NH4)2SO4", ["(NH_4)_2SO_4"], ["(NH2)4SO4"]),
    ("CO", [], ["Co", "OC"]),
    ("B12", [], ["12B"]),
    ("IV", [], ["VI"]),
    ("Apollo 11", [r"\text{apollo } 11"], ["11 Apollo", "11"]),
    ("3 remainder 2", [], ["2 remainder 3"]),
    ("(cat, 2)", [], ["(act, 2)"]),
    (r"\text{(C)}", ["C", "c"], ["B", "C, D"]),
]
SIZES = [
    ("4.1e-9", [r"4.1 \times 10^{-9} \text{ m}", "4.1×10⁻⁹", "d = 4.1e-9"], [r"4.1 \times 10^{-8} \text{ m}", "0"]),
    ("6.5e-20", [r"\frac{13}{2} \cdot 10^{-20}"], [r"2 \times 10^{-11} \text{ J}"]),
    ("2.7e-12", [r"d = 2.7 \times 10^{-12}"], [r"d = 9 \times 10^{-9}"]),
    (r"\frac{1}{3^{60}}", ["9^{-30}"], [r"\frac{1}{3^{59}}", r"\frac{1}{3^{60}+1}", "0.0"]),
    ("e^{-100}", [r"\exp(-100)"], ["e^{-101}", "0"]),
    ("(1e-9, 2e-9)", [r"(10^{-9}, 2 \times 10^{-9})"], ["(1e-8, 2e-9)", "(0, 0)"]),
    (r"\{1.5 \times 10^{-9}, 1\}", ["1, 1.5e-9"], [r"\{2.5 \times 10^{-9}, 1\}"]),
    ("y = 10^{-20} x", ["10^{20} y = x"], ["y = 10^{-21} x"]),
    ("2^{100}", ["4^{50}"], ["2^{100}+1", r"1.2676506 \times 10^{30}"]),
    ("1", ["0.9999999999999999"], ["0.9999999", "x = 1.0000001", "1 + 10^{-30}"]),
    (r"\frac{\pi}{2}", ["1.570796"], ["1.57", r"\frac{\pi}{2} + 10^{-40}"]),
]
NUMBERS = [
    (r"35\%", [r"35 \%", "35", "0.35", r"\frac{7}{20}", "35 percent"], [r"0.35\%", "3500", "35 miles"]),
    ("60", [r"60 \%", r"60\,\%"], [r"6000\%", r"0.6\%", "0.6"]),
    ("0.6", [r"60\%"], [r"0.6\%", "60"]),
    (r"\frac14", [r"p = 25\%"], [r"\frac14\%"]),
    ("24000", [r"24\,000", "24{,}000", r"24,\!000", "24 000", "x = 24,000"], ["24", "24, 000"]),
    ("11", [], ["4 7", r"4\,7", "4(7)", "1 1"]),
    ("28", ["4(7)"], ["4 7"]),
    ("2.5", [r"2\frac12", "2 1/2", "2½", "2{,}5"], ["2, 5"]),
    ("110,120,130", ["110, 120, 130"], ["110, 120"]),
]
HEDGES = [
    ("5", [r"\{5\}"], ["5, 6", r"\{5, 6\}", r"\pm 5", r"5 \pm 1", r"5 \text{ or more}", r"x \ge 5", "5 cm or 6 cm"]),
    ("5", ["2 + 3 = 5", "x = 2 + 3 = 5", "a + b = 5", "f(2) = 5"], ["2 + 2 = 5", "x = 6 = 5", "2x = 5", "5 = 6"]),
    ("0", [], [r"\text{not } 0", "x > 0"]),
    ("x = 5", ["5", "5 = x"], ["y = 5", "2x = 10"]),
    ("1, 3", ["3 and 1", "x = 1 or x = 3", r"2 \pm 1"], ["1", "1, 3, 5", "1, 1, 3", r"1, 3, \ldots"]),
]
ORDER_AND_ENDS = [
    ("(1,2)", ["1, 2", "y = 2, x = 1"], ["2, 1", r"\{1,2\}", "y = 1, x = 2", "[1,2]", "(1,2]"]),
    ("(1,2,3)", ["(1, 2, 3.0)"], ["(3,2,1)", r"\{1,2,3\}"]),
    ("x=1, y=2", ["(1, 2)"], ["2, 1", "x=2, y=1"]),
    (r"(-\infty, 7)", ["x < 7", "7 > t", r"\{x \mid x < 7\}", r"x \in (-\infty, 7)"], [r"x \le 7", "x > 7"]),
    ("(2, 9)", ["2 < x < 9", r"x > 2 \text{ and } x < 9"], ["2 ≤ x < 9", r"x > 2 \text{ or } x < 9"]),
    (r"(-\infty, 2) \cup (3, \infty)", [r"x < 2 \text{ or } x > 3"], [r"(-\infty, 2] \cup (3, \infty)", "x < 2"]),
    ("(-2, 2)", [], ["x^2 < 4"]),
    ("x + y < 1", ["1 - x > y"], ["x + y > 1"]),
]
ALGEBRA = [
    (r"\frac{m}{M}", ["m/M"], [r"\frac{M}{m}", "1"]),
    ("I^2 R", ["R I^2"], ["-R", "I R"]),
    ("f'(x)", [], ["f(x)"]),
    ("x^2(x+1)", ["x^3 + x^2"], ["x(x+1)^2"]),
    (r"c^2(\gamma^2-1)", [r"c^2\gamma^2 - c^2"], []),
    ("6m", [r"2 \cdot 3m"], ["6"]),
    ("2i", ["(1+i)^2"], ["2"]),
    ("y = 2x + 3", ["2x - y + 3 = 0", "3 + 2x"], ["x = 2y + 3"]),
    ("x^2 + 1 = 0", ["2x^2 = -2"], ["x^2 + 2 = 0", "0"]),
    (r"\frac12", [r"\sin 30^\circ"], [r"\sin 30"]),
    (r"\begin{pmatrix} 1/2 \\ 1 \end{pmatrix}", [r"\begin{bmatrix} 0.5 \\ 1 \end{bmatrix}"], ["1/2"]),
]


@pytest.mark.parametrize(
    ("gold", "right", "wrong"), UNITS + CODES + SIZES + NUMBERS + HEDGES + ORDER_AND_ENDS + ALGEBRA
)
def test_only_right_answers_are_paid(gold, right, wrong):
    assert [answer for answer in right if maths.equal(gold, answer, 30) is not True] == []
    assert [answer for answer in wrong if maths.equal(gold, answer, 30) is not False] == []


def our_workers(parent=None):
    """A subprocess may reach the package through a link, so the program is told by its name."""
    children = psutil.Process(parent).children(recursive=True)
    return [each for each in children if alive(each) and "verifier.py" in map(os.path.basename, each.cmdline())]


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
    series = r"\sum_{\variable{%s}=0}^{\infty}\frac{1}{\variable{%s}^3+\variable{%s}+1}" % (name, name, name)
    for answer in (code, r"\text{%s}" % code, series):
        program["equal"]("2.5", answer)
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
