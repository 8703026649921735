"""One recipe on both back ends, with a real model on each."""

import os
from pathlib import Path
from statistics import fmean
from unittest import mock

import pytest

from mindgames.core import Deal
from mindgames.datasets.files import write_rows
from mindgames.datasets.rows import row_from_deal
from mindgames.rl.learner import Learner
from mindgames.runs.folder import TrainingFolder
from mindgames.runs.recipe import Recipe
from mindgames.training import pipeline
from tests.core.test_seats import KUHN
from tests.mint.running import train as train_on_mint
from tests.swift.harness import MODEL_FLAGS, TETRIS, build, metrics

pytestmark = pytest.mark.slow

RELAY = f"{Path(__file__).parents[1] / 'mint/relay.py'}:Relay"


def train_here(recipe, out):
    """The pipeline's own command for ms-swift, in this process."""
    with mock.patch("mindgames.training.ms_swift.model_check._ask"):
        (command,) = pipeline.dry_run(recipe.replace(gpus="cpu"), out)
    write_rows(TrainingFolder(out).dataset, map(row_from_deal, recipe.deals()))
    if recipe.trainer.eval_every:
        write_rows(TrainingFolder(out).held_out, map(row_from_deal, recipe.curve_deals()))
    write_rows(TrainingFolder(out).validation, map(row_from_deal, recipe.validation_deals()))
    with mock.patch.dict(os.environ, {k: v for k, v in command.variables.items() if k.startswith("MINDGAMES")}):
        build(command.flags | MODEL_FLAGS).train()


def test_one_recipe_gives_both_back_ends_the_same_samples(player, tmp_path, monkeypatch):
    from tests.mint.stand_in import MINT_KEY, StandIn

    # The model takes its likeliest token, so both sample alike. The bots' chance is what parts a group's episodes.
    mini = {"game": "hanabi", "options": {"variant": "mini", "style": "terse"}}
    mix = [
        mini | {"seats": ["bot:random", "model"], "weight": 2},
        mini | {"seats": ["model", "bot:random"]},
        {"game": KUHN, "seats": ["bot:random", "model"]},
        {"game": "tetris", "options": TETRIS.options},
    ]
    sizes = {"steps": 2, "group_size": 4, "groups_per_step": 4, "seed": 3, "learning_rate": 1e-12, "keep_best": 1}
    curve = {
        "evaluation": {"episodes": 0, "sampling": {"max_tokens": 2}},
        "trainer": {"credit": "turn", "eval_every": 2, "eval_episodes": 5},
    }
    recipe = Recipe(mix=mix, model=str(player), sampling={"top_k": 1, "max_tokens": 6}, **sizes, **curve)
    batches, credit = [], Learner.credit
    monkeypatch.setattr(Learner, "credit", lambda *args, **more: batches.append(credit(*args, **more)) or batches[-1])

    train_here(recipe, tmp_path / "swift")
    server = StandIn(player)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(os, "environ", {"MINT_BASE_URL": server.url, "MINT_API_KEY": MINT_KEY})
    try:
        train_on_mint(recipe, tmp_path / "mint")
    finally:
        server.close()

    samples = [[(s.key, span.cut_off) for s in batch.samples for span in s.spans] for batch in batches]
    assert samples[:2] == samples[2:]
    spans = [[span for each in batch.samples for span in each.spans] for batch in batches]
    for ours, theirs in zip(spans[:2], spans[2:], strict=True):  # thinning's weights come from rounded log-probs
        assert [span.advantage for span in ours] == pytest.approx([span.advantage for span in theirs], rel=1e-3)
    assert sum(span.advantage != 0 for span in spans[0]) > 10 and any(not span.stands_for for span in spans[0])
    for swift, mint, batch in zip(metrics(tmp_path / "swift"), metrics(tmp_path / "mint"), batches[2:], strict=True):
        shared = [*batch.figures, *({"eval_score", "eval_success", "validation_score"} & swift.keys())]
        assert [swift[name] for name in shared] == pytest.approx([mint[name] for name in shared], abs=1e-3)


def test_ms_swifts_grpo_raises_a_score(tmp_path):
    from mindgames.training.small.model import build_small_model

    model = build_small_model([Deal(RELAY)], tmp_path / "model", width=32, layers=2)
    sizes = {"steps": 50, "group_size": 8, "groups_per_step": 4, "learning_rate": 1e-2, "sampling": {"max_tokens": 1}}
    trainer = {"credit": "turn", "discount": 0.1, "eval_every": 50}
    train_here(Recipe(game=RELAY, model=str(model), tuner="full", trainer=trainer, **sizes), tmp_path / "run")
    steps = metrics(tmp_path / "run")
    assert fmean(line["score"] for line in steps[:3]) < 0.4
    assert steps[-1]["eval_score"] > 0.75  # a model that does not read its prompt scores at most a half
