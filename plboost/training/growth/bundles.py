"""Neighbouring features that take few values together share one byte, so that one addition serves them all.

Flags, small counts and the columns of a one-hot encoding do. A bundle's code stands for one combination of its
features' bins, so their own histograms follow exactly from its histogram. No tree depends on the bundling.
"""

from typing import NamedTuple

import numpy as np

from plboost.runtime.arrays import Array, Bools, Bytes, Ints
from plboost.runtime.kernels import kernel

_CODES = 256
_ROWS_FOR_A_CODE = 64  # or taking a histogram apart costs more than was saved in summing it


class Bundles(NamedTuple):
    """Which column of bytes holds each feature."""

    firsts: Ints  # each column's first feature, and then the end
    sizes: Ints  # of each column, in codes
    column_of: Ints
    is_shared: Bools  # for each feature: whether its column's codes differ from its own bins
    bin_of: Bytes  # [feature, code]

    @staticmethod
    def none(n_bins: Ints) -> "Bundles":
        count = len(n_bins)
        same = np.tile(np.arange(_CODES, dtype=np.uint8), (count, 1))
        return Bundles(np.arange(count + 1), n_bins.copy(), np.arange(count), np.zeros(count, np.bool_), same)

    def first(self, count: int | None) -> "Bundles":
        """Of this many features, or of all."""
        column_of = self.column_of[:count]
        columns = int(column_of.max(initial=-1)) + 1
        firsts = np.append(self.firsts[:columns], len(column_of))
        return Bundles(firsts, self.sizes[:columns], column_of, self.is_shared[:count], self.bin_of[:count])


def bundle(bins: Bytes, n_bins: Ints) -> Bundles:
    """Rewrite `bins[feature, row]` in place, as `codes[column, row]` in its first rows."""
    firsts, sizes, column_of, is_shared, bin_of = Bundles.none(n_bins)
    rows, column = bins.shape[1], -1
    joined, table = np.empty(rows, np.uint8), np.empty(_CODES * _CODES, np.int16)
    pairs = np.empty((min(_CODES, rows // _ROWS_FOR_A_CODE), 2), np.uint8)
    for feature, count in enumerate(n_bins.tolist()):
        size = 0
        if feature and max(sizes[column], count) < len(pairs):
            table[: sizes[column] * count] = -1
            size = _join(bins[column], bins[feature], count, table, pairs, joined)
        if size:
            earlier = slice(firsts[column], feature)
            bin_of[earlier, :size], bin_of[feature, :size] = bin_of[earlier, pairs[:size, 0]], pairs[:size, 1]
            bins[column], sizes[column], is_shared[firsts[column] : feature + 1] = joined, size, True
        else:
            column += 1
            bins[column], sizes[column], firsts[column] = bins[feature], count, feature
        column_of[feature] = column
    return Bundles(firsts, sizes, column_of, is_shared, bin_of).first(None)


@kernel
def _join(codes: Bytes, bins: Bytes, n_bins: int, table: Array, pairs: Bytes, out: Bytes) -> int:
    """Number the pairs of a code and a bin as they occur, and count them. 0 if `pairs` has no room for them all."""
    count = 0
    for i in range(len(codes)):
        cell = np.uint64(codes[i] * n_bins + bins[i])
        if table[cell] < 0:
            if count == len(pairs):
                return 0
            table[cell], pairs[count, 0], pairs[count, 1] = count, codes[i], bins[i]
            count += 1
        out[i] = table[cell]
    return count
