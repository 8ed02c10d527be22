"""Tell a spreadsheet's row of totals, at the top or the foot of a file, by its being the sum of the others."""

import re

import numpy as np
import polars as pl
from numpy.typing import NDArray

_LABEL = re.compile(
    r"\W*((grand|overall) )?(total[es]?|totaal|sum(me)?|gesamt\w*|all|итого|合计|合計)\b", re.IGNORECASE
)
#: This many terms make a sum too unlikely to be chance.
_MANY_TERMS = 10
#: Fewer do only if they are not small whole numbers, which often add up by chance.
_FEW_TERMS, _SMALL = 3, 1000


class Sums:
    """Of one file's columns of numbers."""

    def __init__(self, first_row: int) -> None:
        self._next_row = first_row
        self._sums: NDArray[np.float64] | float = 0.0
        #: The first and the last row with a number: its place, its numbers, and whether it is labelled "Total".
        self._ends: dict[str, tuple[int, NDArray[np.float64], bool]] = {}

    def add(self, numbers: NDArray[np.float64], cells: pl.DataFrame) -> None:
        """`numbers` has a row for each column, with NaN for what is no number."""
        is_number = np.isfinite(numbers)
        known = np.where(is_number, numbers, 0)
        with np.errstate(over="ignore", invalid="ignore"):
            self._sums = self._sums + np.array([known.sum(1), abs(known).sum(1), np.count_nonzero(known, 1)])
        rows = np.flatnonzero(is_number.any(0))
        for end, row in zip(("first", "last"), [*rows[:1], *rows[-1:]], strict=False):
            if end == "last" or end not in self._ends:
                has_label = any(_LABEL.match(cell) for cell in cells.row(int(row)) if cell)
                self._ends[end] = self._next_row + int(row), known[:, row].copy(), has_label
        self._next_row += len(cells)

    def totals_rows(self) -> range:
        """The row of totals, if there is one, and any notes below one at the foot."""
        for end, (row, numbers, has_label) in reversed(self._ends.items()):
            filled = numbers != 0
            with np.errstate(over="ignore", invalid="ignore"):
                total, size, terms = np.asarray(self._sums) - [numbers, abs(numbers), filled]
                # Under a label the terms may be rounded as shown, and other columns may hold averages.
                is_sum = (
                    filled
                    & (terms >= 2)
                    & (abs(numbers - total) < (1e-3 if has_label else 1e-6) * abs(total))
                )
                is_sum &= has_label | (
                    size - abs(total) <= 1e-5 * size
                )  # Mixed signs can add up to anything.
            are_most, is_long = 2 * is_sum.sum() > filled.sum(), (is_sum & (terms >= _MANY_TERMS)).any()
            is_telling = is_sum & (terms >= _FEW_TERMS) & ((abs(numbers) >= _SMALL) | (numbers % 1 != 0))
            if (are_most or is_long) if has_label else (are_most and (is_long or is_telling.sum() > 1)):
                return range(row, self._next_row if end == "last" else row + 1)
        return range(0)
