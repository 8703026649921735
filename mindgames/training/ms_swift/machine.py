"""The defaults that follow from the machine, the model and the games. `resolve` writes them into the recipe."""

import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from mindgames.core import Deal, InputError, Seat
from mindgames.environments.probe import to_probe
from mindgames.policies.adapters import lies_on
from mindgames.rl.pool import meets_past
from mindgames.runs.recipe import SMALL_MODEL, Recipe
from mindgames.runtime.layout import Layout
from mindgames.swift.flags import meaning
from mindgames.training.guests import costs_money, guest_tables
from mindgames.training.ms_swift import commands
from mindgames.training.ms_swift.memory import SERVER_MEMORY, fits_each_gpu, gpu_sizes
from mindgames.training.ms_swift.preflight import ModelFacts, model_facts

MEMORY_BESIDE_COPIES, _COLOCATED_MEMORY = 0.5, 0.4  # vLLM's share of a GPU
_STALENESS = 2  # Tetris learns less with 4; see docs/results.md


class FrozenModels(NamedTuple):
    """What the frozen seats need beside the learner."""

    adapters: int  # on its vLLM
    copies: int  # whole models, outside vLLM


def frozen_models(recipe: Recipe, deals: Sequence[Deal], seats: Iterable[Seat], base: str) -> FrozenModels:
    names = [seat.name for seat in seats if seat.kind == "hf"]
    past = recipe.pool.snapshots if meets_past(deals, recipe.pool) else 0
    if recipe.tuner != "lora" or not meaning(recipe.flags.get("vllm_enable_lora", True)):
        return FrozenModels(0, len(names) + past)
    # A folder that is not there yet is the run's own warm start, which will be an adapter.
    to_come = {name for name in names if os.path.basename(name) == "warm_start" and not os.path.exists(name)}
    shared = sum(name in to_come or lies_on(name, base, recipe.lora_rank) for name in names)
    return FrozenModels(shared + past, len(names) - shared)


def facts_of(recipe: Recipe, model: str, *, offline: bool) -> ModelFacts:
    revision = recipe.flags.get("model_revision")
    return model_facts(model, offline=offline, revision=revision, uses_hf=commands.allows_hf(recipe))


def repeats_batches(recipe: Recipe) -> bool:
    return meaning(recipe.swift.get("num_iterations")) not in (None, 1)


def usual_deepspeed(recipe: Recipe, layout: Layout) -> str | None:
    """Full tuning takes 16 bytes a weight, most of which ZeRO-2 shares out. An install for a CPU has no DeepSpeed."""
    return "zero2" if recipe.tuner == "full" and not layout.cpu else None


def defaults_of_gpus(recipe: Recipe, layout: Layout, offline: bool) -> dict[str, Any]:
    deals, memory = recipe.deals(), SERVER_MEMORY
    can_overlap = bool(deals) and layout.mode == "server" and not repeats_batches(recipe)
    staleness = _STALENESS if can_overlap and recipe.trainer.correct_sampler else 0
    with suppress(InputError):  # the checks of the run will say what is wrong with its games
        seats = {*guest_tables(deals, recipe.pool.named), *map(Seat, recipe.evaluation.seats)}
        if frozen_models(recipe, deals, seats, os.path.expanduser(recipe.model)).copies:
            memory = MEMORY_BESIDE_COPIES
        # More games at once could pass a cap on cost by more, and an environment may have few sessions.
        if staleness and (costs_money(deals) or any(seat.kind == "openai" for seat in seats) or to_probe(deals)):
            staleness = 1
    defaults = {
        "deepspeed": usual_deepspeed(recipe, layout),
        "trainer.max_staleness": staleness,
        "server.gpu_memory_utilization": _COLOCATED_MEMORY if layout.mode == "colocate" else memory,
        "server.tensor_parallel": _tensor_parallel(recipe, layout, memory, offline) or 1,
    }
    return defaults | ({"swift.use_vllm": False} if layout.mode == "transformers" and not layout.cpu else {})


def _tensor_parallel(recipe: Recipe, layout: Layout, memory: float, offline: bool) -> int:
    """A copy of the model on each serving GPU if it suits one, and otherwise one copy across them all."""
    if copies := commands.count(recipe.server.swift, "vllm_data_parallel_size"):
        return len(layout.serve) // copies
    if len(layout.serve) > 1 and not layout.cpu and recipe.model != SMALL_MODEL and gpu_sizes(layout):
        with suppress(InputError):  # or with its model
            facts = facts_of(recipe, recipe.model, offline=offline)
            share = min(memory, recipe.server.gpu_memory_utilization)
            shared = recipe.replace(server={"gpu_memory_utilization": share})
            if fits_each_gpu(shared, facts.config, layout, commands.context(recipe, facts.context)):
                return 1
    return len(layout.serve)


def defaults_of_run(recipe: Recipe) -> dict[str, Any]:
    """An adapter stays one if others can fetch its base. A run chooses a best checkpoint if that costs no money."""
    has_games, keeps_best = bool(recipe.deals()), False
    is_local = recipe.model == SMALL_MODEL or os.path.isdir(os.path.expanduser(recipe.model))
    with suppress(InputError):
        validation = recipe.validation_deals() if has_games and recipe.measured_episodes else []
        keeps_best = bool(validation) and not costs_money(validation)
    return {"merge": recipe.tuner == "lora" and has_games and is_local, "keep_best": int(keeps_best)}
