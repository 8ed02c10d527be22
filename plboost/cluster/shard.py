"""The driver's `Shard`: it puts each question to every piece, and merges the answers.

A call that returns nothing waits, and travels with the next question.
"""

import weakref
from collections.abc import Callable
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
from plboost.runtime.arrays import Floats, Ints
from plboost.training.growth.growing_rows import Layout
from plboost.training.growth.nodes import GrownTree, Leaves, Step
from plboost.training.growth.packing import Scales
from plboost.training.leaves.bracket import Sketchers, exact_quantiles
from plboost.training.leaves.plan import LeafPlan, statistic_name
from plboost.training.rows.columns import collect
from plboost.training.rows.shard import GradientSums, Outcomes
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

    def mean_loss(self, loss: Loss) -> float:
        return float(sum(self._ask(HeldShard.total_loss, loss))) / self.total_weight

    def outcomes(self, share: float) -> Outcomes:
        return Outcomes.joined(self._ask(HeldShard.outcomes, share))

    def gradients(self, loss: Loss, round_index: int) -> GradientSums:
        return GradientSums.total(self._advance(self._command(HeldShard.gradients, loss, round_index)))

    def begin_tree(self, round_index: int, scales: Scales) -> None:
        self._tell(HeldShard.begin_tree, round_index, scales)

    def histograms(self, step: Step) -> Ints:
        used = len(step.nodes)
        step = step._replace(goes_right=step.goes_right[:used], histogram_of=step.histogram_of[:used])
        if step.n_histograms:
            self._sums.set_to_sum(self._advance(self._command(HeldShard.histograms, step), compact))
        else:
            self._tell(HeldShard.histograms, step)
        return self._sums.parts

    def leaves(self, loss: Loss, tree: GrownTree) -> Leaves:
        plan = LeafPlan(loss, weighted=self.weighted)
        require_exact_leaf(loss, plan)
        self._tell(HeldShard.group_by_leaf, tree)
        results = self._leaf_statistics(loss, plan, len(tree.nodes) * self._n_outputs)
        by_leaf = pl.LazyFrame({statistic_name(number): result for number, result in results.items()})
        formulas = {"value": plan.value, "weight": plan.total_weight, "hessian": plan.total_hessian}
        value, weight, hessian = collect(by_leaf.select(**formulas).cast(pl.Float64)).to_numpy().T
        return Leaves(*(np.where(weight > 0, column, 0.0) for column in (value, weight, hessian)))

    def _leaf_statistics(self, loss: Loss, plan: LeafPlan, n_nodes: int) -> dict[int, Floats]:
        """Quantiles go first, so that all the sums that can share a round trip do."""
        results: dict[int, Floats] = {}
        needs = [plan.needs(number) for number in range(len(plan.statistics))]
        while ready := [n for n, needed in enumerate(needs) if n not in results and needed <= results.keys()]:
            levels = {n: level for n in ready if (level := plan.statistics[n].level) is not None}
            for number, level in levels.items():
                self._tell(HeldShard.sketch_leaves, loss, number, {n: results[n] for n in needs[number]})
                results[number] = self._sketched_quantiles(n_nodes, level)
            if not levels:
                known = {n: results[n] for number in ready for n in needs[number]}
                sums = np.sum(self._ask(HeldShard.leaf_sums, loss, ready, known), axis=0)
                results |= zip(ready, sums, strict=True)
        return results

    def add_grown(self, tree: GrownTree, values: Floats) -> None:
        compressed = compressed_tree(tree, values)
        self._settle(self._command(HeldShard.add_grown, compressed), self._command(HeldShard.add, compressed))

    def add(self, tree: GrownTree, values: Floats) -> None:
        self._settle(self._command(HeldShard.add, compressed_tree(tree, values)))
