"""Prepare a local file or folder out of sight, then put it in place in one step."""

import ctypes
import errno
import logging
import os
import shutil
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

if sys.platform == "win32":
    import msvcrt
else:
    import fcntl

_LOCK = "lock"
_AT_FDCWD = -100
_RENAME_EXCHANGE = 2  # macOS gives RENAME_SWAP the same value.
_QUIET_SECONDS = 0.25
_DISCARD_ATTEMPTS = 12

_log = logging.getLogger("plboost")


def workspace_of(destination: Path) -> Path:
    """The hidden folder in which a file or folder is staged."""
    return destination.with_name(f".{destination.name}.plboost")


@contextmanager
def workspace(folder: Path, destination: Path) -> Iterator[Path]:
    """A folder that one writer of `destination` holds at a time, removed afterwards if it is empty.

    The system drops a dead process's lock, so whatever the folder holds on entry is a dead run's.
    """
    descriptor = _acquire(folder / _LOCK, destination)
    try:
        yield folder
    finally:
        with suppress(OSError):
            (folder / _LOCK).unlink()
            folder.rmdir()
        os.close(descriptor)


@contextmanager
def staged(destination: Path) -> Iterator[Path]:
    """A free path, hidden beside the destination. Whatever is left at it afterwards is deleted."""
    with workspace(workspace_of(destination), destination) as folder:
        path = folder / "staged"
        _remove(path)
        try:
            yield path
            with suppress(OSError):  # The job is published by now, and `discard` tries again.
                _remove(path)
        finally:
            discard(path)


def discard(path: Path) -> None:
    """Delete a failed job's output until it stays gone, without ever hiding the job's own error.

    A failed Polars sink returns while its other writers are still making their files and folders.
    """
    for _ in range(_DISCARD_ATTEMPTS):
        if not os.path.lexists(path):
            return
        with suppress(OSError):
            _remove(path)
        time.sleep(_QUIET_SECONDS)
    if os.path.lexists(path):
        _log.warning("Could not delete %s. The next job will try again.", path)


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def _acquire(lock: Path, destination: Path) -> int:
    while True:
        try:
            os.makedirs(lock.parent.parent, exist_ok=True)
        except FileExistsError:
            raise NotADirectoryError(errno.ENOTDIR, f"{lock.parent.parent} is not a folder") from None
        try:
            with suppress(FileExistsError):
                lock.parent.mkdir()
            descriptor = os.open(lock, os.O_RDWR | os.O_CREAT, 0o666)
        except FileNotFoundError:  # The previous holder has just tidied the folder away.
            if lock.parent.is_symlink():
                raise
            continue
        try:
            _wait_for(descriptor, destination)
            # The previous holder unlinks the file, and a lock on an unlinked file excludes nobody.
            with suppress(FileNotFoundError):
                if os.path.samestat(os.fstat(descriptor), lock.stat()):
                    return descriptor
        except BaseException:
            os.close(descriptor)
            raise
        os.close(descriptor)


def _wait_for(descriptor: int, destination: Path) -> None:
    if sys.platform == "win32":
        msvcrt.locking(descriptor, msvcrt.LK_LOCK, 1)
    else:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            _log.warning("Waiting for another job that is writing %s", destination)
            fcntl.flock(descriptor, fcntl.LOCK_EX)


def flush(path: Path) -> None:
    """Force a file, or a folder and all below it, to disk. A full disk may show only now."""
    for item in [*path.rglob("*"), path] if path.is_dir() else [path]:
        _sync(item)


def _sync(path: Path) -> None:
    if sys.platform == "win32" and path.is_dir():
        return
    descriptor = os.open(path, os.O_RDWR if sys.platform == "win32" else os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def put_in_place(new: Path, destination: Path) -> None:
    """Make `destination` the staged file or folder, atomically. An old folder ends up at `new`."""
    flush(new)
    if destination.exists():
        shutil.copymode(destination, new)
    if destination.is_dir() and any(destination.iterdir()):
        exchange(new, destination)
    else:
        os.replace(new, destination)
    _sync(destination.parent)


def exchange(first: Path, second: Path) -> None:
    """Swap two folders in one system call."""
    one, other = os.fsencode(first), os.fsencode(second)
    libc = None if os.name == "nt" else ctypes.CDLL(None, use_errno=True)
    if call := getattr(libc, "renameat2", None):
        failed = call(_AT_FDCWD, one, _AT_FDCWD, other, _RENAME_EXCHANGE)
    elif call := getattr(libc, "renamex_np", None):
        failed = call(one, other, _RENAME_EXCHANGE)
    else:
        raise OSError(errno.ENOSYS, os.strerror(errno.ENOSYS))
    if failed:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
