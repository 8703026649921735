"""No question is in two of training, validation and the held-out set."""

import json
import random
from dataclasses import replace
from pathlib import Path

import pytest

from mindgames import InputError, make
from mindgames.cli._trained import as_trained
from mindgames.core import Deal, training_seed
from mindgames.core.deal import BEFORE_TRAINING, IMITATION_STEP, SFT_STEP, VALIDATION_STEP
from mindgames.datasets.files import write_rows
from mindgames.datasets.rows import row_from_deal
from mindgames.rl.schedule import Schedule, with_levels
from mindgames.runs.folder import TrainingFolder
from mindgames.runs.recipe import Recipe
from mindgames.training.measures import measures
from tests.training.test_naming import begun

TASKS = """
import mindgames

class Drawn(mindgames.Task):
    count = 5000

    def question(self):
        assert not hasattr(self, "number"), "called twice"
        self.question_id = self.number = self.draw()
        return f"Say {self.number}"

    def draw(self):
        return self.rng.randrange(self.count)

    def verify(self, answer):
        return answer == str(self.number)

class Few(Drawn):
    count = 3

class One(Drawn):
    count = 1

class Skewed(Drawn):
    def draw(self):
        return int(self.rng.expovariate(0.5))

class Counted(Drawn):
    def draw(self):
        return self.seed % 150

class OwnTestSet(Drawn):
    def draw(self):
        return self.rng.randrange(10) + 10 * mindgames.core.is_training_seed(self.seed)
"""


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("tasks.py").write_text(TASKS)


def questions(name, numbers):
    Path(name).write_text("".join(json.dumps({"question": f"{n} + 1?", "answer": n + 1}) + "\n" for n in numbers))
    return {"file": name}


def asked(deals):
    states = (deal.make().state() for deal in deals)
    return {str(state.get("operands") or state.get("problem") or state["question"]) for state in states}


def trained(recipe, steps=150):
    deals = with_levels(recipe.deals(), recipe.trainer.curriculum)
    schedule = Schedule(deals, 8, recipe.seed)
    return asked(deal for step in range(steps) for _, deal in schedule.batch(step))


def sizes(recipe, steps=150):
    """Of the three sets, which must not meet."""
    sets = trained(recipe, steps), asked(recipe.validation_deals()), asked(recipe.held_out_deals())
    assert len(set().union(*sets)) == sum(map(len, sets))
    return tuple(map(len, sets))


def test_500_steps_of_addition_meet_none_of_400_held_out_sums():
    training, validation, held_out = sizes(Recipe(game="addition"), 500)
    assert training > 3000 and validation > 50 and held_out > 380


@pytest.mark.parametrize(
    ("game", "options"),
    [
        *(("addition", {"max_operand": most}) for most in (1, 9, 33, 99)),
        ("arithmetic", {"difficulty": 1}),
        ("arithmetic", {"difficulty": 2, "abs_max": 2}),
        ("chat", {}),
        ("code", {"cases": 5}),
        *((f"tasks.py:{name}", {}) for name in ("Drawn", "Few", "Skewed", "OwnTestSet")),
    ],
)
def test_the_seed_alone_keeps_the_three_apart(game, options):
    steps = (0, BEFORE_TRAINING, IMITATION_STEP, SFT_STEP)
    training = [training_seed(7, step, n) for step in steps for n in range(100)]
    validation = [training_seed(0, VALIDATION_STEP, n) for n in range(40)]
    sets = [asked(Deal(game, s, options) for s in seeds) for seeds in (training, validation, range(0, 1000, 5))]
    assert all(sets) and len(set().union(*sets)) == sum(map(len, sets))


def test_a_seed_has_one_question_in_every_style_and_the_first_ones_keep_their_own_draw():
    for seed in (0, 499, 12345, training_seed(0, 0, 0), training_seed(0, VALIDATION_STEP, 0)):
        full, terse = (make("addition", seed, style=style) for style in ("full", "terse"))
        assert full.operands == terse.operands and full.seed == seed
    draws = [[rng.randint(0, 99), rng.randint(0, 99)] for rng in map(random.Random, range(500))]
    assert [make("addition", seed).operands for seed in range(500)] == draws


def test_a_task_that_counts_through_a_list_is_evaluated_whole_and_a_run_holds_a_part_out():
    assert len(asked(Deal("tasks.py:Counted", seed) for seed in range(150))) == 150
    assert all(sizes(Recipe(game="tasks.py:Counted", evaluation={"episodes": 30})))


def test_a_task_keeps_a_test_set_of_its_own():
    assert sizes(Recipe(game="tasks.py:OwnTestSet")) == (9, 1, 10)


@pytest.mark.parametrize(
    "changes",
    [
        {"options": {"max_operand": 29}, "evaluation": {"options": {"max_operand": 49}}},
        {"options": {"max_operand": 49}, "evaluation": {"options": {"max_operand": 19}}},
        {
            "options": {"max_operand": 49},
            "trainer": {"curriculum": {"game": "addition", "levels": [{"max_operand": 19}, {}], "promote_at": 1}},
        },
    ],
)
def test_other_options_that_ask_the_same_sums_are_kept_apart_too(changes):
    assert all(sizes(Recipe(game="addition", **changes)))


def test_rows_that_name_held_out_seeds_take_their_questions_from_the_held_out_set():
    write_rows(Path("rows.jsonl"), (row_from_deal(Deal("addition", seed)) for seed in range(600)))
    recipe = Recipe(dataset="rows.jsonl")
    assert all(sizes(recipe)) and len(recipe.held_out_deals()) == 400


def test_a_warm_starts_own_file_does_too():
    chats = [[*make("addition", seed).prompt(), {"role": "assistant", "content": "0"}] for seed in range(5)]
    write_rows(Path("warm.jsonl"), ({"messages": chat} for chat in chats))
    deals = Recipe(game="addition", warm_start={"source": "warm.jsonl"}).held_out_deals()
    assert len(deals) == 400 and not asked(deals) & asked(Deal("addition", seed) for seed in range(5))


@pytest.mark.parametrize(
    ("train", "test", "expected"),
    [
        (range(60), None, (51, 3, 6)),
        ([*range(20)] * 3, None, (17, 1, 2)),
        (range(60), range(100, 110), (57, 3, 10)),
        (range(60), range(40, 70), (38, 2, 30)),
        (range(60), range(59, -1, -1), (51, 3, 6)),
        (range(2), None, (1, 0, 1)),
    ],
    ids=["one file", "repeats", "a test file", "shared questions", "a copy", "two questions"],
)
def test_files_of_questions(train, test, expected):
    evaluation = {"options": questions("test.jsonl", test)} if test else {}
    assert sizes(Recipe(game="qa", options=questions("train.jsonl", train), evaluation=evaluation)) == expected


def test_a_further_game_and_an_evaluations_own_rows_are_not_trained_on():
    train, test = questions("train.jsonl", range(60)), questions("test.jsonl", range(50, 70))
    recipe = Recipe(game="qa", options=train, evaluation={"games": [{"game": "qa", "options": test}]})
    own, further = (asked(each.deals) for each in measures(recipe, TrainingFolder(Path("out")), recipe.deals()))
    assert len(further) == 20 and own - further and not (own | further) & trained(recipe)
    for options, count in ((test, 20), (train, 6)):
        write_rows(Path("rows.jsonl"), (row_from_deal(Deal("qa", seed, options)) for seed in range(60)))
        assert sizes(Recipe(game="qa", options=train, evaluation={"dataset": "rows.jsonl"}))[2] == count


def test_an_evaluation_of_a_run_asks_only_what_it_held_out():
    recipe = Recipe(game="qa", options=questions("train.jsonl", range(60)))
    Path("recipe.yaml").write_text(recipe.to_yaml())
    given = {"recipe": "recipe.yaml", "policy": ["bot:random"], "options": {"style": "terse"}}
    deals = as_trained(given, seats_others=True)[0]["held_out"]
    assert [replace(deal, options={"file": "train.jsonl"}) for deal in deals] == recipe.held_out_deals()
    begun("run", recipe, 1)
    named = {"game": "qa", "policy": ["hf:run"], "options": {"style": "terse"}}
    assert as_trained(named, seats_others=True)[0]["held_out"] == deals


@pytest.mark.parametrize(("game", "options"), [("tasks.py:One", {}), ("code", {"problem": "sign"}), ("qa", None)])
def test_one_question_can_be_trained_on_but_not_held_out(game, options):
    recipe = Recipe(game=game, options=questions("one.jsonl", [1]) if options is None else options)
    with pytest.raises(InputError, match="none is held out.*evaluation.episodes=0"):
        recipe.held_out_deals()
    assert len(trained(recipe, 2)) == 1 and not recipe.validation_deals()
