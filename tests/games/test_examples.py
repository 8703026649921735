import asyncio
import base64
import json
import os
import re
import subprocess
import sys
import zlib
from collections import Counter
from itertools import product
from pathlib import Path

import pytest
from typer.testing import CliRunner

import mindgames
from examples.liars_dice import chance
from mindgames.cli import check
from mindgames.evaluation.summary import read_summary
from tests.cli.commands import alone

ROOT = Path(__file__).parents[2]
KUHN = f"{ROOT}/examples/kuhn_poker.py:KuhnPoker"
DICE = f"{ROOT}/examples/liars_dice.py:LiarsDice"
SHOPPING = f"{ROOT}/examples/shopping.py:Shopping"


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
        (["bet", "raise", "bet"], [2, -2.2]),
    ],
)
def test_kuhn_poker_pays_each_seat(replies, rewards):
    game = mindgames.make(KUHN)
    game.cards = ["jack", "king"]
    episode = asyncio.run(mindgames.play(game, Script(replies)))
    assert (episode.rewards, episode.score) == (rewards, rewards[0])


@pytest.mark.parametrize(
    ("replies", "rewards"),
    [
        (["2x5", "liar"], [1, -1]),
        (["3x5", "I call liar!"], [-1, 1]),
        (["1x6", "Not 3x5. I will bid 2x2", "liar"], [1, -1]),
        (["1x6", "2x5", "liar"], [-1, 1]),
        (["liar", "1x2", "1x2", "1x1"], [0.9, -1.2]),
        (["4x6", "5x1", "liar"], [-1, 0.9]),
    ],
)
def test_liars_dice_pays_whoever_is_right(replies, rewards):
    game = mindgames.make(DICE)
    game.dice = [(2, 5), (5, 6)]
    episode = asyncio.run(mindgames.play(game, Script(replies)))
    assert (episode.rewards, episode.successes) == (rewards, [reward > 0 for reward in rewards])


def test_liars_dice_knows_its_odds():
    rolls = list(product(range(1, 7), repeat=2))
    assert chance("3x5", (2, 5)) == pytest.approx(sum(roll == (5, 5) for roll in rolls) / 36)
    assert chance("2x5", (2, 5)) == pytest.approx(sum(5 in roll for roll in rolls) / 36)
    assert [chance(bid, (2, 5, 5)) for bid in ("2x5", "3x5", "4x5")] == pytest.approx([1, 1 / 6, 0])


@pytest.mark.parametrize("arguments", [[DICE], [SHOPPING, "--deals=10"]], ids=["dice", "shopping"])
def test_an_example_passes_the_check(arguments):
    result = CliRunner().invoke(alone(check), arguments)
    assert result.exit_code == 0, result.output
    assert {line.split()[0] for line in result.stdout.splitlines()} <= {"pass", "skip"}


def test_a_total_is_found_with_the_tools_and_cannot_be_guessed():
    async def play_all():
        expert = mindgames.make_policy("bot:expert")
        return [await mindgames.play(mindgames.make(SHOPPING, seed), expert) for seed in range(200)]

    episodes = asyncio.run(play_all())
    assert {(episode.success, episode.metrics["tool_calls"]) for episode in episodes} == {(True, 3)}
    assert max(Counter(episode.turns[-1].move for episode in episodes).values()) <= 4


@pytest.mark.parametrize(
    ("tool", "arguments", "result"),
    [
        ("calculate", {"expression": "2*30 + 4 * 15"}, "120"),
        ("calculate", {"expression": "9**9**9"}, "Error: write whole numbers"),
        ("calculate", {"expression": "__import__('os')"}, "Error: write whole numbers"),
        ("calculate", {"expression": "9" * 5000}, "Error: write whole numbers"),
        ("price", {"item": "caviar"}, "Error: the shop has only apples"),
    ],
)
def test_the_shops_tools_tell_the_model_its_mistakes(tool, arguments, result):
    script = Script([mindgames.tool_call(tool, **arguments), "0"])
    episode = asyncio.run(mindgames.play(mindgames.make(SHOPPING), script))
    assert episode.turns[0].answers[0]["content"].startswith(result)
    assert (episode.invalid, episode.reward) == (result.startswith("Error"), 0)


def test_the_guide_shows_the_examples_as_they_are():
    guide = (ROOT / "docs/writing_a_game.md").read_text()
    shown = {line for block in re.findall(r"```python\n(.*?)```", guide, re.DOTALL) for line in block.splitlines()}
    for example in (ROOT / "examples/reverse_word.py", ROOT / "examples/kuhn_poker.py"):
        assert [line for line in example.read_text().splitlines()[1:] if line not in shown] == []


@pytest.mark.slow
@pytest.mark.matrix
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
