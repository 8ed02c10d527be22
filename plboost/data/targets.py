"""Checking targets, weights, offsets, exposures, groups and times."""

import math
from dataclasses import dataclass

import polars as pl

from plboost.data.roles import UNKNOWN_LABEL, Roles
from plboost.data.schema import column, count_missing, is_not_finite, refuse_not_finite
from plboost.errors import PlboostError
from plboost.losses.base import Loss


@dataclass(frozen=True)
class Audit:
    """Counts of bad values in some rows, and their range of weights."""

    faults: dict[str, int]
    least_weight: float = math.inf
    greatest_weight: float = -math.inf
    unknown_label: str | None = None

    @classmethod
    def of(cls, batch: pl.DataFrame, roles: Roles, loss: Loss | None) -> "Audit":
        numbers = {role: column(name).cast(pl.Float64) for role, name in roles.numbers.items()}
        faults = {role: is_not_finite(values) for role, values in numbers.items()}
        if loss is not None and (rule := loss.target_rule(numbers["target"])):
            faults["range"] = rule[0].not_()
        weight = numbers.get("weight", pl.lit(1.0))
        faults["negative"] = weight < 0
        if "exposure" in numbers:
            faults["unexposed"] = numbers["exposure"] <= 0
        sums = [is_fault.sum().alias(name) for name, is_fault in faults.items()]
        query = batch.lazy().select(*sums, least=weight.min(), greatest=weight.max())
        *counts, least, greatest = query.collect(engine="in-memory").row(0)
        found = dict(zip(faults, counts, strict=True))
        found |= {
            role: count_missing(batch[name]) for role, name in roles.columns.items() if role not in numbers
        }
        unknown = None if roles.classes is None else batch[UNKNOWN_LABEL].drop_nulls().first()
        weights = (math.inf, -math.inf) if least is None else (least, greatest)
        return cls(found, weights[0], weights[1], None if unknown is None else str(unknown))

    def merged(self, other: "Audit") -> "Audit":
        return Audit(
            {
                name: self.faults.get(name, 0) + other.faults.get(name, 0)
                for name in self.faults | other.faults
            },
            min(self.least_weight, other.least_weight),
            max(self.greatest_weight, other.greatest_weight),
            other.unknown_label if self.unknown_label is None else self.unknown_label,
        )

    def require_clean(self, rows: int, roles: Roles, loss: Loss | None, what: str) -> None:
        if not rows:
            weighted = "" if roles.weight is None else f" with a weight above zero in {roles.weight!r}"
            raise PlboostError(f"The {what} has no rows{weighted}.")
        if self.unknown_label is not None:
            raise PlboostError(
                f"The {what} has the label {self.unknown_label!r} in {roles.target!r}, which training lacks. "
                "Filter those rows out, or train on some."
            )
        for role, name in roles.columns.items():
            refuse_not_finite(name, role, self.faults[role])
        if count := self.faults.get("unexposed"):
            raise PlboostError(
                f"The exposure column {roles.exposure!r} is negative, or 0 with a target above 0, in {count:,} "
                "of the rows. Filter them out, or give them a small exposure."
            )
        if count := self.faults["negative"]:
            raise PlboostError(f"The weight column {roles.weight!r} is negative in {count:,} of the rows.")
        if loss is not None and (rule := loss.target_rule(pl.lit(1.0))) and (count := self.faults["range"]):
            raise PlboostError(
                f"{type(loss).__name__} needs a target that is {rule[1]}, and {roles.target!r} is not in "
                f"{count:,} of the rows. Filter them out or choose another loss."
            )
