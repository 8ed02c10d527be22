"""Finding each value's bin quickly, however skewed the edges are.

A value's distance from the middle edge, as a 32-bit float, picks a cell of a logarithmic grid by its
leading bits. A table gives the first bin in that cell, and a few steps of binary search finish the job.
A few edges need no grid.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from plboost.runtime.arrays import Array, Bytes, read_only
from plboost.runtime.kernels import kernel

_SIDE = 2048  # cells on each side of the centre: 16 octaves of 128
_NAN_CELL = 2 * _SIDE
_CHUNK = 2048
_DROPPED_BITS = 16
_FEW_EDGES = 15


@kernel
def _to_cells(values: Array, centre: Any, lowest: int, cells: Array) -> None:
    for i in range(len(values)):
        distance = np.float32(np.float32(values[i] - centre) + np.float32(0))  # + 0 turns -0.0 into 0.0
        bits = distance.view(np.int32)
        step = np.int32(((bits & 0x7FFFFFFF) >> _DROPPED_BITS) - lowest)
        step = min(max(step, np.int32(0)), np.int32(_SIDE - 1))
        cell = _SIDE - 1 - step if bits < 0 else _SIDE + step
        cells[i] = cell if values[i] == values[i] else _NAN_CELL


@kernel
def _to_bins(
    values: Array,
    centre: Any,
    lowest: int,
    first: Bytes,
    upper: Array,
    reach: int,
    cells: Array,
    probes: Array,
    out: Bytes,
) -> None:
    """Fetching and comparing are separate loops: in one, the compiler would make a branch that mispredicts."""
    for start in range(0, len(values), _CHUNK):
        chunk, bins = values[start : start + _CHUNK], out[start : start + _CHUNK]
        _to_cells(chunk, centre, lowest, cells)
        step, ahead = reach, upper[reach - 1 :]
        for i in range(len(chunk)):
            bins[i] = found = first[cells[i]]
            probes[i] = ahead[found]
        while step:
            for i in range(len(chunk)):
                bins[i] += np.uint8(step) if probes[i] < chunk[i] else np.uint8(0)
            step //= 2
            ahead = upper[max(step - 1, 0) :]
            for i in range(len(chunk) if step else 0):
                probes[i] = ahead[bins[i]]


@kernel
def _search_few(edges: Array, first_bin: int, values: Array, out: Bytes) -> None:
    """A binary search of 15 edges that are held in registers: each step keeps half of them, with no branch."""
    a0, b0, c0, d0, e0, f0, g0, middle, a1, b1, c1, d1, e1, f1, g1 = edges
    for i in range(len(values)):
        value = values[i]
        eight = middle < value
        a, b, c, d, e, f, g = (a1, b1, c1, d1, e1, f1, g1) if eight else (a0, b0, c0, d0, e0, f0, g0)
        four = d < value
        a, b, c = (e, f, g) if four else (a, b, c)
        two = b < value
        one = (c if two else a) < value
        found = np.float32(first_bin if value == value else 0)  # Numba would add integers in 64 bits
        found = found + np.float32(8) if eight else found
        found = found + np.float32(4) if four else found
        found = found + np.float32(2) if two else found
        out[i] = np.int32(found + np.float32(1) if one else found)


def bin_search(edges: Array, first_bin: int) -> Callable[[Array, Bytes], None]:
    """Maps values to `first_bin` plus the number of edges below them, and NaN to 0."""
    if len(edges) > _FEW_EDGES:
        return _Grid(edges, first_bin)
    return partial(_search_few, _padded(edges, 0, _FEW_EDGES), first_bin)


def _padded(edges: Array, first: int, length: int) -> Array:
    """Amid edges that no value is above."""
    padded = np.full(length, np.inf if edges.dtype.kind == "f" else np.iinfo(np.int64).max, edges.dtype)
    padded[first : first + len(edges)] = edges
    return padded


class _Grid:
    def __init__(self, edges: Array, first_bin: int) -> None:
        is_float, middle = edges.dtype.kind == "f", np.nan_to_num(edges[len(edges) // 2])
        self._centre = middle if is_float else np.float64(middle)
        with np.errstate(over="ignore"):
            farthest = np.float32(np.abs(edges - self._centre).max(initial=0))
        self._lowest = (int(farthest.view(np.int32)) >> _DROPPED_BITS) - (_SIDE - 2)

        cells = np.empty(len(edges), np.uint16)
        _to_cells(read_only(edges), self._centre, self._lowest, cells)
        crowd = np.bincount(cells, minlength=_NAN_CELL + 1)
        self._first = (first_bin + np.cumsum(crowd) - crowd).astype(np.uint8)
        self._first[_NAN_CELL] = 0
        self._reach = 1 << max(int(crowd.max()).bit_length() - 1, 0)
        # upper[b] is the largest value in bin b. The padding lets the search overshoot.
        self._upper = _padded(edges, first_bin, 512)

    def __call__(self, values: Array, out: Bytes) -> None:
        cells, probes = np.empty(_CHUNK, np.uint16), np.empty(_CHUNK, values.dtype)
        _to_bins(
            values, self._centre, self._lowest, self._first, self._upper, self._reach, cells, probes, out
        )
