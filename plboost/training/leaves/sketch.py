"""A piece's side of an exact quantile: its rows near the answer, summed up in a bounded number of blocks."""

import numpy as np
import polars as pl

from plboost.runtime.arrays import Array, Floats, Ints
from plboost.runtime.kernels import kernel
from plboost.training.rows.columns import LEAF, VALUE, WEIGHT

#: Rows of one group: none is below LEAST or above GREATEST, and together they have this WEIGHT.
LEAST, GREATEST = "least", "greatest"
BLOCK = np.dtype([(LEAST, np.float64), (GREATEST, np.float64), (WEIGHT, np.float64), (LEAF, np.int64)])


class Sketcher:
    """One pass weighs the rows outside each group's bracket, and sorts those inside for narrower brackets."""

    def __init__(self, rows: pl.DataFrame, sizes: Ints) -> None:
        """`rows` has VALUE and perhaps WEIGHT, for one group after another. `sizes` are the groups' rows."""
        self._rows, self._sizes, self._first_rows = rows, sizes, sizes.cumsum() - sizes
        self._weighted = WEIGHT in rows
        self._low, self._high = np.full(len(sizes), np.inf), np.full(len(sizes), -np.inf)

    def sample(self, every: int) -> pl.DataFrame:
        positions = np.arange(0, len(self._rows), every)
        groups = self._first_rows.searchsorted(positions, "right") - 1
        dtype = np.min_scalar_type(len(self._sizes))
        return self._rows[positions].with_columns(pl.Series(LEAF, groups.astype(dtype)))

    def blocks(self, low: Floats, high: Floats, fineness: int) -> Array:
        """Blocks that cover every row of each group whose `low` is not above its `high`.

        Strictly between the two, a block is one row or holds at most 1 / `fineness` of the weight there.
        """
        wanted = low <= high
        if (wanted & ((low < self._low) | (high > self._high))).any():
            self._keep_between(low, high)
        sizes = np.diff(self._starts) * wanted
        blocks = np.empty(np.minimum(sizes, 2 * fineness + 5).sum(), BLOCK)
        count = _cut_blocks(self._sorted, self._weights, self._starts, low, high, fineness, blocks)
        return np.concatenate([blocks[:count], self._outside[wanted[self._outside[LEAF]]]])

    def _keep_between(self, low: Floats, high: Floats) -> None:
        self._low, self._high = low, high
        outside = np.zeros((2, len(low)), BLOCK)
        outside[LEAST][0], outside[GREATEST][0] = -np.inf, np.nextafter(low, -np.inf)
        outside[LEAST][1], outside[GREATEST][1] = np.nextafter(high, np.inf), np.inf
        outside[LEAF] = np.arange(len(low))
        counts, kept = np.zeros(len(low) + 1, np.int64), [(np.empty(0), np.empty(0))]
        # A group at a time, with plain numbers as bounds, is twenty times as fast as a column of bounds.
        for group in np.flatnonzero((low <= high) & (self._sizes > 0)).tolist():
            rows = self._rows.slice(int(self._first_rows[group]), int(self._sizes[group]))
            outside[WEIGHT][:, group], inside = self._split(rows, float(low[group]), float(high[group]))
            counts[group + 1] = len(inside[0])
            kept.append(inside)
        self._outside, self._starts = outside[outside[WEIGHT] > 0], counts.cumsum()
        self._sorted, self._weights = map(np.concatenate, zip(*kept, strict=True))

    def _split(
        self, rows: pl.DataFrame, low: float, high: float
    ) -> tuple[list[float], tuple[Floats, Floats]]:
        """The weight below and above a bracket, and the values in it, in order, with any weights."""
        values = rows.get_column(VALUE)
        sides = values < low, values > high
        is_inside = ~(sides[0] | sides[1])
        inside = values.filter(is_inside).to_numpy()
        if not self._weighted:
            return [float(side.sum()) for side in sides], (np.sort(inside), np.empty(0))
        weights, order = rows.get_column(WEIGHT), inside.argsort()
        ordered = inside[order], weights.filter(is_inside).to_numpy()[order]
        return [float(weights.filter(side).sum()) for side in sides], ordered


@kernel
def _cut_blocks(
    values: Floats, weights: Floats, starts: Ints, low: Floats, high: Floats, fineness: int, blocks: Array
) -> int:
    """Rows equal to `low`, or to `high`, get a block of their own, so a point mass never stalls the search."""
    count = 0
    for group in range(len(low)):
        if low[group] > high[group]:
            continue
        rows_between, weight_between = 0, 0.0
        for row in range(starts[group], starts[group + 1]):
            if low[group] < values[row] < high[group]:
                rows_between += 1
                weight_between += weights[row] if len(weights) else 1.0
        limit = weight_between / fineness if rows_between > fineness else -1.0
        last_zone = -1
        for row in range(starts[group], starts[group + 1]):
            value, weight = values[row], weights[row] if len(weights) else 1.0
            zone = (
                (value >= low[group]) + (value > low[group]) + (value >= high[group]) + (value > high[group])
            )
            is_full = zone == last_zone and blocks[count - 1].weight + weight > limit
            if zone != last_zone or (is_full and low[group] < value < high[group]):
                blocks[count].leaf, blocks[count].least, blocks[count].weight = group, value, 0.0
                count, last_zone = count + 1, zone
            blocks[count - 1].greatest = value
            blocks[count - 1].weight += weight
    return count
