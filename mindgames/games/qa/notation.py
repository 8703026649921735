"""One spelling for what LaTeX, Unicode and plain text spell in several ways."""

import re

from mindgames.games.qa.reading import undelimited
from mindgames.games.qa.units import TEXT

_SIGNS = str.maketrans(
    {"−": "-", "–": "-", "’": "'", "μ": "µ", "℃": "°C", "℉": "°F", "~": " ", "％": "%"}
    | {sign: f"\\frac{{{top}}}{{{bottom}}}" for sign, top, bottom in zip("½⅓⅔¼¾", "11213", "23344", strict=True)}
    | {sign: f"_{digit}" for digit, sign in enumerate("₀₁₂₃₄₅₆₇₈₉")}
    | {"×": r"\times ", "·": r"\cdot ", "π": r"\pi ", "∞": r"\infty ", "√": r"\sqrt ", "±": r"\pm ", "∪": r"\cup "}
    | {"≤": r"\le ", "≥": r"\ge ", "≠": r"\ne ", "≈": r"\approx ", "∈": r"\in "}
)
_RAISED = str.maketrans("⁰¹²³⁴⁵⁶⁷⁸⁹⁻⁺", "0123456789-+")
_REWRITES = [
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        (r"(?<=[0-9])(?:,\\! ?| ?\{,\} ?)(?=[0-9]{3}(?![0-9]))", ""),
        (r"(?<!\\)\\! *|\\(?:left|right|displaystyle|[bB]igg?[lr]?|rm)(?![a-zA-Z])|(?<!\\)\\[()]", ""),
        (r"(?<!\\)\\(?:[,;: ]|q?quad|thinspace)|\s", " "),
        (r"\\(?:text(?:bf|it|rm|normal)?|math(?:bf|it|rm)|mbox|ce) ?\{((?:[^{}]|\{[^{}]*+\})*+)\}", rf"{TEXT}\1"),
        (rf"\\[dt]?frac\{{({TEXT}[^{{}}]*+)\}}\{{{TEXT}([^{{}}]*+)\}}", r"\1/\2"),
        (r"\\[dt]frac", r"\\frac"),
        (r"\^ ?\\circ\b|\^ ?\{ ?\\circ ?\}|\\(?:text)?degree\b", "°"),
        (r"\\%", "%"),
        (r"\{:\}", ":"),
        (r"\\varnothing|∅", r"\\emptyset"),
        (r"\\euro\b", "€"),
        (r"\\pounds\b", "£"),
        (r"\\Omega$", "Ω"),
        (rf"\\mu *+({TEXT}|(?=[mgsL]$))|({TEXT})\\mu *+", r"\1\2µ"),
        (r" +", " "),
        (r"(?<=[0-9])\{[,.]\}(?=[0-9])", "."),
        (rf"(?<=[0-9])(?:{TEXT}?(?:st|nd|rd|th)\b|\^\{{{TEXT}?(?:st|nd|rd|th)\}})", ""),
        (r"(?<=[0-9]) ?[x*] ?(?=10(?:\^|\*\*))", r" \\times "),
        (r"\*\* ?(-?[0-9]++)|\^ ?(-[0-9]++|[0-9]{2,}+)|\^\((-?[0-9]++)\)", r"^{\1\2\3}"),
        (r"(?<![\\a-zA-Z])(pi|sin|cos|tan|ln|log|exp)(?![a-zA-Z])", r"\\\1"),
        (r"(\\(?:sin|cos|tan)) ?(?:\(([0-9.]++)°\)|([0-9.]++)°)", r"\1(\2\3\\pi/180)"),
        (r"<=|\\leq(?:slant)?", r"\\le "),
        (r">=|\\geq(?:slant)?", r"\\ge "),
        (r"^\\\{ ?[a-z](?: ?\\in ?\\mathbb\{R\})? ?(?:\||:|\\mid)(.*)\\\}$", r"\1"),
        (r"^ ?\\approx|(?<!\.)\. ?$", ""),
    )
]
_IN_THREES = re.compile(r"(?<![0-9.^_a-z])[1-9][0-9]{0,2}(?: [0-9]{3})++(?![0-9])|\.[0-9]{3}(?: [0-9]{1,3}\b)++")
_WITH_COMMAS = re.compile(r"(?<![0-9.,])[1-9][0-9]{0,2}(?:,[0-9]{3})++(?![0-9,])")


def plain(text: str) -> str:
    """The text in one spelling. A `$` that is left is a currency, and `TEXT` marks what was set as words."""
    text = undelimited(text.strip().replace(TEXT, "").removesuffix("."))
    if len(re.findall(r"(?<!\\)\$", text)) % 2 == 0:
        text = re.sub(r"(?<!\\)\$", "", text)
    text = re.sub("[⁰¹²³⁴⁵⁶⁷⁸⁹⁻⁺]+", lambda raised: f"^{{{raised[0].translate(_RAISED)}}}", text)
    text = text.replace("\\$", "$").translate(_SIGNS)
    for pattern, replacement in _REWRITES:
        text = pattern.sub(replacement, text)
    return _IN_THREES.sub(lambda number: number[0].replace(" ", ""), text).strip()


def without_commas(text: str) -> str:
    """The text without commas between thousands. In brackets they part a pair, as in (100,200)."""
    if re.search(r"[(\[] *+[-0-9]|\\\{", text):
        return text
    return _WITH_COMMAS.sub(lambda number: number[0].replace(",", ""), text)
