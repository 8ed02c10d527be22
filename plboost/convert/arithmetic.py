"""Derived features, the trend and the response, spelt out for a language that cannot run Polars' expressions."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cache
from typing import Generic

import numpy as np
import polars as pl

from plboost.convert.formula import Operand, Operator, T, add_in_halves
from plboost.data.derived import (
    CALENDAR,
    CALENDAR_SPAN,
    NO_CATEGORY,
    PAIR_SEPARATOR,
    PAIRED_NUMBERS_BELOW,
    Derived,
    Recipe,
)
from plboost.data.trend import Trend
from plboost.losses.links import LOG, LOGIT, SOFTMAX
from plboost.losses.outputs import Classes, Output, Outputs, Quantiles
from plboost.runtime.arrays import Array, Ints

DAY_MS = 86_400_000
_OPERATORS: dict[Recipe, Operator] = {"sum": "+", "difference": "-", "product": "*", "ratio": "/"}
# Polars knows of no change to any zone's clocks outside these years.
_CLOCKS_CHANGE_BETWEEN = np.array(["1800-01-01", "2101-01-01"], "datetime64[ms]").astype(np.int64)


@cache
def clock_changes(zone: str) -> tuple[Ints, Ints]:
    """The instants at which a zone's clocks change, and its offsets before, between and after them, in ms.

    An export carries these, so that it depends neither on a session's zone nor on an engine's idea of this one.
    """

    def offsets(instants: Ints) -> Ints:
        local = pl.Series(instants).cast(pl.Datetime("ms", "UTC")).dt.convert_time_zone(zone)
        return np.asarray(local.dt.replace_time_zone(None).to_physical().to_numpy() - instants)

    days = np.arange(_CLOCKS_CHANGE_BETWEEN[0], _CLOCKS_CHANGE_BETWEEN[1], DAY_MS)
    daily = offsets(days)
    changed = np.flatnonzero(np.diff(daily))
    before, after = days[changed], days[changed + 1]
    while (after - before > 1).any():
        middle = (before + after) // 2
        is_before = offsets(middle) == daily[changed]
        before, after = np.where(is_before, middle, before), np.where(is_before, after, middle)
    return after, daily[np.append(changed, -1)]


class Arithmetic(ABC, Generic[T]):
    """A vector is several floats for each row."""

    @abstractmethod
    def number(self, value: float) -> T:
        """NaN gives a missing value."""

    @abstractmethod
    def string(self, text: str) -> T: ...

    @abstractmethod
    def as_float(self, operand: Operand[T]) -> T: ...

    @abstractmethod
    def milliseconds(self, operand: Operand[T]) -> T:
        """A date or timestamp as its whole milliseconds since 1970 UTC, in a float."""

    @abstractmethod
    def part(self, derived: Derived, whole: T) -> T: ...

    @abstractmethod
    def share(self, values: T) -> T: ...

    @abstractmethod
    def apply(self, left: T, operator: Operator, right: T) -> T: ...

    @abstractmethod
    def floor(self, values: T) -> T: ...

    @abstractmethod
    def exp(self, values: T) -> T: ...

    @abstractmethod
    def less(self, left: T, right: T) -> T:
        """False or null if either is missing."""

    @abstractmethod
    def choose(self, test: T, if_true: T, otherwise: T) -> T: ...

    @abstractmethod
    def or_else(self, values: T, if_missing: T) -> T: ...

    @abstractmethod
    def join(self, left: T, right: T) -> T:
        """One text after another. It matches no category if either is missing."""

    @abstractmethod
    def digits(self, whole: T) -> T:
        """The text of a float that is a whole number, or is missing."""

    @abstractmethod
    def steps(self, values: T, bounds: Array, heights: Array) -> T:
        """heights[n], where n of the rising bounds are at or below the value. Any height for a missing one."""

    @abstractmethod
    def date_part(self, recipe: Recipe, days: T) -> T:
        """The "day", "month" or "day_of_year" of a number of days since 1970."""

    @abstractmethod
    def vector(self, elements: list[T]) -> T: ...

    @abstractmethod
    def element(self, vector: T, position: int) -> T: ...

    @abstractmethod
    def ordered(self, vector: T, width: int) -> T: ...

    @abstractmethod
    def softmax(self, vector: T) -> T: ...

    @abstractmethod
    def label_of_greatest(self, vector: T, labels: Sequence[str]) -> T:
        """The first, if several are equal."""

    def total(self, terms: list[T]) -> T:
        return add_in_halves(terms, lambda left, right: self.apply(left, "+", right))

    def by(self, values: T, operator: Operator, constant: float) -> T:
        return self.apply(values, operator, self.number(float(constant)))

    def remainder(self, values: T, period: int) -> T:
        return self.apply(values, "-", self.by(self.floor(self.by(values, "/", period)), "*", period))

    def derive(self, derived: Derived, sources: Sequence[Operand[T]]) -> T:
        recipe, first = derived.recipe, sources[0]
        if recipe in CALENDAR:
            return self._calendar(recipe, first)
        if recipe in _OPERATORS:
            left, right = map(self.as_float, sources)
            return self.apply(
                left, _OPERATORS[recipe], self._outside(right, 0, 0) if recipe == "ratio" else right
            )
        if recipe == "pair":
            left, right = map(self._text_in_pair, sources)
            return self.join(self.join(left, self.string(PAIR_SEPARATOR)), right)
        if recipe == "masked":
            return self._outside(self.as_float(first), *derived.band)
        if recipe == "filled":
            return self.or_else(first.values, self.string(NO_CATEGORY))
        assert recipe == "part", recipe
        return self.part(derived, first.values)

    def _text_in_pair(self, operand: Operand[T]) -> T:
        if not operand.feature.is_numeric:
            return operand.values
        number = self._inside(self.as_float(operand), -PAIRED_NUMBERS_BELOW, PAIRED_NUMBERS_BELOW)
        return self.digits(self.choose(self.less(self.floor(number), number), self.number(np.nan), number))

    def _inside(self, values: T, low: float, high: float) -> T:
        """Missing unless strictly between the two."""
        values, missing = self.share(values), self.number(np.nan)
        below = self.choose(self.less(values, self.number(float(high))), values, missing)
        return self.share(self.choose(self.less(self.number(float(low)), values), below, missing))

    def _outside(self, values: T, low: float, high: float) -> T:
        above = self.choose(self.less(self.number(float(high)), values), values, self.number(np.nan))
        return self.choose(self.less(values, self.number(float(low))), values, above)

    def _calendar(self, recipe: Recipe, instants: Operand[T]) -> T:
        clock = self._inside(self.milliseconds(instants), CALENDAR_SPAN[0] - 1, CALENDAR_SPAN[1] + 1)
        if (zone := instants.feature.time_zone) not in (None, "UTC"):
            clock = self.share(self.apply(clock, "+", self.steps(clock, *clock_changes(zone))))
        if recipe == "time_of_day":
            return self.floor(self.by(self.remainder(clock, DAY_MS), "/", 1000))
        days = self.floor(self.by(clock, "/", DAY_MS))
        if recipe == "weekday":  # 1970 began on a Thursday
            return self.by(self.remainder(self.by(days, "+", 3), 7), "+", 1)
        return self.date_part(recipe, days)

    def level(self, trend: Trend, time: Operand[T]) -> T:
        at = self.share(self.as_float(time) if time.feature.is_numeric else self.milliseconds(time))

        def rise(start: float, end: float, slope: float) -> T:
            low, high = self.number(start), self.number(end)
            clipped = self.choose(self.less(at, low), low, self.choose(self.less(high, at), high, at))
            return self.by(self.apply(clipped, "-", low), "*", slope)

        terms = [self.number(trend.levels[0]), *(rise(*piece) for piece in trend.pieces)]
        return self.or_else(self.total(terms), self.number(0.0))

    def respond(self, outputs: Outputs, raw: list[T], output: Output) -> T:
        """As `Outputs.response`, with a vector in place of a struct."""
        if isinstance(outputs, Quantiles):
            return self._quantiles(outputs, raw)
        if output == "raw":
            return raw[0] if len(raw) == 1 else self.vector(raw)
        if not isinstance(outputs, Classes):
            if output == "class":
                return self.less(self.number(0.0), raw[0])
            return {LOG: self.exp, LOGIT: self._logistic}.get(outputs.link, lambda same: same)(raw[0])
        odds = self.vector(raw if outputs.link == SOFTMAX else [self.number(0.0), *raw])
        return self.label_of_greatest(odds, outputs.classes) if output == "class" else self.softmax(odds)

    def _logistic(self, raw: T) -> T:
        return self.apply(self.number(1.0), "/", self.by(self.exp(self.by(raw, "*", -1)), "+", 1))

    def _quantiles(self, outputs: Quantiles, raw: list[T]) -> T:
        ordered = self.ordered(self.vector(raw), len(raw))
        if not outputs.adjustments:
            return ordered
        ordered = self.share(ordered)

        def adjusted(start: int, end: int, share: float, shift: float) -> T:
            low, high = self.element(ordered, start), self.element(ordered, end)
            return self.by(self.apply(low, "+", self.by(self.apply(high, "-", low), "*", share)), "+", shift)

        return self.vector([adjusted(*adjustment) for adjustment in outputs.adjustments])
