"""The stages of a run by ms-swift, each in processes of its own."""

import os
import shutil
import sys
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from statistics import fmean

from mindgames.core import training_seed
from mindgames.core.deal import SFT_STEP
from mindgames.core.files import read_jsonl
from mindgames.datasets.files import MAX_ROW_CHARS, write_rows
from mindgames.datasets.rows import row_from_deal
from mindgames.datasets.sft import as_prompted, expert_episodes, sft_rows
from mindgames.runtime.log import Log
from mindgames.runtime.ports import answers
from mindgames.runtime.supervisor import Child, RunFailed, supervise
from mindgames.training.folder import copy_model
from mindgames.training.ms_swift.commands import Command, device_variables
from mindgames.training.ms_swift.run import PlannedRun
from mindgames.training.pace import Pace
from mindgames.training.sections import EXPERT

_RECENT_STEPS = 10
_CHILDREN = {"rollout": ("rollout server", "server"), "rlhf": ("trainer", "trainer"), "sft": ("warm start", "sft")}


class SwiftBackend(PlannedRun):
    @contextmanager
    def working(self) -> Iterator[None]:
        recipe, games = self.recipe, ", ".join(dict.fromkeys(deal.game for deal in self.deals))
        model = "the small model" if self.small else recipe.model
        length = f"{epochs} epochs" if (epochs := recipe.swift.get("num_train_epochs")) else f"{recipe.steps} steps"
        self.display.say(
            f"Training {model} on {games or recipe.dataset} for {length}, on {self.layout}. Folder: {self.folder.path}"
        )
        if self.small and not recipe.warm_start.steps:
            self.display.warn("there is no warm start (no `expert` bot, no SFT rows), so the model may learn little")
        self._waiting: list[str] = []  # stages that one process will run, since each start of torch costs seconds
        yield
        self._run_waiting()

    def warm_start(self) -> None:
        folder, steps = self.folder, self.recipe.warm_start.steps
        if self.small:
            self._ask_for("build", folder.base)
        if steps and not self.imitates and not folder.warm_start.exists():
            self._run_waiting()
            self._sft()
        if steps:
            self._ask_for("imitate" if self.imitates else "keep_warm_start", folder.warm_start)

    def evaluate(self, stage: str) -> None:
        self._ask_for(stage, *(measure.folder(stage) for measure in self.measures))

    def export(self) -> None:
        if not self.folder.flat and self.deals:
            self._ask_for("export", self.folder.model)
        elif not self.folder.model.exists():
            copy_model(self._last_checkpoint(), self.folder.model)

    def whereabouts(self) -> str:
        return f"Model: {self.folder.model}"

    def train(self) -> None:
        recipe, folder, servers = self.recipe, self.folder, self.servers
        self._run_waiting()
        if not recipe.dataset:
            write_rows(folder.dataset, map(row_from_deal, self.deals))
        if self.deals and recipe.trainer.eval_every:
            write_rows(folder.held_out, map(row_from_deal, recipe.curve_deals()))
        if self.keep_best:
            write_rows(folder.validation, map(row_from_deal, self.validation_deals))
        if recipe.wandb.project:  # for a dataset that is not of games, which ms-swift logs
            os.environ.setdefault("WANDB_PROJECT", recipe.wandb.project)
        first, metrics, recent = folder.step(), Log(folder.metrics), deque[dict](maxlen=_RECENT_STEPS)
        deque(metrics.records(), maxlen=0)  # the steps past the checkpoint are played again
        children, advance = list(map(self._child, self.grpo_commands())), partial(self.display.advance, "GRPO")
        pace = Pace(self.display.say, overlaps=bool(self._for_commands().trainer.overlap))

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
            moved = recent and recent[-1]["step"] if self.deals else children[-1].log.stat().st_size
            return moved or None, servers and dict(servers.beats)

        advance(first, recipe.steps, f"resuming from step {first}" if first else "starting")
        supervise(children, watch, recipe.stall_minutes, servers.stacks if servers else str, aloud=folder.flat)
        if self.deals and not self.is_trained and "num_train_epochs" not in recipe.swift:
            raise RunFailed(f"the trainer ended with no checkpoint of step {recipe.steps}; see {folder.logs}")

    def follow(self) -> None:
        """On the other machines: wait while the first does the earlier stages, and train when its torchrun listens."""
        nodes, logs, began = self.layout.nodes, self.folder.logs, time.time()
        self.display.say(f"Waiting for node 0 at {nodes.MASTER_ADDR}:{nodes.MASTER_PORT}; it keeps the folder")
        if self.layout.serve:
            self.display.warn("only node 0 serves, so this one's serving GPUs stand idle; see docs/hanabi_grpo.md")
        while not (self.is_trained or answers(nodes.MASTER_ADDR, nodes.MASTER_PORT)):
            with suppress(OSError):
                began = max([began, *map(os.path.getmtime, logs.iterdir())])
            if time.time() - began > self.recipe.stall_minutes * 60:
                raise RunFailed(f"node 0 has neither answered nor written to {logs} for too long")
            time.sleep(1)
        if not self.is_trained:
            supervise([self._child(self.grpo_commands()[-1], f"-node{nodes.NODE_RANK}")], aloud=self.folder.flat)

    def _child(self, command: Command, suffix: str = "") -> Child:
        name, log = _CHILDREN[command.program]
        if self.folder.flat:
            self.display.say(str(command))
        return Child(name, command.argv, self.folder.logs / f"{log}{suffix}.log", command.variables)

    def _last_checkpoint(self) -> Path:
        stock = max(self.folder.checkpoints.glob("v*/checkpoint-*"), key=os.path.getmtime, default=None)
        if checkpoint := self.folder.last_checkpoint() if self.deals else stock:
            return checkpoint
        raise RunFailed(f"the trainer left no checkpoint in {self.folder.path}; see {self.folder.logs}")

    def _ask_for(self, stage: str, *results: Path) -> None:
        if not all(map(Path.exists, results)):
            self._waiting.append(stage)

    def _run_waiting(self) -> None:
        stages, self._waiting = self._waiting, []
        if not stages:
            return
        folder, layout = self.folder, self.layout
        folder.progress.unlink(missing_ok=True)
        progress, latest = Log(folder.progress), {}

        def watch() -> object:
            for line in progress.records():
                self.display.advance(**line)
                latest.update(line)
            return dict(latest)

        argv = [sys.executable, "-m", f"{__package__}.stages", str(folder.path), "flat" * folder.flat, *stages]
        # The stage reads the layout from the recipe again, so on GPUs it must see the same ones in the same order.
        variables = device_variables(self.recipe, layout, layout.devices)
        supervise([Child("stage", argv, folder.logs / "stages.log", variables)], watch, self.recipe.stall_minutes)

    def _sft(self) -> None:
        warm = self.recipe.warm_start
        shutil.rmtree(self.folder.sft, ignore_errors=True)
        if warm.source == EXPERT:
            numbered = enumerate(islice(cycle(self.deals), warm.episodes))
            deals = (replace(deal, seed=training_seed(self.recipe.seed, SFT_STEP, n)) for n, deal in numbered)
            write_rows(self.sft_rows, sft_rows(expert_episodes(deals, warm.bot)))
        else:
            rows = (row for _, row in read_jsonl(Path(warm.source), MAX_ROW_CHARS))
            write_rows(self.sft_rows, as_prompted(rows, self.deals))
        log, step = Log(self.folder.sft / "logging.jsonl"), 0

        def watch() -> int:
            nonlocal step
            for line in (line for line in log.records() if "loss" in line):
                step += 1
                self.display.advance("Warm start", step, warm.steps, f"loss {line['loss']:.3f}")
            return step

        self.display.advance("Warm start", 0, warm.steps, "starting ms-swift")
        try:
            supervise([self._child(self.sft_command())], watch, self.recipe.stall_minutes)
        except RunFailed:
            shutil.rmtree(self.folder.sft, ignore_errors=True)  # it begins again, and may have filled the disk
            raise
