"""The per-row columns that losses are evaluated on, and the `y` and `f` expressions that stand for them.

Two savings are found by watching what a loss does with those expressions, so that a user's loss gets them
too. One that only ever uses `y - f` is run on a single column of residuals. One that uses `f.exp()`, or the
exponential of any multiple of `f`, has that kept as a column.
"""

from typing import Any, cast

import polars as pl

from plboost.errors import PlboostError
from plboost.runtime.arrays import Floats
from plboost.runtime.unstable import UNOPTIMISED

TARGET, RAW, RESIDUAL, WEIGHT = "target", "raw", "residual", "weight"
GRADIENT, HESSIAN = "gradient", "hessian"  # both times the weight
LEAF, VALUE = "leaf", "value"  # the second holds whatever a quantile is taken of

_EXP_OF_RAW_TIMES = "exp of raw times "
_IN_MEMORY = pl.InMemoryEngine(monitoring=False)  # nobody wants a record of each round's queries


class _Raw(pl.Expr):
    """A multiple of the raw prediction."""

    _factor = 1.0

    def exp(self) -> pl.Expr:
        return pl.col(f"{_EXP_OF_RAW_TIMES}{self._factor!r}")

    def __mul__(self, other: Any) -> pl.Expr:
        product = super().__mul__(other)
        return self._as_multiple(product, other) if isinstance(other, int | float) else product

    __rmul__ = __mul__

    def __neg__(self) -> pl.Expr:
        return self._as_multiple(super().__neg__(), -1)

    def _as_multiple(self, expression: Any, factor: float) -> "_Raw":
        expression.__class__, expression._factor = _Raw, self._factor * float(factor)
        return cast(_Raw, expression)


class _Target(pl.Expr):
    def __sub__(self, other: Any) -> pl.Expr:
        return pl.col(RESIDUAL) if other is F else super().__sub__(other)


Y, F = pl.col(TARGET), pl.col(RAW)
Y.__class__, F.__class__ = _Target, _Raw


EXP_OF_RAW = F.exp().meta.output_name()


def exponent_factor(name: str) -> float | None:
    """The c of a column that holds exp(c·f)."""
    return float(name.removeprefix(_EXP_OF_RAW_TIMES)) if name.startswith(_EXP_OF_RAW_TIMES) else None


def derived(name: str) -> pl.Expr:
    """How to compute a column. Either the raw prediction or the residual is always stored."""
    if name == RAW:
        return pl.col(TARGET) - pl.col(RESIDUAL)
    if (factor := exponent_factor(name)) is not None:
        return (pl.col(RAW) * factor).exp()
    if name != RESIDUAL:
        raise PlboostError(f"A loss is an expression of `y` and `f`. It cannot read a column {name!r}.")
    return pl.col(TARGET) - pl.col(RAW)


def frame_of(columns: list[pl.Series]) -> pl.DataFrame:
    """Several times as quick as `pl.DataFrame(columns)`, which counts in a small table's round."""
    return columns[0].to_frame().hstack(columns[1:], in_place=True) if columns else pl.DataFrame()


def collect(query: pl.LazyFrame) -> pl.DataFrame:
    """Run a small, hand-planned query. Unlike streaming, the in-memory engine adds in a fixed order."""
    return query.collect(engine=_IN_MEMORY, optimizations=UNOPTIMISED)


def planned(query: pl.LazyFrame) -> pl.LazyFrame:
    """For a query that runs every round. Once asked for its schema, Polars keeps the plan."""
    query.collect_schema()
    return query


def collect_groups(query: pl.LazyFrame) -> pl.DataFrame:
    """`collect`, for a group-by. This hands it to Polars' threads once, where `collect` does so for each step."""
    return pl.collect_all([query], engine=_IN_MEMORY, optimizations=UNOPTIMISED)[0]


def times_weight(values: pl.Expr | None, weighted: bool) -> pl.Expr:
    """None stands for 1."""
    if values is None:
        return pl.col(WEIGHT) if weighted else pl.lit(1.0)
    return values * pl.col(WEIGHT) if weighted else values


def row_weight(weighted: bool) -> pl.Expr:
    """Each row's weight inside a group-by of leaves, where a literal 1 would count only once."""
    return pl.col(WEIGHT) if weighted else (pl.col(LEAF) >= 0).cast(pl.Float64)


def of_own_leaf(numbers: Floats) -> pl.Expr:
    """An aggregation that gives each leaf its entry of `numbers`."""
    return pl.lit(pl.Series(numbers)).get(pl.col(LEAF).first())


def columns_used(*expressions: pl.Expr) -> list[str]:
    return list(dict.fromkeys(name for expression in expressions for name in expression.meta.root_names()))


def is_row_by_row(values: pl.Expr) -> bool:
    schema = dict.fromkeys([LEAF, *columns_used(values)], pl.Float64)
    # Polars counts a bare aggregation as separable, but not one beside a column.
    return values.cast(pl.Float64).add(pl.col(LEAF)).meta.is_row_separable(schema=schema)
