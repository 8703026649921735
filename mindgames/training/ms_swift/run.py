"""One run of a recipe by ms-swift: its devices, its models, its commands and its checks."""

import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from mindgames.core import InputError, Sampling, each_kind
from mindgames.core.errors import require
from mindgames.policies.adapters import base_of, is_adapter, lies_on
from mindgames.policies.bot import bot_names
from mindgames.policies.folders import marked_checkpoints
from mindgames.publishing.publish import describe_services
from mindgames.rl.pool import meets_past
from mindgames.runtime.layout import Layout, Nodes, choose_layout, visible_gpus
from mindgames.runtime.ports import check_free, check_port
from mindgames.runtime.vllm_server import check_gpu_serving
from mindgames.swift.flags import listed, meaning
from mindgames.swift.limits import refuse_kl_in_reward, unsupported
from mindgames.training.backend import Backend
from mindgames.training.display import Display
from mindgames.training.folder import TrainingFolder
from mindgames.training.ms_swift import commands, disk, flags, preflight
from mindgames.training.ms_swift.commands import Command, Commands, Room
from mindgames.training.ms_swift.export import SHORT_TYPES, dtype_of
from mindgames.training.ms_swift.fit import Fit
from mindgames.training.ms_swift.memory import Shape
from mindgames.training.ms_swift.preflight import ModelFacts
from mindgames.training.ms_swift.servers import Servers
from mindgames.training.names import as_variable, keys_by
from mindgames.training.recipe import SMALL_MODEL, Recipe, load_recipe
from mindgames.training.sections import EXPERT
from mindgames.training.warm_rows import check_warm_rows

_SERVER_KEYS = {"model": "model", "port": "server.port", "host": "server.host"}
_CHECKED_HERE = ("generation_batch_size", "vllm_max_model_len", "vllm_server_timeout")
_KNOWN_GOOD = {"scale_rewards": "none", "warmup_steps": 10}  # as the package's recipes have them
_FIRST_LEARNING_RATE = 1e-5  # for either tuner
_TUNED = 4  # the generation of defaults that has today's recipes, overlap, and a copy of the model on each GPU
_ALONE = {"NNODES": "1", "NODE_RANK": "0", "MASTER_ADDR": "127.0.0.1"}


class PlannedRun(Backend):
    """The half of the back end that starts no work. `variables` are a launcher's, for the trainer."""

    def __init__(
        self,
        recipe: Recipe,
        folder: TrainingFolder,
        display: Display | None = None,
        variables: Mapping[str, str] | None = None,
    ) -> None:
        recipe = recipe.as_earlier() if folder.defaults < _TUNED else recipe
        super().__init__(_as_first_begun(recipe, folder) if folder.defaults == 1 else recipe, folder, display)
        self.small, self.variables = recipe.model == SMALL_MODEL, dict(variables or {})
        self.spell = as_variable if folder.flat else str  # only a launcher makes such a folder
        layout = choose_layout("cpu" if self.small and recipe.gpus == "auto" else recipe.gpus)
        mode = layout.mode if folder.keeps_flags and not folder.flat else flags.sampler_mode(recipe.swift, layout.mode)
        self.layout = replace(layout, mode=mode, nodes=Nodes.read())
        self.leads = self.layout.nodes.leads  # of several machines that train together, one keeps the folder
        self.recipe, folder.settle = self._settled(self.recipe), self._as_it_ran
        if (earlier := recipe.as_earlier().lora_rank) != recipe.lora_rank and self._takes_rank(earlier):
            self.recipe = self.recipe.replace(lora_rank=earlier)
        if "warmup_ratio" in recipe.swift and recipe.is_packaged("swift.warmup_steps"):
            self.recipe.swift.pop("warmup_steps", None)  # ms-swift refuses the two together
        if self.recipe.system_prompt:
            self.deals = self.recipe.deals()  # those that were read to settle the flags lack it
        self.first_model = str(folder.base) if self.small else os.path.expanduser(recipe.model)
        self.imitates = self.small and recipe.warm_start.source == EXPERT  # and needs no start of ms-swift for it
        self.sft_rows = folder.sft / "rows.jsonl"
        self.variables |= {} if commands.allows_hf(recipe) else {"USE_HF": "0"}
        self.uses_hf = self.variables.get("USE_HF") != "0"

    @property
    def start_adapter(self) -> str | None:
        """A LoRA warm start's, which GRPO goes on training."""
        warm_start, by_lora = self.folder.warm_start, self.recipe.tuner == "lora" and not self.imitates
        is_one = is_adapter(warm_start) if warm_start.exists() else by_lora
        return str(warm_start) if self.recipe.warm_start.steps and is_one else None

    @property
    def base_model(self) -> str:
        """The whole model that GRPO loads."""
        is_warm = self.recipe.warm_start.steps and not self.start_adapter
        return str(self.folder.warm_start) if is_warm else self.first_model

    @property
    def merges(self) -> bool:
        """An adapter stays one if others can fetch its base. One for a folder of this machine is merged into it."""
        is_local = self.base_model != self.first_model or self.small or os.path.isdir(self.first_model)
        return self.recipe.tuner == "lora" and bool(self.deals) and not self.folder.flat and is_local

    @property
    def model_dtype(self) -> str | None:
        """The model's own type, or the shorter one that it is trained in."""
        asked = meaning(self.recipe.flags.get("torch_dtype"))
        config = self._facts(offline=True).config
        return asked if asked in SHORT_TYPES else dtype_of(config) or dtype_of(config.get("text_config") or {})

    @property
    def needs_no_start(self) -> bool:
        """A finished run has no more use for the models that it began with, so they may have been deleted."""
        stages = (measure.folder(stage) for measure in self.measures for stage in ("before", "after"))
        return self.is_trained and self.folder.model_step() >= self.recipe.steps and all(map(Path.exists, stages))

    def _takes_rank(self, smaller: int) -> bool:
        """In place of the package's, for which another command's server may have no room. A folder keeps its own."""
        if self.folder.step() or self.folder.before.exists() or self.folder.warm_start.exists():
            return self.folder.recipe.exists() and load_recipe(self.folder.recipe).lora_rank == smaller
        return self.layout.mode == "server" and not self.layout.serve

    def _settled(self, recipe: Recipe) -> Recipe:
        return flags.settled(recipe, self.layout, games=bool(self.deals), as_typed=self.folder.keeps_flags)

    def _as_it_ran(self, stored: Recipe) -> Recipe:
        if self.folder.flat:  # an older launcher stored the groups, but not the flag that they came from
            stored = stored.replace(swift={"generation_batch_size": stored.group_size * stored.groups_per_step})
        return self._settled(stored)

    @cached_property
    def servers(self) -> Servers | None:
        """Those that this run does not start."""
        is_served = self.layout.mode == "server" and not self.layout.serve
        return Servers(self.recipe.swift, self.display.say) if is_served else None

    @property
    def is_trained(self) -> bool:
        return "num_train_epochs" not in self.recipe.swift and super().is_trained

    @property
    def context(self) -> int:
        return commands.context(self._for_commands(), self._facts(offline=True).context)

    @property
    def evaluation_context(self) -> int:
        """A further game may have longer prompts and replies than training has."""
        recipe = self._for_commands()
        if recipe.evaluation.games:
            prompt = max(recipe.max_length, Recipe.model_fields["max_length"].default)
            reply = max(each.sampling.max_tokens or 0 for each in self.measures)
            recipe = recipe.model_copy(update={"max_length": prompt, "sampling": Sampling(max_tokens=reply)})
        return commands.context(recipe, self._facts(offline=True).context)

    @property
    def in_float32(self) -> bool:
        """On a CPU, unless the run rehearses one on GPUs, as it has since the second generation of defaults."""
        return self.layout.cpu and (self.layout.mode == "transformers" or self.folder.defaults == 1)

    @cached_property
    def room(self) -> Room:
        recipe, frozen = self.recipe, [seat.name for seat in self.guest_tables if seat.kind == "hf"]
        past = recipe.pool.snapshots if meets_past(self.deals, recipe.pool) else 0
        if recipe.tuner != "lora" or not meaning(recipe.flags.get("vllm_enable_lora", True)):
            return Room(copies=len(frozen) + past)
        shared = sum(
            lies_on(name, self.base_model, recipe.lora_rank) or os.path.abspath(name) == self.start_adapter
            for name in frozen
        )
        return Room(shared + past, len(frozen) - shared)

    @property
    def served(self) -> Recipe:
        """The recipe of the commands, with the server's share-out of its GPUs."""
        recipe, layout = self._for_commands(), self.layout
        if layout.cpu or self.folder.defaults < _TUNED:
            return recipe
        config = self._facts(offline=True).config
        return commands.with_a_copy_on_each_gpu(recipe, config, layout.serve, self.context, self.room.server_memory)

    def plan(self) -> list[Command]:
        warms = self.recipe.warm_start.steps and self.leads and not self.imitates
        return [*([self.sft_command()] if warms else []), *self.grpo_commands()]

    def sft_command(self) -> Command:
        layout = Layout(self.layout.mode, self.layout.cpu, train=self.layout.devices)
        command = Commands(self.recipe, layout, self.first_model).warm_start(self.sft_rows, self.folder.sft)
        return command.updated({}, _ALONE if self.layout.nodes.variables() else {})

    def grpo_commands(self) -> list[Command]:
        """The server's, if this machine runs one, and then the trainer's. Each call picks ports that are free now."""
        planned = Commands(self.served, self.layout, self.base_model, self.context, self.room, self.start_adapter)
        server = planned.server() if self.layout.serve else None
        if server and self.in_float32:
            server = server.updated({"torch_dtype": "float32"})
        trainer = planned.trainer(self.folder, server, len(self.deals), self.keep_best).updated({}, self.variables)
        if self.servers:
            trainer = trainer.updated(self.servers.flags(), self.servers.nccl())
        return [server, trainer] if server and self.leads else [trainer]  # only the first rank talks to a server

    def _for_commands(self) -> Recipe:
        """Less the flags that the layout stands for, or that did nothing when the folder was begun."""
        dropped = ["vllm_server_host"] * bool(self.layout.serve) + list(flags.MODE_FLAGS)
        if self.folder.keeps_flags:
            idle = ["vllm_max_model_len"] * (self.layout.mode != "colocate")
            dropped = [*unsupported(self.recipe.swift), *idle] if self.deals else []
        kept = {name: value for name, value in self.recipe.swift.items() if name not in dropped}
        if self.folder.flat and self.deals and "wandb" in (reporters := listed(kept.get("report_to"))):
            kept["report_to"] = [name for name in reporters if name != "wandb"] or "none"  # we log the games to it
        trainer = self.recipe.trainer.model_copy(update={"overlap": True} if self._overlaps_by_default else {})
        return self.recipe.model_copy(update={"swift": kept, "trainer": trainer})

    @property
    def _overlaps_by_default(self) -> bool:
        trainer, is_new = self.recipe.trainer, self.folder.defaults >= _TUNED
        allows = trainer.overlap is None and trainer.correct_sampler is not False and not self._repeats_batches
        return is_new and allows and self.layout.mode == "server" and bool(self.deals)

    @property
    def _repeats_batches(self) -> bool:
        return meaning(self.recipe.swift.get("num_iterations")) not in (None, 1)

    def _facts(self, offline: bool) -> ModelFacts:
        if self.small and not self.folder.base.exists():
            return ModelFacts()  # its lengths are checked as soon as it is built
        revision = self.recipe.swift.get("model_revision")
        return preflight.model_facts(self.first_model, offline=offline, revision=revision, uses_hf=self.uses_hf)

    def check(self, *, dry_run: bool) -> None:
        recipe, layout, say = self.recipe, self.layout, self.display.say
        self._check_flags()
        super().check(dry_run=dry_run)
        self._check_warm_start()
        self._check_room()
        if recipe.trainer.overlap and layout.mode != "server":
            raise InputError(f"{self.spell('trainer.overlap')} needs a rollout server (--gpus 1+1); or set it to false")
        if recipe.trainer.overlap and self.deals and self._repeats_batches:
            raise InputError(f"{self.spell('trainer.overlap')} cannot go with --num_iterations; turn one of them off")
        self._check_resume()
        preflight.check_deepspeed(commands.deepspeed(recipe, layout), dry_run)
        if self.servers:
            self.servers.check_against(recipe, layout, dry_run, {} if self.folder.keeps_flags else recipe.swift)
        if not self.folder.keeps_flags:
            own = meaning(recipe.flags.get("vllm_enable_lora", True))
            adapters = self.servers.take_adapters if self.servers else own
            flags.refuse_unshared(recipe, layout, games=bool(self.deals), takes_adapters=adapters)
        planned = self.grpo_commands()
        for command in planned:
            preflight.check_plugins(command)
        self._check_batch(planned[-1].flags["generation_batch_size"])
        describe_services(recipe.wandb, recipe.hub, self.folder.path, say)
        if not dry_run:
            self._check_machine(planned[-1])
        self._check_model(dry_run)

    def _check_flags(self) -> None:
        recipe = self.recipe
        flags.check_extra_flags(recipe.swift, keys_by("flag"))
        flags.check_extra_flags(recipe.server.swift, _SERVER_KEYS)
        if recipe.evaluation.episodes or recipe.warm_start.steps or not self.folder.flat:
            for name in recipe.swift.keys() & {"model_revision", "adapters"}:
                raise InputError(f"--{name} would reach the trainer but not the evaluation; give --model its folder")
        if not self.folder.keeps_flags:
            flags.refuse_misplaced(recipe, self.layout)
            flags.refuse_everywhere(recipe.flags, self.deals)
            flags.serve_flags(recipe.flags)
            if self.deals:
                refuse_kl_in_reward(recipe.swift | {"beta": recipe.beta})

    def _check_resume(self) -> None:
        folder, checkpoint = self.folder, self.folder.last_checkpoint()
        if self.needs_no_start:
            return
        # To begin again would replace all that. A run that had only got to its first checkpoint has little to lose.
        has_got_far = folder.model_step() or folder.after.exists() or folder.finished_steps() > self.recipe.save_every
        if self.deals and has_got_far and not (checkpoint or self.is_trained):
            raise InputError(
                f"{folder.path} holds a run that has trained, but no whole checkpoint in {folder.checkpoints} to go on"
                " from; restore one with its optimiser, or train in another folder"
            )
        saved = folder.last_weights()
        began_on = Path(base_of(saved)).name if saved and is_adapter(saved) else None
        if self.start_adapter and began_on == folder.warm_start.name != Path(self.first_model).name:
            raise InputError(f"{saved} is an adapter for the model that was in {folder.warm_start}; restore that")
        if not self.is_trained:
            folder.check_ranks(self.layout.ranks, folder.checkpoints)
        if not folder.warm_start.exists():
            folder.check_ranks(len(self.layout.devices), folder.sft)
        if not (checkpoint or self.is_trained):
            flags.refuse_idle(self.recipe, self.layout)

    def _check_room(self) -> None:
        for seat in (seat for seat in self.guest_tables if seat.kind == "mint"):
            raise InputError(f"{seat[:80]} is on a MinT server, so only --backend mint can seat it")
        if self.room.copies and not self.layout.cpu:
            self.display.warn(
                f"up to {self.room.copies} frozen models will each be loaded whole beside the sampler, which the"
                " estimate of memory leaves out; LoRA adapters of the model would share its copy (docs/pools.md)"
            )

    def _check_warm_start(self) -> None:
        warm = self.recipe.warm_start
        if warm.steps and warm.source != EXPERT:
            preflight.check_sft_rows(Path(warm.source))
        elif warm.steps:
            for deal in (deal for deal in each_kind(self.levels) if warm.bot not in bot_names(deal.make())):
                raise InputError(f"{deal.game} has no `{warm.bot}` bot to learn from; set warm_start.steps=0")

    def check_warm_rows(self, facts: ModelFacts, warn: Callable[[str], None]) -> None:
        """A folder that has its warm start goes on from it."""
        if self.recipe.warm_start.steps and not self.folder.warm_start.exists():
            check_warm_rows(self.recipe, self.deals, facts.tokenizer, warn)

    def _check_batch(self, episodes: int) -> None:
        recipe, by_flag = self.recipe, "generation_batch_size" in self.recipe.swift
        per_group = not (by_flag or self.folder.flat)
        setting = "--generation_batch_size" if by_flag else "groups_per_step"
        setting = "GENERATION_BATCH_SIZE" if self.folder.flat else setting
        if by_flag and not self.folder.flat:
            self.display.say(f"By ms-swift's batch flags, a step plays {episodes} episodes")
        preflight.check_batch(episodes, recipe.group_size, self.layout.ranks, setting, per_group)
        more = f"{setting}={8 if per_group else 8 * recipe.group_size}"
        for line in preflight.advice(recipe, episodes, more, self.spell("sampling.max_tokens")) if self.deals else ():
            self.display.say(line)

    def _check_machine(self, trainer: Command) -> None:
        layout, server = self.layout, self.recipe.server
        if not layout.cpu:
            visible = len(visible_gpus())
            fitting = f"{visible // 2}+{visible - visible // 2}" if visible > 1 else visible or "cpu"
            setting, advice = f"gpus={self.recipe.gpus}", f"use --gpus {fitting}"
            if 0 < visible < len(layout.devices):
                raise InputError(f"{setting} needs {len(layout.devices)} GPUs and {visible} are visible; {advice}")
            preflight.check_gpus(layout.devices, setting, advice)
        require("swift", "train")
        if layout.mode != "transformers":
            require("vllm", "serve")
        serves = layout.mode == "colocate" or (self.leads and (self.recipe.evaluation.episodes or layout.serve))
        if serves and layout.mode != "transformers" and not layout.cpu:
            check_gpu_serving(layout.devices)
        if not self.leads:
            return
        check_free(int(trainer.variables["MASTER_PORT"]), "MASTER_PORT")
        if self.servers:
            self.servers.check_sync_ports()
        elif layout.serve:
            if server.port and server.port == server.sync_port:
                raise InputError(f"server.port and server.sync_port are both {server.port}; leave one out")
            check_port(server.port or 0, server.host, "server.port", self.display.say)
            check_free(server.sync_port or 0, "server.sync_port")

    def _check_model(self, dry_run: bool) -> None:
        facts = self._facts(offline=dry_run)  # first, since the commands depend on the files that this fetches
        recipe, layout, planned = self._for_commands(), self.layout, self.grpo_commands()
        evaluates = bool(recipe.evaluation.episodes)
        if layout.mode != "transformers" and (evaluates or not self.servers):
            size, gpus = commands.tensor_parallel(self.served, layout), len(layout.serve or layout.train)
            preflight.check_tensor_parallel(facts, size, gpus, self.spell("server.tensor_parallel"))
        longest = preflight.longest_prompt(facts, self.levels) if self.levels else None
        asked = self.servers.context if self.servers else commands.count(recipe.flags, "vllm_max_model_len")
        preflight.check_lengths(longest, recipe, asked or facts.context, self.spell)
        self.check_warm_rows(facts, self.display.warn)
        if self.is_trained:
            return
        fit = Fit(facts, planned, self.spell, self.display.say, dry_run)
        fit.check_memory(recipe, layout if self.leads else replace(layout, serve=()), evaluates=evaluates)
        if self.leads:
            self._check_disk(facts, planned[-1], dry_run)
        if not self.folder.keeps_flags:
            fit.check_family()
            # The small model has no other template than its own, and another's server has checked its prompts.
            prompted = self.deals if not self.small and (evaluates or not self.servers) else ()
            added = recipe.flags.keys() - {*commands.SERVER_ADDRESS, *_CHECKED_HERE}
            added -= {name for name, value in _KNOWN_GOOD.items() if recipe.swift.get(name) == value}
            if dry_run and self.folder.flat:  # a launcher's variables may name what only another machine has
                added -= {"reward_funcs", "reward_model", "external_plugins"}
            if set(listed(recipe.swift.get("report_to"))) <= {"tensorboard", "none", "wandb"}:  # which `train` installs
                added -= {"report_to"}
            fit.ask_swift(flags=bool(added), deals=prompted, rows=recipe.dataset, evaluates=evaluates)

    def _check_disk(self, facts: ModelFacts, trainer: Command, dry_run: bool) -> None:
        if shape := Shape.read(facts.config):
            recipe, flags = self.recipe, trainer.flags
            limit = meaning(flags["save_total_limit"])
            kept = int(limit) if isinstance(limit, float) and limit > 0 else recipe.steps
            past = recipe.pool.snapshots if self.deals and meets_past(self.deals, recipe.pool) else 0
            first, saved = self.folder.step(), len(marked_checkpoints(self.folder.checkpoints))
            plan = disk.Plan(recipe, kept, self.keep_best, past, bool(flags["deepspeed"]), self.merges, first, saved)
            is_certain = shape.exact and not any(name.startswith(disk.SAVE_ROOM) for name in recipe.swift)
            disk.check_disk(shape, plan, self.folder, self.display.say, refuses=is_certain and not dry_run)


def _as_first_begun(recipe: Recipe, folder: TrainingFolder) -> Recipe:
    """The recipe with the first generation of defaults written out, where it leaves a key to them."""
    chosen = recipe.chosen()
    first: dict[str, Any] = {"learning_rate": chosen.get("learning_rate", _FIRST_LEARNING_RATE)}
    if recipe.trainer.correct_sampler is None:
        first["trainer"] = {"correct_sampler": False}
    if recipe.sampling.thinking and "max_tokens" not in chosen["sampling"]:
        first["sampling"] = {"max_tokens": load_recipe(folder.recipe).max_tokens}
    return recipe.replace(**first)
