"""One typed description of a training run, and the YAML that it is written in."""

import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any, Final, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PrivateAttr,
    ValidationError,
    field_validator,
    model_validator,
)

from mindgames.core import Deal, InputError, Sampling, Seat, game_class
from mindgames.core.deal import seeded
from mindgames.core.errors import AnyCase, Settings, unknown, validate
from mindgames.core.registry import canonical_name, game_file, library_of
from mindgames.core.yaml_text import dump_yaml, parse_yaml
from mindgames.datasets.files import first_games, is_jsonl, read_deals
from mindgames.datasets.rows import with_system_prompt
from mindgames.evaluation.job import MAX_EPISODES
from mindgames.publishing.settings import Hub, Wandb
from mindgames.rl.held_out import at_fixed_tables, held_out, in_proportion
from mindgames.rl.pool import pooled, split_list
from mindgames.rl.settings import TableSettings, TrainerSettings
from mindgames.runtime.environment import Port

RECIPES = Path(__file__).with_name("recipes")
EARLIER_RECIPES = RECIPES / "earlier"  # for folders that began before these changed
DEFAULT_GAME = "tetris"
SMALL_MODEL = "small"  # as `model`: built on the spot from the game's own text
EXPERT = "expert"  # as `warm_start.source`: the games of `bot:expert`
ALL: Final = "all"  # as `evaluation.episodes`: each row of a file of questions
LEARNING_RATES = {"lora": 1e-5, "full": 1e-6}  # an adapter starts at nothing, and needs the larger step
REPLY_TOKENS, THINKING_TOKENS = 512, 8192
MAX_RECIPE_BYTES = 1_000_000
MAX_SYSTEM_CHARS = 20_000  # it reaches the trainer in a variable, and one holds 128 kB
MAX_STEPS, MAX_AT_ONCE, MAX_GPUS = 1_000_000_000, 65_536, 999
_SMALL = "small-"
_LOADER_FLAGS = {"quant_bits", "use_hf", "rope_scaling", "new_special_tokens"}  # which the merge of a warm start lacks
_GPUS = re.compile(r"auto|cpu|(cpu:)?[1-9]\d{0,2}(\+[1-9]\d{0,2})?")
Seats = Annotated[tuple[str, ...], BeforeValidator(split_list)]


class Share(Settings):
    """One game of a mix."""

    game: str
    options: dict[str, Any] = {}
    seats: Seats = ()
    weight: int = Field(1, ge=1, le=1000, description="How many groups it gets, relative to the others")


class SmallModel(Settings):
    """For `model: small`. None leaves a size to `build_small_model`."""

    width: int | None = Field(None, ge=1, le=4096)
    layers: int | None = Field(None, ge=1, le=64)
    words: int | None = Field(None, ge=0, le=200_000)
    quick_start: bool = Field(
        False, exclude_if=lambda on: not on, description="Imitate a bot with Muon, and learn words by their letters"
    )


class WarmStart(Settings):
    """Supervised training before GRPO."""

    source: str = Field(EXPERT, description="`expert`, or a JSONL file of SFT rows")
    bot: Annotated[str, AnyCase] = Field(
        EXPERT, exclude_if=lambda bot: bot == EXPERT, description="Another bot to stand for the expert, as `random`"
    )
    episodes: int = Field(1000, ge=1, le=MAX_EPISODES, description="How many of the expert's games to learn from")
    steps: int = Field(400, ge=0, le=MAX_STEPS, description="Optimiser steps; 0 for no warm start")
    batch_size: int = Field(64, ge=1, le=MAX_AT_ONCE, description="Turns in each step")
    learning_rate: float = Field(1e-4, gt=0)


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
    options: dict[str, Any] = Field({}, exclude_if=lambda v: not v, description="Replace training's, such as `file`")
    games: Annotated[tuple[FurtherGame, ...], BeforeValidator(split_list)] = Field(
        (), max_length=100, exclude_if=lambda v: not v, description="Further games to measure, and not to train on"
    )
    dataset: Path | None = Field(None, description="Rows to play as they are, in place of new deals")
    seats: Seats = Field((), exclude_if=lambda v: not v, description="A table in place of training's")
    workers: int = Field(256, ge=1, le=MAX_AT_ONCE, description="Episodes in play at once")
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

    host: str = Field("127.0.0.1", description="Whoever reaches this address can replace the weights")
    port: Port | None = Field(None, description="A free one if unset")
    sync_port: Port | None = Field(None, description="For the weight sync; a free one if unset")
    tensor_parallel: int | None = Field(None, ge=1, le=MAX_GPUS, description="GPUs for each copy; all of them if unset")
    max_num_seqs: int = Field(256, ge=1, le=MAX_AT_ONCE, description="Replies that each copy writes at once")
    gpu_memory_utilization: float | None = Field(None, gt=0, le=1, description="0.9, or 0.4 on the trainer's GPUs")
    swift: dict[str, Any] = Field({}, description="Further flags of `swift rollout`")


@dataclass(frozen=True)
class _Earlier:
    """The values that the same request gave before a recipe of the package changed. They are no part of a run."""

    values: Mapping[str, Any] | None = field(default=None, compare=False)


class Recipe(TableSettings):
    version: Literal[1] = 1
    _earlier: _Earlier = PrivateAttr(_Earlier())

    game: str | None = Field(None, description="A name from `mindgames games`, or FILE.py:CLASS")
    options: dict[str, Any] = Field({}, description="That game's options")
    seats: Seats = Field((), description="`model`, `pool` or a policy for each; all the model's if empty")
    mix: tuple[Share, ...] = Field((), max_length=1000, description="Several games, in place of `game`")
    dataset: Path | None = Field(None, description="A JSONL file of rows, in place of `game`")
    further_datasets: tuple[str, ...] = Field((), exclude_if=lambda v: not v, description="As ms-swift names them")
    system_prompt: str | None = Field(
        None, max_length=MAX_SYSTEM_CHARS, exclude_if=lambda v: not v, description="That option, for all of the games"
    )

    model: str = Field("Qwen/Qwen3-8B", description="A Hub id, a folder, or `small`")
    small_model: SmallModel = SmallModel()
    tuner: Annotated[Literal["lora", "full"], AnyCase] = "lora"
    lora_rank: int = Field(8, ge=1, le=512)
    warm_start: WarmStart = WarmStart(steps=0)

    steps: int = Field(500, ge=1, le=MAX_STEPS, description="Optimiser steps; each plays one new batch")
    group_size: int = Field(16, ge=2, description="Episodes that share a deal")
    groups_per_step: int = Field(8, ge=1)
    learning_rate: float = Field(LEARNING_RATES["lora"], gt=0, description="If unset, that of the tuner")
    schedule: Annotated[Literal["constant", "linear", "cosine"], AnyCase] = "constant"
    beta: float = Field(0, ge=0, description="The weight of the KL term; above 0 it costs one more pass")
    seed: int = Field(0, ge=0, lt=2**31)
    max_length: int = Field(4096, ge=1, description="The longest prompt, in tokens; a longer one truncates its episode")
    sampling: Sampling = Sampling()
    trainer: TrainerSettings = TrainerSettings()
    evaluation: Evaluation = Evaluation()

    gpus: str = Field("auto", description="`4+4`: serve + train; `2`: shared; `cpu`; `cpu:1+1`: processes, no GPU")
    deepspeed: str | None = Field(None, description="`zero2`, `zero3`, another of ms-swift's names, or a JSON file")
    server: Server = Server()
    save_every: int = Field(25, ge=1, description="Steps between checkpoints")
    keep_checkpoints: int = Field(
        2, ge=1, le=10_000, exclude_if=lambda count: count == 2, description="How many of the latest to keep"
    )
    stall_minutes: float = Field(60, gt=0, description="Stop when no turn and no pass finishes for this long")
    wandb: Wandb = Wandb()
    hub: Hub = Hub()
    swift: dict[str, Any] = Field({}, description="Further flags of `swift rlhf`")

    @field_validator("gpus", mode="before")
    @classmethod
    def spell_gpus(cls, value: Any) -> str:
        text = re.sub(r"\s", "", str(value)).lower()
        if text == "0":
            return "cpu"
        if not _GPUS.fullmatch(text):
            raise InputError("write gpus as SERVE+TRAIN (4+4), a count to share (1), cpu, cpu:1+1 or auto")
        return text

    @field_validator("game")
    @classmethod
    def _spell_game(cls, game: str | None) -> str | None:
        return game and canonical_name(game)

    @field_validator("sampling")
    @classmethod
    def _fill_sampling(cls, sampling: Sampling) -> Sampling:
        # Left unset, the trainer and the evaluation would each take another default.
        if sampling.temperature == 0:
            raise ValueError("at temperature 0 the episodes of a group are all the same; use temperature 1")
        if sampling.extra_body:
            raise ValueError("extra_body is for APIs; pass ms-swift's flags under `swift`")
        reply = THINKING_TOKENS if sampling.thinking else REPLY_TOKENS
        defaults = Sampling(temperature=1, top_p=1, top_k=-1, max_tokens=reply, thinking=False)
        given = sampling.model_dump(exclude_defaults=True)
        return Sampling.model_construct(set(given), **dict(defaults) | given)

    @model_validator(mode="before")
    @classmethod
    def _default_sampling(cls, values: Any) -> Any:
        return {"sampling": {}, **values}

    @model_validator(mode="before")
    @classmethod
    def _ask_every_question(cls, values: Any) -> Any:
        asks = canonical_name(str(values.get("game"))) == "qa"
        return merge({"evaluation": {"episodes": ALL}}, values) if asks else values

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if sum(map(bool, (self.game, self.mix, self.dataset))) != 1:
            raise ValueError("give exactly one of `game`, `mix` and `dataset`")
        if self.further_datasets and not self.dataset:
            raise ValueError("`further_datasets` go with `dataset`")
        if not self.game and (self.options or self.seats):
            raise ValueError("`options` (--set) and `seats` go with `game`; a mix or a dataset names its own")
        return self

    @model_validator(mode="after")
    def _counts_fit(self) -> Self:
        if (episodes := self.group_size * self.groups_per_step) > MAX_AT_ONCE:
            raise ValueError(
                f"group_size {self.group_size:,} times groups_per_step {self.groups_per_step:,} makes a step of"
                f" {episodes:,} episodes; the limit is {MAX_AT_ONCE:,}"
            )
        return self

    @model_validator(mode="after")
    def _rate_of_tuner(self) -> Self:
        if "learning_rate" not in self.model_fields_set:
            vars(self)["learning_rate"] = LEARNING_RATES[self.tuner]  # and it stays unset
        return self

    @property
    def evaluation_sampling(self) -> Sampling:
        return self.sampling.model_copy(update=self.evaluation.sampling.model_dump(exclude_defaults=True))

    @property
    def table(self) -> dict[str, Any]:
        """Those keys of `TableSettings` that are in use."""
        return self.model_dump(include=set(TableSettings.model_fields))

    @property
    def flags(self) -> dict[str, Any]:
        return self.swift | self.server.swift

    @property
    def max_tokens(self) -> int:
        assert self.sampling.max_tokens
        return self.sampling.max_tokens

    def deals(self) -> list[Deal]:
        """What training draws its groups from. Empty for a dataset that is not of games, which needs a reward."""
        if self.dataset:
            files = [self.dataset, *map(Path, filter(is_jsonl, self.further_datasets))]
            files = [file for file in files if ".jsonl#" not in file.name] or files  # ms-swift alone takes a #count
            rewarded = self.swift.get("reward_funcs") or self.swift.get("reward_model")
            deals = [deal for file in files if not rewarded or first_games(file) for deal in read_deals(file)]
            return pooled(with_system_prompt(deals, self.system_prompt), self.pool)
        shares = self.mix or [Share(game=str(self.game), options=self.options, seats=self.seats)]
        weighted = (share for share in shares for _ in range(share.weight))
        deals = [Deal(canonical_name(each.game), None, each.options, tuple(map(Seat, each.seats))) for each in weighted]
        return pooled(with_system_prompt(deals, self.system_prompt), self.pool)

    def held_out_deals(self, episodes: int | None = None) -> list[Deal]:
        """Those of the evaluations before and after."""
        seats, options = self.evaluation.seats, self.evaluation.options
        most = episodes or (None if self.evaluation.episodes == ALL else self.evaluation.episodes)
        if self.evaluation.dataset:
            rows = _with_options(read_deals(self.evaluation.dataset), options)
            rows = list(seeded(with_system_prompt(rows, self.system_prompt)))[:most]
            table = self if seats or self.pool.members else TableSettings(rotate_seats=False)
            return at_fixed_tables(pooled(rows, self.pool, needs_a_seat=False), table, seats)
        return held_out(_with_options(self.deals(), options), most, self, seats)

    def curve_deals(self) -> list[Deal]:
        """Those of them that are played every `trainer.eval_every` steps."""
        most = self.trainer.eval_episodes if self.trainer.eval_every else 0
        return in_proportion(self.held_out_deals(None if self.evaluation.episodes else most), most) if most else []

    def replace(self, **changes: Any) -> "Recipe":
        """A copy with other values. Sections and `options` are merged key by key."""
        changed = validate(Recipe, merge(self.chosen(), changes), "recipe")
        earlier = self._earlier.values and merge(self._earlier.values, changes)
        if earlier and "warm_start" not in earlier and not (changed.game == self.game and _suits_a_warm_start(changed)):
            changed = changed.model_copy(update={"warm_start": WarmStart(steps=0)})  # it was the package's
        changed._earlier = _Earlier(earlier)
        return changed

    def as_earlier(self) -> "Recipe":
        """With the same changes laid over the package's earlier recipe, if this came from one that has changed."""
        return validate(Recipe, self._earlier.values, "recipe") if self._earlier.values else self

    def chosen(self) -> dict[str, Any]:
        """Every value, less the defaults that others decide: the rate, thinking, the reply limit and `trainer`."""
        values = self.model_dump() | {"trainer": self.trainer.model_dump(exclude_unset=True)}
        if "learning_rate" not in self.model_fields_set:
            del values["learning_rate"]
        for key in {"max_tokens", "thinking"} - self.sampling.model_fields_set:
            del values["sampling"][key]
        return values

    def to_yaml(self) -> str:
        return dump_yaml({"version": self.version} | self.model_dump(mode="json"))


def _with_options(deals: list[Deal], options: Mapping[str, Any]) -> list[Deal]:
    """In a mix, each option goes to the games that have it."""
    known = {game: game_class(game).options_class.model_fields for game in {deal.game for deal in deals if options}}
    for name in (name for name in options if not any(name in fields for fields in known.values())):
        raise InputError(f"evaluation.options: {unknown('option', name, set().union(*known.values()))}")
    taken = {game: {name: options[name] for name in options if name in fields} for game, fields in known.items()}
    return [replace(deal, options=deal.options | taken[deal.game]) for deal in deals] if options else deals


def load_recipe(source: str | Path | None = None, *, small: bool = False, **changes: Any) -> Recipe:
    """Read a YAML file, a recipe of the package, or the recipe for a game, and apply `changes` to it.

    `small` takes the game's recipe for the small model. A game with no recipe of its own gets a general one.
    """
    name = str(source or DEFAULT_GAME).strip()
    if is_file_name(name):
        return validate(Recipe, merge(read_yaml(Path(name).expanduser()), changes), name)
    name = canonical_name(name)
    if name in variant_names():
        return _packaged(RECIPES / f"{name}.yaml", lambda values: merge(values, changes), f"the recipe {name}")
    game = canonical_name(name[len(_SMALL) :])
    if name.lower().startswith(_SMALL) and (":" not in game or library_of(game)):
        name, small = game, True
    # In another library's game, the options decide.
    played = Deal(name, options=changes.get("options") or {}).make() if library_of(name) else game_class(name)
    has_expert, where = EXPERT in played.bots, f"the recipe for {name}"
    prefix = _SMALL if small else ""
    own = RECIPES / f"{prefix}{name.replace(':', '.')}.yaml"

    def changed(values: dict[str, Any]) -> dict[str, Any]:
        values["game"] = name
        if not has_expert and small and library_of(name):
            values = merge(values, {"warm_start": {"bot": "random"}})
        elif not has_expert and "warm_start" not in changes:
            values = merge(values, {"warm_start": {"steps": 0}})
        if "dataset" in changes or "mix" in changes:
            values = {key: value for key, value in values.items() if key not in ("game", "options", "seats")}
        recipe = validate(Recipe, merge(values, changes), where)
        if not small and recipe.sampling.thinking:  # a game's own reply limit is for replies with no thought
            values.pop("sampling", None)
        if not (small or _suits_a_warm_start(recipe)):
            values.pop("warm_start", None)
        return merge(values, changes)

    return _packaged(own if not game_file(name)[0] and own.exists() else RECIPES / f"{prefix}any.yaml", changed, where)


def _suits_a_warm_start(recipe: Recipe) -> bool:
    """That of a GPU recipe is for self-play of its own game, with LoRA, on a model that is not the user's own work.

    Bare moves would teach a model to drop its thoughts and its notes, and other seats have other conventions.
    """
    is_plain = not (recipe.sampling.thinking or recipe.options.get("notes") or recipe.swift.keys() & _LOADER_FLAGS)
    is_self_play = bool(recipe.game) and not (recipe.seats or recipe.pool.members)
    return is_plain and is_self_play and recipe.tuner == "lora" and not os.path.isdir(os.path.expanduser(recipe.model))


def _packaged(file: Path, changed: Callable[[dict[str, Any]], dict[str, Any]], where: str) -> Recipe:
    recipe = validate(Recipe, changed(read_yaml(file)), where)
    if (earlier := EARLIER_RECIPES / file.name).exists():
        recipe._earlier = _Earlier(changed(read_yaml(earlier)))
    return recipe


def variant_names() -> list[str]:
    """A game's further recipes for the small model, such as `small-tetris-large`."""
    return sorted(path.stem for path in RECIPES.glob(f"{_SMALL}*-*.yaml"))


def is_file_name(source: str | Path | None) -> bool:
    return str(source).strip().lower().endswith((".yaml", ".yml"))


def merge(*layers: Mapping[str, Any]) -> dict[str, Any]:
    merged: dict[str, Any] = {}
    for key, value in (item for layer in layers for item in layer.items()):
        both = isinstance(value, Mapping) and isinstance(merged.get(key), Mapping)
        merged[key] = merge(merged[key], value) if both else value
    return merged


def read_yaml(path: Path) -> dict[str, Any]:
    if not path.is_file():
        raise InputError(f"{path}: no such file")
    if path.stat().st_size > MAX_RECIPE_BYTES:
        raise InputError(f"{path}: a recipe holds at most {MAX_RECIPE_BYTES:,} bytes")
    content = path.read_bytes()
    values = parse_yaml(content, path, Recipe)
    if values is None and content.strip():  # every line is a comment
        return {}
    if not isinstance(values, dict):
        raise InputError(f"{path}: expected lines of `key: value`, such as `game: tetris`")
    return {key.lower(): value for key, value in values.items()}
