"""Trees as flat arrays, with the bins that their splits refer to."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from plboost.data.bins import MAX_BINS, Bins, CategoryBins, OrderedBins
from plboost.data.ordered import Threshold
from plboost.runtime.arrays import Array, Bools, Bytes, Floats, Ints

NO_FEATURE = -1
MAX_DEPTH = 16  # that training grows
MAX_IMPORTED_DEPTH = 4096
SET_BYTES = 32  # for bins that fit a byte


def set_bytes(bins: Sequence[Bins]) -> int:
    """How wide the category sets of an ensemble with these bins are."""
    return max([SET_BYTES, *(each.count // 8 + 1 for each in bins if isinstance(each, CategoryBins))])


class Nodes(NamedTuple):
    """The nodes of whole trees, one tree after another, each breadth first.

    The order is the structure: the k-th split of a tree has that tree's nodes 2k + 1 (left) and
    2k + 2 (right) as children.
    """

    feature: Ints  # NO_FEATURE at a leaf
    cut: Ints  # on an ordered feature, value bins above this go right
    missing_right: Bools
    gain: Floats  # 0 at a leaf
    value: Floats  # what a leaf adds to a raw output; 0 at a split. [node, output] if it adds to several.
    weight: Floats  # a leaf's training weight; 0 at a split
    right_sets: Bytes  # a row for each categorical split, in order: a bit for each bin that goes right

    @staticmethod
    def join(trees: Sequence["Nodes"]) -> "Nodes":
        return Nodes(*map(np.concatenate, zip(*trees, strict=True))) if trees else _NO_NODES


_NO_NODES = Nodes(
    np.empty(0, np.int64),
    np.empty(0, np.int64),
    np.empty(0, np.bool_),
    np.empty(0),
    np.empty(0),
    np.empty(0),
    np.empty((0, SET_BYTES), np.uint8),
)


@dataclass(frozen=True, eq=False)
class Ensemble:
    """The trees of one training run. Their sum is added to one output of the model, or to several from it on."""

    output: int
    bins: tuple[Bins, ...]  # one for each feature of the model
    sizes: Ints  # nodes in each tree
    nodes: Nodes

    def __reduce__(self) -> tuple[Any, ...]:
        return Ensemble, tuple(getattr(self, field.name) for field in fields(self))

    def __len__(self) -> int:
        return len(self.sizes)

    @property
    def outputs(self) -> range:
        return range(self.output, self.output + self.values.shape[1])

    @property
    def values(self) -> Floats:
        """[node, output]"""
        return self.nodes.value if self.nodes.value.ndim == 2 else self.nodes.value[:, None]

    @cached_property
    def bin_dtype(self) -> type[np.uint8] | type[np.uint32]:
        """Training makes bins that fit a byte. Imported trees may need more."""
        return np.uint8 if all(bins.count <= MAX_BINS for bins in self.bins) else np.uint32

    def of_output(self, output: int) -> "Ensemble":
        """The same trees, with one output's value in each leaf."""
        if self.nodes.value.ndim == 1:
            return self
        value = np.ascontiguousarray(self.values[:, output - self.output])
        return replace(self, output=output, nodes=self.nodes._replace(value=value))

    @cached_property
    def roots(self) -> Ints:
        return np.cumsum(self.sizes) - self.sizes

    @cached_property
    def tree_of(self) -> Ints:
        return np.repeat(np.arange(len(self)), self.sizes)

    @cached_property
    def is_split(self) -> Bools:
        return np.not_equal(self.nodes.feature, NO_FEATURE)

    @cached_property
    def used_features(self) -> list[int]:
        return np.flatnonzero(np.bincount(self.nodes.feature[self.is_split])).tolist()

    def splits_by_feature(self) -> dict[int, Ints]:
        splits = np.flatnonzero(self.is_split)
        features = self.nodes.feature[splits].astype(np.min_scalar_type(len(self.bins)))  # for a radix sort
        ends = np.bincount(features).cumsum()[self.used_features]
        return dict(
            zip(self.used_features, np.split(splits[features.argsort(kind="stable")], ends), strict=False)
        )

    @cached_property
    def is_categorical(self) -> Bools:
        """Whether each node splits on a set of categories."""
        by_feature = np.array([*(isinstance(bins, CategoryBins) for bins in self.bins), False])
        return by_feature[self.nodes.feature]

    @cached_property
    def left(self) -> Ints:
        """Each split's left child; its right child follows that. A leaf points to itself."""
        splits_before: Ints = np.cumsum(self.is_split) - self.is_split
        return np.where(self.is_split, 2 * splits_before + self.tree_of + 1, np.arange(len(self.is_split)))

    @cached_property
    def levels(self) -> list[Ints]:
        """The splits at each depth, from the roots down."""
        levels: list[Ints] = []
        reached = self.roots
        while len(splits := reached[self.is_split[reached]]) and len(levels) <= MAX_IMPORTED_DEPTH:
            levels.append(splits)
            reached = (self.left[splits, None] + (0, 1)).ravel()
        return levels

    @cached_property
    def depth(self) -> Ints:
        depth = np.zeros(len(self.is_split), np.int64)
        for level, splits in enumerate(self.levels):
            depth[self.left[splits]] = depth[self.left[splits] + 1] = level + 1
        return depth

    @property
    def tree_depths(self) -> Ints:
        return self.depth[self.roots + self.sizes - 1]

    @cached_property
    def cover(self) -> Floats:
        """The training weight that reached each node."""
        return self.sum_up(self.nodes.weight)

    def sum_up(self, at_leaves: Floats) -> Floats:
        """For each node, the sum over the leaves below it."""
        sums = at_leaves.copy()
        for splits in reversed(self.levels):
            sums[splits] = sums[self.left[splits]] + sums[self.left[splits] + 1]
        return sums

    @cached_property
    def set_of(self) -> Ints:
        """Each categorical split's row of `right_sets`, and -1 for any other node."""
        return np.where(self.is_categorical, np.cumsum(self.is_categorical) - 1, -1)

    def goes_right(self, splits: Array) -> Bools:
        """For each of these split nodes, whether each bin goes right: as many bins as a category set has."""
        table = np.arange(8 * self.nodes.right_sets.shape[1]) > self.nodes.cut[splits, None]
        by_set = self.is_categorical[splits]
        sets = self.nodes.right_sets[self.set_of[splits[by_set]]]
        table[by_set] = np.unpackbits(sets, axis=1, bitorder="little")
        table[:, 0] = self.nodes.missing_right[splits]
        return table

    def threshold(self, split: int) -> Threshold | None:
        """Values above this go right, in canonical units. None if only missing values go right."""
        bins, cut = self.bins[self.nodes.feature[split]], self.nodes.cut[split]
        assert isinstance(bins, OrderedBins)
        return bins.edges[cut - 1] if cut < bins.count else None

    def categories(self, split: int, *, right: bool) -> list[str]:
        """The known categories that a categorical split sends to one side."""
        bins = self.bins[self.nodes.feature[split]]
        assert isinstance(bins, CategoryBins)
        chosen = self.goes_right(np.array([split]))[0, list(bins.bins)] == right
        return [bins.categories[index] for index in np.flatnonzero(chosen)]

    def only(self, chosen: Bools) -> "Ensemble":
        """The trees that are marked in `chosen`."""
        kept = chosen[self.tree_of]
        sets = self.nodes.right_sets[kept[self.is_categorical]]
        nodes = Nodes._make([*(array[kept] for array in self.nodes[:-1]), sets])
        return replace(self, sizes=self.sizes[chosen], nodes=nodes)

    def first(self, n_trees: int) -> "Ensemble":
        return self if n_trees >= len(self) else self.only(np.arange(len(self)) < n_trees)

    def without_unused_edges(self) -> "Ensemble":
        """The same trees, keeping only the edges that they split at."""
        bins, cut = list(self.bins), self.nodes.cut.copy()
        splits = self.splits_by_feature()
        for feature, old in enumerate(self.bins):
            if isinstance(old, OrderedBins):
                own = splits.get(feature, _NO_NODES.cut)
                used, rank = np.unique(cut[own], return_inverse=True)
                cut[own] = rank + 1
                bins[feature] = OrderedBins(
                    tuple(old.edges[at - 1] for at in used.tolist() if at < old.count)
                )
        return replace(self, bins=tuple(bins), nodes=self.nodes._replace(cut=cut))

    def without_unused_names(self) -> "Ensemble":
        """The same trees. A model is made to be shared, so it names no category of a feature that they ignore."""
        used = set(self.used_features)
        bins = tuple(
            CategoryBins((), ()) if isinstance(each, CategoryBins) and feature not in used else each
            for feature, each in enumerate(self.bins)
        )
        sets = np.ascontiguousarray(self.nodes.right_sets[:, : set_bytes(bins)])
        return replace(self, bins=bins, nodes=self.nodes._replace(right_sets=sets))
