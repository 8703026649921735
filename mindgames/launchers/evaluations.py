"""The evaluation launchers in tools/rollout: their variables, as the arguments of `mindgames eval`."""

import os
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

from pydantic import Field, field_validator

from mindgames.cli import main
from mindgames.core import InputError
from mindgames.datasets.rows import deal_from_row
from mindgames.policies.openai_endpoint import OPENROUTER_URL
from mindgames.runtime.environment import Variables, load_env_file


class _Evaluation(Variables):
    MODEL: str
    SEED: int = Field(0, ge=0)
    DRY_RUN: bool = False

    def named(self, *names: str) -> dict[str, Any]:
        """The variables that set the flags of their own names."""
        return {name: getattr(self, name.upper().replace("-", "_")) for name in names}


class _Hanabi(_Evaluation):
    OUT_DIR: Path | None = None
    ENV_ID: str | None = None
    NUM_PLAYERS: int = Field(2, ge=2, le=5)
    EPISODES: int = Field(100, ge=1)
    TOP_K: int | None = None
    MAX_TOKENS: int | None = Field(None, ge=1)
    EXTRA_BODY: str | None = None
    SYSTEM_PROMPT: str | None = None
    SUMMARIZE: bool = True

    @field_validator("TOP_K", "MAX_TOKENS", mode="before")
    @classmethod
    def _not_sent(cls, value: Any) -> Any:
        return None if str(value).lower() in ("none", "null") else value

    def flags(self) -> dict[str, Any]:
        deal_from_row({"env_config": {"name": "hanabi_env", "env_id": self.ENV_ID}})  # refuses another game's id
        return {
            "policy": f"openai:{self.MODEL}",
            "set": f"players={self.NUM_PLAYERS}",
            **self.named("episodes", "workers", "seed", "temperature", "top-p", "top-k", "max-tokens"),
            **self.named("extra-body", "system-prompt"),
            "no-baselines": not self.SUMMARIZE,
            "dry-run": self.DRY_RUN,
        }


class _Api(_Hanabi):
    MODEL: str = "qwen/qwen3-235b-a22b-thinking-2507"
    WORKERS: int = 50
    TEMPERATURE: float = 0.2
    TOP_P: float = 1.0
    OUT_ROOT: Path = Path("outputs/hanabi_qwen3_235b_thinking_parallel")
    OPENAI_BASE_URL: str = OPENROUTER_URL

    def flags(self) -> dict[str, Any]:
        os.environ["OPENAI_BASE_URL"] = self.OPENAI_BASE_URL  # not a flag, because a URL can hold a password
        return super().flags() | {"out": self.OUT_DIR or self.OUT_ROOT}


class _Vllm(_Hanabi):
    MODEL: str = "Qwen/Qwen3-8B"
    WORKERS: int = 8
    TEMPERATURE: float = 0.6
    TOP_P: float = 0.95
    TOP_K: int | None = 20
    DISABLE_THINKING: bool = True
    RUN_DIR: Path = Path("outputs/hanabi_vllm")
    HOST: str | None = None
    BIND_HOST: str | None = None
    PORT: int | None = None
    CUDA_VISIBLE_DEVICES: str = "0"
    TP: int | None = Field(None, ge=1)
    DP: int = Field(1, ge=1)
    DTYPE: Literal["auto", "bfloat16", "float16", "half", "float32", "float"] | None = None
    GPU_MEM_UTIL: float = Field(0.9, gt=0, le=1)
    MAX_MODEL_LEN: int = Field(8192, ge=1)
    MAX_NUM_SEQS: int = Field(32, ge=1)
    REASONING_PARSER: str | None = None
    VLLM_LOG: Path | None = None

    def flags(self) -> dict[str, Any]:
        gpus = len(self.CUDA_VISIBLE_DEVICES.strip(",").split(","))
        server = {
            "tensor-parallel-size": self.TP or max(gpus // self.DP, 1),
            "data-parallel-size": self.DP,
            "dtype": self.DTYPE,
            "gpu-memory-utilization": self.GPU_MEM_UTIL,
            **self.named("max-model-len", "max-num-seqs", "reasoning-parser"),
        }
        return super().flags() | {
            "out": self.OUT_DIR or self.RUN_DIR,
            "no-thinking": self.DISABLE_THINKING,
            "serve": True,
            "host": self.BIND_HOST or self.HOST,
            **self.named("port", "vllm-log"),
            "vllm-flags": shlex.join(_words(server)),
        }


class _Tetris(_Evaluation):
    """The defaults are those of NeMo Gym's published Qwen3-4B run."""

    MODEL: str = "Qwen/Qwen3-4B"
    MODEL_NAME: str | None = None
    OUT_DIR: Path = Path("outputs/tetris_qwen3_4b_eval")
    DATASET: Path | None = None
    PROMPTS: int = Field(200, ge=1)
    REPEATS: int = Field(16, ge=1)
    WORKERS: int = Field(128, ge=1)
    TEMPERATURE: float = 0.6
    TOP_P: float = 0.95
    MAX_TOKENS: int = Field(4096, ge=1)
    MAX_RESTARTS: int = Field(20, ge=0)
    PORT: int | None = None
    TP: int = Field(1, ge=1)
    TENSOR_PARALLEL_SIZE: int | None = Field(None, ge=1)
    GPU_MEM_UTIL: float = Field(0.9, gt=0, le=1)
    GPU_MEMORY_UTILIZATION: float | None = Field(None, gt=0, le=1)
    MAX_MODEL_LEN: int = Field(32768, ge=1)
    REASONING_PARSER: str = "qwen3"
    VLLM_FLAGS: str = ""

    def either(self, ours: str, nemo_gyms: str) -> Any:
        """A setting that has two names."""
        value, other = getattr(self, ours), getattr(self, nemo_gyms)
        if ours in self.model_fields_set and other not in (None, value):
            raise InputError(f"{ours}={value} and {nemo_gyms}={other} are one setting; unset one of them")
        return other or value

    def arguments(self) -> list[str]:
        server = {
            "enable-auto-tool-choice": True,
            "tool-call-parser": "hermes",
            "tensor-parallel-size": self.either("TP", "TENSOR_PARALLEL_SIZE"),
            "gpu-memory-utilization": self.either("GPU_MEM_UTIL", "GPU_MEMORY_UTILIZATION"),
            "max-model-len": self.MAX_MODEL_LEN,
            "reasoning-parser": self.REASONING_PARSER.lower() != "none" and self.REASONING_PARSER,
        }
        flags = {
            "policy": f"openai:{self.either('MODEL', 'MODEL_NAME')}",
            "out": self.OUT_DIR,
            "dataset": self.DATASET,
            "episodes": self.PROMPTS,
            **self.named("repeats", "workers", "seed", "temperature", "top-p", "max-tokens"),
            "export-rollouts": self.OUT_DIR / "rollouts.jsonl",
            "restarts": self.MAX_RESTARTS,
            "port": self.PORT,
            "vllm-flags": f"{shlex.join(_words(server))} {self.VLLM_FLAGS}".strip(),
            "dry-run": self.DRY_RUN,
        }
        # The published run's server ignored each row's size and pieces, so these are the games that it played.
        board = [] if self.DATASET else ["--set", "dim_board=4x4", "--set", "box_type=3"]
        return ["eval", "tetris", "--tools", "--serve", *board, *_words(flags)]


def _words(flags: dict[str, Any]) -> list[str]:
    given = {name: value for name, value in flags.items() if value is not None and value is not False}
    return [word for name, value in given.items() for word in [f"--{name}", *([] if value is True else [str(value)])]]


def arguments(launcher: str) -> list[str]:
    if launcher == "tetris":
        return _Tetris.read().arguments()
    return ["eval", "hanabi", *_words((_Api if launcher == "api" else _Vllm).read().flags())]


def _defaults(launcher: str, words: Sequence[str]) -> list[str]:
    """Marks the sampling settings that neither a variable nor an argument asks for, which an endpoint may refuse."""
    kind: type[_Evaluation] = _Api if launcher == "api" else _Vllm if launcher == "vllm" else _Tetris
    asked = {name.lower().removeprefix("disable_") for name in kind.read().model_fields_set}
    asked |= {word.partition("=")[0].removeprefix("--").removeprefix("no-").replace("-", "_") for word in words}
    names = ("temperature", "top_p", "top_k", "thinking") if kind is _Vllm else ("temperature", "top_p")
    return [f"--optional={name}" for name in names if name not in asked]


def launch(launcher: str, words: Sequence[str]) -> None:
    if launcher == "tetris" and any(word.partition("=")[0] == "--out" for word in words):
        raise InputError("set OUT_DIR instead of --out")
    load_env_file()
    sys.argv[1:] = [*arguments(launcher), *_defaults(launcher, words), *words]
    if "--dry-run" in sys.argv:
        print(f"Would run: mindgames {shlex.join(sys.argv[1:])}")
    try:
        main()
    except SystemExit as ended:
        if ended.code or launcher != "tetris" or {"--dry-run", "--help"} & set(sys.argv):
            raise
    from mindgames.reports.document import write_report
    from mindgames.reports.rollouts import write_reward_analysis

    out = _Tetris.read().OUT_DIR
    print(f"Wrote {write_reward_analysis(out)}\nWrote {write_report([out], out / 'report')}")
