"""`Model.calibrate`."""

from dataclasses import replace
from typing import Any

import numpy as np

from plboost.errors import PlboostError
from plboost.evaluation.labelled import final_losses, judged, labelled_batches
from plboost.evaluation.levels import adjustments
from plboost.io.storage.locations import StorageOptions
from plboost.losses.outputs import Quantiles
from plboost.losses.regression import Quantile
from plboost.record import Record
from plboost.scoring.scorer import Scorer
from plboost.trees.booster import Booster


def calibrate(
    scorer: Scorer, record: Record, data: Any, storage_options: StorageOptions
) -> tuple[Booster, int]:
    """The model with its quantiles moved to their levels, and the number of rows that decided it."""
    booster, levels = (
        scorer.booster,
        [loss.level for loss in final_losses(record) if isinstance(loss, Quantile)],
    )
    if not levels:
        raise PlboostError(
            "Only a quantile model can be calibrated. Fit with loss=pb.Quantile([0.05, 0.95])."
        )
    outputs, trend = booster.outputs, booster.trend
    targets, raws, weights = [], [], []
    for batch in labelled_batches(scorer, record, data, storage_options=storage_options):
        scale: Any = 1.0
        if trend is not None and trend.multiplies and not isinstance(outputs, Quantiles):
            scale = batch.select(trend.level().exp()).to_series().to_numpy()  # it multiplies the start too
        rows = judged(scorer, record, batch)
        targets.append(rows.y / scale)
        raws.append(rows.raw / scale)
        weights.append(rows.weight)
    y, monotone = np.concatenate(targets), any((record.options.get("monotone") or {}).values())
    moves = adjustments(levels, np.concatenate(raws, axis=1), y, np.concatenate(weights), monotone=monotone)
    if isinstance(outputs, Quantiles):
        return replace(booster, outputs=replace(outputs, adjustments=moves)), len(y)
    return replace(booster, starts=(booster.starts[0] + moves[0].shift,)), len(y)
