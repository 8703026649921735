from mindgames.mint.backend import MintBackend
from mindgames.mint.folder import MintFolder
from mindgames.mint.recipe import mint_sources
from mindgames.training import pipeline
from mindgames.training.display import Display
from mindgames.training.recipe import HOSTED, resolve


def mint_recipe(source=None, /, **changes):
    return resolve(mint_sources(source, changes), layout=HOSTED)


def train(recipe, out, dry_run=False):
    """As `mindgames train --backend mint` does. Gives the address of the weights."""
    backend = MintBackend(recipe, MintFolder(out), Display())
    pipeline.run(backend, dry_run=dry_run)
    return backend.folder.state().weights
