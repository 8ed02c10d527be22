"""Reading LightGBM's text format."""

import json
import math
import re
from typing import Any

import numpy as np
import polars as pl

from plboost.convert.foreign import ForeignModel, ForeignTrees
from plboost.convert.lightgbm_labels import pandas_labels
from plboost.data.schema import FeatureType
from plboost.losses.catalogue import CUSTOM
from plboost.losses.links import IDENTITY, LOG, LOGIT, SOFTMAX, Link
from plboost.losses.outputs import MAX_CLASSES
from plboost.runtime.arrays import Array, Floats, Ints
from plboost.trees.ensemble import NO_FEATURE
from plboost.trees.strict import Unsupported, require, typed

_ZERO = float(np.float32(1e-35))  # it reads anything this near to 0 as 0
_BY_CATEGORY, _DEFAULT_LEFT = 1, 2  # bits of a decision_type. The next two say what is missing:
_NOTHING, _ZEROS, _NAN = range(3)

#: For each objective, its link and the loss that trains it further, if there is one.
_OBJECTIVES: dict[str, tuple[Link, str | None]] = {
    "regression": (IDENTITY, "squared_error"),
    "regression_l1": (IDENTITY, "absolute_error"),
    "huber": (IDENTITY, "huber"),
    "quantile": (IDENTITY, "quantile"),
    "fair": (IDENTITY, None),
    "mape": (IDENTITY, None),
    "custom": (IDENTITY, None),
    "poisson": (LOG, "poisson"),
    "gamma": (LOG, "gamma"),
    "tweedie": (LOG, "tweedie"),
    "binary": (LOGIT, "log_loss"),
    "cross_entropy": (LOGIT, "log_loss"),
    "multiclass": (SOFTMAX, "softmax"),
    "lambdarank": (IDENTITY, "ranking"),
    "rank_xendcg": (IDENTITY, "ranking"),
}
#: A loss's parameter, and LightGBM's name for it.
_LOSS_PARAMETERS = {
    "huber": ("delta", "alpha"),
    "quantile": ("alpha", "alpha"),
    "tweedie": ("power", "tweedie_variance_power"),
}


def read_lightgbm(content: bytes) -> ForeignModel:
    body, end, tail = content.decode().replace("\r\n", "\n").partition("\nend of trees\n")
    require(body.startswith("tree\n"), "it does not start as the text that `save_model` writes")
    require(end, "it is cut short")
    head, *blocks = body.split("\nTree=")
    header = _pairs(head)
    parameters = dict(re.findall(r"^\[(\w+): (.*)\]$", tail, re.MULTILINE))
    # Labels come last, so without them a file that was cut would pass for one trained on codes.
    labels = re.search(r"^pandas_categorical:(.*)\s*\Z", tail, re.MULTILINE)
    require(labels or tail.rstrip().endswith("\nend of parameters"), "it is cut short")

    names, ranges = header["feature_names"].split(" "), header["feature_infos"].split(" ")
    require(len(names) == len(ranges) == int(header["max_feature_idx"]) + 1, "its features do not add up")
    width = int(header["num_tree_per_iteration"])
    require(
        len(blocks) == len(header.get("tree_sizes", "").split()) or "tree_sizes" not in header,
        "a tree is missing",
    )
    link, loss, scale = _objective(header.get("objective", "custom"), parameters, width)
    require(len(blocks) % width == 0, "a tree is missing")
    if "average_output" in header:
        scale /= max(len(blocks) // width, 1)
    trees = _trees(list(map(_pairs, blocks)), width, scale)
    types: list[FeatureType] = [
        "empty" if text == "none" else "float" if text.startswith("[") else "category" for text in ranges
    ]
    for index in np.unique(trees.feature[trees.feature != NO_FEATURE]).tolist():
        if types[index] == "empty":  # an earlier run of a continued model may have split on it
            types[index] = "category" if np.isnan(trees.threshold[trees.feature == index]).any() else "float"
    return ForeignModel(
        trees,
        names,
        types,
        link,
        loss,
        np.zeros(width),
        *pandas_labels(
            (labels and json.loads(labels[1])) or [], names, ranges, parameters.get("categorical_feature", "")
        ),
        (-_ZERO, _ZERO),
        list(map(int, header.get("monotone_constraints", "").split())),
        typed(
            json.loads(f"[{parameters.get('interaction_constraints', '')}]"), list, "interaction_constraints"
        ),
        int(np.bincount(np.repeat(np.arange(len(blocks)), trees.sizes), trees.weight).max(initial=0)),
    )


def _pairs(block: str) -> dict[str, str]:
    return {key: value for key, _, value in (line.partition("=") for line in block.split("\n"))}


def _objective(line: str, parameters: dict[str, str], width: int) -> tuple[Link, dict[str, Any], float]:
    """The link, the loss, and what to multiply the leaves by."""
    name, *settings = line.split()
    if name not in _OBJECTIVES or "sqrt" in settings:
        raise Unsupported(f"the objective {name!r}" + " with reg_sqrt" * ("sqrt" in settings))
    link, loss = _OBJECTIVES[name]
    if width > MAX_CLASSES or (width > 1 and name == "custom"):
        raise Unsupported(f"{width:,} outputs of the objective {name!r}")
    require(width > 1 if link == SOFTMAX else width == 1, "its number of outputs does not suit its objective")
    scale = float(dict(setting.split(":") for setting in settings).get("sigmoid", 1))
    ours, theirs = _LOSS_PARAMETERS.get(name, (None, None))
    if loss is None or (theirs and theirs not in parameters):
        return link, {"name": CUSTOM, "class": name}, scale
    return link, {"name": loss} | ({ours: float(parameters[theirs])} if ours and theirs else {}), scale


def _numbers(trees: list[dict[str, str]], key: str, lengths: Array, dtype: type[pl.DataType]) -> Array:
    """One line of every tree, end to end. Where there is nothing to list, LightGBM may still write a zero."""
    lines = pl.Series(
        [tree[key] for tree, length in zip(trees, lengths.tolist(), strict=True) if length], dtype=pl.String
    )
    words = lines.str.strip_chars().str.split(" ")
    require(np.array_equal(words.list.len(), lengths[lengths != 0]), f"a tree's {key} has the wrong length")
    numbers = words.explode().cast(dtype, strict=False)
    require(not numbers.has_nulls(), f"a tree's {key} must be numbers")
    return numbers.to_numpy()


def _trees(trees: list[dict[str, str]], width: int, scale: float) -> ForeignTrees:
    """Each tree's splits, and then its leaves."""
    if any(tree.get("is_linear", "0") != "0" for tree in trees):
        raise Unsupported("linear leaves (linear_tree)")
    leaves = np.array([int(tree["num_leaves"]) for tree in trees], np.int64)
    require((leaves > 0).all(), "a tree has no leaf")
    values, splits = _numbers(trees, "leaf_value", leaves, pl.Float64), leaves - 1
    is_split = np.tile([True, False], len(trees)).repeat(np.column_stack([splits, leaves]).ravel())

    def of_splits(key: str, dtype: type[pl.DataType] = pl.Int64) -> Array:
        return _numbers(trees, key, splits, dtype)

    def spread(given: Array, where: Array, otherwise: Any = 0) -> Array:
        every = np.full((len(where), *given.shape[1:]), otherwise, given.dtype)
        every[where] = given
        return every

    feature, kind, threshold = (
        of_splits("split_feature"),
        of_splits("decision_type"),
        of_splits("threshold", pl.Float64),
    )
    by_category, missing = kind & _BY_CATEGORY != 0, kind >> 2
    require((feature >= 0).all(), "a split's feature is out of range")
    require(((missing >= _NOTHING) & (missing <= _NAN)).all(), "a decision_type is unknown")
    require(not np.isnan(threshold).any(), "a threshold is not a number")
    tree_of = np.repeat(np.arange(len(trees)), splits)
    children = np.column_stack([of_splits("left_child"), of_splits("right_child")])
    require((children < splits[tree_of, None]).all(), "a child is out of range")
    children = np.where(children < 0, ~children + splits[tree_of, None], children)
    missing_right = by_category | np.where(missing == _NOTHING, threshold < 0, kind & _DEFAULT_LEFT == 0)
    edge = np.where(
        threshold < 0, np.minimum(threshold, math.nextafter(-_ZERO, -1)), np.maximum(threshold, _ZERO)
    )
    owners, codes = _listed_codes(trees, tree_of[by_category], threshold[by_category])
    is_grown = (splits > 0).repeat(splits + leaves)
    return ForeignTrees(
        splits + leaves,
        np.arange(len(trees)) % width,
        spread(children, is_split),
        spread(feature, is_split, NO_FEATURE),
        spread(np.where(by_category, np.nan, edge), is_split),
        spread(missing_right, is_split),
        spread(~by_category & (missing == _ZEROS), is_split),
        spread(of_splits("split_gain", pl.Float64), is_split),
        spread(values * scale, ~is_split)[:, None],
        spread(_numbers(trees, "leaf_count", leaves * (splits > 0), pl.Float64), ~is_split & is_grown),
        np.stack([np.flatnonzero(is_split)[by_category][owners], codes]),
        listed_go_right=False,
    )


def _listed_codes(trees: list[dict[str, str]], tree_of: Ints, which: Floats) -> tuple[Ints, Ints]:
    """Each categorical split's `which`-th bit set of its tree, as positions among those splits and codes."""
    counts = np.array([int(tree["num_cat"]) for tree in trees], np.int64)
    require(
        np.array_equal(counts, np.bincount(tree_of, minlength=len(trees))),
        "category sets are missing or extra",
    )
    bounds = _numbers(trees, "cat_boundaries", counts + (counts > 0), pl.Int64)
    is_last = np.zeros(len(bounds), np.bool_)
    is_last[np.cumsum(counts[counts > 0] + 1) - 1] = True
    lengths = np.diff(bounds, append=0)[~is_last]
    require((lengths >= 0).all() and not bounds[np.roll(is_last, 1)].any(), "cat_boundaries must rise from 0")
    totals = np.zeros(len(trees), np.int64)
    totals[counts > 0] = bounds[is_last]
    words = _numbers(trees, "cat_threshold", totals, pl.UInt32)
    set_of_split = which + (np.cumsum(counts) - counts)[tree_of]
    require(((which >= 0) & (which < counts[tree_of])).all(), "a category set is out of range")
    split_of_set = np.argsort(set_of_split)
    require(np.array_equal(set_of_split[split_of_set], np.arange(len(which))), "a category set is shared")
    filled = np.flatnonzero(words)
    word, bit = np.nonzero(words[filled, None] >> np.arange(32, dtype=np.uint32) & 1)
    ends = np.cumsum(lengths)
    sets = ends.searchsorted(filled[word], "right")
    return split_of_set[sets], 32 * (filled[word] - (ends - lengths)[sets]) + bit
