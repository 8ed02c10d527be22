"""Sparing Polars a sort: a histogram of each group's values shows which few rows could be its quantile.

The candidates are rows of LEAF, VALUE and WEIGHT with the same quantile as all the rows. Those below them
become one row at minus infinity, and those above one at infinity. Empty weights stand for weights of 1.
"""

import numpy as np
import polars as pl

from plboost.runtime.arrays import Array, Floats, Ints
from plboost.runtime.kernels import kernel, subkernel
from plboost.runtime.native import fetch_add, floats_at
from plboost.runtime.team import share_out
from plboost.runtime.threads import thread_count
from plboost.training.rows.columns import LEAF, VALUE, WEIGHT, frame_of
from plboost.training.rows.spans import Spanned

_BUCKETS, _PROBES, _BLOCK_ROWS = 258, 32, 512  # the outer two buckets are open-ended
_FEW_ROWS, _MOST_PASSES = 24, 8  # Polars sorts whatever is left
# As a share of a group's weight: far more than the quantile's own tolerance, and than any rounding.
_MARGIN = 1e-9
_ROWS_FOR_A_TASK = 1 << 14


def candidates_by_group(values: Floats, weights: Floats, sizes: Ints, level: float) -> pl.DataFrame:
    """For one group's rows after another's. `sizes` are the groups' row counts."""
    starts, counts = np.concatenate([[0], sizes.cumsum()]), np.zeros(len(sizes), np.int64)
    tasks = max(1, min(2 * thread_count(), len(values) // _ROWS_FOR_A_TASK))
    cuts = np.append(
        (starts[:-1] + sizes // 2).searchsorted(np.arange(tasks) * len(values) // tasks), len(sizes)
    )
    columns = Spanned.of([[values], [weights]][: 1 + bool(len(weights))], starts[[0, -1]])
    kept = np.empty((2, len(values)))  # hardly touched, so it takes little memory
    used = np.empty(tasks, np.int64)
    scratch = np.empty((tasks, _BUCKETS)), np.empty((tasks, _BLOCK_ROWS), np.uint32)
    share_out(_narrow_groups, tasks, columns.addresses, starts, cuts, level, counts, kept, used, *scratch)
    kept = np.concatenate(_runs(kept, starts[cuts[:-1]], used), axis=1)
    leaf = pl.Series(LEAF, np.arange(len(sizes), dtype=np.uint32).repeat(counts)).set_sorted()
    return frame_of([leaf, pl.Series(VALUE, kept[0]), pl.Series(WEIGHT, kept[1])])


def candidates_of_spans(columns: Spanned, level: float) -> pl.DataFrame:
    """For one group, given as its values and any weights. The spans share the first pass."""
    spans, starts = columns.n_spans, columns.starts
    probes = [values[:: starts[-1] // _PROBES + 1] for values in columns.arrays[0]]
    rows = columns.addresses, starts, _grid(np.concatenate(probes)), np.empty((spans, _BLOCK_ROWS), np.uint32)
    share_out(_weigh_span, spans, *rows, histograms := np.empty((spans, _BUCKETS)))
    first, last, below, above = _choose(histograms.sum(axis=0), level, 0.0, 0.0)
    # Only the beginning of each is touched, so they take little memory.
    kept, scratch = np.empty((2, starts[-1])), np.empty((thread_count(), 2, np.diff(starts).max()))
    places, used = np.zeros((2, spans + 1), np.int64)
    share_out(_keep_of_span, spans, *rows, first, last, scratch, kept, places, used)
    outside = np.array([[-np.inf, np.inf], [below, above]])
    runs = [*_runs(kept, places[:-1], used[:-1]), outside[:, outside[1] > 0]]
    values, weights = np.ascontiguousarray(np.concatenate(runs, axis=1))
    return candidates_by_group(values, weights, np.array([len(values)]), level)


def _runs(kept: Floats, firsts: Ints, sizes: Ints) -> list[Floats]:
    return [
        kept[:, first : first + size] for first, size in zip(firsts.tolist(), sizes.tolist(), strict=True)
    ]


@subkernel
def _values_and_weights(columns: Ints, span: int | np.int64, count: int) -> tuple[Floats, Floats]:
    return floats_at(columns[0, span], count), floats_at(columns[-1, span], count * (len(columns) - 1))


@kernel
def _weigh_span(
    span: int,
    _member: int,
    columns: Ints,
    starts: Ints,
    grid: tuple[float, float],
    buckets: Array,
    out: Floats,
) -> None:
    values, weights = _values_and_weights(columns, span, starts[span + 1] - starts[span])
    _weigh(values, weights, grid, out[span], buckets[span])


@kernel
def _keep_of_span(
    span: int,
    member: int,
    columns: Ints,
    starts: Ints,
    grid: tuple[float, float],
    buckets: Array,
    first: int,
    last: int,
    scratch: Floats,
    kept: Floats,
    places: Ints,
    used: Ints,
) -> None:
    """Spans take their `places` in `kept` as they finish. The last entry is the next free place."""
    values, weights = _values_and_weights(columns, span, starts[span + 1] - starts[span])
    own = scratch[member]
    used[span] = count = _keep(values, weights, grid, first, last, own[0], own[1], buckets[span])
    places[span] = place = fetch_add(places, len(places) - 1, count)
    for i in range(count):
        kept[0, place + i], kept[1, place + i] = own[0, i], own[1, i]


@kernel
def _narrow_groups(
    task: int,
    _member: int,
    columns: Ints,
    starts: Ints,
    cuts: Ints,
    level: float,
    counts: Ints,
    kept: Floats,
    all_used: Ints,
    histograms: Floats,
    all_buckets: Array,
) -> None:
    """The groups from `cuts[task]` on put their candidates in `kept`, from where the first one's rows begin."""
    values, weights = _values_and_weights(columns, np.int64(0), starts[-1])
    histogram, buckets = histograms[task], all_buckets[task]
    used = starts[cuts[task]]
    for group in range(cuts[task], cuts[task + 1]):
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
    all_used[task] = used - starts[cuts[task]]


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


@subkernel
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


@subkernel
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
