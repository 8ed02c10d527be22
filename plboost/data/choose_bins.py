"""Choosing a feature's bins from a survey."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from plboost.data.bins import Bins, CategoryBins, OrderedBins
from plboost.data.ordered import Stored, midpoints, store
from plboost.data.schema import Feature, count_missing, unnamed
from plboost.data.survey import MAX_CATEGORIES, Survey
from plboost.runtime.arrays import Array, Bytes, Floats, Ints

_ROUNDING = 1e-9


class Binning(NamedTuple):
    """The features as a model records them, their bins, and which of them a tree could split on."""

    features: tuple[Feature, ...]
    bins: tuple[Bins, ...]
    usable: tuple[int, ...]
    #: For some categorical features, [category, fold]: the bins of training rows, where they differ from `bins`.
    out_of_fold: dict[int, Bytes]


def choose_bins(survey: Survey, features: Sequence[Feature], weight: str | None, max_bins: int) -> Binning:
    sample = survey.trimmed().sample
    weights = None if weight is None else sample[weight].cast(pl.Float64).to_numpy()
    recorded, chosen, usable = [], [], []
    for index, feature in enumerate(features):
        values, distinct = unnamed(sample[feature.name]), survey.distinct.get(feature.name)
        missing = 0 if distinct is None else count_missing(distinct)
        bins: Bins
        if distinct is not None and missing == len(distinct):
            feature, bins = Feature(feature.name, "empty"), OrderedBins(())
        elif feature.type == "category":
            bins = _category_bins(values, weights, distinct, max_bins)
        else:
            bins = _ordered_bins(
                store(values), weights, None if distinct is None else store(distinct), max_bins
            )
        recorded.append(feature)
        chosen.append(bins)
        if feature.type != "empty" and (bins.count > 1 or missing or distinct is None):
            usable.append(index)
    return Binning(tuple(recorded), tuple(chosen), tuple(usable), {})


def _ordered_bins(
    sample: Stored, weights: Floats | None, distinct: Stored | None, max_bins: int
) -> OrderedBins:
    if distinct is not None and len(values := np.unique(distinct.values[distinct.present()])) <= max_bins:
        last_in_bin = np.arange(len(values) - 1)
    else:
        values, mass = _mass_of_each_value(sample, weights)
        last_in_bin = np.arange(len(values) - 1) if len(values) <= max_bins else _even_cuts(mass, max_bins)
    # Adding zero writes -0.0 and 0.0 alike.
    return OrderedBins(midpoints(values[last_in_bin] + 0, values[last_in_bin + 1] + 0, sample.domain))


def _mass_of_each_value(sample: Stored, weights: Floats | None) -> tuple[Array, Array]:
    present = sample.present()
    values = sample.values if present.all() else sample.values[present]
    if weights is None:
        ordered = np.sort(values)
        starts = np.flatnonzero(np.concatenate([[True], ordered[1:] != ordered[:-1]])[: len(ordered)])
        return ordered[starts], np.diff(starts, append=len(ordered))
    distinct, position = np.unique(values, return_inverse=True)
    return distinct, np.bincount(position, weights[present])


def _even_cuts(mass: Array, bins: int) -> Ints:
    """After which values to cut so that bins hold even mass, and a very common value has one to itself."""
    share = mass.sum() / bins
    if mass.max() > 2 * share:
        # Count a common value as two shares: it then holds two targets, which cut on both its sides.
        for _ in range(32):
            share = np.minimum(mass, 2 * share).sum() / bins
        mass = np.minimum(mass, 2 * share)
    reached = np.cumsum(mass)
    targets = np.arange(1, bins) * (reached[-1] / bins * (1 - _ROUNDING))
    holder = np.searchsorted(reached, targets)
    nearest = holder - (reached[holder] - targets > mass[holder] / 2)
    return np.unique(np.clip(nearest, 0, len(mass) - 2))


def _category_bins(
    sample: pl.Series, weights: Floats | None, distinct: pl.Series | None, max_bins: int
) -> CategoryBins:
    """The commonest categories get a bin each, and the rest share the last."""
    names = (sample.cast(pl.String).unique() if distinct is None else distinct).drop_nulls().sort()
    if len(names) <= max_bins:
        return CategoryBins(tuple(names), tuple(range(1, len(names) + 1)))
    codes = sample.cast(pl.String).cast(pl.Enum(names)).to_physical().cast(pl.Int64).fill_null(len(names))
    mass = np.bincount(codes.to_numpy(), weights, minlength=len(names) + 1)[:-1]
    commonest = np.argsort(-np.round(mass / (mass.max() or 1) / _ROUNDING), kind="stable")[:MAX_CATEGORIES]
    bins = np.minimum(np.arange(1, len(commonest) + 1), max_bins)
    return CategoryBins(tuple(names.gather(commonest)), tuple(bins.tolist()))
