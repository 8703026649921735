"""One run of a recipe in a folder: its devices, its models, its commands and its checks."""

import os
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from mindgames.core import Deal, InputError
from mindgames.core.errors import require
from mindgames.core.registry import canonical_name
from mindgames.datasets.files import check_seats
from mindgames.publishing.publish import describe_services
from mindgames.runtime.layout import choose_layout, visible_gpus
from mindgames.training.folder import Folder
from mindgames.training.ms_swift import flags, plan, preflight
from mindgames.training.ms_swift.defaults import as_begun, ignored_flags
from mindgames.training.ms_swift.fit import RECIPE_NAMES, Fit
from mindgames.training.ms_swift.plan import Command
from mindgames.training.ms_swift.preflight import ModelFacts
from mindgames.training.recipe import EXPERT, SMALL_MODEL, Recipe

LENGTH_KEYS = {"prompt": "max_length", "reply": "sampling.max_tokens"}
_SERVER_KEYS = {"model": "model", "port": "server.port", "host": "server.host"}


class Run:
    def __init__(self, recipe: Recipe, folder: Folder) -> None:
        self.folder, self.small = folder, recipe.model == SMALL_MODEL
        self.stored = self.recipe = as_begun(recipe, folder)
        self.layout = choose_layout("cpu" if self.small and recipe.gpus == "auto" else recipe.gpus)
        if folder.keeps_flags:
            kept = {n: value for n, value in recipe.swift.items() if n not in ignored_flags(recipe, self.layout)}
            self.recipe = self.stored.model_copy(update={"swift": kept})
        else:
            self.recipe, self.layout = flags.honoured(self.stored, self.layout)
        self.first_model = str(folder.base) if self.small else os.path.expanduser(recipe.model)
        self.start_model = str(folder.warm_start) if recipe.warm_start.steps else self.first_model
        self.imitates = self.small and recipe.warm_start.source == EXPERT  # and needs no start of ms-swift for it
        self.sft_rows = folder.sft / "rows.jsonl"
        self.sft_checkpoint = folder.sft / f"checkpoint-{recipe.warm_start.steps}"

    @cached_property
    def deals(self) -> list[Deal]:
        return self.recipe.deals()

    def every_level(self) -> list[Deal]:
        """The deals, and those that a curriculum turns them into."""
        curriculum = self.recipe.trainer.curriculum
        if not curriculum:
            return self.deals
        taught = [deal for deal in self.deals if deal.game == canonical_name(curriculum.game)]
        if not taught:
            raise InputError(f"trainer.curriculum.game is {curriculum.game}, but the run plays {self.deals[0].game}")
        return self.deals + [replace(d, options=d.options | level) for d in taught for level in curriculum.levels]

    @property
    def context(self) -> int:
        facts = preflight.model_facts(self.first_model, offline=True)
        return plan.context(self.recipe, facts.context)

    @property
    def in_float32(self) -> bool:
        """On a CPU, unless the run rehearses one on GPUs, as it has since the second generation of defaults."""
        return self.layout.cpu and (self.layout.mode == "transformers" or self.folder.defaults == 1)

    def sft_command(self) -> Command:
        layout = replace(self.layout, serve=(), train=self.layout.devices)
        return plan.sft_command(
            self.recipe, layout, self.first_model, dataset=self.sft_rows, checkpoints=self.folder.sft
        )

    def grpo_commands(self) -> list[Command]:
        """The server's, where there is one, and then the trainer's. Each call picks ports that are free now."""
        recipe, folder, model = self.recipe, self.folder, self.start_model
        context = self.context
        server = plan.server_command(recipe, self.layout, model, context) if self.layout.mode == "server" else None
        if server and self.in_float32:
            server = server.updated({"torch_dtype": "float32"})
        trainer = plan.trainer_command(
            recipe,
            self.layout,
            model,
            context,
            dataset=recipe.dataset or folder.dataset,
            checkpoints=folder.checkpoints,
            run_dir=folder.path,
            server=server,
        ).updated({"resume_from_checkpoint": folder.last_checkpoint()})
        return [server, trainer] if server else [trainer]

    def check(self, say: Callable[[str], None], *, dry_run: bool) -> None:
        """Quickest first. A dry run leaves out what depends on this machine or on a network."""
        recipe, layout = self.recipe, self.layout
        plan.check_extra_flags(recipe.swift)
        plan.check_extra_flags(recipe.server.swift, _SERVER_KEYS)
        for name in recipe.swift.keys() & {"model_revision", "adapters"}:
            raise InputError(
                f"--{name} would reach the trainer but not the evaluation; give --model that model's folder"
            )
        self._check_games()
        self.folder.check(self.stored)
        if not self.folder.keeps_flags:
            given = self.stored.swift | self.stored.server.swift
            flags.refuse_everywhere(given, self.deals)
            flags.serve_flags(given)
        self.folder.check_ranks(len(layout.train), recipe.steps)
        preflight.check_deepspeed(plan.deepspeed(recipe, layout), dry_run)
        commands = self.grpo_commands()
        for command in commands:
            preflight.check_plugins(command)
        batch = plan.count(commands[-1].flags, "generation_batch_size") or 0
        by_flag = "generation_batch_size" in recipe.swift
        setting = "--generation_batch_size" if by_flag else "groups_per_step"
        if by_flag:
            say(f"By ms-swift's batch flags, a step plays {batch} episodes")
        preflight.check_batch(batch, recipe.group_size, len(layout.train), setting, per_group=not by_flag)
        more = f"{setting}={8 * recipe.group_size if by_flag else 8}"
        for line in preflight.advice(recipe, batch, more, LENGTH_KEYS["reply"]):
            say(line)
        describe_services(recipe.wandb, recipe.hub, self.folder.path, say)
        if not dry_run:
            self._check_machine(say)
        self._check_model(commands, say, dry_run)

    def _check_games(self) -> None:
        warm = self.recipe.warm_start
        for deal in {repr((deal.game, deal.options, deal.seats)): deal for deal in self.every_level()}.values():
            game = deal.make()
            check_seats(deal.seats, game)
            if warm.steps and warm.source == EXPERT and EXPERT not in game.bots:
                raise InputError(f"{deal.game} has no `expert` bot to learn from; set warm_start.steps=0")
        if warm.steps and warm.source != EXPERT:
            preflight.check_sft_rows(Path(warm.source))
        self.recipe.held_out_deals()
        if self.recipe.trainer.overlap and self.layout.mode != "server":
            raise InputError("trainer.overlap needs a rollout server; use --gpus 1+1 or more, or set it to false")

    def _check_machine(self, say: Callable[[str], None]) -> None:
        layout, server = self.layout, self.recipe.server
        if int(os.environ.get("NNODES") or 1) > 1:
            raise InputError("`mindgames train` uses one machine; unset NNODES, or use train_grpo_msswift.sh on each")
        if not layout.cpu:
            visible = visible_gpus()
            fitting = (
                f"{len(visible) // 2}+{len(visible) - len(visible) // 2}" if visible[1:] else len(visible) or "cpu"
            )
            setting, advice = f"gpus={self.recipe.gpus}", f"use --gpus {fitting}"
            if visible and len(visible) < len(layout.devices):
                raise InputError(f"{setting} needs {len(layout.devices)} GPUs and {len(visible)} are visible; {advice}")
            preflight.check_gpus(layout.devices, setting, advice)
        require("swift", "train")
        if layout.mode != "transformers":
            require("vllm", "serve")
        if layout.mode == "server":
            if server.port and server.port == server.sync_port:
                raise InputError(f"server.port and server.sync_port are both {server.port}; leave one out")
            preflight.check_port(server.port or 0, server.host, "server.port", say)
            preflight.check_free(server.sync_port or 0, "server.sync_port")

    def _check_model(self, commands: list[Command], say: Callable[[str], None], dry_run: bool) -> None:
        recipe, layout = self.recipe, self.layout
        if self.small and not self.folder.base.exists():
            facts = ModelFacts()  # its lengths are checked as soon as it is built
        else:
            facts = preflight.model_facts(self.first_model, offline=dry_run)
        if layout.mode != "transformers":
            size, gpus = plan.tensor_parallel(recipe, layout), len(layout.serve or layout.train)
            preflight.check_tensor_parallel(facts, size, gpus, "server.tensor_parallel")
        longest = preflight.longest_prompt(facts, self.every_level())
        asked = plan.count(recipe.swift | recipe.server.swift, "vllm_max_model_len")
        preflight.check_lengths(longest, recipe.max_length, recipe.max_tokens, asked or facts.context, LENGTH_KEYS)
        if self.folder.step() >= recipe.steps:
            return
        fit, evaluates = Fit(facts, commands, RECIPE_NAMES, say, dry_run), recipe.evaluation.episodes > 0
        fit.check_memory(recipe, layout, ranks=len(layout.train), evaluates=evaluates)
        if not self.folder.keeps_flags:
            fit.check_family()
            fit.ask_swift(
                flags=bool(recipe.swift or recipe.server.swift),
                deals=() if self.small else self.deals,  # the small model has no other template than its own
                rows=recipe.dataset,
                evaluates=evaluates,
            )
