"""Where the rules that a seat reads are untrue of the game, or silent on how it is decided."""

from typing import Any

_CORRECTED = {
    "FrozenLake": {"the start (top-left) to the goal (bottom-right)": "the start to the goal"},
    "LiarsDice": {"(or both) than the current bid": "(or both) than the current bid, and neither lower"},
    "QuantumTicTacToe": {
        "in one of its two positions": "in the first of its two squares that is still free",
        "Any dependent spooky marks also collapse": "Spooky marks outside the cycle stay as they are",
        "the one with the lower max move number wins": "or fewer than two squares are free, the game is a draw",
    },
    "SpiteAndMalice": {"At the start of your turn, draw": "At any time in your turn, draw"},
    "Stratego": {"that is already occupied with your pieces": "that is not occupied by your own pieces"},
}

_BY_RANK = "The result is decided by rank: you win by ending with a higher total than anyone else."

# A field names an attribute of the environment.
_ADDED = {
    **dict.fromkeys(("IteratedPrisonersDilemma", "IteratedStagHunt", "IteratedUltimatumGame", "NewRecruit"), _BY_RANK),
    **dict.fromkeys(("MarketEntryGame", "PublicGoodsGame", "TwoDollar"), _BY_RANK),
    **dict.fromkeys(("IndianPoker", "Poker"), "The player with the most chips at the end wins."),
    "Alquerque": "A player who cannot move loses. At the limit of moves, the higher score wins.",
    "Chopsticks": "You win when both of the opponent's hands are 0. After about {max_turns} moves it is a draw.",
    "MemoryGame": "It also ends after about {max_turns} moves in all. A match gives you another move.",
    "PigDice": "After about {max_turns} rolls and holds in all, the higher score wins at the end of that turn.",
    "SettlersOfCatan": "The game ends when a player has 11 VP, or after {max_turns} turns in all. VP decide the ranks.",
    "SimpleNegotiation": "The player whose resources have gained more value wins.",
    "Stratego": "A Scout may move any distance in a straight line. A player who cannot move loses.",
}


def corrected(family: str, rules: str, env: Any) -> str:
    for untrue, true in _CORRECTED.get(family, {}).items():
        rules = rules.replace(untrue, true)
    added = _ADDED.get(family, "").format_map(vars(env))
    return f"{rules}\n{added}".strip()
