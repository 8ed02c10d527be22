"""Boosting until held-out rows stop improving."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from plboost.runtime.hashing import KEY_RANGE
from plboost.training.growth.nodes import FittedTree
from plboost.training.loop import Boosting, fixed_term
from plboost.training.rounds import repeat_while
from plboost.training.rows.columns import F, Y
from plboost.training.rows.shard import Shard
from plboost.training.table import Selection, selection_keys

_EXACT_HOLDOUT_BELOW_ROWS = 1 << 20
# Data without noise improves for ever. This share of the loss before the first tree no longer matters.
_NEGLIGIBLE_LOSS = 1e-12


def holdout(rows: int, share: float, seed: int, fold: int = 0) -> Selection:
    """A seeded share of the rows: at least one, and never all. Different folds do not overlap."""
    if rows >= _EXACT_HOLDOUT_BELOW_ROWS:
        width = round(min(max(share, 1e-4), 1 - 1e-4) * KEY_RANGE)
        return Selection(fold * width, (fold + 1) * width, inside=True)
    count = min(max(round(share * rows), 1), rows - 1)
    keys = np.sort(selection_keys(seed, 0, rows))
    return Selection(int(keys[fold * count]), int(keys[(fold + 1) * count]), inside=True)


class Validated(NamedTuple):
    best_rounds: int
    losses: list[float]  # after each round that was run


def boost_with_validation(
    folds: Sequence[tuple[Boosting, Shard]], step: Callable[[Boosting], FittedTree], tolerance: float = 0.0
) -> Validated:
    """Boost each fold in step with the others, and watch the mean loss of their held-out shards.

    It stops at the cap, or after `early_stopping_rounds` that lower the loss by no more than the share `tolerance`.
    """
    settings, loss = folds[0][0].settings, folds[0][0].loss.for_validation()
    moving, fixed = loss.split_value(Y, F)[0], sum(fixed_term(loss, held_out) for _, held_out in folds)
    for boosting, held_out in folds:
        held_out.begin(boosting.loss, boosting.start, boosting.layout)

    def measure() -> float:
        return (fixed + sum(held_out.mean(moving) for _, held_out in folds)) / len(folds)

    losses, best_rounds, progressed_at = [measure()], 0, 0
    patience = settings.early_stopping_rounds or settings.n_estimators

    def play_round() -> bool:
        nonlocal best_rounds, progressed_at
        if (rounds := len(losses)) > settings.n_estimators:
            return False
        for boosting, held_out in folds:
            fitted = step(boosting)
            held_out.add(fitted.tree, fitted.values)
        losses.append(measure())
        if losses[-1] < losses[best_rounds]:
            best_rounds = rounds
        if losses[-1] < losses[progressed_at] - tolerance * abs(losses[progressed_at]):
            progressed_at = rounds
        return rounds - progressed_at < patience and not 0 <= losses[-1] <= _NEGLIGIBLE_LOSS * losses[0]

    is_small = all(boosting.shard.is_small and held_out.is_small for boosting, held_out in folds)
    repeat_while(play_round, on_polars_thread=is_small)
    return Validated(best_rounds, losses[1:])
