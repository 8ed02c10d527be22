"""Predictions with some features changed, scoring only the trees that could notice."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from plboost.runtime.arrays import Floats
from plboost.scoring.program import used_features
from plboost.scoring.scorer import Scorer
from plboost.trees.ensemble import Ensemble


class WhatIf:
    """Rescoring of `rows`, whose raw predictions are `raw`, with other values for the features `names`."""

    def __init__(self, scorer: Scorer, rows: pl.DataFrame, raw: Floats, names: Sequence[str]) -> None:
        booster = scorer.booster
        changed = [index for index, feature in enumerate(booster.features) if feature.name in names]
        ensembles = []
        for ensemble in booster.ensembles:
            noticing = ensemble.tree_of[np.isin(ensemble.nodes.feature, changed)]
            if len(noticing):
                ensembles.append(ensemble.only(np.bincount(noticing, minlength=len(ensemble)) > 0))
        read = sorted({*changed, *(index for ensemble in ensembles for index in used_features(ensemble))})
        part = replace(
            booster,
            features=tuple(booster.features[index] for index in read),
            offset=None,
            starts=(0.0,) * len(booster.starts),
            ensembles=tuple(_on_features(ensemble, read) for ensemble in ensembles),
        )
        self._scorer, self._raw = Scorer(part), raw
        self._rows = pl.DataFrame(rows.get_column(name) for name in part.dtypes)
        self._before = self._scorer.raw(self._rows)

    def raw(self, changed: pl.DataFrame) -> Floats:
        """[output, trial, row], quantiles in order. `changed` holds one trial's values after another's."""
        trials = changed.height // self._rows.height
        rows = pl.concat([self._rows] * trials, rechunk=True).with_columns(changed.get_columns())
        after = self._scorer.raw(rows).reshape(len(self._raw), trials, -1)
        raw = self._raw[:, None] + (after - self._before[:, None])
        return np.sort(raw, axis=0) if len(raw) > 1 else raw

    @property
    def trials_at_once(self) -> int:
        """Enough to keep the threads busy, in bounded memory."""
        return max(1, min(1 << 18, (1 << 22) // self._rows.width) // self._rows.height)


def _on_features(ensemble: Ensemble, kept: list[int]) -> Ensemble:
    nodes = ensemble.nodes
    feature = np.where(ensemble.is_split, np.searchsorted(kept, nodes.feature), nodes.feature)
    return replace(
        ensemble, bins=tuple(ensemble.bins[index] for index in kept), nodes=nodes._replace(feature=feature)
    )
