"""Values, derived features and trends in a reader's words."""

import calendar
from collections import defaultdict
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta

import numpy as np

from plboost.data.derived import CALENDAR, Derived
from plboost.data.trend import Trend
from plboost.trees.booster import Booster

CALENDAR_NAMES = {"weekday": calendar.day_name[:], "month": calendar.month_name[1:]}
_LONGEST_VALUE, _MOST_LISTED = 80, 6
_PARTS = {"day": "day of month", "time_of_day": "time of day", "day_of_year": "day of year"}
_JOINED = {"pair": "with", "sum": "plus", "difference": "less", "product": "times", "ratio": "over"}
_MONTH = 30 * 86_400_000  # milliseconds
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def shortened(text: str, length: int) -> str:
    return text if len(text) <= length else text[: length - 1] + "…"


def readable(value: object) -> str:
    """A value as a reader wants it: four significant digits, but every digit of a whole number."""
    if isinstance(value, float):
        return f"{value:,.0f}" if 1000 <= abs(value) < 1e15 else f"{value:.4g}"
    return "" if value is None else shortened(str(value), _LONGEST_VALUE)


def listed(names: Sequence[str], most: int = _MOST_LISTED) -> str:
    *others, last = [*names[:most], *[f"{len(names) - most:,} more"] * (len(names) > most)]
    return f"{', '.join(others)} and {last}" if others else last


def calendar_value(recipe: str, number: int) -> str:
    """A calendar part's value as people write it."""
    if recipe == "time_of_day":
        minutes, seconds = divmod(min(max(number, 0), 86_399), 60)
        return f"{minutes // 60:02}:{minutes % 60:02}" + f":{seconds:02}" * (seconds > 0)
    names = CALENDAR_NAMES.get(recipe, [])
    return names[number - 1] if 0 < number <= len(names) else str(number)


def derived_words(booster: Booster) -> str:
    """The derived features that some split uses, such as "weekday and month of date; price over area"."""
    splits = booster.split_totals()[1, len(booster.features) :]
    of_column: defaultdict[str, list[Derived]] = defaultdict(list)
    combined = []
    for each in (each for each, count in zip(booster.derived, splits, strict=True) if count):
        if each.recipe in _JOINED:
            combined.append(f" {_JOINED[each.recipe]} ".join(each.sources))
        elif each.recipe in CALENDAR or each.recipe == "part":  # the rest only recode missing values
            of_column[each.sources[0]].append(each)
    columns_with: defaultdict[str, list[str]] = defaultdict(list)
    for name, parts in of_column.items():
        if parts[0].recipe in CALENDAR:
            columns_with[listed([_PARTS.get(part.recipe, part.recipe) for part in parts])].append(name)
        else:
            columns_with[f"{len(parts):,} part{'s' * (len(parts) > 1)}"].append(name)
    phrases = [f"{parts} of {listed(names)}" for parts, names in columns_with.items()] + combined
    more = len(phrases) - _MOST_LISTED
    return "; ".join(phrases[:_MOST_LISTED] + [f"and {more:,} more"] * (more > 0))


def trend_words(trend: Trend, link: str) -> str:
    """Its whole change, from the first knot to the last."""
    first, last, change = trend.knots[0], trend.knots[-1], trend.levels[-1] - trend.levels[0]
    if trend.multiplies or link == "log":
        amount = f"{abs(np.expm1(min(change, 700))):,.1%}"
    else:
        amount = readable(abs(float(change))) + " on the raw scale" * (link != "identity")
    if trend.time.is_numeric:
        span = f"as {trend.time.name} goes from {first:.10g} to {last:.10g}"
    else:
        with_clock = last - first < _MONTH
        span = f"as {trend.time.name} goes from {_moment(first, with_clock)} to {_moment(last, with_clock)}"
    return f"{'falls' if change < 0 else 'rises'} by {amount} {span}, and is flat after that"


def _moment(milliseconds: float, with_clock: bool) -> str:
    try:
        return f"{_EPOCH + timedelta(milliseconds=milliseconds):%Y-%m-%d{' %H:%M UTC' * with_clock}}"
    except OverflowError:
        return "the far " + ("future" if milliseconds > 0 else "past")
