"""A shard's running predictions, kept in the forms that its loss reads."""

import math

import numpy as np

from plboost.losses.base import Loss
from plboost.runtime.arrays import Array, Floats, Ints
from plboost.runtime.kernels import kernel
from plboost.runtime.native import floats_at
from plboost.runtime.team import share_out
from plboost.training.rows.columns import RAW, RESIDUAL, TARGET, F, Y, columns_used, derived, exponent_factor
from plboost.training.rows.row_frames import RowFrames
from plboost.training.rows.spans import Spanned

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
        self._columns = Spanned.of(
            [[self._moving], *([columns[name]] for name in self._factors)], frames.starts
        )

    def add(self, values: Floats, at: Array) -> None:
        """Add to each row the value of the node that it is `at`."""
        steps = self._sign * values
        if self._factors:
            self._drift += float(np.abs(values).max()) * max(map(abs, self._factors.values()))
            if self._drift <= _MOST_DRIFT:
                # NumPy's own exp differs in the last bit from one processor to another.
                ratios = (list(map(math.exp, (values[0] * each).tolist())) for each in self._factors.values())
                steps = np.array([steps[0], *ratios])
        move(self._columns, at, steps, n_added=1)
        if not self._drift <= _MOST_DRIFT:
            self._take_exponentials()

    def _take_exponentials(self) -> None:
        self._drift = 0.0
        for name in self._factors:
            self._frames.store(name, derived(name))


def move(columns: Spanned, at: Array, steps: Floats, n_added: int) -> None:
    """Add `steps[column, node]` to the first columns, and multiply the others by it."""
    share_out(_move, columns.n_spans, columns.starts, at, steps, n_added, columns.addresses)


@kernel
def _move(
    span: int, _member: int, starts: Ints, all_at: Array, steps: Floats, n_added: int, columns: Ints
) -> None:
    at = all_at[starts[span] : starts[span + 1]]
    for column in range(len(steps)):
        values, step = floats_at(columns[column, span], len(at)), steps[column]
        if column < n_added:
            for i in range(len(at)):
                values[i] += step[at[i]]
        else:
            for i in range(len(at)):
                values[i] *= step[at[i]]
