"""CSV text as a header and batches of cells. DuckDB finds its dialect, checks its quoting and parses it."""

import copy
import glob
import re
import statistics
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any

import numpy as np
import polars as pl

from plboost.errors import PlboostError
from plboost.io.sources.cells import looks_like_number
from plboost.io.sources.csv_text import NEXT_FILE, CsvText, as_one_file
from plboost.io.storage.failures import attempting
from plboost.runtime.arrays import Ints

_LIMITS = {"max_line_size": 1 << 24, "buffer_size": 1 << 25}
_TITLE_LINES = 10
_HEAD_ROWS = 100
_CELLS_PER_BATCH = 1 << 20
_SKIP_ADVICE = "If a title stands above the header, give the number of its lines to --skip-rows (skip_rows=)."


@dataclass(frozen=True)
class CsvFormat:
    decimal_comma: bool | None = None
    date_format: str | None = None
    separator: str | None = None
    skip_rows: int = 0
    null_values: tuple[str, ...] = ()
    text_columns: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if self.decimal_comma not in (None, True, False):
            raise PlboostError(f"decimal_comma must be True or False, not {self.decimal_comma!r}.")
        if not isinstance(self.date_format, str | None):
            raise PlboostError(f"date_format must be text, such as '%d/%m/%Y', not {self.date_format!r}.")
        if self.separator is not None and (
            not isinstance(self.separator, str) or len(self.separator.encode()) != 1
        ):
            raise PlboostError(f"The separator must be one ASCII character, not {self.separator!r}.")
        if not isinstance(self.skip_rows, int) or self.skip_rows < 0:
            raise PlboostError(f"skip_rows must be a whole number, 0 or more, not {self.skip_rows!r}.")


@cache
def _database() -> Any:
    import duckdb

    # Left to itself it would cache whole files in memory, and download extensions.
    settings = {
        "threads": 1,
        "memory_limit": "512MB",
        "temp_directory": "",
        "autoload_known_extensions": False,
    }
    return duckdb.connect(config=settings)  # type: ignore[arg-type]


def _cursor() -> "closing[Any]":
    return closing(_database().cursor().execute("SET enable_progress_bar = false"))


class CsvRows:
    """Those of one file, or of several small ones that start with the same header."""

    def __init__(self, text: CsvText, form: CsvFormat) -> None:
        self.texts, self.location, self._form = [text], text.location, form
        with reading(text):
            found = self._dialect(form.separator)
            if found is None and not text.needs_copy:
                text.needs_copy = True  # DuckDB takes one kind of line end in a file.
                found = self._dialect(form.separator)
            if found is None:
                raise PlboostError(
                    f"{self.location} has a quoted field that does not end where its closing quote is, or that "
                    'has none. Write a quote inside such a field as "" or \\".'
                )
            self.separator, self._escape, self._width = found
            self._above, self.header = self._find_header()

    @classmethod
    def of_alike(cls, texts: Sequence[CsvText], form: CsvFormat) -> list["CsvRows"]:
        """Files with one first line are read as one, unless they differ or have a fault that needs a name."""
        first = cls(texts[0], form)
        if len(texts) > 1 and not first._above:
            joined = copy.copy(first)
            joined.texts = list(texts)
            with suppress(PlboostError), reading(texts[0]):
                if (found := joined._dialect(first.separator)) and found[2] == first._width:
                    joined._escape = found[1]
                    deque(joined.batches(), 0)
                    return [joined]
        return [first, *(cls(text, form) for text in texts[1:])]

    def _sniff(self, **given: Any) -> tuple[str, str, int] | None:
        """The separator, the escape character and the number of fields, if any reading fits."""
        import duckdb

        given |= {"all_varchar": True, "quote": '"', "comment": "", "ignore_errors": False, **_LIMITS}
        settings = ", ".join(f"{name} = ${name}" for name in given)
        query = f"SELECT Delimiter, Escape, len(Columns) FROM sniff_csv($path, {settings})"
        with _cursor() as cursor, as_one_file(self.texts) as path:
            try:
                given["path"] = glob.escape(path)
                separator, escape, width = cursor.execute(query, given).fetchone()
            except duckdb.InvalidInputException:
                return None
        return separator, escape if escape == "\\" else '"', width

    def _dialect(self, separator: str | None) -> tuple[str, str, int] | None:
        if separator is None:
            # Told nothing of the header, DuckDB would skip it to cut "1,5;2,5" at its commas.
            starts = [{"skip": lines} for lines in range(_TITLE_LINES)]
            tries: list[dict[str, Any]] = [*starts, {"null_padding": True}]
            readings = filter(None, (self._sniff(sample_size=_HEAD_ROWS, **each) for each in tries))
            separator = next((found for found, _, width in readings if width > 1), ",")
        # Only the whole file shows how it escapes a quote, and that every quote is closed.
        return self._sniff(delim=separator, null_padding=True, sample_size=-1)

    def _rows(self, rows_per_batch: int) -> Iterator[pl.DataFrame]:
        """Every row as it is written. A null is a field that its row is too short to have."""
        with as_one_file(self.texts) as path, _cursor() as cursor:
            rows = cursor.read_csv(
                glob.escape(path),
                auto_detect=False,
                header=False,
                hive_partitioning=False,
                columns={str(at): "VARCHAR" for at in range(self._width)},
                sep=self.separator,
                quotechar='"',
                escapechar=self._escape,
                null_padding=True,
                parallel=False,
                # With one column, a blank line is the only way to write a missing value.
                na_values="\n" if self._width > 1 else "",
                allow_quoted_nulls=False,
                **_LIMITS,
            )
            yield from map(pl.DataFrame, rows.to_arrow_reader(rows_per_batch))

    def _find_header(self) -> tuple[int, list[str]]:
        """The first row that names most columns. DuckDB takes a spreadsheet's title, "Sales,,,", for one."""
        head = next(self._rows(_HEAD_ROWS), pl.DataFrame()).rows()
        filled = [[at for at, cell in enumerate(row) if cell and cell.strip()] for row in head]
        if not any(filled):
            raise PlboostError(f"{self.location} is empty.")
        reach = statistics.median_low(places[-1] for places in filled if places)
        most = max(map(len, filled))
        # A saved row index has no name.
        named = [len({0, *places}) if places else 0 for places in filled]
        above = next(at for at, row in enumerate(head) if 2 * named[at] > most and row[reach] is not None)
        header = [name for name in head[above] if name is not None]
        if "\0" in "".join(header):
            raise PlboostError(f"{self.location} is not UTF-8 text. Save it as UTF-8.")
        numbers = _numbers_among(tuple(header))
        fractions = sum(not name.strip(" -").isdecimal() for name in numbers)
        if numbers and any(filled[:above]) and not self._form.skip_rows:
            raise PlboostError(
                f"{self.location} has no clear header: the first row to fill its columns holds {numbers[0]!r}. "
                f"{_SKIP_ADVICE} Otherwise check --separator (separator=), and that each column has a name."
            )
        if len(header) > 1 and 2 * fractions >= len(header):
            raise PlboostError(
                f"{self.location} starts with numbers, not column names. "
                "Add a header, or lower --skip-rows (skip_rows=)."
            )
        return above, header

    def batches(self) -> Iterator[tuple[pl.DataFrame, Ints]]:
        """The cells below the header, by their place in it, and which of the texts each row is from.

        Blank rows are none, and empty cells are null.
        """
        pending, width, reached = self._above + 1, len(self.header), 0
        with reading(self.texts[0]):
            for batch in self._rows(max(_HEAD_ROWS, _CELLS_PER_BATCH // self._width)):
                rows, pending = batch.slice(pending), max(0, pending - len(batch))
                if width > 1:
                    rows = _without_blank_rows(rows)
                if _without_blank_rows(rows[:, width:]).height:
                    raise _too_many_fields(self.location)
                texts = np.full(rows.height, reached)
                if len(self.texts) > 1:
                    is_start = rows.to_series().eq_missing(NEXT_FILE).to_numpy()
                    rows, texts = rows.filter(~is_start), (texts + is_start.cumsum())[~is_start]
                    reached += int(is_start.sum())
                if rows.height:
                    cells = pl.concat(rows[:, :width])
                    is_null = cells == ""
                    if markers := list(self._form.null_values):
                        is_null |= cells.is_in(markers) | cells.str.strip_chars().is_in(markers)
                    cells = cells.set(is_null, None)
                    columns = {str(at): cells.slice(at * rows.height, rows.height) for at in range(width)}
                    yield pl.DataFrame(columns), texts
        if reached + 1 != len(self.texts):
            raise PlboostError(f"{self.location} or a file after it has a quoted field that does not end.")


@contextmanager
def reading(text: CsvText) -> Iterator[None]:
    with attempting(f"read {text.location}", text.options):
        try:
            yield
        except Exception as error:
            if isinstance(error, UnicodeError) or "not utf-8 encoded" in str(error):
                raise PlboostError(f"{text.location} is not UTF-8 text. Save it as UTF-8.") from None
            if found := re.search(r"Line: (\d+).*Expected Number of Columns", str(error), re.DOTALL):
                raise _too_many_fields(text.location, f", on line {found[1]}") from None
            raise


def _too_many_fields(location: str, where: str = "") -> PlboostError:
    return PlboostError(
        f"{location} has a row with more fields than its header{where}. {_SKIP_ADVICE} "
        "Otherwise check --separator (separator=), and that fields holding it are quoted."
    )


@lru_cache(maxsize=8)
def _numbers_among(names: tuple[str, ...]) -> list[str]:
    return pl.Series(names).filter(looks_like_number(pl.Series(names))).to_list()


def _without_blank_rows(rows: pl.DataFrame) -> pl.DataFrame:
    blank = pl.int_range(rows.height if rows.width else 0, eager=True)
    for cells in rows:
        if blank.is_empty():
            break
        blank = blank.filter(cells.gather(blank).str.strip_chars(" \t\r\n\x1a").fill_null("") == "")
    return rows if blank.is_empty() else rows.filter(~pl.int_range(pl.len()).is_in(blank.implode()))
