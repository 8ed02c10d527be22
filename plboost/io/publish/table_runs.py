"""One run's files in a Delta or Iceberg table: a folder of their own, kept only if it is committed."""

import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from plboost.errors import PlboostError
from plboost.io.storage.locations import StorageOptions, canonical, is_remote, locate, remove_folder
from plboost.io.storage.staging import discard, flush, workspace

RUN_PREFIX = "plboost-"
NOTES = ".plboost"
RUN_KEY = "plboost.run"


@dataclass
class Run:
    name: str
    folder: str
    commit_tried: bool = False

    def prepare_commit(self) -> None:
        """Put the files on disk before any log refers to them."""
        folder = locate(self.folder)
        if not is_remote(folder) and Path(folder).exists():
            flush(Path(folder))
        self.commit_tried = True

    def overtaken(self, table: str) -> PlboostError:
        """The refusal for a commit that is known not to have landed."""
        self.commit_tried = False
        return PlboostError(
            f"Another writer changed {table} during this job, so nothing was published. Run it again."
        )


@contextmanager
def table_run(
    table: str, data_folder: str, options: StorageOptions, is_committed: Callable[[str], bool]
) -> Iterator[Run]:
    """Give a run its folder, and delete that again unless a commit took it."""
    name = f"{RUN_PREFIX}{uuid.uuid4().hex}"
    run = Run(name, f"{data_folder}/{name}")
    if not is_remote(locate(table)):
        with _local_turn(Path(canonical(locate(table))), Path(locate(data_folder)), run, is_committed):
            yield run
        return
    # In an object store a dead run looks like a slow one, so its files are left to the table's vacuum.
    try:
        yield run
    finally:
        if not run.commit_tried:  # A commit whose answer was lost may still land.
            with suppress(Exception):
                remove_folder(run.folder, options)


@contextmanager
def _local_turn(
    root: Path, data_folder: Path, run: Run, is_committed: Callable[[str], bool]
) -> Iterator[None]:
    """Runs take turns, and each leaves a note of its name, so that the next can clear up after a dead one."""

    def settle(note: Path) -> None:
        if not is_committed(note.name):
            discard(data_folder / note.name)
            if (data_folder / note.name).exists():
                return
        note.unlink()

    is_new = not root.exists()
    try:
        with workspace(root / NOTES, root) as notes:
            for note in notes.glob(f"{RUN_PREFIX}*"):
                settle(note)
            (notes / run.name).touch()
            published = False
            try:
                yield
                published = run.commit_tried
            finally:
                with suppress(Exception):
                    (Path.unlink if published else settle)(notes / run.name)
    finally:
        for folder in (data_folder, root) if is_new else ():
            with suppress(OSError):
                folder.rmdir()  # Succeeds only if nothing was published.
