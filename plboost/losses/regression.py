"""Friedman's regression losses: squared, absolute, quantile and Huber."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Literal

import polars as pl

from plboost.errors import PlboostError, suggest
from plboost.losses.base import AllRows, LeafRows, Loss, require_between
from plboost.losses.outputs import Outputs, Quantiles
from plboost.losses.quantile import quantile

_DEFAULT_ALPHA = 0.9


@dataclass(frozen=True)
class SquaredError(Loss):
    """Half the squared residual. Predicts the mean."""

    def value(self, y: pl.Expr, f: pl.Expr) -> pl.Expr:
        return (y - f) * 0.5 * (y - f)

    def negative_gradient(self, y: pl.Expr, f: pl.Expr) -> pl.Expr:
        return y - f

    def start(self, y: pl.Expr, f: pl.Expr, rows: AllRows) -> float:
        return rows.mean(y - f)


class _QuantileLeaves(Loss):
    """A loss that a quantile of the residuals minimises."""

    @property
    def level(self) -> float:
        return 0.5

    def leaf_value(self, y: pl.Expr, f: pl.Expr, rows: LeafRows) -> pl.Expr:
        return rows.quantile(y - f, self.level)

    def start(self, y: pl.Expr, f: pl.Expr, rows: AllRows) -> float:
        return rows.quantile(y - f, self.level)


@dataclass(frozen=True)
class AbsoluteError(_QuantileLeaves):
    """The absolute residual. Predicts the median."""

    def value(self, y: pl.Expr, f: pl.Expr) -> pl.Expr:
        return (y - f).abs()

    def negative_gradient(self, y: pl.Expr, f: pl.Expr) -> pl.Expr:
        return (y - f).sign()


@dataclass(frozen=True)
class Quantile(_QuantileLeaves):
    """Pinball loss. Predicts the `alpha`-quantile or, given several, a struct of them in rising order."""

    alpha: float | Sequence[float]

    def __post_init__(self) -> None:
        is_set = isinstance(self.alpha, Iterable) and not isinstance(self.alpha, str)
        given = list(self.alpha) if is_set else [self.alpha]  # type: ignore[arg-type]
        for level in given:
            require_between("alpha", level, 0, 1)
        levels = sorted(float(level) for level in given)  # type: ignore[arg-type]
        if not levels or len(set(levels)) < len(levels):
            raise PlboostError(f"`alpha` must list one or more different quantiles, not {given!r}.")
        object.__setattr__(self, "alpha", tuple(levels) if is_set else levels[0])

    @property
    def level(self) -> float:
        if isinstance(self.alpha, Sequence):
            raise PlboostError("A quantile set has a loss for each quantile. Use Quantile(alpha) for one.")
        return self.alpha

    def outputs(self, classes: tuple[str, ...] | None = None) -> Outputs:
        return Quantiles.of(self.alpha) if isinstance(self.alpha, tuple) else super().outputs()

    def parts(self) -> list[Loss]:
        return [Quantile(level) for level in self.alpha] if isinstance(self.alpha, tuple) else [self]

    def value(self, y: pl.Expr, f: pl.Expr) -> pl.Expr:
        return ((y - f).sign() * 0.5 + (self.level - 0.5)) * (y - f)

    def negative_gradient(self, y: pl.Expr, f: pl.Expr) -> pl.Expr:
        return (y - f).sign() * pl.when(y - f > 0).then(self.level).otherwise(1 - self.level)


@dataclass(frozen=True)
class Huber(_QuantileLeaves):
    """Squared within delta of the prediction and absolute beyond it.

    Without `delta`, each round takes the `alpha`-quantile (default 0.9) of the absolute residuals, so the
    loss suits any scale. `leaf="mean_gradient"` replaces Friedman's leaf, a corrected median, with the
    mean of the clipped residuals.
    """

    alpha: float | None = None
    _: KW_ONLY
    delta: float | None = None
    leaf: Literal["friedman", "mean_gradient"] = "friedman"

    def __post_init__(self) -> None:
        if self.leaf not in (rules := ("friedman", "mean_gradient")):
            raise PlboostError(f"Huber has no leaf rule {self.leaf!r}. {suggest(self.leaf, rules)}")
        if self.delta is None:
            require_between("alpha", _DEFAULT_ALPHA if self.alpha is None else self.alpha, 0, 1)
            object.__setattr__(self, "alpha", float(self.alpha or _DEFAULT_ALPHA))
        elif self.alpha is None:
            require_between("delta", self.delta, 0, math.inf)
            object.__setattr__(self, "delta", float(self.delta))
        else:
            raise PlboostError("Give Huber either `alpha` (an adaptive delta) or `delta` (a fixed one).")

    def _delta(self, residual: pl.Expr) -> float | pl.Expr:
        """An adaptive delta is taken over the rows of the query."""
        return self.delta or quantile(residual.abs(), self.alpha or _DEFAULT_ALPHA)

    def value(self, y: pl.Expr, f: pl.Expr) -> pl.Expr:
        clipped = _clip(y - f, self._delta(y - f))
        return (y - f - clipped * 0.5) * clipped

    def negative_gradient(self, y: pl.Expr, f: pl.Expr) -> pl.Expr:
        return pl.when((y - f).is_not_nan()).then(_clip(y - f, self._delta(y - f))).otherwise(y - f)

    def leaf_value(self, y: pl.Expr, f: pl.Expr, rows: LeafRows) -> pl.Expr:
        if self.leaf == "mean_gradient":
            return rows.mean(self.negative_gradient(y, f))
        median = rows.quantile(y - f, 0.5)
        return median + rows.mean(_clip((y - f) - median, self._delta(y - f)))

    def for_round(self, y: pl.Expr, f: pl.Expr, rows: AllRows) -> Loss:
        if self.alpha is None:
            return self
        delta = rows.quantile((y - f).abs(), self.alpha)
        # As delta falls to 0 Huber becomes absolute error, while its own gradient would vanish.
        return replace(self, alpha=None, delta=delta) if delta > 0 else AbsoluteError()

    def measures(self, of_round: Loss) -> dict[str, float]:
        return {"delta": getattr(of_round, "delta", 0.0)}

    def for_validation(self) -> Loss:
        return self if self.alpha is None else AbsoluteError()


def _clip(values: pl.Expr, limit: float | pl.Expr) -> pl.Expr:
    """Up to three times as fast as `Expr.clip`, but it makes a number of null and NaN."""
    return pl.min_horizontal(pl.max_horizontal(values, -limit), limit)
