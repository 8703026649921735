"""A game whose file is edited between a run and its resume."""

from pathlib import Path

import pytest

from mindgames import read_episodes
from mindgames.core.game_files import load_file
from tests.mint.running import train
from tests.mint.test_train import OUT, model, recipe, seeded, server  # noqa: F401

pytestmark = pytest.mark.slow


def played(stage):
    episodes = sorted(read_episodes(OUT / "eval" / stage), key=lambda episode: episode.seed)
    return [each.score for each in episodes], [turn.reply.text for each in episodes for turn in each.turns]


@pytest.mark.usefixtures("seeded")
def test_the_scores_before_and_after_are_those_of_one_game():
    file, source = Path("mended.py").absolute(), Path(__file__).with_name("relay.py").read_text()
    file.write_text(source)
    asked = recipe(learning_rate=0.05, evaluation={"episodes": 8}).replace(game=f"{file}:Relay")
    train(asked, OUT)
    scores, replies = played("before")
    assert replies != played("after")[1]

    file.write_text(source.replace("return sum(self.verdicts) / len", "return 100 + sum(self.verdicts) / len"))
    load_file.cache_clear()
    train(asked.replace(steps=3), OUT)
    assert played("before") == ([100 + score for score in scores], replies)
    assert min(played("after")[0]) >= 100 and not list(OUT.glob("eval/.*"))
