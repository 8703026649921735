import asyncio
import json
from collections import Counter
from dataclasses import replace
from pathlib import Path

import pytest
from typer.testing import CliRunner

from mindgames.cli import data as data_command
from mindgames.core import Deal, InputError, Options, Reply, is_training_seed, play
from mindgames.datasets.files import read_deals
from mindgames.datasets.mixes import standard_deals, training_deals
from mindgames.datasets.sft import expert_episodes, sft_rows, without_reasoning
from mindgames.evaluation.run import evaluate
from mindgames.policies.bot import BotPolicy
from tests.cli.commands import alone
from tests.core.toy import Count, Script

DATA = Path(__file__).parents[2] / "data"


@pytest.fixture
def data(tmp_path):
    def run(*words):
        result = CliRunner().invoke(
            alone(data_command), [*map(str, words), "--out", str(tmp_path / "out.jsonl")], catch_exceptions=False
        )
        assert result.exit_code == 0, result.output
        return tmp_path / "out.jsonl"

    return run


def rows(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


@pytest.mark.parametrize("game", ["hanabi", "tetris", "arithmetic"])
def test_the_command_reproduces_the_shipped_files(data, game):
    shipped = DATA / f"{game}.grpo.jsonl"
    assert data(game, "--format", "grpo").read_text() == shipped.read_text()
    assert {deal.seed for deal in read_deals(shipped)} == {None}


def test_tetris_gives_500_varied_nemo_gym_rows(data):
    path = data("tetris")
    written, deals = rows(path), read_deals(path)
    assert [row["game_id"] for row in written] == list(range(500))
    assert len({deal.seed for deal in deals if is_training_seed(deal.seed)}) == 500
    settings = Counter((*row["dim_board"], row["box_type"]) for row in written)
    assert len(settings) == 36 and set(settings.values()) == {13, 14}
    [tool] = written[0]["responses_create_params"]["tools"]
    assert (tool["type"], tool["name"], tool["strict"]) == ("function", "step", True)
    assert deals[0] == Deal("tetris", 431138785935314, {"dim_board": [6, 4], "box_type": 0})
    assert rows(data("tetris", "--count", 5)) == written[:5] != rows(data("tetris", "--count", 5, "--seed", 1))


def test_held_out_rows_count_up_and_options_fix_the_mix(data):
    deals = read_deals(data("Tetris", "--held-out", "--seed", 7, "--count", 4, "--set", "dim_board=5x4"))
    assert [deal.seed for deal in deals] == [7, 8, 9, 10]
    assert sorted(deal.options["box_type"] for deal in deals) == [0, 1, 2, 3]
    assert all(deal.options["dim_board"] == [5, 4] for deal in deals)


def test_a_seed_meets_the_same_setting_wherever_the_count_starts():
    assert standard_deals("tetris", 5, seed=40) == standard_deals("tetris", 45)[40:]


def test_expert_rows_replay_training_deals(data):
    written = iter(rows(data("tetris", "--sft", "--count", 3)))
    for deal in training_deals("tetris", 3):
        assert is_training_seed(deal.seed)
        game = deal.make()
        while not game.done:
            *prompt, reply = next(written)["messages"]
            assert prompt == game.prompt() and reply["role"] == "assistant"
            game.step(game.parse(reply["content"]))
        assert game.success
    assert next(written, None) is None


def test_expert_episodes_are_those_of_the_play_loop():
    deal = Deal("hanabi", 3, {"variant": "mini"})
    assert list(expert_episodes([deal])) == [asyncio.run(play(deal.make(), BotPolicy("expert")))]


def test_rows_from_a_run_take_its_best_episodes(data, tmp_path):
    played = list(expert_episodes(standard_deals("tetris", 8)))
    (tmp_path / "episodes.jsonl").write_text("".join(episode.to_json() + "\n" for episode in played))
    best = sorted(sorted(played, key=lambda each: -each.reward)[:2], key=lambda each: each.seed)
    assert rows(data("tetris", "--sft", "--from", tmp_path)) == list(sft_rows(best))
    assert rows(data("tetris", "--sft", "--from", tmp_path, "--best", 1)) == list(sft_rows(played))
    with pytest.raises(InputError, match="no episodes of hanabi"):
        data("hanabi", "--sft", "--from", tmp_path)


class Teacher(BotPolicy):
    """The expert, which reasons apart on one turn and inline on the next."""

    async def reply(self, request):
        text = (await super().reply(request)).text
        return Reply(f"<think>Hmm.</think>\n{text}") if request.turn % 2 else Reply(text, reasoning="Hmm.")


@pytest.mark.parametrize(("game", "options"), [("tetris", {}), ("addition", {"style": "raw"})])
def test_a_teachers_reasoning_and_system_prompt_can_be_dropped(data, tmp_path, game, options):
    deals = [Deal(game, seed, options) for seed in range(4)]
    coached = [replace(deal, options=options | {"system_prompt": "Plan ahead."}) for deal in deals]
    asyncio.run(evaluate(coached, [Teacher("expert")], tmp_path / "run", workers=1, system_prompt="You are wise."))
    taken = (game, "--sft", "--from", tmp_path / "run", "--best", 1)

    def kept(*flags):
        text = data(*taken, *flags).read_text()
        return [each in text for each in ("Hmm.", "Plan ahead.", "You are wise.")]

    assert kept() == [True, True, True]
    assert kept("--drop-reasoning") == [False, True, True]
    assert kept("--drop-system-prompt") == [True, False, False]
    assert rows(data(*taken, "--drop-reasoning", "--drop-system-prompt")) == list(sft_rows(expert_episodes(deals)))


def test_a_note_outlasts_the_reasoning_that_is_dropped():
    replies = Script("<think>Hmm.</think><note>a </think> 9</note>1", *"234")
    episode = asyncio.run(play(Count(0, Options(notes=True)), replies))
    assert next(sft_rows(without_reasoning([episode])))["messages"][-1]["content"] == "1\n<note>a </think> 9</note>"


def test_invalid_turns_and_losing_seats_teach_nothing_but_reasoning_stays():
    episode = next(expert_episodes([Deal("tetris", 1)]))
    turn = replace(episode.turns[0], reply=Reply("down", reasoning="Why not?"))
    turns = [replace(turn, error="it names no move"), replace(turn, seat=1), turn]
    [row] = sft_rows([replace(episode, turns=turns, rewards=[1.0, -1.0])], winners=True)
    assert row["messages"][-1]["content"] == "<think>\nWhy not?\n</think>\n\ndown"


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("tetris --sft --held-out", "does not go with --sft"),
        ("tetris --best 0.5", "needs --from"),
        ("tetris --sft --drop-reasoning", "needs --from"),
        ("tetris --from run --best 25", "at most 1"),
        ("hanabi --format gymnasium", "one seat"),
        ("arithmetic --format tools", "only tetris"),
    ],
)
def test_flags_that_cannot_hold_together_write_nothing(tmp_path, words, cause):
    result = CliRunner().invoke(
        alone(data_command), [*words.split(), "--out", str(tmp_path / "out")], env={"COLUMNS": "200"}
    )
    assert result.exit_code and cause in result.output + str(result.exception)
    assert not list(tmp_path.iterdir())
