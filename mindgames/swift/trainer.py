"""ms-swift's GRPO trainer, with whole episodes for completions and a sample for each turn or conversation.

One batch of groups makes one optimiser step. ms-swift keeps the loss, the optimiser, DeepSpeed, checkpoints and the
weight sync; its batch flags only decide how many episodes a batch has.
"""

import hashlib
import math
import os
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from operator import itemgetter
from pathlib import Path
from typing import Any

import torch
from swift.utils import get_logger

from mindgames.core import Deal, Episode, InputError
from mindgames.core.errors import MindgamesError, stored
from mindgames.core.files import read_json
from mindgames.datasets.rows import takes_system_prompt, with_system_prompt
from mindgames.environments.probe import probe
from mindgames.policies.folders import CHECKPOINT_MARKER, MODEL_MARKER, branch_command
from mindgames.policies.manifest import damage
from mindgames.rl.alarms import BrokenSync
from mindgames.rl.budget import SeatLost
from mindgames.rl.learner import Batch, Learner, LearnerState, StepDeals
from mindgames.rl.schedule import Match
from mindgames.rl.settings import LearnerSettings, TableSettings, TrainerSettings
from mindgames.swift.adapters import make_room_for_adapters
from mindgames.swift.base import BaseTrainer
from mindgames.swift.bonuses import score_bonuses
from mindgames.swift.dealt import Dealt, dealt_rows
from mindgames.swift.identify import SUPPLIED_SYSTEMS
from mindgames.swift.limits import refuse_unsupported
from mindgames.swift.lookahead import Lookahead
from mindgames.swift.ranks import as_on_first
from mindgames.swift.rollouts import Rollouts, TransformersRollouts
from mindgames.swift.served import ServerRollouts
from mindgames.swift.settings import AS_FLAGS, CHECKPOINT_VERSION, STOP_FILE, PluginSettings, read_best
from mindgames.swift.snapshots import Snapshots
from mindgames.swift.teacher import check_tokens, fingerprint
from mindgames.swift.update import MOST_DRIFT, Update, make_reader, token_weight

logger = get_logger()


class GameTrainer(BaseTrainer):
    def __init__(self, parsed: Any, **kwargs: Any) -> None:
        """`parsed` is what ms-swift has made of the command line."""
        args, settings = kwargs["args"], PluginSettings.read()
        # Ours stands in for ms-swift's, which is built for batches of one size on every rank.
        self._staleness, args.async_generate = settings.max_staleness or int(args.async_generate), False
        refuse_unsupported(parsed, kwargs, bool(self._staleness))
        teacher = kwargs.get("teacher_model")
        self.is_taught = teacher is not None or kwargs["teacher_use_disable_adapter"]
        if teacher is not None:
            check_tokens(teacher, kwargs["template"].tokenizer, parsed)
        self._teacher_files = None if teacher is None else fingerprint(teacher, parsed.teacher_adapters)
        dealt = dealt_rows(kwargs["train_dataset"], parsed.dataset, settings)
        deals, kwargs["train_dataset"], self._holds_out = dealt.training, dealt.dataset, dealt.holds_out
        learner = _learner(dealt, _system_prompt(parsed.system, deals, settings), args, settings, self.is_taught)
        self._logs_entropy, args.log_entropy = args.log_entropy, False  # likewise, once the learner has seen it
        if args.process_index == 0 and not settings.run_dir:  # our own commands have done so, before any weights loaded
            _probe(deals, args, self._staleness)
            _warn_of_repeats(parsed)
        super().__init__(**kwargs)
        self._has_teacher = self.is_taught  # ms-swift 4.6 counts the model as its own teacher, and then refuses `fipo`
        self.taken_over = {"async_generate": bool(self._staleness), "log_entropy": self._logs_entropy}
        self.taken_over |= {} if self.is_taught else {"teacher_kl_coef": None}
        self._fetched = [name for name in parsed.dataset if not os.path.exists(name.partition("#")[0])]
        self._rows = _digest(deals) if self._fetched or self._holds_out else None  # a folder watches its own files
        self.compute_entropy = self._logs_entropy or args.top_entropy_quantile < 1
        if self._staleness:  # a stale batch needs the correction, whatever `correct_sampler` says
            self.rollout_importance_sampling_mode = self.args.rollout_importance_sampling_mode or "token_truncate"
        self.learner = learner
        self.rollouts = self._make_rollouts()
        self._ahead = Lookahead(learner, self.rollouts, self._staleness)
        self._snapshots = Snapshots(self)
        self.reader = make_reader(self, self.model)
        self._batch: Batch | None = None
        self._update: Update | None = None
        self._measured: dict[str, Any] = {}  # of a step that has yet to be concluded

    # Setting up

    def _make_rollouts(self) -> Rollouts:
        if not self.args.use_vllm:
            return TransformersRollouts(self)
        if self.vllm_mode == "server":
            return ServerRollouts(self)
        from mindgames.swift.colocated import ColocatedRollouts  # the `train` extra has no vLLM

        return ColocatedRollouts(self)

    def _prepare_scheduler(self) -> None:
        self.multi_turn_scheduler = None  # the play loop does its work

    def _prepare_vllm(self) -> None:
        if self.args.use_vllm and self.args.vllm_mode == "colocate":
            make_room_for_adapters()
        super()._prepare_vllm()
        self.use_gym_env = True  # the game pays a reward, so no reward function is needed
        self.disable_rollout_importance_sampling = False  # every one of our samplers gives log-probs

    def _prepare_resample_data_iterator(self) -> None:
        """No row is ever too long: an episode whose prompt is ends as truncated."""

    def get_train_dataloader(self) -> Any:
        """Only counts the steps of an epoch. The schedule says what each plays."""
        steps = self.learner.schedule.batches_per_epoch * self.num_iterations * self.args.gradient_accumulation_steps
        return torch.utils.data.DataLoader([{}] * steps, collate_fn=itemgetter(0))  # a resume skips whole batches

    def train(self, resume_from_checkpoint: str | None = None, **kwargs: Any) -> Any:
        first_step = self._restore(Path(resume_from_checkpoint)) if resume_from_checkpoint else 0
        if self.accelerator.is_main_process:
            self.learner.keep_record(self.settings.run_dir or Path(self.args.output_dir), first_step)
        try:
            return super().train(resume_from_checkpoint, **kwargs)
        except SeatLost as lost:  # every rank raises it at the same place, and the weights are those of a whole step
            if (step := self.state.global_step) > self.saved_step:
                self._save_checkpoint(self.model_wrapped, None)
                self.accelerator.wait_for_everyone()
            raise SeatLost(f"{lost}. No reward came of it, and the run can resume from step {step}") from None
        except BrokenSync as broken:
            if servers := self._probed_servers():
                raise BrokenSync(f"{broken}. The sampler is at {servers.probed}") from None
            raise

    # One step

    def training_step(self, model: Any, inputs: Any, num_items_in_batch: Any = None) -> torch.Tensor:
        if not self.accelerator.sync_gradients:
            return torch.zeros((), device=self.args.device)  # the last accumulation step makes all the passes
        began = time.perf_counter()
        if self.learner.snapshot_due(step := self.state.global_step):
            self.learner.add_snapshot(step, self._snapshots.take(step))
            self._snapshots.prune(self.snapshots)
        number, iteration = divmod(step, self.num_iterations)
        if is_new := iteration == 0 or self._update is None:
            self._batch, settings = self._next_batch(number), self.settings
            most_drift = MOST_DRIFT if self._staleness > 1 else None
            self._update = Update(self, self._batch.samples, settings.token_budget, settings.spare_memory, most_drift)
        assert self._batch and self._update
        probed = self._probed_servers() if is_new else None
        fresh = probed.probe(self._batch.samples, again=self.learner.doubts_sync) if probed else None

        model.train()
        training_began = time.perf_counter()
        loss, gaps = self._update.run(model, closes_step=not fresh)
        figures = {"loss": self.accelerator.reduce(loss, "mean").item()}
        figures["train_seconds"] = time.perf_counter() - training_began
        tokens = torch.tensor(self._update.tokens(), device=loss.device)
        figures["trained_tokens"] = self.accelerator.reduce(tokens, "sum").item()
        figures |= self._update.drift_figures()
        figures |= self._update.entropy_figures() if self._logs_entropy else {}
        figures |= self._update.lesson.figures() if self._update.lesson else {}
        if fresh:
            gaps = self._update.close_with_probe(model, fresh())
        if is_new:
            total, count = self.accelerator.reduce(gaps, "sum").tolist()
            figures["logprob_gap"] = total / count
        self._measured = figures | {"step_seconds": time.perf_counter() - began}
        return loss

    def _next_batch(self, number: int) -> Batch:
        dealt, played = self._ahead.take(number, self.state.max_steps)
        seconds = [played.seconds]

        def play_more(more: StepDeals) -> tuple[list[Episode], list[float]]:
            further = self.rollouts.start(more.matches)()
            seconds.append(further.seconds)
            return further.episodes, score_bonuses(self, further.episodes, more.rows)

        bonuses = score_bonuses(self, played.episodes, dealt.rows)
        batch = self.learner.credit(dealt, played.episodes, bonuses, self.reward_weights[-1].item(), play_more)
        return replace(batch, figures=batch.figures | played.figures | {"rollout_seconds": sum(seconds)})

    def _probed_servers(self) -> ServerRollouts | None:
        """The servers, if they need a probe: the gap of a stale batch, or over several servers, hides a bad sync."""
        rollouts = self.rollouts
        return rollouts if isinstance(rollouts, ServerRollouts) and (self._staleness or rollouts.urls[1:]) else None

    @property
    def snapshots(self) -> dict[int, str]:
        return self._ahead.snapshots

    # Hooks into ms-swift's weight sync and loss

    def with_synced_sampler(self, work: Callable[[], Any]) -> Any:
        """Do `work` once vLLM is awake and holds the current weights."""
        return self._fast_infer(work)

    def _infer_single_or_multi_turn(self, work: Callable[[], Any], request_config: Any) -> Any:
        return work()

    def _get_per_token_logps_and_entropies(self, model: Any, model_inputs: Any, *args: Any, **kwargs: Any) -> Any:
        return model_inputs["read"]

    def _undo_gradient_accumulation_scaling(self, loss: torch.Tensor) -> torch.Tensor:
        return loss  # `Update` weighs each pass, and nothing divides by the accumulation steps

    # After the optimiser's step

    def _record_step(self, grad_norm: Any, versions: int | None) -> None:
        step, saves = self.state.global_step, self.control.should_save
        if not (self._measured and self._batch):  # this is also called as each epoch ends
            found = self.learner.validate(step, self._play_held_out) if saves else {}
            for warning in found.get("warnings", ()):
                logger.warning(warning)
            return
        measured, self._measured = self._measured, {}
        logged = self._batch.figures.keys() | measured.keys() - {"loss"}  # ms-swift logs the rest by itself
        measured |= {"max_steps": self.state.max_steps, "learning_rate": self.step_rate}
        if versions:
            measured["weight_versions"] = versions
        if grad_norm is not None:
            measured["grad_norm"] = float(grad_norm)
        figures = self.learner.conclude(step, self._batch, measured, self._play_held_out, saves=saves)
        for name, value in figures.items():
            if name in logged or name.startswith(("eval_", "validation_")):
                self._metrics["train"][name.replace("eval_", "held_out/")].append(value)
        for warning in figures.get("warnings", ()):
            logger.warning(warning)
        stop = self.settings.run_dir and self.settings.run_dir / STOP_FILE
        if as_on_first(lambda: bool(stop and stop.exists())):
            self.control.should_save = self.control.should_training_stop = True

    def _play_held_out(self, matches: Sequence[Match]) -> list[Episode]:
        return self.rollouts.start(matches, self.settings.held_out_sampling)().episodes

    # Checkpoints

    def _save_checkpoint(self, model: Any, trial: Any) -> None:
        super()._save_checkpoint(model, trial)
        self._snapshots.prune(self.snapshots)

    def save_more(self, checkpoint: Path) -> dict[str, Any]:
        state = super().save_more(checkpoint) | self.learner.state().model_dump(mode="json")
        return state | {key: value for key, value in (("rows", self._rows), ("teacher", self._teacher_files)) if value}

    def best_steps(self) -> set[int]:
        return {each.step for each in self.learner.best}

    def _restore(self, checkpoint: Path) -> int:
        marker = checkpoint / CHECKPOINT_MARKER
        if problem := damage(marker):
            raise InputError(f"{checkpoint} is not whole, for {problem}; resume from an earlier one")
        state = read_json(marker)
        if state["version"] != CHECKPOINT_VERSION:
            raise InputError(f"{marker}: format version {state['version']}; this release reads {CHECKPOINT_VERSION}")
        if self._holds_out and state.get("rows") != self._rows:
            raise InputError(
                f"{checkpoint} may have been trained on the rows that would now be held out; resume with the rows and"
                " the MINDGAMES_EVAL_EVERY that it began with, or train in another folder"
            )
        if self._rows and state.get("rows", self._rows) != self._rows:
            raise InputError(
                f"{' or '.join(self._fetched)} has changed since {checkpoint} was trained on it;"
                " restore its rows to resume, or train in another folder"
            )
        if self._teacher_files and state.get("teacher", self._teacher_files) != self._teacher_files:
            raise InputError(
                f"the teacher's weights have changed since {checkpoint} learnt from it;"
                " restore them to resume, or train in another folder"
            )
        with stored(marker):
            learnt = LearnerState.model_validate(state | {"best": read_best(checkpoint)})
        learnt.pool.snapshots = self._snapshots.restore(learnt.pool.snapshots, checkpoint)
        self.learner.restore(learnt)
        return state["step"]


def _probe(deals: Sequence[Deal], args: Any, staleness: int) -> None:
    """A rollout server on another machine may reach what this one cannot."""
    try:
        probe(deals, args.generation_batch_size * max(staleness, 1), logger.warning)
    except MindgamesError as error:
        if not (args.use_vllm and args.vllm_mode == "server"):
            raise
        logger.warning(f"the environment was not tested, since it does not start on this machine: {error}")


def _warn_of_repeats(parsed: Any) -> None:
    for name in () if parsed.resume_from_checkpoint else (parsed.model, *parsed.adapters):
        if any(Path(name, marker).is_file() for marker in (CHECKPOINT_MARKER, MODEL_MARKER)):
            cure = f"give it another, or start a branch with {branch_command()}"
            logger.warning(
                f"{name} has been trained before, and with the same --seed this run repeats its deals; {cure}"
            )


def _digest(deals: Sequence[Deal]) -> str:
    """A digest of the deals in any order, since ms-swift may have shuffled the rows."""
    return hashlib.sha256("".join(sorted(f"{deal.kind}{deal.seed}" for deal in deals)).encode()).hexdigest()


def _system_prompt(flag: str | None, deals: Sequence[Deal], settings: PluginSettings) -> str | None:
    """The system prompt of every deal. ms-swift itself would use `--system` only where a prompt has no rules."""
    if settings.scaffolds is not None:
        return settings.scaffolds.system_prompt
    return flag if flag not in SUPPLIED_SYSTEMS and takes_system_prompt(deals) else None


def _learner(dealt: Dealt, system: str | None, args: Any, settings: PluginSettings, is_taught: bool) -> Learner:
    trainer = {key: getattr(args if key in AS_FLAGS else settings, key) for key in TrainerSettings.model_fields}
    learning = LearnerSettings(
        **{key: getattr(settings, key) for key in (*TableSettings.model_fields, "keep_best")},
        trainer=TrainerSettings(**trainer),
        groups_per_step=args.generation_batch_size // args.num_generations,
        group_size=args.num_generations,
    ).model_copy(update={"seed": args.seed})  # ms-swift takes larger ones than a recipe does
    return Learner(
        with_system_prompt(dealt.training, system),
        learning,
        held_out_deals=dealt.held_out and with_system_prompt(dealt.held_out, system),
        validation_deals=dealt.validation and with_system_prompt(dealt.validation, system),
        shuffle=args.dataset_shuffle if settings.shuffle is None else settings.shuffle,
        ancestors=settings.ancestors,
        first_level=settings.first_level,
        # vLLM reports log-probs after top-p, which lifts each by as much as this.
        gap_allowance=-math.log(args.top_p or 1.0) if args.use_vllm else None,
        token_weight=token_weight(args, is_taught),
    )
