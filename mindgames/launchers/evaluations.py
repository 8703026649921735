"""The evaluation launchers in tools/rollout: their variables, as the arguments of `mindgames eval`."""

import os
import shlex
import sys
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, Field, field_validator

from mindgames.cli import main
from mindgames.core.errors import MindgamesError, validate
from mindgames.datasets.rows import deal_from_row
from mindgames.policies.openai_endpoint import OPENROUTER_URL
from mindgames.runtime.environment import load_env_file


class _Launcher(BaseModel):
    """The fields are the variables."""

    MODEL: str
    OUT_DIR: Path | None = None
    ENV_ID: str | None = None
    NUM_PLAYERS: int = Field(2, ge=2, le=5)
    EPISODES: int = Field(100, ge=1)
    WORKERS: int
    SEED: int = Field(0, ge=0)
    TEMPERATURE: float
    TOP_P: float
    TOP_K: int | None = None
    MAX_TOKENS: int | None = Field(None, ge=1)
    EXTRA_BODY: str | None = None
    SYSTEM_PROMPT: str | None = None
    SUMMARIZE: bool = True
    DRY_RUN: bool = False

    @field_validator("TOP_K", "MAX_TOKENS", mode="before")
    @classmethod
    def _not_sent(cls, value: Any) -> Any:
        return None if str(value).lower() in ("none", "null") else value

    def flags(self) -> dict[str, Any]:
        deal_from_row({"env_config": {"name": "hanabi_env", "env_id": self.ENV_ID}})  # refuses another game's id
        return {
            "policy": f"openai:{self.MODEL}",
            "set": f"players={self.NUM_PLAYERS}",
            "episodes": self.EPISODES,
            "workers": self.WORKERS,
            "seed": self.SEED,
            "temperature": self.TEMPERATURE,
            "top-p": self.TOP_P,
            "top-k": self.TOP_K,
            "max-tokens": self.MAX_TOKENS,
            "extra-body": self.EXTRA_BODY,
            "system-prompt": self.SYSTEM_PROMPT,
            "no-baselines": not self.SUMMARIZE,
            "dry-run": self.DRY_RUN,
        }


class _Api(_Launcher):
    MODEL: str = "qwen/qwen3-235b-a22b-thinking-2507"
    WORKERS: int = 50
    TEMPERATURE: float = 0.2
    TOP_P: float = 1.0
    OUT_ROOT: Path = Path("outputs/hanabi_qwen3_235b_thinking_parallel")
    OPENAI_BASE_URL: str = OPENROUTER_URL

    def flags(self) -> dict[str, Any]:
        os.environ["OPENAI_BASE_URL"] = self.OPENAI_BASE_URL  # not a flag, because a URL can hold a password
        return super().flags() | {"out": self.OUT_DIR or self.OUT_ROOT}


class _Vllm(_Launcher):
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
            "max-model-len": self.MAX_MODEL_LEN,
            "max-num-seqs": self.MAX_NUM_SEQS,
            "reasoning-parser": self.REASONING_PARSER,
        }
        return super().flags() | {
            "out": self.OUT_DIR or self.RUN_DIR,
            "no-thinking": self.DISABLE_THINKING,
            "serve": True,
            "host": self.BIND_HOST or self.HOST,
            "port": self.PORT,
            "vllm-log": self.VLLM_LOG,
            "vllm-flags": shlex.join(_words(server)),
        }


def _words(flags: dict[str, Any]) -> list[str]:
    given = {name: value for name, value in flags.items() if value is not None and value is not False}
    return [word for name, value in given.items() for word in [f"--{name}", *([] if value is True else [str(value)])]]


def arguments(launcher: str) -> list[str]:
    """An empty variable counts as unset."""
    kind: type[_Launcher] = _Api if launcher == "api" else _Vllm
    values = {name: value for name in kind.model_fields if (value := os.environ.get(name, "").strip())}
    return ["eval", "hanabi", *_words(validate(kind, values, "environment").flags())]


if __name__ == "__main__":
    try:
        load_env_file()
        sys.argv[1:2] = arguments(sys.argv[1])
    except MindgamesError as error:
        sys.exit(f"error: {error}")
    if "--dry-run" in sys.argv:
        print(f"Would run: mindgames {shlex.join(sys.argv[1:])}")
    main()
