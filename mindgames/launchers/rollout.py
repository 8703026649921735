"""Serves a model for a trainer in another terminal, as `mindgames rollout` does."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar

from pydantic import Field

from mindgames.core import InputError, game_class
from mindgames.datasets.rows import deal_from_row
from mindgames.launchers.shared import Context, LauncherVariables, Plugins, UseHf
from mindgames.runs.names import as_variable, keys_by
from mindgames.runs.sections import MAX_GPUS
from mindgames.runtime.layout import Layout
from mindgames.swift.about import Nccl
from mindgames.training.ms_swift.rollout import serve
from mindgames.training.recipe import Sources, resolve
from mindgames.training.variables import from_variables, read_flags, read_services

NO_GAME = "plain"
LORA_RANK = 32  # the largest in the package's recipes


class ServerVariables(LauncherVariables):
    usual_gpus: ClassVar[str] = "0,1,2,3"
    usual_server: ClassVar[dict[str, Any]] = {"port": 8000}

    EXTERNAL_PLUGINS: Plugins = []
    USE_HF: UseHf = True
    GYM_ENV: str = Field(
        "",
        description="The game whose prompts are checked against the context, or a plugin's `Env`. Any server plays"
        " any game",
    )
    ROLLOUT_LOG: Path | None = Field(None, description="The log file, in place of `output/rollout-PORT.log`")
    VLLM_MAX_MODEL_LEN: Context = None
    VLLM_ENABLE_LORA: bool = Field(True, description="Sync only adapters, up to `VLLM_MAX_LORA_RANK`")
    VLLM_TENSOR_PARALLEL_SIZE: int | None = Field(
        None, ge=1, le=MAX_GPUS, description="The GPUs for each copy of the model"
    )
    VLLM_DATA_PARALLEL_SIZE: int | None = Field(None, ge=1, le=MAX_GPUS, description="The number of copies")
    VLLM_ENFORCE_EAGER: bool | None = Field(None, description="Run without CUDA graphs")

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


class PlainVariables(ServerVariables):
    """The variables of the server that plays no game."""

    usual_gpus = "1"
    usual_server = {"port": 8001, "max_num_seqs": 4, "gpu_memory_utilization": 0.8}

    VLLM_MAX_MODEL_LEN: Context = 8192
    VLLM_DATA_PARALLEL_SIZE: int | None = Field(1, ge=1, le=MAX_GPUS)
    VLLM_ENFORCE_EAGER: bool | None = True


def launch(game: str, words: Sequence[str]) -> None:
    read_services()
    plays, flags = game != NO_GAME, read_flags(words)
    # A flag with the name of a variable sets that variable, where every check will see it.
    own = {name for name in ServerVariables.model_fields if name.startswith("VLLM_")}
    names = {*own, *keys_by("rollout")} - {"MODEL", "HOST", "PORT"}
    taken = {name.upper(): str(flags.pop(name)) for name in list(flags) if name.upper() in names}
    variables = (ServerVariables if plays else PlainVariables).read(
        **{name: taken[name] for name in own & taken.keys()}
    )
    usual = game if plays else "hanabi"
    played = (variables.GYM_ENV or usual).removesuffix("_env")
    if (
        plays
        and (variables.EXTERNAL_PLUGINS or "external_plugins" in flags)
        and not deal_from_row({"env_config": {"name": played}})
    ):
        played, flags = usual, {"gym_env": variables.GYM_ENV} | flags  # no game of ours, so an Env that they register
    game_class(played)
    layout = variables.layout(variables.gpus(variables.usual_gpus))
    flags |= variables.flags("VLLM_MAX_MODEL_LEN", "VLLM_DATA_PARALLEL_SIZE")
    if variables.VLLM_ENFORCE_EAGER is not None and not layout.cpu:
        flags["vllm_enforce_eager"] = variables.VLLM_ENFORCE_EAGER
    defaults = {
        "game": played,
        "tuner": "lora" if variables.VLLM_ENABLE_LORA else "full",
        "lora_rank": LORA_RANK,
        "evaluation": {"episodes": 0},
        "server": variables.usual_server,
        "swift": variables.flags("EXTERNAL_PLUGINS", "USE_HF"),
    }
    layers = from_variables("rollout", os.environ | taken), {"server": {"swift": flags}}
    recipe = resolve(Sources.of_launcher(defaults, *layers), offline=variables.DRY_RUN, layout=layout)
    nccl, log = Nccl.read().variables(default=not plays), variables.ROLLOUT_LOG
    serve(recipe, layout, dry_run=variables.DRY_RUN, log=log, plays=plays, spell=as_variable, variables=nccl)
