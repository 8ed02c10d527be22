"""CSV files. Polars reads every cell as text, and `cells` gives the types."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import groupby

import polars as pl

from plboost.data.schema import column
from plboost.errors import PlboostError, suggest
from plboost.io.sources.base import Dtypes, Request
from plboost.io.sources.cells import CellFormat, infer_dtypes, parse_cells, widen_where_needed
from plboost.io.sources.listing import for_each
from plboost.io.sources.loose import LooseFiles, in_order
from plboost.io.storage.failures import FAILURES
from plboost.io.storage.locations import suffix
from plboost.io.storage.logins import polars_login

_FILE = "plboost: the file of this row"
_SEPARATORS = ",;\t|"
_REPEATED_NAME = re.compile(r"(.*)_duplicated_\d+")
_SKIP_ADVICE = "If a title stands above the header, give the number of its lines to --skip-rows (skip_rows=)."


@dataclass(frozen=True)
class CsvFormat(CellFormat):
    separator: str | None = None
    skip_rows: int = 0
    null_values: tuple[str, ...] = ()
    text_columns: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if self.separator is not None and len(self.separator.encode()) != 1:
            raise PlboostError(f"The separator must be one ASCII character, not {self.separator!r}.")
        if not isinstance(self.skip_rows, int) or self.skip_rows < 0:
            raise PlboostError(f"skip_rows must be a whole number, 0 or more, not {self.skip_rows!r}.")


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class CsvFiles(LooseFiles):
    form: CsvFormat

    def scan_file(self, file: str) -> pl.LazyFrame:
        return self._scan([file])

    def _separator(self, file: str) -> str:
        return self.form.separator or (
            "\t" if ".tsv" in (suffix(file), suffix(file.rpartition(".")[0])) else ","
        )

    def _scan(self, files: list[str], path_column: str | None = None) -> pl.LazyFrame:
        return pl.scan_csv(
            files,
            separator=self._separator(files[0]),
            skip_lines=self.form.skip_rows,
            null_values=["", *self.form.null_values],
            infer_schema=False,
            glob=False,
            include_file_paths=path_column,
            **polars_login(self.options),
        )

    @cached_property
    def headers(self) -> list[list[str]]:
        return for_each(self._header, self.files)

    def _header(self, file: str) -> list[str]:
        try:
            names = self.scan_file(file).collect_schema().names()
            if (fault := self._header_fault(file, names)) is None:
                self.scan_file(file).head(10).collect()
                return names
        except FAILURES as error:
            raise self.explain(file, error) from None
        raise PlboostError(f"{file} {fault}")

    def _header_fault(self, file: str, names: list[str]) -> str | None:
        line = self._separator(file).join(names)
        if "\0" in line or "\ufffd" in line:
            return "is not UTF-8 text. Save it as UTF-8."
        if "\r" in line.replace("\r\n", ""):
            return "ends its lines with a bare carriage return. Save it with LF or CRLF line ends."
        if line.startswith("sep="):
            return f"starts with {line!r}. Add --skip-rows 1 (skip_rows=1), and that --separator."
        likeliest = max(_SEPARATORS, key=line.count)
        if len(names) <= line.count(likeliest) and self.form.separator != likeliest and len(names) <= 2:
            return f"seems to be separated by {likeliest!r}. Give that to --separator (separator=)."
        unnamed = sum(name == "" or name.startswith("_duplicated_") for name in names)
        if unnamed > 1 and 2 * unnamed >= len(names):
            return f"has {unnamed} columns without a name in its header. {_SKIP_ADVICE}"
        if len(names) > 1 and 2 * sum(bool(re.fullmatch(r"-?\d+[.,]\d+", name)) for name in names) >= len(
            names
        ):
            return "starts with numbers, not column names. Add a header, or lower --skip-rows (skip_rows=)."
        for name in names:
            if (repeated := _REPEATED_NAME.fullmatch(name)) and repeated[1] and repeated[1] in names:
                return f"has two columns named {repeated[1]!r}. Rename one."
        return None

    def explain(self, file: str, error: BaseException) -> PlboostError:
        if "more fields" in str(error):
            return PlboostError(
                f"{file} has a row with more fields than its header. {_SKIP_ADVICE} "
                "Otherwise check --separator (separator=), and that fields holding it are quoted."
            )
        if "utf-8" in str(error).lower():
            return PlboostError(f"{file} is not UTF-8 text. Save it as UTF-8.")
        return super().explain(file, error)

    def read(self, request: Request) -> pl.LazyFrame:
        dtypes, filtered = request.dtypes, request.filtered
        names = list(dict.fromkeys(name for header in self.headers for name in header))
        for name in self.form.text_columns:
            if name not in names:
                raise PlboostError(
                    f"{self.name} has no column {name!r} to keep as text. {suggest(name, names)}"
                )
        runs = self._runs()
        stacked = pl.concat([cells for _, cells in runs], how="diagonal", parallel=False)
        types = self._choose_types(stacked, names, dtypes, filtered)
        from_folders = self.folder_dtypes
        schema = {name: types.get(name, pl.String()) for name in names}
        schema |= {name: dtype for name, dtype in from_folders.items() if name not in schema}

        typed = []
        for run, cells in runs:
            header, file = self.headers[run[0]], self.files[run[0]]
            keys = [key for key in self.partitions[run[0]] if key not in header]
            cells = cells.with_columns(self._folder_value(key, run) for key in keys)
            columns = [self._parsed(name, schema[name]) for name in [*header, *keys]]
            typed.append(cells.select(*columns, *self.fill_absent(file, [*header, *keys], schema, dtypes)))
        return in_order(typed, schema)

    def _runs(self) -> list[tuple[list[int], pl.LazyFrame]]:
        """Neighbouring files that have the same columns, and their cells."""
        runs = []
        for _, indices in groupby(
            range(len(self.files)), lambda at: (self.headers[at], [*self.partitions[at]])
        ):
            run = list(indices)
            cells = self._scan([self.files[index] for index in run], path_column=_FILE)
            if len(self.headers[run[0]]) > 1:
                # A blank line is no row. With a single column it is the only way to write a missing value.
                cells = cells.filter(pl.any_horizontal(pl.exclude(_FILE).str.contains(r"[^\s\x1a]")))
            runs.append((run, cells))
        return runs

    def _folder_value(self, key: str, run: list[int]) -> pl.Expr:
        by_file = {self.files[index]: self.partitions[index][key] for index in run}
        return pl.col(_FILE).replace_strict(by_file, return_dtype=pl.String).alias(key)

    def _choose_types(
        self, cells: pl.LazyFrame, names: list[str], dtypes: Dtypes, filtered: frozenset[str]
    ) -> dict[str, pl.DataType]:
        """Fitting types every column. Scoring types those that it uses, and carries the rest as text."""
        given = {name: dtype for name, dtype in (dtypes or {}).items() if name in names and dtype != pl.Null}
        open_names = [name for name in names if name not in given and name not in self.form.text_columns]
        inferred = [name for name in open_names if dtypes is None or name in filtered]
        return widen_where_needed(cells, given, self.form) | infer_dtypes(cells, inferred, self.form)

    def _parsed(self, name: str, dtype: pl.DataType) -> pl.Expr:
        if dtype == pl.String:
            return column(name)
        parse = partial(_parse_column, dtype, self.form)
        return pl.map_batches([column(name), _FILE], parse, dtype, is_elementwise=True).alias(name)


def _parse_column(dtype: pl.DataType, form: CellFormat, columns: Sequence[pl.Series]) -> pl.Series:
    cells, files = columns
    return parse_cells(cells, dtype, form, files)
