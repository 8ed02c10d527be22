"""Read and write a whole small file, such as a model, locally or in an object store."""

from pathlib import Path

from plboost.errors import PlboostError
from plboost.io.storage.failures import attempting
from plboost.io.storage.locations import PathLike, StorageOptions, canonical, is_remote, locate, open_store
from plboost.io.storage.staging import put_in_place, staged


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
