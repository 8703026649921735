"""Reading rules that all games share. Each takes time in proportion to the reply."""

import re

_WORD = r"(?:\w{1,20}[:_])??(?:(think)(?:ing)?|(thought|reasoning|scratchpad)s?)"
_CHANNEL = r"(?:<\|start\|>assistant)?<\|channel\|>"
# The markers that open and close a thought. gpt-oss's channels are bare words once special tokens are skipped.
_MARKER = re.compile(
    rf"(?P<close>(?:[<\[◁]/|<\|end_(?:of_)?){_WORD}\|?[>\]▷]|<channel\|>|{_CHANNEL}final[^\n]{{0,40}}?<\|message\|>"
    r"|(?-i:assistantfinal|Here(?:'s| is) my response:))"
    rf"|(?:<\|?|◁|\[(?=(?-i:THINK)))(?:start_|begin_of_)?{_WORD}\|?[>\]▷]|<\|channel>(?:thought)?"
    rf"|{_CHANNEL}(?:analysis|commentary)|(?-i:\A\s*+(?:analysis(?=[^\s:,.]| [A-Z])|thought\n)"
    r"|Here(?:'s| is) my thought process:)",
    re.IGNORECASE,
)
_MAY_HAVE_A_MARKER = re.compile(r"[<\[◁]|analysis|assistantfinal|thought|my response")
_SPECIAL_TOKEN = re.compile(r"<\|\w{1,30}\|>")

BRACED = r"\{(?:[^{}]++|\{(?:[^{}]++|\{[^{}]*+\})*+\})*+\}"
_CLOSED_ANSWER = re.compile(
    rf"<(answer|action|move|tool_call)>(?:(?!<\1>).)*?</\1>|(?:\\boxed ?|(?=\{{\s*+\")){BRACED}|```.*?```"
    r"|^[*# ]*+(?:final )?(?:answer|action|move)s?\**+:[\s*]*+\w[^\n]*+\n",
    re.IGNORECASE | re.DOTALL | re.MULTILINE,
)

_NEARBY = 200
_LEAD = re.compile(r"(?:[^\n.!?]|\.(?!\s)|(?<=e\.g)\.)*(?::\W*+)?\Z")  # its sentence, or the line that introduces it
_OFFERS = re.compile(
    r"\b(?:example|instance|e\.g|such as|options?|choices|alternative\w*|either|maybe|perhaps|could|might|if|legal"
    r"|possible|available|valid)\b|\b(?:not|never|like)\W*+\Z"
)
_CONCLUDES = re.compile(r"\b(?:best|safest|only|final|so|therefore|thus|instead|choose|i will|i'll)\b")
_ANOTHER_BEFORE = re.compile(r"\bor(?: else| maybe| perhaps)?[^\w.]*+\Z|[>}][ $]*+(?:[,/]|and)[ $]*+\Z")
_TAKEN_BACK = re.compile(
    r"\A[^\w\n]*?(?:\?|(?:would|could|might)\b)|\A\W*+(?:or|alternatively)\b"
    r"|(?:\A|[\n.!?])[^\w\n]{0,9}+(?:(?:but|hmm|oh)\W{1,9}+)?"
    r"(?:wait|actually|oops|correction|on (?:second thought|reflection)|no ?[,.!])"
)


def split_thinking(reply: str) -> tuple[str, str]:
    """A reply's reasoning, without its markers, and its answer.

    The answer is what follows the last thought, up to any that is left open. A template may have opened the first.
    """
    if not _MAY_HAVE_A_MARKER.search(reply):
        return "", reply
    start, opener = 0, None
    for marker in _MARKER.finditer(reply):
        if not marker["close"]:
            opener = opener or marker
        elif opener is None or _family(opener) == _family(marker):  # a thought may quote another family's markers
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


def _family(marker: re.Match[str]) -> str:
    return next((word.lower() for word in marker.groups()[1:] if word), "")


def closed_answers(reply: str) -> str:
    """The answers that a reply both opens and closes: tags, boxes, JSON, fenced blocks and labelled lines."""
    return "\n".join(answer[0] for answer in _CLOSED_ANSWER.finditer(reply))


def stands(text: str, start: int, end: int) -> bool:
    """Whether `text[start:end]` is meant: not an example, not one of several, and not taken back afterwards."""
    before, after = text[max(start - _NEARBY, 0) : start].lower(), text[end:].lower()
    lead = _LEAD.search(before)
    offered = lead and _OFFERS.search(lead[0]) and not _CONCLUDES.search(lead[0])
    return not (offered or _ANOTHER_BEFORE.search(before) or _TAKEN_BACK.search(after))
