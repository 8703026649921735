"""Whether a plan fits its GPUs, and which other plans a user could ask for in its place."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from operator import attrgetter
from typing import Any

from mindgames.core import InputError, each_kind
from mindgames.datasets.rows import is_conversation
from mindgames.rl.schedule import with_levels
from mindgames.runs.names import nested
from mindgames.runs.recipe import Recipe
from mindgames.runtime.layout import Layout
from mindgames.training.ms_swift import cures, flags, preflight
from mindgames.training.ms_swift.commands import count, engine_settings
from mindgames.training.ms_swift.cures import Variant
from mindgames.training.ms_swift.machine import defaults_of_gpus
from mindgames.training.ms_swift.memory import GB, Load, Shape, gpu_sizes, is_mixture
from mindgames.training.ms_swift.model_check import ModelCheck
from mindgames.training.ms_swift.other_gpus import MIB, planned_size
from mindgames.training.ms_swift.plan import Plan
from mindgames.training.ms_swift.teacher import Teacher

_SAVE_MEMORY = ("quant_bits", "vllm_quantization", "vllm_engine_kwargs", "fsdp", "optim", "freeze_", "offload_")
_FOLLOWERS = ("deepspeed", "server.tensor_parallel", "server.gpu_memory_utilization")  # of the split and the tuner


def check_run(run: Plan, model: ModelCheck, longest_prompt: int | None) -> None:
    layout, say = run.layout, model.say
    if (size := planned_size()) and layout.cpu:
        raise InputError("--gpu-memory plans for GPUs, and this plan is for the CPU; give their number, as --gpus 4+4")
    if size:
        say(f"Planning for GPUs of {size // MIB} MiB each, which is {size / GB:.1f} GB")
    if layout.cpu and model.dry_run and "gpus" not in run.typed:
        say("The fit was not checked, since this plan is for the CPU; plan for GPUs with --gpus 4+4 --gpu-memory 80")
    if load := estimate(model, run.recipe, layout, run.teacher):
        load = replace(load, longest_prompt=longest_prompt or 0)
        fixes = run.folder.fixes() if run.folder.is_ours() and run.folder.has_results() else _nothing_is_fixed
        check_load(load, say, model.spell, installed=not model.dry_run, others=_others(run, load), is_fixed=fixes)
    if model.dry_run and not (layout.cpu or (load and gpu_sizes(layout).keys() >= set(layout.devices))):
        cure = "`mindgames train --gpu-memory 80` fetches a model's config.json, and checks it against GPUs of 80 GB"
        say(f"The fit was not checked; {cure}" if load or not model.facts.config else "The fit was not checked")


def _nothing_is_fixed(key: str) -> bool:
    return False


def check_load(
    load: Load,
    say: Callable[[str], None],
    spell: Callable[[str], str],
    *,
    installed: bool,
    others: Iterable[Variant] = (),
    is_fixed: Callable[[str], bool] = _nothing_is_fixed,
) -> bool:
    """Whether the estimate is known to fit. Only its certain part refuses, and the rest warns.

    Without `installed`, the GPUs may be another machine's.
    """
    sizes = gpu_sizes(load.layout)
    if not installed and not sizes.keys() >= set(load.layout.devices):
        sizes = {}
    # CUDA numbers the fastest GPU first and nvidia-smi goes by the bus, so among unlike GPUs a name is uncertain.
    identified = len(set(sizes.values())) == 1 or os.environ.get("CUDA_DEVICE_ORDER") == "PCI_BUS_ID"
    needs = list(load.needs(sizes))
    for need in needs:
        say(str(need))
    if not load.shape.exact:
        say("That is rough, since this model is counted as if it were a Llama")
    if not (tight := [need for need in needs if need.tight]):
        return all(need.room for need in needs)
    advice = cures.advice([Variant({}, load), *others], sizes, spell, is_fixed)
    for need in tight:
        if load.shape.exact and identified and need.room and need.least > need.room:
            amounts = f"at least {need.least / GB:.1f} GB {need.where}, which has {need.room / GB:.1f}"
            raise InputError(f"this run needs {amounts}; {advice}")
    say(f"Warning: memory may run out {tight[0].where}; if it does, {advice}")
    return False


def estimate(model: ModelCheck, recipe: Recipe, layout: Layout, teacher: Teacher | None = None) -> Load | None:
    """The load on the GPUs, or None, with the reason said. A plan for other GPUs must have one, or is refused."""
    if layout.cpu:
        return None
    given = {name: value for command in model.commands for name, value in command.flags.items()}
    shape = Shape.read(model.facts.config, given.get("torch_dtype"))
    second = teacher.facts(offline=True).config if teacher and not teacher.is_own_base else None
    teachers = Shape.read(second) if second else None
    unusual = [name for name in given if name.startswith(_SAVE_MEMORY)]
    if engine_settings(given).keys() == {"max_num_batched_tokens"}:  # vLLM takes that out of its own share
        unusual.remove("vllm_engine_kwargs")
    if not model.facts.config:
        why = "until the model's config.json is on this machine"
    elif second is not None and not teachers:
        why = "for a teacher of this kind" if second else "until the teacher's config.json is on this machine"
    elif shape is None or unusual:
        why = f"with --{unusual[0]}" if unusual else "for a model of this kind"
    else:
        context = count(given, "vllm_max_model_len") or model.facts.context or 1
        levels = with_levels(each_kind(recipe.deals()), recipe.trainer.curriculum) if layout.train else []
        has_conversations = any(is_conversation(deal.make()) for deal in levels)
        return Load(
            shape, recipe, layout, context, has_conversations, teachers, is_mixture=is_mixture(model.facts.config)
        )
    if planned_size():
        raise InputError(f"memory is not estimated {why}, so the fit cannot be checked; leave --gpu-memory out")
    model.say(f"Memory: not estimated {why}")
    return None


def check_split(run: Plan) -> None:
    """Raises what the start of a run would say of its number of trainers."""
    recipe, ranks = run.recipe, run.layout.ranks
    preflight.check_batch(recipe.group_size * recipe.groups_per_step, recipe.group_size, ranks, "", True)
    flags.refuse_other_batches(recipe, ranks, games=bool(run.deals))
    flags.refuse_misplaced(recipe, run.layout)


def _others(run: Plan, load: Load) -> Iterator[Variant]:
    """The run with each other tuner and split that it would accept, and with the defaults that then follow."""
    recipe, usual = run.recipe, defaults_of_gpus(run.recipe, run.layout, offline=True)
    loose = [key for key in _FOLLOWERS if key not in run.typed and attrgetter(key)(recipe) == usual[key]]
    tuners: list[dict[str, Any]] = [{}, {"tuner": "lora"}] if recipe.tuner == "full" else [{}]
    for changes in [tuner | split for tuner in tuners for split in [{}, *_splits(run)] if tuner or split]:
        with suppress(InputError):
            other = recipe.replace(**nested(changes | dict.fromkeys(loose)))
            followed = defaults_of_gpus(other, flags.layout_of(other), offline=True)
            plan = type(run)(other.replace(**nested({key: followed[key] for key in loose})), run.folder)
            check_split(plan)
            flags.refuse_idle(plan.recipe, plan.layout)
            if changes.keys() & {"gpus", "nodes"} and run.folder.is_ours():
                run.folder.check_ranks(plan.layout.ranks, run.folder.checkpoints)
            yield Variant(changes, replace(load, recipe=plan.recipe, layout=plan.layout))


def _splits(run: Plan) -> list[dict[str, Any]]:
    """The other splits, nearest first: of the nodes if each has one side, or else of a node's GPUs."""
    layout, nodes = run.layout, run.layout.nodes
    if run.launcher is not None or run.servers or layout.mode == "transformers":
        return []
    of_gpus = "gpus", len(layout.serve), len(layout.devices)
    key, own, total = ("nodes", nodes.servers, nodes.count) if nodes.servers else of_gpus
    others = sorted(set(range(1, total)) - {own}, key=lambda serve: abs(serve - (own or total / 2)))
    return [{key: f"{serve}+{total - serve}"} for serve in others]
