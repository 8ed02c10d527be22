"""A shard's running predictions, kept in the forms that its loss reads."""

import math
from collections.abc import Callable

import numpy as np

from plboost.losses.base import Loss
from plboost.runtime.arrays import Array, Floats
from plboost.training.growth import routing
from plboost.training.rows.columns import RAW, RESIDUAL, TARGET, F, Y, columns_used, exponent_factor
from plboost.training.rows.row_frames import RowFrames

# Exponentials are multiplied from tree to tree, which is many times cheaper than taking them anew. Once an
# exponent may have moved this far they are taken anew, so that no rounding or underflow lasts.
_MOST_DRIFT = 16.0


class Predictions:
    """Changes the columns of `frames` in place."""

    def __init__(self, frames: RowFrames, loss: Loss, start: float) -> None:
        # This only chooses what is kept. Any other column that a round asks for is derived from it.
        asked = loss.negative_gradient(Y, F), loss.hessian(Y, F), loss.split_value(Y, F)[0]
        columns, used = frames.columns, columns_used(*(each for each in asked if each is not None))
        self._frames, self._moving, self._sign = frames, columns[RAW], 1.0
        if set(used) <= {RESIDUAL}:
            columns[RESIDUAL] = np.subtract(columns[TARGET], columns.pop(RAW), out=self._moving)
            self._sign = -1.0  # what a tree adds to the prediction, it takes from the residual
        self._moving += self._sign * start
        self._factors = {name: factor for name in used if (factor := exponent_factor(name)) is not None}
        self._take_exponentials()

    def add(self, values: Floats, nodes_of: Callable[[slice], Array]) -> None:
        """Add to each row the value of its node. `nodes_of` gives those for a span of rows."""
        frames, values = self._frames, values[0]
        steps = self._sign * values
        if self._factors:
            self._drift += float(np.abs(values).max()) * max(map(abs, self._factors.values()))
        is_stale = not self._drift <= _MOST_DRIFT
        # NumPy's own exp differs in the last bit from one processor to another.
        ratios = {
            name: np.array([math.exp(exponent) for exponent in (values * factor).tolist()])
            for name, factor in self._factors.items()
            if not is_stale
        }

        def of_span(span: int) -> None:
            at = nodes_of(rows := frames.spans[span])
            routing.add_by_node(steps, at, self._moving[rows])
            for name, ratio in ratios.items():
                routing.multiply_by_node(ratio, at, frames.columns[name][rows])

        frames.each_span(of_span)
        if is_stale:
            self._take_exponentials()

    def _take_exponentials(self) -> None:
        self._drift = 0.0
        for name in self._factors:
            self._frames.store_derived(name)
