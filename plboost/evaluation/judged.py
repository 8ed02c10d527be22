"""Rows as metrics see them."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import polars as pl

from plboost.losses.base import Loss
from plboost.losses.links import IDENTITY, LOG, SOFTMAX
from plboost.losses.outputs import Outputs, Quantiles
from plboost.runtime.arrays import Array, Floats, Ints

# Rows of one rate must tie, though taking the exposure out of their raw outputs leaves rounding errors.
_LOG_RATE_DECIMALS = 10


@dataclass(frozen=True)
class Judged:
    """Known targets beside raw outputs. What follows from them is computed once, when it is first needed."""

    outputs: Outputs
    loss: Loss | None
    y: Floats  # class codes, for classes
    raw: Floats  # [output, row]
    given_weight: Floats | None
    #: The offset plus the log of exposure, for a model with the log link that has either.
    log_exposure: Floats | None = None
    query: Array | None = None
    #: For each row, which of the `parts` that are measured apart it belongs to.
    part: Ints | None = None
    parts: int = 1
    #: Typical values, shared by all batches. Sums are taken about them, so that no large mean swamps a spread.
    centres: dict[str, float] = field(default_factory=dict)

    def each_quantile(self) -> list["Judged"]:
        """A quantile set as a model for each of its levels, as predicted. Any other model as it is."""
        if not isinstance(self.outputs, Quantiles):
            return [self]
        assert self.loss is not None
        pairs = zip(self.loss.parts(), predicted_quantiles(self.outputs, self.raw), strict=True)
        return [replace(self, outputs=Outputs(IDENTITY), loss=loss, raw=raw[None]) for loss, raw in pairs]

    def of_class(self, code: int) -> "Judged":
        """One class against the rest, as a model that predicts its probability."""
        if self.outputs.link == SOFTMAX:
            y, chance = (self.codes == code).astype(np.float64), self.chances[code]
        else:
            y, chance = (self.y, self.prediction) if code else (1 - self.y, 1 - self.prediction)
        return replace(self, outputs=Outputs(IDENTITY), loss=None, y=y, raw=chance[None])

    def centre(self, name: str, values: Floats) -> float:
        if name not in self.centres:
            self.centres[name] = float(np.median(values[:: len(values) // 100 + 1]))
        return self.centres[name]

    @property
    def class_shares(self) -> list[tuple[Ints | int, Floats]]:
        """Class codes, each with the share of every row that it has. A target between 0 and 1 is in two."""
        is_binary = self.outputs.link != SOFTMAX
        return [(0, 1 - self.y), (1, self.y)] if is_binary else [(self.codes, np.ones(len(self.y)))]

    @cached_property
    def weight(self) -> Floats:
        return np.ones(len(self.y)) if self.given_weight is None else self.given_weight

    @cached_property
    def part_of_row(self) -> Ints:
        return np.zeros(len(self.y), np.int64) if self.part is None else self.part

    @cached_property
    def codes(self) -> Ints:
        return self.y.astype(np.int64)

    @cached_property
    def prediction(self) -> Floats:
        """Of a model with one output."""
        link = self.outputs.link
        return self.raw[0] if link == IDENTITY else _computed(link.inverse(pl.col("f")), f=self.raw[0])

    @cached_property
    def centred(self) -> Floats:
        return self.y - self.centre("y", self.y)

    @cached_property
    def residual(self) -> Floats:
        return self.y - self.prediction

    @cached_property
    def log_chances(self) -> Floats:
        """[class, row], of a softmax model."""
        return log_softmax(self.raw)

    @cached_property
    def chances(self) -> Floats:
        return np.exp(self.log_chances)

    @cached_property
    def losses(self) -> Floats:
        if self.outputs.link == SOFTMAX:
            return -self.log_chances[self.codes, np.arange(len(self.y))]
        return self.losses_at(self.raw[0])

    def losses_at(self, raw: Floats) -> Floats:
        assert self.loss is not None
        return _computed(self.loss.value(pl.col("y"), pl.col("f")), y=self.y, f=raw)

    @cached_property
    def exposure(self) -> Floats:
        return np.ones(len(self.y)) if self.log_exposure is None else np.exp(self.log_exposure)

    @cached_property
    def rate(self) -> Floats:
        """The prediction for one unit of exposure."""
        if self.log_exposure is None:
            return self.prediction
        log_rate = (self.raw[0] - self.log_exposure).round(_LOG_RATE_DECIMALS)
        return _computed(LOG.inverse(pl.col("f")), f=log_rate)


def raw_by_class(raw: Floats) -> Floats:
    """[class, row], for a softmax. The one output of two classes is the second's lead over the first."""
    return raw if len(raw) > 1 else np.concatenate([np.zeros_like(raw), raw])


def log_softmax(raw: Floats) -> Floats:
    below_best = raw - raw.max(axis=0)
    return np.asarray(below_best - np.log(np.exp(below_best).sum(axis=0)))


def response(outputs: Outputs, raw: Floats) -> pl.Series:
    """What `Model.predict` gives."""
    columns = pl.DataFrame({str(output): values for output, values in enumerate(raw)})
    return columns.select(outputs.response(list(map(pl.col, columns.columns)))).to_series()


def predicted_quantiles(outputs: Quantiles, raw: Floats) -> Floats:
    """[level, row], put in order and calibrated."""
    return (
        response(outputs, raw).struct.unnest().to_numpy().T if outputs.adjustments else np.sort(raw, axis=0)
    )


def _computed(expression: pl.Expr, **columns: Floats) -> Floats:
    query = pl.DataFrame(columns).lazy().select(expression.cast(pl.Float64))
    return query.collect(engine="in-memory").to_series().to_numpy()
