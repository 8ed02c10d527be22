"""`Model.evaluate`."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np
import polars as pl

from plboost.data.schema import column, require_columns
from plboost.errors import PlboostError
from plboost.evaluation.labelled import final_loss, judged
from plboost.evaluation.labelled import final_losses as final_losses
from plboost.evaluation.labelled import labelled_batches as labelled_batches
from plboost.evaluation.labelled import labelled_roles as labelled_roles
from plboost.evaluation.labelled import outcomes as outcomes
from plboost.evaluation.metrics import Meter, Metric, resolve_metric
from plboost.evaluation.named import EXPOSURE, WEIGHT, Named, is_ranking, named_metrics
from plboost.evaluation.tallies import added
from plboost.io.sources import open_source
from plboost.io.storage.locations import StorageOptions
from plboost.losses.links import LOG, LOGIT, SOFTMAX
from plboost.losses.outputs import Outputs, Quantiles
from plboost.losses.regression import Quantile
from plboost.record import Record
from plboost.runtime.arrays import Ints
from plboost.scoring.scorer import Scorer

By = str | pl.Expr | Iterable[str | pl.Expr] | None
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
    if is_ranking(loss):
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
    return [resolve_metric(metric, outputs, loss, stopping=False) for metric in _listed(metrics)]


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

    source = open_source(data, storage_options=storage_options, dtypes=labelled_roles(scorer, record).dtypes)
    with source.reading():
        keys = _keys(by, source.frame)
        packed = max([*source.frame.collect_schema(), record.target, record.weight or ""], key=len) + "_"
    _require_distinct(list(keys), [*(levels.columns if levels is not None else ()), "rows"], measured)

    groups, counts, centres = _Groups(), np.zeros(0), dict[str, float]()
    meters = [Meter(measured) for _ in range(1 if levels is None else levels.height)]
    add = (
        {packed: pl.struct(values.alias(str(at)) for at, values in enumerate(keys.values()))} if keys else {}
    )
    for batch in groups.large_enough(labelled_batches(scorer, record, source, add=add)):
        part = groups.of(batch[packed].struct.unnest()) if keys else None
        rows = replace(judged(scorer, record, batch), part=part, parts=len(groups), centres=centres)
        counts = added(counts, part, np.ones(batch.height), len(groups))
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
    return pl.DataFrame(columns)


def _listed(given: Any) -> list[Any]:
    return list(given) if isinstance(given, Iterable) and not isinstance(given, str | pl.Expr) else [given]


def _keys(by: By, frame: pl.LazyFrame) -> dict[str, pl.Expr]:
    """An expression for each column of labels, by its name."""
    keys: dict[str, pl.Expr] = {}
    for key in [] if by is None else _listed(by):
        if isinstance(key, str):
            require_columns([key], frame.collect_schema(), "`by`")
            made = {key: column(key)}
        elif isinstance(key, pl.Expr):
            require_columns(key.meta.root_names(), frame.collect_schema(), "`by`")
            names = frame.select(key).collect_schema().names()
            made = {
                name: key if len(names) == 1 else pl.struct(key).struct[at] for at, name in enumerate(names)
            }
        else:
            raise PlboostError(f"`by` takes column names or Polars expressions, not {type(key).__name__}.")
        for name, values in made.items():
            if not keys.setdefault(name, values).meta.eq(values):
                raise PlboostError(f"`by` gives two columns named {name!r}. Rename one with .alias().")
    return keys


def _require_distinct(keys: list[str], about: list[str], metrics: Sequence[Named]) -> None:
    names = Counter([*about, *(metric.name for metric in metrics)])
    if repeated := [name for name, count in names.items() if count > 1]:
        raise PlboostError(f"`metrics` would give two columns named {repeated[0]!r}. Rename or drop one.")
    if clashes := [key for key in keys if key in names]:
        raise PlboostError(f"`by` column {clashes[0]!r} has the name of a metric. Rename it.")


class _Groups:
    """Numbers each distinct row of labels, as they come. With no labels there is one group."""

    def __init__(self) -> None:
        self._known: pl.DataFrame | None = None

    def __len__(self) -> int:
        return 1 if self._known is None else self._known.height

    def of(self, labels: pl.DataFrame) -> Ints:
        distinct = labels.unique(maintain_order=True)
        known = (
            distinct
            if self._known is None
            else pl.concat([self._known, distinct]).unique(maintain_order=True)
        )
        self._known = known
        numbered = known.lazy().with_row_index()
        query = labels.lazy().join(numbered, labels.columns, "left", nulls_equal=True, maintain_order="left")
        return query.select(pl.col("index").cast(pl.Int64)).collect(engine="in-memory").to_series().to_numpy()

    def large_enough(self, batches: Iterator[pl.DataFrame]) -> Iterator[pl.DataFrame]:
        """Each batch costs a pass over all the groups, so batches grow with them, to keep the time linear."""
        waiting, rows = [], 0
        for batch in batches:
            waiting.append(batch)
            if (rows := rows + batch.height) * 8 >= len(self):
                yield pl.concat(waiting)
                waiting, rows = [], 0
        if waiting:
            yield pl.concat(waiting)

    def in_order(self) -> tuple[Ints, list[pl.Series]]:
        """The groups' numbers when they are sorted by label, and their labels."""
        if self._known is None:
            return np.zeros(1, np.int64), []
        order, *labels = self._known.with_row_index().sort(self._known.columns, nulls_last=True)
        return order.cast(pl.Int64).to_numpy(), labels
