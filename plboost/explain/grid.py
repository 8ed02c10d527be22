"""The values at which partial dependence is taken."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import polars as pl

from plboost.data.schema import Feature, count_missing, unnamed
from plboost.errors import PlboostError

_TAIL_VALUES = 256
_SHARE_FOR_GAPS = 0.25


def given_values(feature: Feature, values: Iterable[Any]) -> pl.Series:
    wrong = PlboostError(
        f"`grid` for {feature.name!r} must list values of type {feature.dtype}, not {values!r}."
    )
    if isinstance(values, str) or not isinstance(values, Iterable):
        raise wrong
    try:
        if not isinstance(values, pl.Series | np.ndarray):
            values = list(values)
            if any(isinstance(value, float) for value in values):
                values = [float(value) if isinstance(value, int) else value for value in values]
        series = pl.Series(feature.name, values)
    except (TypeError, ValueError, OverflowError, pl.exceptions.PolarsError):
        raise wrong from None
    if series.is_empty():
        raise wrong
    return _conformed(feature, series).alias(feature.name)


def _conformed(feature: Feature, values: pl.Series) -> pl.Series:
    """The scorer checks a nested column part by part."""
    return unnamed(values if feature.type == "nested" else feature.conform(values))


def tails(values: pl.Series) -> pl.Series:
    """The lowest and highest values, which a sample would miss. Names have none."""
    if not (values.dtype.is_numeric() or values.dtype.is_temporal()):
        return values.clear()
    finite = _finite(values)
    return pl.concat([finite.bottom_k(_TAIL_VALUES), finite.top_k(_TAIL_VALUES)])


def _finite(values: pl.Series) -> pl.Series:
    return values.filter(values.is_finite()) if values.dtype.is_float() else values.drop_nulls()


def typical_values(feature: Feature, sample: pl.Series, ends: pl.Series, points: int) -> pl.Series:
    """Values that the data holds: the commonest names, or numbers from end to end. Then null, if any is."""
    sample = _conformed(feature, sample)
    present = (sample.drop_nans() if sample.dtype.is_float() else sample).drop_nulls()
    if feature.type == "category":
        counts = present.cast(pl.String).alias("value").value_counts()
        chosen = counts.sort("count", "value", descending=[True, False])["value"].head(points).sort()
    elif feature.type == "nested":
        chosen = present.unique(maintain_order=True).head(points)
    else:
        chosen = pl.concat([present, _conformed(feature, ends)]).unique().sort()
        if len(chosen) > points and len(finite := _finite(chosen)):
            chosen = _spread(finite, _finite(present).sort(), points)
    return chosen.extend_constant(None, min(count_missing(sample), 1)).alias(feature.name)


def _spread(distinct: pl.Series, sample: pl.Series, points: int) -> pl.Series:
    """Both ends, quantiles that close up towards them, and then whichever value is furthest from all of those."""
    levels = (1 - np.cos(np.linspace(0, np.pi, points - int(points * _SHARE_FOR_GAPS))[1:-1])) / 2
    quantiles = sample.gather((levels * len(sample)).astype(np.int64)) if len(sample) else sample
    chosen = {0, len(distinct) - 1, *distinct.search_sorted(quantiles)}
    places = (distinct.to_physical() if distinct.dtype.is_temporal() else distinct).cast(
        pl.Float64
    ).to_numpy() / 2
    gaps = np.full(len(places), np.inf)
    for index in chosen:
        gaps = np.minimum(gaps, np.abs(places - places[index]))
    while len(chosen) < points and gaps[index := int(gaps.argmax())] > 0:
        chosen.add(index)
        gaps = np.minimum(gaps, np.abs(places - places[index]))
    return distinct.gather(sorted(chosen))
