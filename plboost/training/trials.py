"""Trying settings on holdouts."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from plboost.data.schema import Feature
from plboost.training.boosting import Boosting, Part
from plboost.training.fold import Standing
from plboost.training.holdouts import Holdout
from plboost.training.loop import Callback
from plboost.training.options import Settings
from plboost.training.pace import distance, hastened
from plboost.training.rows.shard import Outcomes
from plboost.training.stopping import Stopping

SMALL_TABLE = 5_000  # rows. A round then costs about the same however few they are.

_MOST_OUTPUTS = 4_000_000  # that are kept of the table's rows
_HASTE, _HASTE_IF_SMALL = 2.5, 3.5
_LONGEST_STEP, _LONGEST_FIRST_STEP = 0.55, 0.2
_FIRST_JUDGED, _BEHIND = 20, 0.03


class Trial:
    """Boosting on each holdout's training rows, in long steps, until its held-out rows stop improving.

    It ends sooner if it falls hopelessly behind a `rival`.
    """

    def __init__(
        self,
        boosting: Boosting,
        part: Part,
        settings: Settings,
        holdouts: Sequence[Holdout],
        rival: "Trial | None" = None,
        *,
        watched: bool = False,
    ) -> None:
        self.settings, rows = settings, boosting.data.rows
        longest = _LONGEST_STEP if settings.warmup_rounds else _LONGEST_FIRST_STEP
        haste = min(_HASTE_IF_SMALL if rows < SMALL_TABLE else _HASTE, longest / settings.learning_rate)
        self._hasty = hasty = hastened(settings, max(haste, 1))
        folds = [boosting.fold(part, hasty, holdout) for holdout in holdouts]
        # A smaller fall in the loss than the holdouts can measure does not renew the patience.
        stopping = boosting.stopping(folds, tolerance=max(0.001, 0.15 / math.sqrt(rows)))
        self.history = boosting.history(part, watched=watched, is_trial=True)
        self._features = [each.feature for each in boosting.data.inputs(settings) if each.is_usable]
        self._gains = np.zeros(len(self._features))
        racing = [] if rival is None else [partial(_is_hopeless, stopping, rival)]
        callbacks: list[Callback] = [stopping, self.history, self._add_gains, *racing]
        boosting.run("Trying on a holdout", folds, hasty.n_estimators, *callbacks)

        self.rounds, self.best_round, self.best_score = (
            folds[0].rounds,
            stopping.best_round,
            stopping.best_score,
        )
        self.first_score = stopping.scores[0]
        stopping.rewind(training_rows=False)
        share = _MOST_OUTPUTS / rows / len(part.outputs)
        #: Of each holdout at the best round.
        self.outcomes = [fold.held_out.outcomes(share) for fold in folds if fold.held_out is not None]

    def _add_gains(self, done: Standing) -> None:
        nodes = done.folds[0].latest.tree.nodes
        splits = nodes[nodes["left"] != np.arange(len(nodes))]
        self._gains += np.bincount(splits["feature"], splits["gain"], len(self._gains))

    def saved(self, share: float) -> bool:
        """Whether its trees improved on the starting constant by more than this share."""
        return self.best_score < self.first_score - share * abs(self.first_score)

    @property
    def leading(self) -> list[Feature]:
        """The features that it split on, by their gain."""
        return [self._features[at] for at in np.argsort(-self._gains, stable=True) if self._gains[at] > 0]

    @property
    def distance(self) -> float:
        """How far the model, or each of its members, had come at the best round."""
        return distance(self._hasty, math.ceil(self.best_round / max(len(self.settings.members), 1)))

    def measures(self, count: int) -> list[dict[str, float | None]]:
        """The held-out measures at the same stage of the trial, for each of a model's trees."""
        rounds = np.ceil(np.arange(1, count + 1) / max(count, 1) * self.best_round).astype(int)
        return [self.history.held_out[at - 1] for at in rounds.clip(1)]


def _is_hopeless(stopping: Stopping, rival: Trial, done: Standing) -> bool:
    """Whether it would still be clearly behind after gaining three times what its last quarter did."""
    if done.round < max(_FIRST_JUDGED, rival.best_round / 2):
        return False
    now, before = stopping.best_score, min(stopping.scores[: done.round * 3 // 4 + 1])
    return now - 3 * (before - now) > rival.best_score + _BEHIND * abs(rival.best_score)


def averaged(trials: Sequence[Trial]) -> list[Outcomes]:
    """What the mean of their models gave on each holdout."""
    return [
        each[0]._replace(raw=np.mean([rows.raw for rows in each], axis=0))
        for each in zip(*(trial.outcomes for trial in trials), strict=True)
    ]
