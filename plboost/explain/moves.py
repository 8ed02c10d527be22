"""What partial dependence can move: a user's column, or one part of it while the rest stays."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import polars as pl

from plboost.data.derived import CALENDAR, Derived, derived_expressions
from plboost.data.schema import Feature, column, unnamed
from plboost.trees.booster import Booster


def _by_days(recipe: Any) -> Callable[[pl.Expr, pl.Expr], pl.Expr]:
    return lambda at, to: at + pl.duration(days=to - CALENDAR[recipe](at))


#: From a wall-clock time and a value, to the time in the same day, week, month or year that has that value.
_SET: dict[str, Callable[[pl.Expr, pl.Expr], pl.Expr]] = {
    "time_of_day": lambda at, to: at.dt.truncate("1d") + pl.duration(seconds=to.clip(0, 86_399)),
    "weekday": lambda at, to: _by_days("weekday")(at, to.clip(1, 7)),
    "day": lambda at, to: _by_days("day")(at, to.clip(1, at.dt.days_in_month())),
    "month": lambda at, to: at.dt.offset_by((to.clip(1, 12) - at.dt.month()).cast(pl.String) + "mo"),
    "day_of_year": lambda at, to: _by_days("day_of_year")(at, to.clip(1, 365 + at.dt.is_leap_year())),
}


class Movable(NamedTuple):
    feature: Feature
    values: pl.Expr
    #: The user's column that holds it, and how it is derived from that, unless it is the whole column.
    source: Feature
    part: Derived | None = None

    def read(self, rows: pl.DataFrame) -> pl.Series:
        return unnamed(rows.select(self.values).to_series())

    def put(self, values: pl.Expr, whole: pl.Expr, dtype: pl.DataType) -> pl.Expr:
        """The source column, `whole`, with these values in this part."""
        if self.part is None or self.part.recipe not in _SET:
            return _nested(values, whole, dtype, self.part.path if self.part else ())
        zone = self.source.time_zone or "UTC"
        at = whole.cast(pl.Datetime("us", "UTC")).dt.convert_time_zone(zone).dt.replace_time_zone(None)
        moved = _SET[self.part.recipe](at, values.cast(pl.Int64))
        # A time that the clocks skip becomes the one an hour later.
        tries = (moved, moved + pl.duration(hours=1))
        return pl.coalesce(
            each.dt.replace_time_zone(zone, ambiguous="earliest", non_existent="null") for each in tries
        )


def movables(booster: Booster) -> dict[str, Movable]:
    """By name. What is computed from several columns moves only with them."""
    own = {feature.name: feature for feature in booster.features}
    found = {name: Movable(feature, column(name), feature) for name, feature in own.items()}
    values = derived_expressions(booster.features, booster.derived)
    for each in booster.derived:
        if (each.recipe == "part" or each.recipe in _SET) and each.sources[0] in own:
            found[each.feature.name] = Movable(
                each.feature, values[each.feature.name], own[each.sources[0]], each
            )
    return found


def _nested(part: pl.Expr, whole: pl.Expr, dtype: Any, path: Sequence[str | int]) -> pl.Expr:
    """`whole`, with `part` at the end of `path`."""
    if not path:
        return part
    if isinstance(dtype, pl.Struct):
        fields = [(whole.struct[at], field) for at, field in enumerate(dtype.fields)]
        return pl.struct(
            (_nested(part, old, field.dtype, path[1:]) if field.name == path[0] else old).alias(field.name)
            for old, field in fields
        )
    items = [whole.arr.get(at) for at in range(dtype.size)]
    items[int(path[0])] = _nested(part, items[int(path[0])], dtype.inner, path[1:])
    return pl.concat_arr(items).reshape((-1, *dtype.shape))
