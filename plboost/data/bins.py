"""One byte for each value of a feature. Bin 0 is missing; values take bins 1 to `count`."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from plboost.data.ordered import Domain, Threshold, store
from plboost.data.schema import unnamed
from plboost.runtime.arrays import Array, Bytes

MAX_BINS = 255
MISSING_BIN = 0

# Writes the bins of rows start:start + len(out). It does not call Polars, so any thread may run it.
Binner = Callable[[int, Bytes], None]

_GRID_PAYS_FROM_ROWS = 4096


@dataclass(frozen=True)
class OrderedBins:
    """Bin b holds the values above edges[b - 2] and up to edges[b - 1]."""

    edges: tuple[Threshold, ...]
    _searches: dict[tuple[Domain, bool], Callable[[Array, Bytes], None]] = field(
        default_factory=dict, init=False, repr=False, compare=False
    )

    def __reduce__(self) -> tuple[Any, ...]:
        return OrderedBins, (self.edges,)

    @property
    def count(self) -> int:
        return len(self.edges) + 1

    def binner(self, column: pl.Series, *, compiled: bool = True) -> Binner:
        domain, values, missing = store(column)
        key = domain, compiled and len(values) >= _GRID_PAYS_FROM_ROWS
        search = self._searches.get(key) or self._searches.setdefault(key, self._search(*key))

        def write(start: int, out: Bytes) -> None:
            rows = slice(start, start + len(out))
            search(values[rows], out)
            if missing is not None:
                out *= ~missing[rows]

        return write

    def _search(self, domain: Domain, by_grid: bool) -> Callable[[Array, Bytes], None]:
        edges = domain.floor(self.edges)
        first_bin = self.count - len(edges)
        if by_grid:
            from plboost.data.bin_search import BinSearch  # loads Numba

            return BinSearch(edges, first_bin)

        def search(values: Array, out: Bytes) -> None:
            out[:] = (edges.searchsorted(values) + first_bin) * (values == values)

        return search


@dataclass(frozen=True)
class CategoryBins:
    """categories[i] is in bins[i]. Any other text is missing."""

    categories: tuple[str, ...]
    bins: tuple[int, ...]

    def __reduce__(self) -> tuple[Any, ...]:
        return CategoryBins, (self.categories, self.bins)

    @cached_property
    def count(self) -> int:
        return max(self.bins, default=0)

    @cached_property
    def enum(self) -> pl.Enum:
        return pl.Enum(pl.Series(self.categories, dtype=pl.String))

    @cached_property
    def _bin_of_code(self) -> Array:
        return np.array([*self.bins, MISSING_BIN], np.min_scalar_type(self.count))

    def of(self, column: pl.Series, by_position: Array | None = None) -> Array:
        """The bin of each value of a String, Categorical or Enum column.

        `by_position` replaces the bins: an entry for each category, then one for missing.
        """
        column, table = unnamed(column), self._bin_of_code if by_position is None else by_position
        if column.dtype not in (pl.String, self.enum) and len(column) >= _GRID_PAYS_FROM_ROWS:
            # Look each category up once. Its code means something only in this column.
            codes = column.to_physical()
            names = column.dtype.categories  # type: ignore[attr-defined]
            if (highest := codes.max()) is not None and int(highest) < len(column):  # type: ignore[arg-type]
                names = names if isinstance(names, pl.Series) else names.to_series()
                return _look_up(np.concatenate([self.of(names, table), table[-1:]]), codes)
        return _look_up(table, column.cast(self.enum, strict=False).to_physical())

    def binner(self, column: pl.Series, *, compiled: bool = True) -> Binner:
        bins = self.of(column)
        return lambda start, out: np.copyto(out, bins[start : start + len(out)])


def _look_up(table: Array, codes: pl.Series) -> Array:
    """Nulls take the last entry."""
    if codes.has_nulls():
        codes = codes.cast(pl.UInt32).fill_null(len(table) - 1)
    return table.take(codes.to_numpy(), axis=0)


Bins = OrderedBins | CategoryBins
