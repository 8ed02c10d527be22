"""Columns that are mostly one code, such as 0 or missing. Histograms visit only their other rows, the entries.

The common code's cell is then the node's total less all the others, which is exact in integers.
"""

from typing import NamedTuple

import numpy as np

from plboost.runtime.arrays import Array, Bytes, Ints
from plboost.runtime.kernels import kernel, subkernel
from plboost.runtime.team import share_out
from plboost.training.growth.vectors import ROWS_TOGETHER, list_flagged

# A lone sparse column would cut the dense ones' passes short, and totals cost as much as a few columns.
_FEWEST_IN_A_RUN, _FEWEST_COLUMNS, _FEWEST_ROWS = 4, 8, 2048
_MOST_SHARE, _PROBES = 0.1, 512
# An entry is visited at every level, and a dense row only where it is in the smaller child.
_CELLS_LIKE_AN_ENTRY = 8

_COLUMN = np.dtype([(name, np.int64) for name in ("dense_run", "common", "first", "end")])


class Sparse(NamedTuple):
    #: For each column: how many from it on are dense, or else its common code and its range of the entries.
    columns: Array
    rows: Array  # of each entry, rising
    codes: Bytes

    @staticmethod
    def room_for(codes: Bytes) -> "Sparse":
        """For the entries of `codes[column, row]`, or of any sample of its rows."""
        columns, sizes = np.zeros(len(codes), _COLUMN), np.zeros(len(codes), np.int64)
        is_sparse = np.zeros(len(codes), np.bool_)
        if codes.shape[1] >= _FEWEST_ROWS and len(codes) >= _FEWEST_COLUMNS:
            probes = codes.take(np.random.default_rng(0).integers(codes.shape[1], size=_PROBES), axis=1)
            columns["common"] = common = np.partition(probes, _PROBES // 2)[:, _PROBES // 2]
            is_sparse = (probes != common[:, None]).mean(axis=1) <= _MOST_SHARE
            is_sparse &= _run_from(is_sparse) + _run_from(is_sparse[::-1])[::-1] > _FEWEST_IN_A_RUN
            is_sparse &= is_sparse.sum() >= _FEWEST_COLUMNS
            for column in np.flatnonzero(is_sparse):
                sizes[column] = np.count_nonzero(codes[column] != common[column]) + ROWS_TOGETHER
        columns["dense_run"], columns["first"] = _run_from(~is_sparse), sizes.cumsum() - sizes
        return Sparse(columns, np.empty(sizes.sum(), np.uint32), np.empty(sizes.sum(), np.uint8))

    def cells_like(self, rows: int) -> int:
        """As much work as summing all these rows."""
        return rows * int(np.count_nonzero(self.columns["dense_run"])) + _CELLS_LIKE_AN_ENTRY * len(self.rows)

    def find(self, codes: Bytes, n_rows: int) -> None:
        if len(self.rows):
            share_out(_find, len(codes), codes, n_rows, self, np.ones((len(codes), 256), np.uint8))


def _run_from(flags: Array) -> Ints:
    """How many are true in a row, from each on."""
    places = np.arange(len(flags))
    return np.asarray(np.minimum.accumulate(np.where(flags, len(flags), places)[::-1])[::-1] - places)


@kernel
def _find(index: int, _member: int, all_codes: Bytes, n_rows: int, sparse: Sparse, is_entry: Bytes) -> None:
    column, codes, whole = sparse.columns[index], all_codes[index], n_rows & -ROWS_TOGETHER
    if column.dense_run:
        return
    rows, is_entry[index, column.common] = sparse.rows[column.first :], 0
    count = list_flagged(codes[:whole], is_entry[index], rows)
    for row in range(whole, n_rows):
        rows[count] = row
        count += codes[row] != column.common
    for k in range(count):
        sparse.codes[column.first + k] = codes[rows[k]]
    column.end = column.first + count


@subkernel
def first_entry_from(row: int, rows: Array, low: int, high: int) -> int:
    while low < high:
        middle = (low + high) >> 1
        low, high = (middle + 1, high) if rows[middle] < row else (low, middle)
    return low
