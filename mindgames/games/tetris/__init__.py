"""Tetris without rotation or gravity, won at the first cleared line."""

from mindgames.games.tetris.game import Tetris, TetrisOptions
from mindgames.games.tetris.tools import ToolTetris

__all__ = ["ToolTetris", "Tetris", "TetrisOptions"]
