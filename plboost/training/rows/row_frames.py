"""A shard's targets, predictions and weights, as Polars frames over spans of rows."""

import math
from collections.abc import Callable
from itertools import pairwise
from typing import TypeVar

import numpy as np
import polars as pl

from plboost.losses.quantile import quantile
from plboost.losses.softmax import QUERY
from plboost.runtime.arrays import NO_FLOATS, Floats, read_only
from plboost.runtime.threads import even_ranges, in_parallel, thread_count
from plboost.training.leaves.candidates import candidates_of_spans
from plboost.training.rows.columns import (
    VALUE,
    WEIGHT,
    collect,
    columns_used,
    derived,
    frame_of,
    times_weight,
)

_Result = TypeVar("_Result")

_SPAN_ROWS, _MIN_SPAN_ROWS = 1 << 18, 1 << 12
_SPAN_CELLS, _THREADS_PAY_FROM_CELLS = 1 << 23, 1 << 20
_THREADS_PAY_FROM_ROWS = 60_000
_NARROWING_PAYS_FROM_ROWS = {False: 50_000, True: 500}  # without and with weights


def _count_spans(rows: int, n_features: int) -> int:
    """Set by the data alone, never by the threads, so that float sums are the same on any machine."""
    cells = rows * (n_features + 8)
    for_threads = max(cells / _SPAN_CELLS, 2 if cells >= _THREADS_PAY_FROM_CELLS else 1)
    return 1 << math.ceil(math.log2(max(rows / _SPAN_ROWS, min(for_threads, rows / _MIN_SPAN_ROWS), 1)))


class SpanFrame:
    """Evaluates expressions on one span, computing each derived column at most once."""

    def __init__(self, columns: dict[str, Floats], span: slice) -> None:
        self._columns, self._span = columns, span
        self._series: dict[str, pl.Series] = {}

    def _series_of(self, name: str) -> pl.Series:
        if name not in self._series:
            if name in self._columns:
                values = pl.Series(name, self._columns[name][self._span])
                self._series[name] = values.set_sorted() if name == QUERY else values
            else:
                self._series[name] = self.evaluate(derived(name)).alias(name)
        return self._series[name]

    def evaluate(self, expression: pl.Expr) -> pl.Series:
        """One Float64 for each row."""
        rows = frame_of([self._series_of(name) for name in columns_used(expression)])
        values = collect(rows.lazy().select(expression)).to_series()
        if len(values) != (count := self._span.stop - self._span.start):
            values = values.new_from_index(0, count)
        return values if isinstance(values.dtype, pl.Float64) else values.cast(pl.Float64)

    def column(self, name: str) -> Floats:
        stored = self._columns.get(name)
        return read_only(self._series_of(name).to_numpy() if stored is None else stored[self._span])

    def array(self, expression: pl.Expr) -> Floats:
        if (meta := expression.meta).is_column():
            return self.column(meta.output_name())
        return read_only(self.evaluate(expression).to_numpy())


class RowFrames:
    """The `AllRows` of one shard."""

    def __init__(self, columns: dict[str, Floats], n_features: int, *, narrows: bool) -> None:
        """`narrows` lets a kernel's histogram choose the rows that a quantile is taken from."""
        self.columns, self.narrows = columns, narrows
        self.rows = len(next(iter(columns.values())))
        self.weighted = WEIGHT in columns
        starts = [start for start, _ in even_ranges(self.rows, _count_spans(self.rows, n_features))]
        if QUERY in columns and self.rows:  # a query's rows are adjacent, and stay in one span
            starts = np.unique(columns[QUERY].searchsorted(columns[QUERY][starts])).tolist()
        self.spans = [slice(*span) for span in pairwise([*starts, self.rows])]
        #: The spans of each thread.
        self.parts = [
            range(*part) for part in even_ranges(len(self.spans), min(thread_count(), len(self.spans)))
        ]
        self.total_weight = self.sum(pl.lit(1.0)) if self.weighted else float(self.rows)

    def each_span(self, work: Callable[[int], _Result]) -> list[_Result]:
        if self.rows < _THREADS_PAY_FROM_ROWS:
            return [work(span) for span in range(len(self.spans))]
        by_part = in_parallel(lambda part: [work(span) for span in self.parts[part]], len(self.parts))
        return [result for results in by_part for result in results]

    def frame(self, span: int) -> SpanFrame:
        return SpanFrame(self.columns, self.spans[span])

    def sum(self, values: pl.Expr) -> float:
        term = times_weight(values, self.weighted)
        return float(sum(self.each_span(lambda span: self.frame(span).evaluate(term).sum())))

    def mean(self, values: pl.Expr) -> float:
        return self.sum(values) / self.total_weight

    def store_derived(self, name: str) -> None:
        """Compute a derived column anew, and keep it."""
        out, values = self.columns.setdefault(name, np.empty(self.rows)), derived(name)
        self.each_span(lambda span: np.copyto(out[self.spans[span]], self.frame(span).array(values)))

    def quantile(self, values: pl.Expr, level: float) -> float:
        def of_span(span: int) -> tuple[Floats, Floats]:
            frame = self.frame(span)
            return frame.array(values), frame.column(WEIGHT) if self.weighted else NO_FLOATS

        if self.narrows and self.rows >= _NARROWING_PAYS_FROM_ROWS[self.weighted]:
            rows = candidates_of_spans(self.each_span(of_span), level, self.each_span)
        else:
            rows = self.with_weights(values)
        aggregation = quantile(pl.col(VALUE), level, pl.col(WEIGHT) if WEIGHT in rows else None)
        return float(collect(rows.lazy().select(aggregation)).item())

    def with_weights(self, values: pl.Expr) -> pl.DataFrame:
        """The rows as a `Sketcher` takes them."""
        by_span = self.each_span(lambda span: self.frame(span).evaluate(values))
        weights = {WEIGHT: self.columns[WEIGHT]} if self.weighted else {}
        return pl.DataFrame({VALUE: pl.concat(by_span, rechunk=False), **weights})
