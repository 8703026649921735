"""Which move a reply commits to."""

from functools import lru_cache
from typing import Any

from mindgames.core.statement import final_move
from mindgames.core.text import without_thinking
from mindgames.games.hanabi.mentions import mentions

_JSON_FIELDS = {
    "player": ("player", "target", "target_player", "player_id", "seat", "to"),
    "slot": ("slot", "card", "index", "card_index", "position"),
    "color": ("color", "colour"),
    "rank": ("rank", "number"),
    "": ("value", "clue", "hint"),
}
_SHORT_REPLY_CHARS = 50


def read_move(reply: str, seat: int, players: int) -> str | None:
    read = _read_short if len(reply) <= _SHORT_REPLY_CHARS else _read
    return read(reply, seat, players)


def _read(reply: str, seat: int, players: int) -> str | None:
    return final_move(without_thinking(reply), lambda text, _: mentions(text, seat, players), _with_fields)


_read_short = lru_cache(maxsize=4096)(_read)  # most replies are a bare move, and there are few of those


def _with_fields(action: str, fields: dict[str, Any]) -> str:
    """JSON may spread a move over several fields. A verb with a seat or a slot, and a clue, needs none of them."""
    verb, *rest = action.lower().replace("player", "").split() or [""]
    moves_a_card = "play" in verb or "discard" in verb
    if len(rest) > (not moves_a_card):
        return action
    wanted = ("slot",) if moves_a_card else ("player", "color", "rank", "")
    given = [(label, fields.get(name)) for label in wanted for name in _JSON_FIELDS[label]]
    return " ".join([action, *(f"{label} {value}" for label, value in given if value not in (None, ""))])
