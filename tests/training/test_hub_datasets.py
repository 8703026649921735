"""A dataset that changes on the Hub is refused on a resume, as a local file is."""

import json
import sys
from dataclasses import replace

import pytest

from mindgames import InputError
from mindgames.datasets.rows import row_from_deal
from tests.swift.harness import TETRIS, build, flags_for
from tests.training.hub_stand_in import Repo, serve_hub
from tests.training.running import run

pytestmark = pytest.mark.slow

CLAIM = """
from pathlib import Path
from mindgames.runs.folder import TrainingFolder
from mindgames.runs.recipe import Recipe

folder = TrainingFolder(Path("run"))
with folder.claimed(Recipe(game="qa", options={"file": "hf:tester/sums"})):
    folder.base.mkdir(exist_ok=True)
"""


def test_questions_that_have_changed_are_refused_and_a_new_card_is_not(tmp_path):
    def publish(name, content):
        repo.files[name], repo.commits = content, repo.commits + 1

    with serve_hub() as hub:
        repo = hub.repos["datasets/tester/sums"] = Repo(False, {"train.csv": b"question,answer\n1+1,2\n2+2,4\n"})
        claim, variables = [sys.executable, "-c", CLAIM], hub.environment(tmp_path)
        run(claim, tmp_path, **variables)
        publish("README.md", b"Sums.")
        run(claim, tmp_path, **variables)
        publish("train.csv", b"question,answer\n1+1,2\n2+3,5\n")
        assert "hf:tester/sums has changed since the run" in run(claim, tmp_path, 1, **variables)


@pytest.mark.matrix
def test_rows_of_games_that_ms_swift_fetches_by_name_are_watched_too(player, tmp_path):
    fetched, info = tmp_path / "fetched.jsonl", tmp_path / "info.json"

    def train(name, boxes, step):
        deals = (replace(TETRIS, options=TETRIS.options | {"box_type": box}) for box in boxes)
        fetched.write_text("\n".join(json.dumps(row_from_deal(deal)) for deal in deals))
        info.write_text(json.dumps([{"dataset_name": name, "dataset_path": str(fetched)}]))
        flags = flags_for(player, tmp_path, [TETRIS], custom_dataset_info=info, max_steps=step + 1)
        build(flags | {"dataset": [flags["dataset"], name]}).train(f"{tmp_path}/checkpoint-{step}" if step else None)

    train("first", [1, 2], 0)
    train("reordered", [2, 1], 1)
    with pytest.raises(InputError, match="changed has changed since"):
        train("changed", [2, 3], 2)
