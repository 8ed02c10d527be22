"""Printing a frame for people or for programs."""

import json

import polars as pl

from plboost.data.schema import unnamed


def print_table(frame: pl.DataFrame, as_json: bool, labels: int = 0) -> None:
    """Nothing is cut, and no control character gets through. The first `labels` columns are not rounded either."""
    if as_json:
        plain = pl.DataFrame({each.name: _text(each) if each.dtype == pl.Binary else each for each in frame})
        print(json.dumps(json.loads(plain.write_json()), separators=(",", ":")))
        return
    columns = (
        (values if values.dtype.is_numeric() and place >= labels else _text(values)).alias(
            _shown(values.name)
        )
        for place, values in enumerate(frame)
    )
    with pl.Config(
        tbl_rows=-1,
        tbl_cols=-1,
        tbl_width_chars=-1,
        fmt_str_lengths=2**30,
        tbl_formatting="ASCII_MARKDOWN",
        tbl_hide_dataframe_shape=True,
        tbl_hide_column_data_types=True,
    ):
        print(pl.DataFrame(columns))


def _text(values: pl.Series) -> pl.Series:
    if values.dtype == pl.Duration:
        texts = unnamed(values).dt.to_string("polars").to_list()
    elif values.dtype.is_nested() or values.dtype == pl.Binary:
        texts = [None if value is None else repr(value) for value in values.to_list()]
    else:
        texts = unnamed(values).cast(pl.String).to_list()
    return pl.Series(values.name, [None if text is None else _shown(text) for text in texts], pl.String)


def _shown(text: str) -> str:
    """Quoted and escaped wherever it could be mistaken for another text, or for a missing one."""
    is_plain = (
        text.isprintable() and text == text.strip() and text not in ("", "null") and text[0] not in "'\""
    )
    return text if is_plain and "|" not in text else repr(text).replace("|", r"\x7c")
