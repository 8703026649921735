# For a game that has no recipe of its own: the defaults.
version: 1
