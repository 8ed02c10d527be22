"""A chart of what a ranking puts first."""

import altair as alt
import polars as pl

from plboost.explain.charts import style
from plboost.explain.charts.style import Chart


def positions_chart(table: pl.DataFrame, target: str) -> Chart:
    """`table` has each `position`, and the mean relevance there in each of several orders."""
    lines = (
        style.on(table.unpivot(index="position"))
        .mark_line(point=alt.OverlayMarkDef(size=35))
        .encode(
            x=alt.X("position:O", axis=style.axis("Position in the query", labelAngle=0)),
            y=alt.Y("value:Q", axis=style.number_axis(f"Mean {style.label(target)}")),
            color=style.series_colour("variable", colours=[style.BLUE, style.INK, "#aab1ba"]),
            tooltip=["position:O", alt.Tooltip("value:Q", format=".3~g")],
        )
    )
    return style.finished(
        lines, "Relevance by position", "The model's order, between the best and a random one"
    )
