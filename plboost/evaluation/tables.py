"""Tables that judge a model by the order of its predictions, or by the classes that they lead to."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from plboost.data.roles import label_text
from plboost.errors import PlboostError, suggest
from plboost.evaluation.evaluate import Kind, kind_of
from plboost.evaluation.groups import listed
from plboost.evaluation.judged import Judged
from plboost.evaluation.labelled import judged, labelled_batches
from plboost.evaluation.tallies import Curves, Steps, areas
from plboost.io.storage.locations import StorageOptions
from plboost.losses.base import require_between
from plboost.losses.links import LOGIT
from plboost.losses.outputs import Classes, Outputs
from plboost.record import Record
from plboost.runtime.arrays import Floats
from plboost.scoring.scorer import Scorer

# A curve gets a point wherever it crosses one of this many lines on either axis.
_GRID = 120
_THRESHOLDS = (0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)
_IN_WORDS: dict[Kind, str] = {
    "numbers": "numbers",
    "quantiles": "quantiles",
    "amounts": "counts or amounts",
    "classes": "classes",
    "ranking": "an order within each query",
}


class Curve(NamedTuple):
    #: `threshold`, `precision`, `recall`, `false_positive_rate` and the share `flagged`, by falling threshold.
    points: pl.DataFrame
    auc: float
    average_precision: float
    #: The class's share of the weight, which is the precision of a constant.
    share: float
    label: str


class Lorenz(NamedTuple):
    #: Running shares of the `exposure` and of the `actual` total, from the lowest predicted rate to the highest.
    points: pl.DataFrame
    gini: float


def require_kind(scorer: Scorer, record: Record, what: str, *kinds: Kind) -> None:
    if (kind := kind_of(scorer.booster.outputs, record)) not in kinds:
        wanted = ", or ".join(_IN_WORDS[each] for each in kinds)
        raise PlboostError(f"{what} needs a model of {wanted}, and this one predicts {_IN_WORDS[kind]}.")


def class_labels(outputs: Outputs) -> tuple[str, ...]:
    return outputs.classes if isinstance(outputs, Classes) else ("false", "true")


def class_code(outputs: Outputs, label: Any) -> int:
    """The class that a user's `label` names, or else the last."""
    known = class_labels(outputs)
    if label is None:
        return len(known) - 1
    if not isinstance(outputs, Classes):
        raise PlboostError("`label` chooses a class, but this model predicts no named classes. Leave it out.")
    if (name := str(label)) not in known and isinstance(label, bool | float | np.bool_ | np.floating):
        given = pl.DataFrame(
            {"label": np.array([label])}
        )  # as a target would read: True is "true", 1.0 is "1"
        name = str(given.select(label_text("label", given.dtypes[0])).item())
    if name not in known:
        raise PlboostError(f"The model has no class {label!r}. {suggest(name, known)}")
    return known.index(name)


def _judged_batches(scorer: Scorer, record: Record, data: Any, options: StorageOptions) -> Iterator[Judged]:
    for batch in labelled_batches(scorer, record, data, storage_options=options):
        yield judged(scorer, record, batch)


def _traced(batches: Iterable[Judged], *, by_misses: bool) -> tuple[pl.DataFrame, Floats]:
    """Some of the steps of one curve, with the last among them, and its exact `areas`."""
    curves, totals, points = Curves(), np.zeros(2), []
    for rows in batches:
        curves.add(rows)
        totals += (rows.weight * rows.y).sum(), (rows.weight * rows.exposure).sum()

    def noting(steps: Iterator[Steps]) -> Iterator[Steps]:
        reached = np.zeros((2, 1))
        for step in steps:
            columns = {"score": step.score, "found": step.found_so_far, "size": step.size_so_far}
            so_far = np.array([step.found_so_far, step.size_so_far - by_misses * step.found_so_far])
            cells = np.nan_to_num(
                np.ceil(so_far * _GRID / [[totals[0]], [totals[1] - by_misses * totals[0]]])
            )
            crosses, reached = np.diff(cells, prepend=reached).any(axis=0), cells[:, -1:]
            # The step before a crossing ends a straight stretch, which may be long.
            points.append(pl.DataFrame(columns).filter(crosses | np.r_[crosses[1:], True]))
            yield step

    with np.errstate(all="ignore"):
        found = areas(noting(curves.steps()), 1)[:, 0]
    return pl.concat(points), found


def curve(
    scorer: Scorer, record: Record, data: Any, *, label: Any = None, storage_options: StorageOptions = None
) -> Curve:
    """The ROC and precision-recall curves of one class against the rest."""
    require_kind(scorer, record, "A curve by threshold", "classes")
    code = class_code(outputs := scorer.booster.outputs, label)
    batches = (rows.of_class(code) for rows in _judged_batches(scorer, record, data, storage_options))
    steps, (auc, average_precision, _) = _traced(batches, by_misses=True)
    label = class_labels(outputs)[code]
    if not np.isfinite(auc):
        raise PlboostError(f"A curve by threshold needs rows that are {label!r}, and rows that are not.")
    threshold, found, size = steps.to_numpy().T
    points = pl.DataFrame(
        {
            "threshold": threshold,
            "precision": found / size,
            "recall": found / found[-1],
            "false_positive_rate": (size - found) / (size - found)[-1],
            "flagged": size / size[-1],
        }
    )
    return Curve(points, float(auc), float(average_precision), points["precision"][-1], label)


def lorenz(scorer: Scorer, record: Record, data: Any, *, storage_options: StorageOptions = None) -> Lorenz:
    require_kind(scorer, record, "A Lorenz curve", "amounts", "numbers", "quantiles")
    if len(scorer.booster.outputs) > 1:
        raise PlboostError(
            "A Lorenz curve needs one prediction for each row, and a quantile set has several."
        )
    steps, (*_, gains) = _traced(_judged_batches(scorer, record, data, storage_options), by_misses=False)
    _, found, size = steps.reverse().to_numpy().T
    if not found[0] > 0:
        raise PlboostError(f"A Lorenz curve needs a total above 0 in {record.target!r}.")
    exposure, actual = (np.r_[1 - above / above[0], 1] for above in (size, found))
    return Lorenz(pl.DataFrame({"exposure": exposure, "actual": actual}), float(2 * gains - 1))


def thresholds(
    scorer: Scorer,
    record: Record,
    data: Any,
    *,
    at: float | Iterable[float] | None = None,
    label: Any = None,
    storage_options: StorageOptions = None,
) -> pl.DataFrame:
    """What comes of flagging the rows whose probability reaches each threshold."""
    require_kind(scorer, record, "A table by threshold", "classes")
    code = class_code(scorer.booster.outputs, label)
    given = _THRESHOLDS if at is None else listed(at)
    for threshold in given:
        require_between("at", threshold, 0, 1, closed=True)
    cuts = np.unique(np.array(given, np.float64))
    sums = np.zeros((3, len(cuts) + 1))
    for batch in _judged_batches(scorer, record, data, storage_options):
        rows = batch.of_class(code)
        reached = cuts.searchsorted(rows.prediction, side="right")
        terms = None, rows.weight * rows.y, rows.weight * (1 - rows.y)
        sums += [np.bincount(reached, term, len(cuts) + 1) for term in terms]
    passed, missed, cleared = sums.cumsum(axis=1)[:, :-1]
    flagged, found, alarms = sums[:, ::-1].cumsum(axis=1)[:, -2::-1]
    total = sums[1:].sum()
    with np.errstate(invalid="ignore"):
        columns = {
            "threshold": cuts,
            "rows": flagged.astype(np.int64),
            "flagged": (found + alarms) / total,
            "precision": found / (found + alarms),
            "recall": found / (found + missed),
            "false_positive_rate": alarms / (alarms + cleared),
            "f1": 2 * found / (2 * found + alarms + missed),
            "accuracy": (found + cleared) / total,
            "true_positives": found,
            "false_positives": alarms,
            "false_negatives": missed,
            "true_negatives": cleared,
        }
    table = pl.DataFrame(columns, nan_to_null=True)
    return table.filter((flagged > 0) & (passed > 0) | (cuts == 0.5)) if at is None else table


def confusion(
    scorer: Scorer, record: Record, data: Any, *, storage_options: StorageOptions = None
) -> pl.DataFrame:
    """The `rows` and `weight` of each pair of an `actual` and a likeliest, `predicted` class that occurs."""
    require_kind(scorer, record, "A confusion table", "classes")
    labels = pl.Series(class_labels(scorer.booster.outputs))
    sums = np.zeros((2, len(labels) ** 2))
    for rows in _judged_batches(scorer, record, data, storage_options):
        predicted = rows.raw[0] > 0 if rows.outputs.link == LOGIT else rows.raw.argmax(axis=0)
        for actual, share in rows.class_shares:
            cell = actual * len(labels) + predicted
            sums += [np.bincount(cell, term, sums.shape[1]) for term in (share, share * rows.weight)]
    cell = np.flatnonzero(sums[0])
    pairs = {"actual": labels.gather(cell // len(labels)), "predicted": labels.gather(cell % len(labels))}
    return pl.DataFrame(pairs | {"rows": sums[0, cell].round().astype(np.int64), "weight": sums[1, cell]})
