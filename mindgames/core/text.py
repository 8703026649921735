"""Which part of a reply is reasoning, and which answers a cut has left whole. Each takes linear time."""

import re

_WORD = r"(?:\w{1,20}[:_])??(?:(think)(?:ing)?|(thought|reasoning|scratchpad|analysis|reflection)(?:s|_process)?)"
_IN_PLAIN_WORDS = r"Here(?:'s| is) my thought process:"  # Granite's opener, which any model may write as prose
_CHANNEL = r"(?:<\|start\|>assistant)?<\|channel\|>"
# It opens a thought, or with the group `close` ends one. gpt-oss's channels are bare words without special tokens.
THOUGHT_MARKER = re.compile(
    rf"(?P<close>(?:[<\[◁]/|<\|end_(?:of_)?){_WORD}\|?[>\]▷]|<channel\|>|{_CHANNEL}final[^\n]{{0,40}}?<\|message\|>"
    r"|(?-i:assistantfinal|Here(?:'s| is) my response:))"
    rf"|(?:<\|?|◁|\[(?=(?-i:THINK)))(?:start_|begin_of_)?{_WORD}\|?[>\]▷]|<\|channel>(?:thought)?"
    rf"|{_CHANNEL}(?:analysis|commentary)|(?-i:\A\s*+(?:analysis(?=[^ :,.]| [A-Z])|thought\n)"
    rf"|(?P<words>{_IN_PLAIN_WORDS}))",
    re.IGNORECASE,
)
_MAY_HAVE_A_MARKER = re.compile(r"[<\[◁]|analysis|assistantfinal|thought|my response")
_OPENER_ENDINGS = (">", "]", "▷", ":", "analysis", "commentary", "thought")
_SPECIAL_TOKEN = re.compile(r"<\|\w{1,30}\|>")

_BRACED = r"\{(?:[^{}]++|\{(?:[^{}]++|\{[^{}]*+\})*+\})*+\}"
_CLOSED_ANSWER = re.compile(
    rf"<(answer|action|move|tool_call)>(?:(?!<\1>).)*?</\1>|(?:\\boxed ?|(?=\{{\s*+\")){_BRACED}|```.*?```"
    r"|^[*# ]*+(?:final )?(?:answer|action)s?\**+:[\s*]*+\w[^\n]*+\n",
    re.IGNORECASE | re.DOTALL | re.MULTILINE,
)

_WHOLE_CALL = re.compile(r'<tool_call>\s*+\{(?:"(?:[^"\\]|\\.)*+"|[^"<\\])*+</tool_call>')
_CONTROL_TOKEN = re.compile(r"<(?=[|｜]|/?s>|\w{1,20}_of_\w{1,20}>|(?:bos|eos|image|video|audio)>)|\[(?=/?INST\])")

_NEARBY = 200


def split_thinking(reply: str) -> tuple[str, str]:
    """A reply's reasoning, without its markers, and its answer.

    The answer is what follows the last thought, whose opener a template may have supplied, up to any that is left open.
    A thought that only trails an answer does not replace it.
    """
    if not _MAY_HAVE_A_MARKER.search(reply):
        return "", reply
    start, opener, last = 0, None, len(reply.rstrip())
    outside_calls = _WHOLE_CALL.sub(lambda call: "-" * len(call[0]), reply)  # an argument may hold any text
    for marker in THOUGHT_MARKER.finditer(outside_calls):
        if not marker["close"]:
            opener = opener if opener and not opener["words"] else marker
        elif not opener or (ends_thought(opener, marker) and marker.end() < last):
            start, opener = marker.end(), None
        elif opener["words"] and ends_thought(opener, marker):
            return THOUGHT_MARKER.sub("", reply[opener.start() :]).strip(), reply[start : opener.start()]
    end = opener.start() if opener and not opener["words"] else len(reply)
    thought = _SPECIAL_TOKEN.sub("", THOUGHT_MARKER.sub("", reply[:start]) + THOUGHT_MARKER.sub("", reply[end:]))
    return thought.strip(), _SPECIAL_TOKEN.sub("", reply[start:end]) if start else reply[:end]


def without_thinking(reply: str) -> str:
    """The part of a reply that is not reasoning, whichever markers the model's family uses."""
    return split_thinking(reply)[1]


def opened_thought(prompt: str) -> str:
    """The marker with which a chat template has opened a thought at the end of `prompt`, if it has."""
    ending = prompt[-_NEARBY:]
    if not ending.rstrip().casefold().endswith(_OPENER_ENDINGS):
        return ""
    last = next((marker for marker in THOUGHT_MARKER.finditer(ending) if not ending[marker.end() :].strip()), None)
    return ending[last.start() :] if last and not last["close"] else ""


def ends_thought(opener: re.Match[str], closer: re.Match[str]) -> bool:
    """A thought may quote the markers of another family."""
    return _family(opener) == _family(closer)


def _family(marker: re.Match[str]) -> str:
    return next((word.lower() for word in marker.groups()[1:-1] if word), "")


def inert(text: str) -> str:
    """Text that is to go into a prompt, with a space in whatever a tokenizer would take for the template's own."""
    return _CONTROL_TOKEN.sub(r"\g<0> ", text.encode(errors="replace").decode())


def bounded(text: str, limit: int) -> str:
    """`inert`, for at most so many characters. It says how many are missing."""
    rest = f"\n[{len(text) - limit:,} more characters were cut]" if len(text) > limit else ""
    return inert(text[:limit]) + rest


def closed_answers(reply: str) -> str:
    """The answers that a reply both opens and closes: tags, boxes, JSON, fenced blocks and labelled lines."""
    before_any_thought = re.split(_IN_PLAIN_WORDS, reply, maxsplit=1)[0]  # the cut may have come before its end
    return "\n".join(answer[0] for answer in _CLOSED_ANSWER.finditer(before_any_thought))
