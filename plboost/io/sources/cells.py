"""Text cells as numbers, dates, times or booleans. Every function gives null for a cell that does not fit."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from itertools import product

import polars as pl

ISO = "%Y-%m-%d"
DATE_LAYOUTS = (
    *(gap.join(order) for order in (["%Y", "%m", "%d"], ["%y", "%m", "%d"]) for gap in "-/."),
    *(
        gap.join([*order, year])
        for order in (["%d", "%m"], ["%m", "%d"])
        for year in ("%Y", "%y")
        for gap in "-/."
    ),
    *(gap.join(["%d", "%B", year]) for year in ("%Y", "%y") for gap in ("", " ", "-", "/")),
    *("%B %d, %Y", "%B %d %Y", "%B-%d-%Y", "%Y-%B-%d", "%A, %d %B %Y", "%A, %B %d, %Y"),
)
TIME_LAYOUTS = ("%H:%M:%S%.f", "%H:%M", "%I:%M:%S%.f %p", "%I:%M %p", "%I:%M%p")
_BEFORE_TIME = (" ", "T", ":", ", ")
TIME_OF_DAY = r"(,? +|[T:])\d\d?:\d\d.*$"
ZONE = r"\d:\d\d(\.\d+)? ?(Z|UTC|GMT|[-+]\d\d(:?\d\d)?)$"
_THOUSANDS = r"^[-+]?([1-9]\d{0,2}([,'’\s]\d{3})+|[1-9]\d?(,\d\d)+,\d{3})(\.\d*)?$"  # noqa: RUF001
_ORNAMENTS = r"[\p{Sc}%()]|^'|-$"
# Or 01-02-03 would be a day in the year 1, the version 1.2.3 one in 2003, and the ratio 16:9 a time.
_DIGITS_NEEDED = {"%Y": r"\d{4}", "%y": r"\d\d", ":%M": r":\d\d"} | dict.fromkeys(
    (".%y", "%y."), r"\d\d\.\d\d\.\d\d"
)
_PROBES = 64


@cache
def _markers() -> list[str]:
    """PyArrow's spellings of a missing value, and those of pandas, databases, SAS and Weka."""
    from pyarrow.csv import ConvertOptions

    known = [*ConvertOptions().null_values, "<NA>", "None", "NaT", "\\N", "(null)", ".", "?"]
    return [spelt for marker in known for spelt in (marker, marker.lower(), marker.upper(), marker.title())]


def tidied(cells: pl.Series) -> pl.Series:
    """Without padding, and null where marked as missing. Not for text, where NA may be Namibia."""
    text = cells.str.strip_chars()
    return text.set(text.is_in(_markers()), None)


@dataclass(frozen=True)
class Spelling:
    """How a column is written."""

    dtype: pl.DataType
    decimal_comma: bool = False
    #: That of a date, which a time of day may follow. ISO 8601 is always read too.
    layout: str = ISO
    #: A cell that reads another way just as well, so that only the user can say what the column means.
    doubt: str | None = None

    def parse(self, text: pl.Series) -> pl.Series:
        dtype = self.dtype
        if dtype == pl.Boolean:
            truth = {"true": True, "false": False, "1": True, "0": False}
            return text.str.to_lowercase().replace_strict(truth, default=None, return_dtype=dtype)
        if dtype.is_numeric():
            return _numbers(
                text.str.replace_many([",", "."], [".", ","]) if self.decimal_comma else text, dtype
            )
        if dtype == pl.Time:
            return _by_first_fit(text, TIME_LAYOUTS, dtype)
        if dtype == pl.Date:
            return _by_first_fit(text, (self.layout, ISO), dtype)
        if isinstance(dtype, pl.Datetime):
            return _by_first_fit(text, _timestamp_layouts(self.layout, dtype.time_zone is not None), dtype)
        return pl.Series(dtype=dtype).clear(len(text))


def _numbers(text: pl.Series, dtype: pl.DataType) -> pl.Series:
    numbers = text.cast(dtype, strict=False)
    if numbers.null_count() == text.null_count():
        return numbers
    rest = (numbers.is_null() & text.is_not_null()).arg_true()
    unread = text.gather(rest).str.replace("−", "-", literal=True)
    ungrouped = unread.str.replace_all(r"[^-\d.]", "")
    plain = ungrouped.zip_with(unread.str.contains(_THOUSANDS), unread)
    return numbers.scatter(rest, plain.cast(dtype, strict=False))


def looks_like_number(text: pl.Series) -> pl.Series:
    """Whether a person would call each cell a number: 1.234,50, (12), $3, 45 %, 7-."""
    bare = text.str.normalize("NFKC").str.replace_all(_ORNAMENTS, "").str.strip_chars()
    point, comma = (Spelling(pl.Float64(), mark).parse(bare).is_not_null() for mark in (False, True))
    return (point | comma) & text.str.contains(r"\d")


def has_time(layout: str) -> bool:
    return re.search(r"%-?[HIkRTXs+c]", layout) is not None


def is_date(text: pl.Series, layout: str) -> pl.Series:
    """Whether each cell is a date in this layout, with or without a time of day."""
    if has_time(layout):
        return by_layout(text, layout, pl.Datetime("us", "UTC")).is_not_null()
    return by_layout(text.str.replace(TIME_OF_DAY, ""), layout, pl.Date()).is_not_null()


@cache
def _timestamp_layouts(date: str, zoned: bool) -> tuple[str, ...]:
    dates = [layout for layout in dict.fromkeys((date, ISO)) if not has_time(layout)]
    zones = ("%#z", " %#z", "", " UTC", " GMT") if zoned else ("",)
    whole = map("".join, product(dates, _BEFORE_TIME, TIME_LAYOUTS, zones))
    return tuple(dict.fromkeys([date, *whole, ISO]))


def by_layout(text: pl.Series, layout: str, dtype: pl.DataType) -> pl.Series:
    for part, needed in _DIGITS_NEEDED.items():
        if part in layout:
            text = text.set(~text.str.contains(needed), None)
    if dtype == pl.Time:
        return text.str.to_time(layout, strict=False)
    if not isinstance(dtype, pl.Datetime):
        return text.str.to_date(layout, strict=False)
    if layout.endswith((" UTC", " GMT")) and dtype.time_zone not in (None, "UTC"):
        return by_layout(text, layout, pl.Datetime("us", "UTC")).cast(dtype)
    return text.str.to_datetime(
        layout, time_unit="us", time_zone=dtype.time_zone, strict=False, ambiguous="null"
    )


def _by_first_fit(text: pl.Series, layouts: Sequence[str], dtype: pl.DataType) -> pl.Series:
    """Of the many layouts, all cells are tried only with those that fit one of the first few still unread."""
    parsed = pl.Series(dtype=dtype).clear(len(text))
    left = text.is_not_null().arg_true()
    while len(left):
        probes = text.gather(left.head(_PROBES))
        layout = next((each for each in layouts if by_layout(probes, each, dtype).count()), None)
        if layout is None:
            break
        values = by_layout(text.gather(left), layout, dtype).cast(dtype)
        parsed, left = parsed.scatter(left, values), left.filter(values.is_null())
    return parsed
