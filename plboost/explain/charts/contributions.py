"""Charts of contributions: a waterfall for one row, and a beeswarm for many."""

from typing import Any

import altair as alt
import numpy as np
import polars as pl

from plboost.data.schema import Feature, unnamed
from plboost.explain.charts import style
from plboost.explain.charts.style import Chart
from plboost.explain.measures import Measures
from plboost.explain.outputs import Field
from plboost.explain.words import readable
from plboost.runtime.arrays import Floats

_SCALES = {
    "identity": "{}",
    "log": "logarithm of {}",
    "logit": "log odds of {}",
    "softmax": "raw score of {}",
}
_SWARM_BINS, _SWARM_ROW, _DOTS_IN_A_ROW = 110, 30, 400  # bins across, pixels, dots


def _raw_title(field: Field, target: str) -> str:
    return _SCALES[field.outputs.link.name].format(style.label(field.of(target)))


def waterfall_chart(
    row: pl.DataFrame,
    contributions: pl.DataFrame,
    prediction: float,
    field: Field,
    measures: Measures,
    top: int,
) -> Chart:
    """From the baseline to the raw prediction, by the largest steps first. Both frames have one row."""
    *steps, baseline = contributions.row(0)
    target, included = (
        measures.record.target,
        [*filter(None, [measures.booster.exposure, measures.booster.offset])],
    )
    start = "Baseline" + f", with {' and '.join(included)}" * bool(included)
    order = [index for index in np.argsort(-np.abs(steps), stable=True) if steps[index]]
    shown = order if len(order) <= top + 1 else order[:top]
    names, sizes = [], [steps[index] for index in shown]
    for name in (contributions.columns[index] for index in shown):
        value = style.value_labels(unnamed(row.get_column(name)))[0]
        names.append(
            style.label(name, 24) + f" = {style.label(value, 20)}" * (not row.schema[name].is_nested())
        )
    if rest := order[len(shown) :]:
        names, sizes = (
            [*names, f"{len(rest):,} other features"],
            [*sizes, sum(steps[index] for index in rest)],
        )

    link, ends = field.outputs.link.name, baseline + np.cumsum([0, *sizes])
    span = float(np.ptp(ends)) or abs(baseline) or 1.0
    domain, title = np.array([ends.min() - span * 0.04, ends.max() + span * 0.3]), _raw_title(field, target)
    texts, last = [style.signed(float(f"{size:.3g}")) for size in sizes], readable(prediction)
    if is_factor := link == "log":
        ends, domain, title = np.exp(ends), np.exp(domain), f"{style.label(target)} (log scale)"
        texts = [f"×{np.exp(size):.3f}" for size in sizes]
    elif link != "identity":
        last = f"{readable(float(ends[-1]))}, or {prediction * 100:.3g}%"
    table = pl.DataFrame(
        {
            "step": style.distinct_labels([start, *names, "Prediction"], 50),
            "start": [ends[0], *ends[:-1], ends[-1]],
            "end": [*ends, ends[-1]],
            "text": [readable(float(ends[0])), *texts, last],
            "colour": [style.INK, *(style.ORANGE if size > 0 else style.BLUE for size in sizes), style.INK],
        }
    ).with_columns(right=pl.max_horizontal("start", "end"), below=pl.col("step").shift(-1))
    scale = alt.Scale(type="log" if is_factor else "linear", domain=domain.tolist(), nice=False, zero=False)
    x = alt.X("end:Q", scale=scale, axis=style.number_axis(title, labelOverlap="greedy", labelSeparation=8))
    labels = style.axis(None, ticks=False, labelPadding=6, labelLimit=320)
    y = alt.Y("step:N", scale=alt.Scale(domain=table["step"].to_list()), axis=labels)

    def of(part: pl.DataFrame) -> alt.Chart:
        return style.on(part, height=alt.Step(24), width=style.WIDTH - 40).encode(x=x, y=y)

    colour = alt.Color("colour:N", scale=None)
    chart = alt.layer(
        of(table[:-1]).mark_rule(color="#aab1ba").encode(y2="below:N"),
        of(table[1:-1]).mark_bar(height={"band": 0.7}).encode(x2="start:Q", color=colour, tooltip="text:N"),
        of(table[[0, -1]]).mark_circle(size=70, opacity=1, color=style.INK),
        of(table).mark_text(align="left", dx=8, fontSize=11).encode(x="right:Q", text="text:N", color=colour),
    )
    subtitle = f"Each feature {'multiplies' if is_factor else 'adds to'} the baseline, the largest first"
    return style.finished(chart, "Why this prediction", subtitle)


def beeswarm_chart(
    rows: pl.DataFrame,
    contributions: pl.DataFrame,
    features: tuple[Feature, ...],
    field: Field,
    target: str,
    top: int,
) -> Chart:
    """Dots stand for evenly spaced ranks of a feature's contributions, so the chart holds no row and no value."""
    values = contributions.to_numpy()[:, :-1].T
    order = np.argsort(-np.abs(values).mean(axis=1), stable=True)[:top]
    order = order[: max(1, int(values[order].any(axis=1).sum()))]
    edges = np.linspace(values[order].min(), values[order].max(), _SWARM_BINS + 1)
    dots = min(rows.height, _DOTS_IN_A_ROW, style.MAX_MARKS // len(order))
    names, swarms = style.distinct_labels(features[index].name for index in order), []
    for place, index in enumerate(order):
        chosen = np.argsort(values[index], stable=True)[
            np.linspace(0, rows.height - 1, dots).round().astype(int)
        ]
        swarm = {
            "feature": names[place],
            "contribution": values[index, chosen],
            "y": ((place + 0.5 + _heaped(values[index, chosen], edges)) * _SWARM_ROW).round(1),
            "level": _levels(features[index], rows.get_column(features[index].name)).gather(chosen),
        }
        swarms.append(pl.DataFrame(swarm))
    table = pl.concat(swarms).with_columns(pl.col("contribution").round_sig_figs(4))

    size: dict[str, Any] = {"height": _SWARM_ROW * len(order), "width": style.WIDTH - 40}
    legend = alt.Legend(
        title=["Feature's", "value"],
        titleFontWeight="normal",
        values=[0, 1],
        labelExpr="datum.value ? 'high' : 'low'",
        gradientThickness=8,
        gradientLength=min(120, max(40, size["height"] - 40)),
    )
    ramp = alt.Scale(domain=[0, 0.5, 1], range=[style.BLUE, "#b58fb0", style.ORANGE], interpolate="rgb")
    x_axis = style.number_axis(f"Contribution to {_raw_title(field, target)}")
    placed = {"x": alt.X("contribution:Q", scale=alt.Scale(nice=False, padding=8), axis=x_axis)}
    placed |= {"y": alt.Y("y:Q", scale=None), "tooltip": ["feature:N", "contribution:Q"]}  # type: ignore[dict-item]
    mark: dict[str, Any] = {"size": 13, "opacity": 0.85}
    labels = style.axis(None, ticks=False, labelPadding=6)
    layers = [
        style.on(pl.DataFrame({"feature": names}), **size)
        .mark_rule(color="#e9ecef")
        .encode(y=alt.Y("feature:N", sort=None, axis=labels)),
        style.on(table.filter(pl.col("level").is_null()).drop("level"), **size)
        .mark_circle(color="#8f979f", **mark)
        .encode(**placed),
    ]
    if not (ranked := table.drop_nulls("level")).is_empty():
        colour = alt.Color("level:Q", scale=ramp, legend=legend)
        layers.append(style.on(ranked, **size).mark_circle(**mark).encode(color=colour, **placed))
    subtitle = f"Across {rows.height:,} rows" + ". Grey: a category, or missing" * table["level"].has_nulls()
    return style.finished(alt.layer(*layers), "Contributions", subtitle)


def _heaped(values: Floats, edges: Floats) -> Floats:
    """Heights within ±0.42 that lay the dots of each bin side by side, in no order of their own."""
    bins = pl.Series("bin", np.searchsorted(edges[1:-1], values))
    turn = pl.int_range(pl.len()).shuffle(seed=0).over("bin") - (pl.len().over("bin") - 1) / 2
    heights = bins.to_frame().select(turn).to_series().to_numpy()
    return np.asarray(heights * 0.42 / max(float(heights.max()), 6))


def _levels(feature: Feature, values: pl.Series) -> pl.Series:
    """From 0 for the lowest value to 1 for the highest, by rank."""
    if feature.type in ("category", "nested", "empty"):
        return pl.Series(dtype=pl.Float64).clear(len(values))
    values = unnamed(feature.conform(values))
    rank = (values.fill_nan(None) if values.dtype.is_float() else values).rank().alias("rank").to_frame()
    low, high = pl.col("rank").min(), pl.col("rank").max()
    return rank.select(((pl.col("rank") - low) / (high - low)).fill_nan(0.5).round(2)).to_series()
