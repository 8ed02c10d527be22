"""The options that shape a fit's trees, each written once with its check. `pb.fit` says what they mean."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields, replace
from functools import partial
from typing import Any, Literal

from plboost.data.bins import MAX_BINS
from plboost.data.roles import MAX_FEATURES
from plboost.errors import PlboostError, is_number, require_whole, suggest
from plboost.trees.ensemble import MAX_DEPTH

MAX_TREES = 100_000
MAX_MEMBERS = 16
#: The options that the members of an average may lower. A member's `derived` counts the first of the fit's.
OF_A_MEMBER = ("learning_rate", "max_depth", "l2_regularization", "max_features", "split_noise")
MAX_ROWS_PER_MACHINE = 2**31 - 1

#: For some of `fit`'s options, what LightGBM, XGBoost, CatBoost and scikit-learn call them.
ELSEWHERE = {
    "loss": "objective loss_function application",
    "weight": "sample_weight weight_column",
    "offset": "init_score base_margin baseline",
    "group": "qid group_id groups query",
    "features": "feature_name feature_names",
    "n_estimators": "num_iterations num_boost_round num_round num_trees iterations max_iter",
    "learning_rate": "eta shrinkage_rate",
    "max_depth": "depth",
    "max_leaf_nodes": "num_leaves max_leaves",
    "min_samples_leaf": "min_child_samples min_data_in_leaf min_data min_child_weight",
    "l2_regularization": "reg_lambda lambda_l2 lambda l2_leaf_reg",
    "max_bins": "max_bin border_count",
    "subsample": "bagging_fraction sub_row",
    "max_features": "feature_fraction feature_fraction_bynode colsample_bytree colsample_bynode rsm",
    "split_noise": "random_strength",
    "category_smoothing": "cat_smooth",
    "category_min_rows": "min_data_per_group",
    "monotone": "monotone_constraints monotonic_cst",
    "interactions": "interaction_constraints interaction_cst",
    "validation": "eval_set evals valid_sets validation_fraction",
    "early_stopping_rounds": "early_stopping_round early_stopping n_iter_no_change od_wait",
    "metric": "eval_metric feval scoring",
    "init": "init_model xgb_model warm_start base_score",
    "seed": "random_state random_seed",
    "progress": "verbose verbosity verbose_eval",
}

_Check = Callable[[str, Any], Any]


def _whole(low: int, high: int) -> _Check:
    return partial(require_whole, low=low, high=high)


def _real(is_allowed: Callable[[float], bool], words: str) -> _Check:
    def check(name: str, value: Any) -> float:
        if not (is_number(value) and is_allowed(value)):
            raise PlboostError(f"`{name}` must be {words}, not {value!r}.")
        return float(value)

    return check


_SHARE = _real(lambda share: 0 < share <= 1, "a fraction above 0 and at most 1")
_STRENGTH = _real(lambda strength: 0 <= strength < math.inf, "a finite number, 0 or more")


def _counts(name: str, value: Any) -> int | list[int]:
    check = partial(_whole(0, MAX_TREES), name)
    return list(map(check, value)) if isinstance(value, list | tuple) else check(value)


def _yes_or_no(name: str, value: Any) -> bool:
    if not isinstance(value, bool):
        raise PlboostError(f"`{name}` must be True or False, not {value!r}.")
    return value


def _engine(name: str, value: Any) -> Any:
    if value not in (engines := ("numba", "polars")):
        raise PlboostError(f"`{name}` cannot be {value!r}. {suggest(value, engines)}")
    return value


def _directions(name: str, monotone: Any) -> dict[str, int]:
    if not isinstance(monotone, Mapping):
        raise PlboostError(
            f"`{name}` must map feature names to 1 or -1, as {{'age': 1}} does, not {monotone!r}."
        )
    for feature, direction in monotone.items():
        if not is_number(direction) or direction not in (-1, 0, 1):
            raise PlboostError(
                f"`{name}` for {feature!r} must be 1 (rising) or -1 (falling), not {direction!r}."
            )
    return {feature: int(monotone[feature]) for feature in sorted(monotone, key=str)}


def _groups(name: str, groups: Any) -> list[list[str]]:
    kinds = (list, tuple, set, frozenset)
    if not isinstance(groups, list | tuple) or not all(
        isinstance(group, kinds) and all(isinstance(feature, str) for feature in group) for group in groups
    ):
        raise PlboostError(
            f"`{name}` must be lists of feature names, as [['a', 'b'], ['c']], not {groups!r}."
        )
    return list(map(sorted, groups))


def _rows_or_off(is_row: Callable[[Sequence[Any]], bool], example: str) -> _Check:
    """For what plboost finds by itself: False for none of it, or what `Model.options` shows."""

    def check(name: str, rows: Any) -> list[list[Any]] | None:
        if isinstance(rows, bool):
            return None if rows else []
        if not isinstance(rows, list | tuple) or not all(
            isinstance(row, list | tuple) and is_row(row) for row in rows
        ):
            raise PlboostError(f"`{name}` must be False, or lists such as [{example}], not {rows!r}.")
        return [list(row) for row in rows]

    return check


def _are_finite(row: Sequence[Any]) -> bool:
    return all(is_number(value) and math.isfinite(value) for value in row)


def _trend(name: str, trend: Any) -> dict[str, Any] | None:
    if isinstance(trend, bool):
        return None if trend else {}
    if trend == {}:
        return {}
    try:
        knots, levels = list(trend["knots"]), list(trend["levels"])
        if len(knots) == len(levels) > 1 and _are_finite(knots + levels) and knots == sorted(set(knots)):
            floats = {"knots": list(map(float, knots)), "levels": list(map(float, levels))}
            return floats | {"multiplies": _yes_or_no("multiplies", trend["multiplies"])}
    except (TypeError, KeyError):
        pass
    raise PlboostError(f"`{name}` must be False, or as `Model.options` shows it, not {trend!r}.")


def _members(name: str, members: Any) -> list[dict[str, float]] | None:
    if isinstance(members, bool):
        return None if members else []
    checks = {each.name: each.metadata["check"] for each in fields(Settings) if each.name in OF_A_MEMBER}
    checks["derived"] = _whole(0, MAX_FEATURES)
    if (
        not isinstance(members, list | tuple)
        or len(members) > MAX_MEMBERS
        or not all(isinstance(member, Mapping) and member.keys() <= checks.keys() for member in members)
    ):
        raise PlboostError(
            f"`{name}` must be False, or up to {MAX_MEMBERS} dictionaries with any of {', '.join(checks)}, "
            f"not {members!r}."
        )
    return [{key: checks[key](key, member[key]) for key in sorted(member)} for member in members]


def _option(check: _Check, **default: Any) -> Any:
    return field(metadata={"check": check}, **default)


@dataclass(frozen=True, kw_only=True)
class Settings:
    """Every choice made. With validation, `n_estimators` is a cap."""

    n_estimators: Any = _option(_counts)  # a list only for a quantile set whose levels differ
    learning_rate: float = _option(_real(lambda rate: 0 < rate < 2, "above 0 and below 2"))
    warmup_rounds: int = _option(_whole(0, MAX_TREES), default=0)
    max_depth: int = _option(_whole(0, MAX_DEPTH))
    max_leaf_nodes: int | None = _option(_whole(2, 1 << MAX_DEPTH), default=None)
    min_samples_leaf: int = _option(_whole(1, 2**40))
    l2_regularization: float = _option(_STRENGTH)
    max_bins: int = _option(_whole(2, MAX_BINS), default=MAX_BINS)
    subsample: float = _option(_SHARE)
    max_features: float = _option(_SHARE)
    split_noise: float = _option(_real(lambda noise: 0 <= noise <= 10, "from 0 to 10"), default=0.0)
    category_smoothing: float = _option(_STRENGTH, default=0.0)
    category_penalty: float = _option(_STRENGTH, default=0.0)
    category_min_rows: int = _option(_whole(0, 2**40), default=0)
    category_groups: int = _option(_whole(0, MAX_BINS // 2), default=0)
    monotone: Mapping[str, int] = _option(_directions, default_factory=dict)
    interactions: Sequence[Sequence[str]] | None = _option(_groups, default=None)
    derived: Sequence[Sequence[str]] = _option(
        _rows_or_off(
            lambda row: len(row) > 1 and all(isinstance(word, str) for word in row), "['ratio', 'a', 'b']"
        ),
        default=(),
    )
    members: Sequence[Mapping[str, float]] = _option(_members, default=())
    trend: Mapping[str, Any] = _option(_trend, default_factory=dict)
    balance: bool = _option(_yes_or_no, default=False)
    calibration: Sequence[Sequence[float]] = _option(
        _rows_or_off(lambda row: len(row) == 4 and _are_finite(row), "[0, 1, 0.1, 2.5]"), default=()
    )
    early_stopping_rounds: int | None = _option(_whole(1, MAX_TREES), default=None)
    seed: int = _option(_whole(0, 2**64 - 1), default=0)
    histograms: Literal["numba", "polars"] = _option(_engine, default="numba")

    @property
    def depth_limit(self) -> int:
        return min(self.max_depth, (self.max_leaf_nodes or MAX_DEPTH + 1) - 1)

    def of_members(self) -> list["Settings"]:
        """Each has the lesser of its own value and the fit's, so a limit that the user gives always holds."""
        each = []
        for number, member in enumerate(self.members):
            own: dict[str, Any] = {
                name: min(getattr(self, name), member.get(name, math.inf)) for name in OF_A_MEMBER
            }
            derived = self.derived[: int(member.get("derived", len(self.derived)))]
            each.append(replace(self, members=(), seed=(self.seed + number) % 2**64, derived=derived, **own))
        return each

    def record(self) -> dict[str, Any]:
        """What a model keeps, as JSON. How its histograms were summed makes no difference to it."""
        kept = {name: value for name, value in asdict(self).items() if name != "histograms"}
        return {name: list(value) if isinstance(value, tuple) else value for name, value in kept.items()}


def given_options(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """The settings among `fit`'s arguments that are not left to plboost, checked."""
    checked = {
        option.name: option.metadata["check"](option.name, arguments[option.name])
        for option in fields(Settings)
        if arguments[option.name] is not None
    }
    return {name: value for name, value in checked.items() if value is not None}
