"""The checks of a planned run before any weights load, quickest first. A refusal names the setting to change."""

from collections.abc import Callable
from pathlib import Path

from mindgames.core import InputError, each_kind
from mindgames.core.errors import require
from mindgames.policies.adapters import base_of, is_adapter
from mindgames.policies.bot import bot_names
from mindgames.publishing.publish import describe_services
from mindgames.runs.names import as_variable
from mindgames.runs.recipe import BATCH_FLAGS
from mindgames.runs.sections import EXPERT
from mindgames.runtime.layout import USUAL_GPUS, visible_gpus
from mindgames.runtime.ports import check_free, check_port
from mindgames.runtime.vllm_server import check_gpu_serving
from mindgames.swift.flags import listed, meaning
from mindgames.swift.limits import refuse_kl_in_reward, refuse_teacher_flags
from mindgames.training.ms_swift import commands, disk, fit, flags, preflight
from mindgames.training.ms_swift.commands import Command
from mindgames.training.ms_swift.machine import repeats_batches
from mindgames.training.ms_swift.model_check import ModelCheck
from mindgames.training.ms_swift.plan import Plan
from mindgames.training.ms_swift.preflight import ModelFacts
from mindgames.training.ms_swift.teacher import fetch_teacher
from mindgames.training.ms_swift.tokens import step_tokens
from mindgames.training.warm_rows import check_warm_rows

_CHECKED_HERE = {*commands.SERVER_ADDRESS, *commands.MODE_FLAGS, "vllm_max_model_len", "vllm_server_timeout"}
_MOST_GPUS = 16  # in any one machine


def _spelling(run: Plan) -> Callable[[str], str]:
    return str if run.launcher is None else as_variable


def check_flags(run: Plan) -> None:
    recipe = run.recipe
    flags.refuse_reserved(recipe.swift, {})
    flags.refuse_reserved(recipe.server.swift, flags.SERVER_KEYS)
    if recipe.evaluation.episodes or recipe.warm_start.steps or run.merges:
        for name in recipe.swift.keys() & {"model_revision", "adapters"}:
            raise InputError(f"--{name} would reach the trainer but not the evaluation; give --model its folder")
    flags.refuse_misplaced(recipe, run.layout)
    flags.refuse_everywhere(recipe.flags, run.deals)
    flags.serve_flags(recipe.flags)
    if run.deals:
        refuse_kl_in_reward(recipe.swift | dict(recipe.trainer) | {"beta": recipe.beta})
        is_own_base = bool(run.teacher and run.teacher.is_own_base)
        refuse_teacher_flags(recipe.swift | dict(recipe.trainer), is_own_base=is_own_base)


def check_machines(run: Plan, *, dry_run: bool) -> None:
    """A finished run only prints and publishes, which any one machine can do."""
    layout, gpus = run.layout, len(run.layout.devices)
    layout.nodes.check_place(needed=layout.nodes.count > 1 and not (dry_run or run.is_finished))
    if not layout.cpu and gpus > _MOST_GPUS and gpus > len(visible_gpus()):
        counts = "+".join(str(-(-len(side) // USUAL_GPUS)) for side in (layout.serve, layout.train) if side)
        raise InputError(
            f"--gpus counts those of one machine, and none has {gpus}; for machines of {USUAL_GPUS},"
            f" use --nodes {counts} --gpus {USUAL_GPUS}"
        )


def check_plan(run: Plan, *, dry_run: bool) -> None:
    recipe, layout = run.recipe, run.layout
    overlap = f"overlap ({_spelling(run)('trainer.max_staleness')}={recipe.trainer.max_staleness})"
    _check_warm_start(run)
    _check_frozen_seats(run)
    if recipe.trainer.overlap and layout.mode != "server":
        raise InputError(f"{overlap} needs a rollout server (--gpus 1+1); or set it to 0")
    if recipe.trainer.overlap and run.deals and repeats_batches(recipe):
        raise InputError(f"{overlap} cannot go with --num_iterations; turn one of them off")
    _check_resume(run)
    preflight.check_deepspeed(recipe.deepspeed, dry_run)
    if run.servers and not dry_run:  # a dry run may be meant for another machine
        run.servers.look()
    planned = run.grpo_commands()
    for command in planned:
        preflight.check_plugins(command)
    _check_batch(run)
    describe_services(recipe.wandb, recipe.hub, run.folder.path, run.display.say)
    if not (dry_run or (layout.nodes.count > 1 and layout.nodes.rank is None)):
        _check_machine(run, planned[-1])
    facts = run.facts(offline=dry_run)  # first, since the commands depend on the files that this fetches
    longest = check_sampler(run, dry_run)
    check_warm_start_rows(run, facts, run.display.warn, dry_run)
    if not run.is_trained:
        check_teacher(run, facts, dry_run)
        if dry_run and run.deals:
            run.display.say(step_tokens(recipe, run.levels, facts))
        _check_model(run, facts, longest, dry_run)


def check_teacher(run: Plan, student: ModelFacts, dry_run: bool = False) -> None:
    if not dry_run:
        fetch_teacher(run.recipe)
    if teacher := run.teacher:
        teacher.check(student, offline=dry_run)


def check_sampler(run: Plan, dry_run: bool = False) -> int | None:
    """Check the sampler, and return the longest prompt's tokens. An outside server counts once it has answered."""
    recipe, layout, servers, facts, spell = run.recipe, run.layout, run.servers, run.facts(), _spelling(run)
    if servers:
        servers.check_against(recipe, layout, thinking_is_typed=bool({"sampling", "sampling.thinking"} & {*run.typed}))
    takes_adapters = servers.take_adapters if servers else meaning(recipe.flags.get("vllm_enable_lora", True))
    flags.refuse_unshared(recipe, layout, games=bool(run.deals), takes_adapters=takes_adapters)
    if layout.mode != "transformers" and (recipe.evaluation.episodes or not servers):
        size, gpus = recipe.server.tensor_parallel, len(layout.serve or layout.train)
        preflight.check_tensor_parallel(facts, size, gpus, spell("server.tensor_parallel"))
    longest = None if run.small and not facts.tokenizer else preflight.longest_prompt(facts, run.levels, dry_run)
    asked = servers.context if servers else commands.count(recipe.flags, "vllm_max_model_len")
    preflight.check_lengths(longest, recipe, asked or facts.context, spell)
    return longest


def _check_resume(run: Plan) -> None:
    folder, checkpoint = run.folder, run.folder.last_checkpoint()
    if run.is_finished:
        return
    # To begin again would replace all that. A run that had only got to its first checkpoint has little to lose.
    has_got_far = folder.model_step() or folder.after.exists() or folder.finished_steps() > run.recipe.save_every
    if run.deals and has_got_far and not (checkpoint or run.is_trained):
        raise InputError(
            f"{folder.path} holds a run that has trained, but no whole checkpoint in {folder.checkpoints} to go on"
            " from; restore one with its optimiser, or train in another folder"
        )
    saved = folder.last_weights()
    began_on = Path(base_of(saved)).name if saved and is_adapter(saved) else None
    if run.start_adapter and began_on == folder.warm_start.name != Path(run.first_model).name:
        raise InputError(f"{saved} is an adapter for the model that was in {folder.warm_start}; restore that")
    if not run.is_trained:
        folder.check_ranks(run.layout.ranks, folder.checkpoints)
        flags.refuse_idle(run.recipe, run.layout)
    if not folder.warm_start.exists():
        folder.check_ranks(len(run.layout.devices), folder.sft)


def _check_frozen_seats(run: Plan) -> None:
    for seat in (seat for seat in run.guest_tables if seat.kind == "mint"):
        raise InputError(f"{seat[:80]} is on a MinT server, so only --backend mint can seat it")
    if run.frozen.copies and not run.layout.cpu:
        run.display.warn(
            f"up to {run.frozen.copies} frozen models will each be loaded whole beside the sampler, which the"
            " estimate of memory leaves out; LoRA adapters of the model would share its copy (docs/pools.md)"
        )


def _check_warm_start(run: Plan) -> None:
    warm = run.recipe.warm_start
    if warm.steps and warm.source != EXPERT:
        preflight.check_sft_rows(Path(warm.source))
    elif warm.steps:
        for deal in (deal for deal in each_kind(run.levels) if warm.bot not in bot_names(deal.make())):
            raise InputError(f"{deal.game} has no `{warm.bot}` bot to learn from; set warm_start.steps=0")


def check_warm_start_rows(run: Plan, facts: ModelFacts, warn: Callable[[str], None], dry_run: bool = False) -> None:
    """A folder that has its warm start goes on from it."""
    deals = (dry_run and preflight.without_servers(run.deals)) or run.deals
    if run.recipe.warm_start.steps and not run.folder.warm_start.exists():
        check_warm_rows(run.recipe, deals, facts.tokenizer, warn)


def _check_batch(run: Plan) -> None:
    recipe, per_group = run.recipe, run.launcher is None
    episodes = recipe.group_size * recipe.groups_per_step
    setting = "groups_per_step" if per_group else "GENERATION_BATCH_SIZE"
    preflight.check_batch(episodes, recipe.group_size, run.layout.ranks, setting, per_group)
    flags.refuse_other_batches(recipe, run.layout.ranks, games=bool(run.deals))
    if recipe.swift.keys() & BATCH_FLAGS:
        run.display.say(f"By ms-swift's batch flags, a step plays {episodes} episodes")
    more = f"{setting}={8 if per_group else 8 * recipe.group_size}"
    for line in preflight.advice(recipe, episodes, more, _spelling(run)("sampling.max_tokens")) if run.deals else ():
        run.display.say(line)


def _check_machine(run: Plan, trainer: Command) -> None:
    layout, server = run.layout, run.recipe.server
    if not layout.cpu:
        visible = len(visible_gpus())
        fitting = f"{visible // 2}+{visible - visible // 2}" if visible > 1 else visible or "cpu"
        setting, advice = f"gpus={run.recipe.gpus}", f"use --gpus {fitting}"
        if 0 < visible < len(layout.devices):
            raise InputError(f"{setting} needs {len(layout.devices)} GPUs and {visible} are visible; {advice}")
        preflight.check_gpus(layout.devices, setting, advice)
    require("swift", "train")
    if layout.mode != "transformers":
        require("vllm", "serve")
    serves = layout.mode == "colocate" or run.recipe.evaluation.episodes or layout.serve
    if serves and layout.mode != "transformers" and not layout.cpu:
        check_gpu_serving(layout.devices)
    if not run.leads:
        return
    check_free(int(trainer.variables["MASTER_PORT"]), "MASTER_PORT")
    if run.servers:
        run.servers.check_sync_ports()
    elif layout.serve and not layout.nodes.servers:
        if server.port and server.port == server.sync_port:
            raise InputError(f"server.port and server.sync_port are both {server.port}; leave one out")
        check_port(server.port or 0, server.host, "server.port", run.display.say)
        check_free(server.sync_port or 0, "server.sync_port")


def _check_model(run: Plan, facts: ModelFacts, longest_prompt: int | None, dry_run: bool) -> None:
    recipe, planned, evaluates = run.recipe, run.grpo_commands(), bool(run.recipe.evaluation.episodes)
    model = ModelCheck(facts, planned, _spelling(run), run.display.say, dry_run)
    model.check_family()
    fit.check_run(run, model, longest_prompt)
    if run.leads:
        disk.check_disk(run, facts, dry_run=dry_run)
    if run.folder.step() and run.folder.stored_recipe().replace(steps=recipe.steps) == recipe:
        return  # ms-swift has already trained by these flags and prompts, and asking it takes seconds
    # The small model has no other template than its own, and another's server has checked its prompts.
    prompted = bool(run.deals) and not run.small and (evaluates or not run.servers)
    added = recipe.flags.keys() - _CHECKED_HERE
    if dry_run and run.launcher is not None:  # its variables may name what only another machine has
        added -= {"reward_funcs", "reward_model", "external_plugins"}
    if set(listed(recipe.swift.get("report_to"))) <= {"tensorboard", "none", "wandb"}:  # which `train` installs
        added -= {"report_to"}
    model.ask_swift(flags=bool(added), prompts=prompted, rows=recipe.dataset, evaluates=evaluates)
