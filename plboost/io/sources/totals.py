"""Tell a spreadsheet's row of totals, at the top or the foot of a file, by its being the sum of the others."""

import re

import numpy as np
import polars as pl
from numpy.typing import NDArray

_LABEL = re.compile(
    r"\W*((grand|overall) )?(total[es]?|totaal|sum(me)?|gesamt\w*|all|итого|合计|合計)\b", re.IGNORECASE
)
# Without a label, this many terms of one sign make a sum too unlikely to be chance.
_TERMS_ALONE, _TERMS_IN_COMPANY = 10, 3


class Sums:
    """Of one file's columns of numbers."""

    def __init__(self) -> None:
        self._rows = 0
        self._sums: NDArray[np.float64] | float = 0.0
        #: The first and the last row: its numbers, and all its cells.
        self._ends: dict[bool, tuple[NDArray[np.float64], pl.DataFrame]] = {}

    def add(self, numbers: NDArray[np.float64], batch: pl.DataFrame) -> None:
        """`numbers` has a row for each column, with NaN for what is no number."""
        known = np.where(np.isfinite(numbers), numbers, 0)
        with np.errstate(over="ignore", invalid="ignore"):
            self._sums = self._sums + np.array([known.sum(1), abs(known).sum(1), np.count_nonzero(known, 1)])
        self._ends.setdefault(False, (known[:, 0].copy(), batch.head(1)))
        self._ends[True] = known[:, -1].copy(), batch.tail(1)
        self._rows += len(batch)

    def totals_row(self) -> int | None:
        for is_last, (numbers, row) in reversed(self._ends.items()):
            total, size, terms = np.asarray(self._sums) - [numbers, abs(numbers), numbers != 0]
            filled = numbers != 0
            if any(_LABEL.match(cell) for cell in row.row(0) if cell):
                # The terms may be rounded as shown, and other columns may hold averages.
                found = (filled & (terms >= 2) & np.isclose(numbers, total, 1e-3, 0)).any()
            else:
                summed = terms[filled & np.isclose(numbers, total, 1e-6, 0) & np.isclose(abs(total), size)]
                is_telling = (summed >= _TERMS_ALONE).any() or (summed >= _TERMS_IN_COMPANY).sum() > 1
                found = is_telling and 2 * len(summed) > filled.sum()
            if found:
                return (self._rows - 1) * is_last
        return None
