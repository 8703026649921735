"""The fewest changes with which a load fits its GPUs, found by trying the estimate on changed recipes."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import combinations, product
from typing import Any, NamedTuple

from mindgames.swift.flags import meaning
from mindgames.training.ms_swift.memory import GB, ZERO_STAGES, Load, tensor_parallel_sizes

_LENGTHS = {"max_length", "sampling.max_tokens"}
_SHORTEST_REPLY = 2048


class Variant(NamedTuple):
    """Changes to a recipe, with the load that they make."""

    changes: dict[str, Any]
    load: Load

    @property
    def drawbacks(self) -> tuple[bool, bool]:
        """Whether it changes what is learnt, and whether it offloads."""
        learns_else = not self.changes.keys().isdisjoint({"tuner", *_LENGTHS})
        return learns_else, self.changes.get("deepspeed", "").endswith("offload")


def advice(
    starts: Sequence[Variant], sizes: Mapping[str, int], spell: Callable[[str], str], is_fixed: Callable[[str], bool]
) -> str:
    """Say how to make a load fit. `starts` has it as it is, and with each other tuner or split of GPUs."""

    def spelt(cure: Variant) -> str:
        changes, (learns_else, offloads) = cure.changes, cure.drawbacks
        words = " and ".join(f"--{k} {v}" if k in ("gpus", "nodes") else f"{spell(k)}={v}" for k, v in changes.items())
        notes = ["in a new folder"] * any(map(is_fixed, changes)) + ["which changes what is learnt"] * learns_else
        if offloads:
            notes.append(f"slower, and with about {_offloaded(cure.load) / GB:.0f} GB in the host's memory")
        return f"set {words}" + (f" ({', '.join(notes)})" if notes else "")

    cures = _cures(starts, sizes)
    if not (best := next(cures, None)):
        return "no change of settings makes it fit, so it needs more GPUs, larger ones or a smaller model"
    if not any(best.drawbacks):
        return spelt(best)
    worst = best.drawbacks.index(True)
    other = next((cure for cure in cures if not cure.drawbacks[worst]), None)
    return spelt(best) + (f", or {spelt(other)}" if other else "")


def _cures(starts: Sequence[Variant], sizes: Mapping[str, int]) -> Iterator[Variant]:
    """Every variant whose whole estimate fits: the fewest changes first, and of those the least disruptive."""
    offers = [(*start, _choices(start.load)) for start in starts]
    for count in range(1, 1 + max(len(first) + len(choices) for first, _, choices in offers)):
        found = []
        for first, load, choices in offers:
            for keys in combinations(choices, count - len(first)) if count >= len(first) else ():
                tried = (dict(zip(keys, values, strict=True)) for values in product(*(choices[key] for key in keys)))
                found += [Variant(each | first, other) for each in tried if _fits(other := _with(load, each), sizes)]
        yield from sorted(found, key=lambda cure: cure.drawbacks)


def _choices(load: Load) -> dict[str, list[Any]]:
    """The values to try for each key, the least disruptive first."""
    recipe, share = load.recipe, load.recipe.server.gpu_memory_utilization
    shares = [n / 10 for n in range(1, 10) if load.layout.mode == "colocate" or n / 10 > share]
    is_named = recipe.deepspeed in (None, *ZERO_STAGES)
    lengths = [2**n for n in range(17, 9, -1) if load.layout.train]
    return {
        "trainer.token_budget": [n for n in (16384, 8192, 4096, 2048) if n < recipe.trainer.token_budget],
        "server.gpu_memory_utilization": sorted(shares, key=lambda n: abs(n - share)),
        "server.tensor_parallel": _parallel_sizes(load),
        "deepspeed": ["zero3", "zero2_offload", "zero3_offload"] if is_named else [],
        "max_length": [n for n in lengths if load.has_conversations and load.longest_prompt <= n < recipe.max_length],
        "sampling.max_tokens": [n for n in lengths if _SHORTEST_REPLY <= n < recipe.max_tokens],
    }


def _parallel_sizes(load: Load) -> list[int]:
    gpus, asked = len(load.vllm_devices), meaning(load.recipe.server.swift.get("vllm_data_parallel_size"))
    copies = 1 if load.is_mixture and load.layout.serve else asked
    sizes = tensor_parallel_sizes(gpus, load.shape.heads, load.shape.kv_heads)
    return [size for size in sizes if copies in (None, gpus // size)]


def _with(load: Load, changes: Mapping[str, Any]) -> Load:
    """The load with changed keys. It skips the validation of `Recipe.replace`, since thousands are tried."""
    recipe = load.recipe
    for key, value in changes.items():
        section, _, name = key.rpartition(".")
        changed = {section: getattr(recipe, section).model_copy(update={name: value})} if section else {key: value}
        recipe = recipe.model_copy(update=changed)
    is_shorter = changes.keys() & _LENGTHS and "vllm_max_model_len" not in recipe.flags
    context = min(load.context, recipe.max_length + recipe.max_tokens) if is_shorter else load.context
    return replace(load, recipe=recipe, context=context)


def _fits(load: Load, sizes: Mapping[str, int]) -> bool:
    divides = not load.vllm_devices or load.recipe.server.tensor_parallel in _parallel_sizes(load)
    return divides and not any(need.tight for need in load.needs(sizes))


def _offloaded(load: Load) -> float:
    """Bytes on one host: master weights, Adam and gradients, and under ZeRO-3 the weights."""
    shape, recipe = load.shape, load.recipe
    trained = shape.lora_per_rank * recipe.lora_rank if recipe.tuner == "lora" else shape.parameters
    weights = 2 * shape.parameters if recipe.deepspeed == "zero3_offload" else 0
    return (16 * trained + weights) * len(load.layout.train) / load.layout.ranks
