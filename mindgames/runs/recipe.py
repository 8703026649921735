"""One typed description of a training run, and the YAML that it is written in.

A recipe is a value: it holds all that decides a run, and does not remember where a value came from.
"""

import os
import random
import re
from collections.abc import Mapping
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator
from pydantic_core import to_jsonable_python

from mindgames.core import Deal, InputError, Sampling, Seat, each_kind, game_class
from mindgames.core.deal import seeded
from mindgames.core.errors import AnyCase, Settings, unknown, validate
from mindgames.core.reach import Adjustable, ForEvaluation, ForGrpo, Incidental, Reach, reach_of
from mindgames.core.registry import canonical_name
from mindgames.core.splits import FIRST_VALIDATION_SEED, Part
from mindgames.core.yaml_text import dump_yaml, parse_yaml
from mindgames.datasets.files import check_seats, first_games, is_jsonl, read_again, with_count
from mindgames.datasets.rows import with_system_prompt
from mindgames.environments.rows import are_questions, environment_class, parts_of, row_id
from mindgames.rl.held_out import at_fixed_tables, for_validation, held_out, in_proportion, of_each_kind
from mindgames.rl.pool import pooled
from mindgames.rl.schedule import Ancestor, with_levels
from mindgames.rl.seen import Seen
from mindgames.rl.settings import LearnerSettings, TableSettings
from mindgames.runs.names import Schedule, as_keys, merge
from mindgames.runs.sections import (
    ALL,
    EXPERT,
    MAX_AT_ONCE,
    MAX_STEPS,
    Evaluation,
    Hub,
    Seats,
    Server,
    Share,
    SmallModel,
    Wandb,
    WarmStart,
)

RECIPE_FILE = "recipe.yaml"
HEADING = "# The recipe of this training folder. To change it, edit a copy.\n"
DEFAULT_GAME = "tetris"
SMALL_MODEL = "small"  # as `model`: built on the spot from the game's own text
LEARNING_RATES = {"lora": 1e-5, "full": 1e-6}  # an adapter starts at nothing, and needs the larger step
REPLY_TOKENS, THINKING_TOKENS = 512, 8192
MAX_RECIPE_BYTES = 1_000_000
MAX_SYSTEM_CHARS = 20_000  # it reaches the trainer in a variable, and one holds 128 kB
BATCH_FLAGS = ("per_device_train_batch_size", "steps_per_generation", "gradient_accumulation_steps")
_SCALES = {"rloo": "none", "reinforce_plus_plus": "batch"}  # by estimator, as in ms-swift
_COUNTS = r"[1-9]\d{0,2}(\+[1-9]\d{0,2})?"
_GPUS = re.compile(rf"auto|cpu|(cpu:)?{_COUNTS}")
# For these, null asks for the default. Stored recipes hold it, also under `run_dir`, which is no key.
_MAY_BE_NULL = (
    *("warm_start", "warmup_steps", "keep_best", "validation_episodes", "api.max_cost", "trainer.run_dir"),
    *("trainer.overlap", "trainer.correct_sampler", "trainer.scale_rewards", "trainer.dynamic_sample"),
    *("trainer.max_staleness", "server.tensor_parallel", "server.gpu_memory_utilization"),
    *("small_model.width", "small_model.layers", "small_model.words"),
)
# ms-swift's flags have no fields to say what they reach. Any other is for GRPO.
FLAG_REACH = {
    "vllm_server_*": Reach.NOTHING,
    **dict.fromkeys(("vllm_*", "use_vllm", "use_hf", "report_to", "num_train_epochs", *BATCH_FLAGS), Reach.PACE),
}


class Parent(Settings):
    """The checkpoint that a branch starts from. The branch needs no more than this and its own copy of the weights."""

    checkpoint: Path
    digest: str  # of its weights, which tells it wherever it lies
    step: int
    planned_steps: int
    steps_per_batch: int = 1
    level: int = 0  # of its curriculum
    base: str | None = None  # the folder of its run that holds the model under its adapter
    recipe: "Recipe"


class Recipe(LearnerSettings):
    version: Literal[1] = 1

    game: str | None = Field(
        None, description="A name from `mindgames games`, or `FILE.py:CLASS`. Give one of `game`, `mix` and `dataset`"
    )
    options: dict[str, Any] = Field({}, description="The game's options")
    seats: Seats = Field(
        (), description="Who sits in each seat: `model`, `pool` or a policy. Unset, the model takes every seat"
    )
    mix: tuple[Share, ...] = Field((), max_length=1000, description="Several games to train on")
    dataset: Path | None = Field(
        None,
        description="A JSONL file of games, or of the rows of an environment that `game` names. With"
        " `--reward_funcs`, it may be any dataset of ms-swift's",
    )
    # A folder holds these to their rows, and not to their names.
    further_datasets: Adjustable[tuple[str, ...]] = Field(
        (), description="More datasets beside `dataset`. A resume needs the same rows"
    )
    system_prompt: str | None = Field(
        None, max_length=MAX_SYSTEM_CHARS, description="A system prompt for all the games"
    )

    model: str = Field("Qwen/Qwen3-8B", description="A Hub id, a folder, or `small`")
    small_model: SmallModel = SmallModel()
    tuner: Annotated[Literal["lora", "full"], AnyCase] = Field(
        "lora", description="`lora` trains an adapter, and `full` all weights"
    )
    lora_rank: int = Field(
        8,
        ge=1,
        le=512,
        description="The adapter's rank. Colocated vLLM takes only 8, 16, 32, 64, 128, 256, 320 and 512",
    )
    merge: Incidental[bool] = Field(
        False,
        description="Merge the adapter into the result, by default for a local model. For a finished run, first"
        " delete `model/`",
    )
    warm_start: WarmStart = WarmStart(steps=0)

    steps: Adjustable[int] = Field(500, ge=1, le=MAX_STEPS, description="The number of GRPO steps")
    learning_rate: ForGrpo[float] = Field(
        gt=0,
        description=f"GRPO's peak rate. The default is {LEARNING_RATES['lora']}, or {LEARNING_RATES['full']} for full"
        " tuning",
    )
    schedule: ForGrpo[Annotated[Schedule, AnyCase]] = Field(
        "constant", description="The rate stays `constant`, or falls to 0 as `linear` or `cosine`"
    )
    warmup_steps: ForGrpo[int | float] = Field(
        0,
        ge=0,
        le=MAX_STEPS,
        description="The steps in which the rate rises from 0. A value below 1 is a share of `steps`",
    )
    beta: ForGrpo[float] = Field(0.0, ge=0, description="The weight of the KL term, which costs one more pass")
    max_length: int = Field(
        4096, ge=1, description="The longest prompt, in tokens. A longer one ends its episode as truncated"
    )
    sampling: Sampling
    evaluation: ForEvaluation[Evaluation] = Evaluation()

    gpus: Adjustable[str] = Field(
        "auto",
        description="`4+4` serves on four GPUs and trains on four, and `2` shares two. `cpu` and `cpu:1+1` use none",
    )
    nodes: Adjustable[str | None] = Field(
        None,
        description="`3+1` serves on three machines and trains on one. With a plain count, `gpus` divides each."
        " Unset, all that start the run join",
    )
    deepspeed: ForGrpo[str | None] = Field(
        None,
        description="`zero0` to `zero3`, `zero2_offload`, `zero3_offload`, or a JSON file. Full tuning on GPUs"
        " defaults to `zero2`",
    )
    server: Adjustable[Server] = Server()
    save_every: Adjustable[int] = Field(25, ge=1, description="The steps between checkpoints")
    keep_checkpoints: Adjustable[int] = Field(2, ge=1, le=10_000, description="How many recent checkpoints are kept")
    validation_episodes: Incidental[int] = Field(
        128,
        ge=1,
        le=MAX_AT_ONCE,
        description="The deals that score each checkpoint. The default is a step's episodes, or the evaluation's if"
        " fewer",
    )
    stall_minutes: Incidental[float] = Field(
        60.0, gt=0, description="The run stops when nothing finishes for this long"
    )
    wandb: Incidental[Wandb] = Wandb()
    hub: Incidental[Hub] = Hub()
    swift: ForGrpo[dict[str, Any]] = Field({}, description="Further flags of `swift rlhf`, by name")
    parent: Parent | None = Field(
        None, description="The checkpoint that a branch starts from. Naming it in place of a game sets this"
    )

    @field_validator("gpus", mode="before")
    @classmethod
    def spell_gpus(cls, value: Any) -> str:
        text = re.sub(r"\s", "", str(value)).lower()
        if text == "0":
            return "cpu"
        if not _GPUS.fullmatch(text):
            raise InputError("write gpus as SERVE+TRAIN (4+4), a count to share (1), cpu, cpu:1+1 or auto")
        return text

    @field_validator("nodes", mode="before")
    @classmethod
    def spell_nodes(cls, value: Any) -> str | None:
        text = re.sub(r"\s", "", str(value))
        if value is not None and not re.fullmatch(_COUNTS, text):
            raise InputError("write nodes as SERVE+TRAIN (3+1), or as a count (4)")
        return None if value is None else text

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
        return defaults.model_copy(update=sampling.model_dump(exclude_defaults=True))

    @model_validator(mode="before")
    @classmethod
    def _fill_defaults(cls, values: dict[str, Any]) -> dict[str, Any]:
        """Fill in the defaults that follow from another key."""
        values = merge(values)
        for section, _, name in (key.rpartition(".") for key in _MAY_BE_NULL):
            if isinstance(keys := values.get(section) if section else values, dict) and keys.get(name, 0) is None:
                del keys[name]
        trainer = values["trainer"] if isinstance(values.get("trainer"), Mapping) else {}
        tuner, estimator = (str(v).strip().lower() for v in (values.get("tuner"), trainer.get("advantage_estimator")))
        defaults = {
            "sampling": {},
            "learning_rate": LEARNING_RATES.get(tuner, LEARNING_RATES["lora"]),
            "trainer": {"scale_rewards": _SCALES.get(estimator, "group")},
            "evaluation": {"episodes": ALL} if canonical_name(str(values.get("game"))) == "qa" else {},
        }
        return merge(defaults, values)

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if sum(map(bool, (self.game and not self.environment_rows, self.mix, self.dataset))) != 1:
            raise ValueError("give exactly one of `game`, `mix` and `dataset`, or an environment and its `dataset`")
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

    @classmethod
    def reach(cls, key: str) -> Reach:
        flags = (reach for pattern, reach in FLAG_REACH.items() if fnmatchcase(key, f"swift.{pattern}"))
        return next(flags, reach_of(cls, key))

    @property
    def evaluation_sampling(self) -> Sampling:
        return self.sampling.model_copy(update=self.evaluation.sampling.model_dump(exclude_defaults=True))

    @property
    def flags(self) -> dict[str, Any]:
        return self.swift | self.server.swift

    @property
    def environment_rows(self) -> bool:
        """Whether `dataset` holds the rows of the environment that `game` names."""
        return bool(self.game and self.dataset and environment_class(self.game))

    @property
    def passes_dataset(self) -> bool:
        """Whether the trainer reads the user's own files. Otherwise the run writes its deals for it."""
        return bool(self.dataset) and not (self.game or self.rows_of(Part.TRAINING))

    @property
    def max_tokens(self) -> int:
        assert self.sampling.max_tokens
        return self.sampling.max_tokens

    @property
    def measured_episodes(self) -> int | Literal["all"]:
        """How many held-out deals the run plays: before and after GRPO, or else during it."""
        return self.evaluation.episodes or (self.trainer.eval_episodes if self.trainer.eval_every else 0)

    @property
    def ancestors(self) -> list[Parent]:
        """The checkpoints that this run descends from, oldest first."""
        return [*self.parent.recipe.ancestors, self.parent] if self.parent else []

    @property
    def first_level(self) -> int:
        """A branch goes on at its checkpoint's level, unless it changes the levels up to that one."""
        if not self.parent:
            return 0
        level, own, earlier = self.parent.level, self.trainer.curriculum, self.parent.recipe.trainer.curriculum
        return level if own and earlier and own.levels[: level + 1] == earlier.levels[: level + 1] else 0

    @property
    def row_files(self) -> list[str]:
        """The real paths of the dataset files."""
        return [os.path.realpath(name) for name in (self.dataset, *self.further_datasets) if name]

    def earlier_groups(self) -> tuple[Ancestor, ...]:
        """How far each ancestor had got in this run's rows."""
        found = []
        for each in self.ancestors:
            run = each.recipe
            is_same = (run.row_files, run.mix) == (self.row_files, self.mix)
            batches = (-(-steps // each.steps_per_batch) for steps in (each.step, each.planned_steps))
            found.append(Ancestor(run.seed, *(count * run.groups_per_step * is_same for count in batches)))
        return tuple(found)

    def deals(self) -> list[Deal]:
        """What training draws its groups from. Empty for a dataset that is not of games, which needs a reward."""
        deals = self.rows_of(Part.TRAINING) or self._given_deals()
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
        own = _with_options(self.evaluation_rows() if is_read else deals, evaluation.options)
        further = (Deal(each.game, options=each.options) for each in evaluation.games)
        return [deal.options for deal in each_kind([*own, *further]) if deal.game == "qa"]

    def seen(self, *further: Deal) -> Seen:
        """All that training may ask, the warm start and a branch's ancestors included."""
        deals, warm = self.deals(), self.warm_start
        drawn = [replace(deal, seed=None) for deal in each_kind(deals)] if warm.steps and warm.source == EXPERT else []
        chats = Path(warm.source) if warm.steps and warm.source != EXPERT else None
        earlier = self.parent.recipe.seen() if self.parent else Seen([])
        return Seen(
            [*with_levels(deals, self.trainer.curriculum), *drawn, *further, *earlier.deals], chats or earlier.chats
        )

    def _given_deals(self) -> list[Deal]:
        if self.dataset and self.game:
            rows = [deal for name in (self.dataset, *self.further_datasets) for deal in self._counted(str(name))]
            return pooled(with_system_prompt(rows, self.system_prompt), self.pool)
        if self.dataset:
            files = [self.dataset, *map(Path, filter(is_jsonl, self.further_datasets))]
            files = [file for file in files if ".jsonl#" not in file.name] or files  # ms-swift alone takes a #count
            rewarded = self.swift.get("reward_funcs") or self.swift.get("reward_model")
            files = [file for file in files if not rewarded or first_games(file)]
            deals = [deal for file in files for deal in self._read(file)]
            return pooled(with_system_prompt(deals, self.system_prompt), self.pool)
        shares = self.mix or [Share(game=str(self.game), options=self.options, seats=self.seats)]
        weighted = (share for share in shares for _ in range(share.weight))
        deals = [Deal(canonical_name(each.game), None, each.options, tuple(map(Seat, each.seats))) for each in weighted]
        return pooled(with_system_prompt(deals, self.system_prompt), self.pool)

    def _counted(self, name: str) -> list[Deal]:
        """As in ms-swift, a #count takes every row as often as that fits, and a sample of them for the rest."""
        file, count = with_count(name)
        deals = self._read(Path(file))
        laps, rest = divmod(count or len(deals), len(deals))
        sample = [deals[place] for place in sorted(random.Random(0).sample(range(len(deals)), rest))]
        return deals * laps + sample

    def _read(self, file: Path) -> list[Deal]:
        return read_again(file, Deal(self.game, options=self.options) if self.game else None)

    def evaluation_rows(self) -> list[Deal]:
        return self._read(self.evaluation.dataset) if self.evaluation.dataset else []

    def rows_of(self, part: Part) -> list[Deal]:
        """One part of an environment's questions. Training gets every row that no measure needs."""
        if not (self.dataset and are_questions(deals := self._given_deals())):
            return []
        reported = self.evaluation_rows() or (None if self.measured_episodes else [])
        rows = parts_of(deals, reported, validates=bool(self.keep_best) or part is Part.VALIDATION)[part]
        return rows if part is Part.TRAINING else self._new_to_ancestors(rows)

    def _new_to_ancestors(self, rows: list[Deal]) -> list[Deal]:
        """The rows that no ancestor trained on. An ancestor may have divided the same rows otherwise."""
        trained = {row_id(deal) for each in self.ancestors for deal in each.recipe.rows_of(Part.TRAINING)}
        return [deal for deal in rows if row_id(deal) not in trained] if trained else rows

    def held_out_deals(self, episodes: int | None = None) -> list[Deal]:
        """The deals of the evaluations before and after GRPO."""
        seats, options = self.evaluation.seats, self.evaluation.options
        most = episodes or (None if self.evaluation.episodes == ALL else self.evaluation.episodes)
        if self.evaluation.dataset:
            rows = _with_options(self.evaluation_rows(), options)
            rows = list(seeded(with_system_prompt(rows, self.system_prompt)))[:most]
            rows = of_each_kind(list(filter(self.seen().allows, self._new_to_ancestors(rows))), rows)
            table = self if seats or self.pool.members else TableSettings(rotate_seats=False)
            return at_fixed_tables(pooled(rows, self.pool, needs_a_seat=False), table, seats)
        if rows := self.rows_of(Part.HELD_OUT):
            return list(seeded(_with_options(rows, options)))[:most]
        if self.rows_of(Part.TRAINING):
            raise InputError(f"the run held out no row of {self.dataset}; name its game, and other rows with --dataset")
        return held_out(_with_options(self._given_deals(), options), most, self, seats, self.seen())

    def curve_deals(self) -> list[Deal]:
        """The held-out deals that are played every `trainer.eval_every` steps."""
        most = self.trainer.eval_episodes if self.trainer.eval_every else 0
        return in_proportion(self.held_out_deals(None if self.evaluation.episodes else most), most) if most else []

    def validation_deals(self) -> list[Deal]:
        """The deals that choose the best checkpoints. None of them is among the deals that the run reports."""
        if self.rows_of(Part.TRAINING):
            if not (rows := self.rows_of(Part.VALIDATION)):
                raise InputError(f"{self.dataset} has too few rows to keep one for validation; set keep_best=0")
            return list(seeded(rows, FIRST_VALIDATION_SEED))[: self.validation_episodes]
        deals = self.deals()
        # Where every row names its seed, a run may report any question that they leave, even one of validation's.
        is_named = self.measured_episodes and any(deal.seed is not None for deal in deals)
        reported = (self.held_out_deals() or self.curve_deals()) if is_named else []
        seen = self.seen(*reported)
        return for_validation(deals, self.validation_episodes, self, _if_they_fit(self.evaluation.seats, deals), seen)

    def replace(self, **changes: Any) -> "Recipe":
        """A copy with other values. Sections and `options` are merged key by key."""
        return validate(Recipe, merge(self.model_dump(), as_keys(changes)), "recipe")

    def to_yaml(self) -> str:
        """The recipe as text, beginning with what is played."""
        values = self.model_dump(mode="json")
        return dump_yaml({key: values[key] for key in Recipe.__annotations__ if key != "parent"} | values)


Parent.model_rebuild()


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
