"""The keys of a recipe that the learner reads, whichever back end it trains on."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, TypeAdapter, ValidationError, model_validator

from mindgames.core.deal import POOL_SEAT, Deal
from mindgames.core.errors import AnyCase, InputError, Settings
from mindgames.core.reach import Adjustable, ForGrpo, Incidental
from mindgames.games.libraries.exploitability import MAX_SAMPLES
from mindgames.rl.api_seat import Api
from mindgames.rl.credit import Credit
from mindgames.rl.curriculum import Curriculum
from mindgames.rl.pool import Pool

MAX_STALENESS = 16
_SWITCH = TypeAdapter(bool)


def _samples(value: Any) -> Any:
    return {"true": 64, "false": 0}.get(str(value).strip().lower(), value)


def with_staleness(trainer: Mapping[str, Any]) -> dict[str, Any]:
    """`overlap` is a switch for `max_staleness`: 1 or 0. Given together, the number wins."""
    keys = dict(trainer)
    if "overlap" in keys and keys.get("max_staleness") is None:
        try:
            keys["max_staleness"] = None if keys["overlap"] is None else int(_SWITCH.validate_python(keys["overlap"]))
        except ValidationError:
            raise InputError(f"trainer.overlap={str(keys['overlap'])[:80]}: expected true or false") from None
    keys.pop("overlap", None)
    return keys


class TrainerSettings(Settings):
    """The section `trainer`. Each key is also a `MINDGAMES_*` variable."""

    credit: Credit = Field(
        "episode",
        description="`episode` gives a whole game one advantage. `turn` gives each turn its discounted return",
    )
    discount: float = Field(
        0.95, gt=0, le=1, description="The discount for each later turn of the seat, under `turn` credit"
    )
    # `reinforce_plus_plus` and `gdpo` are for a dataset that is not of games, which ms-swift trains in its own way.
    advantage_estimator: Annotated[Literal["grpo", "rloo", "reinforce_plus_plus"], AnyCase] = Field(
        "grpo", description="`grpo` compares an episode with its group's mean, and `rloo` with the other episodes' mean"
    )
    scale_rewards: Annotated[Literal["group", "batch", "none", "gdpo"], AnyCase] = Field(
        "group",
        description="Advantages are divided by the deviation of the `group` or the `batch`, or by `none`. The default"
        " is `group`, or `none` with `rloo`",
    )
    dynamic_sample: bool = Field(False, description="Play further batches to replace tied groups")
    max_resample_times: int = Field(3, ge=0, le=1000, description="The most such batches in a step")
    added_variance: Adjustable[float] = Field(
        0.05,
        ge=0,
        le=1,
        description="The share of variance that thinning may add to the gradient. 0 trains on every turn",
    )
    token_budget: Adjustable[int] = Field(
        8192, ge=1, description="The most tokens in a pass. A longer sample goes alone"
    )
    spare_memory: Adjustable[float] = Field(
        0.7, ge=0, le=1, description="The share of free memory that may hold activations. 0 recomputes every layer"
    )
    max_staleness: Adjustable[int] = Field(
        0,
        ge=0,
        le=MAX_STALENESS,
        description="The batches that a server plays while the trainer learns. The default is usually 2 with a"
        " server, or 1 for paid games and outside environments, and 0 without",
    )
    correct_sampler: Adjustable[bool] = Field(
        True, description="Weigh each token by the trainer's probability over vLLM's"
    )
    max_logprob_gap: Adjustable[float] = Field(
        0.1, gt=0, description="The run stops when the log-prob gap stays above this"
    )
    curriculum: Curriculum | None = Field(None, description="Levels of one game, easiest first")
    eval_every: Adjustable[int] = Field(0, ge=0, description="The steps between held-out evaluations. 0 plays none")
    eval_episodes: Adjustable[int] = Field(64, ge=1, le=1_000_000, description="The most deals in each of those")
    exploitability: Annotated[int, BeforeValidator(_samples)] = Field(
        0,
        ge=0,
        le=MAX_SAMPLES,
        description="Each held-out evaluation also measures exploitability, with this many replies at each state."
        " `true` means 64",
    )
    sample_episodes: Adjustable[int] = Field(
        2, ge=0, description="The episodes of each step that are kept for the viewer and W&B"
    )

    @model_validator(mode="before")
    @classmethod
    def _read_overlap(cls, values: Any) -> Any:
        return with_staleness(values) if isinstance(values, Mapping) else values

    @property
    def overlap(self) -> bool:
        return self.max_staleness > 0


class TableSettings(Settings):
    """The keys that say who plays beside the model."""

    pool: Pool = Pool()
    rotate_seats: bool | None = Field(
        None,
        description="Move the players to other seats between groups. This is the default beside a pool or another"
        " model",
    )
    api: Adjustable[Api] = Api()

    def rotates(self, deal: Deal) -> bool:
        return POOL_SEAT in deal.seats or bool(deal.guests) if self.rotate_seats is None else self.rotate_seats


SELF_PLAY = TableSettings()


class LearnerSettings(TableSettings):
    """All that the learner is told. A recipe is one of these."""

    group_size: ForGrpo[int] = Field(16, ge=2, description="The episodes that share a deal")
    groups_per_step: ForGrpo[int] = Field(8, ge=1, description="The deals in each step")
    seed: int = Field(0, ge=0, lt=2**31, description="The seed of the training deals")
    keep_best: Incidental[int] = Field(
        0,
        ge=0,
        le=10_000,
        description="How many checkpoints are also kept for their score. The default is 1 if the run has held-out"
        " deals that cost no money",
    )
    trainer: ForGrpo[TrainerSettings] = TrainerSettings()
