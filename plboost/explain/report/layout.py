"""The report's HTML. Every value is escaped here."""

from html import escape

import altair as alt
import polars as pl
import vl_convert

from plboost.explain.charts.style import INVISIBLE, Chart
from plboost.explain.markup import table_html
from plboost.explain.words import readable

_METRICS = {
    "loss": "Mean loss",
    "rmse": "RMSE",
    "mae": "MAE",
    "r2": "R²",
    "auc": "AUC",
    "brier": "Brier score",
    "ndcg": "NDCG at 10",
    "f1": "F1",
}
_VEGA_LITE = ".".join(alt.SCHEMA_VERSION.split(".")[:2])
_PAGE = """<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'; img-src data:">
<link rel="icon" href="data:,">
<title>{title}</title>
<style>
body {{ font: 15px/1.5 system-ui, sans-serif; color: #22272e; background: #fff; margin: 0; }}
main {{ max-width: 1080px; margin: 0 auto; padding: 24px 24px 64px; }}
h1 {{ font-size: 28px; margin: 0; overflow-wrap: anywhere; }}
h2 {{ font-size: 19px; margin: 36px 0 4px; padding-top: 16px; border-top: 1px solid #d8dce1; }}
p {{ color: #57606a; margin: 4px 0 14px; overflow-wrap: anywhere; }}
.charts {{ display: grid; grid-template-columns: repeat(auto-fill, minmax(min(440px, 100%), 1fr));
  gap: 24px 32px; }}
.charts svg {{ max-width: 100%; height: auto; }}
.wide {{ overflow-x: auto; margin: 20px 0; }}
.charts > div {{ overflow-x: auto; }}
figure {{ margin: 0; break-inside: avoid; }}
table {{ border-collapse: collapse; font-size: 13px; font-variant-numeric: tabular-nums; }}
th, td {{ padding: 4px 10px; text-align: left; white-space: nowrap; border-bottom: 1px solid #e9ecef; }}
.number {{ text-align: right; }}
.facts td {{ white-space: normal; overflow-wrap: anywhere; }}
.tiles {{ display: flex; flex-wrap: wrap; gap: 10px; margin: 18px 0 0; }}
.tiles div {{ flex: 1 1 100px; background: #f3f5f8; border-radius: 6px; padding: 10px 14px; }}
.tiles dt {{ color: #57606a; font-size: 13px; white-space: nowrap; }}
.tiles dd {{ margin: 0; font-size: 21px; font-weight: 600; white-space: nowrap; }}
.tiles small {{ display: block; color: #57606a; font-size: 12px; font-weight: 400; }}
</style>
</head>
<body><main>
<h1>{title}</h1>
{body}
</main></body>
</html>
"""


def page(title: str, parts: list[str]) -> str:
    return _PAGE.format(title=escape(title), body="\n".join(filter(None, parts)))


def paragraph(text: str) -> str:
    return f"<p>{escape(text.strip())}</p>" if text else ""


def section(heading: str, words: str, html: str) -> str:
    """Nothing, if there is nothing to show."""
    return html and f"<section><h2>{escape(heading)}</h2>{paragraph(words)}{html}</section>"


def grid(*cells: Chart | str) -> str:
    """Of charts, and of HTML."""
    html = "".join(f"<div>{cell}</div>" if isinstance(cell, str) else _figure(cell) for cell in cells)
    return html and f'<div class="charts">{html}</div>'


def wide(content: Chart | pl.DataFrame) -> str:
    html = table_html(content) if isinstance(content, pl.DataFrame) else _figure(content)
    return f'<div class="wide">{html}</div>'


def metrics(table: pl.DataFrame, names: list[str], renamed: dict[str, str]) -> str:
    """Tiles, each beside a constant's score if `table` has it. A quantile set gets a row for each level."""
    if table.height > 1:
        return wide(table.select(table.columns[0], *names).rename(_name))
    values, tiles = table.row(0, named=True) | {"constant_auc": 0.5}, ""
    for name in (name for name in names if values[name] is not None):
        constant = values.get(f"constant_{name}")
        beside = "" if constant is None else f"<small>A constant: {readable(constant)}</small>"
        title = escape(renamed.get(name) or _name(name))
        tiles += f"<div><dt>{title}</dt><dd>{readable(values[name])}{beside}</dd></div>"
    return f'<dl class="tiles">{tiles}</dl>'


def shares(table: pl.DataFrame) -> str:
    """A table whose columns after the second are shares."""
    return table_html(table.rename(_name), percentages=range(2, table.width))


def _name(metric: str) -> str:
    return _METRICS.get(metric, metric.replace("_", " ").capitalize())


def _figure(chart: Chart) -> str:
    # The user's choice of Altair data transformer must not turn the data into a link.
    with alt.data_transformers.enable("default", max_rows=None):
        spec = chart.to_dict(validate=False)
    # Vega would otherwise describe each mark by its exact values, where no reader thinks to look.
    spec["config"] = spec.get("config", {}) | {"aria": False}
    known = _VEGA_LITE.lstrip("v") in vl_convert.get_vegalite_versions()
    svg = vl_convert.vegalite_to_svg(spec, vl_version=_VEGA_LITE if known else None, allowed_base_urls=[])
    return f"<figure>{svg.replace(INVISIBLE, '')}</figure>"
