"""The scan finds the split that trying every one would."""

from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from many_threads import threads
from one_tree import Growth, random_rows, rows_of_nodes
from textbook import seeds


def gain(right, gradient, hessian, l2):
    def score(rows):
        return gradient[rows].sum() ** 2 / (hessian[rows].sum() + l2)

    return score(right) + score(~right) - score(right | ~right)


def candidates(column, count, is_categorical):
    """Which rows go right, for each split that there is."""
    if is_categorical:
        return [np.array(sides)[column] for sides in product([False, True], repeat=count)]
    return [np.where(column == 0, missing, column > cut) for cut in range(count) for missing in (False, True)]


@given(
    seeds,
    st.lists(st.sampled_from([2, 3, 8, 9, 256]), min_size=1, max_size=3),
    st.sampled_from([0.0, 5.0]),
    st.sampled_from([1, 7]),
    st.sampled_from([0, 1, -1]),
    st.tuples(st.booleans(), st.booleans(), st.sampled_from([1, 3])),
)
def test_each_node_takes_its_best_cut_or_has_none(seed, n_bins, l2, least, direction, cells):
    (has_hessian, wide, count), (bins, gradient, hessian) = cells, random_rows(seed, 60, n_bins)
    options = {"l2_regularization": l2, "min_samples_leaf": least, "kinds": {"direction": direction}}
    with threads(count):
        tree = Growth(bins, n_bins, gradient, hessian if has_hessian else None, wide=wide, **options).tree()
    hessian = hessian if has_hessian else np.ones(60)
    for index, (node, own) in enumerate(zip(tree.nodes, rows_of_nodes(tree, bins), strict=True)):
        g, h = gradient[own], hessian[own]

        def is_allowed(right, g=g, h=h):
            rise = g[right].sum() * (h[~right].sum() + l2) - g[~right].sum() * (h[right].sum() + l2)
            return min(right.sum(), (~right).sum()) >= least and rise * direction >= 0

        rights = (
            right
            for column, n in zip(bins[:, own], n_bins, strict=True)
            for right in candidates(column, n, 0)
        )
        best = max((gain(right, g, h, l2) for right in rights if is_allowed(right)), default=0)
        if node["left"] == index:
            assert node["depth"] == 3 or best <= 1e-6
            continue
        right = tree.goes_right[index][bins[node["feature"], own]] != 0
        assert (node["left_rows"], node["right_rows"]) == ((~right).sum(), right.sum())
        assert [node["gain"], gain(right, g, h, l2)] == pytest.approx([best, best], rel=1e-9)


@given(seeds, st.sampled_from([2, 3, 8, 9]), st.booleans())
def test_the_best_set_of_categories(seed, count, wide):
    bins, gradient, hessian = random_rows(seed, 80, [count])
    tree = Growth(
        bins, [count], gradient, hessian, wide=wide, max_depth=1, kinds={"is_categorical": 1}
    ).tree()
    rights = [right for right in candidates(bins[0], count, True) if 0 < right.sum() < 80]
    assert len(tree.nodes) == (3 if rights else 1)
    if rights:
        found = gain(tree.goes_right[0][bins[0]] != 0, gradient, hessian, 0)
        assert found == pytest.approx(max(gain(right, gradient, hessian, 0) for right in rights))


@pytest.mark.parametrize("count", [249, 255, 256])
def test_as_many_categories_as_there_are_bins(count):
    bins, is_high = np.arange(count, dtype=np.uint8)[None], np.random.default_rng(0).random(count) < 0.3
    tree = Growth(bins, [count], is_high * 1.0, kinds={"is_categorical": 1}).tree()
    assert len(tree.nodes) == 3 and (tree.goes_right[0, :count] == is_high).all()


def test_rare_categories_stay_together_and_unseen_ones_take_the_heavier_side():
    bins = np.repeat(np.arange(1, 5, dtype=np.uint8), [30, 10, 1, 1])[None]
    gradient, kinds = np.array([0, 1.0, -3, 9, -9])[bins[0]], {"is_categorical": 1, "rare_below": 5}
    sides = Growth(bins, [6], gradient, max_depth=1, kinds=kinds).tree().goes_right[0]
    assert sides[1] != sides[2] and sides[3] == sides[4] and sides[0] == sides[5] == sides[1]


@pytest.mark.parametrize("count", [1, 4])
def test_ties_go_to_the_first_feature_and_cut(count):
    bins = np.tile(np.array([1, 1, 5, 5], np.uint8), (6, 1))
    with threads(count):
        root = Growth(bins, [8] * 6, np.array([1.0, 1, -1, -1])).tree().nodes[0]
    assert (root["feature"], root["cut"]) == (0, 1)


def test_rows_with_one_step_and_many_weights_are_not_split():
    bins, _, weights = random_rows(0, 500, [256])
    assert len(Growth(bins, [256], weights / 3 * 0.7, weights / 3).tree().nodes) == 1
