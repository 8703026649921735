"""A table's cell: text for a reader, which remembers its value for a spreadsheet."""

from typing import Self

from mindgames.evaluation.stats import Interval

Value = Interval | float | str


class Cell(str):
    value: Value

    def __new__(cls, text: str, value: Value) -> Self:
        cell = super().__new__(cls, text)
        cell.value = value
        return cell


def shown(value: Interval | float, spec: str) -> Cell:
    return Cell(format(value, spec), value)
