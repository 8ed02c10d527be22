"""A local folder of Parquet parts, in which what changes is built aside and then exchanged with the old."""

import errno
import hashlib
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

import polars as pl

from plboost.errors import PlboostError
from plboost.io.publish.base import Destination, Outcome, Stage
from plboost.io.publish.folder_contents import Contents
from plboost.io.publish.folder_parts import Layout, Part, write_parts
from plboost.io.publish.folder_plan import FolderPlan
from plboost.io.publish.folder_swap import job_marker, recording_job, settle_job, swap
from plboost.io.publish.rows import CheckedWriter
from plboost.io.sources.partitions import is_partition
from plboost.io.storage.locations import canonical
from plboost.io.storage.staging import can_move, exchange
from plboost.io.storage.workspace import Workspace, workspace_beside


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class ParquetFolder(Destination):
    location: str

    def place(self) -> str:
        return self.location

    @cached_property
    def _root(self) -> Path:
        return Path(canonical(self.location))

    @cached_property
    def _data_set(self) -> Path:
        """The folder that readers open: `scores`, if the destination is `scores/day=2025-03-10`."""
        outer = next(folder for folder in (self._root, *self._root.parents) if not is_partition(folder.name))
        return outer if outer.name and can_move(outer.parent, self._root.parent) else self._root

    @cached_property
    def _workspace(self) -> Workspace:
        if self._data_set == self._root:
            return _workspace_of(self._root)
        # Staged inside the data set, the parts would be found by its readers.
        digest = hashlib.sha256(os.fsencode(self._root.relative_to(self._data_set))).hexdigest()[:16]
        folder = workspace_beside(self._data_set.with_name(f"{self._data_set.name}.{digest}"))
        return Workspace(folder, self._root, partial(settle_job, self._root))

    def _plan(self) -> FolderPlan:
        return FolderPlan(self.name, self.change, Contents(self._root, self.name))

    def _partitioned_by(self) -> tuple[str, ...]:
        if self.change.mode == "error" or not self._is_there():
            return ()
        with self._workspace.turn():
            return self._plan().old_keys()

    def kept_schema(self) -> Mapping[str, pl.DataType]:
        if not self._is_there():
            return {}
        with self._workspace.turn():
            layout = self._plan().kept_layout(pl.Schema())
        return {} if layout is None else layout.schema

    def landed(self) -> Outcome | None:
        if self.change.job_id is None or not self._is_there():
            return None
        with self._workspace.turn():
            is_marked = (self._root / job_marker(self.change.job_id)).exists()
        return Outcome(already_landed=True) if is_marked else None

    def _is_there(self) -> bool:
        if os.path.ismount(self._root):
            raise PlboostError(
                f"{self.name} is a mount point, which cannot be replaced. Give a folder inside it."
            )
        return self._root.is_dir()

    @contextmanager
    def staging(self, schema: pl.Schema) -> Iterator[Stage[Part]]:
        is_there = self._is_there()
        with self._workspace.run(alone=not self.change.is_incremental) as scratch:
            with self._workspace.turn():
                layout = self._plan().layout(schema)
                if is_there and any(self._root.iterdir()):
                    self._require_exchange(scratch)
            write = CheckedWriter(
                write=partial(write_parts, scratch, layout, self.metadata),
                schema=layout.schema,
                change=self.change,
                scratch=scratch,
                never_empty=layout.keys,
            )
            yield Stage(write, partial(self._commit, scratch, layout))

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

    def _commit(self, scratch: Path, layout: Layout, parts: Sequence[Part]) -> Outcome:
        with ExitStack() as stack:
            stack.enter_context(self._workspace.turn())
            if self._data_set != self._root:  # A job on the whole data set could be copying this folder.
                stack.enter_context(_workspace_of(self._data_set).turn())
            if outcome := self.landed():
                return outcome
            added, removed = self._plan().files(layout, parts, scratch, self.metadata)
            if self.change.job_id is not None and parts:
                stack.enter_context(recording_job(self._root, scratch, self.change.job_id, [*added][-1]))
            if added or removed:
                if (
                    self.change.is_incremental
                ):  # A reader that trusts this list of files would miss the change.
                    (self._root / "_metadata").unlink(missing_ok=True)
                swap(self._root, scratch, added, removed)
        return Outcome()


def _workspace_of(root: Path) -> Workspace:
    return Workspace(workspace_beside(root), root, partial(settle_job, root))
