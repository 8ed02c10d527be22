"""How hot loops are compiled: serial, free of the GIL, cached on disk, and without an allocator."""

import gc
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar, cast

import numba
from numba.core import codegen, compiler, event

from plboost.runtime.kernel_cache import KernelCache

_Function = TypeVar("_Function", bound=Callable[..., Any])

# Without Numba's allocator (`_nrt`) a slice costs no atomic reference count, and compiling is quicker.
# The "numpy" error model drops the zero checks that would stop a division from vectorising.
_OPTIONS = {"nogil": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}


class _Library(codegen.JITCodeLibrary):  # type: ignore[misc]
    """Optimises once. Numba's own also optimises each function before it links them."""

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self.codegen._data_layout


class _InlinedLibrary(_Library):
    """Leaves a subkernel to be optimised and assembled inside its callers, and not by itself as well."""

    def _optimize_final_module(self) -> None:
        for function in self._final_module.functions:
            if not function.is_declaration and function.linkage.name == "external":
                function.linkage = "available_externally"


class _Compiler(compiler.Compiler):  # type: ignore[misc]
    def define_pipelines(self) -> Any:
        state = self.state
        kind = _InlinedLibrary if state.flags.forceinline else _Library
        state.library = kind(state.targetctx.codegen(), state.func_id.func_qualname)
        state.library.enable_object_caching()
        return super().define_pipelines()

    def compile_extra(self, function: Any) -> Any:
        """Numba makes so many objects that looking for garbage would take an eighth of its time."""
        was_collecting = gc.isenabled()
        gc.disable()
        try:
            return super().compile_extra(function)
        finally:
            if was_collecting:
                gc.enable()


def _compiled(function: Callable[..., Any], **more: Any) -> Any:
    return numba.njit(pipeline_class=_Compiler, **_OPTIONS, **more)(function)


def kernel(function: _Function, **more: Any) -> _Function:
    """Compile a loop that Python calls. It checks no bounds and allocates nothing."""
    compiled = _compiled(function, **more)
    with suppress(RuntimeError):  # no source file, as in a frozen program: compile in each process
        compiled._cache = KernelCache(function)
    return cast(_Function, compiled)


def summing_kernel(function: _Function) -> _Function:
    """A kernel that may add floats in any order, so that its sums vectorise."""
    return kernel(function, fastmath={"reassoc"})


def task_kernel(function: _Function) -> _Function:
    """A kernel that is only run through `team.bind`, and so needs no code to take arguments from Python."""
    return kernel(function, no_cpython_wrapper=True)


def subkernel(function: _Function) -> _Function:
    """Compile a loop that only other kernels call. It is inlined in them, as passing arrays is slow."""
    return cast(_Function, _compiled(function, no_cpython_wrapper=True, forceinline=True))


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
