import pytest

from mindgames.rl.credit import advantages, is_tied
from tests.core.toy import episode_of


def solo(*rewards):
    return episode_of(*((0, [reward]) for reward in rewards))


def rows(*expected):
    return [pytest.approx(row) for row in expected]


def test_episode_credit_gives_every_turn_the_total_less_the_mean():
    assert advantages([solo(1, 2), solo(0), solo(2, 2, 2)], scale=False) == rows([0, 0], [-3], [3, 3, 3])


def test_scaling_divides_by_the_sample_deviation_as_ms_swift_does():
    assert advantages([solo(3), solo(0), solo(6)]) == rows([0], [-3 / 3.0001], [3 / 3.0001])


def test_turn_credit_is_the_discounted_return_less_the_mean_at_that_turn():
    # Returns at a discount of 0.5: [2, 4], [1, 0, 0] and [6]. Means: 3, then 2, then 0.
    group = [solo(0, 4), solo(1, 0, 0), solo(6)]
    assert advantages(group, "turn", discount=0.5, scale=False) == rows([-1, 2], [-2, -2, 0], [3])


def test_turn_credit_counts_what_a_partner_earns_before_the_next_own_turn_in_full():
    hint_then_play = episode_of((0, [0, 0]), (1, [1, 1]), (0, [2, 2]))
    nothing = episode_of((0, [0, 0]), (1, [0, 0]), (0, [0, 0]))
    # Seat 0 has returns 1 + 0.5 * 2 and 2; seat 1 has 1 + 2. The other episode has 0 throughout.
    expected = rows([1, 1.5, 1], [-1, -1.5, -1])
    assert advantages([hint_then_play, nothing], "turn", discount=0.5, scale=False) == expected


@pytest.mark.parametrize("credit", ["episode", "turn"])
def test_competing_seats_are_measured_against_their_own_means(credit):
    small_win = episode_of((0, [0, 0]), (1, [1, -1]))
    big_win = episode_of((0, [0, 0]), (1, [3, -3]))
    assert advantages([small_win, big_win], credit, scale=False) == rows([-1, 1], [1, -1])


@pytest.mark.parametrize(("credit", "first_turn"), [("episode", 1), ("turn", 0.5)])
def test_bonuses_are_paid_at_the_end(credit, first_turn):
    found = advantages([solo(0, 0), solo(0, 0)], credit, discount=0.5, scale=False, bonuses=[2, 0])
    assert found == rows([first_turn, 1], [-first_turn, -1])


def test_rounding_does_not_break_a_tie():
    group = [solo(0.1, 0.2), solo(0.3)]
    assert is_tied(group)
    assert advantages(group) == [[0, 0], [0]]
    assert not is_tied(group, [0, 1])


def test_turn_credit_stays_small_where_totals_are_tied():
    assert advantages([solo(1, 0), solo(0, 1)], "turn", discount=1) == rows([0, -0.5], [0, 0.5])


@pytest.mark.parametrize(
    ("credit", "expected"), [("episode", ([3, 3], [-3, -3], [0])), ("turn", ([3, 4], [-3, -4], [0]))]
)
def test_leaving_one_out_measures_each_against_the_mean_of_the_others(credit, expected):
    group = [solo(1, 4), solo(1, 0), solo(3)]
    assert advantages(group, credit, discount=1, scale=False, leave_one_out=True) == rows(*expected)
