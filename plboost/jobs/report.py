"""What a job tells of itself, whether it published or failed a check."""

import json
from dataclasses import dataclass
from typing import Any, NamedTuple

import polars as pl

from plboost.errors import PlboostError

_FEATURES_PRINTED, _FAILURES_WORDED = 20, 3
#: By custom, a smaller population stability index means no change.
_PSI_WORTH_PRINTING = 0.1
#: Over the number of rows, about the most that ordinary rows show.
_PSI_BY_CHANCE = 80


class Failure(NamedTuple):
    #: "broken_feed", or the limit of `Checks` that was passed.
    check: str
    column: str | None
    message: str


@dataclass(frozen=True, eq=False, kw_only=True)
class ScoreReport:
    """The outcome of `Model.score`."""

    destination: str
    rows: int
    seconds: float
    #: The model's, as written into the output's metadata.
    fingerprint: str
    source: str
    #: The Delta version or Iceberg snapshot that was read, and the condition that its rows met.
    source_version: int | None
    where: str | None
    #: The Delta version or Iceberg snapshot that was committed.
    version: int | None
    #: Whether an earlier run with this `job_id` had published the rows, so that this one did not.
    already_landed: bool
    #: The checks that failed. If there are any, nothing was published.
    failures: tuple[Failure, ...]
    #: A row for each `feature`: its `missing`, `unseen` and `out_of_range` values, their shares, and its `psi`.
    features: pl.DataFrame
    #: The same for the prediction, or for each of its fields.
    predictions: pl.DataFrame

    def to_json(self) -> str:
        tables = {
            name: getattr(self, name).rows_by_key("feature", named=True, unique=True)
            for name in ("features", "predictions")
        }
        return json.dumps(vars(self) | tables | {"failures": [each._asdict() for each in self.failures]})

    @property
    def headline(self) -> str:
        place = self.destination + ("" if self.version is None else f" (version {self.version})")
        if self.already_landed:
            return f"This job_id has already landed in {place}, so nothing was written."
        scored = f"Scored {self.rows:,} row{'s' * (self.rows != 1)}"
        if self.failures:
            return f"{scored} in {self.seconds:.2f} s, and published none."
        return f"{scored} into {place} in {self.seconds:.2f} s."

    def __repr__(self) -> str:
        return "\n".join([self.headline, *([] if self.already_landed else self._figures())])

    def _figures(self) -> list[str]:
        table, counted = pl.concat([self.features, self.predictions]), ["missing", "unseen", "out_of_range"]
        odd, psi = pl.sum_horizontal(counted), pl.col("psi")
        worst = table.filter(
            (odd > 0) | (psi >= _PSI_WORTH_PRINTING + _PSI_BY_CHANCE / max(self.rows, 1))
        ).sort(odd, psi, descending=True, nulls_last=True, maintain_order=True)
        if worst.is_empty():
            has_profile = table["psi"].count() > 0
            return [
                f"No missing values{', unseen categories or drift' if has_profile else ' or unseen categories'}."
            ]
        shown = worst.head(_FEATURES_PRINTED).select("feature", *counted, "psi").rows()
        names = [name if name.isprintable() else repr(name) for name, *_ in shown]
        width = max(map(len, ["feature", *names]))
        lines = [f"{'feature':<{width}}{'missing':>20}{'unseen':>20}{'out of range':>20}{'psi':>8}"]
        for name, (_, *counts, index) in zip(names, shown, strict=True):
            cells = ("" if count is None else f"{count:,}{count / self.rows:>7.1%}" for count in counts)
            line = f"{name:<{width}}" + "".join(f"{cell:>20}" for cell in cells)
            lines.append(line.rstrip() if index is None else f"{line}{index:>8.2f}")
        return lines + [f"and {len(worst) - len(shown):,} more"] * (len(worst) > len(shown))


class CheckError(PlboostError):
    """A job failed a check, and published nothing. Its `report` has the `failures` and every figure."""

    def __init__(self, report: ScoreReport) -> None:
        failures = report.failures
        sentences = [failure.message for failure in failures[:_FAILURES_WORDED]]
        if len(failures) > len(sentences):
            sentences.append(f"The report lists {len(failures) - len(sentences):,} more.")
        broken = [failure.column for failure in failures if failure.check == "broken_feed"][:_FAILURES_WORDED]
        fix = (
            f"Repair the feed or, if it is right, pass checks=pb.Checks(ignore={broken}) (--ignore)."
            if broken
            else "Repair the feed, or change the limit."
        )
        super().__init__(f"Nothing was published to {report.destination}. {' '.join(sentences)} {fix}")
        self.report = report

    def __reduce__(self) -> tuple[Any, ...]:
        return CheckError, (self.report,)
