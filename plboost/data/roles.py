"""Which columns a fit reads, checked against the schema before any row is."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import polars as pl
import polars.selectors as cs

from plboost.data.schema import Feature, column, require_columns, require_numbers
from plboost.errors import PlboostError, suggest

MAX_FEATURES = 20_000

FeatureChoice = str | cs.Selector | pl.Expr | Iterable[str | cs.Selector | pl.Expr] | None


@dataclass(frozen=True)
class Roles:
    features: tuple[Feature, ...]
    target: str
    weight: str | None
    offset: str | None

    @classmethod
    def resolve(
        cls, schema: pl.Schema, target: str, features: FeatureChoice, weight: str | None, offset: str | None
    ) -> "Roles":
        if target is None:
            raise PlboostError("`target` must be a column name, not None.")
        numbers = cls((), target, weight, offset).numbers
        for role, name in numbers.items():
            require_numbers(name, schema, role)
            if role != "target" and name == target:
                raise PlboostError(f"Column {name!r} cannot be both the target and the {role}.")
        names = _feature_names(schema, cs.all() if features is None else features, set(numbers.values()))
        if target in names:
            raise PlboostError(f"The target {target!r} is among the `features`. Leave it out.")
        if not 0 < len(names) <= MAX_FEATURES:
            raise PlboostError(
                f"A model needs from 1 to {MAX_FEATURES:,} `features`, but there are {len(names):,}."
            )
        return cls(tuple(Feature.of(name, schema[name]) for name in names), target, weight, offset)

    @property
    def numbers(self) -> dict[str, str]:
        """The target, weight and offset columns, by role."""
        named = {"target": self.target, "weight": self.weight, "offset": self.offset}
        return {role: name for role, name in named.items() if name is not None}

    @property
    def feature_names(self) -> list[str]:
        return [feature.name for feature in self.features]

    @property
    def dtypes(self) -> dict[str, pl.DataType]:
        """How to read these columns from a file that has no types of its own."""
        features = {feature.name: feature.dtype for feature in self.features}
        return features | dict.fromkeys(self.numbers.values(), pl.Float64())

    def read(self, frame: pl.LazyFrame, also: Iterable[str] = ()) -> pl.LazyFrame:
        """Only the columns needed, without the rows of zero weight, which count as absent."""
        frame = frame.select(cs.by_name(dict.fromkeys([*self.feature_names, *self.numbers.values(), *also])))
        return (
            frame if self.weight is None else frame.filter(column(self.weight).cast(pl.Float64).ne_missing(0))
        )

    def check_present(self, schema: pl.Schema) -> None:
        """Check that another table, such as a validation set, has these columns."""
        for role, name in self.numbers.items():
            require_numbers(name, schema, role)
        require_columns(self.feature_names, schema, "feature")

    def check_constraints(
        self, monotone: Mapping[str, int] | None, interactions: Sequence[Sequence[str]] | None
    ) -> None:
        by_name = {feature.name: feature for feature in self.features}
        grouped = [name for group in interactions or () for name in group]
        for option, names in (("monotone", monotone or ()), ("interactions", grouped)):
            for name in names:
                if name not in by_name:
                    raise PlboostError(
                        f"`{option}` names {name!r}, which is not a feature. {suggest(name, by_name)}"
                    )
        for name, direction in (monotone or {}).items():
            if direction and by_name[name].type == "category":
                raise PlboostError(
                    f"`monotone` names {name!r}, whose categories have no order. Map them to numbers."
                )


def _feature_names(schema: pl.Schema, choice: FeatureChoice, reserved: set[str]) -> list[str]:
    """A name is taken as it is; a selector never picks the target, weight or offset."""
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
