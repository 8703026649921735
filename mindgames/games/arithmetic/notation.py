"""Markdown, LaTeX and Unicode, reduced to plain lower-case arithmetic.

Every pattern here and in `reading` is bounded or possessive, so that any reply is read in linear time.
"""

import re

_SYMBOLS = str.maketrans(
    dict.fromkeys("\u2212\u2013\u2010\u2011\uff0d", "-")
    | dict.fromkeys("\u00d7\u00b7\u22c5\u2217\u00f7\u221a\u00b1\u00b2\u00b3\u00bd\u00bc\u00be", "^")
    | dict.fromkeys("\u2248\u2260\u2264\u2265", "<")
    | dict.fromkeys("\u2009\u202f\u00a0\u2007", "\u2009")
    | dict.fromkeys("\u2192\u21d2\u27f9\uff1d", "=")
    | dict.fromkeys("\u200b\ufeff", "")
    | {"\u2245": "≡", "\u2014": ", ", "\u2019": "'", "\uff0b": "+", "\uff1a": ":", "\u3002": ". ", "\r": "\n"}
)
_COMMANDS = (
    dict.fromkeys(["times", "cdot", "div", "frac", "dfrac", "tfrac", "sqrt", "pm", "ast", "pi", "dots", "ldots"], "^")
    | dict.fromkeys(["approx", "ne", "neq", "le", "leq", "ge", "geq", "lt", "gt", "not"], "<")
    | dict.fromkeys(["rightarrow", "implies", "to"], "=")
    | dict.fromkeys(["equiv", "cong"], "≡")
    | dict.fromkeys(["mod", "bmod"], " mod ")
    | {"therefore": " so ", "lor": " or ", "%": "%", "\\": "\n"}
)
_OTHER_DIGIT = re.compile(r"[^\D0-9]")
_GROUPED = re.compile(r"(?<![\d.])(?<!\d,)[1-9]\d{0,2}+(?:(?:[,_'\u2009]|\{,\}|,?\\[,!; ])\d{3})++(?!,?\d)")
_NOT_DIGIT = re.compile(r"\D")
_PMOD = re.compile(r"\\pmod ?\{? ?(\d++|m\b)")
_COMMAND = re.compile(r"\\(?:(?:begin|end|color|textcolor)\{[a-z*]++\}|([a-z]++|.))")
# Asterisks multiply when they touch an operand on both sides or on neither. Otherwise they are emphasis.
_PRODUCT = re.compile(r"(?<=[\d)])\*{1,2}(?=-?\d|\((?!mod))|(?<=[\d)] )\*{1,2}(?!\S)")
_WRAPPING = re.compile(r"```[a-z]*+|</?[a-z]{1,10}>|</[a-z]{0,10}\Z|<\|\w{1,20}\|>|[*_`$#{}&\"\u201c\u201d]++")
_STRUCK_OUT = re.compile(r"~~[^~]{1,80}+~~")
_SIGN_WORD = re.compile(r"(?:^|(?<=\bis )|(?<=[:=] ))(?:negative|minus) (?=\d)")
_SPACES = re.compile(r"[^\S\n]++")
_LINE_BREAKS = re.compile(r" ?\n\s*+")


def plain(text: str) -> str:
    """The text with single spaces and line breaks. `^` stands for a product, and any operator with no ASCII sign."""
    text = _OTHER_DIGIT.sub(lambda digit: str(int(digit[0])), text.lower().translate(_SYMBOLS))
    text = _GROUPED.sub(lambda number: _NOT_DIGIT.sub("", number[0]), text)
    text = _PMOD.sub(r" (mod \1)", text)
    text = _COMMAND.sub(lambda command: _COMMANDS.get(command[1], " "), text)
    text = _WRAPPING.sub(" ", _PRODUCT.sub("^", _STRUCK_OUT.sub(" ", text)))
    return _SIGN_WORD.sub("-", _LINE_BREAKS.sub("\n", _SPACES.sub(" ", text)).strip())
