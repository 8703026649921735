import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from mindgames.launchers.__main__ import main
from mindgames.swift.flags import PLUGIN
from mindgames.training.variables import from_services, read_flags
from tests.launchers.described import described
from tests.training.running import CHECKOUT, MINDGAMES, run, script

SCRIPTS = sorted(
    p.name
    for p in CHECKOUT.glob("tools/*/*.sh")
    if re.search(r"launchers (?!eval|arith)", p.read_text().splitlines()[-1])
)
ROLLOUT, TRAIN, WANDB = "rollout_hanabi_gym.sh", "train_grpo_msswift.sh", "train_grpo_hanabi_server_wandb.sh"
TWO_TERMINALS = {
    "CUDA_VISIBLE_DEVICES": "4,5,6,7",
    "NPROC_PER_NODE": "4",
    "VLLM_MODE": "server",
    "VLLM_SERVER_HOST": "127.0.0.1",
    "VLLM_SERVER_PORT": "8000",
    "DATASET": "data/hanabi.grpo.jsonl",
    "REWARD_FUNCS": "",
    "EXTERNAL_PLUGINS": "",
    "NUM_GENERATIONS": "16",
}


def read_commands(output):
    """Each printed command as its variables and flags in one dictionary."""
    for line in (line for line in output.splitlines() if " -m mindgames.swift " in line):
        words = shlex.split(line)
        start = words.index("-m")
        variables = dict(word.split("=", 1) for word in words[: start - 1])
        yield variables | read_flags(words[start + 3 :]) | {"argv": words[start + 2 :]}


@pytest.fixture
def launch(machine, capsys, monkeypatch):
    """Calls what a script would, in this process. Gives the commands, or the message if `status` is not 0."""
    monkeypatch.setattr(
        "mindgames.training.ms_swift.model_check._ask", lambda *args, **kwargs: None
    )  # see test_flags.py

    def call(name, *words, status=0, **variables):
        arguments = re.search(r'launchers (.*) "\$@"', Path(script(name)[1]).read_text())[1].split()
        before = dict(os.environ)
        os.environ.update({"DRY_RUN": "1"} | variables)
        returned, printed = main(*arguments, *words), capsys.readouterr()
        os.environ.clear(), os.environ.update(before)
        assert returned == status, printed.err
        call.said = printed.err
        return printed.err if status else list(read_commands(printed.out))

    return call


def test_the_two_terminal_example(launch):
    (server,), (trainer,) = launch(ROLLOUT), launch(TRAIN, **TWO_TERMINALS)
    assert server.items() >= {"host": "127.0.0.1", "port": "8000", "vllm_tensor_parallel_size": "4"}.items()
    assert (server["CUDA_VISIBLE_DEVICES"], server["vllm_max_lora_rank"]) == ("0,1,2,3", "32")
    assert trainer.items() >= {"NPROC_PER_NODE": "4", "num_generations": "16", "generation_batch_size": "16"}.items()
    assert (trainer["max_steps"], trainer["max_length"], trainer["max_completion_length"]) == ("500", "4096", "8192")
    assert trainer["dataset"] == str(CHECKOUT / "data" / "hanabi.grpo.jsonl")
    assert trainer["external_plugins"] == server["external_plugins"] == str(PLUGIN)
    assert trainer["USE_HF"] == server["USE_HF"] == "1"
    assert "reward_funcs" not in trainer
    assert server["vllm_max_num_seqs"] == "256"
    assert "a single deal" in launch.said and "GENERATION_BATCH_SIZE=128" in launch.said


def test_a_dry_run_says_where_the_results_go(launch):
    launch(WANDB, WANDB_PROJECT="games", WANDB_ENTITY="lab", HF_REPO_ID="lab/hanabi")
    assert "lab/games" in launch.said and "lab/hanabi (private)" in launch.said
    for name in (WANDB, "train_grpo_4plus4.sh"):
        assert "a/b" in launch(name, status=1, WANDB_PROJECT="a/b")


def test_flags_count_as_the_variables_of_their_names(launch):
    (trainer,) = launch(TRAIN, "--vllm_mode", "server", "--vllm_server_port", "8100", "--report_to", "wandb")
    assert (trainer["vllm_server_host"], trainer["vllm_server_port"], trainer["report_to"]) == (
        "127.0.0.1",
        "8100",
        "none",
    )
    assert "vllm_max_model_len" not in trainer and "W&B: project mindgames" in launch.said
    (trainer,) = launch(TRAIN, "--per_device_train_batch_size", "4", "--gradient_accumulation_steps", "8")
    assert trainer["generation_batch_size"] == "32"
    (trainer,) = launch(WANDB, "--per_device_train_batch_size", "4", GENERATION_BATCH_SIZE="128")
    assert trainer["generation_batch_size"] == "128"
    (server,) = launch(ROLLOUT, "--vllm_data_parallel_size", "2")
    assert (server["vllm_tensor_parallel_size"], server["vllm_data_parallel_size"]) == ("2", "2")


@pytest.mark.parametrize(
    ("name", "words", "advice"),
    [
        (WANDB, "--vllm_max_model_len 16384", "give it to that launcher"),
        (TRAIN, "--scale_rewards gdpo", "use group, batch or none"),
        (TRAIN, "--vllm_server_port 8000", "--vllm_mode server"),
        (TRAIN, "--vllm_server_base_url", "http://127.0.0.1:8000"),
        (TRAIN, "--train_type full", "--tuner_type"),
        (ROLLOUT, "--max_turns 3", "max_steps"),
        (ROLLOUT, "--system Brief", "system message"),
    ],
)
def test_a_flag_that_cannot_be_honoured_is_refused(launch, name, words, advice):
    assert advice in launch(name, *words.split(), status=1)


def test_a_dataset_that_is_not_of_games_keeps_ms_swifts_flags(launch):
    words = ["--dynamic_sample", "true", "--log_completions", "true", "--system", "Brief"]
    (trainer,) = launch(TRAIN, *words, DATASET="hf::some/questions", REWARD_FUNCS="accuracy")
    assert (trainer["dynamic_sample"], trainer["log_completions"], trainer["system"]) == ("true", "true", "Brief")


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({"NUM_TRAIN_EPOCHS": "2"}, {"num_train_epochs": "2.0", "max_steps": None}),
        ({"NUM_TRAIN_EPOCHS": "2", "MAX_STEPS": ""}, {"num_train_epochs": "2.0", "max_steps": None}),
        ({"NUM_TRAIN_EPOCHS": "2", "MAX_STEPS": "7\r"}, {"num_train_epochs": None, "max_steps": "7"}),
        ({"TRAIN_TYPE": "Full"}, {"tuner_type": "full", "deepspeed": "zero2", "vllm_enable_lora": None}),
        ({"TRAIN_TYPE": "full", "TUNER_TYPE": "lora"}, {"tuner_type": "lora", "vllm_enable_lora": "true"}),
        ({"MAX_PROMPT_LENGTH": "2000"}, {"max_length": "2000"}),
        ({"NUM_GENERATIONS": "4"}, {"generation_batch_size": "4", "vllm_mode": "colocate"}),
        ({"REWARD_FUNCS": "a, b c", "REWARD_MODEL": "r/m"}, {"reward_funcs": ["a", "b", "c"], "reward_model": "r/m"}),
        ({"EXTERNAL_PLUGINS": f"{__file__},tools/hanabi_gym_plugin.py"}, {"external_plugins": [str(PLUGIN), __file__]}),
        ({"USE_VLLM": "False"}, {"use_vllm": "false", "vllm_mode": None}),
        ({"REPORT_TO": "wandb,tensorboard", "RUN_NAME": "a 'b'"}, {"report_to": "tensorboard", "run_name": "a 'b'"}),
        ({"VLLM_SERVER_HOST": "a,b"}, {"vllm_server_port": ["8000", "8000"], "vllm_server_group_port": None}),
        ({"NNODES": "2", "NODE_RANK": "1", "MASTER_ADDR": "a"}, {"NODE_RANK": "1", "MASTER_PORT": "29500"}),
        ({"MINDGAMES_CREDIT": "turn", "DEEPSPEED": "zero3"}, {"MINDGAMES_CREDIT": "turn", "deepspeed": "zero3"}),
        (
            {"DATASET": "hf::some/questions", "REWARD_FUNCS": "accuracy", "REPORT_TO": "wandb"},
            {"dataset": "hf::some/questions", "gradient_accumulation_steps": "16", "report_to": "wandb"},
        ),
    ],
)
def test_a_variable_keeps_its_meaning(launch, variables, expected):
    (trainer,) = launch(TRAIN, **variables)
    assert {name: trainer.get(name) for name in expected} == expected


@pytest.mark.parametrize(
    ("name", "variables", "advice"),
    [
        (TRAIN, {"MAX_STEPS": "many"}, "MAX_STEPS=many"),
        (TRAIN, {"USE_VLLM": "maybe"}, "USE_VLLM=maybe"),
        (TRAIN, {"GENERATION_BATCH_SIZE": "20"}, "set GENERATION_BATCH_SIZE=32"),
        (WANDB, {"CUDA_VISIBLE_DEVICES": "5,6,7"}, "set GENERATION_BATCH_SIZE=48"),
        (TRAIN, {"LORA_RANK": "20"}, "(LORA_RANK) to 32"),
        (TRAIN, {"NPROC_PER_NODE": "4"}, "set NPROC_PER_NODE=1"),
        (TRAIN, {"NNODES": "2", "NODE_RANK": "0"}, "set MASTER_ADDR"),
        (TRAIN, {"DATASET": "absent.jsonl"}, "absent.jsonl"),
        (TRAIN, {"DATASET": "hf::some/questions"}, "set REWARD_FUNCS"),
        (TRAIN, {"USE_HF": "0", "EVAL_EPISODES": "5"}, "set MODEL to a folder"),
        ("train_grpo_1plus1.sh", {"GENERATION_BATCH_SIZE": "20"}, "set GENERATION_BATCH_SIZE=32"),
        (TRAIN, {"PUSH_TO_HUB": "1"}, "set HF_REPO_ID"),
        (WANDB, {"HF_REPO_ID": "a/b", "HUB_STRATEGY": "every_save"}, "set HUB_STRATEGY=end"),
        (
            TRAIN,
            {"MINDGAMES_CURRICULUM": '{"game": "hanabi", "levels": [{"player": 3}], "promote_at": 1}'},
            "'players'",
        ),
        (TRAIN, {"MINDGAMES_CURRICULUM": '{"game": "tetris", "levels": [{}], "promote_at": 1}'}, "plays hanabi"),
        (TRAIN, {"DRY_RUN": "0"}, "nvidia-smi finds none"),
        (ROLLOUT, {"CUDA_VISIBLE_DEVICES": "0,1", "VLLM_TENSOR_PARALLEL_SIZE": "4"}, "VLLM_TENSOR_PARALLEL_SIZE=2"),
        (ROLLOUT, {"GYM_ENV": "hanaby_env"}, "did you mean 'hanabi'"),
        ("gpu_check.sh", {"DRY_RUN": ""}, "no GPU"),
    ],
)
def test_a_wrong_variable_is_refused_by_name(launch, name, variables, advice):
    assert advice in launch(name, status=1, **variables)


@pytest.mark.parametrize(
    ("variables", "advice"),
    [
        ({"CUDA_VISIBLE_DEVICES": "3,4"}, "set CUDA_VISIBLE_DEVICES=4,5"),
        ({"NCCL_P2P_DISABLE": "1"}, "set NCCL_P2P_DISABLE=0"),
        ({"LORA_RANK": "16"}, "VLLM_MAX_LORA_RANK=16"),
        ({"ENABLE_THINKING": "true"}, "the same ENABLE_THINKING"),
        ({}, "set MAX_COMPLETION_LENGTH=2048"),
    ],
)
def test_a_trainer_that_does_not_fit_its_server_is_refused(launch, machine, variables, advice):
    machine(8)
    Path("model").mkdir()
    Path("model/config.json").write_text("{}")
    nccl = {"NCCL_P2P_DISABLE": "0", "NCCL_IB_DISABLE": "0"}
    with described(nccl=nccl) as port:
        assert advice in launch(WANDB, status=1, DRY_RUN="", MODEL="model", VLLM_SERVER_PORT=port, **variables)


@pytest.mark.parametrize(
    ("name", "devices"),
    [("4plus4", ["0,1,2,3", "4,5,6,7"]), ("2plus2", ["0,1", "2,3"]), ("1plus1", ["0", "1"]), ("colocate", ["0"])],
)
def test_each_split_gives_the_two_sides_their_own_gpus(launch, name, devices):
    commands = launch(f"train_grpo_{name}.sh", "--lora_rank", "32", GAME="tetris", GENERATION_BATCH_SIZE="64")
    assert [command["CUDA_VISIBLE_DEVICES"] for command in commands] == devices
    assert commands[-1]["generation_batch_size"] == "64"
    for server in commands[:-1]:
        assert (server["port"], server["vllm_max_lora_rank"]) == (commands[-1]["vllm_server_port"], "32")


def test_the_hub_is_private_by_default_and_secrets_stay_off_the_command_line(launch):
    secrets = {"HF_TOKEN": "secret-1", "HUB_TOKEN": "secret-2", "WANDB_API_KEY": "secret-3", "HF_REPO_ID": "a/b"}
    assert "secret" not in str(launch(WANDB, **secrets)).replace(str(Path.cwd()), "")
    assert "secret" not in launch(WANDB, "--hub_token", "secret", status=1)
    Path(".env").write_text("HF_REPO_ID=a/b\nHUB_TOKEN=secret\nMODEL=of-another-program")
    assert from_services()["hub"] == {"repo": "a/b"}
    assert (os.environ["HF_TOKEN"], os.environ.get("MODEL")) == ("secret", None)


@pytest.mark.slow
def test_the_scripts_pass_shellcheck_and_dry_run_anywhere_without_torch(tmp_path):
    subprocess.run(
        [Path(sys.executable).with_name("shellcheck"), "-x", *(script(n)[1] for n in SCRIPTS)], cwd=CHECKOUT, check=True
    )
    for module in ("torch", "swift", "vllm", "transformers", "wandb"):
        (tmp_path / f"{module}.py").write_text("raise ImportError('not installed')")
    for argv in (script(ROLLOUT), script(WANDB), [*MINDGAMES, "train", "hanabi", "--gpus", "4+4", "--dry-run"]):
        assert list(read_commands(run(argv, tmp_path / "elsewhere", DRY_RUN=1, PYTHONPATH=tmp_path)))
    assert [path.name for path in (tmp_path / "elsewhere").iterdir() if path.suffix != ".txt"] == []


@pytest.mark.slow
def test_ms_swift_accepts_every_command_line(launch, player, tmp_path):
    model = {"MODEL": str(player), "MAX_COMPLETION_LENGTH": "8", "VLLM_TENSOR_PARALLEL_SIZE": "1"}
    commands = launch(ROLLOUT) + launch(TRAIN, **TWO_TERMINALS) + launch("train_sft_msswift.sh", DATASET="some/rows")
    commands += launch(TRAIN, **TWO_TERMINALS, NUM_TRAIN_EPOCHS="1", TUNER_TYPE="full", DEEPSPEED="zero3")
    commands += launch(TRAIN, DATASET="hf::some/questions", REWARD_FUNCS="accuracy")
    commands += launch("train_grpo_2plus2.sh", GAME="small-hanabi", **model)
    for name in set(SCRIPTS) - {"train_sft_msswift.sh"}:
        commands += launch(name)
    Path("warm.yaml").write_text("game: tetris\nmodel: Qwen/Qwen3-8B\nwarm_start: {steps: 5}\ndeepspeed: zero2")
    commands += launch("train_grpo_4plus4.sh", GAME="warm.yaml")
    assert {command["argv"][0] for command in commands} == {"rollout", "rlhf", "sft"}
    Path("commands.json").write_text(json.dumps(commands))
    checker = [sys.executable, Path(__file__).with_name("build_arguments.py"), "commands.json", player]
    assert run(checker, tmp_path, USE_HF=1).count("\naccepted ") == len(commands)


def test_a_file_of_games_may_follow_one_with_a_count(launch):
    games = CHECKOUT / "data/tetris.grpo.jsonl"
    assert launch("train_grpo_msswift.sh", DATASET=f"{games}#10,{games}")
