"""A batch job: stream a source through a model, and publish the result whole or not at all."""

import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import polars as pl
import polars.selectors as cs

from plboost.data.schema import column, require_columns, require_output_name
from plboost.errors import PlboostError
from plboost.io.publish import Destination, Mode, OutputFormat, name_of, open_destination
from plboost.io.sources import Source, open_source
from plboost.io.storage.failures import attempting
from plboost.io.storage.locations import StorageOptions
from plboost.jobs.report import ScoreReport, Tally
from plboost.runtime.progress import progress_bar
from plboost.scoring.scorer import Scorer
from plboost.trees.booster import Booster

Columns: TypeAlias = str | cs.Selector | Sequence[str | cs.Selector]

FINGERPRINT_KEY = "plboost.fingerprint"


@dataclass(frozen=True, eq=False)
class ScoringPlan:
    """What a job computes: the model's prediction, then any further `outputs`."""

    booster: Booster
    fingerprint: str
    outputs: tuple[pl.Expr, ...] = ()


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class JobOptions:
    """The options of `Model.score` that mean the same locally and on a cluster."""

    keep: Columns | None
    partition_by: str | Sequence[str] | None
    mode: Mode
    format: OutputFormat | None
    name: str
    storage_options: StorageOptions
    progress: bool | None


def score(plan: ScoringPlan, source: Any, destination: Any, options: JobOptions) -> ScoreReport:
    started = time.perf_counter()
    opened, target, keys = open_job(plan, source, destination, options)
    tally, stopped = Tally(plan.booster), threading.Event()
    with progress_bar("Scoring", total=None, unit="rows", show=options.progress) as advance:

        def observe(batch: pl.DataFrame) -> None:
            if stopped.is_set():  # After Ctrl-C, Polars' own threads would run the query to its end.
                raise PlboostError("The job was stopped.")
            tally.add(batch)
            advance(len(batch))

        try:
            with opened.reading():
                rows = scored_rows(
                    plan, opened.frame, keep=options.keep, keys=keys, name=options.name, observe=observe
                )
            with opened.reading(f"score {opened.name} into {target.name}", target.options):
                target.publish(rows)
        finally:
            stopped.set()
    seconds = time.perf_counter() - started
    return ScoreReport(target.name, tally.counts.rows, seconds, plan.fingerprint, tally.table())


def open_job(
    plan: ScoringPlan, source: Any, destination: Any, options: JobOptions
) -> tuple[Source, Destination, tuple[str, ...]]:
    """The pinned source, the checked destination, and the partition columns."""
    partition_by, storage = options.partition_by, options.storage_options
    keys = (partition_by,) if isinstance(partition_by, str) else tuple(partition_by or ())
    opened = open_source(source, storage_options=storage, dtypes=plan.booster.dtypes)
    with attempting(f"write {name_of(destination)}", storage):
        target = open_destination(
            destination,
            opened,
            mode=options.mode,
            format=options.format,
            partition_by=keys or None,
            metadata={FINGERPRINT_KEY: plan.fingerprint},
            options=storage,
        )
    return opened, target, keys


def scored_rows(
    plan: ScoringPlan,
    rows: pl.LazyFrame,
    *,
    keep: Columns | None,
    keys: tuple[str, ...],
    name: str,
    observe: Callable[[pl.DataFrame], None],
) -> pl.LazyFrame:
    """The job's output as a query, which shows each batch of input to `observe`."""
    schema, scorer = rows.collect_schema(), Scorer(plan.booster, one_off=True)
    scorer.check(schema)
    require_output_name(name)
    added = pl.Schema({name: plan.booster.prediction_dtype})
    further = rows.select(plan.outputs).collect_schema()
    if name in further:
        raise PlboostError(f"`name` cannot be {name!r}, which the job writes as another column.")
    added.update(further)
    kept = _kept_columns(schema, keep, [key for key in keys if key not in added])
    if clashes := [output for output in added if output in kept]:
        rename = "Name the output otherwise with name= (--name), or leave" if clashes[0] == name else "Leave"
        raise PlboostError(
            f"The data already has a column {clashes[0]!r}. {rename} that one out with keep= (--keep)."
        )
    written = pl.Schema({**{column_name: schema[column_name] for column_name in kept}, **added})
    _check_keys(keys, written)

    def score_batch(batch: pl.DataFrame) -> pl.DataFrame:
        prediction = scorer.predict(batch).alias(name)
        observe(batch)
        others = batch.select(plan.outputs).get_columns() if plan.outputs else []
        return pl.DataFrame([*map(batch.get_column, kept), prediction, *others])

    read = rows.select(map(column, dict.fromkeys([*kept, *plan.booster.dtypes])))
    return read.map_batches(score_batch, schema=written, streamable=True)


def _kept_columns(schema: pl.Schema, keep: Columns | None, keys: list[str]) -> list[str]:
    require_columns(keys, schema, "partition")
    if keep is None:
        return schema.names()
    kept: list[str] = []
    for wanted in [keep] if isinstance(keep, str | pl.Expr) else keep:
        if isinstance(wanted, str):
            require_columns([wanted], schema, "`keep`")
            kept.append(wanted)
        elif cs.is_selector(wanted):
            kept += cs.expand_selector(schema, wanted)
        else:
            raise PlboostError(f"`keep` takes column names and Polars selectors, not {wanted!r}.")
    return list(dict.fromkeys([*kept, *keys]))


def _check_keys(keys: tuple[str, ...], written: pl.Schema) -> None:
    for key in keys:
        dtype = written[key]
        if keys.count(key) > 1:
            raise PlboostError(f"`partition_by` names {key!r} twice.")
        if dtype.is_nested() or dtype.is_float() or dtype in (pl.Binary, pl.Duration, pl.Object):
            raise PlboostError(
                f"Cannot partition by {key!r}, of dtype {dtype}. Use text, integers, dates or booleans."
            )
