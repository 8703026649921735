"""Between a reply and the move that it makes."""

from mindgames.core.calls import read_calls, spell_calls
from mindgames.core.conversation import Conversation
from mindgames.core.dialogue import call_fault, opening_of, runs_calls, tools_of
from mindgames.core.episode import Reply
from mindgames.core.errors import IllegalMove, PolicyError
from mindgames.core.game import Game
from mindgames.core.guard import mistyped
from mindgames.core.notes import Noted
from mindgames.core.text import without_thinking

MAX_REPLY_CHARS = 4_000_000
BROKEN_OFF = ("abort", "error", "content_filter", "insufficient_system_resource")  # finish reasons, never played


def spell_move(game: Game, move: str) -> str:
    return move if runs_calls(game) and read_calls(move) else game.spell(move)


def parse_move(game: Game, text: str) -> str | None:
    return spell_calls(calls) if runs_calls(game) and (calls := read_calls(text)) else game.parse(text)


def read_move(game: Game, reply: Reply | None, noted: Noted) -> str:
    """Raises `IllegalMove` with the reason why there is none. A seat that is out of context has no reply."""
    if reply is None:
        raise IllegalMove("the prompt does not fit the context")
    if reply.finish_reason in BROKEN_OFF:
        raise PolicyError(f"the reply was broken off ({reply.finish_reason})")
    if len(reply.text) > MAX_REPLY_CHARS:
        raise IllegalMove(f"it is longer than {MAX_REPLY_CHARS:,} characters")
    has_note, cut_off = noted.rest != reply.text, reply.finish_reason == "length"
    if isinstance(game, Conversation) and game.verbatim is True:
        game.cut_off = cut_off
        return _with_reasoning(noted.rest, reply)
    text = without_thinking(noted.rest)
    if cut_off and not (runs_calls(game) and read_calls(text)):  # a call that was cut is answered as malformed
        text = game.closed(text)
    unanswered = not text.strip() and (cut_off or reply.reasoning or reply.text.strip())
    if text != noted.rest and not cut_off and _asks_for_thought(game):
        text = noted.rest
    move = None if unanswered else parse_move(game, text.strip() if has_note else text)
    if noted.left_open and move is not None and move == game.parse(""):
        move = None  # naming none is a move in this game, and the note may have swallowed the real one
    if move is None:
        unread = "it names no move outside its note" if has_note else "it names no move"
        raise IllegalMove("it ran out of tokens before naming a move" if cut_off else _bad_call(game, text) or unread)
    if not isinstance(move, str):
        raise mistyped(game, "parse", move, "the move as a string, or None")
    return move


def _with_reasoning(text: str, reply: Reply) -> str:
    """An API gives the reasoning apart. In training it stands ahead of the answer."""
    if not reply.reasoning or without_thinking(text) != text:
        return text
    is_open = reply.finish_reason == "length" and not text
    return f"<think>\n{reply.reasoning.strip()}" + ("" if is_open else f"\n</think>\n\n{text.lstrip()}")


def _bad_call(game: Game, text: str) -> str | None:
    """What is wrong with the calls of a reply that a game has read for itself, and refused."""
    names = [schema["function"]["name"] for schema in tools_of(game)]
    calls = read_calls(text) if names else []
    faults = (fault for call in calls if (fault := call_fault(call, names)))
    return next(faults, "a call has wrong arguments" if calls else None)


def _asks_for_thought(game: Game) -> bool:
    """A game whose prompt names the markers may pay for their use, so it gets them and drops them itself."""
    contents = [str(message.get("content")) for message in opening_of(game)]
    return any(without_thinking(content) != content for content in contents)
