"""Numbers, dates and times as NumPy arrays, and thresholds that compare with them exactly.

A threshold is a Python int or float in the feature's canonical unit: the number itself, or nanoseconds
(since 1970 UTC, since midnight, or of a duration). Python compares the two kinds exactly.
"""

import math
import sys
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from plboost.data.schema import unnamed
from plboost.runtime.arrays import Array, Bools, read_only

Threshold = int | float

NANOSECONDS = {"ns": 1, "us": 10**3, "ms": 10**6, "day": 86_400 * 10**9}
_EXACT_IN_FLOAT = 2**53
_INT64 = np.iinfo(np.int64)
_PLAIN = {
    pl.Float32,
    pl.Float64,
    pl.Int8,
    pl.Int16,
    pl.Int32,
    pl.Int64,
    pl.UInt8,
    pl.UInt16,
    pl.UInt32,
    pl.UInt64,
}


class Domain(NamedTuple):
    """How a dtype is held in NumPy without loss: canonical value = (stored + shift) * unit."""

    storage: type[Any]
    unit: int = 1
    shift: int = 0

    def stored(self, plain: Array) -> Array:
        """From the values of `as_plain_numbers`."""
        if self.shift:
            plain = (plain ^ np.uint64(self.shift)).view(np.int64)
        stored = plain.astype(self.storage, copy=False)
        return read_only(stored) if stored.flags.writeable else stored

    def floor(self, thresholds: Sequence[Threshold]) -> Array:
        """The largest storable value at or below each threshold. Those below every value are left out."""
        if self.storage is np.int64:
            whole = (math.floor(threshold) // self.unit - self.shift for threshold in thresholds)
            return np.array([min(value, _INT64.max) for value in whole if value >= _INT64.min], np.int64)
        exact = thresholds if self.unit == 1 else [int(threshold) // self.unit for threshold in thresholds]
        wide = np.array(exact, np.float64)
        for index in np.flatnonzero(np.abs(wide) >= _EXACT_IN_FLOAT).tolist():
            if float(wide[index]) > exact[index]:
                wide[index] = np.nextafter(wide[index], -np.inf)
        with np.errstate(over="ignore"):
            narrow = wide.astype(self.storage)
            return np.where(narrow > wide, np.nextafter(narrow, self.storage(-np.inf)), narrow)


@cache
def domain_of(dtype: pl.DataType) -> Domain:
    if isinstance(dtype, pl.Datetime | pl.Duration):
        return Domain(np.int64, NANOSECONDS[dtype.time_unit])
    if dtype == pl.Date:
        return Domain(np.float64, NANOSECONDS["day"])
    if dtype in (pl.Int64, pl.Time):
        return Domain(np.int64)
    if dtype == pl.UInt64:
        return Domain(np.int64, shift=2**63)
    if dtype in (pl.Float32, pl.Float16, pl.Boolean, pl.Int8, pl.Int16, pl.UInt8, pl.UInt16):
        return Domain(np.float32)
    return Domain(np.float64)


class Stored(NamedTuple):
    """A column in its domain. Missing floats are NaN; missing integers are marked in `missing`."""

    domain: Domain
    values: Array
    missing: Bools | None

    def present(self) -> Bools:
        return ~np.isnan(self.values) if self.missing is None else ~self.missing


def as_plain_numbers(column: pl.Series) -> pl.Series:
    """In a dtype that NumPy has, which takes no copy of most columns."""
    if type(dtype := column.dtype) in _PLAIN:
        return column
    if dtype.is_temporal():
        return unnamed(column).to_physical()
    return column.cast(pl.UInt8 if dtype == pl.Boolean else pl.Float32 if dtype == pl.Float16 else pl.Float64)


def store(column: pl.Series) -> Stored:
    domain, column = domain_of(column.dtype), unnamed(as_plain_numbers(column))
    if domain.storage is not np.int64 or not column.has_nulls():
        return Stored(domain, domain.stored(column.to_numpy()), None)
    return Stored(domain, domain.stored(column.fill_null(0).to_numpy()), column.is_null().to_numpy())


def midpoints(below: Array, above: Array, domain: Domain) -> tuple[Threshold, ...]:
    """Finite thresholds t with below <= t < above, midway where a number allows it."""
    if domain.storage is np.int64 or domain.unit > 1:
        pairs = zip(below.tolist(), above.tolist(), strict=True)
        sums = [(int(low) + int(high) + 2 * domain.shift) * domain.unit for low, high in pairs]
        return tuple(
            total / 2 if total % 2 and abs(total) < _EXACT_IN_FLOAT else total // 2 for total in sums
        )
    low, high = below.astype(np.float64), above.astype(np.float64)
    with np.errstate(invalid="ignore"):
        middle = np.nan_to_num(low / 2 + high / 2, posinf=sys.float_info.max, neginf=-sys.float_info.max)
    middle = np.where((low <= middle) & (middle < high), middle, low)
    return tuple(middle[np.isfinite(middle)].tolist())
