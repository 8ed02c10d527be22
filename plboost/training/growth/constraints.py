"""Monotone and interaction constraints."""

from collections.abc import Sequence

import numpy as np

from plboost.data.choose_bins import Binned
from plboost.runtime.arrays import Array, Bools, Floats
from plboost.runtime.kernels import kernel
from plboost.training.growth.nodes import GrownTree
from plboost.training.growth.splits import FEATURE
from plboost.training.options import Settings


def describe_features(usable: Sequence[Binned], settings: Settings, rows: int) -> Array:
    """A FEATURE record for each."""
    described = []
    for feature, bins, _, is_ordered, _ in usable:
        # Where all categories are small, none counts as rare, or the feature could not be learnt.
        rare_below = min(settings.category_min_rows, int(rows * settings.subsample / (bins.count + 1)))
        described.append((bins.count + 1, not is_ordered, settings.monotone.get(feature.name, 0), rare_below))
    return np.array(described, FEATURE)


def interaction_groups(
    origins: Sequence[Sequence[str]], interactions: Sequence[Sequence[str]] | None
) -> Bools:
    """[group, feature], from the user's columns that each comes from. One in no group is a group of its own."""
    if interactions is None:
        return np.ones((1, len(origins)), np.bool_)
    groups = list(map(set, interactions))
    groups += [{name} for name in sorted(set().union(*origins).difference(*groups))]
    return np.array([list(map(group.issuperset, origins)) for group in groups], np.bool_).reshape(
        len(groups), len(origins)
    )


def make_monotone(tree: GrownTree, features: Array, values: Floats, weight: Floats) -> None:
    """Clamp leaf values so that every constrained split holds exactly.

    The scan only rejects splits whose mean gradients go the wrong way. Sign gradients say nothing of the
    size of a median, so bounds must come from the leaves: at each constrained split, from the root down,
    both sides are held to the midpoint of their weighted means.
    """
    _clamp(tree.nodes, features, values, weight.copy(), np.empty((3, len(values))))


@kernel
def _clamp(nodes: Array, features: Array, values: Floats, weight: Floats, scratch: Floats) -> None:
    mean, lowest, highest = scratch[0], scratch[1], scratch[2]
    for index in range(len(nodes) - 1, -1, -1):
        mean[index], left = values[index], nodes[index].left
        if left != index:
            weight[index] = weight[left] + weight[left + 1]
            mean[index] = mean[left] + (mean[left + 1] - mean[left]) * (weight[left + 1] / weight[index])
    lowest[0], highest[0] = -np.inf, np.inf
    for index in range(len(nodes)):
        node, low, high = nodes[index], lowest[index], highest[index]
        left = node.left
        if left == index:
            values[index] = min(max(values[index], low), high)
            continue
        lowest[left] = lowest[left + 1] = low
        highest[left] = highest[left + 1] = high
        feature = features[node.feature]
        if feature.direction and node.cut < feature.n_bins - 1:  # a split on missingness alone has no order
            lesser = np.int64(feature.direction < 0)
            middle = min(max(mean[left] / 2 + mean[left + 1] / 2, low), high)
            highest[left + lesser] = lowest[left + 1 - lesser] = middle
