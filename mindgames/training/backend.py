"""What the pipeline asks of a back end. Each stage does nothing where the folder has its result."""

import os
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from mindgames.core import Deal, Outage, Seat, each_kind
from mindgames.core.errors import InputError
from mindgames.core.files import read_json, set_aside
from mindgames.datasets.files import check_seats
from mindgames.environments.probe import probe, to_probe
from mindgames.evaluation.baselines import baselines
from mindgames.evaluation.fingerprints import fingerprints
from mindgames.evaluation.folder import EvaluationFolder
from mindgames.evaluation.run import evaluate
from mindgames.evaluation.summary import SUMMARY_FILE
from mindgames.evaluation.upgrade import upgraded_summary
from mindgames.games.libraries.exploitability import measured_deal
from mindgames.rl.budget import Budget
from mindgames.rl.guests import Guests
from mindgames.rl.record import read_steps
from mindgames.rl.schedule import checked_levels
from mindgames.runs.folder import TrainingFolder, unfinished
from mindgames.runs.recipe import Recipe
from mindgames.runtime.layout import Layout
from mindgames.swift.limits import refuse_flags
from mindgames.swift.settings import AS_FLAGS
from mindgames.training.display import Display
from mindgames.training.guests import check_guests, costs_money, guest_tables, try_paid_play
from mindgames.training.measures import EXPLOITABILITY, Measure, left_out, measures
from mindgames.training.rates import changed_rate

EVERY_KEY = tuple(Recipe.model_fields)


class Backend(ABC):
    folder_class = TrainingFolder
    folder_suffix = ""  # of a default folder's name
    fixed_layout: Layout | None = None  # in place of this machine's devices
    leads = True  # of several machines that train together, one keeps the folder

    def __init__(
        self, recipe: Recipe, folder: TrainingFolder, display: Display | None = None, typed: Collection[str] = EVERY_KEY
    ) -> None:
        """`recipe` is what runs, and what the folder stores. `typed` is those of its keys that a command gave."""
        self.recipe, self.folder, self.display, self.typed = recipe, folder, display or Display(aside=True), typed

    @cached_property
    def deals(self) -> list[Deal]:
        return self.recipe.deals()

    @cached_property
    def levels(self) -> list[Deal]:
        return checked_levels(self.deals, self.recipe.trainer.curriculum, self.recipe.pool.named) if self.deals else []

    @cached_property
    def measures(self) -> list[Measure]:
        return measures(self.recipe, self.folder, self.deals) if self.deals else []

    @cached_property
    def measured_deals(self) -> list[Deal]:
        """The deals of the evaluations before and after GRPO."""
        return [deal for measure in self.measures for deal in measure.deals]

    @cached_property
    def validation_deals(self) -> list[Deal]:
        return self.recipe.validation_deals() if self.recipe.keep_best and self.deals else []

    @cached_property
    def _all_deals(self) -> list[Deal]:
        curve = self.recipe.curve_deals() if self.deals else []
        return [*self.measured_deals, *curve, *self.validation_deals, *self.deals]

    @cached_property
    def guest_tables(self) -> dict[Seat, Deal]:
        return guest_tables(self._all_deals, self.recipe.pool.named)

    def guests(self) -> Guests:
        return Guests(self.recipe.api, self.recipe.sampling, self.folder.path)

    @property
    def start(self) -> Path:
        """The folder of the weights that GRPO goes on from, if the run has any of its own."""
        return self.folder.start if self.recipe.parent else self.folder.warm_start

    @property
    def is_trained(self) -> bool:
        return self.folder.finished_steps() >= self.recipe.steps

    @property
    def is_finished(self) -> bool:
        """Whether the folder shows that no stage is left. A back end may instead find that out in each stage."""
        return False

    def check(self, *, dry_run: bool) -> None:
        """Refuse what would fail, quickest checks first. A dry run skips those that need this machine or a network."""
        if self.levels:
            refuse_flags(self.recipe.trainer.model_dump(include=set(AS_FLAGS)))
            self._check_held_out()
        elif self.recipe.evaluation.episodes or self.recipe.warm_start.steps:
            raise InputError(f"{self.recipe.dataset} holds no games; set evaluation.episodes=0 and warm_start.steps=0")
        elif self.recipe.keep_best:
            raise InputError(
                f"{self.recipe.dataset} holds no games to choose a best checkpoint on; leave keep_best out"
            )
        self.folder.check(self.recipe)
        self._tell_how_it_resumes()
        own = {f"hf:{folder}" for folder in (self.folder.base, self.folder.warm_start)}  # which the run will make
        others = [seat for seat in self.guest_tables if f"hf:{os.path.abspath(seat.name)}" not in own]
        check_guests(others, [*self._all_deals, *self.levels], self.recipe.api, dry_run=dry_run)
        if self.leads and not (dry_run or self.is_finished):
            self._probe()

    def _probe(self) -> None:
        """Training's own deals tell whether a game's rows are questions."""
        trained = {deal.game for deal in self.deals}
        deals = [*self.deals, *(deal for deal in self.measured_deals if deal.game not in trained)]
        if not self.is_trained:
            batches = max(self.recipe.trainer.max_staleness, 1)
            probe(deals, self.recipe.group_size * self.recipe.groups_per_step * batches, self.display.warn)
        elif to_probe(deals) and not all(_is_played(measure.after) for measure in self.measures):
            probe(deals, 1, self.display.warn)

    def _tell_how_it_resumes(self) -> None:
        step = self.folder.step()
        for damage in self.folder.damages():
            self.display.warn(damage)
        for last in read_steps(self.folder.metrics) if step and not self.is_trained else ():
            if last["step"] == step and (said := changed_rate(self.recipe, last)):
                self.display.say(said)

    def _check_held_out(self) -> None:
        recipe, curve = self.recipe, self.recipe.curve_deals()
        if recipe.trainer.exploitability:
            measured_deal(self.deals)
            if not (self.measures or recipe.trainer.eval_every):
                raise InputError("trainer.exploitability is measured with the held-out games; set trainer.eval_every")
            if recipe.evaluation_sampling.temperature == 0:
                self.display.warn("evaluated at temperature 0, a model mixes no moves, so exploitability will be high")
        own = [*(self.measures[0].deals if self.measures else ()), *curve]
        sets = {"": own} | {each.name: each.deals for each in self.measures[1:]}
        changed = "seats" if recipe.evaluation.seats else "options" if recipe.evaluation.options else ""
        for name, deals in sets.items():
            for deal in each_kind(deals) if (key := "games" if name else changed) else ():
                try:
                    check_seats(deal.seats, replace(deal, seed=None).make())
                except InputError as error:
                    raise InputError(f"evaluation.{key}: {error}") from None
        for remark in left_out(recipe, self.measures):
            self.display.say(remark)

    def try_guests(self) -> None:
        Budget(self.folder.path).recall()  # before a new bill can run into a line that a kill has torn
        if not self.is_trained:
            try_paid_play(self.guest_tables, [*self._all_deals, *self.levels], self.recipe.api, self.folder.path)

    def set_stale_evaluations_aside(self) -> None:
        """A game may be mended in mid-run. Its scores before and after GRPO must still be those of one game."""
        for measure in () if self.is_finished else self.measures:
            files = fingerprints(measure.deals, ())
            for path in (measure.before, measure.after, unfinished(measure.before), unfinished(measure.after)):
                if files and (changes := EvaluationFolder(path).changes(files)):
                    self.display.warn(f"{changes[0]} since {path} was played, so that is played again")
                    set_aside(path)

    def evaluation(self, measure: Measure, stage: str, settings: dict[str, Any], nodes: int = 1) -> partial[Any]:
        """`evaluate` with all but its policies and folder filled in. The bots play once, for the first stage."""
        recipe, deals, workers = self.recipe, measure.deals, self.recipe.evaluation.workers * nodes
        bots = {}
        if measure.name != EXPLOITABILITY:
            bots = baselines(deals) if stage == "before" else upgraded_summary(measure.before, deals).baselines
        if costs_money(deals):  # each request on its way can pass the cap
            workers = min(workers, recipe.group_size * recipe.groups_per_step)
        budget = recipe.api.budget(self.folder.path)
        given: dict[str, Any] = {"settings": settings, "baselines": bots, "training_budget": budget}
        if to_probe(deals) and not _is_played(measure.folder(stage)):
            with suppress(Outage):  # in mid-run that is for the episodes to report, which are played again
                given["notes"] = probe(deals, 1, lambda line: None)  # the start of the run has said them
        return partial(evaluate, deals, workers=workers, **given)

    @abstractmethod
    def plan(self) -> Sequence[object]:
        """What the run would start."""

    def shown(self) -> Iterable[object]:
        """What a dry run prints."""
        return self.plan()

    @contextmanager
    def joined(self) -> Iterator[None]:
        """For the block, the run's other nodes take orders from this one."""
        yield

    @abstractmethod
    def working(self) -> AbstractContextManager[object]:
        """The stages run inside this block, and have all finished when it ends."""

    def warm_start(self) -> None:  # noqa: B027
        """Make the model that GRPO starts from."""

    @abstractmethod
    def evaluate(self, stage: str) -> None:
        """Play each of `measures`. The stage is `before` or `after`."""

    @abstractmethod
    def train(self) -> None: ...

    @abstractmethod
    def export(self) -> None: ...

    def describe_model(self) -> None:  # noqa: B027
        """Write the card of a model that lies in the folder, once it has been evaluated."""

    @abstractmethod
    def whereabouts(self) -> str:
        """The line that says where the result is."""


def _is_played(evaluation: Path) -> bool:
    summary = read_json(file) if (file := evaluation / SUMMARY_FILE).exists() else {}
    return bool(summary) and not (summary.get("unplayed") or summary.get("failed"))
