"""Gradient histograms: for each wanted node, column and code, the sum of its rows' cells.

`sum_with_polars` is the definition. `sum_tile` gives the same integers, faster. Its tasks are tiles: a part of
the rows by a range of the columns. Integers add up alike however they are cut.
"""

from typing import Any

import numpy as np
import polars as pl
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from plboost.runtime.arrays import Array, Bytes, Ints
from plboost.runtime.kernels import subkernel, task_kernel
from plboost.runtime.native import element, prepare_to_read
from plboost.training.growth.nodes import HISTOGRAM_STRIDE, Step
from plboost.training.growth.packing import RUN_ROWS, Packing, flush
from plboost.training.growth.routing import share_of_rows
from plboost.training.growth.sparse import Sparse, first_entry_from
from plboost.training.growth.vectors import ROWS_TOGETHER, list_flagged

BLOCK_ROWS = 1 << 16  # a row's place in its block takes 16 bits
_ROWS_LIKE_A_CODE, _ROWS_AHEAD = 3, 512
# The spare cells past a column's codes. Each use takes four in turn, so that no addition waits for the last.
_TOTALS, _UNWANTED = 256, 260
_STRIDE = np.uint64(HISTOGRAM_STRIDE)


def row_parts(tasks: int, rows: int, sizes: Ints, most_histograms: int) -> Ints:
    """For each count of histograms, how many parts to cut the rows into, so that the tiles cost least.

    Each part has its own histograms to clear, which another thread then merges, and each range of columns
    lists its rows anew.
    """
    parts = np.array([count for count in range(1, tasks + 1) if tasks % count == 0])
    parts = parts[tasks // parts <= max(len(sizes), 1)]
    cost = np.arange(most_histograms + 1)[:, None] * sizes.sum() * parts * _ROWS_LIKE_A_CODE + rows * (
        tasks // parts
    )
    return np.asarray(parts[cost.argmin(axis=1)], np.int64)


def sum_with_polars(codes: Bytes, at: Array, cells: Ints, step: Step, packing: Packing, out: Ints) -> None:
    """Fill `out[histogram, column, code, word]` from `cells[row, word]`."""
    by_word = list(cells.T)
    if packing.is_wide:
        by_word = [by_word[0] >> packing.count_bits, *by_word[1:], np.ones(len(at), np.int64)]
    words = {f"word{index}": word for index, word in enumerate(by_word)}
    rows = pl.LazyFrame({"histogram": step.histogram_of[at].astype(np.int64) - 1, **words})
    queries = [
        rows.with_columns(code=pl.Series(values[: len(at)]))
        .filter(pl.col("histogram") >= 0)
        .group_by("histogram", "code")
        .sum()
        for values in codes
    ]
    out[: step.n_histograms] = 0
    for column, sums in enumerate(pl.collect_all(queries, engine="in-memory")):
        out[sums["histogram"].to_numpy(), column, sums["code"].to_numpy()] = sums.select(*words).to_numpy()


@task_kernel
def sum_tile(
    task: int,
    member: int,
    tasks: int,
    parts_for: Ints,
    codes: Bytes,
    sizes: Ints,
    sparse: Sparse,
    n_rows: Ints,
    cells: Array,
    at: Array,
    histogram_of: Array,
    counts: Ints,
    places: Array,
    chosen: Array,
    all_flags: Bytes,
    sums: Array,
    packed: Ints,
    count_bits: int,
    wide: Ints,
) -> None:
    """Fill this tile of `packed[part * n_histograms + histogram, column, code, word]`, or of `wide` if it has room.

    `sums` is `packed` as flat cells. `counts` are the step's, and `places` to `all_flags` are scratch space.
    """
    n_histograms, n_parts = counts[1], parts_for[counts[1]]
    part, share, n_ranges = task % n_parts, task // n_parts, tasks // n_parts
    first, end = len(codes) * share // n_ranges, len(codes) * (share + 1) // n_ranges
    slots, size = range(part * n_histograms, (part + 1) * n_histograms), len(codes) * HISTOGRAM_STRIDE
    for slot in slots:
        for column in range(first, end):
            used = sums[slot * size + column * HISTOGRAM_STRIDE :]
            for i in range(sizes[column]):
                used[i] = 0
            for i in range(_TOTALS, _UNWANTED if column == first else 0):
                used[i] = 0
            for i in range(sizes[column] if len(wide) else 0):
                for word in range(wide.shape[3]):
                    wide[slot, column, i, word] = 0
    out, flags = sums[part * n_histograms * size :], all_flags[member]
    for byte in range(256):
        flags[byte] = 0
    for node in range(counts[2] if counts[0] else 0):
        flags[node & 255] |= histogram_of[node] != 0
    has_sparse = first < end and sparse.columns[first].dense_run < end - first
    # Parts take turns at the blocks, since the wanted rows of a sorted table lie together.
    n_blocks, unflushed = -(-n_rows[0] // (n_parts * BLOCK_ROWS)) * n_parts, 0
    for block in range(part, n_blocks, n_parts):
        row, stop = share_of_rows(n_rows[0], block, n_blocks)
        listed, own_cells = places[member, :0], cells[row:stop]
        if counts[0]:
            count = _list_wanted(own_cells, at[row:stop], histogram_of, flags, places[member], chosen[member])
            listed, own_cells = places[member, :count], chosen[member, :count]
        if has_sparse:
            _sum_totals(listed, own_cells, size, out[first * HISTOGRAM_STRIDE :])
        summed = first
        for column in range(first, end):
            kind, into = sparse.columns[column], out[column * HISTOGRAM_STRIDE :]
            if not kind.dense_run:
                low = first_entry_from(row, sparse.rows, kind.first, kind.end)
                rows = sparse.rows[low : first_entry_from(stop, sparse.rows, low, kind.end)]
                _sum_entries(rows, sparse.codes[low:], cells, at, histogram_of, size, into)
            elif column >= summed:
                summed = min(column + min(kind.dense_run, 4), end)
                _sum_dense(codes[column:summed], row, listed, own_cells, np.uint64(size), into)
        unflushed += BLOCK_ROWS
        if block + n_parts >= n_blocks or (len(wide) and unflushed + BLOCK_ROWS > RUN_ROWS):
            unflushed = 0
            for slot in slots:
                if has_sparse:
                    _fill_common(packed[slot, first:end], sizes[first:], sparse.columns[first:])
                for column in range(first, end if len(wide) else 0):
                    flush(packed[slot, column], sizes[column], count_bits, wide[slot, column])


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
        target = element(context, builder, signature.args[0], array, position)
        pointer = builder.bitcast(target, vector.as_pointer())
        builder.store(builder.add(builder.load(pointer, align=8), addend), pointer, align=8)

    return types.void(sums, index, cell), generate


@subkernel
def _list_wanted(
    cells: Array, at: Array, histogram_of: Array, flags: Bytes, places: Array, chosen: Array
) -> int:
    """Vectors rule out most rows by their node's low byte, which in a deep tree several nodes share."""
    whole, count = len(at) & -ROWS_TOGETHER, np.uint64(0)
    n_flagged = list_flagged(at[:whole], flags, places)
    for i in range(len(at) - whole):
        places[n_flagged + i] = whole + i
    for k in range(n_flagged + len(at) - whole):
        # Always write, and advance only if the row is wanted: a branch here would be mispredicted.
        i = places[k]
        prepare_to_read(cells, i + _ROWS_AHEAD)
        histogram = histogram_of[at[i]]
        places[count], chosen[count] = i + ((histogram - 1) << 16), cells[i]
        count += np.uint64(histogram != 0)
    return int(np.int64(count))


@subkernel
def _sum_dense(codes: Bytes, row: int, places: Array, cells: Array, size: np.uint64, sums: Array) -> None:
    """Up to four columns in one sweep of the rows. Without `places`, these are all the rows from `row` on."""
    if len(codes) == 4:  # this copy of the loops is compiled with no tests of the width
        _sweep(codes, np.int64(4), row, places, cells, size, sums)
    else:
        _sweep(codes, min(len(codes), 3), row, places, cells, size, sums)


@subkernel
def _sweep(
    codes: Bytes, width: Any, row: int, places: Array, cells: Array, size: np.uint64, sums: Array
) -> None:
    low, half = np.uint64(0xFFFF), np.uint64(16)
    a, b, c, d = four_columns(codes, np.int64(0), row)
    for i in range(0 if len(places) else len(cells)):
        _add_to_four(sums, np.uint64(0), width, a[i], b[i], c[i], d[i], cells[i])
    for k in range(len(places)):
        place = np.uint64(places[k])
        j = place & low
        _add_to_four(sums, (place >> half) * size, width, a[j], b[j], c[j], d[j], cells[k])


@subkernel
def _sum_totals(places: Array, cells: Array, size: int, sums: Array) -> None:
    for k in range(len(cells)):
        histogram = np.int64(places[k] >> 16) if len(places) else 0
        _add_cell(sums, histogram * size + _TOTALS + (k & 3), cells[k])


@subkernel
def _sum_entries(
    rows: Array, codes: Bytes, cells: Array, at: Array, histogram_of: Array, size: int, sums: Array
) -> None:
    for k in range(len(rows)):
        histogram, spare = np.int64(histogram_of[at[rows[k]]]) - 1, _UNWANTED + (k & 3)
        place = histogram * size + np.int64(codes[k])
        _add_cell(sums, place + ((spare - place) & (histogram >> 63)), cells[rows[k]])  # with no branch


@subkernel
def _fill_common(cells: Ints, sizes: Ints, kinds: Array) -> None:
    """Of each sparse column of `cells[column, code, word]`. It uses the totals up."""
    for word in range(cells.shape[2]):
        total = 0
        for spare in range(_TOTALS, _UNWANTED):
            total, cells[0, spare, word] = total + cells[0, spare, word], 0
        for column in range(len(cells)):
            if not kinds[column].dense_run:
                own, rest = cells[column], total
                for code in range(sizes[column]):
                    rest -= own[code, word]
                own[kinds[column].common, word] = rest


@subkernel
def four_columns(codes: Bytes, column: Any, row: int) -> tuple[Bytes, Bytes, Bytes, Bytes]:
    """Past the last column, the last again."""
    last = len(codes) - 1
    second, third, fourth = min(column + 1, last), min(column + 2, last), min(column + 3, last)
    return codes[column, row:], codes[second, row:], codes[third, row:], codes[fourth, row:]


@subkernel
def _add_to_four(
    sums: Array, first: np.uint64, width: int, a: int, b: int, c: int, d: int, cell: Any
) -> None:
    """Only the first `width` columns exist."""
    _add_cell(sums, first + np.uint64(a), cell)
    if width > 1:
        _add_cell(sums, first + _STRIDE + np.uint64(b), cell)
    if width > 2:
        _add_cell(sums, first + _STRIDE + _STRIDE + np.uint64(c), cell)
    if width > 3:
        _add_cell(sums, first + _STRIDE + _STRIDE + _STRIDE + np.uint64(d), cell)
