"""A recipe's `wandb` and `hub`: checked before training, followed during it, and completed after it."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from mindgames.training import hub
from mindgames.training.folder import Folder
from mindgames.training.recipe import Recipe
from mindgames.training.tracking import Artifact, Tracker, check_wandb


def check_services(recipe: Recipe, say: Callable[[str], None]) -> None:
    """Call this last among the checks, since it creates the Hub repository."""
    if recipe.wandb.project and (warning := check_wandb()):
        say(f"warning: {warning}")
    if recipe.hub.repo:
        hub.check_write_access(recipe.hub.repo, recipe.hub.private)


@contextmanager
def published(recipe: Recipe, folder: Folder, say: Callable[[str], None]) -> Iterator[None]:
    """Log to W&B while the block runs, and publish the model if it ends well."""
    wandb = recipe.wandb
    with ExitStack() as stack:
        tracker = None
        if wandb.project:
            tracker = stack.enter_context(Tracker(folder.path, wandb.name, wandb.project, wandb.entity))
        yield
        artifact = Artifact(wandb.artifact_name, wandb.artifact_aliases) if wandb.artifact else None
        if tracker and (warning := tracker.finish(artifact)):
            say(f"warning: {warning}")
    if recipe.hub.repo:
        say(f"Pushed to {hub.push_model(folder.path, recipe.hub.repo, recipe.hub.private)}")
