"""`mindgames train --backend mint`: check, train, and say what came of it."""

import asyncio
import os
from contextlib import ExitStack
from pathlib import Path

from rich.console import Console

from mindgames.core import MODEL_SEAT, Deal, InputError
from mindgames.core.errors import require, unknown
from mindgames.core.files import write_whole
from mindgames.evaluation.baselines import baselines
from mindgames.evaluation.compare import compare
from mindgames.evaluation.summary import Summary, read_summary
from mindgames.mint.settings import Account, read_account, refuse_unsupported
from mindgames.mint.state import STATE_FILE, State, claimed, read_state
from mindgames.policies.bot import bot_names
from mindgames.publishing.card import RECIPE_FILE
from mindgames.publishing.settings import Wandb
from mindgames.publishing.tracking import Tracker, check_wandb, describe_wandb
from mindgames.rl.curriculum import Progress
from mindgames.rl.schedule import Schedule
from mindgames.runtime.environment import load_env_file
from mindgames.training.display import results_table
from mindgames.training.recipe import Recipe


def train(recipe: Recipe, out: Path, *, dry_run: bool = False) -> str | None:
    """Train on the server that the `MINT_*` variables name, or resume, and return the final weights' address.

    A dry run checks all that needs no server, prints the settings and returns None.
    """
    refuse_unsupported(recipe)
    load_env_file()  # for a judge model and W&B
    account = read_account()
    deals, held_out = recipe.deals(), recipe.held_out_deals()
    _check_deals(recipe, deals)
    _describe(recipe, account, read_state(out, recipe), out)
    if dry_run:
        print("Dry run: nothing was sent or written.")
        return None
    if not account.key:
        raise InputError("MINT_API_KEY is not set: export it, or write MINT_API_KEY=sk-... in a file named .env here")
    require("mint", "mint")
    if recipe.wandb.project and (warning := check_wandb(_wandb(recipe))):
        print(f"warning: {warning}")
    schedule = Schedule(deals, recipe.groups_per_step, recipe.seed)
    bots = baselines(held_out)
    with claimed(out):
        state = read_state(out, recipe)  # again, now that no other process can move it on
        _run(recipe, account, schedule, state, out, bots)
    if held_out:
        before, after = out / "eval" / "before", out / "eval" / "after"
        stages = {"before": read_summary(before), "after": read_summary(after)}
        Console().print(results_table(stages, compare(before, after), bots))
    print(f"Weights: {state.weights} (noted in {out / STATE_FILE})")
    return state.weights


def _run(
    recipe: Recipe, account: Account, schedule: Schedule, state: State, out: Path, bots: dict[str, Summary]
) -> None:
    os.environ.setdefault("TRANSFORMERS_NO_ADVISORY_WARNINGS", "1")  # it would warn that torch is absent
    from mindgames.mint.remote import Remote, RemoteError
    from mindgames.mint.trainer import Trainer

    write_whole(out / RECIPE_FILE, recipe.to_yaml())
    wandb = recipe.wandb
    with ExitStack() as stack:
        tracker = wandb.project and stack.enter_context(Tracker(out, wandb.name, wandb.project, wandb.entity))
        try:
            asyncio.run(Trainer(Remote(account, recipe), schedule, state, out, bots).run())
        except RemoteError as error:
            resuming = f"\nThe same command resumes after step {state.step}." if state.checkpoint else ""
            raise RemoteError(f"{error}{resuming}") from None
        if tracker and (warning := tracker.finish()):
            print(f"warning: {warning}")


def _wandb(recipe: Recipe) -> Wandb:
    return recipe.wandb.model_copy(update={"artifact": False})  # the weights stay on the server


def _check_deals(recipe: Recipe, deals: list[Deal]) -> None:
    """Every level and seating is tried now, and not after steps have been paid for."""
    if curriculum := recipe.trainer.curriculum:
        deals = deals + [Progress(level).apply(curriculum, d) for level in range(len(curriculum.levels)) for d in deals]
    for deal in {repr((deal.game, deal.options, deal.seats)): deal for deal in deals}.values():
        game = deal.make()
        if deal.seats and (len(deal.seats) != game.seats or MODEL_SEAT not in deal.seats):
            raise InputError(f"seats: {game.name} has {game.seats}; name each, and make at least one `{MODEL_SEAT}`")
        known = [MODEL_SEAT, *(f"bot:{name}" for name in bot_names(game))]
        if strangers := [seat for seat in deal.seats if seat not in known]:
            raise InputError(f"seats: {unknown('seat', strangers[0], known)}")


def _describe(recipe: Recipe, account: Account, state: State, out: Path) -> None:
    sampling = recipe.sampling
    games = recipe.dataset or recipe.game or ", ".join(share.game for share in recipe.mix)
    lines = {
        "server": f"{account.url} ({account.key_variable} is {'set' if account.key else 'not set'})",
        "model": f"{recipe.model}, LoRA rank {recipe.lora_rank}, learning rate {recipe.learning_rate:g}",
        "game": " ".join([str(games), *(f"{key}={value}" for key, value in recipe.options.items())]),
        "steps": f"{recipe.steps}, each of {recipe.groups_per_step} groups of {recipe.group_size} episodes",
        "replies": f"up to {sampling.max_tokens} tokens at temperature {sampling.temperature:g}",
        "folder": f"{out}, resuming after step {state.step}" if state.checkpoint else str(out),
        "W&B": describe_wandb(_wandb(recipe), out),
    }
    print("\n".join(f"{name:8} {text}" for name, text in lines.items()), flush=True)
