import random
import re
import subprocess
import sys
from pathlib import Path

import pytest

from mindgames import InputError
from mindgames.core import game_names
from mindgames.evaluation.check.game import CHECKS, Checker
from mindgames.evaluation.check.rewards import is_proven

BROKEN = Path(__file__).with_name("broken_games.py")
ROOT = Path(__file__).parents[2]
slow = pytest.mark.slow


def checker(name, deals=20):
    return Checker(name, {"file": str(ROOT / "examples" / "questions.jsonl")} if name == "qa" else {}, deals, 12_000)


@pytest.mark.parametrize(
    ("game", "check", "cause"),
    [
        ("GlobalRandom", "determinism", "self.rng"),
        ("SharedCounter", "determinism", "share no state"),
        ("SeedsGlobalRandom", "determinism", "beside others"),
        pytest.param("SetOrder", "determinism", "sort a set", marks=slow),
        pytest.param("Endless", "termination", "always the first move|nonsense", marks=slow),
        pytest.param("ForfeitIsAFreePass", "termination", "nonsense is still playing", marks=slow),
        ("Crashes", "termination", "IndexError.*broken_games.py, line"),
        ("MovesDoNotReadBack", "moves", "'wait', sent as 'Wait', reads as 'Wait'"),
        ("ListsAnIllegalMove", "moves", "lists 'fly'"),
        ("TakesAnyMove", "contract", "raise mindgames.IllegalMove"),
        ("RefusesTooLate", "contract", "changed the game before"),
        ("SharesItsState", "contract", "return copies"),
        ("StateIsNotJson", "termination", "JSON"),
        ("GrowingPrompt", "prompt length", "shorten it to 12,000"),
        ("PaysForStalling", "lazy policies", "training would learn that"),
        ("PaysForNonsense", "lazy policies", "nonsense earns"),
        ("PaysForStallingAndHasNoExpert", "lazy policies", "and bot:random"),
        ("PaysForAnything", "lazy policies", "nonsense earns 1.000"),
        ("PaysSecondSeatForNonsense", "lazy policies", "in seat 1"),
        ("Walk", "lazy policies", "always the last move earns 1.000"),
        ("LeaksInThePrompt", "leaks", "Left in the deck"),
        ("LeaksInTheLegalMoves", "leaks", "legal_moves"),
        ("LeaksToBots", "leaks", "bots can cheat"),
    ],
)
def test_each_fault_fails_its_check_with_the_cause(game, check, cause):
    finding = checker(f"{BROKEN}:{game}").run(check)
    assert finding.status == "FAIL"
    assert re.search(cause, finding.detail), finding.detail


@pytest.mark.parametrize(
    ("game", "check", "cause"),
    [
        ("Duel", None, ""),
        ("Doubles", None, ""),
        ("RareDeadEnd", "termination", "not done, but has no legal move"),
        ("DeadEndWithItsOwnBot", "termination", "not done, but has no legal move"),
        ("UnfilledPlaceholder", "prompt text", "hold {other_role}"),
        ("ShowsABlankMove", "prompt text", "played 'low', and seat . is shown a blank"),
        ("LeaksAFailedTry", "leaks", "can tell that 'peek' was tried"),
        ("ForfeitPaysAnAlly", "forfeits", "^a forfeit pays the seat's allies more[^;]*$"),
        ("ForfeitSwampsTheMean", "forfeits", "^a forfeit moves a reward by over 10 times[^;]*$"),
        ("ForfeitSavesALostGame", "forfeits", "^a forfeit pays more than playing on"),
        ("ForfeitScoresWell", "forfeits", "^a forfeit scores more than playing on[^;]*$"),
        ("HoldingTheTurnDraws", "lazy policies", "always the last move holds seat 0's turn"),
    ],
)
def test_a_fault_fails_no_check_but_its_own(game, check, cause, monkeypatch):
    in_one_process = {title: check for title, check in CHECKS.items() if title != "determinism"}
    monkeypatch.setattr("mindgames.evaluation.check.game.CHECKS", in_one_process)
    failed = {each.check: each.detail for each in checker(f"{BROKEN}:{game}", 40).findings() if each.status == "FAIL"}
    assert list(failed) == [check] * bool(check)
    assert re.search(cause, failed.get(check, ""))


@pytest.mark.parametrize("deals", [2, 3, 5, 10, 20])
def test_luck_fails_no_game(deals):
    assert checker(f"{BROKEN}:Coin", deals).run("lazy policies").status != "FAIL"


def test_a_lead_or_a_tie_over_few_deals_is_a_warning():
    for game in ("PaysForNonsense", "Walk"):
        finding = checker(f"{BROKEN}:{game}", 3).run("lazy policies")
        assert (finding.status, finding.detail.endswith("more --deals would tell")) == ("warn", True)


def test_leads_that_are_luck_are_rarely_proven_in_any_of_ten_comparisons():
    rng = random.Random(0)
    for deals in (2, 10, 40):
        trials = [[rng.choices((-4, -1, 0, 1, 4), k=deals) for _ in range(10)] for _ in range(1000)]
        assert sum(any(is_proven(leads, 10) for leads in trial) for trial in trials) <= 15


def test_a_missing_method_is_named():
    with pytest.raises(InputError, match="has yet to define verify"):
        checker(f"{BROKEN}:Unfinished")


def test_checks_that_need_a_playable_game_wait_for_it():
    statuses = [finding.status for finding in checker(f"{BROKEN}:Crashes").findings()]
    assert statuses == ["FAIL"] + ["skip"] * (len(CHECKS) - 1)


@slow
@pytest.mark.parametrize("game", [*game_names(), f"{ROOT}/examples/reverse_word.py:ReverseWord"])
def test_sound_games_pass(game):
    if game == "code":
        pytest.importorskip("pydantic_monty")
    findings = list(checker(game, deals=3).findings())
    assert [finding for finding in findings if finding.status == "FAIL"] == []


@slow
def test_the_command_exits_by_its_findings():
    def check(game):
        command = [sys.executable, "-m", "mindgames", "check", game]
        return subprocess.run(command, capture_output=True, text=True, cwd=ROOT)

    sound, leaky = check("examples/kuhn_poker.py:KuhnPoker"), check(f"{BROKEN}:LeaksInThePrompt")
    statuses = ["skip" if check == "tools" else "pass" for check in CHECKS]
    assert (sound.returncode, [line.split()[0] for line in sound.stdout.splitlines()]) == (0, statuses)
    assert (leaky.returncode, leaky.stdout.count("FAIL"), "FAIL  leaks" in leaky.stdout) == (1, 1, True)
