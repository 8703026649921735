"""One typed description of a training run, and the YAML that it is written in."""

import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    Field,
    PrivateAttr,
    field_validator,
    model_validator,
)
from pydantic_core import to_jsonable_python

from mindgames.core import Deal, InputError, Sampling, Seat, each_kind, game_class
from mindgames.core.deal import seeded
from mindgames.core.errors import AnyCase, unknown, validate
from mindgames.core.registry import canonical_name, game_file, library_of
from mindgames.core.yaml_text import dump_yaml, parse_yaml
from mindgames.datasets.files import check_seats, first_games, is_jsonl, read_deals
from mindgames.datasets.rows import with_system_prompt
from mindgames.publishing.settings import Hub, Wandb
from mindgames.rl.held_out import at_fixed_tables, for_validation, held_out, in_proportion, of_each_kind
from mindgames.rl.pool import pooled
from mindgames.rl.schedule import with_levels
from mindgames.rl.seen import Seen
from mindgames.rl.settings import TableSettings, TrainerSettings
from mindgames.training.sections import (
    ALL,
    EXPERT,
    MAX_AT_ONCE,
    MAX_STEPS,
    Evaluation,
    Seats,
    Server,
    Share,
    SmallModel,
    WarmStart,
)

RECIPES = Path(__file__).with_name("recipes")
EARLIER_RECIPES = RECIPES / "earlier"  # for folders that began before these changed
DEFAULT_GAME = "tetris"
SMALL_MODEL = "small"  # as `model`: built on the spot from the game's own text
LEARNING_RATES = {"lora": 1e-5, "full": 1e-6}  # an adapter starts at nothing, and needs the larger step
REPLY_TOKENS, THINKING_TOKENS = 512, 8192
MAX_RECIPE_BYTES = 1_000_000
MAX_SYSTEM_CHARS = 20_000  # it reaches the trainer in a variable, and one holds 128 kB
_SMALL = "small-"
_LOADER_FLAGS = {"quant_bits", "use_hf", "rope_scaling", "new_special_tokens"}  # which the merge of a warm start lacks
_GPUS = re.compile(r"auto|cpu|(cpu:)?[1-9]\d{0,2}(\+[1-9]\d{0,2})?")
Values = dict[str, Any]


@dataclass(frozen=True)
class _Request:
    """How a recipe of the package was asked for. It is no part of a run."""

    changes: Mapping[str, Any] | None = field(default=None, compare=False)  # the user's
    earlier: Mapping[str, Any] | None = field(default=None, compare=False)  # what they gave before that recipe changed


class Recipe(TableSettings):
    version: Literal[1] = 1
    _request: _Request = PrivateAttr(_Request())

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
    tuner: Annotated[Literal["lora", "full"], AnyCase] = Field("lora", description="`lora`, or `full` for all weights")
    lora_rank: int = Field(8, ge=1, le=512, description="The size of the adapter")
    warm_start: WarmStart = WarmStart(steps=0)

    steps: int = Field(500, ge=1, le=MAX_STEPS, description="Optimiser steps; each plays one new batch")
    group_size: int = Field(16, ge=2, description="Episodes that share a deal")
    groups_per_step: int = Field(8, ge=1, description="Deals in each step")
    learning_rate: float = Field(LEARNING_RATES["lora"], gt=0, description="If unset, that of the tuner")
    schedule: Annotated[Literal["constant", "linear", "cosine"], AnyCase] = Field(
        "constant", description="Of the rate: `constant`, or falling to 0 as `linear` or `cosine`"
    )
    beta: float = Field(0, ge=0, description="The weight of the KL term; above 0 it costs one more pass")
    seed: int = Field(0, ge=0, lt=2**31, description="Fixes the training deals")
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
    keep_best: int | None = Field(
        None,
        ge=0,
        le=10_000,
        exclude_if=lambda count: count is None,
        description="How many checkpoints to keep for their validation score; unset, 1 in a run that is measured",
    )
    validation_episodes: int | None = Field(
        None,
        ge=1,
        le=MAX_AT_ONCE,
        exclude_if=lambda count: count is None,
        description="The deals that each checkpoint plays for that; unset, as many as a step or an evaluation plays",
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
        deals = self._given_deals()
        files = [deal.options for deal in each_kind(deals) if deal.game == "qa"]
        tests = self._test_sets(deals) if files else []
        if all(test in files for test in tests):
            return deals
        told = {"test_sets": to_jsonable_python(tests)}
        return [replace(deal, options=told | deal.options) if deal.game == "qa" else deal for deal in deals]

    def _test_sets(self, deals: list[Deal]) -> list[dict[str, Any]]:
        """The options of each file of questions that the run is measured on."""
        evaluation = self.evaluation
        is_read = evaluation.dataset and (evaluation.episodes or self.trainer.eval_every)
        own = _with_options(read_deals(Path(str(evaluation.dataset))) if is_read else deals, evaluation.options)
        further = (Deal(each.game, options=each.options) for each in evaluation.games)
        return [deal.options for deal in each_kind([*own, *further]) if deal.game == "qa"]

    def seen(self, *further: Deal) -> Seen:
        """All that training may ask, the warm start included."""
        deals, warm = self.deals(), self.warm_start
        drawn = [replace(deal, seed=None) for deal in each_kind(deals)] if warm.steps and warm.source == EXPERT else []
        chats = Path(warm.source) if warm.steps and warm.source != EXPERT else None
        return Seen([*with_levels(deals, self.trainer.curriculum), *drawn, *further], chats)

    def _given_deals(self) -> list[Deal]:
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
            rows = of_each_kind(list(filter(self.seen().allows, rows)), rows)
            table = self if seats or self.pool.members else TableSettings(rotate_seats=False)
            return at_fixed_tables(pooled(rows, self.pool, needs_a_seat=False), table, seats)
        return held_out(_with_options(self._given_deals(), options), most, self, seats, self.seen())

    def curve_deals(self) -> list[Deal]:
        """Those of them that are played every `trainer.eval_every` steps."""
        most = self.trainer.eval_episodes if self.trainer.eval_every else 0
        return in_proportion(self.held_out_deals(None if self.evaluation.episodes else most), most) if most else []

    def validation_deals(self) -> list[Deal]:
        """Those that choose the best checkpoints. None of them is among the deals that the run reports."""
        measured = self.evaluation.episodes or (self.trainer.eval_episodes if self.trainer.eval_every else 0)
        step, deals = self.group_size * self.groups_per_step, self.deals()
        count = self.validation_episodes or (step if measured == ALL else min(step, measured or step))
        # Where every row names its seed, a run may report any question that they leave, even one of validation's.
        is_named = measured and any(deal.seed is not None for deal in deals)
        reported = (self.held_out_deals() or self.curve_deals()) if is_named else []
        seen = self.seen(*reported)
        return for_validation(deals, count, self, _if_they_fit(self.evaluation.seats, deals), seen)

    def replace(self, **changes: Any) -> "Recipe":
        """A copy with other values. Sections and `options` are merged key by key."""
        changed = validate(Recipe, merge(self.chosen(), changes), "recipe")
        typed, earlier = (each if each is None else merge(each, changes) for each in vars(self._request).values())
        if earlier and "warm_start" not in earlier and not (changed.game == self.game and _suits_a_warm_start(changed)):
            changed = changed.model_copy(update={"warm_start": WarmStart(steps=0)})  # it was the package's
        changed._request = _Request(typed, earlier)
        return changed

    def as_earlier(self) -> "Recipe":
        """With the same changes laid over the package's earlier recipe, if this came from one that has changed."""
        return validate(Recipe, self._request.earlier, "recipe") if self._request.earlier else self

    def is_packaged(self, key: str) -> bool:
        """Whether a key's value came with a recipe of the package, and not from the user."""
        return self._request.changes is not None and not sets(self._request.changes, key)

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


def _if_they_fit(seats: tuple[str, ...], deals: list[Deal]) -> tuple[str, ...]:
    """An evaluation's seats may be for its own options or rows, such as a larger table than training has."""
    try:
        for deal in each_kind(deals) if seats else ():
            check_seats(tuple(map(Seat, seats)), replace(deal, seed=None).make())
    except InputError:
        return ()
    return seats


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
        return _packaged(RECIPES / f"{name}.yaml", lambda values: merge(values, changes), changes, f"the recipe {name}")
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

    file = own if not game_file(name)[0] and own.exists() else RECIPES / f"{prefix}any.yaml"
    return _packaged(file, changed, changes, where)


def _suits_a_warm_start(recipe: Recipe) -> bool:
    """That of a GPU recipe is for self-play of its own game, with LoRA, on a model that is not the user's own work.

    Bare moves would teach a model to drop its thoughts and its notes, and other seats have other conventions.
    """
    is_plain = not (recipe.sampling.thinking or recipe.options.get("notes") or recipe.swift.keys() & _LOADER_FLAGS)
    is_self_play = bool(recipe.game) and not (recipe.seats or recipe.pool.members)
    return is_plain and is_self_play and recipe.tuner == "lora" and not os.path.isdir(os.path.expanduser(recipe.model))


def _packaged(file: Path, changed: Callable[[Values], Values], changes: Values, where: str) -> Recipe:
    recipe, earlier = validate(Recipe, changed(read_yaml(file)), where), EARLIER_RECIPES / file.name
    recipe._request = _Request(changes, changed(read_yaml(earlier)) if earlier.exists() else None)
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


def sets(layer: Mapping[str, Any], key: str) -> bool:
    section, _, name = key.rpartition(".")
    return name in (layer.get(section, {}) if section else layer)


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
