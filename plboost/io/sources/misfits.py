"""Refuse a cell that does not fit its column, or that fits two ways, and name the option that settles it."""

from collections.abc import Callable

import polars as pl

from plboost.errors import PlboostError
from plboost.io.sources.cells import Spelling, looks_like_number

_GIVE_LAYOUT = "Give the layout with --date-format (date_format=), such as '%d/%m/%Y'."


def parse_or_refuse(
    text: pl.Series, spelling: Spelling, names: list[str], file_of_row: Callable[[int], str]
) -> pl.Series:
    """The stacked columns `names`. A cell that does not fit is refused, never taken for missing."""
    values = spelling.parse(text)
    if values.null_count() > text.null_count() and spelling.dtype.is_numeric():
        values = values.fill_null(Spelling(pl.Boolean()).parse(text).cast(spelling.dtype))
    if values.null_count() > text.null_count():
        at = (values.is_null() & text.is_not_null()).arg_true()[0]
        column, row = divmod(at, len(text) // len(names))
        wanted = "number" if spelling.dtype.is_numeric() else str(spelling.dtype.base_type()).lower()
        raise PlboostError(
            f"Column {names[column]!r} in {file_of_row(row)} holds {text[at]!r}, which is not a "
            f"{wanted}. {_advice(text[at], spelling)}"
        )
    if spelling.doubt is not None:
        fix = (
            "Its mark may be a decimal mark or stand between thousands. Say which with --decimal-comma "
            "(decimal_comma=True) or --no-decimal-comma (decimal_comma=False)."
            if spelling.dtype.is_numeric()
            else f"Which part is the day? {_GIVE_LAYOUT}"
        )
        row = (text.index_of(spelling.doubt) or 0) % (len(text) // len(names))
        raise PlboostError(
            f"Column {names[0]!r} in {file_of_row(row)} holds {spelling.doubt!r}, which is ambiguous. {fix}"
        )
    return values


def _advice(cell: str, spelling: Spelling) -> str:
    as_text = "If the column holds categories, train with it in --text-columns (text_columns=)."
    if spelling.dtype == pl.Duration:
        return "CSV cannot hold durations: use Parquet."
    if spelling.dtype.is_temporal() and any(map(str.isdigit, cell)):
        return f"{_GIVE_LAYOUT} {as_text}"
    if not (spelling.dtype.is_numeric() and looks_like_number(pl.Series([cell])).item()):
        return f"If that means missing, add it to --null-values (null_values=). {as_text}"
    if Spelling(pl.Float64(), not spelling.decimal_comma).parse(pl.Series([cell])).count():
        if spelling.decimal_comma:
            return f"If the point is a decimal mark, add --no-decimal-comma (decimal_comma=False). {as_text}"
        return f"If the comma is a decimal mark, add --decimal-comma (decimal_comma=True). {as_text}"
    return f"Save plain numbers such as -1234.5, without units or brackets. {as_text}"
