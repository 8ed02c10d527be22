"""A shard's targets, predictions and weights, as Polars frames over spans of rows.

The frames share the arrays' memory. So a query is planned once, and sees the rows as they are whenever it runs.
"""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise

import numpy as np
import polars as pl

from plboost.losses.quantile import quantile
from plboost.losses.softmax import QUERY
from plboost.runtime.arrays import Array, Floats
from plboost.runtime.threads import even_ranges
from plboost.training.leaves.candidates import candidates_of_spans
from plboost.training.rows.columns import (
    VALUE,
    WEIGHT,
    collect,
    columns_used,
    derived,
    frame_of,
    planned,
    times_weight,
)
from plboost.training.rows.spans import Spanned

Query = Callable[[], Spanned]

_SPANS_PAY_FROM_ROWS, _CHUNKS_PAY_FROM_ROWS = 40_000, 150_000
_NARROWING_PAYS_FROM_ROWS = {False: 50_000, True: 500}  # without and with weights


def _count_spans(rows: int) -> int:
    """Set by the data alone, never by the threads, so that float sums are the same on any machine."""
    return 1 << round(math.log2(math.sqrt(rows) / 64)) if rows >= _SPANS_PAY_FROM_ROWS else 1


class RowFrames:
    """The `AllRows` of one shard."""

    def __init__(self, columns: dict[str, Array], rows: int, *, narrows: bool) -> None:
        """`narrows` lets a kernel's histogram choose the rows that a quantile is taken from."""
        self.columns, self.rows, self.narrows = columns, rows, narrows
        self.weighted = WEIGHT in columns
        starts = [start for start, _ in even_ranges(rows, _count_spans(rows))]
        if QUERY in columns and rows:  # a query's rows are adjacent, and stay in one span
            starts = np.unique(columns[QUERY].searchsorted(columns[QUERY][starts])).tolist()
        #: Each span's first row, and then the end.
        self.starts, self.n_spans = np.array([*starts, rows]), len(starts)
        self._chunks = list(pairwise([*starts, rows])) if rows >= _CHUNKS_PAY_FROM_ROWS else [(0, rows)]
        self._series: dict[str, pl.Series] = {}
        self.total_weight = self.sum(pl.lit(1.0)) if self.weighted else float(rows)

    def _chunked(self, name: str) -> pl.Series:
        """Polars evaluates a row-by-row expression on all the chunks at once, on its own threads."""
        if name not in self._series:
            whole = pl.Series(name, self.columns[name])
            chunks = [whole.slice(start, end - start) for start, end in self._chunks]
            self._series[name] = pl.concat(chunks, rechunk=False)
        return self._series[name]

    def _provide(
        self, wanted: list[pl.Expr], stored: dict[str, pl.Series], steps: dict[str, pl.Expr]
    ) -> None:
        """Note the stored columns that these need, and the steps that derive the others."""
        for name in columns_used(*wanted):
            if name in self.columns:
                stored[name] = self._chunked(name)
            elif name not in steps:
                self._provide([step := derived(name).alias(name)], stored, steps)
                steps[name] = step

    def _plan(self, expressions: list[pl.Expr]) -> pl.LazyFrame:
        stored: dict[str, pl.Series] = {}
        steps: dict[str, pl.Expr] = {}
        self._provide(expressions, stored, steps)

        def query(rows: pl.DataFrame) -> pl.LazyFrame:
            lazy = rows.lazy().set_sorted(QUERY) if QUERY in stored else rows.lazy()
            for step in steps.values():
                lazy = lazy.with_columns(step)
            return lazy.select(each.alias(str(at)) for at, each in enumerate(expressions))

        rows = frame_of(list(stored.values()))
        if QUERY not in stored:
            return query(rows)
        # Windows are not row by row, so Polars has to be told that the chunks are independent.
        return pl.concat(
            [query(rows.slice(start, end - start)) for start, end in self._chunks], rechunk=False
        )

    def _evaluated(self, plan: pl.LazyFrame) -> list[pl.Series]:
        """One Float64 for each row."""
        found = collect(plan).get_columns()
        if len(found[0]) != self.rows:
            found = [values.new_from_index(0, self.rows) for values in found]
        return [
            values if isinstance(values.dtype, pl.Float64) else values.cast(pl.Float64) for values in found
        ]

    def prepare(self, *expressions: pl.Expr) -> Query:
        """What evaluates these expressions. A null becomes NaN."""
        names = [each.meta.output_name() if each.meta.is_column() else "" for each in expressions]
        computed = [each for each, name in zip(expressions, names, strict=True) if name not in self.columns]
        if not computed:
            same = Spanned.of([[self.columns[name]] for name in names], self.starts)
            return lambda: same
        # A query of one expression on one chunk stays on this thread, and so is quicker.
        batches = [computed] if len(self._chunks) > 1 else [[each] for each in computed]
        plans = [planned(self._plan(batch)) for batch in batches]

        def evaluate() -> Spanned:
            found = (self._arrays(values) for plan in plans for values in self._evaluated(plan))
            columns = [[self.columns[name]] if name in self.columns else next(found) for name in names]
            return Spanned.of(columns, self.starts)

        return evaluate

    def _arrays(self, values: pl.Series) -> list[Floats]:
        if len(self._chunks) > 1 and values.chunk_lengths() == [end - start for start, end in self._chunks]:
            return [chunk.to_numpy() for chunk in values.get_chunks()]
        return [values.to_numpy()]

    def arrays_of(self, name: str) -> Sequence[Floats]:
        """A stored or derived column, whole or by spans."""
        if name not in self.columns:
            return self.prepare(pl.col(name))().arrays[0]
        return [np.ascontiguousarray(self.columns[name], np.float64)]

    def sum(self, values: pl.Expr) -> float:
        return self.prepare(times_weight(values.fill_null(0), self.weighted))().total()

    def mean(self, values: pl.Expr) -> float:
        return self.sum(values) / self.total_weight

    def room_for(self, name: str) -> Floats:
        if name not in self.columns:
            self.columns[name] = np.empty(self.rows)
        return self.columns[name]

    def store(self, name: str, values: pl.Expr) -> None:
        """Compute a column anew, and keep it."""
        self.prepare(values)().copy_to(self.room_for(name))

    def quantile(self, values: pl.Expr, level: float) -> float:
        if self.narrows and self.rows >= _NARROWING_PAYS_FROM_ROWS[self.weighted]:
            rows = candidates_of_spans(self.prepare(values, *[pl.col(WEIGHT)] * self.weighted)(), level)
        else:
            rows = self.with_weights(values)
        aggregation = quantile(pl.col(VALUE), level, pl.col(WEIGHT) if WEIGHT in rows else None)
        return float(collect(rows.lazy().select(aggregation)).item())

    def with_weights(self, values: pl.Expr) -> pl.DataFrame:
        """The rows as a `Sketcher` takes them."""
        found = self._evaluated(self._plan([values]))[0].alias(VALUE)
        return frame_of([found, *([self._chunked(WEIGHT)] if self.weighted else [])])
