"""The options of `fit`: as the user gave them, checked, and as finally set."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from plboost.data.bins import MAX_BINS
from plboost.errors import PlboostError, is_number, require_whole, suggest
from plboost.trees.ensemble import MAX_DEPTH

MAX_TREES = 100_000
MAX_ROWS_PER_MACHINE = 2**31 - 1

_WHOLE_NUMBERS = {
    "n_estimators": (0, MAX_TREES),
    "max_depth": (0, MAX_DEPTH),
    "max_leaf_nodes": (2, 1 << MAX_DEPTH),
    "min_samples_leaf": (1, 2**40),
    "max_bins": (2, MAX_BINS),
    "early_stopping_rounds": (1, MAX_TREES),
    "seed": (0, 2**64 - 1),
}
_SHARE = (lambda share: 0 < share <= 1, "a fraction above 0 and at most 1")
_REAL_NUMBERS: dict[str, tuple[Any, str]] = {
    "learning_rate": (lambda rate: 0 < rate < 2, "above 0 and below 2"),
    "l2_regularization": (lambda strength: 0 <= strength < math.inf, "a finite number, 0 or more"),
    "subsample": _SHARE,
    "max_features": _SHARE,
}


@dataclass(frozen=True)
class Options:
    """What the user gave. None leaves the choice to plboost."""

    n_estimators: int | None = None
    learning_rate: float | None = None
    max_depth: int | None = None
    max_leaf_nodes: int | None = None
    min_samples_leaf: int | None = None
    l2_regularization: float | None = None
    max_bins: int | None = None
    subsample: float | None = None
    max_features: float | None = None
    monotone: Mapping[str, int] | None = None
    interactions: Sequence[Sequence[str]] | None = None
    early_stopping_rounds: int | None = None
    seed: int | None = None
    histograms: Literal["numba", "polars"] = "numba"

    def __post_init__(self) -> None:
        for name, (low, high) in _WHOLE_NUMBERS.items():
            if (value := getattr(self, name)) is not None:
                object.__setattr__(self, name, require_whole(name, value, low, high))
        for name, (is_allowed, words) in _REAL_NUMBERS.items():
            if (value := getattr(self, name)) is not None:
                if not (is_number(value) and is_allowed(value)):
                    raise PlboostError(f"`{name}` must be {words}, not {value!r}.")
                object.__setattr__(self, name, float(value))
        if self.histograms not in (engines := ("numba", "polars")):
            raise PlboostError(
                f"`histograms` cannot be {self.histograms!r}. {suggest(self.histograms, engines)}"
            )
        if self.monotone is not None:
            object.__setattr__(self, "monotone", _checked_monotone(self.monotone))
        if self.interactions is not None:
            object.__setattr__(self, "interactions", _checked_interactions(self.interactions))

    def given(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if value is not None}

    @property
    def is_textbook(self) -> bool:
        plain = (self.min_samples_leaf, self.l2_regularization, self.subsample, self.max_features) == (
            1,
            0,
            1,
            1,
        )
        return plain and self.n_estimators is not None and self.learning_rate is not None


def _checked_monotone(monotone: object) -> dict[str, int]:
    if not isinstance(monotone, Mapping):
        raise PlboostError(
            f"`monotone` must map feature names to 1 or -1, as {{'age': 1}} does, not {monotone!r}."
        )
    for name, direction in monotone.items():
        if not is_number(direction) or direction not in (-1, 0, 1):
            raise PlboostError(
                f"`monotone` for {name!r} must be 1 (rising) or -1 (falling), not {direction!r}."
            )
    return {name: int(monotone[name]) for name in sorted(monotone, key=str)}


def _checked_interactions(groups: object) -> list[list[str]]:
    kinds = (list, tuple, set, frozenset)
    if not isinstance(groups, list | tuple) or not all(isinstance(group, kinds) for group in groups):
        raise PlboostError(
            f"`interactions` must be lists of feature names, as [['a', 'b'], ['c']], not {groups!r}."
        )
    return [sorted(group, key=str) for group in groups]


@dataclass(frozen=True, kw_only=True)
class Settings:
    """Every choice made. With validation, `n_estimators` is a cap."""

    n_estimators: int
    learning_rate: float
    max_depth: int
    max_leaf_nodes: int | None = None
    min_samples_leaf: int
    l2_regularization: float
    max_bins: int = MAX_BINS
    subsample: float
    max_features: float
    monotone: Mapping[str, int] = field(default_factory=dict)
    interactions: Sequence[Sequence[str]] | None = None
    early_stopping_rounds: int | None = None
    seed: int = 0
    histograms: Literal["numba", "polars"] = "numba"
    split_noise: float = 0.0
    category_smoothing: float = 0.0
    category_penalty: float = 0.0
    category_min_rows: int = 0
    category_groups: int = 0

    @property
    def depth_limit(self) -> int:
        return min(self.max_depth, (self.max_leaf_nodes or MAX_DEPTH + 1) - 1)

    def record(self) -> dict[str, Any]:
        """What a model keeps. How its histograms were summed makes no difference to it."""
        return {name: value for name, value in asdict(self).items() if name != "histograms"}
