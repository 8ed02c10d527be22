"""One byte for each value of a feature. Bin 0 is missing; values take bins 1 to `count`."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from plboost.data.chunks import Chunks
from plboost.data.ordered import Domain, Threshold, as_plain_numbers, domain_of
from plboost.data.schema import unnamed
from plboost.runtime.arrays import Array, Bytes, Ints

if TYPE_CHECKING:
    from plboost.data.text_search import TextSearch

MAX_BINS = 255
MISSING_BIN = 0

# Writes the bins of rows start:start + len(out). It does not call Polars, so any thread may run it.
Binner = Callable[[int, Array], None]

_KERNELS_PAY_FROM_ROWS = 4096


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
        domain, chunks = domain_of(column.dtype), Chunks(as_plain_numbers(column))
        key = domain, compiled and len(column) >= _KERNELS_PAY_FROM_ROWS
        search = self._searches.get(key) or self._searches.setdefault(key, self._search(*key))

        def write(start: int, out: Bytes) -> None:
            for chunk, bins in chunks.filling(start, out):
                search(domain.stored(chunk.values), bins)
                if chunk.validity is not None:
                    bins *= chunk.present()

        return write

    def _search(self, domain: Domain, compiled: bool) -> Callable[[Array, Bytes], None]:
        edges = domain.floor(self.edges)
        first_bin = self.count - len(edges)
        if compiled:
            from plboost.data.bin_search import bin_search  # loads Numba

            return bin_search(edges, first_bin)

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

    @cached_property
    def _search(self) -> "TextSearch":
        from plboost.data.text_search import TextSearch  # loads Numba

        return TextSearch(self.categories)

    def of(self, column: pl.Series, by_position: Array | None = None) -> Array:
        """The bin of each value of a String, Categorical or Enum column.

        `by_position` replaces the bins: an entry for each category, then one for missing.
        """
        table = self._bin_of_code if by_position is None else by_position
        self.binner(column, by_position=table)(0, bins := np.empty(len(column), table.dtype))
        return bins

    def binner(self, column: pl.Series, *, compiled: bool = True, by_position: Array | None = None) -> Binner:
        column, table = unnamed(column), self._bin_of_code if by_position is None else by_position
        is_long = bool(self.categories) and len(column) >= _KERNELS_PAY_FROM_ROWS
        if column.dtype == pl.String and is_long:
            return partial(_write_texts, Chunks(column), self._search, table)
        if column.dtype != self.enum:
            if is_long and (column.to_physical().max() or 0) < len(column):  # type: ignore[operator]
                # Look each category up once. Its code means something only in this column.
                names = column.dtype.categories  # type: ignore[attr-defined]
                names = names if isinstance(names, pl.Series) else names.to_series()
                table = np.append(self.of(names, table), table[-1:])
            elif is_long:
                return self.binner(column.cast(pl.String), by_position=table)
            else:
                column = column.cast(self.enum, strict=False)
        return partial(_write_codes, Chunks(column.to_physical()), table)


def _write_texts(chunks: Chunks, search: "TextSearch", table: Array, start: int, out: Array) -> None:
    for chunk, bins in chunks.filling(start, out):
        search(chunk, positions := np.empty(len(bins), np.int64))
        _take(table, positions, bins)


def _write_codes(chunks: Chunks, table: Array, start: int, out: Array) -> None:
    """Nulls take the last entry."""
    for chunk, bins in chunks.filling(start, out):
        codes = chunk.values.astype(np.int64)
        if chunk.validity is not None:
            codes[chunk.present() == 0] = len(table) - 1
        _take(table, codes, bins)


def _take(table: Array, positions: Ints, out: Array) -> None:
    table.astype(out.dtype, copy=False).take(positions, out=out, mode="clip")  # any other mode copies


Bins = OrderedBins | CategoryBins
