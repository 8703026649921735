"""Which rows of a file are for training, which for validation, and which are held out."""

from collections import defaultdict
from functools import lru_cache

from mindgames.core import InputError
from mindgames.core.episode import question_id
from mindgames.core.errors import validate
from mindgames.core.splits import Part, Split, divided
from mindgames.games.qa.bank import Bank, Row, bank_of
from mindgames.games.qa.options import QAOptions


def row_key(row: Row) -> str:
    """A row's question and choices, in a form that ignores their case and the order of the choices."""
    asked = row.question.rsplit("\n", len(row.choices))[0]
    return " ".join([asked.casefold(), *sorted(choice.casefold() for choice in row.choices)])


class RowSplit(Split):
    def __init__(self, bank: Bank, tests: tuple[Bank, ...]) -> None:
        own = set(in_order := _questions(bank))
        # A test set with all of the questions is the file itself, and gets only a share of them.
        others = [asked for test in tests if not own <= (asked := set(_questions(test)))]
        tested = own & set[str]().union(*others)
        parts = divided(own - tested, () if tests and len(others) == len(tests) else None)
        super().__init__(parts | dict.fromkeys(tested, Part.HELD_OUT), in_order)
        self.rows: dict[Part, list[int]] = defaultdict(list)
        for index, question in enumerate(in_order):
            self.rows[self.parts[question]].append(index)


_row_split = lru_cache(maxsize=64)(RowSplit)


def split_of(options: QAOptions) -> RowSplit:
    tests = tuple(bank_of(validate(QAOptions, each, "test_sets")) for each in options.test_sets or ())
    split = _row_split(bank_of(options), tests)
    if not split.rows[Part.TRAINING]:
        raise InputError(f"every question of {options.file} is in a test set, so none is left to train on")
    return split


def _questions(bank: Bank) -> list[str]:
    return [question_id(row_key(row)) for row in bank.rows]
