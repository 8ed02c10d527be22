"""A dict of one row's values, as a frame."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import polars as pl

from plboost.errors import PlboostError
from plboost.trees.booster import Booster

_MANY = (list, tuple, np.ndarray, pl.Series)


def one_row(booster: Booster, values: Mapping[Any, Any]) -> pl.DataFrame:
    """Whatever the model does not read may be of any type."""
    read = booster.dtypes
    nested = {feature.name for feature in booster.features if feature.type == "nested"}
    columns = []
    for name, value in values.items():
        name = str(name)
        if name not in read and name.replace(" ", "_") not in read:
            value = None  # the name stays, for a message that suggests it
        elif name not in nested and isinstance(value, _MANY):
            raise PlboostError(
                f"A dict is one row, but {name!r} holds a list. For many rows, give pl.DataFrame(data)."
            )
        try:
            # With its feature's dtype, a None leaves the schema as the scorer last checked it.
            is_blank = value is None and name not in nested
            columns.append(pl.Series(name, [None], read.get(name)) if is_blank else _series(name, value))
        except (TypeError, ValueError, OverflowError, pl.exceptions.PolarsError):
            raise PlboostError(
                f"The value of {name!r} is a {type(value).__name__} that no column can hold. "
                "Give a number, text, date, time or None."
            ) from None
    return pl.DataFrame(columns)


def _series(name: str, value: Any) -> pl.Series:
    """A list becomes an Array, whose elements can be features."""
    if isinstance(value, Mapping):
        return pl.DataFrame([_series(*field) for field in value.items()]).to_struct(name)
    if isinstance(value, _MANY):
        elements = pl.concat(
            [_series(name, each).to_frame() for each in value], how="vertical_relaxed"
        ).to_series()
        return elements.implode().list.to_array(len(value))
    return pl.Series(name, [value.item() if isinstance(value, np.bool_) else value])
