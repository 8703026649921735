"""Serves a model for a trainer in another terminal, with `swift rollout`."""

import os
from collections.abc import Sequence
from pathlib import Path

from mindgames.core import Deal, InputError, game_class
from mindgames.core.errors import require
from mindgames.launchers import shared
from mindgames.runtime.layout import Layout
from mindgames.swift.flags import PROMPT_FLAGS
from mindgames.training.choice import read_flags
from mindgames.training.ms_swift import flags, plan, preflight
from mindgames.training.ms_swift.fit import LAUNCHER_NAMES, Fit
from mindgames.training.ms_swift.plan import Command
from mindgames.training.recipe import Recipe
from mindgames.training.variables import Variables, read_variables

NO_GAME = "plain"

_FOR_GAMES = {
    "HOST": "127.0.0.1",
    "PORT": "8000",
    "CUDA_VISIBLE_DEVICES": "0,1,2,3",
    "VLLM_MAX_NUM_SEQS": "256",
    "NCCL_P2P_DISABLE": "0",
    "NCCL_IB_DISABLE": "0",
}
_PLAIN = _FOR_GAMES | {
    "PORT": "8001",
    "CUDA_VISIBLE_DEVICES": "1",
    "VLLM_MAX_MODEL_LEN": "8192",
    "VLLM_MAX_NUM_SEQS": "4",
    "VLLM_GPU_MEMORY_UTILIZATION": "0.8",
    "VLLM_ENFORCE_EAGER": "true",
    "NCCL_P2P_DISABLE": "1",
    "NCCL_IB_DISABLE": "1",
}
_KEYS = {
    "MODEL": "model",
    "HOST": "server.host",
    "PORT": "server.port",
    "SEED": "seed",
    "ENABLE_THINKING": "sampling.thinking",
    "VLLM_MAX_LORA_RANK": "lora_rank",
    "VLLM_TENSOR_PARALLEL_SIZE": "server.tensor_parallel",
    "VLLM_MAX_NUM_SEQS": "server.max_num_seqs",
    "VLLM_GPU_MEMORY_UTILIZATION": "server.gpu_memory_utilization",
}
_FLAG_VARIABLES = (
    *("enable_thinking", "seed", "vllm_enable_lora", "vllm_max_lora_rank", "vllm_max_model_len", "vllm_max_num_seqs"),
    *("vllm_tensor_parallel_size", "vllm_data_parallel_size", "vllm_gpu_memory_utilization"),
)


def launch(game: str, words: Sequence[str]) -> None:
    variables = read_variables(_PLAIN if game == NO_GAME else _FOR_GAMES | {"GYM_ENV": f"{game}_env"})
    devices = shared.gpus(variables)
    recipe, command = _plan(variables, devices, words, plays=game != NO_GAME)
    if shared.is_dry_run(variables):
        print(command)
        return
    require("swift", "train")
    require("vllm", "serve")
    port = command.flags["port"]
    preflight.check_port(port, recipe.server.host, "PORT", shared.say)
    if not plan.is_loopback(recipe.server.host):
        shared.say(f"warning: whoever reaches {recipe.server.host} port {port} can replace the weights; use a firewall")
    note = shared.ServerNote(
        os.getpid(),
        recipe.model,
        devices,
        {name: command.variables[name] for name in shared.NCCL_VARIABLES},
        command.flags["vllm_max_lora_rank"],
        variables.count("VLLM_MAX_MODEL_LEN"),
        recipe.sampling.thinking,
        {name: str(command.flags[name]) for name in PROMPT_FLAGS if name in command.flags},
    )
    with note.posted(port):
        shared.run_aloud("rollout server", command, Path(variables.text("ROLLOUT_LOG") or f"output/rollout-{port}.log"))


def _plan(variables: Variables, devices: tuple[str, ...], words: Sequence[str], plays: bool) -> tuple[Recipe, Command]:
    extra = read_flags(words)
    plan.check_extra_flags(extra, {"model": "MODEL", "host": "HOST", "port": "PORT"})
    variables.take(extra, _FLAG_VARIABLES)
    game = (variables.text("GYM_ENV") or "hanabi").removesuffix("_env")
    game_class(game)
    deals = [Deal(game)] if plays else []
    flags.refuse_everywhere(extra, deals)
    tuner = "full" if variables.flag("VLLM_ENABLE_LORA") is False else "lora"
    recipe = Recipe(game=game, tuner=tuner, swift={"external_plugins": shared.plugins(variables)})
    recipe = recipe.replace(**variables.changes(_KEYS))

    copies = variables.count("VLLM_DATA_PARALLEL_SIZE") or 1
    size = recipe.server.tensor_parallel or max(len(devices) // copies, 1)
    if devices and size * copies > len(devices):
        raise InputError(
            f"{copies} x {size} GPUs are asked for, but CUDA_VISIBLE_DEVICES has {len(devices)};"
            f" set VLLM_TENSOR_PARALLEL_SIZE={len(devices)} and VLLM_DATA_PARALLEL_SIZE=1"
        )
    facts = shared.model_facts(recipe, variables)
    preflight.check_tensor_parallel(facts, size, size * copies, "VLLM_TENSOR_PARALLEL_SIZE")
    context = variables.count("VLLM_MAX_MODEL_LEN")
    if context and facts.context and context > facts.context:
        raise InputError(f"the model's context holds {facts.context} tokens; set VLLM_MAX_MODEL_LEN={facts.context}")
    if plays and context and context <= (longest := preflight.longest_prompt(facts, deals) or 0):
        shared.say(f"warning: a prompt of the standard {game} has {longest} tokens; raise VLLM_MAX_MODEL_LEN for it")

    layout = Layout("server", not devices, serve=devices[: size * copies] or ("cpu",) * size * copies)
    recipe = recipe.replace(server={"tensor_parallel": size})
    command = plan.server_command(recipe, layout, recipe.model, context)
    if (eager := variables.flag("VLLM_ENFORCE_EAGER")) is not None and devices:
        command = command.updated({"vllm_enforce_eager": eager})
    if not plays:
        command = command.updated({"multi_turn_scheduler": None, "vllm_use_async_engine": None})
    command = command.updated(extra, shared.passed_on(variables))
    preflight.check_plugins(command)
    fit = Fit(facts, [command], LAUNCHER_NAMES, shared.say, shared.is_dry_run(variables))
    fit.check_family()
    fit.check_memory(recipe, layout)
    fit.ask_swift(flags=bool(extra), deals=deals, rows=None, evaluates=False)
    return recipe, command
