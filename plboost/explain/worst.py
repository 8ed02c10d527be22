"""The rows that cost a model most."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from plboost.data.schema import column
from plboost.evaluation.evaluate import kind_of
from plboost.evaluation.judged import Judged
from plboost.evaluation.labelled import judged, labelled_batches, row_losses
from plboost.evaluation.named import NDCG_DEPTH
from plboost.evaluation.tables import class_labels
from plboost.explain.diagnostics import huber_delta, placed
from plboost.explain.importance import split_importance
from plboost.explain.outputs import Field, unused_name
from plboost.explain.rows import Sample, rows_at_once
from plboost.io.sources import Source
from plboost.losses.links import SOFTMAX
from plboost.record import Record
from plboost.runtime.arrays import Floats
from plboost.scoring.scorer import Scorer

_FEATURES_SHOWN = 6


class Worst(NamedTuple):
    #: Their number in the data, `keep`, target, prediction, weight and leading features.
    shown: pl.DataFrame
    #: The same rows, with all that the model reads.
    rows: pl.DataFrame
    #: How many rows lie beyond Huber's delta.
    beyond_delta: int


def worst_rows(
    scorer: Scorer, record: Record, source: Source, keep: Sequence[str], count: int, queries: Sample
) -> Worst:
    """Those of highest weighted loss; with a Huber delta, only those beyond it. A ranking's are among `queries`."""
    booster, delta = scorer.booster, huber_delta(record)
    is_ranking = kind_of(booster.outputs, record) == "ranking"
    with source.reading():
        taken = {*source.frame.collect_schema(), record.target, record.weight or ""}
        number, cost = unused_name("row", taken), unused_name("cost", taken)
        numbered = source.frame.with_row_index(number)
        batches: Iterable[pl.DataFrame] = labelled_batches(scorer, record, numbered, keep=[number, *keep])
        if is_ranking:
            batches = [queries.draw(batches, record.group)]
        worst, found, added = list[pl.DataFrame](), 0, []
        for batch in (some for whole in batches for some in whole.iter_slices(rows_at_once(scorer, whole))):
            rows = judged(scorer, record, batch)
            if is_ranking:
                about, costs = _misplaced(rows)
            else:
                about, costs = _predicted(rows), row_losses(scorer, record, batch, rows.raw) * rows.weight
            added = [unused_name(name, taken) for name in about.columns]
            counts = costs > 0 if delta is None else np.abs(rows.residual) > delta
            batch = batch.with_columns(*map(pl.Series.alias, about, added), pl.Series(cost, costs)).filter(
                counts
            )
            found += batch.height
            worst = [pl.concat([*worst, batch]).top_k(count, by=[cost, number], reverse=[False, True])]
    table = worst[0].sort(cost, number, descending=[True, False])
    roles = [record.group if is_ranking else None, record.target, *added, record.weight, booster.exposure]
    leading = split_importance(booster).filter(pl.col("splits") > 0)["feature"].head(_FEATURES_SHOWN)
    shown = dict.fromkeys(name for name in [number, *keep, *roles, *leading] if name is not None)
    return Worst(table.select(map(column, shown)), table, 0 if delta is None else found)


def _predicted(rows: Judged) -> pl.DataFrame:
    labels = pl.Series(class_labels(rows.outputs))
    if rows.outputs.link == SOFTMAX:
        likeliest, chance = labels.gather(rows.raw.argmax(axis=0)), np.exp(-rows.losses)
        return pl.DataFrame({"predicted class": likeliest, "probability of the actual": chance})
    if rows.outputs.link.name == "logit":
        return pl.DataFrame({f"probability of {labels[-1]}": rows.prediction})
    usual = rows.each_quantile()[Field.usual(rows.outputs).output]
    return pl.DataFrame({"prediction": usual.prediction, "residual": usual.residual})


def _misplaced(rows: Judged) -> tuple[pl.DataFrame, Floats]:
    """What each row takes from its query's NDCG by standing lower than it should."""

    def discount(position: str) -> pl.Expr:
        return (pl.col(position) <= NDCG_DEPTH) / (pl.col(position) + 1).log(2)

    y = pl.col("y")
    gain = 2 ** (y - y.max()) - 2 ** -y.max()
    # Rows of one grade may change places for nothing, so each is held only to the last of their places.
    table = placed(rows).with_columns(due=y.rank("max", descending=True).over("query"))
    lost = (
        gain * (discount("due") - discount("position")) / (gain * discount("best")).sum() * pl.col("w").mean()
    )
    costs = table.select(lost.over("query").fill_nan(0)).to_series().to_numpy()
    return table.select("position", prediction="score"), costs
