"""Which rows each fold of a cross-validation holds out, and which it trains on."""

import heapq
from collections.abc import Iterator
from itertools import groupby

import numpy as np
import polars as pl

from plboost.data.schema import count_missing, unnamed
from plboost.errors import PlboostError
from plboost.runtime.arrays import Bools, Ints

_NEVER_HELD_OUT = -1


def make_folds(
    rows: pl.DataFrame, folds: int | str, group: str | None, time: str | None, classes: str | None, seed: int
) -> tuple[pl.Series, Iterator[tuple[Bools, Bools]]]:
    """Each row's fold, and for each fold its training and held-out rows. Folds share out the column `classes`."""
    random, strata = np.random.default_rng(seed), np.zeros(rows.height, np.int64)
    if classes is not None:
        strata = unnamed(rows[classes]).rank("dense").fill_null(0).cast(pl.Int64).to_numpy()
    least = folds if isinstance(folds, int) and time is None else 2
    groups = None if group is None else _ranks(rows[group], "group", least)
    if isinstance(folds, str):
        fold_of = _ranks(rows[folds], "folds", 2)
        if groups is not None and pl.DataFrame([groups, fold_of]).n_unique() > groups.max() + 1:
            raise PlboostError(
                f"The `folds` column {folds!r} parts rows that have the same {group!r}. "
                "Leave out `group`, or give `folds` as a number."
            )
        return rows[folds].alias("fold"), _splits(fold_of, False, None)
    if time is not None:
        fold_of = _periods(rows[time], folds)
    else:
        fold_of = (
            _dealt(strata, folds, random) if groups is None else _by_group(groups, strata, folds, random)
        )
    fold = pl.Series("fold", fold_of).replace(_NEVER_HELD_OUT, None)
    return fold, _splits(fold_of, time is not None, None if time is None else groups)


def _ranks(values: pl.Series, option: str, least: int) -> Ints:
    """Each row's place among the column's distinct values, of which there must be at least `least`."""
    if values.dtype.is_nested() or values.dtype == pl.Object:
        raise PlboostError(
            f"The `{option}` column {values.name!r} has dtype {values.dtype}. Use a plain column."
        )
    if missing := count_missing(values):
        raise PlboostError(
            f"The `{option}` column {values.name!r} is missing in {missing:,} of the rows. "
            "Filter them out or fill them."
        )
    if (distinct := unnamed(values).n_unique()) < least:
        raise PlboostError(
            f"The `{option}` column {values.name!r} has {distinct} distinct values, and these folds need {least}. "
            "Use fewer `folds` or another column."
        )
    return (unnamed(values).rank("dense").cast(pl.Int64) - 1).to_numpy()


def _dealt(strata: Ints, folds: int, random: np.random.Generator) -> Ints:
    """Shuffled rows dealt in turn, one class after the other, so that each fold has its share of each."""
    if (rows := len(strata)) < folds:
        raise PlboostError(f"The data has {rows} rows, too few for {folds} `folds`. Use fewer.")
    order = random.permutation(rows)
    fold_of = np.empty(rows, np.int64)
    fold_of[order[np.argsort(strata[order], stable=True)]] = np.arange(rows) % folds
    return fold_of


def _by_group(groups: Ints, strata: Ints, folds: int, random: np.random.Generator) -> Ints:
    """Groups are placed by their rarest class, and the largest first: each joins the fold with the least of it.

    Those with only the commonest class, which are all if there are no classes, even out the folds' sizes.
    """
    by_rarity = np.bincount(strata).argsort(stable=True).argsort()[strata]
    sizes, commonest = np.bincount(groups), by_rarity.max()
    rarest = np.full(len(sizes), commonest)
    np.minimum.at(rarest, groups, by_rarity)
    amounts = np.bincount(groups[by_rarity == rarest[groups]])
    order, fold_of = random.permutation(len(sizes)), np.empty(len(sizes), np.int64)
    order = order[np.lexsort((-amounts[order], rarest[order]))]
    loads = [(0, 0, fold) for fold in range(folds)]
    for stratum, alike in groupby(order.tolist(), rarest.item):
        loads = sorted((rows if stratum == commonest else 0, rows, fold) for _, rows, fold in loads)
        for group in alike:
            load, rows, fold = loads[0]
            fold_of[group] = fold
            heapq.heapreplace(loads, (load + amounts.item(group), rows + sizes.item(group), fold))
    return fold_of[groups]


def _periods(times: pl.Series, folds: int) -> Ints:
    """`folds` + 1 periods of nearly equal rows, with equal times kept together. The first is never held out."""
    if not (times.dtype.is_temporal() or times.dtype.is_numeric()):
        raise PlboostError(
            f"The `time` column {times.name!r} has dtype {times.dtype}. Cast it to a date or number."
        )
    ranks = _ranks(times, "time", folds + 1)
    reached = np.cumsum(np.bincount(ranks))
    starts = [0]
    for period in range(1, folds + 1):
        even = int(np.abs(reached - len(ranks) * period / (folds + 1)).argmin()) + 1
        starts.append(min(max(even, starts[-1] + 1), len(reached) - 1 - folds + period))
    return np.searchsorted(starts[1:], ranks, side="right") + _NEVER_HELD_OUT


def _splits(fold_of: Ints, in_time: bool, groups: Ints | None) -> Iterator[tuple[Bools, Bools]]:
    """For each fold, the rows to train on and those held out."""
    for fold in range(fold_of.max() + 1):
        held_out = fold_of == fold
        training = fold_of < fold if in_time else ~held_out
        if groups is not None:
            training &= ~np.isin(groups, groups[held_out])
            if not training.any():
                raise PlboostError(
                    f"Every `group` before fold {fold} recurs in it, so nothing is left to train on. "
                    "Leave out `group` or `time`."
                )
        yield training, held_out
