"""The rows that a tree's splits are chosen from: all of a shard's, or the round's sample.

A sample is copied out once a round. Every level then reads only that copy, which is likelier to stay in cache.
"""

from collections.abc import Callable

import numpy as np

from plboost.runtime.arrays import Array, Bytes, Ints, aligned
from plboost.runtime.hashing import KEY_RANGE, mix, random_stream
from plboost.runtime.kernels import kernel, subkernel
from plboost.runtime.native import floats_at
from plboost.runtime.team import bind, run, share_out
from plboost.runtime.threads import thread_count
from plboost.training.growth.bundles import Bundles
from plboost.training.growth.grower import MOST_TASKS_A_THREAD, Grower, Histograms, RowCalls
from plboost.training.growth.histograms import BLOCK_ROWS, four_columns, row_parts, sum_tile, sum_with_polars
from plboost.training.growth.nodes import HISTOGRAM_STRIDE, GrownTree, Layout, Step
from plboost.training.growth.packing import Scales, pack
from plboost.training.growth.routing import Routes, descend, plan_routes
from plboost.training.growth.sparse import Sparse
from plboost.training.growth.vectors import ROWS_TOGETHER

_CELLS_FOR_A_THREAD = 1 << 15
# With a few tasks each, threads that are slower than the others delay them less.
_CELLS_FOR_A_FURTHER_TASK = 1 << 21
_SPARE_ROOM = 1.05  # for a sample, whose size varies from round to round
_NO_KEYS = np.empty(0, np.uint32)


def count_tasks(cells: int) -> int:
    threads = max(1, min(thread_count(), cells // _CELLS_FOR_A_THREAD))
    each = min(MOST_TASKS_A_THREAD, cells // (threads * _CELLS_FOR_A_FURTHER_TASK)) if threads > 1 else 1
    return threads * max(each, 1)


class GrowingRows:
    def __init__(
        self, codes: Bytes, bundles: Bundles, keys: Array, at: Array, starts: Ints, layout: Layout
    ) -> None:
        """`starts` are the spans' first rows, then the end. Unless there is a sample, `at` follows the rows."""
        settings, packing, _, nodes, pairs = layout
        self._layout, self._all_codes, self._starts = layout, codes, starts
        self.is_sample = settings.subsample < 1
        self._stream, self._limit = random_stream(settings.seed, 4), round(settings.subsample * KEY_RANGE)
        self._keys = keys if self.is_sample else _NO_KEYS
        self._own_starts, self.routes = starts.copy(), Routes.room(nodes)
        self._grow: Callable[[], GrownTree] | None = None

        # What a sample leaves untouched takes no memory.
        cell_bytes = 8 * packing.packed_words
        sampled_bytes = (at.itemsize + len(codes)) * self.is_sample
        self._memory = aligned(np.uint8, (len(at) + ROWS_TOGETHER) * (cell_bytes + sampled_bytes))
        #: [word, row]. Once a tree is grown its cells are finished with, and its leaves may use their memory.
        self.room = self._memory[: len(at) * cell_bytes].view(np.float64).reshape(packing.packed_words, -1)
        self._words, self._codes, self._at = self.room.view(np.int64).ravel(), codes, at
        self._sparse = Sparse.room_for(codes)
        if self.is_sample:
            self._make_room_for_sample(0)
        else:
            self._sparse.find(codes, len(at))

        rows, threads = int(len(at) * settings.subsample), thread_count()
        cells = 2 * rows + int(self._sparse.cells_like(len(at)) * settings.subsample)
        self._tasks = count_tasks(cells) if settings.histograms == "numba" else 1
        self._descend_tasks = min(count_tasks(rows), self._tasks)
        parts_for = row_parts(self._tasks, rows, bundles.sizes, pairs)
        shape = int((parts_for * np.arange(pairs + 1)).max()), len(codes), HISTOGRAM_STRIDE
        self._packed = aligned(np.int64, *shape, packing.packed_words)
        self._wide = np.zeros((shape[0] * packing.is_wide, *shape[1:], packing.words), np.int64)
        self.histograms = Histograms(self._wide if packing.is_wide else self._packed, parts_for, bundles)
        # A two-word cell travels as one 16-byte element, so that one vector add updates it.
        self._cell = np.complex128 if packing.has_hessian else np.int64
        listed = threads, min(len(at), BLOCK_ROWS)
        self._listed = (
            np.empty(listed, np.uint32),
            np.empty(listed, self._cell),
            aligned(np.uint8, threads, 256),
        )
        self._drawn = np.empty((threads, int(np.diff(starts).max()) * self.is_sample), np.uint32)

    def _make_room_for_sample(self, rows: int) -> None:
        """Its cells, nodes and codes lie close together, mostly in the memory that the leaves need anyway."""
        rows, columns = rows + -rows % ROWS_TOGETHER, len(self._all_codes)
        sizes = 8 * self._layout.packing.packed_words, self._at.itemsize, columns
        words, at, codes, _ = np.split(self._memory, rows * np.cumsum(sizes))
        self._words, self._at = words.view(np.int64), at.view(self._at.dtype)
        self._codes, self._grow = codes.reshape(columns, rows), None

    def begin_tree(self, round_index: int, scales: Scales, columns: Ints) -> None:
        """`columns` has the addresses of each span's gradients, and of its Hessians if the cells hold them."""
        spans, own_starts = len(self._starts) - 1, self._own_starts
        draw = self._keys, self._stream, round_index, self._limit, self._starts
        if self.is_sample:
            share_out(_count_drawn, spans, *draw, own_starts[1:])
            if np.add.accumulate(own_starts, out=own_starts)[-1] > len(self._at):
                self._make_room_for_sample(min(int(own_starts[-1] * _SPARE_ROOM), len(self._keys)))
        units = tuple(scales), self._layout.packing.count_bits
        own = own_starts, self._codes, self._at, self._words
        share_out(_take_span, spans, *draw, self._drawn, self._all_codes, columns, *units, *own)
        if self.is_sample:
            self._sparse.find(self._codes, own_starts[-1])

    def grow(self, grower: Grower) -> GrownTree:
        """A whole tree in one call. The grower is always the same one."""
        self._grow = self._grow or grower.in_one_call(self._calls(grower.step))
        return self._grow()

    def _calls(self, step: Step) -> RowCalls:
        """These take whatever `step` holds when they run."""
        codes, n_rows, at = self._codes, self._own_starts[-1:], self._at
        _, parts_for, bundles = self.histograms
        rows = codes, bundles.sizes, self._sparse, n_rows, self._words.view(self._cell), at
        sums = (
            self._packed.ravel().view(self._cell),
            self._packed,
            self._layout.packing.count_bits,
            self._wide,
        )
        splits = step.nodes, step.goes_right, step.new_splits, step.counts
        wanted = step.histogram_of, step.counts
        return RowCalls(
            bind(plan_routes, *splits, bundles, self.routes),
            bind(descend, self._descend_tasks, codes, n_rows, self.routes, at),
            bind(sum_tile, self._tasks, parts_for, *rows, *wanted, *self._listed, *sums),
            self._descend_tasks,
            self._tasks,
            takes_last_step=not self.is_sample,
        )

    def take_step(self, step: Step) -> Ints:
        """[part, histogram, column, code, word], to be summed over parts. Valid until the next step."""
        calls, wanted, (parts, parts_for, _) = self._calls(step), step.n_histograms, self.histograms
        run(calls.plan_routes, 1)
        run(calls.descend, calls.descend_tasks)
        if wanted and self._layout.settings.histograms == "numba":
            run(calls.sum, calls.sum_tasks)
        elif wanted:
            packing, rows = self._layout.packing, self._own_starts[-1]
            cells = self._words.reshape(-1, packing.packed_words)[:rows]
            sum_with_polars(self._codes, self._at[:rows], cells, step, packing, parts)
        return parts[: parts_for[wanted] * wanted].reshape(parts_for[wanted], wanted, *parts.shape[1:])


@subkernel
def _is_drawn(key: np.uint32, stream: np.uint64, round_index: int, limit: int) -> np.uint64:
    """The keys are random already, so multiplying by a random odd number is hash enough."""
    return np.uint64(np.uint32(key * np.uint32(mix(stream, round_index) | np.uint64(1))) < limit)


@kernel
def _count_drawn(
    span: int,
    _member: int,
    keys: Array,
    stream: np.uint64,
    round_index: int,
    limit: int,
    starts: Ints,
    out: Ints,
) -> None:
    own, count = keys[starts[span] : starts[span + 1]], np.uint64(0)
    for i in range(len(own)):
        count += _is_drawn(own[i], stream, round_index, limit)
    out[span] = count


@kernel
def _take_span(
    span: int,
    member: int,
    keys: Array,
    stream: np.uint64,
    round_index: int,
    limit: int,
    starts: Ints,
    all_drawn: Array,
    all_codes: Bytes,
    columns: Ints,
    scales: tuple[float, float],
    count_bits: int,
    own_starts: Ints,
    codes: Bytes,
    at: Array,
    words: Ints,
) -> None:
    """Put a span's rows at the root, with their cells. With `keys`, copy out those that are drawn."""
    row, size, first, end = (
        starts[span],
        starts[span + 1] - starts[span],
        own_starts[span],
        own_starts[span + 1],
    )
    own_keys, drawn, count = keys[row : row + size], all_drawn[member], np.uint64(0)
    for i in range(len(own_keys)):
        drawn[count] = i
        count += _is_drawn(own_keys[i], stream, round_index, limit)
    drawn = drawn[: np.int64(count)]
    for column in range(0, len(codes) if count else 0, 4):
        a, b, c, d = four_columns(all_codes, column, row)
        out_a, out_b, out_c, out_d = four_columns(codes, column, first)
        for i in range(len(drawn)):
            j = drawn[i]
            out_a[i], out_b[i], out_c[i], out_d[i] = a[j], b[j], c[j], d[j]
    width, here = len(columns), at[first:end]
    gradient, hessian = floats_at(columns[0, span], size), floats_at(columns[-1, span], size * (width - 1))
    pack(gradient, hessian, scales, count_bits, drawn, words[first * width : end * width])
    for i in range(len(here)):
        here[i] = 0
