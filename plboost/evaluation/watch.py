"""Which of a model's columns are compared with training, and making the profile that they are compared with."""

import math
from collections.abc import Iterator
from functools import cached_property

import numpy as np
import polars as pl

from plboost.data.bins import CategoryBins, OrderedBins
from plboost.data.ordered import Stored, store
from plboost.data.profile import (
    FEWEST_ROWS_NAMED,
    Profile,
    Summary,
    summarise_ordered,
    summary_of,
    widened,
)
from plboost.data.schema import Feature, unnamed
from plboost.evaluation.gauges import Gauge, OrderedGauge, Role, TextGauge
from plboost.losses.outputs import PREDICTION
from plboost.runtime.threads import in_parallel
from plboost.scoring.inputs import Inputs
from plboost.scoring.scorer import Scorer
from plboost.trees.booster import Booster

_NAMES_PROFILED, _MOST_VALUES_PREDICTED = 20, 1 << 21
_THREADS_PAY_FROM_ROWS = 1 << 14
#: A feature matters from this share of the model's gain, or from half an even share if that is less.
_GAIN_THAT_MATTERS = 0.01


class Watch:
    """A gauge for each feature, each part of a nested one, the offset, the exposure and each predicted value."""

    def __init__(self, booster: Booster, profile: Profile | None) -> None:
        self.booster, self.profile = booster, profile
        #: The nested column that each part is of.
        self._wholes = {
            each.feature.name: each.sources[0] for each in booster.derived if each.recipe == "part"
        }
        self._parts = Inputs(
            booster, (at for at, each in enumerate(booster.inputs) if each.name in self._wholes)
        )

    @cached_property
    def gauges(self) -> list[Gauge]:
        return list(self._gauges())

    def _gauges(self) -> Iterator[Gauge]:
        booster, profile = self.booster, self.profile or {"columns": {}, "predictions": {}}
        features = {feature.name for feature in booster.features}
        for index, feature in enumerate(booster.inputs):
            summary = profile["columns"].get(feature.name)
            if feature.name not in features and feature.name not in self._wholes:
                continue
            if feature.type == "category":
                names = [] if summary is None else summary["names"]
                yield TextGauge(feature, "feature", summary, _known_categories(booster, index), names)
            else:
                yield _gauge(feature, "feature", summary)
        roles: dict[str | None, Role] = {booster.offset: "offset", booster.exposure: "exposure"}
        for name, role in roles.items():
            if name is not None and name not in features:
                yield _gauge(Feature(name, "float"), role, profile["columns"].get(name))
        fields = getattr(booster.outputs.dtype(), "fields", None)
        for name in [f"{PREDICTION}.{each.name}" for each in fields] if fields else [PREDICTION]:
            yield _gauge(Feature(name, "float"), "prediction", profile["predictions"].get(name))

    def names_of(self, gauge: Gauge) -> list[str]:
        """Its own name, then that of the nested column or the prediction that it is a part of."""
        name = gauge.feature.name
        return [name, PREDICTION if gauge.role == "prediction" else self._wholes.get(name, name)]

    def columns(self, batch: pl.DataFrame, prediction: pl.Series) -> list[pl.Series]:
        """What each gauge measures."""
        found = self._parts.added_to(batch).to_dict()
        read = [found[gauge.feature.name] for gauge in self.gauges if gauge.role != "prediction"]
        predicted = prediction.struct.unnest() if prediction.dtype == pl.Struct else [prediction]
        return [unnamed(values) for values in (*read, *predicted)]

    @cached_property
    def mattering(self) -> list[int]:
        """The gauges of the columns that would spoil predictions if they broke."""
        booster = self.booster
        gains = dict(
            zip((each.name for each in booster.inputs), booster.split_totals()[0].tolist(), strict=True)
        )
        least = sum(gains.values()) * min(_GAIN_THAT_MATTERS, 0.5 / max(1, sum(map(bool, gains.values()))))
        for each in reversed(booster.derived):
            for source in each.sources:
                gains[source] += gains[each.feature.name]
        names = {name for name, gain in gains.items() if gain and gain >= least}
        names |= {name for name in (booster.offset, booster.exposure) if name is not None}
        names |= {booster.trend.time.name} if booster.trend else set()
        return [
            index
            for index, gauge in enumerate(self.gauges)
            if gauge.role != "prediction" and gauge.feature.name in names and gauge.summary is not None
        ]


def _gauge(feature: Feature, role: Role, summary: Summary | None) -> Gauge:
    if summary is None or "edges" not in summary:
        return Gauge(feature, role, summary)
    return OrderedGauge(feature, role, summary, OrderedBins(tuple(summary["edges"])))


def _known_categories(booster: Booster, feature: int) -> CategoryBins:
    """Every name that any training run of the model kept."""
    each_runs = [bins for each in booster.ensembles if isinstance(bins := each.bins[feature], CategoryBins)]
    if each_runs and all(bins.categories == each_runs[0].categories for bins in each_runs[1:]):
        return each_runs[0]
    known = {name: None for bins in each_runs for name in bins.categories}
    return CategoryBins(tuple(known), (1,) * len(known))


def _split_on(booster: Booster) -> set[str]:
    return {
        each.name for each, splits in zip(booster.inputs, booster.split_totals()[1], strict=True) if splits
    }


def make_profile(
    booster: Booster, sample: pl.DataFrame, rows: int, earlier: Profile | None = None
) -> Profile:
    """From a random sample of the `rows` of training, in their order. `earlier` is that of a continued model."""
    watch, split_on = Watch(booster, None), _split_on(booster)
    profile: Profile = {
        "rows": max(rows, len(sample)),
        "sampled": len(sample),
        "columns": {},
        "predictions": {},
    }
    step = math.ceil(len(sample) * len(booster.outputs) / _MOST_VALUES_PREDICTED)
    prediction = Scorer(booster).predict(sample.gather_every(step) if step > 1 else sample)
    measured = list(zip(watch.gauges, watch.columns(sample, prediction), strict=True))
    stored = {
        gauge: store(values)
        for gauge, values in measured
        if gauge.feature.type not in ("category", "nested", "empty")
    }
    ordered = dict(zip(stored, _summarise_all(list(stored.values()), len(sample)), strict=True))
    for gauge, values in measured:
        name, group = gauge.feature.name, "predictions" if gauge.role == "prediction" else "columns"
        if isinstance(gauge, TextGauge):
            summary = _summarise_text(gauge, values, _NAMES_PROFILED * (name in split_on))
        else:
            summary = ordered.get(gauge) or summary_of(gauge.count(values).tolist())
        before = (earlier or {}).get(group, {}).get(name)
        profile[group][name] = summary if before is None else widened(summary, before)
    return profile


def _summarise_all(columns: list[Stored], rows: int) -> list[Summary]:
    if rows < _THREADS_PAY_FROM_ROWS:
        return list(map(summarise_ordered, columns))
    return in_parallel(lambda at: summarise_ordered(columns[at]), len(columns))


def _summarise_text(gauge: TextGauge, values: pl.Series, most_names: int) -> Summary:
    known, present = gauge.known.categories, gauge.feature.conform(values).drop_nulls()
    counts = np.bincount(gauge.known.of(present, np.arange(len(known) + 1)), minlength=len(known) + 1)
    commonest = np.argsort(-counts[:-1], kind="stable")[:most_names]
    named = commonest[counts[commonest] >= FEWEST_ROWS_NAMED]
    unseen = int(counts[-1]) if known else 0
    cells = [len(values) - len(present), unseen, len(present) - unseen - int(counts[named].sum())]
    return summary_of([*cells, *counts[named].tolist()], names=[known[index] for index in named])


def without_predictions(profile: Profile | None, booster: Booster) -> Profile | None:
    """For a model that was cut short or calibrated: what it predicted for its training rows is not known."""
    if profile is None:
        return None
    columns, split_on = dict(profile["columns"]), _split_on(booster)
    for name, summary in columns.items():
        if "names" in summary and name not in split_on:
            missing, *present = summary["counts"]
            columns[name] = summary | {"names": [], "counts": [missing, 0, sum(present)]}
    return profile | {"columns": columns, "predictions": {}}
