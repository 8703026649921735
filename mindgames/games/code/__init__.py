"""Write a Python function that passes hidden tests, in a sandbox."""

from mindgames.games.code.game import Code, CodeOptions

__all__ = ["Code", "CodeOptions"]
