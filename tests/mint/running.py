from mindgames.mint.backend import MintBackend
from mindgames.training import pipeline
from mindgames.training.display import Display


def train(recipe, out, dry_run=False):
    """As `mindgames train --backend mint` does. Gives the address of the weights."""
    backend = MintBackend(recipe, out, Display())
    pipeline.run(backend, dry_run=dry_run)
    return backend.folder.state().weights
