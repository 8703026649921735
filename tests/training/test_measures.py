import json
from pathlib import Path

import pytest

from mindgames import InputError
from mindgames.core import Deal
from mindgames.rl.held_out import held_out
from mindgames.runs.folder import TrainingFolder
from mindgames.runs.recipe import Recipe
from mindgames.training.display import Display
from mindgames.training.ms_swift.backend import SwiftBackend
from mindgames.training.recipe import load_recipe

KUHN = "openspiel:kuhn_poker"


def write_sums(name, numbers):
    Path(name).write_text("".join(json.dumps({"question": f"{n} + 1?", "answer": n + 1}) + "\n" for n in numbers))
    return {"file": name}


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_sums("train.jsonl", range(500))
    write_sums("test.jsonl", range(497, 504))


TRAIN, TEST = {"file": "train.jsonl"}, {"file": "test.jsonl"}


def checked(source, **changes):
    backend = SwiftBackend(
        load_recipe(source, small=True, gpus="cpu", **changes), TrainingFolder(Path("out")), Display()
    )
    backend.check(dry_run=True)
    return backend


def asked(deals):
    return [deal.make().state()["question"] for deal in deals if deal.game == "qa"]


def test_every_question_is_asked_once_and_in_order():
    wanted = [f"{n} + 1?" for n in range(497, 504)]
    for episodes, count in (("ALL", 7), (100, 7), (3, 3)):
        recipe = Recipe(game="qa", options=TRAIN, evaluation={"options": TEST, "episodes": episodes})
        assert asked(recipe.held_out_deals()) == wanted[:count]
        assert recipe.deals()[0].options["file"] == "train.jsonl"
    assert asked(recipe.replace(trainer={"eval_every": 1}, evaluation={"episodes": 0}).curve_deals()) == wanted


def test_in_a_mix_the_file_goes_to_the_questions_and_none_is_skipped():
    recipe = Recipe(
        mix=[{"game": KUHN}, {"game": "qa", "options": TRAIN}], evaluation={"options": TEST, "episodes": 10}
    )
    assert asked(recipe.held_out_deals()) == [f"{n} + 1?" for n in range(497, 502)]
    assert [deal.options for deal in recipe.held_out_deals() if deal.game == KUHN] == [{}] * 5


def test_rows_that_a_dataset_names_by_seed_are_not_held_out():
    rows = [Deal("qa", seed, TEST) for seed in range(7)]
    assert asked(held_out(rows[:5], None)) == ["502 + 1?", "503 + 1?"]
    with pytest.raises(InputError, match="none is held out"):
        held_out(rows, 4)


def test_a_run_says_when_it_is_measured_on_a_part_of_a_file(capsys):
    checked("qa", options=TRAIN, evaluation={"options": TEST})
    assert "held out" not in "".join(capsys.readouterr())
    checked("qa", options=TRAIN)
    assert "50 of the 500 questions of qa are held out" in "".join(capsys.readouterr())


def test_further_games_have_their_own_deals_seats_and_sampling():
    games = [
        "Addition",
        {"game": "qa", "options": TRAIN, "sampling": {"max_tokens": 900}},
        {"game": KUHN, "episodes": 4},
    ]
    backend = checked("tetris", evaluation={"episodes": 10, "games": games}, max_length=1000)
    assert [(each.name, len(each.deals)) for each in backend.measures] == [
        ("", 10),
        ("addition", 10),
        ("qa", 500),
        ("kuhn_poker", 4),
    ]
    assert backend.measures[3].deals[0].seats == ("model", "bot:expert")
    assert [each.sampling.max_tokens for each in backend.measures[1:3]] == [512, 900]
    assert backend.evaluation_context == 4096 + 900


@pytest.mark.parametrize(
    ("game", "changes", "cause"),
    [
        ("tetris", {"evaluation": {"episodes": "all"}}, "the deals of tetris never end"),
        ("tetris", {"evaluation": {"options": {"box_typ": 1}}}, "evaluation.options: .*did you mean 'box_type'"),
        ("tetris", {"evaluation": {"games": "tetrsi"}}, "evaluation.games: unknown game 'tetrsi'"),
        ("tetris", {"evaluation": {"games": [{"game": "qa", "options": {"file": "no.csv"}}]}}, "no such file"),
        ("tetris", {"evaluation": {"games": "addition,addition"}}, "the name addition is taken"),
        ("tetris", {"evaluation": {"games": [{"game": "addition", "name": "exploitability"}]}}, "is taken"),
        (
            "tetris",
            {"evaluation": {"episodes": "lots"}},
            "evaluation.episodes=lots: unless it is `all`, the input should be",
        ),
        (KUHN, {"options": {"players": 3}}, "trainer.exploitability: .* two seats.* set it to 0"),
        (KUHN, {"seats": "model,bot:random", "evaluation": {"options": {"players": 3}}}, "evaluation.options: seats"),
        ("tetris", {"evaluation": {"games": [{"game": "addition", "name": "../up"}]}}, "name=../up"),
        ("tetris", {"evaluation": {"games": [{"game": KUHN, "seats": "model"}]}}, "evaluation.games: seats lists 1"),
        ("tetris", {"evaluation": {"games": "addition", "episodes": 0}}, "set evaluation.episodes above 0"),
        ("tetris", {"trainer": {"exploitability": True}}, "one of OpenSpiel's games"),
        (KUHN, {"trainer": {"eval_every": 0}, "evaluation": {"episodes": 0}}, "set trainer.eval_every"),
        (KUHN, {"warm_start": {"bot": "nobody"}}, "no `nobody` bot"),
    ],
)
def test_a_measure_that_cannot_be_made_is_refused_before_any_work(game, changes, cause):
    with pytest.raises(InputError, match=cause):
        checked(game, **changes)


@pytest.mark.matrix
def test_greedy_probes_are_warned_of(capsys):
    checked(KUHN, evaluation={"sampling": {"temperature": 0}})
    assert "exploitability will be high" in capsys.readouterr().out


def test_where_the_options_leave_no_expert_the_small_model_learns_the_legal_moves():
    def bot(game, **options):
        return load_recipe(game, small=True, options=options).warm_start.bot

    assert bot("openspiel:goofspiel", num_cards=3) == bot("openspiel:leduc_poker") == "expert"
    assert bot("openspiel:goofspiel") == bot("openspiel:leduc_poker", players=3) == bot("textarena:Nim-v0") == "random"
    assert load_recipe("textarena:Nim-v0").warm_start.steps == 0


def naming(file):
    Path("rows.jsonl").write_text(json.dumps({"env_config": {"name": "QA", "file": file}}) + "\n")
    return "rows.jsonl"


def harder(options):
    return {"curriculum": {"game": "qa", "levels": [{}, options], "promote_at": 0.5}}


@pytest.mark.parametrize(
    ("changes", "reader"),
    [
        (lambda: {"options": TEST}, "model"),
        (lambda: {"options": TEST}, "before"),
        (lambda: {"mix": [{"game": "addition"}, {"game": "QA", "options": TEST}]}, "model"),
        (lambda: {"dataset": naming("test.jsonl")}, "model"),
        (lambda: {"options": TRAIN, "trainer": harder(TEST)}, "model"),
        (lambda: {"options": TRAIN, "evaluation": {"options": TEST}}, "before"),
        (lambda: {"options": TRAIN, "evaluation": {"dataset": naming("test.jsonl")}}, "before"),
        (lambda: {"options": TRAIN, "evaluation": {"games": [{"game": "qa", "options": TEST}]}}, "before"),
    ],
)
def test_a_run_stops_resuming_once_questions_that_it_has_used_have_changed(changes, reader):
    backend = checked("qa", **changes())
    with backend.folder.claimed(backend.recipe):
        getattr(backend.folder, reader).mkdir(parents=True)
    checked("qa", **changes())
    write_sums("test.jsonl", range(7))
    with pytest.raises(InputError, match="test.jsonl has changed"):
        checked("qa", **changes())


def test_a_file_that_nothing_has_been_measured_on_yet_may_change():
    backend = checked("qa", options=TRAIN, evaluation={"options": TEST})
    with backend.folder.claimed(backend.recipe):
        backend.folder.model.mkdir()
    write_sums("test.jsonl", range(7))
    assert asked(checked("qa", options=TRAIN, evaluation={"options": TEST}).measured_deals)[0] == "0 + 1?"


def test_the_options_decide_whether_a_game_is_measured_against_a_bot():
    def seats(**options):
        return held_out([Deal("openspiel:goofspiel", options=options)], 1)[0].seats

    assert seats() == ("model", "bot:random")
    assert seats(returns_type="total_points") == ()
