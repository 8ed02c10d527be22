"""The groups of rows that `by` asks for."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import polars as pl

from plboost.data.schema import column, require_columns
from plboost.errors import PlboostError
from plboost.runtime.arrays import Ints

By = str | pl.Expr | Iterable[str | pl.Expr] | None

_FIRST_ROWS = 4096


def listed(given: Any) -> list[Any]:
    return list(given) if isinstance(given, Iterable) and not isinstance(given, str | pl.Expr) else [given]


def keys_of(by: By, frame: pl.LazyFrame) -> dict[str, pl.Expr]:
    """An expression for each column of labels, by its name."""
    keys: dict[str, pl.Expr] = {}
    for key in [] if by is None else listed(by):
        if isinstance(key, str):
            require_columns([key], frame.collect_schema(), "`by`")
            made = {key: column(key)}
        elif isinstance(key, pl.Expr):
            require_columns(key.meta.root_names(), frame.collect_schema(), "`by`")
            names = frame.select(key).collect_schema().names()
            made = {
                name: key if len(names) == 1 else pl.struct(key).struct[at] for at, name in enumerate(names)
            }
        else:
            raise PlboostError(f"`by` takes column names or Polars expressions, not {type(key).__name__}.")
        for name, values in made.items():
            if not keys.setdefault(name, values).meta.eq(values):
                raise PlboostError(f"`by` gives two columns named {name!r}. Rename one with .alias().")
    return keys


class Groups:
    """Numbers each distinct row of labels, as they come. With no labels there is one group."""

    def __init__(self) -> None:
        self._known: pl.DataFrame | None = None

    def __len__(self) -> int:
        return 1 if self._known is None else self._known.height

    def of(self, labels: pl.DataFrame) -> Ints:
        """The number of each row's group."""
        if self._known is None:  # the first rows usually show every label, and a look-up is the cheaper pass
            self._known = labels.head(_FIRST_ROWS).unique(maintain_order=True)
        numbers = _looked_up(labels, self._known)
        if (is_new := numbers < 0).any():
            fresh = (labels := labels.filter(is_new)).unique(maintain_order=True)
            numbers[is_new] = len(self) + _looked_up(labels, fresh)
            self._known = pl.concat([self._known, fresh])
        return numbers

    def large_enough(self, batches: Iterator[pl.DataFrame]) -> Iterator[pl.DataFrame]:
        """Each batch costs a pass over all the groups, so batches grow with them, to keep the time linear."""
        waiting, rows = [], 0
        for batch in batches:
            waiting.append(batch)
            if (rows := rows + batch.height) * 8 >= len(self):
                yield pl.concat(waiting)
                waiting, rows = [], 0
        if waiting:
            yield pl.concat(waiting)

    def in_order(self) -> tuple[Ints, list[pl.Series]]:
        """The groups' numbers when they are sorted by label, and their labels."""
        if self._known is None:
            return np.zeros(1, np.int64), []
        order, *labels = self._known.with_row_index().sort(self._known.columns, nulls_last=True)
        return order.cast(pl.Int64).to_numpy(), labels


def _looked_up(labels: pl.DataFrame, distinct: pl.DataFrame) -> Ints:
    """Each row's place among the `distinct` rows, or -1."""
    places = distinct.lazy().with_row_index()
    found = labels.lazy().join(places, labels.columns, "left", nulls_equal=True, maintain_order="left")
    return (
        found.select(pl.col("index").cast(pl.Int64).fill_null(-1))
        .collect()
        .to_series()
        .to_numpy(writable=True)
    )
