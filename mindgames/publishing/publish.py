"""A recipe's `wandb` and `hub`: checked before training, followed during it, and completed after it."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

from mindgames.core.errors import InputError, MindgamesError
from mindgames.publishing import hub
from mindgames.publishing.tracking import Tracker, check_wandb, describe_wandb
from mindgames.runs.sections import Hub, Wandb


def describe_services(wandb: Wandb, destination: Hub, folder: Path, say: Callable[[str], None]) -> None:
    """Check the names, then say where W&B will log and what will be pushed. Needs no network and neither client."""
    logged, pushed = describe_wandb(wandb, folder), _describe_hub(destination)
    say(f"W&B: {logged}")
    say(f"Hub: {pushed}")


def _describe_hub(destination: Hub) -> str:
    if not destination.repo:
        return "nothing is pushed"
    repo = destination.repo.strip()
    if not _is_repo_id(repo):
        raise InputError(
            f"hub.repo (HF_REPO_ID): {repo[:80]!r} is not a repository id; write it as USER/NAME, with ASCII letters,"
            " digits and _ - . inside, no -- or .., no .git at the end, and at most 96 characters in each part"
        )
    place = repo if "/" in repo else f"{repo} in the token's account"
    visibility = "private" if destination.private else "public"
    return f"the model with its card, recipe and metrics goes to {place} ({visibility})"


def _is_repo_id(repo: str) -> bool:
    parts = repo.split("/")
    worded = all(re.fullmatch(r"\w([\w.-]*\w)?", part, re.ASCII) for part in parts)
    return worded and len(parts) <= 2 and max(map(len, parts)) <= 96 and not re.search(r"--|\.\.|\.git$", repo)


def check_services(wandb: Wandb, destination: Hub, say: Callable[[str], None]) -> None:
    """Call this last among the checks, since it creates the Hub repository."""
    if wandb.project and (warning := check_wandb(wandb)):
        say(f"warning: {warning}")
    if destination.repo:
        hub.check_write_access(destination.repo, destination.private)


@contextmanager
def published(wandb: Wandb, destination: Hub, folder: Path, say: Callable[[str], None]) -> Iterator[None]:
    """Log to W&B while the block runs, and publish the model if it ends well."""
    with Tracker(folder, wandb) if wandb.project else nullcontext() as tracker:
        yield
        address = None
        try:  # first, since W&B may take hours over a large model
            if destination.repo:
                address = hub.push_model(folder, destination.repo, destination.private)
                say(f"Pushed to {address}")
        except MindgamesError:
            if tracker and wandb.artifact:
                say("warning: the push has failed, so W&B gets the weights before the cause is given")
            _finish(tracker, None, say)
            raise
        _finish(tracker, address, say)


def _finish(tracker: Tracker | None, pushed_to: str | None, say: Callable[[str], None]) -> None:
    if tracker and (warning := tracker.finish(pushed_to)):
        say(f"warning: {warning}")
