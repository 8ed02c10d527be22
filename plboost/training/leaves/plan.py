"""A loss's leaf, taken apart into the sums and quantiles that it asks for, and a formula of them."""

from collections.abc import Mapping
from typing import NamedTuple

import polars as pl

from plboost.losses.base import Loss
from plboost.training.rows.columns import F, Y, columns_used, row_weight

#: The number of the statistic that is a leaf's summed weight.
TOTAL_WEIGHT = 0


class Statistic(NamedTuple):
    values: pl.Expr
    level: float | None  # of a quantile; None for a weighted sum


def statistic_name(number: int) -> str:
    return f"statistic {number}"


class LeafPlan:
    """A `LeafRows` that notes what it is asked, and answers with a column that stands for the result."""

    def __init__(self, loss: Loss, *, weighted: bool, known: Mapping[int, pl.Expr] | None = None) -> None:
        """`known` has the columns of the results that are already in."""
        self.weight = row_weight(weighted)
        self.statistics: list[Statistic] = []
        self._known = known or {}
        self.total_weight = self.sum(pl.lit(1.0))
        self.value = loss.leaf_value(Y, F, self)
        hessian = loss.hessian(Y, F)
        self.total_hessian = self.total_weight if hessian is None else self.sum(hessian)

    def sum(self, values: pl.Expr) -> pl.Expr:
        return self._result(Statistic(values, None))

    def mean(self, values: pl.Expr) -> pl.Expr:
        return self.sum(values) / self.total_weight

    def quantile(self, values: pl.Expr, level: float) -> pl.Expr:
        return self._result(Statistic(values, level))

    def _result(self, wanted: Statistic) -> pl.Expr:
        same = (old.level == wanted.level and old.values.meta.eq(wanted.values) for old in self.statistics)
        number = next((number for number, is_same in enumerate(same) if is_same), len(self.statistics))
        if number == len(self.statistics):
            self.statistics.append(wanted)
        return self._known.get(number, pl.col(statistic_name(number)))

    def needs(self, number: int) -> set[int]:
        """The earlier statistics that this one is computed from."""
        used = columns_used(self.statistics[number].values)
        return {earlier for earlier in range(number) if statistic_name(earlier) in used}
