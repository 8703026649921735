"""Finding one move of a list in a reply. Anything unclear is no move at all."""

import re
from collections.abc import Callable, Collection, Iterable

from mindgames.core.text import BRACED, stands, without_thinking

_MAX_MOVE_CHARS = 200
_MARKED = re.compile(
    r"<(answer|action|move)>(?P<tagged>(?:(?!</?\1>).)*+)(?:</\1>|\Z)"  # a stop string may take the end
    rf"|\\boxed ?(?P<boxed>{BRACED})"
    r"|^[*# ]*+(?:(?:final|my) )?(?:answer|action|move)\**+:\**+ *+(?P<labelled>[^\n<\\]++)$",
    re.IGNORECASE | re.DOTALL | re.MULTILINE,
)
_TEXT_COMMAND = re.compile(r"\\text\w{0,2}")
_DECLARED = re.compile(  # it must begin its sentence, or conclude it: `they call if I bet` is no move
    r"(?:.*(?:[.!?]|\b(?i:so|therefore|thus),?) )?\**"
    r"(?P<said>I(?:'ll| will)? (?:(?:play|choose|pick|go with) )?(?P<move>.+))"
)
# Brackets, commas and stars differ between people. Any other sign may be what tells two moves apart.
_TOKEN = re.compile(r"\d+|[^\W\d_]+|[^\w\s,;:.!*`'\"$()\[\]{}]")


def read_move(reply: str, moves: Collection[str], aliases: Callable[[str], Iterable[str]], cased: bool) -> str | None:
    """The last marked answer, or else a move by itself at the end. A marked answer that is no move is returned too."""

    def tokens(text: str) -> list[str]:
        return _TOKEN.findall(text if cased else text.lower())

    def match(text: str) -> str | None:
        if (text := text.strip()) in moves or not text or len(text) > _MAX_MOVE_CHARS:
            return text if text in moves else None
        wanted = tokens(_TEXT_COMMAND.sub("", text))
        found = [move for move in moves if wanted and wanted in map(tokens, (move, *aliases(move)))]
        return found[0] if len(found) == 1 else None

    def said(mark: re.Match[str]) -> str | None:
        inner = mark["tagged"] or mark["labelled"] or (mark["boxed"] or "")[1:-1]
        return match(inner) or inner.strip()[:_MAX_MOVE_CHARS] or None

    text = without_thinking(reply).rstrip()
    last_line = text.rpartition("\n")[2]
    declared = _DECLARED.fullmatch(last_line[-_MAX_MOVE_CHARS:])
    bare = match(last_line)
    ending, closing = (last_line, bare) if bare or not declared else (declared["said"], match(declared["move"]))
    if marks := list(_MARKED.finditer(text))[-2:]:
        move, span = said(marks[-1]), marks[-1].span()
        if closing not in (None, move) and span[1] < len(text):
            return None  # it went on to name another
        return move if stands(text, *span, doubtful=said(marks[0]) != move) else None
    start = len(text) - len(ending)
    if bare and match(text[:start].rstrip().rpartition("\n")[2]) not in (None, bare):
        return None  # the end of a list
    return closing if closing and stands(text, start, len(text), doubtful=bool(bare)) else None
