"""A batch job on a cluster: workers write parts that no reader sees, and the driver publishes one set of them."""

import math
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import Any

import polars as pl

from plboost.cluster.pieces import Cutter
from plboost.cluster.workers import require_client, run_tasks, worker_threads
from plboost.evaluation.watch import Watch
from plboost.io.publish import Outcome
from plboost.io.sources import Source
from plboost.io.storage.failures import attempting
from plboost.io.storage.locations import StorageOptions
from plboost.jobs.job import Job, JobOptions, score
from plboost.jobs.report import ScoreReport
from plboost.jobs.rows import Layout, ScoringPlan
from plboost.jobs.tally import Counts, Tally
from plboost.runtime.progress import progress_bar

#: A task's rows: the work lost with a worker, and about the most in one output file.
TASK_ROWS = 1 << 22


def score_on_cluster(
    client: Any, plan: ScoringPlan, source: Any, destination: Any, options: JobOptions
) -> ScoreReport:
    require_client(client)
    return score(plan, source, destination, options, partial(_publish, client))


def _publish(client: Any, job: Job) -> Outcome:
    schema, options = job.rows(job.tally.add).collect_schema(), job.target.options
    cutter = Cutter(client, job.source)

    # Not `source.reading`, which would have the driver read every file in search of a damaged one.
    with attempting(job.action, options), job.target.staging(schema) as stage:
        task = _PieceScoring(job.layout, job.inspection.sampled, stage.write, job.action, options)
        calls = [partial(task, piece) for piece in _cut(client, cutter)]
        written: dict[int, list[Any]] = {}
        with (
            progress_bar("Scoring", total=None, unit="rows", show=job.progress) as advance,
            closing(run_tasks(client, calls)) as results,
        ):
            # Each piece has one result, however many times it was written, so no row is published twice.
            for position, (parts, counts) in results:
                written[position] = parts
                job.tally.include(counts)
                advance(counts.rows)
        job.check()
        return stage.commit([part for position in sorted(written) for part in written[position]])


def _cut(client: Any, cutter: Cutter) -> list[Source]:
    workers = len(worker_threads(client))
    return cutter.cut(lambda rows: workers * max(math.ceil(rows / workers / TASK_ROWS) * cutter.can_seek, 1))


@dataclass(frozen=True, repr=False)
class _PieceScoring:
    layout: Layout
    sampled: list[int]
    write: Callable[[pl.LazyFrame], list[Any]]
    action: str
    options: StorageOptions

    def __call__(self, piece: Source) -> tuple[list[Any], Counts]:
        tally = Tally(Watch(self.layout.plan.booster, self.layout.plan.profile), self.sampled)
        with piece.reading(self.action, self.options):
            return self.write(self.layout.rows(piece.frame, tally.add)), tally.counts()
