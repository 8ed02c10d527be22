"""Charts of partial dependence: a curve, dots for categories, or a heat map for two features."""

from typing import Any

import altair as alt
import polars as pl

from plboost.data.ordered import NANOSECONDS
from plboost.data.schema import unnamed
from plboost.explain.charts import style
from plboost.explain.charts.style import Chart, Spread

_SECONDS = {"days": 86_400, "hours": 3600, "minutes": 60, "seconds": 1}
_BULK = 0.4  # a grid gives more than their share of its points to the tails
_TOOLTIP = alt.Tooltip("prediction:Q", format=".4~g")


def one_feature_chart(table: pl.DataFrame, measure: str, note: str = "") -> Chart:
    """`table` is from `partial_dependence`, and `measure` says what its prediction is."""
    values, name = unnamed(table.to_series(0)), style.label(table.columns[0])
    rows = pl.DataFrame({"prediction": table.to_series(-1)})
    colour: Any = alt.value(style.BLUE)
    if table.width == 3:
        rows = rows.with_columns(field=style.value_labels(unnamed(table.to_series(1))))
        colour = style.series_colour("field", table.columns[1].rstrip("_"))
    mean = {
        "axis": style.number_axis(style.label(measure, 80)),
        "scale": alt.Scale(zero=False, nice=False, padding=10),
    }

    placed, x = (
        _positions(values, name) if values.dtype.is_numeric() or values.dtype.is_temporal() else (None, None)
    )
    if placed is None or x is None:
        rows = rows.with_columns(value=style.value_labels(values))
        by_size = alt.EncodingSortField("prediction", op="max", order="descending")
        order = None if values.dtype == pl.Enum else by_size
        dots = style.on(
            rows, height=alt.Step(max(16, min(40, style.HEIGHT // values.n_unique()))), width=style.WIDTH - 40
        )
        chart = dots.mark_circle(size=70, opacity=1).encode(
            y=alt.Y("value:N", sort=order, axis=style.axis(None, grid=True, ticks=False, labelPadding=6)),
            x=alt.X("prediction:Q", **mean),  # type: ignore[arg-type]
            color=colour,
            tooltip=["value:N", _TOOLTIP],
        )
        return style.finished(chart, f"Effect of {name}", note)

    rows = rows.with_columns(position=placed, value=style.value_labels(values))
    shared = {"y": alt.Y("prediction:Q", **mean), "color": colour, "tooltip": ["value:N", _TOOLTIP]}  # type: ignore[arg-type]
    curve = style.on(rows.filter(placed.is_finite())).mark_line(point=alt.OverlayMarkDef(size=18))
    layers = [curve.encode(x=x, **shared)]
    if values.has_nulls():
        missing = style.on(rows.filter(values.is_null()).drop("position"))
        layers.append(missing.mark_rule(strokeDash=[4, 4]).encode(**shared))
    subtitle = ". ".join(filter(None, [note, "Dashed: when it is missing" * values.has_nulls()]))
    return style.finished(alt.layer(*layers), f"Effect of {name}", subtitle)


def _positions(values: pl.Series, name: str) -> tuple[pl.Series, alt.X | None]:
    """Each value's place along an axis, and that axis. None if no value has a place."""
    dtype = values.dtype
    if dtype.is_temporal() and dtype != pl.Duration:
        # Wall-clock time drawn as UTC, so that the reader's own time zone does not move it.
        if dtype == pl.Time:
            placed, layout = values.to_physical() / NANOSECONDS["ms"], {"format": "%H:%M"}
        else:
            placed, layout = (
                (values if dtype == pl.Date else values.dt.replace_time_zone(None)).dt.epoch("ms"),
                {},
            )
        x = alt.X(
            "position:T", scale=alt.Scale(type="utc", padding=8), axis=style.axis(name, tickCount=6, **layout)
        )
        return placed.cast(pl.Float64), x
    if dtype == pl.Duration:
        seconds = values.dt.total_seconds(fractional=True)
        unit = next((unit for unit, size in _SECONDS.items() if (seconds.abs() >= 3 * size).any()), "seconds")
        values, name = seconds / _SECONDS[unit], f"{name}, in {unit}"
    placed = values.cast(pl.Float64)
    finite = placed.filter(placed.is_finite()).to_numpy()
    return placed, alt.X(
        "position:Q", **Spread.of(finite, _BULK).encoding(name, is_whole=bool((finite % 1 == 0).all()))
    ) if len(finite) else None


def two_feature_chart(table: pl.DataFrame, measure: str) -> Chart:
    first, second = map(style.label, table.columns[:2])
    rows = pl.DataFrame(
        {
            "first": style.value_labels(unnamed(table.to_series(0))),
            "second": style.value_labels(unnamed(table.to_series(1))),
            "prediction": table.to_series(-1),
        }
    )
    rising = table.dtypes[1].is_numeric() or table.dtypes[1].is_temporal()
    legend = alt.Legend(title=None)
    chart = (
        style.on(rows, height=max(style.HEIGHT, 15 * rows["second"].n_unique()))
        .mark_rect()
        .encode(
            x=alt.X("first:O", sort=None, axis=style.axis(first, labelAngle=-45)),
            y=alt.Y("second:O", sort=None, scale=alt.Scale(reverse=rising), axis=style.axis(second)),
            color=alt.Color("prediction:Q", scale=alt.Scale(scheme="viridis"), legend=legend),
            tooltip=["first:N", "second:N", _TOOLTIP],
        )
    )
    return style.finished(
        chart, f"Effect of {first} and {second}", f"{style.label(measure, 80)} at each pair of values"
    )
