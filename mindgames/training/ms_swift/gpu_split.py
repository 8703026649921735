"""Which other split of a run's GPUs between play and training would make its steps quicker."""

import shlex
from collections.abc import Iterator
from contextlib import suppress

from mindgames.core import InputError, each_kind
from mindgames.core.dialogue import waits
from mindgames.core.lifetime import has_resources
from mindgames.swift.flags import meaning
from mindgames.training.ms_swift import fit, flags, preflight
from mindgames.training.ms_swift.machine import defaults_of_gpus
from mindgames.training.ms_swift.model_check import ModelCheck
from mindgames.training.ms_swift.plan import Plan
from mindgames.training.pace import Seconds

# The share of play that more GPUs are taken to shorten. A step waits for its longest game, whose turns come one after
# another however many GPUs there are. This is a cautious guess, and no measurement.
_PLAY_THAT_SCALES = 0.5
_WORTH_SAYING = 0.1  # of a step


def advice(run: Plan, seconds: Seconds) -> str | None:
    """A sentence on the split that saves most by the cautious estimate, of those that the run would accept."""
    layout = run.layout
    if layout.cpu or not layout.serve or layout.nodes.servers:
        return None
    total, scales = len(layout.devices), 0.0 if _waits_for_others(run) else _PLAY_THAT_SCALES
    least = {serve: min(_savings(run, seconds, serve, scales)) for serve in range(1, total)}
    for serve in sorted(least, key=least.__getitem__, reverse=True):
        if least[serve] >= _WORTH_SAYING and (words := _accepted(run, f"{serve}+{total - serve}")):
            low, high = (f"{each:.0%}" for each in (least[serve], max(_savings(run, seconds, serve, 1.0))))
            saved = f"about {low}" if low == high else f"{low} to {high}"
            return f"With {words}, a step should take {saved} less time. {_how_to_switch(run, words)}"
    return None


def _savings(run: Plan, seconds: Seconds, serve: int, scales: float) -> Iterator[float]:
    """The time that a split may save, as shares of a step. A side that loses GPUs slows in full proportion."""
    layout, trainer = run.layout, run.recipe.trainer
    ratio = len(layout.serve) / serve
    play = seconds.play * max(ratio, 1 - scales + scales * ratio)
    train = seconds.train * len(layout.train) / (len(layout.devices) - serve)
    # Only a step's first batch is overlapped, and the figures do not say how many it played.
    for batches in range(1, 2 + trainer.max_resample_times * trainer.dynamic_sample):
        share = trainer.overlap / batches
        yield (_together(seconds.play, seconds.train, share) - _together(play, train, share)) / seconds.whole


def _together(play: float, train: float, overlapped: float) -> float:
    return play + train - min(play * overlapped, train)


def _waits_for_others(run: Plan) -> bool:
    """Whether play waits for an API, a judge or an environment, which no GPU of this run makes quicker."""
    games = (deal.make() for deal in each_kind(run.deals))
    is_outside = any(game.paid or game.blocking or waits(game) or has_resources(game) for game in games)
    return is_outside or bool(run.frozen.copies) or any(seat.kind != "hf" for seat in run.guest_tables)


def _accepted(run: Plan, gpus: str) -> str | None:
    """The flags that ask for the split: with the tensor parallel size that the run has, or else with the default."""
    key, own = "server.tensor_parallel", run.recipe.server.tensor_parallel
    recipe = run.recipe.replace(gpus=gpus)
    usual = defaults_of_gpus(recipe, flags.layout_of(recipe), offline=True)[key]
    for size in dict.fromkeys((own, usual)):
        with suppress(InputError):
            if _can_run(type(run)(recipe.replace(server={"tensor_parallel": size}), run.folder), run):
                return f"--gpus {gpus}" + ("" if size == own == usual else f" --with {key}={size}")
    return None


def _can_run(other: Plan, run: Plan) -> bool:
    """Raises what the start of that run would. A GPU may hold more than it does now only if the estimate has room."""
    recipe, layout, facts = other.recipe, other.layout, other.facts()
    fit.check_split(other)
    preflight.check_tensor_parallel(facts, recipe.server.tensor_parallel, len(layout.serve), "")
    model = ModelCheck(facts, other.grpo_commands(), str, lambda line: None, dry_run=False)
    model.check_family()
    holds_more = recipe.server.tensor_parallel < run.recipe.server.tensor_parallel
    holds_more |= bool(_sharder(run)) and layout.ranks < run.layout.ranks
    load = fit.estimate(model, recipe, layout, other.teacher)
    return bool(load and fit.check_load(load, model.say, str, installed=True)) or not holds_more


def _sharder(run: Plan) -> str | None:
    return "DeepSpeed" if run.recipe.deepspeed else "FSDP" if meaning(run.recipe.swift.get("fsdp")) else None


def _how_to_switch(run: Plan, words: str) -> str:
    layout, has_checkpoint = run.layout, bool(run.folder.last_checkpoint())
    where = " on every node" * (layout.nodes.count > 1)
    command = f"stop it and run{where}: mindgames train {shlex.quote(str(run.folder.path))} {words}"
    if not (sharder := _sharder(run)):
        return f"This run can switch, and goes on from its last checkpoint. To do so, {command}"
    bound = f"{sharder}'s checkpoints fit only the {layout.ranks} trainer processes that wrote them"
    if has_checkpoint:
        return f"That is for a new run, since {bound}."
    return f"This run can switch only before its first checkpoint, since {bound}. To do so, {command}"
