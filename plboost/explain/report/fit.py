"""What a report says of a model's fit, which depends on its loss."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial

import polars as pl

from plboost.errors import PlboostError
from plboost.evaluation import tables
from plboost.evaluation.evaluate import evaluate, kind_of, suited_metrics
from plboost.evaluation.labelled import final_loss, floats
from plboost.explain.charts.classes import at_best_f1, precision_recall_chart, roc_chart, thresholds_chart
from plboost.explain.charts.style import Chart
from plboost.explain.plots import Plots
from plboost.explain.plots_of_fit import CHARTED_ROWS, class_curves, commonest
from plboost.explain.report import layout
from plboost.explain.report.privacy import FEWEST_ROWS, common_names
from plboost.explain.rows import Sample
from plboost.explain.sources import features_used
from plboost.explain.words import shortened
from plboost.io.sources import Source
from plboost.losses.outputs import Classes
from plboost.losses.regression import AbsoluteError, Huber
from plboost.record import Record
from plboost.scoring.scorer import Scorer

_BANDED_SHOWN, _MOST_BANDS = 4, 16
_FLAGGED = (0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.75)
_OUTPUTS_AT_FULL_SIZE, _SMALLEST_SAMPLE = 20, 500  # with more classes, the samples shrink in proportion


def those_possible(*charts: Callable[[], Chart]) -> list[Chart]:
    """The data is known to be sound, so a refusal means that it has too little for that chart."""
    drawn = []
    for draw in charts:
        with suppress(PlboostError):
            drawn.append(draw())
    return drawn


class SectionsOfFit:
    def __init__(self, scorer: Scorer, record: Record, source: Source) -> None:
        self._scorer, self._record, self._source = scorer, record, source
        self._booster, self._outputs = scorer.booster, scorer.booster.outputs
        self._plot, self._kind = Plots(scorer, record), kind_of(self._outputs, record)
        self._used = features_used(self._booster)
        self._metrics = evaluate(scorer, record, source, None, None)
        self._total: int = self._metrics["rows"][0]
        self._rows = self._sample(CHARTED_ROWS).labelled(scorer, record, source)
        self._common = common_names(scorer, self._rows)
        self._is_binary = self._kind == "classes" and len(tables.class_labels(self._outputs)) == 2
        #: Of two named classes the page is about the rarer, as that is the one that people look for.
        self._label = None
        if self._is_binary and isinstance(self._outputs, Classes):
            self._label = commonest(tables.confusion(scorer, record, self._rows))[-1]

    def _sample(self, rows: int) -> Sample:
        shrunk = rows * _OUTPUTS_AT_FULL_SIZE // max(len(self._outputs), _OUTPUTS_AT_FULL_SIZE)
        return Sample(max(shrunk, _SMALLEST_SAMPLE))

    def _using(self, rows: int) -> str:
        limit = self._sample(rows).max_rows or 0
        return f" From {limit:,} rows taken at random." * (self._total > limit)

    def _fit(self, more: list[Chart]) -> list[str]:
        """The metrics, the charts that suit the loss and then `more`, and any thresholds."""
        plot, rows, metrics, thresholds = self._plot, self._rows, self._metrics, ""
        bins = min(max(rows.height // (2 * FEWEST_ROWS), 2), 10)
        charts = those_possible(
            partial(plot.calibration, rows, bins=bins, label=self._label, min_rows=FEWEST_ROWS)
        )
        if self._kind == "ranking":
            charts.append(plot.ranking(rows))
        elif self._kind != "classes":
            if self._kind == "amounts" and self._used:
                charts += those_possible(partial(plot.lorenz, rows))
            # Where most rows have no claim, their residuals only mirror the predictions.
            if self._kind != "amounts" or (floats(rows.get_column(self._record.target)) > 0).mean() > 0.5:
                charts.append(plot.residuals(rows))
        elif metrics["auc"][0] is not None:  # the rows are not all of one class
            data = self._source if self._is_binary else rows
            curves, note = class_curves(self._scorer, self._record, data, self._label, None)
            if self._is_binary:
                metrics = metrics.with_columns(
                    average_precision=curves[0].average_precision, constant_average_precision=curves[0].share
                )
            if self._used:
                charts[:0] = roc_chart(curves, note), precision_recall_chart(curves, note)
                charts.append(self._confusion(curves[0]))
                thresholds = self._thresholds(curves[0], note) if self._is_binary else ""
        renamed = {"loss": "Log loss"} if self._kind == "classes" else {}
        if self._label is not None:
            renamed["average_precision"] = f"Average precision, {shortened(self._label, 20)}"
        words = "Judge this on rows that the model was not trained on." + self._using(CHARTED_ROWS)
        return [
            layout.metrics(metrics, suited_metrics(self._outputs, self._record), renamed),
            layout.section("Fit", words, layout.grid(*charts, *more)),
            thresholds,
        ]

    def _confusion(self, curve: tables.Curve) -> Chart:
        """A rare event is seldom the likelier class, so it is flagged from the threshold of best F1."""
        if (
            not self._is_binary
            or curve.points.filter(pl.col("threshold") >= 0.5, pl.col("recall") > 0.1).height
        ):
            return self._plot.confusion(self._rows)
        return self._plot.confusion(self._rows, threshold=at_best_f1(curve)["threshold"], label=self._label)

    def _thresholds(self, curve: tables.Curve, note: str) -> str:
        # A rare event may never reach most of the round thresholds, so these are taken from the rows' own order.
        scores, flagged = curve.points["threshold"], curve.points["flagged"]
        at = scores.gather(flagged.search_sorted(pl.Series(_FLAGGED))).append(
            pl.Series([at_best_f1(curve)["threshold"]])
        )
        cuts = [0.5, *at.round_sig_figs(2)]
        table = tables.thresholds(self._scorer, self._record, self._source, at=cuts, label=self._label)
        shown = layout.shares(
            table.select("threshold", "rows", "flagged", "precision", "recall", "f1", "accuracy")
        )
        words = (
            f"What comes of flagging each row whose probability of being {curve.label} reaches a threshold."
        )
        return layout.section("Thresholds", words, layout.grid(thresholds_chart(curve, note), shown))

    def _by_feature(self, leading: list[str]) -> str:
        """Only for a model that aims at a mean."""
        aims_at_median = isinstance(final_loss(self._record), Huber | AbsoluteError)
        if not (self._is_binary or self._kind in ("amounts", "numbers")) or aims_at_median:
            return ""
        bins = min(max(self._rows.height // (5 * FEWEST_ROWS), 2), _MOST_BANDS)
        draw = partial(
            self._plot.actual_vs_predicted, self._rows, bins=bins, label=self._label, min_rows=FEWEST_ROWS
        )
        banded = (name for name in leading if not self._rows.schema[name].is_nested())
        names = [name for name in banded if name not in self._common or self._common[name].count()][
            :_BANDED_SHOWN
        ]
        charts = those_possible(*(partial(draw, name) for name in names))
        words = f"A gap over a tall bar is a bias. Bands of under {FEWEST_ROWS} rows are left out."
        return layout.section(
            "Actual against predicted", words + self._using(CHARTED_ROWS), layout.grid(*charts)
        )
