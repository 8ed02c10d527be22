"""Turning fitted trees into the flat form that a model stores."""

from collections.abc import Sequence

import numpy as np

from plboost.data.bins import CategoryBins
from plboost.data.choose_bins import Binned
from plboost.training.growth.nodes import NODE, FittedTree
from plboost.trees.ensemble import NO_FEATURE, Ensemble, Nodes

_NODES_AT_A_TIME = 4096  # one tree at a time would be mostly NumPy's overhead


class TreeCollector:
    def __init__(self, inputs: Sequence[Binned]) -> None:
        self._bins = tuple(each.bins for each in inputs)
        self._feature_of = np.array([*(at for at, each in enumerate(inputs) if each.is_usable), NO_FEATURE])
        self._has_sets = np.array([*(isinstance(bins, CategoryBins) for bins in self._bins), False])
        self._sizes: list[int] = []
        self._flat: list[Nodes] = []
        self._pending: list[FittedTree] = []
        self._pending_nodes = 0

    def append(self, fitted: FittedTree) -> None:
        self._sizes.append(len(fitted.weight))
        self._pending.append(fitted)
        self._pending_nodes += len(fitted.weight)
        if self._pending_nodes >= _NODES_AT_A_TIME:
            self._flatten()

    def ensemble(self, output: int, n_trees: int) -> Ensemble:
        """The first trees, with only the edges that they split at, and no names of an unused feature."""
        if self._pending:
            self._flatten()
        whole = Ensemble(output, self._bins, np.array(self._sizes, np.int64), Nodes.join(self._flat))
        return whole.first(n_trees).without_unused_edges().without_unused_names()

    def _flatten(self) -> None:
        trees, values, weights = zip(*self._pending, strict=True)
        nodes = np.frombuffer(b"".join(tree.nodes.tobytes() for tree in trees), NODE)
        is_split = nodes["left"] != np.concatenate([np.arange(len(tree.nodes)) for tree in trees])
        goes_right = np.concatenate([tree.goes_right for tree in trees])
        feature = self._feature_of[np.where(is_split, nodes["feature"], -1)]
        value = np.concatenate(values, axis=1)
        flat = Nodes(
            feature=feature,
            cut=nodes["cut"] * (is_split & ~self._has_sets[feature]),
            missing_right=is_split & (nodes["missing_right"] != 0),
            gain=np.where(is_split, np.fmin(nodes["gain"], np.finfo(float).max), 0.0),
            value=value[0] if len(value) == 1 else np.ascontiguousarray(value.T),
            weight=np.concatenate(weights),
            right_sets=np.packbits(goes_right[self._has_sets[feature]], axis=1, bitorder="little"),
        )
        self._flat.append(flat)
        self._pending, self._pending_nodes = [], 0
