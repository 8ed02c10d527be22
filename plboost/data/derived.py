"""Features computed from a user's columns. Each is a small recipe, which a model file stores as plain data."""

import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import polars as pl

from plboost.data.schema import Feature, column, feature_type
from plboost.errors import PlboostError

Recipe = Literal[
    "time_of_day", "weekday", "day", "month", "day_of_year", "part", "pair", "sum", "difference", "product",
    "ratio", "masked", "filled",
]  # fmt: skip

#: Milliseconds since 1970. Beyond the years 1 to 9999, as for SQL's 'infinity', calendar parts are missing.
CALENDAR_SPAN = -62_135_596_800_000, 253_402_300_799_999
#: Of a timestamp on the clock of the zone that it was trained in. Seconds count from 0, and the rest from 1.
CALENDAR: dict[Recipe, Callable[[pl.Expr], pl.Expr]] = {
    "time_of_day": lambda at: (at.dt.time().to_physical() // 10**9).cast(pl.Int32),
    "weekday": lambda at: at.dt.weekday(),  # from Monday
    "day": lambda at: at.dt.day(),
    "month": lambda at: at.dt.month(),
    "day_of_year": lambda at: at.dt.ordinal_day(),
}
#: Of two numbers as 64-bit floats. NaN is missing, and so is a ratio to zero.
ARITHMETIC: dict[Recipe, Callable[[pl.Expr, pl.Expr], pl.Expr]] = {
    "sum": operator.add,
    "difference": operator.sub,
    "product": operator.mul,
    "ratio": lambda above, below: pl.when(below != 0).then(above / below),
}
#: A pair is two categories' texts with this between them, and is missing if either is.
PAIR_SEPARATOR = "\x1f"
#: A number's text in a pair is its digits, whatever its dtype. It has none unless it is whole and below this.
PAIRED_NUMBERS_BELOW = 2.0**53
#: What a "filled" category has in place of null, so that a split can tell null from a name that it never saw.
NO_CATEGORY = "\x1f"

_SAME_SHAPE = "Give it the shape that it had in training"


@dataclass(frozen=True)
class Derived:
    """`feature` is what the trees split on. Its `sources` are the user's columns, or earlier derived features."""

    feature: Feature
    recipe: Recipe
    sources: tuple[str, ...]
    #: For a "part": the Struct fields and Array positions that lead to it.
    path: tuple[str | int, ...] = ()
    #: For a "masked" number: values from the first to the second count as missing.
    band: tuple[float, ...] = ()

    def expression(self, sources: Sequence[Feature], values: Sequence[pl.Expr]) -> pl.Expr:
        """From each source's feature and its values."""
        if self.recipe in CALENDAR:
            return _calendar_part(self.recipe, sources[0].time_zone, values[0])
        if self.recipe in ARITHMETIC:
            return ARITHMETIC[self.recipe](*(numbers.cast(pl.Float64) for numbers in values))
        if self.recipe == "pair":
            return pl.concat_str(map(text_in_pair, sources, values), separator=PAIR_SEPARATOR)
        if self.recipe == "masked":
            number = values[0].cast(pl.Float64)
            return pl.when(~number.is_between(self.band[0], self.band[1])).then(number)
        if self.recipe == "filled":
            return values[0].cast(pl.String).fill_null(NO_CATEGORY)
        part = values[0]
        for step in self.path:
            part = part.struct.field(step) if isinstance(step, str) else part.arr.get(step)
        return part


def text_in_pair(feature: Feature, values: pl.Expr) -> pl.Expr:
    if not feature.is_numeric:
        return values.cast(pl.String)
    number = values.cast(pl.Float64)
    is_whole = (number == number.floor()) & (number.abs() < PAIRED_NUMBERS_BELOW)
    return pl.when(is_whole).then(number).cast(pl.Int64).cast(pl.String)


def _calendar_part(recipe: Recipe, zone: str | None, instants: pl.Expr) -> pl.Expr:
    """A date is its midnight, and no zone means UTC, as for a split on the column itself."""
    since = instants.cast(pl.Datetime("ms", "UTC")).to_physical()
    # Polars reads the clock once for all of a column's parts, as long as no condition lies inside it.
    clock = since.clip(*CALENDAR_SPAN).cast(pl.Datetime("ms"))
    if zone not in (None, "UTC"):
        clock = clock.dt.convert_time_zone(zone).dt.replace_time_zone(None)
    elif recipe != "time_of_day":
        clock = clock.dt.date()  # whose parts are quicker to find
    return pl.when(since.is_between(*CALENDAR_SPAN)).then(CALENDAR[recipe](clock))


def require_parts(derived: Sequence[Derived], schema: Mapping[str, pl.DataType]) -> None:
    """Refuse a Struct or Array column that lacks a part, or an Array of another width than in training."""
    parts = [each for each in derived if each.recipe == "part"]
    reached = {(*part.sources, *part.path[: at + 1]) for part in parts for at in range(len(part.path))}
    for part in parts:
        (name,), whole = part.sources, schema[part.sources[0]]
        feature_type(part.feature.name, dtype_of_part(part, whole))
        for depth in range(len(part.path)):
            above = dtype_of_part(replace(part, path=part.path[:depth]), whole)
            if isinstance(above, pl.Array) and (name, *part.path[:depth], above.size - 1) not in reached:
                raise PlboostError(
                    f"Column {name!r} has dtype {whole}, which is wider than in training. {_SAME_SHAPE}."
                )


def dtype_of_part(part: Derived, whole: pl.DataType) -> pl.DataType:
    dtype = whole
    for step in part.path:
        if isinstance(dtype, pl.Struct) and step in (known := dtype.to_schema()):
            dtype = known[step]  # type: ignore[assignment, index]
        elif isinstance(dtype, pl.Array) and isinstance(step, int) and step < dtype.size:
            dtype = dtype.inner  # type: ignore[assignment]
        elif dtype != pl.Null:
            fix = "Cast the List to an Array" if dtype == pl.List else _SAME_SHAPE
            raise PlboostError(
                f"Column {part.sources[0]!r} has dtype {whole}, which lacks the part {part.feature.name!r}. {fix}."
            )
    return dtype


def inputs_of(features: Sequence[Feature], derived: Iterable[Derived]) -> tuple[Feature, ...]:
    """What trees split on: the user's columns, then the derived features."""
    return (*features, *(each.feature for each in derived))


def derived_expressions(features: Sequence[Feature], derived: Sequence[Derived]) -> dict[str, pl.Expr]:
    """Each derived feature as an expression of the user's columns."""
    by_name = {feature.name: feature for feature in inputs_of(features, derived)}
    made: dict[str, pl.Expr] = {}
    for each in derived:
        values = [made[name] if name in made else column(name) for name in each.sources]
        made[each.feature.name] = each.expression([by_name[name] for name in each.sources], values)
    return made


def origins(features: Sequence[Feature], derived: Sequence[Derived]) -> Mapping[str, tuple[str, ...]]:
    """For each input, the user's columns that it comes from."""
    found: dict[str, tuple[str, ...]] = {feature.name: (feature.name,) for feature in features}
    for each in derived:
        found[each.feature.name] = tuple(
            dict.fromkeys(name for source in each.sources for name in found[source])
        )
    return found
