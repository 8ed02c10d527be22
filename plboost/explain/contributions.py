"""Each feature's contribution to each prediction, as a frame and as an expression."""

from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from plboost.errors import PlboostError
from plboost.explain.outputs import Field, unused_name
from plboost.explain.sources import sources_of
from plboost.losses.outputs import Quantiles
from plboost.runtime.arrays import Array, Floats
from plboost.runtime.forks import refuse_if_forked
from plboost.runtime.threads import even_ranges, in_parallel, thread_count
from plboost.scoring.scorer import Scorer, elementwise

if TYPE_CHECKING:
    from plboost.explain.shapley.forest import Forest

CONTRIBUTIONS = "contributions"
_THREADS_PAY_FROM_VISITS = 1 << 19  # rows × nodes × outputs
_VISITS_PER_TASK = (
    1 << 26
)  # a kernel cannot be interrupted, and short tasks keep every thread busy to the end
_TASK_ROWS = 256, 1 << 14  # the least that is worth a task of its own, and the most


class Explainer:
    """Immutable once built, and so safe to call from many threads."""

    def __init__(self, scorer: Scorer) -> None:
        self._scorer, self._booster, self._outputs = scorer, scorer.booster, scorer.booster.outputs
        features = [feature.name for feature in self._booster.features]
        self._names = [*features, unused_name("baseline", features)]
        # Inputs are credited in the row of their source. Those of several sources have further rows, by those.
        sources = list(map(tuple, sources_of(self._booster)))
        shared = sorted({each for each in sources if len(each) > 1})
        self._shared = {each: row for row, each in enumerate(shared, len(self._names))}
        self._row_of_input = np.array([self._shared.get(each, each[0]) for each in sources])

    def __reduce__(self) -> tuple[type["Explainer"], tuple[Scorer]]:
        return Explainer, (self._scorer,)

    @cached_property
    def _dtype(self) -> pl.DataType:
        return self._outputs.dtype("raw")

    @cached_property
    def _forests(self) -> list["Forest"]:
        from plboost.explain.shapley.forest import Forest  # loads Numba

        return list(map(Forest.of, self._booster.ensembles))

    @cached_property
    def _baselines(self) -> Floats:
        """For each output, the start plus each tree's mean over its training rows."""
        from plboost.explain.shapley.forest import mean_values

        baselines = np.array(self._booster.starts)
        for ensemble in self._booster.ensembles:
            baselines[ensemble.outputs] += mean_values(ensemble)
        return baselines

    def schema(self, quantile: float | None, label: Any = None) -> pl.Schema:
        field = Field.asked(self._outputs, quantile, label)
        return pl.Schema(dict.fromkeys(self._names, pl.Float64() if field else self._dtype))

    def explain(self, frame: pl.DataFrame, quantile: float | None, label: Any = None) -> pl.DataFrame:
        if field := Field.asked(self._outputs, quantile, label):
            return self.of_field(frame, field)
        if self._dtype == pl.Float64:
            return self.of_field(frame, Field.usual(self._outputs))
        values, fields = self._every_output(frame), self._outputs.names
        structs = (
            pl.DataFrame(dict(zip(fields, each, strict=True))).to_struct() for each in values.swapaxes(0, 1)
        )
        return pl.DataFrame(dict(zip(self._names, structs, strict=True)))

    def of_field(self, frame: pl.DataFrame, field: Field) -> pl.DataFrame:
        if isinstance(self._outputs, Quantiles):  # any of them may take the field's place
            values = self._every_output(frame)[field.output].copy()
        else:
            values = self._values(frame, range(field.output, field.output + 1))[0]
        return pl.DataFrame(dict(zip(self._names, values if field.sign > 0 else 0 - values, strict=True)))

    def expr(self, quantile: float | None, label: Any = None) -> pl.Expr:
        dtype = pl.Struct(self.schema(quantile, label))
        return elementwise(self._booster, partial(self._struct, quantile, label), dtype).alias(CONTRIBUTIONS)

    def _struct(self, quantile: float | None, label: Any, frame: pl.DataFrame) -> pl.Series:
        return self.explain(frame, quantile, label).to_struct(CONTRIBUTIONS)

    def _every_output(self, frame: pl.DataFrame) -> Floats:
        values = self._values(frame, range(len(self._outputs)))
        if isinstance(self._outputs, Quantiles):
            _follow_quantiles(values, self._scorer.raw(frame), self._outputs)
        return values

    def _values(self, frame: pl.DataFrame, outputs: range) -> Floats:
        """[output, feature or baseline, row]"""
        refuse_if_forked()
        self._scorer.require_usable(frame)
        values = self._zeros(len(outputs), len(self._names) + len(self._shared), frame.height)
        np.add(
            self._baselines[outputs, None], self._scorer.offset(frame), out=values[:, len(self._names) - 1]
        )
        if frame.height:
            self._add_trees(frame, outputs, values)
        for sources, row in self._shared.items():
            for source in sources:
                values[:, source] += values[:, row] / len(sources)
        values = values[:, : len(self._names)]
        if (trend := self._booster.trend) is not None:
            raw = values.sum(axis=1)
            with np.errstate(
                invalid="ignore"
            ):  # without exposure a row's raw prediction is -inf, trend or not
                moved = np.nan_to_num(self._scorer.with_trend(raw, frame) - raw)
            values[:, self._names.index(trend.time.name)] += moved
        return values

    def _zeros(self, outputs: int, columns: int, rows: int) -> Floats:
        try:
            return np.zeros((outputs, columns, rows))
        except MemoryError:
            one = f", or for one {self._outputs.label}" * (outputs > 1)
            raise PlboostError(
                f"The contributions of {rows:,} rows need {outputs * columns * rows * 8 / 1e9:,.0f} GB of memory. "
                f"Ask for fewer rows{one}, or stream them with `model.score(..., explain=True)`."
            ) from None

    def _add_trees(self, frame: pl.DataFrame, outputs: range, values: Floats) -> None:
        from plboost.explain.shapley import add_contributions

        ensembles, every = self._booster.ensembles, self._scorer.binners(frame)
        work, visits = [], 0
        for ensemble, forest, writers in zip(ensembles, self._forests, every, strict=True):
            first, end = max(outputs.start, ensemble.output), min(outputs.stop, ensemble.outputs.stop)
            if writers and first < end:
                own = range(first - ensemble.output, end - ensemble.output)
                out = values[first - outputs.start : end - outputs.start]
                columns = self._row_of_input[ensemble.used_features]
                work.append((forest, writers, ensemble.bin_dtype, columns, own, out))
                visits += len(forest.left) * len(own)
        tasks = _tasks(frame.height, visits)

        def explain_rows(task: int) -> None:
            first, end = tasks[task]
            for forest, writers, dtype, columns, own, out in work:
                bins: Array = np.empty((len(writers), end - first), dtype)
                for write, row in zip(writers, bins, strict=True):
                    write(first, row)
                add_contributions(forest, bins, first, columns, own, out)

        in_parallel(explain_rows, len(tasks))


def _tasks(rows: int, visits_for_a_row: int) -> list[tuple[int, int]]:
    visits = rows * visits_for_a_row
    threads = min(thread_count(), 1 + visits // _THREADS_PAY_FROM_VISITS, rows)
    wanted = max(1, min(visits // _VISITS_PER_TASK, rows // _TASK_ROWS[0]), rows // _TASK_ROWS[1])
    return even_ranges(rows, wanted + -wanted % threads)


def _follow_quantiles(values: Floats, raw: Floats, outputs: Quantiles) -> None:
    """Sort and calibrate each row's quantiles as `predict` does. Both are linear once the order is known."""
    order = np.argsort(raw, 0, stable=True)
    for column in values.swapaxes(0, 1):
        column[:] = ordered = np.take_along_axis(column, order, 0)
        for output, (start, end, share, _) in enumerate(outputs.adjustments):
            column[output] = ordered[start] + share * (ordered[end] - ordered[start])
    for output, adjustment in enumerate(outputs.adjustments):
        values[output, -1] += adjustment.shift
