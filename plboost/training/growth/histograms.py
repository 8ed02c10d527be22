"""Gradient histograms: for each wanted node, feature and bin, the sum of its rows' cells.

`sum_with_polars` is the definition. `sum_with_numba` gives the same integers, faster.
"""

from typing import Any, NamedTuple

import numpy as np
import polars as pl
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from plboost.runtime.arrays import Array, Bytes, Ints
from plboost.runtime.kernels import kernel, subkernel
from plboost.training.growth.nodes import HISTOGRAM_STRIDE, Step

_BLOCK_ROWS = 1 << 16  # a row's place in its block takes 16 bits
_STRIDE = np.uint64(HISTOGRAM_STRIDE)


class RowBlock(NamedTuple):
    """Consecutive rows of a shard, or of its sample."""

    bins: Bytes  # [feature, row], for more rows than these
    first_row: int
    at: Array
    cells: Ints  # [row, word]


def sum_with_polars(block: RowBlock, step: Step, n_bins: Ints, out: Ints) -> None:
    """Fill `out[histogram, feature, bin, word]`."""
    wanted = step.histogram_of[block.at]
    words = {f"word{index}": word for index, word in enumerate(block.cells.T)}
    rows = pl.LazyFrame({"histogram": wanted.astype(np.int64) - 1, **words})
    queries = [
        rows.with_columns(bin=pl.Series(column[block.first_row : block.first_row + len(block.at)]))
        .filter(pl.col("histogram") >= 0)
        .group_by("histogram", "bin")
        .sum()
        for column in block.bins
    ]
    out[: step.n_histograms] = 0
    for feature, sums in enumerate(pl.collect_all(queries, engine="in-memory")):
        out[sums["histogram"].to_numpy(), feature, sums["bin"].to_numpy()] = sums.select(*words).to_numpy()


def sum_with_numba(block: RowBlock, step: Step, n_bins: Ints, out: Ints) -> None:
    # A two-word cell travels as one 16-byte element, so that one vector add updates it.
    cell = np.int64 if block.cells.shape[1] == 1 else np.complex128
    cells, sums = block.cells.view(cell).ravel(), out.view(cell).ravel()
    _clear(sums, step.n_histograms, n_bins)
    if len(step.new_splits) == 0:
        _sum_all_rows(block.bins, block.first_row, cells, sums)
    else:
        room = min(len(cells), _BLOCK_ROWS)
        places, chosen = np.empty(room, np.uint32), np.empty(room, cell)
        _sum_wanted_rows(
            block.bins, block.first_row, cells, block.at, step.histogram_of, places, chosen, sums
        )


@intrinsic  # type: ignore[untyped-decorator]
def _add_cell(_typing: Any, sums: Any, index: Any, cell: Any) -> Any:
    """sums[index] += cell, taking both as vectors of 64-bit integers."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        array, position, value = arguments
        parts = (
            [builder.extract_value(value, part) for part in (0, 1)] if cell == types.complex128 else [value]
        )
        vector = ir.VectorType(ir.IntType(64), len(parts))
        addend = ir.Constant(vector, None)
        for lane, part in enumerate(parts):
            addend = builder.insert_element(
                addend, builder.bitcast(part, vector.element), ir.IntType(32)(lane)
            )
        element = builder.gep(context.make_array(signature.args[0])(context, builder, array).data, [position])
        pointer = builder.bitcast(element, vector.as_pointer())
        builder.store(builder.add(builder.load(pointer, align=8), addend), pointer, align=8)

    return types.void(sums, index, cell), generate


@kernel
def _clear(sums: Array, n_histograms: int, n_bins: Ints) -> None:
    for histogram in range(n_histograms):
        for feature in range(len(n_bins)):
            used = sums[(histogram * len(n_bins) + feature) * HISTOGRAM_STRIDE :]
            for i in range(n_bins[feature]):
                used[i] = 0


@kernel
def _sum_all_rows(bins: Bytes, first_row: int, cells: Array, sums: Array) -> None:
    for start in range(0, len(cells), _BLOCK_ROWS):
        block, row = cells[start : start + _BLOCK_ROWS], first_row + start
        for feature in range(0, len(bins), 4):
            out, width = sums[feature * HISTOGRAM_STRIDE :], len(bins) - feature
            a, b, c, d = four_columns(bins, feature, row)
            for i in range(len(block)):
                _add_to_four(out, np.uint64(0), width, a[i], b[i], c[i], d[i], block[i])


@kernel
def _sum_wanted_rows(
    bins: Bytes,
    first_row: int,
    cells: Array,
    at: Array,
    histogram_of: Array,
    places: Array,
    chosen: Array,
    sums: Array,
) -> None:
    """List each block's wanted rows, then sweep them in storage order, four features a pass."""
    size = np.uint64(len(bins) * HISTOGRAM_STRIDE)
    low, half = np.uint64(0xFFFF), np.uint64(16)
    for start in range(0, len(cells), _BLOCK_ROWS):
        block, here, row = cells[start : start + _BLOCK_ROWS], at[start:], first_row + start
        count = np.uint64(0)
        for i in range(len(block)):
            # Always write, and advance only if the row is wanted: a branch here would be mispredicted.
            histogram = histogram_of[here[i]]
            places[count], chosen[count] = i + ((histogram - 1) << 16), block[i]
            count += np.uint64(histogram != 0)
        for feature in range(0, len(bins), 4):
            out, width = sums[feature * HISTOGRAM_STRIDE :], len(bins) - feature
            a, b, c, d = four_columns(bins, feature, row)
            for k in range(count):
                place = np.uint64(places[k])
                j = place & low
                _add_to_four(out, (place >> half) * size, width, a[j], b[j], c[j], d[j], chosen[k])


@subkernel
def four_columns(bins: Bytes, feature: int, row: int) -> tuple[Bytes, Bytes, Bytes, Bytes]:
    """Past the last feature, the last again."""
    last = len(bins) - 1
    second, third, fourth = min(feature + 1, last), min(feature + 2, last), min(feature + 3, last)
    return bins[feature, row:], bins[second, row:], bins[third, row:], bins[fourth, row:]


@subkernel
def _add_to_four(
    sums: Array, first: np.uint64, width: int, a: int, b: int, c: int, d: int, cell: Any
) -> None:
    """Only the first `width` features exist. The compiler lifts those tests out of the caller's loop."""
    _add_cell(sums, first + np.uint64(a), cell)
    if width > 1:
        _add_cell(sums, first + _STRIDE + np.uint64(b), cell)
    if width > 2:
        _add_cell(sums, first + _STRIDE + _STRIDE + np.uint64(c), cell)
    if width > 3:
        _add_cell(sums, first + _STRIDE + _STRIDE + _STRIDE + np.uint64(d), cell)
