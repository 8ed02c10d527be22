"""One HTML page about a model. Its charts are inline SVG, so it runs no script and fetches nothing."""

from collections.abc import Sequence
from html import escape
from typing import Any

import altair as alt
import polars as pl
import vl_convert

from plboost.errors import PlboostError
from plboost.evaluation.evaluate import evaluate, labelled_roles
from plboost.explain.charts.style import INVISIBLE, Chart
from plboost.explain.charts.training import importance_chart
from plboost.explain.diagnostics import find_outliers, huber_delta
from plboost.explain.importance import REPEATS, importance
from plboost.explain.markup import facts_html, table_html
from plboost.explain.outputs import Field
from plboost.explain.plots import CHARTED_ROWS, Plots
from plboost.explain.rows import Sample
from plboost.explain.summary import summary_rows
from plboost.explain.words import readable
from plboost.io.sources import Source, open_source
from plboost.io.storage.files import write_bytes
from plboost.io.storage.locations import PathLike, StorageOptions, canonical, locate
from plboost.record import Record
from plboost.scoring.scorer import Scorer
from plboost.trees import model_file

_EFFECTS_SHOWN, _FEATURES_RANKED, _CATEGORIES_SHOWN, _OUTLIERS_SHOWN = 6, 15, 16, 25
_PERMUTED_ROWS, _AVERAGED_ROWS = 20_000, 2000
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
.wide {{ overflow-x: auto; }}
figure {{ margin: 0; break-inside: avoid; }}
table {{ border-collapse: collapse; font-size: 13px; font-variant-numeric: tabular-nums; }}
th, td {{ padding: 4px 10px; text-align: left; white-space: nowrap; border-bottom: 1px solid #e9ecef; }}
.number {{ text-align: right; }}
.facts td {{ white-space: normal; overflow-wrap: anywhere; }}
.tiles {{ display: flex; flex-wrap: wrap; gap: 10px; margin: 18px 0 0; }}
.tiles div {{ flex: 1 1 100px; background: #f3f5f8; border-radius: 6px; padding: 10px 14px; }}
.tiles dt {{ color: #57606a; font-size: 13px; white-space: nowrap; }}
.tiles dd {{ margin: 0; font-size: 21px; font-weight: 600; white-space: nowrap; }}
</style>
</head>
<body><main>
<h1>{title}</h1>
{body}
</main></body>
</html>
"""


def write_report(
    scorer: Scorer,
    record: Record,
    data: Any,
    path: PathLike,
    keep: str | Sequence[str],
    options: StorageOptions,
) -> None:
    source = open_source(data, storage_options=options, dtypes=labelled_roles(scorer, record).dtypes)
    if canonical(locate(path)) in map(canonical, source.dataset.places()):
        raise PlboostError(f"{path} is the data itself. Give the report a file of its own.")
    kept = [keep] if isinstance(keep, str) else list(keep)
    if not all(isinstance(name, str) for name in kept):
        raise PlboostError(f"`keep` takes column names, not {keep!r}.")
    page = _PAGE.format(
        title=escape(f"Model of {record.target}"), body="\n".join(_body(scorer, record, source, kept))
    )
    write_bytes(path, page.encode(), options)


def _body(scorer: Scorer, record: Record, source: Source, keep: list[str]) -> list[str]:
    booster, plot = scorer.booster, Plots(scorer, record)
    metrics = evaluate(scorer, record, source, None, None)
    total = metrics["rows"][0]
    outliers = _outliers(scorer, record, source, keep, total)
    rows = Sample(CHARTED_ROWS).labelled(scorer, record, source)
    facts = [*summary_rows(booster, record), ("fingerprint", model_file.fingerprint(booster, record))]

    def using(limit: int) -> str:
        return f" From {limit:,} rows taken at random." if total > limit else ""

    weighted = "" if record.weight is None else f", weighted by {record.weight}"
    parts = [
        _paragraph(f"Loss: {dict(facts)['loss']}. Measured on {total:,} rows of {source.name}{weighted}."),
        _metrics(metrics),
        _section(
            "Fit",
            "Judge this on rows that the model was not trained on." + using(CHARTED_ROWS),
            _grid(plot.calibration(rows), plot.residuals(rows)),
        ),
    ]
    if booster.split_totals()[1].any():
        ranked = importance(scorer, record, rows, REPEATS, Sample(_PERMUTED_ROWS))
        used = ranked.filter(pl.col("splits") > 0)["feature"].head(_EFFECTS_SHOWN)
        is_category = {feature.name: feature.type == "category" for feature in booster.features}
        effects = [
            plot.partial_dependence(
                rows, name, grid=_CATEGORIES_SHOWN if is_category[name] else None, max_rows=_AVERAGED_ROWS
            )
            for name in used
        ]
        parts += [
            _section(
                "What matters",
                "Gain is what the trees found in training. Permutation is what helps on this data."
                + using(_PERMUTED_ROWS),
                _grid(plot.importance(top=_FEATURES_RANKED), importance_chart(ranked, _FEATURES_RANKED)),
            ),
            _section(
                "Effects",
                "The mean prediction when every row is given one value of a feature, for the features that help"
                f" most. Of categories, the {_CATEGORIES_SHOWN} commonest are shown." + using(_AVERAGED_ROWS),
                _grid(*effects),
            ),
        ]
    training = f'<div class="charts">{_figure(plot.history())}<div>{facts_html(facts)}</div></div>'
    if sum(map(len, booster.ensembles_of(Field.usual(booster.outputs).output))):
        training += f'<div class="wide" style="margin-top:24px">{_figure(plot.tree(0))}</div>'
    return [*parts, outliers, _section("Training", "", training)]


def _metrics(metrics: pl.DataFrame) -> str:
    if metrics.height > 1:
        return f'<div class="wide">{table_html(metrics)}</div>'
    names = {"rmse": "RMSE", "mae": "MAE", "r2": "R²", "loss": "Mean loss"}
    tiles = "".join(
        f"<div><dt>{names.get(name, name.replace('_', ' ').capitalize())}</dt><dd>{readable(value)}</dd></div>"
        for name, value in metrics.drop("rows").row(0, named=True).items()
        if value is not None
    )
    return f'<dl class="tiles">{tiles}</dl>'


def _outliers(scorer: Scorer, record: Record, source: Source, keep: list[str], total: int) -> str:
    worst, beyond = find_outliers(scorer, record, source, keep, _OUTLIERS_SHOWN)
    if (delta := huber_delta(record)) is not None:
        words = (
            f"{beyond:,} of the rows ({beyond / total:.1%}) miss by more than δ = {readable(delta)}."
            " Huber loss treats those as outliers: however far off, none pulls harder than a miss of δ."
        )
    else:
        field = Field.usual(scorer.booster.outputs)
        of = f" at the {field.label} quantile" * (field.outputs.label is not None)
        words = f"This loss has no threshold for outliers, so rows are ranked by their loss{of}."
    if worst.is_empty():
        return _section("Outliers", words, "")
    words += f" These are the worst {worst.height}, with the features of most gain. Rows are numbered from 0."
    return _section("Outliers", words, f'<div class="wide">{table_html(worst)}</div>')


def _paragraph(text: str) -> str:
    return f"<p>{escape(text)}</p>"


def _section(heading: str, words: str, html: str) -> str:
    return f"<section><h2>{heading}</h2>{_paragraph(words)}{html}</section>"


def _grid(*charts: Chart) -> str:
    return f'<div class="charts">{"".join(map(_figure, charts))}</div>'


def _figure(chart: Chart) -> str:
    # The user's choice of Altair data transformer must not turn the data into a link.
    with alt.data_transformers.enable("default", max_rows=None):
        spec = chart.to_dict(validate=False)
    known = _VEGA_LITE.lstrip("v") in vl_convert.get_vegalite_versions()
    svg = vl_convert.vegalite_to_svg(spec, vl_version=_VEGA_LITE if known else None, allowed_base_urls=[])
    return f"<figure>{svg.replace(INVISIBLE, '')}</figure>"
