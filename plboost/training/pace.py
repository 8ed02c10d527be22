"""The learning rate from round to round, and the distance that it adds up to.

A tree's errors are in proportion to the residuals that it fits, which are largest at first. So short first steps
give the accuracy of a low rate throughout, in far fewer trees.
"""

import math
from dataclasses import replace

from plboost.training.options import Settings


def rate_of_round(settings: Settings, number: int) -> float:
    """Counting from 1."""
    return settings.learning_rate * min(number / (settings.warmup_rounds or 1), 1)


def distance(settings: Settings, rounds: int) -> float:
    """The sum of the first rounds' rates, taken as a smooth curve."""
    warm = min(rounds, settings.warmup_rounds)
    return settings.learning_rate * (rounds - warm + warm * warm / (2 * settings.warmup_rounds or 1))


def rounds_for(settings: Settings, length: float) -> int:
    """The inverse of `distance`."""
    whole, warmup = length / settings.learning_rate, settings.warmup_rounds
    return round(whole + warmup / 2 if whole >= warmup / 2 else math.sqrt(2 * whole * warmup))


def hastened(settings: Settings, haste: float) -> Settings:
    """The same course in steps that are `haste` times as long."""
    return replace(
        settings,
        learning_rate=round(settings.learning_rate * haste, 12),
        warmup_rounds=round(settings.warmup_rounds / haste),
        n_estimators=math.ceil(settings.n_estimators / haste),
        early_stopping_rounds=math.ceil((settings.early_stopping_rounds or 1) / haste),
        members=[
            {**member, "learning_rate": member.get("learning_rate", settings.learning_rate) * haste}
            for member in settings.members
        ],
    )
