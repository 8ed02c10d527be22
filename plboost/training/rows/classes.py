"""A shard for many classes, whose trees are shared: every leaf moves every class.

Each round sets some of the classes against the others, and searches its splits for that one contrast. So a
round's histograms cost the same for any number of classes.
"""

import math
from collections.abc import Callable

import numpy as np
import polars as pl

from plboost.losses.base import Loss
from plboost.runtime.arrays import Array, Bools, Floats, read_only
from plboost.training.growth import routing
from plboost.training.growth.nodes import GrownTree
from plboost.training.leaves.group_by import RowsByLeaf
from plboost.training.options import Settings
from plboost.training.rows.columns import EXP_OF_RAW, GRADIENT, HESSIAN, TARGET, WEIGHT, collect, frame_of
from plboost.training.rows.row_frames import RowFrames, SpanFrame
from plboost.training.rows.shard import GradientSums, LocalShard, Rows

_SUM = pl.sum_horizontal(pl.all())


def contrast(seed: int, round_index: int, n_classes: int) -> Bools:
    """Which classes stand against the others in this round."""
    import os

    mode = os.environ.get("PBC", "half")
    random = np.random.default_rng([seed, 7, round_index])
    if mode == "one":
        return np.arange(n_classes) == round_index % n_classes
    if mode == "mix":
        return np.asarray(random.permutation(n_classes) < random.integers(1, n_classes // 2 + 1))
    return np.asarray(random.permutation(n_classes) < n_classes // 2)


class Probabilities:
    """Each class's running probability."""

    def __init__(self, frames: RowFrames, raw: Floats) -> None:
        self._frames, self.values = frames, raw
        raw -= raw.max(axis=0)
        for row in raw:  # NumPy's own exp differs in the last bit from one processor to another
            row[:] = pl.Series(row).exp().to_numpy()
        frames.each_span(lambda span: self._normalise(frames.spans[span]))

    def total(self, classes: Array, rows: slice) -> Floats:
        chosen = frame_of([pl.Series(str(index), self.values[index, rows]) for index in classes.tolist()])
        return collect(chosen.lazy().select(_SUM)).to_series().to_numpy()

    def _normalise(self, rows: slice) -> None:
        self.values[:, rows] *= 1 / self.total(np.arange(len(self.values)), rows)

    def add(self, values: Floats, nodes_of: Callable[[slice], Array]) -> None:
        ratios = pl.Series(values.ravel()).exp().to_numpy().reshape(values.shape)

        def of_span(span: int) -> None:
            at = nodes_of(rows := self._frames.spans[span])
            for ratio, probabilities in zip(ratios, self.values, strict=True):
                routing.multiply_by_node(ratio, at, probabilities[rows])
            self._normalise(rows)

        self._frames.each_span(of_span)


class ClassShard(LocalShard):
    """Until `begin` its target is the class's code. From then on its columns are those of the round's contrast."""

    def __init__(self, rows: Rows, settings: Settings) -> None:
        super().__init__(rows, settings)
        self._codes, self._raw, self._seed = rows.target.astype(np.intp), rows.raw, settings.seed

    def begin(self, loss: Loss, start: Floats) -> None:
        self._raw += start[:, None]
        self._predictions = self._probabilities = Probabilities(self.frames, self._raw)  # type: ignore[assignment]
        self.frames.columns |= {TARGET: np.empty(self.rows), EXP_OF_RAW: np.empty(self.rows)}

    def _set_columns(self, of_rows: Callable[[slice], tuple[Array | float, Floats]]) -> None:
        def of_span(span: int) -> None:
            rows, columns = self.frames.spans[span], self.frames.columns
            columns[TARGET][rows], columns[EXP_OF_RAW][rows] = of_rows(rows)

        self.frames.each_span(of_span)

    def total_loss(self, loss: Loss) -> float:
        values = self._probabilities.values
        self._set_columns(lambda rows: (1.0, values[self._codes[rows], np.arange(rows.start, rows.stop)]))
        return super().total_loss(loss)

    def _target_and_raw(self) -> tuple[Floats, Floats]:
        return self._codes.astype(np.float64), np.log(np.maximum(self._probabilities.values, math.ulp(0)))

    def gradients(self, loss: Loss, round_index: int) -> GradientSums:
        is_in = contrast(self._seed, round_index, len(self._raw))
        self._set_columns(
            lambda rows: (is_in[self._codes[rows]], self._probabilities.total(np.flatnonzero(is_in), rows))
        )
        self._of_round = self._formulas(loss)
        return super().gradients(loss, round_index)

    def by_leaf(self, tree: GrownTree) -> RowsByLeaf:
        """The rows once for each class, so that one group-by serves any number of classes."""
        frames, (sizes, places_of) = self.frames, self._sort_by_leaf(tree)
        values = self._probabilities.values
        shape, codes = values.shape, np.empty(self.rows, np.intp)
        columns = self._ordered = self._ordered or {
            name: np.empty(values.size) for name in (TARGET, EXP_OF_RAW, *[WEIGHT] * self.weighted)
        }

        def of_span(span: int) -> None:
            rows, places = frames.spans[span], places_of(span)
            codes[places] = self._codes[rows]
            for probabilities, out in zip(values, columns[EXP_OF_RAW].reshape(shape), strict=True):
                routing.scatter(read_only(probabilities[rows]), places, out)
            if self.weighted:
                routing.scatter(read_only(frames.columns[WEIGHT][rows]), places, columns[WEIGHT])

        frames.each_span(of_span)
        np.equal(np.arange(len(values))[:, None], codes, out=columns[TARGET].reshape(shape))
        if self.weighted:
            columns[WEIGHT].reshape(shape)[1:] = columns[WEIGHT][: self.rows]
        frame = SpanFrame(columns, slice(0, values.size))
        formulas = {GRADIENT: self._of_round.gradient, HESSIAN: self._of_round.hessian}

        def ordered(names: list[str]) -> list[Floats]:
            return [frame.array(formulas.get(name, pl.col(name))) for name in names]

        return RowsByLeaf(np.tile(sizes, len(values)), ordered, weighted=self.weighted, narrows=False)
