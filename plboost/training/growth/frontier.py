"""Kernels that keep a growing tree's books: which nodes wait to be split, and which histograms they need."""

from typing import Any

import numpy as np

from plboost.runtime.arrays import Array, Bools, Bytes, Ints
from plboost.runtime.hashing import mix
from plboost.runtime.kernels import kernel, subkernel

FRONTIER = np.dtype(
    [
        ("max_depth", np.int64),
        ("min_rows", np.int64),
        ("feature_share", np.float64),
        ("stream", np.uint64),
        ("round", np.int64),
        ("n_nodes", np.int64),
        ("n_waiting", np.int64),
        ("n_free", np.int64),
    ]
)


@kernel
def plant(
    states: Array,
    nodes: Array,
    free: Ints,
    groups: Bools,
    siblings: Ints,
    allowed: Bytes,
    histogram_of: Array,
) -> None:
    """Start a tree whose root wants its histogram."""
    state, root = states[0], nodes[0]
    for i in range(len(free)):
        free[i] = len(free) - 1 - i
    state.n_nodes, state.n_waiting, state.n_free = 1, 0, len(free) - 1
    root.left = root.feature = root.depth = root.slot = 0
    root.parent, root.path, root.priority = -1, 1, 0.0
    siblings[0, 0], siblings[0, 1], histogram_of[0] = 0, -1, 1
    _allow_features(state, nodes, 0, groups, allowed[0, 0])


@kernel
def settle(
    states: Array,
    nodes: Array,
    goes_right: Bytes,
    siblings: Ints,
    best: Array,
    best_sets: Bytes,
    waiting: Ints,
    free: Ints,
) -> None:
    """Give each scanned node the best of `best[thread, pair, side]` and let it wait, or free its histogram."""
    state = states[0]
    for pair in range(len(siblings)):
        first_side = 1 if siblings[pair, 1] < siblings[pair, 0] else 0  # left before right
        for turn in range(2):
            side = first_side ^ turn
            index = siblings[pair, side]
            if index < 0:
                continue
            winner = 0
            for thread in range(1, len(best)):
                if best[thread, pair, side].priority > best[winner, pair, side].priority:
                    winner = thread
            node, found = nodes[index], best[winner, pair, side]
            if found.priority <= 0:
                _release(state, free, node.slot)
                continue
            node.feature, node.cut, node.missing_right = found.feature, found.cut, found.missing_right
            node.left_rows, node.right_rows = found.left_rows, found.right_rows
            node.n_categories, node.gain = found.n_categories, found.gain
            node.priority = min(found.gain, nodes[node.parent].priority) if index else found.gain
            table, by_set, cut = goes_right[index], best_sets[winner, pair, side], found.cut
            for i in range(256):
                table[i] = by_set[i] if found.n_categories else i > cut
            table[0] = found.missing_right
            waiting[state.n_waiting] = index
            state.n_waiting += 1


@kernel
def expand(
    states: Array,
    nodes: Array,
    waiting: Ints,
    free: Ints,
    groups: Bools,
    min_priority: float,
    siblings: Ints,
    allowed: Bytes,
    histogram_of: Array,
    new_splits: Ints,
) -> tuple[int, int]:
    """Split waiting nodes, deepest first, until `siblings` is full. Returns the counts of splits and pairs.

    A level that fits is split whole. Going deepest first through one that does not bounds the histograms kept.
    """
    state = states[0]
    first, n_pairs = state.n_waiting, 0
    while first and n_pairs < len(siblings):
        first -= 1
        n_pairs += _needs_histograms(state, nodes[waiting[first]])
    for index in range(state.n_nodes):
        histogram_of[index] = 0
    n_splits = n_pairs = 0
    for index in waiting[first : state.n_waiting]:
        node, left = nodes[index], state.n_nodes
        if node.priority < min_priority:
            _release(state, free, node.slot)
            continue
        node.left, new_splits[n_splits] = left, index
        n_splits += 1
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
        nodes[left + smaller].slot, histogram_of[left + smaller] = free[state.n_free], n_pairs + 1
        for side in range(2):
            turn = smaller ^ side
            siblings[n_pairs, side] = left + turn
            mask = allowed[n_pairs, side]
            if (node.right_rows if turn else node.left_rows) >= 2 * state.min_rows:
                _allow_features(state, nodes, left + turn, groups, mask)
            else:
                for feature in range(len(mask)):
                    mask[feature] = 0
        n_pairs += 1
    state.n_waiting = first
    return n_splits, n_pairs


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
def order_breadth_first(nodes: Array, order: Ints, final_of: Ints) -> int:
    """List the nodes still reachable, renumbering their children. Returns how many there are."""
    for index in range(len(nodes)):
        final_of[index] = -1
    order[0], count, position = 0, 1, 0
    while position < count:
        index = order[position]
        node, final_of[index] = nodes[index], position
        if node.left == index:
            node.left = position
        else:
            order[count], order[count + 1] = node.left, node.left + 1
            node.left = count
            count += 2
        position += 1
    for index in range(len(nodes)):
        if final_of[index] < 0:
            final_of[index] = final_of[nodes[index].parent]
    return count
