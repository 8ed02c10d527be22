"""Naming the columns of an explanation, and choosing one of a prediction's fields."""

from collections.abc import Container
from typing import Any, NamedTuple

import polars as pl

from plboost.errors import PlboostError
from plboost.evaluation.tables import class_code
from plboost.losses.outputs import Classes, Outputs, Quantiles


def unused_name(name: str, taken: Container[str]) -> str:
    """`name`, with underscores added until it is not one of the user's columns."""
    while name in taken:
        name += "_"
    return name


def field_labels(outputs: Outputs) -> pl.Series:
    """What each field of a prediction stands for. Two classes are two fields, though they share a raw output."""
    return pl.Series(outputs.label, outputs.classes) if isinstance(outputs, Classes) else outputs.labels


def fields_of(predictions: pl.Series) -> pl.DataFrame:
    return predictions.struct.unnest() if predictions.dtype == pl.Struct else predictions.to_frame()


class Field(NamedTuple):
    """One number of a prediction."""

    outputs: Outputs
    place: int

    @classmethod
    def asked(cls, outputs: Outputs, quantile: float | None = None, label: Any = None) -> "Field | None":
        """The field that a user's `quantile` or `label` names. None if neither is given."""
        if quantile is None:
            return None if label is None else cls(outputs, class_code(outputs, label))
        if not isinstance(outputs, Quantiles):
            has = "classes. Give `label`" if isinstance(outputs, Classes) else "one output. Leave it out"
            raise PlboostError(f"`quantile` chooses from a quantile set, but this model has {has}.")
        if quantile not in outputs.levels or label is not None:
            asked = f"`quantile` {quantile!r}" if label is None else f"`label` {label!r}, only quantiles"
            raise PlboostError(
                f"The model has no {asked}. Choose from: {', '.join(map(str, outputs.levels))}."
            )
        return cls(outputs, outputs.levels.index(quantile))

    @classmethod
    def usual(cls, outputs: Outputs) -> "Field":
        """The only one, the quantile nearest the median, or the last class."""
        if isinstance(outputs, Quantiles):
            return cls(outputs, int((outputs.labels - 0.5).abs().arg_min() or 0))
        return cls(outputs, len(field_labels(outputs)) - 1)

    @property
    def label(self) -> Any:
        return field_labels(self.outputs)[self.place]

    @property
    def output(self) -> int:
        """The raw output behind it."""
        return min(self.place, len(self.outputs) - 1)

    @property
    def sign(self) -> int:
        """The log odds of the first of two classes are minus the raw output."""
        return -1 if len(field_labels(self.outputs)) > len(self.outputs) and self.place == 0 else 1

    def of(self, name: str) -> str:
        """The target's name, with the field if there are several."""
        if isinstance(self.outputs, Classes):
            return f"{name} = {self.label}"
        return name if self.outputs.label is None else f"{name} ({self.outputs.label} {self.label})"
