"""Which dtypes can be features, which stand in for which, and how columns bind by name."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Literal

import polars as pl
import polars.selectors as cs

from plboost.errors import PlboostError, suggest

FeatureType = Literal[
    "boolean", "integer", "float", "date", "datetime", "time", "duration", "category", "nested", "empty"
]

TEXT = (pl.String, pl.Categorical, pl.Enum)

# Types of one family are interchangeable between training and scoring.
_FAMILIES: dict[FeatureType, str] = {
    "boolean": "numbers",
    "integer": "numbers",
    "float": "numbers",
    "date": "dates or timestamps",
    "datetime": "dates or timestamps",
    "time": "times of day",
    "duration": "durations",
    "category": "text",
    "nested": "structs or arrays",
    "empty": "nulls",
}
_TYPES: dict[type, FeatureType] = {
    pl.Boolean: "boolean",
    pl.Date: "date",
    pl.Datetime: "datetime",
    pl.Time: "time",
    pl.Duration: "duration",
    pl.String: "category",
    pl.Categorical: "category",
    pl.Enum: "category",
    pl.Struct: "nested",
    pl.Array: "nested",
    pl.Null: "empty",
}


def column(name: str) -> pl.Expr:
    """The column of exactly this name: `pl.col` would read "*" or "^a$" as a pattern."""
    is_pattern = name == "*" or (name.startswith("^") and name.endswith("$"))
    return cs.by_name(name).as_expr() if is_pattern else pl.col(name)


def named_in(*given: object) -> list[str]:
    """The columns that these names, expressions and lists of them ask for by name."""
    names: list[str] = []
    for each in given:
        if isinstance(each, str):
            names.append(each)
        elif isinstance(each, pl.Expr):
            names += each.meta.root_names()
        elif isinstance(each, list | tuple):
            names += named_in(*each)
    return names


def columns_read(expression: pl.Expr, schema: pl.Schema) -> set[str]:
    """Unlike `meta.root_names`, this includes those that a selector or a pattern picks."""
    if expression.meta.is_column_selection():
        return set(cs.expand_selector(schema, expression, strict=False))
    return {name for part in expression.meta.pop() for name in columns_read(part, schema)}


def unnamed(values: pl.Series) -> pl.Series:
    """Many Series methods run as `pl.col(name)`, and so fail on a name that reads as a pattern."""
    return values.alias("")


def feature_type(name: str, dtype: pl.DataType) -> FeatureType:
    if dtype.is_numeric():
        return "integer" if dtype.is_integer() else "float"
    if dtype.base_type() in _TYPES:
        return _TYPES[dtype.base_type()]
    fix = "Cast it to String or a number"
    if dtype == pl.List:
        fix = "Make it an Array with .list.to_array(width), or sum it up with .list.len() or .list.mean()"
    raise PlboostError(
        f"Column {name!r} has dtype {dtype}, which cannot be a feature. {fix}, or leave it out of `features`."
    )


@dataclass(frozen=True)
class Feature:
    """A column that a model reads. An "empty" one held no value in training, and is ignored.

    A "nested" one, a Struct or an Array, is read only through the features that are derived from its parts.
    """

    name: str
    type: FeatureType
    time_zone: str | None = None

    @classmethod
    def of(cls, name: str, dtype: pl.DataType) -> "Feature":
        return cls(name, feature_type(name, dtype), getattr(dtype, "time_zone", None))

    @property
    def dtype(self) -> pl.DataType:
        """The widest dtype of the feature's type."""
        dtypes: dict[FeatureType, pl.DataType] = {
            "boolean": pl.Boolean(),
            "integer": pl.Int64(),
            "float": pl.Float64(),
            "date": pl.Date(),
            "datetime": pl.Datetime("us", self.time_zone),
            "time": pl.Time(),
            "duration": pl.Duration("us"),
            "category": pl.String(),
            "nested": pl.Struct({}),
            "empty": pl.Null(),
        }
        return dtypes[self.type]

    @property
    def is_numeric(self) -> bool:
        return _FAMILIES[self.type] == "numbers"

    def accepts(self, dtype: pl.DataType) -> bool:
        return _FAMILIES[feature_type(self.name, dtype)] == _FAMILIES[self.type]

    def conform(self, values: pl.Series) -> pl.Series:
        """`values` if they are of this feature's family; nulls if none is present; else a refusal.

        Categories also take whole numbers, by their decimal text.
        """
        if self.accepts(values.dtype):
            return values
        if self.type == "category" and values.dtype.is_numeric():
            return _codes_as_text(values)
        if self.type != "empty" and count_missing(values) < len(values):
            raise PlboostError(
                f"Column {self.name!r} has dtype {values.dtype}, but the model was trained on "
                f"{_FAMILIES[self.type]} there. Cast it to {self.dtype}."
            )
        return pl.Series(dtype=self.dtype).clear(len(values))


def _codes_as_text(values: pl.Series) -> pl.Series:
    codes = unnamed(values)
    if not codes.dtype.is_integer():
        numbers = codes.fill_nan(None) if codes.dtype.is_float() else codes
        if (codes := numbers.cast(pl.Int128, strict=False)).cast(numbers.dtype).ne_missing(numbers).any():
            raise PlboostError(
                f"Column {values.name!r} has fractions, but the model was trained on categories there. "
                "Give their text, or whole numbers."
            )
    return codes.cast(pl.String).alias(values.name)


def count_missing(values: pl.Series) -> int:
    """How many values are null or NaN."""
    return values.null_count() + (int(unnamed(values).is_nan().sum()) if values.dtype.is_float() else 0)


def require_columns(names: Iterable[str], present: Iterable[str], role: str) -> None:
    known = dict.fromkeys(present)
    if absent := [name for name in names if name not in known]:
        others = f" Also missing: {', '.join(map(repr, absent[1:6]))}." if absent[1:] else ""
        raise PlboostError(
            f"The data has no {role} column {absent[0]!r}. {suggest(absent[0], known)}".rstrip() + others
        )


def require_output_name(name: object) -> None:
    if not isinstance(name, str) or not name:
        raise PlboostError(f"`name` must be a column name, not {name!r}.")


def require_numbers(name: str, schema: Mapping[str, pl.DataType], role: str) -> None:
    """Check a target, weight or offset column, as far as the schema shows it."""
    if not isinstance(name, str):
        raise PlboostError(f"`{role}` must be a column name, not {type(name).__name__}.")
    require_columns([name], schema, role)
    if not (schema[name].is_numeric() or schema[name] in (pl.Boolean, pl.Null)):
        raise PlboostError(f"The {role} column {name!r} has dtype {schema[name]}. Cast it to a number.")


def is_not_finite(values: pl.Expr) -> pl.Expr:
    return values.is_finite().not_().fill_null(True)


def refuse_not_finite(name: str, role: str, count: int) -> None:
    if count:
        raise PlboostError(
            f"The {role} column {name!r} is null, NaN or infinite in {count:,} "
            f"row{'s' * bool(count > 1)}. Filter those rows out or fill them."
        )
