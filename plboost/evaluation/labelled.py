"""Streaming data that holds the target, and setting it beside a model's outputs."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from plboost.data.batches import batches
from plboost.data.roles import Roles
from plboost.data.schema import named_in, require_columns, unnamed
from plboost.data.targets import Audit
from plboost.evaluation.judged import Judged
from plboost.evaluation.metrics import Meter
from plboost.evaluation.named import NDCG_DEPTH, ndcg
from plboost.io.sources import Source, open_source
from plboost.io.storage.locations import StorageOptions
from plboost.losses.base import Loss
from plboost.losses.catalogue import rebuild_loss
from plboost.losses.likelihood import LogLoss
from plboost.losses.links import LOG, LOGIT, SOFTMAX
from plboost.losses.outputs import Classes
from plboost.losses.regression import AbsoluteError, Huber
from plboost.losses.softmax import Ranking
from plboost.record import Record
from plboost.runtime.arrays import Floats
from plboost.runtime.progress import progress_bar
from plboost.scoring.scorer import Scorer

_OUTPUTS_PER_BATCH = 1 << 20


def labelled_roles(scorer: Scorer, record: Record) -> Roles:
    """Only ranking needs the `group` again, and a `time` that matters is a feature."""
    booster, used = scorer.booster, (record.target, record.weight)
    return Roles(
        booster.features,
        record.target,
        record.weight,
        booster.offset,
        booster.exposure,
        group=record.group if isinstance(rebuild_loss(record.loss), Ranking) else None,
        classes=booster.outputs.classes if isinstance(booster.outputs, Classes) else None,
        computed={name: each for name, each in (record.computed or {}).items() if name in used},
    )


class Labelled(NamedTuple):
    """Data that has been checked against a model."""

    source: Source
    #: Its rows, with any target or weight that is computed.
    frame: pl.LazyFrame


def open_labelled(
    scorer: Scorer, record: Record, data: Any, storage_options: StorageOptions, also: object = ()
) -> Labelled:
    """`also` holds the names and expressions of further columns, which a file without types is to give types."""
    if isinstance(data, Labelled):
        return data
    roles = labelled_roles(scorer, record)
    source = open_source(
        data,
        storage_options=storage_options,
        dtypes=roles.dtypes,
        names=named_in(roles.names, also),
        categories=scorer.booster.categories,
    )
    with source.reading():
        schema = source.frame.collect_schema()
        roles.check_present(schema)
        scorer.check(schema)
        return Labelled(source, roles.with_computed(source.frame))


def labelled_batches(
    scorer: Scorer,
    record: Record,
    data: Any,
    *,
    keep: Sequence[str] = (),
    add: Mapping[str, pl.Expr] | None = None,
    storage_options: StorageOptions = None,
) -> Iterator[pl.DataFrame]:
    """Batches with the columns that the model reads, the target and weight, `keep`, and those that `add` computes.

    Rows that count as absent are left out, and labels stay as they are. Bad targets and weights are refused after
    the last batch, with their count.
    """
    roles, loss = labelled_roles(scorer, record), rebuild_loss(record.loss)
    source, frame = open_labelled(scorer, record, data, storage_options)
    audit, rows, add = Audit({}), 0, add or {}
    with source.reading(), progress_bar("Reading", total=None, unit="rows", show=None) as advance:
        require_columns(keep, frame.collect_schema(), "`keep`")
        frame = frame.with_columns(values.alias(name) for name, values in add.items())
        for batch in batches(replace(roles, classes=None).read(frame, [*keep, *add])):
            audit, rows = audit.merged(Audit.of(_coded(roles, batch), roles, loss)), rows + batch.height
            if not any(audit.faults.values()):
                yield from batch.iter_slices(_OUTPUTS_PER_BATCH // len(scorer.booster.outputs))
            advance(batch.height)
    audit.require_clean(rows, roles, loss, "data")


def _coded(roles: Roles, batch: pl.DataFrame) -> pl.DataFrame:
    return batch if roles.classes is None else roles.with_codes(batch.lazy()).collect(engine="in-memory")


def final_loss(record: Record) -> Loss | None:
    """The loss with an adaptive delta fixed at its last value. None for a user's own."""
    if isinstance(loss := rebuild_loss(record.loss), Huber) and loss.delta is None:
        delta = record.history["delta"].last()
        return Huber(delta=delta) if isinstance(delta, float) and delta > 0 else AbsoluteError()
    return loss


def final_losses(record: Record) -> Sequence[Loss | None]:
    """`final_loss` for each quantile of a set. Any other model has one."""
    return [None] if (loss := final_loss(record)) is None else loss.parts()


def judged(scorer: Scorer, record: Record, batch: pl.DataFrame, raw: Floats | None = None) -> Judged:
    """One of `labelled_batches`, beside the model's raw outputs or those given."""
    outputs, loss = scorer.booster.outputs, final_loss(record)
    roles = labelled_roles(scorer, record)
    offset = scorer.offset(batch) if outputs.link == LOG else None
    return Judged(
        outputs,
        loss,
        floats(_coded(roles, batch)[record.target]),
        scorer.raw(batch) if raw is None else raw,
        None if record.weight is None else floats(batch[record.weight]),
        offset if isinstance(offset, np.ndarray) else None,
        None if roles.group is None else unnamed(batch[roles.group]).hash().to_numpy(),
    )


def floats(values: pl.Series) -> Floats:
    return unnamed(values).cast(pl.Float64).to_numpy()


def row_losses(scorer: Scorer, record: Record, batch: pl.DataFrame, raw: Floats) -> Floats:
    """Unweighted, and averaged over a quantile set. Log loss or squared error stands in for a user's own."""
    return _row_losses(judged(scorer, record, batch, raw))


def _row_losses(rows: Judged) -> Floats:
    if rows.loss is not None or rows.outputs.link == SOFTMAX:
        return np.asarray(np.mean([each.losses for each in rows.each_quantile()], axis=0))
    if rows.outputs.link == LOGIT:
        return replace(rows, loss=LogLoss()).losses
    return rows.residual**2


def mean_loss(scorer: Scorer, record: Record, batch: pl.DataFrame, raw: Floats) -> float:
    """The weighted mean of `row_losses` or, for ranking, 1 - NDCG."""
    rows = judged(scorer, record, batch, raw)
    if not isinstance(rows.loss, Ranking):
        return float(np.average(_row_losses(rows), weights=rows.weight))
    meter = Meter([ndcg(NDCG_DEPTH)])
    meter.add(rows)
    return 1 - float(meter.values()["ndcg"][0])
