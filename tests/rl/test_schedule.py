from mindgames.core import Deal, is_training_seed
from mindgames.rl.schedule import Schedule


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
