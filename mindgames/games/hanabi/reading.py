"""Which move a reply commits to. Every pattern here takes time in proportion to the reply."""

import json
import re
from functools import lru_cache
from typing import Any

from mindgames.core.text import BRACED, stands, without_thinking
from mindgames.games.hanabi.mentions import Mention, mentions, plain

_JSON_TEXT = r'[^{}"\\]++|"(?:[^"\\]++|\\.)*+"'
_JSON = re.compile(rf"\{{(?=\s*+\")(?:{_JSON_TEXT}|\{{(?:{_JSON_TEXT})*+\}})*+\}}")
_MARK = re.compile(
    rf"(?P<json>{_JSON.pattern})|<(?:answer|action|move)>(?P<tag>(?:(?!</?(?:answer|action|move)>).)*+)(?:</\w++>)?"
    rf"|\\boxed\s*+(?P<box>{BRACED}|)"
    r"|(?:(?:^|(?<=[.!?'\"]))[^\w\n]{0,9}+(?:(?:my|chosen|selected) )?|\b(?=final))"
    r"(?:final[ _])?(?:answer|action|move)[*_`'\" ]{0,6}:"
    r"(?:[\s*]|```[a-z]*+\r?\n)*+(?P<label>(?:(?!\\boxed|<a|\{\s*+\"|\. ).(?<!\n))*+)",
    re.IGNORECASE | re.DOTALL | re.MULTILINE,
)
_JSON_MOVE_KEYS = ("action", "move", "final_answer", "answer")
_JSON_FIELDS = {
    "player": ("player", "target", "target_player", "player_id", "seat", "to"),
    "slot": ("slot", "card", "index", "card_index", "position"),
    "color": ("color", "colour"),
    "rank": ("rank", "number"),
    "": ("value", "clue", "hint"),
}
_NEARBY = 120
_MENTIONS_READ = 200
_SHORT_REPLY_CHARS = 50

# These read `plain` words. A move is chosen only between a lead and a remark of these forms; all else is a mention.
_SENTENCE_END = re.compile(r"(?<!\n \d )(?<!^\d )[.!?]|\n")
_LEAD = re.compile(
    r"(?:\A[ (:]*+|(?P<item>\A ?(?:-|\d \.) )|(?:\b(?:so|therefore|thus|yes|that is|let's|instead|decision|is best to"
    r"|(?:best|better|safest|my)(?: \w++)? (?:move|action|answer|choice|option)(?: here)?(?: is)?(?: to)?)"
    r"|actually|\A ?i would"
    r"|(?:\A|[,:;-]|\b(?:so|but|and|therefore|thus|instead|i think)) ?i(?: will|'ll| should|'m going to|'ve)?"
    r"(?: (?:choose|decided?|recommend|prefer|pick|go with|give)(?: to| on| a)?)?)(?: [,:])? )\Z"
)
_REMARK = re.compile(
    r"(?: cards?)?(?: now| here| this turn| instead)?(?:\Z| [\n.!]| is (?:the|my) (?:best|safest) "
    r"|(?: ,)? (?:because|since|as|so|to|rather than|instead of|which|not) | , (?:\d|(?!according)\w+ing )"
    r"| [(:;-](?!(?: \w++){0,2} (?:would|could|might|risky|unsafe|bad|wrong|illegal)\b))"
)
_HEDGE = re.compile(
    r"\?|(?<!\w )\bor\b|\b(?:or(?! \d)|either|maybe|perhaps|alternatively|otherwise|also|but|though|if|unless|example"
    r"|once|when|after|had|suppose|next turn|later)\b"
)
_REVISES = re.compile(r"\b(?:instead|actually)\b[^.]{0,20}\Z")
_SETTLES = re.compile(r"\b(?:final|instead|actually|wait|correct\w++)\b", re.IGNORECASE)
_DISMISSED = re.compile(r" (?:would (?!be (?:better|safer|fine|good))|is (?:too|less|not|risky|unsafe|worse)\b)")
_EXPLAINS = re.compile(r"\b(?:because|since|than|instead of|not|partner|teammate|they|them|player)\b")


def read_move(reply: str, seat: int, players: int) -> str | None:
    """The last marked answer, or else the one move that the text chooses."""
    read = _read_short if len(reply) <= _SHORT_REPLY_CHARS else _read
    return read(reply, seat, players)


def _read(reply: str, seat: int, players: int) -> str | None:
    chosen = _answered(without_thinking(reply))
    return chosen.move(seat, players) if chosen else None


_read_short = lru_cache(maxsize=4096)(_read)  # most replies are a bare move, and there are few of those


def _answered(text: str) -> Mention | None:
    marks = [(mark, answer) for mark in _MARK.finditer(text) if (answer := _inside(mark)) is not None]
    if not marks:
        return _chosen(_JSON.sub(" ", text))
    mark, answer = marks[-1]
    chosen = _answered(answer) if mark["tag"] else _chosen(answer)
    if not chosen:
        return _chosen(text[mark.end() :])
    earlier = _chosen(marks[-2][1]) if len(marks) > 1 else None
    contested = earlier is not None and not earlier.same_as(chosen)
    if contested and mark["label"] and not _SETTLES.search(text, marks[-2][0].end(), mark.end()):
        return None  # a label for each option, or for each turn
    meant = stands(text, *mark.span(), doubtful=contested and not mark["label"])
    return chosen if meant and _unrivalled(chosen, plain(text[mark.end() :])) else None


def _chosen(text: str) -> Mention | None:
    """The last move that is stated as a choice, unless another is chosen before it or offered after it."""
    words = plain(text)
    named = list(mentions(words))[-_MENTIONS_READ:]
    alone = all(mention.same_as(named[0]) for mention in named)
    choices = [each for each in named if (lead := _stated(words, each)) and (alone or not lead["item"])]
    if not choices:
        return None
    last = choices[-1]
    settled = _REVISES.search(_before(words, last)) or all(each.same_as(last) for each in choices)
    meant = settled and stands(words, last.start, last.end, doubtful=_before(words, last).endswith("\n "))
    return last if meant and _unrivalled(last, words[last.end :]) else None


def _unrivalled(chosen: Mention, after: str) -> bool:
    """Whether every other move that the words after a choice name is part of its reason."""
    for rival in mentions(after):
        reason = _SENTENCE_END.split(_before(after, rival))[-1]
        explained = _EXPLAINS.search(reason) or _DISMISSED.match(after, rival.end)
        if not rival.same_as(chosen) and (not explained or _HEDGE.search(reason)):
            return False
    return True


def _stated(words: str, mention: Mention) -> re.Match[str] | None:
    before = _SENTENCE_END.split(_before(words, mention))[-1]
    after = words[mention.end : mention.end + _NEARBY]
    doubts = _HEDGE.search(before.rpartition(" so ")[2].rpartition(" but ")[2])
    doubts = doubts or _HEDGE.search(re.split(r"[\n.!]| (?:because|since|so|to) ", after)[0])
    return _LEAD.search(before) if _REMARK.match(after) and not doubts else None


def _before(words: str, mention: Mention) -> str:
    return words[max(mention.start - _NEARBY, 0) : mention.start]


def _inside(mark: re.Match[str]) -> str | None:
    """None for JSON that holds no move."""
    if not mark["json"]:
        return mark[mark.lastgroup or 0]
    try:
        return _json_move(json.loads(mark["json"], strict=False), _JSON_MOVE_KEYS)
    except (ValueError, RecursionError):
        return ""


def _json_move(data: dict[str, Any], keys: tuple[str, ...]) -> str | None:
    fields = {key.lower(): value for key, value in data.items()}
    key = next((key for key in keys if key in fields), None)
    if key is None:
        return next(filter(None, (_json_move(v, keys) for v in fields.values() if isinstance(v, dict))), None)
    action = fields[key]
    if isinstance(action, dict):
        return _json_move(action, (*keys, "type")) or "none"
    words = plain(str(action))
    if any(mention.verb != "hint" or mention.target for mention in mentions(words)):
        return words
    wanted = ("slot",) if words in ("play", "discard") else ("player", "color", "rank", "")
    given = [(label, fields.get(name)) for label in wanted for name in _JSON_FIELDS[label]]
    return " ".join([str(action), *(f"{label} {value}" for label, value in given if value not in (None, ""))]) or "none"
