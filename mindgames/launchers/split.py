"""`mindgames train` on one split of a machine's GPUs: starts the server and the trainer, and stops both."""

from collections.abc import Sequence

from mindgames.launchers.shared import LauncherVariables, in_checkout
from mindgames.runtime.layout import choose_layout
from mindgames.training import pipeline
from mindgames.training.display import Display
from mindgames.training.folder import TrainingFolder
from mindgames.training.ms_swift.backend import SwiftBackend
from mindgames.training.ms_swift.preflight import check_batch
from mindgames.training.naming import default_folder
from mindgames.training.resolver import from_flags, from_services, from_variables, resolve


class _Variables(LauncherVariables):
    GAME: str = "hanabi"


def launch(gpus: str, words: Sequence[str]) -> None:
    variables = _Variables.read()
    own: dict[str, object] = {"gpus": gpus, "swift": variables.flags("REWARD_FUNCS", "EXTERNAL_PLUGINS")}
    if datasets := list(map(in_checkout, variables.DATASET)):
        own |= {"dataset": datasets[0], "further_datasets": datasets[1:]}
    recipe = resolve(variables.GAME, from_variables("launcher"), from_services(), own, from_flags(words))
    if batch := variables.GENERATION_BATCH_SIZE:
        check_batch(batch, recipe.group_size, len(choose_layout(gpus).train), "GENERATION_BATCH_SIZE", per_group=False)
        recipe = recipe.replace(groups_per_step=batch // recipe.group_size)
    folder = TrainingFolder(variables.OUTPUT_DIR or default_folder(variables.GAME, recipe))
    pipeline.run(SwiftBackend(recipe, folder, Display(aside=variables.DRY_RUN)), dry_run=variables.DRY_RUN)
