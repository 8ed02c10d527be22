"""What the charts share: colours, labels that stay text, and axes that suit heavy tails.

A user's text goes only into data values and into chart, axis and legend titles. It is never a field name or a
field's title, which Vega-Lite would parse.
"""

import math
import re
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias

import altair as alt
import numpy as np
import polars as pl

from plboost.data.schema import unnamed
from plboost.explain.markup import BLUE as BLUE
from plboost.explain.words import readable, shortened
from plboost.runtime.arrays import Floats

Chart: TypeAlias = alt.Chart | alt.LayerChart | alt.FacetChart

ORANGE, GREY, INK = "#d9722b", "#6b7480", "#22272e"
PALETTE = [BLUE, ORANGE, "#3f9b6e", "#9a5fb5", "#c2454f", "#8a6d3b", "#2aa5b8", GREY]
WIDTH, HEIGHT = 440, 260
MAX_MARKS = 5000  # Altair's limit
INVISIBLE = "\N{WORD JOINER}"
_HEAVY_TAIL = 7  # the whole range, in widths of the middle three fifths
_TICK_GAP = 0.08  # of the axis
_JAVASCRIPT_NAMES = re.compile(
    r"__\w+__|constructor|valueOf|toString|toLocaleString|hasOwnProperty|isPrototypeOf|propertyIsEnumerable"
)


def label(value: object, length: int = 60) -> str:
    text = shortened(
        "(missing)" if value is None else value if isinstance(value, str) else readable(value), length
    )
    text = re.sub(r"[\x00-\x1f\x7f\u2028\u2029\ufffe\uffff]", " ", text)
    # Altair puts a chart's JSON in a script element as it is, where "</script" or "<!--" would break out.
    text = re.sub("<(?=[/!])", f"<{INVISIBLE}", text)
    # Vega keys plain JavaScript objects by value, so "constructor" or "__proto__" would find a built-in.
    return text + INVISIBLE if _JAVASCRIPT_NAMES.fullmatch(text) else text


def distinct_labels(values: Iterable[object], length: int = 28) -> list[str]:
    """Labels that an axis keeps apart even where they read alike."""
    labels: dict[str, None] = {}
    for value in values:
        text = label(value, length)
        while text in labels:
            text += INVISIBLE
        labels[text] = None
    return list(labels)


def value_labels(values: pl.Series) -> pl.Series:
    """A label for each value of a column: the same for equal values, and distinct for others."""
    if values.dtype.is_nested():
        values = pl.Series(
            [None if value is None else str(value) for value in values.to_list()], dtype=pl.String
        )
    distinct = values.unique(maintain_order=True)
    texts = distinct.dt.to_string("%Y-%m-%d %H:%M") if distinct.dtype == pl.Datetime else distinct
    labels = dict(zip(distinct, distinct_labels(texts), strict=True))
    return pl.Series([labels.get(value, label(None)) for value in values])


def few_series(table: pl.DataFrame, field: str) -> pl.DataFrame:
    """With more values of `field` than colours, such as 99 quantiles, seven of them, evenly spaced."""
    values = unnamed(table.get_column(field))
    if len(distinct := values.unique(maintain_order=True)) <= len(PALETTE):
        return table
    return table.filter(
        values.is_in(distinct.gather(np.linspace(0, len(distinct) - 1, 7).round().astype(int)).implode())
    )


def signed(value: float) -> str:
    return "+" * bool(value > 0) + readable(float(value))


def series_colour(field: str, title: str | None = None, colours: Sequence[str] = PALETTE) -> alt.Color:
    legend = alt.Legend(title=title, orient="bottom", direction="horizontal", columns=4, labelLimit=190)
    return alt.Color(f"{field}:N", sort=None, scale=alt.Scale(range=list(colours)), legend=legend)


def finished(chart: Any, title: str, subtitle: str = "") -> Chart:
    heading = alt.Title(
        title,
        subtitle=subtitle or alt.Undefined,
        anchor="start",
        fontSize=14,
        color=INK,
        subtitleColor=GREY,
        offset=10,
    )
    return chart.properties(title=heading)  # type: ignore[no-any-return]


def number_axis(title: str | None, **options: Any) -> alt.Axis:
    # Large numbers take k, M and B, but a half must not become "500m".
    is_large = "abs(datum.value) >= 1e4 && abs(datum.value) < 1e15"
    plain = f"format(datum.value, {is_large} ? '.9~s' : '.9~g')"
    settings = {"labelExpr": f"replace({plain}, 'G', 'B')", "tickCount": 6} | options
    return axis(title, **settings)


def shares(title: str | None) -> dict[str, Any]:
    """The scale and the axis, from 0 to 100%."""
    return {"scale": alt.Scale(domain=[0, 1]), "axis": axis(title, format="%", tickCount=5)}


def axis(title: str | None, **options: Any) -> alt.Axis:
    look: dict[str, Any] = {
        "gridColor": "#e9ecef",
        "domainColor": "#aab1ba",
        "tickColor": "#aab1ba",
        "titleFontWeight": "normal",
    }
    return alt.Axis(title=title, labelFontSize=11, titleFontSize=12, labelColor=INK, **look | options)


class Spread(NamedTuple):
    """The range of some numbers. With a heavy tail, an axis turns logarithmic about `unit` away from 0."""

    low: float
    high: float
    unit: float | None

    @classmethod
    def of(cls, values: Floats, bulk: float = 0.6) -> "Spread":
        """`bulk` is the share of the values that stand for the middle three fifths of the rows."""
        low, high = float(values.min()), float(values.max())
        starts = np.linspace(0, 1 - bulk, 5)
        if (
            high - low
            <= _HEAVY_TAIL * (np.quantile(values, starts + bulk) - np.quantile(values, starts)).min()
        ):
            return cls(low, high, None)
        # Around 0 the bulk stays on the linear part. Values of one sign are better spread from the start.
        typical = float(np.quantile(np.abs(values[values != 0]), 0.7 if low < 0 < high else 0.1))
        # A logarithm cannot spread out values that lie close together far from 0.
        return cls(low, high, typical if max(-low, high) > _HEAVY_TAIL * typical else None)

    def edges(self, bins: int) -> Floats:
        """Of bins that look about equally wide. They grow smoothly from 0, or a histogram would dip there."""
        if self.unit is None:
            margin = (abs(self.low) or 1) / 2 * (self.low == self.high)
            return np.linspace(self.low - margin, self.high + margin, bins + 1)
        places = np.linspace(math.asinh(self.low / self.unit), math.asinh(self.high / self.unit), bins + 1)
        return np.sinh(places) * self.unit

    def encoding(self, title: str, *, is_whole: bool = False) -> dict[str, Any]:
        """The scale and the axis."""
        if self.unit is None:
            ticks = {"tickMinStep": 1} if is_whole else {}
            return {
                "scale": alt.Scale(zero=False, nice=False, padding=8),
                "axis": number_axis(title, **ticks),
            }
        return {
            "scale": alt.Scale(type="symlog", constant=self.unit, zero=False, nice=False, padding=8),
            "axis": number_axis(
                f"{title} (log scale in the tails)",
                values=self._ticks(self.unit),
                labelOverlap=False,
                tickCount=20,
            ),
        }

    def _ticks(self, unit: float) -> list[float]:
        """Zero, then powers of ten, then three times those, wherever there is room."""

        def place(value: float) -> float:
            return math.copysign(math.log1p(abs(value) / unit), value)

        powers = range(
            math.floor(math.log10(unit)) - 1, math.floor(math.log10(max(-self.low, self.high))) + 1
        )
        gap, ticks = _TICK_GAP * (place(self.high) - place(self.low)), list[float]()
        for tick in [0, *(step * 10.0**power for step in (1, -1, 3, -3) for power in powers)]:
            if self.low <= tick <= self.high and all(
                abs(place(tick) - place(other)) >= gap for other in ticks
            ):
                ticks.append(tick)
        return sorted(ticks)


def on(table: pl.DataFrame, *, width: int = WIDTH, height: int | alt.Step = HEIGHT) -> alt.Chart:
    return alt.Chart(table, width=width, height=height)


def guide(**ends: Sequence[Any]) -> alt.Chart:
    """A dashed line, from the ends of two fields: x first, then y."""
    x, y = ends
    line = on(pl.DataFrame(ends)).mark_line(color=GREY, strokeDash=[4, 4], strokeWidth=1)
    return line.encode(x=f"{x}:Q", y=f"{y}:Q")  # type: ignore[no-any-return]
