"""`mindgames check`: the checks of a game and of an environment, and the players that they use."""
