"""Which rows are held out: a random share of the units, or the latest times."""

import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from plboost.errors import PlboostError
from plboost.runtime.arrays import Array, Bools, Floats

HOLDOUT_SHARE = 0.2
_FEWEST_ROWS = 30
_WINDOWS, _WINDOW_SHARE = 3, 0.1


class Selection(NamedTuple):
    """The rows whose unit's key is inside a range, or outside it, and whose time is inside another."""

    keys: tuple[float, float] = (0.0, 1.0)
    inside: bool = True
    times: tuple[float, float] = (-math.inf, math.inf)

    def holds(self, keys: Floats, times: Floats | None) -> Bools:
        chosen: Bools = ((keys >= self.keys[0]) & (keys < self.keys[1])) == self.inside
        return chosen if times is None else chosen & (times >= self.times[0]) & (times < self.times[1])


class Holdout(NamedTuple):
    training: Selection
    held_out: Selection


class Splitter(NamedTuple):
    """Places its cuts by a sample of the table, so that both sides have rows."""

    keys: Floats
    times: Floats | None
    has_groups: bool
    rows: int  # of the whole table

    def for_trials(self) -> list[Holdout]:
        """A small holdout is at the mercy of outliers, and a window of an odd spell, so there may be several."""
        if self.rows < _FEWEST_ROWS:
            return []
        if self.times is not None:
            return self._windows(self.times, _WINDOW_SHARE, _WINDOWS) or self._at_random(HOLDOUT_SHARE, 1)
        return self._at_random(HOLDOUT_SHARE, 3 if self.rows < 4_000 else 2 if self.rows < 10_000 else 1)

    def for_validation(self, share: float) -> Holdout:
        for holdout in (
            self._at_random(share, 1) if self.times is None else self._windows(self.times, share, 1)
        ):
            return holdout
        one = "time" if self.times is not None else "group" if self.has_groups else "row"
        raise PlboostError(f"One {one} cannot be split for `validation`. Give more of them, or leave it out.")

    def _at_random(self, share: float, count: int) -> list[Holdout]:
        cuts = [0.0, *_cuts(self.keys, share * np.arange(1, count + 1))]
        return [Holdout(Selection(keys, False), Selection(keys, True)) for keys in pairwise(cuts)]

    def _windows(self, times: Floats, share: float, count: int) -> list[Holdout]:
        """The latest first. Each is tried with the rows before it, and with groups those of other groups."""
        cuts = [math.inf, *reversed(_cuts(times, 1 - share * np.arange(1, count + 1)))]
        holdouts = []
        for end, start in pairwise(cuts):
            sides = Holdout(Selection(times=(-math.inf, start)), Selection(times=(start, end)))
            is_held_out, is_earlier = sides.held_out.holds(self.keys, times), times < start
            if self.has_groups and np.isin(self.keys[is_held_out], self.keys[is_earlier]).any():
                keys = 0.0, *(_cuts(self.keys[is_held_out], np.array([2 * HOLDOUT_SHARE])) or [1.0])
                sides = Holdout(
                    sides.training._replace(keys=(keys[0], keys[1]), inside=False),
                    sides.held_out._replace(keys=(keys[0], keys[1])),
                )
            if sides.training.holds(self.keys, times).any():
                holdouts.append(sides)
        return holdouts


def _cuts(values: Floats, shares: Array) -> list[float]:
    """Rising values with about these shares below them, and with at least one value below each."""
    distinct, counts = np.unique_counts(values)
    order = distinct.argsort()
    below, starts = counts[order].cumsum()[:-1], distinct[order][1:]
    return sorted(
        {float(starts[np.abs(below - share * len(values)).argmin()]) for share in shares if len(starts)}
    )
