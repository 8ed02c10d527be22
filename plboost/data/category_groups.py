"""Target statistics for a column with more categories than bins.

Its common categories keep a bin each. The rest are grouped by the mean rank of their targets, in place of
sharing one bin. A training row is grouped by a mean that leaves its own fold out, so that its target cannot
leak into its feature; new rows are grouped by the mean of all folds.
"""

import numpy as np
import polars as pl

from plboost.data.bins import MISSING_BIN, CategoryBins
from plboost.data.choose_bins import Binning
from plboost.data.schema import unnamed
from plboost.data.survey import Survey, sample_keys
from plboost.runtime.arrays import Array, Bytes, Floats

_FOLDS = 5
_COMMON_FROM_ROWS = 100
_PRIOR_ROWS = 3.0


def group_rare_categories(
    binning: Binning, survey: Survey, target: str, weight: str | None, groups: int
) -> Binning:
    chosen, out_of_fold, survey = list(binning.bins), {}, survey.trimmed()
    for index in binning.usable:
        bins = chosen[index]
        if groups and isinstance(bins, CategoryBins) and len(bins.categories) > bins.count > 2 * groups:
            sample = survey.sample
            ranks = unnamed(sample[target]).cast(pl.Float64).rank().to_numpy()
            weights = np.ones(len(ranks)) if weight is None else sample[weight].cast(pl.Float64).to_numpy()
            position = bins.of(sample[binning.features[index].name], np.arange(len(bins.categories) + 1))
            tables = _bin_tables(
                bins, position, survey.keys % _FOLDS, ranks, weights / weights.mean(), groups
            )
            chosen[index] = CategoryBins(bins.categories, tuple(tables[:-1, _FOLDS].tolist()))
            out_of_fold[index] = tables[:, :_FOLDS]
    return binning._replace(bins=tuple(chosen), out_of_fold=out_of_fold)


def _bin_tables(
    bins: CategoryBins, position: Array, fold: Array, ranks: Floats, weights: Floats, groups: int
) -> Bytes:
    """[category or missing, fold left out or none]. The categories come commonest first."""
    shape = len(bins.categories) + 1, _FOLDS
    centred = ranks - np.average(ranks, weights=weights)
    rows, total, weight = (
        np.bincount(position * _FOLDS + fold, values, shape[0] * _FOLDS).reshape(shape)
        for values in (None, centred * weights, weights)
    )
    leave_out = 1 - np.eye(_FOLDS, _FOLDS + 1)
    seen = (rows[:, :, None] * leave_out).sum(axis=1)
    means = (total[:, :, None] * leave_out).sum(axis=1) / (
        (weight[:, :, None] * leave_out).sum(axis=1) + _PRIOR_ROWS
    )

    common = min(int((seen[:-1, _FOLDS] >= _COMMON_FROM_ROWS).sum()), bins.count - groups)
    of_rare_rows = (
        means[common:-1, :_FOLDS]
        .ravel()
        .repeat((rows.astype(np.int64) * (seen[:, :_FOLDS] > 0))[common:-1].ravel())
    )
    edges = (
        np.unique(np.quantile(of_rare_rows, np.arange(1, groups) / groups))
        if len(of_rare_rows)
        else np.empty(0)
    )
    tables: Array = common + 1 + np.searchsorted(edges, means)
    # Where the other folds never saw a category it is unseen, and so teaches the trees what to do with those.
    tables[:, :_FOLDS][seen[:, :_FOLDS] == 0] = MISSING_BIN
    tables = np.minimum(tables, int(tables[common:-1, _FOLDS].max()))
    tables[:common], tables[-1] = np.arange(1, common + 1)[:, None], MISSING_BIN
    return tables.astype(np.uint8)


def out_of_fold_bins(bins: CategoryBins, tables: Bytes, column: pl.Series, first_row: int) -> Array:
    folds = sample_keys(first_row, len(column)) % _FOLDS
    return np.take_along_axis(bins.of(column, tables), folds[:, None], axis=1)[:, 0]
