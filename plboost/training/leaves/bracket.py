"""Exact quantiles without gathering the pieces' rows: each group's bracket narrows to a single value.

Counting every block at its least value gives a lower bound on a quantile, and at its greatest an upper bound.
The pieces then cut the rows between the bounds into finer blocks. A sample suggests the first bracket, and
where it is wrong the bounds say so.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import polars as pl

from plboost.losses.quantile import first_reaching, first_reaching_in_order, shares_around
from plboost.runtime.arrays import Array, Floats
from plboost.training.leaves.sketch import GREATEST, LEAST
from plboost.training.rows.columns import LEAF, VALUE, WEIGHT, collect, of_own_leaf

# What the driver receives from all the pieces together, whatever the number of rows.
SAMPLE_ROWS, BLOCKS = 1 << 16, 1 << 13
_STANDARD_ERRORS = 3.5
_FEWEST_BLOCKS = 16  # of each group from each piece; with fewer a bracket would hardly narrow
_SAMPLE_PAYS_FROM_ROWS_PER_GROUP = 2000


class Sketchers(NamedTuple):
    """The pieces' `Sketcher`s, each method giving all their answers."""

    sample: Callable[[int], list[pl.DataFrame]]
    blocks: Callable[[Floats, Floats, int], list[Array]]
    n_pieces: int
    rows: int
    weighted: bool


def exact_quantiles(pieces: Sketchers, n_groups: int, level: float) -> Floats:
    """Each group's quantile, or NaN where it has no rows."""
    low, high = _first_brackets(pieces, n_groups, level)
    # A quantile is the midpoint of the values at two shares of the weight. These bound each of them.
    lower, upper = np.full((2, n_groups), -np.inf), np.full((2, n_groups), np.inf)
    is_open, were_apart = np.ones(n_groups, bool), np.zeros(n_groups, bool)
    while is_open.any():
        fineness = max(BLOCKS // (pieces.n_pieces * int(is_open.sum())), _FEWEST_BLOCKS)
        blocks = pieces.blocks(np.where(is_open, low, np.inf), np.where(is_open, high, -np.inf), fineness)
        least, greatest = _bounds(np.concatenate(blocks), n_groups, level)
        lower = np.where(is_open, np.maximum(lower, least), lower)
        upper = np.where(is_open, np.minimum(upper, greatest), upper)
        first_open, second_open = lower < upper
        # Two that stay apart are sought in turn, as any number of very light rows may lie between them.
        low = np.where(first_open, lower[0], lower[1])
        high = np.where(first_open & (were_apart | ~second_open), upper[0], upper[1])
        is_open, were_apart = first_open | second_open, upper[0] <= lower[1]
    with np.errstate(invalid="ignore"):
        return np.asarray(lower[0] + (lower[1] - lower[0]) * 0.5)


def _first_brackets(pieces: Sketchers, n_groups: int, level: float) -> tuple[Floats, Floats]:
    low = high = np.full(n_groups, np.nan)
    if pieces.rows >= _SAMPLE_PAYS_FROM_ROWS_PER_GROUP * n_groups:
        # This balances sorting the sample against sorting the brackets.
        every = max(round((pieces.rows / n_groups) ** (1 / 3)), -(-pieces.rows // SAMPLE_ROWS))
        sample = pl.concat(pieces.sample(every))
        sample = sample[np.argsort(sample[LEAF].to_numpy(), kind="stable")]
        low, high = _likely_brackets(sample, n_groups, level, pl.col(WEIGHT) if pieces.weighted else None)
    return np.where(np.isnan(low), -np.inf, low), np.where(np.isnan(high), np.inf, high)


def _bounds(blocks: Array, n_groups: int, level: float) -> Floats:
    """[lower or upper, share, group]"""
    blocks = blocks.take(np.argsort(blocks[LEAF], kind="stable"))
    shares = [np.full(n_groups, share) for share in shares_around(level)]
    frames = (
        pl.DataFrame({LEAF: blocks[LEAF], VALUE: blocks[end], WEIGHT: blocks[WEIGHT]})
        for end in (LEAST, GREATEST)
    )
    return np.array([_values_at(frame, shares, weighted=True) for frame in frames])


def _likely_brackets(sample: pl.DataFrame, count: int, level: float, weight: pl.Expr | None) -> list[Floats]:
    effective_rows = pl.len() if weight is None else weight.sum() ** 2 / (weight * weight).sum()
    rows = _per_group(sample, count, 1.0, effective_rows)[0]
    margin = _STANDARD_ERRORS * np.sqrt(level * (1 - level) / rows) + 2 / rows
    low, high = _values_at(sample, [level - margin, level + margin], weighted=weight is not None)
    return [np.where(level - margin > 0, low, -np.inf), np.where(level + margin < 1, high, np.inf)]


def _values_at(rows: pl.DataFrame, shares: list[Floats], *, weighted: bool) -> list[Floats]:
    """Each group's inverted CDF, at each of its own shares."""
    value, own_shares = pl.col(VALUE), [_of_own_group(np.clip(share, 0, 1)) for share in shares]
    if not weighted:
        return _per_group(
            rows, len(shares[0]), np.nan, *(first_reaching(value, share, None) for share in own_shares)
        )
    # Sorting once serves every share.
    by_group = rows.lazy().set_sorted(LEAF).group_by(LEAF, maintain_order=True)
    ordered = collect(
        by_group.agg(value.sort(), pl.col(WEIGHT).sort_by(value).cum_sum()).explode(VALUE, WEIGHT)
    )
    aggregations = (first_reaching_in_order(value, pl.col(WEIGHT), share) for share in own_shares)
    return _per_group(ordered, len(shares[0]), np.nan, *aggregations)


def _of_own_group(numbers: Floats) -> float | pl.Expr:
    return float(numbers[0]) if len(numbers) == 1 else of_own_leaf(numbers)


def _per_group(rows: pl.DataFrame, count: int, absent: float, *aggregations: pl.Expr) -> list[Floats]:
    named = [aggregation.alias(str(index)) for index, aggregation in enumerate(aggregations)]
    results = np.full((len(named), count), absent)
    if count == 1 and rows.height:  # a query of one expression stays on this thread, and so is quicker
        return [collect(rows.lazy().select(one)).to_series().to_numpy().astype(np.float64) for one in named]
    found = collect(rows.lazy().set_sorted(LEAF).group_by(LEAF).agg(named))
    results[:, found[LEAF].to_numpy()] = found.drop(LEAF).to_numpy().T
    return list(results)
