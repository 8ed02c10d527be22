"""Binned rows with their current predictions: all that the boosting loop asks of the data."""

import math
from collections import deque
from collections.abc import Callable, Iterable
from typing import NamedTuple, Protocol

import numpy as np
import polars as pl

from plboost.losses.base import AllRows, Loss
from plboost.runtime.arrays import NO_FLOATS, Array, Bytes, Floats, Ints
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
    loss: float

    @staticmethod
    def total(parts: Iterable["GradientSums"]) -> "GradientSums":
        absolute, norm, hessian, loss = zip(*parts, strict=True)
        return GradientSums(sum(absolute), math.hypot(*norm), sum(hessian), sum(loss))


class Shard(AllRows, Protocol):
    """One machine's rows, or a cluster's taken together."""

    @property
    def rows(self) -> int: ...

    @property
    def weighted(self) -> bool: ...

    @property
    def total_weight(self) -> float: ...

    @property
    def is_small(self) -> bool:
        """Whether all its work is done by the calling thread."""

    def begin(self, loss: Loss, start: float, layout: Layout) -> None:
        """Add the starting constant to the predictions, and get ready for trees."""

    def gradients(self, loss: Loss, scored_by: Loss | None) -> GradientSums:
        """Compute and keep each row's gradient and Hessian. Sum them, and the loss `scored_by`, by weight."""

    def begin_tree(self, round_index: int, scales: Scales) -> None:
        """Put every row at the root, and draw the round's sample."""

    def histograms(self, step: Step) -> Ints:
        """[part, histogram, feature, bin, word], to be summed over parts. Valid until the next call."""

    def leaves(self, loss: Loss, tree: GrownTree) -> Leaves: ...

    def add_grown(self, tree: GrownTree, values: Floats) -> None:
        """Add the tree that this shard's rows have just been routed through."""

    def add(self, tree: GrownTree, values: Floats) -> None:
        """Add any tree."""


class LocalShard:
    def __init__(
        self,
        bins: Bytes,
        target: Floats,
        raw: Floats,
        weight: Floats | None,
        keys: Array | None,
        settings: Settings,
    ) -> None:
        """`raw` becomes this shard's to change. `keys`, each row's random key, is needed for sampling."""
        self._bins, self._sample_keys = bins, keys if settings.subsample < 1 else None
        weights = {} if weight is None else {WEIGHT: weight}
        self.frames = RowFrames(
            {TARGET: target, RAW: raw, **weights}, len(bins), narrows=settings.histograms == "numba"
        )
        self.rows, self.weighted = self.frames.rows, self.frames.weighted
        self.total_weight, self.is_small = self.frames.total_weight, len(self.frames.spans) == 1
        self._round_columns: dict[str, list[Floats]] = {}
        self._ordered: dict[str, Floats] = {}
        self._recent_formulas: deque[Formulas] = deque(maxlen=2)

    def mean(self, values: pl.Expr) -> float:
        return self.frames.mean(values)

    def quantile(self, values: pl.Expr, level: float) -> float:
        return self.frames.quantile(values, level)

    def begin(self, loss: Loss, start: float, layout: Layout) -> None:
        packing = layout.packing
        self._layout, self._predictions = layout, Predictions(self.frames, loss, start)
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

    def gradients(self, loss: Loss, scored_by: Loss | None) -> GradientSums:
        frames, formulas = self.frames, self._formulas(loss)
        score = None if scored_by is None else self._formulas(scored_by).value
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
            loss_sum = 0.0 if score is None else float(frame.evaluate(score).sum())
            return GradientSums(*sizes(gradient)[:2], math.nan if is_negative else hessian_sum, loss_sum)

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

    def by_leaf(self, tree: GrownTree) -> RowsByLeaf:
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

        def ordered(names: list[str]) -> list[Floats]:
            for name in names:
                if name not in self._ordered:
                    self._ordered[name] = np.empty(self.rows)

            def of_span(span: int) -> None:
                at = self._at[frames.spans[span]]
                places, frame = np.empty(len(at), np.uint32), frames.frame(span)
                routing.place_by_leaf(at, final_of, starts[span].copy(), places)
                for name in names:
                    of_round = self._round_columns.get(name)
                    values = frame.column(name) if of_round is None else of_round[span]
                    routing.scatter(values, places, self._ordered[name])

            frames.each_span(of_span)
            return [self._ordered[name] for name in names]

        return RowsByLeaf(counts.sum(axis=0), ordered, weighted=self.weighted, narrows=frames.narrows)

    def leaves(self, loss: Loss, tree: GrownTree) -> Leaves:
        rows = self.by_leaf(tree)
        value, *sums = rows.aggregate(*self._formulas(loss).leaf_aggregations(rows))
        sums = sums if self.weighted else [rows.sizes.astype(np.float64), *sums]
        return Leaves(value, sums[0], sums[-1])

    def add_grown(self, tree: GrownTree, values: Floats) -> None:
        self._predictions.add(values[self._final_of], self._at.__getitem__)

    def add(self, tree: GrownTree, values: Floats) -> None:
        self._predictions.add(values, self._router(tree))
