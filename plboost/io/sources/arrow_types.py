"""What Arrow data says of its columns that Polars would drop or refuse: categories, bands, offsets, indexes."""

import json
import re
from collections.abc import Callable, Iterable, Sequence
from itertools import takewhile
from typing import TYPE_CHECKING, Any

import polars as pl

from plboost.data.schema import column

if TYPE_CHECKING:
    import pyarrow as pa

# Polars has a name for each offset of whole hours.
_ODD_OFFSET = re.compile(r"[-+]\d\d:?(?!00)\d\d")
# What pandas and R call the first columns of a CSV file, which hold the row index.
_UNNAMED = re.compile(r"|Unnamed: \d+(\.\d+)?|\.\.\.\d+|row\.?names")
_SAVED_INDEX = re.compile(r"__index_level_\d+__")


def index_names(names: Sequence[str]) -> list[str]:
    """The columns whose names show them to be a saved row index."""
    return [*takewhile(_UNNAMED.fullmatch, names), *filter(_SAVED_INDEX.fullmatch, names)]


def saved_index(schema: "pa.Schema") -> list[str]:
    """The columns that were a pandas frame's index. A plain range is described there, not stored."""
    return [name for name in (schema.pandas_metadata or {}).get("index_columns", []) if isinstance(name, str)]


def is_dictionary(field: "pa.Field") -> bool:
    return hasattr(field.type, "index_type")


def has_odd_offset(field: "pa.Field") -> bool:
    return _ODD_OFFSET.fullmatch(getattr(field.type, "tz", None) or "") is not None


def to_polars(table: "pa.Table") -> pl.DataFrame:
    """Bands become text, and times at an offset such as +05:30 become the same instants in UTC."""
    import pyarrow as pa

    for at, field in enumerate(table.schema):
        if has_odd_offset(field):
            table = table.set_column(at, field.name, table[at].cast(pa.timestamp(field.type.unit, "UTC")))
        elif is_dictionary(field) and (label := _band_label(field)):
            chunks = [
                pa.DictionaryArray.from_arrays(
                    chunk.indices, pa.array(map(label, _stored(chunk.dictionary)), pa.string())
                )
                for chunk in table[at].chunks
            ]
            text = pa.dictionary(field.type.index_type, pa.string())
            table = table.set_column(at, field.name, pa.chunked_array(chunks, text))
    # Polars would rename a column whose name is empty.
    frame = pl.DataFrame(table.rename_columns([str(at) for at in range(table.num_columns)]))
    frame.columns = table.column_names
    return frame


def _stored(values: "pa.Array") -> list[Any]:
    return list(getattr(values, "storage", values).to_pylist())


def _band_label(field: "pa.Field") -> Callable[[dict[str, Any]], str] | None:
    """Spells an interval as pandas prints it. Its type is known to Arrow only once pandas has used it."""
    notes, closed = field.metadata or {}, getattr(field.type.value_type, "closed", None)
    if notes.get(b"ARROW:extension:name") == b"pandas.interval":
        closed = json.loads(notes[b"ARROW:extension:metadata"])["closed"]
    if closed is None:
        return None
    opening, closing = "(["[closed in ("left", "both")], ")]"[closed in ("right", "both")]
    return lambda band: f"{opening}{band['left']}, {band['right']}{closing}"


def declared_levels(field: "pa.Field", values: "pa.ChunkedArray") -> list[Any] | None:
    """An ordered column's categories, first to last. Parquet keeps those of text only."""
    if not hasattr(values.type, "index_type"):
        return None
    label, orders = _band_label(field), (_stored(chunk.dictionary) for chunk in values.chunks)
    return merged_levels(list(map(label, order)) if label else order for order in orders)


def merged_levels(orders: Iterable[list[Any] | None]) -> list[Any] | None:
    """The one order that agrees with all of these, where the longest of them is such."""
    known = [order for order in orders if order is not None]
    longest = max(known, key=len, default=None)
    remaining = [iter(longest or []) for _ in known]
    agree = all(level in rest for order, rest in zip(known, remaining, strict=True) for level in order)
    return longest if agree else None


def as_category(rows: pl.LazyFrame, name: str, ordered: bool, levels: list[Any] | None) -> pl.Expr:
    """A column that was declared a category as one. Whole numbers become text, such as "7"."""
    dtype, values = rows.collect_schema()[name], column(name)
    if dtype.is_numeric():
        if levels is None and (ordered or dtype.is_float()):
            levels = rows.select(values.drop_nulls().unique().sort()).collect().to_series().to_list()
        if dtype.is_float() and not all(float(level).is_integer() for level in levels or []):
            return values
        values, levels = values.cast(pl.Int128).cast(pl.String), levels and [str(int(n)) for n in levels]
    elif dtype not in (pl.Categorical, pl.String):
        return values
    return values.cast(pl.Enum(levels) if ordered and levels else pl.Categorical)
