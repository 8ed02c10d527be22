"""Reading XGBoost's JSON and UBJSON formats."""

import json
import math
import re
from collections.abc import Sequence
from itertools import chain, pairwise
from typing import Any

import numpy as np

from plboost.convert import ubjson
from plboost.convert.foreign import ForeignModel, ForeignTrees
from plboost.data.schema import FeatureType
from plboost.losses.catalogue import CUSTOM
from plboost.losses.links import IDENTITY, LOG, LOGIT, SOFTMAX, Link
from plboost.losses.outputs import MAX_CLASSES
from plboost.runtime.arrays import Array, Floats, Ints
from plboost.trees.ensemble import NO_FEATURE
from plboost.trees.strict import Unsupported, require, texts, typed

_MOST_FEATURES = 1 << 20
_PAST_FLOAT32 = 2.0**128  # where infinity lies, for rounding

#: For each objective, its link and the loss that trains it further, if there is one.
_OBJECTIVES: dict[str, tuple[Link, str | None]] = {
    "reg:squarederror": (IDENTITY, "squared_error"),
    "reg:linear": (IDENTITY, "squared_error"),
    "reg:absoluteerror": (IDENTITY, "absolute_error"),
    "reg:quantileerror": (IDENTITY, "quantile"),
    "reg:pseudohubererror": (IDENTITY, None),
    "reg:squaredlogerror": (IDENTITY, None),
    "binary:logitraw": (IDENTITY, None),
    "count:poisson": (LOG, "poisson"),
    "reg:gamma": (LOG, "gamma"),
    "reg:tweedie": (LOG, "tweedie"),
    "survival:cox": (LOG, None),
    "survival:aft": (LOG, None),
    "binary:logistic": (LOGIT, "log_loss"),
    "reg:logistic": (LOGIT, "log_loss"),
    "multi:softprob": (SOFTMAX, "softmax"),
    "multi:softmax": (SOFTMAX, "softmax"),
    "rank:ndcg": (IDENTITY, "ranking"),
    "rank:map": (IDENTITY, "ranking"),
    "rank:pairwise": (IDENTITY, "ranking"),
}
#: A loss's parameter, and where XGBoost keeps it.
_LOSS_PARAMETERS = {
    "quantile": ("alpha", "quantile_loss_param", "quantile_alpha"),
    "tweedie": ("power", "tweedie_regression_param", "tweedie_variance_power"),
}


def read_xgboost(
    content: bytes, config: Any, missing: float, *, is_estimator: bool, has_margin: bool
) -> ForeignModel:
    """`config` is the booster's training configuration, which a file lacks."""
    require(
        content.lstrip().startswith(b"{"), "it is neither JSON nor UBJSON. Save it as model.json or model.ubj"
    )
    document = json.loads(content) if re.match(rb'\s*\{\s*"', content) else ubjson.loads(content)
    learner = document["learner"]
    shape, booster, attributes = (
        learner["learner_model_param"],
        learner["gradient_booster"],
        learner["attributes"],
    )
    if booster["name"] not in ("gbtree", "dart"):
        raise Unsupported(f"the booster {booster['name']!r}")
    model = booster.get("gbtree", booster)["model"]
    width, n_features = (
        max(int(shape["num_class"]), int(shape.get("num_target", 1)), 1),
        int(shape["num_feature"]),
    )
    link, loss = _objective(learner["objective"], width)
    names, kinds = (texts(learner.get(key, []), key) for key in ("feature_names", "feature_types"))
    require(
        0 < n_features <= _MOST_FEATURES and {len(names), len(kinds)} <= {0, n_features},
        "its features do not add up",
    )

    listed = typed(model["trees"], list, "trees")
    outputs, factors = _joined([model], "tree_info", np.int64), np.ones(len(listed))
    if "weight_drop" in booster:
        factors = _joined([booster], "weight_drop", np.float32)
    require(
        len(outputs) == len(factors) == len(listed) == int(model["gbtree_model_param"]["num_trees"]),
        "a tree is missing",
    )
    kept = len(listed)
    if "best_iteration" in attributes and (is_estimator or "scikit_learn" in attributes):
        kept = _trees_up_to(model, int(attributes["best_iteration"]), width)
    trees = _trees(listed[:kept], outputs[:kept], factors[:kept], not math.isnan(missing))
    types: list[FeatureType] = [
        "category" if kind == "c" else "float" for kind in kinds or ["float"] * n_features
    ]
    for index in np.unique(trees.feature[np.isnan(trees.threshold)]).tolist():
        types[index] = "category"
    as_float32 = np.array([0.0 if math.isnan(missing) else missing], np.float32)
    low, high = (float(_highest_below(side * as_float32)[0]) for side in (1, -1))
    training = config.get("gbtree", config).get("tree_train_param", {})
    return ForeignModel(
        trees,
        names or [f"f{index}" for index in range(n_features)],
        types,
        link,
        loss,
        np.zeros(width) if has_margin else _starts(shape["base_score"], link, width),
        *_labels(model.get("cats", {}).get("enc", []), n_features),
        (math.nextafter(low, math.inf), -math.nextafter(high, math.inf)),
        list(map(int, re.findall(r"-?\d+", training.get("monotone_constraints", "")))),
        json.loads(training.get("interaction_constraints") or "[]"),
    )


def _objective(objective: Any, width: int) -> tuple[Link, dict[str, Any]]:
    if (name := typed(objective["name"], str, "the objective")) not in _OBJECTIVES:
        raise Unsupported(f"the objective {name!r}")
    link, loss = _OBJECTIVES[name]
    if width > (MAX_CLASSES if link == SOFTMAX else 1):
        raise Unsupported(f"{width:,} outputs of the objective {name!r}")
    if loss not in _LOSS_PARAMETERS:
        return link, {"name": loss} if loss else {"name": CUSTOM, "class": name}
    ours, group, theirs = _LOSS_PARAMETERS[loss]
    return link, {"name": loss, ours: float(str(np.float32(objective[group][theirs].strip("[]()"))))}


def _starts(text: str, link: Link, width: int) -> Floats:
    """The base score is on the scale of the prediction, except for softmax."""
    scores = np.array(text.strip("[]").split(","), np.float32).astype(np.float64)
    require(len(scores) in (1, width), "its base_score has the wrong length")
    starts = np.log(scores) if link == LOG else np.log(scores / (1 - scores)) if link == LOGIT else scores
    return np.broadcast_to(starts, width)


def _trees_up_to(model: Any, iteration: int, width: int) -> int:
    require(iteration >= 0, "its best_iteration is out of range")
    if "iteration_indptr" in model:
        ends = model["iteration_indptr"]
        return int(ends[min(iteration + 1, len(ends) - 1)])
    return (iteration + 1) * width * int(model["gbtree_model_param"].get("num_parallel_tree", 1))


def _joined(holders: Sequence[Any], key: str, dtype: type[Any], lengths: Array | None = None) -> Array:
    """One list of each holder, end to end."""
    parts = [holder.get(key, []) for holder in holders]
    require(
        lengths is None or np.array_equal(list(map(len, parts)), lengths),
        f"a tree's {key} has the wrong length",
    )
    if all(isinstance(part, np.ndarray) for part in parts) and parts:
        joined = np.concatenate(parts)
    else:
        joined = np.array(list(chain.from_iterable(parts)))
    allowed = "biuf" if dtype is np.float32 or not len(joined) else "biu"
    require(joined.ndim == 1 and joined.dtype.kind in allowed, f"{key} must be numbers")
    return joined.astype(dtype)


def _trees(trees: list[Any], outputs: Ints, factors: Floats, is_masked: bool) -> ForeignTrees:
    sizes = np.array([len(tree["left_children"]) for tree in trees], np.int64)
    widths = {max(int(tree["tree_param"].get("size_leaf_vector", 1)), 1) for tree in trees} or {1}
    if len(widths) > 1:
        raise Unsupported("trees of both kinds of multi_strategy")
    (width,) = widths

    def of_nodes(key: str, dtype: type[Any] = np.int64, otherwise: float | None = None) -> Array:
        if otherwise is not None and not any(key in tree for tree in trees):  # older files lack it
            return np.full(sizes.sum(), otherwise, dtype)
        return _joined(trees, key, dtype, sizes)

    children = np.column_stack([of_nodes("left_children"), of_nodes("right_children")])
    is_split, conditions, feature = (
        children[:, 0] != -1,
        of_nodes("split_conditions", np.float32),
        of_nodes("split_indices"),
    )
    by_category = is_split & (of_nodes("split_type", otherwise=0) != 0)
    require((feature[is_split] >= 0).all(), "a split's feature is out of range")
    require(not np.isnan(conditions[is_split & ~by_category]).any(), "a threshold is not a number")
    values = conditions[:, None] if width == 1 else _vector_leaves(trees, sizes, width, children)
    return ForeignTrees(
        sizes,
        outputs,
        children,
        np.where(is_split, feature, NO_FEATURE),
        np.where(by_category, np.nan, _highest_below(np.where(is_split, conditions, np.float32(0)))),
        of_nodes("default_left") == 0,
        np.full(len(feature), is_masked),
        of_nodes("loss_changes", np.float32, 0).astype(np.float64),
        values.astype(np.float64) * factors.repeat(sizes)[:, None],
        of_nodes("sum_hessian", np.float32, 1).astype(np.float64),
        _listed_codes(trees, sizes, by_category),
        listed_go_right=True,
    )


def _highest_below(thresholds: Array) -> Floats:
    """For each 32-bit float, the highest 64-bit one that rounds to less: XGBoost rounds, and then tests `<`."""
    with np.errstate(over="ignore"):
        neighbours = np.stack([np.nextafter(thresholds, np.float32(-np.inf)), thresholds]).astype(np.float64)
        middle = neighbours.clip(-_PAST_FLOAT32, _PAST_FLOAT32).mean(axis=0)
        edges: Floats = np.where(
            middle.astype(np.float32) < thresholds, middle, np.nextafter(middle, -np.inf)
        )
    return edges


def _vector_leaves(trees: list[Any], sizes: Ints, width: int, children: Ints) -> Array:
    if not all("leaf_weights" in tree for tree in trees):
        return _joined(trees, "base_weights", np.float32, sizes * width).reshape(-1, width)
    # A leaf's right child is then its place among its tree's leaves.
    is_leaf, tree_of = children[:, 0] == -1, np.repeat(np.arange(len(trees)), sizes)
    leaves, place = np.bincount(tree_of[is_leaf], minlength=len(trees)), np.where(is_leaf, children[:, 1], 0)
    require(((place >= 0) & (place < leaves[tree_of])).all(), "a leaf is out of range")
    weights = _joined(trees, "leaf_weights", np.float32, leaves * width).reshape(-1, width)
    return np.asarray(weights[(np.cumsum(leaves) - leaves)[tree_of] + place])


def _listed_codes(trees: list[Any], sizes: Ints, by_category: Array) -> Ints:
    counts = np.array([len(tree.get("categories_nodes", ())) for tree in trees], np.int64)
    nodes, firsts, lengths = (
        _joined(trees, f"categories_{key}", np.int64, counts) for key in ("nodes", "segments", "sizes")
    )
    tree_of, codes = np.repeat(np.arange(len(trees)), counts), _joined(trees, "categories", np.int64)
    totals = np.array([len(tree.get("categories", ())) for tree in trees], np.int64)
    require(((nodes >= 0) & (nodes < sizes[tree_of])).all(), "a category set is of no node")
    require(
        ((lengths >= 0) & (lengths <= len(codes))).all()
        and lengths.sum() == len(codes)
        and np.array_equal(firsts + (np.cumsum(totals) - totals)[tree_of], np.cumsum(lengths) - lengths),
        "its category sets do not add up",
    )
    require((codes >= 0).all(), "a category's code is negative")
    owners = (nodes + (np.cumsum(sizes) - sizes)[tree_of]).repeat(lengths)
    return np.stack([owners, codes])[:, by_category[owners]]


def _labels(encodings: Any, n_features: int) -> tuple[dict[int, Sequence[Any]], list[tuple[list[int], str]]]:
    """From version 3.1, a model that was trained on a data frame has its categories' labels."""
    require(len(typed(encodings, list, "labels")) in (0, n_features), "its labels do not add up")
    found: dict[int, Sequence[Any]] = {}
    doubts = []
    for index, encoding in enumerate(encodings):
        values, offsets = (_joined([encoding], key, np.int64).tolist() for key in ("values", "offsets"))
        if "offsets" not in encoding:
            found[index] = values
        elif not all(0 <= value < 128 for value in values):
            doubts.append(([index], "XGBoost can garble those that are not ASCII as it stores them"))
        elif len(offsets) > 1:
            require(
                offsets == sorted(offsets) and (offsets[0], offsets[-1]) == (0, len(values)),
                "its labels do not add up",
            )
            found[index] = [bytes(values[start:end]).decode() for start, end in pairwise(offsets)]
    return found, doubts
