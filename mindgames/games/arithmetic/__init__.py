"""Modular arithmetic: reduce an integer expression modulo M, in one turn."""

from mindgames.games.arithmetic.game import Arithmetic, ArithmeticOptions

__all__ = ["Arithmetic", "ArithmeticOptions"]
