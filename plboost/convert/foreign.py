"""Another library's trees in one neutral form, and the Booster that routes every row as they do."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from plboost.data.bins import Bins, CategoryBins, OrderedBins
from plboost.data.derived import NO_CATEGORY, Derived
from plboost.data.schema import Feature, FeatureType
from plboost.losses.links import Link
from plboost.runtime.arrays import Array, Bools, Floats, Ints
from plboost.trees.ensemble import MAX_IMPORTED_DEPTH, NO_FEATURE, Ensemble, Nodes, set_bytes
from plboost.trees.strict import require

_MOST_ANSWERS = 1 << 29  # categorical splits times categories


class ForeignTrees(NamedTuple):
    """The nodes of all trees. Each tree's lie together, the root first and the rest in any order."""

    sizes: Ints
    outputs: Ints  # the first that each tree adds to
    children: Ints  # [node, side], counted from the tree's root
    feature: Ints  # NO_FEATURE at a leaf
    threshold: Floats  # values up to this go left; NaN for a split on a list of category codes
    missing_right: Bools
    is_masked: Bools  # whether the split takes values in the model's `band` as missing
    gain: Floats
    value: Floats  # [node, output]
    weight: Floats
    listed: Ints  # [2, n]: a node, and a code in its list
    listed_go_right: bool


@dataclass
class ForeignModel:
    trees: ForeignTrees
    names: Sequence[str]
    types: list[FeatureType]  # "float", "category", or "empty" where the file does not say
    link: Link
    loss: dict[str, Any]
    starts: Floats
    #: For a feature's index, what its codes 0, 1, ... stand for.
    labels: dict[int, Sequence[Any]]
    #: Features of which one has labels, and why the file cannot tell them.
    doubts: list[tuple[list[int], str]]
    band: tuple[float, float]
    monotone: Sequence[int]
    interactions: Sequence[Sequence[int]]
    rows: int = 0


class _Column(NamedTuple):
    """A feature's splits in one ensemble, on the input that they come to read."""

    input: int
    splits: Ints
    bins: Bins
    right: Bools | None  # [split, bin], for categories


class Converter:
    """`labels` holds the text of each code, for the features that have labels."""

    def __init__(
        self, model: ForeignModel, features: Sequence[Feature], labels: Mapping[int, Sequence[str]]
    ) -> None:
        self._trees, self._band, self._labels = model.trees, model.band, labels
        self._features = features
        self._derived: dict[tuple[int, str], int] = {}
        nodes, codes = model.trees.listed
        order = np.argsort(nodes, kind="stable")
        self._codes, self._first_code = (
            codes[order],
            nodes[order].searchsorted(np.arange(len(model.trees.feature) + 1)),
        )

    def convert(self) -> tuple[tuple[Ensemble, ...], tuple[Derived, ...]]:
        order, tree_of = _breadth_first(self._trees)
        outputs, firsts = np.unique(self._trees.outputs[tree_of], return_index=True)
        groups = list(
            zip(outputs.tolist(), np.split(order, firsts[1:]), np.split(tree_of, firsts[1:]), strict=False)
        )
        columns = [self._columns(nodes) for _, nodes, _ in groups]
        derived = self._recipes()
        ensembles = (
            self._ensemble(output, nodes, np.unique(trees, return_counts=True)[1], own)
            for (output, nodes, trees), own in zip(groups, columns, strict=True)
        )
        return tuple(ensembles), derived

    def _recipes(self) -> tuple[Derived, ...]:
        taken, recipes = {feature.name for feature in self._features}, []
        for index, recipe in self._derived:
            source = self._features[index]
            name = f"{source.name} ({recipe})"
            while name in taken:
                name += "_"
            taken.add(name)
            made = Feature(name, source.type)
            sources = (source.name,)
            recipes.append(
                Derived(made, "masked", sources, band=self._band)
                if recipe == "masked"
                else Derived(made, "filled", sources)
            )
        return tuple(recipes)

    def _input(self, index: int, recipe: str) -> int:
        return self._derived.setdefault((index, recipe), len(self._features) + len(self._derived))

    def _columns(self, nodes: Ints) -> list[_Column]:
        splits = np.flatnonzero(self._trees.feature[nodes] != NO_FEATURE)
        features = self._trees.feature[nodes[splits]]
        require(
            (features >= 0).all() and (features < len(self._features)).all(),
            "a split's feature is out of range",
        )
        order = np.argsort(features, kind="stable")
        used, firsts = np.unique(features[order], return_index=True)
        columns = []
        for index, own in zip(used.tolist(), np.split(splits[order], firsts[1:]), strict=False):
            if self._features[index].type == "category":
                columns.append(self._categories(index, own, nodes[own]))
                continue
            thresholds, is_masked = self._trees.threshold[nodes[own]], self._trees.is_masked[nodes[own]]
            require(self._features[index].type == "float", "a split is on a feature that held no value")
            require((thresholds > -np.inf).all(), "a split does not suit its feature's type")
            for masked in np.unique(is_masked):
                edges = np.unique(thresholds[(is_masked == masked) & (thresholds < np.inf)])
                bins = OrderedBins(tuple(edges.tolist()))
                columns.append(
                    _Column(
                        self._input(index, "masked") if masked else index,
                        own[is_masked == masked],
                        bins,
                        None,
                    )
                )
        return columns

    def _categories(self, index: int, splits: Ints, nodes: Ints) -> _Column:
        """Codes that no split tells apart share a bin."""
        trees, labels = self._trees, self._labels.get(index)
        counts = self._first_code[nodes + 1] - self._first_code[nodes]
        owner = np.repeat(np.arange(len(nodes)), counts)
        listed = self._codes[
            np.arange(len(owner)) + (self._first_code[nodes] - np.cumsum(counts) + counts)[owner]
        ]
        thresholds, missing_right, is_masked = (
            trees.threshold[nodes],
            trees.missing_right[nodes],
            trees.is_masked[nodes],
        )
        name, (low, high) = self._features[index].name, self._band
        if labels is None:
            require(np.isnan(thresholds).all(), f"{name!r} is split both as a number and as a category")
            masked_code = [round(low)] if is_masked.any() and low <= round(low) <= high else []
            codes = np.union1d(listed, np.array(masked_code, np.int64))
        else:
            require((listed < len(labels)).all(), f"{name!r} has more codes than its {len(labels)} labels")
            codes = np.arange(len(labels))
        require(len(codes) * len(nodes) <= _MOST_ANSWERS, _TOO_MANY)
        right = np.where(
            np.isnan(thresholds[:, None]), not trees.listed_go_right, codes > thresholds[:, None]
        )
        right[owner, codes.searchsorted(listed)] = trees.listed_go_right
        right[np.ix_(is_masked, (low <= codes) & (codes <= high))] = missing_right[is_masked, None]
        names = list(map(str, codes.tolist()) if labels is None else labels)
        # An unknown label is missing. An unknown code is one that no list holds, which need not go the same way.
        if labels is None and (missing_right == trees.listed_go_right).any():
            right, index = np.column_stack([right, missing_right]), self._input(index, "filled")
            names, missing_right = [*names, NO_CATEGORY], np.full(len(nodes), not trees.listed_go_right)
        bin_of: dict[bytes, int] = {}
        answers = np.packbits(right.T, axis=1)
        bins = [bin_of.setdefault(each.tobytes(), len(bin_of) + 1) for each in answers]
        by_bin = np.column_stack([missing_right, right[:, np.unique(bins, return_index=True)[1]]])
        return _Column(index, splits, CategoryBins(tuple(names), tuple(bins)), by_bin)

    def _ensemble(self, output: int, order: Ints, sizes: Ints, columns: list[_Column]) -> Ensemble:
        trees = self._trees
        bins: list[Bins] = [OrderedBins(())] * (len(self._features) + len(self._derived))
        feature, cut = np.full(len(order), NO_FEATURE), np.zeros(len(order), np.int64)
        missing_right, by_set = np.zeros(len(order), np.bool_), np.zeros(len(order), np.bool_)
        for column in columns:
            bins[column.input], feature[column.splits], nodes = (
                column.bins,
                column.input,
                order[column.splits],
            )
            if isinstance(column.bins, OrderedBins):
                cut[column.splits] = np.searchsorted(column.bins.edges, trees.threshold[nodes]) + 1
            missing_right[column.splits] = (
                trees.missing_right[nodes] if column.right is None else column.right[:, 0]
            )
            by_set[column.splits] = column.right is not None
        require(8 * set_bytes(bins) * int(by_set.sum()) <= 4 * _MOST_ANSWERS, _TOO_MANY)
        sets, set_of = np.zeros((by_set.sum(), set_bytes(bins)), np.uint8), np.cumsum(by_set) - 1
        for column in columns:
            if column.right is not None:
                bits = np.packbits(column.right, axis=1, bitorder="little")
                sets[set_of[column.splits], : bits.shape[1]] = bits
        is_split = feature != NO_FEATURE
        value = np.where(is_split[:, None], 0.0, trees.value[order])
        gain, weight = (
            np.where(is_split, trees.gain[order], 0.0),
            np.where(is_split, 0.0, trees.weight[order]),
        )
        # A tree that recorded no weight, such as a lone leaf, counts its leaves alike.
        weight[~is_split & (np.add.reduceat(weight, np.cumsum(sizes) - sizes) == 0).repeat(sizes)] = 1.0
        made = Nodes(
            feature,
            cut,
            missing_right,
            np.nan_to_num(gain),
            value if value.shape[1] > 1 else value[:, 0],
            weight,
            sets,
        )
        return Ensemble(output, tuple(bins), sizes, made)


_TOO_MANY = f"its categorical splits times their categories pass the limit of {_MOST_ANSWERS:,}"


def _breadth_first(trees: ForeignTrees) -> tuple[Ints, Ints]:
    """The nodes that a row can reach, by output, by tree and then breadth first; and the tree of each."""
    roots, tree_of = np.cumsum(trees.sizes) - trees.sizes, np.repeat(np.arange(len(trees.sizes)), trees.sizes)
    is_split = trees.feature != NO_FEATURE
    within = trees.children[is_split]
    require((trees.sizes > 0).all(), "a tree has no node")
    require(((within > 0) & (within < trees.sizes[tree_of[is_split], None])).all(), "a child is out of range")
    children = trees.children + roots[tree_of, None]
    require((np.bincount(children[is_split].ravel()) <= 1).all(), "a tree has a cycle or a shared node")
    levels: list[Array] = [roots]
    while len(splits := levels[-1][is_split[levels[-1]]]):
        require(
            len(levels) <= MAX_IMPORTED_DEPTH, f"a tree is deeper than the limit of {MAX_IMPORTED_DEPTH:,}"
        )
        levels.append(children[splits].ravel())
    reached = np.concatenate(levels)
    reached = reached[np.lexsort([tree_of[reached], trees.outputs[tree_of[reached]]])]
    return reached, tree_of[reached]
