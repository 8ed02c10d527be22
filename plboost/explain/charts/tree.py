"""One tree, drawn from left to right so that conditions have room."""

from typing import Any

import altair as alt
import numpy as np
import polars as pl

from plboost.explain.charts import style
from plboost.explain.charts.style import Chart

_COLUMN, _LEAF_COLUMN, _ROW = 205, 150, 26  # pixels


def tree_chart(nodes: pl.DataFrame, title: str, max_depth: int) -> Chart:
    """`nodes` holds one tree's rows of `Model.trees`."""
    rows, drawn = nodes.drop("left_categories", "right_categories").to_dicts(), []
    ends = 0

    def leaves_below(node: dict[str, Any]) -> list[dict[str, Any]]:
        reached = [node]
        for each in reached:  # it grows as it is read: an imported tree may be too deep for recursion
            reached += [] if each["left"] is None else [rows[each["left"]], rows[each["right"]]]
        return [each for each in reached if each["left"] is None]

    def place(node: dict[str, Any]) -> float:
        nonlocal ends
        share, x = f"{node['weight'] / (rows[0]['weight'] or 1):.1%}", node["depth"] * _COLUMN
        mark: dict[str, Any] = {"x": x, "top": None, "bottom": None, "value": None, "note": share}
        if node["left"] is not None and node["depth"] < max_depth:
            top, bottom = place(rows[node["left"]]), place(rows[node["right"]])
            mark |= {"y": (top + bottom) / 2, "end": x + _COLUMN, "top": top, "bottom": bottom}
            mark["text"], mark["full"] = (style.label(node["condition"], length) for length in (80, 300))
            mark["note"] = f"{share}, missing: {'yes' if node['missing'] == 'left' else 'no'}"
        else:
            below, ends = leaves_below(node), ends + 1
            weights = [leaf["weight"] for leaf in below] if node["weight"] else None
            value = float(np.average([leaf["value"] for leaf in below], weights=weights))
            text = style.signed(value)
            mark |= {"y": (ends - 0.5) * _ROW, "end": x + 14, "value": value, "text": text, "full": text}
            mark["note"] = share + f", mean of {len(below)} leaves" * (len(below) > 1)
        drawn.append(mark)
        return float(mark["y"])

    place(rows[0])
    table = pl.DataFrame(drawn, schema_overrides=dict.fromkeys(("top", "bottom", "value"), pl.Float64))
    size = {"width": max(mark["x"] for mark in drawn) + _LEAF_COLUMN + 60, "height": ends * _ROW}

    def at(part: pl.DataFrame, x: str, y: str = "y") -> alt.Chart:
        tooltip = [alt.Tooltip("full:N", title="node"), alt.Tooltip("note:N", title="weight")]
        return style.on(part, **size).encode(
            x=alt.X(f"{x}:Q", scale=None), y=alt.Y(f"{y}:Q", scale=None), tooltip=tooltip
        )

    splits, leaves = table.filter(pl.col("value").is_null()), table.drop_nulls("value")
    sign = alt.when(alt.datum.value > 0).then(alt.value(style.ORANGE)).otherwise(alt.value(style.BLUE))
    text: dict[str, Any] = {"align": "left", "fontSize": 12}
    note: dict[str, Any] = {"align": "left", "fontSize": 10, "color": style.GREY}
    chart = alt.layer(
        at(table, "x").mark_rule(color="#aab1ba").encode(x2="end:Q"),
        at(splits, "end", "top").mark_rule(color="#aab1ba").encode(y2="bottom:Q"),
        at(splits, "x")
        .mark_text(dx=6, dy=-8, limit=_COLUMN - 10, color=style.INK, **text)
        .encode(text="text:N"),
        at(splits, "x").mark_text(dx=6, dy=9, **note).encode(text="note:N"),
        at(leaves, "end").mark_text(dx=4, fontWeight="bold", **text).encode(text="text:N", color=sign),
        at(leaves, "end").mark_text(dx=78, **note).encode(text="note:N"),
    )
    subtitle = (
        "The upper branch is yes. Leaves add to the raw prediction. Shares are of the tree's training weight"
    )
    return style.finished(chart.properties(view=alt.ViewBackground(stroke=None)), title, subtitle)
