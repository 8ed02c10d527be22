"""Add and remove files in a local folder in one step, and remember which jobs have done so."""

import hashlib
import json
import os
import shutil
from collections.abc import Iterator, Mapping, Set
from contextlib import contextmanager, suppress
from pathlib import Path, PurePath

from plboost.io.publish.folder_contents import JOBS, TOP
from plboost.io.storage.staging import flush, put_in_place, sync

_PENDING_JOB = "job"


def swap(root: Path, scratch: Path, added: Mapping[PurePath, Path], removed: Set[PurePath]) -> None:
    """Build a new copy of the smallest file or folder that holds every change, and put it in place.

    What stays inside it is linked, not copied. Both kinds of path are below `root`.
    """
    top = PurePath(os.path.commonpath([*added, *removed]))
    while top != TOP and not (root / top).parent.exists():
        top = top.parent
    old, new = root / top, scratch / "new"
    if top in removed and not added:
        os.rename(old, new)
        sync(old.parent)
        return
    if old.is_dir() and top not in removed:
        gone = {os.fspath(root / path) for path in removed}
        shutil.copytree(
            old,
            new,
            symlinks=True,
            ignore=lambda folder, names: [name for name in names if os.path.join(folder, name) in gone],
            copy_function=_link_or_copy,
        )
    # Made one by one, so that a file system that cannot tell two names apart fails, and mixes no rows.
    inner = {folder for path in added for folder in path.parents if folder.is_relative_to(top)}
    for folder in sorted(inner):
        is_kept = removed.isdisjoint([folder, *folder.parents]) and (root / folder).is_dir()
        (new / folder.relative_to(top)).mkdir(exist_ok=is_kept)
    for path, file in added.items():
        os.replace(file, new / path.relative_to(top))
    root.parent.mkdir(parents=True, exist_ok=True)
    put_in_place(new, old)


def _link_or_copy(old: str, new: str) -> None:
    try:
        os.link(old, new)
    except OSError:  # Linux allows no hard link to another user's file.
        shutil.copy2(old, new)


def job_marker(job_id: str) -> PurePath:
    """An empty file, which every reader skips."""
    return JOBS / hashlib.sha256(job_id.encode()).hexdigest()


@contextmanager
def recording_job(root: Path, scratch: Path, job_id: str, new_part: PurePath) -> Iterator[None]:
    """Mark the job as landed if the block publishes this part, even if the process then dies."""
    note = scratch / f"{_PENDING_JOB}.new"
    note.write_text(json.dumps([new_part.as_posix(), job_marker(job_id).as_posix()]))
    flush(note)
    note.rename(scratch / _PENDING_JOB)
    for folder in (scratch, scratch.parent, scratch.parent.parent):
        sync(folder)
    try:
        yield
    finally:
        with suppress(OSError):  # The next turn tries again.
            settle_job(root, scratch)


def settle_job(root: Path, scratch: Path) -> bool:
    """No other writer has had a turn since the note was left, so the part is there only if its job landed."""
    if (note := scratch / _PENDING_JOB).exists():
        part, marker = (root / path for path in json.loads(note.read_text()))
        if part.exists():
            marker.parent.mkdir(exist_ok=True)
            marker.touch()
            sync(marker.parent)
            sync(root)
        note.unlink()
    return True
