"""Binning a handful of rows as Python values, which costs less than NumPy's calls for each column."""

from bisect import bisect_left
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from plboost.data.bins import MISSING_BIN
from plboost.data.ordered import Threshold, store
from plboost.data.schema import Feature
from plboost.runtime.arrays import Bytes
from plboost.scoring.lane_binner import LaneBinner

FEW_ROWS = 32


class FewRowsBinner:
    """For frames of one schema, which has every input that a tree splits on."""

    def __init__(self, binner: LaneBinner, schema: Mapping[str, pl.DataType]) -> None:
        finders: dict[int, tuple[Feature, Callable[[Any], int]]] = {}
        for row, index, bins in binner.ordered:
            finders[row] = binner.inputs[index], partial(_ordered_bin, bins.edges)
        for index, tables in binner.tables.items():
            positions = binner.vocabularies[index].position
            for row, table in tables:
                finders[row] = binner.inputs[index], partial(_category_byte, positions, table.data)
        position = {name: at for at, name in enumerate(schema)}
        self._finders = [(position[finders[row][0].name], finders[row][1]) for row in range(len(finders))]
        self._readers = {
            position[feature.name]: pl.Series.to_list
            if _is_plain(feature, schema[feature.name])
            else partial(_exact_values, feature)
            for feature, _ in finders.values()
        }
        self._reads_whole_rows = all(map(_is_cheap, schema.values())) and all(
            read is pl.Series.to_list for read in self._readers.values()
        )

    def __call__(self, frame: pl.DataFrame) -> Bytes:
        if self._reads_whole_rows:
            rows = frame.rows()
            bins = [find(row[at]) for at, find in self._finders for row in rows]
        else:
            columns = {at: read(frame.to_series(at)) for at, read in self._readers.items()}
            bins = [find(value) for at, find in self._finders for value in columns[at]]
        return np.array(bins, np.uint8).reshape(len(self._finders), frame.height)


def _is_cheap(dtype: pl.DataType) -> bool:
    return (
        dtype in (pl.Boolean, pl.String, pl.Categorical, pl.Enum, pl.Null)
        or dtype.is_float()
        or dtype.is_integer()
    )


def _is_plain(feature: Feature, dtype: pl.DataType) -> bool:
    """Whether Python holds its values exactly as the binner would see them."""
    if not (_is_cheap(dtype) and feature.accepts(dtype)):
        return dtype == pl.Null
    return not dtype.is_float() if feature.type == "category" else dtype not in (pl.Int128, pl.UInt128)


def _exact_values(feature: Feature, column: pl.Series) -> list[Any]:
    if feature.type == "category":
        return feature.conform(column).to_list()
    stored = store(feature.conform(column))
    _, unit, shift = stored.domain
    values = zip(stored.values.tolist(), stored.present().tolist(), strict=True)
    return [
        ((int(value) if unit > 1 else value) + shift) * unit if present else None for value, present in values
    ]


def _ordered_bin(edges: Sequence[Threshold], value: Any) -> int:
    return MISSING_BIN if value is None or value != value else bisect_left(edges, value) + 1


def _category_byte(positions: Mapping[str, int], table: memoryview, value: str | int | None) -> int:
    return table[0 if value is None else positions.get(str(value), 0)]
