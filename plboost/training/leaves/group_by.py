"""Leaf values: Polars group-bys over a lazy frame of the rows, ordered by leaf."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import polars as pl

from plboost.errors import PlboostError
from plboost.losses.base import Loss
from plboost.losses.quantile import quantile
from plboost.runtime.arrays import NO_FLOATS, Floats, Ints
from plboost.training.growth.nodes import Leaves
from plboost.training.leaves.candidates import candidates_by_group
from plboost.training.leaves.ordering import spread
from plboost.training.leaves.plan import TOTAL_WEIGHT, LeafPlan, statistic_name
from plboost.training.leaves.sketch import Sketcher
from plboost.training.rows.columns import (
    GRADIENT,
    HESSIAN,
    LEAF,
    VALUE,
    WEIGHT,
    F,
    Y,
    collect_groups,
    columns_used,
    frame_of,
    planned,
    row_weight,
)
from plboost.training.rows.row_frames import RowFrames

_STAGES_PAY_FROM_ROWS, _STAGES_PAY_FROM_ROWS_PER_NODE = {False: 40_000, True: 5000}, 32  # by weights
_LEAF, _WEIGHT = pl.col(LEAF), pl.col(WEIGHT)


class _GroupBy(NamedTuple):
    columns: list[str]
    query: pl.LazyFrame


class RowsByLeaf:
    """A shard's rows, stably ordered by leaf. Sorted groups are fast, and their sums are reproducible."""

    def __init__(
        self,
        rows: int,
        most_groups: int,
        spare: Sequence[Floats],
        *,
        weighted: bool,
        narrows: bool,
    ) -> None:
        """`spare` is memory that may hold columns."""
        self.weighted, self._narrows, self._spare = weighted, narrows, list(spare)
        self._numbers = np.arange(most_groups, dtype=np.min_scalar_type(most_groups - 1))
        self._frames = RowFrames({LEAF: np.empty(rows, self._numbers.dtype)}, rows, narrows=False)
        self._series = {LEAF: pl.Series(LEAF, self._frames.columns[LEAF]).set_sorted()}
        self._of_loss: tuple[Loss, LeafPlan | _GroupBy] | None = None

    def regroup(self, sizes: Ints, fill: Callable[[dict[str, Floats]], None]) -> None:
        """Begin on a tree whose groups have these sizes. `fill` writes the columns that a query uses."""
        self.sizes, self._fill, self._fresh = sizes, fill, {LEAF}
        spread(self._numbers, sizes, self._frames.starts, self._frames.columns[LEAF])

    def release(self) -> None:
        """Let go of the round's gradients."""
        del self._fill

    def _room_for(self, name: str) -> Floats:
        if name not in self._series:
            room = self._frames.columns[name] = (
                self._spare.pop() if self._spare else np.empty(self._frames.rows)
            )
            self._series[name] = pl.Series(name, room)
        return self._frames.columns[name]

    def _refresh(self, names: list[str]) -> None:
        if stale := {name: self._room_for(name) for name in names if name not in self._fresh}:
            self._fill(stale)
            self._fresh.update(stale)

    def _group_by(self, *aggregations: pl.Expr) -> _GroupBy:
        self._refresh(names := columns_used(_LEAF, *aggregations))
        by_leaf = frame_of([self._series[name] for name in names]).lazy().group_by(_LEAF)
        return _GroupBy(names, by_leaf.agg(each.alias(str(at)) for at, each in enumerate(aggregations)))

    def _for_each_leaf(self, query: pl.LazyFrame) -> Floats:
        """[aggregation, leaf], and 0 where a leaf has no rows."""
        leaf, *aggregated = collect_groups(query).get_columns()
        results, leaves = np.zeros((len(aggregated), len(self.sizes))), leaf.to_numpy()
        for result, values in zip(results, aggregated, strict=True):
            if values.dtype.is_nested():
                raise PlboostError("`leaf_value` must be an aggregation that gives one number for each leaf.")
            result[leaves] = values.to_numpy()
        return results

    def leaves(self, loss: Loss) -> Leaves:
        if self._of_loss is None or self._of_loss[0] is not loss:
            self._of_loss = loss, self._in_stages(loss) or self._at_once(loss)
        if isinstance(way := self._of_loss[1], LeafPlan):
            return way.leaves(partial(self._quantiles, way), partial(self.sums, way))
        self._refresh(way.columns)
        found = self._for_each_leaf(way.query)
        weight = found[1] if self.weighted else self.sizes.astype(np.float64)
        return Leaves(found[0], weight, found[-1] if len(found) > 1 else weight)

    def _at_once(self, loss: Loss) -> _GroupBy:
        """A leaf's value, then its summed weight and Hessian unless those are its row count."""
        statistics, hessian = LeafStatistics(loss, weighted=self.weighted), loss.hessian(Y, F)
        aggregations = [loss.leaf_value(Y, F, statistics), *[_WEIGHT.sum()] * self.weighted]
        names, query = self._group_by(*aggregations, *([] if hessian is None else [statistics.sum(hessian)]))
        return _GroupBy(names, planned(query))

    def _in_stages(self, loss: Loss) -> LeafPlan | None:
        """With quantiles, a large table takes one statistic after another, as a cluster does.

        Each quantile can then be narrowed, and what depends on it is computed on all of Polars' threads.
        """
        least = max(_STAGES_PAY_FROM_ROWS[self.weighted], _STAGES_PAY_FROM_ROWS_PER_NODE * len(self.sizes))
        if not self._narrows or self._frames.rows < least:
            return None
        plan = LeafPlan(loss, weighted=self.weighted)
        return plan if any(each.level is not None for each in plan.statistics) and plan.is_exact() else None

    def _column_of(self, values: pl.Expr, known: Mapping[int, Floats], room: str) -> str:
        """The name of a column that holds these values, which may use the results of `known` statistics."""
        for number, result in known.items():
            if (name := statistic_name(number)) not in self._fresh:
                spread(result, self.sizes, self._frames.starts, self._room_for(name))
                self._fresh.add(name)
        self._refresh(columns_used(values))
        if values.meta.is_column():
            return values.meta.output_name()
        self._room_for(room)
        self._frames.store(room, values)
        self._fresh.add(room)
        return room

    def sums(self, plan: LeafPlan, numbers: list[int], known: Mapping[int, Floats]) -> Floats:
        """[statistic, leaf] for these sums of a plan, given the results that they need."""
        terms = {
            number: weighted_sum_term(plan.statistics[number].values, plan.loss, weighted=self.weighted)
            for number in numbers
            if number != TOTAL_WEIGHT
        }
        if self.weighted and TOTAL_WEIGHT in numbers:
            terms[TOTAL_WEIGHT] = _WEIGHT
        names = [self._column_of(term, known, f"term {at}") for at, term in enumerate(terms.values())]
        sums: dict[int, Floats] = {}
        if names:
            query = self._group_by(*(pl.col(name).sum() for name in names)).query
            sums |= zip(terms, self._for_each_leaf(query), strict=True)
        return np.array([sums.get(number, self.sizes) for number in numbers], np.float64)

    def _quantiles(self, plan: LeafPlan, number: int, level: float, known: Mapping[int, Floats]) -> Floats:
        name = self._column_of(plan.statistics[number].values, known, "term 0")
        if level == 0.5 and not self.weighted:  # Polars selects a median without sorting
            query = self._group_by(quantile(pl.col(name), level)).query
        else:
            self._refresh([WEIGHT] * self.weighted)
            columns = self._frames.columns
            rows = candidates_by_group(columns[name], columns.get(WEIGHT, NO_FLOATS), self.sizes, level)
            query = rows.lazy().group_by(_LEAF).agg(quantile(pl.col(VALUE), level, _WEIGHT))
        return self._for_each_leaf(query).ravel()

    def sketcher(self, values: pl.Expr, known: Mapping[int, Floats]) -> Sketcher:
        name = self._column_of(values, known, "term 0")
        self._refresh(weights := [WEIGHT] * self.weighted)
        columns = [self._series[name].alias(VALUE), *(self._series[each] for each in weights)]
        return Sketcher(frame_of(columns), self.sizes)


def weighted_sum_term(values: pl.Expr, loss: Loss, *, weighted: bool) -> pl.Expr:
    """The expression whose plain sum is the weighted sum of `values`, using the round's columns if it can."""
    for name, known in ((GRADIENT, loss.negative_gradient(Y, F)), (HESSIAN, loss.hessian(Y, F))):
        if known is not None and values.meta.eq(known):
            return pl.col(name)
    if weighted:
        return values * _WEIGHT
    return values if values.meta.root_names() else values * (_LEAF >= 0)  # a literal counts once a row


class LeafStatistics:
    """The `LeafRows` of one shard: plain aggregations, so that a loss's leaf is a single group-by."""

    def __init__(self, loss: Loss, *, weighted: bool) -> None:
        self._loss, self._weighted = loss, weighted

    @property
    def weight(self) -> pl.Expr:
        return row_weight(self._weighted)

    def sum(self, values: pl.Expr) -> pl.Expr:
        return weighted_sum_term(values, self._loss, weighted=self._weighted).sum()

    def mean(self, values: pl.Expr) -> pl.Expr:
        term = weighted_sum_term(values, self._loss, weighted=self._weighted)
        return term.sum() / _WEIGHT.sum() if self._weighted else term.mean()

    def quantile(self, values: pl.Expr, level: float) -> pl.Expr:
        return quantile(values, level, _WEIGHT if self._weighted else None)
