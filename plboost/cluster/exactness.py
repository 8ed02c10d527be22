"""Refusing a loss whose expressions would mean something else on each worker than on all the rows."""

import polars as pl

from plboost.errors import PlboostError
from plboost.losses.base import Loss
from plboost.training.leaves.plan import LeafPlan
from plboost.training.rows.columns import F, Y, is_row_by_row
from plboost.training.rows.formulas import require_rowwise_formulas


def require_exact(whole_loss: Loss) -> None:
    """Check what can be known before any row is read. An adaptive loss's rounds are checked as they come."""
    for loss in whole_loss.parts():
        if loss.is_row_by_row:
            require_row_by_row(loss, "value", loss.for_validation().value(Y, F))
        if type(loss).for_round is Loss.for_round:
            require_rowwise_formulas(loss)
            require_exact_leaf(loss, LeafPlan(loss, weighted=True))


def require_exact_leaf(loss: Loss, plan: LeafPlan) -> None:
    if not plan.is_exact():
        raise PlboostError(
            f"{type(loss).__name__}.leaf_value aggregates rows in a way of its own, which cannot be exact on a "
            "cluster. Build it from rows.sum, rows.mean and rows.quantile alone, or fit without `client`."
        )


def require_row_by_row(loss: Loss | None, method: str, values: pl.Expr) -> None:
    if not is_row_by_row(values):
        owner = "The loss's " if loss is None else f"{type(loss).__name__}."
        raise PlboostError(
            f"{owner}{method} has an expression that looks at other rows, which cannot be exact on a cluster. "
            "Take statistics from rows.mean and rows.quantile, in `for_round`, or fit without `client`."
        )
