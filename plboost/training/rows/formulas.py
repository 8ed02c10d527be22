"""A loss's expressions for one shard, built once."""

from functools import cached_property

import polars as pl

from plboost.errors import PlboostError
from plboost.losses.base import Loss
from plboost.training.leaves.group_by import LeafStatistics, RowsByLeaf
from plboost.training.rows.columns import F, Y, is_row_by_row, times_weight


class Formulas:
    """`gradient`, `hessian` and `value` (its moving term) are for each row, times its weight."""

    def __init__(self, loss: Loss, *, weighted: bool) -> None:
        self.loss, self._weighted, self._hessian = loss, weighted, loss.hessian(Y, F)
        self.has_hessian = self._hessian is not None
        self._for_any_rows: list[pl.Expr] = []

    @cached_property
    def gradient(self) -> pl.Expr:
        return times_weight(self.loss.negative_gradient(Y, F), self._weighted)

    @cached_property
    def hessian(self) -> pl.Expr:
        return times_weight(self._hessian, self._weighted)

    @cached_property
    def value(self) -> pl.Expr:
        return times_weight(self.loss.split_value(Y, F)[0], self._weighted)

    def leaf_aggregations(self, rows: RowsByLeaf) -> list[pl.Expr]:
        """A leaf's value, then its summed weight and Hessian where those are not just its row count."""
        if self._for_any_rows:
            return self._for_any_rows
        statistics = LeafStatistics(rows, self.loss)
        aggregations = [self.loss.leaf_value(Y, F, statistics)]
        aggregations += [statistics.weight.sum()] if self._weighted else []
        aggregations += [] if self._hessian is None else [statistics.sum(self._hessian)]
        self._for_any_rows = [] if statistics.depends_on_rows else aggregations
        return aggregations


def require_rowwise_formulas(loss: Loss) -> None:
    """Rows are evaluated a span at a time, so a statistic taken inside these would be that of one span."""
    for method in ("value", "negative_gradient", "hessian"):
        if (
            loss.is_row_by_row
            and (values := getattr(loss, method)(Y, F)) is not None
            and not is_row_by_row(values)
        ):
            raise PlboostError(
                f"{type(loss).__name__}.{method} has an expression that looks at other rows. "
                "Take statistics from rows.mean and rows.quantile, in `for_round`."
            )
