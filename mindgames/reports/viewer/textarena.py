"""Reading the records of TextArena's games. The library need not be installed, so its adapter is not imported."""

from typing import Any

from mindgames.core import Episode, Turn

_ROUNDS = ("round", "current_round")
# What else these games overwrote, besides their boards, as they opened a round after the last.
_OVERWRITTEN = {
    "colonelblotto": (),
    "kuhnpoker": ("player_cards", "starting_player", "current_legal_action_tree"),
    "liarsdice": ("dice_rolls", "current_bid", "last_bidder_id"),
}


def move_and_talk(turn: Turn) -> dict[str, str]:
    """Each by itself, if the turn has both. The adapter puts a move in brackets, and takes them out of talk."""
    talk, bracket, rest = (turn.move or "").partition("[")
    return {"move": bracket + rest, "talk": talk.strip()} if talk and bracket else {}


def final_state(episode: Episode) -> dict[str, Any]:
    """Earlier releases stored the last board that was sent, or a round that was never played. Neither is shown."""
    state, last = dict(episode.state), episode.turns[-1] if episode.turns else None
    if episode.final_view is not None or not last or last.error is not None or last.move is None:
        return state
    family = episode.game.partition(":")[2].partition("-")[0].lower()
    overwritten = None if episode.truncated else _OVERWRITTEN.get(family)
    if overwritten is not None or any(turn.state.get("board") == state.get("board") for turn in episode.turns[-2:]):
        state.pop("board", None)
    if not episode.truncated and isinstance(before := last.state.get("game_state"), dict) and "game_state" in state:
        counters = () if family == "poker" else _ROUNDS  # its blinds alone may play further hands
        kept = {name: before[name] for name in (*counters, *(overwritten or ())) if name in before}
        state["game_state"] = state["game_state"] | kept
    return state
