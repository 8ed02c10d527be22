"""`Model.plot`."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from plboost.errors import PlboostError, require_whole
from plboost.explain.charts.dependence import one_feature_chart, two_feature_chart
from plboost.explain.charts.errors import calibration_chart, residuals_chart
from plboost.explain.charts.style import Chart
from plboost.explain.charts.training import history_chart, importance_chart
from plboost.explain.charts.tree import tree_chart
from plboost.explain.dependence import AVERAGED_ROWS, Grid, partial_dependence
from plboost.explain.diagnostics import calibration_table, huber_delta, predicted
from plboost.explain.importance import PERMUTED_ROWS, REPEATS, importance
from plboost.explain.nodes import node_table
from plboost.explain.outputs import Field
from plboost.explain.rows import Sample
from plboost.io.storage.locations import StorageOptions
from plboost.record import Record
from plboost.scoring.scorer import Scorer

CHARTED_ROWS = 500_000
_MAX_MARKS = 5000  # Altair's limit


class Plots:
    """Altair charts of one model. They hold summaries, never the rows, and read at most `max_rows` at random.

    Where a chart shows one output of a quantile set, `quantile` picks it. The default is nearest the median.
    """

    def __init__(self, scorer: Scorer, record: Record) -> None:
        self._scorer, self._booster, self._record = scorer, scorer.booster, record

    def history(self) -> Chart:
        """The training and validation loss after each round, and Huber's adaptive delta."""
        return history_chart(self._booster, self._record)

    def importance(
        self,
        data: Any = None,
        *,
        top: int = 20,
        repeats: int = REPEATS,
        max_rows: int | None = PERMUTED_ROWS,
        seed: int = 0,
        storage_options: StorageOptions = None,
    ) -> Chart:
        """The `top` features by gain or, given data, by permutation."""
        top, sample = require_whole("top", top, 1, _MAX_MARKS), Sample(max_rows, seed, storage_options)
        return importance_chart(importance(self._scorer, self._record, data, repeats, sample), top)

    def partial_dependence(
        self,
        data: Any,
        features: str | Sequence[str],
        *,
        grid: Grid = None,
        quantile: float | None = None,
        max_rows: int | None = AVERAGED_ROWS,
        seed: int = 0,
        storage_options: StorageOptions = None,
    ) -> Chart:
        """`Model.partial_dependence`, drawn. One feature shows every quantile, unless `quantile` is given."""
        output, sample = (
            (Field.asked(self._booster.outputs, quantile) or Field.usual(self._booster.outputs)).output,
            Sample(max_rows, seed, storage_options),
        )
        table = partial_dependence(self._scorer, self._record, data, features, grid, sample)
        is_pair = not isinstance(features, str) and len(features) == 2
        if is_pair or quantile is not None:
            points = table.height // len(self._booster.starts)
            table = table.slice(output * points, points)
        if table.height > _MAX_MARKS:
            raise PlboostError(
                f"A chart holds {_MAX_MARKS:,} points, not {table.height:,}. Give a smaller `grid`."
            )
        return (two_feature_chart if is_pair else one_feature_chart)(
            table, self._name(output if is_pair else None)
        )

    def residuals(
        self,
        data: Any,
        *,
        quantile: float | None = None,
        max_rows: int | None = CHARTED_ROWS,
        seed: int = 0,
        storage_options: StorageOptions = None,
    ) -> Chart:
        """A histogram of the target less the prediction, with Huber's delta marked."""
        output = (Field.asked(self._booster.outputs, quantile) or Field.usual(self._booster.outputs)).output
        rows = Sample(max_rows, seed, storage_options).labelled(self._scorer, self._record, data)
        known = predicted(self._scorer, self._record, rows)[output]
        return residuals_chart(known, self._name(output), huber_delta(self._record))

    def calibration(
        self,
        data: Any,
        *,
        bins: int = 10,
        max_rows: int | None = CHARTED_ROWS,
        seed: int = 0,
        storage_options: StorageOptions = None,
    ) -> Chart:
        """Actual against predicted, by decile of the prediction."""
        bins = require_whole("bins", bins, 2, 100)
        rows = Sample(max_rows, seed, storage_options).labelled(self._scorer, self._record, data)
        return calibration_chart(
            calibration_table(self._scorer, self._record, rows, bins), self._record.target, bins
        )

    def tree(self, index: int = 0, *, quantile: float | None = None, max_depth: int = 4) -> Chart:
        """The tree with this number in `Model.trees`, down to `max_depth`."""
        output, max_depth = (
            (Field.asked(self._booster.outputs, quantile) or Field.usual(self._booster.outputs)).output,
            require_whole("max_depth", max_depth, 1, 11),
        )
        ensembles = self._booster.ensembles_of(output)
        ends = np.cumsum([len(ensemble) for ensemble in ensembles])
        if not ends[-1]:
            raise PlboostError(
                "The model is a constant, with no tree to draw. Fit it with `n_estimators` above 0."
            )
        run = int(np.searchsorted(ends, require_whole("index", index, 0, int(ends[-1]) - 1), side="right"))
        alone = ensembles[run].only(np.arange(ends[run] - len(ensembles[run]), ends[run]) == index)
        nodes = node_table(replace(self._booster, ensembles=(alone,)))
        return tree_chart(nodes, Field(self._booster.outputs, output).of(f"Tree {index}"), max_depth)

    def _name(self, output: int | None) -> str:
        return (
            self._record.target
            if output is None
            else Field(self._booster.outputs, output).of(self._record.target)
        )
