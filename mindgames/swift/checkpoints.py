"""Checkpoints that reach the disk before they count, and a learning rate that is logged and resumed as it is used."""

import shutil
from contextlib import suppress
from pathlib import Path
from typing import Any

from swift.trainers import Seq2SeqTrainer, SwiftMixin
from torch.optim.lr_scheduler import LambdaLR
from transformers import TrainerCallback
from transformers.trainer_utils import sort_checkpoints

from mindgames.core.errors import DiskFull, InputError
from mindgames.core.files import aside_of, set_aside, sync, writing
from mindgames.policies.folders import CHECKPOINT_MARKER, marked_checkpoints, step_of
from mindgames.policies.manifest import damage, write_manifest
from mindgames.swift.settings import CHECKPOINT_VERSION


class CheckpointMixin(SwiftMixin):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.step_rate, self.saved_step = 0.0, 0
        self.add_callback(_Schedule(self))

    def train(self, resume_from_checkpoint: str | None = None, **kwargs: Any) -> Any:
        marker = Path(resume_from_checkpoint or "", CHECKPOINT_MARKER)
        if resume_from_checkpoint and marker.exists() and (problem := damage(marker)):
            raise InputError(f"{marker.parent} is damaged: {problem}; resume from an earlier checkpoint")
        self.resumed_from = Path(resume_from_checkpoint) if resume_from_checkpoint else None
        with writing(Path(self.args.output_dir)):
            return super().train(resume_from_checkpoint, **kwargs)

    def _get_learning_rate(self) -> float:
        return self.step_rate  # ms-swift asks the scheduler, which by then has moved on to the next step

    def _save_checkpoint(self, model: Any, trial: Any) -> None:
        """Mark a checkpoint once every rank has written its part, and delete older ones only after that."""
        args = self.args
        checkpoint = Path(args.output_dir, f"checkpoint-{self.state.global_step}")
        if self.saved_step == self.state.global_step:  # an epoch has ended on a step that was saved anyway
            return
        if args.should_save:
            if not damage(checkpoint / CHECKPOINT_MARKER):
                set_aside(checkpoint)
            shutil.rmtree(checkpoint, ignore_errors=True)
        self.accelerator.wait_for_everyone()
        limit, args.save_total_limit = args.save_total_limit, None
        try:
            with writing(checkpoint):
                super()._save_checkpoint(model, trial)
                state = {"version": CHECKPOINT_VERSION, "step": self.state.global_step} | self.save_more(checkpoint)
                self.accelerator.wait_for_everyone()
                if args.should_save:
                    write_manifest(checkpoint / CHECKPOINT_MARKER, state)
                    sync(checkpoint.parent)
        except DiskFull:
            shutil.rmtree(checkpoint, ignore_errors=True)
            with suppress(OSError):
                aside_of(checkpoint).rename(checkpoint)
            raise
        finally:
            args.save_total_limit = limit
        self.saved_step = self.state.global_step
        if args.should_save:
            shutil.rmtree(aside_of(checkpoint), ignore_errors=True)
            self._remove_older(limit)

    def save_more(self, checkpoint: Path) -> dict[str, Any]:
        """Every rank calls this before the checkpoint is marked. It returns what the marker is to hold."""
        return {}

    def best_steps(self) -> set[int]:
        """The steps whose checkpoints are kept however old they are."""
        return {step_of(Path(best))} if (best := self.state.best_model_checkpoint) else set()

    def _remove_older(self, limit: int | None) -> None:
        """Only whole checkpoints count toward the limit, or a torn one would push the last good one out."""
        home, step = Path(self.args.output_dir), self.state.global_step
        marked = (each for each in marked_checkpoints(home) if step_of(each) <= step)
        whole = [step_of(each) for each in marked if not damage(each / CHECKPOINT_MARKER)] if limit else []
        if not (limit and 0 < limit <= len(whole)):
            return
        for older in map(Path, sort_checkpoints(str(home))):
            if step_of(older) < whole[-limit] and step_of(older) not in self.best_steps():
                (older / CHECKPOINT_MARKER).unlink(missing_ok=True)
                shutil.rmtree(older, ignore_errors=True)


class SftTrainer(CheckpointMixin, Seq2SeqTrainer):
    pass


class _Schedule(TrainerCallback):
    def __init__(self, trainer: CheckpointMixin) -> None:
        self._trainer = trainer

    def on_train_begin(self, args: Any, state: Any, control: Any, lr_scheduler: Any, **_: Any) -> None:
        """A checkpoint brings back its own intervals, and a rate from a schedule that may have ended there."""
        state.compute_steps(args, state.max_steps)
        self._trainer.saved_step, schedule = state.global_step, getattr(lr_scheduler, "scheduler", lr_scheduler)
        if state.global_step and isinstance(schedule, LambdaLR):
            schedule.last_epoch -= 1
            schedule.step()

    def on_step_begin(self, *_: Any, optimizer: Any, **others: Any) -> None:
        self._trainer.step_rate = float(optimizer.param_groups[0]["lr"])
