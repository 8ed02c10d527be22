"""Losses on a softmax: over a row's classes, and over a query's rows."""

from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from plboost.losses.base import AllRows, Loss

#: The column that tells `Ranking` which query a row is of.
QUERY = "query"

_LEAST_PROBABILITY = 1e-300


@dataclass(frozen=True)
class Softmax(Loss):
    """Multiclass log loss. Trees are shared by the classes, with a step for each in every leaf.

    The derivatives are those for one class, or for a set of classes that move together: there `y` is 1 where
    the row is of it and otherwise 0, and `f` is the log of its probability.
    """

    link = "softmax"
    max_step = 2.0

    def value(self, y: pl.Expr, f: pl.Expr | Sequence[pl.Expr]) -> pl.Expr:
        """Also takes class codes as `y`, with a raw output for each class as `f`."""
        if isinstance(f, pl.Expr):
            return -y * pl.max_horizontal(f.exp(), _LEAST_PROBABILITY).log()
        raw = pl.concat_arr(list(f))
        centred = raw - raw.arr.max()
        return centred.arr.eval(pl.element().exp()).arr.sum().log() - centred.arr.get(y.cast(pl.Int64))

    def negative_gradient(self, y: pl.Expr, f: pl.Expr) -> pl.Expr:
        return y - f.exp()

    def hessian(self, y: pl.Expr, f: pl.Expr) -> pl.Expr:
        return (f.exp() * (1.0 - f.exp())).abs()  # a sum of probabilities can round to above 1


@dataclass(frozen=True)
class Ranking(Loss):
    """A listwise loss: the cross-entropy between each row's share of its query's 2^y, and of exp(f).

    Its expressions read the column "query". A query with one row, or with no relevant row, adds nothing.
    """

    max_step = 2.0
    is_row_by_row = False

    def _shares(self, y: pl.Expr, f: pl.Expr) -> tuple[pl.Expr, pl.Expr]:
        """The wanted and the predicted share, scaled so that a query's rows count 1 each, as in other losses."""
        gain, odds = pl.lit(2.0).pow(y), f.exp()  # under 2^y - 1, an irrelevant row would sink without end
        rows = pl.len() * (y.max() > 0)
        return (gain * (rows / gain.sum())).over(QUERY), (odds * (rows / odds.sum())).over(QUERY)

    def value(self, y: pl.Expr, f: pl.Expr) -> pl.Expr:
        wanted, predicted = self._shares(y, f)
        return pl.when(wanted > 0).then(wanted * (wanted / predicted).log()).otherwise(0.0)

    def negative_gradient(self, y: pl.Expr, f: pl.Expr) -> pl.Expr:
        wanted, predicted = self._shares(y, f)
        return wanted - predicted

    def hessian(self, y: pl.Expr, f: pl.Expr) -> pl.Expr:
        predicted = self._shares(y, f)[1]
        return (predicted * (1 - predicted / pl.len().over(QUERY))).abs()

    def start(self, y: pl.Expr, f: pl.Expr, rows: AllRows) -> float:
        return 0.0

    def target_rule(self, y: pl.Expr) -> tuple[pl.Expr, str]:
        return y.is_between(0, 100), "a relevance from 0 to 100"
