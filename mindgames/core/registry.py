"""Games and policies by name. Each is imported when first asked for."""

import pkgutil
import re
from functools import cache
from importlib import import_module
from importlib.metadata import entry_points
from pathlib import Path
from types import ModuleType
from typing import Any, TypeGuard

from mindgames.core.errors import InputError, blaming, require, unknown, validate
from mindgames.core.game import Game, Options
from mindgames.core.game_files import load_file
from mindgames.core.policy import Policy, Sampling
from mindgames.core.splits import Asks

_GAMES = {
    "addition": "mindgames.games.addition:Addition",
    "arithmetic": "mindgames.games.arithmetic:Arithmetic",
    "chat": "mindgames.games.chat:Chat",
    "code": "mindgames.games.code:Code",
    "hanabi": "mindgames.games.hanabi:Hanabi",
    "qa": "mindgames.games.qa:QA",
    "tetris": "mindgames.games.tetris:Tetris",
}
# Other libraries, whose games are named LIBRARY:NAME: each one's adapter, a module that it needs, and that one's extra.
SERVERS = {
    "nemo": ("mindgames.environments.nemo", "aiohttp", "agents"),
    "openenv": ("mindgames.environments.openenv", "aiohttp", "agents"),
}
ENVIRONMENTS = SERVERS | {"swift": ("mindgames.swift.env", "swift", "train")}
LIBRARIES = ENVIRONMENTS | {
    "openspiel": ("mindgames.games.libraries.openspiel", "pyspiel", "openspiel"),
    "textarena": ("mindgames.games.libraries.textarena", "textarena", "textarena"),
}
_POLICIES = {
    "bot": "mindgames.policies.bot:BotPolicy",
    "hf": "mindgames.policies.hf:HfPolicy",
    "human": "mindgames.policies.human:HumanPolicy",
    "openai": "mindgames.policies.openai:OpenAIPolicy",
}
_EXTRAS = {"hf": ("transformers", "train"), "openai": ("aiohttp", "agents")}


@cache
def _games() -> dict[str, str]:
    return {point.name.lower(): point.value for point in entry_points(group="mindgames.games")} | _GAMES


def game_names() -> list[str]:
    """The built-in games, and those that other packages add through the entry-point group `mindgames.games`."""
    return sorted(_games())


def canonical_name(name: str) -> str:
    """A file and a class keep their case, and so does a name of a library's own."""
    first, colon, rest = name.strip().partition(":")
    if first.lower() in SERVERS and (address := rest.strip().rstrip("/")):
        address = re.sub("(?i)^ws(s?://.*?)(/ws)?$", r"http\1", address)
        rest = address if "://" in address else f"http://{address}"
    return f"{first.lower()}{colon}{rest.strip()}" if not colon or first.lower() in LIBRARIES else name.strip()


def library_of(name: str) -> str | None:
    first, colon, _ = canonical_name(name).partition(":")
    return first if colon and first in LIBRARIES else None


def adapter(library: str) -> ModuleType:
    """The module with that library's `game_class(name)`, and unless that is a server's, its `catalogue()`."""
    module, *needs = LIBRARIES[library]
    require(*needs)
    return import_module(module)


def game_file(name: str) -> tuple[Path | None, str]:
    """The two parts of `FILE.py:CLASS`. Any other name has no file."""
    file, _, attribute = canonical_name(name).rpartition(":")
    return (Path(file).expanduser(), attribute) if file.endswith(".py") else (None, canonical_name(name))


def game_class(name: str) -> type[Game]:
    """Find a game by its name, as `LIBRARY:NAME`, or as `FILE.py:CLASS`."""
    name = canonical_name(name)
    file, attribute = game_file(name)
    if name.removesuffix(":") in SERVERS:
        raise InputError(f"name its server too, as {name.removesuffix(':')}:http://127.0.0.1:8000")
    if file:
        found = _class_in(file, attribute)
    elif library := library_of(name):
        found = adapter(library).game_class(name.partition(":")[2])
    elif name in _games():
        found = pkgutil.resolve_name(_games()[name])
    elif name in LIBRARIES:
        raise InputError(f"name one of its games too, as {name}:NAME; `mindgames games {name}` lists them")
    elif name.endswith(".py"):
        raise InputError(f"name the game's class too, as in {name}:MyGame")
    else:
        raise InputError(unknown("game", name, _games()))
    if not _is_game(found):
        raise InputError(f"{name} is not a subclass of mindgames.Game")
    if not issubclass(found.options_class, Options):
        raise InputError(f"{name}: its options_class must subclass mindgames.Options, or TaskOptions for a task")
    return found


def _is_game(found: object) -> TypeGuard[type[Game]]:
    return isinstance(found, type) and issubclass(found, Game)


def _is_swifts(found: object) -> bool:
    return isinstance(found, type) and any(base.__module__.startswith("swift.rollout.") for base in found.__mro__)


def _class_in(file: Path, name: str) -> object:
    module = load_file(file.resolve())
    if hasattr(module, name):
        return adapter("swift").adapted(found) if _is_swifts(found := getattr(module, name)) else found
    own = {each: value for each, value in vars(module).items() if getattr(value, "__module__", "") == module.__name__}
    games = [each for each, value in own.items() if _is_game(value) or _is_swifts(value)]
    raise InputError(f"{file} has no class {name[:80]!r}; it defines {', '.join(games) or 'no game'}")


def make(name: str, /, seed: int = 0, **options: Any) -> Game:
    """Deal one episode of a game."""
    if isinstance(seed, bool) or not isinstance(seed, int) or seed < 0:
        # `random.Random` would give -1 the deal of 1, and None a deal that nobody can repeat.
        raise InputError(f"seed must be a whole number from 0 up, not {seed!r}")
    kind = game_class(name)
    with blaming(name, seed):
        try:
            game = kind(seed, validate(kind.options_class, options, name))
            game = game.kept_apart() if isinstance(game, Asks) else game
        except AttributeError as error:
            if isinstance(error.obj, kind) and error.name in ("seed", "options", "rng"):
                raise InputError(f"{name}: __init__ must call super().__init__(seed, options) first") from None
            raise
    game.name = canonical_name(name)
    return game


def made_again(game: Game) -> Game:
    """The same deal, from its start."""
    again = type(game)(game.seed, game.options)
    again = again.kept_apart() if isinstance(again, Asks) and game.name else again
    again.name = game.name
    return again


def make_policy(spec: str, sampling: Sampling | None = None, **settings: Any) -> Policy:
    """Build `bot:NAME`, `openai:MODEL`, `hf:MODEL_OR_FOLDER` or `human`. `settings` go to that policy's class."""
    kind, _, name = spec.strip().partition(":")
    kind = kind.lower()
    if kind not in _POLICIES:
        raise InputError(f"{unknown('kind of policy', kind, _POLICIES)} (write KIND:NAME, as in bot:expert)")
    if not name and kind != "human":
        raise InputError(f"policy {spec!r} needs a name after the colon, as in bot:expert or openai:MODEL")
    if kind in _EXTRAS:
        require(*_EXTRAS[kind])
    return pkgutil.resolve_name(_POLICIES[kind])(name, sampling or Sampling(), **settings)
