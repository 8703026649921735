"""`mindgames train` on one split of a machine's GPUs: starts the server and the trainer, and stops both."""

from collections.abc import Sequence

from mindgames.launchers import shared
from mindgames.runtime.layout import choose_layout
from mindgames.training import pipeline
from mindgames.training.choice import choose_recipe, default_folder, flag_changes
from mindgames.training.recipe import merge
from mindgames.training.variables import launcher_changes, read_variables, with_batch


def launch(gpus: str, words: Sequence[str]) -> None:
    variables = read_variables({"GAME": "hanabi"})
    changes = merge(launcher_changes(variables), variables.changes({"EVAL_EPISODES": "evaluation.episodes"}))
    lists = {"reward_funcs": variables.words("REWARD_FUNCS"), "external_plugins": shared.plugins(variables)}
    changes |= {"gpus": gpus, "swift": {name: value for name, value in lists.items() if value}}
    if dataset := variables.text("DATASET"):
        changes["dataset"] = shared.in_checkout(dataset)
    source = variables.text("GAME")
    recipe = choose_recipe(source, merge(changes, flag_changes(words)))
    if batch := variables.count("GENERATION_BATCH_SIZE"):
        recipe = with_batch(recipe, batch, len(choose_layout(gpus).train))
    out = variables.text("OUTPUT_DIR") or default_folder(source, recipe)
    if shared.is_dry_run(variables):
        print(*pipeline.dry_run(recipe, out), sep="\n\n")
    else:
        pipeline.train(recipe, out)
