"""Which runs keep a best checkpoint, on which deals it is chosen, and what the first steps say of the time."""

from pathlib import Path

import pytest

from mindgames.core import training_seed
from mindgames.rl.best import Validated, best_of
from mindgames.runs.folder import TrainingFolder
from mindgames.training.ms_swift.backend import SwiftBackend
from mindgames.training.pace import Pace
from mindgames.training.recipe import load_recipe


def kept(recipe):
    variables = SwiftBackend(recipe, TrainingFolder(Path("out"))).grpo_commands()[-1].variables
    return int(variables.get("MINDGAMES_KEEP_BEST", 1)) if "MINDGAMES_VALIDATION" in variables else 0


def test_of_two_that_tie_the_later_is_better():
    assert [each.step for each in best_of(list(map(Validated, [1, 2, 3, 4], [5, 9, 5, 4])), 2)] == [2, 3]


@pytest.mark.parametrize(
    ("changes", "count"),
    [
        ({}, 1),
        ({"keep_best": 3}, 3),
        ({"keep_best": 0}, 0),
        ({"evaluation": {"episodes": 0}}, 0),
        ({"evaluation": {"episodes": 0}, "trainer": {"eval_every": 5}}, 1),
        ({"evaluation": {"episodes": 0}, "keep_best": 2}, 2),
        ({"seats": "model,openai:partner"}, 0),
        ({"seats": "model,openai:partner", "keep_best": 1}, 1),
    ],
)
def test_a_run_that_is_measured_keeps_one_unless_that_costs_money(machine, changes, count):
    assert kept(load_recipe("small-hanabi", **changes)) == count


def test_validation_keeps_trainings_table_where_the_evaluations_is_of_another_size():
    larger = {"options": {"players": 3}, "seats": ["model", "bot:expert", "bot:expert"]}
    recipe = load_recipe("hanabi", seats=["model", "bot:literal"], evaluation=larger)
    assert {deal.seats for deal in recipe.validation_deals()} == {("model", "bot:literal")}


def test_validation_deals_are_neither_reported_nor_trained_on_and_have_the_held_out_tables():
    recipe = load_recipe("small-hanabi", evaluation={"episodes": 50, "seats": "model,bot:expert"})
    deals = recipe.validation_deals()
    others = {deal.seed for deal in recipe.held_out_deals()} | {
        training_seed(0, s, g) for s in range(-3, 50) for g in range(99)
    }
    assert len({deal.seed for deal in deals} - others) == 50
    assert {deal.kind for deal in deals} == {deal.kind for deal in recipe.held_out_deals()}
    assert recipe.replace(seed=1).validation_deals() == deals
    assert [
        len(load_recipe("small-hanabi", **each).validation_deals())
        for each in ({"groups_per_step": 2}, {"validation_episodes": 70})
    ] == [16, 70]


@pytest.mark.parametrize(
    ("steps", "seconds", "overlaps", "line"),
    [
        (500, 2, False, "After step 11: About 16 min of GRPO left. A step takes 2 s: 60% play and 30% training."),
        (
            500,
            90,
            True,
            "After step 2: About 12.4 h of GRPO left. A step takes 2 min: 60% play and 30% training, which overlap.",
        ),
        (3, 2, False, "After step 2: About 2 s of GRPO left. A step takes 2 s: 60% play and 30% training."),
    ],
)
def test_the_pace_is_said_once_and_leaves_out_the_slow_first_step(monkeypatch, steps, seconds, overlaps, line):
    said = []
    monkeypatch.setattr("mindgames.training.pace.monotonic", lambda: 1000 + step * seconds)
    pace = Pace(lambda text: said.append(f"After step {step}: {text}"), overlaps)
    for step in range(1, steps + 1):
        whole = seconds * (50 if step == 1 else 1)
        parts = {"rollout_seconds": 0.6 * whole, "train_seconds": 0.3 * whole, "step_seconds": 0.9 * whole}
        pace.add(step, parts | {"max_steps": steps})
    assert said == [line]
