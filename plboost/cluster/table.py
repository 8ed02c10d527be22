"""A table whose rows are spread over a cluster's workers."""

import logging
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial, reduce
from itertools import accumulate
from typing import Any

import polars as pl

from plboost.cluster.crew import Crew
from plboost.cluster.exactness import require_exact
from plboost.cluster.host import TABLE, command, creation
from plboost.cluster.pieces import Cutter
from plboost.cluster.shard import ClusterShard
from plboost.cluster.workers import require_client, worker_threads
from plboost.data.choose_bins import Binning
from plboost.data.roles import Roles
from plboost.data.survey import SAMPLE_ROWS, Survey
from plboost.data.targets import Audit
from plboost.errors import PlboostError
from plboost.io.sources import Source
from plboost.losses.base import Loss
from plboost.runtime.hashing import KEY_RANGE
from plboost.training.options import Settings
from plboost.training.table import LocalTable, Selection
from plboost.trees.booster import Booster

# Several pieces let several workers share the rows of a lost one, but each piece costs time in every step.
PIECE_ROWS = 1 << 23
_MOST_PIECES_PER_WORKER = 4
# The keys are uniform, so this many more than the sample needs is over fifty standard deviations more.
_SAMPLE_SURPLUS = 1.25

_log = logging.getLogger("plboost")


@contextmanager
def open_cluster_table(client: Any, source: Source, roles: Roles) -> Iterator["ClusterTable"]:
    """On leaving, the workers free the table."""
    require_client(client)
    table = ClusterTable(client, source, roles)
    try:
        yield table
    finally:
        table.close()


class ClusterTable:
    def __init__(self, client: Any, source: Source, roles: Roles) -> None:
        self._client, self._source, self._roles = client, source, roles
        self._crew = Crew(client, [])

    def _share_out(self) -> list[int]:
        """Give the workers their pieces. Returns the rows of each."""
        cutter, workers = Cutter(self._client, self._source), len(worker_threads(self._client))
        most = _MOST_PIECES_PER_WORKER if cutter.can_seek else 1
        pieces = cutter.cut(lambda rows: workers * min(math.ceil(rows / workers / PIECE_ROWS) or 1, most))
        counts = cutter.count(pieces, self._roles.read)
        openings = [
            partial(creation, TABLE, LocalTable, piece, self._roles, first_row)
            for piece, first_row in zip(pieces, accumulate(counts, initial=0), strict=False)
        ]
        self._crew = Crew(self._client, openings)
        return counts

    def survey(self, loss: Loss, *, features: bool) -> tuple[Survey, Audit]:
        require_exact(loss)
        counts = self._share_out()
        highest_key = KEY_RANGE * _SAMPLE_SURPLUS * SAMPLE_ROWS / max(sum(counts), 1)
        surveys, audits = zip(
            *self._crew.ask(command(TABLE, _survey, loss, features, highest_key)), strict=True
        )
        if [survey.rows for survey in surveys] != counts:
            raise _changed()
        self._crew.journals[TABLE].settle(command(TABLE, _survey, loss, False, 0))
        return reduce(Survey.merged, surveys), reduce(Audit.merged, audits)

    def load(self, binning: Binning, earlier: Booster | None, *, weighted: bool) -> float:
        loading = command(TABLE, _load, binning, earlier, weighted)
        weights, self._digests = zip(*self._crew.ask(loading), strict=True)
        self._crew.journals[TABLE].settle(command(TABLE, _reload, binning, earlier, weighted, self._digests))
        return math.fsum(weights)

    def scale_weights(self, divisor: float) -> None:
        scaling = command(TABLE, LocalTable.scale_weights, divisor)
        self._crew.defer(TABLE, scaling)
        self._crew.journals[TABLE].settle(scaling)

    def digest(self) -> int:
        return int(sum(self._digests) % 2**64)

    def shard(self, output: int, settings: Settings, selection: Selection | None = None) -> ClusterShard:
        return ClusterShard(self._crew, output, settings, selection)

    def close(self) -> None:
        self._crew.close()
        _log.debug("Cluster traffic for %s: %s", self._source.name, self._crew.traffic)


def _survey(table: LocalTable, loss: Loss, features: bool, highest_key: float) -> tuple[Survey, Audit]:
    """A piece sends only its share of the sample, so that the driver's memory does not grow with the workers."""
    survey, audit = table.survey(loss, features=features)
    sent = survey.keys < highest_key * features
    return replace(survey, sample=survey.sample.filter(pl.Series(sent)), keys=survey.keys[sent]), audit


def _load(table: LocalTable, binning: Binning, earlier: Booster | None, weighted: bool) -> tuple[float, int]:
    return table.load(binning, earlier, weighted=weighted), table.digest()


def _reload(
    table: LocalTable, binning: Binning, earlier: Booster | None, weighted: bool, digests: tuple[int, ...]
) -> None:
    if _load(table, binning, earlier, weighted)[1] not in digests:
        raise _changed()


def _changed() -> PlboostError:
    return PlboostError(
        "The data gave different rows when a worker read it again. Leave its files unchanged during a fit."
    )
