import asyncio
import base64
import json
import os
import re
import subprocess
import sys
import zlib
from pathlib import Path

import pytest

import mindgames
from mindgames.evaluation.summary import read_summary

ROOT = Path(__file__).parents[2]
KUHN = f"{ROOT}/examples/kuhn_poker.py:KuhnPoker"


class Script(mindgames.Policy):
    name = "script"

    def __init__(self, replies):
        self.replies = replies

    async def reply(self, request):
        return mindgames.Reply(self.replies[request.turn])


@pytest.mark.parametrize(
    ("replies", "rewards"),
    [
        (["check", "check"], [-1, 1]),
        (["bet", "fold"], [1, -1]),
        (["I will not check. Bet!", "call"], [-2, 2]),
        (["check", "bet", "fold"], [-1, 1]),
        (["check", "bet", "call"], [-2, 2]),
        (["bet", "raise", "bet"], [1, -1.2]),
    ],
)
def test_kuhn_poker_pays_each_seat(replies, rewards):
    game = mindgames.make(KUHN)
    game.cards = ["jack", "king"]
    episode = asyncio.run(mindgames.play(game, Script(replies)))
    assert (episode.rewards, episode.score) == (rewards, rewards[0])


def test_the_guide_shows_the_examples_as_they_are():
    guide = (ROOT / "docs/writing_a_game.md").read_text()
    shown = {line for block in re.findall(r"```python\n(.*?)```", guide, re.DOTALL) for line in block.splitlines()}
    for example in (ROOT / "examples").glob("*.py"):
        assert [line for line in example.read_text().splitlines()[1:] if line not in shown] == []


@pytest.mark.slow
def test_a_game_in_a_file_trains_evaluates_and_shows_in_the_viewer(tmp_path):
    def run(*arguments):
        command = [sys.executable, "-m", "mindgames", *map(str, arguments)]
        result = subprocess.run(command, cwd=ROOT, env=os.environ | {"OMP_NUM_THREADS": "1"}, capture_output=True)
        assert result.returncode == 0, result.stderr.decode()

    small = ["warm_start.episodes=100", "warm_start.steps=40", "evaluation.episodes=20", "groups_per_step=4"]
    settings = [word for setting in small for word in ("--with", setting)]
    run("train", "examples/kuhn_poker.py:KuhnPoker", "--gpus", "cpu", "--steps", 3, "--out", tmp_path, *settings)
    assert any(json.loads(line)["grad_norm"] > 0 for line in (tmp_path / "metrics.jsonl").read_text().splitlines())
    rollouts = list(mindgames.read_episodes(tmp_path / "rollouts"))
    assert {turn.seat for episode in rollouts for turn in episode.turns} == {0, 1}
    summary = read_summary(tmp_path / "eval/after")
    assert (summary.episodes, len(summary.seat_rewards)) == (20, 2)
    assert summary.policies[1] == "bot:expert"
    assert set(summary.baselines) == {"random", "always_bet", "expert"}

    run("view", tmp_path / "eval/after", "--no-open", "--out", tmp_path / "view.html")
    replays = re.findall(r'<script type="text/plain">(.*?)</script>', (tmp_path / "view.html").read_text())
    assert [b"Your card: " in zlib.decompress(base64.b64decode(replay)) for replay in replays] == [True] * 20


@pytest.mark.slow
def test_a_package_adds_a_game_through_the_entry_point_group(tmp_path):
    package = tmp_path / "my_games-1.dist-info"
    package.mkdir()
    (package / "METADATA").write_text("Name: my-games\nVersion: 1\n")
    (package / "entry_points.txt").write_text("[mindgames.games]\nkuhn = examples.kuhn_poker:KuhnPoker\n")
    script = "import mindgames; print(mindgames.make('kuhn').legal_moves())"
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    output = subprocess.check_output([sys.executable, "-c", script], cwd=ROOT, env=environment, text=True)
    assert output.strip() == "['check', 'bet']"
