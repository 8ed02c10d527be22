"""HTML for a notebook and for the report. Every value is escaped here."""

from collections.abc import Container
from html import escape
from itertools import starmap

import polars as pl

from plboost.explain.importance import split_importance
from plboost.explain.summary import summary_rows
from plboost.explain.words import readable
from plboost.record import Record
from plboost.trees.booster import Booster

BLUE = "#3b6ea8"
_FEATURES_SHOWN = 10


def table_html(table: pl.DataFrame, percentages: Container[int] = ()) -> str:
    """`percentages` are the places of the columns to show as such."""

    def cell(place: int, value: object) -> str:
        return f"{value:.1%}" if place in percentages and value is not None else readable(value)

    def row(tag: str, texts: list[str]) -> str:
        cells = zip(texts, table.dtypes, strict=True)
        kinds = {True: ' class="number"', False: ""}
        return "".join(f"<{tag}{kinds[dtype.is_numeric()]}>{escape(text)}</{tag}>" for text, dtype in cells)

    body = "".join(
        f"<tr>{row('td', list(starmap(cell, enumerate(values))))}</tr>" for values in table.iter_rows()
    )
    return f"<table><thead><tr>{row('th', table.columns)}</tr></thead><tbody>{body}</tbody></table>"


def facts_html(facts: list[tuple[str, str]]) -> str:
    """A table of labels and their values."""
    return _labelled([(label, escape(value)) for label, value in facts])


def _labelled(rows: list[tuple[str, str]]) -> str:
    style = "text-align:left;vertical-align:top"
    heading, cell = f'<th style="{style};white-space:nowrap">', f'<td style="{style}">'
    body = "".join(f"<tr>{heading}{escape(label)}</th>{cell}{html}</td></tr>" for label, html in rows)
    return f'<table class="facts">{body}</table>'


def summary_html(booster: Booster, record: Record) -> str:
    facts = [(label, value) for label, value in summary_rows(booster, record) if label != "most gain"]
    leading = split_importance(booster).filter(pl.col("gain_share") > 0).head(_FEATURES_SHOWN)
    bar = (
        f'<span style="display:inline-block;height:0.7em;background:{BLUE};width:{{:.1f}}em"></span> {{:.1%}}'
    )
    bars = [
        (name, bar.format(12 * share / leading["gain_share"][0], share))
        for name, share in leading.select("feature", "gain_share").iter_rows()
    ]
    gains = f"<div><strong>Share of gain</strong>{_labelled(bars)}</div>" if bars else ""
    return (
        '<div class="tex2jax_ignore mathjax_ignore" style="display:flex;flex-wrap:wrap;gap:1em 3em">'
        f'<div style="max-width:40em"><strong>plboost model</strong>{facts_html(facts)}</div>{gains}</div>'
    )
