"""Which rows of a file are for training, which for validation, and which are held out."""

import threading
from collections import defaultdict

from mindgames.core import InputError
from mindgames.core.errors import validate
from mindgames.core.splits import Part, Split, divided, question_id
from mindgames.games.qa.bank import Bank, Row, bank_of
from mindgames.games.qa.options import QAOptions

_KEPT = 64
_SPLITS: dict[tuple[str, ...], "RowSplit"] = {}
_DIVIDING = threading.Lock()


def row_key(row: Row) -> str:
    """The same whatever the case, and the order of the choices."""
    asked = row.question.rsplit("\n", len(row.choices))[0]
    return " ".join([asked.casefold(), *sorted(choice.casefold() for choice in row.choices)])


class RowSplit(Split):
    def __init__(self, bank: Bank, tests: list[Bank]) -> None:
        own = set(in_order := _questions(bank))
        # A test set with all of the questions is the file itself, and gets only a share of them.
        others = [asked for test in tests if not own <= (asked := set(_questions(test)))]
        tested = own & set[str]().union(*others)
        parts = divided(own - tested, () if tests and len(others) == len(tests) else None)
        super().__init__(parts | dict.fromkeys(tested, Part.HELD_OUT), in_order)
        self.rows: dict[Part, list[int]] = defaultdict(list)
        for index, question in enumerate(in_order):
            self.rows[self.parts[question]].append(index)


def split_of(options: QAOptions) -> RowSplit:
    tests = [bank_of(validate(QAOptions, each, "test_sets")) for each in options.test_sets or ()]
    key = tuple(each.contents for each in (bank_of(options), *tests))
    split = _SPLITS.get(key) or RowSplit(bank_of(options), tests)
    with _DIVIDING:
        _SPLITS[key] = split
        if len(_SPLITS) > _KEPT:
            del _SPLITS[next(iter(_SPLITS))]
    if not split.rows[Part.TRAINING]:
        raise InputError(f"every question of {options.file} is in a test set, so none is left to train on")
    return split


def _questions(bank: Bank) -> list[str]:
    return [question_id(row_key(row)) for row in bank.rows]
