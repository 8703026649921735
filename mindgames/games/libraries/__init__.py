"""Other libraries' games. Each adapter has a `game_class(name)` and a `catalogue()`, which the registry calls."""

from collections.abc import Iterable

from mindgames.core import Deal, game_class
from mindgames.core.registry import library_of

# For `mindgames games`, which must not need a library, or wait for one.
ABOUT = {
    "openspiel": "Rules are written for breakthrough, connect_four, goofspiel, kuhn_poker, leduc_poker, liars_dice,"
    " nim, tic_tac_toe. The others take the option `rules`.",
    "textarena": "Each game brings its own rules.",
}


def without_rules(deals: Iterable[Deal]) -> list[str]:
    """A warning for each game whose seats would be told no more of it than its name."""
    names = dict.fromkeys(deal.game for deal in deals if not deal.options.get("rules"))
    lacking = [name for name in names if library_of(name) and not getattr(game_class(name), "has_rules", True)]
    advice = "has no written rules, so a seat is told only its name; give them in the game's option `rules`"
    return [f"{name} {advice}" for name in lacking]
