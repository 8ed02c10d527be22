"""Spark and pandas have no Array, and hand over a list in its place."""

import polars as pl

from plboost.data.schema import unnamed
from plboost.trees.booster import Booster


def lists_as_arrays(booster: Booster, frame: pl.DataFrame) -> pl.DataFrame:
    """Lists of uneven length are left, for the scorer to refuse."""
    nested = (frame[each.name] for each in booster.features if each.type == "nested" and each.name in frame)
    return frame.with_columns(
        unnamed(values).cast(_fixed(unnamed(values))).alias(values.name) for values in nested
    )


def _fixed(values: pl.Series) -> pl.DataType:
    if values.dtype == pl.Struct:
        return pl.Struct({field.name: _fixed(unnamed(field)) for field in values.struct.unnest()})
    if values.dtype != pl.List or len(widths := values.list.len().drop_nulls().unique()) > 1:
        return values.dtype
    return pl.Array(_fixed(values.explode()), widths[0]) if len(widths) else pl.Null()
