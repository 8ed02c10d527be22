"""Making derived features: those that a column's type calls for, and those that `derived=` lists."""

from collections.abc import Iterable, Iterator, Sequence

import polars as pl

from plboost.data.derived import ARITHMETIC, CALENDAR, Derived, Recipe, derived_expressions, inputs_of
from plboost.data.roles import MAX_FEATURES
from plboost.data.schema import Feature, FeatureType
from plboost.errors import PlboostError, suggest

_DAY = 86_400_000  # milliseconds
# Until its cycle has come round, a part only repeats the column itself, and misleads about later times.
_CYCLES: dict[Recipe, int] = {
    "time_of_day": _DAY,
    "weekday": 7 * _DAY,
    "day": 62 * _DAY,
    "month": 366 * _DAY,
    "day_of_year": 366 * _DAY,
}
_SIGNS = {"pair": "&", "sum": "+", "difference": "-", "product": "*", "ratio": "/"}
_NUMBERS: tuple[FeatureType, ...] = ("boolean", "integer", "float")
_TAKES: dict[Recipe, tuple[int, tuple[FeatureType, ...], FeatureType]] = {
    **dict.fromkeys(CALENDAR, (1, ("date", "datetime"), "integer")),
    **dict.fromkeys(ARITHMETIC, (2, _NUMBERS, "float")),
    "pair": (2, ("category", "integer", "boolean"), "category"),
}

#: A recipe's name and then those of its sources, as in ["ratio", "price", "area"].
Listed = Sequence[str]


def nested_parts(features: Sequence[Feature], schema: pl.Schema) -> tuple[Derived, ...]:
    """Each field of a Struct and each element of an Array, at any depth."""

    def below(source: str, name: str, dtype: pl.DataType, path: tuple[str | int, ...]) -> Iterator[Derived]:
        if isinstance(dtype, pl.Struct):
            for field, inner in dtype.to_schema().items():
                yield from below(source, f"{name}.{field}", inner, (*path, field))  # type: ignore[arg-type]
        elif isinstance(dtype, pl.Array):
            for index in range(dtype.size):
                yield from below(source, f"{name}[{index}]", dtype.inner, (*path, index))  # type: ignore[arg-type]
        else:
            yield Derived(Feature.of(_unused(name, taken), dtype), "part", (source,), path)

    taken, parts = set(schema), []
    for name in (feature.name for feature in features if feature.type == "nested"):
        for part in below(name, name, schema[name], ()):
            parts.append(part)
            if len(features) + len(parts) > MAX_FEATURES:
                raise PlboostError(f"With the parts of {name!r} there are over {MAX_FEATURES:,} `features`.")
    return tuple(parts)


def calendar_parts(sample: pl.DataFrame, inputs: Iterable[Feature]) -> list[Listed]:
    """The parts whose cycle the sample goes round, and that vary in it."""
    listed: list[Listed] = []
    for feature in (each for each in inputs if each.type in ("date", "datetime")):
        at = sample[feature.name].alias("at").cast(pl.Datetime("ms")).to_physical()
        span = 0 if at.null_count() == len(at) else int(at.max()) - int(at.min())  # type: ignore[arg-type]
        parts = derive(
            [feature], (), [[part, feature.name] for part, cycle in _CYCLES.items() if span >= cycle], ()
        )
        values = sample.select(
            each.alias(name) for name, each in derived_expressions([feature], parts).items()
        )
        varied = [
            part
            for part, column in zip(parts, values, strict=True)
            if column.alias("").drop_nulls().n_unique() > 1
        ]
        listed += map(as_listed, varied)
    return listed


def derive(
    features: Sequence[Feature], earlier: Sequence[Derived], listed: Iterable[Listed], columns: Iterable[str]
) -> tuple[Derived, ...]:
    """The `earlier` derived features, then those `listed` that are new. Their names keep clear of `columns`."""
    made, inputs = list(earlier), {each.name: each for each in inputs_of(features, earlier)}
    taken = {*columns, *inputs}
    for recipe, *sources in listed:
        if recipe not in _TAKES:
            raise PlboostError(f"`derived` has no recipe {recipe!r}. {suggest(recipe, _TAKES)}")
        count, takes, gives = _TAKES[recipe]
        for name in sources:
            if name not in inputs:
                raise PlboostError(
                    f"`derived` names {name!r}, which is not a feature. {suggest(name, inputs)}"
                )
        if len(sources) != count or any(inputs[name].type not in takes for name in sources):
            raise PlboostError(
                f"In `derived`, {recipe!r} takes {count} of type {' or '.join(takes)}, not {sources}."
            )
        if [recipe, *sources] not in map(as_listed, made):
            name = f" {_SIGNS[recipe]} ".join(sources) if recipe in _SIGNS else f"{recipe}({sources[0]})"
            made.append(Derived(Feature(_unused(name, taken), gives), recipe, tuple(sources)))
            inputs[made[-1].feature.name] = made[-1].feature
    return tuple(made)


def as_listed(derived: Derived) -> list[str]:
    return [derived.recipe, *derived.sources]


def _unused(name: str, taken: set[str]) -> str:
    while name in taken:
        name += "_"
    taken.add(name)
    return name
