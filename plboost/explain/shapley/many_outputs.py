"""For a vector in each leaf, one walk serves every output: a leaf's integrals do not depend on its value.

They wait in a queue for each feature, so that one pass over an output's sums adds several leaves.
"""

from typing import NamedTuple

import numpy as np

from plboost.explain.shapley.forest import POINTS_AT_ONCE, Forest, Walk, scratch
from plboost.explain.shapley.steps import LEFT, edge, fill, follow_path, pick, route
from plboost.runtime.arrays import Array, Bytes, Floats, Ints
from plboost.runtime.kernels import kernel, subkernel
from plboost.trees.ensemble import NO_FEATURE

_QUEUED = 8


class _Queues(NamedTuple):
    lengths: Ints  # [feature]
    leaves: Ints  # [feature, place]
    integrals: Floats  # [feature, place, row]; zeros beyond the queue's length


def add_for_many(forest: Forest, bins: Array, first: int, columns: Ints, out: Floats) -> None:
    walk, places = Walk.through(forest), (len(columns), _QUEUED)
    queues = _Queues(
        np.zeros(len(columns), np.int64), np.zeros(places, np.int64), scratch(*places, walk.states.shape[1])
    )
    _explain(forest, bins, first, columns, out, queues, walk)


@kernel
def _explain(
    forest: Forest, bins: Array, first: int, columns: Ints, out: Floats, queues: _Queues, walk: Walk
) -> None:
    products, states, path, shares = walk
    nodes, sides, block = path[0], path[1], states.shape[1]
    for start in range(0, bins.shape[1], block):
        rows = min(block, bins.shape[1] - start)
        for tree in range(len(forest.roots)):
            points, rule = forest.points[tree], forest.rules[forest.points[tree]]
            for point in range(points):
                fill(products[0, 0, point, :rows], 1.0)
            depth, nodes[0], sides[0] = 0, forest.roots[tree], 0
            while True:
                node = nodes[depth]
                if forest.feature[node] != NO_FEATURE:
                    state = states[depth, :rows]
                    route(forest, node, bins[forest.feature[node], start:], state)
                    shares[depth] = follow_path(forest, path, depth, shares, states, state)
                    depth += 1
                    nodes[depth], sides[depth] = forest.left[node], 0
                else:
                    # The last split on a feature knows z and o for the whole path.
                    for above in range(depth - 1, -1, -1):
                        feature = forest.feature[nodes[above]]
                        length = queues.lengths[feature]
                        if length and queues.leaves[feature, length - 1] == node:
                            continue
                        if length == _QUEUED:
                            _empty(forest.values, queues, feature, out, columns[feature], first + start, rows)
                            length = 0
                        queues.lengths[feature], queues.leaves[feature, length] = length + 1, node
                        for point in range(0, points, POINTS_AT_ONCE):
                            _integrate(
                                rule[point:],
                                shares[above] * forest.share[nodes[above + 1]],
                                states[above, :rows],
                                np.uint8(LEFT + sides[above + 1]),
                                products[depth, 0, point:],
                                queues.integrals[feature, length],
                            )
                    while sides[depth]:
                        depth -= 1
                    if not depth:
                        break
                    nodes[depth], sides[depth] = nodes[depth] + 1, 1
                for point in range(points):
                    step = edge(shares[depth - 1], forest.share[nodes[depth]], 1.0, rule[point, 0], 0.0)
                    left, right = (
                        (step.not_taken, step.taken) if sides[depth] else (step.taken, step.not_taken)
                    )
                    state, before, after = (
                        states[depth - 1],
                        products[depth - 1, 0, point],
                        products[depth, 0, point],
                    )
                    for i in range(rows):
                        after[i] = before[i] * pick(state[i], step.strayed, left, right)
        for feature in range(len(columns)):
            _empty(forest.values, queues, feature, out, columns[feature], first + start, rows)


@subkernel
def _terms(point: Floats, z: float) -> tuple[float, float]:
    """The point's weight times (o - z) / p, for o = 1 and o = 0. It is 0 at a point that only pads the rule."""
    t, weight = point[0], point[1]
    return (weight * (1 - z) / (z + t * (1 - z)) if weight else 0.0), -weight / (1 - t)


@subkernel
def _integrate(
    rule: Floats, z: float, state: Bytes, on_path: np.uint8, products: Floats, sums: Floats
) -> None:
    """Add the first POINTS_AT_ONCE points of the rule."""
    a, b, c, d = _terms(rule[0], z), _terms(rule[1], z), _terms(rule[2], z), _terms(rule[3], z)
    for i in range(len(state)):
        p, q, r, s = products[0, i], products[1, i], products[2, i], products[3, i]
        passed, failed = p * a[0] + q * b[0] + r * c[0] + s * d[0], p * a[1] + q * b[1] + r * c[1] + s * d[1]
        sums[i] += passed if state[i] == on_path else failed


@subkernel
def _empty(
    values: Floats, queues: _Queues, feature: int, out: Floats, column: int, first: int, rows: int
) -> None:
    """Add all _QUEUED places of a feature's queue to each output."""
    at, by = queues.leaves[feature], queues.integrals[feature]
    for k in range(len(out)):
        a, b, c, d = values[at[0], k], values[at[1], k], values[at[2], k], values[at[3], k]
        e, f, g, h = values[at[4], k], values[at[5], k], values[at[6], k], values[at[7], k]
        sums = out[k, column, first:]
        for i in range(rows):
            half = (a * by[0, i] + b * by[1, i]) + (c * by[2, i] + d * by[3, i])
            sums[i] += half + ((e * by[4, i] + f * by[5, i]) + (g * by[6, i] + h * by[7, i]))
    for place in range(_QUEUED):
        fill(by[place], 0.0)
    queues.lengths[feature] = 0
