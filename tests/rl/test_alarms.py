import asyncio
import math

import pytest

from mindgames import make_policy, play
from mindgames.core import Deal
from mindgames.rl.alarms import WINDOW, Advisor, BrokenSync, GapAlarm
from mindgames.rl.figures import step_figures


@pytest.mark.parametrize("bad", [0.2, math.nan])
def test_the_gap_must_stay_high_for_three_steps_to_stop_a_run(bad):
    alarm = GapAlarm(0.1)
    for gap in (bad, bad, 0.01, bad, bad):
        alarm.check(gap)
    with pytest.raises(BrokenSync, match="weight sync is broken"):
        alarm.check(bad)


def warnings_for(*bots, steps=WINDOW, **measured):
    advisor, found = Advisor(), []
    for step in range(steps):
        deal = Deal("tetris", step, {"dim_board": [4, 4], "box_type": 2})
        group = [asyncio.run(play(deal.make(), make_policy(f"bot:{bot}"), repeat=n)) for n, bot in enumerate(bots)]
        found += advisor.warnings([deal], [group], step_figures([group]) | measured)
    return found


def test_a_run_that_learns_gets_no_warning():
    assert warnings_for("expert", "expert", "expert", "random") == []


def test_blind_play_and_tied_groups_are_each_named_once_with_a_cure():
    tied, blind = warnings_for("always_down", "always_down", steps=2 * WINDOW)
    assert "100% of groups were tied" in tied
    assert "Raise the temperature" in tied
    assert "bot:always_down" in blind
    assert "Warm-start" in blind


def test_tied_groups_are_no_waste_with_a_teacher():
    assert warnings_for("expert", "expert", teacher_kl=0.1) == []


def test_groups_tied_on_success_call_for_a_harder_game():
    (warning,) = warnings_for("expert", "expert")
    assert "make the game harder" in warning
