"""A hidden local folder in which the writers of one destination prepare their output and take turns."""

import errno
import logging
import os
import shutil
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

RUN_PREFIX = "plboost-"

_LOCK = "lock"
_PATIENCE_SECONDS = 1.0

_log = logging.getLogger("plboost")


def workspace_beside(destination: Path) -> Path:
    return destination.with_name(f".{destination.name}.plboost")


class Workspace:
    """Each run has a folder of a new name, and a lock that the system drops if its process dies.

    So every turn can sweep away what dead runs left, and what the writers of a failed Polars sink
    made after the sink had returned. `settle` first sees to whatever such a run began outside its
    folder, and says whether the folder can go.
    """

    def __init__(
        self, folder: Path, destination: Path, settle: Callable[[Path], bool] = lambda run: True
    ) -> None:
        self._folder, self._destination, self._settle = folder, destination, settle
        self._lock = _file_lock(folder / _LOCK)

    @contextmanager
    def run(self, *, alone: bool) -> Iterator[Path]:
        """A new empty folder, deleted afterwards. A run that is `alone` holds the turn throughout."""
        run = self._folder / f"{RUN_PREFIX}{uuid.uuid4().hex}"
        with ExitStack() as stack:
            turn = stack.enter_context(ExitStack())
            turn.enter_context(self.turn())
            if not alone:
                stack.callback(self._tidy_if_free)
            stack.enter_context(_held(run))
            stack.callback(self._clear_quietly, run)
            run.mkdir()
            if not alone:
                turn.close()
            yield run

    @contextmanager
    def turn(self) -> Iterator[None]:
        """Keep every other writer from starting or committing."""
        if self._lock.is_locked:
            yield
            return
        if not self._acquire(_PATIENCE_SECONDS):
            _log.warning("Waiting for another job that is writing %s", self._destination)
            self._acquire(-1)
        try:
            self._sweep()
            yield
        finally:
            self._leave()

    def _acquire(self, seconds: float) -> bool:
        while True:
            try:
                os.makedirs(self._folder.parent, exist_ok=True)
            except FileExistsError:
                raise NotADirectoryError(errno.ENOTDIR, f"{self._folder.parent} is not a folder") from None
            try:
                self._lock.acquire(seconds)
                return True
            except TimeoutError:
                return False
            except (FileNotFoundError, FileExistsError):  # The last holder has just tidied the folder away.
                if os.path.lexists(self._folder) and not self._folder.is_dir():
                    raise

    def _leave(self) -> None:
        try:
            with suppress(OSError):
                self._sweep()
            with suppress(OSError):
                (self._folder / _LOCK).unlink()
        finally:
            self._lock.release()
        with suppress(OSError):
            self._folder.rmdir()

    def _tidy_if_free(self) -> None:
        with suppress(OSError):
            if self._acquire(_PATIENCE_SECONDS):  # Or else whoever has the turn tidies on leaving.
                self._leave()

    def _sweep(self) -> None:
        names = {name.removesuffix(f".{_LOCK}") for name in os.listdir(self._folder)}
        for run in (self._folder / name for name in names if name != _LOCK and not name.startswith(".")):
            with suppress(TimeoutError, PermissionError), _held(run):  # It is alive, or another user's.
                self._clear(run)

    def _clear(self, run: Path) -> None:
        if not self._settle(run):
            return
        if run.is_dir():
            shutil.rmtree(run, ignore_errors=True)
        else:
            run.unlink(missing_ok=True)

    def _clear_quietly(self, run: Path) -> None:
        with suppress(OSError):  # This must not hide the job's own outcome, and the next turn tries again.
            self._clear(run)


@contextmanager
def _held(run: Path) -> Iterator[None]:
    path = run.with_name(f"{run.name}.{_LOCK}")
    lock = _file_lock(path).acquire(blocking=False)
    try:
        with lock:
            yield
    finally:
        with suppress(OSError):
            path.unlink()


def _file_lock(path: Path) -> Any:
    from filelock import FileLock

    # A soft lock would outlive a killed process.
    return FileLock(path, thread_local=False, fallback_to_soft=False, poll_interval=0.01)
