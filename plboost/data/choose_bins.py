"""Choosing a feature's bins from a survey."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from plboost.data.bins import Bins, CategoryBins, OrderedBins
from plboost.data.ordered import Domain, Stored, Threshold, midpoints, store
from plboost.data.schema import Feature, count_missing
from plboost.data.survey import Survey
from plboost.runtime.arrays import Array, Bytes, Floats, Ints
from plboost.runtime.threads import in_parallel

_THREADS_PAY_FROM_ROWS = 16_000
_ROUNDING = 1e-9
_VERY_COMMON = 0.05  # of a sample's weight


class Binned(NamedTuple):
    """A feature as a model records it, and its bins."""

    feature: Feature
    bins: Bins
    is_usable: bool  # whether a tree could split on it
    is_ordered: bool = True  # whether splits are cuts in the order of its bins, and not sets of them
    #: For some categorical features, [category, fold]: the bins of training rows, where they differ from `bins`.
    out_of_fold: Bytes | None = None


def choose_all_bins(
    survey: Survey, features: Sequence[Feature], weights: Floats | None, max_bins: int
) -> list[Binned | None]:
    """`weights` are those of the survey's sample. None for a feature with more categories than bins."""
    read = [_read(survey, feature, weights, max_bins) for feature in features]

    def finish(at: int) -> Binned | None:
        return found() if callable(found := read[at]) else found

    if len(survey.sample) < _THREADS_PAY_FROM_ROWS:
        return list(map(finish, range(len(read))))
    return in_parallel(finish, len(read))


def _read(
    survey: Survey, feature: Feature, weights: Floats | None, max_bins: int
) -> Binned | Callable[[], Binned] | None:
    """All that needs Polars. What is left is a sort, which any thread may do."""
    if feature.type == "nested":
        return Binned(feature, OrderedBins(()), False)
    distinct = survey.distinct.get(feature.name)
    missing = 0 if distinct is None else count_missing(distinct)
    if distinct is not None and missing == len(distinct):
        return Binned(Feature(feature.name, "empty"), OrderedBins(()), False)
    if feature.type != "category":
        sample, few = store(survey.sample[feature.name]), None if distinct is None else store(distinct)

        def choose() -> Binned:
            bins = ordered_bins(sample, weights, few, max_bins)
            return Binned(feature, bins, bins.count > 1 or missing > 0 or few is None)

        return choose
    if distinct is None or len(names := distinct.drop_nulls().sort()) > max_bins:
        return None
    return Binned(
        feature, CategoryBins(tuple(names), tuple(range(1, len(names) + 1))), len(distinct) > 1, False
    )


def bins_in_declared_order(feature: Feature, dtype: pl.Enum, max_bins: int) -> Binned:
    count = len(dtype.categories)
    bins = 1 + np.arange(count) * min(count, max_bins) // count
    return Binned(feature, CategoryBins(tuple(dtype.categories), tuple(bins.tolist())), True)


def ordered_bins(
    sample: Stored, weights: Floats | None, distinct: Stored | None, max_bins: int
) -> OrderedBins:
    if distinct is not None and len(values := np.unique(distinct.values[distinct.present()])) <= max_bins:
        return OrderedBins(_edges_after(values, np.arange(len(values) - 1), sample.domain))
    values, mass = _mass_of_each_value(sample, weights)
    common = np.flatnonzero(mass >= _VERY_COMMON * (1 - _ROUNDING) * mass.sum())[: max_bins // 4]
    spare = max_bins - 2 * len(common)
    cuts = np.arange(len(values) - 1) if len(values) <= spare else _even_cuts(mass, spare)
    if not len(common):
        return OrderedBins(_edges_after(values, cuts, sample.domain))
    edges = set(_edges_after(values, np.setdiff1d(cuts, [*common, *common - 1]), sample.domain))
    for index in common.tolist():
        edges.update(_edges_around(values, index, sample.domain))
    return OrderedBins(tuple(sorted(edges)))


def _edges_after(values: Array, last_in_bin: Ints, domain: Domain) -> tuple[Threshold, ...]:
    # Adding zero writes -0.0 and 0.0 alike.
    return midpoints(values[last_in_bin] + 0, values[last_in_bin + 1] + 0, domain)


def _edges_around(values: Array, index: int, domain: Domain) -> tuple[Threshold, ...]:
    """Edges right next to a very common value. The sample may have missed its rare neighbours altogether."""
    value, near = values[index].item(), values[max(index - 1, 0) : index + 2]
    if domain.storage is np.int64 or domain.unit > 1:
        whole = np.array([int(value) - 1, int(value), int(value) + 1], object)
        return _edges_after(whole, np.arange(2), domain)
    gap = float(np.diff(near.astype(np.float64)).min(initial=np.inf))
    # Wide enough for the value as a Float32, or with a little rounding error.
    margin = min(max(abs(value) * 2.0**-22, gap * _ROUNDING if gap < np.inf else _ROUNDING**2), gap / 4)
    edges = min(value - margin, math.nextafter(value, -math.inf)), value + margin
    return tuple(edge for edge in edges if math.isfinite(edge))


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
