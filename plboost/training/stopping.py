"""Early stopping, as a callback of the loop."""

from collections.abc import Sequence

from plboost.training.fold import Fold, Standing
from plboost.training.growth.nodes import FittedTree

# Data without noise improves for ever. This share of the loss before the first tree no longer matters.
_NEGLIGIBLE_LOSS = 1e-12
# Below this share, a gain is measured against it and not against the little loss that is left.
_NEARLY_SOLVED = 0.005


class Stopping:
    """Stops after `early_stopping_rounds` that lower the held-out loss by no more than the share `tolerance`.

    With a `direction`, 1 for down and -1 for up, it watches the folds' metric, if they define it.
    """

    def __init__(self, folds: Sequence[Fold], direction: int | None, tolerance: float = 0.0) -> None:
        before = Standing(folds)
        self._direction = None if direction is None or before.metric is None else direction
        self._folds, self._tolerance = folds, tolerance if self._direction is None else 0.0
        # A metric moves in jumps, so its peak is partly luck. A later round that comes close is as good.
        self._slack = 2 * (tolerance - self._tolerance)
        self._patience = folds[0].settings.early_stopping_rounds or folds[0].settings.n_estimators
        #: Before any tree and after each round. Lower is better.
        self.scores = [self._score(before)]
        self.best_round = self._progressed_at = 0
        self._lowest = self.scores[0]
        self.has_stopped = False
        self._since_best: list[list[FittedTree]] = []

    @property
    def best_score(self) -> float:
        return self.scores[self.best_round]

    def _score(self, done: Standing) -> float:
        value = done.validation_loss if self._direction is None else done.metric
        return float("nan") if value is None else value * (self._direction or 1)

    def __call__(self, done: Standing) -> bool:
        scores = self.scores
        scores.append(score := self._score(done))
        self._since_best.append([fold.latest for fold in self._folds])
        self._lowest = min(self._lowest, score)
        if score < self.best_score or score < self._lowest + self._slack * abs(self._lowest):
            self.best_round, self._since_best = done.round, []
        scale = abs(last := scores[self._progressed_at]) + _NEARLY_SOLVED * abs(scores[0])
        if score < last - self._tolerance * scale:
            self._progressed_at = done.round
        is_solved = self._direction is None and 0 <= score <= _NEGLIGIBLE_LOSS * scores[0]
        self.has_stopped = is_solved or done.round - self._progressed_at >= self._patience
        return self.has_stopped

    def rewind(self, *, training_rows: bool) -> None:
        """Take the trees after the best round back out of the training rows' predictions, or the held-out rows'."""
        for trees in reversed(self._since_best):
            for fold, fitted in zip(self._folds, trees, strict=True):
                shard = fold.rows if training_rows else fold.held_out
                assert shard is not None
                shard.add(fitted.tree, -fitted.values)
