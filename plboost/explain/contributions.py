"""Each feature's contribution to each prediction, as a frame and as an expression."""

from functools import cached_property, partial
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from plboost.data.binning import binners, write_bins
from plboost.explain.outputs import output_of, unused_name
from plboost.runtime.arrays import Floats
from plboost.runtime.threads import even_ranges, in_parallel, thread_count
from plboost.scoring.program import used_features
from plboost.scoring.scorer import Scorer, elementwise
from plboost.trees.ensemble import Ensemble

if TYPE_CHECKING:
    from plboost.explain.shapley import Forest

CONTRIBUTIONS = "contributions"
_THREADS_PAY_FROM_VISITS = 1 << 19  # rows × nodes
_VISITS_PER_CALL = 1 << 29  # a kernel cannot be interrupted, so each call is kept short


class Explainer:
    """Immutable once built, and so safe to call from many threads."""

    def __init__(self, scorer: Scorer) -> None:
        self._scorer, self._booster = scorer, scorer.booster
        features = [feature.name for feature in self._booster.features]
        self._names = [*features, unused_name("baseline", features)]

    def __reduce__(self) -> tuple[type["Explainer"], tuple[Scorer]]:
        return Explainer, (self._scorer,)

    @cached_property
    def _forests(self) -> list["Forest"]:
        from plboost.explain.shapley import forest_of  # loads Numba

        return [forest_of(ensemble) for ensemble in self._booster.ensembles]

    @cached_property
    def _baselines(self) -> Floats:
        """For each output, the start plus each tree's mean over its training rows."""
        baselines = np.array(self._booster.starts)
        for ensemble in self._booster.ensembles:
            share = ensemble.nodes.weight / ensemble.cover[ensemble.roots][ensemble.tree_of]
            baselines[ensemble.output] += (share * ensemble.nodes.value).sum()
        return baselines

    def schema(self, quantile: float | None) -> pl.Schema:
        output_of(self._booster, quantile)
        dtype = self._booster.prediction_dtype if quantile is None else pl.Float64()
        return pl.Schema(dict.fromkeys(self._names, dtype))

    def explain(self, frame: pl.DataFrame, quantile: float | None) -> pl.DataFrame:
        chosen, values = output_of(self._booster, quantile), self._values(frame)
        if quantile is not None or self._booster.quantiles is None:
            return pl.DataFrame(dict(zip(self._names, values[chosen], strict=True)))
        fields = self._booster.output_names
        return pl.DataFrame(
            pl.DataFrame(dict(zip(fields, values[:, index], strict=True))).to_struct(name)
            for index, name in enumerate(self._names)
        )

    def expr(self, quantile: float | None) -> pl.Expr:
        dtype = pl.Struct(self.schema(quantile))
        return elementwise(self._booster, partial(self._struct, quantile), dtype).alias(CONTRIBUTIONS)

    def _struct(self, quantile: float | None, frame: pl.DataFrame) -> pl.Series:
        return self.explain(frame, quantile).to_struct(CONTRIBUTIONS)

    def _values(self, frame: pl.DataFrame) -> Floats:
        """[output, feature or baseline, row], with each row's quantiles in the order that `predict` gives."""
        self._scorer.require_usable(frame)
        values = np.zeros((len(self._baselines), len(self._names), frame.height))
        values[:, -1] = self._baselines[:, None] + self._scorer.offset(frame)
        for ensemble, forest in zip(self._booster.ensembles, self._forests, strict=True):
            self._add(ensemble, forest, frame, values[ensemble.output])
        if len(values) == 1:
            return values
        return np.take_along_axis(values, np.argsort(self._scorer.raw(frame), 0, stable=True)[:, None], 0)

    def _add(self, ensemble: Ensemble, forest: "Forest", frame: pl.DataFrame, out: Floats) -> None:
        from plboost.explain.shapley import add_contributions

        used, rows = used_features(ensemble), frame.height
        if not (used and rows):
            return
        bins, columns = np.empty((len(used), rows), np.uint8), np.array(used)
        write_bins(binners([(self._booster.features[i], ensemble.bins[i]) for i in used], frame), bins)
        visits = rows * len(forest.left)
        threads = min(thread_count(), 1 + visits // _THREADS_PAY_FROM_VISITS, rows)

        def explain_part(parts: list[tuple[int, int]], part: int) -> None:
            add_contributions(forest, bins, *parts[part], columns, out)

        calls = max(1, min(visits // _VISITS_PER_CALL, rows // 1024) // threads)
        ranges = even_ranges(rows, calls * threads)
        for first in range(0, len(ranges), threads):
            in_parallel(partial(explain_part, ranges[first : first + threads]), threads)
