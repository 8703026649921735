"""The stages of a run by ms-swift, each in processes of its own."""

import os
import shutil
import sys
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property, partial
from itertools import cycle, islice
from pathlib import Path
from statistics import fmean
from typing import Any

from mindgames.core import training_seed
from mindgames.core.deal import SFT_STEP
from mindgames.core.files import drafting, write_whole
from mindgames.datasets.files import read_sft_rows, write_rows
from mindgames.datasets.rows import row_from_deal
from mindgames.datasets.sft import as_prompted, expert_episodes, sft_rows
from mindgames.policies.adapters import is_adapter, name_base
from mindgames.policies.folders import last_checkpoint, step_of
from mindgames.publishing.card import CARD_FILE, model_card
from mindgames.runs.sections import EXPERT
from mindgames.runtime.log import Log
from mindgames.runtime.supervisor import Child, RunFailed, Suspended
from mindgames.training.ms_swift import branches, checks, export, gpu_split, nodes
from mindgames.training.ms_swift.commands import Command, allows_hf, device_variables
from mindgames.training.ms_swift.plan import Plan
from mindgames.training.ms_swift.programs import Programs, gathered
from mindgames.training.pace import Pace

_RECENT_STEPS = 10
_CHILDREN = {"rollout": ("rollout server", "server"), "rlhf": ("trainer", "trainer"), "sft": ("warm start", "sft")}


class SwiftBackend(Plan):
    def check(self, *, dry_run: bool) -> None:
        branches.check_start(self)
        checks.check_machines(self, dry_run=dry_run)
        checks.check_flags(self)
        super().check(dry_run=dry_run)
        checks.check_plan(self, dry_run=dry_run)

    @cached_property
    def programs(self) -> Programs:
        """What runs the programs: on this machine alone, until other nodes have joined."""
        return Programs(self, None)

    def shown(self) -> Iterable[object]:
        return nodes.shown(self) if self.layout.nodes.count > 1 else self.plan()

    @contextmanager
    def joined(self) -> Iterator[None]:
        self.folder.stop.unlink(missing_ok=True)
        with gathered(self) as self.programs:
            yield

    @contextmanager
    def working(self) -> Iterator[None]:
        recipe, games = self.recipe, ", ".join(dict.fromkeys(deal.game for deal in self.deals))
        model = "the small model" if self.small else recipe.model
        length = f"{epochs} epochs" if (epochs := recipe.swift.get("num_train_epochs")) else f"{recipe.steps} steps"
        self.display.say(
            f"Training {model} on {games or recipe.dataset} for {length}, on {self.layout}. Folder: {self.folder.path}"
        )
        if recipe.parent:
            self.display.say(f"This is a branch of {recipe.parent.checkpoint}")
        elif self.small and not recipe.warm_start.steps:
            self.display.warn(
                "there is no warm start. The small model begins with random weights and reads no English, so it will"
                " hardly make a valid move to learn from. Give the game an `expert` bot, or name a pretrained --model"
            )
        self._waiting: list[str] = []  # stages that one process will run, since each start of torch costs seconds
        self._exports = self._scores_anew = False
        yield
        self._run_waiting()

    def warm_start(self) -> None:
        folder = self.folder
        if self.is_finished:
            return
        if self.recipe.parent:
            branches.take_start(self, self.recipe.parent)
        elif self.small:
            self._ask_for("build", folder.base)
        if self.runs_sft and not folder.warm_start.exists():
            self._run_waiting()
            self._sft()
            self._keep_warm_start()
        elif self.recipe.warm_start.steps:
            self._ask_for("imitate", folder.warm_start)
        if folder.warm_start.exists():
            name_base(folder.warm_start, self.first_model_name)  # a local model may have moved since
            shutil.rmtree(folder.sft, ignore_errors=True)

    def evaluate(self, stage: str) -> None:
        if stage == "after" and self._exports:  # the evaluations that are there now will be set aside
            self._waiting.append(stage)
        else:
            self._ask_for(stage, *(measure.folder(stage) for measure in self.measures))
        self._scores_anew = "after" in self._waiting

    def export(self) -> None:
        if self.deals and self.folder.model_step() >= max(self.folder.finished_steps(), 1):
            return
        self._exports = True
        if self.merges:
            self._waiting.append("export")
        else:
            self.write_model()

    def write_model(self) -> None:
        """A dataset that is not of games never resumes, so its model counts as no steps."""
        checkpoint, base = self._last_checkpoint(), self.base_model
        with self.folder.new_model(step_of(checkpoint) if self.deals else 0) as draft:
            if not is_adapter(checkpoint):
                export.copy_model(checkpoint, draft, self.model_dtype)
            elif self.merges:
                export.merge(str(checkpoint), base, draft, self.model_dtype)
            elif self.recipe.swift.keys() & {"model_revision", "new_special_tokens"} or not allows_hf(self.recipe):
                export.copy_model(checkpoint, draft)  # the model's name does not say what it was trained on
            else:
                export.copy_adapter(checkpoint, draft, base)

    def describe_model(self) -> None:
        card = self.folder.model / CARD_FILE
        if self._scores_anew or not card.exists():  # otherwise it may have been edited
            write_whole(card, model_card(self.folder.path))

    def whereabouts(self) -> str:
        return f"Model: {self.folder.model}"

    def train(self) -> None:
        recipe, folder, servers = self.recipe, self.folder, self.servers
        self._run_waiting()
        self._stop_if_asked()
        if servers:
            servers.wait()
            checks.check_sampler(self)
        if not recipe.passes_dataset:
            write_rows(folder.dataset, map(row_from_deal, self.deals))
        if self.deals and recipe.trainer.eval_every:
            write_rows(folder.held_out, map(row_from_deal, recipe.curve_deals()))
        if self.validation_deals:
            write_rows(folder.validation, map(row_from_deal, self.validation_deals))
        if recipe.wandb.project:  # for a dataset that is not of games, which ms-swift logs
            os.environ.setdefault("WANDB_PROJECT", recipe.wandb.project)
        first, metrics, recent = folder.step(), Log(folder.metrics), deque[dict](maxlen=_RECENT_STEPS)
        deque(metrics.records(), maxlen=0)  # the steps past the checkpoint are played again
        planned, advance = self.programs.grpo_commands(), partial(self.display.advance, "GRPO")
        children = {rank: [self._child(each, rank) for each in commands] for rank, commands in planned.items()}
        pace = Pace(self.display.say, recipe.trainer.max_staleness, partial(gpu_split.advice, self))

        def watch() -> object:
            for line in (line for line in metrics.records() if line["step"] > first):
                recent.append(line)
                pace.add(line["step"], line)
                for warning in line.get("warnings", ()):
                    self.display.warn(f"step {line['step']}: {warning}")
                score, success = (fmean(each[key] for each in recent) for key in ("score", "success"))
                advance(line["step"], line["max_steps"], f"score {score:.2f}, success {success:.0%}")
            if servers:
                servers.check_alive()
            moved = recent and recent[-1]["step"] if self.deals else children[0][-1].log.stat().st_size
            return moved or None, servers and dict(servers.beats)

        advance(first, recipe.steps, f"resuming from step {first}" if first else "starting")
        self.programs.supervise_grpo(planned, children, watch, aloud=self._aloud)
        self._stop_if_asked()
        if self.deals and not self.is_trained and "num_train_epochs" not in recipe.swift:
            raise RunFailed(f"the trainer ended with no checkpoint of step {recipe.steps}; see {folder.logs}")

    def _stop_if_asked(self) -> None:
        if self.folder.stop.exists() and self.deals and not self.is_trained:
            self.folder.stop.unlink()
            raise Suspended(f"Stopped as asked, with step {self.folder.step()} saved. The same command goes on.")

    @property
    def _aloud(self) -> bool:
        return self.launcher is not None

    def _child(self, command: Command, rank: int = 0) -> Child:
        name, log = _CHILDREN[command.program]
        if self._aloud and not rank:
            self.display.say(str(command))
        return Child(name, command.argv, self.programs.log(log, rank), command.variables)

    def _last_checkpoint(self) -> Path:
        stock = max(self.folder.checkpoints.glob("v*/checkpoint-*"), key=os.path.getmtime, default=None)
        if checkpoint := self.folder.last_weights() if self.deals else stock:
            return checkpoint
        raise RunFailed(f"the trainer left no checkpoint in {self.folder.path}; see {self.folder.logs}")

    def _ask_for(self, stage: str, *results: Path) -> None:
        if not all(map(Path.exists, results)):
            self._waiting.append(stage)

    def _run_waiting(self) -> None:
        stages, self._waiting = self._waiting, []
        for together in filter(None, [[stage] for stage in stages] if self.programs.shares_evaluations else [stages]):
            self._run_stages(together)

    def _run_stages(self, stages: list[str]) -> None:
        folder, layout = self.folder, self.layout
        folder.progress.unlink(missing_ok=True)
        progress, latest = Log(folder.progress), {}

        def watch() -> object:
            for line in progress.records():
                self.display.advance(**line)
                latest.update(line)
            return dict(latest)

        argv = [sys.executable, "-m", f"{__package__}.stages", str(folder.path), *stages]
        # The stage reads the layout from the recipe again, so on GPUs it must see the same ones in the same order.
        variables = device_variables(self.recipe, layout, layout.devices)
        self.programs.supervise_stage(Child("stage", argv, folder.logs / "stages.log", variables), stages[0], watch)

    def _sft(self) -> None:
        warm, checkpoint = self.recipe.warm_start, last_checkpoint(self.folder.sft)
        first = step = step_of(checkpoint) if checkpoint else 0
        if first == warm.steps:
            return
        if not (checkpoint and self.sft_rows.exists()):
            write_rows(self.sft_rows, self._sft_rows())
        log = Log(self.folder.sft / "logging.jsonl")
        log.path.unlink(missing_ok=True)  # or its lines would count as new steps

        def watch() -> int:
            nonlocal step
            for line in (line for line in log.records() if "loss" in line):
                step += 1
                self.display.advance("Warm start", step, warm.steps, f"loss {line['loss']:.3f}")
            return step

        self.display.advance("Warm start", first, warm.steps, f"resuming from step {first}" if first else "starting")
        self.programs.supervise({0: [self._child(self.sft_command())]}, watch)

    def _sft_rows(self) -> Iterator[Mapping[str, Any]]:
        warm = self.recipe.warm_start
        if warm.source != EXPERT:
            return as_prompted(read_sft_rows(Path(warm.source)), self.deals)
        numbered = enumerate(islice(cycle(self.deals), warm.episodes))
        deals = (replace(deal, seed=training_seed(self.recipe.seed, SFT_STEP, n)) for n, deal in numbered)
        return sft_rows(expert_episodes(deals, warm.bot))

    def _keep_warm_start(self) -> None:
        checkpoint = self.folder.sft / f"checkpoint-{self.recipe.warm_start.steps}"
        with drafting(self.folder.warm_start) as draft:
            if is_adapter(checkpoint):
                export.copy_adapter(checkpoint, draft, self.first_model)
            else:
                export.copy_model(checkpoint, draft)
