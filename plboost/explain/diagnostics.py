"""Where a model is wrong: its residuals, its calibration, and what a ranking puts first."""

from typing import Any

import numpy as np
import polars as pl

from plboost.evaluation.judged import Judged
from plboost.evaluation.labelled import final_loss, final_losses, judged
from plboost.evaluation.named import NDCG_DEPTH
from plboost.evaluation.tables import class_code
from plboost.explain.rows import rows_at_once
from plboost.losses.links import SOFTMAX
from plboost.losses.quantile import quantile
from plboost.losses.regression import AbsoluteError, Huber, Quantile
from plboost.record import Record
from plboost.runtime.arrays import Floats
from plboost.scoring.scorer import Scorer


def huber_delta(record: Record) -> float | None:
    """Huber's delta as training left it."""
    return loss.delta if isinstance(loss := final_loss(record), Huber) else None


def histogram(values: Floats, weights: Floats, edges: Floats) -> pl.DataFrame:
    """The bins that hold anything: `low`, `high`, `rows`, and their `share` of the weight."""
    bin_of = np.searchsorted(edges[1:-1], values, side="right")
    rows, weight = (np.bincount(bin_of, each, len(edges) - 1) for each in (None, weights))
    table = pl.DataFrame({"low": edges[:-1], "high": edges[1:], "rows": rows, "share": weight / weight.sum()})
    return table.filter(pl.col("rows") > 0)


def _compared(rows: Judged, label: Any) -> list[pl.DataFrame]:
    """For each quantile, or else once: `y`, its `prediction` and their weight `w`, per unit of any exposure."""
    if label is not None:
        rows = rows.of_class(class_code(rows.outputs, label))
    if rows.outputs.link == SOFTMAX:
        is_right = rows.raw.argmax(axis=0) == rows.codes
        return [pl.DataFrame({"y": is_right * 1.0, "prediction": rows.chances.max(axis=0), "w": rows.weight})]
    return [
        pl.DataFrame({"y": each.y, "prediction": each.rate, "w": each.weight * each.exposure})
        .with_columns(pl.col("y") / each.exposure)
        .filter(pl.col("w") > 0)
        for each in rows.each_quantile()
    ]


def calibration_table(
    scorer: Scorer, record: Record, rows: pl.DataFrame, bins: int, label: Any
) -> pl.DataFrame:
    """For bins of equal weight, from low predictions to high: the mean `predicted`, and an `actual` `statistic`.

    Of several classes, it is of the one that `label` names, or else of each row's likeliest.
    """
    slices = rows.iter_slices(rows_at_once(scorer, rows))
    compared = zip(*(_compared(judged(scorer, record, some), label) for some in slices), strict=True)
    y, w, tables = pl.col("y"), pl.col("w"), []
    mean = (y * w).sum() / w.sum()
    for known, loss in zip(map(pl.concat, compared), final_losses(record), strict=True):
        statistics = {"mean": mean}
        if isinstance(loss, Quantile):
            statistics = {f"{loss.level} quantile": quantile(y, loss.level, w)}
        elif isinstance(loss, Huber | AbsoluteError):  # they aim near the median, so the mean may be far off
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
    return pl.concat(tables)  # type: ignore[no-any-return]


def placed(rows: Judged) -> pl.DataFrame:
    """Each row's `y` and `w`, with its `position` in its `query` from 1, and that in the `best` order."""
    table = pl.DataFrame({"query": rows.query, "y": rows.y, "w": rows.weight, "score": rows.raw[0]})
    # Ties fall at random, or rows that came sorted by relevance would flatter the model.
    position = pl.col("score").rank("random", descending=True, seed=0).over("query")
    return table.with_columns(
        position=position, best=pl.col("y").rank("ordinal", descending=True).over("query")
    )


def relevance_by_position(rows: Judged) -> pl.DataFrame:
    """The mean relevance at each of the first positions, with each query weighted as NDCG weights it."""
    table = placed(rows).with_columns(
        pl.col("w").mean().over("query"), usual=pl.col("y").mean().over("query")
    )

    def means(position: str, relevance: str) -> pl.Series:
        first = table.filter(pl.col(position) <= NDCG_DEPTH).group_by(position)
        mean = (pl.col(relevance) * pl.col("w")).sum() / pl.col("w").sum()
        return first.agg(mean).sort(position)[relevance]

    orders = {
        "model": means("position", "y"),
        "best": means("best", "y"),
        "random": means("position", "usual"),
    }
    return pl.DataFrame(orders).with_row_index("position", 1)
