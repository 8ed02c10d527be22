"""Local paths and object-store URLs behind one small set of functions."""

import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Any, TypeAlias
from urllib.parse import urlsplit
from urllib.request import url2pathname

from plboost.errors import PlboostError
from plboost.io.storage.logins import StorageOptions as StorageOptions
from plboost.io.storage.logins import store_for

PathLike: TypeAlias = str | os.PathLike[str]

_URL = re.compile(r"[A-Za-z][A-Za-z0-9+]+://")
_FILE_NAME = re.compile(r"(^|/)[^/=]*\.[A-Za-z]+$")


def is_remote(location: str) -> bool:
    return _URL.match(location) is not None


def is_web(location: str) -> bool:
    return location.startswith(("http://", "https://"))


def locate(path: PathLike) -> str:
    """An absolute local path or a URL, with no trailing slash."""
    text = os.fspath(path)
    if not text:
        raise PlboostError("The path is empty.")
    if text.startswith("file:"):
        text = url2pathname(urlsplit(text).path)
    return text.rstrip("/") if is_remote(text) else str(Path(text).expanduser().absolute())


def canonical(location: str) -> str:
    """One spelling for all the names of a place, symbolic links resolved."""
    if is_remote(location):
        return re.sub(r"^s3[an]:", "s3:", location)
    return Path(os.path.realpath(location)).as_posix()


def holds(outer: str, inner: str) -> bool:
    """Whether one canonical location is, or lies above, another."""
    return f"{inner}/".startswith(f"{outer.rstrip('/')}/")


def suffix(location: str) -> str:
    return PurePosixPath(urlsplit(location).path if is_remote(location) else location).suffix.lower()


def folders_above(location: str) -> list[str]:
    """The enclosing folders, nearest first."""
    if not is_remote(location):
        return [str(parent) for parent in Path(location).parents]
    steps = location.split("/")
    return ["/".join(steps[:end]) for end in range(len(steps) - 1, 2, -1)]


def open_store(url: str, options: StorageOptions) -> tuple[Any, str]:
    """The obstore client for a URL's bucket, and the URL's key in it."""
    scheme, _, bucket, *key = url.split("/", 3)
    return store_for(f"{scheme}//{bucket}", options), "".join(key)


def is_file(location: str, options: StorageOptions) -> bool:
    if not is_remote(location):
        return os.path.isfile(location)
    store, key = open_store(location, options)
    try:
        return bool(key) and store.head(key)["size"] > 0
    except FileNotFoundError:
        return False


def files_under(folder: str, options: StorageOptions) -> Iterator[str]:
    """Every file below a folder, as a relative path with forward slashes, in no set order."""
    if is_remote(folder):
        yield from _objects_under(folder, options)
    elif os.path.isdir(folder):
        yield from _walk(folder, "")


def _walk(folder: str, prefix: str) -> Iterator[str]:
    """Unlike `os.walk`, this fails on a folder that it cannot list, where skipping it would lose rows."""
    with os.scandir(folder) as listed:
        entries = list(listed)
    for entry in entries:
        if entry.is_dir():
            yield from _walk(entry.path, f"{prefix}{entry.name}/")
        else:
            yield prefix + entry.name


def _objects_under(folder: str, options: StorageOptions) -> Iterator[str]:
    """Some tools mark a folder with an empty object, and a listing drops the slash that ends its name."""
    store, key = open_store(folder, options)
    empty: list[str] = []
    folders: set[str] = set()
    for page in store.list(key or None):
        for item in page:
            path = item["path"][len(key) :].lstrip("/")
            folders.update(path[: slash.start()] for slash in re.finditer("/", path))
            if not item["size"]:
                empty.append(path)
            elif path:
                yield path
    yield from (path for path in empty if path not in folders and _FILE_NAME.search(path))


def remove_folder(folder: str, options: StorageOptions) -> None:
    if is_remote(folder):
        store, key = open_store(folder, options)
        store.delete([item["path"] for page in store.list(key) for item in page])
    elif os.path.isdir(folder):
        shutil.rmtree(folder)
