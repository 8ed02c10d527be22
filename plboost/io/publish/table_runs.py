"""One run's files in a Delta or Iceberg table: a folder of their own, kept only if it is committed."""

import os
import shutil
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from plboost.io.storage.locations import StorageOptions, canonical, is_remote, locate, remove_folder
from plboost.io.storage.staging import flush, sync
from plboost.io.storage.workspace import RUN_PREFIX, Workspace

WORKSPACE = ".plboost"
RUN_KEY = "plboost.run"

_PENDING = "pending"


@dataclass
class Run:
    """Each call of a writer fills a private table, in a folder of its own that is called a batch.

    On a local disk, batches are written in a workspace and move into the table only for the commit.
    """

    name: str
    #: Where the table will find the batches.
    folder: str
    options: StorageOptions
    scratch: Path | None = None
    turn: Callable[[], AbstractContextManager[None]] = nullcontext
    #: Whether a commit refers to the folder, or may yet.
    is_claimed: bool = False
    has_adopted: bool = False
    has_landed: bool = False

    @property
    def staging_folder(self) -> str:
        return self.folder if self.scratch is None else self.scratch.as_posix()

    def adopt(self, batches: Iterable[str], log: str) -> None:
        """Put batches where the table will find them, on disk and without their private tables' logs."""
        self.has_adopted = True
        for batch in batches:
            with suppress(Exception):  # A role may not be allowed to delete, and a stray log does no harm.
                remove_folder(f"{self.staging_folder}/{batch}/{log}", self.options)
            if self.scratch is not None and (self.scratch / batch).exists():
                flush(self.scratch / batch)
                (folder := Path(locate(self.folder))).mkdir(exist_ok=True)
                os.rename(self.scratch / batch, folder / batch)
                sync(folder)
                sync(folder.parent)

    def claim(self, base: int | None) -> None:
        """Call this before sending a commit that can land on the version `base`, and on no other."""
        if self.scratch is not None:
            (self.scratch / _PENDING).write_text(str(base))
        self.is_claimed = True

    def release(self) -> None:
        """Call this on learning that the commit has not landed, and never will."""
        self.is_claimed = False
        if self.scratch is not None:
            (self.scratch / _PENDING).unlink(missing_ok=True)


#: The table's current version, and whether a run of this name has been committed to it.
Lookup = Callable[[str], tuple[int | None, bool]]


@contextmanager
def table_run(
    table: str, data_folder: str, options: StorageOptions, look_up: Lookup, *, alone: bool
) -> Iterator[Run]:
    """Give a run its folder, and delete that again unless a commit took it."""
    if is_remote(locate(data_folder)):
        # In an object store a dead run looks like a slow one, so its files are left to the table's vacuum.
        name = f"{RUN_PREFIX}{uuid.uuid4().hex}"
        run = Run(name, f"{data_folder}/{name}", options)
        try:
            yield run
        finally:
            if not run.is_claimed:
                with suppress(Exception):
                    remove_folder(run.folder, options)
        return

    root, data = (Path(canonical(locate(each))) for each in (table, data_folder))
    made = [folder for folder in (data, root) if not folder.exists()]
    own: dict[str, Run] = {}
    workspace = Workspace(data / WORKSPACE, root, partial(_settle, data, look_up, own))
    try:
        with workspace.run(alone=alone) as scratch:
            own[scratch.name] = Run(
                scratch.name, f"{data_folder}/{scratch.name}", options, scratch, workspace.turn
            )
            yield own[scratch.name]
    finally:
        for folder in made:
            with suppress(OSError):
                folder.rmdir()  # Succeeds only if nothing was published.


def _settle(data: Path, look_up: Lookup, own: dict[str, Run], scratch: Path) -> bool:
    """Delete a finished or dead run's files, if it is certain that the table will never refer to them."""
    folder, run = data / scratch.name, own.get(scratch.name)
    if not folder.exists() or (run and run.has_landed):
        return True
    if run is None or run.is_claimed:
        try:
            version, is_committed = look_up(scratch.name)
        except Exception:
            return False
        if is_committed:
            return True
        if (scratch / _PENDING).exists() and (scratch / _PENDING).read_text() == str(version):
            return False  # A catalog may yet carry out a commit that it never answered.
    shutil.rmtree(folder, ignore_errors=True)
    return not folder.exists()
