"""What earlier releases stored must go on opening. The samples beside this file are never edited, only added to."""

import asyncio
import json
import shutil
from pathlib import Path

import pytest
import yaml

import mindgames
from mindgames.core import Deal
from mindgames.evaluation.run import evaluate
from mindgames.evaluation.summary import read_summary
from mindgames.evaluation.tournament.standings import read_standings
from mindgames.mint.folder import MintFolder
from mindgames.reports.document import write_report
from mindgames.reports.sources import find_sources
from mindgames.rl.record import StepRecord
from mindgames.runs.folder import TrainingFolder
from mindgames.runs.names import dotted
from mindgames.runs.recipe import Recipe
from mindgames.training.recipe import load_recipe
from tests.evaluation.endpoint import COST, Endpoint, completion
from tests.evaluation.tournaments import tournament


@pytest.fixture
def sample(tmp_path):
    return lambda name: Path(shutil.copytree(Path(__file__).with_name(name), tmp_path / name))


class Unpriced(mindgames.Policy):
    name = "sample"

    async def reply(self, request):
        return mindgames.Reply("down down down")


def test_an_evaluation_of_version_1_resumes_with_its_paid_turns(sample):
    folder = sample("evaluation.v1")
    stored, (finished,) = read_summary(folder), mindgames.read_episodes(folder)
    assert (stored.episodes, stored.failed, stored.score.mean) == (1, 1, finished.score)
    deals = [Deal("tetris", seed, {"dim_board": [4, 4], "box_type": 2, "style": "terse"}) for seed in (0, 1)]
    summary = asyncio.run(evaluate(deals, [Unpriced()], folder, workers=1))
    first, second = mindgames.read_episodes(folder)
    assert (first, second.turns[0].reply.usage.cost) == (finished, 0.25)
    assert (summary.episodes, summary.spent) == (2, stored.spent)


def test_a_tournament_of_version_1_opens_and_resumes_with_its_paid_turns(sample, monkeypatch):
    monkeypatch.chdir(sample("tournament.v1"))
    monkeypatch.setenv("OPENAI_API_KEY", "key")
    folder = Path("out")
    stored = read_standings(folder)
    assert (stored.episodes, stored.planned, stored.pairs[0].losses) == (2, 4, 2)
    assert "2 of 4 episodes were finished" in write_report([folder], Path("report")).read_text()
    notes = [episode.turns[0].note for each in find_sources([folder], rollouts=False) for episode in each.episodes()]
    assert notes == ["I said 1", "I said 2"]
    with Endpoint(lambda request: completion("0")) as endpoint:
        line = f"--episodes 2 --set notes=true --base-url {endpoint.url}"
        tournament("openai:1 openai:2", line, game="duel.py:Duel")
    resumed = read_standings(folder)
    assert (len(endpoint.bodies), resumed.spent) == (3, pytest.approx(stored.spent + 3 * COST))
    assert (resumed.pairs[0].wins, resumed.pairs[0].draws, resumed.pairs[0].losses) == (1, 1, 2)


def test_a_training_folder_of_version_1_resumes_with_its_recipe_and_figures(sample):
    folder = TrainingFolder(sample("training.v1"))
    recipe, figures = load_recipe(folder.recipe), folder.metrics.read_text()
    loaded, stored = dict(dotted(recipe.model_dump(mode="json"))), yaml.safe_load(folder.recipe.read_text())
    loaded["trainer.overlap"] = recipe.trainer.overlap
    assert all(loaded[key] == value for key, value in dotted(stored) if value is not None)
    folder.check(recipe)
    assert folder.step() == 120
    StepRecord(folder.path, folder.step())
    assert folder.metrics.read_text() == figures


def test_a_mint_run_of_version_1_resumes(sample):
    folder = sample("mint.v1")
    stored = json.loads((folder / "mint.json").read_text())
    MintFolder(folder).check(Recipe(**stored["recipe"]))
    assert MintFolder(folder).state().model_dump(mode="json").items() >= stored.items()


def test_a_conversation_that_was_stored_once_reads_back_as_it_was_shown():
    def call(id, name, arguments):
        return {"id": id, "type": "function", "function": {"name": name, "arguments": arguments}}

    [episode] = mindgames.read_episodes(Path(__file__).with_name("conversation.v1.jsonl"))
    _, _, first, price, fault, second, refusal = episode.turns[-1].messages
    assert first == {
        "role": "assistant",
        "content": "<think>Hm.</think>\nFirst:",
        "tool_calls": [call("call00001", "price", '{"item": "leeks"}'), call("call00002", "unreadable", "{}")],
    }
    assert second == {
        "role": "assistant",
        "content": "",
        "reasoning_content": "",
        "tool_calls": [call("theirs", "price", '{"item": "é"}')],
    }
    assert [each["tool_call_id"] for each in (price, fault, refusal)] == ["call00001", "call00002", "theirs"]
