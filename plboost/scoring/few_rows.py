"""Binning a handful of rows as Python values, which costs less than one Polars call for each column."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import polars as pl

from plboost.data.bins import MISSING_BIN, Bins, CategoryBins
from plboost.data.schema import Feature
from plboost.runtime.arrays import Bytes

FEW_ROWS = 8


def is_plain(dtype: pl.DataType) -> bool:
    """Whether Python holds its values exactly as the binner would see them."""
    return dtype in (pl.Boolean, pl.String, pl.Categorical, pl.Enum) or (
        (dtype.is_float() or dtype.is_integer()) and dtype not in (pl.Int128, pl.UInt128)
    )


class FewRowsBinner:
    """For frames with one fixed list of columns."""

    def __init__(self, features: Sequence[tuple[Feature, Bins]], columns: Sequence[str]) -> None:
        self._finders = [(columns.index(feature.name), _finder(bins)) for feature, bins in features]

    def __call__(self, rows: Sequence[tuple[Any, ...]]) -> Bytes:
        bins = [find(row[position]) for position, find in self._finders for row in rows]
        return np.array(bins, np.uint8).reshape(len(self._finders), len(rows))


def _finder(bins: Bins) -> Callable[[Any], int]:
    if isinstance(bins, CategoryBins):
        known = dict(zip(bins.categories, bins.bins, strict=True))
        return lambda value: MISSING_BIN if value is None else known.get(str(value), MISSING_BIN)
    edges = bins.edges
    return lambda value: MISSING_BIN if value is None or value != value else bisect_left(edges, value) + 1
