"""One order of sources for every way in, and a recipe that holds all that is in force."""

import os
import shlex
from pathlib import Path

import pytest
import yaml
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from typer.testing import CliRunner

from mindgames.cli import build_app
from mindgames.core import InputError
from mindgames.core.reach import Reach
from mindgames.rl.settings import TrainerSettings
from mindgames.runs.folder import TrainingFolder
from mindgames.runs.names import dotted, nested
from mindgames.runs.recipe import Recipe
from mindgames.swift.settings import PluginSettings
from mindgames.training import pipeline
from mindgames.training.ms_swift import model_check
from mindgames.training.ms_swift.backend import SwiftBackend
from mindgames.training.recipe import Sources, load_recipe, resolve
from mindgames.training.variables import from_flags
from tests.launchers.described import described


@pytest.fixture(autouse=True)
def quickly(machine, monkeypatch):
    monkeypatch.setattr(model_check, "_ask", lambda *args, **kwargs: None)


@pytest.fixture
def command(monkeypatch):
    """The back end that `mindgames train` would run."""

    def call(line):
        started = []
        with monkeypatch.context() as patch:
            patch.setattr(pipeline, "run", lambda backend, dry_run: started.append(backend))
            result = CliRunner().invoke(build_app(), ["train", "--dry-run", *shlex.split(line)], catch_exceptions=False)
        call.said = result.stderr
        started[0].check(dry_run=True)
        return started[0]

    return call


def checked(recipe):
    backend = SwiftBackend(recipe, TrainingFolder(Path("out")))
    backend.check(dry_run=True)
    return backend


def begin(backend):
    with backend.folder.claimed(backend.recipe, backend.typed):
        (backend.folder.checkpoints / "checkpoint-1").mkdir(parents=True, exist_ok=True)
        (backend.folder.checkpoints / "checkpoint-1" / "mindgames_state.json").write_text("{}")
    return backend


def saved(recipe):
    Path("saved.yaml").write_text(recipe.to_yaml())
    return "saved.yaml"


@pytest.mark.parametrize(
    ("file", "variable", "typed", "expected"),
    [
        ("episode", "turn", "episode", "episode"),
        ("episode", "turn", None, "turn"),
        ("turn", "episode", None, "episode"),
    ],
)
def test_a_command_a_program_the_folder_and_the_trainer_agree_on_who_wins(command, file, variable, typed, expected):
    Path("mine.yaml").write_text(f"game: tetris\ngpus: 1\ntrainer: {{credit: {file}}}")
    os.environ["MINDGAMES_CREDIT"] = variable
    backend = begin(command(f"mine.yaml --with trainer.credit={typed}" if typed else "mine.yaml"))
    assert load_recipe("mine.yaml", **{"trainer": {"credit": typed}} if typed else {}) == backend.recipe
    os.environ.update(backend.plan()[-1].variables)
    assert backend.folder.stored_recipe().trainer.credit == PluginSettings.read().credit == expected


def test_equal_recipes_train_alike_beside_another_commands_server(machine, monkeypatch):
    machine(8)
    os.environ["CUDA_VISIBLE_DEVICES"] = "4,5,6,7"
    monkeypatch.setattr("mindgames.training.ms_swift.checks._check_machine", lambda *_: None)
    monkeypatch.setattr("mindgames.training.ms_swift.preflight._snapshot", lambda *_: None)
    for rank in (32, 8):
        with described(model="Qwen/Qwen3-8B", lora_rank=rank, context=None) as port:
            first = load_recipe("hanabi", gpus="4", swift={"vllm_server_host": "127.0.0.1", "vllm_server_port": port})
            for recipe in (first, second := load_recipe(saved(first))):
                backend = SwiftBackend(recipe, TrainingFolder(Path("out")))
                if rank == 8:
                    with pytest.raises(InputError, match="up to rank 8.*VLLM_MAX_LORA_RANK=32"):
                        backend.check(dry_run=False)
                else:
                    backend.check(dry_run=False)
                    assert (first, backend.plan()[-1].flags["lora_rank"]) == (second, 32)


def test_the_folders_recipe_holds_every_value_that_is_in_force(command):
    backend = begin(command("hanabi --gpus 4+4 --with tuner=full"))
    values, (server, trainer) = dict(dotted(yaml.safe_load(backend.folder.recipe.read_text()))), backend.plan()
    in_force = {
        "trainer.max_staleness": int(trainer.variables["MINDGAMES_MAX_STALENESS"]),
        "trainer.correct_sampler": "rollout_importance_sampling_mode" in trainer.flags,
        "keep_best": int("MINDGAMES_VALIDATION" in trainer.variables),
        "validation_episodes": len(backend.validation_deals),
        "deepspeed": trainer.flags["deepspeed"],
        "server.tensor_parallel": server.flags["vllm_tensor_parallel_size"],
        "server.gpu_memory_utilization": server.flags["vllm_gpu_memory_utilization"],
    }
    assert values.items() >= in_force.items() and all(in_force.values())
    assert command("small-tetris").recipe.gpus == "cpu"


TEXT = st.text(min_size=1, max_size=12) | st.sampled_from(["no", "null", "1e3", "2025-01-31", "a: b", " #", "0131"])
CHANGES = {
    "gpus": st.sampled_from(["auto", "cpu", "cpu:1+2", "1", "2", "4+4"]),
    "tuner": st.sampled_from(["lora", "Full"]),
    "learning_rate": st.floats(1e-12, 1),
    "warmup_steps": st.integers(0, 99) | st.floats(0, 0.9),
    "keep_best": st.none() | st.integers(0, 3),
    "system_prompt": TEXT,
    "rotate_seats": st.none() | st.booleans(),
    "wandb.name": TEXT,
    "sampling.thinking": st.booleans(),
    "sampling.stop": st.lists(TEXT, max_size=2),
    "evaluation.episodes": st.integers(0, 20),
    "evaluation.sampling.temperature": st.floats(0, 2),
    "evaluation.games": st.just(["addition"]),
    "trainer.overlap": st.none() | st.booleans(),
    "trainer.advantage_estimator": st.sampled_from(["grpo", "rloo"]),
    "trainer.curriculum": st.just({"game": "tetris", "levels": [{"box_type": 1}], "promote_at": 1}),
    "api.price": st.just([1, 2.5]),
    "swift.scale_rewards": st.sampled_from(["none", "batch"]),
    "swift.generation_batch_size": st.just("256"),
    "swift.per_device_train_batch_size": st.just(16),
    "swift.lr_scheduler_type": st.sampled_from(["cosine", "polynomial"]),
    "swift.report_to": st.sampled_from(["wandb", ["wandb", "tensorboard"]]),
    "swift.vllm_max_model_len": st.just("9000"),
    "swift.eval_steps": st.integers(1, 9),
    "swift.suffix": TEXT,
    "server.swift.vllm_max_num_seqs": st.integers(1, 9),
}


@settings(max_examples=40, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.sampled_from(["hanabi", "tetris", "small-tetris", "small-hanabi-full", "small-tetris-large"]),
    st.fixed_dictionaries({}, optional=CHANGES),
)
def test_any_recipe_survives_saving_and_loading(name, changes):
    recipe = load_recipe(name, **nested(changes))
    assert load_recipe(saved(recipe)) == recipe == Recipe(**recipe.model_dump())
    assert load_recipe("saved.yaml").to_yaml() == recipe.to_yaml()


def test_what_followed_from_a_saved_recipes_gpus_follows_from_other_gpus():
    def on_gpus(recipe):
        return recipe.trainer.overlap, recipe.server.tensor_parallel, recipe.server.gpu_memory_utilization

    file = saved(load_recipe("hanabi", gpus="4+4"))
    assert [on_gpus(load_recipe(file, gpus=gpus)) for gpus in ("2+2", "1")] == [(True, 2, 0.9), (False, 1, 0.4)]
    file = saved(load_recipe("hanabi", gpus="4+4", trainer={"overlap": False}, server={"tensor_parallel": 2}))
    assert on_gpus(load_recipe(file, gpus="8+8")) == (False, 2, 0.9)


def test_what_was_written_or_typed_stays_on_other_gpus(command):
    Path("mine.yaml").write_text("game: tetris\ngpus: 1\ntrainer: {overlap: false}")
    assert not command("mine.yaml --gpus 4+4").recipe.trainer.overlap
    begin(command("tetris --gpus 1 --out typed --with trainer.overlap=false"))
    assert not command("typed --gpus 4+4").recipe.trainer.overlap
    begin(command("tetris --gpus 4+4 --out served -- --vllm_enforce_eager true"))
    assert command("served --gpus 2").plan()[-1].flags["vllm_enforce_eager"] == "true"


def test_a_checkpoint_that_deepspeed_did_not_write_goes_on_without_it_on_a_gpu(command):
    begin(command("tetris --model a/b --gpus cpu --out out --with tuner=full"))
    assert command("out --gpus 1").plan()[-1].flags["deepspeed"] is None


def test_a_folder_obeys_new_steps_and_a_refusal_to_push(command):
    Path("rows.jsonl").write_text('{"env_config": {"name": "tetris"}}')
    begin(command("tetris --gpus 1 --out out --with dataset=rows.jsonl --with hub.repo=a/b -- --num_train_epochs 2"))
    os.environ["PUSH_TO_HUB"] = "false"
    backend = command("out --steps 60")
    assert (backend.plan()[-1].flags["max_steps"], backend.recipe.hub.repo) == (60, None)


def test_a_bill_that_a_kill_has_torn_is_dropped_before_anyone_is_paid(command):
    backend = begin(command("small-tetris"))
    (bills := backend.folder.path / "bills.jsonl").write_text('{"seat": "a", "cost": 1}\n{"seat": "a", "co')
    backend.try_guests()
    assert bills.read_text() == '{"seat": "a", "cost": 1}\n'


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("--with swift=3", "swift=3: expected keys"),
        ("--with options=3", "options=3: expected keys"),
        ("--with server.swift=[1]", "swift=.1.: expected keys"),
        ("-- --warmup_ratio 1", "below 1"),
        ("-- --vllm_server_host a --vllm_server_timeout 30m", "vllm_server_timeout.*30m"),
    ],
)
def test_a_value_that_would_be_lost_or_fail_late_is_refused(command, words, cause):
    with pytest.raises(InputError, match=cause):
        command(f"tetris --gpus 1 {words}")


def test_a_run_keeps_the_defaults_that_it_began_with_and_nothing_that_was_typed(command):
    line = "tetris --out out --gpus 1 --with beta=0.1"
    began = command(line)
    began.recipe = began.recipe.replace(steps=70, lora_rank=16, trainer={"scale_rewards": "batch"})  # other defaults
    begin(began)
    assert command(line).recipe == began.recipe and "lora_rank=16" in command.said
    assert command("out --steps 80").recipe == began.recipe.replace(steps=80)
    for other, cause in {
        f"{line} --with lora_rank=32": "lora_rank was 16 and is now 32",
        "tetris --out out --gpus 1": "beta was 0.1 and is now 0",
        line.replace("tetris", "hanabi"): "holds another run",
    }.items():
        with pytest.raises(InputError, match=cause):
            command(other)


def test_a_trial_of_a_few_steps_goes_on_to_the_recipes_own_and_another_variant_is_refused(command):
    begin(command("small-hanabi --steps 2 --out out"))
    assert command("small-hanabi --out out").recipe.steps == load_recipe("small-hanabi").steps
    with pytest.raises(InputError, match="options.variant"):
        command("small-hanabi-small --out out")


def test_flags_are_stored_as_the_keys_that_they_set(command):
    words = "--max_new_tokens 9 --stop_words END --eval_steps 5 --vllm_max_model_len 9000 --generation_batch_size"
    recipe = begin(command(f"hanabi --gpus 2+2 -- {words} 64")).recipe
    assert (recipe.groups_per_step, recipe.max_tokens, recipe.sampling.stop) == (4, 9, ("END",))
    assert (recipe.trainer.eval_every, recipe.swift, recipe.server.swift) == (5, {}, {"vllm_max_model_len": "9000"})
    command(f"hanabi --gpus 4 -- {words} 64")
    with pytest.raises(InputError, match="groups_per_step was 4 and is now 2"):
        command(f"hanabi --gpus 2+2 -- {words} 32")


def test_a_field_is_all_that_a_new_learning_setting_needs(command):
    """Whatever `trainer` holds is typed, listed, read from a variable, sent to the trainer, and held on a resume."""
    backend = command("tetris --gpus 1 --with trainer.discount=0.25")
    assert backend.plan()[-1].variables["MINDGAMES_DISCOUNT"] == "0.25"
    assert set(TrainerSettings.model_fields) < set(PluginSettings.model_fields)
    assert Recipe.reach("trainer.discount") == Recipe.reach("trainer.not_yet_a_key") == Reach.GRPO


def test_the_warm_start_is_node_0s_alone_and_grpo_is_every_nodes():
    os.environ.update(NNODES="2", MASTER_ADDR="first", NODE_RANK="1")
    recipe = load_recipe("hanabi", gpus="2+2", warm_start={"steps": 5})
    warm_start, server, trainer = checked(recipe).plan()
    assert (warm_start.variables["NNODES"], trainer.variables["NNODES"], server.program) == ("1", "2", "rollout")
    assert (trainer.variables["NODE_RANK"], trainer.variables["MASTER_PORT"]) == ("1", "29500")
    with pytest.raises(InputError, match="4 trainer processes"):
        checked(recipe.replace(group_size=2, groups_per_step=3))


def test_mindgames_train_uses_servers_that_run_elsewhere(command):
    _, trainer = command("hanabi --gpus 8 -- --vllm_server_host a b").plan()
    assert trainer.flags.items() >= {"vllm_mode": "server", "vllm_server_host": ["a", "b"]}.items()


def test_mindgames_rollout_starts_the_server_that_mindgames_train_would(command):
    printed = (
        CliRunner().invoke(build_app(), shlex.split("rollout hanabi --gpus 4 --dry-run -- --block_size 32")).stdout
    )
    (*_, server, _) = command("hanabi --gpus 4+4 --with server.port=8000 --with server.swift.block_size=32").plan()
    assert printed.strip() == str(server.updated({"vllm_max_model_len": None}))


def test_an_option_beats_a_flag_in_the_file_but_not_one_that_is_typed():
    flags = "{eval_steps: 5, generation_batch_size: 64, max_new_tokens: 77}"
    Path("mine.yaml").write_text(f"game: hanabi\nmodel: a/b\ngpus: 1+1\nswift: {flags}")

    def ran(*layers):
        recipe = resolve(Sources.of("mine.yaml", *layers), offline=True)
        return recipe.trainer.eval_every, recipe.groups_per_step, recipe.max_tokens

    options = {"trainer": {"eval_every": 2}, "groups_per_step": 2}
    assert ran() == (5, 4, 77)
    assert ran(options, from_flags(["--max_completion_length", "33"])) == (2, 2, 33)
    assert ran(options, from_flags(["--eval_steps", "9"])) == (9, 2, 77)
