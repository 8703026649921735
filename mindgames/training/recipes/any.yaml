# For a game that has no recipe of its own.
sampling: {thinking: false}
