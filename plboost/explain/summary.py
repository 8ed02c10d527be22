"""A model in a few readable lines."""

from collections import Counter
from typing import Any

import numpy as np

from plboost.record import Record
from plboost.trees.booster import Booster

_FEATURES_SHOWN = 8


def summary_rows(booster: Booster, record: Record) -> list[tuple[str, str]]:
    """Labels and their values."""
    parameters = {key: value for key, value in record.loss.items() if key != "name"}
    types = Counter(feature.type for feature in booster.features)
    sizes = np.concatenate([[], *(ensemble.sizes for ensemble in booster.ensembles)])
    rows = {
        "target": record.target,
        "loss": record.loss["name"] + (f" ({_listed(parameters)})" if parameters else ""),
        "weight": record.weight,
        "offset": booster.offset,
        "trained on": f"{record.rows:,} rows",
        "features": f"{len(booster.features)} ({', '.join(f'{count} {kind}' for kind, count in types.items())})",
        "most gain": _leading_features(booster),
        "trees": f"{len(sizes):,}"
        + (f", with {(sizes.mean() + 1) / 2:.1f} leaves on average" if len(sizes) else ""),
        "last round": _listed(record.history.drop("output", "round").row(-1, named=True))
        if len(record.history)
        else None,
        "options": _listed(record.options),
    }
    return [(label, value) for label, value in rows.items() if value]


def summary_text(booster: Booster, record: Record) -> str:
    return "\n".join(
        ["plboost model", *(f"  {label:<11} {value}" for label, value in summary_rows(booster, record))]
    )


def _listed(values: dict[str, Any]) -> str:
    shown = {name: value for name, value in values.items() if value is not None and value != {}}
    return ", ".join(
        f"{name}={value:.6g}" if isinstance(value, float) else f"{name}={value}"
        for name, value in shown.items()
    )


def _leading_features(booster: Booster) -> str:
    gain = booster.split_totals()[0]
    leading = [
        index for index in np.argsort(-gain, kind="stable")[:_FEATURES_SHOWN] if 0 < gain[index] < np.inf
    ]
    return ", ".join(f"{booster.features[index].name} {gain[index] / gain.sum():.0%}" for index in leading)
