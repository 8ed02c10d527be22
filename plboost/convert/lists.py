"""Spark and pandas have no Array, and hand over a list in its place."""

import polars as pl

from plboost.data.schema import unnamed
from plboost.trees.booster import Booster


def lists_as_arrays(booster: Booster, frame: pl.DataFrame) -> pl.DataFrame:
    """Lists of uneven length are left, for the scorer to refuse."""
    positions = (step for derived in booster.derived for step in derived.path if isinstance(step, int))
    width = 1 + max(positions, default=0)
    nested = (frame[each.name] for each in booster.features if each.type == "nested" and each.name in frame)
    return frame.with_columns(
        unnamed(values).cast(_fixed(unnamed(values), width)).alias(values.name) for values in nested
    )


def _fixed(values: pl.Series, width_if_all_null: int) -> pl.DataType:
    if values.dtype == pl.Struct:
        fields = values.struct.unnest()
        return pl.Struct({field.name: _fixed(unnamed(field), width_if_all_null) for field in fields})
    if values.dtype != pl.List or len(widths := values.list.len().drop_nulls().unique()) > 1:
        return values.dtype
    return pl.Array(
        _fixed(values.explode(), width_if_all_null), widths[0] if len(widths) else width_if_all_null
    )
