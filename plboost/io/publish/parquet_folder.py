"""A local folder of Parquet parts, which is built aside and then exchanged with the old one."""

import errno
import os
import re
import shutil
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote, unquote

import polars as pl

from plboost.errors import PlboostError
from plboost.io.publish.base import Outcome, PartedDestination, Stage
from plboost.io.publish.schemas import cast_to, require_fit
from plboost.io.sources import open_source
from plboost.io.sources.listing import is_bookkeeping
from plboost.io.sources.partitions import NULL_PARTITION, is_partition
from plboost.io.storage.locations import canonical
from plboost.io.storage.staging import exchange, put_in_place, staged

# Outside a partition, only a name that a writer made up shows that a file is a part: those of plboost,
# Spark, Dask, Polars, DuckDB and PyArrow.
_PART_NAME = re.compile(r"(part[-.]\d.*|[0-9a-f]{8}|data_\d+|[0-9a-f]{32}-\d+)\.parquet")
_MARKER = re.compile(r"_SUCCESS|_(common_)?metadata|_(started|committed)_\w+|\..*\.crc|\.DS_Store")
_OWN_PART = re.compile(r"part-(\d{6})-\d{6}\.parquet")
_LONGEST_NAME = 255


class Part(NamedTuple):
    file: str
    folder: str  # where it belongs, below the destination


@dataclass(frozen=True)
class _PartWriter:
    scratch: Path
    schema: pl.Schema
    keys: tuple[str, ...]
    store_keys: bool
    metadata: Mapping[str, str]

    def __call__(self, rows: pl.LazyFrame) -> list[Part]:
        parts: list[tuple[int, Part]] = []

        def name_part(request: Any) -> str:
            # No value from the data is in this name, and no glob for Parquet files finds it.
            name = f"{uuid.uuid4().hex}.part"
            folder = _folder_for(request.partition_keys)
            parts.append((request.index_in_partition, Part(str(self.scratch / name), folder)))
            return name

        layout = pl.PartitionBy(
            self.scratch,
            key=self.keys or None,
            include_key=self.store_keys if self.keys else None,
            file_path_provider=name_part,
            approximate_bytes_per_file=1 << 31,
        )
        cast_to(rows, self.schema).sink_parquet(layout, metadata=dict(self.metadata))
        return [part for _, part in sorted(parts)]


def _folder_for(keys: pl.DataFrame) -> str:
    names = []
    for values in keys.cast(pl.String):
        value = NULL_PARTITION if values[0] is None else quote(values[0], safe="")
        # With its dot escaped, a column such as ".a" does not make a hidden folder.
        names.append(re.sub(r"^\.", "%2E", f"{quote(values.name, safe='')}={value}"))
        if len(names[-1]) > _LONGEST_NAME or values[0] == NULL_PARTITION:
            raise PlboostError(
                f"Column {values.name!r} holds {values[0][:40]!r}..., which cannot name a folder."
            )
    return "/".join(names)


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class ParquetFolder(PartedDestination[Part]):
    location: str

    def place(self) -> str:
        return self.location

    @contextmanager
    def staging(self, schema: pl.Schema) -> Iterator[Stage[Part]]:
        path = Path(canonical(self.location))
        if os.path.ismount(path):
            raise PlboostError(
                f"{self.name} is a mount point, which cannot be replaced. Give a folder inside it."
            )
        with staged(path) as scratch:
            old = self._old_parts(path)
            scratch.mkdir()
            if old:
                self._require_exchange(scratch)
            keys, store_keys = self.partition_by, True
            if kept := self._kept(path, old):
                keys = self.keep_partitioning(_keys_of(kept[0]))
                stored = pl.scan_parquet(path / kept[0], hive_partitioning=False, glob=False).collect_schema()
                store_keys = all(key in stored for key in keys)
                existing = open_source(path).frame.collect_schema()
                existing.update({key: schema[key] for key in keys if key in schema and key not in stored})
                require_fit(schema, existing, self.name)
                schema = existing
            elif keys is None:
                keys = tuple(key for key in _keys_of(old[0]) if key in schema) if old else ()
            write = _PartWriter(scratch, schema, keys, store_keys, self.metadata)
            yield Stage(write, partial(self._commit, path, scratch / "new", schema))

    def _old_parts(self, path: Path) -> list[Path]:
        """The parts now in the folder. It is refused if it holds anything that replacing it would destroy."""
        if path.exists() and not path.is_dir():
            raise PlboostError(f"{self.name} is a file, and this output is a folder. Choose another name.")
        found = sorted(item for item in path.rglob("*") if item.is_symlink() or not item.is_dir())
        if found:
            self.refuse_existing()
        parts = []
        for item in found:
            relative = item.relative_to(path)
            in_partition = len(relative.parts) > 1 and all(map(is_partition, relative.parts[:-1]))
            is_data = item.suffix == ".parquet" and not is_bookkeeping(item.name)
            if is_data and (in_partition or (item.parent == path and _PART_NAME.fullmatch(item.name))):
                parts.append(relative)
            elif not _MARKER.fullmatch(item.name):
                raise PlboostError(
                    f"{self.name} holds {relative}, which is not a part of a Parquet data set. "
                    "Move it away, or write to a folder of its own."
                )
        return parts

    def _kept(self, path: Path, old: list[Path]) -> list[Path]:
        """The old parts that stay. The empty file that stands for no rows fixes no layout, and goes."""
        if self.mode != "append" or (len(old) == 1 and _is_empty(path / old[0])):
            return []
        return old

    def _require_exchange(self, scratch: Path) -> None:
        """Find out now, not after scoring, whether this file system can swap folders."""
        (scratch / "a").mkdir()
        (scratch / "b").mkdir()
        try:
            exchange(scratch / "a", scratch / "b")
        except OSError as error:
            if error.errno not in (errno.EINVAL, errno.ENOSYS, errno.ENOTSUP):
                raise
            raise PlboostError(
                f"The file system of {self.name} cannot replace a folder in one step. "
                'Write to a new folder, or to a table with format="delta" (--format delta).'
            ) from None

    def _commit(self, path: Path, new: Path, schema: pl.Schema, parts: Sequence[Part]) -> Outcome:
        kept = self._kept(path, self._old_parts(path))
        new.mkdir()
        for relative in kept:
            (new / relative).parent.mkdir(parents=True, exist_ok=True)
            _link_or_copy(path / relative, new / relative)
        # Numbering the runs keeps appended rows after older ones, for readers that sort by name.
        run = 1 + max((int(own[1]) for part in kept if (own := _OWN_PART.fullmatch(part.name))), default=-1)
        for index, part in enumerate(parts):
            (new / part.folder).mkdir(parents=True, exist_ok=True)
            os.rename(part.file, new / part.folder / f"part-{run:06}-{index:06}.parquet")
        if not kept and not parts:
            schema.to_frame().write_parquet(new / "part-000000-000000.parquet", metadata=dict(self.metadata))
        put_in_place(new, path)
        return Outcome()


def _keys_of(part: Path) -> tuple[str, ...]:
    return tuple(unquote(folder.split("=")[0]) for folder in part.parts[:-1])


def _is_empty(file: Path) -> bool:
    return pl.scan_parquet(file, hive_partitioning=False, glob=False).head(1).collect().is_empty()


def _link_or_copy(old: Path, new: Path) -> None:
    try:
        os.link(old.resolve(), new)
    except OSError:  # Linux allows no hard link to another user's file.
        shutil.copy2(old, new)
