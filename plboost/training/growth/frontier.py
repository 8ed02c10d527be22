"""Kernels that keep a growing tree's books: which nodes wait to be split, and which histograms they need."""

from typing import Any

import numpy as np

from plboost.runtime.arrays import Array, Bools, Bytes, Ints
from plboost.runtime.hashing import mix
from plboost.runtime.kernels import kernel, subkernel, task_kernel

FRONTIER = np.dtype(
    [
        ("n_splits", np.int64),  # these three are the counts of the coming `Step`
        ("n_pairs", np.int64),
        ("n_nodes", np.int64),  # 0 before the root
        ("n_ranges", np.int64),  # of columns, that the scan of each pair is cut into
        ("n_waiting", np.int64),
        ("n_free", np.int64),
        ("max_depth", np.int64),
        ("max_leaves", np.int64),
        ("min_rows", np.int64),
        ("feature_share", np.float64),
        ("n_features", np.int64),
        ("stream", np.uint64),
        ("round", np.int64),
    ]
)


@task_kernel
def advance(
    _task: int,
    _member: int,
    states: Array,
    nodes: Array,
    goes_right: Bytes,
    new_splits: Ints,
    histogram_of: Array,
    siblings: Ints,
    allowed: Bytes,
    best: Array,
    best_sets: Bytes,
    waiting: Ints,
    free: Ints,
    groups: Bools,
) -> None:
    """Take in what the scan found, and set out the next step. The tree is grown when that step is empty."""
    state = states[0]
    if state.n_nodes == 0:
        _plant(state, nodes[0], free, siblings, histogram_of)
        state.n_pairs = state.max_depth > 0 and state.n_features > 0
    else:
        _settle(state, nodes, goes_right, siblings, best, best_sets, waiting, free)
        _expand(state, nodes, waiting, free, siblings, histogram_of, new_splits)
    for pair in range(state.n_pairs):
        for side in range(2):
            _allow_features(state, nodes, siblings[pair, side], groups, allowed[pair, side])


@subkernel
def _plant(state: Any, root: Any, free: Ints, siblings: Ints, histogram_of: Array) -> None:
    for i in range(len(free)):
        free[i] = len(free) - 1 - i
    state.n_nodes, state.n_splits, state.n_waiting, state.n_free = 1, 0, 0, len(free) - 1
    root.left = root.feature = root.depth = root.slot = 0
    root.parent, root.path, root.priority = -1, 1, 0.0
    siblings[0, 0], siblings[0, 1], histogram_of[0] = 0, -1, 1


@subkernel
def _settle(
    state: Any,
    nodes: Array,
    goes_right: Bytes,
    siblings: Ints,
    best: Array,
    best_sets: Bytes,
    waiting: Ints,
    free: Ints,
) -> None:
    """Give each scanned node the best split of all its ranges and let it wait, or free its histogram."""
    for pair in range(state.n_pairs):
        first_side = 1 if siblings[pair, 1] < siblings[pair, 0] else 0  # left before right
        for turn in range(2):
            side = first_side ^ turn
            index = siblings[pair, side]
            if index < 0:
                continue
            winner = pair * state.n_ranges
            for task in range(winner + 1, winner + state.n_ranges):
                if best[task, side].priority > best[winner, side].priority:
                    winner = task
            node, found = nodes[index], best[winner, side]
            if found.priority <= 0:
                _release(state, free, node.slot)
                continue
            node.feature, node.cut, node.missing_right = found.feature, found.cut, found.missing_right
            node.left_rows, node.right_rows = found.left_rows, found.right_rows
            node.n_categories, node.gain = found.n_categories, found.gain
            node.priority = min(found.gain, nodes[node.parent].priority) if index else found.gain
            table, by_set, cut = goes_right[index], best_sets[winner, side], found.cut
            for i in range(256):
                table[i] = by_set[i] if found.n_categories else i > cut
            table[0] = found.missing_right
            waiting[state.n_waiting] = index
            state.n_waiting += 1


@subkernel
def _expand(
    state: Any, nodes: Array, waiting: Ints, free: Ints, siblings: Ints, histogram_of: Array, new_splits: Ints
) -> None:
    """Split waiting nodes, deepest first, until `siblings` is full.

    A level that fits is split whole. Going deepest first through one that does not bounds the histograms kept.
    """
    least = _least_useful_priority(nodes[: state.n_nodes], state.max_leaves)
    first, n_pairs = state.n_waiting, 0
    while first and n_pairs < len(siblings):
        first -= 1
        node = nodes[waiting[first]]
        n_pairs += node.priority >= least and _needs_histograms(state, node)
    for index in range(state.n_nodes):
        histogram_of[index] = 0
    state.n_splits = state.n_pairs = 0
    for index in waiting[first : state.n_waiting]:
        node, left = nodes[index], state.n_nodes
        if node.priority < least:
            _release(state, free, node.slot)
            continue
        node.left, new_splits[state.n_splits] = left, index
        state.n_splits += 1
        state.n_nodes += 2
        for turn in range(2):
            child = nodes[left + turn]
            child.left, child.parent, child.feature, child.priority = left + turn, index, 0, 0.0
            child.depth, child.path, child.slot = node.depth + 1, 2 * node.path + turn, node.slot
            histogram_of[left + turn] = 0
        if not _needs_histograms(state, node):
            _release(state, free, node.slot)
            continue
        smaller = 1 if node.right_rows < node.left_rows else 0
        state.n_free -= 1
        siblings[state.n_pairs, 0], siblings[state.n_pairs, 1] = left + smaller, left + 1 - smaller
        state.n_pairs += 1
        nodes[left + smaller].slot, histogram_of[left + smaller] = free[state.n_free], state.n_pairs
    state.n_waiting = first


@subkernel
def _least_useful_priority(nodes: Array, max_leaves: int) -> float:
    """Best-first growth could not reach a node below this before running out of leaves."""
    bits = np.int64(0)  # priorities are never negative, so they order as their bits do
    for bit in range(62 if len(nodes) >= max_leaves else -1, -1, -1):
        trial, reaching = np.int64(bits | 1 << bit).view(np.float64), 0
        for index in range(len(nodes)):
            reaching += nodes[index].priority >= trial
        bits |= (reaching >= max_leaves - 1) << bit
    return float(np.int64(bits).view(np.float64))


@subkernel
def _needs_histograms(state: Any, node: Any) -> bool:
    """Whether a child of this node could be split in its turn."""
    return bool(
        node.depth + 1 < state.max_depth and max(node.left_rows, node.right_rows) >= 2 * state.min_rows
    )


@subkernel
def _release(state: Any, free: Ints, slot: int) -> None:
    free[state.n_free] = slot
    state.n_free += 1


@subkernel
def _allow_features(state: Any, nodes: Array, index: int, groups: Bools, mask: Bytes) -> None:
    """Mark a random share of the features that are in some group with every feature on the node's path."""
    for feature in range(len(mask)):
        mask[feature] = 0
    if index < 0:
        return
    if index:
        parent = nodes[nodes[index].parent]
        if (parent.left_rows if index == parent.left else parent.right_rows) < 2 * state.min_rows:
            return
    for group in range(len(groups)):
        above = nodes[index].parent
        while above >= 0 and groups[group, nodes[above].feature]:
            above = nodes[above].parent
        if above < 0:
            for feature in range(len(mask)):
                mask[feature] |= groups[group, feature]
    if state.feature_share < 1:
        remaining = 0
        for feature in range(len(mask)):
            remaining += mask[feature]
        wanted = max(1, int(state.feature_share * remaining + 0.5))
        stream = mix(mix(state.stream, state.round), nodes[index].path)
        for feature in range(len(mask)):
            if mask[feature]:
                is_drawn = (np.int64(mix(stream, feature) >> np.uint64(32)) * remaining) >> 32 < wanted
                mask[feature] = is_drawn
                wanted -= 1 if is_drawn else 0
                remaining -= 1


@kernel
def order_breadth_first(nodes: Array, gain_unit: float, order: Ints, final_of: Ints) -> tuple[int, bool]:
    """List the nodes still reachable, renumbering their children. Returns their count, and whether any moved."""
    for index in range(len(nodes)):
        final_of[index] = -1
    order[0], count, position, any_moved = 0, 1, 0, False
    while position < count:
        index = order[position]
        node, final_of[index] = nodes[index], position
        if node.left == index:
            node.left = position
        else:
            order[count], order[count + 1] = node.left, node.left + 1
            node.left, node.gain = count, node.gain * gain_unit
            count += 2
        position += 1
    for index in range(len(nodes)):
        if final_of[index] < 0:
            final_of[index] = final_of[nodes[index].parent]
        any_moved |= final_of[index] != index
    return count, any_moved
