"""Each step's histograms are the sums of its nodes' rows, however the work is cut."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from many_threads import threads
from one_tree import Growth, random_rows, rows_of_nodes, splits_of
from textbook import seeds

from plboost.runtime.hashing import KEY_RANGE
from plboost.training.growth.histograms import BLOCK_ROWS, row_parts
from plboost.training.growth.nodes import GrownTree

bin_counts = st.lists(st.sampled_from([2, 3, 9, 255, 256]), min_size=1, max_size=9)


def check_every_step(growth, bins, n_bins, gradient, hessian):
    """Returns how many histograms it compared."""
    packing, scales, compared = growth.packing, growth.scales, []
    words = [(gradient * scales.gradient).astype(np.int64)]
    words += [] if hessian is None else [(hessian * scales.hessian).astype(np.int64)]
    if packing.is_wide:
        words.append(np.ones(len(gradient), np.int64))
    else:
        words[0] = (words[0] << packing.count_bits) + 1

    def take(step):
        found = growth.rows.take_step(step).sum(axis=0)
        passes = rows_of_nodes(GrownTree(step.nodes, step.goes_right, None), bins)
        for node in np.flatnonzero(step.histogram_of):
            for feature, count in enumerate(n_bins):
                expected = np.zeros((count, len(words)), np.int64)
                np.add.at(expected, bins[feature, passes[node]], np.transpose(words)[passes[node]])
                np.testing.assert_array_equal(found[step.histogram_of[node] - 1, feature, :count], expected)
            compared.append(node)

    growth.grower.grow_by_steps(take)
    return len(compared)


@given(
    seeds, bin_counts, st.sampled_from([1, 2, 6]), st.booleans(), st.booleans(), st.sampled_from([None, 1])
)
def test_histograms_are_the_sums_of_their_rows(seed, n_bins, count, has_hessian, wide, pairs):
    bins, gradient, hessian = random_rows(seed, 200, n_bins)
    rows = bins, n_bins, gradient, hessian if has_hessian else None
    with threads(count):
        assert check_every_step(Growth(*rows, wide=wide, pairs=pairs, max_depth=4), *rows) >= 1


@pytest.mark.parametrize("wide", [False, True])
def test_polars_defines_the_same_histograms(wide):
    bins, gradient, hessian = random_rows(0, 300, n_bins := [4, 256, 30])
    rows = bins, n_bins, gradient, hessian
    assert check_every_step(Growth(*rows, wide=wide, histograms="polars"), *rows) > 2


@pytest.mark.parametrize("count", [1, 2])
def test_rows_in_several_blocks(count):
    bins, gradient, _ = random_rows(1, 2 * BLOCK_ROWS + 1, n_bins := [256, 5])
    rows = bins, n_bins, gradient // 2**10, None
    with threads(count):
        assert check_every_step(Growth(*rows), *rows) > 2


def test_a_sample_keeps_each_rows_bins_with_its_gradient():
    rows, n_bins = 256, [256, 7, 7, 7, 7]
    bins, gradient, _ = random_rows(2, rows, n_bins)
    bins[0] = np.arange(rows)  # so the first histogram says which rows were drawn
    growth = Growth(bins, n_bins, gradient, wide=True, subsample=0.4)
    root = growth.grower.step._replace(histogram_of=np.ones(1, np.uint32), counts=np.array([0, 1, 1]))
    drawn = growth.rows.take_step(root).sum(axis=0)[0, 0, :rows, -1] == 1
    assert 0.3 < drawn.mean() < 0.5 and 0.4 < growth.keys[drawn].mean() / KEY_RANGE < 0.6
    assert check_every_step(growth, bins[:, drawn], n_bins, gradient[drawn], None) > 2


def test_tall_tables_are_cut_by_rows_and_wide_ones_by_features():
    assert row_parts(16, 10**7, np.full(20, 256), 16)[[1, 16]].tolist() == [16, 16]
    assert row_parts(16, 10**4, np.full(500, 256), 16)[[1, 16]].tolist() == [1, 1]
    assert row_parts(16, 10, np.full(4, 256), 1)[1] == 4


def test_a_sample_may_outgrow_its_room():
    """As when it is drawn by queries, and a large one comes up."""
    bins, gradient, _ = random_rows(3, 4000, n_bins := [256, 9])
    growth = Growth(bins, n_bins, gradient, subsample=0.05)
    growth.tree()
    growth.keys[:] = 0  # which is always drawn
    growth.begin()
    assert splits_of(growth.tree()) == splits_of(Growth(bins, n_bins, gradient).tree())
