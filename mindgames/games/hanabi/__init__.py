"""Hanabi: a team builds fireworks from cards that each player holds facing outward."""

from mindgames.games.hanabi.game import Hanabi

__all__ = ["Hanabi"]
