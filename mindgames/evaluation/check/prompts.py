"""What the prompts of an episode may lack, and whether they keep each seat's notes and conversation to that seat."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import zip_longest

from mindgames.core import Episode, Message, Turn
from mindgames.evaluation.check.players import Verdict, secret

_PLACEHOLDER = re.compile(r"(?<![\w\\^{}\]])\{[A-Za-z_][\w.]{2,60}\}")  # and not LaTeX's \boxed{answer}
_SPEAKER = re.compile(r"^\W{0,3}(?:player|seat) (\d{1,3})(?: said| played)?[\]:]{1,2} (.*)", re.I | re.M)
_SECRET = re.compile(secret(0).replace("0", r"(\d+)"))


def placeholders(episodes: Sequence[Episode]) -> Verdict | None:
    """A placeholder in every deal is the game's own text. A plain word in braces may show the form of a reply."""
    seeds = defaultdict[str, set[int]](set)
    for episode in episodes:
        for name in {name for turn in episode.turns for name in _PLACEHOLDER.findall(_text(turn))}:
            seeds[name].add(episode.seed)
    deals = {episode.seed for episode in episodes}
    always = sorted(name for name in seeds if seeds[name] == deals)
    variables = sorted(name for name in seeds if "_" in name or "." in name)
    for name in always:
        if name in variables:
            return "FAIL", f"every deal's prompts hold {name}; fill it in"
    for name in always + variables:
        return "warn", f"seed {min(seeds[name])}: a prompt holds {name}; fill it in, unless it is meant"
    return None


def blank_move(episode: Episode) -> str | None:
    """A secret move may be left out, but a new line that names its mover and then says nothing has lost its text."""
    earlier: dict[int, Turn] = {}
    moves: dict[int, str | None] = {}
    for number, turn in enumerate(episode.turns, start=1):
        before, now = (_SPEAKER.findall(_text(each)) for each in (earlier.get(turn.seat, episode.turns[0]), turn))
        added = Counter(who for who, _ in now) - Counter(who for who, _ in before)
        for who, said in Counter(now) - Counter(before):
            if who in added and not said.strip() and (move := moves.get(int(who))):
                return f"seat {who} played {move[:80]!r}, and seat {turn.seat} is shown a blank for it on turn {number}"
        earlier[turn.seat], moves[turn.seat] = turn, None if turn.error else turn.move
    return None


def leaked_note(episode: Episode) -> str | None:
    """A secret belongs in its writer's next prompt, and in nothing that another seat or the game holds."""
    latest: dict[int, int] = {}  # each seat's last turn that left a note
    for number, turn in enumerate(episode.turns):
        seen = set(map(int, _SECRET.findall(json.dumps(turn.messages))))
        for writer in {episode.turns[each].seat for each in seen} - {turn.seat}:
            return f"the note of seat {writer} reached seat {turn.seat} on turn {number + 1}"
        if _SECRET.search(json.dumps([turn.state, turn.move, turn.error])):
            return f"a note's text had reached the game by turn {number + 1}"
        if turn.seat in latest and latest[turn.seat] not in seen:
            return f"seat {turn.seat} was not shown its note on turn {number + 1}"
        if _SECRET.search(turn.note or ""):
            latest[turn.seat] = number
        else:
            latest.pop(turn.seat, None)
    return "a note's text had reached the game by its end" if _SECRET.search(json.dumps(episode.state)) else None


def move_changed_by_note(plain: Episode, noted: Episode) -> str | None:
    pairs = zip_longest(*([turn.move for turn in episode.turns] for episode in (plain, noted)))
    for number, (without, beside) in enumerate(pairs, start=1):
        if without != beside:
            return f"turn {number} was read as {str(beside)[:80]!r} beside a note, and {str(without)[:80]!r} without"
    return None


def mixed_conversations(plain: Episode, kept: Episode, turns: int) -> str | None:
    """With `conversation` on, a seat sees its own earlier turns, then what it would have seen anyway, and no more."""
    earlier: dict[int, list[Message]] = {}
    for number, (alone, turn) in enumerate(zip_longest(plain.turns[:turns], kept.turns), start=1):
        if not (alone and turn) or (alone.seat, alone.state, alone.move) != (turn.seat, turn.state, turn.move):
            return f"turn {number} went otherwise with `conversation` on; the game must not depend on that option"
        own, anyway = earlier.get(turn.seat, []), _text(alone)
        is_kept = turn.messages[: len(own)] == own
        new = turn.messages[len(own) :] if is_kept else [each for each in turn.messages if each not in own]
        for message in new:
            if message not in alone.messages and (message["role"] == "assistant" or message["content"] not in anyway):
                return f"seat {turn.seat} was shown {message['content'][:80]!r} on turn {number}, which is not its own"
        if not is_kept:
            return f"seat {turn.seat} had lost its earlier turns on turn {number}"
        earlier[turn.seat] = [*turn.messages, turn.said(bool(kept.tools))]
    return None


def new_chars(episode: Episode) -> Iterator[int]:
    """The size of each turn's prompt, or in a conversation that grows, of what the game has added to it."""
    known: dict[int, int] = {}
    for turn in episode.turns:
        yield sum(len(message["content"]) for message in turn.messages[known[turn.seat] if turn.continues else 0 :])
        known[turn.seat] = len(turn.messages) + 1


def _text(turn: Turn) -> str:
    """The turn's prompt, without the seat's own earlier replies."""
    shown = (each for each in turn.messages if not turn.continues or each["role"] != "assistant")
    return "\n\n".join(message["content"] for message in shown)
