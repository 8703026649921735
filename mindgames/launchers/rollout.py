"""Serves a model for a trainer in another terminal, as `mindgames rollout` does."""

import os
from collections.abc import Sequence
from pathlib import Path

from pydantic import Field, PositiveInt

from mindgames.core import InputError, game_class
from mindgames.datasets.rows import deal_from_row
from mindgames.launchers.shared import LauncherVariables
from mindgames.runs.names import as_variable, keys_by
from mindgames.runs.sections import MAX_GPUS
from mindgames.runtime.layout import Layout
from mindgames.swift.about import Nccl
from mindgames.training.ms_swift.rollout import serve
from mindgames.training.recipe import Sources, resolve
from mindgames.training.variables import from_variables, read_flags, read_services

NO_GAME = "plain"
_LORA_RANK = 32  # the largest in the package's recipes
_PLAIN_SERVER = {"port": 8001, "max_num_seqs": 4, "gpu_memory_utilization": 0.8}


class _Variables(LauncherVariables):
    GYM_ENV: str = ""
    ROLLOUT_LOG: Path | None = None
    VLLM_ENABLE_LORA: bool = True
    VLLM_TENSOR_PARALLEL_SIZE: int | None = Field(None, ge=1, le=MAX_GPUS)
    VLLM_DATA_PARALLEL_SIZE: int | None = Field(None, ge=1, le=MAX_GPUS)
    VLLM_ENFORCE_EAGER: bool | None = None

    def layout(self, gpus: tuple[str, ...]) -> Layout:
        """A size for each copy leaves out the GPUs that the copies do not need."""
        copies = self.VLLM_DATA_PARALLEL_SIZE or 1
        size = self.VLLM_TENSOR_PARALLEL_SIZE or max(len(gpus) // copies, 1)
        if gpus and size * copies > len(gpus):
            raise InputError(
                f"{copies} x {size} GPUs are asked for, but CUDA_VISIBLE_DEVICES has {len(gpus)};"
                f" set VLLM_TENSOR_PARALLEL_SIZE={len(gpus)} and VLLM_DATA_PARALLEL_SIZE=1"
            )
        return Layout("server", not gpus, serve=gpus[: size * copies] or ("cpu",) * size * copies)


class _PlainVariables(_Variables):
    VLLM_MAX_MODEL_LEN: PositiveInt | None = 8192
    VLLM_DATA_PARALLEL_SIZE: int | None = Field(1, ge=1, le=MAX_GPUS)
    VLLM_ENFORCE_EAGER: bool | None = True


def launch(game: str, words: Sequence[str]) -> None:
    read_services()
    plays, flags = game != NO_GAME, read_flags(words)
    # A flag with the name of a variable sets that variable, where every check will see it.
    own = {name for name in _Variables.model_fields if name.startswith("VLLM_")}
    names = {*own, *keys_by("rollout")} - {"MODEL", "HOST", "PORT"}
    taken = {name.upper(): str(flags.pop(name)) for name in list(flags) if name.upper() in names}
    variables = (_Variables if plays else _PlainVariables).read(**{name: taken[name] for name in own & taken.keys()})
    usual = game if plays else "hanabi"
    played = (variables.GYM_ENV or usual).removesuffix("_env")
    if (
        plays
        and (variables.plugins or "external_plugins" in flags)
        and not deal_from_row({"env_config": {"name": played}})
    ):
        played, flags = usual, {"gym_env": variables.GYM_ENV} | flags  # no game of ours, so an Env that they register
    game_class(played)
    layout = variables.layout(variables.gpus("0,1,2,3" if plays else "1"))
    flags |= variables.flags("VLLM_MAX_MODEL_LEN", "VLLM_DATA_PARALLEL_SIZE")
    if variables.VLLM_ENFORCE_EAGER is not None and not layout.cpu:
        flags["vllm_enforce_eager"] = variables.VLLM_ENFORCE_EAGER
    defaults = {
        "game": played,
        "tuner": "lora" if variables.VLLM_ENABLE_LORA else "full",
        "lora_rank": _LORA_RANK,
        "evaluation": {"episodes": 0},
        "server": {"port": 8000} if plays else _PLAIN_SERVER,
        "swift": variables.flags("EXTERNAL_PLUGINS", "USE_HF"),
    }
    layers = from_variables("rollout", os.environ | taken), {"server": {"swift": flags}}
    recipe = resolve(Sources.of_launcher(defaults, *layers), offline=variables.DRY_RUN, layout=layout)
    nccl, log = Nccl.read().variables(default=not plays), variables.ROLLOUT_LOG
    serve(recipe, layout, dry_run=variables.DRY_RUN, log=log, plays=plays, spell=as_variable, variables=nccl)
