"""Charts of what training recorded."""

from typing import Any

import altair as alt
import polars as pl

from plboost.explain.charts import style
from plboost.explain.charts.style import Chart
from plboost.losses.catalogue import rebuild_loss
from plboost.record import MEASURES, Record
from plboost.trees.booster import Booster

_POINTS = 1500


def history_chart(booster: Booster, record: Record) -> Chart:
    if record.history.is_empty():
        note = style.on(pl.DataFrame({"note": ["The model is a constant, with no trees"]}))
        return style.finished(note.mark_text(color=style.GREY).encode(text="note:N"), "Training history")
    loss = rebuild_loss(record.loss)
    # Adaptive Huber is validated by absolute error, which has other units and so needs a panel of its own.
    apart = loss is not None and loss.for_validation() is not loss
    panels = {"loss": "Mean loss", "validation_loss": "Validation absolute error" if apart else "Mean loss"}
    names = {"loss": "training", "validation_loss": "validation"}
    if apart:
        panels, names = panels | {"delta": "Huber's delta"}, names | {"delta": "delta"}
    last, stride = pl.col("round").max().over("output"), 1 + record.history.height // _POINTS
    thinned = record.history.filter(((pl.col("round") - 1) % stride == 0) | (pl.col("round") == last))
    table = (
        thinned.unpivot([name for name in MEASURES if name in panels], index=["output", "round"])
        .drop_nulls()
        .select(
            "round",
            "value",
            panel=pl.col("variable").replace(panels),
            rows=pl.col("variable").replace(names),
            quantile=pl.lit(booster.outputs.labels).gather(pl.col("output")),
        )
    )
    series: dict[str, Any] = {"color": style.series_colour("rows")}
    if record.history["output"].n_unique() > 1:
        dash = alt.StrokeDash("rows:N", legend=alt.Legend(title=None, orient="bottom"))
        series = {"color": style.series_colour("quantile", "quantile"), "strokeDash": dash}
    count = table["panel"].n_unique()
    chart = (
        style.on(table)
        .mark_line(point=booster.n_trees == 1)
        .encode(
            x=alt.X("round:Q", axis=style.number_axis("Trees", tickMinStep=1), scale=alt.Scale(nice=False)),
            y=alt.Y(
                "value:Q",
                axis=style.number_axis("Mean loss" if count < 2 else None),
                scale=alt.Scale(zero=False),
            ),
            tooltip=["round:Q", "rows:N", alt.Tooltip("value:Q", format=".5~g")],
            **series,
        )
    )
    if count < 2:
        return style.finished(chart, "Training history")
    header = alt.Header(title=None, labelFontSize=12, labelOrient="top", labelAnchor="start", labelPadding=2)
    lines = chart.encode(color=alt.value(style.BLUE)).properties(height=style.HEIGHT // count - 10)
    rows = lines.facet(row=alt.Row("panel:N", sort=list(panels.values()), header=header), spacing=8)
    return style.finished(rows.resolve_scale(y="independent"), "Training history")


def importance_chart(table: pl.DataFrame, top: int) -> Chart:
    by_permutation = "permutation" in table.columns
    value, title = (
        ("permutation", "Rise in mean loss when shuffled")
        if by_permutation
        else ("gain_share", "Share of gain")
    )
    shown = table.head(top).with_columns(feature=pl.Series(style.distinct_labels(table["feature"].head(top))))
    axis = style.number_axis(title) if by_permutation else style.axis(title, format="~%", tickCount=6)
    base = style.on(shown, height=alt.Step(20), width=style.WIDTH - 60).encode(
        y=alt.Y("feature:N", sort=None, axis=style.axis(None, ticks=False, labelPadding=6))
    )
    layers = [
        base.mark_bar(color=style.BLUE, height={"band": 0.75}).encode(
            x=alt.X(f"{value}:Q", axis=axis),
            tooltip=["feature:N", alt.Tooltip(f"{value}:Q", format=".4~g"), "splits:Q"],
        )
    ]
    if by_permutation and not shown["permutation_std"].has_nulls():
        ends = base.transform_calculate(
            low="datum.permutation - datum.permutation_std", high="datum.permutation + datum.permutation_std"
        )
        layers.append(ends.mark_rule(color=style.INK).encode(x="low:Q", x2="high:Q"))
    subtitle = f"The first {top} of {table.height} features" if table.height > top else ""
    return style.finished(
        alt.layer(*layers), f"Importance by {'permutation' if by_permutation else 'gain'}", subtitle
    )
