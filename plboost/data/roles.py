"""Which columns a fit reads, checked against the schema before any row is."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import polars as pl
import polars.selectors as cs

from plboost.data.schema import (
    TEXT,
    Feature,
    column,
    columns_read,
    named_in,
    require_columns,
    require_numbers,
)
from plboost.errors import PlboostError

MAX_FEATURES = 20_000

FeatureChoice = str | cs.Selector | pl.Expr | Iterable[str | cs.Selector | pl.Expr] | None


#: Beside a target of classes, `Roles.read` gives the text of each label that is none of them.
UNKNOWN_LABEL = "plboost: unknown label"
_SOURCES_NAMED = 3


@dataclass(frozen=True, eq=False)
class Roles:
    features: tuple[Feature, ...]
    target: str
    weight: str | None
    offset: str | None
    exposure: str | None = None
    group: str | None = None
    time: str | None = None
    #: The target's labels, if it is read as their positions here.
    classes: tuple[str, ...] | None = None
    #: The target or weight, by its name, where it is an expression.
    computed: Mapping[str, pl.Expr] | None = None

    @classmethod
    def resolve(
        cls,
        schema: pl.Schema,
        target: str | pl.Expr,
        features: FeatureChoice,
        weight: str | pl.Expr | None,
        offset: str | None,
        exposure: str | None = None,
        group: str | None = None,
        time: str | None = None,
        *,
        not_features: Iterable[str] = (),
    ) -> "Roles":
        """A text target is let through: its `classes` are known only from the rows."""
        if target is None:
            raise PlboostError("`target` must be a column name or an expression, not None.")
        computed, taken = dict[str, pl.Expr](), set(not_features)

        def name_of(role: str, given: Any) -> Any:
            if not isinstance(given, pl.Expr):
                return given
            name, sources = _name_and_sources(given, schema, role)
            taken.update(sources)
            if given.meta.is_column_selection():
                return name
            # log(y) is named y too, and must not be taken for that column later.
            if name in ("", "literal", "len", *schema, *computed):
                of = ", ".join(sources[:_SOURCES_NAMED] + ["..."] * (len(sources) > _SOURCES_NAMED))
                name = f"computed {role} ({of})"
            computed[name] = given
            return name

        named = name_of("target", target), name_of("weight", weight)
        roles = cls((), *named, offset, exposure, group, time, computed=computed or None)
        roles._check_columns(schema, has_labels=True)
        taken.update(name for role, name in roles.columns.items() if role != "time")
        names = _feature_names(schema, cs.all() if features is None else features, taken)
        if roles.target in names:
            raise PlboostError(f"The target {roles.target!r} is among the `features`. Leave it out.")
        if not 0 < len(names) <= MAX_FEATURES:
            raise PlboostError(
                f"A model needs from 1 to {MAX_FEATURES:,} `features`, but there are {len(names):,}."
            )
        return replace(roles, features=tuple(Feature.of(name, schema[name]) for name in names))

    @property
    def numbers(self) -> dict[str, str]:
        """By role, the columns that `read` gives as numbers."""
        named = {
            "target": self.target,
            "weight": self.weight,
            "offset": self.offset,
            "exposure": self.exposure,
        }
        return {role: name for role, name in named.items() if name is not None}

    @property
    def columns(self) -> dict[str, str]:
        """By role, all but the features."""
        keys = {"group": self.group, "time": self.time}
        return self.numbers | {role: name for role, name in keys.items() if name is not None}

    @property
    def feature_names(self) -> list[str]:
        return [feature.name for feature in self.features]

    @property
    def names(self) -> list[str]:
        """The stored columns that the roles other than features ask for."""
        return named_in(*((self.computed or {}).get(name, name) for name in self.columns.values()))

    @property
    def dtypes(self) -> dict[str, pl.DataType]:
        """How to read these columns from a file that has no types of its own."""
        stored = [name for name in self.numbers.values() if name not in (self.computed or ())]
        labels = {} if self.classes is None or self.target not in stored else {self.target: pl.String()}
        return (
            {each.name: each.dtype for each in self.features} | dict.fromkeys(stored, pl.Float64()) | labels
        )

    def with_computed(self, frame: pl.LazyFrame) -> pl.LazyFrame:
        if not self.computed:
            return frame
        present = frame.collect_schema()
        return frame.with_columns(
            each.alias(name) for name, each in self.computed.items() if name not in present
        )

    def read(self, frame: pl.LazyFrame, also: Iterable[str] = ()) -> pl.LazyFrame:
        """Only the columns needed, without the rows that count as absent, and with classes as their codes."""
        needed = dict.fromkeys([*self.feature_names, *self.columns.values(), *also])
        frame = self.with_computed(frame).select(cs.by_name(needed))
        if self.weight is not None:
            frame = frame.filter(column(self.weight).cast(pl.Float64).ne_missing(0))
        if self.exposure is not None:  # no time at risk, and nothing happened
            is_zero = (column(name).cast(pl.Float64).eq_missing(0) for name in (self.exposure, self.target))
            frame = frame.filter(~pl.all_horizontal(is_zero))
        return self.with_codes(frame)

    def with_codes(self, frame: pl.LazyFrame) -> pl.LazyFrame:
        if self.classes is None:
            return frame
        label = label_text(self.target, frame.collect_schema()[self.target])
        code = label.cast(pl.Enum(self.classes), strict=False).to_physical().cast(pl.Float64)
        return frame.with_columns(
            code.alias(self.target), pl.when(code.is_null()).then(label).alias(UNKNOWN_LABEL)
        )

    def check_present(self, schema: pl.Schema) -> None:
        """Check that another table, such as a validation set, has these columns."""
        self._check_columns(schema, has_labels=self.classes is not None)
        require_columns(self.feature_names, schema, "feature")

    def _check_columns(self, schema: pl.Schema, *, has_labels: bool) -> None:
        for name, expression in (self.computed or {}).items():
            require_columns(
                [] if name in schema else expression.meta.root_names(), schema, "target or weight"
            )
        try:
            schema = self.with_computed(pl.LazyFrame(schema=schema)).collect_schema()
        except pl.exceptions.PolarsError as error:
            raise PlboostError(f"Cannot compute the target or weight: {str(error).splitlines()[0]}") from None
        for role, name in self.columns.items():
            if not isinstance(name, str):
                also = " or an expression" * (role in ("target", "weight"))
                raise PlboostError(f"`{role}` must be a column name{also}, not {type(name).__name__}.")
            if name.startswith(f"computed {role} (") and name not in schema:
                raise PlboostError(
                    f"The model's {role} was an expression, which a model file does not keep. "
                    f"Add it to the data with .alias({name!r})."
                )
            require_columns([name], schema, role)
            dtype = schema[name]
            if role != "target" and name == self.target:
                raise PlboostError(f"Column {name!r} cannot be both the target and the {role}.")
            if role == "time" and not (dtype.is_numeric() or dtype in (pl.Date, pl.Datetime)):
                raise PlboostError(
                    f"The time column {name!r} has dtype {dtype}. Cast it to a date or a number."
                )
            if role == "group" and dtype in (pl.Object, pl.List):
                raise PlboostError(f"The group column {name!r} has dtype {dtype}. Use a plain column.")
            if role in self.numbers and not (role == "target" and has_labels and dtype in TEXT):
                require_numbers(name, schema, role)


def label_text(name: str, dtype: pl.DataType) -> pl.Expr:
    """A class's label. A whole number reads the same as an integer and as a float."""
    labels = column(name)
    if not dtype.is_float():
        return labels.cast(pl.String)
    whole = labels.cast(pl.Int64, strict=False)
    return (
        pl.when(whole == labels).then(whole.cast(pl.String)).otherwise(labels.fill_nan(None).cast(pl.String))
    )


def _name_and_sources(expression: pl.Expr, schema: pl.Schema, role: str) -> tuple[str, list[str]]:
    """The name that Polars gives its result, and the columns that it comes from."""
    require_columns(expression.meta.root_names(), schema, role)
    try:
        names = pl.LazyFrame(schema=schema).select(expression).collect_schema().names()
        read = columns_read(expression, schema)
    except pl.exceptions.PolarsError as error:
        raise PlboostError(f"Cannot compute the {role}: {str(error).splitlines()[0]}") from None
    if len(names) != 1:
        raise PlboostError(f"`{role}` must give one column, and this expression gives {len(names)}.")
    # pl.lit(frame["y"]) reads nothing, but has the name of the column that it was made from.
    return names[0], [name for name in schema if name in (read or names)]


def _feature_names(schema: pl.Schema, choice: FeatureChoice, reserved: set[str]) -> list[str]:
    """A name is taken as it is; a selector never picks a column that has another role."""
    items = (
        list(choice) if isinstance(choice, Iterable) and not isinstance(choice, str | pl.Expr) else [choice]
    )
    named = [item for item in items if isinstance(item, str)]
    require_columns(named, schema, "feature")
    if repeated := [name for name, count in Counter(named).items() if count > 1]:
        raise PlboostError(f"`features` lists {repeated[0]!r} more than once.")
    names: list[str] = []
    for item in items:
        if isinstance(item, str):
            names.append(item)
        elif isinstance(item, pl.Expr) and item.meta.is_column_selection():
            try:
                names += [
                    name for name in cs.expand_selector(schema, item, strict=False) if name not in reserved
                ]
            except pl.exceptions.ColumnNotFoundError as error:
                raise PlboostError(
                    f"`features` selects a missing column: {str(error).splitlines()[0]}"
                ) from None
        else:
            raise PlboostError(f"`features` takes column names or Polars selectors, not {item!r}.")
    return list(dict.fromkeys(names))
