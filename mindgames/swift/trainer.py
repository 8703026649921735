"""ms-swift's GRPO trainer, with whole episodes for completions and one row for each turn.

One batch of groups makes one optimiser step. ms-swift keeps the loss, the optimiser, DeepSpeed, checkpoints and the
weight sync; its batch flags only decide how many episodes a batch has.
"""

import json
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
from swift.utils import get_logger
from transformers.trainer_utils import rotate_checkpoints

from mindgames.core import Deal, Episode, InputError
from mindgames.core.files import write_whole
from mindgames.datasets.rows import deal_from_row
from mindgames.rl.alarms import Advisor, GapAlarm
from mindgames.rl.credit import advantages
from mindgames.rl.curriculum import Progress
from mindgames.rl.figures import step_figures
from mindgames.rl.record import Journal
from mindgames.rl.samples import Row, episode_rows
from mindgames.rl.schedule import Schedule
from mindgames.rl.settings import CHECKPOINT_MARKER, CHECKPOINT_VERSION, settings_from_environment
from mindgames.swift.base import BaseTrainer
from mindgames.swift.bonuses import score_bonuses, weighted
from mindgames.swift.limits import refuse_unsupported
from mindgames.swift.rollouts import Played, RolloutFailed, make_rollouts
from mindgames.swift.update import Update, make_reader

logger = get_logger()


@dataclass(frozen=True)
class Batch:
    """The episodes of one step, with their credit."""

    deals: list[Deal]
    groups: list[list[Episode]]
    rows: list[Row]
    level: int
    figures: dict[str, float]


class GameTrainer(BaseTrainer):
    def __init__(self, **kwargs: Any) -> None:
        refuse_unsupported(kwargs["args"], kwargs, settings_from_environment())
        deals = _read_deals(kwargs["train_dataset"])
        super().__init__(**kwargs)
        args = self.args
        if self.settings.overlap:  # a stale batch needs the correction, whatever `correct_sampler` says
            self.rollout_importance_sampling_mode = args.rollout_importance_sampling_mode or "token_truncate"
        self.schedule = Schedule(
            deals, args.generation_batch_size // args.num_generations, args.seed, self.shuffle_dataset
        )
        self.rollouts = make_rollouts(self)
        self.reader = make_reader(self, self.model)
        self.progress = Progress()
        # vLLM reports log-probs after top-p, which lifts each by as much as this.
        self._alarm = GapAlarm(self.settings.max_logprob_gap - math.log(args.top_p or 1.0))
        self._advisor = Advisor()
        self._journal: Journal | None = None
        self._batch: Batch | None = None
        self._next_batch: Batch | None = None
        self._update: Update | None = None
        self._figures: dict[str, Any] = {}  # of a step that has yet to be recorded

    # Setting up

    def _prepare_scheduler(self) -> None:
        self.multi_turn_scheduler = None  # the play loop does its work

    def _prepare_vllm(self) -> None:
        super()._prepare_vllm()
        self.use_gym_env = True  # the game pays a reward, so no reward function is needed
        self.disable_rollout_importance_sampling = False  # every one of our samplers gives log-probs

    def _prepare_resample_data_iterator(self) -> None:
        """No row is ever too long: an episode whose prompt is ends as truncated."""

    def get_train_dataloader(self) -> Any:
        """Only counts the steps of an epoch. The schedule says what each plays."""
        steps = self.schedule.batches_per_epoch * self.num_iterations * self.args.gradient_accumulation_steps
        return torch.utils.data.DataLoader([{}] * steps, batch_size=None)

    def train(self, resume_from_checkpoint: str | None = None, **kwargs: Any) -> Any:
        first_step = self._restore(Path(resume_from_checkpoint)) if resume_from_checkpoint else 0
        if self.accelerator.is_main_process:
            self._journal = Journal(self.settings.run_dir or Path(self.args.output_dir), first_step)
        return super().train(resume_from_checkpoint, **kwargs)

    # One step

    def training_step(self, model: Any, inputs: Any, num_items_in_batch: Any = None) -> torch.Tensor:
        if not self.accelerator.sync_gradients:
            return torch.zeros((), device=self.args.device)  # the last accumulation step makes all the passes
        began = time.perf_counter()
        number, iteration = divmod(self.state.global_step, self.num_iterations)
        is_new = iteration == 0 or self._update is None
        on_policy = is_new and self._next_batch is None
        if is_new:
            self._batch, self._next_batch = self._next_batch or self._start_batch(number)(), None
            self._update = Update(self, self._batch.rows, self.settings.token_budget)
        assert self._batch and self._update
        overlaps = self.settings.overlap and self.state.global_step + 1 < self.state.max_steps
        finish_next_batch = self._start_batch(number + 1) if overlaps else None

        model.train()
        training_began = time.perf_counter()
        loss, gaps = self._update.run(model, closes_step=not overlaps)
        figures = {"loss": self.accelerator.reduce(loss, "mean").item()}
        figures["train_seconds"] = time.perf_counter() - training_began
        if finish_next_batch:
            # This batch is a step stale, so its gap is no sign of the sync's health. The next one's is.
            self._next_batch = finish_next_batch()
            gaps = self._update.close_with_probe(model, self._next_batch.rows)
        if overlaps or on_policy:
            total, count = self.accelerator.reduce(gaps, "sum").tolist()
            figures["logprob_gap"] = total / count
        self._figures = self._batch.figures | figures | {"step_seconds": time.perf_counter() - began}
        for name, value in self._figures.items():
            if name != "loss":
                self._metrics["train"][name].append(value)
        if is_new and self.settings.curriculum:
            episodes = [episode for group in self._batch.groups for episode in group]
            self.progress.record(self.settings.curriculum, episodes, self._batch.level)
        return loss

    def _start_batch(self, number: int) -> Callable[[], Batch]:
        indices, deals = map(list, zip(*self.schedule.batch(number), strict=True))
        level = self.progress.level
        if self.settings.curriculum:
            deals = [self.progress.apply(self.settings.curriculum, deal) for deal in deals]
        wait = self.rollouts.start([(deal, repeat) for deal in deals for repeat in range(self.num_generations)])
        return lambda: self._credit(wait(), deals, indices, level)

    def _credit(self, played: Played, deals: list[Deal], indices: Sequence[int], level: int) -> Batch:
        size, settings = self.num_generations, self.settings
        paid = score_bonuses(self, played.episodes, [index for index in indices for _ in range(size)])
        groups = [played.episodes[start : start + size] for start in range(0, len(paid), size)]
        bonuses = [paid[start : start + size] for start in range(0, len(paid), size)]
        game_weight = self.reward_weights[-1].item()
        rows = []
        for group, extra in zip(groups, bonuses, strict=True):
            credit = advantages(
                [weighted(episode, game_weight) for episode in group],
                settings.credit,
                discount=settings.discount,
                scale=self.scale_rewards == "group",
                bonuses=extra,
            )
            for episode, values in zip(group, credit, strict=True):
                rows += episode_rows(episode, values)
        if not rows:
            raise RolloutFailed(
                "the model was given no turn in a whole batch: every first prompt is longer than the context."
                " Raise --max_length, and the server's --vllm_max_model_len"
            )
        figures = step_figures(groups, bonuses) | {"rollout_seconds": played.seconds}
        return Batch(deals, groups, rows, level, figures | ({"level": level} if settings.curriculum else {}))

    # Hooks into ms-swift's weight sync and loss

    def with_synced_sampler(self, work: Callable[[], Any]) -> Any:
        """Do `work` once vLLM is awake and holds the current weights."""
        return self._fast_infer(work)

    def _infer_single_or_multi_turn(self, work: Callable[[], Any], request_config: Any) -> Any:
        return work()

    def _get_per_token_logps_and_entropies(self, model: Any, model_inputs: Any, *args: Any, **kwargs: Any) -> Any:
        return model_inputs["logprobs"], None

    def _undo_gradient_accumulation_scaling(self, loss: torch.Tensor) -> torch.Tensor:
        return loss  # `Update` weighs each pass, and nothing divides by the accumulation steps

    # After the optimiser's step

    def _record_step(self, grad_norm: Any, versions: int | None) -> None:
        if not self._figures:  # this is also called as each epoch ends
            return
        assert self._batch
        step, batch, settings = self.state.global_step, self._batch, self.settings
        figures = {"max_steps": self.state.max_steps, **self._figures, "learning_rate": self._get_learning_rate()}
        self._figures = {}
        if versions:
            figures["weight_versions"] = versions
        if grad_norm is not None:
            figures["grad_norm"] = float(grad_norm)
        if settings.eval_every and step % settings.eval_every == 0:
            figures |= self._evaluate_held_out()
        if self._journal:
            if warnings := self._advisor.warnings(batch.deals, batch.groups, batch.figures):
                figures["warnings"] = warnings
                logger.warning(" ".join(warnings))
            by_repeat = [episode for repeat in zip(*batch.groups, strict=True) for episode in repeat]
            self._journal.write(step, figures, by_repeat[: settings.sample_episodes])
        if "logprob_gap" in figures and self.args.use_vllm:
            self._alarm.check(figures["logprob_gap"])

    def _evaluate_held_out(self) -> dict[str, float]:
        deals = self.schedule.held_out(self.settings.eval_episodes)
        episodes = self.rollouts.start([(deal, 0) for deal in deals])().episodes
        figures = {
            "eval_score": fmean(episode.score for episode in episodes),
            "eval_success": fmean(episode.success for episode in episodes),
        }
        for name, value in figures.items():
            self._metrics["train"][name.replace("eval_", "held_out/")].append(value)
        return figures

    # Checkpoints

    def _save_checkpoint(self, model: Any, trial: Any) -> None:
        """Mark a checkpoint once every rank has written its part, and delete older ones only after that."""
        args = self.args
        marker = Path(args.output_dir, f"checkpoint-{self.state.global_step}", CHECKPOINT_MARKER)
        marker.unlink(missing_ok=True)
        limit, args.save_total_limit = args.save_total_limit, None
        super()._save_checkpoint(model, trial)
        args.save_total_limit = limit
        self.accelerator.wait_for_everyone()
        if args.should_save:
            state = {"version": CHECKPOINT_VERSION, "step": self.state.global_step, "curriculum": asdict(self.progress)}
            write_whole(marker, json.dumps(state))
            rotate_checkpoints(args.output_dir, limit, best_model_checkpoint=str(marker.parent))

    def _restore(self, checkpoint: Path) -> int:
        marker = checkpoint / CHECKPOINT_MARKER
        if not marker.exists():
            raise InputError(f"{checkpoint} is not whole, for it lacks {CHECKPOINT_MARKER}; resume from an earlier one")
        state = json.loads(marker.read_text(encoding="utf-8"))
        if state["version"] != CHECKPOINT_VERSION:
            raise InputError(
                f"{marker}: format version {state['version']}, but this release reads {CHECKPOINT_VERSION}"
            )
        self.progress = Progress(**state["curriculum"])
        return state["step"]


def _read_deals(dataset: Any) -> list[Deal]:
    deals = []
    for row in dataset:
        deal = deal_from_row(row)
        if deal is None:
            raise InputError("the dataset mixes games with rows that are not games; train on each kind by itself")
        deals.append(deal)
    for deal in {repr((deal.game, deal.options)): deal for deal in deals}.values():
        deal.make()  # checks its options
    return deals
