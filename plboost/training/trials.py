"""Trying settings on holdouts."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from plboost.training.boosting import Boosting, Part
from plboost.training.holdouts import Holdout
from plboost.training.options import MAX_TREES, Settings
from plboost.training.rows.shard import Outcomes

_PROGRESS_TOLERANCE = 0.001  # a smaller fall in the holdout loss does not renew the patience
_REFIT_GROWTH = 1.2  # all the rows bear more trees than those outside the holdout
_MOST_OUTCOMES = 1_000_000  # of the table's rows


class Trial:
    """Boosting on each holdout's training rows, with steps `haste` times as long as the settings say."""

    def __init__(
        self,
        boosting: Boosting,
        part: Part,
        settings: Settings,
        holdouts: Sequence[Holdout],
        haste: float,
        *,
        watched: bool = False,
    ) -> None:
        self.settings, self._boosting, self.haste = settings, boosting, haste
        self._hasty = replace(
            settings,
            learning_rate=settings.learning_rate * haste,
            n_estimators=round(settings.n_estimators / haste),
            early_stopping_rounds=max(round((settings.early_stopping_rounds or 1) / haste), 1),
        )
        self.folds = [boosting.fold(part, self._hasty, holdout) for holdout in holdouts]
        self.stopping = boosting.stopping(self.folds, _PROGRESS_TOLERANCE)
        self.history = boosting.history(part, watched=watched, is_trial=True)

    def run(self, rounds: int = MAX_TREES) -> "Trial":
        if not (self.stopping.has_stopped or self.history.was_stopped):
            cap = min(rounds, self._hasty.n_estimators)
            self._boosting.run("Trying on a holdout", self.folds, cap, self.stopping, self.history)
        return self

    @property
    def score(self) -> float:
        return self.stopping.best_score

    @property
    def count(self) -> int:
        """The trees for a fit of all the rows. A callback that stopped the trial allows no more than it had."""
        count = min(round(self.stopping.best_round * self.haste * _REFIT_GROWTH), MAX_TREES)
        return min(count, self.folds[0].rounds) if self.history.was_stopped else count

    def measures(self) -> list[dict[str, float | None]]:
        """The held-out measures at the same point of the trial, for each of those trees."""
        rounds = np.ceil(np.arange(1, self.count + 1) / self.haste / _REFIT_GROWTH).astype(int)
        return [self.history.held_out[at - 1] for at in rounds.clip(1, len(self.history.held_out))]

    def outcomes(self) -> list[Outcomes]:
        """Of each holdout at the best round. The trial is then over."""
        self.stopping.rewind(training_rows=False)
        share = _MOST_OUTCOMES / self._boosting.data.rows
        return [fold.held_out.outcomes(share) for fold in self.folds if fold.held_out is not None]
