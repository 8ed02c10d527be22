"""A model's drift over time, which trees cannot extrapolate."""

from dataclasses import dataclass
from itertools import pairwise

import polars as pl

from plboost.data.schema import Feature, column


def time_as_float(time: Feature) -> pl.Expr:
    """A number as it is; a date or timestamp as its whole milliseconds since 1970 UTC."""
    values = column(time.name)
    return (values if time.is_numeric else values.cast(pl.Datetime("ms")).to_physical()).cast(pl.Float64)


@dataclass(frozen=True)
class Trend:
    """A level that runs straight from knot to knot, is flat beyond the outer ones, and is 0 at a missing time.

    It is added to each raw output or, if it `multiplies`, each is multiplied by its exponential.
    """

    time: Feature
    knots: tuple[float, ...]  # rising, as `time_as_float` gives them
    levels: tuple[float, ...]
    multiplies: bool

    @property
    def pieces(self) -> list[tuple[float, float, float]]:
        """Each (start, end, slope). The level is `levels[0]` plus the sum of slope * (clipped time - start)."""
        points = pairwise(zip(self.knots, self.levels, strict=True))
        return [(start, end, (high - low) / (end - start)) for (start, low), (end, high) in points]

    def level(self) -> pl.Expr:
        return self.level_of(time_as_float(self.time).fill_nan(None))

    def level_of(self, time: pl.Expr) -> pl.Expr:
        rises = ((time.clip(start, end) - start) * slope for start, end, slope in self.pieces)
        return sum(rises, pl.lit(self.levels[0], pl.Float64)).fill_null(0.0)
