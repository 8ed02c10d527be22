"""Growing one least-squares tree, a level at a time, from a shard's histograms."""

import heapq
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from plboost.runtime.arrays import Array, Bools, Ints, aligned
from plboost.runtime.hashing import random_stream
from plboost.runtime.kernels import kernel, task_kernel
from plboost.runtime.native import invoke
from plboost.runtime.team import Call, bind, board, run, share
from plboost.runtime.threads import thread_count
from plboost.training.growth import frontier
from plboost.training.growth.bundles import Bundles
from plboost.training.growth.nodes import HISTOGRAM_STRIDE, NODE, GrownTree, Layout, Step
from plboost.training.growth.packing import GradientSums, Packing, Scales
from plboost.training.growth.splits import NOISE_OFFSETS, RULES, scan_histograms
from plboost.training.options import Settings

_STEP_BYTES = 32 << 20  # of new histograms in one sweep of the rows
_MAX_PAIRS = 1024
# A small table is quick to sweep, so it takes a few histograms at a time, which then stay in the cache.
_FEWEST_PAIRS, _ROWS_FOR_A_PAIR = 4, 512
MOST_TASKS_A_THREAD = 2


def plan_layout(settings: Settings, rows: int, n_bins: Ints, *, has_hessian: bool) -> Layout:
    packing = Packing.of(rows, has_hessian=has_hessian)
    nodes = min(2 << settings.depth_limit, 2 * max(rows // settings.min_samples_leaf, 1)) - 1
    affordable = _STEP_BYTES // (max(len(n_bins), 1) * HISTOGRAM_STRIDE * packing.words * 8)
    if settings.max_leaf_nodes is None:
        affordable = min(affordable, max(int(rows * settings.subsample) // _ROWS_FOR_A_PAIR, _FEWEST_PAIRS))
    return Layout(settings, packing, n_bins, nodes, max(1, min(affordable, _MAX_PAIRS, (nodes + 1) // 2)))


class Histograms(NamedTuple):
    """Where a step's histograms are left: each in `parts_for[n_histograms]` parts, to be added up."""

    parts: Ints  # [part * n_histograms + histogram, column, code, word]
    parts_for: Ints
    bundles: Bundles


class RowCalls(NamedTuple):
    """What takes a step on rows that are in this process, and in how many tasks."""

    plan_routes: Call
    descend: Call
    sum: Call
    descend_tasks: int
    sum_tasks: int
    takes_last_step: bool  # which wants no histograms


class Grower:
    """Owns the working memory that all the trees of one run share."""

    def __init__(self, layout: Layout, features: Array, groups: Bools, rows: int) -> None:
        settings, packing, _, capacity, pairs = layout
        self._settings, self._rows, threads = settings, rows, thread_count()
        self._states, self._rules = states, rules = np.zeros(1, frontier.FRONTIER), np.zeros(1, RULES)
        self._state, self._rule = states[0], rules[0]
        nodes, goes_right = np.zeros(capacity, NODE), np.zeros((capacity, 256), np.uint8)
        waiting, new_splits, self._order, self._final_of = np.zeros((4, capacity), np.int64)
        #: The coming step. It changes in place.
        self.step = Step(
            nodes, goes_right, new_splits, np.zeros(capacity, np.uint32), states.view(np.int64)[:3]
        )

        slots, scans = (
            min(2 * pairs * (settings.depth_limit + 1), capacity),
            pairs * min(MOST_TASKS_A_THREAD * threads, len(features)),
        )
        kept = aligned(np.int64, slots, len(features), packing.words, HISTOGRAM_STRIDE)
        siblings, allowed = np.zeros((pairs, 2), np.int64), np.zeros((pairs, 2, len(features)), np.uint8)
        best = np.zeros((scans, 2), NODE), np.zeros((scans, 2, 256), np.uint8)
        scratch = (
            aligned(np.int64, threads, packing.words + 2, HISTOGRAM_STRIDE),
            aligned(np.float64, threads, 2, HISTOGRAM_STRIDE),
            aligned(np.int64, threads, packing.words * HISTOGRAM_STRIDE),
        )
        draws = np.random.default_rng([settings.seed, 1]).standard_normal(NOISE_OFFSETS + HISTOGRAM_STRIDE)
        noise, free = np.exp(settings.split_noise * draws), np.zeros(slots, np.int64)
        self._for_scan = siblings, kept, nodes, allowed, features, rules, noise, *best, *scratch
        self._advance = bind(
            frontier.advance, states, *self.step[:4], siblings, allowed, *best, waiting, free, groups
        )

        states["n_features"] = len(features)
        states["max_depth"], states["feature_share"] = settings.depth_limit, settings.max_features
        states["max_leaves"] = min(settings.max_leaf_nodes or capacity + 1, capacity + 1)
        states["min_rows"] = rules["min_rows"] = min(settings.min_samples_leaf, rows)
        states["stream"], rules["stream"] = random_stream(settings.seed, 2), random_stream(settings.seed, 3)
        rules["gradient_shift"] = 0 if packing.is_wide else packing.count_bits
        rules["count_word"] = packing.words - 1 if packing.is_wide else 0
        rules["count_mask"] = -1 if packing.is_wide else (1 << packing.count_bits) - 1
        rules["hessian_mask"] = -1 if packing.has_hessian else rules["count_mask"]
        rules["has_hessian"] = packing.has_hessian

    def read_from(self, histograms: Histograms) -> None:
        parts = histograms.parts
        flat = parts.reshape(*parts.shape[:2], HISTOGRAM_STRIDE * parts.shape[3])
        self._scan = bind(scan_histograms, self._states, flat, *histograms[1:], *self._for_scan)
        self._parts_for = histograms.parts_for

    def begin(self, round_index: int, scales: Scales, sums: GradientSums) -> None:
        settings, state, rules = self._settings, self._state, self._rule
        state["n_nodes"] = 0
        state["round"] = rules["round"] = round_index
        rules["l2"] = min(settings.l2_regularization * scales.hessian, 1e100)
        hessian = max(sums.hessian * scales.hessian, 1.0)
        rules["category_smoothing"] = settings.category_smoothing * hessian / self._rows
        # What a split of pure noise gains, on average, for each degree of freedom.
        noise_gain = (sums.gradient_norm * scales.gradient) ** 2 / hessian
        rules["category_penalty"] = settings.category_penalty * noise_gain
        self._gain_unit = scales.hessian / scales.gradient / scales.gradient

    def in_one_call(self, rows: RowCalls) -> Callable[[], GrownTree]:
        """What grows a whole tree without the GIL."""
        both = bind(_sum_and_scan, self._states, rows.sum.address, self._scan.address)
        calls = rows.plan_routes, rows.descend, rows.sum, self._scan, self._advance, both
        tasks = rows.descend_tasks, rows.sum_tasks, rows.takes_last_step

        def grow() -> GrownTree:
            addresses = [call.address for call in calls]
            _grow(board(rows.sum_tasks), self._states, self._parts_for, *addresses, *tasks)  # type: ignore[arg-type,call-arg]
            return self._finish()

        return grow

    def grow_by_steps(self, take_step: Callable[[Step], object]) -> GrownTree:
        """For histograms that Python has to fetch."""
        state = self._state
        run(self._advance, 1)
        while state["n_splits"] or state["n_pairs"]:
            nodes, goes_right, splits, histogram_of, counts = self.step
            used = slice(state["n_nodes"])
            take_step(Step(nodes[used], goes_right[used], splits[: counts[0]], histogram_of[used], counts))
            state["n_ranges"] = min(thread_count(), state["n_features"])
            run(self._scan, int(state["n_pairs"] * state["n_ranges"]))
            run(self._advance, 1)
        return self._finish()

    def _finish(self) -> GrownTree:
        nodes = self.step.nodes[: self._state["n_nodes"]]
        if (limit := self._settings.max_leaf_nodes) is not None and len(nodes) >= 2 * limit:
            _keep_best_first(nodes, limit - 1)
        count, any_moved = frontier.order_breadth_first(nodes, self._gain_unit, self._order, self._final_of)
        order, final_of = self._order[:count], self._final_of[: len(nodes) * any_moved].copy()
        return GrownTree(nodes.take(order), self.step.goes_right.take(order, axis=0), final_of)


@kernel
def _grow(
    team: Ints,
    states: Array,
    parts_for: Ints,
    plan_routes: int,
    descend: int,
    sum_tile: int,
    scan: int,
    advance: int,
    sum_and_scan: int,
    descend_tasks: int,
    tasks: int,
    takes_last_step: bool,
) -> None:
    state, one = states[0], np.int64(1)
    while True:
        share(team, advance, one)
        n_pairs = state.n_pairs
        if not (state.n_splits or n_pairs):
            return
        if state.n_splits and (n_pairs or takes_last_step):
            share(team, plan_routes, one)
            share(team, descend, descend_tasks)
        if n_pairs and parts_for[n_pairs] == 1:
            state.n_ranges = tasks
            share(team, sum_and_scan, tasks)
        elif n_pairs:
            state.n_ranges = min(state.n_features, -(-tasks // n_pairs))
            share(team, sum_tile, tasks)
            share(team, scan, n_pairs * state.n_ranges)


@task_kernel
def _sum_and_scan(task: int, member: int, states: Array, sum_tile: int, scan: int) -> None:
    """Where tiles are cut by columns alone, a thread scans what it has summed, straight from its own cache."""
    failed = invoke(sum_tile, task, member)
    for pair in range(states[0].n_pairs):
        failed |= invoke(scan, pair * states[0].n_ranges + task, member)
    if failed:
        raise IndexError


def _keep_best_first(nodes: Array, n_splits: int) -> None:
    """Undo every split but those that growing by best gain first would have made."""
    left, gain, path = (nodes[field].tolist() for field in ("left", "gain", "path"))
    candidates = [(-gain[0], path[0], 0)]
    for _ in range(n_splits):
        first = left[heapq.heappop(candidates)[2]]
        for child in (first, first + 1):
            if left[child] != child:
                heapq.heappush(candidates, (-gain[child], path[child], child))
    for _, _, index in candidates:
        nodes["left"][index] = index
