"""Which differences of dtype between files, or between old and new output, are harmless."""

import polars as pl

_TEXT = (pl.String, pl.Categorical, pl.Enum)
_FINEST_FIRST = ["ns", "us", "ms"]


def common_dtype(one: pl.DataType, other: pl.DataType) -> pl.DataType | None:
    """A type that holds the values of both with their meaning kept, if there is one."""
    if one == other or other == pl.Null:
        return one
    if one == pl.Null:
        return other
    if one.base_type() in _TEXT and other.base_type() in _TEXT:
        return pl.String()
    if isinstance(one, pl.Datetime) and isinstance(other, pl.Datetime):
        if (one.time_zone is None) != (other.time_zone is None):
            return None
        zone = one.time_zone if one.time_zone == other.time_zone else "UTC"
        return pl.Datetime(min(one.time_unit, other.time_unit, key=_FINEST_FIRST.index), zone)
    if isinstance(one, pl.Duration) and isinstance(other, pl.Duration):
        return pl.Duration(min(one.time_unit, other.time_unit, key=_FINEST_FIRST.index))
    if isinstance(one, pl.List) and isinstance(other, pl.List):
        inner = common_dtype(one.inner, other.inner)  # type: ignore[arg-type]
        return None if inner is None else pl.List(inner)
    numbers = all(dtype.is_numeric() or dtype == pl.Boolean for dtype in (one, other))
    if numbers or {one.base_type(), other.base_type()} == {pl.Date, pl.Datetime}:
        empty = [pl.DataFrame(schema={"value": dtype}) for dtype in (one, other)]
        return pl.concat(empty, how="vertical_relaxed").dtypes[0]
    return None
