"""How much each feature matters: in the trees, and to the loss on given data."""

from typing import Any

import numpy as np
import polars as pl

from plboost.errors import require_whole
from plboost.evaluation.evaluate import final_losses, outcomes
from plboost.explain.rows import Sample
from plboost.explain.sources import features_used, split_totals
from plboost.explain.what_if import WhatIf
from plboost.losses.base import Loss
from plboost.losses.links import Link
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


def row_loss(loss: Loss | None, link: Link) -> pl.Expr:
    """The loss of `f` given `y`. A model does not keep a user's own loss, so squared error stands in for it."""
    y, f = pl.col("y"), pl.col("f")
    return (y - link.inverse(f)) ** 2 if loss is None else loss.value(y, f)


def _by_permutation(
    scorer: Scorer, record: Record, rows: pl.DataFrame, repeats: int, seed: int
) -> pl.DataFrame:
    """The split totals, with how far the mean loss on `rows` rises when each feature is shuffled."""
    booster, random = scorer.booster, np.random.default_rng([seed, 1])
    # Every feature gets the same shuffles, so that luck does not reorder them.
    shuffles = [random.permutation(rows.height) for _ in range(repeats)]
    known, raw = outcomes(scorer, record, rows)[0].drop("f"), scorer.raw(rows)
    weights = known["w"].to_numpy() / known["w"].to_numpy().sum()
    losses = [row_loss(loss, booster.outputs.link) for loss in final_losses(record)]

    def mean_loss(ordered: Floats) -> float:
        by_output = [
            known.with_columns(f=pl.Series(values)).select(loss).to_series().to_numpy()
            for loss, values in zip(losses, ordered, strict=True)
        ]
        return float((np.mean(by_output, axis=0) * weights).sum())

    table, before = _split_totals(booster), mean_loss(np.sort(raw, axis=0))
    rises = np.zeros((table.height, repeats))
    what_if, names = WhatIf(scorer, rows), table["feature"].to_list()
    for name in features_used(booster):
        values = rows.get_column(name).to_frame()
        (trials,) = what_if.changing([name])
        shuffled = (trials.raw(values[order].get_columns()) for order in shuffles)
        rises[names.index(name)] = [mean_loss(np.sort(raw, axis=0)) - before for raw in shuffled]
    spread = pl.Series(rises.std(axis=1, ddof=1)) if repeats > 1 else pl.lit(None, pl.Float64)
    table = table.with_columns(permutation=pl.Series(rises.mean(axis=1)), permutation_std=spread)
    return table.sort("permutation", "gain", descending=True, maintain_order=True)
