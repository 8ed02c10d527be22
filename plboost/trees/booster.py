"""All that scoring needs."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from plboost.data.bins import CategoryBins
from plboost.data.derived import PAIR_SEPARATOR, Derived, inputs_of
from plboost.data.schema import Feature
from plboost.data.trend import Trend
from plboost.losses.links import LINKS
from plboost.losses.outputs import Outputs, Quantiles
from plboost.runtime.arrays import Floats
from plboost.trees.ensemble import Ensemble


@dataclass(frozen=True, eq=False)
class Booster:
    """Raw output k is starts[k] + offset + log(exposure) + each tree's value for k, added in that order.

    A trend then moves that sum. A model that was trained further has several ensembles for an output, each
    with its own bins.
    """

    features: tuple[Feature, ...]  # the user's columns
    offset: str | None
    outputs: Outputs
    starts: tuple[float, ...]
    ensembles: tuple[Ensemble, ...]
    exposure: str | None = None
    derived: tuple[Derived, ...] = ()
    trend: Trend | None = None

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "link" in state:  # pickled with format version 1
            link, levels = LINKS[state.pop("link")], state.pop("quantiles")
            state["outputs"] = Outputs(link) if levels is None else Quantiles.of(levels)
        vars(self).update(state)

    @property
    def inputs(self) -> tuple[Feature, ...]:
        """What an ensemble has bins for, and a split's feature is an index into."""
        return inputs_of(self.features, self.derived)

    @cached_property
    def dtypes(self) -> dict[str, pl.DataType]:
        """The columns that scoring reads."""
        numbers = {name: pl.Float64() for name in (self.offset, self.exposure) if name is not None}
        return {feature.name: feature.dtype for feature in self.features} | numbers

    @cached_property
    def categories(self) -> dict[str, tuple[str, ...]]:
        """Every name that any training run kept of each text column, on its own or in a pair."""
        names: dict[str, list[str]] = {feature.name: [] for feature in self.inputs}
        for ensemble in self.ensembles:
            for listed, bins in zip(names.values(), ensemble.bins, strict=True):
                listed += bins.categories if isinstance(bins, CategoryBins) else ()
        for pair in (each for each in reversed(self.derived) if each.recipe == "pair"):
            halves = [name.split(PAIR_SEPARATOR, 1) for name in names[pair.feature.name]]
            for source, own in zip(pair.sources, zip(*halves, strict=False), strict=False):
                names[source] += own
        texts = (feature.name for feature in self.features if feature.type == "category")
        return {name: tuple(dict.fromkeys(names[name])) for name in texts}

    @property
    def n_trees(self) -> int:
        """The rounds of boosting: for a quantile set, the most of any quantile."""
        rounds = np.zeros(len(self.starts), np.int64)
        for ensemble in self.ensembles:
            rounds[ensemble.outputs] += len(ensemble)
        return int(rounds.max())

    def split_totals(self) -> Floats:
        """For each input, the summed gain of its splits and their number, as two rows."""
        totals = np.zeros((2, len(self.inputs)))
        for ensemble in self.ensembles:
            feature, gain = ensemble.nodes.feature[ensemble.is_split], ensemble.nodes.gain[ensemble.is_split]
            totals += [np.bincount(feature, weights, len(self.inputs)) for weights in (gain, None)]
        return totals

    def first(self, n_trees: int) -> "Booster":
        """The model as it stood after this many rounds."""
        wanted, kept = np.full(len(self.starts), n_trees), []
        for ensemble in self.ensembles:
            kept.append(ensemble.first(int(wanted[ensemble.output])).without_unused_names())
            wanted[ensemble.outputs] -= len(kept[-1])
        return replace(self, ensembles=tuple(kept))
