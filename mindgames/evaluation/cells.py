"""A table's cell: text for a reader, which remembers its value for a spreadsheet."""

from typing import Self

from mindgames.evaluation.stats import Interval

Value = Interval | float | str


class Shown(str):
    value: Value

    def __new__(cls, text: str, value: Value) -> Self:
        cell = super().__new__(cls, text)
        cell.value = value
        return cell


def shown(value: Interval | float, spec: str) -> Shown:
    return Shown(format(value, spec), value)
