"""Drawing a damped trend through a table's history."""

import math
from typing import Any

import numpy as np
import polars as pl

from plboost.data.schema import column
from plboost.data.trend import time_as_float
from plboost.losses.base import Loss
from plboost.runtime.arrays import Floats
from plboost.training.preparing import Prepared

_SPELLS, _FEWEST_SPELLS = 24, 6
_STEADY = 0.4  # Kendall's tau. Below it the level only wanders, and no trial is spent on it.
# In spans of the history: the time in which the slope falls to 1/e, and the knots after the last row.
_FADES, _KNOTS_AHEAD = 0.6, np.array([0.0, 0.1, 0.25, 0.5, 1.0, 2.0])


def kinds_of_trend(data: Prepared, loss: Loss) -> list[bool]:
    """Those worth a trial, each as whether it multiplies."""
    if data.time is None or loss.link == "softmax" or not loss.is_row_by_row:
        return []
    lowest: Any = data.sample[data.roles.target].min()
    may_multiply = loss.link == "identity" and data.roles.offset is None and lowest >= 0
    kinds = [True, False] if may_multiply else [False]
    return [kind for kind in kinds if _slope(*_levels(data, loss, kind, math.inf))[1] >= _STEADY]


def fit_trend(data: Prepared, loss: Loss, multiplies: bool, until: float = math.inf) -> dict[str, Any]:
    """As the option `trend`, from the rows before a time. Its level is 0 at the table's latest time.

    It is straight through the history, where trees can mend it, and they then hold their last correction.
    """
    times = data.splitter.times
    assert times is not None
    first, last = times.min(), times[times < until].max()
    span, slope = (last - first) or 1.0, _slope(*_levels(data, loss, multiplies, until))[0]
    knots = np.r_[last - span, last + span * _KNOTS_AHEAD]
    levels = slope * span * np.r_[-1, [-_FADES * math.expm1(-ahead / _FADES) for ahead in _KNOTS_AHEAD]]
    levels -= np.interp(times.max(), knots, levels)
    return {"knots": knots.tolist(), "levels": levels.tolist(), "multiplies": multiplies}


def _levels(data: Prepared, loss: Loss, multiplies: bool, until: float) -> tuple[Floats, Floats]:
    """The time and the level of each of some spells with equally many times."""
    assert data.time is not None
    roles, has_log = data.roles, loss.link == "log"
    y, weight, offset, exposure = (
        pl.lit(absent) if name is None else column(name).cast(pl.Float64)
        for name, absent in (
            (roles.target, 0),
            (roles.weight, 1.0),
            (roles.offset, 0.0),
            (roles.exposure, 1.0),
        )
    )
    rows = data.sample.lazy().select(
        time=time_as_float(data.time),
        total=weight * (y - offset if loss.link == "identity" else y),
        weight=weight * (exposure * offset.exp() if has_log else 1.0),
    )
    order, mean = pl.col("time").rank("dense") - 1, pl.col("total").sum() / pl.col("weight").sum()
    level = (
        mean.log() if has_log or multiplies else (mean / (1 - mean)).log() if loss.link == "logit" else mean
    )
    spells = (
        rows.filter(pl.col("time") < until)
        .with_columns(spell=order * _SPELLS // (order.max() + 1))
        .sort("spell", maintain_order=True)
        .group_by("spell", maintain_order=True)
        .agg(pl.col("time").mean(), level=level)
        .filter(pl.col("level").is_finite())
        .collect(engine="in-memory")
    )
    return spells["time"].to_numpy(), spells["level"].to_numpy()


def _slope(times: Floats, levels: Floats) -> tuple[float, float]:
    """The median slope between two spells, the later of them in the latest third, and how steady the change is."""
    if len(times) < _FEWEST_SPELLS:
        return 0.0, 0.0
    earlier, later = np.triu_indices(len(times), 1)
    slopes = (levels[later] - levels[earlier]) / (times[later] - times[earlier])
    return float(np.median(slopes[3 * later >= 2 * len(times)])), abs(float(np.sign(slopes).mean()))
