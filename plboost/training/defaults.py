"""The choices that plboost makes where the user made none."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import polars as pl

from plboost.losses.base import Loss
from plboost.losses.likelihood import Tweedie
from plboost.training.options import Settings
from plboost.training.rows.columns import WEIGHT, F, Y
from plboost.training.rows.shard import Shard
from plboost.trees.ensemble import MAX_DEPTH

_TREES_WITHOUT_HOLDOUT = 200
_FARTHEST, _PATIENCE = 150, 6  # for a fit that warms up, as sums of learning rates
_MOST_STORED_VALUES = 50_000_000  # in the nodes of a model of many classes
_MANY_CLASSES = 100


def distance_from_textbook(given: Mapping[str, Any]) -> float:
    """From 0, at the textbook options, to 1. plboost's own regularisers are scaled by it."""
    distances = (
        given.get("min_samples_leaf", 2) - 1,
        given.get("l2_regularization", 1),
        (1 - given.get("subsample", 0)) * 10,
        (1 - given.get("max_features", 0)) * 10,
    )
    return float(min(max(distances), 1))


def adds_extras(given: Mapping[str, Any]) -> bool:
    """Whether what cannot be had by halves is on: a search, derived features, balance and calibration."""
    return distance_from_textbook(given) >= 0.5


def choose_settings(
    given: Mapping[str, Any], loss: Loss, rows: int, n_features: int, n_outputs: int, *, stops_early: bool
) -> Settings:
    """A tree moves `n_outputs`. A chosen `l2_regularization` is in rows, and `hessian_of_a_row` gives its unit."""

    def by_rows(*points: tuple[float, float]) -> float:
        """Interpolate between (rows, value) points, on a log scale of rows."""
        sizes, values = zip(*points, strict=True)
        return round(float(np.interp(math.log(rows), np.log(sizes), values)), 3)

    most = int(by_rows((2e4, 2500), (2e5, 1200), (1e7, 800))) if stops_early else _TREES_WITHOUT_HOLDOUT
    cap = int(np.max(given.get("n_estimators", most)))
    # Few trees need long steps to get there at all.
    rate = max(
        by_rows((2e3, 0.04), (2e4, 0.05), (2e5, 0.12), (1e7, 0.15)), round(min(10 / max(cap, 1), 0.3), 3)
    )
    rate = given.get("learning_rate", rate)
    # Regularisation slows learning, which a small, fixed number of trees cannot make up. It grows with them.
    room = float(np.interp(cap * rate, (10, 40), (0, 1)))
    feature_share = min(max(1.6 / math.sqrt(n_features), 0.2), 1.0)
    strength = distance_from_textbook(given)
    chosen: dict[str, Any] = {
        "n_estimators": cap,
        "learning_rate": rate,
        "max_depth": MAX_DEPTH if "max_leaf_nodes" in given else 7,
        "min_samples_leaf": round(by_rows((50, 1), (1e3, 4), (2e4, 4), (1e6, 20))),
        "l2_regularization": round(min(1 + 14 * room, rows / 50), 3),
        "subsample": by_rows((50, 1.0), (300, 0.6), (1e5, 0.6), (1e6, 0.3)),
        "max_features": round(1 - room * (1 - feature_share), 3),
        "split_noise": round(0.15 * room * strength, 3),
        "category_smoothing": round(20 * strength, 3),
        "category_penalty": round(0.7 * strength, 3),
        "category_min_rows": round(20 * strength),
        "category_groups": round(32 * strength),
        "balance": isinstance(loss, Tweedie) and adds_extras(given),
    }
    if stops_early:
        chosen["early_stopping_rounds"] = round(min(max(4 / rate, 20), 200))
    if stops_early and adds_extras(given) and given.keys().isdisjoint({"n_estimators", "learning_rate"}):
        # A query's rows move one another, so ranking needs shorter steps.
        rate = by_rows((2e4, 0.15), (2e5, 0.18)) if loss.is_row_by_row else 0.06
        warmup = round(by_rows((2e4, 300), (2e5, 150), (1e7, 50)))
        chosen |= {"learning_rate": rate, "warmup_rounds": warmup}
        chosen["n_estimators"] = round(_FARTHEST / rate + warmup / 2)
        chosen["early_stopping_rounds"] = round(_PATIENCE / rate)
    if not loss.is_row_by_row:
        # A query's rows are alike, so a leaf needs more of them, and a sample more queries.
        chosen["min_samples_leaf"] = round(by_rows((50, 1), (2e3, 20)))
        chosen["subsample"] = max(chosen["subsample"], by_rows((1e4, 0.8), (1e6, 0.3)))
    if n_outputs > 1:
        chosen["l2_regularization"] /= 10  # each class has only a share of a leaf's Hessian
    if n_outputs > _MANY_CLASSES and stops_early:
        chosen["max_depth"] -= "max_leaf_nodes" not in given
        chosen["n_estimators"] = min(chosen["n_estimators"], _MOST_STORED_VALUES // (128 * n_outputs))
    return Settings(**chosen | dict(given))


def hessian_of_a_row(loss: Loss, shard: Callable[[], Shard], start: Callable[[Shard], float]) -> float:
    """What one informative row adds to a leaf's Hessian. It follows the units of the target and the weight.

    Under a log link a row without a claim says little, so the whole Hessian is shared among those with one.
    """
    if loss.hessian(Y, F) is None or loss.link in ("logit", "softmax") or not loss.is_row_by_row:
        return 1.0
    rows = shard()
    hessian = loss.hessian(Y, F + float(start(rows)))
    assert hessian is not None
    informative = (Y != 0) / (pl.col(WEIGHT) if rows.weighted else 1.0)
    unit = rows.mean(hessian) / ((rows.mean(informative) or 1.0) if loss.link == "log" else 1.0)
    return unit if 0 < unit < math.inf else 1.0
