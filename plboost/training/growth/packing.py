"""Gradients as integers, so that histogram sums are exact in any order.

A row's cell is one 64-bit word, its rounded gradient above a count of 1. With weights or Hessians a second
word holds those. From 2^20 rows up, packed runs are flushed into wide cells whose last word is the count.
"""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from plboost.runtime.arrays import Array, Floats, Ints
from plboost.runtime.kernels import subkernel, summing_kernel
from plboost.runtime.native import floats_at

_MAX_COUNT_BITS = 20
RUN_ROWS = (1 << _MAX_COUNT_BITS) - 1
# Rounding adds up to half a unit a row to a sum, and this leaves room for it.
_HEADROOM = 0.99


class GradientSums(NamedTuple):
    absolute_gradient: float
    gradient_norm: float
    hessian: float

    @staticmethod
    def total(parts: Iterable["GradientSums"]) -> "GradientSums":
        absolute, norm, hessian = zip(*parts, strict=True)
        return GradientSums(sum(absolute), math.hypot(*norm), sum(hessian))


class Packing(NamedTuple):
    count_bits: int
    has_hessian: bool
    is_wide: bool

    @classmethod
    def of(cls, total_rows: int, *, has_hessian: bool) -> "Packing":
        return cls(min(total_rows.bit_length(), _MAX_COUNT_BITS), has_hessian, total_rows > RUN_ROWS)

    @property
    def packed_words(self) -> int:
        return 1 + self.has_hessian

    @property
    def words(self) -> int:
        """Words in a cell of a finished histogram."""
        return self.packed_words + self.is_wide

    def scales(self, absolute_gradient_sum: float, hessian_sum: float) -> "Scales":
        # Tiny counts leave more bits than a float has. Capping them keeps the sums exact as floats too.
        gradient_bits = min(63 - self.count_bits, 52)
        hessian = _power_of_two(hessian_sum, 62) if self.has_hessian else 1.0
        return Scales(_power_of_two(absolute_gradient_sum, gradient_bits), hessian)


class Scales(NamedTuple):
    """Integer units for one unit of gradient and of Hessian."""

    gradient: float
    hessian: float


def _power_of_two(total: float, bits: int) -> float:
    """The largest that keeps `total` within `bits`. It hardly ever depends on how the total was rounded."""
    return math.ldexp(1.0, min(bits - math.frexp(total / _HEADROOM)[1], 1023))


@summing_kernel
def measure(span: int, _member: int, columns: Ints, starts: Ints, out: Floats) -> None:
    """`out[column, span]`: the sum of absolute values, the Euclidean norm, and whether any value is negative."""
    for column in range(len(columns)):
        values = floats_at(columns[column, span], starts[span + 1] - starts[span])
        total, squares, is_negative, unit = 0.0, 0.0, False, 1.0
        for i in range(len(values)):
            total += abs(values[i])
            squares += values[i] * values[i]
            is_negative |= values[i] < 0
        if total > 0 and not 1e-100 < total < 1e100:  # the squares left the range of a float
            squares, unit = 0.0, total
            for i in range(len(values)):
                squares += (values[i] / total) ** 2
        found = out[column, span]
        found[0], found[1], found[2] = total, unit * math.sqrt(squares), is_negative


@subkernel
def pack(
    gradient: Floats, hessian: Floats, scales: tuple[float, float], count_bits: int, rows: Array, words: Ints
) -> None:
    """Make the cells of these `rows`, or of all if there are none. `hessian` may be empty too."""
    width = 2 if len(hessian) else 1
    for i in range(len(words) // width):
        row = np.uint64(rows[i] if len(rows) else i)
        first = (np.int64(np.rint(gradient[row] * scales[0])) << count_bits) + 1
        if len(hessian):
            words[np.uint64(2 * i)] = first
            words[np.uint64(2 * i + 1)] = max(np.int64(np.rint(hessian[row] * scales[1])), np.int64(1))
        else:
            words[i] = first


@subkernel
def flush(packed: Ints, size: int, count_bits: int, wide: Ints) -> None:
    """Move one column's packed cells, [code, word], into its wide ones."""
    words = packed.shape[1]
    for i in range(size):
        wide[i, 0] += packed[i, 0] >> count_bits
        wide[i, words] += packed[i, 0] & ((1 << count_bits) - 1)
        packed[i, 0] = 0
        if words == 2:
            wide[i, 1] += packed[i, 1]
            packed[i, 1] = 0
