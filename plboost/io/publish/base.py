"""What every kind of destination offers."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, Generic

import polars as pl

from plboost.io.publish.change import Change
from plboost.io.publish.rows import Part
from plboost.io.storage.locations import StorageOptions


@dataclass(frozen=True)
class Outcome:
    #: The Delta version or Iceberg snapshot that holds the rows. Parquet has none.
    version: int | None = None
    #: Whether an earlier run with the same `job_id` had published them, so that this one did nothing.
    already_landed: bool = False


@dataclass(frozen=True)
class Stage(Generic[Part]):
    """Output in preparation, which no reader sees."""

    #: Writes some rows and lists what it made. It can be pickled and called from any process, any
    #: number of times: only the parts given to `commit` are published, in that order.
    write: Callable[[pl.LazyFrame], list[Part]]
    commit: Callable[[Sequence[Part]], Outcome]


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Destination(ABC):
    name: str
    change: Change
    #: Recorded in the files' footers, or in a table's commit.
    metadata: Mapping[str, str]
    options: StorageOptions

    @abstractmethod
    def place(self) -> str:
        """The file or folder that is written."""

    @abstractmethod
    def staging(self, schema: pl.Schema) -> AbstractContextManager[Stage[Any]]:
        """Prepare for rows of this schema. What has not been committed on leaving is deleted."""

    def publish(self, rows: pl.LazyFrame, before_commit: Callable[[], None] = lambda: None) -> Outcome:
        """Stream the rows out, and unless `before_commit` raises, make them visible in one step."""
        with self.staging(rows.collect_schema()) as stage:
            parts = stage.write(rows)
            before_commit()
            return stage.commit(parts)

    def needed_columns(self) -> tuple[str, ...]:
        """The columns that place a row in the destination."""
        change = self.change
        tested = sorted(change.replace_where.columns) if change.replace_where else ()
        return tuple(dict.fromkeys([*self.partition_columns(), *change.key, *tested]))

    def partition_columns(self) -> tuple[str, ...]:
        return self.change.partition_by or self._partitioned_by()

    def _partitioned_by(self) -> tuple[str, ...]:
        return ()

    def kept_schema(self) -> Mapping[str, pl.DataType]:
        """The columns that new rows must fit, if old rows stay beside them."""
        return {}

    def landed(self) -> Outcome | None:
        """The outcome of an earlier run with this `job_id`, if there was one."""
        return None
