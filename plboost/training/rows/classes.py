"""A shard for many classes, whose trees are shared: every leaf moves every class.

Each round sets some of the classes against the others, and searches its splits for that one contrast. So a
round's histograms cost the same for any number of classes.
"""

import math
from functools import cached_property

import numpy as np
import polars as pl

from plboost.losses.base import Loss
from plboost.runtime.arrays import Array, Bools, Floats, Ints
from plboost.runtime.kernels import kernel
from plboost.runtime.team import share_out
from plboost.training.growth.nodes import GrownTree
from plboost.training.growth.packing import GradientSums
from plboost.training.leaves.class_blocks import ClassesByLeaf, class_blocks
from plboost.training.leaves.group_by import RowsByLeaf
from plboost.training.leaves.ordering import LeafOrder
from plboost.training.options import Settings
from plboost.training.rows.columns import EXP_OF_RAW, TARGET, WEIGHT
from plboost.training.rows.formulas import Formulas
from plboost.training.rows.row_frames import RowFrames
from plboost.training.rows.shard import LocalShard, Rows

_CACHED_ROWS = 512
_OWN_CLASS = np.empty(0, np.bool_)


def contrast(seed: int, round_index: int, n_classes: int) -> Bools:
    """Which classes stand against the others in this round: from one to half of them, at random."""
    random = np.random.default_rng([seed, 7, round_index])
    return np.asarray(random.permutation(n_classes) < random.integers(1, n_classes // 2 + 1))


class Probabilities:
    """Each class's running probability, as `values[class, row]`."""

    def __init__(self, starts: Ints, raw: Floats) -> None:
        self._starts, self.values = starts, raw
        raw -= raw.max(axis=0)
        for row in raw:
            row[:] = _exp(row)
        raw /= raw.sum(axis=0)

    def add(self, values: Floats, at: Array) -> None:
        spans, ratios = len(self._starts) - 1, _exp(values.ravel()).reshape(values.shape)
        share_out(_rescale, spans, self._starts, at, ratios, np.empty((spans, _CACHED_ROWS)), self.values)


def _exp(values: Floats) -> Floats:
    """NumPy's own differs in the last bit from one processor to another."""
    return pl.Series(values).exp().to_numpy()


class ClassShard(LocalShard):
    """Until `begin` its target is the class's code. From then on its columns are those of the round's contrast."""

    def __init__(self, rows: Rows, settings: Settings) -> None:
        super().__init__(rows, settings)
        self._codes, self._raw, self._seed = rows.target.astype(np.uint16), rows.raw, settings.seed
        self._blocks, self._for_blocks = class_blocks(*rows.raw.shape), list[Formulas]()

    def begin(self, loss: Loss, start: Floats) -> None:
        self._raw += start[:, None]
        self._predictions = Probabilities(self.frames.starts, self._raw)  # type: ignore[assignment]
        columns = self.frames.columns | {TARGET: np.empty(self.rows), EXP_OF_RAW: np.empty(self.rows)}
        self.frames = RowFrames(columns, self.rows, narrows=False)

    def _set_columns(self, is_in: Bools) -> None:
        frames, outs = self.frames, (self.frames.columns[name] for name in (TARGET, EXP_OF_RAW))
        share_out(_merge_classes, frames.n_spans, frames.starts, is_in, self._codes, self._raw, *outs)

    def total_loss(self, loss: Loss) -> float:
        self._set_columns(_OWN_CLASS)
        return super().total_loss(loss)

    def _target_and_raw(self) -> tuple[Floats, Floats]:
        return self._codes.astype(np.float64), np.log(np.maximum(self._raw, math.ulp(0)))

    def gradients(self, loss: Loss, round_index: int) -> GradientSums:
        self._set_columns(contrast(self._seed, round_index, len(self._raw)))
        if not self._for_blocks or self._for_blocks[0].loss is not loss:
            self._for_blocks = [Formulas(loss, frames) for frames in self._stacked]
        return super().gradients(loss, round_index)

    @cached_property
    def _stacked(self) -> list[RowFrames]:
        """For each block, the rows once for each of its classes: one query and one group-by then serve them all."""
        weight = self.frames.columns.get(WEIGHT)
        shared = {} if weight is None else {WEIGHT: np.tile(weight, len(self._group_of))}

        def stack(block: slice) -> RowFrames:
            is_of_class = np.arange(len(self._raw), dtype=np.uint16)[block, None] == self._codes
            columns = {TARGET: is_of_class.ravel().view(np.uint8), EXP_OF_RAW: self._raw[block].ravel()}
            return RowFrames(columns | shared, is_of_class.size, narrows=False)

        return list(map(stack, self._blocks))

    def _new_by_leaf(self, most_nodes: int, spare: list[Floats]) -> RowsByLeaf:
        classes = self._blocks[0].stop
        self._group_of = np.empty((classes, self.rows), np.min_scalar_type(classes * most_nodes))
        return RowsByLeaf(
            self._group_of.size, classes * most_nodes, [], weighted=self.weighted, narrows=False
        )

    def by_leaf(self, tree: GrownTree) -> ClassesByLeaf:
        self._order_by_leaf(tree)
        at, n_nodes = self._group_of, len(tree.nodes)
        np.add(np.arange(0, len(at) * n_nodes, n_nodes, dtype=at.dtype)[:, None], self._at, out=at)
        order = LeafOrder(at.ravel(), self._stacked[0].starts, len(at) * n_nodes, np.empty(0, np.int64))

        def regroup(block: int) -> RowsByLeaf:
            return self._regrouped(
                order, self._stacked[block], self._for_blocks[block].gradient_and_hessian()
            )

        return ClassesByLeaf(self._blocks, n_nodes, regroup, weighted=self.weighted)


@kernel
def _rescale(
    span: int, _member: int, starts: Ints, all_at: Array, ratios: Floats, room: Floats, values: Floats
) -> None:
    """Multiply by `ratios[class, node]`, and make each row add up to 1 again."""
    for row in range(starts[span], starts[span + 1], _CACHED_ROWS):
        at, totals = all_at[row : min(row + _CACHED_ROWS, starts[span + 1])], room[span]
        for i in range(len(at)):
            totals[i] = 0.0
        for each in range(len(values)):
            own, ratio = values[each, row:], ratios[each]
            for i in range(len(at)):
                own[i] = product = own[i] * ratio[at[i]]
                totals[i] += product
        for i in range(len(at)):
            totals[i] = 1 / totals[i]
        for each in range(len(values)):
            own = values[each, row:]
            for i in range(len(at)):
                own[i] *= totals[i]


@kernel
def _merge_classes(
    span: int,
    _member: int,
    starts: Ints,
    is_in: Bools,
    all_codes: Array,
    values: Floats,
    are_in: Floats,
    sums: Floats,
) -> None:
    """Whether each row's class is in a set, and the set's probability. With no set, each row's is its own class."""
    row = starts[span]
    codes, is_row_in, total = all_codes[row : starts[span + 1]], are_in[row:], sums[row:]
    for i in range(len(codes)):
        is_row_in[i], total[i] = (
            (np.float64(is_in[codes[i]]), 0.0) if len(is_in) else (1.0, values[codes[i], row + i])
        )
    for each in range(len(is_in)):
        own = values[each, row:]
        for i in range(len(codes) if is_in[each] else 0):
            total[i] += own[i]
