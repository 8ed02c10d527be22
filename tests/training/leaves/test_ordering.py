"""Rows come in the order of a stable sort by leaf."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from many_threads import threads
from textbook import seeds

from plboost.training.leaves.ordering import LeafOrder, spread
from plboost.training.rows.spans import Spanned


@given(seeds, st.lists(st.sampled_from([0, 1, 50]), min_size=1, max_size=5), st.booleans())
def test_columns_are_ordered_stably_and_numbers_spread_over_their_leaves(seed, sizes, renumbered):
    random, starts = np.random.default_rng(seed), np.cumsum([0, *sizes])
    at, final_of = random.integers(0, 9, starts[-1], np.uint8), random.integers(0, 9, 9 * renumbered)
    leaves, columns = final_of[at] if renumbered else at.copy(), random.random((2, len(at)))
    outs, numbers = np.full((3, len(at)), np.nan), random.random(9)
    with threads(3):
        order = LeafOrder(at, starts, 9, final_of)
        order.gather(Spanned.of([[columns[0]], np.split(columns[1], starts[1:-1])], starts), list(outs[:2]))
        spread(numbers, order.sizes, starts, outs[2])
    np.testing.assert_array_equal(order.sizes, np.bincount(leaves, minlength=9))
    np.testing.assert_array_equal(outs, np.vstack([columns, numbers[leaves]])[:, leaves.argsort(stable=True)])
