"""Partial dependence: the mean prediction as one or two features are set to each value of a grid."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import polars as pl

from plboost.data.derived import origins
from plboost.data.schema import Feature, column, refuse_not_finite, require_numbers, unnamed
from plboost.errors import PlboostError, require_whole, suggest
from plboost.explain.grid import given_values, tails, typical_values
from plboost.explain.moves import Movable, movables
from plboost.explain.outputs import field_labels, fields_of, unused_name
from plboost.explain.rows import Sample
from plboost.explain.what_if import WhatIf
from plboost.losses.outputs import PREDICTION
from plboost.record import Record
from plboost.runtime.arrays import Floats
from plboost.scoring.reading import scoring_batches
from plboost.scoring.scorer import Scorer
from plboost.trees.booster import Booster

Grid: TypeAlias = int | Mapping[str, Iterable[Any]] | None

AVERAGED_ROWS = 10_000
_POINTS = {1: 40, 2: 15}  # for each feature, by the number of features


def _chosen(booster: Booster, names: str | Sequence[str]) -> list[Movable]:
    listed = list(names) if isinstance(names, list | tuple) else [names]
    if (
        not all(isinstance(name, str) for name in listed)
        or len(listed) not in (1, 2)
        or listed[:1] == listed[1:]
    ):
        raise PlboostError(f"`features` must name one feature or two different ones, not {names!r}.")
    known, sources = movables(booster), origins(booster.features, booster.derived)
    for name in map(str, listed):
        if name in sources and name not in known:
            columns = " and ".join(map(repr, sources[name]))
            raise PlboostError(
                f"{name!r} is computed from {columns}, and cannot move alone. Ask for {columns}."
            )
        if name not in known:
            raise PlboostError(f"The model has no feature {name!r}. {suggest(name, known)}")
    return [known[str(name)] for name in listed]


def partial_dependence(
    scorer: Scorer, record: Record, data: Any, names: str | Sequence[str], grid: Grid, sample: Sample
) -> pl.DataFrame:
    """The features, then `quantile` or `class` if a prediction has those, then `prediction`."""
    outputs, moved = scorer.booster.outputs, _chosen(scorer.booster, names)
    given, count = _read_grid(grid, [each.feature for each in moved])
    ends: dict[str, pl.Series] = {}

    def with_weight() -> Iterator[pl.DataFrame]:
        for batch in scoring_batches(scorer, data, sample.storage_options, record.weight, ordered=False):
            present = batch.filter(_weights(batch, record.weight) > 0)
            for each in moved:
                values = each.read(present)
                ends[each.feature.name] = tails(pl.concat([ends.get(each.feature.name, values[:0]), values]))
            yield present

    rows = sample.draw(with_weight())
    if rows.is_empty():
        raise PlboostError(
            "The data has no rows to average over. Give at least one, with a weight above zero."
        )
    axes = [
        given[name] if (name := each.feature.name) in given
        else typical_values(each.feature, each.read(rows), ends[name], count)
        for each in moved
    ]  # fmt: skip
    places = np.indices([len(axis) for axis in axes]).reshape(len(axes), -1)
    points = pl.DataFrame(
        {axis.name: unnamed(axis).gather(place) for axis, place in zip(axes, places, strict=True)}
    )
    means = _means(scorer, rows, _weights(rows, record.weight), moved, points)

    table = pl.concat([points] * len(means))
    if outputs.label is not None:
        labels = field_labels(outputs).gather(np.arange(len(means)).repeat(points.height))
        table = table.with_columns(labels.alias(unused_name(outputs.label, points.columns)))
    return table.with_columns(pl.Series(unused_name(PREDICTION, points.columns), means.ravel()))


def _means(
    scorer: Scorer, rows: pl.DataFrame, weights: Floats, moved: list[Movable], points: pl.DataFrame
) -> Floats:
    """[field of the prediction, point]"""
    means = np.zeros((len(field_labels(scorer.booster.outputs)), points.height))
    for trials in WhatIf(scorer, rows).changing([each.source.name for each in moved]):
        shares = weights[trials.span] / weights.sum()
        for first in range(0, points.height, trials.at_once):
            some = points.slice(first, trials.at_once)
            changes: dict[str, pl.Expr] = {}
            for each, values in zip(moved, some[np.arange(some.height).repeat(len(shares))], strict=True):
                name = each.source.name
                whole = changes.get(name, column(name))
                changes[name] = each.put(pl.lit(unnamed(values)), whole, rows.schema[name]).alias(name)
            predicted = scorer.response(trials.raw(list(changes.values()), some.height))
            for mean, field in zip(means, fields_of(predicted), strict=True):
                mean[first : first + some.height] += (field.to_numpy().reshape(-1, len(shares)) * shares).sum(
                    1
                )
    return means


def _weights(rows: pl.DataFrame, name: str | None) -> Floats:
    if name is None or name not in rows.columns:
        return np.ones(rows.height)
    require_numbers(name, rows.schema, "weight")
    weights = rows.get_column(name).cast(pl.Float64).to_numpy()
    refuse_not_finite(name, "weight", int((~np.isfinite(weights)).sum()))
    if (weights < 0).any():
        raise PlboostError(f"The weight column {name!r} has negative values. Filter them out, or drop it.")
    return weights


def _read_grid(grid: Grid, features: list[Feature]) -> tuple[dict[str, pl.Series], int]:
    """The values that it gives, and how many to choose for any other feature."""
    known = {feature.name: feature for feature in features}
    if not isinstance(grid, Mapping):
        return {}, _POINTS[len(known)] if grid is None else require_whole("grid", grid, 2, 10_000)
    if stray := grid.keys() - known:
        name = min(map(str, stray))
        raise PlboostError(f"`grid` names {name!r}, which is not among `features`. {suggest(name, known)}")
    return {name: given_values(known[name], values) for name, values in grid.items()}, _POINTS[len(known)]
