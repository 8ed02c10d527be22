"""Cells hold rounded gradients and Hessians, and no sum of them overflows or disturbs its count."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from one_tree import Growth
from textbook import seeds

from plboost.training.growth.packing import RUN_ROWS, Packing, measure
from plboost.training.rows.spans import Spanned


def root_sums(growth):
    """Gradient, Hessian and count in each bin of the first feature, as Python's integers."""
    step = growth.grower.step._replace(histogram_of=np.ones(1, np.uint32), counts=np.array([0, 1]))
    cells, packing = growth.rows.take_step(step).sum(axis=0)[0, 0].astype(object), growth.packing
    if packing.is_wide:
        return cells[:, 0], cells[:, 1], cells[:, -1]
    return cells[:, 0] >> packing.count_bits, cells[:, -1], cells[:, 0] % (1 << packing.count_bits)


@given(seeds, st.sampled_from([1, 2, 255, 256, 1000]), st.integers(-140, 140), st.booleans(), st.booleans())
def test_sums_are_those_of_the_rounded_rows_in_any_unit(seed, rows, exponent, one_sign, wide):
    random = np.random.default_rng(seed)
    gradient, hessian = (
        random.standard_t(1, rows) * 10.0**exponent,
        random.pareto(0.5, rows) * 10.0**-exponent,
    )
    gradient = abs(gradient) if one_sign else gradient
    bins = random.integers(0, 2, (1, rows), np.uint8) * np.uint8(255)
    growth = Growth(bins, [256], gradient, hessian, wide=wide, max_depth=1)
    scales, found = growth.scales, root_sums(growth)
    for each in (0, 255):
        own = bins[0] == each
        gradients = [round(value * scales.gradient) for value in gradient[own].tolist()]
        hessians = [max(round(value * scales.hessian), 1) for value in hessian[own].tolist()]
        assert [sums[each] for sums in found] == [sum(gradients), sum(hessians), own.sum()]


@pytest.mark.parametrize("rows", [1, 2, 3, 2**10 - 1, 2**10, RUN_ROWS, RUN_ROWS + 1, 2**31 - 1])
@pytest.mark.parametrize("total", [1e-280, 0.98, 0.995, 1.0, 3e200])
def test_scales_are_powers_of_two_that_use_the_room_and_leave_enough(rows, total):
    packing = Packing.of(rows, has_hessian=True)
    scales, room = packing.scales(total, total), 2 ** (63 - packing.count_bits)
    assert min(rows, RUN_ROWS) < 2**packing.count_bits and packing.is_wide == (rows >= 2**20)
    assert [math.frexp(scale)[0] for scale in scales] == [0.5, 0.5]
    assert min(room, 2**52) / 2.1 < total * scales.gradient < room - rows / 2
    assert 2**60 < total * scales.hessian < 2**63 - rows


def test_more_rows_in_one_bin_than_a_packed_count_holds():
    rows = 2 * RUN_ROWS + 70_000
    growth = Growth(np.ones((1, rows), np.uint8), [2], np.full(rows, -3.0), max_depth=1)
    gradient, _, count = root_sums(growth)
    assert (gradient[1], count[1]) == (-3 * rows * growth.scales.gradient, rows)


@pytest.mark.parametrize("unit", [1e-200, 1.0, 1e200])
def test_sizes_neither_overflow_nor_vanish(unit):
    starts, found = np.array([0, 2, 2, 3]), np.empty((1, 3, 3))
    columns = Spanned.of([[np.array([3.0, -4.0, 5.0]) * unit]], starts)
    for span in range(3):
        measure(span, 0, columns.addresses, starts, found)
    np.testing.assert_allclose(found[0], [[7 * unit, 5 * unit, 1], [0, 0, 0], [5 * unit, 5 * unit, 0]])
