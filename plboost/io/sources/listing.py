"""Expand paths, folders and globs into one fixed list of data files."""

import glob
import os
import re
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from fnmatch import fnmatchcase
from typing import Literal, TypeAlias, TypeVar

from plboost.errors import PlboostError
from plboost.io.storage.failures import FAILURES
from plboost.io.storage.locations import (
    StorageOptions,
    files_under,
    folders_above,
    is_file,
    is_remote,
    is_web,
    suffix,
)

FileFormat: TypeAlias = Literal["parquet", "ipc", "csv"]
T = TypeVar("T")

FORMATS: dict[str, FileFormat] = {
    **dict.fromkeys((".parquet", ".parq", ".pq", ""), "parquet"),
    **dict.fromkeys((".arrow", ".ipc", ".feather"), "ipc"),
    **dict.fromkeys((".csv", ".tsv", ".txt"), "csv"),
}
_WILDCARD = re.compile(r"[*?[]")
_BOOKKEEPING = re.compile(r"(^|/)(\.|_[^/=]*(/|$))|(\.crc|_\$folder\$)$")
_REQUESTS_AT_ONCE = 16


def for_each(function: Callable[[str], T], locations: Sequence[str]) -> list[T]:
    """Map over locations, overlapping the waits for an object store."""
    if len(locations) < 2 or not is_remote(locations[0]):
        return [function(location) for location in locations]
    with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as pool:
        return list(pool.map(function, locations))


def is_pattern(location: str) -> bool:
    """An existing path is taken literally, brackets and all."""
    return _WILDCARD.search(location) is not None and not is_web(location) and not os.path.exists(location)


def fixed_part(location: str) -> str:
    """The folder where a glob's search starts. Any other location is its own fixed part."""
    if not is_pattern(location):
        return location
    return next(folder for folder in folders_above(location) if not is_pattern(folder))


def matches(pattern: str, location: str) -> bool:
    """Whether a glob selects this location, or a folder above it."""
    return _steps_match(pattern.split("/"), location.split("/"))


def may_match_below(pattern: str, folder: str) -> bool:
    """Whether a glob's search enters this folder."""
    steps, inside = pattern.split("/"), folder.split("/")
    depth = steps.index("**") if "**" in steps[: len(inside)] else len(inside)
    return depth < len(steps) and _steps_match(steps[:depth], inside)


def _steps_match(pattern: list[str], steps: list[str]) -> bool:
    if not pattern or not steps:
        return not pattern
    if pattern[0] == "**":
        return any(_steps_match(pattern[1:], steps[skip:]) for skip in range(len(steps)))
    same = pattern[0] == steps[0] or fnmatchcase(steps[0], pattern[0])
    return same and _steps_match(pattern[1:], steps[1:])


def is_bookkeeping(relative: str) -> bool:
    """`_SUCCESS`, checksums, `_temporary` and the like. `_day=1` is a partition all the same."""
    return _BOOKKEEPING.search(relative) is not None


def expand(location: str, options: StorageOptions) -> list[str]:
    """The data files that a file, folder or glob stands for, sorted by path."""
    if is_web(location) or (not is_pattern(location) and is_file(location, options)):
        return [location]
    root = fixed_part(location)
    found = _matching(root, location, options) if root != location else files_under(root, options)
    files = sorted({f"{root.rstrip('/')}/{relative}" for relative in found if not is_bookkeeping(relative)})
    if files:
        return files
    if root != location:
        raise PlboostError(f"No file matches {location}.")
    if os.path.isdir(location):
        raise PlboostError(f"The folder {location} holds no data files.")
    if os.path.exists(location):
        raise PlboostError(
            f"{location} is a pipe or a device, which cannot be read twice. Save it to a file."
        )
    raise PlboostError(f"{location} does not exist.")


def _matching(root: str, pattern: str, options: StorageOptions) -> Iterable[str]:
    if is_remote(root):
        yield from (found for found in files_under(root, options) if matches(pattern, f"{root}/{found}"))
        return
    for found in glob.iglob(os.path.relpath(pattern, root), root_dir=root, recursive=True):
        path, found = os.path.join(root, found), found.replace(os.sep, "/").rstrip("/")
        yield from (
            (f"{found}/{inner}" for inner in files_under(path, None)) if os.path.isdir(path) else [found]
        )


def file_format(path: str) -> FileFormat | None:
    """A file with no suffix is Parquet, as Hive and Athena write it."""
    unpacked = re.sub(r"\.(gz|zst)$", "", path)
    found = FORMATS.get(suffix(unpacked))
    return found if unpacked == path or found == "csv" else None


def common_format(files: Sequence[str]) -> FileFormat:
    """The one format of all the files. Skipping the odd one out could lose rows silently."""
    first = file_format(files[0])
    endings = {tuple(path.rpartition("/")[2].split(".")[1:][-2:]): path for path in reversed(files)}
    for path in endings.values():
        found = file_format(path)
        if found is None:
            raise PlboostError(
                f"{path} is not named like a Parquet, Arrow or CSV file. Leave it out with a glob such as "
                "'**/*.parquet', or give its format with scan(..., format=...) or --input-format."
            )
        if found != first:
            raise PlboostError(f"{files[0]} and {path} differ in format. Choose one kind with a glob.")
    assert first is not None
    return first


def table_kind(folder: str, options: StorageOptions) -> Literal["delta", "iceberg", "hudi"] | None:
    if any(files_under(f"{folder}/_delta_log", options)):
        return "delta"
    if any(name.endswith(".metadata.json") for name in files_under(f"{folder}/metadata", options)):
        return "iceberg"
    return "hudi" if is_file(f"{folder}/.hoodie/hoodie.properties", options) else None


def enclosing_table(locations: Iterable[str], options: StorageOptions) -> tuple[str, str] | None:
    """The folder and kind of a table that holds any of these locations."""

    def kind(folder: str) -> str | None:
        try:
            return table_kind(folder, options)
        except FAILURES:
            return None  # Access often stops short of the folders above the data.

    folders = sorted({folder for place in locations if not is_web(place) for folder in folders_above(place)})
    kinds = for_each(kind, folders)
    return next(((folder, found) for folder, found in zip(folders, kinds, strict=True) if found), None)
