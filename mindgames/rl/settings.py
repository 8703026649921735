"""The trainer's settings that ms-swift has no flag for. They travel as `MINDGAMES_*` variables."""

import json
from pathlib import Path

from pydantic import Field
from pydantic_settings import BaseSettings, SettingsConfigDict, SettingsError

from mindgames.core.errors import InputError, Settings, validate
from mindgames.rl.credit import Credit
from mindgames.rl.curriculum import Curriculum

CHECKPOINT_MARKER = "mindgames_state.json"  # written last, so a checkpoint that has it is whole
CHECKPOINT_VERSION = 1
_PREFIX = "MINDGAMES_"


class TrainerSettings(Settings):
    credit: Credit = Field("episode", description="`episode`: one advantage a game; `turn`: return-to-go per seat")
    discount: float = Field(0.95, gt=0, le=1, description="For `turn` credit: the factor for each later own turn")
    token_budget: int = Field(8192, ge=1, description="The most tokens in a micro-batch; a longer turn goes alone")
    overlap: bool = Field(False, description="Server mode: play the next batch while training on this one")
    correct_sampler: bool | None = Field(
        None,
        exclude_if=lambda value: value is None,
        description="Weigh each token by the trainer's probability over vLLM's; unset, it is on",
    )
    max_logprob_gap: float = Field(0.1, gt=0, description="Stop when the sampler/trainer gap stays above this")
    curriculum: Curriculum | None = Field(None, description="Levels to move through")
    eval_every: int = Field(0, ge=0, description="Steps between held-out evaluations; 0 for none")
    eval_episodes: int = Field(64, ge=1, description="Held-out deals in each of those evaluations")
    sample_episodes: int = Field(2, ge=0, description="Episodes of each step that are kept for the viewer and W&B")
    run_dir: Path | None = Field(None, description="Where metrics and rollouts go; ms-swift's output folder if unset")

    def environment(self) -> dict[str, str]:
        """The variables that give a trainer process these settings."""
        values = self.model_dump(mode="json", exclude_defaults=True, exclude_none=True)
        return {_PREFIX + key.upper(): v if isinstance(v, str) else json.dumps(v) for key, v in values.items()}


class _FromEnvironment(BaseSettings, TrainerSettings):
    model_config = SettingsConfigDict(env_prefix=_PREFIX, env_ignore_empty=True)


def settings_from_environment() -> TrainerSettings:
    where = f"{_PREFIX}* variables"
    try:
        return TrainerSettings(**validate(_FromEnvironment, {}, where).model_dump())
    except SettingsError as error:
        raise InputError(f"{where}: {error}; write it as JSON") from None
