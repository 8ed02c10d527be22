"""Running elementwise expressions on all of Polars' threads, from any thread."""

from collections.abc import Sequence

import polars as pl

from plboost.runtime.threads import even_ranges, thread_count

_PLANNING_PAYS_FROM_ROWS, _ROWS_FOR_A_THREAD = 1 << 10, 1 << 15


def select(columns: Sequence[pl.Series], expressions: Sequence[pl.Expr]) -> list[pl.Series]:
    """The expressions read the columns by position, as `pl.nth` does."""
    if not expressions:
        return []
    frame = pl.DataFrame([values.alias(str(at)) for at, values in enumerate(columns)])
    named = [values.alias(str(at)) for at, values in enumerate(expressions)]
    if frame.height < _PLANNING_PAYS_FROM_ROWS:
        return frame.select_seq(named).get_columns()
    if (parts := min(thread_count(), frame.height // _ROWS_FOR_A_THREAD)) > 1:
        # The in-memory engine shares a frame's chunks between its threads.
        frame = pl.concat(
            [frame[first:end] for first, end in even_ranges(frame.height, parts)], rechunk=False
        )
    return frame.lazy().select(named).collect(engine="in-memory").get_columns()
