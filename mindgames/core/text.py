"""Reading rules that all games share. Each takes time in proportion to the reply."""

import re
from collections.abc import Iterator

_WORD = r"(?:\w{1,20}[:_])??(?:(think)(?:ing)?|(thought|reasoning|scratchpad|analysis|reflection)(?:s|_process)?)"
_CHANNEL = r"(?:<\|start\|>assistant)?<\|channel\|>"
# The markers that open and close a thought. gpt-oss's channels are bare words once special tokens are skipped.
_MARKER = re.compile(
    rf"(?P<close>(?:[<\[◁]/|<\|end_(?:of_)?){_WORD}\|?[>\]▷]|<channel\|>|{_CHANNEL}final[^\n]{{0,40}}?<\|message\|>"
    r"|(?-i:assistantfinal|Here(?:'s| is) my response:))"
    rf"|(?:<\|?|◁|\[(?=(?-i:THINK)))(?:start_|begin_of_)?{_WORD}\|?[>\]▷]|<\|channel>(?:thought)?"
    rf"|{_CHANNEL}(?:analysis|commentary)|(?-i:\A\s*+(?:analysis(?=[^ :,.]| [A-Z])|thought\n)"
    r"|Here(?:'s| is) my thought process:)",
    re.IGNORECASE,
)
_MAY_HAVE_A_MARKER = re.compile(r"[<\[◁]|analysis|assistantfinal|thought|my response")
_SPECIAL_TOKEN = re.compile(r"<\|\w{1,30}\|>")

BRACED = r"\{(?:[^{}]++|\{(?:[^{}]++|\{[^{}]*+\})*+\})*+\}"
_CLOSED_ANSWER = re.compile(
    rf"<(answer|action|move|tool_call)>(?:(?!<\1>).)*?</\1>|(?:\\boxed ?|(?=\{{\s*+\")){BRACED}|```.*?```"
    r"|^[*# ]*+(?:final )?(?:answer|action)s?\**+:[\s*]*+\w[^\n]*+\n",
    re.IGNORECASE | re.DOTALL | re.MULTILINE,
)

_NEARBY = 200
_LEAD = re.compile(r"(?:[^\n.!?]|\.(?!\s)|(?<=e\.g)\.)*(?::\W*+)?\Z")  # its sentence, or the line that introduces it
_OFFERS = re.compile(
    r"\b(?:example|instance|e\.g|such as|like this|either|maybe|perhaps|(?:i|we|you) (?:could|might)|could be"
    r"|if (?:i|we))\b"
    r"|\b(?:options?|choices|alternative\w*|(?:legal|possible|available|valid|three) (?:move|action)s|avoid)"
    r"(?: \w| are| is)?\W*+\Z|\b(?:not|never|like|use|format)[^\w:]*+\Z"
)
_CONCLUDES = re.compile(r"\b(?:best|safest|only|final|so|therefore|thus|instead|choose|i will(?! not)|i'll)\b")
_INTRODUCES = re.compile(
    rf"\A\W*+\Z|\A(?!\W*+if\b).*(?:{_CONCLUDES.pattern}|\b(?:my move|based on|given|no|wait|actually|correct\w*+"
    r"|reflection|should be)\b|\b(?:answer|action|the move|decision|result|remainder)s?(?: is)?\W*+\Z)",
    re.DOTALL,
)
_ANOTHER_BEFORE = re.compile(r"\bor(?: else| maybe| perhaps)?[^\w.]*+\Z|[>}][ $]*+(?:[,/]|and)[ $]*+\Z")
_TAKEN_BACK = re.compile(
    r"\A[^\w\n]*?(?:\?|(?:would|could|might|is(?! the | my ))\b)|\A\W*+(?:or|alternatively)\b"
    r"|(?:\A|[\n.!?])[^\w\n]{0,9}+(?:(?:but|oh|no)\W{1,9}+)?"
    r"(?:wait(?! for)|hmm|actually|oops|sorry|correction|scratch that|on (?:second thought|reflection)|no ?[,.!])"
)


def split_thinking(reply: str) -> tuple[str, str]:
    """A reply's reasoning, without its markers, and its answer.

    The answer is what follows the last thought, whose opener a template may have supplied, up to any that is left open.
    A thought that only trails an answer does not replace it.
    """
    if not _MAY_HAVE_A_MARKER.search(reply):
        return "", reply
    start, opener, last = 0, None, len(reply.rstrip())
    for marker in _MARKER.finditer(reply):
        if not marker["close"]:
            opener = opener or marker
        elif not opener or (ends_thought(opener, marker) and marker.end() < last):
            start, opener = marker.end(), None
    end = opener.start() if opener else len(reply)
    thought = _SPECIAL_TOKEN.sub("", _MARKER.sub("", reply[:start]) + _MARKER.sub("", reply[end:]))
    return thought.strip(), _SPECIAL_TOKEN.sub("", reply[start:end]) if start else reply[:end]


def without_thinking(reply: str) -> str:
    """The part of a reply that is not reasoning, whichever markers the model's family uses."""
    return split_thinking(reply)[1]


def opened_thought(prompt: str) -> str:
    """The marker with which a chat template has opened a thought at the end of `prompt`, if it has."""
    ending = prompt[-_NEARBY:]
    last = next((marker for marker in _MARKER.finditer(ending) if not ending[marker.end() :].strip()), None)
    return ending[last.start() :] if last and not last["close"] else ""


def thought_markers(reply: str) -> Iterator[re.Match[str]]:
    """Those that close a thought have the group `close`."""
    return _MARKER.finditer(reply)


def ends_thought(opener: re.Match[str], closer: re.Match[str]) -> bool:
    """A thought may quote the markers of another family."""
    return _family(opener) == _family(closer)


def _family(marker: re.Match[str]) -> str:
    return next((word.lower() for word in marker.groups()[1:] if word), "")


def closed_answers(reply: str) -> str:
    """The answers that a reply both opens and closes: tags, boxes, JSON, fenced blocks and labelled lines."""
    return "\n".join(answer[0] for answer in _CLOSED_ANSWER.finditer(reply))


def stands(text: str, start: int, end: int, *, doubtful: bool = False) -> bool:
    """Whether `text[start:end]` is meant: not an example, not one of several, and not taken back afterwards.

    An answer with no mark, or that follows a different one, is `doubtful`: any words that lead to it must conclude.
    """
    before, after = text[max(start - _NEARBY, 0) : start].lower(), text[end:].lower()
    lead = found[0] if (found := _LEAD.search(before)) else ""
    offered = (_OFFERS.search(lead) and not _CONCLUDES.search(lead)) or (doubtful and not _INTRODUCES.match(lead))
    return not (offered or _ANOTHER_BEFORE.search(before) or _TAKEN_BACK.search(after))
