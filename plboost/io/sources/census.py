"""One pass over all cells of CSV files, for what a sample cannot settle."""

from collections.abc import Iterable, Mapping
from itertools import combinations, pairwise
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from plboost.io.sources import cells
from plboost.io.sources.cells import Spelling
from plboost.io.sources.looks import Looks, distinct, stacked
from plboost.io.sources.totals import Sums
from plboost.runtime.arrays import Ints

_CELLS_WEIGHED_FIRST = 10_000


class NumberCensus:
    """Which columns are whole, whether the decimal mark is a comma, and which rows are totals.

    All columns of a source share one mark, so 0.5 anywhere shows what 1.200 means.
    """

    def __init__(self, names: list[str], decimal_comma: bool | None, comma_separated: bool) -> None:
        self._names, self._comma_separated = names, comma_separated
        self._marks = [False, True] if decimal_comma is None else [decimal_comma]
        self._fractional = {mark: np.zeros(len(names), bool) for mark in self._marks}
        self._rows = 0
        self._sums: dict[bool, dict[int, Sums]] = {mark: {} for mark in self._marks}
        #: For a column, a cell that is another number with the other mark.
        self._doubts: dict[str, str] = {}

    def add(self, batch: pl.DataFrame, files: Ints) -> None:
        if not self._names:
            return
        # The wrong mark is slow to read with, and the first rows usually rule it out.
        first = [batch.head(_CELLS_WEIGHED_FIRST // len(self._names) + 1)] * (len(self._marks) > 1)
        for rows in (*first, batch):
            text = stacked(rows, self._names)
            read = {mark: Spelling(pl.Float64(), mark).parse(text) for mark in self._marks}
            if len(read) > 1:
                self._weigh_marks(text, read[False], read[True])
        cuts = [0, *(np.flatnonzero(np.diff(files)) + 1).tolist(), len(batch)]
        for mark in self._marks:
            numbers = self._by_column(read[mark])
            if not self._fractional[mark].all():
                is_float = text.str.contains(f"[{'.,'[mark]}a-zA-Z]") | (read[mark].abs() >= 2.0**63)
                self._fractional[mark] |= self._by_column(read[mark].is_not_null() & is_float).any(axis=1)
            for start, stop in pairwise(cuts):
                sums = self._sums[mark].setdefault(int(files[start]), Sums(self._rows + start))
                sums.add(numbers[:, start:stop], batch.slice(start, stop - start))
        self._rows += len(batch)

    def _by_column(self, values: pl.Series) -> NDArray[Any]:
        return values.to_numpy().reshape(len(self._names), -1)

    def _weigh_marks(self, text: pl.Series, point: pl.Series, comma: pl.Series) -> None:
        if self._comma_separated:  # There a point is a decimal mark, and a comma is one only on request.
            comma = comma.set(text.str.contains(r"^[^,]*\.[^,]*$"), None)
        if point.count() > comma.count():
            self._marks = [False]
        elif point.count() < comma.count() and not self._comma_separated:
            self._marks = [True]
        differs = self._by_column((point != comma).fill_null(False))
        for at in np.flatnonzero(differs.any(axis=1)):
            self._doubts.setdefault(self._names[at], text[int(at * differs.shape[1] + differs[at].argmax())])

    def spellings(self) -> dict[str, Spelling]:
        mark, doubts = self._marks[0], self._doubts if len(self._marks) > 1 else {}
        return {
            name: Spelling(pl.Float64() if fractional else pl.Int64(), mark, doubt=doubts.get(name))
            for name, fractional in zip(self._names, self._fractional[mark], strict=True)
        }

    def totals_rows(self) -> dict[int, range]:
        """For each file that has such rows, their numbers among all the rows."""
        return {
            file: rows for file, sums in self._sums[self._marks[0]].items() if (rows := sums.totals_rows())
        }


class DateCensus:
    """Which columns have times of day, and whether their days or their months come first."""

    def __init__(self, columns: Mapping[str, Looks], date_format: str | None) -> None:
        self._dtypes = {name: each.dtype for name, each in columns.items()}
        self._layouts = {
            name: [date_format]
            if date_format is not None and date_format in each.layouts
            else [layout for layout in each.layouts if layout != cells.ISO] or [cells.ISO]
            for name, each in columns.items()
        }
        self._days: dict[str, set[str]] = {name: set() for name in columns if len(self._layouts[name]) > 1}

    def add(self, batch: pl.DataFrame) -> None:
        if dates := [name for name, dtype in self._dtypes.items() if dtype == pl.Date]:
            timed = stacked(batch, dates).str.contains(cells.TIME_OF_DAY).fill_null(False).to_numpy()
            for at in np.flatnonzero(timed.reshape(len(dates), -1).any(axis=1)):
                self._dtypes[dates[at]] = pl.Datetime("us")
        if self._days:
            text = stacked(batch, list(self._days)).str.replace(cells.TIME_OF_DAY, "")
            for days, more in zip(self._days.values(), distinct(text, len(self._days)), strict=True):
                days.update(more)

    def spellings(self) -> dict[str, Spelling]:
        spellings = {}
        for name, dtype in self._dtypes.items():
            layout, doubt = _best_layout(self._layouts[name], self._days.get(name, ()))
            dtype = pl.Datetime("us") if dtype == pl.Date and cells.has_time(layout) else dtype
            spellings[name] = Spelling(dtype, layout=layout, doubt=doubt)
        return spellings


def _best_layout(layouts: list[str], days: Iterable[str]) -> tuple[str, str | None]:
    """The layout that fits most days, and a day that another, which fits as many, reads differently."""
    if len(layouts) == 1:
        return layouts[0], None
    text = pl.Series(sorted(days), dtype=pl.String)
    read = {layout: cells.by_layout(text, layout, pl.Date()) for layout in layouts}
    most = max(dates.count() for dates in read.values())
    best = [layout for layout in layouts if read[layout].count() == most]
    doubts = (day for one, other in combinations(best, 2) for day in text.filter(read[one] != read[other]))
    return best[0], next(doubts, None)
