"""What a scoring job counts on its way, so that a broken upstream feed shows."""

import json
import threading
from collections import Counter
from dataclasses import dataclass

import numpy as np
import polars as pl

from plboost.data.bins import MISSING_BIN, CategoryBins
from plboost.data.schema import count_missing, unnamed
from plboost.trees.booster import Booster

_FEATURES_PRINTED = 20


@dataclass(frozen=True, eq=False)
class ScoreReport:
    """The outcome of `Model.score`."""

    destination: str
    rows: int
    seconds: float
    #: The model's, as written into the output's metadata.
    fingerprint: str
    #: A row for each `feature`: how many values were `missing`, and how many were `unseen` categories.
    features: pl.DataFrame

    def to_json(self) -> str:
        counts = self.features.rows_by_key("feature", named=True, unique=True)
        return json.dumps({**vars(self), "features": counts})

    def __repr__(self) -> str:
        rows = f"{self.rows:,} row{'s' * (self.rows != 1)}"
        lines = [f"Scored {rows} into {self.destination} in {self.seconds:.2f} s."]
        affected = pl.col("missing") + pl.col("unseen")
        worst = self.features.filter(affected > 0).sort(affected, descending=True, maintain_order=True)
        if worst.is_empty():
            return f"{lines[0]}\nNo missing values or unseen categories."
        shown = worst.head(_FEATURES_PRINTED).rows()
        width = max(len("feature"), *(len(name) for name, _, _ in shown))
        lines.append(f"{'feature':<{width}}{'missing':>22}{'unseen':>22}")
        for name, *counts in shown:
            lines.append(
                f"{name:<{width}}" + "".join(f"{count:>14,}{count / self.rows:>8.1%}" for count in counts)
            )
        if len(worst) > len(shown):
            lines.append(f"and {len(worst) - len(shown):,} more features")
        return "\n".join(lines)


@dataclass
class Counts:
    rows: int
    missing: Counter[str]
    unseen: Counter[str]

    def __add__(self, other: "Counts") -> "Counts":
        return Counts(self.rows + other.rows, self.missing + other.missing, self.unseen + other.unseen)


class Tally:
    """Counts the batches that any number of threads show it."""

    def __init__(self, booster: Booster) -> None:
        self.counts = Counts(0, Counter(), Counter())
        self._features = booster.features
        self._known = {
            feature.name: _known_categories(booster, index)
            for index, feature in enumerate(booster.features)
            if feature.type == "category"
        }
        self._lock = threading.Lock()

    def add(self, batch: pl.DataFrame) -> None:
        found = Counts(len(batch), Counter(), Counter())
        for feature in self._features:
            values = unnamed(batch.get_column(feature.name))
            found.missing[feature.name] = missing = count_missing(values)
            if feature.name in self._known and missing < len(values):
                bins = self._known[feature.name].of(feature.conform(values))
                found.unseen[feature.name] = int(np.count_nonzero(bins == MISSING_BIN)) - missing
        with self._lock:
            self.counts += found

    def table(self) -> pl.DataFrame:
        rows = [
            (each.name, self.counts.missing[each.name], self.counts.unseen[each.name])
            for each in self._features
        ]
        return pl.DataFrame(
            rows, {"feature": pl.String, "missing": pl.Int64, "unseen": pl.Int64}, orient="row"
        )


def _known_categories(booster: Booster, feature: int) -> CategoryBins:
    """One bin for every category that any training run of the model kept."""
    all_bins = (ensemble.bins[feature] for ensemble in booster.ensembles)
    known = {name: None for bins in all_bins if isinstance(bins, CategoryBins) for name in bins.categories}
    return CategoryBins(tuple(known), (1,) * len(known))
