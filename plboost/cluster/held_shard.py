"""What a worker keeps of a shard for one piece, and the commands that it takes."""

import pickle
import zlib

import numpy as np
import polars as pl

from plboost.cluster.histograms import PieceHistograms
from plboost.losses.base import Loss
from plboost.runtime.arrays import Array, Floats
from plboost.training.growth.nodes import GrownTree, Layout, Step
from plboost.training.growth.packing import GradientSums, Scales
from plboost.training.leaves.class_blocks import ClassesByLeaf
from plboost.training.leaves.group_by import RowsByLeaf
from plboost.training.leaves.plan import LeafPlan
from plboost.training.leaves.sketch import Sketcher
from plboost.training.rows.shard import Outcomes
from plboost.training.table import Cut, LocalTable


def compressed_tree(tree: GrownTree, values: Floats) -> bytes:
    """For the journal, which keeps every tree."""
    return zlib.compress(pickle.dumps((tree, values), protocol=5), 1)


class HeldShard:
    def __init__(self, table: LocalTable, cut: Cut) -> None:
        self._shard = table.shard(cut)
        self._by_leaf: RowsByLeaf | ClassesByLeaf | None = None
        self._sketcher: Sketcher | None = None

    def size(self) -> tuple[int, bool, float]:
        return self._shard.rows, self._shard.weighted, self._shard.total_weight

    def sum(self, values: pl.Expr) -> float:
        return self._shard.frames.sum(values)

    def begin(self, loss: Loss, start: Floats) -> None:
        self._shard.begin(loss, start)

    def lay_out(self, layout: Layout) -> None:
        self._layout = layout
        self._shard.lay_out(layout)

    def total_loss(self, loss: Loss) -> float:
        return self._shard.total_loss(loss)

    def outcomes(self, share: float) -> Outcomes:
        return self._shard.outcomes(share)

    def gradients(self, loss: Loss, round_index: int) -> GradientSums:
        self._sketcher = None
        return self._shard.gradients(loss, round_index)

    def begin_tree(self, round_index: int, scales: Scales) -> None:
        self._shard.begin_tree(round_index, scales)

    def histograms(self, step: Step) -> PieceHistograms:
        return PieceHistograms(self._shard.histograms(step), self._shard.bundles, self._layout)

    def group_by_leaf(self, tree: GrownTree) -> None:
        self._by_leaf = self._shard.by_leaf(tree)

    def leaf_sums(self, loss: Loss, numbers: list[int], known: dict[int, Floats]) -> Floats:
        """[statistic, leaf] for these statistics of the loss's `LeafPlan`, given the ones that they need."""
        rows, plan = self._plan(loss)
        return rows.sums(plan, numbers, known)

    def _plan(self, loss: Loss) -> tuple[RowsByLeaf | ClassesByLeaf, LeafPlan]:
        assert self._by_leaf is not None
        return self._by_leaf, LeafPlan(loss, weighted=self._by_leaf.weighted)

    def sketch_all_rows(self, values: pl.Expr) -> None:
        self._sketcher = Sketcher(self._shard.frames.with_weights(values), np.array([self._shard.rows]))

    def sketch_leaves(self, loss: Loss, number: int, known: dict[int, Floats]) -> None:
        rows, plan = self._plan(loss)
        self._sketcher = rows.sketcher(plan.statistics[number].values, known)

    def sample(self, every: int) -> pl.DataFrame:
        assert self._sketcher is not None
        return self._sketcher.sample(every)

    def blocks(self, low: Floats, high: Floats, fineness: int) -> Array:
        assert self._sketcher is not None
        return self._sketcher.blocks(low, high, fineness)

    def add_grown(self, compressed: bytes) -> None:
        self._by_leaf = self._sketcher = None
        self._shard.add_grown(*pickle.loads(zlib.decompress(compressed)))

    def add(self, compressed: bytes) -> None:
        self._shard.add(*pickle.loads(zlib.decompress(compressed)))
