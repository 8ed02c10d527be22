"""The rows that a tree's splits are chosen from, on one thread: all of its rows, or the round's sample.

A sample is copied out once a round. Every level then reads only that copy, which is likelier to stay in cache.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from plboost.runtime.arrays import Array, Bytes, Floats, Ints
from plboost.runtime.hashing import KEY_RANGE, mix, random_stream
from plboost.runtime.kernels import kernel
from plboost.training.growth.histograms import RowBlock, four_columns, sum_with_numba, sum_with_polars
from plboost.training.growth.nodes import Step
from plboost.training.growth.packing import RUN_ROWS, Packing, Scales, flush, pack
from plboost.training.growth.routing import descend
from plboost.training.options import Settings

_ALL_ROWS = np.empty(0, np.uint32)


class Layout(NamedTuple):
    """What is fixed for all the trees of a run, and the same on every shard."""

    settings: Settings
    packing: Packing
    n_bins: Ints  # of each usable feature, the missing bin included
    node_capacity: int
    pair_capacity: int


class GrowingRows:
    def __init__(
        self, bins: Bytes, at: Array, keys: Array | None, spans: list[slice], layout: Layout
    ) -> None:
        """The arrays are the whole shard's. With no `keys` to sample by, `at` follows these rows down the tree."""
        self._all_bins, self._spans, self._layout = bins, spans, layout
        settings, first, end = layout.settings, spans[0].start, spans[-1].stop
        self._keys = keys
        self._stream, self._limit = random_stream(settings.seed, 4), round(settings.subsample * KEY_RANGE)
        self._sum = sum_with_numba if settings.histograms == "numba" else sum_with_polars
        # What a sample leaves untouched takes no memory.
        cells = np.empty((end - first, layout.packing.packed_words), np.int64)
        if self._keys is None:
            self._rows = RowBlock(bins, first, at[first:end], cells)
        else:
            self._rows = RowBlock(
                np.empty((len(bins), end - first), np.uint8), 0, np.empty_like(at[first:end]), cells
            )
            self._drawn = np.empty(max(span.stop - span.start for span in spans), np.uint32)

    def begin_tree(self, round_index: int, scales: Scales, columns: Sequence[tuple[Floats, Floats]]) -> None:
        """`columns` are each span's gradients and Hessians, the latter empty if the cells hold none."""
        bins, first_row, at, cells = self._rows
        end = 0
        for span, (gradient, hessian) in zip(self._spans, columns, strict=True):
            drawn, count = _ALL_ROWS, len(gradient)
            if self._keys is not None:
                count = _draw(self._keys[span], self._stream, round_index, self._limit, self._drawn)
                _copy_bins(self._all_bins, span.start, drawn := self._drawn[:count], bins, end)
            words = cells[end : (end := end + count)].ravel()
            pack(gradient, hessian, *scales, self._layout.packing.count_bits, drawn, words)
        at[:end] = 0
        cuts = (slice(row, min(row + RUN_ROWS, end)) for row in range(0, max(end, 1), RUN_ROWS))
        self._blocks = [RowBlock(bins, first_row + cut.start, at[cut], cells[cut]) for cut in cuts]

    def take_step(self, step: Step, packed: Ints, sums: Ints) -> None:
        """Fill `sums[histogram, feature, bin, word]`. Unless cells are wide, it is the same array as `packed`."""
        packing, wanted = self._layout.packing, step.n_histograms
        if packing.is_wide:
            sums[:wanted] = 0
        for block in self._blocks:
            if len(step.new_splits):
                descend(block.bins, block.first_row, step.nodes, step.goes_right, step.new_splits, block.at)
            if wanted:
                self._sum(block, step, self._layout.n_bins, packed)
            if wanted and packing.is_wide:
                cells = packed[:wanted].reshape(-1, packing.packed_words)
                flush(cells, packing.count_bits, sums.reshape(-1, packing.words))


@kernel
def _draw(keys: Array, stream: np.uint64, round_index: int, limit: int, drawn: Array) -> int:
    """List the rows whose draw for this round is below `limit`. Returns how many there are."""
    # The keys are random already, so multiplying by a random odd number is hash enough.
    factor, count = np.uint32(mix(stream, round_index) | np.uint64(1)), np.uint64(0)
    for i in range(len(keys)):
        drawn[count] = i
        count += np.uint64(np.uint32(keys[i] * factor) < limit)
    return int(count)


@kernel
def _copy_bins(bins: Bytes, first_row: int, rows: Array, out: Bytes, first_out: int) -> None:
    for feature in range(0, len(bins), 4):
        a, b, c, d = four_columns(bins, feature, first_row)
        out_a, out_b, out_c, out_d = four_columns(out, feature, first_out)
        for i in range(len(rows)):
            row = rows[i]
            out_a[i], out_b[i], out_c[i], out_d[i] = a[row], b[row], c[row], d[row]
