"""What the English round a move says of it. A lead is its sentence up to it, and a tail the rest, both `plain`."""

import re

NEARBY = 200
_MARKUP = re.compile(r"\\(?:text[a-z]{0,2}|math[a-z]{2}|quad)\b|\\[ ,;()\[\]]|[*_`#$\"“”{}\[\]<>\r\ufeff]|\B'|'\B")
_SENTENCE_END = re.compile(r"[\n!?]|(?<!e\.g)(?<!\.\.)(?<!\n\d)\.(?=\s)")
_HEADING = re.compile(r"\W*+(?:final )?(?:answer|action|move|decision)\W*+")
ITEM = re.compile(r" ?(?:[-•+]|\d\.) ?\Z")

# Words that state a move.
BEFORE_AN_ANSWER = re.compile(
    r"(?=(?:\b(?:answer|(?:correct|right|best|closest) (?:option|choice|one))"
    r"(?: (?:is|(?:would|must|should) be)\b|\**+(?::|(?=\r?\n)))"
    r"|(?<!#)####(?!#)(?=[^\n#]{0,200}+\s*+\Z| *+[-$]*+\d[\d,.]*+ *+\r?\n)|\b(?:action|move)\**+:"
    r"|\bI(?: would|'d| will|'ll)? (?:choose|go with)\b)"
    r"((?:[\s:*}]|\.\.\.|\\\[(?=\s))*+))",
    re.IGNORECASE,
)
FINAL_ANSWER = re.compile(r"\bfinal answer\**+:[ *]*+\w", re.IGNORECASE)
LABELS = re.compile(
    r"\b(?:(?:answer|action|move|decision|choice|response|command|vote|chosen|selected|(?:correct|right) o\w++)\b"
    r"(?:(?: [\w/'-]++){0,6} ?:|(?: \w++){0,3} (?:is|(?:w(?:ill|ould)|should|must) be)(?: to)?)"
    r"|(?:pick|play|target|output|column|correction|best \w++|closest \w++)(?: ?:| is))\W*+\Z"
)
_PICKS = (
    r"(?:play|place|put|mark|choose|pick|select|take|vote|decided?|recommend|prefer|give|make|offer|propose|submit"
    r"|execute|go|proceed|respond|opt|raise|bid|eliminate)"
)
_DECIDES = (
    r"(?:\b(?:so|therefore|thus|hence|yes|that is|instead|actually|best to|let's|let me|no,)|\A ?i(?: would|'d)"
    r"|(?:\A|[,:;-]|\b(?:so|but|and|therefore|thus|instead|now|i think)) ?(?:i|we)"
    r"(?: will|'ll| should| must|'m going to| am going to|'ve|'m \w+ing)?(?: now| just| simply| gladly)?)"
)
CHOOSES = re.compile(rf"{_DECIDES}(?: {_PICKS}(?: (?:to|on|a|for|with))?)?[ ,:(-]*+\Z")
CHOOSES_LOOSELY = re.compile(  # enough before a move in its game's own brackets
    rf"(?:{_DECIDES}|(?:{_DECIDES},?|\A) ?{_PICKS}"
    r"(?: (?!(?:so|because|since|as|they|block|\w+ing)\b)[a-z()-]++){0,8})[ ,:(-]*+\Z"
)
CONCLUDES = re.compile(
    r"\b(?:so|therefore|thus|hence|but|however|instead(?! of)|best|safest|only|final|choose|i will(?! not)|i'll)\b"
)
_NEW_CLAUSE = re.compile(rf"(?!best){CONCLUDES.pattern}")
_LEADS_UP = re.compile(r"\A\W*+\Z|(?:\b(?:is|are|be|get|gives|equals|as)|=)\W*+\Z|\b(?:based on|given)\b")
CORRECTS = re.compile(
    r"\b(?:final|instead(?! of)|actually|wait|oops|sorry|correct(?:ed|ion)|reflection|second thought|revised"
    r"|should be|no[,.:!]|is taken|my mistake|my mind|misread|forg[eo]t)(?!\w)",
    re.IGNORECASE,
)
REMARK = re.compile(
    r"(?: ?cards?)?(?: ?(?:now|here|this turn|instead))?[ )]*+(?:\Z|is (?:the|my) (?:best|safest) |[(:;–—-]"
    r"|,? ?(?:because|since|as|so|to|rather than|instead of|which|not) |, (?:\d|(?!according)\w+ing ))"
)
EXPLAINS = re.compile(
    r"\b(?:because|since|than|over|instead of|not|partner|teammate|opponent|they|them|player|next turn|then i)\b"
)

# Words that put a move in doubt.
_OFFERS = re.compile(
    r"\b(?:example|instance|e\.g|such as|like this|maybe|perhaps|(?:i|we|you) (?:could|might)|could be|if i|i expect"
    r"|i considered|thought of)(?!\w)"
    r"|(?<!number of )\b(?:options|choices|(?:one|another|other) option|option \w|alternative\w*|avoid"
    r"|(?:legal|possible|available|valid|remaining|three) (?:move|action|cell)s(?: \w++){0,4}) ?(?::|are)\W*+\Z"
    r"|\b(?:(?:last|their|(?:partner|opponent)'s|expected|likely)(?: \w++)? (?:action|move|offer|bid|reply|response)"
    r"|(?:previous|backup|(?:second|next) best|bad|wrong|invalid|tempting)(?: \w++)? (?:action|move|offer|answer)"
    r"|current (?:bid|offer))(?: ?:| is| was)\W*+\Z"
    r"|(?:n't|\b(?:not|never|cannot|avoid|either|rather than|instead of|format))"
    r"(?: (?:to|want|going|go|with|choose|play|pick|say|do|just|think|i|should))*+[^\w:]*+\Z"
)
_SUPPOSES = re.compile(
    r"\b(?:if|unless|suppose|either)\b|\b(?:or|than|over|without|like|use|your|you (?:sent|said|\w+ed)"
    r"|(?:opponent|partner|they|player \d)(?: has| have| will| just)? (?:play|plac|cho|took|take)\w*+)[^\w:]*+\Z"
)
DEFERS = re.compile(r"\b(?:once|when|after that|had|next turn|later)\b")
RIVALS = re.compile(
    r"\b(?:also|alternatively|maybe|perhaps|backup|better(?! than)|actually|instead(?! of))\b|\A\W*+or\b"
)
ANOTHERS = re.compile(  # unless the seat speaks so of itself
    r"(?:player \d's|\b[xo]'s|(?<!my )\bnext) (?:\w++ )?(?:action|move|response)|\b(?:opponent|they) (?:will|must)\b"
)
NEXT_OPTION = re.compile(r"\b(?:option|plan) [b-d2-4]\b", re.IGNORECASE)
DISMISSES = re.compile(
    r"\W*+(?:(?:which|is|would|could|might|be|too|already|an?) ){1,4}(?:bad|wrong|incorrect|risky|unsafe|illegal|lose"
    r"|invalid|mistake|less(?! than)|worse|taken|occupied|not (?:an?|the|right|correct|legal|valid|good|safe))\b"
)
_HEDGES = re.compile(r"[^\w?]*+(?:\?|\b(?:or|maybe|perhaps)\b)| ?(?:[+/]|\\times|\\cdot) ?-?\d")
_BESIDE = re.compile(r"[^\w.]*?(?:[,/]|\b(?:or|and)\b(?: else| maybe| perhaps| rather)?\s*+|\n ?-|\s\d\.)[^\w.\n]*+")
_TAKEN_BACK = re.compile(
    r"\A\W*+(?:or|alternatively(?!, (?:we can|one can|\d++ ?[-+*/])))\b"
    r"|(?:\A|[\n.!?])[^\w\n]{0,9}+(?:(?:but|however|oh|no)\W{1,9}+)?"
    r"(?:(?:wait|hmm|actually|hold on)\b(?! for|\W*+let(?: me|'s) (?:double.|re)?(?:check|verify))|oops|correction"
    r"|sorry(?!,? (?:for|that|but))|scratch that|on (?:second thought|reflection)|no ?[,.!]"
    r"|th(?:at|is)(?: is|'s) (?:wrong|incorrect))"
)


def plain(text: str) -> str:
    """The text in lower case, without Markdown, LaTeX or brackets."""
    return re.sub(r"[ \t]++", " ", _MARKUP.sub(" ", text.lower().replace("’", "'").replace("\n* ", "\n- ")))


def lead_of(text: str, start: int) -> tuple[str, str]:
    """The words before a move's sentence, if they introduce it; and its lead."""
    *earlier, lead = _SENTENCE_END.split(plain("\n" * (start <= NEARBY) + text[max(start - NEARBY, 0) : start]))
    last = next((each for each in reversed(earlier) if re.search("[a-z]", each) and each.strip() != "text"), "")
    return f"{last}:" if _HEADING.fullmatch(last) else last if re.search(r"(?::|\bis)\W*+\Z", last) else "", lead


def tail_of(text: str, end: int) -> str:
    return re.split(r"[\n!]|\.(?!\S)", plain(text[end : end + NEARBY]), maxsplit=1)[0]


def fills_its_line(text: str, start: int, end: int) -> bool:
    before, after = (
        text[max(start - NEARBY, 0) : start].rpartition("\n")[2],
        text[end : end + NEARBY].partition("\n")[0],
    )
    return not re.search(r"\w", plain(f"{before} {after}"))


def introduces(lead: str) -> bool:
    return any(pattern.search(lead) for pattern in (_LEADS_UP, CONCLUDES, LABELS, CHOOSES))


def doubts(lead: str, tail: str, marked: bool) -> bool:
    """Only what follows the last word of conclusion counts. A mark may be followed by its unit, and by `or` another."""
    hedged = _HEDGES.match(tail) or (not marked and _HEDGES.search(" ".join(tail.split()[:4])))
    start = max((word.end() for word in _NEW_CLAUSE.finditer(lead)), default=0)
    return bool(hedged or DISMISSES.match(tail) or _OFFERS.search(lead[start:]))


def supposes(lead: str) -> bool:
    return bool(_SUPPOSES.search(re.split(r"\b(?:so|but|therefore)\b", lead)[-1]))


def beside(between: str) -> bool:
    """Whether two moves with this text between them are items of one list."""
    return len(between) < NEARBY and bool(_BESIDE.fullmatch(plain(between)))


def taken_back(after: str) -> bool:
    return bool(_TAKEN_BACK.search(plain(after)))
