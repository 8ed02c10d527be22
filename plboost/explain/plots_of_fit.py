"""The half of `Model.plot` that compares predictions with what happened."""

from typing import Any

import polars as pl

from plboost.errors import PlboostError, require_whole
from plboost.evaluation import bands, tables
from plboost.evaluation.evaluate import kind_of
from plboost.evaluation.labelled import judged
from plboost.explain.charts import amounts, classes
from plboost.explain.charts.errors import calibration_chart, residuals_chart
from plboost.explain.charts.ranking import positions_chart
from plboost.explain.charts.style import Chart
from plboost.explain.charts.style import label as text
from plboost.explain.diagnostics import calibration_table, huber_delta, relevance_by_position
from plboost.explain.measures import Measures
from plboost.explain.outputs import Field
from plboost.explain.rows import Sample
from plboost.io.storage.locations import StorageOptions
from plboost.losses.base import require_between
from plboost.record import Record
from plboost.scoring.scorer import Scorer

CHARTED_ROWS = 500_000
_MOST_BANDS = 100
CLASSES_DRAWN = 8


class PlotsOfFit:
    def __init__(self, scorer: Scorer, record: Record) -> None:
        self._scorer, self._booster, self._record = scorer, scorer.booster, record
        self._outputs, self._measures = scorer.booster.outputs, Measures(scorer.booster, record)

    def residuals(
        self,
        data: Any,
        *,
        quantile: float | None = None,
        max_rows: int | None = CHARTED_ROWS,
        seed: int = 0,
        storage_options: StorageOptions = None,
    ) -> Chart:
        """A histogram of the target less the prediction, with Huber's delta marked."""
        field = Field.asked(self._outputs, quantile) or Field.usual(self._outputs)
        if kind_of(self._outputs, self._record) == "ranking":
            raise PlboostError("A ranking has no residuals. Use `plot.ranking`.")
        if self._outputs.link.name == "softmax":
            raise PlboostError("Classes have no residuals. Use `plot.confusion` or `plot.calibration`.")
        rows = Sample(max_rows, seed, storage_options).labelled(self._scorer, self._record, data)
        known = judged(self._scorer, self._record, rows).each_quantile()[field.output]
        return residuals_chart(
            known.residual, known.weight, field.of(self._record.target), huber_delta(self._record)
        )

    def calibration(
        self,
        data: Any,
        *,
        bins: int = 10,
        label: Any = None,
        min_rows: int = 1,
        max_rows: int | None = CHARTED_ROWS,
        seed: int = 0,
        storage_options: StorageOptions = None,
    ) -> Chart:
        """Actual against predicted, by decile of the prediction. Of many classes, each row's likeliest."""
        tables.require_kind(
            self._scorer, self._record, "Calibration", "numbers", "quantiles", "amounts", "classes"
        )
        bins, measure = require_whole("bins", bins, 2, 100), self._measures.rate(label)
        if label is None and self._outputs.link.name == "softmax":
            measure = "accuracy of the likeliest class"
        rows = Sample(max_rows, seed, storage_options).labelled(self._scorer, self._record, data)
        table = calibration_table(self._scorer, self._record, rows, bins, label)
        return calibration_chart(_large_enough(table, min_rows), measure, bins)

    def roc(self, data: Any, *, label: Any = None, storage_options: StorageOptions = None) -> Chart:
        """Recall against the false positive rate, for one class or each of the commonest against the rest."""
        return classes.roc_chart(*class_curves(self._scorer, self._record, data, label, storage_options))

    def precision_recall(
        self, data: Any, *, label: Any = None, storage_options: StorageOptions = None
    ) -> Chart:
        """Precision against recall, for one class or each of the commonest against the rest."""
        return classes.precision_recall_chart(
            *class_curves(self._scorer, self._record, data, label, storage_options)
        )

    def thresholds(self, data: Any, *, label: Any = None, storage_options: StorageOptions = None) -> Chart:
        """Precision, recall, F1 and the share of rows flagged, by the probability from which rows are flagged."""
        curve = tables.curve(self._scorer, self._record, data, label=label, storage_options=storage_options)
        return classes.thresholds_chart(curve, _event(self._record, curve))

    def confusion(
        self,
        data: Any,
        *,
        top: int = 30,
        threshold: float | None = None,
        label: Any = None,
        storage_options: StorageOptions = None,
    ) -> Chart:
        """Each actual class by the likeliest one. Classes beyond the `top` commonest are drawn as one.

        Given a `threshold` or a `label`, it is of that class against the rest, predicted from that probability on.
        """
        top, labels = require_whole("top", top, 1, 60), tables.class_labels(self._outputs)
        is_weighted, options = self._record.weight is not None, {"storage_options": storage_options}
        if threshold is None and label is None:
            cells = tables.confusion(self._scorer, self._record, data, **options)
            shown = labels if len(labels) <= top else commonest(cells)[:top]
            return classes.confusion_chart(cells, labels, shown, "The likeliest class", is_weighted)
        require_between("threshold", at := 0.5 if threshold is None else threshold, 0, 1, closed=True)
        sums = tables.thresholds(self._scorer, self._record, data, at=at, label=label, **options)
        code = tables.class_code(self._outputs, label)
        pair = [labels[1 - code] if len(labels) == 2 else f"not {labels[code]}", labels[code]]
        weights = sums.select("true_negatives", "false_positives", "false_negatives", "true_positives").row(0)
        cells = pl.DataFrame(
            {"actual": [pair[0]] * 2 + [pair[1]] * 2, "predicted": pair * 2, "weight": weights}
        )
        return classes.confusion_chart(
            cells, pair, pair, f"Flagged from a probability of {at:.3g}", is_weighted
        )

    def lorenz(self, data: Any, *, storage_options: StorageOptions = None) -> Chart:
        """The share of the actual total that falls on the rows of lowest predicted rate, with the Gini index."""
        lorenz = tables.lorenz(self._scorer, self._record, data, storage_options=storage_options)
        return amounts.lorenz_chart(lorenz, self._record.target, self._measures.size)

    def actual_vs_predicted(
        self,
        data: Any,
        by: str,
        *,
        bins: int = 20,
        label: Any = None,
        min_rows: int = 1,
        storage_options: StorageOptions = None,
    ) -> Chart:
        """Both means in at most `bins` bands of the column `by`, feature or not, over bars of exposure."""
        bins = require_whole("bins", bins, 1, _MOST_BANDS)
        table = bands.actual_vs_predicted(
            self._scorer, self._record, data, by, bins=bins, label=label, storage_options=storage_options
        )
        measures = self._measures.rate(label), self._measures.size
        return amounts.actual_vs_predicted_chart(_large_enough(table, min_rows), by, *measures)

    def double_lift(
        self,
        data: Any,
        other: str,
        *,
        bins: int = 10,
        label: Any = None,
        min_rows: int = 1,
        storage_options: StorageOptions = None,
    ) -> Chart:
        """Actual, predicted and the predictions in the column `other`, in bands of how far those two disagree."""
        bins = require_whole("bins", bins, 1, _MOST_BANDS)
        table = bands.double_lift(
            self._scorer, self._record, data, other, bins=bins, label=label, storage_options=storage_options
        )
        measures = self._measures.rate(label), self._measures.size
        is_ratio = self._outputs.link.name != "identity"
        return amounts.double_lift_chart(_large_enough(table, min_rows), other, *measures, is_ratio=is_ratio)

    def ranking(
        self,
        data: Any,
        *,
        max_rows: int | None = CHARTED_ROWS,
        seed: int = 0,
        storage_options: StorageOptions = None,
    ) -> Chart:
        """The mean relevance at each of a query's first positions, beside the best order's and a random one's."""
        tables.require_kind(self._scorer, self._record, "Relevance by position", "ranking")
        rows = Sample(max_rows, seed, storage_options).labelled(self._scorer, self._record, data)
        return positions_chart(
            relevance_by_position(judged(self._scorer, self._record, rows)), self._record.target
        )


def class_curves(
    scorer: Scorer, record: Record, data: Any, label: Any, options: StorageOptions
) -> tuple[list[tables.Curve], str]:
    """Of the class asked for, the second of two, or the commonest of more; and that in words."""
    labels = tables.class_labels(scorer.booster.outputs)
    if label is not None or len(labels) <= 2:
        curve = tables.curve(scorer, record, data, label=label, storage_options=options)
        return [curve], _event(record, curve)
    drawn = commonest(tables.confusion(scorer, record, data, storage_options=options))[:CLASSES_DRAWN]
    curves = [
        tables.curve(scorer, record, data, label=name, storage_options=options)
        for name in labels
        if name in drawn
    ]
    which = "Each class" if len(drawn) == len(labels) else f"The {len(drawn)} commonest, each"
    return curves, f"{which} against the rest"


def _event(record: Record, curve: tables.Curve) -> str:
    return f"{text(record.target, 16)} = {text(curve.label, 16)}"


def commonest(cells: pl.DataFrame) -> list[str]:
    """The actual classes of a confusion table."""
    totals = cells.group_by("actual", maintain_order=True).agg(pl.col("weight").sum())
    return totals.sort("weight", descending=True, maintain_order=True)["actual"].to_list()


def _large_enough(table: pl.DataFrame, min_rows: int) -> pl.DataFrame:
    kept = table.filter(
        pl.col("rows") >= require_whole("min_rows", min_rows, 1, 2**40), pl.col("actual").is_finite()
    )
    if kept.is_empty():
        raise PlboostError(
            f"No band has {min_rows:,} or more rows with some exposure. Give fewer `bins` or more data."
        )
    return kept
