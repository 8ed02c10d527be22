"""`Model.evaluate`."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np
import polars as pl

from plboost.errors import PlboostError
from plboost.evaluation.groups import By as By
from plboost.evaluation.groups import Groups, keys_of, listed
from plboost.evaluation.labelled import final_loss, judged, labelled_batches, open_labelled
from plboost.evaluation.metrics import Meter, Metric, resolve_metric
from plboost.evaluation.named import EXPOSURE, WEIGHT, Named, named_metrics
from plboost.evaluation.tallies import added
from plboost.io.storage.locations import StorageOptions
from plboost.losses.links import LOG, LOGIT, SOFTMAX
from plboost.losses.outputs import Outputs, Quantiles
from plboost.losses.regression import Quantile
from plboost.losses.softmax import Ranking
from plboost.record import Record
from plboost.scoring.scorer import Scorer

Metrics = str | Metric | Iterable[str | Metric] | None
Kind = Literal["numbers", "quantiles", "amounts", "classes", "ranking"]

_OF_ANY_NUMBER = ["rmse", "mae", "mean_target", "mean_prediction"]
_CONSTANTS = ["constant_loss", "constant_average_precision", "constant_brier", "constant_accuracy"]
_SUITED: dict[Kind, list[str]] = {
    "numbers": ["loss", *_OF_ANY_NUMBER, "r2"],
    "quantiles": ["loss", *_OF_ANY_NUMBER, "coverage", "r2"],
    "amounts": ["loss", "deviance_explained", "gini", "predicted_over_actual"],
    "classes": ["loss", "auc", "average_precision", "brier", "accuracy"],
    "ranking": ["ndcg"],
}


def kind_of(outputs: Outputs, record: Record) -> Kind:
    loss = final_loss(record)
    if isinstance(loss, Ranking):
        return "ranking"
    if outputs.link in (LOGIT, SOFTMAX):
        return "classes"
    return "amounts" if outputs.link == LOG else "quantiles" if isinstance(loss, Quantile) else "numbers"


def suited_metrics(outputs: Outputs, record: Record) -> list[str]:
    """The metrics that say most about a model."""
    available = named_metrics(outputs, final_loss(record))
    return [name for name in _SUITED[kind_of(outputs, record)] if name in available]


def chosen_metrics(outputs: Outputs, record: Record, metrics: Metrics) -> list[Named]:
    loss = final_loss(record)
    if metrics is None:
        available = named_metrics(outputs, loss)
        names = dict.fromkeys([*suited_metrics(outputs, record), *_OF_ANY_NUMBER, "r2", *_CONSTANTS])
        return [available[name] for name in names if name in available]
    return [resolve_metric(metric, outputs, loss, stopping=False) for metric in listed(metrics)]


def evaluate(
    scorer: Scorer,
    record: Record,
    data: Any,
    by: By,
    storage_options: StorageOptions,
    metrics: Metrics = None,
) -> pl.DataFrame:
    booster, outputs = scorer.booster, scorer.booster.outputs
    measured = [Named("weight", None, (WEIGHT,), np.asarray)] if record.weight is not None else []
    measured += [Named("exposure", None, (EXPOSURE,), np.asarray)] if booster.exposure is not None else []
    measured += chosen_metrics(outputs, record, metrics)
    levels = outputs.labels.to_frame() if isinstance(outputs, Quantiles) else None

    by = None if by is None else listed(by)
    source, frame = data = open_labelled(scorer, record, data, storage_options, by)
    with source.reading():
        keys, packed = keys_of(by, frame), max(frame.collect_schema(), key=len) + "_"
    _require_distinct(list(keys), [*(levels.columns if levels is not None else ()), "rows"], measured)

    groups, counts, centres = Groups(), np.zeros(0), dict[str, float]()
    meters = [Meter(measured) for _ in range(1 if levels is None else levels.height)]
    add = (
        {packed: pl.struct(values.alias(str(at)) for at, values in enumerate(keys.values()))} if keys else {}
    )
    for batch in groups.large_enough(labelled_batches(scorer, record, data, add=add)):
        part = groups.of(batch[packed].struct.unnest()) if keys else None
        rows = replace(judged(scorer, record, batch), part=part, parts=len(groups), centres=centres)
        counts = added(counts, part, np.broadcast_to(1.0, batch.height), len(groups))
        for meter, each in zip(meters, rows.each_quantile(), strict=True):
            meter.add(each)

    order, labels = groups.in_order()
    columns = [values.alias(name) for name, values in zip(keys, labels, strict=True)]
    if levels is not None:
        columns = [values.gather(np.arange(len(order)).repeat(levels.height)) for values in columns]
        columns.append(pl.Series(outputs.label, np.tile(levels.to_series(), len(order))))
    columns.append(pl.Series("rows", counts[order].repeat(len(meters)).astype(np.int64)))
    found = [meter.values() for meter in meters]
    for metric in measured:
        values = np.array([each[metric.name][order] for each in found]).T.ravel()
        columns.append(
            pl.Series(metric.name, np.where(np.isfinite(values), values, np.nan), nan_to_null=True)
        )
    return pl.DataFrame({each.name: each for each in columns})


def _require_distinct(keys: list[str], about: list[str], metrics: Sequence[Named]) -> None:
    names = Counter([*about, *(metric.name for metric in metrics)])
    if repeated := [name for name, count in names.items() if count > 1]:
        raise PlboostError(f"`metrics` would give two columns named {repeated[0]!r}. Rename or drop one.")
    if clashes := [key for key in keys if key in names]:
        raise PlboostError(f"`by` column {clashes[0]!r} has the name of a metric. Rename it.")
