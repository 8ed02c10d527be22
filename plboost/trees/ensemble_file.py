"""An ensemble as the model file holds it. Kernels check no bounds, so reading checks all that they rely on."""

import sys
from itertools import pairwise
from typing import Any

import numpy as np

from plboost.data.bins import MAX_BINS, Bins, CategoryBins, OrderedBins
from plboost.data.schema import Feature
from plboost.runtime.arrays import Array
from plboost.trees.ensemble import MAX_IMPORTED_DEPTH, NO_FEATURE, Ensemble, Nodes, set_bytes
from plboost.trees.strict import fields, numbers, present, require, texts, typed


def ensemble_document(ensemble: Ensemble) -> dict[str, Any]:
    nodes, is_split = ensemble.nodes, ensemble.is_split
    return {
        "output": ensemble.output,
        "bins": [
            {"edges": list(bins.edges)}
            if isinstance(bins, OrderedBins)
            else {"categories": list(bins.categories), "bins": list(bins.bins)}
            for bins in ensemble.bins
        ],
        "sizes": ensemble.sizes,
        "feature": nodes.feature,
        "cut": nodes.cut[is_split],
        "missing_right": nodes.missing_right[is_split].astype(np.int8),
        "gain": nodes.gain[is_split],
        "right_sets": nodes.right_sets.tobytes().hex(" ", nodes.right_sets.shape[1]).split(),
        "value": nodes.value[~is_split].ravel(),
        "weight": nodes.weight[~is_split],
    } | present(width=len(ensemble.outputs) if len(ensemble.outputs) > 1 else None)


def _read_bins(document: Any, feature: Feature) -> Bins:
    if "edges" in typed(document, dict, "bins"):
        (edges,) = fields(document, "edges")
        numbers(typed(edges, list, "edges"), "edges", whole=False)
        require(all(abs(edge) <= sys.float_info.max for edge in edges), "an edge is out of range")
        require(all(low < high for low, high in pairwise(edges)), "edges must rise")
        return OrderedBins(tuple(edges))
    categories, bins = fields(document, "categories", "bins")
    names = texts(categories, "categories")
    of_names = numbers(bins, "bins", whole=True, length=len(names))
    require(
        feature.type == "category" and len(set(names)) == len(names), "categories are repeated or misplaced"
    )
    require(
        ((of_names >= 1) & (of_names <= max(MAX_BINS, len(names)))).all(), "a category's bin is out of range"
    )
    return CategoryBins(names, tuple(bins))


def read_ensemble(document: Any, features: tuple[Feature, ...], outputs: int) -> Ensemble:
    output, listed, sizes, feature, cut, missing_right, gain, right_sets, value, weight, width = fields(
        document,
        "output",
        "bins",
        "sizes",
        "feature",
        "cut",
        "missing_right",
        "gain",
        "right_sets",
        "value",
        "weight",
        width=1,
    )
    require(typed(width, int, "width") > 0, "an ensemble's width is out of range")
    require(0 <= typed(output, int, "output") <= outputs - width, "an ensemble's output is out of range")
    require(len(typed(listed, list, "bins")) == len(features), "each feature must have bins")
    bins = tuple(map(_read_bins, listed, features))
    feature, sizes = numbers(feature, "feature", whole=True), numbers(sizes, "sizes", whole=True)
    require(
        ((sizes > 0) & (sizes <= len(feature))).all() and sizes.sum() == len(feature), "tree sizes are wrong"
    )
    require(((feature >= NO_FEATURE) & (feature < len(features))).all(), "a split's feature is out of range")
    is_split = feature != NO_FEATURE

    def at(where: Array, values: Any, what: str, *, whole: bool, width: int = 1) -> Array:
        given = numbers(values, what, whole=whole, length=int(where.sum()) * width)
        spread = np.zeros((len(feature), width), given.dtype)
        spread[where] = given.reshape(-1, width)
        return spread if width > 1 else spread.ravel()

    sides = at(is_split, missing_right, "missing_right", whole=True)
    require(((sides == 0) | (sides == 1)).all(), "missing_right must be 0 or 1")
    sets = [bytes.fromhex(text) for text in typed(right_sets, list, "right_sets")]
    length = set_bytes(bins)
    require(all(len(bits) == length for bits in sets), "a category set has the wrong length")
    nodes = Nodes(
        feature,
        at(is_split, cut, "cut", whole=True),
        sides.astype(np.bool_),
        at(is_split, gain, "gain", whole=False),
        at(~is_split, value, "value", whole=False, width=width),
        at(~is_split, weight, "weight", whole=False),
        np.frombuffer(b"".join(sets), np.uint8).reshape(-1, length),
    )
    ensemble = Ensemble(output, bins, sizes, nodes)
    _check_trees(ensemble, features)
    return ensemble


def _check_trees(ensemble: Ensemble, features: tuple[Feature, ...]) -> None:
    nodes, is_split = ensemble.nodes, ensemble.is_split
    splits = np.flatnonzero(is_split)
    splits_in_tree = np.bincount(ensemble.tree_of[splits], minlength=len(ensemble))
    require((ensemble.sizes == 2 * splits_in_tree + 1).all(), "a tree's splits and leaves do not add up")
    require((ensemble.left[splits] > splits).all(), "a tree has a cycle")
    require(len(ensemble.levels) <= MAX_IMPORTED_DEPTH, "a tree is too deep")
    require((nodes.weight >= 0).all() and (ensemble.cover[ensemble.roots] > 0).all(), "a tree has no weight")
    require(len(nodes.right_sets) == ensemble.is_categorical.sum(), "category sets are missing or extra")

    fits = [
        feature.type not in ("empty", "nested")
        and isinstance(bins, CategoryBins) == (feature.type == "category")
        for feature, bins in zip(features, ensemble.bins, strict=True)
    ]
    require(np.array(fits)[nodes.feature[splits]].all(), "a split does not suit its feature's type")
    ordered = splits[~ensemble.is_categorical[splits]]
    counts = np.array([bins.count for bins in ensemble.bins])[nodes.feature[ordered]]
    cuts = nodes.cut[ordered]
    require(((cuts >= 1) & (cuts <= counts)).all(), "a cut is out of range")
    require(not nodes.cut[ensemble.is_categorical].any(), "a categorical split has a cut")
