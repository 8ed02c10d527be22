"""From the trials that won to the settings of the final model."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from statistics import geometric_mean
from typing import Any

import numpy as np

from plboost.training.options import MAX_TREES, OF_A_MEMBER, Settings
from plboost.training.pace import hastened, rounds_for
from plboost.training.trials import Trial

_HASTE_BY_MEMBERS = {1: 0.8, 2: 1.2, 3: 1.5}  # more of them take longer steps, and so share the trees
# All the rows, in shorter steps, bear a longer course than a trial did: more so where the signal is strong.
_LENGTHS, _GROWTHS, _LONGEST = (3, 15), (1.4, 2.2), 200
_LEAST_GROWTH = 1.2


def settled(trials: Sequence[Trial], given: Mapping[str, Any]) -> Settings:
    """All but the number of trees."""
    settings = trials[0].settings
    if settings.warmup_rounds and given.keys().isdisjoint({"learning_rate", "warmup_rounds", "members"}):
        settings = hastened(settings, _HASTE_BY_MEMBERS[len(trials)])
    if len(trials) == 1:
        return settings
    members = []
    for trial in trials:
        # They take equally many turns, so one that has further to go takes longer steps.
        stride = (
            1 if "learning_rate" in given else round(min(max(trial.distance / _usual(trials), 0.3), 1.7), 2)
        )
        own = replace(trial.settings, learning_rate=round(settings.learning_rate * stride, 12))
        members.append({name: getattr(own, name) for name in OF_A_MEMBER} | {"derived": len(own.derived)})
    limits: dict[str, Any] = {name: max(member[name] for member in members) for name in OF_A_MEMBER}
    derived = max((trial.settings.derived for trial in trials), key=len)
    return replace(settings, members=members, derived=derived, **limits)


def tree_count(settings: Settings, trials: Sequence[Trial], *, calibrates: bool) -> int:
    """A callback that stopped the trial allows no more trees than it had."""
    members = settings.of_members() or [settings]
    usual = replace(settings, learning_rate=geometric_mean(member.learning_rate for member in members))
    tried = _usual(trials)
    # Quantiles close in as a fit goes on, so a trial's calibration holds only for a course like its own.
    growth = _LEAST_GROWTH if calibrates else float(np.interp(tried, _LENGTHS, _GROWTHS))
    length = max(min(tried * growth, _LONGEST), tried * _LEAST_GROWTH)
    count = min(rounds_for(usual, length) * len(members), MAX_TREES)
    return min(count, trials[0].rounds) if trials[0].history.was_stopped else count


def _usual(trials: Sequence[Trial]) -> float:
    return geometric_mean(max(trial.distance, 1e-300) for trial in trials)
