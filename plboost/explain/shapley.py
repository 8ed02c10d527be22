"""Exact path-dependent TreeSHAP for a block of rows at once.

Let z be the share of training weight that passes a path's splits on one feature, and o be 1 if the row passes
them too, else 0. With p(t) = z + t(o - z), a leaf of value v gives feature i the Shapley value

    v · ∫ (o_i - z_i) / p_i(t) · Π_j p_j(t) dt,  t from 0 to 1.

The integrand is a polynomial of degree below the path's length, so a few Gauss-Legendre points give it exactly.
One walk of the tree carries the product down and sums it up, at each point. A split on a feature already on the
path replaces that feature's terms. So a row costs leaves × depth / 2 steps, with no table and no branch by row.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from plboost.runtime.arrays import Bools, Bytes, Floats, Ints, aligned
from plboost.runtime.kernels import kernel, subkernel
from plboost.scoring.program import used_features
from plboost.trees.ensemble import MAX_DEPTH, NO_FEATURE, Ensemble

_BLOCK_ROWS = 256
_MAX_POINTS = MAX_DEPTH // 2
# A row's state at a split. It has strayed if an earlier split on the same feature sent it off this path.
_STRAYED, _LEFT, _RIGHT = 0, 1, 2


class Forest(NamedTuple):
    """An ensemble as the kernel reads it."""

    roots: Ints
    points: Ints  # of quadrature, for each tree
    feature: Ints  # among the used features, or NO_FEATURE
    left: Ints
    cut: Ints
    missing_right: Bools
    set_of: Ints  # a split's row of `right_sets`, or -1
    right_sets: Bytes
    value: Floats
    cover: Floats


def forest_of(ensemble: Ensemble) -> Forest:
    nodes, used = ensemble.nodes, used_features(ensemble)
    forest = Forest(
        ensemble.roots,
        (np.minimum(ensemble.tree_depths, len(used)) + 1) // 2,
        np.where(ensemble.is_split, np.searchsorted(used, nodes.feature), NO_FEATURE),
        ensemble.left,
        nodes.cut,
        nodes.missing_right,
        ensemble.set_of,
        nodes.right_sets,
        nodes.value,
        ensemble.cover,
    )
    return Forest._make(np.require(array, requirements=["C", "W"]) for array in forest)  # one signature


@cache
def _quadrature() -> Floats:
    """[number of points, point] -> its place in (0, 1) and its weight."""
    rules = np.zeros((_MAX_POINTS + 1, _MAX_POINTS, 2))
    for count in range(1, _MAX_POINTS + 1):
        places, weights = np.polynomial.legendre.leggauss(count)
        rules[count, :count] = np.stack([(places + 1) / 2, weights / 2], axis=1)
    return rules


def add_contributions(forest: Forest, bins: Bytes, first: int, end: int, columns: Ints, out: Floats) -> None:
    """For rows first:end, add the contributions of the feature in `bins[i]` to `out[columns[i]]`."""
    levels, block = MAX_DEPTH + 1, _BLOCK_ROWS + 8  # the padding keeps rows of scratch out of one cache set
    _explain(
        forest,
        _quadrature(),
        bins,
        first,
        end,
        columns,
        out,
        aligned(np.float64, len(columns), block),
        aligned(np.float64, levels, 2, _MAX_POINTS, block),
        np.empty((levels, _BLOCK_ROWS), np.uint8),
        np.empty((2, levels), np.int64),
        np.empty(levels),
    )


@kernel
def _explain(
    forest: Forest,
    rules: Floats,
    bins: Bytes,
    first: int,
    end: int,
    columns: Ints,
    out: Floats,
    sums: Floats,
    products: Floats,
    states: Bytes,
    path: Ints,
    shares: Floats,
) -> None:
    """`products[depth, side, point]` holds a node's product on the way down, and its leaves' sum on the way up.

    `shares[depth]` is z for the feature that the node at that depth splits on, before that split.
    """
    nodes, sides = path[0], path[1]
    for start in range(first, end, _BLOCK_ROWS):
        rows = min(_BLOCK_ROWS, end - start)
        for feature in range(len(columns)):
            _fill(sums[feature, :rows], 0.0)
        for tree in range(len(forest.roots)):
            rule = rules[forest.points[tree], : forest.points[tree]]
            for point in range(len(rule)):
                _fill(products[0, 0, point, :rows], 1.0)
            depth, descending = 0 if len(rule) else -1, True
            nodes[0], sides[0] = forest.roots[tree], 0
            while depth >= 0:
                node, state = nodes[depth], states[depth, :rows]
                feature, left = forest.feature[node], forest.left[node]
                ends_left, ends_right = (
                    forest.feature[left] == NO_FEATURE,
                    forest.feature[left + 1] == NO_FEATURE,
                )
                if descending:
                    _route(forest, node, bins[feature, start:], state)
                    shares[depth] = _follow_path(forest, path, depth, shares, states, state)
                to_left = forest.cover[left] / forest.cover[node]
                to_right = forest.cover[left + 1] / forest.cover[node]
                left_value = forest.value[left] if ends_left else 1.0
                right_value = forest.value[left + 1] if ends_right else 1.0
                for point in range(len(rule)):
                    own, below = products[depth, sides[depth], point], products[depth + 1]
                    a = _edge(shares[depth], to_left, left_value, rule[point, 0], rule[point, 1])
                    b = _edge(shares[depth], to_right, right_value, rule[point, 0], rule[point, 1])
                    if ends_left and ends_right:
                        _finish(state, a, b, own, sums[feature])
                    elif descending:
                        _descend(state, a, b, own, below[0, point], below[1, point])
                    else:
                        _ascend(state, a, b, own, below[0, point], below[1, point], sums[feature])

                if descending and not (ends_left and ends_right):
                    depth += 1
                    nodes[depth], sides[depth] = left + ends_left, ends_left
                elif depth and sides[depth] == 0 and forest.feature[node + 1] != NO_FEATURE:
                    nodes[depth], sides[depth], descending = node + 1, 1, True
                else:
                    depth, descending = depth - 1, False
        for feature in range(len(columns)):
            total, added = out[columns[feature], start:], sums[feature]
            for i in range(rows):
                total[i] += added[i]


@subkernel
def _fill(values: Floats, value: float) -> None:
    for i in range(len(values)):
        values[i] = value


@subkernel
def _route(forest: Forest, node: int, bins: Bytes, state: Bytes) -> None:
    left, right = np.uint8(_LEFT), np.uint8(_RIGHT)
    missing, cut = right if forest.missing_right[node] else left, np.uint8(forest.cut[node])
    if forest.set_of[node] < 0:
        for i in range(len(state)):
            state[i] = right if bins[i] > cut else left
    else:
        bits = forest.right_sets[forest.set_of[node]]
        for i in range(len(state)):
            state[i] = left + ((bits[np.uint8(bins[i] >> 3)] >> (bins[i] & 7)) & 1)
    for i in range(len(state)):
        state[i] = missing if bins[i] == 0 else state[i]


@subkernel
def _follow_path(
    forest: Forest, path: Ints, depth: int, shares: Floats, states: Bytes, state: Bytes
) -> float:
    """Mark the rows that strayed at the last split on this node's feature, and return z so far."""
    nodes, sides = path[0], path[1]
    for above in range(depth - 1, -1, -1):
        if forest.feature[nodes[above]] == forest.feature[nodes[depth]]:
            earlier, on_path = states[above], np.uint8(_LEFT + sides[above + 1])
            for i in range(len(state)):
                state[i] = state[i] if earlier[i] == on_path else np.uint8(_STRAYED)
            return shares[above] * forest.cover[nodes[above + 1]] / forest.cover[nodes[above]]  # type: ignore[no-any-return]
    return 1.0


class _Edge(NamedTuple):
    """What the step to a child multiplies the product by, and the feature's credit for each unit summed below."""

    strayed: float
    taken: float
    not_taken: float
    credit_taken: float
    credit_not_taken: float


@subkernel
def _edge(before: float, share: float, value: float, t: float, weight: float) -> _Edge:
    after = before * share
    over_old, new = 1 / (before + t * (1 - before)), after + t * (1 - after)
    return _Edge(
        value * share,
        value * new * over_old,
        value * after * (1 - t) * over_old,
        # Differences of (o - z) / p, arranged so that nothing cancels.
        weight * before * (1 - share) * over_old / new,
        -weight * over_old / (1 - t),
    )


@subkernel
def _pick(state: np.uint8, strayed: float, left: float, right: float) -> float:
    chosen = left if state == np.uint8(_LEFT) else right
    return strayed if state == np.uint8(_STRAYED) else chosen


@subkernel
def _descend(state: Bytes, a: _Edge, b: _Edge, own: Floats, left: Floats, right: Floats) -> None:
    for i in range(len(state)):
        product, went = own[i], state[i]
        left[i] = product * _pick(went, a.strayed, a.taken, a.not_taken)
        right[i] = product * _pick(went, b.strayed, b.not_taken, b.taken)


@subkernel
def _ascend(state: Bytes, a: _Edge, b: _Edge, own: Floats, left: Floats, right: Floats, sums: Floats) -> None:
    for i in range(len(state)):
        from_left, from_right, went = left[i], right[i], state[i]
        own[i] = from_left + from_right
        credit = from_left * _pick(went, 0.0, a.credit_taken, a.credit_not_taken)
        sums[i] += credit + from_right * _pick(went, 0.0, b.credit_not_taken, b.credit_taken)


@subkernel
def _finish(state: Bytes, a: _Edge, b: _Edge, own: Floats, sums: Floats) -> None:
    """Both ways in one pass, at a split whose children are leaves."""
    strayed, left, right = a.strayed + b.strayed, a.taken + b.not_taken, a.not_taken + b.taken
    credit_left = a.taken * a.credit_taken + b.not_taken * b.credit_not_taken
    credit_right = a.not_taken * a.credit_not_taken + b.taken * b.credit_taken
    for i in range(len(state)):
        product, went = own[i], state[i]
        own[i] = product * _pick(went, strayed, left, right)
        sums[i] += product * _pick(went, 0.0, credit_left, credit_right)
