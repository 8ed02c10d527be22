"""How hot loops are compiled: serial, free of the GIL, cached on disk, and without an allocator."""

import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar, cast

import numba
from numba.core import event

from plboost.runtime.kernel_cache import KernelCache

_Function = TypeVar("_Function", bound=Callable[..., Any])

# Without Numba's allocator (`_nrt`) a slice costs no atomic reference count, and compiling is quicker.
# The "numpy" error model drops the zero checks that would stop a division from vectorising.
_OPTIONS = {"nogil": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}


def kernel(function: _Function, **more: Any) -> _Function:
    """Compile a loop that Python calls. It checks no bounds and allocates nothing."""
    compiled = numba.njit(**_OPTIONS, **more)(function)
    with suppress(RuntimeError):  # no source file, as in a frozen program: compile in each process
        compiled._cache = KernelCache(function)
    return cast(_Function, compiled)


def summing_kernel(function: _Function) -> _Function:
    """A kernel that may add floats in any order, so that its sums vectorise."""
    return kernel(function, fastmath={"reassoc"})


def subkernel(function: _Function) -> _Function:
    """Compile a loop that only other kernels call. It is inlined in them, as passing arrays is slow."""
    return cast(_Function, numba.njit(no_cpython_wrapper=True, forceinline=True, **_OPTIONS)(function))


class _CompileNotice(event.Listener):  # type: ignore[misc]
    shown = False

    def on_start(self, compiling: Any) -> None:
        ours = str(compiling.data["dispatcher"].py_func.__module__).startswith("plboost.")
        if ours and not self.shown and sys.stderr is not None and sys.stderr.isatty():
            self.shown = True
            print("plboost: compiling kernels for this machine (first use only)", file=sys.stderr)

    def on_end(self, compiling: Any) -> None:
        pass


event.register("numba:compile", _CompileNotice())
