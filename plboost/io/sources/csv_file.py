"""One CSV file as a header and batches of text. DuckDB finds its dialect, checks its quoting and parses it."""

import glob
import io
import os
import re
import shutil
import statistics
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import cache
from itertools import islice
from tempfile import TemporaryDirectory
from typing import Any

import polars as pl

from plboost.errors import PlboostError
from plboost.io.sources.cells import looks_like_number
from plboost.io.storage.failures import attempting
from plboost.io.storage.files import open_file
from plboost.io.storage.locations import StorageOptions, is_remote, suffix

_CODECS = {".gz": "gzip", ".zst": "zstd"}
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
        if self.separator is not None and len(self.separator.encode()) != 1:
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


class CsvFile:
    def __init__(self, location: str, form: CsvFormat, options: StorageOptions) -> None:
        self.location, self._form, self._options = location, form, options
        self._needs_copy = is_remote(location) or suffix(location) in _CODECS or form.skip_rows > 0
        self._copy: TemporaryDirectory[str] | None = None
        with self._reading():
            found = self._dialect()
            if found is None and not self._needs_copy:
                self._needs_copy = True  # DuckDB takes one kind of line end in a file.
                found = self._dialect()
            if found is None:
                raise PlboostError(
                    f"{location} has a quoted field that does not end where its closing quote is, or that has "
                    'none. Write a quote inside such a field as "" or \\".'
                )
            self.separator, self._escape, self._width = found
            self._above, self.header = self._find_header()

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_copy": None}

    def _path(self) -> str:
        """For DuckDB, which takes it as a pattern. A copy is plain local text, less the lines to skip."""
        import pyarrow as pa

        if not self._needs_copy:
            return glob.escape(self.location)
        if self._copy is None:
            copy = TemporaryDirectory(prefix="plboost-")
            with (
                open_file(self.location, self._options) as stored,
                pa.input_stream(stored, compression=_CODECS.get(suffix(self.location))) as unpacked,
                open(os.path.join(copy.name, "rows.csv"), "w", encoding="utf-8", newline="") as plain,
            ):
                text = io.TextIOWrapper(unpacked, encoding="utf-8")
                for _ in islice(text, self._form.skip_rows):  # DuckDB would heed a quote in them.
                    pass
                shutil.copyfileobj(text, plain)
            self._copy = copy
        return glob.escape(os.path.join(self._copy.name, "rows.csv"))

    def _sniff(self, **given: Any) -> tuple[str, str, int] | None:
        """The separator, the escape character and the number of fields, if any reading fits."""
        import duckdb

        given |= {"all_varchar": True, "quote": '"', "comment": "", "ignore_errors": False, **_LIMITS}
        settings = ", ".join(f"{name} = ${name}" for name in given)
        query = f"SELECT Delimiter, Escape, len(Columns) FROM sniff_csv($path, {settings})"
        with _cursor() as cursor:
            try:
                separator, escape, width = cursor.execute(query, {"path": self._path(), **given}).fetchone()
            except duckdb.InvalidInputException:
                return None
        return separator, escape if escape == "\\" else '"', width

    def _dialect(self) -> tuple[str, str, int] | None:
        separator = self._form.separator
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
        with _cursor() as cursor:
            rows = cursor.read_csv(
                self._path(),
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
        numbers = [
            name for name, is_one in zip(header, looks_like_number(pl.Series(header)), strict=True) if is_one
        ]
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

    def batches(self) -> Iterator[pl.DataFrame]:
        """The cells below the header, by their place in it. Blank rows are none, and empty cells are null."""
        pending, width = self._above + 1, len(self.header)
        with self._reading():
            for batch in self._rows(max(_HEAD_ROWS, _CELLS_PER_BATCH // self._width)):
                rows, pending = batch.slice(pending), max(0, pending - len(batch))
                if width > 1:
                    rows = _without_blank_rows(rows)
                if _without_blank_rows(rows[:, width:]).height:
                    raise self._too_many_fields()
                if rows.height:
                    cells = pl.concat(rows[:, :width])
                    cells = cells.set(cells.is_in(["", *self._form.null_values]), None)
                    yield pl.DataFrame(
                        {str(at): cells.slice(at * rows.height, rows.height) for at in range(width)}
                    )

    def _too_many_fields(self, where: str = "") -> PlboostError:
        return PlboostError(
            f"{self.location} has a row with more fields than its header{where}. {_SKIP_ADVICE} "
            "Otherwise check --separator (separator=), and that fields holding it are quoted."
        )

    @contextmanager
    def _reading(self) -> Iterator[None]:
        with attempting(f"read {self.location}", self._options):
            try:
                yield
            except Exception as error:
                if isinstance(error, UnicodeError) or "not utf-8 encoded" in str(error):
                    raise PlboostError(f"{self.location} is not UTF-8 text. Save it as UTF-8.") from None
                if found := re.search(r"Line: (\d+).*Expected Number of Columns", str(error), re.DOTALL):
                    raise self._too_many_fields(f", on line {found[1]}") from None
                raise


def _without_blank_rows(rows: pl.DataFrame) -> pl.DataFrame:
    blank = pl.int_range(rows.height if rows.width else 0, eager=True)
    for cells in rows:
        if blank.is_empty():
            break
        blank = blank.filter(cells.gather(blank).str.strip_chars(" \t\r\n\x1a").fill_null("") == "")
    return rows if blank.is_empty() else rows.filter(~pl.int_range(pl.len()).is_in(blank.implode()))
