"""Give types to text cells, and refuse those that a guess would misread."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from plboost.data.schema import column, unnamed
from plboost.errors import PlboostError

_SAMPLE_ROWS = 10_000
_NULL_SPELLING = r"(?i)^(n/?a|n\.a\.|null|none|nil|missing|\\N|#[a-z/0]+[!?]?|[-–—.?]+)$"  # noqa: RUF001
# What a person would call a number: 1,234.50, (12), $3, 45 %, 7-.
_LIKE_A_NUMBER = (
    r"^[-+\u2212('’]?\s*(\p{Sc}\s*)?[-\u2212(]?(\d[\d.,]*([\s'’_]\d{3}[\d.,]*)*|[.,]\d+)([eE][-+]?\d+)?"  # noqa: RUF001
    r"\s*(\p{Sc}|%)?[-)]?$"
)
_MONTH = r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_LIKE_A_DATE = (
    r"^(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/]\d\d?[-/]\d\d(\d\d)?|\d\d?\.\d\d?\.\d{4}|\d\d\.\d\d\.\d\d"
    rf"|\d\d?[- ]{_MONTH}[- ]\d\d(\d\d)?|{_MONTH} \d\d?, \d{{4}})(,? \d.*|T\d.*)?$"
)
_ZONED = r"\d:\d\d(\.\d+)? ?(Z|[-+]\d\d(:?\d\d)?)$"


@dataclass(frozen=True)
class CellFormat:
    decimal_comma: bool = False
    date_format: str | None = None


def parse_or_null(cells: pl.Expr, dtype: pl.DataType, form: CellFormat) -> pl.Expr:
    """Each cell as `dtype`, or null where it is not one."""
    text = cells.str.strip_chars()
    if dtype == pl.Boolean:
        truth = {"true": True, "false": False, "1": True, "0": False}
        return text.str.to_lowercase().replace_strict(truth, default=None, return_dtype=dtype)
    if dtype.is_float() and form.decimal_comma:
        # Beside decimal commas a point marks thousands, and 1.234 must not be read as a little over one.
        text = text.str.replace_many([",", "."], [".", ","])
    if dtype.is_numeric():
        return text.cast(dtype, strict=False)
    if dtype == pl.Time:
        return pl.coalesce(text.str.to_time(layout, strict=False) for layout in ("%H:%M:%S%.f", "%H:%M"))
    if dtype == pl.Date:
        layouts = ["%Y-%m-%d"] if _has_time(form) else [form.date_format or "%Y-%m-%d", "%Y-%m-%d"]
        return _first_that_fits(text, layouts, dtype)
    if isinstance(dtype, pl.Datetime):
        return _first_that_fits(text, _timestamp_layouts(dtype, form), dtype)
    return pl.when(cells.is_null()).then(pl.lit(None, dtype))


def _has_time(form: CellFormat) -> bool:
    return re.search(r"%-?[HIkRTXs+c]", form.date_format or "") is not None


def _timestamp_layouts(dtype: pl.Datetime, form: CellFormat) -> list[str]:
    local = [f"%Y-%m-%d{gap}%H:%M{rest}" for rest in (":%S%.f", "") for gap in " T"]
    zoned = [f"{layout}%#z" for layout in local[:2]] if dtype.time_zone else []
    return [*filter(None, [form.date_format]), *zoned, *local, "%Y-%m-%d"]


def _first_that_fits(text: pl.Expr, layouts: list[str], dtype: pl.DataType) -> pl.Expr:
    def parsed(layout: str) -> pl.Expr:
        # %Y would take 01-02-03 for a day in the year 1.
        cells = pl.when(text.str.contains(r"\d{4}")).then(text) if "%Y" in layout else text
        if not isinstance(dtype, pl.Datetime):
            return cells.str.to_date(layout, strict=False)
        zone = dtype.time_zone
        return cells.str.to_datetime(layout, time_unit="us", time_zone=zone, strict=False, ambiguous="null")

    return pl.coalesce(map(parsed, dict.fromkeys(layouts)))


def parse_cells(cells: pl.Series, dtype: pl.DataType, form: CellFormat, files: pl.Series) -> pl.Series:
    """The cells as `dtype`. Blank ones are null, and any other that does not fit is refused with its file."""
    name, cells = cells.name, unnamed(cells)
    typed = pl.select(parse_or_null(pl.lit(cells), dtype, form)).to_series()
    if typed.null_count() > cells.null_count() and dtype.is_numeric():
        typed = pl.select(pl.coalesce(typed, parse_or_null(pl.lit(cells), pl.Boolean(), form))).to_series()
    if typed.null_count() > cells.null_count():
        unread = (typed.is_null() & (cells.str.strip_chars() != "")).arg_true()
        if len(unread):
            cell, file = cells.slice(unread[0], 1).str.strip_chars(), files[unread[0]]
            wanted = "number" if dtype.is_numeric() else str(dtype.base_type()).lower()
            raise PlboostError(
                f"Column {name!r} in {file} holds {cell[0]!r}, which is not a {wanted}. "
                + _advice(cell, dtype, form)
            )
    return typed.alias(name)


def _advice(cell: pl.Series, dtype: pl.DataType, form: CellFormat) -> str:
    as_text = "If the column holds categories, train with it in --text-columns (text_columns=)."
    if dtype == pl.Duration:
        return "CSV cannot hold durations: use Parquet."
    if dtype.is_temporal() and cell.str.contains(r"\d").item():
        return f"Give the layout with --date-format (date_format=), such as '%d/%m/%Y'. {as_text}"
    if not (dtype.is_numeric() and cell.str.contains(_LIKE_A_NUMBER).item()):
        return f"If that means missing, add it to --null-values (null_values=). {as_text}"
    plain = "Save the numbers without thousands separators, units or brackets."
    if "," in cell[0] and not form.decimal_comma:
        return (
            f"If the comma is a decimal mark, add --decimal-comma (decimal_comma=True). Else: {plain.lower()}"
        )
    if "." in cell[0] and form.decimal_comma:
        return f"If the point is a decimal mark, drop --decimal-comma (decimal_comma=True). Else: {plain.lower()}"
    return f"{plain} {as_text}"


def infer_dtypes(cells: pl.LazyFrame, names: Sequence[str], form: CellFormat) -> dict[str, pl.DataType]:
    """The type that most of each column's cells look like.

    A few stray cells do not turn numbers or dates into text: `parse_cells` reports them.
    """
    if not names:
        return {}
    dtypes = _by_looks(cells.head(_SAMPLE_ROWS), names, form)
    if blank_so_far := [name for name in names if dtypes[name] == pl.Null]:
        dtypes |= _by_looks(cells, blank_so_far, form)
    dtypes = {name: pl.String() if dtype == pl.Null else dtype for name, dtype in dtypes.items()}
    return widen_where_needed(cells, dtypes, form)


def _by_looks(cells: pl.LazyFrame, names: Sequence[str], form: CellFormat) -> dict[str, pl.DataType]:
    def counts(name: str) -> pl.Expr:
        text = column(name).str.strip_chars()
        tests = {
            "filled": (text != "") & ~text.str.contains(_NULL_SPELLING),
            "number": text.str.contains(_LIKE_A_NUMBER) | text.str.contains(r"(?i)^[-+]?(nan|inf)$"),
            "boolean": text.str.contains("(?i)^(true|false)$"),
            "time": text.str.contains(r"^\d\d?:[0-5]\d:[0-5]\d(\.\d+)?$"),
            "date": text.str.contains(_LIKE_A_DATE),
            "zoned": text.str.contains(_ZONED),
        }
        if form.date_format:
            tests["date"] |= parse_or_null(text, pl.Datetime("us", "UTC"), form).is_not_null()
        return pl.struct(test.sum().alias(label) for label, test in tests.items()).alias(name)

    found = cells.select(map(counts, names)).collect().row(0, named=True)
    return {name: _most_alike(**found[name]) for name in names}


def _most_alike(*, filled: int, number: int, boolean: int, time: int, date: int, zoned: int) -> pl.DataType:
    if not filled:
        return pl.Null()
    if 2 * date > filled:
        return pl.Datetime("us", "UTC") if zoned else pl.Date()
    if 2 * number > filled:
        return pl.Int64()
    return pl.Boolean() if boolean == filled else pl.Time() if time == filled else pl.String()


def widen_where_needed(
    cells: pl.LazyFrame, dtypes: dict[str, pl.DataType], form: CellFormat
) -> dict[str, pl.DataType]:
    """Integers become floats, and dates timestamps, if any cell anywhere needs that."""
    wider: dict[pl.DataType, pl.DataType] = {pl.Int64(): pl.Float64(), pl.Date(): pl.Datetime("us")}
    narrow = {name: dtype for name, dtype in dtypes.items() if dtype in wider}
    if not narrow:
        return dtypes

    def needs_wider(name: str) -> pl.Expr:
        misfits = column(name).filter(parse_or_null(column(name), narrow[name], form).is_null())
        return parse_or_null(misfits, wider[narrow[name]], form).is_not_null().any().alias(name)

    needs = cells.select(map(needs_wider, narrow)).collect().row(0, named=True)
    return dtypes | {name: wider[dtype] for name, dtype in narrow.items() if needs[name]}
