"""Streaming a lazy frame in order, and making one from a stream."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

import polars as pl
from polars.io.plugins import register_io_source

_CELLS_PER_BATCH = 1 << 22
_MIN_ROWS, _MAX_ROWS = 1 << 14, 1 << 18


def batches(frame: pl.LazyFrame) -> Iterator[pl.DataFrame]:
    """The frame's rows in order, a bounded number of cells at a time."""
    rows = _CELLS_PER_BATCH // max(1, len(frame.collect_schema()))
    yield from frame.collect_batches(chunk_size=min(max(rows, _MIN_ROWS), _MAX_ROWS), maintain_order=True)


@dataclass(frozen=True)
class Stream:
    """Rows that another library reads, for Polars to query."""

    #: Gives batches of just the columns named, in that order.
    read: Callable[[list[str]], Iterator[pl.DataFrame]]
    schema: Mapping[str, pl.DataType]
    #: The files behind it, which a query plan does not show.
    files: tuple[str, ...]

    def lazy(self) -> pl.LazyFrame:
        return register_io_source(self, schema=self.schema)

    def __call__(
        self, names: list[str] | None, predicate: pl.Expr | None, limit: int | None, _: int | None
    ) -> Iterator[pl.DataFrame]:
        for batch in self.read(names or list(self.schema)):
            if limit is not None:
                batch, limit = batch.head(limit), max(0, limit - len(batch))
            yield batch if predicate is None else batch.filter(predicate)
            if limit == 0:
                return
