"""Target statistics for a column with more categories than bins, taken from all its rows.

Its common categories keep a bin each. The rest are grouped by the mean rank of their targets, in place of
sharing one bin. A training row is grouped by a mean that leaves its own fold out, so that its target cannot
leak into its feature; new rows are grouped by the mean of all folds.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from plboost.data.bins import MAX_BINS, MISSING_BIN, CategoryBins, OrderedBins
from plboost.data.choose_bins import Binned, ordered_bins
from plboost.data.ordered import store
from plboost.data.roles import Roles
from plboost.data.schema import Feature, unnamed
from plboost.data.survey import Batch
from plboost.data.units import Units
from plboost.runtime.arrays import Array, Bytes, Floats, Ints

MAX_CATEGORIES = 1 << 20
FOLDS = 5

_FEWEST_ROWS = 3  # a name that fewer rows have is no category, and may be somebody's own
_COMMON_FROM_ROWS = 100
_PRIOR_ROWS = 3.0
_MOST_NAMES_COUNTED = 8 * MAX_CATEGORIES
# Scores and weights are summed as integers, which is exact in any order.
_SCORE_UNIT, _WEIGHT_UNIT, _HEAVIEST = 1 << 14, 1 << 12, 1 << 26
_POWER_STEPS = 20


def fold_of(keys: Floats) -> Array:
    return (keys * FOLDS).astype(np.uint8)


@dataclass(frozen=True, eq=False)
class Tallier:
    """Counts the rows, weight and weighted target scores of each name and fold, for some features."""

    roles: Roles
    units: Units
    target_bins: OrderedBins
    mean_weight: float
    scores: dict[str, Ints]  # for each feature: the score of each class, or of each of the target's bins
    #: For a column with too many names to count, such as an id: those that the sample has more than once.
    candidates: dict[str, pl.Series]

    @classmethod
    def of(
        cls, sample: pl.DataFrame, names: Sequence[str], roles: Roles, units: Units, rows: int
    ) -> "Tallier":
        weights = np.ones(len(sample)) if roles.weight is None else _floats(sample[roles.weight])
        bins = ordered_bins(store(sample[roles.target]), None, None, MAX_BINS)
        tallier = cls(roles, units, bins, float(weights.mean()), {}, {})
        levels = tallier._levels(sample)
        mass = np.bincount(levels, weights, len(roles.classes or ()) or MAX_BINS + 1) / weights.sum()
        for name in names:
            text = unnamed(sample[name]).cast(pl.String)
            score = (
                mass.cumsum() - mass / 2
                if len(roles.classes or ()) <= 2
                else _class_scores(text, levels, mass)
            )
            tallier.scores[name] = np.rint((score - (score * mass).sum()) * _SCORE_UNIT).astype(np.int64)
            if rows > _MOST_NAMES_COUNTED:
                counts = text.unique_counts()
                if (counts == 1).sum() ** 2 > 2 * _MOST_NAMES_COUNTED * (
                    counts == 2
                ).sum():  # Chao's estimate
                    tallier.candidates[name] = text.filter(text.is_duplicated()).unique()
        return tallier

    def _levels(self, rows: pl.DataFrame) -> Array:
        if self.roles.classes is not None:
            return rows[self.roles.target].to_numpy().astype(np.intp)
        self.target_bins.binner(rows[self.roles.target])(0, levels := np.empty(len(rows), np.uint8))
        return levels

    def __call__(self, batches: Iterable[Batch]) -> dict[str, pl.DataFrame]:
        parts: dict[str, list[pl.DataFrame]] = {name: [] for name in self.scores}
        for rows, numbers in batches:
            levels, fold = self._levels(rows), fold_of(self.units.keys(rows, numbers))
            weight = np.full(len(rows), _WEIGHT_UNIT)
            if self.roles.weight is not None:
                scaled = _floats(rows[self.roles.weight]) / self.mean_weight * _WEIGHT_UNIT
                weight = np.rint(scaled.clip(1, _HEAVIEST)).astype(np.int64)
            for name, found in parts.items():
                total = self.scores[name][levels] * weight
                named = pl.LazyFrame({"name": rows[name], "fold": fold, "weight": weight, "total": total})
                if name in self.candidates:
                    named = named.filter(
                        pl.col("name").cast(pl.String).is_in(self.candidates[name].implode())
                    )
                sums = named.group_by("name", "fold").agg(pl.all().sum(), rows=pl.len().cast(pl.Int64))
                found.append(sums.drop_nulls("name").with_columns(pl.col("name").cast(pl.String)).collect())
                if sum(map(len, found)) > 3 * len(found[0]) + MAX_CATEGORIES:
                    found[:] = [merge_tallies(found)]
        return {name: merge_tallies(found) for name, found in parts.items()}


def merge_tallies(tallies: Sequence[pl.DataFrame]) -> pl.DataFrame:
    return tallies[0] if len(tallies) == 1 else pl.concat(tallies).group_by("name", "fold").sum()


def _floats(values: pl.Series) -> Floats:
    return values.cast(pl.Float64).to_numpy()


def _class_scores(names: pl.Series, classes: Array, mass: Floats) -> Floats:
    """Classes have no order. This is the axis along which the names differ most, by reciprocal averaging."""
    codes = names.fill_null("").rank("dense").to_numpy().astype(np.intp)
    others = np.maximum(np.bincount(codes) - 1, 0)[codes] + _PRIOR_ROWS
    score, rows = np.cos(np.arange(len(mass))), np.bincount(classes, minlength=len(mass)) + _COMMON_FROM_ROWS
    for _ in range(_POWER_STEPS):
        own = score[classes] - score[classes].mean()
        # Half of the last score stays, so that an axis of unlike rows cannot win.
        pulled = np.bincount(classes, (np.bincount(codes, own)[codes] - own) / others, len(mass)) / rows
        score = pulled / (np.abs(pulled).max() or 1) + score / 2
    return np.asarray(score / (np.abs(score).max() or 1))


def group_categories(
    feature: Feature, tally: pl.DataFrame, max_bins: int, groups: int, *, all_rare: bool
) -> Binned:
    """With `all_rare` no category keeps a bin of its own, so the bins are in the order of their targets."""
    totals = tally.group_by("name").agg(pl.sum("rows", "weight")).filter(pl.col("rows") >= _FEWEST_ROWS)
    names = totals.sort("weight", "name", descending=[True, False])["name"].head(MAX_CATEGORIES)
    if groups < 2 or max_bins <= 2 * groups or names.is_empty():
        bins = np.minimum(np.arange(1, len(names) + 1), max_bins)
        return Binned(feature, CategoryBins(tuple(names), tuple(bins.tolist())), len(names) > 0, False)
    known = tally.join(names.to_frame().with_row_index(), on="name")
    sums = np.zeros((3, len(names) + 1, FOLDS))
    sums[:, known["index"].to_numpy(), known["fold"].to_numpy()] = (
        known.select("rows", "weight", "total").to_numpy().T
    )
    rows, weight, total = sums[0], sums[1] / _WEIGHT_UNIT, sums[2] / _WEIGHT_UNIT
    common = 0 if all_rare else min(int((rows.sum(axis=1) >= _COMMON_FROM_ROWS).sum()), max_bins - groups)
    tables = _bin_tables(rows, weight, total, common, groups)
    grouped = CategoryBins(tuple(names), tuple(tables[:-1, FOLDS].tolist()))
    return Binned(feature, grouped, True, all_rare, np.ascontiguousarray(tables[:, :FOLDS]))


def _bin_tables(rows: Floats, weight: Floats, total: Floats, common: int, groups: int) -> Bytes:
    """From sums by [category or missing, fold] to bins by [the same, fold left out or none]."""

    def leaving_out(sums: Floats) -> Floats:
        return np.asarray(sums.sum(axis=1, keepdims=True) - np.pad(sums, ((0, 0), (0, 1))))

    seen, means = leaving_out(rows)[:, :FOLDS] > 0, leaving_out(total) / (leaving_out(weight) + _PRIOR_ROWS)
    mass, edges = (rows * seen)[common:].ravel(), np.empty(0)
    if mass.any():
        shares, of_rows = np.arange(1, groups) / groups, means[common:, :FOLDS].ravel()
        edges = np.unique(np.quantile(of_rows, shares, weights=mass, method="inverted_cdf"))
    tables: Array = common + 1 + np.searchsorted(edges, means)
    # Where the other folds never saw a category it is unseen, and so teaches the trees what to do with those.
    tables[:, :FOLDS][~seen] = MISSING_BIN
    tables = np.minimum(tables, int(tables[common:-1, FOLDS].max(initial=common)))
    tables[:common], tables[-1] = np.arange(1, common + 1)[:, None], MISSING_BIN
    return tables.astype(np.uint8)


def out_of_fold_bins(binned: Binned, values: pl.Series, keys: Floats) -> Array:
    assert isinstance(binned.bins, CategoryBins) and binned.out_of_fold is not None
    position = binned.bins.of(values, np.arange(len(binned.out_of_fold)))
    return np.asarray(binned.out_of_fold.ravel().take(position * FOLDS + fold_of(keys)))
