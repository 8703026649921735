"""ms-swift's `--system` sets the games' `system_prompt`, for every stage of a run."""

import json
from pathlib import Path

import pytest

from mindgames.core import Deal, InputError, read_episodes
from mindgames.datasets.files import write_rows
from mindgames.datasets.rows import row_from_deal
from mindgames.runs.folder import TrainingFolder
from mindgames.training import pipeline
from mindgames.training.ms_swift.backend import SwiftBackend
from mindgames.training.recipe import Sources, resolve
from mindgames.training.variables import from_flags

OWN_OPTION = """
from mindgames import Task, TaskOptions

class OwnOptions(TaskOptions):
    system_prompt: str = "Mine."

class Own(Task):
    options_class = OwnOptions

    def question(self):
        self.instructions = self.options.system_prompt
        return "Yes?"

    def verify(self, answer):
        return 1
"""


def backend(text, game="hanabi", **changes):
    recipe = resolve(Sources.of(game, {"gpus": "4+4", **changes}, from_flags(["--system", text])))
    return SwiftBackend(recipe, TrainingFolder(Path("out")))


@pytest.mark.parametrize(("value", "text"), [(r"Be\nbrief.", "Be\nbrief."), ("advice.txt", "Be \\n brief.\n")])
def test_the_flag_reaches_the_trainer_and_the_evaluations_as_ms_swift_reads_it(machine, value, text):
    Path("advice.txt").write_text(text)
    write_rows("rows.jsonl", [row_from_deal(Deal("hanabi", None, {"system_prompt": "The row's."}))])
    for changes in ({}, {"dataset": "rows.jsonl", "evaluation": {"dataset": "rows.jsonl"}}):
        run = backend(value, **changes)
        run.check(dry_run=True)
        assert {deal.options["system_prompt"] for deal in run.deals + run.recipe.held_out_deals()} == {text}
        *_, server, trainer = run.plan()
        assert "system" not in server.flags | trainer.flags
        assert json.loads(trainer.variables["MINDGAMES_SCAFFOLDS"]) == {"system_prompt": text}


def test_a_run_does_not_resume_under_another_text(machine):
    Path("advice.txt").write_text("Be brief.")
    run = backend("advice.txt")
    with run.folder.claimed(run.recipe):
        run.folder.before.mkdir(parents=True)
    backend("advice.txt").check(dry_run=True)
    Path("advice.txt").write_text("Be bold.")
    with pytest.raises(InputError, match=r"system_prompt was \"Be brief\.\""):
        backend("advice.txt").check(dry_run=True)


def test_a_games_own_option_is_not_set_by_the_flag(machine):
    Path("own.py").write_text(OWN_OPTION)
    with pytest.raises(InputError, match="the game's own system_prompt"):
        backend("Be brief.", "own.py:Own").check(dry_run=True)


@pytest.mark.slow
@pytest.mark.matrix
def test_a_real_run_plays_under_it_and_with_notes_from_first_to_last(machine):
    quick = {"steps": 1, "groups_per_step": 2, "warm_start": {"steps": 4, "episodes": 8}, "evaluation": {"episodes": 2}}
    Path("advice.txt").write_text("Be brief.\n")
    recipe = resolve(
        Sources.of("small-addition", quick, {"options": {"notes": 20}}, from_flags(["--system", "advice.txt"]))
    )
    pipeline.train(recipe, "out", show=False)
    stages = [list(read_episodes(f"out/{stage}")) for stage in ("eval/before", "rollouts", "eval/after")]
    (opening,) = {episode.turns[0].messages[0]["content"] for episodes in stages for episode in episodes}
    assert all(stages) and opening.startswith("Be brief.\n\n\n") and "20 characters" in opening
