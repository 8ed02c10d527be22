"""Decide what kind of data an argument names, and pin it."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from typing import Any, Literal, get_args

from plboost.errors import PlboostError, suggest
from plboost.io.sources import listing, tables
from plboost.io.sources.base import Dataset, Dtypes, Source
from plboost.io.sources.columnar import ColumnarFiles
from plboost.io.sources.csv import CsvFiles
from plboost.io.sources.csv_rows import CsvFormat
from plboost.io.sources.delta import pin_delta
from plboost.io.sources.frames import pin_frame
from plboost.io.sources.iceberg import pin_iceberg
from plboost.io.sources.loose import refuse_table_files
from plboost.io.sources.partitions import partition_values
from plboost.io.storage.failures import attempting
from plboost.io.storage.locations import StorageOptions, locate
from plboost.runtime.forks import refuse_if_forked

InputFormat = Literal["parquet", "ipc", "csv", "delta", "iceberg"]


def scan(
    path: Any,
    *,
    where: str | None = None,
    format: InputFormat | None = None,
    version: int | str | datetime | None = None,
    separator: str | None = None,
    decimal_comma: bool | None = None,
    skip_rows: int = 0,
    null_values: str | Sequence[str] = (),
    date_format: str | None = None,
    text_columns: str | Sequence[str] = (),
    storage_options: StorageOptions = None,
) -> Source:
    """Open data with options that a bare path cannot carry.

    Args:
        path: A file, folder, glob or list of them, a Delta or Iceberg table, or a frame.
        where: A SQL condition that rows must meet, such as `"day >= '2024-01-01'"`.
        format: What the path holds, where its name does not say.
        version: A Delta version, an Iceberg snapshot id, tag or branch, or a time (UTC unless it says).
        separator: CSV: the character between fields. By default it is found from the file.
        decimal_comma: CSV: whether `1,500` is one and a half, where nothing else in the file shows it.
        skip_rows: CSV: the number of lines above the header, where they are not plainly a title.
        null_values: CSV: further spellings of a missing value, in any column. An empty field is always one,
            and `NA`, `NULL` and the like are among numbers and dates.
        date_format: CSV: how dates or times are written, such as `"%d/%m/%Y"`, where the file leaves doubt.
        text_columns: CSV: columns that are categories although they look like numbers or dates.
        storage_options: Settings and credentials for an object store, named as Polars names them.
    """
    refuse_if_forked()
    if format is not None and format not in get_args(InputFormat):
        raise PlboostError(f"Unknown input format {format!r}. {suggest(format, get_args(InputFormat))}")
    markers, texts = _each("null_values", null_values), _each("text_columns", text_columns)
    csv = CsvFormat(decimal_comma, date_format, separator, skip_rows, markers, texts)
    dataset = _pin(path, format, version, csv, storage_options or None)
    if where is None:  # Otherwise only the files that it keeps are looked at.
        refuse_table_files(Source(dataset).name, dataset.files, dataset.options)
    if version is not None and dataset.version is None:
        raise PlboostError(
            f"Only Delta and Iceberg tables have versions, and {Source(dataset).name} is neither."
        )
    return Source(dataset, where)


def open_source(
    data: Any,
    *,
    storage_options: StorageOptions = None,
    dtypes: Dtypes = None,
    names: Iterable[object] = (),
    numbers: Iterable[object] = (),
    categories: Mapping[str, Sequence[str]] | None = None,
) -> Source:
    """Pin `data`. `dtypes` is None for fitting, and otherwise the types of the columns that a model needs.

    A CSV file gives types to those columns and to any others in `names`, which its header may spell in another
    letter case, and its cells may stray from the model's `categories` by padding.
    Those in `numbers` keep their stored numbers, even if pandas made categories of them.
    """
    refuse_if_forked()
    source = data if isinstance(data, Source) else scan(data, storage_options=storage_options)
    named, kept = _texts([*source.names, *names]), _texts([*source.numbers, *numbers])
    if (named, kept) != (source.names, source.numbers):
        source = replace(source, names=named, numbers=kept)
    return source if dtypes is None else replace(source, dtypes=dict(dtypes), categories=categories or {})


def _texts(options: Iterable[object]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(option for option in options if isinstance(option, str)))


def _each(option: str, values: str | Sequence[str] | None) -> tuple[str, ...]:
    # Polars and pandas take a dict of markers by column, whose keys must not pass for the markers.
    is_list = isinstance(values, Iterable) and not isinstance(values, str | Mapping)
    each: tuple[Any, ...] = () if values is None else tuple(values) if is_list else (values,)
    if not all(isinstance(value, str) for value in each):
        raise PlboostError(f"{option} takes text, or a list of texts, not {values!r}.")
    return each


def _pin(
    data: Any, format: InputFormat | None, version: tables.Version, csv: CsvFormat, options: StorageOptions
) -> Dataset:
    paths = list(data) if isinstance(data, list | tuple) else [data]
    if paths and all(isinstance(path, str | os.PathLike) for path in paths):
        name = os.fspath(paths[0]) + (f" and {len(paths) - 1} more" if len(paths) > 1 else "")
        with attempting(f"read {name}", options):
            return _pin_paths(name, [locate(path) for path in paths], format, version, csv, options)
    with attempting(f"read the {type(data).__name__}", options):
        if tables.is_delta_table(data):
            return pin_delta(data, version, options)
        if tables.is_iceberg_table(data):
            return pin_iceberg(data, version, options)
        return pin_frame(data)


def _pin_paths(
    name: str,
    locations: list[str],
    format: InputFormat | None,
    version: tables.Version,
    csv: CsvFormat,
    options: StorageOptions,
) -> Dataset:
    first = locations[0]
    kind = tables.kind_of(first, options) if len(locations) == 1 else None
    if kind == "delta" and format in (None, "delta"):
        return pin_delta(first, version, options)
    if kind == "iceberg" and format in (None, "iceberg"):
        return pin_iceberg(first, version, options)
    if format == "delta" or format == "iceberg":
        raise PlboostError(f"There is no {format.title()} table at {name}.")

    found = {file: location for location in locations for file in listing.expand(location, options)}
    files = tuple(found)
    try:
        format = format or listing.common_format(files)
    except PlboostError:
        refuse_table_files(name, files, options)  # The likelier reason for files of other kinds.
        raise
    pinned: dict[str, Any] = {
        "name": name,
        "options": options,
        "roots": tuple(locations),
        "files": files,
        "partitions": tuple(partition_values(found)),
    }
    return CsvFiles(**pinned, form=csv) if format == "csv" else ColumnarFiles(**pinned, format=format)
