"""Where compiled kernels are kept between processes.

Numba's own store ignores a folder that it cannot write to, runs whatever a damaged file holds, and misses a change
to a subkernel or a constant in another module. So Numba says what to keep, and this module keeps it.
"""

import hashlib
import pickle
import sys
import uuid
from collections.abc import Callable
from contextlib import suppress
from functools import cache, cached_property
from numbers import Number
from pathlib import Path
from typing import Any, ClassVar

import numba
from numba.core import caching, serialize

_CHECKSUM_BYTES = 32


@cache
def _source_digest(function: Callable[..., Any]) -> bytes:
    """Of a kernel's file, the numbers that it imports, and the same for each subkernel and intrinsic below it."""
    digest = hashlib.sha256(Path(function.__code__.co_filename).read_bytes())
    for used in map(function.__globals__.get, function.__code__.co_names):
        below = getattr(used, "py_func", None) or getattr(used, "_defn", function)
        if below is not function:
            digest.update(_source_digest(below))
        elif isinstance(used, Number):
            digest.update(repr(used).encode())
    return digest.digest()


class _Files:
    """A file for each signature and processor: a checksum, then the compiled code."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    @cached_property
    def _folders(self) -> list[Path]:
        """All are read, and the first that allows it is written."""
        locators = [caching.InTreeCacheLocator, caching.UserWideCacheLocator]
        if numba.config.CACHE_DIR:
            locators = [caching.UserProvidedCacheLocator]
        source = self._function.__code__.co_filename
        return [Path(locator(self._function, source).get_cache_path()) for locator in locators]

    def _name(self, key: object) -> str:
        variant = repr((key, numba.config.BOUNDSCHECK, sys.implementation.cache_tag))
        digest = hashlib.sha256(variant.encode()).hexdigest()[:24]
        return f"{self._function.__module__}.{self._function.__name__}-{digest}.nbc"

    def _checksum(self, code: bytes) -> bytes:
        """Also of what made the code, so that a stale file counts as a damaged one."""
        return hashlib.sha256(numba.__version__.encode() + _source_digest(self._function) + code).digest()

    def load(self, key: object) -> Any:
        for folder in self._folders:
            with suppress(OSError):
                content = (folder / self._name(key)).read_bytes()
                if content[:_CHECKSUM_BYTES] == self._checksum(code := content[_CHECKSUM_BYTES:]):
                    return pickle.loads(code)
        return None

    def save(self, key: object, compiled: object) -> None:
        code = serialize.dumps(compiled)
        for folder in self._folders:
            draft = folder / f"{uuid.uuid4().hex}.tmp"
            try:
                folder.mkdir(parents=True, exist_ok=True)
                draft.write_bytes(self._checksum(code) + code)
                draft.replace(folder / self._name(key))
                return
            except OSError:
                with suppress(OSError):
                    draft.unlink()
        KernelCache.unsaved.add(self._folders[0])


class _AnyFolder(caching.InTreeCacheLocator):  # type: ignore[misc]
    def ensure_cache_path(self) -> None:
        """`_Files` finds out for itself where it can write."""


class _Contents(caching.CompileResultCacheImpl):  # type: ignore[misc]
    _locator_classes = (_AnyFolder,)


class KernelCache(caching.FunctionCache):  # type: ignore[misc]
    _impl_class = _Contents

    #: The folders that should have taken a kernel that this process compiled, and did not.
    unsaved: ClassVar[set[Path]] = set()

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._cache_file = _Files(function)

    def load_overload(self, signature: Any, context: Any) -> Any:
        """Numba would first import all of its compiler, which takes longer than a small job."""
        return self._load_overload(signature, context)
