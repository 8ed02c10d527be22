"""Comparing a model's predictions with known targets."""

from collections.abc import Iterator, Sequence
from typing import Any

import polars as pl

from plboost.data.batches import batches
from plboost.data.roles import Roles
from plboost.data.schema import column, require_columns
from plboost.data.targets import Audit
from plboost.errors import PlboostError
from plboost.evaluation.judged import predicted_quantiles
from plboost.io.sources import open_source
from plboost.io.storage.locations import StorageOptions
from plboost.losses.base import Loss
from plboost.losses.catalogue import loss_per_output, rebuild_loss
from plboost.losses.outputs import Quantiles
from plboost.losses.regression import AbsoluteError, Huber, Quantile
from plboost.record import Record
from plboost.scoring.scorer import Scorer


def labelled_roles(scorer: Scorer, record: Record) -> Roles:
    return Roles(scorer.booster.features, record.target, record.weight, scorer.booster.offset)


def labelled_batches(
    scorer: Scorer,
    record: Record,
    data: Any,
    *,
    keep: Sequence[str] = (),
    storage_options: StorageOptions = None,
) -> Iterator[pl.DataFrame]:
    """Batches with the features, offset, `keep`, and the target and weight that `record` names.

    Rows of zero weight are left out. Bad targets and weights are refused after the last batch, with their count.
    """
    roles, loss = labelled_roles(scorer, record), rebuild_loss(record.loss)
    source = open_source(data, storage_options=storage_options, dtypes=roles.dtypes)
    audit, rows = Audit({}), 0
    with source.reading():
        schema = source.frame.collect_schema()
        roles.check_present(schema)
        scorer.check(schema)
        require_columns(keep, schema, "`by`")
        for batch in batches(roles.read(source.frame, keep)):
            audit, rows = audit.merged(Audit.of(batch, roles, loss)), rows + batch.height
            if not any(audit.faults.values()):
                yield batch
    audit.require_clean(rows, roles, loss, "data")


def outcomes(scorer: Scorer, record: Record, batch: pl.DataFrame) -> list[pl.DataFrame]:
    """For each output: the target `y`, the weight `w` and the raw prediction `f`, quantiles put in order."""
    weight = pl.lit(1.0) if record.weight is None else column(record.weight).cast(pl.Float64)
    known = batch.select(y=column(record.target).cast(pl.Float64), w=weight)
    raw, outputs = scorer.raw(batch), scorer.booster.outputs
    raw = predicted_quantiles(outputs, raw) if isinstance(outputs, Quantiles) else raw
    return [known.with_columns(f=pl.Series(values)) for values in raw]


def final_losses(record: Record) -> Sequence[Loss | None]:
    """Each output's loss, an adaptive delta fixed at its last value. None for a user's own loss."""
    if (loss := rebuild_loss(record.loss)) is None:
        return [None]
    if isinstance(loss, Huber) and loss.delta is None:
        delta = record.history["delta"].last()
        return [Huber(delta=delta) if isinstance(delta, float) and delta > 0 else AbsoluteError()]
    return loss_per_output(loss)


def evaluate(
    scorer: Scorer, record: Record, data: Any, by: str | Sequence[str] | None, storage_options: StorageOptions
) -> pl.DataFrame:
    keys = list(dict.fromkeys([] if by is None else [by] if isinstance(by, str) else by))
    if not all(isinstance(key, str) for key in keys):
        raise PlboostError("`by` takes column names. Add a computed column to the data first.")
    booster, losses = scorer.booster, final_losses(record)
    groups = [f"key{index}" for index in range(len(keys))] + ["output"]
    y, w, prediction = pl.col("y"), pl.col("w"), booster.outputs.link.inverse(pl.col("f"))

    partial_sums, centre = [], None
    for batch in labelled_batches(scorer, record, data, keep=keys, storage_options=storage_options):
        labels = [batch[key].alias(group) for key, group in zip(keys, groups, strict=False)]
        for output, (rows, loss) in enumerate(zip(outcomes(scorer, record, batch), losses, strict=True)):
            # Squares are taken about a typical target, so that a large mean does not swamp the variance.
            centre = rows["y"].mean() if centre is None else centre
            terms = _terms(y, prediction, loss) | {"centred": y - centre, "centred_square": (y - centre) ** 2}
            sums = [pl.len().cast(pl.Int64).alias("rows"), w.sum().alias("weight")]
            sums += [(term * w).sum().alias(name) for name, term in terms.items()]
            labelled = rows.with_columns(labels).lazy()
            totals = labelled.group_by(groups[:-1]).agg(sums) if keys else labelled.select(sums)
            partial_sums.append(totals.with_columns(output=output).collect(engine="in-memory"))

    totals = pl.concat(partial_sums).lazy().group_by(groups).sum().sort(groups, nulls_last=True)
    metrics = _metrics(list(_terms(y, prediction, losses[0])), weighted=record.weight is not None)
    if isinstance(booster.outputs, Quantiles):
        metrics = {"quantile": pl.lit(pl.Series(booster.outputs.levels)).gather(pl.col("output"))} | metrics
    if clashes := [key for key in keys if key in metrics]:
        raise PlboostError(f"`by` column {clashes[0]!r} has the name of a metric. Rename it.")
    named = {key: pl.col(group) for key, group in zip(keys, groups, strict=False)} | metrics
    return totals.select(expression.alias(name) for name, expression in named.items()).collect(
        engine="in-memory"
    )


def _terms(y: pl.Expr, prediction: pl.Expr, loss: Loss | None) -> dict[str, pl.Expr]:
    """What each row adds to each metric that is a mean."""
    terms = {} if loss is None else {"loss": loss.value(y, pl.col("f"))}
    terms |= {"rmse": (y - prediction) ** 2, "mae": (y - prediction).abs()}
    terms |= {"mean_target": y, "mean_prediction": prediction}
    if isinstance(loss, Quantile):
        terms["coverage"] = (y <= prediction).cast(pl.Float64)
    if loss is not None and loss.link == "logit":
        terms["accuracy"] = pl.when(prediction > 0.5).then(y).otherwise(1 - y)
    return terms


def _metrics(terms: list[str], *, weighted: bool) -> dict[str, pl.Expr]:
    weight = pl.col("weight")
    means = {name: pl.col(name) / weight for name in terms}
    variance = pl.col("centred_square") / weight - (pl.col("centred") / weight) ** 2
    varies = variance > 1e-14 * pl.col("centred_square") / weight
    derived = {"rmse": means["rmse"].sqrt(), "r2": pl.when(varies).then(1 - means["rmse"] / variance)}
    return {"rows": pl.col("rows")} | ({"weight": weight} if weighted else {}) | means | derived
