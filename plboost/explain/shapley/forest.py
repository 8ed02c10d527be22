"""An ensemble as the kernels read it, and the space that they work in."""

from typing import NamedTuple

import numpy as np

from plboost.runtime.arrays import Bools, Bytes, Floats, Ints, aligned
from plboost.trees.ensemble import NO_FEATURE, Ensemble

POINTS_AT_ONCE = 4
_BLOCK_ROWS, _LEAST_BLOCK_ROWS = 256, 8
_PRODUCTS = 1 << 21  # a very deep tree takes fewer rows at a time


class Forest(NamedTuple):
    roots: Ints
    depths: Ints
    points: Ints  # of quadrature, for each tree
    rules: Floats  # [number of points, point] -> its place in (0, 1) and its weight; zeros after the last
    feature: Ints  # among the used features, or NO_FEATURE
    left: Ints
    cut: Ints
    missing_right: Bools
    set_of: Ints  # a split's row of `right_sets`, or -1
    right_sets: Bytes
    values: Floats  # [node, output]
    share: Floats  # of the parent's training weight

    @classmethod
    def of(cls, ensemble: Ensemble) -> "Forest":
        nodes, used = ensemble.nodes, ensemble.used_features
        points = (np.minimum(ensemble.tree_depths, len(used)) + 1) // 2
        arrays = cls(
            ensemble.roots,
            ensemble.tree_depths,
            points,
            _quadrature(points),
            np.where(ensemble.is_split, np.searchsorted(used, nodes.feature), NO_FEATURE),
            ensemble.left,
            nodes.cut,
            nodes.missing_right,
            ensemble.set_of,
            nodes.right_sets,
            ensemble.values,
            _shares(ensemble),
        )
        return cls._make(np.require(array, requirements=["C", "W"]) for array in arrays)  # one signature


def _shares(ensemble: Ensemble) -> Floats:
    """An imported tree may have a split that no weight reached. Its children take half each."""
    splits, shares = np.flatnonzero(ensemble.is_split), np.ones(len(ensemble.left))
    children, above = ensemble.left[splits, None] + (0, 1), ensemble.cover[splits, None]
    halves = np.full(children.shape, 0.5)
    shares[children] = np.divide(ensemble.cover[children], above, out=halves, where=above > 0)
    return shares


def mean_values(ensemble: Ensemble) -> Floats:
    """For each output, the sum of each tree's mean over its training rows."""
    reach = _shares(ensemble)
    for splits in ensemble.levels:
        reach[ensemble.left[splits, None] + (0, 1)] *= reach[splits, None]
    return np.einsum("n,nk->k", reach, ensemble.values)  # type: ignore[no-any-return]


def _quadrature(points: Ints) -> Floats:
    most = int(points.max(initial=1))
    rules = np.zeros((most + 1, most + -most % POINTS_AT_ONCE, 2))
    for count in set(points.tolist()) - {0}:
        places, weights = np.polynomial.legendre.leggauss(count)
        rules[count, :count] = np.stack([(places + 1) / 2, weights / 2], axis=1)
    return rules


def scratch(*shape: int) -> Floats:
    """Zeros, whose last axis is a block's rows. Padding keeps those rows out of one cache set."""
    space = aligned(np.float64, *shape[:-1], shape[-1] + 8)
    space.fill(0)
    return space


class Walk(NamedTuple):
    """What is known at each depth of the path from a root."""

    products: Floats  # [depth, side, point, row]
    states: Bytes  # [depth, row]
    path: Ints  # the node at each depth, and the side of its parent that it is on
    shares: Floats  # z for the feature that the node splits on, before that split

    @classmethod
    def through(cls, forest: Forest) -> "Walk":
        levels, points = int(forest.depths.max(initial=0)) + 1, forest.rules.shape[1]
        rows = min(max(_PRODUCTS // (levels * 2 * points), _LEAST_BLOCK_ROWS), _BLOCK_ROWS)
        return cls(
            scratch(levels, 2, points, rows),
            np.empty((levels, rows), np.uint8),
            np.empty((2, levels), np.int64),
            np.empty(levels),
        )
