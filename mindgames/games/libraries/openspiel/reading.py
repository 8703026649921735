"""Finding one move of a list in a reply. Anything unclear is no move at all."""

import re
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import cache

from mindgames.core.statement import Mention, as_mention, final_move
from mindgames.core.text import without_thinking

_MAX_MOVE_CHARS = 200
_SENTENCES_READ = 100
_SENTENCE = re.compile(r"(?:[^\n.!?]|[.!?](?=[^\s*]))++")
_REASON = re.compile(r",? (?:because|since)\b")
_NO_PART = re.compile(r"\\text\w{0,2}|\A\d++\.++ ?(?=[a-zA-Z])")  # of a move, as its number is in `1. e4`
# Brackets, commas and stars differ between people. Any other sign may be what tells two moves apart.
_TOKEN = re.compile(r"\d+|[^\W\d_]+|[^\w\s,;:.!*`'\"$()\[\]{}]")


def read_move(reply: str, moves: Collection[str], aliases: Callable[[str], Iterable[str]], cased: bool) -> str | None:
    """A marked answer that is no move is returned too, so that the seat is told that it is illegal."""

    def tokens(text: str) -> tuple[str, ...]:
        return tuple(_TOKEN.findall(text if cased else text.lower()))

    @cache
    def spellings() -> dict[tuple[str, ...], set[str]]:
        meant = defaultdict(set)
        for move in moves:
            for spelling in (move, *aliases(move)):
                meant[tokens(spelling)].add(move)
        return meant

    def match(text: str) -> str | None:
        if text in moves:
            return text
        found = spellings().get(wanted, ()) if (wanted := tokens(_NO_PART.sub("", text))) else ()
        return next(iter(found)) if len(found) == 1 else None

    def find(text: str, marked: bool) -> Iterator[Mention]:
        if move := match(short := text.strip()[:_MAX_MOVE_CHARS]) if marked or text.strip() in moves else None:
            yield as_mention(text, move)
        elif marked and short:
            yield as_mention(text, short)
        else:  # moves such as `3` are everywhere in prose, so one must end its sentence
            for sentence in deque(_SENTENCE.finditer(text), _SENTENCES_READ):
                end = sentence.start() + len(_REASON.split(sentence[0], maxsplit=1)[0].rstrip())
                words = re.compile(r"(?<!\S)\S").finditer(text, max(sentence.start(), end - _MAX_MOVE_CHARS), end)
                endings = (Mention(word.start(), end, match(text[word.start() : end])) for word in words)
                yield from [each for each in endings if each.move][:1]

    return final_move(without_thinking(reply), find)
