"""Binned rows with their current predictions: all that the boosting loop asks of the data."""

import math
from collections import deque
from collections.abc import Callable, Iterable
from typing import NamedTuple, Protocol

import numpy as np
import polars as pl

from plboost.losses.base import AllRows, Loss
from plboost.losses.softmax import QUERY
from plboost.runtime.arrays import NO_FLOATS, Array, Bytes, Floats, Ints
from plboost.runtime.hashing import KEY_RANGE
from plboost.runtime.threads import in_parallel
from plboost.training.growth import routing
from plboost.training.growth.growing_rows import GrowingRows, Layout
from plboost.training.growth.nodes import HISTOGRAM_STRIDE, GrownTree, Leaves, Step
from plboost.training.growth.packing import Scales, sizes
from plboost.training.leaves.group_by import RowsByLeaf
from plboost.training.options import Settings
from plboost.training.rows.columns import GRADIENT, HESSIAN, RAW, TARGET, WEIGHT
from plboost.training.rows.formulas import Formulas
from plboost.training.rows.predictions import Predictions
from plboost.training.rows.row_frames import RowFrames


class GradientSums(NamedTuple):
    absolute_gradient: float
    gradient_norm: float
    hessian: float

    @staticmethod
    def total(parts: Iterable["GradientSums"]) -> "GradientSums":
        absolute, norm, hessian = zip(*parts, strict=True)
        return GradientSums(sum(absolute), math.hypot(*norm), sum(hessian))


class Outcomes(NamedTuple):
    """Rows with their present predictions."""

    target: Floats
    raw: Floats  # [output, row]
    weight: Floats | None
    query: Floats | None
    offset: Floats | None  # the part of `raw` that the offset and the exposure make up

    @staticmethod
    def joined(parts: Iterable["Outcomes"]) -> "Outcomes":
        columns = zip(*parts, strict=True)
        return Outcomes._make(None if each[0] is None else np.concatenate(each, axis=-1) for each in columns)


class Rows(NamedTuple):
    """What a shard is made of."""

    bins: Bytes  # [feature, row]
    target: Floats
    raw: Floats  # [output, row]; the shard's to change
    weight: Floats | None
    query: Floats | None  # rising
    offset: Floats | None
    keys: Array  # random, to sample by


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

    def mean_loss(self, loss: Loss) -> float:
        """Of the term of `split_value` that trees move."""

    def outcomes(self, share: float) -> Outcomes:
        """Of a random share of the rows."""

    def gradients(self, loss: Loss, round_index: int) -> GradientSums:
        """Compute and keep each row's gradient and Hessian, and sum them by weight."""

    def begin_tree(self, round_index: int, scales: Scales) -> None:
        """Put every row at the root, and draw the round's sample."""

    def histograms(self, step: Step) -> Ints:
        """[part, histogram, feature, bin, word], to be summed over parts. Valid until the next call."""

    def leaves(self, loss: Loss, tree: GrownTree) -> Leaves:
        """For each node or, with several outputs, for one output's nodes after another's."""

    def add_grown(self, tree: GrownTree, values: Floats) -> None:
        """Add the tree that this shard's rows have just been routed through."""

    def add(self, tree: GrownTree, values: Floats) -> None:
        """Add any tree. `values` is [output, node]."""


class LocalShard:
    def __init__(self, rows: Rows, settings: Settings) -> None:
        self._bins, self._keys, self._offset = rows.bins, rows.keys, rows.offset
        self._sample_keys = rows.keys if settings.subsample < 1 else None
        columns = {TARGET: rows.target, RAW: rows.raw[0], WEIGHT: rows.weight, QUERY: rows.query}
        self.frames = RowFrames(
            {name: values for name, values in columns.items() if values is not None},
            len(rows.bins),
            narrows=settings.histograms == "numba",
        )
        self.rows, self.weighted = self.frames.rows, self.frames.weighted
        self.total_weight = self.frames.total_weight
        self._round_columns: dict[str, list[Floats]] = {}
        self._ordered: dict[str, Floats] = {}
        self._recent_formulas: deque[Formulas] = deque(maxlen=2)

    def mean(self, values: pl.Expr) -> float:
        return self.frames.mean(values)

    def quantile(self, values: pl.Expr, level: float) -> float:
        return self.frames.quantile(values, level)

    def begin(self, loss: Loss, start: Floats) -> None:
        self._predictions = Predictions(self.frames, loss, float(start[0]))

    def lay_out(self, layout: Layout) -> None:
        self._layout, packing = layout, layout.packing
        self._at = np.zeros(self.rows, np.min_scalar_type(layout.node_capacity - 1))
        shape = len(self.frames.parts), layout.pair_capacity, len(self._bins), HISTOGRAM_STRIDE
        self._packed = np.zeros((*shape, packing.packed_words), np.int64)
        self._sums = np.zeros((*shape, packing.words), np.int64) if packing.is_wide else self._packed
        self._growing = [
            GrowingRows(
                self._bins, self._at, self._sample_keys, self.frames.spans[part.start : part.stop], layout
            )
            for part in self.frames.parts
        ]

    def _formulas(self, loss: Loss) -> Formulas:
        """Building expressions is a large part of a small table's round, and most losses never change."""
        for formulas in self._recent_formulas:
            if formulas.loss is loss:
                return formulas
        self._recent_formulas.appendleft(Formulas(loss, weighted=self.weighted))
        return self._recent_formulas[0]

    def total_loss(self, loss: Loss) -> float:
        frames, value = self.frames, self._formulas(loss).value
        return float(sum(frames.each_span(lambda span: frames.frame(span).evaluate(value).sum())))

    def mean_loss(self, loss: Loss) -> float:
        return self.total_loss(loss) / self.total_weight

    def outcomes(self, share: float) -> Outcomes:
        columns, chosen = self.frames.columns, slice(None) if share >= 1 else self._keys < share * KEY_RANGE
        found = *self._target_and_raw(), columns.get(WEIGHT), columns.get(QUERY), self._offset
        return Outcomes._make(None if each is None else each[..., chosen] for each in found)

    def _target_and_raw(self) -> tuple[Floats, Floats]:
        raw = self.frames.each_span(lambda span: self.frames.frame(span).column(RAW))
        return self.frames.columns[TARGET], np.concatenate(raw)[None]

    def gradients(self, loss: Loss, round_index: int) -> GradientSums:
        frames, formulas = self.frames, self._formulas(loss)
        expressions = {GRADIENT: formulas.gradient}
        if self._layout.packing.has_hessian:
            expressions[HESSIAN] = formulas.hessian
        self._round_columns = columns = {name: [np.empty(0)] * len(frames.spans) for name in expressions}

        def of_span(span: int) -> GradientSums:
            frame = frames.frame(span)
            for name, expression in expressions.items():
                columns[name][span] = frame.array(expression)
            gradient = columns[GRADIENT][span]
            hessian_sum, _, is_negative = (
                sizes(columns[HESSIAN][span]) if HESSIAN in columns else (len(gradient), 0, 0)
            )
            return GradientSums(*sizes(gradient)[:2], math.nan if is_negative else hessian_sum)

        return GradientSums.total(frames.each_span(of_span))

    def begin_tree(self, round_index: int, scales: Scales) -> None:
        gradients = self._round_columns[GRADIENT]
        columns = list(
            zip(gradients, self._round_columns.get(HESSIAN, [NO_FLOATS] * len(gradients)), strict=True)
        )

        def of_part(part: int) -> None:
            spans = self.frames.parts[part]
            self._growing[part].begin_tree(round_index, scales, columns[spans.start : spans.stop])

        in_parallel(of_part, len(self._growing))

    def histograms(self, step: Step) -> Ints:
        if step.n_histograms or self._sample_keys is None:  # a sample has no use for the last step
            in_parallel(
                lambda part: self._growing[part].take_step(step, self._packed[part], self._sums[part]),
                len(self._growing),
            )
        return self._sums

    def _router(self, tree: GrownTree) -> Callable[[slice], Array]:
        """Takes a span of rows from the root to their leaves."""
        splits = np.flatnonzero(tree.nodes["left"] != np.arange(len(tree.nodes)))

        def route(rows: slice) -> Array:
            at = self._at[rows]
            at.fill(0)
            routing.descend(self._bins, rows.start, tree.nodes, tree.goes_right, splits, at)
            return at

        return route

    def _sort_by_leaf(self, tree: GrownTree) -> tuple[Ints, Callable[[int], Array]]:
        """Each node's row count, and a function that gives a span's places among the rows ordered by leaf."""
        frames, counts = self.frames, np.zeros((len(self.frames.spans), len(tree.nodes)), np.int64)
        if self._sample_keys is not None:  # only the sample has been routed so far
            nodes_of, final_of = self._router(tree), np.arange(len(tree.nodes))
        else:
            nodes_of, final_of = self._at.__getitem__, tree.final_of
        self._final_of = final_of
        frames.each_span(
            lambda span: routing.count_rows(nodes_of(frames.spans[span]), final_of, counts[span])
        )
        starts = counts.T.cumsum().reshape(-1, len(counts)).T - counts

        def places_of(span: int) -> Array:
            at = self._at[frames.spans[span]]
            routing.place_by_leaf(at, final_of, starts[span].copy(), places := np.empty(len(at), np.uint32))
            return places

        return counts.sum(axis=0), places_of

    def by_leaf(self, tree: GrownTree) -> RowsByLeaf:
        frames, (sizes, places_of) = self.frames, self._sort_by_leaf(tree)

        def ordered(names: list[str]) -> list[Floats]:
            for name in names:
                if name not in self._ordered:
                    self._ordered[name] = np.empty(self.rows)

            def of_span(span: int) -> None:
                places, frame = places_of(span), frames.frame(span)
                for name in names:
                    of_round = self._round_columns.get(name)
                    values = frame.column(name) if of_round is None else of_round[span]
                    routing.scatter(values, places, self._ordered[name])

            frames.each_span(of_span)
            return [self._ordered[name] for name in names]

        return RowsByLeaf(sizes, ordered, weighted=self.weighted, narrows=frames.narrows)

    def leaves(self, loss: Loss, tree: GrownTree) -> Leaves:
        rows = self.by_leaf(tree)
        value, *sums = rows.aggregate(*self._formulas(loss).leaf_aggregations(rows))
        sums = sums if self.weighted else [rows.sizes.astype(np.float64), *sums]
        return Leaves(value, sums[0], sums[-1])

    def add_grown(self, tree: GrownTree, values: Floats) -> None:
        self._predictions.add(values[..., self._final_of], self._at.__getitem__)

    def add(self, tree: GrownTree, values: Floats) -> None:
        self._predictions.add(values, self._router(tree))
