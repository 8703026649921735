"""The sections of a recipe, apart from the learner's."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Final, Literal

from pydantic import AfterValidator, BeforeValidator, Field, ValidationError, field_validator, model_validator

from mindgames.core import Sampling
from mindgames.core.errors import AnyCase, Settings
from mindgames.core.reach import Adjustable, Incidental
from mindgames.core.registry import canonical_name
from mindgames.core.yaml_text import split_list
from mindgames.evaluation.options import MAX_EPISODES
from mindgames.runtime.environment import Port

EXPERT = "expert"  # as `warm_start.source`: the games of `bot:expert`
ALL: Final = "all"  # as `evaluation.episodes`: each row of a file of questions
DEFAULT_PROJECT = "mindgames"  # on W&B
MAX_STEPS, MAX_AT_ONCE, MAX_GPUS = 1_000_000_000, 65_536, 999
Seats = Annotated[tuple[str, ...], BeforeValidator(split_list)]


class Share(Settings):
    """One game of a mix."""

    game: str
    options: dict[str, Any] = {}
    seats: Seats = ()
    weight: int = Field(1, ge=1, le=1000, description="How many groups it gets, relative to the others")


class SmallModel(Settings):
    """For `model: small`."""

    width: int = Field(64, ge=1, le=4096, description="Of each layer; a multiple of 32")
    layers: int = Field(3, ge=1, le=64, description="How many it has")
    words: int = Field(1024, ge=0, le=200_000, description="The most words with a token each")
    quick_start: bool = Field(False, description="Imitate a bot with Muon, and learn words by their letters")


class WarmStart(Settings):
    """Supervised training before GRPO."""

    source: str = Field(EXPERT, description="`expert`, or a JSONL file of SFT rows")
    bot: Annotated[str, AnyCase] = Field(EXPERT, description="Another bot to stand for the expert, as `random`")
    episodes: int = Field(1000, ge=1, le=MAX_EPISODES, description="How many of the expert's games to learn from")
    steps: int = Field(400, ge=0, le=MAX_STEPS, description="Optimiser steps; 0 for no warm start")
    batch_size: int = Field(64, ge=1, le=MAX_AT_ONCE, description="Turns in each step; a conversation counts as one")
    learning_rate: float = Field(1e-4, gt=0, description="The highest that the warm start reaches")


class FurtherGame(Settings):
    """A game that a run is measured on, and does not train on."""

    game: Annotated[str, AfterValidator(canonical_name)]
    options: dict[str, Any] = {}
    name: str | None = Field(None, pattern=r"^\w[\w.-]{0,79}$", description="Of its folder; the game's if unset")
    episodes: int | None = Field(None, ge=1, le=MAX_EPISODES, description="Unset, every row, or as many as the run's")
    seats: Seats = ()
    sampling: Sampling = Field(Sampling(), description="Replaces the keys of the evaluation's that it names")

    @model_validator(mode="before")
    @classmethod
    def _by_name(cls, value: Any) -> Any:
        return {"game": value} if isinstance(value, str) else value

    @property
    def folder_name(self) -> str:
        return self.name or re.sub(r"[^\w-]+", "-", self.game.rpartition(":")[2].lower())


class Evaluation(Settings):
    """The held-out games that are played just before GRPO and after it."""

    episodes: Annotated[Annotated[int, Field(ge=0, le=MAX_EPISODES)] | Literal["all"], AnyCase] = Field(
        400, description="Held-out deals; 0 for no evaluation; `all` for every question of a file"
    )
    options: dict[str, Any] = Field({}, description="Replace training's, such as `file`")
    games: Annotated[tuple[FurtherGame, ...], BeforeValidator(split_list)] = Field(
        (), max_length=100, description="Further games to measure, and not to train on"
    )
    dataset: Path | None = Field(None, description="Rows to play as they are, in place of new deals")
    seats: Seats = Field((), description="A table in place of training's")
    workers: Adjustable[int] = Field(256, ge=1, le=MAX_AT_ONCE, description="Episodes in play at once, for each node")
    sampling: Sampling = Field(Sampling(), description="Replaces the keys of the recipe's `sampling` that it names")

    @field_validator("episodes", mode="wrap")
    @classmethod
    def _one_message(cls, value: Any, validate: Callable[[Any], Any]) -> Any:
        try:
            return validate(value)
        except ValidationError as error:
            raise ValueError(f"unless it is `{ALL}`, the {error.errors()[0]['msg'].lower()}") from None


class Server(Settings):
    """vLLM, whether it has GPUs of its own or shares the trainer's."""

    host: Incidental[str] = Field("127.0.0.1", description="Where it listens; beyond loopback it asks for a secret")
    port: Incidental[Port | None] = Field(None, description="For HTTP; null takes a free one at each start")
    sync_port: Incidental[Port | None] = Field(None, description="For the weight sync, likewise")
    tensor_parallel: int = Field(1, ge=1, le=MAX_GPUS, description="GPUs for each copy of the model")
    max_num_seqs: int = Field(256, ge=1, le=MAX_AT_ONCE, description="Replies that each copy writes at once")
    gpu_memory_utilization: float = Field(0.9, gt=0, le=1, description="vLLM's share of each GPU's memory")
    swift: dict[str, Any] = Field({}, description="Further flags of `swift rollout`")


class Wandb(Settings):
    project: str | None = Field(None, description="Turns logging to W&B on")
    entity: str | None = Field(None, description="The user or team")
    name: str | None = Field(None, description="The run's name; the folder's if unset")
    artifact: bool = Field(True, description="Upload the result as a `model` artifact")
    artifact_name: str | None = Field(None, description="`<name>-ckpt` if unset")
    artifact_aliases: tuple[str, ...] = Field(("latest", "end"), description="Further names of that artifact")


class Hub(Settings):
    repo: str | None = Field(None, description="OWNER/NAME; turns the push on")
    private: bool = Field(True, description="Whether a new repository is private")
