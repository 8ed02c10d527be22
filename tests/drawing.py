"""Reading what a chart shows."""

from xml.etree import ElementTree

import polars as pl
import vl_convert

from plboost.explain.charts.style import INVISIBLE


def drawn(chart):
    """The chart's text, once Altair has validated it and Vega has drawn it."""
    svg = vl_convert.vegalite_to_svg(chart.to_dict())
    assert "NaN" not in svg
    return [
        "".join(text.itertext()).replace(INVISIBLE, "")
        for text in ElementTree.fromstring(svg).iterfind(".//{*}text")
    ]


def data_with(chart, field):
    """The longest of the chart's tables that have this field."""
    tables = [rows for rows in chart.to_dict()["datasets"].values() if rows and field in rows[0]]
    return pl.DataFrame(max(tables, key=len), infer_schema_length=None)
