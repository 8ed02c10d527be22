"""Local paths and object-store URLs behind one small set of functions."""

import os
import re
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePosixPath
from typing import Any, TypeAlias
from urllib.parse import urlsplit
from urllib.request import url2pathname

from plboost.errors import PlboostError, import_extra

PathLike: TypeAlias = str | os.PathLike[str]
StorageOptions: TypeAlias = Mapping[str, Any] | None

_URL = re.compile(r"[A-Za-z][A-Za-z0-9+]+://")
# Polars takes these among its storage options; obstore wants them apart.
_CLIENT_OPTIONS = {"allow_http", "allow_invalid_certificates", "connect_timeout", "proxy_url", "timeout"}


def is_remote(location: str) -> bool:
    return _URL.match(location) is not None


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


def text_options(options: StorageOptions) -> dict[str, str] | None:
    """Storage options as the strings that Polars and deltalake both accept."""
    if not options:
        return None
    return {
        key: str(value).lower() if isinstance(value, bool) else str(value)
        for key, value in options.items()
        if value is not None
    }


def open_store(url: str, options: StorageOptions) -> tuple[Any, str]:
    """The obstore client for a URL's bucket, and the URL's key in it."""
    scheme, _, bucket, *key = url.split("/", 3)
    config = {name.lower(): value for name, value in (text_options(options) or {}).items()}
    client = {
        name.removeprefix("aws_"): config.pop(name)
        for name in list(config)
        if name.removeprefix("aws_") in _CLIENT_OPTIONS
    }
    if any("endpoint" in name and value.startswith("http://") for name, value in config.items()):
        client.setdefault("allow_http", "true")
    retries = {"max_retries": int(config.pop("max_retries"))} if "max_retries" in config else None
    store = import_extra("obstore", "cloud").store.from_url(
        f"{scheme}//{bucket}", config=config or None, client_options=client or None, retry_config=retries
    )
    return store, "".join(key)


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
        store, key = open_store(folder, options)
        for page in store.list(key or None):
            # Some tools mark a folder with an empty object.
            found = (item["path"] for item in page if item["size"] or suffix(item["path"]))
            yield from (path[len(key) :].lstrip("/") for path in found if path != key)
    elif os.path.isdir(folder):
        for parent, _, names in os.walk(folder, onerror=_raise, followlinks=True):
            yield from (Path(parent, name).relative_to(folder).as_posix() for name in names)


def _raise(error: OSError) -> None:
    """Stops `os.walk` from skipping a folder that it cannot list, which would lose rows silently."""
    raise error


def remove_folder(folder: str, options: StorageOptions) -> None:
    if is_remote(folder):
        store, key = open_store(folder, options)
        store.delete([item["path"] for page in store.list(key) for item in page])
    elif os.path.isdir(folder):
        shutil.rmtree(folder)
