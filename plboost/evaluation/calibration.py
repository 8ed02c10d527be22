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
) -> tuple[Booster, list[list[float]]]:
    """The model with its quantiles moved to their levels, and the `calibration` with which `fit` gives it."""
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
            scale = batch.select(trend.level().exp()).to_series().to_numpy()  # it multiplies the shift too
        rows = judged(scorer, record, batch)
        targets.append(rows.y / scale)
        raws.append(rows.raw / scale)
        weights.append(rows.weight)
    y, monotone = np.concatenate(targets), any((record.options.get("monotone") or {}).values())
    moves = adjustments(levels, np.concatenate(raws, axis=1), y, np.concatenate(weights), monotone=monotone)
    if isinstance(outputs, Quantiles):
        return replace(booster, outputs=replace(outputs, adjustments=moves)), list(map(list, moves))
    earlier = sum(move[-1] for move in record.options.get("calibration") or ())
    return shifted(booster, moves[0].shift), [list(moves[0]._replace(shift=earlier + moves[0].shift))]


def shifted(booster: Booster, shift: float) -> Booster:
    """For one output. The last tree carries the shift, so that the model's first rounds stay as they stood."""
    ensembles = list(booster.ensembles)
    for at, trees in reversed(list(enumerate(ensembles))):
        if len(trees):
            value = trees.nodes.value + shift * ((trees.tree_of == len(trees) - 1) & ~trees.is_split)
            ensembles[at] = replace(trees, nodes=trees.nodes._replace(value=value))
            return replace(booster, ensembles=tuple(ensembles))
    return replace(booster, starts=(booster.starts[0] + shift,))
