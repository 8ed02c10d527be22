"""The tree's books: its shape, its limits, and where its rows end."""

import heapq

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from many_threads import threads
from one_tree import Growth, random_rows, rows_of_nodes, splits_of
from textbook import seeds

N_BINS = [256, 3, 40, 20, 256]
KINDS = {"is_categorical": [0, 0, 1, 1, 0]}


def growth_on(seed, **options):
    bins, gradient, _ = random_rows(seed, 1500, N_BINS)
    return bins, Growth(
        bins, N_BINS, gradient + 2000.0 * (bins[0] // 8 + bins[4] // 8), kinds=KINDS, **options
    )


@given(seeds, st.sampled_from([0, 1, 5, 9]), st.sampled_from([None, 1, 3]), st.sampled_from([None, 2, 11]))
def test_a_tree_is_breadth_first_and_its_rows_are_at_their_leaves(seed, depth, pairs, leaves):
    with threads(3):
        bins, growth = growth_on(
            seed, max_depth=depth, pairs=pairs, max_leaf_nodes=leaves, min_samples_leaf=2
        )
        nodes, _, final_of = tree = growth.tree()
    is_split, passes = nodes["left"] != np.arange(len(nodes)), rows_of_nodes(tree, bins)
    assert nodes["left"][is_split].tolist() == list(range(1, len(nodes), 2))
    assert (np.diff(nodes["path"]) > 0).all() and nodes["depth"].max() <= depth
    assert passes.sum(axis=1).min() >= 2 and is_split.any() == (depth > 0)
    at = final_of[growth.at] if len(final_of) else growth.at
    assert not is_split[at].any() and passes[at, np.arange(len(at))].all()


@given(seeds, st.sampled_from([1, 2, 5]), st.sampled_from([1, 4]), st.booleans())
def test_the_tree_is_the_same_in_any_steps_and_on_any_threads(seed, pairs, count, in_one_call):
    options = {"max_depth": 6, "max_features": 0.6, "split_noise": 0.5, "subsample": 0.7}
    expected = splits_of(growth_on(seed, **options)[1].tree())
    with threads(count):
        growth = growth_on(seed, pairs=pairs, **options)[1]
        tree = growth.tree() if in_one_call else growth.grower.grow_by_steps(growth.rows.take_step)
    assert len(expected) > 10 and splits_of(tree) == expected


@given(seeds, st.integers(2, 40), st.sampled_from([None, 1, 2]))
def test_a_limit_on_leaves_keeps_what_best_first_growth_would(seed, leaves, pairs):
    whole, expected = splits_of(growth_on(seed, max_depth=7)[1].tree()), {}
    candidates = [(-whole[1][1], 1)]
    while candidates and len(expected) < leaves - 1:
        path = heapq.heappop(candidates)[1]
        expected[path] = whole[path]
        for child in whole.keys() & {2 * path, 2 * path + 1}:
            heapq.heappush(candidates, (-whole[child][1], child))
    assert splits_of(growth_on(seed, max_depth=7, max_leaf_nodes=leaves, pairs=pairs)[1].tree()) == expected


@pytest.mark.parametrize("seed", range(4))
def test_each_path_stays_within_one_group_of_features(seed):
    groups = np.array([[1, 1, 0, 0, 0], [0, 1, 1, 0, 1], [0, 0, 0, 1, 0]], bool)
    splits = splits_of(growth_on(seed, max_depth=5, groups=groups)[1].tree())
    for path in splits:
        used = [splits[path >> up][0] for up in range(path.bit_length())]
        assert groups[:, used].all(axis=1).any()
    assert len({feature for feature, *_ in splits.values()}) > 1


def test_a_share_of_the_features_is_drawn_evenly():
    bins, gradient = np.tile(np.array([1, 2], np.uint8), (4, 1)), np.array([1.0, -1.0])
    roots = [
        Growth(bins, [3] * 4, gradient, max_features=0.25, seed=seed).tree().nodes[0] for seed in range(120)
    ]
    assert np.bincount([root["feature"] for root in roots]).tolist() == pytest.approx([30] * 4, abs=14)
