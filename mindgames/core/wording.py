"""What the English round a move says of it. A lead is the sentence up to the move, and a tail is the rest of it."""

import re

_NEARBY = 200
_MARKUP = re.compile(r"\\(?:text[a-z]{0,2}|math[a-z]{2}|quad)\b|\\[ ,;()\[\]]|[*_`#$\"“”{}\[\]<>\r\ufeff]|\B'|'\B")
_LEAD = re.compile(r"(?:[^\n.!?]|\.(?!\s)|(?<=e\.g)\.|(?<=\.\.)\.|(?<=\n \d)\.)*+")
_TAIL = re.compile(r"(?:[^\n.!]|\.(?=\S))*+")

LABEL = (
    r"(?:\b(?:answer|(?:correct|right|best|closest) (?:option|choice|one))(?: is\b|\**+(?::|(?=\r?\n)))"
    r"|(?<!#)####(?!#)(?=[^\n#]{0,200}+\s*+\Z| *+[-$]*+\d[\d,.]*+ *+\r?\n))"
)
"""What comes before the answer to a question."""
LABELS = re.compile(
    r"\b(?:answer|action|move|decision|choice|response|command|vote|chosen|selected|(?:correct|right) option)\b"
    r"(?:(?: [\w/'-]++){0,6} ?:|(?: \w++){0,3} (?:is|(?:will|should) be)(?: to)?)\W*+\Z"
    r"|\b(?:pick|play|target|best \w++)(?: ?:| is)\W*+\Z"
)
_HEADING = re.compile(r"\W*+(?:final )?(?:answer|action|move|decision)\W*+")
_PICKS = (
    r"(?:play|place|put|mark|choose|pick|select|take|vote|decided?|recommend|prefer|give|make|offer|propose|submit"
    r"|execute|go|proceed|respond|opt)"
)
_CHOOSES = (
    r"(?:\b(?:so|therefore|thus|hence|yes|that is|instead|actually|best to|let's|let me)|\A ?i would"
    r"|(?:\A|[,:;-]|\b(?:so|but|and|therefore|thus|instead|now|i think)) ?(?:i|we)"
    r"(?: will|'ll| should| must|'m going to| am going to|'ve)?(?: now| just| simply)?)"
)
CHOOSES = re.compile(rf"{_CHOOSES}(?: {_PICKS}(?: (?:to|on|a|for|with))?)?[ ,:(-]*+\Z")
CHOOSES_LOOSELY = re.compile(  # enough before a move in its game's own brackets
    rf"(?:{_CHOOSES},?|\A) ?{_PICKS}(?: (?!(?:so|because|since|as|they|block|\w+ing)\b)[a-z()-]++){{0,8}}[ ,:(-]*+\Z"
)
CONCLUDES = re.compile(
    r"\b(?:so|therefore|thus|hence|but|however|instead(?! of)|best|safest|only|final|choose|i will(?! not)|i'll)\b"
)
INTRODUCES = re.compile(r"\A\W*+\Z|(?:\b(?:is|are|be|get|gives|equals|as)|=)\W*+\Z|\b(?:based on|given)\b")
CORRECTS = re.compile(
    r"\b(?:final(?:ly)?|instead(?! of)|actually|wait|oops|sorry|correct(?:ed|ion)|reflection|second thought|revised"
    r"|should be|no[,.:!])(?!\w)",
    re.IGNORECASE,
)
OFFERS = re.compile(
    r"\b(?:example|instance|e\.g|such as|like this|maybe|perhaps|(?:i|we|you) (?:could|might)|could be|if i"
    r"|i expect|i considered|thought of|(?:last|previous|their|partner's|opponent's)(?: \w++)? (?:action|move|offer) ?:)(?!\w)"
    r"|(?<!number of )\b(?:options|choices|(?:one|another|other) option|option \w|alternative\w*|avoid"
    r"|(?:legal|possible|available|valid|remaining|three) (?:move|action)s(?: \w++){0,4}) ?(?::|are)\W*+\Z"
    r"|(?:n't|\b(?:not|never|cannot|avoid|either|rather than|instead of|format))"
    r"(?: (?:to|want|going|go|with|choose|play|pick|say|do|just|think|i|should))*+[^\w:]*+\Z"
)
SUPPOSES = re.compile(
    r"\b(?:if|unless|suppose|either)\b|\b(?:or|than|over|without|like|use|your"
    r"|(?:opponent|partner|they)(?: has| have| will)? (?:play|plac|cho|took|take)\w*+)[^\w:]*+\Z"
)
DEFERS = re.compile(r"\b(?:once|when|after that|had|next turn|later)\b")
RIVALS = re.compile(
    r"\b(?:also|alternatively|maybe|perhaps|backup|better(?! than)|actually|instead(?! of))\b|\A\W*+or\b"
)
EXPLAINS = re.compile(r"\b(?:because|since|than|over|instead of|not|partner|teammate|opponent|they|them|player)\b")
ITEM = re.compile(r"\A ?(?:[-•+]|\d\.) ?\Z")
REMARK = re.compile(
    r"(?: ?cards?)?(?: ?(?:now|here|this turn|instead))?[ )]*+(?:\Z|is (?:the|my) (?:best|safest) |[(:;–—-]"
    r"|,? ?(?:because|since|as|so|to|rather than|instead of|which|not) |, (?:\d|(?!according)\w+ing ))"
)
DISMISSES = re.compile(
    r"[^\w\n]*+(?:(?:which|is|would|could|might|be|too|an?) ){1,4}"
    r"(?:bad|wrong|incorrect|risky|unsafe|illegal|invalid|mistake|less(?! than)|worse|taken|occupied|lose"
    r"|not (?:an?|the|right|correct|legal|valid|good|safe))\b"
)
HEDGES = re.compile(r"[^\w?]*+(?:\?|\b(?:or|maybe|perhaps)\b)| ?(?:[+/]|\\times|\\cdot) ?-?\d")
BESIDE = re.compile(r"[^\w.]*?(?:[,/]|\b(?:or|and)\b(?: else| maybe| perhaps| rather)?\s*+|\n ?-|\s\d\.)[^\w.\n]*+")
_TAKEN_BACK = re.compile(
    r"\A\W*+(?:or|alternatively(?!, (?:we|one) can))\b|(?:\A|[\n.!?])[^\w\n]{0,9}+(?:(?:but|however|oh|no)\W{1,9}+)?"
    r"(?:(?:wait|hmm|actually)\b(?! for|\W*+let(?: me|'s) (?:double.)?(?:check|verify))|oops|sorry|correction"
    r"|scratch that|on (?:second thought|reflection)|no ?[,.!]|th(?:at|is)(?: is|'s) (?:wrong|incorrect))"
)


def plain(text: str) -> str:
    """In lower case, without Markdown, LaTeX or brackets."""
    return re.sub(r"[ \t]++", " ", _MARKUP.sub(" ", text.lower().replace("’", "'").replace("\n* ", "\n- ")))


def lead_of(text: str, start: int) -> tuple[str, str]:
    """The line that introduces a move, if its own line has no word before it; and its lead."""
    before = plain("\n" * (start <= _NEARBY) + text[max(start - _NEARBY, 0) : start].replace("\n", "\n "))
    *earlier, lead = (each[0] for each in _LEAD.finditer(before) if each[0] or each.start() == len(before))
    if not lead and earlier and before.endswith(earlier[-1]):
        lead = earlier.pop()
    last = next((each for each in reversed(earlier) if re.search("[a-z]", each) and each.strip() != "text"), "")
    return f"{last}:" if _HEADING.fullmatch(last) else last if re.search(r"(?::|\bis)\W*+\Z", last) else "", lead


def tail_of(text: str, end: int) -> str:
    return found[0] if (found := _TAIL.match(plain(text[end : end + _NEARBY]))) else ""


def taken_back(after: str) -> bool:
    """Whether the words that follow an answer withdraw it."""
    return bool(_TAKEN_BACK.search(plain(after)))
