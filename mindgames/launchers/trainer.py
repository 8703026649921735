"""Trains with `swift rlhf`, beside rollout servers that other terminals run, or with vLLM on its own GPUs."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, PositiveFloat, PositiveInt

from mindgames.core import InputError
from mindgames.core.errors import AnyCase
from mindgames.datasets.files import first_games, is_jsonl, with_count
from mindgames.launchers.shared import (
    Context,
    Datasets,
    LauncherVariables,
    OutputDir,
    Plugins,
    Rewards,
    UseHf,
    in_checkout,
    say,
)
from mindgames.runs.names import Layer, as_keys, merge
from mindgames.runtime.environment import Listed, Port
from mindgames.swift.about import Nccl
from mindgames.swift.flags import listed
from mindgames.training import pipeline
from mindgames.training.display import Display
from mindgames.training.ms_swift.backend import SwiftBackend
from mindgames.training.ms_swift.flags import sampler_mode
from mindgames.training.recipe import Sources
from mindgames.training.variables import from_flags, from_services, from_variables, read_services


@dataclass(frozen=True)
class _Profile:
    """One script's defaults."""

    game: str = "hanabi"
    gpus: str = "0"
    port: int | None = None  # of a rollout server on this machine
    reporter: str = "tensorboard"
    is_split: bool = False  # half of the machine serves: the NCCL switches are off, and HUB_MODEL_ID is enough to push


_PROFILES = {"base": _Profile(), "server_wandb": _Profile(port=8001, reporter="wandb")}
DEFAULTS = {"groups_per_step": 1, "sampling": {"max_tokens": 8192}, "evaluation": {"episodes": 0}, "merge": False}
_SERVERS = "Lists that name the servers. Unset, they are `127.0.0.1` and 8000"


def profile_of(name: str) -> _Profile:
    """A game's name stands for its launcher of the 4+4 split."""
    return _PROFILES.get(name) or _Profile(name, "4,5,6,7", 8000, "wandb", is_split=True)


class TrainerVariables(LauncherVariables):
    DATASET: Datasets = []
    OUTPUT_DIR: OutputDir = None
    EXTERNAL_PLUGINS: Plugins = []
    REWARD_FUNCS: Rewards = []
    REWARD_MODEL: Rewards = []
    USE_HF: UseHf = True
    NUM_TRAIN_EPOCHS: PositiveFloat | None = Field(None, description="Passes over the dataset, if `MAX_STEPS` is unset")
    RUN_NAME: str = Field("", description="Unset, the `_wandb` scripts name the run `grpo-GAME`")
    NPROC_PER_NODE: PositiveInt | None = Field(None, description="The trainer's processes, one for each GPU")
    MASTER_PORT: Port | None = Field(None, description="The port on which those processes meet")
    USE_VLLM: bool = Field(True, description="`false` samples with transformers")
    VLLM_MODE: Annotated[Literal["server", "colocate"] | None, AnyCase] = Field(
        None, description="`server` if a server is named, and otherwise `colocate`"
    )
    VLLM_MAX_MODEL_LEN: Context = None
    VLLM_SERVER_HOST: Listed[str] = Field([], description=_SERVERS)
    VLLM_SERVER_PORT: Listed[Port] = Field([], description=_SERVERS)
    VLLM_SERVER_GROUP_PORT: Listed[Port] = Field(
        [], description="Each server's sync port. Unset, it is a free one, or 51216 and up on other machines"
    )
    VLLM_SERVER_TIMEOUT: PositiveInt | None = Field(
        None, description="Seconds to wait for the servers. Unset, it is 1800"
    )

    def devices(self, profile: _Profile) -> str:
        gpus = self.gpus(profile.gpus)
        if gpus and self.NPROC_PER_NODE not in (None, len(gpus)):
            raise InputError(
                f"NPROC_PER_NODE={self.NPROC_PER_NODE}, but CUDA_VISIBLE_DEVICES={','.join(gpus)} names {len(gpus)};"
                f" each process takes one GPU, so set NPROC_PER_NODE={len(gpus)}"
            )
        return str(len(gpus)) if gpus else f"cpu:{self.NPROC_PER_NODE or 1}"

    def sampler_flags(self, profile: _Profile, typed: Layer) -> dict[str, Any]:
        """One environment may serve both terminals, so the variables of another mode than this run's are not read."""
        hosts = {"vllm_server_host": self.VLLM_SERVER_HOST or ["127.0.0.1"]}
        chosen = {"use_vllm": self.USE_VLLM, "vllm_mode": self.VLLM_MODE}
        mode = sampler_mode({**chosen, **(hosts if self.VLLM_SERVER_HOST or profile.port else {}), **typed}, "colocate")
        addresses = hosts | {
            "vllm_server_port": self.VLLM_SERVER_PORT or profile.port,
            "vllm_server_group_port": self.VLLM_SERVER_GROUP_PORT,
            "vllm_server_timeout": self.VLLM_SERVER_TIMEOUT,
        }
        own = addresses if mode == "server" else {"vllm_max_model_len": self.VLLM_MAX_MODEL_LEN}
        given = {name: value for name, value in own.items() if value}
        return {"use_vllm": False} if mode == "transformers" else {"vllm_mode": mode} | given


def launch(name: str, words: Sequence[str]) -> None:
    profile = profile_of(name)
    variables, typed, keyed = TrainerVariables.read(), from_flags(words), from_variables("launcher")
    flags = typed["swift"]
    reporters = read_services(**{"REPORT_TO": listed(flags["report_to"])} if "report_to" in flags else {}).REPORT_TO
    reporters = reporters or [profile.reporter]
    first, *further = variables.DATASET or [in_checkout(f"data/{profile.game}.grpo.jsonl")]
    swift = variables.flags("REWARD_FUNCS", "EXTERNAL_PLUGINS", "USE_HF")
    swift |= variables.sampler_flags(profile, flags) | {"report_to": reporters} | variables.flags("REWARD_MODEL")
    if variables.NUM_TRAIN_EPOCHS and "steps" not in merge(keyed, as_keys(typed)):
        swift["num_train_epochs"] = variables.NUM_TRAIN_EPOCHS
    if "external_plugins" in flags:
        flags["external_plugins"] = variables.EXTERNAL_PLUGINS + listed(flags["external_plugins"])
    # Of the files that have a #count, only an environment's are read here.
    counted = (file for file, count in map(with_count, [first, *further]) if count and not first_games(Path(file)))
    if not (
        any(map(is_jsonl, [first, *further, *counted])) or (swift | flags).keys() & {"reward_funcs", "reward_model"}
    ):
        raise InputError(f"DATASET={first} is not a .jsonl file of games, so set REWARD_FUNCS for it")
    own = {"dataset": first, "further_datasets": further, "gpus": variables.devices(profile), "swift": swift}
    if "gym_env" in flags and not variables.DATASET:
        del own["dataset"]
    own["wandb"] = {"name": variables.RUN_NAME or (f"grpo-{profile.game}" if profile.port else None)}
    sources = Sources.of_launcher(DEFAULTS, own, keyed, from_services(reporters, pushes=profile.is_split), typed)
    passed_on = Nccl.read().variables(default=not profile.is_split)
    passed_on |= {"MASTER_PORT": str(variables.MASTER_PORT)} if variables.MASTER_PORT else {}
    out, dry_run = variables.OUTPUT_DIR or Path(f"output/qwen3-8b-{profile.game}-grpo"), variables.DRY_RUN
    run = pipeline.prepare(SwiftBackend, sources, out, Display(aside=True), offline=dry_run, launcher=passed_on)
    if run.recipe.evaluation.episodes and not (variables.USE_HF or Path(run.first_model).is_dir()):
        raise InputError("the evaluations load from Hugging Face alone; with USE_HF=0 set MODEL to a folder")
    if profile.is_split and not run.recipe.hub.repo and not dry_run:
        say("Nothing will be pushed to the Hub; HF_REPO_ID names a repository for that")
    pipeline.run(run, dry_run=dry_run)
