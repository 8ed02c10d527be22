"""Charts of how well classes are told apart."""

from collections.abc import Sequence
from typing import Any

import altair as alt
import polars as pl

from plboost.evaluation.tables import Curve
from plboost.explain.charts import style
from plboost.explain.charts.style import Chart
from plboost.explain.words import readable

_OTHER = "(other)"
_THRESHOLD = alt.Tooltip("threshold:Q", format=".3~g")


def _curves(curves: Sequence[Curve], score: str, start: dict[str, float]) -> tuple[alt.Chart, Any]:
    """All their points, each curve from `start`, and the colour that tells them apart."""
    names = style.distinct_labels((curve.label for curve in curves), 16)
    tables = [
        pl.concat([curve.points.head(1).with_columns(**start), curve.points])
        .select("threshold", "precision", "recall", "false_positive_rate")
        .with_columns(curve=pl.lit(f"{name} ({getattr(curve, score):.3f})"))
        for curve, name in zip(curves, names, strict=True)
    ]
    colour = style.series_colour("curve") if len(curves) > 1 else alt.value(style.BLUE)
    return style.on(pl.concat(tables).with_row_index("order")), colour


def roc_chart(curves: Sequence[Curve], note: str) -> Chart:
    points, colour = _curves(curves, "auc", {"recall": 0.0, "false_positive_rate": 0.0})
    lines = points.mark_line().encode(
        x=alt.X("false_positive_rate:Q", **style.shares("False positive rate")),
        y=alt.Y("recall:Q", **style.shares("Recall (true positive rate)")),
        order="order:Q",
        color=colour,
        tooltip=_THRESHOLD,
    )
    chance = style.guide(false_positive_rate=[0, 1], recall=[0, 1])
    score = f"AUC {curves[0].auc:.3f}" if len(curves) == 1 else "AUC in brackets"
    return style.finished(alt.layer(lines, chance), "ROC curve", f"{note}. {score}. Dashed: guessing")


def precision_recall_chart(curves: Sequence[Curve], note: str) -> Chart:
    points, colour = _curves(curves, "average_precision", {"recall": 0.0})
    lines = points.mark_line(interpolate="step-before").encode(
        x=alt.X("recall:Q", **style.shares("Recall")),
        y=alt.Y("precision:Q", **style.shares("Precision")),
        order="order:Q",
        color=colour,
        tooltip=_THRESHOLD,
    )
    if len(curves) > 1:
        return style.finished(lines, "Precision and recall", f"{note}. Average precision in brackets")
    chance = style.guide(recall=[0, 1], precision=[curves[0].share] * 2)
    subtitle = f"{note}. Average precision {curves[0].average_precision:.3f}. Dashed: guessing"
    return style.finished(alt.layer(lines, chance), "Precision and recall", subtitle)


def _by_threshold(curve: Curve) -> pl.DataFrame:
    precision, recall = pl.col("precision"), pl.col("recall")
    f1 = (2 * precision * recall / (precision + recall)).fill_nan(0)
    return curve.points.select(
        "threshold", precision, recall, f1.alias("F1"), pl.col("flagged").alias("share flagged")
    )


def at_best_f1(curve: Curve) -> dict[str, float]:
    return _by_threshold(curve).top_k(1, by=["F1", "threshold"]).row(0, named=True)


def thresholds_chart(curve: Curve, note: str) -> Chart:
    measures, best = _by_threshold(curve), at_best_f1(curve)
    lines = (
        style.on(measures.unpivot(index="threshold"))
        .mark_line(point=measures.height == 1)
        .encode(
            x=alt.X("threshold:Q", axis=style.number_axis("Threshold: rows at or above it are flagged")),
            y=alt.Y("value:Q", **style.shares(None)),
            color=style.series_colour("variable"),
            tooltip=[_THRESHOLD, alt.Tooltip("value:Q", format=".1%")],
        )
    )
    chart = alt.layer(lines, style.guide(threshold=[best["threshold"]] * 2, value=[0, 1]))
    subtitle = f"{note}. F1 peaks at {best['F1']:.1%}, from a threshold of {best['threshold']:.2g}"
    return style.finished(chart, "By threshold", subtitle)


def confusion_chart(
    cells: pl.DataFrame, classes: Sequence[str], shown: Sequence[str], rule: str, is_weighted: bool
) -> Chart:
    """Of `classes`, those that are not `shown` are drawn as one. `rule` says how a class was predicted."""
    kept = [name for name in classes if name in shown]
    order = style.distinct_labels([*kept, *[_OTHER] * (len(kept) < len(classes))], 18)
    named = pl.col("actual", "predicted").replace_strict(kept, order[: len(kept)], default=order[-1])
    sums = cells.select(named, "weight").group_by("actual", "predicted").sum()
    table = (
        pl.DataFrame({"actual": order})
        .join(pl.DataFrame({"predicted": order}), how="cross", maintain_order="left_right")
        .join(sums, ["actual", "predicted"], "left", maintain_order="left")
        .fill_null(0)
        .with_columns(share=(pl.col("weight") / pl.col("weight").sum().over("actual")).fill_nan(0))
    )
    is_roomy = len(order) <= 6
    texts = [f"{share * 100:.0f}" * (share >= 0.005) for share in table["share"]]
    if is_roomy:
        amounts = (
            f"weight {readable(weight)}" if is_weighted else f"{weight:,.0f}" for weight in table["weight"]
        )
        texts = [f"{share:.1%}\n{amount}" for share, amount in zip(table["share"], amounts, strict=True)]
    upright = max(map(len, order)) * len(order) <= 56
    side: dict[str, Any] = {"sort": order, "scale": alt.Scale(paddingInner=0.04)}
    plain: dict[str, Any] = {"ticks": False, "domain": False, "labelPadding": 5}
    base = style.on(
        table.with_columns(text=pl.Series(texts)),
        width=max(style.WIDTH - 40, 15 * len(order)),
        height=max(style.HEIGHT, 14 * len(order)),
    ).encode(
        x=alt.X(
            "predicted:N", axis=style.axis("Predicted", labelAngle=0 if upright else -45, **plain), **side
        ),
        y=alt.Y("actual:N", axis=style.axis("Actual", **plain), **side),
        tooltip=["actual:N", "predicted:N", "weight:Q", alt.Tooltip("share:Q", format=".1%")],
    )
    # A square root, so that a few mistakes can be seen beside many right answers.
    shade = alt.Scale(type="sqrt", domain=[0, 1], range=["#f6f8fa", "#27507f"], interpolate="lab")
    ink = alt.when(alt.datum.share > 0.36).then(alt.value("white")).otherwise(alt.value(style.INK))
    size = 12 if is_roomy else 11 if len(order) <= 14 else 8
    chart = alt.layer(
        base.mark_rect().encode(color=alt.Color("share:Q", scale=shade, legend=None)),
        base.mark_text(fontSize=size, lineBreak="\n", dy=-6 * is_roomy).encode(text="text:N", color=ink),
    ).properties(view=alt.ViewBackground(stroke=None))
    subtitle = f"{rule}. Percentages are of each actual class{', by weight' * is_weighted}"
    return style.finished(chart, "Confusion", subtitle)
