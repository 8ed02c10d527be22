"""One Parquet file, local or in an object store."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from plboost.errors import PlboostError, import_extra
from plboost.io.publish.base import Destination, Outcome, Stage
from plboost.io.publish.parquet_folder import ParquetFolder, Part
from plboost.io.storage.locations import canonical, is_file, is_remote, open_store
from plboost.io.storage.staging import put_in_place, staged

_MAGIC = b"PAR1"
# A store can refuse to replace an object only in a single request, whose body is held in memory.
_LARGEST_SINGLE_REQUEST = 64 << 20


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class ParquetFile(Destination):
    location: str

    def place(self) -> str:
        return self.location

    @contextmanager
    def staging(self, schema: pl.Schema) -> Iterator[Stage[Part]]:
        if is_remote(self.location):
            raise PlboostError(
                f"Workers cannot share the writing of {self.name}, one file in an object store. "
                'Write a table, with format="delta" (--format delta) or Iceberg.'
            )
        self._check(Path(canonical(self.location)))

        def join(parts: Sequence[Part]) -> Outcome:
            files = [part.file for part in parts]
            if not files:
                return self.publish(schema.to_frame().lazy())
            return self.publish(pl.scan_parquet(files, glob=False, hive_partitioning=False))

        folder = f"{canonical(self.location)}.parts"
        parts = ParquetFolder(
            name=folder, location=folder, mode="error", partition_by=None, metadata={}, options=None
        )
        with parts.staging(schema) as stage:
            yield Stage(stage.write, join)

    def publish(self, rows: pl.LazyFrame, before_commit: Callable[[], None] = lambda: None) -> Outcome:
        if is_remote(self.location):
            self._upload(rows, before_commit)
            return Outcome()
        path = Path(canonical(self.location))
        self._check(path)
        with staged(path) as new:
            self._check(path)  # Another job may have finished while this one waited.
            with new.open("wb") as file:  # Given a path, Polars might create it after failing.
                rows.sink_parquet(file, metadata=dict(self.metadata))
            before_commit()
            self._check(path)
            put_in_place(new, path)
        return Outcome()

    def _check(self, path: Path) -> None:
        if not path.exists():
            return
        if not path.is_file():
            raise PlboostError(f"{self.name} is not a regular file. Give the name of a Parquet file.")
        self.refuse_existing()
        with path.open("rb") as old:
            self._require_parquet(old.read(len(_MAGIC)))

    def _require_parquet(self, start: bytes) -> None:
        if start and start != _MAGIC and not self.location.endswith(".parquet"):
            raise PlboostError(f"{self.name} is not a Parquet file, so it will not be overwritten.")

    def _upload(self, rows: pl.LazyFrame, before_commit: Callable[[], None]) -> None:
        """Finish the file locally first, so that a failed query cannot complete an upload."""
        store, key = open_store(self.location, self.options)
        self._check_object()
        with tempfile.TemporaryFile() as new:
            rows.sink_parquet(new, metadata=dict(self.metadata))
            before_commit()
            only_if_new = self.mode == "error" and new.seek(0, 2) <= _LARGEST_SINGLE_REQUEST
            new.seek(0)
            self._check_object()
            try:
                store.put(key, new, mode="create" if only_if_new else "overwrite")
            except import_extra("obstore.exceptions", "cloud").AlreadyExistsError:
                self.refuse_existing()

    def _check_object(self) -> None:
        if is_file(self.location, self.options):
            self.refuse_existing()
            store, key = open_store(self.location, self.options)
            self._require_parquet(bytes(store.get_range(key, start=0, length=len(_MAGIC))))
