"""Float columns as kernels take them: by the address of each span of rows, so that none is copied."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from plboost.runtime.arrays import Floats, Ints
from plboost.runtime.kernels import kernel
from plboost.runtime.native import floats_at
from plboost.runtime.team import share_out


class Spanned(NamedTuple):
    addresses: Ints  # [column, span]
    starts: Ints  # each span's first row, and then the end
    arrays: Sequence[Sequence[Floats]]  # which keep the addresses valid

    @staticmethod
    def of(columns: Sequence[Sequence[Floats]], starts: Ints) -> "Spanned":
        """Each column is one contiguous array, or one for each span."""
        addresses = np.empty((len(columns), spans := len(starts) - 1), np.int64)
        for at, arrays in enumerate(columns):
            assert all(array.dtype == np.float64 and array.flags.c_contiguous for array in arrays)
            if len(arrays) == spans:
                addresses[at] = [array.ctypes.data for array in arrays]
            else:
                addresses[at] = arrays[0].ctypes.data + 8 * starts[:-1]
        return Spanned(addresses, starts, columns)

    @property
    def n_spans(self) -> int:
        return len(self.starts) - 1

    def total(self) -> float:
        """Of the first column."""
        share_out(_add_up, self.n_spans, self.addresses, self.starts, totals := np.empty(self.n_spans))
        return float(sum(totals.tolist()))

    def copy_to(self, out: Floats) -> None:
        """The first column."""
        share_out(_copy, self.n_spans, self.addresses, self.starts, out)


@kernel
def _add_up(span: int, _member: int, columns: Ints, starts: Ints, totals: Floats) -> None:
    """Four running sums, in an order that is the same on any processor. Short runs keep rounding small."""
    values, total = floats_at(columns[0, span], starts[span + 1] - starts[span]), 0.0
    for start in range(0, len(values), 256):
        run, a, b, c, d = values[start : start + 256], 0.0, 0.0, 0.0, 0.0
        for quad in range(len(run) >> 2):
            a, b, c, d = (
                a + run[4 * quad],
                b + run[4 * quad + 1],
                c + run[4 * quad + 2],
                d + run[4 * quad + 3],
            )
        for i in range(len(run) & ~3, len(run)):
            a += run[i]
        total += (a + b) + (c + d)
    totals[span] = total


@kernel
def _copy(span: int, _member: int, columns: Ints, starts: Ints, out: Floats) -> None:
    own = out[starts[span] : starts[span + 1]]
    values = floats_at(columns[0, span], len(own))
    for i in range(len(own)):
        own[i] = values[i]
