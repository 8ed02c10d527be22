"""CSV files as one table: their columns bound by name, and their text given types."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial

import polars as pl

from plboost.data.batches import Stream
from plboost.errors import PlboostError, suggest
from plboost.io.sources.base import Request
from plboost.io.sources.cells import Spelling
from plboost.io.sources.census import DateCensus, NumberCensus
from plboost.io.sources.csv_file import CsvFile, CsvFormat
from plboost.io.sources.listing import for_each
from plboost.io.sources.looks import Looks, looks, sample, stacked
from plboost.io.sources.loose import LooseFiles
from plboost.io.sources.misfits import parse_or_refuse
from plboost.io.sources.partitions import folder_column

_TEXT = Spelling(pl.String())


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class CsvFiles(LooseFiles):
    form: CsvFormat
    #: Shared by every narrowing of the source, so that each file is fetched and sniffed once.
    opened: dict[str, CsvFile] = field(default_factory=dict)

    def _open(self, file: str) -> CsvFile:
        if file not in self.opened:
            self.opened[file] = CsvFile(file, self.form, self.options)
        return self.opened[file]

    def read(self, request: Request) -> pl.LazyFrame:
        known = dict.fromkeys(
            [*(request.dtypes or ()), *request.filtered, *request.names, *self.form.text_columns]
        )
        tables = []
        for file in for_each(self._open, self.files):
            tables.append(_Table(file, _bound_names(file, known)))
            known |= dict.fromkeys(tables[-1].names)
        names = list(dict.fromkeys(name for table in tables for name in table.names))
        for name in self.form.text_columns:
            if name not in names:
                raise PlboostError(
                    f"{self.name} has no column {name!r} to keep as text. {suggest(name, names)}"
                )

        spellings, totals = self._choose(tables, names, request)
        schema = {name: spelling.dtype for name, spelling in spellings.items()}
        schema |= {name: dtype for name, dtype in self.folder_dtypes.items() if name not in schema}
        parts = []
        for table, folders, totals_row in zip(tables, self.partitions, totals, strict=True):
            keys = [key for key in folders if key not in table.names]
            others = [
                *(folder_column(key, folders[key], schema[key]) for key in keys),
                *self.fill_absent(
                    table.file.location, [*table.names, *keys], schema, request.dtypes_of(schema)
                ),
            ]
            parts.append(_Part(table, totals_row, {each.meta.output_name(): each for each in others}))
        return Stream(partial(_typed_batches, parts, spellings), schema, self.files).lazy()

    def _choose(
        self, tables: list["_Table"], names: list[str], request: Request
    ) -> tuple[dict[str, Spelling], list[int | None]]:
        """Fitting types every column. Scoring types those that it uses, and carries the rest as text."""
        given = dict.fromkeys(self.form.text_columns, _TEXT.dtype)
        given |= {name: dtype for name, dtype in (request.dtypes_of(names) or {}).items() if dtype != pl.Null}
        typed = {
            name for name in names if request.dtypes is None or name in given or name in request.filtered
        }
        unnamed = {name for table in tables for raw, name in table.pairs() if not raw.strip()}
        samples = sample(
            (batch for table in tables for batch in table.batches(names)),
            [name for name in names if given.get(name) != pl.String],
            {name for name in typed if name not in given or given[name].is_temporal()} | unnamed,
        )
        # Separators at the ends of lines make no column.
        names = [name for name in names if name in samples or name in given or name not in unnamed]
        found = looks(samples, self.form.date_format)
        columns = {name: found.get(name, Looks(pl.String())) for name in names}
        columns |= {name: Looks(given[name], columns[name].layouts) for name in names if name in given}

        numbers = NumberCensus(
            [name for name in names if columns[name].dtype.is_numeric()],
            self.form.decimal_comma,
            all(table.file.separator == "," for table in tables),
        )
        dated = {name: columns[name] for name in names if columns[name].dtype in (pl.Date, pl.Datetime)}
        dates = DateCensus(
            {name: each for name, each in dated.items() if name in typed}, self.form.date_format
        )
        for table in tables:
            numbers.start_file()
            for batch in table.batches(names):
                numbers.add(batch)
                dates.add(batch)
        settled = numbers.spellings() | dates.spellings()
        spellings = {name: settled.get(name, Spelling(columns[name].dtype)) for name in names}
        spellings |= {
            name: replace(spellings[name], dtype=given[name])
            for name in names
            if columns[name].dtype.is_float()
        }
        return {name: spellings[name] if name in typed else _TEXT for name in names}, numbers.totals_rows()


def _bound_names(file: CsvFile, known: Collection[str]) -> list[str]:
    """The header's names without padding, each spelt as the known name that differs from it only in case."""
    names = [raw if raw in known else raw.strip() for raw in file.header]
    for at in [at for at, name in enumerate(names) if not name][1:]:
        names[at] = f"Unnamed: {at}"
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise PlboostError(f"{file.location} has two columns named {repeated[0]!r}. Rename one.")
    absent = {name.casefold(): name for name in set(known).difference(names)}
    alike = Counter(name.casefold() for name in names)
    return [
        absent.get(name.casefold(), name) if name not in known and alike[name.casefold()] == 1 else name
        for name in names
    ]


@dataclass(frozen=True)
class _Table:
    file: CsvFile
    names: list[str]

    def pairs(self) -> Iterator[tuple[str, str]]:
        return zip(self.file.header, self.names, strict=True)

    def batches(self, names: list[str]) -> Iterator[pl.DataFrame]:
        """The text of these columns, with nulls for any that the file lacks."""
        places = {name: at for at, name in enumerate(self.names)}
        for batch in self.file.batches():
            nothing = pl.Series(dtype=pl.String).clear(len(batch))
            yield pl.DataFrame(
                {name: batch.to_series(places[name]) if name in places else nothing for name in names}
            )


@dataclass(frozen=True)
class _Part:
    table: _Table
    totals_row: int | None
    #: The columns that come from its folders or that it lacks.
    others: Mapping[str, pl.Expr]


def _typed_batches(
    parts: list[_Part], spellings: Mapping[str, Spelling], names: list[str]
) -> Iterator[pl.DataFrame]:
    for part in parts:
        alike = defaultdict(list)
        for name in names:
            if name not in part.others and spellings[name] != _TEXT:
                alike[spellings[name]].append(name)
        # Where a space follows the separator in the header, it does so in every row.
        spaced = {name for raw, name in part.table.pairs() if raw.startswith(" ") and raw != name}
        start = 0
        for batch in part.table.batches(names):
            totals, start = -1 if part.totals_row is None else part.totals_row - start, start + len(batch)
            if 0 <= totals < len(batch):
                batch = pl.concat([batch[:totals], batch[totals + 1 :]])
            columns = batch.to_dict()
            for name in spaced.intersection(names):
                text = columns[name].alias("").str.strip_chars_start()
                columns[name] = text.set(text == "", None)
            for spelling, group in alike.items():
                values = parse_or_refuse(stacked(batch, group), spelling, group, part.table.file.location)
                columns |= {name: values.slice(at * len(batch), len(batch)) for at, name in enumerate(group)}
            yield pl.DataFrame(columns).with_columns(
                part.others[name] for name in names if name in part.others
            )
