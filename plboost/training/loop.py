"""Friedman's algorithm. All else that happens during a fit is a callback of this loop."""

from collections.abc import Callable, Sequence

from plboost.training.checkpoint import Checkpoint
from plboost.training.fold import Fold, Standing

Callback = Callable[[Standing], object]


def boost(folds: Sequence[Fold], rounds: int, callbacks: Sequence[Callback], log: Checkpoint | None) -> None:
    """Boost the folds in step, until they have this many trees or a callback returns True."""
    while folds[0].rounds < rounds:
        for fold in folds:
            loss = fold.loss_for_round()  # Huber takes its δ here
            if saved := log and log.next_saved():  # a resumed fit has this tree already
                fold.add(saved, is_routed=False)
                continue
            residuals = fold.pseudo_residuals(loss)  # Polars expressions
            tree = fold.grow_tree(residuals)  # by least squares
            leaves = fold.leaves(loss, tree)  # a Polars group-by: means, medians, Huber's correction
            fold.add(fold.shrink(tree, leaves, loss), is_routed=True)  # F = F + ν·h
        done = Standing(folds)
        if any([callback(done) for callback in callbacks]):  # noqa: C419 (each sees the last round too)
            return
