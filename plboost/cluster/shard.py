"""The driver's `Shard`: it puts each question to every piece, and merges the answers.

A call that returns nothing waits, and travels with the next question.
"""

import weakref
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from plboost.cluster.crew import Crew
from plboost.cluster.exactness import require_exact_leaf, require_row_by_row
from plboost.cluster.held_shard import HeldShard, compressed_tree
from plboost.cluster.histograms import HistogramSum, compact
from plboost.cluster.host import command, creation
from plboost.losses.base import Loss
from plboost.runtime.arrays import Floats
from plboost.training.growth.grower import Grower
from plboost.training.growth.nodes import GrownTree, Layout, Leaves, Step
from plboost.training.growth.packing import GradientSums, Scales
from plboost.training.leaves.bracket import Sketchers, exact_quantiles
from plboost.training.leaves.plan import LeafPlan
from plboost.training.rows.shard import Outcomes
from plboost.training.table import Cut

_Method = Callable[..., object]


class ClusterShard:
    def __init__(self, crew: Crew, cut: Cut) -> None:
        self._crew, self._number = crew, crew.new_number()
        self._journal = crew.journals[self._number]
        weakref.finalize(self, crew.drop, self._number)
        self._settle(creation(self._number, HeldShard, cut))
        self._n_outputs = len(cut.outputs)
        rows, weighted, weights = zip(*self._ask(HeldShard.size), strict=True)
        self.rows: int = sum(rows)
        self.weighted, self.total_weight = any(weighted), float(sum(weights))

    def _command(self, method: _Method, *arguments: object) -> bytes:
        return command(self._number, method, *arguments)

    def _ask(self, method: _Method, *arguments: object) -> list[Any]:
        """A question that changes nothing which a later one needs."""
        return self._crew.ask(self._command(method, *arguments))

    def _advance(self, step: bytes, fold: Callable[[list[Any]], Any] | None = None) -> list[Any]:
        """A question that moves the round on."""
        answers = self._crew.ask(step, fold)
        self._journal.passing.append(step)
        return answers

    def _tell(self, method: _Method, *arguments: object) -> None:
        """A command that moves the round on, and has no answer."""
        self._journal.passing.append(step := self._command(method, *arguments))
        self._crew.defer(self._number, step)

    def _settle(self, change: bytes, replayed_as: bytes | None = None) -> None:
        """A command whose effect outlasts the round."""
        self._journal.settle(replayed_as or change)
        self._crew.defer(self._number, change)

    def mean(self, values: pl.Expr) -> float:
        require_row_by_row(None, "mean", values)
        return float(sum(self._ask(HeldShard.sum, values))) / self.total_weight

    def quantile(self, values: pl.Expr, level: float) -> float:
        require_row_by_row(None, "quantile", values)
        self._tell(HeldShard.sketch_all_rows, values)
        return float(self._sketched_quantiles(1, level)[0])

    def _sketched_quantiles(self, n_groups: int, level: float) -> Floats:
        sample, blocks = partial(self._ask, HeldShard.sample), partial(self._ask, HeldShard.blocks)
        return exact_quantiles(
            Sketchers(sample, blocks, self._crew.n_pieces, self.rows, self.weighted), n_groups, level
        )

    def begin(self, loss: Loss, start: Floats) -> None:
        self._settle(self._command(HeldShard.begin, loss, start))

    def lay_out(self, layout: Layout) -> None:
        self._sums = HistogramSum(layout)
        self._settle(self._command(HeldShard.lay_out, layout))

    def connect(self, grower: Grower) -> Callable[[], GrownTree]:
        grower.read_from(self._sums.histograms)
        return partial(grower.grow_by_steps, self._take_step)

    def mean_loss(self, loss: Loss) -> float:
        return float(sum(self._ask(HeldShard.total_loss, loss))) / self.total_weight

    def outcomes(self, share: float) -> Outcomes:
        return Outcomes.joined(self._ask(HeldShard.outcomes, share))

    def gradients(self, loss: Loss, round_index: int) -> GradientSums:
        return GradientSums.total(self._advance(self._command(HeldShard.gradients, loss, round_index)))

    def begin_tree(self, round_index: int, scales: Scales) -> None:
        self._tell(HeldShard.begin_tree, round_index, scales)

    def _take_step(self, step: Step) -> None:
        if step.n_histograms:
            self._sums.set_to_sum(self._advance(self._command(HeldShard.histograms, step), compact))
        else:
            self._tell(HeldShard.histograms, step)

    def leaves(self, loss: Loss, tree: GrownTree) -> Leaves:
        plan = LeafPlan(loss, weighted=self.weighted)
        require_exact_leaf(loss, plan)
        self._tell(HeldShard.group_by_leaf, tree)

        def quantiles(number: int, level: float, known: Mapping[int, Floats]) -> Floats:
            self._tell(HeldShard.sketch_leaves, loss, number, known)
            return self._sketched_quantiles(len(tree.nodes) * self._n_outputs, level)

        return plan.leaves(
            quantiles,
            lambda numbers, known: np.sum(self._ask(HeldShard.leaf_sums, loss, numbers, known), axis=0),
        )

    def add_grown(self, tree: GrownTree, values: Floats) -> None:
        compressed = compressed_tree(tree, values)
        self._settle(self._command(HeldShard.add_grown, compressed), self._command(HeldShard.add, compressed))

    def add(self, tree: GrownTree, values: Floats) -> None:
        self._settle(self._command(HeldShard.add, compressed_tree(tree, values)))
