"""A model as a plain Polars expression, which runs with no Python callback."""

from collections.abc import Sequence

import polars as pl

from plboost.convert.formula import add_in_halves, raw_outputs
from plboost.data.schema import Feature, column
from plboost.trees.booster import Booster


def native_expr(booster: Booster) -> pl.Expr:
    raw = raw_outputs(booster, _Polars())
    if booster.offset is None and not any(ensemble.is_split.any() for ensemble in booster.ensembles):
        raw = [pl.repeat(constant, pl.len()) for constant in raw]
    return booster.response(raw)


def _compare(values: pl.Expr, threshold: pl.Expr, above: bool) -> pl.Expr:
    return values > threshold if above else values <= threshold


def _as_float(name: str) -> pl.Expr:
    return column(name).cast(pl.Float64)


def _nanoseconds(feature: Feature) -> pl.Expr:
    values = column(feature.name)
    if feature.type == "time":
        return values.cast(pl.Time).to_physical().cast(pl.Int128)
    kind = pl.Duration if feature.type == "duration" else pl.Datetime
    coarse, fine = (
        values.cast(kind(unit), strict=False).to_physical().cast(pl.Int128) for unit in ("us", "ns")
    )
    # Nanoseconds overflow beyond 292 years, where no dtype has them anyway.
    return pl.when(coarse.abs() < 2**63 // 1000).then(fine).otherwise(coarse * 1000)


class _Polars:
    def number(self, value: float) -> pl.Expr:
        return pl.lit(value, pl.Float64)

    def as_float(self, feature: Feature) -> pl.Expr:
        return _as_float(feature.name).fill_nan(None)

    def compare_float(self, feature: Feature, threshold: float, *, above: bool) -> pl.Expr:
        # NaN compares above every number. Negated it still does, and so fails this test too.
        values = _as_float(feature.name)
        return -values < self.number(-threshold) if above else values <= self.number(threshold)

    def compare_integer(self, feature: Feature, threshold: int, *, above: bool) -> pl.Expr:
        exact = _compare(
            column(feature.name).cast(pl.Int128, strict=False), pl.lit(threshold, pl.Int128), above
        )
        return exact.fill_null(self.compare_float(feature, threshold, above=above))

    def compare_time(self, feature: Feature, nanoseconds: int, *, above: bool) -> pl.Expr:
        return _compare(_nanoseconds(feature), pl.lit(nanoseconds, pl.Int128), above)

    def is_present(self, feature: Feature) -> pl.Expr:
        return (self.as_float(feature) if feature.is_numeric else column(feature.name)).is_not_null()

    def is_among(self, feature: Feature, categories: Sequence[str]) -> pl.Expr:
        return column(feature.name).cast(pl.String).is_in(list(categories))

    def choose(self, test: pl.Expr, if_true: pl.Expr, otherwise: pl.Expr) -> pl.Expr:
        return pl.when(test).then(if_true).otherwise(otherwise)

    def total(self, terms: list[pl.Expr]) -> pl.Expr:
        return add_in_halves(terms, pl.Expr.add)
