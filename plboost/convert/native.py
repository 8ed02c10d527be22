"""A model as a plain Polars expression, which runs with no Python callback."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import polars as pl
import polars.selectors as cs

from plboost.convert.branches import Branches
from plboost.convert.formula import Operand, Operator, add_in_halves, formula
from plboost.data.bins import CategoryBins
from plboost.data.derived import Derived
from plboost.data.schema import Feature, column
from plboost.data.spelling import either_spelling
from plboost.data.trend import Trend
from plboost.losses.outputs import PREDICTION, Output, Outputs
from plboost.runtime.arrays import Bools, Floats
from plboost.trees.booster import Booster

_OPERATORS = {"+": pl.Expr.add, "-": pl.Expr.sub, "*": pl.Expr.mul, "/": pl.Expr.truediv}


def native_expr(booster: Booster, output: Output = "prediction") -> pl.Expr:
    language = _Polars()
    return language.with_shared(formula(booster, language, output)).alias(PREDICTION)


def _compare(values: pl.Expr, threshold: pl.Expr, above: bool) -> pl.Expr:
    return values > threshold if above else values <= threshold


def _nanoseconds(feature: Feature, values: pl.Expr) -> pl.Expr:
    if feature.type == "time":
        return values.cast(pl.Time).to_physical().cast(pl.Int128)
    kind = pl.Duration if feature.type == "duration" else pl.Datetime
    coarse, fine = (
        values.cast(kind(unit), strict=False).to_physical().cast(pl.Int128) for unit in ("us", "ns")
    )
    # Nanoseconds overflow beyond 292 years, where no dtype has them anyway.
    return pl.when(coarse.abs() < 2**63 // 1000).then(fine).otherwise(coarse * 1000)


class _Polars(Branches[pl.Expr]):
    def __init__(self) -> None:
        self._shared: list[pl.Expr] = []
        self._a_column: pl.Expr | None = None

    def share(self, values: pl.Expr) -> pl.Expr:
        self._shared.append(values.alias(name := f"shared_{len(self._shared)}"))
        return pl.field(name)

    def with_shared(self, result: pl.Expr) -> pl.Expr:
        """What is shared becomes the fields of a struct, which has a row for each row even if all are constant."""
        if self._a_column is not None and not self._shared:
            return result
        rows = pl.repeat(False, pl.len()) if self._a_column is None else self._a_column.is_null()
        fields = pl.struct(rows.alias("rows"))
        for field in [*self._shared, result.alias(PREDICTION)]:
            fields = fields.struct.with_fields(field)
        return fields.struct.field(PREDICTION)

    def number(self, value: float) -> pl.Expr:
        return pl.lit(value, pl.Float64)

    def integer(self, value: int) -> pl.Expr:
        return pl.lit(value, pl.UInt32)

    def column(self, feature: Feature) -> pl.Expr:
        self._a_column, exact = column(feature.name), cs.by_name(feature.name, require_all=False)
        if "_" not in feature.name:
            return self._a_column
        self._a_column = pl.struct(exact, either_spelling([feature.name]) - exact).struct[0]
        return self.share(self._a_column)

    def as_float(self, operand: Operand[pl.Expr]) -> pl.Expr:
        return operand.values.cast(pl.Float64).fill_nan(None)

    def as_text(self, values: pl.Expr, *, codes: bool) -> pl.Expr:
        text = values.cast(pl.String)
        if not codes:
            return text
        # Each branch must be valid for every dtype that the column may turn out to have.
        dtype, floats = pl.dtype_of(values), values.to_physical().cast(pl.Float64, strict=False)
        whole = pl.when(floats == floats.floor()).then(floats.cast(pl.Int128, strict=False).cast(pl.String))
        others = self.choose(dtype.matches(cs.decimal()), text.str.replace(r"\.0+$", ""), text)
        return self.share(self.choose(dtype.matches(cs.float()), whole, others))

    def derive(self, derived: Derived, sources: Sequence[Operand[pl.Expr]]) -> pl.Expr:
        return derived.expression([each.feature for each in sources], [each.values for each in sources])

    def level(self, trend: Trend, time: Operand[pl.Expr]) -> pl.Expr:
        return trend.level()

    def apply(self, left: pl.Expr, operator: Operator, right: pl.Expr) -> pl.Expr:
        return _OPERATORS[operator](left, right)

    def exp(self, values: pl.Expr) -> pl.Expr:
        return values.exp()

    def log(self, values: pl.Expr) -> pl.Expr:
        return values.log()

    def total(self, terms: list[pl.Expr]) -> pl.Expr:
        return add_in_halves(terms, pl.Expr.add)

    def respond(self, outputs: Outputs, raw: list[pl.Expr], output: Output) -> pl.Expr:
        if outputs.label is not None:  # such a response reads each raw output several times
            together = self.share(pl.concat_arr(raw))
            raw = [together.arr.get(position) for position in range(len(raw))]
        return outputs.response(raw, output)

    def choose(self, test: pl.Expr, if_true: pl.Expr, otherwise: pl.Expr) -> pl.Expr:
        return pl.when(test).then(if_true).otherwise(otherwise)

    def fails(self, test: pl.Expr) -> pl.Expr:
        return test.ne_missing(True)

    def compare_float(self, operand: Operand[pl.Expr], threshold: float, *, above: bool) -> pl.Expr:
        # NaN compares above every number. Negated it still does, and so fails this test too.
        values = operand.values.cast(pl.Float64)
        return -values < self.number(-threshold) if above else values <= self.number(threshold)

    def compare_integer(self, operand: Operand[pl.Expr], threshold: int, *, above: bool) -> pl.Expr:
        exact = _compare(operand.values.cast(pl.Int128, strict=False), pl.lit(threshold, pl.Int128), above)
        return exact.fill_null(self.compare_float(operand, threshold, above=above))

    def compare_time(self, operand: Operand[pl.Expr], nanoseconds: int, *, above: bool) -> pl.Expr:
        return _compare(_nanoseconds(*operand), pl.lit(nanoseconds, pl.Int128), above)

    def is_present(self, operand: Operand[pl.Expr]) -> pl.Expr:
        return (self.as_float(operand) if operand.feature.is_numeric else operand.values).is_not_null()

    def is_among(self, text: pl.Expr, categories: Sequence[str]) -> pl.Expr:
        return text.is_in(list(categories))

    def bin_of(self, text: pl.Expr, bins: CategoryBins) -> pl.Expr:
        return text.replace_strict(bins.categories, bins.bins, default=None, return_dtype=pl.Int64)

    def is_flagged(self, bin: pl.Expr, flags: Bools) -> pl.Expr:
        return bin.is_in((np.flatnonzero(flags) + 1).tolist())

    def sum_rows(self, table: Floats, rows: list[pl.Expr], bounds: list[int]) -> list[pl.Expr]:
        vector = pl.Array(pl.Float64, table.shape[1])
        vectors = [
            row.replace_strict(
                pl.Series(range(start, stop)), pl.Series(table[start:stop]), return_dtype=vector
            )
            for row, (start, stop) in zip(rows, pairwise(bounds), strict=True)
        ]
        totals = self.share(self.total(vectors))
        return [totals.arr.get(position) for position in range(table.shape[1])]
