"""A loss's leaf, taken apart into the sums and quantiles that it asks for, and a formula of them."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
import polars as pl

from plboost.losses.base import Loss
from plboost.runtime.arrays import Floats
from plboost.training.growth.nodes import Leaves
from plboost.training.rows.columns import F, Y, collect, columns_used, frame_of, is_row_by_row, row_weight

#: The number of the statistic that is a leaf's summed weight.
TOTAL_WEIGHT = 0


class Statistic(NamedTuple):
    values: pl.Expr
    level: float | None  # of a quantile; None for a weighted sum


def statistic_name(number: int) -> str:
    return f"statistic {number}"


class LeafPlan:
    """A `LeafRows` that notes what it is asked, and answers with a column that stands for the result."""

    def __init__(self, loss: Loss, *, weighted: bool) -> None:
        self.loss, self.weight = loss, row_weight(weighted)
        self.statistics: list[Statistic] = []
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
        return pl.col(statistic_name(number))

    def needs(self, number: int) -> set[int]:
        """The earlier statistics that this one is computed from."""
        used = columns_used(self.statistics[number].values)
        return {earlier for earlier in range(number) if statistic_name(earlier) in used}

    def is_exact(self) -> bool:
        """Whether the statistics are all that the leaf takes from its rows."""
        results = set(map(statistic_name, range(len(self.statistics))))
        expressions = [self.value, *(statistic.values for statistic in self.statistics)]
        return results.issuperset(columns_used(self.value)) and (
            not self.loss.is_row_by_row or all(map(is_row_by_row, expressions))
        )

    def leaves(
        self,
        quantiles: Callable[[int, float, Mapping[int, Floats]], Floats],
        sums: Callable[[list[int], Mapping[int, Floats]], Floats],
    ) -> Leaves:
        """Each function takes statistics by number, with the results that those need.

        Quantiles go first, so that all the sums that can share a pass do.
        """
        results: dict[int, Floats] = {}
        needs = [self.needs(number) for number in range(len(self.statistics))]
        while ready := [n for n, needed in enumerate(needs) if n not in results and needed <= results.keys()]:
            levels = {n: level for n in ready if (level := self.statistics[n].level) is not None}
            for number, level in levels.items():
                results[number] = quantiles(number, level, {n: results[n] for n in needs[number]})
            if not levels:
                known = {n: results[n] for number in ready for n in needs[number]}
                results |= zip(ready, sums(ready, known), strict=True)
        named = {statistic_name(number): result for number, result in results.items()}
        by_leaf = frame_of([pl.Series(name, named[name]) for name in columns_used(self.value)])
        value = collect(by_leaf.lazy().select(self.value)).to_series().cast(pl.Float64).to_numpy()
        weight, hessian = results[TOTAL_WEIGHT], named[self.total_hessian.meta.output_name()]
        return Leaves(np.where(weight > 0, value, 0.0), weight, hessian)
