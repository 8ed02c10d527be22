"""Binned rows with their current predictions: all that the boosting loop asks of the data."""

import math
from collections import deque
from collections.abc import Callable, Iterable
from functools import partial
from typing import NamedTuple, Protocol

import numpy as np
import polars as pl

from plboost.losses.base import AllRows, Loss
from plboost.losses.softmax import QUERY
from plboost.runtime.arrays import Array, Bytes, Floats, Ints, aligned
from plboost.runtime.hashing import KEY_RANGE
from plboost.runtime.team import share_out
from plboost.training.growth.bundles import Bundles
from plboost.training.growth.grower import Grower
from plboost.training.growth.growing_rows import GrowingRows, count_tasks
from plboost.training.growth.nodes import GrownTree, Layout, Leaves, Step
from plboost.training.growth.packing import GradientSums, Scales, measure
from plboost.training.growth.routing import descend, plan_routes
from plboost.training.leaves.class_blocks import ClassesByLeaf
from plboost.training.leaves.group_by import RowsByLeaf
from plboost.training.leaves.ordering import LeafOrder
from plboost.training.options import Settings
from plboost.training.rows.columns import GRADIENT, HESSIAN, RAW, TARGET, WEIGHT
from plboost.training.rows.formulas import Formulas
from plboost.training.rows.predictions import Predictions
from plboost.training.rows.row_frames import RowFrames
from plboost.training.rows.spans import Spanned

_SAME_NUMBERS = np.empty(0, np.int64)


class Outcomes(NamedTuple):
    """Rows with their present predictions."""

    target: Floats
    raw: Floats  # [output, row]
    weight: Floats | None
    query: Floats | None
    offset: Floats | None  # the part of `raw` that the offset and the exposure make up
    scale: Floats | None  # a trend's factor, by which `target` and `raw` stand divided

    def in_own_units(self) -> "Outcomes":
        if self.scale is None:
            return self
        return self._replace(target=self.target * self.scale, raw=self.raw * self.scale, scale=None)

    @staticmethod
    def joined(parts: Iterable["Outcomes"]) -> "Outcomes":
        columns = zip(*parts, strict=True)
        return Outcomes._make(None if each[0] is None else np.concatenate(each, axis=-1) for each in columns)


class Rows(NamedTuple):
    """What a shard is made of."""

    codes: Bytes  # [column, row]
    bundles: Bundles
    target: Floats
    raw: Floats  # [output, row]; the shard's to change
    weight: Floats | None
    query: Floats | None  # rising
    offset: Floats | None
    keys: Array  # random, to sample by
    scale: Floats | None = None


class Shard(AllRows, Protocol):
    """One machine's rows, or a cluster's taken together."""

    @property
    def rows(self) -> int: ...

    @property
    def weighted(self) -> bool: ...

    @property
    def total_weight(self) -> float: ...

    def begin(self, loss: Loss, start: Floats) -> None:
        """Add the starting constant of each output to the predictions."""

    def lay_out(self, layout: Layout) -> None:
        """Get ready for trees."""

    def connect(self, grower: Grower) -> Callable[[], GrownTree]:
        """What grows a tree on these rows, once it has begun."""

    def mean_loss(self, loss: Loss) -> float:
        """Of the term of `split_value` that trees move."""

    def outcomes(self, share: float) -> Outcomes:
        """Of a random share of the rows."""

    def gradients(self, loss: Loss, round_index: int) -> GradientSums:
        """Compute and keep each row's gradient and Hessian, and sum them by weight."""

    def begin_tree(self, round_index: int, scales: Scales) -> None:
        """Put every row at the root, and draw the round's sample."""

    def leaves(self, loss: Loss, tree: GrownTree) -> Leaves:
        """For each node or, with several outputs, for one output's nodes after another's."""

    def add_grown(self, tree: GrownTree, values: Floats) -> None:
        """Add the tree that this shard's rows have just been routed through."""

    def add(self, tree: GrownTree, values: Floats) -> None:
        """Add any tree. `values` is [output, node]."""


class LocalShard:
    def __init__(self, rows: Rows, settings: Settings) -> None:
        self._binned, self.bundles, self._keys = rows.codes, rows.bundles, rows.keys
        self._offset, self._scale = rows.offset, rows.scale
        self.rows, self._by_kernels = len(rows.target), settings.histograms == "numba"
        columns = {TARGET: rows.target, RAW: rows.raw[0], WEIGHT: rows.weight, QUERY: rows.query}
        self.frames = RowFrames(
            {name: values for name, values in columns.items() if values is not None},
            self.rows,
            narrows=self._by_kernels,
        )
        self.weighted, self.total_weight = self.frames.weighted, self.frames.total_weight
        self._recent_formulas: deque[Formulas] = deque(maxlen=2)

    def mean(self, values: pl.Expr) -> float:
        return self.frames.mean(values)

    def quantile(self, values: pl.Expr, level: float) -> float:
        return self.frames.quantile(values, level)

    def begin(self, loss: Loss, start: Floats) -> None:
        self._predictions = Predictions(self.frames, loss, float(start[0]))

    def lay_out(self, layout: Layout) -> None:
        self._layout, self._at = layout, aligned(np.min_scalar_type(layout.node_capacity - 1), self.rows)
        self._growing = GrowingRows(
            self._binned, self.bundles, self._keys, self._at, self.frames.starts, layout
        )
        self._by_leaf = self._new_by_leaf(layout.node_capacity, list(self._growing.room))
        self._every_node = np.arange(layout.node_capacity)

    def _new_by_leaf(self, most_nodes: int, spare: list[Floats]) -> RowsByLeaf:
        return RowsByLeaf(self.rows, most_nodes, spare, weighted=self.weighted, narrows=self._by_kernels)

    def connect(self, grower: Grower) -> Callable[[], GrownTree]:
        grower.read_from(self._growing.histograms)
        if self._by_kernels:
            return partial(self._growing.grow, grower)
        return partial(grower.grow_by_steps, self.histograms)

    def _formulas(self, loss: Loss) -> Formulas:
        """Planning queries is a large part of a small table's round, and most losses never change."""
        for formulas in self._recent_formulas:
            if formulas.loss is loss:
                return formulas
        self._recent_formulas.appendleft(Formulas(loss, self.frames))
        return self._recent_formulas[0]

    def total_loss(self, loss: Loss) -> float:
        return self._formulas(loss).value().total()

    def mean_loss(self, loss: Loss) -> float:
        return self.total_loss(loss) / self.total_weight

    def outcomes(self, share: float) -> Outcomes:
        columns, chosen = self.frames.columns, slice(None) if share >= 1 else self._keys < share * KEY_RANGE
        found = *self._target_and_raw(), columns.get(WEIGHT), columns.get(QUERY), self._offset, self._scale
        return Outcomes._make(None if each is None else each[..., chosen] for each in found)

    def _target_and_raw(self) -> tuple[Floats, Floats]:
        return self.frames.columns[TARGET], np.concatenate(self.frames.arrays_of(RAW))[None]

    def gradients(self, loss: Loss, round_index: int) -> GradientSums:
        formulas, has_hessian = self._formulas(loss), self._layout.packing.has_hessian
        self._of_round = found = (formulas.gradient_and_hessian if has_hessian else formulas.gradient)()
        sizes = np.empty((*found.addresses.shape, 3))
        share_out(measure, found.n_spans, found.addresses, found.starts, sizes)
        totals, norms, negatives = sizes.transpose(2, 0, 1).tolist()
        hessian = self.rows if not has_hessian else math.nan if any(negatives[1]) else sum(totals[1])
        return GradientSums(sum(totals[0]), math.hypot(*norms[0]), hessian)

    def begin_tree(self, round_index: int, scales: Scales) -> None:
        self._growing.begin_tree(round_index, scales, self._of_round.addresses)

    def histograms(self, step: Step) -> Ints:
        return self._growing.take_step(step)

    def _route(self, tree: GrownTree) -> None:
        """Take every row from the root to its leaf."""
        tasks, routes = count_tasks(4 * self.rows), self._growing.routes
        listed = self._every_node, np.array([len(tree.nodes)])
        plan_routes(0, 0, tree.nodes, tree.goes_right, *listed, self.bundles, routes)
        self._at.fill(0)
        share_out(descend, tasks, tasks, self._binned, self.frames.starts[-1:], routes, self._at)

    def _order_by_leaf(self, tree: GrownTree) -> LeafOrder:
        if self._growing.is_sample:  # only the sample has been routed so far
            self._route(tree)
        final_of = _SAME_NUMBERS if self._growing.is_sample else tree.final_of
        return LeafOrder(self._at, self.frames.starts, len(tree.nodes), final_of)

    def by_leaf(self, tree: GrownTree) -> RowsByLeaf | ClassesByLeaf:
        return self._regrouped(self._order_by_leaf(tree), self.frames, self._of_round)

    def _regrouped(self, order: LeafOrder, frames: RowFrames, of_round: Spanned) -> RowsByLeaf:
        known = dict(zip((GRADIENT, HESSIAN), of_round.arrays, strict=False))

        def fill(outs: dict[str, Floats]) -> None:
            columns = [known.get(name) or frames.arrays_of(name) for name in outs]
            order.gather(Spanned.of(columns, frames.starts), list(outs.values()))

        self._by_leaf.regroup(order.sizes, fill)
        return self._by_leaf

    def leaves(self, loss: Loss, tree: GrownTree) -> Leaves:
        return self.by_leaf(tree).leaves(loss)

    def add_grown(self, tree: GrownTree, values: Floats) -> None:
        self._by_leaf.release()
        del self._of_round
        self._predictions.add(values, self._at)

    def add(self, tree: GrownTree, values: Floats) -> None:
        self._route(tree)
        self._predictions.add(values, self._at)
