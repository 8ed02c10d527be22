"""Partial dependence: the mean prediction as one or two features are set to each value of a grid."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import polars as pl

from plboost.data.derived import derived_expressions, origins
from plboost.data.schema import Feature, column, refuse_not_finite, require_numbers, unnamed
from plboost.errors import PlboostError, require_whole, suggest
from plboost.explain.grid import given_values, tails, typical_values
from plboost.explain.outputs import field_labels, unused_name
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
POINTS = {1: 40, 2: 15}  # for each feature, by the number of features


class Movable(NamedTuple):
    """A user's column, or the part of a Struct or Array column at `path`."""

    feature: Feature
    column: str
    path: tuple[str | int, ...]
    values: pl.Expr

    def read(self, rows: pl.DataFrame) -> pl.Series:
        return unnamed(rows.select(self.values).to_series())


def movables(booster: Booster) -> dict[str, Movable]:
    """By name. What is computed from these, such as a weekday, moves only with them."""
    found = {each.name: Movable(each, each.name, (), column(each.name)) for each in booster.features}
    values, sources = (made(booster.features, booster.derived) for made in (derived_expressions, origins))
    for each in booster.derived:
        if each.recipe == "part":
            name = each.feature.name
            found[name] = Movable(each.feature, sources[name][0], each.path, values[name])
    return found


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
        for batch in scoring_batches(scorer, data, sample.storage_options, record.weight):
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
        unnamed(axis).gather(place).alias(axis.name) for axis, place in zip(axes, places, strict=True)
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
    for trials in WhatIf(scorer, rows).changing([each.column for each in moved]):
        shares = weights[trials.span] / weights.sum()
        for first in range(0, points.height, trials.at_once):
            some = points.slice(first, trials.at_once)
            changes: dict[str, pl.Expr] = {}
            for each, values in zip(moved, some[np.arange(some.height).repeat(len(shares))], strict=True):
                whole, dtype = changes.get(each.column, column(each.column)), rows.schema[each.column]
                changes[each.column] = _put(pl.lit(unnamed(values)), whole, dtype, each.path).alias(
                    each.column
                )
            predicted = scorer.response(trials.raw(list(changes.values()), some.height))
            fields = predicted.struct.unnest() if predicted.dtype == pl.Struct else predicted.to_frame()
            for mean, field in zip(means, fields, strict=True):
                mean[first : first + some.height] += (field.to_numpy().reshape(-1, len(shares)) * shares).sum(
                    1
                )
    return means


def _put(part: pl.Expr, whole: pl.Expr, dtype: Any, path: Sequence[str | int]) -> pl.Expr:
    """`whole`, with `part` at the end of `path`."""
    if not path:
        return part
    if isinstance(dtype, pl.Struct):
        fields = [(whole.struct[at], field) for at, field in enumerate(dtype.fields)]
        return pl.struct(
            (_put(part, old, field.dtype, path[1:]) if field.name == path[0] else old).alias(field.name)
            for old, field in fields
        )
    items = [whole.arr.get(at) for at in range(dtype.size)]
    items[int(path[0])] = _put(part, items[int(path[0])], dtype.inner, path[1:])
    return pl.concat_arr(items).reshape((-1, *dtype.shape))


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
        return {}, POINTS[len(known)] if grid is None else require_whole("grid", grid, 2, 10_000)
    if stray := grid.keys() - known:
        name = min(map(str, stray))
        raise PlboostError(f"`grid` names {name!r}, which is not among `features`. {suggest(name, known)}")
    return {name: given_values(known[name], values) for name, values in grid.items()}, POINTS[len(known)]
