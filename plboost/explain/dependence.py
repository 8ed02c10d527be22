"""Partial dependence: the mean prediction as one or two features are set to each value of a grid."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import polars as pl

from plboost.data.schema import Feature, count_missing, refuse_not_finite, require_numbers, unnamed
from plboost.errors import PlboostError, require_whole, suggest
from plboost.explain.outputs import unused_name
from plboost.explain.rows import Sample
from plboost.explain.what_if import WhatIf
from plboost.record import Record
from plboost.runtime.arrays import Floats
from plboost.scoring.scorer import Scorer
from plboost.trees.booster import PREDICTION, Booster

Grid: TypeAlias = int | Mapping[str, Iterable[Any]] | None

AVERAGED_ROWS = 10_000
_POINTS = {1: 40, 2: 15}  # for each feature, by the number of features


def _chosen_features(booster: Booster, names: str | Sequence[str]) -> list[Feature]:
    listed = list(names) if isinstance(names, list | tuple) else [names]
    if (
        not all(isinstance(name, str) for name in listed)
        or len(listed) not in (1, 2)
        or listed[:1] == listed[1:]
    ):
        raise PlboostError(f"`features` must name one feature or two different ones, not {names!r}.")
    known = {feature.name: feature for feature in booster.features}
    for name in listed:
        if name not in known:
            raise PlboostError(f"The model has no feature {name!r}. {suggest(str(name), known)}")
    return [known[str(name)] for name in listed]


def partial_dependence(
    scorer: Scorer, record: Record, data: Any, chosen: str | Sequence[str], grid: Grid, sample: Sample
) -> pl.DataFrame:
    """The features, then `quantile` for a quantile set, then `prediction`."""
    booster, features = scorer.booster, _chosen_features(scorer.booster, chosen)
    names, rows = [feature.name for feature in features], sample.unlabelled(scorer, record, data)
    weights = _weights(rows, record.weight)
    rows, weights = rows.filter(weights > 0), weights[weights > 0] / weights.sum()
    axes = _axes(features, rows, grid)
    places = np.indices([len(axis) for axis in axes]).reshape(len(axes), -1)
    points = pl.DataFrame(
        unnamed(axis).gather(place).alias(axis.name) for axis, place in zip(axes, places, strict=True)
    )

    what_if, means = WhatIf(scorer, rows, scorer.raw(rows), names), []
    for some in points.iter_slices(what_if.trials_at_once):
        raw = what_if.raw(some[np.arange(some.height).repeat(rows.height)])
        response = pl.select(booster.outputs.link.inverse(pl.lit(pl.Series(raw.ravel())))).to_series()
        means.append((response.to_numpy().reshape(raw.shape) * weights).sum(axis=2))

    table = pl.concat([points] * len(booster.starts))
    if booster.quantiles is not None:
        levels = np.repeat(booster.quantiles, points.height)
        table = table.with_columns(pl.Series(unused_name("quantile", names), levels))
    return table.with_columns(
        pl.Series(unused_name(PREDICTION, names), np.concatenate(means, axis=1).ravel())
    )


def _weights(rows: pl.DataFrame, name: str | None) -> Floats:
    weights = np.ones(rows.height)
    if name is not None and name in rows.columns:
        require_numbers(name, rows.schema, "weight")
        weights = rows.get_column(name).cast(pl.Float64).to_numpy()
        refuse_not_finite(name, "weight", int((~np.isfinite(weights)).sum()))
        if (weights < 0).any():
            raise PlboostError(
                f"The weight column {name!r} has negative values. Filter them out, or drop it."
            )
    if not weights.any():
        raise PlboostError(
            "The data has no rows to average over. Give at least one, with a weight above zero."
        )
    return weights


def _axes(features: list[Feature], rows: pl.DataFrame, grid: Grid) -> list[pl.Series]:
    given, points = {}, _POINTS[len(features)]
    if isinstance(grid, Mapping):
        given = dict(grid)
    elif grid is not None:
        points = require_whole("grid", grid, 2, 10_000)
    if stray := given.keys() - (names := [feature.name for feature in features]):
        name = min(map(str, stray))
        raise PlboostError(f"`grid` names {name!r}, which is not among `features`. {suggest(name, names)}")
    return [
        _given_values(feature, given[feature.name])
        if feature.name in given
        else _typical_values(feature, rows.get_column(feature.name), points)
        for feature in features
    ]


def _given_values(feature: Feature, values: Iterable[Any]) -> pl.Series:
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
    return feature.conform(series)


def _typical_values(feature: Feature, values: pl.Series, points: int) -> pl.Series:
    """Values that the data holds: the commonest categories, or evenly spaced quantiles. Then null, if any is."""
    values = unnamed(feature.conform(values))
    present = (values.drop_nans() if values.dtype.is_float() else values).drop_nulls()
    if feature.type == "category":
        counts = present.cast(pl.String).alias("value").value_counts()
        chosen = counts.sort("count", "value", descending=[True, False])["value"].head(points).sort()
    elif len(chosen := (ordered := present.sort()).unique(maintain_order=True)) > points:
        ranks = (np.arange(points) + 0.5) / points * len(present)
        chosen = ordered.gather(ranks.astype(np.int64)).unique(maintain_order=True)
    return chosen.extend_constant(None, min(count_missing(values), 1)).alias(feature.name)
