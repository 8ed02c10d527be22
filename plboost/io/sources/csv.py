"""CSV files as one table: their columns bound by name, and their text given types."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import groupby

import numpy as np
import polars as pl

from plboost.data.batches import Stream
from plboost.errors import PlboostError, suggest
from plboost.io.sources.base import Request
from plboost.io.sources.cells import Spelling
from plboost.io.sources.census import DateCensus, NumberCensus
from plboost.io.sources.csv_rows import CsvFormat, CsvRows, reading
from plboost.io.sources.csv_text import CsvText
from plboost.io.sources.listing import for_each
from plboost.io.sources.looks import Looks, looks, sample, stacked
from plboost.io.sources.loose import LooseFiles
from plboost.io.sources.misfits import parse_or_refuse
from plboost.io.sources.partitions import PADDED, parse_folder_values, partition_dtypes
from plboost.io.sources.strays import mended, plain_names
from plboost.io.storage.failures import without_secrets
from plboost.runtime.arrays import Ints
from plboost.runtime.progress import log

_TEXT = Spelling(pl.String())
_MOST_FILES_JOINED = 512


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class CsvFiles(LooseFiles):
    has_types = False

    form: CsvFormat
    #: Shared by every narrowing of the source, so that each file is fetched and sniffed once.
    texts: dict[str, CsvText] = field(default_factory=dict)
    opened: dict[tuple[str, ...], list[CsvRows]] = field(default_factory=dict)

    def _first_line(self, file: str) -> bytes | str:
        text = self.texts.setdefault(file, CsvText(file, self.form.skip_rows, self.options))
        with reading(text):
            return text.first_line or file

    def _open(self) -> Iterator[CsvRows]:
        lines = for_each(self._first_line, self.files)
        for _, alike in groupby(
            range(len(lines)), lambda at: (lines[at], [*self.partitions[at]], at // _MOST_FILES_JOINED)
        ):
            if (files := tuple(self.files[at] for at in alike)) not in self.opened:
                self.opened[files] = CsvRows.of_alike([self.texts[file] for file in files], self.form)
            yield from self.opened[files]

    def read(self, request: Request) -> pl.LazyFrame:
        known = dict.fromkeys(
            [
                *(request.dtypes or ()),
                *request.filtered,
                *request.names,
                *request.carried,
                *self.form.text_columns,
            ]
        )
        tables: list[_Table] = []
        for rows in self._open():
            first = tables[-1].files.stop if tables else 0
            tables.append(_Table(rows, _bound_names(rows, known), range(first, first + len(rows.texts))))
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
        from_folders = {
            key: parse_folder_values(
                pl.Series([each.get(key) for each in self.partitions], dtype=pl.String), schema[key]
            )
            for key in self.folder_dtypes
        }
        parts = []
        for table in tables:
            keys = [key for key in self.partitions[table.files.start] if key not in table.names]
            absent = self.fill_absent(
                table.rows.location, [*table.names, *keys], schema, request.dtypes_of(schema)
            )
            in_folders = {key: from_folders[key] for key in keys}
            parts.append(_Part(table, in_folders, {each.meta.output_name(): each for each in absent}))
        for file in totals:
            log.info("Leaving out the row of totals in %s", without_secrets(self.files[file]))
        left_out = np.array([row for rows in totals.values() for row in rows], np.int64)
        texts = [name for name, spelling in spellings.items() if spelling == _TEXT]
        typed = partial(_typed_batches, parts, spellings, left_out, _known_names(tables, texts, request))
        return Stream(typed, schema, self.files).lazy()

    def _choose(
        self, tables: list["_Table"], names: list[str], request: Request
    ) -> tuple[dict[str, Spelling], dict[int, range]]:
        """Fitting types every column. Scoring types those that it uses, and carries the rest as text."""
        used = {*request.filtered, *request.names}
        given = {
            name: dtype
            for name, dtype in request.carried.items()
            if name not in used and (dtype.is_numeric() or dtype.is_temporal() or dtype == pl.Boolean)
        }
        given |= dict.fromkeys(self.form.text_columns, _TEXT.dtype)
        given |= {name: dtype for name, dtype in (request.dtypes_of(names) or {}).items() if dtype != pl.Null}
        typed = {name for name in names if request.dtypes is None or name in given or name in used}
        unnamed = {name for table in tables for raw, name in table.pairs() if not raw.strip()}
        samples = sample(
            (batch for table in tables for batch, _ in table.batches(names)),
            [name for name in names if given.get(name) != pl.String],
            {name for name in typed if name not in given or given[name].is_temporal()} | unnamed,
        )
        # Separators at the ends of lines make no column.
        names = [name for name in names if name in samples or name in given or name not in unnamed]
        if request.dtypes is not None:  # As a label or a key, 007 must not become 7.
            typed -= {
                name
                for name in used.difference(given, request.filtered)
                if any(map(PADDED.fullmatch, samples.get(name, ())))
            }
        found = looks(samples, self.form.date_format)
        columns = {name: found.get(name, Looks(pl.String())) for name in names}
        columns |= {name: Looks(given[name], columns[name].layouts) for name in names if name in given}

        numbers = NumberCensus(
            [name for name in names if columns[name].dtype.is_numeric()],
            self.form.decimal_comma,
            all(table.rows.separator == "," for table in tables),
        )
        dated = {name: columns[name] for name in names if columns[name].dtype in (pl.Date, pl.Datetime)}
        dates = DateCensus(
            {name: each for name, each in dated.items() if name in typed}, self.form.date_format
        )
        keys: dict[str, set[str | None]] = {key: set() for key in request.keys if key in {*names} - typed}
        for table in tables:
            for batch, files in table.batches(names):
                numbers.add(batch, files)
                dates.add(batch)
                for key, values in keys.items():
                    values.update(batch[key].unique())
        settled = numbers.spellings() | dates.spellings()
        spellings = {name: settled.get(name, Spelling(columns[name].dtype)) for name in names}
        spellings |= {
            name: replace(spellings[name], dtype=given[name])
            for name in names
            if columns[name].dtype.is_float()
        }
        spellings |= {name: _TEXT for name in names if name not in typed}
        for key, values in keys.items():
            dtype = partition_dtypes(self.name, [{key: value} for value in values], None).get(key)
            spellings[key] = Spelling(dtype) if dtype is not None and dtype in (pl.Int64, pl.Date) else _TEXT
        return spellings, numbers.totals_rows()


def _known_names(tables: list["_Table"], texts: list[str], request: Request) -> dict[str, pl.Series]:
    if request.dtypes is not None:
        known = request.categories
        return {name: pl.Series(known[name], dtype=pl.String) for name in texts if name in known}
    first = next((batch for table in tables if texts for batch, _ in table.batches(texts)), None)
    return {} if first is None else plain_names(first, texts)


def _bound_names(rows: CsvRows, known: Collection[str]) -> list[str]:
    """The header's names without padding, each spelt as the known name that differs from it only in case."""
    names = [raw if raw in known else raw.strip() for raw in rows.header]
    for at in [at for at, name in enumerate(names) if not name][1:]:
        names[at] = f"Unnamed: {at}"
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise PlboostError(f"{rows.location} has two columns named {repeated[0]!r}. Rename one.")
    absent = {name.casefold(): name for name in set(known).difference(names)}
    alike = Counter(name.casefold() for name in names)
    return [
        absent.get(name.casefold(), name) if name not in known and alike[name.casefold()] == 1 else name
        for name in names
    ]


@dataclass(frozen=True)
class _Table:
    rows: CsvRows
    names: list[str]
    #: Its places among the source's files.
    files: range

    def pairs(self) -> Iterator[tuple[str, str]]:
        return zip(self.rows.header, self.names, strict=True)

    def batches(self, names: list[str]) -> Iterator[tuple[pl.DataFrame, Ints]]:
        """The text of these columns, with nulls for any that it lacks, and each row's file."""
        places = {name: at for at, name in enumerate(self.names)}
        for batch, texts in self.rows.batches():
            nothing = pl.Series(dtype=pl.String).clear(len(batch))
            columns = {name: batch.to_series(places[name]) if name in places else nothing for name in names}
            yield pl.DataFrame(columns), self.files.start + texts

    def location(self, files: Ints, row: int) -> str:
        return self.rows.texts[int(files[row]) - self.files.start].location


@dataclass(frozen=True)
class _Part:
    table: _Table
    #: The columns that its folders give, with a value for each of the source's files.
    in_folders: Mapping[str, pl.Series]
    absent: Mapping[str, pl.Expr]


def _typed_batches(
    parts: list[_Part],
    spellings: Mapping[str, Spelling],
    left_out: Ints,
    known: Mapping[str, pl.Series],
    names: list[str],
) -> Iterator[pl.DataFrame]:
    start = 0
    for part in parts:
        alike = defaultdict(list)
        for name in names:
            if name not in part.in_folders and name not in part.absent and spellings[name] != _TEXT:
                alike[spellings[name]].append(name)
        # Where a space follows the separator in the header, it does so in every row.
        spaced = {name for raw, name in part.table.pairs() if raw.startswith(" ") and raw != name}
        for batch, files in part.table.batches(names):
            is_kept, start = ~np.isin(start + np.arange(len(batch)), left_out), start + len(batch)
            if not is_kept.all():
                batch, files = batch.filter(is_kept), files[is_kept]
            if batch.is_empty():
                continue
            columns, location = batch.to_dict() | mended(batch, known), partial(part.table.location, files)
            for name in spaced.intersection(names):
                text = columns[name].alias("").str.strip_chars_start()
                columns[name] = text.set(text == "", None)
            for spelling, group in alike.items():
                values = parse_or_refuse(stacked(batch, group), spelling, group, location)
                columns |= {name: values.slice(at * len(batch), len(batch)) for at, name in enumerate(group)}
            columns |= {
                name: part.in_folders[name].gather(files) for name in names if name in part.in_folders
            }
            yield pl.DataFrame(columns).with_columns(
                part.absent[name] for name in names if name in part.absent
            )
