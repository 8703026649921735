"""What a run by ms-swift will start: on which devices, with which models, by which commands."""

import os
from collections.abc import Collection, Mapping
from functools import cached_property
from pathlib import Path

from mindgames.core import Sampling
from mindgames.policies.adapters import is_adapter
from mindgames.runs.folder import TrainingFolder
from mindgames.runs.recipe import SMALL_MODEL, Recipe
from mindgames.runs.sections import EXPERT
from mindgames.runtime.layout import Layout
from mindgames.swift.flags import meaning
from mindgames.training.backend import EVERY_KEY, Backend
from mindgames.training.display import Display
from mindgames.training.lookup import folder_behind
from mindgames.training.ms_swift import commands
from mindgames.training.ms_swift.commands import Command, Commands
from mindgames.training.ms_swift.export import SHORT_TYPES, dtype_of
from mindgames.training.ms_swift.flags import layout_of
from mindgames.training.ms_swift.machine import FrozenModels, facts_of, frozen_models
from mindgames.training.ms_swift.preflight import ModelFacts
from mindgames.training.ms_swift.servers import Servers
from mindgames.training.ms_swift.teacher import Teacher

_ALONE = {"NNODES": "1", "NODE_RANK": "0", "MASTER_ADDR": "127.0.0.1"}


class Plan(Backend):
    """The half of the back end that starts no work."""

    def __init__(
        self,
        recipe: Recipe,
        folder: TrainingFolder,
        display: Display | None = None,
        typed: Collection[str] = EVERY_KEY,
        launcher: Mapping[str, str] | None = None,
    ) -> None:
        """A trainer launcher gives its variables for the trainer. It shows the trainer's own output."""
        super().__init__(recipe, folder, display, typed)
        self.launcher, self.layout = launcher, layout_of(recipe)
        self.leads = self.layout.nodes.leads
        self.small = recipe.model == SMALL_MODEL
        self.first_model = str(folder.base) if self.small else os.path.expanduser(recipe.model)
        if (parent := recipe.parent) and (parent.base or self.small):
            self.first_model = str(folder.base if parent.base else folder.start)
        self.imitates = self.small and recipe.warm_start.source == EXPERT  # and needs no start of ms-swift for it
        self.runs_sft = bool(recipe.warm_start.steps) and not self.imitates
        self.sft_rows = folder.sft / "rows.jsonl"

    @property
    def first_model_name(self) -> str:
        """The name by which an adapter finds `first_model` from any working directory."""
        return os.path.abspath(self.first_model) if os.path.isdir(self.first_model) else self.first_model

    @property
    def start_adapter(self) -> str | None:
        """The adapter that GRPO goes on training: that of a LoRA warm start or of a branch's checkpoint."""
        if self.recipe.parent:
            return str(self.start) if self.recipe.tuner == "lora" else None
        warm_start, by_lora = self.folder.warm_start, self.recipe.tuner == "lora" and not self.imitates
        is_one = is_adapter(warm_start) if warm_start.exists() else by_lora
        return str(warm_start) if self.recipe.warm_start.steps and is_one else None

    @property
    def base_model(self) -> str:
        """The whole model that GRPO loads."""
        is_warm = (self.recipe.warm_start.steps or self.recipe.parent) and not self.start_adapter
        return str(self.start) if is_warm else self.first_model

    @property
    def still_to_copy(self) -> dict[Path, Path]:
        """Each folder that a branch lacks, with the one of its parent's that it will be a copy of."""
        if not (parent := self.recipe.parent):
            return {}
        run = folder_behind(str(parent.checkpoint)) or TrainingFolder(parent.checkpoint.parent.parent)
        sources = ({self.folder.base: run.path / parent.base} if parent.base else {}) | {self.start: parent.checkpoint}
        return {place: source for place, source in sources.items() if not place.exists()}

    @property
    def merges(self) -> bool:
        """Nobody can fetch a warm start that is a whole model, so an adapter for one is merged in any case."""
        lies_on_warm_start = self.base_model != os.path.expanduser(self.recipe.model) and not self.small
        return self.recipe.tuner == "lora" and (self.recipe.merge or lies_on_warm_start)

    @property
    def model_dtype(self) -> str | None:
        """The model's own type, or the shorter one that it is trained in."""
        asked, config = meaning(self.recipe.flags.get("torch_dtype")), self.facts().config
        return asked if asked in SHORT_TYPES else dtype_of(config) or dtype_of(config.get("text_config") or {})

    @property
    def is_trained(self) -> bool:
        return "num_train_epochs" not in self.recipe.swift and super().is_trained

    @property
    def is_finished(self) -> bool:
        """A finished run has no more use for the models that it began with, so they may have been deleted."""
        stages = (measure.folder(stage) for measure in self.measures for stage in ("before", "after"))
        return self.is_trained and self.folder.model_step() >= self.recipe.steps and all(map(Path.exists, stages))

    @cached_property
    def servers(self) -> Servers | None:
        """The rollout servers that another command started."""
        is_served = self.layout.mode == "server" and not self.layout.serve
        return Servers(self.recipe.swift, self.display.say) if is_served else None

    @cached_property
    def frozen(self) -> FrozenModels:
        return frozen_models(self.recipe, self.deals, self.guest_tables, self.base_model)

    @property
    def teacher(self) -> Teacher | None:
        return Teacher.of(self.recipe, self.base_model)

    def facts(self, *, offline: bool = True) -> ModelFacts:
        model = str(self.still_to_copy.get(Path(self.first_model), self.first_model))
        if self.small and not os.path.exists(model):
            return ModelFacts()  # its lengths are checked as soon as it is built
        return facts_of(self.recipe, model, offline=offline)

    @property
    def evaluation_context(self) -> int:
        """A further game may have longer prompts and replies than training has."""
        recipe = self.recipe
        if recipe.evaluation.games:
            prompt = max(recipe.max_length, Recipe.model_fields["max_length"].default)
            reply = max(each.sampling.max_tokens or 0 for each in self.measures)
            recipe = recipe.model_copy(update={"max_length": prompt, "sampling": Sampling(max_tokens=reply)})
        return commands.context(recipe, self.facts().context)

    def plan(self) -> list[Command]:
        return [*([self.sft_command()] if self.runs_sft else []), *self.grpo_commands()]

    def sft_command(self) -> Command:
        layout = Layout(self.layout.mode, self.layout.cpu, train=self.layout.devices)
        command = Commands(self.recipe, layout, self.first_model).warm_start(self.sft_rows, self.folder.sft)
        return command.updated({}, _ALONE if self.layout.nodes.variables() else {})

    def grpo_commands(self) -> list[Command]:
        """The server's command, if the run has one, and then the trainer's. Each call picks ports that are free."""
        facts, slots = self.facts(), commands.adapter_slots(self.frozen.adapters)
        context = commands.context(self.recipe, facts.context)
        planned = Commands(self.recipe, self.layout, self.base_model, facts.config, context, slots, self.start_adapter)
        server = planned.server() if self.layout.serve else None
        trainer = planned.trainer(self.folder, server, len(self.deals), bool(self.validation_deals))
        trainer = trainer.updated(teacher.flags if (teacher := self.teacher) else {}, self.launcher)
        if self.servers:
            trainer = trainer.updated(self.servers.flags(), self.servers.nccl())
        return [server, trainer] if server else [trainer]
