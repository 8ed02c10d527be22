"""Letting the holdouts choose."""

import os

from plboost.training.trials import Trial


def search(boosting, part, settings, holdouts, given):
    return Trial(boosting, part, settings, holdouts, float(os.environ.get("PBH", 1)), watched=True).run()
