from mindgames.core import Deal
from mindgames.rl.curriculum import Curriculum, Standing
from tests.core.toy import episode_of

CURRICULUM = Curriculum(game="Toy", levels=[{"size": 1}, {"size": 2}], promote_at=0.5, window=4)


def scored(*scores, game="toy"):
    return [episode_of((0, [score]), game=game) for score in scores]


def test_a_level_ends_once_a_whole_window_reaches_the_mark():
    progress = Standing()
    progress.record(CURRICULUM, scored(1, 1, 1), 0)
    assert progress.level == 0
    progress.record(CURRICULUM, scored(0, 0, 0, 1), 0)
    assert progress.level == 0
    progress.record(CURRICULUM, scored(1), 0)
    assert progress == Standing(1, [])
    progress.record(CURRICULUM, scored(1, 1, 1, 1), 1)
    assert progress.level == 1


def test_other_games_and_earlier_levels_do_not_count():
    progress = Standing(1)
    progress.record(CURRICULUM, scored(1), 0)
    progress.record(CURRICULUM, scored(1, game="other"), 1)
    assert progress.scores == []


def test_a_level_replaces_only_its_own_options_of_its_own_game():
    assert Standing(1).apply(CURRICULUM, Deal("toy", 3, {"size": 9, "a": 1})) == Deal("toy", 3, {"size": 2, "a": 1})
    assert Standing(1).apply(CURRICULUM, Deal("other", 3)) == Deal("other", 3)
