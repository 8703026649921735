"""`mindgames train` on one split of a machine's GPUs: starts the server and the trainer, and stops both."""

from collections.abc import Sequence

from pydantic import Field

from mindgames.launchers.shared import Datasets, LauncherVariables, OutputDir, Plugins, Rewards
from mindgames.runs.names import as_variable
from mindgames.training import pipeline
from mindgames.training.display import Display
from mindgames.training.ms_swift.backend import SwiftBackend
from mindgames.training.recipe import Sources
from mindgames.training.variables import from_flags, from_services, from_variables


class SplitVariables(LauncherVariables):
    GAME: str = Field("hanabi", description="A game or a recipe file")
    DATASET: Datasets = []
    OUTPUT_DIR: OutputDir = None
    EXTERNAL_PLUGINS: Plugins = []
    REWARD_FUNCS: Rewards = []


def launch(gpus: str, words: Sequence[str]) -> None:
    variables = SplitVariables.read()
    own: dict[str, object] = {"gpus": gpus, "swift": variables.flags("REWARD_FUNCS", "EXTERNAL_PLUGINS")}
    if datasets := variables.DATASET:
        own |= {"dataset": datasets[0], "further_datasets": datasets[1:]}
    layers, dry_run = (from_variables("launcher"), from_services(), own, from_flags(words)), variables.DRY_RUN
    sources = Sources.of(variables.GAME, *layers, out=variables.OUTPUT_DIR, spell=as_variable)
    run = pipeline.prepare(SwiftBackend, sources, variables.OUTPUT_DIR, Display(aside=dry_run), offline=dry_run)
    pipeline.run(run, dry_run=dry_run)
