from mindgames.core import Deal, is_training_seed
from mindgames.rl.schedule import Ancestor, Schedule


def seeds(schedule, numbers):
    return [deal.seed for number in numbers for _, deal in schedule.batch(number)]


def test_one_row_gives_every_group_a_new_deal_that_is_never_held_out():
    dealt = seeds(Schedule([Deal("hanabi")], 4, seed=0), range(50))
    assert len(set(dealt)) == 200
    assert all(map(is_training_seed, dealt))
    assert not set(dealt) & set(seeds(Schedule([Deal("hanabi")], 4, seed=1), range(50)))


def test_every_row_is_played_once_before_any_is_played_again():
    dealt = seeds(Schedule([Deal("tetris", seed) for seed in range(10)], 4, seed=0), range(5))
    assert sorted(dealt[:10]) == sorted(dealt[10:]) == list(range(10))
    assert dealt[:10] != dealt[10:]


def test_a_resumed_run_deals_what_the_first_would_have():
    rows = [Deal("tetris", 3), Deal("hanabi"), Deal("arithmetic")]
    assert seeds(Schedule(rows, 2, seed=5), range(9))[8:] == seeds(Schedule(rows, 2, seed=5), range(4, 9))


def test_a_branch_draws_seeds_that_no_ancestor_can_whatever_their_seeds():
    line = [Ancestor(0, 8, 40), Ancestor(0, 8, 40)]
    dealt = [seeds(Schedule([Deal("hanabi")], 4, s, ancestors=line[:n]), range(50)) for n in range(3) for s in (0, 1)]
    assert len({seed for run in dealt for seed in run}) == 6 * 200


def test_a_branch_plays_rows_that_no_ancestor_played_and_then_those_that_its_weights_have_not_met():
    rows, line = [Deal("tetris", seed) for seed in range(40)], [Ancestor(0, 4, 12), Ancestor(7, 6, 10)]
    first, second = seeds(Schedule(rows, 4, 0), range(3)), seeds(Schedule(rows, 2, 7, ancestors=line[:1]), range(5))
    third = seeds(Schedule(rows, 1, 0, ancestors=line), range(70))
    assert sorted(first + second + third[:18]) == list(range(40))
    assert sorted(third[18:30]) == sorted(first[4:] + second[6:])
    assert sorted(third[30:]) == list(range(40))
    assert seeds(Schedule(rows, 1, 1, ancestors=line), range(18)) != third[:18]
    assert seeds(Schedule(rows, 2, 0, shuffle=False, ancestors=line), range(2)) == [10, 11, 12, 13]
