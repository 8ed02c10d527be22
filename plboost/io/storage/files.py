"""Open a file, or read and write a whole small one such as a model, locally or in an object store."""

import io
from pathlib import Path
from typing import IO, Any
from urllib.request import urlopen

from plboost.errors import PlboostError, import_extra
from plboost.io.storage.failures import attempting
from plboost.io.storage.locations import (
    PathLike,
    StorageOptions,
    canonical,
    is_remote,
    is_web,
    locate,
    open_store,
)
from plboost.io.storage.staging import put_in_place, staged


def open_file(location: str, options: StorageOptions) -> IO[bytes]:
    """For a reader that seeks. A web server need not serve ranges, so its file is fetched whole."""
    if is_web(location):
        with urlopen(location) as response:
            return io.BytesIO(response.read())
    if is_remote(location):
        return io.BufferedReader(_StoredObject(*open_store(location, options)))
    return open(location, "rb")


class _StoredObject(io.RawIOBase):
    """obstore's reader as the file object that PyArrow asks for."""

    def __init__(self, store: Any, key: str) -> None:
        self._reader = import_extra("obstore", "cloud").open_reader(store, key)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        return int(self._reader.seek(offset, whence))

    def readinto(self, buffer: Any) -> int:
        data = self._reader.read(min(len(buffer), self._reader.size - self._reader.tell()))
        buffer[: len(data)] = bytes(data)
        return len(data)


def read_bytes(path: PathLike, storage_options: StorageOptions = None) -> bytes:
    location = locate(path)
    with attempting(f"read {path}", storage_options):
        if not is_remote(location):
            return Path(location).read_bytes()
        store, key = open_store(location, storage_options)
        return bytes(store.get(key).bytes())


def write_bytes(path: PathLike, data: bytes, storage_options: StorageOptions = None) -> None:
    """Replace the file, so that a reader finds the old content or all of the new."""
    location = locate(path)
    with attempting(f"write {path}", storage_options):
        if is_remote(location):
            store, key = open_store(location, storage_options)
            store.put(key, data)
            return
        destination = Path(canonical(location))
        if destination.exists() and not destination.is_file():
            raise PlboostError(f"Cannot write {path}: it is a folder or a device. Give a file name.")
        with staged(destination) as new:
            new.write_bytes(data)
            put_in_place(new, destination)
