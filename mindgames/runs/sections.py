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
from mindgames.runtime.ports import FREE_PORTS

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
    weight: int = Field(1, ge=1, le=1000, description="The game's share of the groups, relative to the others")


class SmallModel(Settings):
    """The shape of the model that `model: small` builds."""

    width: int = Field(64, ge=1, le=4096, description="The width of each layer, a multiple of 32")
    layers: int = Field(3, ge=1, le=64, description="The number of layers")
    words: int = Field(1024, ge=0, le=200_000, description="The most words that get a token each")
    quick_start: bool = Field(False, description="Imitate the bot with Muon, and learn words by their letters")


class WarmStart(Settings):
    """Supervised training before GRPO."""

    source: str = Field(EXPERT, description="`expert` imitates a bot. A JSONL file gives SFT rows instead")
    bot: Annotated[str, AnyCase] = Field(
        EXPERT, description="The bot to imitate. `random` teaches only the legal moves"
    )
    episodes: int = Field(1000, ge=1, le=MAX_EPISODES, description="How many of the bot's games to learn from")
    steps: int = Field(400, ge=0, le=MAX_STEPS, description="The number of SFT steps. 0 skips the warm start")
    batch_size: int = Field(
        64, ge=1, le=MAX_AT_ONCE, description="The turns in each step. A conversation counts as one"
    )
    learning_rate: float = Field(1e-4, gt=0, description="The warm start's peak rate")


class FurtherGame(Settings):
    """A game that a run is measured on, and does not train on."""

    game: Annotated[str, AfterValidator(canonical_name)]
    options: dict[str, Any] = {}
    name: str | None = Field(
        None, pattern=r"^\w[\w.-]{0,79}$", description="The name of its folder, if that is not the game's"
    )
    episodes: int | None = Field(
        None,
        ge=1,
        le=MAX_EPISODES,
        description="The number of deals. The default is every row of a file, or else `evaluation.episodes`",
    )
    seats: Seats = ()
    sampling: Sampling = Field(
        Sampling(),
        description="Keys that replace the evaluation's. Unless given here, `max_tokens` is at least 512, or 8192"
        " with thinking",
    )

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
        400,
        description="The number of held-out deals. 0 skips both evaluations. The game `qa` starts from `all`, which"
        " asks every held-out question",
    )
    options: dict[str, Any] = Field(
        {}, description="Game options that replace training's. In a mix, each goes to the games that have it"
    )
    games: Annotated[tuple[FurtherGame, ...], BeforeValidator(split_list)] = Field(
        (), max_length=100, description="Further games that are measured but not trained on"
    )
    dataset: Path | None = Field(
        None,
        description="Rows to play in place of new deals. Give it if the training rows fix their content, such as a"
        " `deck`",
    )
    seats: Seats = Field((), description="Seats that replace training's")
    workers: Adjustable[int] = Field(256, ge=1, le=MAX_AT_ONCE, description="The episodes in play at once on each node")
    sampling: Sampling = Field(Sampling(), description="Keys that replace those of `sampling`")

    @field_validator("episodes", mode="wrap")
    @classmethod
    def _one_message(cls, value: Any, validate: Callable[[Any], Any]) -> Any:
        try:
            return validate(value)
        except ValidationError as error:
            raise ValueError(f"unless it is `{ALL}`, the {error.errors()[0]['msg'].lower()}") from None


class Server(Settings):
    """vLLM, whether it has GPUs of its own or shares the trainer's."""

    host: Incidental[str] = Field(
        "127.0.0.1", description="Where the server listens. Beyond loopback it asks for a secret"
    )
    port: Incidental[Port | None] = Field(
        None, description=f"The HTTP port. The default is a free one from {FREE_PORTS[0]} to {FREE_PORTS[-1]}"
    )
    sync_port: Incidental[Port | None] = Field(None, description="The port of the weight sync, chosen in the same way")
    tensor_parallel: int = Field(
        1,
        ge=1,
        le=MAX_GPUS,
        description="The GPUs for each copy of the model. The default is 1 if vLLM is colocated or the model suits"
        " one GPU, and otherwise all that serve",
    )
    max_num_seqs: int = Field(256, ge=1, le=MAX_AT_ONCE, description="The replies that each copy writes at once")
    gpu_memory_utilization: float = Field(
        0.9,
        gt=0,
        le=1,
        description="vLLM's share of each GPU's memory. The default is 0.9, or 0.4 if colocated, or 0.5 beside a"
        " frozen copy",
    )
    swift: dict[str, Any] = Field({}, description="Further flags of `swift rollout`")


class Wandb(Settings):
    project: str | None = Field(None, description="The project. Naming one turns W&B on")
    entity: str | None = Field(None, description="The user or team")
    name: str | None = Field(None, description="The run's name, if that is not the folder's")
    artifact: bool = Field(True, description="Upload the result as a `model` artifact")
    artifact_name: str | None = Field(None, description="The artifact's name, if that is not `NAME-ckpt`")
    artifact_aliases: tuple[str, ...] = Field(("latest", "end"), description="The artifact's aliases")


class Hub(Settings):
    repo: str | None = Field(None, description="`OWNER/NAME`. Naming one turns the push on")
    private: bool = Field(True, description="Make a new repository private")
