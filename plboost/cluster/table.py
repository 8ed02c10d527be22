"""A table whose rows are spread over a cluster's workers."""

import logging
import math
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import accumulate
from typing import Any, TypeVar

from plboost.cluster.crew import Crew, Journal
from plboost.cluster.exactness import require_exact
from plboost.cluster.host import TABLE, command, creation
from plboost.cluster.pieces import Cutter
from plboost.cluster.shard import ClusterShard
from plboost.cluster.workers import require_client, worker_threads
from plboost.data.roles import Roles
from plboost.data.survey import Batch
from plboost.errors import PlboostError
from plboost.io.sources import Source
from plboost.losses.base import Loss
from plboost.training.table import Cut, Loading, LocalTable, Reading

# Several pieces let several workers share the rows of a lost one, but each piece costs time in every step.
PIECE_ROWS = 1 << 23
_MOST_PIECES_PER_WORKER = 4

_Result = TypeVar("_Result")

_log = logging.getLogger("plboost")


@contextmanager
def open_cluster_table(
    client: Any, source: Source, roles: Roles, loss: Loss | None
) -> Iterator["ClusterTable"]:
    """On leaving, the workers free the table. `loss` is None where the classes will decide it."""
    require_client(client)
    if loss is not None:
        require_exact(loss)
    table = ClusterTable(client, source, roles, by_query=loss is not None and not loss.is_row_by_row)
    try:
        yield table
    finally:
        table.close()


class ClusterTable:
    def __init__(self, client: Any, source: Source, roles: Roles, *, by_query: bool) -> None:
        self._source = source
        cutter, workers = Cutter(client, source), len(worker_threads(client))
        most = _MOST_PIECES_PER_WORKER if cutter.can_seek else 1
        if by_query:  # a query's rows may lie anywhere, so each worker reads all and keeps its own
            counts = cutter.count(pieces := cutter.cut(lambda _: 1), roles.read)
            tables: list[tuple[Any, ...]] = [
                (pieces[0], roles, 0, (share, workers)) for share in range(workers)
            ]
        else:
            pieces = cutter.cut(lambda rows: workers * min(math.ceil(rows / workers / PIECE_ROWS) or 1, most))
            counts = cutter.count(pieces, roles.read)
            starts = zip(pieces, accumulate(counts, initial=0), strict=False)
            tables = [(piece, roles, first_row, None) for piece, first_row in starts]
        self.known_rows = max(sum(counts), 1)
        self._rows, self._crew = (
            sum(counts),
            Crew(client, [partial(creation, TABLE, LocalTable, *each) for each in tables]),
        )

    def scan(self, reading: Reading, visit: Callable[[Iterator[Batch]], _Result]) -> list[_Result]:
        results, counts = zip(*self._crew.ask(command(TABLE, _scan, reading, visit)), strict=True)
        if None not in counts and sum(counts) != self._rows:
            raise _changed()
        return list(results)

    def load(self, loading: Loading) -> float:
        weights, self._digests = zip(*self._crew.ask(command(TABLE, _load, loading)), strict=True)
        self._crew.journals[TABLE] = Journal([command(TABLE, _reload, loading, self._digests)])
        return math.fsum(weights)

    def scale_weights(self, divisor: float) -> None:
        scaling = command(TABLE, LocalTable.scale_weights, divisor)
        self._crew.defer(TABLE, scaling)
        self._crew.journals[TABLE].settle(scaling)

    def digest(self) -> int:
        return int(sum(self._digests) % 2**64)

    def shard(self, cut: Cut) -> ClusterShard:
        return ClusterShard(self._crew, cut)

    def close(self) -> None:
        self._crew.close()
        _log.debug("Cluster traffic for %s: %s", self._source.name, self._crew.traffic)


def _scan(
    table: LocalTable, reading: Reading, visit: Callable[[Iterator[Batch]], _Result]
) -> tuple[_Result, int | None]:
    return table.scan(reading, visit)[0], table.rows


def _load(table: LocalTable, loading: Loading) -> tuple[float, int]:
    if table.rows is None:  # a piece that was made again has yet to be counted
        table.scan(loading.reading, partial(deque, maxlen=0))
    return table.load(loading), table.digest()


def _reload(table: LocalTable, loading: Loading, digests: tuple[int, ...]) -> None:
    if _load(table, loading)[1] not in digests:
        raise _changed()


def _changed() -> PlboostError:
    return PlboostError(
        "The data gave different rows when a worker read it again. Leave its files unchanged during a fit."
    )
