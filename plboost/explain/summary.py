"""A model in a few readable lines."""

from collections import Counter
from collections.abc import Mapping
from math import inf
from typing import Any

import numpy as np

from plboost.explain.sources import split_totals
from plboost.explain.words import derived_words, listed, shortened, trend_words
from plboost.losses.outputs import Classes
from plboost.record import Record
from plboost.trees.booster import Booster

_FEATURES_SHOWN = 8
_BULKY = ("derived", "members", "trend", "calibration")  # options that have lines of their own


def summary_rows(booster: Booster, record: Record) -> list[tuple[str, str]]:
    """Labels and their values."""
    parameters = {key: value for key, value in record.loss.items() if key != "name"}
    types = Counter(feature.type for feature in booster.features)
    sizes = np.concatenate([[], *(ensemble.sizes for ensemble in booster.ensembles)])
    rows = {
        "target": record.target,
        "classes": _classes(booster),
        "loss": record.loss["name"] + (f" ({_settings(parameters)})" if parameters else ""),
        "weight": record.weight,
        "offset": booster.offset,
        "exposure": booster.exposure,
        "group": record.group,
        "time": record.time,
        "trained on": f"{record.rows:,} rows" if record.rows else None,
        "features": f"{len(booster.features)} ({', '.join(f'{count} {kind}' for kind, count in types.items())})",
        "derived": derived_words(booster),
        "trend": trend_words(booster.trend, booster.outputs.link.name) if booster.trend else None,
        "calibrated": "on rows held out from the trees" if record.options.get("calibration") else None,
        "members": _members(record.options),
        "most gain": _leading_features(booster),
        "trees": f"{len(sizes):,}"
        + (f", with {(sizes.mean() + 1) / 2:.1f} leaves on average" if len(sizes) else ""),
        "last round": _settings(record.history.drop("output", "round").row(-1, named=True))
        if len(record.history)
        else None,
        "options": _settings({name: value for name, value in record.options.items() if name not in _BULKY}),
    }
    return [(label, value) for label, value in rows.items() if value]


def summary_text(booster: Booster, record: Record) -> str:
    return "\n".join(
        ["plboost model", *(f"  {label:<11} {value}" for label, value in summary_rows(booster, record))]
    )


def _settings(values: dict[str, Any]) -> str:
    shown = {name: value for name, value in values.items() if value is not None and value != {}}
    return ", ".join(
        f"{name}={value:.6g}" if isinstance(value, float) else f"{name}={value}"
        for name, value in shown.items()
    )


def _members(options: Mapping[str, Any]) -> str | None:
    depths = [
        str(min(each.get("max_depth", inf), options["max_depth"])) for each in options.get("members", ())
    ]
    return f"the mean of {len(depths)}, of depths {', '.join(depths)}" if depths else None


def _classes(booster: Booster) -> str | None:
    if not isinstance(booster.outputs, Classes):
        return None
    labels = [shortened(label, 30) for label in booster.outputs.classes]
    return f"{len(labels):,} ({listed(labels, _FEATURES_SHOWN)})"


def _leading_features(booster: Booster) -> str:
    gain = split_totals(booster)[0]
    leading = [
        index for index in np.argsort(-gain, kind="stable")[:_FEATURES_SHOWN] if 0 < gain[index] < np.inf
    ]
    return ", ".join(f"{booster.features[index].name} {gain[index] / gain.sum():.0%}" for index in leading)
