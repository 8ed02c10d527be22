"""A loss's queries on one shard, planned once."""

from functools import cached_property

import polars as pl

from plboost.errors import PlboostError
from plboost.losses.base import Loss
from plboost.training.rows.columns import F, Y, is_row_by_row, times_weight
from plboost.training.rows.row_frames import Query, RowFrames


class Formulas:
    """Each row's values, times its weight."""

    def __init__(self, loss: Loss, frames: RowFrames) -> None:
        self.loss, self._frames = loss, frames

    @cached_property
    def gradient(self) -> Query:
        return self._prepare(self.loss.negative_gradient(Y, F))

    @cached_property
    def gradient_and_hessian(self) -> Query:
        return self._prepare(self.loss.negative_gradient(Y, F), self.loss.hessian(Y, F))

    @cached_property
    def value(self) -> Query:
        """The term of the loss that trees move."""
        return self._prepare(self.loss.split_value(Y, F)[0])

    def _prepare(self, *values: pl.Expr | None) -> Query:
        return self._frames.prepare(*(times_weight(each, self._frames.weighted) for each in values))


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
