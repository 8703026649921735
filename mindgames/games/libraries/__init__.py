"""Other libraries' games. Each adapter has a `game_class(name)` and a `catalogue()`, which the registry calls."""

# For `mindgames games`, which must not need a library, or wait for one.
ABOUT = {
    "openspiel": "Rules are written for breakthrough, connect_four, goofspiel, kuhn_poker, leduc_poker, liars_dice,"
    " nim, tic_tac_toe. The others take the option `rules`.",
    "textarena": "Each game brings its own rules.",
}
