"""Growing one least-squares tree, a level at a time, from a shard's histograms."""

import heapq
from collections.abc import Callable

import numpy as np

from plboost.runtime.arrays import Array, Bools, Ints
from plboost.runtime.hashing import random_stream
from plboost.runtime.threads import even_ranges, in_parallel, thread_count
from plboost.training.growth import frontier
from plboost.training.growth.nodes import HISTOGRAM_STRIDE, NODE, GrownTree, Step
from plboost.training.growth.packing import Packing, Scales
from plboost.training.growth.splits import NOISE_OFFSETS, RULES, scan_histograms
from plboost.training.options import Settings
from plboost.training.rows.shard import GradientSums

_STEP_BYTES = 32 << 20  # of new histograms in one sweep of the rows
_MAX_PAIRS = 1024
_THREADS_PAY_FROM_BINS = 100_000


def node_capacity(settings: Settings, rows: int) -> int:
    return min(2 << settings.depth_limit, 2 * max(rows // settings.min_samples_leaf, 1)) - 1


def pair_capacity(settings: Settings, rows: int, n_features: int, packing: Packing) -> int:
    """The most histograms that one step may ask for."""
    affordable = _STEP_BYTES // (max(n_features, 1) * HISTOGRAM_STRIDE * packing.words * 8)
    return max(1, min(affordable, _MAX_PAIRS, (node_capacity(settings, rows) + 1) // 2))


class Grower:
    """Owns the working memory that all the trees of one run share."""

    def __init__(
        self, settings: Settings, features: Array, groups: Bools, rows: int, packing: Packing
    ) -> None:
        self._settings, self._features, self._groups, self._rows = settings, features, groups, rows
        capacity, pairs = node_capacity(settings, rows), pair_capacity(settings, rows, len(features), packing)
        slots = min(2 * pairs * (settings.depth_limit + 1), capacity)
        self._total_bins = int(features["n_bins"].sum())
        self._threads = threads = max(1, min(thread_count(), len(features)))
        self._shares = even_ranges(len(features), threads)

        self._nodes, self._goes_right = np.zeros(capacity, NODE), np.zeros((capacity, 256), np.uint8)
        self._histogram_of = np.zeros(capacity, np.uint32)
        self._waiting, self._new_splits, self._order = np.zeros((3, capacity), np.int64)
        self._kept = np.zeros((slots, len(features), packing.words, HISTOGRAM_STRIDE), np.int64)
        self._free = np.zeros(slots, np.int64)
        self._siblings = np.zeros((pairs, 2), np.int64)
        self._allowed = np.zeros((pairs, 2, len(features)), np.uint8)
        self._best = np.zeros((threads, pairs, 2), NODE)
        self._best_sets = np.zeros((threads, pairs, 2, 256), np.uint8)
        self._scratch: list[tuple[Array, Array, Array, Array]] = [
            (self._best[thread], self._best_sets[thread], words, np.zeros((2, HISTOGRAM_STRIDE)))
            for thread, words in enumerate(np.zeros((threads, packing.words + 2, HISTOGRAM_STRIDE), np.int64))
        ]
        draws = np.random.default_rng([settings.seed, 1]).standard_normal(NOISE_OFFSETS + HISTOGRAM_STRIDE)
        self._noise = np.exp(settings.split_noise * draws)

        self._state = np.zeros(1, frontier.FRONTIER)
        self._state["max_depth"], self._state["feature_share"] = settings.depth_limit, settings.max_features
        self._rules = rules = np.zeros(1, RULES)
        self._state["min_rows"] = rules["min_rows"] = min(settings.min_samples_leaf, rows)
        self._state["stream"], rules["stream"] = (
            random_stream(settings.seed, 2),
            random_stream(settings.seed, 3),
        )
        rules["gradient_shift"] = 0 if packing.is_wide else packing.count_bits
        rules["count_word"] = packing.words - 1 if packing.is_wide else 0
        rules["count_mask"] = -1 if packing.is_wide else (1 << packing.count_bits) - 1
        rules["hessian_mask"] = -1 if packing.has_hessian else rules["count_mask"]
        rules["has_hessian"] = packing.has_hessian

    def grow(
        self, histograms: Callable[[Step], Ints], round_index: int, scales: Scales, sums: GradientSums
    ) -> GrownTree:
        """`histograms` answers a step with an array [part, histogram, feature, bin, word] to sum over parts."""
        settings, state, nodes, rules = self._settings, self._state, self._nodes, self._rules[0]
        state["round"] = rules["round"] = round_index
        rules["l2"] = min(settings.l2_regularization * scales.hessian, 1e100)
        hessian = max(sums.hessian * scales.hessian, 1.0)
        rules["category_smoothing"] = settings.category_smoothing * hessian / self._rows
        # What a split of pure noise gains, on average, for each degree of freedom.
        noise_gain = (sums.gradient_norm * scales.gradient) ** 2 / hessian
        rules["category_penalty"] = settings.category_penalty * noise_gain

        frontier.plant(
            state, nodes, self._free, self._groups, self._siblings, self._allowed, self._histogram_of
        )
        counts = state.view(np.int64)
        n_splits, n_pairs = 0, int(settings.depth_limit > 0 and len(self._features) > 0)
        while n_splits or n_pairs or counts[_N_WAITING]:
            n_nodes = counts[_N_NODES]
            step = Step(
                nodes[:n_nodes], self._goes_right, self._new_splits[:n_splits], self._histogram_of, n_pairs
            )
            parts = histograms(step)
            if n_pairs:
                self._search(parts, self._siblings[:n_pairs])
            n_splits, n_pairs = frontier.expand(
                state,
                nodes,
                self._waiting,
                self._free,
                self._groups,
                self._least_useful_priority(step.nodes),
                self._siblings,
                self._allowed,
                self._histogram_of,
                self._new_splits,
            )
        return self._finish(nodes[: counts[_N_NODES]], scales)

    def _search(self, parts: Ints, siblings: Ints) -> None:
        threads = self._threads if len(siblings) * self._total_bins >= _THREADS_PAY_FROM_BINS else 1
        shares = self._shares if threads > 1 else [(0, len(self._features))]
        shared = parts, siblings, self._kept, self._nodes, self._allowed, self._features
        in_parallel(
            lambda thread: scan_histograms(
                *shared, *shares[thread], self._rules, self._noise, *self._scratch[thread]
            ),
            threads,
        )
        frontier.settle(
            self._state,
            self._nodes,
            self._goes_right,
            siblings,
            self._best[:threads],
            self._best_sets,
            self._waiting,
            self._free,
        )

    def _least_useful_priority(self, nodes: Array) -> float:
        """Best-first growth could not reach a node below this before running out of leaves."""
        limit = self._settings.max_leaf_nodes
        if limit is None or len(nodes) < limit:
            return 0.0
        return float(np.partition(nodes["priority"], 1 - limit)[1 - limit])

    def _finish(self, nodes: Array, scales: Scales) -> GrownTree:
        if (limit := self._settings.max_leaf_nodes) is not None and len(nodes) >= 2 * limit:
            _keep_best_first(nodes, limit - 1)
        final_of = np.empty(len(nodes), np.int64)
        order = self._order[: frontier.order_breadth_first(nodes, self._order, final_of)]
        final = nodes.take(order)
        with np.errstate(over="ignore", invalid="ignore"):
            final["gain"] *= scales.hessian / scales.gradient / scales.gradient
        return GrownTree(final, self._goes_right.take(order, axis=0), final_of)


_N_NODES, _N_WAITING = map(list(frontier.FRONTIER.names or ()).index, ("n_nodes", "n_waiting"))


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
