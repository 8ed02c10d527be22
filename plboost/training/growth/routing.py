"""Moving rows down a tree. `at` holds each row's node."""

import platform
from typing import Any

import numpy as np

from plboost.runtime.arrays import Array, Bytes, Ints
from plboost.runtime.kernels import kernel, subkernel
from plboost.training.growth.vectors import ROWS_TOGETHER, descend_by_cut, descend_by_set

_CACHED_ROWS = 4096
# What a vectorised pass costs for one split, against a pass of table look-ups for all of them.
_ORDERED_COST, _TABLE_COST = 1, 64
_SET_COST = 2 if platform.machine().lower() in ("x86_64", "amd64") else 32  # it needs a wide byte shuffle


@kernel
def descend(
    task: int,
    _member: int,
    tasks: int,
    bins: Bytes,
    n_rows: Ints,
    nodes: Array,
    goes_right: Bytes,
    listed: Ints,
    n_listed: Ints,
    at: Array,
) -> None:
    """Move a share of the first `n_rows[0]` rows through the first `n_listed[0]` nodes, listed parents first.

    A list that begins with the root takes the rows from there, wherever they were.
    """
    splits, (start, stop) = listed[: n_listed[0]], share_of_rows(n_rows[0], task, tasks)
    for row in range(start, stop if len(splits) else 0, _CACHED_ROWS):
        here, end = at[row : min(row + _CACHED_ROWS, stop)], 0
        for i in range(len(here) if splits[0] == 0 else 0):
            here[i] = 0
        while end < len(splits):
            first, cost = end, 0
            while end < len(splits) and nodes[splits[end]].depth == nodes[splits[first]].depth:
                node = nodes[splits[end]]
                cost += 0 if node.left == splits[end] else _cost_of_split(node.n_categories, at.itemsize)
                end += 1
            if cost >= _TABLE_COST:
                _descend_one_level(bins, row, nodes, goes_right, here)
                continue
            for split in splits[first:end]:
                node = nodes[split]
                if node.left != split:
                    _descend_one_split(bins[node.feature, row:], split, node, goes_right[split], here)


@subkernel
def share_of_rows(rows: int, share: int, shares: int) -> tuple[int, int]:
    """Each begins on a whole vector."""
    vectors = -(-rows // ROWS_TOGETHER)
    start, stop = vectors * share // shares, vectors * (share + 1) // shares
    return min(start * ROWS_TOGETHER, rows), min(stop * ROWS_TOGETHER, rows)


@subkernel
def _cost_of_split(n_categories: int, node_id_bytes: int) -> int:
    return _ORDERED_COST * node_id_bytes + (_SET_COST if n_categories else 0)


@subkernel
def _descend_one_split(column: Bytes, split: int, node: Any, goes_right: Bytes, at: Array) -> None:
    whole, left = len(at) & -ROWS_TOGETHER, node.left
    if node.n_categories:
        descend_by_set(column, split, left, at[:whole], goes_right)
    else:
        descend_by_cut(column, split, left, at[:whole], node.missing_right, node.cut - node.missing_right)
    for i in range(whole, len(at)):
        at[i] = left + goes_right[column[i]] if at[i] == split else at[i]


@subkernel
def _descend_one_level(bins: Bytes, first_row: int, nodes: Array, goes_right: Bytes, at: Array) -> None:
    for i in range(len(at)):
        here = at[i]
        node = nodes[here]
        step = goes_right[here, bins[np.uint64(node.feature), np.uint64(first_row + i)]]
        at[i] = node.left + (step & (node.left != here))
