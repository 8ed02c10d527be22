"""All that scoring needs."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from plboost.data.schema import Feature
from plboost.losses.links import Link, inverse_link
from plboost.runtime.arrays import Floats
from plboost.trees.ensemble import Ensemble

PREDICTION = "prediction"


@dataclass(frozen=True, eq=False)
class Booster:
    """Raw output k is starts[k] + offset + each tree of the ensembles of output k, added in that order.

    A quantile set has an output for each of `quantiles`; any other model has one. A model that was
    trained further has several ensembles for an output, each with its own bins.
    """

    features: tuple[Feature, ...]
    offset: str | None
    link: Link
    quantiles: tuple[float, ...] | None
    starts: tuple[float, ...]
    ensembles: tuple[Ensemble, ...]

    @property
    def dtypes(self) -> dict[str, pl.DataType]:
        """The columns that scoring reads."""
        offset = {} if self.offset is None else {self.offset: pl.Float64()}
        return {feature.name: feature.dtype for feature in self.features} | offset

    @property
    def output_names(self) -> list[str]:
        """The fields of a quantile set's struct, such as "q0.05", or the one name "prediction"."""
        return [PREDICTION] if self.quantiles is None else [f"q{level!r}" for level in self.quantiles]

    @property
    def prediction_dtype(self) -> pl.DataType:
        if self.quantiles is None:
            return pl.Float64()
        return pl.Struct(dict.fromkeys(self.output_names, pl.Float64))

    @property
    def n_trees(self) -> int:
        """The rounds of boosting: for a quantile set, the most of any quantile."""
        return max(sum(map(len, self.ensembles_of(output))) for output in range(len(self.starts)))

    def ensembles_of(self, output: int) -> list[Ensemble]:
        return [ensemble for ensemble in self.ensembles if ensemble.output == output]

    def split_totals(self) -> Floats:
        """For each feature, the summed gain of its splits and their number, as two rows."""
        totals = np.zeros((2, len(self.features)))
        for ensemble in self.ensembles:
            feature, gain = ensemble.nodes.feature[ensemble.is_split], ensemble.nodes.gain[ensemble.is_split]
            totals += [np.bincount(feature, weights, len(self.features)) for weights in (gain, None)]
        return totals

    def first(self, n_trees: int) -> "Booster":
        """The model as it stood after this many rounds."""
        wanted, kept = [n_trees] * len(self.starts), []
        for ensemble in self.ensembles:
            kept.append(ensemble.first(wanted[ensemble.output]))
            wanted[ensemble.output] -= len(kept[-1])
        return replace(self, ensembles=tuple(kept))

    def response(self, raw: list[pl.Expr]) -> pl.Expr:
        """The prediction, from an expression for each raw output."""
        if self.quantiles is None:
            return inverse_link(self.link, raw[0]).alias(PREDICTION)
        # Separately fitted quantiles can cross. Sorting them never raises their summed loss.
        return pl.concat_arr(raw).arr.sort().arr.to_struct(self.output_names).alias(PREDICTION)
