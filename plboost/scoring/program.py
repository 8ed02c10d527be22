"""An ensemble laid out for the block scorer.

Every split becomes one test on a byte, `(byte & mask) > cut`. The bytes come from views of the binned
features: the bins themselves, the bins less one (which wraps "missing" to the top), or a table look-up
whose eight bits answer eight categorical splits.
"""

from typing import NamedTuple

import numpy as np

from plboost.runtime.arrays import Array, Bytes, Floats, Ints
from plboost.trees.ensemble import Ensemble

TREES_PER_CHUNK = 32  # trees that share their views, which then stay in cache
FRAGMENT_DEPTH = 3
_BYTE_DEPTH = 7  # the nodes down to here can be numbered in a byte


class Program(NamedTuple):
    first_output: int
    views: Ints  # [view] -> lane, shift, look-up table or -1
    first_view: Ints  # of each chunk of trees, and the end
    tables: Bytes  # [table, bin]
    tests: Array  # for each node: left child within its tree << 40 | view within its chunk << 16 | mask << 8 | cut
    values: Floats  # [output, node]
    trees: Ints  # [tree] -> root, depth, depth that its fragments reach, first fragment; and a closing row
    fragments: Array  # [fragment] -> its top node and 6 below, then the 8 nodes that they lead to


def used_features(ensemble: Ensemble) -> list[int]:
    return ensemble.used_features


def compile_ensemble(ensemble: Ensemble) -> Program:
    views, first_view, tables, tests = _tests(ensemble)
    depth = ensemble.tree_depths
    reach = np.where(depth <= _BYTE_DEPTH, depth, 2 * FRAGMENT_DEPTH)
    fragments = _fragments(ensemble, reach)
    tree_of = ensemble.tree_of[fragments[:, 0]]
    trees = np.zeros((len(ensemble) + 1, 4), np.int64)
    trees[:-1, :3] = np.stack([ensemble.roots, depth, reach], axis=1)
    trees[:, 3] = np.searchsorted(tree_of, np.arange(len(trees)))
    within_tree = (fragments - ensemble.roots[tree_of, None]).astype(np.uint8)
    return Program(
        ensemble.output,
        views,
        first_view,
        tables,
        tests,
        np.array(ensemble.values.T, order="C"),
        trees,
        within_tree,
    )


def _tests(ensemble: Ensemble) -> tuple[Ints, Ints, Bytes, Array]:
    nodes, lanes = ensemble.nodes, max(len(ensemble.bins), 1)
    splits = np.flatnonzero(ensemble.is_split)
    by_set, chunk = ensemble.is_categorical[splits], ensemble.tree_of[splits] // TREES_PER_CHUNK
    group = chunk * lanes + nodes.feature[splits]

    rank = _rank_among_equals(group[by_set])
    variant = nodes.missing_right[splits].astype(np.int64)
    variant[by_set] = rank // 8
    variants = int(variant.max(initial=0)) + 1
    keys, view = np.unique(group * variants + variant, return_inverse=True)
    view_chunk, view_row = np.divmod(keys // variants, lanes)
    first_view = np.searchsorted(view_chunk, np.arange(-(-len(ensemble) // TREES_PER_CHUNK) + 1))

    looked_up, table_of = np.unique(view[by_set], return_inverse=True)
    tables = np.zeros((len(looked_up), 256), np.uint8)
    goes_right = ensemble.goes_right(splits[by_set]).view(np.uint8)
    for bit in range(8):
        tables[table_of[rank % 8 == bit]] |= goes_right[rank % 8 == bit] << bit
    views = np.stack([view_row, keys % variants, np.full(len(keys), -1)], axis=1)
    views[looked_up, 2] = np.arange(len(looked_up))

    test = (255 << 8) | (nodes.cut[splits] - variant)
    test[by_set] = (1 << 8) << (rank % 8)
    tests = (ensemble.left - ensemble.roots[ensemble.tree_of]) << 40  # a leaf's mask is 0: it stays put
    tests[splits] |= (view - first_view[chunk]) << 16 | test
    return views, first_view, tables, tests.view(np.uint64)


def _rank_among_equals(keys: Ints) -> Ints:
    order = np.argsort(keys, kind="stable")
    rank = np.empty_like(order)
    rank[order] = np.arange(len(keys)) - np.searchsorted(keys[order], keys[order])
    return rank


def _fragments(ensemble: Ensemble, reach: Ints) -> Ints:
    """Cut each tree into pieces three levels deep, counted from the bottom, where the nodes are many."""
    depth, left, is_split = ensemble.depth, ensemble.left, ensemble.is_split
    levels_below = reach[ensemble.tree_of] - depth
    is_top = (levels_below % FRAGMENT_DEPTH == 0) | (depth == 0)
    # A root's piece may be shallower. Repeating the root above it, with both sides the same, fills it out.
    layers = [np.flatnonzero(is_split & is_top & (levels_below > 0))[:, None]]
    padding = -levels_below[layers[0]] % FRAGMENT_DEPTH
    for level in range(FRAGMENT_DEPTH):
        above = layers[-1]
        children = np.stack([left[above], left[above] + is_split[above]], axis=2).reshape(
            len(above), 2 << level
        )
        layers.append(np.where(level < padding, above.repeat(2, axis=1), children))
    return np.concatenate(layers, axis=1)
