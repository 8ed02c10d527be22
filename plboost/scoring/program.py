"""A model's trees laid out for the block scorer, which routes rows as masks with a bit for each row.

Number a tree's leaves from the left, and let R(k) be the rows that end in leaf k or beyond. Each split stands
between two leaves k - 1 and k, and spans the leaves from some `low` up to some `high`, so that

    R(k) = R(high) | (R(low) & the rows that its test sends right).

Bit b of the Gray code of a row's leaf is then the exclusive or of R(k) over the k that end in b zero bits.
So a split costs two operations on masks, whatever the tree's shape, and splits that make one test share its mask.
A few rows, or a huge tree, are quicker to walk from node to node.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from plboost.runtime.arrays import Array, Floats, Ints, aligned
from plboost.scoring.split_tests import SplitTests, set_numbers, split_tests
from plboost.trees.ensemble import NO_FEATURE, SET_BYTES, Ensemble, Nodes

TREES_ADDED_TOGETHER = 4
OUTPUTS_ADDED_TOGETHER = 8
_MOST_BITS = 15  # in the number of a leaf that is found by masks
_SPLITS_FOR_A_LEVEL = 400  # that masks pass in the time of one step of a walk

TREE = np.dtype(
    [
        (name, np.int64)
        for name in (
            "root",
            "depth",
            "first_step",
            "end_step",
            "bits",
            "chunk",
            "first_value",
            "output",
            "width",
        )
    ],
    align=True,
)
NODE = np.dtype([(name, np.uint32) for name in ("lane", "set", "left", "leaf")], align=True)
#: R(own) from R(low) and R(high). R(0) is every row, and -1 stands for the end, which no row reaches.
STEP = np.dtype([("test", np.uint32), *((name, np.int16) for name in ("low", "high", "own"))], align=True)


class Program(NamedTuple):
    trees: Array  # of TREE. One with no `bits` is walked. An ensemble is filled out to whole groups.
    nodes: Array  # of NODE, for walking. A leaf is its own left child, and has its Gray code as `leaf`.
    sets: Array  # [set, word]: a bit for each byte that goes right
    steps: Array  # of STEP: each tree's splits, breadth first
    tests: SplitTests
    values: Floats  # each tree's leaves by Gray code. Several outputs are filled out to whole vectors.


def compile_program(ensembles: Sequence[Ensemble]) -> Program:
    """For ensembles whose features are the same lanes."""
    groups = list(map(_in_whole_groups, ensembles))
    shapes = [each.nodes._replace(value=each.nodes.gain) for each in groups]
    sizes = np.concatenate([np.empty(0, np.int64), *(each.sizes for each in groups)])
    whole = Ensemble(0, groups[0].bins if groups else (), sizes, Nodes.join(shapes))
    first_leaf, end_leaf = _spans(whole)
    sets, set_of = set_numbers(whole)

    nodes, trees = np.empty(len(set_of), NODE), np.empty(len(whole), TREE)
    nodes["lane"], nodes["set"] = whole.nodes.feature.clip(0), set_of
    nodes["left"], nodes["leaf"] = whole.left - whole.roots[whole.tree_of], first_leaf ^ (first_leaf >> 1)
    bits = _bit_length(sizes // 2)
    by_masks = (bits <= _MOST_BITS) & (sizes // 2 <= _SPLITS_FOR_A_LEVEL * whole.tree_depths)
    trees["root"], trees["depth"], trees["bits"] = whole.roots, whole.tree_depths, bits * by_masks

    splits = np.flatnonzero(whole.is_split & by_masks[whole.tree_of])
    steps = np.empty(len(splits), STEP)
    steps["low"], steps["high"], steps["own"] = (
        first_leaf[splits],
        end_leaf[splits],
        end_leaf[whole.left[splits]],
    )
    tests, steps["test"], trees["chunk"] = split_tests(
        whole.tree_of[splits], whole.nodes.feature[splits], set_of[splits], sets, len(whole)
    )
    trees["end_step"] = np.cumsum(sizes // 2 * by_masks)
    trees["first_step"] = trees["end_step"] - sizes // 2 * by_masks
    return Program(trees, nodes, sets, steps, tests, _values(groups, trees, 1 << bits, nodes["leaf"]))


def padded_width(width: int) -> int:
    return width if width == 1 else width + -width % OUTPUTS_ADDED_TOGETHER


def _bit_length(numbers: Ints) -> Ints:
    return np.frexp(numbers)[1].astype(np.int64)


def _in_whole_groups(ensemble: Ensemble) -> Ensemble:
    """Filled out with lone leaves of -0.0, the one number whose addition changes nothing."""
    count = -len(ensemble) % TREES_ADDED_TOGETHER
    zeros, value = np.zeros(count, np.int64), np.full((count, *ensemble.nodes.value.shape[1:]), -0.0)
    leaves = Nodes(
        zeros + NO_FEATURE,
        zeros,
        zeros != 0,
        np.zeros(count),
        value,
        np.zeros(count),
        np.empty((0, SET_BYTES), np.uint8),
    )
    return Ensemble(
        ensemble.output,
        ensemble.bins,
        np.append(ensemble.sizes, zeros + 1),
        Nodes.join([ensemble.nodes, leaves]),
    )


def _spans(trees: Ensemble) -> tuple[Ints, Ints]:
    """For each node, its first leaf and the one after its last, or -1."""
    leaves = trees.sum_up((~trees.is_split).astype(np.float64)).astype(np.int64)
    first, end = np.zeros(len(leaves), np.int64), np.full(len(leaves), -1)
    for splits in trees.levels:
        left = trees.left[splits]
        first[left], end[left + 1] = first[splits], end[splits]
        end[left] = first[left + 1] = first[splits] + leaves[left]
    return first, end


def _values(groups: Sequence[Ensemble], trees: Array, table_sizes: Ints, codes: Array) -> Floats:
    """Also tells each of `trees` where its values are, and what they add to."""
    counts = list(map(len, groups))
    trees["output"] = np.repeat([each.output for each in groups], counts)
    trees["width"] = np.repeat([len(each.outputs) for each in groups], counts)
    lengths = table_sizes * np.repeat([padded_width(len(each.outputs)) for each in groups], counts).astype(
        np.int64
    )
    lengths += -lengths % OUTPUTS_ADDED_TOGETHER
    trees["first_value"] = np.cumsum(lengths) - lengths
    values, first_tree = aligned(np.float64, int(lengths.sum())), 0
    values[:] = 0
    for each in groups:
        own, leaves, width = trees[first_tree:], np.flatnonzero(~each.is_split), len(each.outputs)
        places = own["first_value"][each.tree_of[leaves]] + codes[own["root"][0] + leaves].astype(
            np.int64
        ) * padded_width(width)
        values[places[:, None] + np.arange(width)] = each.values[leaves]
        first_tree += len(each)
    return values
