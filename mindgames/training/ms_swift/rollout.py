"""A rollout server on its own, for trainers that other commands start."""

from collections.abc import Callable, Mapping
from pathlib import Path

from mindgames.core import Deal, InputError
from mindgames.core.errors import require
from mindgames.environments.rows import environment_class
from mindgames.runs.recipe import Recipe
from mindgames.runtime import secret
from mindgames.runtime.layout import Layout
from mindgames.runtime.ports import check_port, reserved
from mindgames.runtime.supervisor import Child, supervise
from mindgames.runtime.vllm_server import check_gpu_serving
from mindgames.swift.flags import listed
from mindgames.swift.gym import GYM_FLAGS, Gym
from mindgames.swift.limits import refuse_flags, refuse_scheduler
from mindgames.training.display import Display
from mindgames.training.ms_swift import fit, flags, preflight
from mindgames.training.ms_swift.commands import Commands, count
from mindgames.training.ms_swift.machine import facts_of
from mindgames.training.ms_swift.model_check import ModelCheck


def serve(
    recipe: Recipe,
    layout: Layout,
    *,
    dry_run: bool,
    log: Path | None = None,
    plays: bool = True,
    spell: Callable[[str], str] = str,
    variables: Mapping[str, str] | None = None,
) -> None:
    """The recipe's games are only measured against the context: any server plays any game that a row names.

    One that `plays` none has no scheduler. Its context is the model's own unless a flag gives one.
    """
    say, server, gym = Display(aside=True).say, recipe.server, Gym.of(recipe.server.swift)
    deals = recipe.deals() if plays and not gym.is_asked_for else []  # an Env's prompts may need the trainer's rows
    flags.refuse_reserved(server.swift, {name: spell(key) for name, key in flags.SERVER_KEYS.items()})
    _refuse_flags(recipe, gym, deals, plays)
    facts, context = facts_of(recipe, recipe.model, offline=dry_run), count(server.swift, "vllm_max_model_len")
    preflight.check_tensor_parallel(facts, server.tensor_parallel, len(layout.serve), spell("server.tensor_parallel"))
    if context and facts.context and context > facts.context:
        raise InputError(f"the model's context holds {facts.context} tokens; set VLLM_MAX_MODEL_LEN={facts.context}")
    if deals and context and context <= (longest := preflight.longest_prompt(facts, deals) or 0):
        say(f"warning: a prompt of {deals[0].game} has {longest} tokens; raise VLLM_MAX_MODEL_LEN for it")

    command = Commands(recipe, layout, recipe.model, facts.config if plays else {}, context).server()
    unscheduled = {name: server.swift.get(name) for name in ("multi_turn_scheduler", "vllm_use_async_engine")}
    command = command.updated({} if plays else unscheduled, variables)
    preflight.check_plugins(command)
    model = ModelCheck(facts, [command], spell, say, dry_run)
    model.check_family()
    if load := fit.estimate(model, recipe, layout):
        fit.check_load(load, say, spell, installed=not dry_run)
    added = server.swift.keys() - {"vllm_max_model_len", "vllm_enforce_eager", "vllm_data_parallel_size"}
    model.ask_swift(flags=bool(added), prompts=bool(deals) or (plays and gym.is_asked_for), rows=None, evaluates=False)
    if dry_run:
        print(command)
        return

    require("swift", "train")
    require("vllm", "serve")
    if not layout.cpu:
        preflight.check_gpus(layout.serve, "the server", "give it GPUs that exist")
        check_gpu_serving(layout.serve)
    port = command.flags["port"]
    check_port(port, server.host, spell("server.port"), say)
    if secret.of_server(server.host):
        say(f"A trainer needs this server's secret. If it has another home folder, {secret.ADVICE}")
    with reserved(port, spell("server.port")):
        say(str(command))
        log = log or Path(f"output/rollout-{port}.log")
        supervise([Child("rollout server", command.argv, log, command.variables)], aloud=True)


def _refuse_flags(recipe: Recipe, gym: Gym, deals: list[Deal], plays: bool) -> None:
    given = recipe.server.swift
    if gym.is_asked_for or (deals and all(environment_class(deal.game) for deal in deals)):
        given = {name: value for name, value in given.items() if name not in GYM_FLAGS}
    if plays:
        refuse_scheduler(dict(gym))
        refuse_flags(given if gym.is_asked_for else {})
    flags.refuse_everywhere(given, deals)
    if plays and gym.gym_env:
        plugins = [*listed(recipe.swift.get("external_plugins")), *listed(given.get("external_plugins"))]
        Deal(f"swift:{gym.gym_env}", options={"plugin": plugins, "max_steps": gym.max_turns or 1}).make()
