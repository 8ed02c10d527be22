"""Short names for NumPy array types, and arrays in the forms that kernels want."""

import math
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

Array = NDArray[Any]
Bools = NDArray[np.bool_]
Bytes = NDArray[np.uint8]
Floats = NDArray[np.float64]
Ints = NDArray[np.int64]

_CACHE_LINE = 64


def read_only(array: Array) -> Array:
    """A read-only view, as Polars hands out, so that Numba compiles one kernel for both."""
    view = array.view()
    view.flags.writeable = False
    return view


def aligned(dtype: DTypeLike, *shape: int) -> Array:
    """Scratch space that starts on a cache line."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    space = np.empty(size + _CACHE_LINE, np.uint8)
    skip = -space.ctypes.data % _CACHE_LINE
    return space[skip : skip + size].view(dtype).reshape(shape)


#: Stands for an absent column in a kernel, which then needs no second compilation.
NO_FLOATS: Floats = read_only(np.empty(0))
