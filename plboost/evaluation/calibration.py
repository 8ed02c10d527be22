"""Conformal adjustment of quantile predictions."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from plboost.errors import PlboostError
from plboost.evaluation.evaluate import final_losses, labelled_batches
from plboost.io.storage.locations import StorageOptions
from plboost.losses.quantile import LEVEL_TOLERANCE, first_reaching
from plboost.losses.regression import Quantile
from plboost.record import Record
from plboost.scoring.scorer import Scorer
from plboost.trees.booster import Booster

# Shifting one quantile can change its order on the rows where quantiles cross, so repeat a few times.
_PASSES = 10


def calibrate(
    scorer: Scorer, record: Record, data: Any, storage_options: StorageOptions
) -> tuple[Booster, int]:
    """The model with each quantile moved by a constant, and the number of rows that decided it."""
    levels = [loss.level for loss in final_losses(record) if isinstance(loss, Quantile)]
    if not levels:
        raise PlboostError(
            "Only a quantile model can be calibrated. Fit with loss=pb.Quantile([0.05, 0.95])."
        )
    names = {"y": record.target} | ({} if record.weight is None else {"w": record.weight})
    known, raws = [], []
    for batch in labelled_batches(scorer, record, data, storage_options=storage_options):
        known.append(pl.DataFrame({role: batch[name].cast(pl.Float64) for role, name in names.items()}))
        raws.append(scorer.raw(batch))
    rows, raw = pl.concat(known), np.concatenate(raws, axis=1)
    weight = pl.col("w") if "w" in names else None
    effective = rows.height if weight is None else rows.select(weight.sum() ** 2 / (weight**2).sum()).item()
    shares = [_conformal_share(level, effective) for level in levels]

    shifts = np.zeros(len(levels))
    for _ in range(_PASSES):
        ordered = np.sort(raw + shifts[:, None], axis=0)
        errors = [pl.col("y") - pl.lit(pl.Series(prediction)) for prediction in ordered]
        moves = [
            rows.select(first_reaching(*pair, weight)).item() for pair in zip(errors, shares, strict=True)
        ]
        shifts += moves
        if np.abs(moves).max() <= 1e-9 * np.abs(shifts).max():
            break
    return replace(scorer.booster, starts=tuple((scorer.booster.starts + shifts).tolist())), rows.height


def _conformal_share(level: float, rows: float) -> float:
    """The rank (n + 1)·level, rounded outwards, as a share of n. A new row is then covered at least as asked."""
    exact = (rows + 1) * level
    rank = (
        math.ceil(exact * (1 - LEVEL_TOLERANCE))
        if level >= 0.5
        else math.floor(exact * (1 + LEVEL_TOLERANCE))
    )
    if not 1 <= rank <= rows * (1 + LEVEL_TOLERANCE):
        needed = math.ceil(1 / min(level, 1 - level) - 1 - 1e-9)
        raise PlboostError(
            f"Calibrating the {level} quantile needs at least {needed:,} rows of holdout data."
        )
    return (rank - 0.5) / rows
