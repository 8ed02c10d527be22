"""Charts of totals: how a model ranks risk, and how it fares in each band of rows."""

from collections.abc import Mapping

import altair as alt
import polars as pl

from plboost.evaluation.tables import Lorenz
from plboost.explain.charts import style
from plboost.explain.charts.style import Chart

_BARS = "#dfe3e8"


def lorenz_chart(lorenz: Lorenz, target: str, size: str) -> Chart:
    """`size` is what the rows are measured by, such as their exposure."""
    line = (
        style.on(lorenz.points)
        .mark_line(color=style.BLUE)
        .encode(
            x=alt.X("exposure:Q", **style.shares(f"Share of {style.label(size)}, lowest predictions first")),
            y=alt.Y("actual:Q", **style.shares(f"Share of actual {style.label(target)}")),
            tooltip=[alt.Tooltip(f"{field}:Q", format=".1%") for field in ("exposure", "actual")],
        )
    )
    chart = alt.layer(line, style.guide(exposure=[0, 1], actual=[0, 1]))
    subtitle = f"Gini {lorenz.gini:.3f}. The further below the dashed line, the better the order"
    return style.finished(chart, "Lorenz curve", subtitle)


def actual_vs_predicted_chart(table: pl.DataFrame, by: str, measure: str, size: str) -> Chart:
    """`table` is from `evaluation.bands.actual_vs_predicted`."""
    dtype, ranges = table.schema["low"], table.drop_nulls("low")
    is_ordered = dtype.is_numeric() or dtype.is_temporal()
    names = _limits(ranges) if is_ordered else []
    table = table.with_columns(
        band=pl.Series([*names, *table["band"][len(names) :]]),
        joined=pl.col("low").is_not_null() & is_ordered,
    )
    lines = {"actual": "actual", "predicted": "predicted"}
    chart = _bands_chart(table, lines, across=by, measure=measure, size=size)
    return style.finished(chart, f"Actual and predicted by {style.label(by, 40)}")


def double_lift_chart(table: pl.DataFrame, other: str, measure: str, size: str, *, is_ratio: bool) -> Chart:
    """`table` is from `evaluation.bands.double_lift`."""
    table = table.with_columns(band=pl.Series(_limits(table)), joined=True)
    lines = {"actual": "actual", "predicted": "this model", "other": other}
    across = f"This model {'over' if is_ratio else 'less'} {other}"
    chart = _bands_chart(table, lines, across=across, measure=measure, size=size)
    return style.finished(chart, "Double lift", "The better prediction keeps nearer to the actual")


def _limits(ranges: pl.DataFrame) -> list[str]:
    """Each band by its rounded upper end, and the last by the one before it: the highest value is one row's."""
    high = ranges["high"]
    if high.dtype.is_numeric():
        for digits in range(3 if high.dtype.is_float() else 4, 17):
            texts = [f"{value:,.15g}" for value in high.cast(pl.Float64).round_sig_figs(digits)]
            if len(set(texts)) == len(texts):
                break
        if all(len(text) < 6 for text in texts):  # years, most likely
            texts = [text.replace(",", "") for text in texts]
    else:
        days = high.dt.date() if high.dtype == pl.Datetime else high
        texts = style.value_labels(days if days.is_unique().all() else high).to_list()
    limits = [*(f"≤ {text}" for text in texts[:-1]), *([f"> {text}" for text in texts[-2:-1]] or ["all"])]
    return [
        text if is_one else limit
        for text, limit, is_one in zip(texts, limits, ranges["low"] == high, strict=False)
    ]


def _bands_chart(
    table: pl.DataFrame, lines: Mapping[str, str], *, across: str, measure: str, size: str
) -> alt.LayerChart:
    """`lines` names columns of `table`, which also has each `band`, its `exposure` and whether it is `joined`."""
    bands = style.distinct_labels(table["band"], 24)
    table = table.with_columns(band=pl.Series(bands))
    names = dict(zip(lines, style.distinct_labels(lines.values()), strict=True))
    values = table.unpivot(list(lines), index=["band", "joined"]).with_columns(
        pl.col("variable").replace(names)
    )
    upright = max(map(len, bands)) * len(bands) <= 56
    labels = style.axis(style.label(across), labelAngle=0 if upright else -45, labelOverlap=False)
    x = alt.X("band:N", scale=alt.Scale(domain=bands), axis=labels)

    def on(part: pl.DataFrame) -> alt.Chart:
        return style.on(part, width=max(style.WIDTH - 40, 14 * len(bands))).encode(x=x)

    # The bars keep to the lower half, under most of the lines.
    tallest = float(table["exposure"].to_numpy().max())
    right = style.number_axis(f"Bars: {style.label(size)}", orient="right", grid=False, titleColor=style.GREY)
    bars = (
        on(table.select("band", "rows", "exposure"))
        .mark_bar(color=_BARS)
        .encode(
            y=alt.Y("exposure:Q", scale=alt.Scale(domain=[0, 2.2 * tallest], nice=False), axis=right),
            tooltip=["band:N", "rows:Q", alt.Tooltip("exposure:Q", format=",.6~g")],
        )
    )
    left = style.number_axis(style.label(measure, 50), orient="left", grid=False)
    y = alt.Y("value:Q", scale=alt.Scale(zero=False, padding=10), axis=left)
    colour = style.series_colour("variable", colours=[style.INK, style.BLUE, style.ORANGE])
    tooltip = ["band:N", alt.Tooltip("value:Q", format=".4~g")]
    layers = [on(values).mark_circle(size=38, opacity=1).encode(y=y, color=colour, tooltip=tooltip)]
    if values["joined"].any():
        layers.append(on(values.filter("joined")).mark_line(strokeWidth=1.5).encode(y=y, color=colour))
    return alt.layer(bars, alt.layer(*layers)).resolve_scale(y="independent")  # type: ignore[no-any-return]
