"""How much each feature matters: in the trees, and to the loss on given data."""

from typing import Any

import numpy as np
import polars as pl

from plboost.errors import require_whole
from plboost.evaluation.evaluate import kind_of
from plboost.evaluation.labelled import floats, mean_loss
from plboost.explain.rows import Sample
from plboost.explain.sources import features_used, split_totals
from plboost.explain.what_if import WhatIf
from plboost.record import Record
from plboost.runtime.arrays import Floats
from plboost.scoring.scorer import Scorer
from plboost.trees.booster import Booster

PERMUTED_ROWS = 50_000
REPEATS = 3


def importance(scorer: Scorer, record: Record, data: Any, repeats: int, sample: Sample) -> pl.DataFrame:
    if data is None:
        return split_importance(scorer.booster)
    repeats = require_whole("repeats", repeats, 1, 1000)
    return _by_permutation(scorer, record, sample.labelled(scorer, record, data), repeats, sample.seed)


def split_importance(booster: Booster) -> pl.DataFrame:
    return _split_totals(booster).sort("gain", descending=True, maintain_order=True)


def _split_totals(booster: Booster) -> pl.DataFrame:
    gain, splits = split_totals(booster)
    return pl.DataFrame(
        {"feature": [feature.name for feature in booster.features], "gain": gain}
    ).with_columns(
        gain_share=(pl.col("gain") / pl.col("gain").sum()).fill_nan(0),
        splits=pl.Series(splits, dtype=pl.Int64),
    )


def _by_permutation(
    scorer: Scorer, record: Record, rows: pl.DataFrame, repeats: int, seed: int
) -> pl.DataFrame:
    """The split totals, with how far the mean loss on `rows` rises when each feature is shuffled."""
    booster, random = scorer.booster, np.random.default_rng([seed, 1])
    # Every feature gets the same shuffles, so that luck does not reorder them.
    shuffles = [random.permutation(rows.height) for _ in range(repeats)]
    weights = np.ones(rows.height) if record.weight is None else floats(rows.get_column(record.weight))
    table, what_if, before = _split_totals(booster), WhatIf(scorer, rows), dict[int, float]()
    rises, names = np.zeros((table.height, repeats)), table["feature"].to_list()
    is_ranking = kind_of(booster.outputs, record) == "ranking"

    def loss_of(span: slice, raw: Floats) -> float:
        # Rescoring only some trees leaves rounding errors, which must not part the rows that tie in a ranking.
        return mean_loss(
            scorer, record, rows[span], raw.astype(np.float32).astype(float) if is_ranking else raw
        )

    for name in features_used(booster):
        values = rows.get_column(name).to_frame()
        for trials in what_if.changing([name]):
            span = trials.span
            if span.start not in before:
                before[span.start] = loss_of(span, scorer.raw(rows[span]))
            after = np.array(
                [loss_of(span, trials.raw(values[order[span]].get_columns())) for order in shuffles]
            )
            rises[names.index(name)] += (after - before[span.start]) * (weights[span].sum() / weights.sum())
    spread = pl.Series(rises.std(axis=1, ddof=1)) if repeats > 1 else pl.lit(None, pl.Float64)
    table = table.with_columns(permutation=pl.Series(rises.mean(axis=1)), permutation_std=spread)
    table = table.fill_nan(None)  # as when no query has a relevant row
    return table.sort("permutation", "gain", descending=True, nulls_last=True, maintain_order=True)
