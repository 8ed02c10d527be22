"""Polars holds a fixed number of rows at a time, which is too many when each has thousands of values."""

from collections.abc import Iterable

import polars as pl

_MOST_CELLS = 1 << 23
_ORDINARY_ROWS = 1 << 15


def rows_at_a_time(dtypes: Iterable[pl.DataType]) -> int | None:
    """How many rows of these columns a batch or a row group should have. None if Polars' own choice will do."""
    rows = max(1, _MOST_CELLS // max(1, sum(map(_cells, dtypes))))
    return rows if rows < _ORDINARY_ROWS else None


def _cells(dtype: object) -> int:
    if isinstance(dtype, pl.Struct):
        return sum(_cells(field.dtype) for field in dtype.fields)
    return dtype.size * _cells(dtype.inner) if isinstance(dtype, pl.Array) else 1
