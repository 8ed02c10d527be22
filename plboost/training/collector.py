"""Turning fitted trees into the flat form that a model stores."""

import numpy as np

from plboost.data.choose_bins import Binning
from plboost.training.growth.nodes import NODE, FittedTree
from plboost.trees.ensemble import NO_FEATURE, Ensemble, Nodes

_NODES_AT_A_TIME = 4096  # one tree at a time would be mostly NumPy's overhead


class TreeCollector:
    def __init__(self, binning: Binning) -> None:
        self._binning, self._feature_of = binning, np.array([*binning.usable, NO_FEATURE])
        self._sizes: list[int] = []
        self._flat: list[Nodes] = []
        self._pending: list[FittedTree] = []
        self._pending_nodes = 0

    def append(self, fitted: FittedTree) -> None:
        self._sizes.append(len(fitted.values))
        self._pending.append(fitted)
        self._pending_nodes += len(fitted.values)
        if self._pending_nodes >= _NODES_AT_A_TIME:
            self._flatten()

    def ensemble(self, output: int) -> Ensemble:
        if self._pending:
            self._flatten()
        return Ensemble(output, self._binning.bins, np.array(self._sizes, np.int64), Nodes.join(self._flat))

    def _flatten(self) -> None:
        trees, values, weights = zip(*self._pending, strict=True)
        nodes = np.frombuffer(b"".join(tree.nodes.tobytes() for tree in trees), NODE)
        is_split = nodes["left"] != np.concatenate([np.arange(len(tree.nodes)) for tree in trees])
        goes_right = np.concatenate([tree.goes_right for tree in trees])
        flat = Nodes(
            feature=self._feature_of[np.where(is_split, nodes["feature"], -1)],
            cut=nodes["cut"] * is_split,
            missing_right=is_split & (nodes["missing_right"] != 0),
            gain=np.where(is_split, np.fmin(nodes["gain"], np.finfo(float).max), 0.0),
            value=np.concatenate(values),
            weight=np.concatenate(weights),
            right_sets=np.packbits(
                goes_right[is_split & (nodes["n_categories"] != 0)], axis=1, bitorder="little"
            ),
        )
        self._flat.append(flat)
        self._pending, self._pending_nodes = [], 0
