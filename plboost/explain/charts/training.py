"""Charts of what training recorded."""

from typing import Any

import altair as alt
import polars as pl
import polars.selectors as cs

from plboost.evaluation.evaluate import Kind
from plboost.explain.charts import style
from plboost.explain.charts.style import Chart
from plboost.losses.catalogue import rebuild_loss
from plboost.record import HISTORY_SCHEMA, Record
from plboost.trees.booster import Booster

_POINTS = 3000


def history_chart(booster: Booster, record: Record) -> Chart:
    if record.history.is_empty():
        note = style.on(
            pl.DataFrame(
                {
                    "note": [
                        "It was trained elsewhere"
                        if booster.n_trees
                        else "The model is a constant, with no trees"
                    ]
                }
            )
        )
        return style.finished(note.mark_text(color=style.GREY).encode(text="note:N"), "Training history")
    loss = rebuild_loss(record.loss)
    # Adaptive Huber is validated by absolute error, which has other units and so needs a panel of its own.
    apart = loss is not None and loss.for_validation() is not loss
    panels = {"loss": "Mean loss", "validation_loss": "Validation absolute error" if apart else "Mean loss"}
    names = {"loss": "training", "validation_loss": "validation"}
    if apart:
        panels, names = panels | {"delta": "Huber's delta"}, names | {"delta": "training"}
    for name in record.history.columns[len(HISTORY_SCHEMA) :]:  # a metric
        panels[name], names[name] = style.label(name.replace("validation_", "Validation ", 1)), "validation"
    history = style.few_series(record.history, "output")
    last, stride = pl.col("round").max().over("output"), 1 + history.height * len(panels) // _POINTS
    thinned = history.filter(((pl.col("round") - 1) % stride == 0) | (pl.col("round") == last))
    table = (
        thinned.unpivot(cs.by_name(panels), index=["output", "round"])
        .drop_nulls()
        .select(
            "round",
            "value",
            panel=pl.col("variable").replace(panels),
            rows=pl.col("variable").replace(names),
            output=pl.lit(booster.outputs.labels).gather(pl.col("output")),
        )
    )
    series: dict[str, Any] = {"color": style.series_colour("rows")}
    if table["output"].n_unique() > 1:
        dash = alt.StrokeDash("rows:N", legend=alt.Legend(title=None, orient="bottom"))
        series = {"color": style.series_colour("output", booster.outputs.label), "strokeDash": dash}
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
    lines = chart.properties(height=style.HEIGHT // count - 10)
    rows = lines.facet(
        row=alt.Row("panel:N", sort=list(dict.fromkeys(panels.values())), header=header), spacing=8
    )
    return style.finished(rows.resolve_scale(y="independent"), "Training history")


def importance_chart(table: pl.DataFrame, top: int, kind: Kind) -> Chart:
    by_permutation = "permutation" in table.columns
    value, title = (
        ("permutation", f"{'Fall in NDCG' if kind == 'ranking' else 'Rise in mean loss'} when shuffled")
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
            x=alt.X(
                f"{value}:Q", axis=axis, scale=alt.Scale(nice=not by_permutation, padding=6 * by_permutation)
            ),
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
