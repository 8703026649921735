"""tools/rollout/run_tetris_qwen3_4b_eval.sh: its variables, as a run of `mindgames eval` and then the analysis."""

import os
import shlex
import sys
from pathlib import Path

from pydantic import BaseModel, Field

from mindgames.cli import main
from mindgames.core.errors import InputError, MindgamesError, validate
from mindgames.runtime.environment import load_env_file


class Profile(BaseModel):
    """The fields are the variables. The defaults are those of NeMo Gym's published Qwen3-4B run."""

    MODEL: str = "Qwen/Qwen3-4B"
    OUT_DIR: Path = Path("outputs/tetris_qwen3_4b_eval")
    DATASET: Path | None = None
    PROMPTS: int = Field(200, ge=1)
    REPEATS: int = Field(16, ge=1)
    WORKERS: int = Field(128, ge=1)
    SEED: int = Field(0, ge=0)
    TEMPERATURE: float = 0.6
    TOP_P: float = 0.95
    MAX_TOKENS: int = Field(4096, ge=1)
    MAX_RESTARTS: int = Field(20, ge=0)
    PORT: int | None = None
    TP: int = Field(1, ge=1)
    GPU_MEM_UTIL: float = Field(0.9, gt=0, le=1)
    MAX_MODEL_LEN: int = Field(32768, ge=1)
    REASONING_PARSER: str = "qwen3"
    VLLM_FLAGS: str = ""
    DRY_RUN: bool = False

    def server_flags(self) -> str:
        flags = (
            f"--enable-auto-tool-choice --tool-call-parser hermes --tensor-parallel-size {self.TP}"
            f" --gpu-memory-utilization {self.GPU_MEM_UTIL} --max-model-len {self.MAX_MODEL_LEN}"
        )
        if self.REASONING_PARSER.lower() != "none":
            flags += f" --reasoning-parser {shlex.quote(self.REASONING_PARSER)}"
        return f"{flags} {self.VLLM_FLAGS}".strip()

    def arguments(self) -> list[str]:
        flags = {
            "policy": f"openai:{self.MODEL}",
            "out": self.OUT_DIR,
            "dataset": self.DATASET,
            "episodes": self.PROMPTS,
            "repeats": self.REPEATS,
            "workers": self.WORKERS,
            "seed": self.SEED,
            "temperature": self.TEMPERATURE,
            "top-p": self.TOP_P,
            "max-tokens": self.MAX_TOKENS,
            "export-rollouts": self.OUT_DIR / "rollouts.jsonl",
            "restarts": self.MAX_RESTARTS,
            "port": self.PORT,
            "vllm-flags": self.server_flags(),
        }
        words = [word for name, value in flags.items() if value is not None for word in (f"--{name}", str(value))]
        # The published run's server ignored each row's size and pieces, so these are the games that it played.
        board = [] if self.DATASET else ["--set", "dim_board=4x4", "--set", "box_type=3"]
        return ["eval", "tetris", "--tools", "--serve", *board, *words]


def run(further: list[str]) -> None:
    if any(word.partition("=")[0] == "--out" for word in further):
        raise InputError("set OUT_DIR instead of --out")
    load_env_file()
    values = {name: value for name in Profile.model_fields if (value := os.environ.get(name, "").strip())}
    profile = validate(Profile, values, "environment")
    sys.argv[1:] = [*profile.arguments(), *further, *(["--dry-run"] if profile.DRY_RUN else [])]
    if "--dry-run" in sys.argv:
        print(f"Would run: mindgames {shlex.join(sys.argv[1:])}")
    try:
        main()
    except SystemExit as ended:
        if ended.code or {"--dry-run", "--help"} & set(sys.argv):
            raise
    from mindgames.reports.document import write_report
    from mindgames.reports.rollouts import write_reward_analysis

    print(f"Wrote {write_reward_analysis(profile.OUT_DIR)}")
    print(f"Wrote {write_report([profile.OUT_DIR], profile.OUT_DIR / 'report')}")


if __name__ == "__main__":
    try:
        run(sys.argv[1:])
    except (MindgamesError, OSError) as error:
        sys.exit(f"error: {error}")
