"""One Parquet file, local or in an object store."""

import tempfile
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO

import polars as pl

from plboost.errors import PlboostError, import_extra
from plboost.io.publish.base import Destination, Outcome, Stage
from plboost.io.publish.folder_parts import has_rows, new_part, sink, sink_part
from plboost.io.publish.rows import CheckedWriter
from plboost.io.storage.failures import FAILURES
from plboost.io.storage.locations import canonical, is_file, is_remote, open_store
from plboost.io.storage.logins import polars_login
from plboost.io.storage.staging import put_in_place, staged

_MAGIC = b"PAR1"
# A store can refuse to replace an object in a single request, whose body is held in memory, or in a copy.
_LARGEST_SINGLE_REQUEST = 64 << 20
_LARGEST_S3_COPY = 5 << 30


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class ParquetFile(Destination):
    location: str

    def place(self) -> str:
        return self.location

    @contextmanager
    def staging(self, schema: pl.Schema) -> Iterator[Stage[Path]]:
        """One file has one writer, so each of many makes a part, and the commit joins them."""
        if is_remote(self.location):
            raise PlboostError(
                f"Workers cannot share the writing of {self.name}, one file in an object store. "
                'Write a table, with format="delta" (--format delta) or Iceberg.'
            )

        def join(parts: Sequence[Path]) -> Outcome:
            rows = pl.scan_parquet(list(parts), glob=False, hive_partitioning=False) if parts else None
            return self._put(schema.to_frame().lazy() if rows is None else rows, new, lambda: None)

        with self._staged() as new:
            write = partial(_write_part, new.parent)
            yield Stage(
                CheckedWriter(write=write, schema=schema, change=self.change, scratch=new.parent), join
            )

    def publish(self, rows: pl.LazyFrame, before_commit: Callable[[], None] = lambda: None) -> Outcome:
        if is_remote(self.location):
            return self._upload(rows, before_commit)
        with self._staged() as new:
            return self._put(rows, new, before_commit)

    @contextmanager
    def _staged(self) -> Iterator[Path]:
        path = self._checked_path()
        with staged(path) as new:
            self._checked_path()  # Another job may have finished while this one waited.
            yield new

    def _put(self, rows: pl.LazyFrame, new: Path, before_commit: Callable[[], None]) -> Outcome:
        sink_part(rows, new, self.metadata)
        before_commit()
        path = self._checked_path()
        if path.exists() and not has_rows(new):
            self.change.refuse_emptying(self.name, has_rows=lambda: has_rows(path))
        put_in_place(new, path)
        return Outcome()

    def _checked_path(self) -> Path:
        path = Path(canonical(self.location))
        if path.exists():
            if not path.is_file():
                raise PlboostError(f"{self.name} is not a regular file. Give the name of a Parquet file.")
            self.change.refuse_existing(self.name)
            with path.open("rb") as old:
                self._require_parquet(old.read(len(_MAGIC)))
        return path

    def _require_parquet(self, start: bytes) -> None:
        if start and start != _MAGIC and not self.location.endswith(".parquet"):
            raise PlboostError(f"{self.name} is not a Parquet file, so it will not be overwritten.")

    def _upload(self, rows: pl.LazyFrame, before_commit: Callable[[], None]) -> Outcome:
        """Finish the file locally first, so that a failed query cannot complete an upload."""
        self._object_exists()
        with tempfile.TemporaryFile() as new:
            sink(rows, new, self.metadata)
            before_commit()
            new.seek(0)
            if self._object_exists() and not pl.scan_parquet(new).select(pl.len()).collect().item():
                self.change.refuse_emptying(self.name, has_rows=self._object_has_rows)
            try:
                self._send(new)
            except import_extra("obstore.exceptions", "cloud").AlreadyExistsError:
                self.change.refuse_existing(self.name)
                raise
        return Outcome()

    def _send(self, new: IO[bytes]) -> None:
        store, key = open_store(self.location, self.options)
        size, is_s3 = new.seek(0, 2), type(store).__name__ == "S3Store"
        new.seek(0)
        if self.change.mode != "error" or (is_s3 and size > _LARGEST_S3_COPY):
            store.put(key, new)
        elif size <= _LARGEST_SINGLE_REQUEST:
            store.put(key, new, mode="create")
        else:
            folder, slash, _ = key.rpartition("/")
            hidden = f"{folder}{slash}.plboost-{uuid.uuid4().hex}.part"
            copying = {"timeout": "1h"} | ({"copy_if_not_exists": "multipart"} if is_s3 else {})
            try:
                store.put(hidden, new)
                open_store(self.location, {**copying, **(self.options or {})})[0].copy(
                    hidden, key, overwrite=False
                )
            finally:
                with suppress(Exception):
                    store.delete(hidden)

    def _object_exists(self) -> bool:
        if not is_file(self.location, self.options):
            return False
        self.change.refuse_existing(self.name)
        store, key = open_store(self.location, self.options)
        self._require_parquet(bytes(store.get_range(key, start=0, length=len(_MAGIC))))
        return True

    def _object_has_rows(self) -> bool:
        with suppress(*FAILURES):
            old = pl.scan_parquet(self.location, glob=False, **polars_login(self.options))
            return bool(old.select(pl.len()).collect().item())
        return True


def _write_part(scratch: Path, rows: pl.LazyFrame) -> list[Path]:
    return [sink_part(rows, new_part(scratch), {})]
