"""Columns whose values are in folder names: `year=2024/region=007/`."""

import re
from collections.abc import Mapping, Sequence
from urllib.parse import unquote

import polars as pl

from plboost.data.schema import unnamed
from plboost.errors import PlboostError
from plboost.io.conditions import Condition
from plboost.io.sources.base import Dtypes
from plboost.io.sources.cells import Spelling
from plboost.io.sources.listing import fixed_part
from plboost.io.storage.locations import is_web

NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"
#: A number that is text, since its zeros would be lost.
PADDED = re.compile(r"0\d+")
#: Each type, and what a first value must look like for it to be worth trying.
_RECOGNISED = {
    pl.Int64(): r"-?\d+",
    pl.Float64(): r"-?[\d.e+-]+|-?inf|NaN",
    pl.Date(): r"[\d-]+",
    pl.Boolean(): r"true|false",
    pl.Datetime("us"): r"[\d-]+ [\d:.]+",
    pl.Datetime("us", "UTC"): r"[\d-]+ [\d:.]+\+00:00",
}


def is_partition(folder_name: str) -> bool:
    return folder_name.find("=") > 0


def folder_names(file: str) -> list[str]:
    return [] if is_web(file) else file.replace("\\", "/").split("/")[:-1]


def partition_values(found_through: Mapping[str, str]) -> list[dict[str, str | None]]:
    """For each file, the values that its folders give it.

    They count from where the search began, or from the partitions directly above: `sales/year=2024`
    keeps its year, while `env=prod/sales` gains no column.
    """
    depths = {place: len(folder_names(f"{fixed_part(place)}/")) for place in set(found_through.values())}
    rows = []
    for file, location in found_through.items():
        names = folder_names(file)
        start = len(names) if location == file else depths[location]
        while start and is_partition(names[start - 1]):
            start -= 1
        pairs = (name.split("=", 1) for name in names[start:] if is_partition(name))
        rows.append(
            {unquote(key): None if value == NULL_PARTITION else unquote(value) for key, value in pairs}
        )
    return rows


def partition_dtypes(
    name: str, rows: Sequence[dict[str, str | None]], dtypes: Dtypes
) -> dict[str, pl.DataType]:
    """A column stays text unless a model, or an exact round trip of every value, says otherwise."""
    keys = dict.fromkeys(key for row in rows for key in row)
    cells = [pl.Series(key, [row.get(key) for row in rows], pl.String).unique() for key in keys]
    return {values.name: _dtype(name, values, (dtypes or {}).get(values.name)) for values in cells}


def _dtype(name: str, cells: pl.Series, trained: pl.DataType | None) -> pl.DataType:
    if trained in (pl.String, pl.Null) or cells.null_count() == len(cells):
        return pl.String()
    first = cells.drop_nulls()[0]
    for dtype, looks in _RECOGNISED.items():
        if re.fullmatch(looks, first) and parse_folder_values(cells, dtype).cast(pl.String).equals(cells):
            return dtype
    if trained is not None and len(
        unread := cells.filter(parse_folder_values(cells, trained).is_null()).drop_nulls()
    ):
        raise PlboostError(
            f"{name} has a folder {cells.name}={unread[0]}, but the model was trained on {trained} there."
        )
    return pl.String() if trained is None else trained


def parse_folder_values(cells: pl.Series, dtype: pl.DataType) -> pl.Series:
    if dtype in (pl.String, pl.Categorical, pl.Enum):
        return cells.cast(dtype, strict=False)
    return Spelling(dtype).parse(unnamed(cells).str.strip_chars()).cast(dtype)


def folder_column(key: str, value: str | None, dtype: pl.DataType) -> pl.Expr:
    return pl.lit(parse_folder_values(pl.Series([value], dtype=pl.String), dtype)).first().alias(key)


def require_quoted(
    rows: Sequence[dict[str, str | None]], dtypes: Mapping[str, pl.DataType], condition: Condition
) -> None:
    """Polars reads `month = 9` as `month = '9'`, which would pass over the folder `month=09`."""
    for key in (key for key in dtypes if dtypes[key] == pl.String and key in condition.columns):
        padded = next(filter(PADDED.fullmatch, (row.get(key) or "" for row in rows)), None)
        if padded and condition.takes_for_number(key):
            raise PlboostError(
                f"`{condition.option}` compares {key!r} with a number, but the folder {key}={padded} makes it "
                f"text. Write values in single quotes, such as '{padded}', or use CAST({key} AS INT)."
            )


def may_match(
    rows: Sequence[dict[str, str | None]], dtypes: Mapping[str, pl.DataType], condition: Condition
) -> list[int]:
    """The files that can hold a row which meets the condition, as far as their folders tell."""
    keys = [key for key in dtypes if key in condition.columns]
    values, unknown = {}, pl.repeat(False, len(rows), eager=True)
    for key in keys:
        cells = pl.Series([row.get(key, "") for row in rows], dtype=pl.String)
        values[key] = parse_folder_values(cells, dtypes[key])
        unknown |= (cells.is_not_null() & values[key].is_null()) | cells.eq_missing("")
    try:
        met = condition.implied_on(keys).holds(pl.DataFrame(values))
    except pl.exceptions.PolarsError:
        return list(range(len(rows)))  # The files' own types may suit it. If not, reading says why.
    return (met | unknown).arg_true().to_list()
