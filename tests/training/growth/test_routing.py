"""Rows end where the tree's tables send them, by passes for each split or by look-ups."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from one_tree import Growth, random_rows, rows_of_nodes
from textbook import seeds

from plboost.training.growth.routing import Routes, descend, plan_routes


@given(seeds, st.sampled_from([31, 64, 700, 9000]), st.sampled_from([2, 7, 9]), st.integers(1, 3))
def test_sets_of_any_size_and_cuts_route_rows_as_their_tables_say(seed, rows, depth, tasks):
    n_bins = [5, 33, 256, 256]
    bins, gradient, _ = random_rows(seed, rows, n_bins)
    growth = Growth(bins, n_bins, gradient, max_depth=depth, kinds={"is_categorical": [1, 1, 1, 0]})
    tree, others = growth.tree(), random_rows(seed + 1, rows, n_bins)[0]
    at, every = np.zeros_like(growth.at), (np.arange(len(tree.nodes)), np.array([len(tree.nodes)]))
    routes = Routes.room(len(tree.nodes))
    plan_routes(0, 0, tree.nodes, tree.goes_right, *every, growth.bundles, routes)
    for task in range(tasks):
        descend(task, 0, tasks, others, np.array([rows]), routes, at)
    assert (tree.nodes["left"][at] == at).all()
    assert rows_of_nodes(tree, others)[at, np.arange(rows)].all()
