"""Moving predicted quantiles until their levels are true.

A row's sorted quantiles are read as a line from one to the next, at positions 0, 1, 2 and so on, which runs on
beyond both ends in proportion to the row's width. Each target has a position on its own row's line, and each level
moves to its quantile of those positions. Positions rise with levels, so the quantiles cannot cross.
"""

import math
from collections.abc import Sequence

import numpy as np

from plboost.errors import PlboostError
from plboost.losses.outputs import Adjustment
from plboost.losses.quantile import LEVEL_TOLERANCE
from plboost.runtime.arrays import Array, Floats

# This quantile of the widths is added to each, so that a row whose quantiles coincide can widen too.
_NARROW = 0.1
# The standard errors by which a constant must lower the pinball loss to be preferred to a row's own width.
_EVIDENCE = 1.0
# A bound that falls on a much repeated target is moved just past it, so that rounding cannot leave it out.
_NUDGE = 1e-9
# The future is longer than a window, and strays further: by this many times more, but at most by this position.
_FURTHER_AHEAD, _MOST_FURTHER = 3.0, 0.2


def adjustments(
    levels: Sequence[float],
    raw: Floats,
    y: Floats,
    weight: Floats | None = None,
    *,
    monotone: bool = False,
    conformal: bool = True,
    windows: Array | None = None,
) -> tuple[Adjustment, ...]:
    """One for each of the rising `levels`, from `raw` outputs [level, row] on rows that were not trained on.

    `conformal` guarantees coverage, and refuses too few rows for that. Otherwise a level moves only as far as the
    rows show it to be wrong, however few they are. With `monotone`, each quantile rises with every raw output.
    `windows` numbers each row's spell of time, where the quantiles are for later times.
    """
    ordered, at = np.sort(raw, axis=0), np.array(levels)
    weight = np.ones(len(y)) if weight is None else weight / weight.max()
    constant = monotone or len(levels) == 1
    moves = _solved(at, ordered, y, weight, constant=constant, conformal=conformal, windows=windows)
    if constant or conformal or windows is not None:  # a choice on these rows would void what they promise
        return moves
    # With a skewed target the width may say little about one end. Between the ends, the two lines are the same.
    shifts = _solved(at, ordered, y, weight, constant=True, conformal=False, windows=None)
    for side in (-1, 1):
        beyond = [index for index, move in enumerate(moves) if move.shift * side > 0]
        saved = np.zeros(len(y))
        for index in beyond:
            scaled, shifted = (_pinball(at[index], each[index], ordered, y) for each in (moves, shifts))
            saved += weight * (scaled - shifted)
        if saved.mean() > _EVIDENCE * saved.std() / math.sqrt(len(y)):
            moves = tuple((shifts if index in beyond else moves)[index] for index in range(len(levels)))
    return moves


def _solved(
    levels: Floats,
    ordered: Floats,
    y: Floats,
    weight: Floats,
    *,
    constant: bool,
    conformal: bool,
    windows: Array | None,
) -> tuple[Adjustment, ...]:
    last, rows, width = len(levels) - 1, weight.sum() ** 2 / (weight**2).sum(), ordered[-1] - ordered[0]
    scales = (values[values > 0] for values in (width, abs(y - ordered[0]), np.ones(1)))
    floor = next(float(np.quantile(values, _NARROW)) for values in scales if len(values))
    reach = floor + (0 if constant else width)
    # A target that equals several of its row's quantiles has all the positions from `lowest` to `highest`.
    lowest, highest = (
        _positions(ordered, y, passed.sum(axis=0), reach) for passed in (ordered < y, ordered <= y)
    )
    own = np.arange(last + 1.0)
    if conformal:
        shares = np.array([_conformal_share(level, rows) for level in levels.tolist()])
    else:
        at_or_below = _shares_reached(lowest, weight, own, "right")
        shares = _cautious_shares(levels, at_or_below, _shares_reached(highest, weight, own, "left"), rows)
    low, high = (
        np.quantile(positions, np.clip(shares + margin, 0, 1), method="inverted_cdf", weights=weight)
        for positions, margin in ((lowest, -LEVEL_TOLERANCE), (highest, LEVEL_TOLERANCE))
    )
    if not conformal:  # with every row on one side, they give a bound on that side only
        low, high = np.where(shares > 0, low, -np.inf), np.where(shares < 1, high, np.inf)
    moved = np.clip(own, low, high)
    if windows is not None and last:
        moved += _allowance_for_drift(levels, moved, lowest, highest, weight, windows)
    moved += np.where(moved == moved.round(), 0, np.where(levels < 0.5, -_NUDGE, _NUDGE))
    return tuple(_at(position, last, floor, constant) for position in np.sort(moved).tolist())


def _allowance_for_drift(
    levels: Floats, moved: Floats, lowest: Floats, highest: Floats, weight: Floats, windows: Array
) -> Floats:
    """How much further out each level goes: as far as its worst window clearly needs, and then some."""
    outwards, needed = 2 * levels - 1, np.zeros(len(levels))
    for own in (windows == window for window in np.unique(windows)):
        noise = np.sqrt(levels * (1 - levels) * (weight[own] ** 2).sum()) / weight[own].sum()
        shares = np.clip(levels - np.sign(outwards) * noise, 0, 1)
        above, below = (
            np.quantile(positions[own], shares, method="inverted_cdf", weights=weight[own]) - moved
            for positions in (lowest, highest)
        )
        needed = np.maximum(needed, np.where(outwards > 0, above, -below))
    return np.asarray(outwards * (needed + np.minimum(_FURTHER_AHEAD * needed, _MOST_FURTHER)))


def _positions(ordered: Floats, y: Floats, passed: Floats, reach: Floats | float) -> Floats:
    """Where each target lies, given how many of its row's quantiles it has `passed`."""
    last, row = len(ordered) - 1, np.arange(len(y))
    start = np.maximum(passed - 1, 0)
    below, above = ordered[start, row], ordered[np.minimum(passed, last), row]
    return np.asarray(start + (y - below) / np.where((passed > 0) & (passed <= last), above - below, reach))


def _at(position: float, last: int, floor: float, constant: bool) -> Adjustment:
    if 0 <= position < last:
        return Adjustment(int(position), int(position) + 1, position % 1, 0.0)
    end, beyond = (0, position) if position < 0 else (last, position - last)
    return Adjustment(end, last - end, 0.0 if constant else 0.0 - abs(beyond), beyond * floor)


def _pinball(level: float, move: Adjustment, ordered: Floats, y: Floats) -> Floats:
    start, end = ordered[move.start], ordered[move.end]
    miss = y - (start + move.share * (end - start) + move.shift)
    return np.asarray(np.maximum(level * miss, (level - 1) * miss))


def _shares_reached(positions: Floats, weight: Floats, at: Floats, side: str) -> Floats:
    order = positions.argsort(stable=True)
    reached = np.r_[0, weight[order].cumsum()]
    return np.asarray(reached[positions[order].searchsorted(at, side)] / reached[-1])  # type: ignore[call-overload]


def _cautious_shares(levels: Floats, at_or_below: Floats, below: Floats, rows: float) -> Floats:
    """From the share that each quantile has towards its level, by as much of the gap as is not sampling noise."""
    present = np.clip(levels, below, at_or_below)
    gap, noise = levels - present, levels * (1 - levels) / rows
    return np.asarray(present + gap * (1 - noise / np.maximum(gap**2, noise)))


def _conformal_share(level: float, rows: float) -> float:
    """The rank (n + 1)·level, rounded outwards, as a share of n. A new row is then covered at least as asked."""
    exact = (rows + 1) * level
    rank = (
        math.ceil(exact * (1 - LEVEL_TOLERANCE))
        if level >= 0.5
        else math.floor(exact * (1 + LEVEL_TOLERANCE))
    )
    if not 1 <= rank <= rows * (1 + LEVEL_TOLERANCE):
        needed = math.ceil(1 / min(level, 1 - level) - 1 - 1e-9)
        raise PlboostError(
            f"Calibrating the {level} quantile needs at least {needed:,} rows of holdout data."
        )
    return (rank - 0.5) / rows
