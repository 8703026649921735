"""Serves a model for a trainer in another terminal, with `swift rollout`."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pydantic import Field, PositiveInt

from mindgames.core import Deal, InputError, game_class
from mindgames.core.errors import require
from mindgames.launchers.shared import LauncherVariables, run_aloud, say
from mindgames.runtime.layout import Layout
from mindgames.runtime.ports import check_port, is_loopback
from mindgames.runtime.vllm_server import check_gpu_serving
from mindgames.swift.flags import PROMPT_FLAGS
from mindgames.training.ms_swift import flags, preflight
from mindgames.training.ms_swift.commands import Command, Commands, with_a_copy_on_each_gpu
from mindgames.training.ms_swift.fit import Fit
from mindgames.training.ms_swift.servers import Nccl, ServerNote
from mindgames.training.names import as_variable, keys_by
from mindgames.training.recipe import Recipe
from mindgames.training.resolver import compose, from_variables, read_flags, read_services
from mindgames.training.sections import MAX_GPUS

NO_GAME = "plain"
_PLAIN_SERVER = {"port": 8001, "max_num_seqs": 4, "gpu_memory_utilization": 0.8}


class _Variables(LauncherVariables):
    GYM_ENV: str = ""
    ROLLOUT_LOG: Path | None = None
    VLLM_ENABLE_LORA: bool = True
    VLLM_DATA_PARALLEL_SIZE: int = Field(1, ge=1, le=MAX_GPUS)
    VLLM_ENFORCE_EAGER: bool | None = None


class _PlainVariables(_Variables):
    VLLM_MAX_MODEL_LEN: PositiveInt | None = 8192
    VLLM_ENFORCE_EAGER: bool | None = True


def launch(game: str, words: Sequence[str]) -> None:
    read_services()
    plays, extra = game != NO_GAME, read_flags(words)
    flags.check_extra_flags(extra, {"model": "MODEL", "host": "HOST", "port": "PORT"})
    # A flag with the name of a variable sets that variable, where every check will see it.
    own = {name for name in _Variables.model_fields if name.startswith("VLLM_")}
    taken = {name.upper(): str(extra.pop(name)) for name in list(extra) if name.upper() in {*own, *keys_by("rollout")}}
    variables = (_Variables if plays else _PlainVariables).read(**{name: taken[name] for name in own & taken.keys()})
    played = (variables.GYM_ENV or (game if plays else "hanabi")).removesuffix("_env")
    game_class(played)
    defaults = {"game": played, "tuner": "lora" if variables.VLLM_ENABLE_LORA else "full"}
    sides = {"server": {"port": 8000} if plays else _PLAIN_SERVER, "swift": {"external_plugins": variables.plugins}}
    recipe = compose(defaults, sides, from_variables("rollout", os.environ | taken))
    devices = variables.gpus("0,1,2,3" if plays else "1")
    command = _command(recipe, variables, devices, extra, [Deal(played)] if plays else [])
    if variables.DRY_RUN:
        print(command)
        return
    require("swift", "train")
    require("vllm", "serve")
    if devices:
        check_gpu_serving(devices)
    host, port = recipe.server.host, command.flags["port"]
    check_port(port, host, "PORT", say)
    if not is_loopback(host):
        say(f"warning: whoever reaches {host} port {port} can replace the weights; use a firewall")
    nccl, rank = {name: command.variables[name] for name in Nccl.model_fields}, command.flags["vllm_max_lora_rank"]
    written = {name: str(command.flags[name]) for name in PROMPT_FLAGS if name in command.flags}
    context, thinking = variables.VLLM_MAX_MODEL_LEN, recipe.sampling.thinking
    note = ServerNote(os.getpid(), recipe.model, devices, nccl, rank, context, thinking, written)
    with note.posted(port):
        run_aloud("rollout server", command, variables.ROLLOUT_LOG or Path(f"output/rollout-{port}.log"))


def _command(
    recipe: Recipe, variables: _Variables, devices: tuple[str, ...], extra: dict[str, Any], deals: list[Deal]
) -> Command:
    flags.refuse_everywhere(extra, deals)
    copies, context = variables.VLLM_DATA_PARALLEL_SIZE, variables.VLLM_MAX_MODEL_LEN
    facts = variables.model_facts(recipe.model)
    if deals and not recipe.server.tensor_parallel and "VLLM_DATA_PARALLEL_SIZE" not in variables.model_fields_set:
        asked = recipe.replace(server={"swift": extra})
        if (copied := with_a_copy_on_each_gpu(asked, facts.config, devices, context)).server.tensor_parallel:
            copies, extra = len(devices), copied.server.swift
    size = recipe.server.tensor_parallel or max(len(devices) // copies, 1)
    if devices and size * copies > len(devices):
        raise InputError(
            f"{copies} x {size} GPUs are asked for, but CUDA_VISIBLE_DEVICES has {len(devices)};"
            f" set VLLM_TENSOR_PARALLEL_SIZE={len(devices)} and VLLM_DATA_PARALLEL_SIZE=1"
        )
    preflight.check_tensor_parallel(facts, size, size * copies, "VLLM_TENSOR_PARALLEL_SIZE")
    if context and facts.context and context > facts.context:
        raise InputError(f"the model's context holds {facts.context} tokens; set VLLM_MAX_MODEL_LEN={facts.context}")
    if deals and context and context <= (longest := preflight.longest_prompt(facts, deals) or 0):
        say(f"warning: a prompt of the standard {recipe.game} has {longest} tokens; raise VLLM_MAX_MODEL_LEN for it")

    layout = Layout("server", not devices, serve=devices[: size * copies] or ("cpu",) * size * copies)
    recipe = recipe.replace(server={"tensor_parallel": size})
    command = Commands(recipe, layout, recipe.model, context).server()
    if variables.VLLM_ENFORCE_EAGER is not None and devices:
        command = command.updated({"vllm_enforce_eager": variables.VLLM_ENFORCE_EAGER})
    if not deals:
        command = command.updated({"multi_turn_scheduler": None, "vllm_use_async_engine": None})
    command = command.updated(extra, variables.passed_on(nccl_off=not deals))
    preflight.check_plugins(command)
    fit = Fit(facts, [command], as_variable, say, variables.DRY_RUN)
    fit.check_family()
    fit.check_memory(recipe, layout)
    fit.ask_swift(flags=bool(extra), deals=deals, rows=None, evaluates=False)
    return command
