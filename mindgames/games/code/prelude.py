"""The parts of Python that Monty 1.7 lacks, in Python that it has. This source runs in the sandbox, before a program.

`rewrite.py` points a program at the names in `HELPERS`, and those in `BUILTINS` take the place of Monty's own.
"""

import collections
import itertools
import re
from typing import Any

caught: set[str] = set()  # the errors of the current test, whether or not the program handled them


def note(error: BaseException) -> str:
    caught.add(text := f"{type(error).__name__}: {error}"[:200])
    return text


def each(items: Any) -> Any:
    """Monty's sets keep the order of insertion, which would pass `list(set(x))` for a list without its repeats."""
    if not isinstance(items, (set, frozenset)):
        return items
    slots = 8 if len(items) < 5 else 32 if len(items) < 19 else 128  # as in CPython, where an int is its own hash
    backwards = list(items)[::-1]
    return sorted(backwards, key=lambda item: item % slots if isinstance(item, int) else 0)


def generator(items_of: Any, source: Any) -> Any:
    return itertools.chain.from_iterable(map(items_of, source))


def keep(yielded: list[Any], items: Any) -> None:
    yielded += [(item, repr(item)) for item in each(items)]


def hand_out(yielded: list[Any]) -> Any:
    if any(repr(item) != as_it_was for item, as_it_was in yielded):
        note(RuntimeError("Monty cannot pause at `yield`, and a value was changed after it was yielded"))
    return iter([item for item, _ in yielded])


def delete(owner: Any, key: Any) -> None:
    if isinstance(key, slice):
        gone = range(len(owner))[key]
        owner[:] = [item for place, item in enumerate(owner) if place not in gone]
    elif isinstance(owner, collections.deque):
        items = list(owner)
        items.pop(key)
        owner.clear()
        owner.extend(items)
    elif key in owner or not isinstance(owner, collections.Counter):
        owner.pop(key)


def attribute(owner: Any, name: str, call: Any) -> Any:
    """`owner.name` as a value. Monty can call a built-in method only on the spot, which `call(owner, ...)` does."""
    kind = type(owner).__name__
    if added := ADDED.get(owner.__name__ if kind == "type" else kind, {}).get(name):
        if kind == "module":
            return added
        call = added
    else:
        try:
            return getattr(owner, name)
        except AttributeError:
            pass
    if kind == "type" and owner.__name__ not in MODULES and name not in ("fromkeys", "maketrans", "from_bytes"):
        return lambda first, *rest, **named: call(_of_type(owner, first), *rest, **named)
    return lambda *arguments, **named: call(owner, *arguments, **named)


def module(name: str) -> Any:
    return type(name, (), MODULES[name])


def _of_type(kind: type, value: Any) -> Any:
    if not isinstance(value, kind):
        raise TypeError(f"a method of '{kind.__name__}' does not apply to a '{type(value).__name__}'")
    return value


def _zip(*sources: Any, strict: bool = False) -> Any:
    return iter(zip(*sources, strict=strict)) if strict or not sources else map(lambda *items: items, *sources)


def _hasattr(owner: Any, name: str) -> bool:
    try:
        getattr(owner, name)
    except AttributeError as error:
        note(error)  # Python may have it
        return False
    return True


def _maketrans(_: Any, old: Any, new: str | None = None, dropped: str = "") -> dict[int, Any]:
    if new is None:
        return {ord(key) if isinstance(key, str) else key: value for key, value in old.items()}
    return dict(zip(map(ord, old), map(ord, new), strict=True)) | dict.fromkeys(map(ord, dropped))


def _translate(text: str, table: Any) -> str:
    def translated(character: str) -> str:
        try:
            new = table[ord(character)]
        except LookupError:
            return character
        return chr(new) if isinstance(new, int) else "" if new is None else new

    return "".join([translated(character) for character in text])


def _extend(owner: list[Any], items: Any) -> None:
    """An item may depend on those added before it."""
    for item in owner[:] if items is owner else each(items):
        owner.append(item)


def _pop(owner: set[Any]) -> Any:
    owner.remove(first := each(owner)[0] if owner else None)
    return first


def _with_many(operation: Any) -> Any:
    def method(owner: set[Any], *others: Any) -> set[Any]:
        owner = owner.copy()
        for other in others:
            owner = operation(owner, set(other))
        return owner

    return method


def _expand(match: Any, template: str) -> str:
    def meaning(piece: str) -> str:
        if group := re.fullmatch(r"\\(?:g<(\w+)>|([0-9]+))", piece):
            name = group[1] or group[2]
            return match.group(int(name) if name.isdigit() else name) or ""
        return {"\\n": "\n", "\\t": "\t", "\\r": "\r", "\\\\": "\\"}.get(piece, piece)

    return "".join([meaning(piece) for piece in re.findall(r"(?s)\\g<\w+>|\\[0-9]{1,2}|\\.|.", template)])


def _subn(pattern: Any, repl: Any, string: str, count: int = 0, flags: int = 0) -> tuple[str, int]:
    matches = list(re.finditer(pattern, string, flags) if flags else re.finditer(pattern, string))[: count or None]
    pieces, end = [], 0
    for match in matches:
        pieces += [string[end : match.start()], _expand(match, repl) if isinstance(repl, str) else repl(match)]
        end = match.end()
    return "".join([piece for piece in pieces if piece is not None]) + string[end:], len(matches)


def _heappop(heap: list[Any]) -> Any:
    heap.sort()  # a sorted list is a heap
    return heap.pop(0)


def _heappush(heap: list[Any], item: Any) -> None:
    heap.append(item)
    heap.sort()


_SUBSTITUTION = {"sub": lambda *arguments, **named: _subn(*arguments, **named)[0], "subn": _subn}
_SETS = {
    "union": _with_many(lambda a, b: a | b),
    "intersection": _with_many(lambda a, b: a & b),
    "difference": _with_many(lambda a, b: a - b),
}
_LOWER, _DIGITS = "abcdefghijklmnopqrstuvwxyz", "0123456789"

ADDED: dict[str, dict[str, Any]] = {  # by the name of the owner's type
    "str": {"translate": _translate, "maketrans": _maketrans},
    "list": {"extend": _extend},
    "set": _SETS | {"pop": _pop},
    "Pattern": _SUBSTITUTION,
    "Match": {"expand": _expand},
    "module": _SUBSTITUTION | {"OrderedDict": dict, "setrecursionlimit": lambda limit: None},
}
MODULES: dict[str, dict[str, Any]] = {
    "string": {
        "ascii_lowercase": _LOWER,
        "ascii_uppercase": _LOWER.upper(),
        "ascii_letters": _LOWER + _LOWER.upper(),
        "digits": _DIGITS,
        "punctuation": "!\"#$%&'()*+,-./:;<=>?@[\\]^_`{|}~",
        "whitespace": " \t\n\r\x0b\x0c",
    },
    "operator": {
        "add": lambda a, b: a + b,
        "sub": lambda a, b: a - b,
        "mul": lambda a, b: a * b,
        "neg": lambda a: -a,
        "eq": lambda a, b: a == b,
        "ne": lambda a, b: a != b,
        "lt": lambda a, b: a < b,
        "le": lambda a, b: a <= b,
        "gt": lambda a, b: a > b,
        "ge": lambda a, b: a >= b,
        "itemgetter": lambda key, *more: lambda of: tuple([of[one] for one in (key, *more)]) if more else of[key],
    },
    "heapq": {
        "heapify": lambda heap: heap.sort(),
        "heappop": _heappop,
        "heappush": _heappush,
        "nsmallest": lambda n, iterable, key=None: sorted(iterable, key=key)[: max(n, 0)],
        "nlargest": lambda n, iterable, key=None: sorted(iterable, key=key, reverse=True)[: max(n, 0)],
        "merge": lambda *sources, **order: iter(sorted(itertools.chain(*sources), **order)),
    },
}
BUILTINS: dict[str, Any] = {  # Monty's first three build whole lists
    "zip": _zip,
    "enumerate": lambda iterable, start=0: _zip(itertools.count(start), iterable),
    "reversed": lambda sequence: iter(reversed(sequence)),
    "hasattr": _hasattr,
}
HELPERS: dict[str, Any] = {  # under names that no program is likely to use
    "_caught_": caught,
    "_note_": note,
    "_each_": each,
    "_generator_": generator,
    "_keep_": keep,
    "_hand_out_": hand_out,
    "_delete_": delete,
    "_attribute_": attribute,
    "_module_": module,
    "_iter_": iter,
    "_slice_": slice,
}
