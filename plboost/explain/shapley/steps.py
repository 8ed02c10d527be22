"""The steps of a walk down a tree, each for a block of rows."""

from typing import NamedTuple

import numpy as np

from plboost.explain.shapley.forest import Forest
from plboost.runtime.arrays import Array, Bytes, Floats, Ints
from plboost.runtime.kernels import subkernel

# A row's state at a split. It has strayed if an earlier split on the same feature sent it off this path.
STRAYED, LEFT, RIGHT = 0, 1, 2


@subkernel
def fill(values: Floats, value: float) -> None:
    for i in range(len(values)):
        values[i] = value


@subkernel
def route(forest: Forest, node: int, bins: Array, state: Bytes) -> None:
    left, right = np.uint8(LEFT), np.uint8(RIGHT)
    missing, cut = right if forest.missing_right[node] else left, bins.dtype.type(forest.cut[node])
    if forest.set_of[node] < 0:
        for i in range(len(state)):
            state[i] = right if bins[i] > cut else left
    else:
        bits = forest.right_sets[forest.set_of[node]]
        for i in range(len(state)):
            state[i] = left + ((bits[bins.dtype.type(bins[i] >> 3)] >> (bins[i] & 7)) & 1)
    for i in range(len(state)):
        state[i] = missing if bins[i] == 0 else state[i]


@subkernel
def follow_path(forest: Forest, path: Ints, depth: int, shares: Floats, states: Bytes, state: Bytes) -> float:
    """Mark the rows that strayed at the last split on this node's feature, and return z so far."""
    nodes, sides = path[0], path[1]
    for above in range(depth - 1, -1, -1):
        if forest.feature[nodes[above]] == forest.feature[nodes[depth]]:
            earlier, on_path = states[above], np.uint8(LEFT + sides[above + 1])
            for i in range(len(state)):
                state[i] = state[i] if earlier[i] == on_path else np.uint8(STRAYED)
            return shares[above] * forest.share[nodes[above + 1]]  # type: ignore[no-any-return]
    return 1.0


class Edge(NamedTuple):
    """What the step to a child multiplies the product by, and the feature's credit for each unit summed below."""

    strayed: float
    taken: float
    not_taken: float
    credit_taken: float
    credit_not_taken: float


@subkernel
def edge(before: float, share: float, value: float, t: float, weight: float) -> Edge:
    after = before * share
    over_old, new = 1 / (before + t * (1 - before)), after + t * (1 - after)
    return Edge(
        value * share,
        value * new * over_old,
        value * after * (1 - t) * over_old,
        # Differences of (o - z) / p, arranged so that nothing cancels.
        weight * before * (1 - share) * over_old / new,
        -weight * over_old / (1 - t),
    )


@subkernel
def pick(state: np.uint8, strayed: float, left: float, right: float) -> float:
    chosen = left if state == np.uint8(LEFT) else right
    return strayed if state == np.uint8(STRAYED) else chosen
