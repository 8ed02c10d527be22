"""Histograms on their way from workers to the driver: used bins only, and a gradient and count in one word."""

from typing import NamedTuple

import numpy as np

from plboost.runtime.arrays import Ints
from plboost.runtime.kernels import kernel
from plboost.training.growth.bundles import Bundles
from plboost.training.growth.grower import Histograms
from plboost.training.growth.nodes import HISTOGRAM_STRIDE, Layout


class PieceHistograms(NamedTuple):
    parts: Ints  # [part, histogram, column, code, word]
    bundles: Bundles
    layout: Layout


class CompactHistograms(NamedTuple):
    cells: Ints  # [histogram, used bin, packed word]
    #: The few cells whose count overflows its bits, as flat positions, and the rest of their counts.
    crowded: Ints
    excess: Ints


def compact(pieces: list[PieceHistograms]) -> CompactHistograms:
    """The sum of one worker's histograms."""
    packing, n_bins = pieces[0].layout.packing, pieces[0].layout.n_bins
    n_histograms = pieces[0].parts.shape[1]
    cells = np.zeros((n_histograms, int(n_bins.sum()), packing.packed_words), np.int64)
    counts = np.zeros(cells.shape[:2] if packing.is_wide else (0, 0), np.int64)
    for piece in pieces:
        for part in piece.parts:
            _gather(part, piece.bundles, n_bins, packing.count_bits, cells, counts)
    crowded = np.flatnonzero(counts >> packing.count_bits)
    excess = counts.ravel()[crowded] >> packing.count_bits << packing.count_bits
    cells.reshape(-1, packing.packed_words)[crowded, 0] -= excess
    return CompactHistograms(cells, crowded, excess)


class HistogramSum:
    """The driver's total, laid out as one part of a local shard's."""

    def __init__(self, layout: Layout) -> None:
        self._packing, self._n_bins = layout.packing, layout.n_bins
        shape = layout.pair_capacity, len(layout.n_bins), HISTOGRAM_STRIDE, layout.packing.words
        one_part = np.ones(layout.pair_capacity + 1, np.int64)
        self.histograms = Histograms(np.zeros(shape, np.int64), one_part, Bundles.none(layout.n_bins))
        self._place = np.flatnonzero(np.arange(HISTOGRAM_STRIDE) < layout.n_bins[:, None])

    def set_to_sum(self, answers: list[CompactHistograms]) -> None:
        total = self.histograms.parts[: len(answers[0].cells)]
        total[:] = 0
        for cells, crowded, excess in answers:
            _scatter(cells, self._n_bins, self._packing.count_bits, total)
            if len(crowded):
                histogram, used_bin = np.divmod(crowded, len(self._place))
                total.reshape(len(total), -1, self._packing.words)[histogram, self._place[used_bin], -1] += (
                    excess
                )


@kernel
def _gather(part: Ints, bundles: Bundles, n_bins: Ints, count_bits: int, cells: Ints, counts: Ints) -> None:
    words = cells.shape[2]
    for histogram in range(len(cells)):
        used = 0
        for feature in range(len(n_bins)):
            column = bundles.column_of[feature]
            for code in range(bundles.sizes[column]):
                cell, place = part[histogram, column, code], used + bundles.bin_of[feature, code]
                first = cell[0]
                if len(counts):
                    counts[histogram, place] += cell[words]
                    first = (first << count_bits) + cell[words]
                cells[histogram, place, 0] += first
                if words == 2:
                    cells[histogram, place, 1] += cell[1]
            used += n_bins[feature]


@kernel
def _scatter(cells: Ints, n_bins: Ints, count_bits: int, total: Ints) -> None:
    words = cells.shape[2]
    for histogram in range(len(cells)):
        used = 0
        for feature in range(len(n_bins)):
            for i in range(n_bins[feature]):
                first = cells[histogram, used, 0]
                if total.shape[3] > words:
                    total[histogram, feature, i, words] += first & ((1 << count_bits) - 1)
                    first >>= count_bits
                total[histogram, feature, i, 0] += first
                if words == 2:
                    total[histogram, feature, i, 1] += cells[histogram, used, 1]
                used += 1
