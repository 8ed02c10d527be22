"""Kernels that follow each training row's node: moving it down, ordering rows by leaf, adding leaf values."""

from typing import Any

import numpy as np

from plboost.runtime.arrays import Array, Bytes, Floats, Ints
from plboost.runtime.kernels import kernel, subkernel

_CACHED_ROWS = 8192
# What a vectorised pass costs for one split, against a pass of table look-ups for all of them.
_ORDERED_COST, _SET_COST, _TABLE_COST = 1, 4, 64
_SET_BITS = 32


@kernel
def descend(bins: Bytes, first_row: int, nodes: Array, goes_right: Bytes, splits: Ints, at: Array) -> None:
    """Move rows through these splits, which list parents before children. Row first_row + i is at `at[i]`."""
    for start in range(0, len(at), _CACHED_ROWS):
        here, row, end = at[start : start + _CACHED_ROWS], first_row + start, 0
        while end < len(splits):
            first, cost = end, 0
            while end < len(splits) and nodes[splits[end]].depth == nodes[splits[first]].depth:
                cost += _cost_of_split(nodes[splits[end]].n_categories, at.itemsize)
                end += 1
            if cost >= _TABLE_COST:
                _descend_one_level(bins, row, nodes, goes_right, here)
                continue
            for split in splits[first:end]:
                _descend_one_split(
                    bins[nodes[split].feature, row:], split, nodes[split], goes_right[split], here
                )


@subkernel
def _cost_of_split(n_categories: int, node_id_bytes: int) -> int:
    if n_categories == 0:
        return _ORDERED_COST * node_id_bytes
    return _SET_COST if n_categories <= _SET_BITS else _TABLE_COST


@subkernel
def _descend_one_split(column: Bytes, split: int, node: Any, goes_right: Bytes, at: Array) -> None:
    node_id = at.dtype.type
    parent, left, right = node_id(split), node_id(node.left), node_id(node.left + 1)
    if node.n_categories:
        members = np.uint32(0)
        for bit in range(node.n_categories):
            members = np.uint32(members | goes_right[bit] << bit)
        for i in range(len(at)):
            child = right if np.uint32(members >> np.uint32(column[i] & 31)) & np.uint32(1) else left
            at[i] = child if at[i] == parent else at[i]
        return
    # Subtracting 1 wraps the missing bin round to the top.
    shift, cut = np.uint8(node.missing_right), np.uint8(node.cut - node.missing_right)
    for i in range(len(at)):
        child = right if np.uint8(column[i] - shift) > cut else left
        at[i] = child if at[i] == parent else at[i]


@subkernel
def _descend_one_level(bins: Bytes, first_row: int, nodes: Array, goes_right: Bytes, at: Array) -> None:
    for i in range(len(at)):
        here = at[i]
        node = nodes[here]
        step = goes_right[here, bins[np.uint64(node.feature), np.uint64(first_row + i)]]
        at[i] = node.left + (step & (node.left != here))


@kernel
def count_rows(at: Array, final_of: Ints, counts: Ints) -> None:
    for i in range(len(at)):
        counts[np.uint64(final_of[at[i]])] += 1


@kernel
def place_by_leaf(at: Array, final_of: Ints, cursors: Ints, places: Array) -> None:
    """A stable counting sort: `cursors` holds where each leaf's next row goes."""
    for i in range(len(at)):
        leaf = np.uint64(final_of[at[i]])
        places[i] = place = cursors[leaf]
        cursors[leaf] = place + 1


@kernel
def scatter(values: Floats, places: Array, out: Floats) -> None:
    for i in range(len(values)):
        out[places[i]] = values[i]


@kernel
def add_by_node(values: Floats, at: Array, totals: Floats) -> None:
    for i in range(len(at)):
        totals[i] += values[at[i]]


@kernel
def multiply_by_node(values: Floats, at: Array, products: Floats) -> None:
    for i in range(len(at)):
        products[i] *= values[at[i]]
