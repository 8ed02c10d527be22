"""Letting the holdouts choose: a trend, the depth, derived features, and which of these models to average."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import combinations
from statistics import fmean
from typing import Any

from plboost.training.boosting import Boosting, Part
from plboost.training.defaults import adds_extras
from plboost.training.holdouts import Holdout
from plboost.training.options import Settings
from plboost.training.proposals import arithmetic, pairs
from plboost.training.trends import fit_trend, kinds_of_trend
from plboost.training.trials import SMALL_TABLE, Trial, averaged

_MOST_OUTPUTS = 2_000_000  # rows times classes. Above it a search and its members cost more than they gain.
_MOST_MEMBERS = 3
# Shares of the loss.
_TREND_MUST_SAVE, _MEMBER_MUST_SAVE, _SIGNAL_FOR_DERIVED, _SOLVED = 0.03, 0.001, 0.02, 0.9995
_CLEAR_LEAD = 0.008  # of the loss, or of what the trees saved if that is less


class Search:
    def __init__(
        self, boosting: Boosting, part: Part, holdouts: Sequence[Holdout], given: Mapping[str, Any]
    ) -> None:
        self._boosting, self._data, self._part = boosting, boosting.data, part
        self._holdouts, self._given = holdouts, given
        self._known_scores: dict[tuple[Trial, ...], list[float]] = {}

    def run(self, settings: Settings) -> Sequence[Trial]:
        """The trials whose models are to be averaged, the best first."""
        data, given = self._data, self._given
        plain = Trial(self._boosting, self._part, settings, self._holdouts, watched=True)
        if plain.history.was_stopped or not adds_extras(given):
            return [plain]
        plain = self._with_best_trend(plain)
        is_open = plain.saved(0) and not plain.saved(_SOLVED)
        if settings.members or data.rows * len(self._part.outputs) > _MOST_OUTPUTS or not is_open:
            return [plain]
        trials = [plain]
        if given.keys().isdisjoint({"max_depth", "max_leaf_nodes"}):
            trials += self._other_depths(plain)
        may_derive = given.keys().isdisjoint({"derived", "interactions"}) and data.earlier is None
        if may_derive and plain.saved(_SIGNAL_FOR_DERIVED):
            trials += self._with_derived(plain, min(trials, key=self._score))
        return self._best_average(trials)

    def _try(self, base: Trial, rival: Trial | None, **changes: Any) -> Trial:
        free = {name: value for name, value in changes.items() if name not in self._given}
        return Trial(self._boosting, self._part, replace(base.settings, **free), self._holdouts, rival)

    def _scores(self, *trials: Trial) -> list[float]:
        """Of their mean model on each holdout. Lower is better."""
        if trials not in self._known_scores:
            self._known_scores[trials] = [self._boosting.score(self._part, rows) for rows in averaged(trials)]
        return self._known_scores[trials]

    def _score(self, *trials: Trial) -> float:
        return fmean(list(filter(math.isfinite, self._scores(*trials))) or [math.inf])

    def _with_best_trend(self, plain: Trial) -> Trial:
        """A level that only wanders favours a trend on some windows, so it has to win on them all."""
        if not self._boosting.fits_trend or len(self._holdouts) < 2:
            return plain
        best = plain
        for multiplies in kinds_of_trend(self._data, self._part.loss):
            rival = None if multiplies else best  # a factor changes the units of the loss
            trial = self._try(plain, rival, trend=fit_trend(self._data, self._part.loss, multiplies))
            bar = self._score(plain) - _TREND_MUST_SAVE * abs(self._score(plain))
            always_wins = all(map(float.__lt__, self._scores(trial), self._scores(plain)))
            if always_wins and self._score(trial) < min(bar, self._score(best)):
                best = trial
        return best

    def _other_depths(self, plain: Trial) -> list[Trial]:
        """Shallower trees, which need less holding back. Then further in the way that clearly won."""
        l2 = plain.settings.l2_regularization
        sharp = self._try(plain, plain, max_depth=5, max_features=1.0, l2_regularization=0.15 * l2)
        lead = plain.best_score - sharp.best_score
        clear = _CLEAR_LEAD * min(abs(plain.best_score), plain.first_score - plain.best_score)
        if lead > clear:
            return [sharp, self._try(sharp, sharp, max_depth=3, split_noise=0.5, l2_regularization=l2)]
        if lead < -clear and self._data.rows >= SMALL_TABLE:
            return [sharp, self._try(plain, plain, max_depth=10, split_noise=0.3, l2_regularization=l2 / 2)]
        return [sharp]

    def _with_derived(self, plain: Trial, best: Trial) -> list[Trial]:
        data, settings = self._data, best.settings
        own = [each for each in best.leading if each.name in data.sample.columns]
        leading = [each for each in own if not settings.monotone.get(each.name)]
        new = list(arithmetic(data.sample, leading))
        if data.time is None:  # their statistics would show a window its own targets
            new += pairs(data.sample, leading)
        if not new:
            return []
        data.load(replace(settings, derived=(derived := [*settings.derived, *new])))
        depth, share = min(settings.max_depth, plain.settings.max_depth), plain.settings.max_features
        return [self._try(best, best, derived=derived, max_depth=depth, max_features=share)]

    def _best_average(self, trials: list[Trial]) -> Sequence[Trial]:
        ranked, most = sorted(trials, key=self._score), 1 if "members" in self._given else _MOST_MEMBERS
        price = _MEMBER_MUST_SAVE * abs(self._score(ranked[0]))
        sets = (each for size in range(1, most + 1) for each in combinations(ranked, size))
        return min(sets, key=lambda members: self._score(*members) + price * len(members))
