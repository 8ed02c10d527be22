"""Sparing Polars a sort: a histogram of each group's values shows which few rows could be its quantile.

The candidates are rows of LEAF, VALUE and WEIGHT with the same quantile as all the rows. Those below them
become one row at minus infinity, and those above one at infinity. Empty weights stand for weights of 1.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import polars as pl

from plboost.runtime.arrays import Array, Floats, Ints, read_only
from plboost.runtime.kernels import kernel, subkernel
from plboost.runtime.threads import even_ranges, in_parallel, thread_count
from plboost.training.rows.columns import LEAF, VALUE, WEIGHT, frame_of

_BUCKETS, _PROBES, _BLOCK_ROWS = 258, 32, 512  # the outer two buckets are open-ended
_FEW_ROWS, _MOST_PASSES = 24, 8  # Polars sorts whatever is left
# As a share of a group's weight: far more than the quantile's own tolerance, and than any rounding.
_MARGIN = 1e-9
_THREADS_PAY_FROM_ROWS = 200_000


def candidates_by_group(values: Floats, weights: Floats, sizes: Ints, level: float) -> pl.DataFrame:
    """For one group's rows after another's. `sizes` are the groups' row counts."""
    starts, counts = np.concatenate([[0], sizes.cumsum()]), np.zeros(len(sizes), np.int64)
    shares = even_ranges(len(values), thread_count() if len(values) >= _THREADS_PAY_FROM_ROWS else 1)
    cuts = [*(starts[:-1] + sizes // 2).searchsorted([start for start, _ in shares]), len(sizes)]
    columns = read_only(values), read_only(weights)

    def of_part(part: int) -> Floats:
        first, end = cuts[part], cuts[part + 1]
        kept = np.empty((2, starts[end] - starts[first]))  # hardly touched, so it takes little memory
        _narrow_groups(
            *columns, starts[first:], level, counts[first:end], kept, np.empty(_BUCKETS), _scratch()
        )
        return kept[:, : counts[first:end].sum()]

    kept = np.concatenate(in_parallel(of_part, len(shares)), axis=1)
    leaf = pl.Series(LEAF, np.arange(len(sizes), dtype=np.uint32).repeat(counts)).set_sorted()
    return frame_of([leaf, pl.Series(VALUE, kept[0]), pl.Series(WEIGHT, kept[1])])


def candidates_of_spans(
    spans: Sequence[tuple[Floats, Floats]],
    level: float,
    each_span: Callable[[Callable[[int], Any]], list[Any]],
) -> pl.DataFrame:
    """For one group, given as the values and weights of its spans, which share the first pass."""
    step = sum(len(values) for values, _ in spans) // _PROBES + 1
    grid = _grid(read_only(np.concatenate([values[::step] for values, _ in spans])))
    histograms = np.empty((len(spans), _BUCKETS))
    each_span(lambda span: _weigh(*spans[span], grid, histograms[span], _scratch()))
    first, last, below, above = _choose(histograms.sum(axis=0), level, 0.0, 0.0)

    def of_span(span: int) -> Floats:
        kept = np.empty((2, len(spans[span][0])))
        return kept[:, : _keep(*spans[span], grid, first, last, kept[0], kept[1], _scratch())].copy()

    outside = np.array([[-np.inf, np.inf], [below, above]])
    values, weights = map(np.concatenate, zip(*each_span(of_span), outside[:, outside[1] > 0], strict=True))
    return candidates_by_group(values, weights, np.array([len(values)]), level)


def _scratch() -> Array:
    return np.empty(_BLOCK_ROWS, np.uint32)


@kernel
def _narrow_groups(
    values: Floats,
    weights: Floats,
    starts: Ints,
    level: float,
    counts: Ints,
    kept: Floats,
    histogram: Floats,
    buckets: Array,
) -> None:
    used = 0
    for group in range(len(counts)):
        out_values, out_weights = kept[0, used:], kept[1, used:]
        rows, row_weights = values[starts[group] : starts[group + 1]], weights[starts[group] :]
        below = above = 0.0
        for _ in range(_MOST_PASSES):
            grid = _grid(rows)
            _weigh(rows, row_weights, grid, histogram, buckets)
            first, last, below, above = _choose(histogram, level, below, above)
            count = _keep(rows, row_weights, grid, first, last, out_values, out_weights, buckets)
            if count <= _FEW_ROWS or count == len(rows):
                break
            rows, row_weights = out_values[:count], out_weights
        count = _merge_ties(out_values[:count], out_weights)
        for end, weight in ((-np.inf, below), (np.inf, above)):
            if weight > 0:
                out_values[count], out_weights[count] = end, weight
                count += 1
        counts[group] = count
        used += count


@kernel
def _grid(values: Floats) -> tuple[float, float]:
    """The origin and scale of even buckets over a few rows' range, which a heavy tail seldom stretches."""
    low, high = 1e300, -1e300
    for i in range(0, len(values), len(values) // _PROBES + 1):
        if abs(values[i]) < 1e300:
            low, high = min(low, values[i]), max(high, values[i])
    return low, min((_BUCKETS - 3) / abs(high - low), 1e300)


@subkernel
def _find_buckets(values: Floats, grid: tuple[float, float], buckets: Array) -> int:
    """On any grid, a larger value never gets an earlier bucket. NaN gets the last, as it sorts last in Polars."""
    for i in range(len(values)):
        position = (values[i] - grid[0]) * grid[1] + 1.0
        position = position if position < _BUCKETS - 1.0 else _BUCKETS - 1.0
        buckets[i] = np.int32(position if position > 0.0 else 0.0)
    return len(values)


@kernel
def _weigh(
    values: Floats, weights: Floats, grid: tuple[float, float], histogram: Floats, buckets: Array
) -> None:
    for bucket in range(_BUCKETS):
        histogram[bucket] = 0.0
    for start in range(0, len(values), _BLOCK_ROWS):
        block_weights = weights[start:]
        for i in range(_find_buckets(values[start : start + _BLOCK_ROWS], grid, buckets)):
            histogram[buckets[i]] += block_weights[i] if len(weights) else 1.0


@kernel
def _choose(histogram: Floats, level: float, below: float, above: float) -> tuple[int, int, float, float]:
    """The first and last bucket that the level can fall in, and the weight below and above them."""
    total, first, last = below + above, 0, _BUCKETS - 1
    for bucket in range(_BUCKETS):
        total += histogram[bucket]
    while first < last and below + histogram[first] < (level - _MARGIN) * total:
        below += histogram[first]
        first += 1
    while first < last and above + histogram[last] < (1 - level - _MARGIN) * total:
        above += histogram[last]
        last -= 1
    return first, last, below, above


@kernel
def _keep(
    values: Floats,
    weights: Floats,
    grid: tuple[float, float],
    first: int,
    last: int,
    out_values: Floats,
    out_weights: Floats,
    buckets: Array,
) -> int:
    count = 0
    for start in range(0, len(values), _BLOCK_ROWS):
        block, block_weights = values[start : start + _BLOCK_ROWS], weights[start:]
        for i in range(_find_buckets(block, grid, buckets)):
            if np.uint32(buckets[i] - first) <= last - first:
                out_values[count], out_weights[count] = block[i], block_weights[i] if len(weights) else 1.0
                count += 1
    return count


@subkernel
def _merge_ties(values: Floats, weights: Floats) -> int:
    """Make one row of equal neighbours. No grid can narrow a point mass, such as the claims of 0."""
    count = 0
    for i in range(len(values)):
        if count and values[i] == values[count - 1]:
            weights[count - 1] += weights[i]
        else:
            values[count], weights[count] = values[i], weights[i]
            count += 1
    return count
