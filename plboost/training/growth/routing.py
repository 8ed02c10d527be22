"""Moving rows down a tree. `at` holds each row's node."""

import platform
from typing import Any, NamedTuple

import numpy as np

from plboost.runtime.arrays import Array, Bytes, Ints
from plboost.runtime.kernels import kernel, subkernel
from plboost.training.growth.bundles import Bundles
from plboost.training.growth.vectors import ROWS_TOGETHER, descend_by_cut, descend_by_set

_CACHED_ROWS = 4096
# What a vectorised pass costs for one split, against a pass of table look-ups for all of them.
_ORDERED_COST, _TABLE_COST = 1, 64
_SET_COST = 2 if platform.machine().lower() in ("x86_64", "amd64") else 32  # it needs a wide byte shuffle

_TEST = np.dtype(
    [
        *((name, np.uint32) for name in ("column", "left", "depth")),
        *((name, np.uint8) for name in ("by_set", "shift", "cut")),
    ],
    align=True,
)


class Routes(NamedTuple):
    """Splits as one shard's columns answer them."""

    tests: Array  # for each node. A leaf is its own left child.
    goes_right: Bytes  # [node, code]
    splits: Ints  # their count, and then those to be taken, parents first

    @staticmethod
    def room(nodes: int) -> "Routes":
        return Routes(np.empty(nodes, _TEST), np.empty((nodes, 256), np.uint8), np.empty(nodes + 1, np.int64))


@kernel
def plan_routes(
    _task: int,
    _member: int,
    nodes: Array,
    goes_right: Bytes,
    listed: Ints,
    n_listed: Ints,
    bundles: Bundles,
    routes: Routes,
) -> None:
    """Through those of the first `n_listed[0]` nodes that are split. They are listed parents first."""
    count = 0
    for index in listed[: n_listed[0]]:
        node, test = nodes[index], routes.tests[index]
        if node.left == index:
            continue
        count += 1
        routes.splits[count], is_shared = index, bundles.is_shared[node.feature]
        test.column, test.left, test.depth = bundles.column_of[node.feature], node.left, node.depth
        test.by_set = is_shared or node.n_categories > 0
        test.shift, test.cut = node.missing_right, node.cut - node.missing_right
        by_code, by_bin, bin_of = routes.goes_right[index], goes_right[index], bundles.bin_of[node.feature]
        for code in range(256):
            by_code[code] = by_bin[bin_of[code] if is_shared else code]
        for child in range(node.left, node.left + 2):
            routes.tests[child].left, routes.tests[child].column = child, 0
    routes.splits[0] = count


@kernel
def descend(
    task: int, _member: int, tasks: int, codes: Bytes, n_rows: Ints, routes: Routes, at: Array
) -> None:
    """Move a share of the first `n_rows[0]` rows along the routes."""
    tests, splits = routes.tests, routes.splits[1 : 1 + routes.splits[0]]
    start, stop = share_of_rows(n_rows[0], task, tasks)
    for row in range(start, stop if len(splits) else 0, _CACHED_ROWS):
        here, end = at[row : min(row + _CACHED_ROWS, stop)], 0
        while end < len(splits):
            first, cost = end, 0
            while end < len(splits) and tests[splits[end]].depth == tests[splits[first]].depth:
                cost += _ORDERED_COST * at.itemsize + _SET_COST * tests[splits[end]].by_set
                end += 1
            if cost >= _TABLE_COST:
                _descend_one_level(codes, row, tests, routes.goes_right, here)
                continue
            for split in splits[first:end]:
                test = tests[split]
                _descend_one_split(codes[test.column, row:], split, test, routes.goes_right[split], here)


@subkernel
def share_of_rows(rows: int, share: int, shares: int) -> tuple[int, int]:
    """Each begins on a whole vector."""
    vectors = -(-rows // ROWS_TOGETHER)
    start, stop = vectors * share // shares, vectors * (share + 1) // shares
    return min(start * ROWS_TOGETHER, rows), min(stop * ROWS_TOGETHER, rows)


@subkernel
def _descend_one_split(column: Bytes, split: int, test: Any, goes_right: Bytes, at: Array) -> None:
    whole = len(at) & -ROWS_TOGETHER
    if test.by_set:
        descend_by_set(column, split, test.left, at[:whole], goes_right)
    else:
        descend_by_cut(column, split, test.left, at[:whole], test.shift, test.cut)
    for i in range(whole, len(at)):
        at[i] = test.left + goes_right[column[i]] if at[i] == split else at[i]


@subkernel
def _descend_one_level(codes: Bytes, first_row: int, tests: Array, goes_right: Bytes, at: Array) -> None:
    for i in range(len(at)):
        here = at[i]
        test = tests[here]
        step = goes_right[here, codes[test.column, np.uint64(first_row + i)]]
        at[i] = test.left + (step & (test.left != here))
