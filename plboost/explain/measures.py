"""What the numbers on a chart's axes are, in words."""

from typing import Any, NamedTuple

from plboost.evaluation.evaluate import kind_of
from plboost.explain.outputs import Field
from plboost.losses.links import LOG
from plboost.record import Record
from plboost.trees.booster import Booster


class Measures(NamedTuple):
    booster: Booster
    record: Record

    @property
    def _exposure(self) -> str | None:
        offset = self.booster.offset
        if offset is None or self.booster.outputs.link != LOG:
            return self.booster.exposure
        return (
            f"exp({offset})" if self.booster.exposure is None else f"{self.booster.exposure} × exp({offset})"
        )

    @property
    def size(self) -> str:
        """What makes one row count for more than another."""
        return " × ".join(filter(None, [self.record.weight, self._exposure])) or "rows"

    def rate(self, label: Any) -> str:
        """The mean of the target over some rows, for each unit of exposure."""
        outputs = self.booster.outputs
        field = Field.asked(outputs, label=label) or Field.usual(outputs)
        if outputs.label == "class":
            return f"share with {field.of(self.record.target)}"
        return self.record.target + ("" if self._exposure is None else f" per unit of {self._exposure}")

    def mean_prediction(self, field: Field | None) -> str:
        kind, target = kind_of(self.booster.outputs, self.record), self.record.target
        words = {"classes": "probability of", "ranking": "score for"}.get(kind, "predicted")
        return f"Mean {words} {field.of(target) if field else target}"
