"""Predictions with some features changed, scoring only the trees that could notice."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
import polars as pl

from plboost.data.schema import column
from plboost.explain.rows import rows_at_once
from plboost.explain.sources import sources_of
from plboost.runtime.arrays import Floats
from plboost.scoring.scorer import Scorer
from plboost.trees.booster import Booster
from plboost.trees.ensemble import Ensemble

_CELLS_AT_ONCE, _ROWS_AT_ONCE = 1 << 22, 1 << 18


@dataclass(frozen=True)
class Trials:
    """Some of the rows, ready to be scored with other values."""

    span: slice
    rows: pl.DataFrame  # only the columns that are read again
    whole: Scorer
    noticing: Scorer
    others: Floats  # the start, and the sum of the trees that cannot notice

    @property
    def at_once(self) -> int:
        """Enough trials to keep the threads busy, in bounded memory."""
        width = max(self.rows.width, len(self.others))
        return max(1, min(_ROWS_AT_ONCE, _CELLS_AT_ONCE // width) // self.rows.height)

    def raw(self, changes: Sequence[pl.Series | pl.Expr], trials: int = 1) -> Floats:
        """As `Scorer.raw`, for `trials` copies of the rows, one after another, with `changes` made."""
        rows = pl.concat([self.rows] * trials, rechunk=True).with_columns(changes)
        raw = self.noticing.raw(rows).reshape(len(self.others), trials, -1) + self.others[:, None]
        return self.whole.with_trend(raw.reshape(len(raw), -1) + self.whole.offset(rows), rows)


class WhatIf:
    def __init__(self, scorer: Scorer, rows: pl.DataFrame) -> None:
        self._scorer, self._rows, step = scorer, rows, rows_at_once(scorer, rows)
        self._trees, self._step = replace(scorer.booster, offset=None, exposure=None, trend=None), step
        trees = Scorer(self._trees)
        self._sums = lru_cache(1)(lambda first: trees.raw(rows.slice(first, step)))

    def changing(self, names: Sequence[str]) -> Iterator[Trials]:
        """All the rows, a bounded number of outputs at a time."""
        booster, noticing = self._scorer.booster, Scorer(_noticing(self._trees, names))
        beside = booster.offset, booster.exposure, booster.trend.time.name if booster.trend else None
        read = dict.fromkeys([*noticing.booster.dtypes, *(name for name in beside if name is not None)])
        columns = self._rows.select(map(column, read))
        for first in range(0, columns.height, self._step):
            span = slice(first, first + self._step)
            others = self._sums(first) - noticing.raw(columns[span])
            yield Trials(span, columns[span], self._scorer, noticing, others)


def _noticing(booster: Booster, names: Sequence[str]) -> Booster:
    """The trees that read any of these features, with only the features that those trees read."""
    sources, count = sources_of(booster), len(booster.features)
    changed = {index for index, feature in enumerate(booster.features) if feature.name in names}
    moved = [index for index, each in enumerate(sources) if changed.intersection(each)]
    ensembles = []
    for ensemble in booster.ensembles:
        if len(noticing := ensemble.tree_of[np.isin(ensemble.nodes.feature, moved)]):
            ensembles.append(ensemble.only(np.bincount(noticing, minlength=len(ensemble)) > 0))
    read = changed.union(*(sources[index] for ensemble in ensembles for index in ensemble.used_features))
    kept = [index for index, each in enumerate(sources) if read.issuperset(each)]
    return replace(
        booster,
        features=tuple(booster.features[index] for index in kept if index < count),
        derived=tuple(booster.derived[index - count] for index in kept if index >= count),
        starts=(0.0,) * len(booster.starts),
        ensembles=tuple(_on_inputs(ensemble, kept) for ensemble in ensembles),
    )


def _on_inputs(ensemble: Ensemble, kept: list[int]) -> Ensemble:
    nodes = ensemble.nodes
    feature = np.where(ensemble.is_split, np.searchsorted(kept, nodes.feature), nodes.feature)
    return replace(
        ensemble, bins=tuple(ensemble.bins[index] for index in kept), nodes=nodes._replace(feature=feature)
    )
