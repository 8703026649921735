"""What the start of an evaluation and of training says of an environment."""

import asyncio
import json
import os
import shlex
import socket
from pathlib import Path

import pytest
from typer.testing import CliRunner

from mindgames import Outage
from mindgames.cli import build_app
from mindgames.core import Deal, GameError
from mindgames.core.lifetime import started
from mindgames.environments.probe import probe
from mindgames.evaluation.summary import Tally, read_summary
from mindgames.policies.bot import BotPolicy
from mindgames.runs.folder import TrainingFolder
from mindgames.training import pipeline
from mindgames.training.backend import Backend
from mindgames.training.recipe import Sources, resolve
from tests.environments.nemo_servers import StandIn, serving

GUESSING = Path(__file__).with_name("guessing.py")
EXAMPLES = Path(__file__).parents[2] / "examples"
slow = pytest.mark.slow


def notes(game, at_once=1, rows=(None,)):
    return probe([Deal(game, options={"row": row}) for row in rows], at_once, lambda line: None)


def mindgames(line):
    return CliRunner().invoke(build_app(), shlex.split(line), catch_exceptions=False)


@pytest.fixture
def nobody():
    """An address of this test's own, at which nothing listens."""
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{bound.getsockname()[1]}"


@pytest.mark.parametrize(
    ("name", "said"),
    [
        ("Guessing", None),
        ("HidesAllButInfo", None),
        ("RefusesEveryGuess", None),
        ("OpensByChance", "ignores its seed: one seed gave two openings"),
        ("HidesByChance", "ignores its seed: one seed gave two answers"),
        ("PaysByChance", "ignores its seed: one seed gave two rewards"),
        ("OneDeal", "held-out deals are not new"),
        ("PaysInWords", "its seed is not fully tested"),
    ],
)
def test_it_tells_the_ways_of_ignoring_a_seed_apart(name, said):
    assert [said in note for note in notes(f"{GUESSING}:{name}")] == [True] * bool(said)


def test_questions_need_no_seed_to_be_new_but_must_still_obey_one():
    rows = [{"question": number} for number in range(30)]
    assert notes(f"{GUESSING}:OneDeal", rows=rows) == []
    settings = [Deal(f"{GUESSING}:OneDeal", seed, {"row": rows[seed % 2]}) for seed in range(30)]
    assert "not new" in probe(settings, 1, lambda line: None)[0]
    assert "two openings" in notes(f"{GUESSING}:OpensByChance", rows=rows)[0]


@slow
@pytest.mark.parametrize(("capacity", "at_once"), [(1, 8), (5, 8), (8, 8), (20, 8)])
def test_it_counts_the_sessions_and_closes_them(openenv, capacity, at_once):
    game, found = openenv.game(capacity=capacity), []
    assert probe([Deal(game)], at_once, found.append) == []  # it bears on no score, so no record keeps it
    assert [f"has {capacity} free session" in note for note in found] == [True] * (capacity < at_once)
    counts = openenv.counts(game)
    assert (counts["open"], counts["most_open"]) == (0, min(capacity, at_once))
    assert counts["steps"] <= 100


@slow
def test_it_says_that_others_hold_every_session_and_then_waits(openenv):
    game, said = openenv.game(capacity=1), []

    async def beside_another():
        async with started(Deal(game).make()):
            probing = asyncio.create_task(asyncio.to_thread(probe, [Deal(game)], 1, said.append))
            while not (said or probing.done()):
                await asyncio.sleep(0.01)
        return await probing

    assert asyncio.run(asyncio.wait_for(beside_another(), 60)) == []
    assert len(said) == 1 and "all of its 1 sessions open; waiting" in said[0]


@slow
def test_a_verifier_is_called_three_times_however_many_rows_and_workers():
    (server := StandIn()).play(seed_session={}, verify={"reward": 0})
    rows = [{"responses_create_params": {"input": f"What is {number}?"}} for number in range(500)]
    with serving(server.app) as game:
        assert notes(game, 128, rows) == []
    assert server.asked.count("verify") == server.asked.count("seed_session") == 3


def test_an_evaluation_says_it_first_and_keeps_it_in_the_summary(tmp_path):
    line = f"eval {GUESSING}:OpensByChance --policy bot:random --set max_steps=2 --out {tmp_path} --episodes"
    assert mindgames(f"{line} 2").stderr.startswith("warning: ")
    for episodes in (3, 3):  # it goes further, and then has nothing to play
        mindgames(f"{line} {episodes}")
        assert ["ignores its seed" in note for note in read_summary(tmp_path).notes] == [True]


def test_one_row_of_many_is_still_a_question(tmp_path):
    (rows := tmp_path / "rows.jsonl").write_text("".join(json.dumps({"question": n}) + "\n" for n in range(5)))
    mindgames(f"eval {GUESSING}:OneDeal --dataset {rows} --policy bot:random --episodes 1 --out {tmp_path / 'out'}")
    assert read_summary(tmp_path / "out").notes == []


@pytest.mark.parametrize(
    "game", ["openenv:{}", "nemo:{}", f"qa --set file={EXAMPLES / 'library.jsonl'} --set mcp={{}}"]
)
def test_an_absent_server_fails_an_evaluation_before_a_model_or_a_folder(game, nobody, tmp_path):
    (model := tmp_path / "model").mkdir()
    (model / "config.json").write_text("{}")  # loading this would fail in another way
    line = f"eval {game.format(nobody)} --policy hf:{model} --out {tmp_path / 'out'}"
    with pytest.raises(Outage, match=nobody) as outage:
        mindgames(line)
    assert "tried" not in str(outage.value) and not (tmp_path / "out").exists()


@slow
def test_an_environment_that_starts_on_no_deal_fails_at_once():
    (server := StandIn()).play(seed_session={}, verify={"reward": 0})
    with serving(server.app) as game, pytest.raises(GameError, match="as the dataset"):
        notes(game)


@slow
def test_a_finished_evaluation_needs_no_server_and_keeps_its_baselines(openenv, tmp_path):
    line = f"eval {(game := openenv.game())} --policy bot:random --episodes 3 --set max_steps=4 --out {tmp_path}"
    mindgames(line)
    counts, summary = openenv.counts(game), read_summary(tmp_path)
    mindgames(line)
    assert (openenv.counts(game), read_summary(tmp_path)) == (counts, summary) and summary.baselines


class Stageless(Backend):
    plan = working = evaluate = train = export = whereabouts = None


def backend(game, out, **changes):
    changes = {"gpus": "cpu", "steps": 1, "evaluation": {"episodes": 2}, **changes}
    return Stageless(resolve(Sources.of(game, changes), offline=True), TrainingFolder(out))


@slow
def test_training_holds_the_sessions_against_a_step(openenv, tmp_path, capsys):
    run = backend(game := openenv.game(capacity=5), tmp_path / "run", group_size=3, groups_per_step=2)
    run.check(dry_run=True)
    assert not openenv.counts(game)["resets"]
    run.check(dry_run=False)
    said = " ".join(capsys.readouterr().err.split())
    assert "has 5 free sessions for 6 episodes" in said


def test_an_absent_server_fails_training_before_a_folder_unless_nothing_is_left(tmp_path, monkeypatch):
    run = backend(f"{GUESSING}:Down", tmp_path / "run")
    monkeypatch.setattr(run.folder, "check", lambda recipe: None)
    for steps in (0, 1):  # with the evaluation after them still to play
        monkeypatch.setattr(run.folder, "finished_steps", lambda steps=steps: steps)
        with pytest.raises(Outage, match=r"^nobody answers, at try \d+$"):
            pipeline.run(run)
    assert not os.listdir(tmp_path)
    run.measures[0].after.mkdir(parents=True)
    Tally().summary().write(run.measures[0].after)
    run.check(dry_run=False)


def test_the_evaluations_of_training_carry_the_note(tmp_path):
    run = backend(f"{GUESSING}:OneDeal", tmp_path / "run", options={"max_steps": 2})
    summary = asyncio.run(run.evaluation(run.measures[0], "before", {})([BotPolicy("random")], tmp_path / "before"))
    assert ["not new" in note for note in summary.notes] == [True]
