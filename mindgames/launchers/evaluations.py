"""The evaluation launchers in tools/rollout: defaults for `mindgames eval`, and the variables that change them."""

import os
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AliasChoices, BeforeValidator, Field, PositiveInt
from pydantic_settings import SettingsConfigDict

from mindgames.cli import main
from mindgames.core import InputError
from mindgames.datasets.rows import deal_from_row
from mindgames.policies.openai_endpoint import OPENROUTER_URL
from mindgames.runtime.environment import Variables, load_env_file

_OrNone = BeforeValidator(lambda value: None if str(value).lower() in ("none", "null") else value)
_Share = Annotated[float, Field(gt=0, le=1)]
# The meanings that several variables have. docs/settings.md gives such variables one entry.
_SAMPLING = "How the model is sampled"
_LIMIT = "Limits on sampling. `none` sends no limit"
_FOLDER = "The evaluation's folder"
_WORKERS = "The episodes in play at once"
_ADDRESS = "Where vLLM listens. Unset, it takes a free port on loopback"
_CONTEXT = "vLLM's context"
_TWO_MODELS = "The model, under two names"
_TWO_SIZES = "The GPUs that serve, under two names"
_TWO_SHARES = "vLLM's share of memory, under two names"


def _set_by(*variables: str, default: Any = None, **more: Any) -> Any:
    return Field(default, validation_alias=AliasChoices(*variables), **more)


class _Flags(Variables):
    """Each field that is not excluded is a flag. The variable of its name sets it, unless `_set_by` names others."""

    model_config = SettingsConfigDict(alias_generator=str.upper)

    def words(self, **more: Any) -> list[str]:
        flags = {f"--{name.replace('_', '-')}": value for name, value in (self.model_dump() | more).items()}
        flags = {flag: value for flag, value in flags.items() if value is not None and value is not False}
        return [word for flag, value in flags.items() for word in ([flag] if value is True else [flag, str(value)])]


class EvaluationVariables(_Flags):
    seed: int = Field(0, ge=0, description="The first deal's seed")
    temperature: float = Field(0.6, description=_SAMPLING)
    top_p: float = Field(0.95, description=_SAMPLING)
    dry_run: bool = Field(False, description="Print the commands and start nothing")


class HanabiVariables(EvaluationVariables):
    model: str = Field(description="The model to evaluate")
    env_id: str | None = Field(
        None, exclude=True, description="Any `Hanabi-v0` or `HanabiStandard-v0` id. All get the standard rules"
    )
    num_players: int = Field(2, ge=2, le=5, exclude=True, description="The number of players")
    summarize: bool = Field(True, exclude=True, description="Play the baselines too")
    episodes: PositiveInt = Field(100, description="The number of games")
    top_k: Annotated[int | None, _OrNone] = Field(None, description=_LIMIT)
    max_tokens: Annotated[PositiveInt | None, _OrNone] = Field(None, description=_LIMIT)
    extra_body: str | None = Field(None, description="Further fields of each request, as JSON")
    system_prompt: str | None = Field(None, description="A system prompt for every seat")

    def words(self, **more: Any) -> list[str]:
        deal_from_row({"env_config": {"name": "hanabi_env", "env_id": self.env_id}})  # refuses another game's id
        table = ["--policy", f"openai:{self.model}", "--set", f"players={self.num_players}"]
        return ["hanabi", *table, *super().words(no_baselines=not self.summarize, **more)]


class HanabiApiVariables(HanabiVariables):
    model: str = Field("qwen/qwen3-235b-a22b-thinking-2507", exclude=True)
    out: Path = _set_by(
        "OUT_DIR", "OUT_ROOT", default=Path("outputs/hanabi_qwen3_235b_thinking_parallel"), description=_FOLDER
    )
    workers: int = Field(50, description=_WORKERS)
    temperature: float = 0.2
    top_p: float = 1.0
    openai_base_url: str = Field(OPENROUTER_URL, exclude=True, description="The API's address")

    def words(self, **more: Any) -> list[str]:
        os.environ["OPENAI_BASE_URL"] = self.openai_base_url  # not a flag, because a URL can hold a password
        return super().words(**more)


class HanabiServerVariables(_Flags):
    cuda_visible_devices: str = Field("0", exclude=True, description="The GPUs that serve")
    tensor_parallel_size: PositiveInt | None = _set_by(
        "TP", description="The GPUs for each copy. Unset, the copies share out all GPUs"
    )
    data_parallel_size: PositiveInt = _set_by("DP", default=1, description="The number of copies")
    dtype: Literal["auto", "bfloat16", "float16", "half", "float32", "float"] | None = Field(
        None, description="The weights' type, in place of the model's own"
    )
    gpu_memory_utilization: _Share = _set_by(
        "GPU_MEM_UTIL", default=0.9, description="vLLM's share of each GPU's memory"
    )
    max_model_len: PositiveInt = Field(8192, description=_CONTEXT)
    max_num_seqs: PositiveInt = Field(32, description="The replies that each copy writes at once")
    reasoning_parser: str | None = Field(None, description="vLLM's reasoning parser")


class HanabiVllmVariables(HanabiVariables):
    model: str = Field("Qwen/Qwen3-8B", exclude=True)
    out: Path = _set_by("OUT_DIR", "RUN_DIR", default=Path("outputs/hanabi_vllm"), description=_FOLDER)
    workers: int = Field(8, description=_WORKERS)
    top_k: Annotated[int | None, _OrNone] = 20
    no_thinking: bool = _set_by("DISABLE_THINKING", default=True, description="Turn the model's thinking off")
    host: str | None = _set_by("BIND_HOST", "HOST", description=_ADDRESS)
    port: int | None = Field(None, description=_ADDRESS)
    vllm_log: Path | None = Field(None, description="The log file, in place of the folder's `vllm.log`")

    def words(self, **more: Any) -> list[str]:
        server = HanabiServerVariables.read()
        gpus = len(server.cuda_visible_devices.strip(",").split(","))
        flags = server.words(tensor_parallel_size=server.tensor_parallel_size or gpus // server.data_parallel_size or 1)
        return super().words(serve=True, vllm_flags=shlex.join(flags), **more)


class TetrisServerVariables(_Flags):
    tp: PositiveInt = Field(1, exclude=True, description=_TWO_SIZES)
    tensor_parallel_size: PositiveInt | None = Field(None, description=_TWO_SIZES)
    gpu_mem_util: _Share = Field(0.9, exclude=True, description=_TWO_SHARES)
    gpu_memory_utilization: _Share | None = Field(None, description=_TWO_SHARES)
    max_model_len: PositiveInt = Field(32768, description=_CONTEXT)
    reasoning_parser: Annotated[str | None, _OrNone] = Field(
        "qwen3", description="Set `none` for a model that does not think"
    )


class TetrisVariables(EvaluationVariables):
    """The defaults are those of NeMo Gym's published Qwen3-4B run."""

    model: str = Field("Qwen/Qwen3-4B", exclude=True, description=_TWO_MODELS)
    model_name: str | None = Field(None, exclude=True, description=_TWO_MODELS)
    out: Path = _set_by("OUT_DIR", default=Path("outputs/tetris_qwen3_4b_eval"), description=_FOLDER)
    dataset: Path | None = Field(None, description="Rows to play in place of 4x4 boards with box type 3")
    episodes: PositiveInt = _set_by("PROMPTS", default=200, description="The number of deals")
    repeats: PositiveInt = Field(16, description="The episodes of each deal")
    workers: PositiveInt = Field(128, description=_WORKERS)
    max_tokens: PositiveInt = Field(4096, description="The longest reply")
    restarts: int = _set_by("MAX_RESTARTS", default=20, ge=0, description="How often a crashed server is restarted")
    port: int | None = Field(None, description=_ADDRESS)
    vllm_flags: str = Field("", description="Further flags of `vllm serve`")

    def words(self, **more: Any) -> list[str]:
        server = TetrisServerVariables.read()
        flags = server.words(
            tensor_parallel_size=_either(server, "tp", "tensor_parallel_size"),
            gpu_memory_utilization=_either(server, "gpu_mem_util", "gpu_memory_utilization"),
            enable_auto_tool_choice=True,
            tool_call_parser="hermes",
        )
        policy = f"openai:{_either(self, 'model', 'model_name')}"
        more["vllm_flags"] = f"{shlex.join(flags)} {self.vllm_flags}".strip()
        more["export_rollouts"] = self.out / "rollouts.jsonl"
        # The published run's server ignored each row's size and pieces, so these are the games that it played.
        board = [] if self.dataset else ["--set", "dim_board=4x4", "--set", "box_type=3"]
        return ["tetris", "--tools", "--serve", *board, "--policy", policy, *super().words(**more)]


def _either(flags: _Flags, ours: str, nemo_gyms: str) -> Any:
    """A setting that has two names."""
    value, other = getattr(flags, ours), getattr(flags, nemo_gyms)
    if ours in flags.model_fields_set and other not in (None, value):
        raise InputError(f"{ours.upper()}={value} and {nemo_gyms.upper()}={other} are one setting; unset one of them")
    return other or value


_LAUNCHERS: dict[str, type[EvaluationVariables]] = {
    "api": HanabiApiVariables,
    "vllm": HanabiVllmVariables,
    "tetris": TetrisVariables,
}


def arguments(launcher: str, words: Sequence[str] = ()) -> list[str]:
    """Sampling settings that neither a variable nor an argument asks for are optional: an endpoint may refuse them."""
    flags = _LAUNCHERS[launcher].read()
    typed = (word.partition("=")[0].removeprefix("--").replace("-", "_") for word in words)
    asked = {name.removeprefix("no_") for name in (*flags.model_fields_set, *typed)}
    names = ("temperature", "top_p", "top_k", "thinking") if launcher == "vllm" else ("temperature", "top_p")
    optional = [f"--optional={name}" for name in names if name not in asked]
    return ["eval", *flags.words(), *optional, *words]


def launch(launcher: str, words: Sequence[str]) -> None:
    if launcher == "tetris" and any(word.partition("=")[0] == "--out" for word in words):
        raise InputError("set OUT_DIR instead of --out")
    load_env_file()
    command = arguments(launcher, words)
    if "--dry-run" in command:
        print(f"Would run: mindgames {shlex.join(command)}")
    try:
        main(command)
    except SystemExit as ended:
        if ended.code or launcher != "tetris" or {"--dry-run", "--help"} & set(command):
            raise
    from mindgames.reports.document import write_report
    from mindgames.reports.rollouts import write_reward_analysis

    out = TetrisVariables.read().out
    print(f"Wrote {write_reward_analysis(out)}\nWrote {write_report([out], out / 'report')}")
