"""A game's file imports the modules beside it."""

import json
import pickle
import subprocess
import sys
from importlib.util import find_spec

import pytest

from mindgames import make, read_episodes

GAME = """
import mindgames
import wording
from parts.answers import Answer


class Ask(mindgames.Task):
    bots = {"expert": lambda view, rng: Answer.text}

    def question(self):
        return wording.QUESTION

    def verify(self, answer):
        import parts.marks

        return parts.marks.of(answer)
"""


def write_game(folder, word, mark=1.0):
    (folder / "parts").mkdir(parents=True)
    for name, text in {
        "game.py": GAME,
        "word.py": f"WORD = {word!r}",
        "wording.py": "from word import WORD\nQUESTION = f'Say {WORD}.'",
        "parts/answers.py": "import word\nclass Answer:\n    text = word.WORD",
        "parts/marks.py": f"from .answers import Answer\nof = lambda answer: {mark} * (answer == Answer.text)",
    }.items():
        (folder / name).write_text(text)
    return f"{folder}/game.py:Ask"


def test_two_games_each_get_their_own_neighbours_and_nobody_else_does(tmp_path):
    red, blue = make(write_game(tmp_path / "a", "red")), make(write_game(tmp_path / "b", "blue", 0.5))
    assert [game.question() for game in (red, blue)] == ["Say red.", "Say blue."]
    assert [game.verify(word) for game in (red, blue) for word in ("red", "blue")] == [1, 0, 0, 0.5]
    assert pickle.loads(pickle.dumps(blue)).question() == "Say blue."
    assert find_spec("wording") is None


def test_an_installed_module_comes_before_a_neighbour_and_a_missing_one_is_named(tmp_path):
    game = write_game(tmp_path, "red")
    for name in ("wave", "dotenv", "mindgames"):
        (tmp_path / f"{name}.py").write_text("raise SystemExit('shadowed')")
    (tmp_path / "word.py").write_text("import wave, dotenv, mindgames\nWORD = wave.Error.__name__")
    assert make(game).question() == "Say Error."
    (tmp_path / "broken.py").write_text("import absent_module")
    with pytest.raises(ModuleNotFoundError, match="'absent_module'"):
        make(f"{tmp_path}/broken.py:Ask")


def test_a_command_finds_them_from_a_folder_that_holds_others_of_their_names(tmp_path):
    games = [write_game(tmp_path / "a", "red"), write_game(tmp_path / "b", "blue", 0.5)]
    rows = tmp_path / "rows.jsonl"
    rows.write_text("".join(json.dumps({"env_config": {"name": game}}) + "\n" for game in games))
    words = ["eval", "--dataset", rows, "--policy", "bot:expert", "--no-baselines", "--out", tmp_path / "out"]
    subprocess.run([sys.executable, "-m", "mindgames", *words], cwd=tmp_path / "a", check=True)
    played = {each.turns[0].reply.text: each.score for each in read_episodes(tmp_path / "out")}
    assert played == {"red": 1, "blue": 0.5}
