"""Folding what trees split on back into the user's own columns."""

import numpy as np

from plboost.data.derived import origins
from plboost.runtime.arrays import Floats
from plboost.trees.booster import Booster


def sources_of(booster: Booster) -> list[list[int]]:
    """For each of `booster.inputs`, the features that it comes from. They share its credit equally."""
    place = {feature.name: index for index, feature in enumerate(booster.features)}
    names = origins(booster.features, booster.derived)
    return [[place[name] for name in names[each.name]] for each in booster.inputs]


def split_totals(booster: Booster) -> Floats:
    """For each feature, its share of the splits' gain and the number of splits that read it, as two rows."""
    totals = np.zeros((2, len(booster.features)))
    for sources, (gain, splits) in zip(sources_of(booster), booster.split_totals().T, strict=True):
        totals[:, sources] += [[gain / len(sources)], [splits]]
    return totals


def features_used(booster: Booster) -> list[str]:
    """Those that a split or the trend reads."""
    time = booster.trend and booster.trend.time.name
    counted = zip(booster.features, split_totals(booster)[1], strict=True)
    return [feature.name for feature, splits in counted if splits or feature.name == time]
