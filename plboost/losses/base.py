"""What a loss is: a few Polars expressions of the target `y` and the raw prediction `f`."""

import math
from abc import ABC, abstractmethod
from numbers import Real
from typing import ClassVar, Protocol

import polars as pl

from plboost.errors import PlboostError
from plboost.losses.links import LINKS, LinkName
from plboost.losses.outputs import Classes, Outputs

_START_STEPS = 200
_START_PRECISION = 1e-14


class LeafRows(Protocol):
    """Weighted statistics of the rows of each leaf, as aggregations for `group_by("leaf").agg(...)`.

    A leaf built from these is exact on a cluster too. Their results can be used inside one another.
    """

    @property
    def weight(self) -> pl.Expr:
        """Each row's weight, for an aggregation of your own."""

    def sum(self, values: pl.Expr) -> pl.Expr: ...

    def mean(self, values: pl.Expr) -> pl.Expr: ...

    def quantile(self, values: pl.Expr, level: float) -> pl.Expr: ...


class AllRows(Protocol):
    """Weighted statistics of all the training rows, as numbers."""

    def mean(self, values: pl.Expr) -> float: ...

    def quantile(self, values: pl.Expr, level: float) -> float: ...


class Loss(ABC):
    """The base of every loss. A subclass needs `value` and `negative_gradient`; the rest is optional.

    >>> class LogCosh(Loss):
    ...     def value(self, y, f):
    ...         return (y - f).cosh().log()
    ...     def negative_gradient(self, y, f):
    ...         return (y - f).tanh()
    >>> pl.select(LogCosh().negative_gradient(pl.lit(3.0), pl.lit(3.0))).item()
    0.0
    """

    link: ClassVar[LinkName] = "identity"
    #: A bound on Newton's step, before the learning rate.
    max_step: ClassVar[float | None] = None
    #: False only for a loss whose expressions are windows over a query's rows.
    is_row_by_row: ClassVar[bool] = True

    @abstractmethod
    def value(self, y: pl.Expr, f: pl.Expr) -> pl.Expr:
        """Each row's loss."""

    @abstractmethod
    def negative_gradient(self, y: pl.Expr, f: pl.Expr) -> pl.Expr:
        """Each row's pseudo-residual: minus the derivative of `value` by `f`."""

    def split_value(self, y: pl.Expr, f: pl.Expr) -> tuple[pl.Expr, pl.Expr | None]:
        """`value` as two terms. The second, of `y` alone, is then computed once in place of every round."""
        return self.value(y, f), None

    def hessian(self, y: pl.Expr, f: pl.Expr) -> pl.Expr | None:
        """Each row's second derivative, never negative. With None, splits are plain least squares."""
        return None

    def leaf_value(self, y: pl.Expr, f: pl.Expr, rows: LeafRows) -> pl.Expr:
        """An aggregation that gives a leaf's step. The default is Newton's."""
        gradient, hessian = self.negative_gradient(y, f), self.hessian(y, f)
        # The least float changes no sum but 0, and makes 0 / 0 a step of 0.
        step = (
            rows.mean(gradient) if hessian is None else rows.sum(gradient) / (rows.sum(hessian) + math.ulp(0))
        )
        return step if self.max_step is None or self.step_limit else step.clip(-self.max_step, self.max_step)

    @property
    def step_limit(self) -> float | None:
        """`max_step` where the leaf is Newton's. Training applies it after λ, so nothing is held back twice."""
        return self.max_step if type(self).leaf_value is Loss.leaf_value else None

    def start(self, y: pl.Expr, f: pl.Expr, rows: AllRows) -> float:
        """The constant that, added to `f`, minimises the loss. The default finds the gradient's zero."""

        def slope(constant: float) -> float:
            return rows.mean(self.negative_gradient(y, f + constant))

        near, near_slope = 0.0, slope(0.0)
        if near_slope == 0:
            return near
        far = 1.0 if near_slope > 0 else -1.0
        for _ in range(_START_STEPS):
            if (far_slope := slope(far)) * near_slope <= 0:
                break
            near, near_slope, far = far, far_slope, far * 4
        else:
            raise PlboostError(
                f"{type(self).__name__} has no best constant for this target: its mean negative gradient "
                "never changes sign. Check the target and the gradient's sign, or give `init`."
            )
        # False position, halving the slope at an end that stays (the Illinois rule).
        for _ in range(_START_STEPS):
            if far_slope == 0 or abs(far - near) <= _START_PRECISION * abs(far):
                break
            guess = far - far_slope * (far - near) / (far_slope - near_slope)
            if (guess_slope := slope(guess)) * far_slope < 0:
                near, near_slope = far, far_slope
            else:
                near_slope /= 2
            far, far_slope = guess, guess_slope
        return far

    def for_round(self, y: pl.Expr, f: pl.Expr, rows: AllRows) -> "Loss":
        """The loss to use in the coming round. An adaptive loss fixes its parameters here."""
        return self

    def measures(self, of_round: "Loss") -> dict[str, float]:
        """What `Model.history` shows of the loss that `for_round` gave."""
        return {}

    def for_validation(self) -> "Loss":
        """A loss that stays the same from round to round, by which rounds are compared."""
        return self

    def target_rule(self, y: pl.Expr) -> tuple[pl.Expr, str] | None:
        """Which targets are allowed, as a condition and in words."""
        return None

    def outputs(self, classes: tuple[str, ...] | None = None) -> Outputs:
        """What a model of this loss predicts, given the target's labels if it has them."""
        return Outputs(LINKS[self.link]) if classes is None else Classes(LINKS[self.link], classes)

    def parts(self) -> list["Loss"]:
        """Losses that are boosted one after the other, each for its own outputs."""
        return [self]


def require_between(name: str, value: object, low: float, high: float, *, closed: bool = False) -> None:
    number = float(value) if isinstance(value, Real) and not isinstance(value, bool) else float("nan")
    if not (low <= number <= high if closed else low < number < high):
        span = f"from {low:g} to {high:g}" if closed else f"above {low:g} and below {high:g}"
        raise PlboostError(f"`{name}` must be a number {span}, not {value!r}.")
