"""Refusing a loss whose expressions would mean something else on each worker than on all the rows."""

import polars as pl

from plboost.cluster.leaf_plan import LeafPlan, statistic_name
from plboost.errors import PlboostError
from plboost.losses.base import Loss
from plboost.losses.catalogue import loss_per_output
from plboost.training.rows.columns import F, Y, columns_used, is_row_by_row
from plboost.training.rows.formulas import require_rowwise_formulas


def require_exact(whole_loss: Loss) -> None:
    """Check a loss before any row is read."""
    for loss in loss_per_output(whole_loss):
        of_round = loss.for_round(Y, F, _AnyRows(loss))
        require_row_by_row(loss, "value", loss.for_validation().value(Y, F))
        require_rowwise_formulas(of_round)
        require_exact_leaf(of_round, LeafPlan(of_round, weighted=True))


def require_exact_leaf(loss: Loss, plan: LeafPlan) -> None:
    results = set(map(statistic_name, range(len(plan.statistics))))
    expressions = [plan.value, *(statistic.values for statistic in plan.statistics)]
    if not results.issuperset(columns_used(plan.value)) or not all(map(is_row_by_row, expressions)):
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


class _AnyRows:
    def __init__(self, loss: Loss) -> None:
        self._loss = loss

    def quantile(self, values: pl.Expr, level: float = 0.5) -> float:
        require_row_by_row(self._loss, "for_round", values)
        return 1.0

    mean = quantile
