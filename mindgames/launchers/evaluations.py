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


def _set_by(*variables: str, default: Any = None, **more: Any) -> Any:
    return Field(default, validation_alias=AliasChoices(*variables), **more)


class _Flags(Variables):
    """Each field that is not excluded is a flag. The variable of its name sets it, unless `_set_by` names others."""

    model_config = SettingsConfigDict(alias_generator=str.upper)

    def words(self, **more: Any) -> list[str]:
        flags = {f"--{name.replace('_', '-')}": value for name, value in (self.model_dump() | more).items()}
        flags = {flag: value for flag, value in flags.items() if value is not None and value is not False}
        return [word for flag, value in flags.items() for word in ([flag] if value is True else [flag, str(value)])]


class _Evaluation(_Flags):
    seed: int = Field(0, ge=0)
    temperature: float = 0.6
    top_p: float = 0.95
    dry_run: bool = False


class _Hanabi(_Evaluation):
    model: str
    env_id: str | None = Field(None, exclude=True)
    num_players: int = Field(2, ge=2, le=5, exclude=True)
    summarize: bool = Field(True, exclude=True)
    episodes: PositiveInt = 100
    top_k: Annotated[int | None, _OrNone] = None
    max_tokens: Annotated[PositiveInt | None, _OrNone] = None
    extra_body: str | None = None
    system_prompt: str | None = None

    def words(self, **more: Any) -> list[str]:
        deal_from_row({"env_config": {"name": "hanabi_env", "env_id": self.env_id}})  # refuses another game's id
        table = ["--policy", f"openai:{self.model}", "--set", f"players={self.num_players}"]
        return ["hanabi", *table, *super().words(no_baselines=not self.summarize, **more)]


class _Api(_Hanabi):
    model: str = Field("qwen/qwen3-235b-a22b-thinking-2507", exclude=True)
    out: Path = _set_by("OUT_DIR", "OUT_ROOT", default=Path("outputs/hanabi_qwen3_235b_thinking_parallel"))
    workers: int = 50
    temperature: float = 0.2
    top_p: float = 1.0
    openai_base_url: str = Field(OPENROUTER_URL, exclude=True)

    def words(self, **more: Any) -> list[str]:
        os.environ["OPENAI_BASE_URL"] = self.openai_base_url  # not a flag, because a URL can hold a password
        return super().words(**more)


class _HanabiServer(_Flags):
    cuda_visible_devices: str = Field("0", exclude=True)
    tensor_parallel_size: PositiveInt | None = _set_by("TP")
    data_parallel_size: PositiveInt = _set_by("DP", default=1)
    dtype: Literal["auto", "bfloat16", "float16", "half", "float32", "float"] | None = None
    gpu_memory_utilization: _Share = _set_by("GPU_MEM_UTIL", default=0.9)
    max_model_len: PositiveInt = 8192
    max_num_seqs: PositiveInt = 32
    reasoning_parser: str | None = None


class _Vllm(_Hanabi):
    model: str = Field("Qwen/Qwen3-8B", exclude=True)
    out: Path = _set_by("OUT_DIR", "RUN_DIR", default=Path("outputs/hanabi_vllm"))
    workers: int = 8
    top_k: Annotated[int | None, _OrNone] = 20
    no_thinking: bool = _set_by("DISABLE_THINKING", default=True)
    host: str | None = _set_by("BIND_HOST", "HOST")
    port: int | None = None
    vllm_log: Path | None = None

    def words(self, **more: Any) -> list[str]:
        server = _HanabiServer.read()
        gpus = len(server.cuda_visible_devices.strip(",").split(","))
        flags = server.words(tensor_parallel_size=server.tensor_parallel_size or gpus // server.data_parallel_size or 1)
        return super().words(serve=True, vllm_flags=shlex.join(flags), **more)


class _TetrisServer(_Flags):
    tp: PositiveInt = Field(1, exclude=True)
    tensor_parallel_size: PositiveInt | None = None
    gpu_mem_util: _Share = Field(0.9, exclude=True)
    gpu_memory_utilization: _Share | None = None
    max_model_len: PositiveInt = 32768
    reasoning_parser: Annotated[str | None, _OrNone] = "qwen3"


class _Tetris(_Evaluation):
    """The defaults are those of NeMo Gym's published Qwen3-4B run."""

    model: str = Field("Qwen/Qwen3-4B", exclude=True)
    model_name: str | None = Field(None, exclude=True)
    out: Path = _set_by("OUT_DIR", default=Path("outputs/tetris_qwen3_4b_eval"))
    dataset: Path | None = None
    episodes: PositiveInt = _set_by("PROMPTS", default=200)
    repeats: PositiveInt = 16
    workers: PositiveInt = 128
    max_tokens: PositiveInt = 4096
    restarts: int = _set_by("MAX_RESTARTS", default=20, ge=0)
    port: int | None = None
    vllm_flags: str = ""

    def words(self, **more: Any) -> list[str]:
        server = _TetrisServer.read()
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


_LAUNCHERS: dict[str, type[_Evaluation]] = {"api": _Api, "vllm": _Vllm, "tetris": _Tetris}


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

    out = _Tetris.read().out
    print(f"Wrote {write_reward_analysis(out)}\nWrote {write_report([out], out / 'report')}")
