"""Columns whose values are in folder names: `year=2024/region=007/`."""

import re
from collections.abc import Mapping
from urllib.parse import unquote

import polars as pl

from plboost.errors import PlboostError
from plboost.io.sources.base import Dtypes
from plboost.io.sources.cells import CellFormat, parse_or_null
from plboost.io.sources.listing import fixed_part, is_web

NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"


def is_partition(folder_name: str) -> bool:
    return folder_name.find("=") > 0


def folder_names(file: str) -> list[str]:
    return [] if is_web(file) else re.split(r"[/\\]", file)[:-1]


def partition_values(found_through: Mapping[str, str]) -> list[dict[str, str | None]]:
    """For each file, the values that its folders give it.

    They count from where the search began, or from the partitions directly above: `sales/year=2024`
    keeps its year, while `env=prod/sales` gains no column.
    """
    starts = {location: fixed_part(location) for location in set(found_through.values())}
    rows = []
    for file, location in found_through.items():
        names = folder_names(file)
        start = len(names) if location == file else len(folder_names(f"{starts[location]}/"))
        while start and is_partition(names[start - 1]):
            start -= 1
        pairs = (name.split("=", 1) for name in names[start:] if is_partition(name))
        rows.append(
            {unquote(key): None if value == NULL_PARTITION else unquote(value) for key, value in pairs}
        )
    return rows


def partition_dtypes(name: str, rows: list[dict[str, str | None]], dtypes: Dtypes) -> dict[str, pl.DataType]:
    """A column stays text unless a model, or an exact round trip of every value, says otherwise."""
    keys = dict.fromkeys(key for row in rows for key in row)
    cells = [pl.Series(key, [row.get(key) for row in rows], pl.String).unique() for key in keys]
    return {values.name: _dtype(name, values, (dtypes or {}).get(values.name)) for values in cells}


def _dtype(name: str, cells: pl.Series, trained: pl.DataType | None) -> pl.DataType:
    def parsed(dtype: pl.DataType) -> pl.Series:
        return pl.select(parse_or_null(pl.lit(cells), dtype, CellFormat())).to_series()

    if trained in (pl.String, pl.Null) or cells.null_count() == len(cells):
        return pl.String()
    for dtype in (pl.Int64(), pl.Float64(), pl.Date(), pl.Boolean()):
        if parsed(dtype).cast(pl.String).equals(cells):
            return dtype
    if trained is not None and len(unread := cells.filter(parsed(trained).is_null()).drop_nulls()):
        raise PlboostError(
            f"{name} has a folder {cells.name}={unread[0]}, but the model was trained on {trained} there."
        )
    return pl.String() if trained is None else trained
