"""The one way from settings to a recipe, for a command, a launcher and a program alike.

Each source gives a layer of changes, and a later layer wins: the package, a file, variables, and what was typed.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from mindgames.core import InputError
from mindgames.core.errors import validate
from mindgames.core.registry import canonical_name, game_file
from mindgames.environments.rows import environment_class
from mindgames.runs import migration
from mindgames.runs.folder import TrainingFolder
from mindgames.runs.names import Layer, as_keys, as_variable, dotted, merge, nested
from mindgames.runs.recipe import BATCH_FLAGS, DEFAULT_GAME, SMALL_MODEL, Recipe, read_yaml
from mindgames.runs.sections import ALL
from mindgames.runtime.layout import USUAL_GPUS, Layout, visible_gpus
from mindgames.training.lookup import is_file_name, named_folder
from mindgames.training.ms_swift import gym
from mindgames.training.ms_swift.flags import layout_of, placed
from mindgames.training.ms_swift.machine import defaults_of_gpus, defaults_of_run
from mindgames.training.packaged import SMALL, packaged, variant_names
from mindgames.training.parents import inherited, is_checkpoint_name, parent_of
from mindgames.training.variables import from_learner_variables

HOSTED = Layout("transformers", cpu=True, train=("0",))  # for a back end that uses no device of this machine
_STALENESS = "trainer.max_staleness"


@dataclass(frozen=True)
class Sources:
    """All that a recipe is made from."""

    name: str  # of a game or a packaged recipe, or as the file or the folder was named
    stored: Layer | None = None  # what that file or folder holds, or what a branch inherits
    folder: TrainingFolder | None = None
    layers: Sequence[Layer] = ()  # variables, and then what was typed
    defaults: Layer = field(default_factory=dict)  # a launcher's or a back end's, over the package's
    small: bool | None = None  # whether a game's recipe is that for the small model; None leaves it to the machine
    spell: Callable[[str], str] = str  # a key, as this user sets it
    is_named: bool = True  # or else `name` is the default game, whose place ms-swift's flags may give to another
    is_branch: bool = False  # `name` is a checkpoint

    @classmethod
    def of(cls, source: str | Path | None, *layers: Layer, out: Path | None = None, **others: Any) -> "Sources":
        """`out` is the folder that a command names, which may hold a branch whose checkpoint has gone."""
        name = str(source or DEFAULT_GAME).strip()
        if is_checkpoint_name(name):
            return cls(name, inherited(parent_of(name, out), merge(*layers)), None, layers, is_branch=True, **others)
        if folder := named_folder(name):
            return cls(name, migration.read_recipe(folder.path), folder, layers, **others)
        if is_file_name(name):
            return cls(name, read_yaml(Path(name).expanduser()), None, layers, **others)
        return cls(canonical_name(name), None, None, layers, is_named=bool(source), **others)

    @classmethod
    def of_launcher(cls, defaults: Layer, *layers: Layer) -> "Sources":
        """A launcher's sources, which include no recipe of the package."""
        return cls("the settings", {}, None, layers, defaults, small=False, spell=as_variable)

    @property
    def typed(self) -> set[str]:
        """The keys that the user gives. A folder's are those of its earlier commands, which it has on record."""
        is_of_a_run = self.folder or self.is_branch
        layers = [{} if is_of_a_run else self.stored or {}, *self.layers]
        given = {key: value for layer in layers for key, value in dotted(as_keys(layer, but=()))}
        keys = {key for key, value in given.items() if (key, value) != ("gpus", "auto")}
        if is_of_a_run and self.stored and self.stored.get("gpus", "auto") != "auto":  # so a sweep cannot divide them
            keys.add("gpus")
        if keys & {f"swift.{name}" for name in ("generation_batch_size", *BATCH_FLAGS)}:
            keys.add("groups_per_step")
        keys |= {key for flag, key in gym.KEYS.items() if flag in keys}
        return keys | ({"options"} if self.name in variant_names() else set())


def for_a_cluster(sources: Sources, say: Callable[[str], None], *, in_any_case: bool) -> Sources:
    """A login node has no GPU, so left to itself it would plan to train the small model on a CPU."""
    given = merge(sources.stored or {}, *sources.layers)
    is_small = given.get("model") == SMALL_MODEL or sources.name.startswith((SMALL, "smol-"))
    is_open = (in_any_case or given.get("nodes")) and (given.get("gpus") or "auto") == "auto" and not is_small
    if not is_open or visible_gpus():
        return sources
    half = USUAL_GPUS // 2
    gpus = str(USUAL_GPUS) if "+" in str(given.get("nodes")) else f"{half}+{half}"
    say(f"This machine has no GPU, so the plan is for machines of {USUAL_GPUS} (--gpus {gpus})")
    return replace(sources, layers=[*sources.layers, {"gpus": gpus}])


def load_recipe(source: str | Path | None = None, *, small: bool = False, **changes: Any) -> Recipe:
    """The recipe of a game, a YAML file or a training folder, changed by `MINDGAMES_*` variables and then `changes`.

    A checkpoint gives the recipe of a branch. `small` takes the game's recipe for the small model.
    """
    return resolve(Sources.of(source, from_learner_variables(), changes, small=small))


def resolve(sources: Sources, *, offline: bool = False, layout: Layout | None = None) -> Recipe:
    """A recipe with every value that will be in force. Resolving its values again gives the same recipe.

    `offline` knows a model of the Hub only if it is in the cache. `layout` stands in for that of `gpus`.
    """
    stored, *given = (as_keys(layer) for layer in (sources.stored or {}, *sources.layers))
    if (sources.folder or {*stored, "parent", "nodes"} >= Recipe.model_fields.keys()) and layout is not HOSTED:
        stored = _revised(stored, merge(*given), sources.folder, has_other_gpus=layout is not None)
    name, is_packaged = sources.name, sources.stored is None
    if name not in variant_names():
        game = name if game_file(name)[0] else name.removeprefix(SMALL)
        named = game if is_packaged and sources.is_named else None
        stored, *given = gym.as_environment([stored, *given], named, asks_servers=not (offline or layout))
        if not sources.is_named and environment_class(game := str(merge(*given).get("game") or name)):
            name = game
    where = f"the recipe for {name}" if is_packaged else name
    package = packaged(name, merge(*given), sources.small) if is_packaged else {}
    layers = [merge(package, sources.defaults), stored, *given]
    draft = validate(Recipe, merge(*layers), where)
    devices = layout or layout_of(draft)
    if sources.small is None and devices.cpu and not (package or layout or merge(*layers).get("model")):
        raise InputError(f"{where} names no model, and the default needs a GPU; give --model, or `model: small`")

    values = merge(*placed(layers, draft, devices, sources.spell))
    values = _filled(values, {"validation_episodes": _validation_episodes(validate(Recipe, values, where))})
    if layout is not HOSTED:
        recipe = validate(Recipe, values, where)
        values = _filled(values, defaults_of_gpus(recipe, devices, offline) | defaults_of_run(recipe))
        values["gpus"] = devices.gpus if recipe.gpus == "auto" else recipe.gpus
    return validate(Recipe, values, where)


def _filled(values: Layer, defaults: Layer) -> dict[str, Any]:
    """`defaults` has dotted keys, and fills those that are left out or null."""
    given = dict(dotted(values))
    return merge(values, nested({key: value for key, value in defaults.items() if given.get(key) is None}))


def _revised(stored: Layer, changes: Layer, folder: TrainingFolder | None, *, has_other_gpus: bool) -> dict[str, Any]:
    """A run's own recipe, less the values that followed from those that `changes` replace."""
    values, recipe = merge({"swift": {}}, stored), validate(Recipe, stored, "the stored recipe")
    if "steps" in changes:
        values["swift"].pop("num_train_epochs", None)
    own, typed = dict(dotted(stored)), origin.typed if folder and (origin := folder.origin) else []
    nodes = Recipe.spell_nodes(changes.get("nodes", recipe.nodes))
    if has_other_nodes := ("+" in str(nodes)) != ("+" in str(recipe.nodes)):
        values["gpus"] = _divided_anew(layout_of(recipe), by_nodes="+" in str(nodes))
    if not (has_other_gpus or has_other_nodes or Recipe.spell_gpus(changes.get("gpus") or recipe.gpus) != recipe.gpus):
        return values
    if recipe.swift.get("vllm_mode") == "colocate":
        del values["swift"]["vllm_mode"]
    followed = defaults_of_gpus(recipe, layout_of(recipe), offline=True)
    if own.get(_STALENESS) == 1 and followed[_STALENESS]:  # as `overlap: true` reads, which says only that it is on
        own[_STALENESS] = followed[_STALENESS]
    untouched = [key for key in followed.keys() & own.keys() if own[key] == followed[key] and key not in typed]
    return merge(values, nested(dict.fromkeys(untouched)))


def _divided_anew(layout: Layout, *, by_nodes: bool) -> str:
    """The same devices of a node: all for one side, or else half for each."""
    half = 0 if by_nodes else len(layout.devices) // 2
    return Layout(layout.mode, layout.cpu, layout.devices[:half], layout.devices[half:]).gpus


def _validation_episodes(recipe: Recipe) -> int:
    step, measured = recipe.group_size * recipe.groups_per_step, recipe.measured_episodes
    return step if measured == ALL else min(step, measured or step)
