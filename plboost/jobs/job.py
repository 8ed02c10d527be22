"""A batch job: stream a source through a model, check the result, and publish it whole or not at all."""

import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import polars as pl

from plboost.data.schema import named_in, require_columns
from plboost.errors import PlboostError
from plboost.evaluation.groups import listed
from plboost.evaluation.watch import Watch
from plboost.io.publish import Destination, Mode, Outcome, OutputFormat, name_of, open_destination
from plboost.io.sources import Source, open_source
from plboost.io.storage.failures import attempting
from plboost.io.storage.locations import StorageOptions
from plboost.jobs.checks import Checks, Inspection
from plboost.jobs.report import CheckError, Failure, ScoreReport
from plboost.jobs.rows import Layout, Observer, ScoringPlan
from plboost.jobs.tally import Tally
from plboost.losses.outputs import Output
from plboost.runtime.arrays import Floats
from plboost.runtime.forks import refuse_if_forked
from plboost.runtime.progress import log, progress_bar
from plboost.runtime.termination import cleaning_up_on_sigterm
from plboost.scoring.scorer import Scorer

FINGERPRINT_KEY = "plboost.fingerprint"


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class JobOptions:
    """The options of `Model.score` that mean the same locally and on a cluster."""

    keep: str | pl.Expr | Sequence[str | pl.Expr] | None
    partition_by: str | Sequence[str] | None
    mode: Mode
    replace_where: str | None
    key: str | Sequence[str] | None
    job_id: str | None
    checks: Checks | bool
    format: OutputFormat | None
    name: str
    output: Output
    fingerprint_column: str | bool
    storage_options: StorageOptions
    progress: bool | None


class Job:
    """A pinned source, a checked destination, and the count of what has passed from one to the other."""

    def __init__(self, plan: ScoringPlan, source: Any, destination: Any, options: JobOptions) -> None:
        self._started, self._fingerprint, self.progress = (
            time.perf_counter(),
            plan.fingerprint,
            options.progress,
        )
        self.watch = Watch(plan.booster, plan.profile)
        self.inspection = Inspection(options.checks, self.watch)
        self.tally = Tally(self.watch, self.inspection.sampled)
        #: Set if the checks fail, since a destination may reword an error that passes through it.
        self.refusal: CheckError | None = None

        self._keys, storage = _partition_keys(options.partition_by), options.storage_options
        keep = None if options.keep is None else listed(options.keep)
        self.source = open_source(
            source,
            storage_options=storage,
            dtypes=plan.booster.dtypes,
            categories=plan.booster.categories,
            names=_computed_from(keep or ()),
        )
        with attempting(f"write {name_of(destination)}", storage):
            self.target = open_destination(
                destination,
                self.source,
                mode=options.mode,
                format=options.format,
                partition_by=self._keys or None,
                metadata={FINGERPRINT_KEY: plan.fingerprint},
                options=storage,
                replace_where=options.replace_where,
                key=options.key,
                job_id=options.job_id,
            )
            self.landed, needed = self.target.landed(), self.target.needed_columns()
            if not self.source.pinned.has_types:
                self.source = _typed_for(self.target, self.source, [*(keep or ()), *needed])
        self.action = f"score {self.source.name} into {self.target.name}"
        self.layout = Layout(
            plan=plan,
            keep=keep,
            needed=needed,
            stand_ins=() if self.landed else self.source.stand_ins,
            name=options.name,
            output=options.output,
            fingerprint_column=options.fingerprint_column,
        )

    def rows(self, observe: Observer) -> pl.LazyFrame:
        """The output, as a query over the whole source."""
        with self.source.reading():
            rows = self.layout.rows(self.source.frame, observe)
            _check_keys(self._keys, rows.collect_schema(), self.source.frame.collect_schema())
        return rows

    def check(self) -> None:
        """Call this when every row is written, and none is visible."""
        if failures := tuple(self.inspection.failures(self.tally)):
            self.refusal = CheckError(self.report(Outcome(), failures))
            raise self.refusal
        log.info("No check failed. Publishing to %s", self.target.name)

    def report(self, outcome: Outcome, failures: tuple[Failure, ...] = ()) -> ScoreReport:
        table, is_prediction = self.tally.table(), pl.col("role") == "prediction"
        return ScoreReport(
            destination=self.target.name,
            rows=0 if outcome.already_landed else self.tally.counts().rows,
            seconds=time.perf_counter() - self._started,
            fingerprint=self._fingerprint,
            source=self.source.name,
            source_version=self.source.version,
            where=self.source.where,
            version=outcome.version,
            already_landed=outcome.already_landed,
            failures=failures,
            features=table.filter(~is_prediction).drop("role", "rows"),
            predictions=table.filter(is_prediction).drop("role", "rows"),
        )


def publish_locally(job: Job) -> Outcome:
    stopped = threading.Event()
    with progress_bar("Scoring", total=None, unit="rows", show=job.progress) as advance:

        def observe(batch: pl.DataFrame, scorer: Scorer) -> tuple[Floats, pl.Series]:
            if stopped.is_set():  # After Ctrl-C, Polars' own threads would run the query to its end.
                raise PlboostError("The job was stopped.")
            scored = job.tally.add(batch, scorer)
            advance(len(batch))
            return scored

        try:
            rows = job.rows(observe)
            with job.source.reading(job.action, job.target.options):
                return job.target.publish(rows, before_commit=job.check)
        finally:
            stopped.set()


def score(
    plan: ScoringPlan,
    source: Any,
    destination: Any,
    options: JobOptions,
    publish: Callable[[Job], Outcome] = publish_locally,
) -> ScoreReport:
    refuse_if_forked()
    with cleaning_up_on_sigterm():
        job = Job(plan, source, destination, options)
        log.info("Opened %r, to score into %s", job.source, job.target.name)
        try:
            report = job.report(job.landed or publish(job))
        except PlboostError as error:
            raise job.refusal or error from None
    log.info(report.headline)
    return report


def _partition_keys(partition_by: object) -> tuple[str, ...]:
    keys = () if partition_by is None else tuple(listed(partition_by))
    for key in keys:
        if not isinstance(key, str):
            raise PlboostError(
                f"`partition_by` takes column names, not {type(key).__name__}. "
                "To partition by an expression, put it in `keep` and give its name."
            )
    return keys


def _computed_from(keep: Sequence[object]) -> list[str]:
    computed = (
        each
        for each in keep
        if isinstance(each, pl.Expr) and not each.meta.is_column_selection(allow_aliasing=True)
    )
    return named_in(*computed)


def _typed_for(target: Destination, source: Source, kept: Sequence[object]) -> Source:
    """Text takes the types that the destination has. For a new one, the columns that place a row get theirs."""
    change, schema = target.change, target.kept_schema()
    compared = change.replace_where.columns.difference(schema) if change.replace_where else ()
    return replace(
        source,
        names=(*source.names, *sorted(compared)),
        carried={name: pl.String() for name in kept if isinstance(name, str)} | dict(schema),
        keys=() if schema else target.partition_columns(),
    )


def _check_keys(keys: tuple[str, ...], written: pl.Schema, read: pl.Schema) -> None:
    require_columns(keys, [*read, *written], "partition")
    for key in keys:
        dtype = written[key]
        if keys.count(key) > 1:
            raise PlboostError(f"`partition_by` names {key!r} twice.")
        if dtype.is_nested() or dtype.is_float() or dtype in (pl.Binary, pl.Duration, pl.Object):
            raise PlboostError(
                f"Cannot partition by {key!r}, of dtype {dtype}. Use text, integers, dates or booleans."
            )
