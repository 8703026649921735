"""What a recipe tells the learner. In a trainer's process each key is a `MINDGAMES_*` variable."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field
from pydantic_settings import SettingsConfigDict

from mindgames.core.deal import POOL_SEAT, Deal
from mindgames.core.errors import Settings
from mindgames.games.libraries.exploitability import MAX_SAMPLES
from mindgames.rl.api_seat import Api
from mindgames.rl.credit import Credit
from mindgames.rl.curriculum import Curriculum
from mindgames.rl.pool import Pool
from mindgames.runtime.environment import Variables

PREFIX = "MINDGAMES_"


def _samples(value: Any) -> Any:
    return {"true": 64, "false": 0}.get(str(value).strip().lower(), value)


class TrainerSettings(Settings):
    credit: Credit = Field("episode", description="`episode`: one advantage a game; `turn`: return-to-go per seat")
    discount: float = Field(0.95, gt=0, le=1, description="For `turn` credit: the factor for each later own turn")
    token_budget: int = Field(8192, ge=1, description="The most tokens in a micro-batch; a longer turn goes alone")
    spare_memory: float = Field(
        0.7,
        ge=0,
        le=1,
        exclude_if=lambda share: share == 0.7,
        description="The share of free memory that spares layers from gradient checkpointing",
    )
    overlap: bool | None = Field(
        None,
        exclude_if=lambda value: value is None,
        description="Play the next batch while training on this one; unset, it is on with a server",
    )
    correct_sampler: bool | None = Field(
        None,
        exclude_if=lambda value: value is None,
        description="Weigh each token by the trainer's probability over vLLM's; unset, it is on",
    )
    max_logprob_gap: float = Field(0.1, gt=0, description="Stop when the sampler/trainer gap stays above this")
    curriculum: Curriculum | None = Field(None, description="Levels to move through")
    eval_every: int = Field(0, ge=0, description="Steps between held-out evaluations; 0 for none")
    eval_episodes: int = Field(
        64, ge=1, le=1_000_000, description="The most held-out deals in each of those evaluations"
    )
    exploitability: Annotated[int, BeforeValidator(_samples)] = Field(
        0,
        ge=0,
        le=MAX_SAMPLES,
        exclude_if=lambda samples: not samples,
        description="Measure it with each held-out evaluation, by so many replies at each state; `true` is 64",
    )
    sample_episodes: int = Field(2, ge=0, description="Episodes of each step that are kept for the viewer and W&B")
    run_dir: Path | None = Field(None, description="Where metrics and rollouts go; ms-swift's output folder if unset")


class TableSettings(Settings):
    """Who else plays. A key that is not used is not stored, so a recipe without them reads as it always has."""

    pool: Pool = Field(Pool(), exclude_if=lambda pool: not pool.members)
    rotate_seats: bool | None = Field(
        None,
        exclude_if=lambda value: value is None,
        description="Move everyone on between groups; unset, only beside a pool or another model",
    )
    api: Api = Field(Api(), exclude_if=lambda api: api == Api())

    def rotates(self, deal: Deal) -> bool:
        return POOL_SEAT in deal.seats or bool(deal.guests) if self.rotate_seats is None else self.rotate_seats


SELF_PLAY = TableSettings()


class TrainerVariables(Variables, TrainerSettings):
    model_config = SettingsConfigDict(env_prefix=PREFIX, case_sensitive=False)


class TableVariables(Variables, TableSettings):
    model_config = TrainerVariables.model_config
