"""Fit new rows to the types that a destination has, or can have."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import polars as pl

from plboost.data.schema import column, unnamed
from plboost.errors import PlboostError
from plboost.io.widening import common_dtype

Columns = Mapping[str, pl.DataType]

_IN_TABLES: dict[type, pl.DataType] = {
    **dict.fromkeys((pl.Categorical, pl.Enum, pl.Null), pl.String()),
    **dict.fromkeys((pl.UInt32, pl.UInt64, pl.Int128, pl.UInt128), pl.Int64()),
    pl.UInt16: pl.Int32(),
    pl.UInt8: pl.Int16(),
    pl.Float16: pl.Float32(),
}


def in_microseconds(dtype: pl.Datetime) -> pl.Datetime:
    """As tables, and the readers of folder names, hold a timestamp."""
    return pl.Datetime("us", dtype.time_zone and "UTC")


def table_schema(schema: Columns, existing: Columns, kind: str, *, lacks: tuple[type, ...]) -> pl.Schema:
    """The nearest types that Delta and Iceberg have. A column of no type takes the one that it had."""

    def stored(name: str, dtype: Any) -> pl.DataType:
        if isinstance(dtype, pl.Struct):
            return pl.Struct({field.name: stored(name, field.dtype) for field in dtype.fields})
        if isinstance(dtype, pl.List | pl.Array):
            return pl.List(stored(name, dtype.inner))
        if isinstance(dtype, pl.Datetime):
            return in_microseconds(dtype)
        if dtype.base_type() in lacks:
            raise PlboostError(
                f"{kind} tables cannot hold column {name!r}, of dtype {dtype}. "
                "Cast it, or leave it out with `keep`."
            )
        return _IN_TABLES.get(dtype.base_type(), dtype)

    untyped = {name: existing[name] for name in existing if schema.get(name) == pl.Null}
    return pl.Schema({name: stored(name, dtype) for name, dtype in schema.items()} | untyped)


def changed_columns(new: Columns, old: Columns) -> set[str]:
    """The columns that an overwrite adds, drops, or needs another type for."""
    both = new.keys() & old.keys()
    return (new.keys() ^ old.keys()) | {
        name for name in both if common_dtype(new[name], old[name]) != old[name]
    }


def _misfit(new: Columns, old: Columns) -> str | None:
    """Why rows of the `new` schema cannot join those of the `old`, if they cannot."""
    if extra := [name for name in new if name not in old]:
        return f"it has no column {extra[0]!r}"
    if absent := [name for name in old if name not in new]:
        return f"the new rows lack its column {absent[0]!r}"
    for name, dtype in old.items():
        if not _fits(new[name], dtype):
            return f"column {name!r} is {dtype} there, and {new[name]} in the new rows"
    return None


def _fits(new: pl.DataType, old: pl.DataType) -> bool:
    # Whether these fit depends on the values, which `cast_to` checks. Integers are text where an
    # earlier folder name, such as 007, was no number.
    if new == old or (new.is_integer() and (old.is_integer() or old == pl.String)):
        return True
    # pandas holds days as timestamps, and in any unit.
    if isinstance(new, pl.Datetime) and old in (pl.Date, pl.Datetime):
        return (new.time_zone is None) == (getattr(old, "time_zone", None) is None)
    return old != pl.Null and common_dtype(new, old) in (old, pl.String())


def require_fit(new: Columns, old: Columns, destination: str) -> None:
    if reason := _misfit(new, old):
        raise PlboostError(
            f"Cannot add to {destination}: {reason}. Match its columns, or write to a new place."
        )


def require_keys(new: Columns, keys: Sequence[str], destination: str) -> None:
    if absent := [key for key in keys if key not in new]:
        raise PlboostError(f"{destination} is partitioned by {absent[0]!r}, which the new rows lack.")


def cast_to(rows: pl.LazyFrame, schema: Columns) -> pl.LazyFrame:
    """The rows with exactly this schema. A value that would change is refused."""
    found = rows.collect_schema()

    def cast(name: str, dtype: pl.DataType) -> pl.Expr:
        if found[name] == dtype:
            return column(name)
        return column(name).map_batches(
            partial(_cast_exactly, dtype), return_dtype=dtype, is_elementwise=True
        )

    return rows.select(cast(name, dtype) for name, dtype in schema.items())


def _cast_exactly(dtype: pl.DataType, values: pl.Series) -> pl.Series:
    name, values = values.name, unnamed(values)
    cast = values.cast(dtype, strict=False)
    may_round = values.dtype.is_temporal() or values.dtype.is_numeric()
    changed = (
        values.ne_missing(cast.cast(values.dtype, strict=False))
        if may_round
        else values.is_null() != cast.is_null()
    )
    if changed.any():
        shown = values.filter(changed).head(1)
        raise PlboostError(
            f"Column {name!r} holds {shown.cast(pl.String, strict=False)[0]}, which the destination's "
            f"{dtype} cannot hold exactly. Cast the column, or leave it out with `keep`."
        )
    return cast.alias(name)
