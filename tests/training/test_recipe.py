import json
from pathlib import Path

import pytest
from typer.testing import CliRunner

from mindgames.cli import train as train_command
from mindgames.core import InputError, game_names, is_training_seed
from mindgames.policies.manifest import write_manifest
from mindgames.runs.folder import TrainingFolder
from mindgames.runs.names import as_keys
from mindgames.runs.recipe import Recipe, read_yaml
from mindgames.training.lookup import default_folder
from mindgames.training.packaged import variant_names
from mindgames.training.recipe import Sources, load_recipe, resolve
from mindgames.training.variables import from_flags
from tests.cli.commands import alone
from tests.training.running import CHECKOUT

CLEAN = "game: tetris\nlearning_rate: 0.000005\ntuner: full\nswift: {weight_decay: 0.001}\nhub: {private: true}\n"


@pytest.mark.parametrize("small", [False, True])
@pytest.mark.parametrize("game", game_names())
def test_every_game_has_a_recipe_that_deals_and_survives_being_stored(game, small, tmp_path):
    required = {"options": {"file": str(CHECKOUT / "examples" / "questions.jsonl")}} if game == "qa" else {}
    recipe = load_recipe(game, small=small, **required)
    assert [deal.make().name for deal in recipe.deals()] == [game]
    assert (recipe.model == "small") == small
    (tmp_path / "stored.yaml").write_text(recipe.to_yaml())
    assert load_recipe(tmp_path / "stored.yaml") == recipe


@pytest.mark.parametrize(
    "saved",
    [
        b"\xef\xbb\xbf" + CLEAN.replace("\n", "\r\n\r\n").encode(),
        CLEAN.encode("utf-16"),
        CLEAN.replace("0.000005", "5e-6").replace("0.001", "1e-3").replace("true", "1").encode(),
        CLEAN.replace("game: tetris", "Game: Tetris").replace("full", "Full").replace("true", "True").encode(),
    ],
)
def test_a_file_as_people_save_it_reads_as_the_clean_one(saved, tmp_path):
    (tmp_path / "clean.yaml").write_text(CLEAN)
    (tmp_path / "saved.yml").write_bytes(saved)
    assert load_recipe(tmp_path / "saved.yml") == load_recipe(tmp_path / "clean.yaml")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("game: tetris\nstpes: 3", "did you mean 'steps'"),
        ("game: tetris\ntrainer: {credt: turn}", "did you mean 'credit'"),
        ("game: tetris\nsteps: 3\nsteps: 4", "line 3: 'steps' is given twice"),
        ("game: tetris\n\tsteps: 3", "line 2"),
        ("game: tetris\ngroup_size: 1", "group_size=1"),
        ("game: tetris\ngpus: four", "4\\+4"),
        ("game: tetris\nsampling: {temperature: 0}", "all the same"),
        ("game: tetris\ndataset: rows.jsonl", "exactly one"),
        ("game: tetris\nversion: 2", "version"),
        ("game: &a tetris\nmodel: *a", "line 2"),
        ("game: tetris\nsteps:", "steps=None"),
        ("game: tetris\nevaluaton:\n  # episodes: 3", "did you mean 'evaluation'"),
        ("game: tetris\nseed: 2025-01-31", "seed=2025-01-31"),
        ("game: tetris\nmodel: !!timestamp 2025-13-45", "month"),
        ("game: tetris\nevaluation: {episodes: 1e12}", "evaluation.episodes=.*1000000$"),
        ("game: tetris\nevaluation: {workers: 1e9}", "evaluation.workers"),
        ("game: tetris\nwarm_start: {episodes: 1e12}", "warm_start.episodes"),
        ("game: tetris\nwarm_start: {batch_size: 1e9}", "warm_start.batch_size"),
        ("game: tetris\ntrainer: {eval_episodes: 1e12}", "trainer.eval_episodes"),
        ("game: tetris\ngroups_per_step: 1e9", "16,000,000,000 episodes"),
        ("- tetris", "key: value"),
        ("", "key: value"),
        ("a: " + "[" * 400, "nested too deeply"),
        ("#" * 1_000_001, "at most"),
    ],
    ids=lambda value: value[:30],
)
def test_a_wrong_file_is_refused_with_its_name_and_the_cause(text, cause, tmp_path):
    (tmp_path / "mine.yaml").write_text(text)
    with pytest.raises(InputError, match=f"mine.yaml.*{cause}"):
        load_recipe(tmp_path / "mine.yaml")


def read(tmp_path, text):
    (tmp_path / "mine.yaml").write_text(text)
    return load_recipe(tmp_path / "mine.yaml")


@pytest.mark.parametrize(
    "section",
    """options seats mix further_datasets small_model warm_start sampling sampling.stop sampling.extra_body trainer
    trainer.curriculum evaluation evaluation.sampling evaluation.sampling.extra_body server server.swift wandb
    wandb.artifact_aliases hub swift swift.vllm_engine_kwargs options.dim_board""".split(),  # noqa: SIM905
)
def test_a_section_whose_keys_are_commented_out_changes_nothing(section, tmp_path):
    lines = [f"{'  ' * depth}{key}:" for depth, key in enumerate([*section.split("."), "# key"])]
    assert read(tmp_path, "\n".join([*lines, "game: tetris"])) == read(tmp_path, "game: tetris")


def test_so_does_one_in_a_list_or_under_a_back_ends_defaults(tmp_path):
    assert read(tmp_path, "mix:\n- game: tetris\n  options:\n    # box_type: 1\n- # game: hanabi").mix[0].options == {}
    (tmp_path / "layer.yaml").write_text("sampling:\n  # top_p: 0.9\nswift: {bf16: null}")
    assert read_yaml(tmp_path / "layer.yaml") == {"swift": {"bf16": None}}
    (tmp_path / "layer.yaml").write_text("# steps: 3")
    assert read_yaml(tmp_path / "layer.yaml") == {}


DATES = ["2025-01-31", "2025-02-30", "2025-13-45", "2025-1-5 25:61:00", "2025-01-31T10:00:00Z", "2025_01_31", "12:30"]


@pytest.mark.parametrize("name", [*DATES, "20250131", "0131", "2025.10", "1e5"])
def test_a_name_that_looks_like_a_date_is_a_name_from_typing_to_resuming(name, machine, tmp_path, monkeypatch):
    recipe = read(
        tmp_path, f"game: tetris\nmodel: {name}\nwandb:\n  name: {name}\n  artifact_aliases:\n  - {name}"
    ).replace(swift={"suffix": name})
    assert (recipe.model, recipe.wandb.name, recipe.wandb.artifact_aliases) == (name, name, (name,))
    folder = TrainingFolder(tmp_path / "run")
    with folder.claimed(recipe):
        save(folder, 1)
    folder.check(recipe)
    assert folder.stored_recipe() == recipe
    started = []
    monkeypatch.setattr("mindgames.training.pipeline.run", lambda backend, dry_run: started.append(backend.recipe))
    CliRunner().invoke(alone(train_command), ["tetris", "--with", f"wandb.name={name}", "--with", "steps=7"])
    assert [(each.wandb.name, each.steps) for each in started] == [(name, 7)]


@pytest.mark.parametrize("name", DATES)
def test_so_is_a_games_option_and_a_flag(name, tmp_path):
    recipe = read(tmp_path, f"game: tetris\noptions:\n  {name}: {name}\nswift:\n  run_name: {name}\n  a: 1_000")
    assert (recipe.options, recipe.wandb.name, recipe.swift) == ({name: name}, name, {"a": 1000})


@pytest.mark.parametrize("name", variant_names())
def test_a_variant_is_found_by_name_and_has_its_own_folder(name, machine):
    recipe = resolve(Sources.of(name, {}))
    assert name.split("-")[1] == recipe.deals()[0].make().name
    assert default_folder(name, recipe, 0) == Path("output", name)


@pytest.mark.parametrize("game", ["Hanabi", "openspiel:kuhn_poker", "TextArena:TicTacToe-v0"])
def test_any_games_recipe_for_the_small_model_has_a_name(game):
    assert load_recipe(f"Small-{game}") == load_recipe(game, small=True) != load_recipe(game)


def test_a_games_file_may_be_called_small(tmp_path, monkeypatch):
    (tmp_path / "small-words.py").write_bytes((CHECKOUT / "examples/reverse_word.py").read_bytes())
    monkeypatch.chdir(tmp_path)
    assert load_recipe("small-words.py:ReverseWord").model != "small"


def test_a_competitive_game_is_measured_against_a_bot_and_one_with_no_expert_gets_no_warm_start():
    poker = load_recipe(f"{CHECKOUT}/examples/kuhn_poker.py:KuhnPoker", small=True)
    assert (poker.deals()[0].seats, poker.held_out_deals()[0].seats) == ((), ("model", "bot:expert"))
    assert poker.warm_start.steps
    assert not load_recipe(f"{CHECKOUT}/examples/reverse_word.py:ReverseWord", small=True).warm_start.steps


def test_a_mix_keeps_its_shares_in_training_and_in_evaluation():
    recipe = Recipe(mix=[{"game": "tetris", "weight": 3}, {"game": "hanabi"}], evaluation={"episodes": 8})
    assert [deal.game for deal in recipe.deals()].count("tetris") == 3
    held_out = recipe.held_out_deals()
    assert [deal.seed for deal in held_out] == list(range(8))
    assert [deal.game for deal in held_out].count("tetris") == 6


def test_held_out_seeds_avoid_those_of_the_dataset(tmp_path):
    rows = [{"env_config": {"name": "tetris", "seed": seed}} for seed in (0, 2)]
    (tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    seeds = [deal.seed for deal in Recipe(dataset=tmp_path / "rows.jsonl", evaluation={"episodes": 3}).held_out_deals()]
    assert seeds == [1, 3, 4]
    assert not any(map(is_training_seed, seeds))


def test_the_hardware_and_the_model_choose_the_recipe(machine):
    assert resolve(Sources.of(None, {})).model == "small"
    assert resolve(Sources.of("hanabi", {"gpus": "4+4"})).model == "Qwen/Qwen3-8B"
    trial = resolve(Sources.of("tetris", {"model": "some/model", "steps": 2}))
    assert (trial.steps, trial.tuner, trial.warm_start.steps, "style" in trial.options) == (2, "lora", 0, False)
    assert default_folder("tetris", trial, 0) == Path("output/tetris-model")
    machine(8)
    assert resolve(Sources.of(None, {})).model.startswith("Qwen/Qwen3")
    assert resolve(Sources.of(None, {"model": "small"})) == load_recipe("small-tetris")


def test_flags_that_other_stages_depend_on_become_recipe_keys():
    words = ["--lora_rank", "32", "--top_k=-1", "--report_to", "a", "b", "--padding-free"]
    swift = {"report_to": ["a", "b"], "padding_free": True}
    assert as_keys(from_flags(words)) == {"lora_rank": "32", "sampling": {"top_k": "-1"}, "swift": swift}


@pytest.fixture
def folder(tmp_path):
    folder = TrainingFolder(tmp_path / "run")
    with folder.claimed(load_recipe("tetris")):
        folder.before.mkdir(parents=True)
    return folder


def save(folder, step, whole=True):
    (folder.checkpoints / f"checkpoint-{step}").mkdir(parents=True)
    (folder.checkpoints / f"checkpoint-{step}" / ("mindgames_state.json" if whole else "optimizer.pt")).write_text("{}")


def test_a_folder_resumes_from_its_newest_whole_checkpoint(folder):
    save(folder, 9), save(folder, 10), save(folder, 11, whole=False)
    assert folder.step() == 10


def test_a_folder_refuses_only_the_changes_that_its_results_depend_on(folder):
    recipe = load_recipe("tetris")
    folder.check(recipe.replace(learning_rate=0.5, swift={"epsilon": 0.3}))
    with pytest.raises(InputError, match="options.box_type was null and is now 1"):
        folder.check(recipe.replace(options={"box_type": 1}))
    save(folder, 10)
    folder.check(recipe.replace(steps=9000, gpus="2+2", trainer={"token_budget": 100}))
    with pytest.raises(InputError, match="learning_rate was .* and is now 0.5"):
        folder.check(recipe.replace(learning_rate=0.5))
    with pytest.raises(InputError, match="has trained 10 steps"):
        folder.check(recipe.replace(steps=9))


def test_a_checkpoint_holds_a_run_to_its_deepspeed_setting_and_its_ranks(folder):
    save(folder, 10)
    with pytest.raises(InputError, match="deepspeed was null"):
        folder.check(load_recipe("tetris", deepspeed="zero3"))
    (shards := folder.last_checkpoint() / "global_step10").mkdir()
    for rank in range(2):
        (shards / f"bf16_zero_pp_rank_{rank}_mp_rank_00_optim_states.pt").touch()
    write_manifest(shards.with_name("mindgames_state.json"), {})
    folder.check_ranks(2, folder.checkpoints)
    with pytest.raises(InputError, match="resume with 2, not 4"):
        folder.check_ranks(4, folder.checkpoints)


def test_a_folder_takes_one_run_at_a_time(folder):
    recipe = load_recipe("tetris")
    with (
        folder.claimed(recipe),
        pytest.raises(InputError, match="another run"),
        TrainingFolder(folder.path).claimed(recipe),
    ):
        pass


@pytest.mark.parametrize("name", ["recipe.yaml", "dataset.jsonl", "model", "sft"])
def test_a_users_own_files_are_never_replaced(name, tmp_path):
    (tmp_path / name).write_text("game: tetris")
    with pytest.raises(InputError, match=f"{name} is not from a run"):
        TrainingFolder(tmp_path).check(load_recipe("tetris"))
