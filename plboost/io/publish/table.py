"""What Delta and Iceberg destinations share: write files first, then commit them to the newest version."""

import random
import re
import time
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

import polars as pl

from plboost.errors import PlboostError
from plboost.io.publish.base import Destination, Outcome, Stage
from plboost.io.publish.rows import CheckedWriter, require_unique
from plboost.io.publish.table_runs import RUN_KEY, Run, table_run
from plboost.io.storage.failures import refusal
from plboost.io.storage.locations import StorageOptions
from plboost.io.storage.workspace import RUN_PREFIX

_ATTEMPTS = 20
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.05, 2.0
_RUN_FOLDER = re.compile(rf"(^|/){RUN_PREFIX}[0-9a-f]{{32}}/")


class Batch(NamedTuple):
    """What one call of a writer made: a folder of the run's, and the table format's record of its files."""

    name: str
    files: Any


class TableLayout(Protocol):
    """All that the files of a table depend on. It can be pickled, and equal layouts give equal files."""

    @property
    def schema(self) -> pl.Schema: ...

    @property
    def never_empty(self) -> tuple[str, ...]: ...

    def write(self, folder: str, options: StorageOptions, rows: pl.LazyFrame) -> list[Batch]: ...


Layout = TypeVar("Layout", bound=TableLayout)


@dataclass(frozen=True, repr=False)
class Staged(Generic[Layout]):
    """A job whose files are written."""

    run: Run
    #: The table when the job began, if there was one.
    start: Any
    #: The new rows' own columns.
    given: pl.Schema
    layout: Layout
    batches: Sequence[Batch]


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class TableDestination(Destination, Generic[Layout]):
    @abstractmethod
    def _load(self) -> Any:
        """The newest version of the table, or None."""

    @abstractmethod
    def _storage(self) -> tuple[str, str, StorageOptions]:
        """The table's folder, the folder for its data files, and the options that reach them."""

    @abstractmethod
    def _keys(self, table: Any) -> tuple[str, ...]: ...

    @abstractmethod
    def _schema(self, table: Any) -> pl.Schema: ...

    @abstractmethod
    def _job_version(self, table: Any, job_id: str) -> int | None:
        """The version in which this job landed, if it has."""

    @abstractmethod
    def _look_up(self, run: str) -> tuple[int | None, bool]:
        """The current version, and whether this run has been committed."""

    @abstractmethod
    def _layout(self, table: Any, schema: pl.Schema) -> Layout:
        """How rows of this schema are stored. Anything that can be refused without the rows is."""

    @abstractmethod
    def _read_back(self, staged: Staged[Layout]) -> pl.LazyFrame:
        """The new rows, until their batches are adopted."""

    @abstractmethod
    def _committer(self, staged: Staged[Layout]) -> Callable[[Any], Outcome | None]:
        """Tries to commit on top of exactly the version given. None means that there is a newer one."""

    def _partitioned_by(self) -> tuple[str, ...]:
        table = self._load()
        return () if table is None else self._keys(table)

    def kept_schema(self) -> Mapping[str, pl.DataType]:
        table = self._load() if self.change.is_incremental else None
        return {} if table is None else self._schema(table)

    def landed(self) -> Outcome | None:
        return None if self.change.job_id is None else self._landed_in(self._load())

    def _landed_in(self, table: Any) -> Outcome | None:
        if self.change.job_id is None or table is None:
            return None
        version = self._job_version(table, self.change.job_id)
        return None if version is None else Outcome(version, already_landed=True)

    @contextmanager
    def staging(self, schema: pl.Schema) -> Iterator[Stage[Batch]]:
        with table_run(*self._storage(), self._look_up, alone=not self.change.is_incremental) as run:
            with run.turn():
                start = self._load()
                layout = self._layout(start, schema)
            write = CheckedWriter(
                write=partial(layout.write, run.staging_folder, run.options),
                schema=layout.schema,
                change=self.change,
                scratch=run.scratch,
                never_empty=layout.never_empty,
            )
            yield Stage(write, lambda batches: self._commit(Staged(run, start, schema, layout, batches)))

    def _commit(self, staged: Staged[Layout]) -> Outcome:
        if self.change.key:
            require_unique(self._read_back(staged), self.change.key)
        commit_to = self._committer(staged)
        with staged.run.turn():
            for attempt in range(_ATTEMPTS):
                table = self._load()
                if outcome := self._landed_in(table):
                    return outcome
                was_dropped = table is None and staged.start is not None
                if was_dropped or self._layout(table, staged.given) != staged.layout:
                    break
                if outcome := commit_to(table):
                    staged.run.has_landed = staged.run.is_claimed
                    return outcome
                time.sleep(random.random() * min(_FIRST_PAUSE_SECONDS * 2**attempt, _LONGEST_PAUSE_SECONDS))
        raise self._overtaken()

    def _commit_metadata(self, run: Run) -> dict[str, str]:
        job = {} if self.change.job_id is None else {"plboost.job_id": self.change.job_id}
        return {**self.metadata, **job, "plboost.mode": self.change.mode, RUN_KEY: run.name}

    def _require_seen(self, run: Run, arrivals: Iterable[str]) -> None:
        """Refuse to replace files that came during the job, but for local jobs', which take turns."""
        if any(run.scratch is None or not _RUN_FOLDER.search(path) for path in arrivals):
            raise self._overtaken()

    def _overtaken(self) -> PlboostError:
        return PlboostError(
            f"Another writer changed {self.name} during this job, so nothing was published. Run it again."
        )

    def _unknown(self, error: BaseException) -> PlboostError:
        cause = str(refusal(f"confirm the commit to {self.name}", error, self.options)).rstrip(".")
        advice = "Look at the table before running the job again"
        if self.change.mode != "append" or self.change.job_id is not None:
            advice = "It is safe to run the job again"
        return PlboostError(f"{cause}. It may still land, so its files were kept. {advice}.")
