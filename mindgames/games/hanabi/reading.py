"""Which move a reply commits to. Every pattern here takes time in proportion to the reply."""

import json
import re
from functools import lru_cache
from typing import Any

from mindgames.core.text import without_thinking
from mindgames.games.hanabi.mentions import VERBS, Mention, mentions, plain

_JSON_TEXT = r'[^{}"\\]++|"(?:[^"\\]++|\\.)*+"'
_JSON = re.compile(rf"\{{(?=\s*+\")(?:{_JSON_TEXT}|\{{(?:{_JSON_TEXT})*+\}})*+\}}")
_MARK = re.compile(
    rf"(?P<json>{_JSON.pattern})|(?P<tag><(?:answer|action|move)>)|(?P<box>\\boxed\s*+\{{)"
    r"|(?<![a-z])(?:(?P<final>final[ _](?:answer|action|move))|(?P<action>action)|answer|move)[*_`'\" ]{0,6}:",
    re.IGNORECASE,
)
_OPENS_A_SENTENCE = re.compile(r"(?:^|[\n.!?'\"])[^\w\n]*+(?:(?:my|chosen|selected) )*+\Z", re.IGNORECASE)
_NOT_THE_ANSWER = re.compile(r"(?:last|previous|recent|their|other|alternative|possible|'s) \Z", re.IGNORECASE)
_JSON_MOVE_KEYS = ("action", "move", "final_answer", "answer")
_JSON_FIELDS = {
    "player": ("player", "target", "target_player", "player_id", "seat", "to"),
    "slot": ("slot", "card", "index", "card_index", "position"),
    "color": ("color", "colour"),
    "rank": ("rank", "number"),
    "": ("value", "clue", "hint"),
}
_BOX = re.compile(r"(?:[^{}]++|\{(?:[^{}]++|\{[^{}]*+\})*+\})*+(?=\})")
_FENCE = re.compile(r"```[a-z]*+(?=\r?\n)")
_MAX_MOVE_CHARS = 200  # a longer line is prose
_CLAUSE_CHARS = 120
_SHORT_REPLY_CHARS = 50

_CLAUSE_END = re.compile(r"[.,;:!?\n]| (?:but|so|because|since|therefore|then|and|as) ")
_REJECTS_BEFORE = re.compile(
    r"\b(?:not|never|cannot|\w+n't|dont|cant|wont|neither|nor|avoid\w*|against|instead of|rather than|reject\w*"
    r"|refuse|ruled? out|if|unless|whether|either|(?:risky|unsafe|dangerous|unwise|bad|wrong|mistake|illegal) to"
    r"|no (?:reason|need|point|way)|(?:they|he|she|partner|teammate|player \d) (?:will|would|can|could|should|may"
    r"|might|must|to))\b"
)
_REJECTS_AFTER = re.compile(
    r" (?:now |here |yet )?(?:\?|or\b|(?:is|was|would|will|seems|looks|feels|could|might|may)(?: \w+){0,3}? "
    r"(?<!not )(?<!not a )(?<!not too )(?:risky|unsafe|dangerous|unwise|bad|wrong|mistake|illegal|impossible|worse|fail"
    r"|misfire|lose|waste|wasteful|cost a life)\b"
    r"|(?:is not|isn't|would not be|wouldn't be)(?! (?:a |too )?(?:risky|bad|dangerous|wrong|mistake))"
    r"|(?:won't|will not|doesn't|does not|wouldn't|would not) (?:work|help)"
    r"|[^.\n]*\bbut\b[^.\n]*\b(?:won't|will not|shouldn't|should not|(?:better|rather) not|can't|cannot|against"
    r"|rejected|too (?:risky|dangerous))(?: (?:do |risk )?(?:it|that|so))?(?: [.,!\n]|$))"
)


def read_move(reply: str, seat: int, players: int) -> str | None:
    """A marked answer, else the last line that is only a move, else the one move that the prose chooses."""
    read = _read_short if len(reply) <= _SHORT_REPLY_CHARS else _read
    return read(reply, seat, players)


def _read(reply: str, seat: int, players: int) -> str | None:
    text = without_thinking(reply)
    marked = _marked_answer(text)
    mention = _unmarked(_JSON.sub(" ", text)) if marked is None else _marked(marked)
    return mention.move(seat, players) if mention else None


_read_short = lru_cache(maxsize=4096)(_read)  # most replies are a bare move, and there are few of those


def _marked_answer(text: str) -> str | None:
    """The text of the last marked answer."""
    for mark in reversed(list(_MARK.finditer(text))):
        if mark["json"]:
            if answer := _json_answer(mark["json"]):
                return answer
        elif mark["tag"]:
            return text[mark.end() :].partition("</")[0]
        elif mark["box"]:
            box = _BOX.match(text, mark.end())
            return box[0] if box else ""
        elif mark["final"] or _is_a_label(text, mark):
            lines = _FENCE.sub("", text[mark.end() :]).splitlines()
            return next((line for line in lines if any(map(str.isalnum, line))), "")
    return None


def _is_a_label(text: str, mark: re.Match[str]) -> bool:
    """`answer:`, `move:` and a mid-sentence `action:` occur in prose too, so they count only beside a bare move."""
    before = text[max(mark.start() - 30, 0) : mark.start()]
    if mark["action"] and _OPENS_A_SENTENCE.search(before):
        return True
    beside = text[mark.end() : mark.end() + 60].partition("\n")[0]
    return _only_move(beside) is not None and not _NOT_THE_ANSWER.search(before)


def _json_answer(source: str) -> str | None:
    try:
        data = json.loads(source, strict=False)
    except (ValueError, RecursionError):
        # A trailing comma or a missing quote elsewhere does not make the action unclear.
        broken = re.findall(r'"action"\s*+:\s*+"([^"]*+)"', source, re.IGNORECASE)
        return broken[-1] if broken else None
    return _json_move(data, _JSON_MOVE_KEYS)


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


def _marked(answer: str) -> Mention | None:
    """A marked answer may go on to give its reasons, and those may name other moves."""
    words = plain(answer)
    first = next(mentions(words), None)
    if (
        first
        and not words[: first.start].strip("(: \n")
        and re.match(r" (?:because|since|so|[(.-])", words[first.end :])
    ):
        return first
    return _unmarked(answer)


def _unmarked(text: str) -> Mention | None:
    for line in reversed(text.splitlines()):
        if mention := _only_move(line):
            return mention
    return _chosen_in_prose(plain(text))


def _only_move(line: str) -> Mention | None:
    line = line.strip()
    is_bullet = line.startswith("* ")  # which lists an option
    if len(line) > _MAX_MOVE_CHARS or is_bullet or not VERBS.search(line.lower()):
        return None
    words = plain(line).strip("(.! ")
    first = next(mentions(words), None)
    return first if first and first.start == 0 and first.end == len(words) else None


def _chosen_in_prose(words: str) -> Mention | None:
    last = None
    for mention in mentions(words):
        if last and not mention.same_as(last):
            return None
        last = mention
    if last is None:
        return None
    before = _CLAUSE_END.split(words[max(last.start - _CLAUSE_CHARS, 0) : last.start])[-1]
    after = words[last.end : last.end + _CLAUSE_CHARS]
    return None if _REJECTS_BEFORE.search(before) or _REJECTS_AFTER.match(after) else last
