"""Prepare a local file or folder out of sight, then put it in place in one step."""

import ctypes
import errno
import os
import shutil
import sys
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from plboost.io.storage.workspace import Workspace, workspace_beside

_AT_FDCWD = -100
_RENAME_EXCHANGE = 2  # macOS gives RENAME_SWAP the same value.


@contextmanager
def staged(destination: Path) -> Iterator[Path]:
    """A free path, in a folder of its own that is hidden beside the destination and deleted afterwards."""
    with Workspace(workspace_beside(destination), destination).run(alone=True) as scratch:
        yield scratch / "staged"


def flush(path: Path) -> None:
    """Force a file, or a folder and all below it, to disk. A full disk may show only now."""
    for item in [*path.rglob("*"), path] if path.is_dir() else [path]:
        # A file with a second name is an old one, linked into a new folder.
        if item.is_dir() or (item.lstat().st_nlink == 1 and not item.is_symlink()):
            sync(item)


def sync(path: Path) -> None:
    """Force a file, or just the names in a folder, to disk."""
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
    sync(destination.parent)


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


def can_move(writable: Path, folder: Path) -> bool:
    """Whether something made in one folder could be renamed into another. Neither needs to exist yet."""
    one, other = (next(filter(Path.exists, (each, *each.parents))) for each in (writable, folder))
    try:
        absent = uuid.uuid4().hex
        os.rename(one / absent, other / absent)
    except OSError as error:  # Two mounts of one device show only in this error.
        return (
            error.errno == errno.ENOENT
            and os.access(one, os.W_OK)
            and one.stat().st_dev == other.stat().st_dev
        )
    return False
