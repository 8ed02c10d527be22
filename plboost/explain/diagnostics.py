"""Where a model is wrong: its residuals, its calibration, and the rows that it misses most."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from plboost.data.schema import require_columns
from plboost.evaluation.evaluate import final_losses, labelled_batches, outcomes
from plboost.explain.importance import row_loss, split_importance
from plboost.explain.outputs import Field, unused_name
from plboost.io.sources import Source
from plboost.losses.quantile import quantile
from plboost.losses.regression import AbsoluteError, Huber, Quantile
from plboost.record import Record
from plboost.runtime.arrays import Floats
from plboost.scoring.scorer import Scorer

_FEATURES_SHOWN = 6


def huber_delta(record: Record) -> float | None:
    """Huber's delta as training left it."""
    loss = final_losses(record)[0]
    return loss.delta if isinstance(loss, Huber) else None


def predicted(scorer: Scorer, record: Record, rows: pl.DataFrame) -> list[pl.DataFrame]:
    """For each output: `y`, `w` and `f` as in `outcomes`, with the `prediction` and the `residual`."""
    prediction = scorer.booster.outputs.link.inverse(pl.col("f"))
    return [
        known.with_columns(prediction=prediction, residual=pl.col("y") - prediction)
        for known in outcomes(scorer, record, rows)
    ]


def histogram(values: Floats, weights: Floats, edges: Floats) -> pl.DataFrame:
    """The bins that hold anything: `low`, `high`, `rows`, and their `share` of the weight."""
    bin_of = np.searchsorted(edges[1:-1], values, side="right")
    rows, weight = (np.bincount(bin_of, each, len(edges) - 1) for each in (None, weights))
    table = pl.DataFrame({"low": edges[:-1], "high": edges[1:], "rows": rows, "share": weight / weight.sum()})
    return table.filter(pl.col("rows") > 0)


def calibration_table(scorer: Scorer, record: Record, rows: pl.DataFrame, bins: int) -> pl.DataFrame:
    """For bins of equal weight, from low predictions to high: the mean `predicted`, and an `actual` `statistic`."""
    y, w, tables = pl.col("y"), pl.col("w"), []
    mean = (y * w).sum() / w.sum()
    for known, loss in zip(predicted(scorer, record, rows), final_losses(record), strict=True):
        statistics = {"mean": mean}
        if isinstance(loss, Quantile):
            statistics = {f"{loss.level} quantile": quantile(y, loss.level, w)}
        elif isinstance(
            loss, Huber | AbsoluteError
        ):  # they aim at or near the median, so the mean may be far off
            statistics["median"] = quantile(y, 0.5, w)
        # Equal predictions share the bin of their middle, or the order of the rows would decide.
        middle = (w.cum_sum() - w / 2) / w.sum()
        binned = known.sort("prediction").with_columns(middle=middle)
        place = ((pl.col("middle") * w).sum() / w.sum()).over("prediction")
        groups = binned.group_by(bin=(place * bins).cast(pl.Int64).clip(0, bins - 1) + 1, maintain_order=True)
        shared = {"rows": pl.len(), "predicted": (pl.col("prediction") * w).sum() / w.sum()}
        tables += [
            groups.agg(**shared, actual=actual).with_columns(statistic=pl.lit(name))
            for name, actual in statistics.items()
        ]
    return pl.concat(tables)


class Outliers(NamedTuple):
    #: The worst rows: their number in the data, `keep`, target, prediction, residual and leading features.
    worst: pl.DataFrame
    #: How many rows lie beyond Huber's delta.
    beyond_delta: int


def find_outliers(
    scorer: Scorer, record: Record, source: Source, keep: Sequence[str], count: int
) -> Outliers:
    """The rows of highest loss. With a Huber delta, only those beyond it."""
    booster, delta = scorer.booster, huber_delta(record)
    output = Field.usual(booster.outputs).output
    loss = row_loss(final_losses(record)[output], booster.outputs.link)
    is_outlier = pl.lit(True) if delta is None else pl.col("residual").abs() > delta
    with source.reading():
        schema = source.frame.collect_schema()
        require_columns(keep, schema, "`keep`")
        number, prediction, residual, cost = (
            unused_name(name, schema) for name in ("row", "prediction", "residual", "loss")
        )
        weight = [] if record.weight is None else [record.weight]
        leading = split_importance(booster)["feature"].head(_FEATURES_SHOWN)
        shown = list(dict.fromkeys([number, *keep, record.target, prediction, residual, *weight, *leading]))
        worst, found = None, 0
        for batch in labelled_batches(
            scorer, record, source.frame.with_row_index(number), keep=[number, *keep]
        ):
            known = predicted(scorer, record, batch)[output]
            added = {prediction: pl.col("prediction"), residual: pl.col("residual"), cost: loss}
            rows = batch.hstack(known.select(**added)).filter(known.with_columns(out=is_outlier)["out"])
            found += rows.height
            worst = rows if worst is None else pl.concat([worst, rows])
            worst = worst.top_k(count, by=[cost, number], reverse=[False, True])
    assert worst is not None  # data without rows is refused
    worst = worst.sort(cost, number, descending=[True, False])
    return Outliers(pl.DataFrame(map(worst.get_column, shown)), 0 if delta is None else found)
