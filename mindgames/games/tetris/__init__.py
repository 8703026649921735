"""Tetris without rotation or gravity, won at the first cleared line."""

from mindgames.games.tetris.game import Tetris, TetrisOptions

__all__ = ["Tetris", "TetrisOptions"]
