"""Losses with a link: Poisson, gamma and Tweedie deviance, and binary log loss."""

import math
from dataclasses import dataclass, field

import polars as pl

from plboost.errors import PlboostError
from plboost.losses.base import AllRows, Loss, require_between
from plboost.losses.links import LOGIT


@dataclass(frozen=True)
class Tweedie(Loss):
    """Half the Tweedie deviance, with a log link. `power` runs from 1 (Poisson) to 2 (gamma)."""

    power: float = 1.5

    link = "log"
    # Newton's step has no bound where the curvature is small, as for one claim in a low-risk leaf.
    max_step = 1.0

    def __post_init__(self) -> None:
        require_between("power", self.power, 1, 2, closed=True)
        object.__setattr__(self, "power", float(self.power))

    def _terms(self, y: pl.Expr, f: pl.Expr) -> tuple[pl.Expr, pl.Expr]:
        """y·mean^(1-p) and mean^(2-p), which balance at the best prediction."""
        if self.power == 1:
            return y, f.exp()
        if self.power == 2:
            return y * (-f).exp(), pl.lit(1.0)
        return y * (f * (1 - self.power)).exp(), (f * (2 - self.power)).exp()

    def split_value(self, y: pl.Expr, f: pl.Expr) -> tuple[pl.Expr, pl.Expr | None]:
        overridden = type(self).value is not Tweedie.value
        return super().split_value(y, f) if overridden else self._half_deviance(y, f)

    def _half_deviance(self, y: pl.Expr, f: pl.Expr) -> tuple[pl.Expr, pl.Expr]:
        observed, expected = self._terms(y, f)
        if self.power == 1:
            return expected - y * f, y.x_log_y(y) - y
        if self.power == 2:
            return f + observed, -y.log() - expected
        lower, upper = 1 - self.power, 2 - self.power
        return expected / upper - observed / lower, y.pow(upper) / (lower * upper)

    def value(self, y: pl.Expr, f: pl.Expr) -> pl.Expr:
        moving, fixed = self._half_deviance(y, f)
        return moving + fixed

    def negative_gradient(self, y: pl.Expr, f: pl.Expr) -> pl.Expr:
        observed, expected = self._terms(y, f)
        return observed - expected

    def hessian(self, y: pl.Expr, f: pl.Expr) -> pl.Expr:
        observed, expected = self._terms(y, f)
        if self.power in (1, 2):
            return expected if self.power == 1 else observed
        return observed * (self.power - 1) + expected * (2 - self.power)

    def start(self, y: pl.Expr, f: pl.Expr, rows: AllRows) -> float:
        observed, expected = map(rows.mean, self._terms(y, f))
        if observed == 0:
            raise PlboostError("The target is 0 on every row, so a log-link model has nothing to fit.")
        if not 0 < observed / (expected or math.nan) < math.inf:
            raise PlboostError(
                "The offset is too large for a log link. Give the log of exposure as `offset`."
            )
        return math.log(observed / expected)

    def target_rule(self, y: pl.Expr) -> tuple[pl.Expr, str]:
        return (y > 0, "above 0") if self.power == 2 else (y >= 0, "0 or more")


@dataclass(frozen=True)
class Poisson(Tweedie):
    """Half the Poisson deviance, with a log link. For counts and rates."""

    power: float = field(default=1.0, init=False, repr=False)


@dataclass(frozen=True)
class Gamma(Tweedie):
    """Half the gamma deviance, with a log link. For positive amounts."""

    power: float = field(default=2.0, init=False, repr=False)


@dataclass(frozen=True)
class LogLoss(Loss):
    """Binary log loss. The target is Boolean or from 0 to 1, and the prediction is a probability."""

    link = "logit"
    max_step = 2.0

    def value(self, y: pl.Expr, f: pl.Expr) -> pl.Expr:
        # log(1 + exp(f)) - y·f, arranged so that an overflow of exp does no harm.
        odds_against = (-f).exp()
        return (pl.min_horizontal(odds_against, 1.0 / odds_against) + 1.0).log() + ((f > 0) - y) * f

    def negative_gradient(self, y: pl.Expr, f: pl.Expr) -> pl.Expr:
        return y - LOGIT.inverse(f)

    def hessian(self, y: pl.Expr, f: pl.Expr) -> pl.Expr:
        odds_against = (-f).exp()
        return 1.0 / (1.0 / odds_against + odds_against + 2.0)  # p·(1 - p)

    def start(self, y: pl.Expr, f: pl.Expr, rows: AllRows) -> float:
        if rows.mean(y) == 0 or rows.mean(1.0 - y) == 0:
            raise PlboostError("The target has one class only. Log loss needs rows of both.")
        return super().start(y, f, rows)

    def target_rule(self, y: pl.Expr) -> tuple[pl.Expr, str]:
        return y.is_between(0, 1), "from 0 to 1"
