"""Leaf values: Polars group-bys over a lazy frame of the rows, ordered by leaf."""

from collections.abc import Callable
from itertools import pairwise

import numpy as np
import polars as pl

from plboost.errors import PlboostError
from plboost.losses.base import Loss
from plboost.losses.quantile import quantile
from plboost.runtime.arrays import Floats, Ints
from plboost.runtime.threads import in_parallel
from plboost.training.leaves.candidates import candidates_by_group
from plboost.training.rows.columns import (
    GRADIENT,
    HESSIAN,
    LEAF,
    VALUE,
    WEIGHT,
    F,
    Y,
    collect,
    columns_used,
    frame_of,
    of_own_leaf,
    row_weight,
)

_NARROWING_PAYS_FROM_ROWS, _NARROWING_PAYS_FROM_ROWS_PER_NODE = 5000, 32
_PIECE_ROWS = 1 << 18
_LEAF = pl.col(LEAF)


class RowsByLeaf:
    """A shard's rows, stably ordered by leaf. Sorted groups are fast, and their sums are reproducible.

    `ordered(names)` gives columns in that order. It is called only for the columns that a query uses.
    """

    def __init__(
        self, sizes: Ints, ordered: Callable[[list[str]], list[Floats]], *, weighted: bool, narrows: bool
    ) -> None:
        self.sizes, self.weighted, self.narrows, self.count = sizes, weighted, narrows, len(sizes)
        self._ordered = ordered
        leaf = np.arange(self.count, dtype=np.min_scalar_type(self.count - 1)).repeat(sizes)
        self._columns = {LEAF: pl.Series(LEAF, leaf).set_sorted()}

    def _series(self, names: list[str]) -> list[pl.Series]:
        if absent := [name for name in names if name not in self._columns]:
            self._columns |= zip(absent, map(pl.Series, absent, self._ordered(absent)), strict=True)
        return [self._columns[name] for name in names]

    def _on_pieces(
        self, query: Callable[[pl.LazyFrame], pl.LazyFrame], *expressions: pl.Expr
    ) -> pl.DataFrame:
        """Run a query on a few whole leaves at a time, so that its intermediate columns stay in cache."""
        rows = frame_of(self._series(list(dict.fromkeys([LEAF, *columns_used(*expressions)]))))
        if len(rows) < 3 * _PIECE_ROWS:
            return collect(query(rows.lazy()))
        ends = self.sizes.cumsum()
        cuts = np.unique(
            [0, *ends[ends.searchsorted(range(_PIECE_ROWS, len(rows), _PIECE_ROWS))], len(rows)]
        ).tolist()
        pieces = [query(rows.slice(start, end - start).lazy()) for start, end in pairwise(cuts)]
        return pl.concat(in_parallel(lambda piece: collect(pieces[piece]), len(pieces)))

    def aggregate(self, *aggregations: pl.Expr) -> list[Floats]:
        """Each aggregation for each leaf; 0 where a leaf has no rows."""
        named = [aggregation.alias(str(index)) for index, aggregation in enumerate(aggregations)]
        return self._for_each_leaf(self._on_pieces(lambda rows: rows.group_by(_LEAF).agg(named), *named))

    def narrowed_quantiles(self, column: str, level: float) -> Floats:
        """Each leaf's weighted quantile of a column, from a group-by of just the rows that could be it."""
        values, weights = (series.to_numpy() for series in self._series([column, WEIGHT]))
        by_leaf = candidates_by_group(values, weights, self.sizes, level).lazy().group_by(_LEAF)
        return self._for_each_leaf(collect(by_leaf.agg(quantile(pl.col(VALUE), level, pl.col(WEIGHT)))))[0]

    def _for_each_leaf(self, aggregated: pl.DataFrame) -> list[Floats]:
        by_leaf = aggregated.get_columns()
        results = np.zeros((len(by_leaf) - 1, self.count))
        leaves = by_leaf[0].to_numpy()
        for result, values in zip(results, by_leaf[1:], strict=True):
            if values.dtype.is_nested():
                raise PlboostError("`leaf_value` must be an aggregation that gives one number for each leaf.")
            result[leaves] = values.to_numpy()
        return list(results)

    def sums(self, *values: pl.Expr) -> list[Floats]:
        return self.aggregate(*(expression.sum() for expression in values))

    def spread(self, numbers: Floats) -> pl.Expr:
        name = f"spread{len(self._columns)}"
        self._columns[name] = pl.Series(name, numbers.repeat(self.sizes))
        return pl.col(name)

    def with_weights(self, values: pl.Expr) -> pl.DataFrame:
        """The rows as a `Sketcher` takes them."""
        wanted = [values.cast(pl.Float64).alias(VALUE), *[pl.col(WEIGHT)] * self.weighted]
        return self._on_pieces(lambda rows: rows.select(wanted), *wanted)


def weighted_sum_term(values: pl.Expr, loss: Loss, *, weighted: bool) -> pl.Expr:
    """The expression whose plain sum is the weighted sum of `values`, using the round's columns if it can."""
    for name, known in ((GRADIENT, loss.negative_gradient(Y, F)), (HESSIAN, loss.hessian(Y, F))):
        if known is not None and values.meta.eq(known):
            return pl.col(name)
    if weighted:
        return values * pl.col(WEIGHT)
    return values if values.meta.root_names() else values * (pl.col(LEAF) >= 0)  # a literal counts once a row


class LeafStatistics:
    """The `LeafRows` of one shard: plain aggregations, so that a loss's leaf is a single group-by."""

    def __init__(self, rows: RowsByLeaf, loss: Loss) -> None:
        self._rows, self._loss = rows, loss
        #: Whether an aggregation given so far may hold values found from these very rows.
        self.depends_on_rows = False

    @property
    def weight(self) -> pl.Expr:
        return row_weight(self._rows.weighted)

    def sum(self, values: pl.Expr) -> pl.Expr:
        return weighted_sum_term(values, self._loss, weighted=self._rows.weighted).sum()

    def mean(self, values: pl.Expr) -> pl.Expr:
        term = weighted_sum_term(values, self._loss, weighted=self._rows.weighted)
        return term.sum() / self.weight.sum() if self._rows.weighted else term.mean()

    def quantile(self, values: pl.Expr, level: float) -> pl.Expr:
        rows = self._rows
        if not rows.weighted:
            return quantile(values, level)
        self.depends_on_rows = True
        pays = rows.sizes.sum() >= max(
            _NARROWING_PAYS_FROM_ROWS, _NARROWING_PAYS_FROM_ROWS_PER_NODE * rows.count
        )
        # Only a plain column is known to hold no aggregation, which would need its group.
        if rows.narrows and pays and values.meta.is_column():
            return of_own_leaf(rows.narrowed_quantiles(values.meta.output_name(), level))
        return quantile(values, level, self.weight)
