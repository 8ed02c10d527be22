"""A batch job on a cluster: workers write parts that no reader sees, and the driver publishes one set of them."""

import math
import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl

from plboost.cluster.pieces import Cutter
from plboost.cluster.workers import require_client, run_tasks, worker_threads
from plboost.errors import PlboostError
from plboost.io.publish import Destination, PartedDestination
from plboost.io.publish.base import Stage
from plboost.io.publish.parquet_folder import ParquetFolder, Part
from plboost.io.publish.table_runs import NOTES
from plboost.io.sources import Source
from plboost.io.storage.failures import attempting
from plboost.io.storage.locations import StorageOptions, canonical, is_remote
from plboost.io.storage.staging import workspace_of
from plboost.jobs.job import JobOptions, ScoringPlan, open_job, scored_rows
from plboost.jobs.report import Counts, ScoreReport, Tally
from plboost.runtime.progress import progress_bar

#: A task's rows: the work lost with a worker, and about the most in one output file.
TASK_ROWS = 1 << 22


def score_on_cluster(
    client: Any, plan: ScoringPlan, source: Any, destination: Any, options: JobOptions
) -> ScoreReport:
    require_client(client)
    started = time.perf_counter()
    opened, target, keys = open_job(plan, source, destination, options)
    tally, action = Tally(plan.booster), f"score {opened.name} into {target.name}"
    query = partial(scored_rows, plan, keep=options.keep, keys=keys, name=options.name)
    with opened.reading():
        schema = query(opened.frame, observe=tally.add).collect_schema()
    cutter = Cutter(client, opened)

    # Not `opened.reading`, which would have the driver read every file in search of a damaged one.
    with attempting(action, target.options), _staging(target, schema) as (stage, workspace):
        task = _PieceScoring(plan, query, stage.write, workspace, action, target.options)
        calls = [partial(task, piece) for piece in _cut(client, cutter)]
        written: dict[int, list[Any]] = {}
        with (
            progress_bar("Scoring", total=None, unit="rows", show=options.progress) as advance,
            closing(run_tasks(client, calls)) as results,
        ):
            # Each piece has one result, however many times it was written, so no row is published twice.
            for position, (parts, counts) in results:
                written[position] = parts
                tally.counts += counts
                advance(counts.rows)
        stage.commit([part for position in sorted(written) for part in written[position]])
    return ScoreReport(
        target.name, tally.counts.rows, time.perf_counter() - started, plan.fingerprint, tally.table()
    )


def _cut(client: Any, cutter: Cutter) -> list[Source]:
    workers = len(worker_threads(client))
    return cutter.cut(lambda rows: workers * max(math.ceil(rows / workers / TASK_ROWS) * cutter.can_seek, 1))


@dataclass(frozen=True, repr=False)
class _PieceScoring:
    plan: ScoringPlan
    query: Callable[..., pl.LazyFrame]
    write: Callable[[pl.LazyFrame], list[Any]]
    #: For a local destination, a folder that exists for as long as the driver is publishing.
    workspace: Path | None
    action: str
    options: StorageOptions

    def __call__(self, piece: Source) -> tuple[list[Any], Counts]:
        if self.workspace is not None and not self.workspace.is_dir():
            raise PlboostError(
                f"Cannot {self.action}: a worker does not see the driver's folder {self.workspace.parent}. "
                "Write to a shared file system, or to a Delta or Iceberg table in an object store."
            )
        tally = Tally(self.plan.booster)
        with piece.reading(self.action, self.options):
            return self.write(self.query(piece.frame, observe=tally.add)), tally.counts


@contextmanager
def _staging(target: Destination, schema: pl.Schema) -> Iterator[tuple[Stage[Any], Path | None]]:
    place = target.place()
    if isinstance(target, PartedDestination):
        with target.staging(schema) as stage:
            yield stage, None if is_remote(place) else _workspace_of(target)
        return
    if is_remote(place):
        raise PlboostError(
            f"Workers cannot share the writing of {target.name}, one file in an object store. "
            'Write a table, with format="delta" (--format delta) or Iceberg.'
        )
    if os.path.isfile(place):
        target.refuse_existing()

    def join(parts: Sequence[Part]) -> None:
        files = [part.file for part in parts]
        rows = (
            pl.scan_parquet(files, glob=False, hive_partitioning=False) if files else schema.to_frame().lazy()
        )
        target.publish(rows)

    # One file has one writer. The parts are staged as for a folder, which is never published.
    folder = f"{canonical(place)}.parts"
    parts = ParquetFolder(
        name=folder, location=folder, mode="error", partition_by=None, metadata={}, options=None
    )
    with parts.staging(schema) as stage:
        yield Stage(stage.write, join), _workspace_of(parts)


def _workspace_of(target: Destination) -> Path:
    path = Path(canonical(target.place()))
    return workspace_of(path) if isinstance(target, ParquetFolder) else path / NOTES
