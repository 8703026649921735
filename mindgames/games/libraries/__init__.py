"""Other libraries' games. Each adapter has a `game_class(name)` and a `catalogue()`, which the registry calls."""
