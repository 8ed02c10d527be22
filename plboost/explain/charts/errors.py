"""Charts of predictions against what happened."""

import altair as alt
import numpy as np
import polars as pl

from plboost.explain.charts import style
from plboost.explain.charts.style import Chart, Spread
from plboost.explain.diagnostics import histogram
from plboost.explain.words import readable
from plboost.runtime.arrays import Floats

_BINS = 60


def residuals_chart(residuals: Floats, weights: Floats, target: str, delta: float | None) -> Chart:
    spread = Spread.of(residuals)
    x = spread.encoding(f"{style.label(target)}: actual − predicted")
    bins = histogram(residuals, weights, spread.edges(_BINS))
    # A square root keeps the few rows of a tail visible beside the many of the peak.
    tallest = float(bins["share"].to_numpy().max())
    ticks = [
        tick
        for tick in (0, 0.001, 0.01, 0.02, 0.05, 0.1, 0.2, 0.4, 0.6, 1)
        if tick == 0 or tick > tallest / 200
    ]
    share_axis = style.axis(
        f"Share of {'rows' if weights.min() == weights.max() else 'weight'} (square-root scale)",
        format=".1~%",
        values=ticks,
    )
    bars = (
        style.on(bins)
        .mark_rect(color=style.BLUE, stroke=style.BLUE, strokeWidth=0.6, fillOpacity=0.75)
        .encode(
            x=alt.X("low:Q", **x),
            x2="high:Q",
            y=alt.Y(
                "share:Q",
                scale=alt.Scale(type="sqrt", domain=[0, tallest * 1.2], nice=False),
                axis=share_axis,
            ),
            y2=alt.datum(0),
            tooltip=[alt.Tooltip("low:Q", format=".4~g"), alt.Tooltip("high:Q", format=".4~g"), "rows:Q"],
        )
    )
    if delta is None:
        low, high = (readable(float(f"{end:.2g}")) for end in spread[:2])  # each is one row's own
        return style.finished(bars, "Residuals", f"From about {low} to {high}")
    marks = style.on(pl.DataFrame({"delta": [-delta, delta], "name": ["−δ", "+δ"]})).encode(x="delta:Q")
    rules = marks.mark_rule(color=style.ORANGE, strokeDash=[5, 3], strokeWidth=1.5)
    names = marks.mark_text(color=style.ORANGE, align="left", dx=4, y=9, fontSize=12).encode(text="name:N")
    beyond = np.average(np.abs(residuals) > delta, weights=weights)
    subtitle = f"{beyond:.1%} lie beyond Huber's δ = {readable(delta)}, where a row's pull stops growing"
    return style.finished(alt.layer(bars, rules, names), "Residuals", subtitle)


def calibration_chart(table: pl.DataFrame, target: str, bins: int) -> Chart:
    # Rounded, or the axes of a constant model would zoom in on its last bits.
    table = style.few_series(table, "statistic").with_columns(
        pl.col("predicted", "actual").round_sig_figs(10)
    )
    values = np.concatenate([table["predicted"], table["actual"]])
    low, high = float(values.min()), float(values.max())
    kind = "log" if low > 0 and high > 30 * low else "linear"
    scale = alt.Scale(type=kind, zero=False, nice=False, padding=12)  # type: ignore[arg-type]
    name, note = style.label(target), " (log scale)" * (kind == "log")
    if kind == "log":
        ticks = [
            step * 10.0**power
            for power in range(int(np.log10(low)) - 1, int(np.log10(high)) + 1)
            for step in (1, 3)
        ]
        options = {"tickCount": 20, "values": [tick for tick in ticks if low <= tick <= high]}
    else:
        options = {}
    is_plain = bool((table["statistic"] == "mean").all())
    points = (
        style.on(table)
        .mark_line(point=alt.OverlayMarkDef(size=45))
        .encode(
            x=alt.X("predicted:Q", scale=scale, axis=style.number_axis(f"Predicted {name}{note}", **options)),
            y=alt.Y("actual:Q", scale=scale, axis=style.number_axis(f"Actual {name}{note}", **options)),
            color=alt.value(style.BLUE) if is_plain else style.series_colour("statistic"),
            tooltip=[
                "bin:Q",
                "rows:Q",
                *(alt.Tooltip(f"{field}:Q", format=".4~g") for field in ("predicted", "actual")),
            ],
        )
    )
    ends = [table["predicted"].min(), table["predicted"].max()]
    chart = alt.layer(points, style.guide(predicted=ends, actual=ends))
    groups = "decile" if bins == 10 else f"{bins} bins"
    return style.finished(
        chart, "Calibration", f"By {groups} of the prediction. On the dashed line, they agree"
    )
