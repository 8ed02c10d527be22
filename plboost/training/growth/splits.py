"""The split scan: from histograms to each node's best split.

Kept histograms are cumulative, laid out [word, bin]. A larger child's is its parent's minus its sibling's.
"""

from typing import Any

import numpy as np

from plboost.runtime.arrays import Array, Bytes, Floats, Ints
from plboost.runtime.hashing import mix
from plboost.runtime.kernels import subkernel, task_kernel
from plboost.training.growth.bundles import Bundles
from plboost.training.growth.vectors import BINS_TOGETHER, accumulate

# What the scan needs to know of the options, in the integer units of the round's cells.
RULES = np.dtype(
    [
        ("gradient_shift", np.int64),
        ("count_word", np.int64),
        ("count_mask", np.int64),
        ("hessian_mask", np.int64),
        ("has_hessian", np.int64),
        ("min_rows", np.int64),
        ("l2", np.float64),
        ("category_smoothing", np.float64),
        ("category_penalty", np.float64),
        ("stream", np.uint64),
        ("round", np.int64),
    ]
)
FEATURE = np.dtype(
    [("n_bins", np.int64), ("is_categorical", np.int64), ("direction", np.int64), ("rare_below", np.int64)]
)
NOISE_OFFSETS = 4096


@task_kernel
def scan_histograms(
    task: int,
    member: int,
    states: Array,
    parts: Ints,
    parts_for: Ints,
    bundles: Bundles,
    siblings: Ints,
    kept: Ints,
    nodes: Array,
    allowed: Bytes,
    features: Array,
    all_rules: Array,
    noise: Floats,
    best: Array,
    best_sets: Bytes,
    all_words: Ints,
    all_floats: Floats,
    all_cells: Ints,
) -> None:
    """For one pair of siblings and one range of columns: merge the smaller one's histogram, and search both.

    That histogram is the sum of `parts[part * n_pairs + pair]`. The results go to `best[task, side]`, a NODE.
    """
    rules, n_pairs, n_ranges = all_rules[0], states[0].n_pairs, states[0].n_ranges
    pair, share, words, floats = task // n_ranges, task % n_ranges, all_words[member], all_floats[member]
    best[task, 0].priority = best[task, 1].priority = 0.0
    may_be_parents = nodes[siblings[pair, 0]].depth + 1 < states[0].max_depth
    n_columns, firsts, merged_column = len(bundles.sizes), bundles.firsts, -1
    for feature in range(firsts[n_columns * share // n_ranges], firsts[n_columns * (share + 1) // n_ranges]):
        if not (may_be_parents or allowed[pair, 0, feature] or allowed[pair, 1, feature]):
            continue
        kind, small = features[feature], kept[nodes[siblings[pair, 0]].slot, feature]
        n_bins, column = kind.n_bins, bundles.column_of[feature]
        merged, n_codes = parts[pair, column], bundles.sizes[column]
        for part in range(1, parts_for[n_pairs] if column != merged_column else 0):
            other = parts[part * n_pairs + pair, column]
            for i in range(n_codes * len(small)):
                merged[i] += other[i]
        merged_column = column
        if bundles.is_shared[feature]:
            _unbundle(merged, bundles.bin_of[feature, :n_codes], n_bins, len(small), all_cells[member])
            merged = all_cells[member]
        accumulate(merged, _padded(n_bins), small)
        for side in range(2):
            if siblings[pair, side] < 0 or not (may_be_parents or allowed[pair, side, feature]):
                continue
            node = nodes[siblings[pair, side]]
            sums = kept[node.slot, feature]
            if side:
                for word in range(len(sums)):
                    parent, sibling = sums[word], small[word]
                    for i in range(_padded(n_bins)):
                        parent[i] -= sibling[i]
            if not allowed[pair, side, feature]:
                continue
            draw = mix(mix(mix(rules.stream, rules.round), node.path), feature)
            jitter, found = noise[np.int64(draw % np.uint64(NOISE_OFFSETS)) :], best[task, side]
            if kind.is_categorical:
                if _search_categories(sums, kind, rules, jitter, found, best_sets[task, side], words, floats):
                    found.feature, found.n_categories = feature, n_bins
                continue
            has_missing = sums[rules.count_word, 0] & rules.count_mask != 0
            for missing_right in range(1 + has_missing):
                if _search_cuts(
                    sums, n_bins, missing_right, kind.direction, 0.0, rules, jitter, found, floats[0]
                ):
                    found.feature, found.n_categories = feature, 0


@subkernel
def _unbundle(cells: Ints, bin_of: Bytes, n_bins: int, words: int, out: Ints) -> None:
    """One feature's flat cells, from those of its bundle."""
    for i in range(n_bins * words):
        out[i] = 0
    for word in range(words):
        for code in range(len(bin_of)):
            out[np.uint64(bin_of[code] * words + word)] += cells[np.uint64(code * words + word)]


@subkernel
def _padded(n_bins: int) -> int:
    """Whole vectors are quicker than a loop's remainder. What lies past the last bin is never used."""
    return (n_bins + BINS_TOGETHER - 1) & -BINS_TOGETHER


@subkernel
def _search_cuts(
    sums: Ints,
    n_bins: int,
    missing_right: int,
    direction: int,
    penalty: float,
    rules: Any,
    jitter: Floats,
    best: Any,
    scores: Floats,
) -> bool:
    """Try sending bins 0..cut left, for each cut, and keep it in `best` if it is better.

    With a = HL + λ and b = HR + λ, the gain is (GL·b - GR·a)² / (a·b·(a + b)) less a constant of the node.
    That form subtracts no large squares, so one huge gradient does not round the others away.
    """
    gradients, hessians, counts = sums[0], sums[min(1, len(sums) - 1)], sums[rules.count_word]
    shift, count_mask, hessian_mask = rules.gradient_shift, rules.count_mask, rules.hessian_mask
    last, l2, min_rows = n_bins - 1, rules.l2, rules.min_rows
    gradient, hessian, rows = (
        gradients[last] >> shift,
        hessians[last] & hessian_mask,
        counts[last] & count_mask,
    )
    moved_g, moved_h, moved_n = (
        gradients[0] * missing_right,
        hessians[0] * missing_right,
        counts[0] * missing_right,
    )

    top = np.int64(0)  # scores are never negative, so they order as their bits do, and that vectorises
    for cut in range(_padded(last)):
        left_rows, left_g = (counts[cut] - moved_n) & count_mask, (gradients[cut] - moved_g) >> shift
        left_h = (hessians[cut] - moved_h) & hessian_mask
        a, b = left_h + l2, (hessian - left_h) + l2
        contrast = left_g * b - (gradient - left_g) * a
        is_valid = (left_rows >= min_rows) & (rows - left_rows >= min_rows) & (cut < last)
        score = contrast * contrast / (a * b) * jitter[cut]
        is_in_order = (contrast * direction <= 0) | (cut == 0)  # missing values have no place in the order
        scores[cut] = score = score if is_valid & is_in_order else 0.0
        top = max(top, np.float64(score).view(np.int64))

    total = hessian + 2 * l2
    top_score = np.int64(top).view(np.float64)
    constant = l2 * np.float64(gradient) ** 2 / (total * (hessian + l2))
    priority = top_score / total - constant - penalty
    if top == 0 or not priority > best.priority:
        return False
    cut = 0
    while scores[cut] != top_score:
        cut += 1
    left_rows, left_g = (counts[cut] - moved_n) & count_mask, (gradients[cut] - moved_g) >> shift
    left_h = (hessians[cut] - moved_h) & hessian_mask
    a, b = left_h + l2, (hessian - left_h) + l2
    contrast = left_g * b - (gradient - left_g) * a
    # Rows with one gradient but different weights round differently. That is no reason to split them.
    rounding = left_rows * b + (rows - left_rows) * a + 1e-13 * abs(left_g * b)
    gain = contrast * contrast / (a * b) / total - constant
    if gain <= 0 or (rules.has_hessian and abs(contrast) <= rounding):
        return False
    best.priority, best.gain, best.cut = priority, gain, cut
    best.left_rows, best.right_rows = left_rows, rows - left_rows
    has_missing = counts[0] & count_mask != 0
    best.missing_right = missing_right if has_missing else np.int64(b > a)
    if cut == 0:  # only missing rows went left: store the mirror image, which needs no threshold
        best.cut, best.missing_right, best.left_rows, best.right_rows = last, 1, rows - left_rows, left_rows
    return True


@subkernel
def _search_categories(
    sums: Ints,
    feature: Any,
    rules: Any,
    jitter: Floats,
    best: Any,
    goes_right: Bytes,
    words: Ints,
    floats: Floats,
) -> bool:
    """Order the node's categories, missing included, by mean gradient: the best set is then a cut.

    That order fits noise too. So means are smoothed, rare categories stay together at the node's mean, and
    the split pays for each category that was free to choose its side.
    """
    gradients, hessians, counts = sums[0], sums[min(1, len(sums) - 1)], sums[rules.count_word]
    ordered, present, by_rank, means = words[: len(sums)], words[-1], words[-2], floats[1]
    last, smoothing = feature.n_bins - 1, rules.category_smoothing
    mean = (gradients[last] >> rules.gradient_shift) / (hessians[last] & rules.hessian_mask)
    zero: Any = np.int64(0)  # a literal would have what it is passed to compiled again
    n_present = n_free = zero
    for i in range(feature.n_bins):
        rows = (counts[i] - (counts[i - 1] if i else 0)) & rules.count_mask
        present[n_present], means[n_present] = i, mean
        if rows >= max(feature.rare_below, 1):
            gradient = (gradients[i] - (gradients[i - 1] if i else 0)) >> rules.gradient_shift
            hessian = (hessians[i] - (hessians[i - 1] if i else 0)) & rules.hessian_mask
            means[n_present] = (gradient + mean * smoothing) / (hessian + smoothing)
            n_free += 1
        n_present += rows > 0
    if n_present < 2:
        return False
    _sort_into(means, n_present, present, ordered[0], by_rank)
    for word in range(len(sums)):
        ordered[word, 0] = 0
        for rank in range(n_present):
            i = by_rank[rank]
            ordered[word, rank + 1] = ordered[word, rank] + sums[word, i] - (sums[word, i - 1] if i else 0)
    penalty = rules.category_penalty * max(n_free + (n_free < n_present) - 2, 0)
    if not _search_cuts(ordered, n_present + 1, zero, zero, penalty, rules, jitter, best, floats[0]):
        return False
    for i in range(256):
        goes_right[i] = best.missing_right  # the heavier side, for whatever this node did not see
    for rank in range(n_present):
        goes_right[by_rank[rank]] = rank >= best.cut
    best.cut, best.missing_right = 0, goes_right[0]
    return True


@subkernel
def _sort_into(values: Floats, count: int, items: Ints, keys: Ints, out: Ints) -> None:
    """Sort by counting smaller values: quadratic, but vectorised and free of branches.

    A key is an integer that orders as its value does, and whose last byte is its place, so that no two tie.
    """
    for i in range(_padded(count)):
        bits = np.float64(values[i] if i < count else np.inf).view(np.int64)
        keys[i] = (bits ^ (bits >> 63 & (1 << 63) - 1)) & -256 | i
    for i in range(count):
        rank = 0
        for j in range(_padded(count)):
            rank += keys[j] < keys[i]
        out[rank] = items[i]
