"""Decide what kind of destination an argument names, and keep it apart from the source."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, Literal, get_args

from plboost.errors import PlboostError, suggest
from plboost.io.publish.base import Destination
from plboost.io.publish.change import Change, Mode, read_change
from plboost.io.publish.delta import DeltaDestination
from plboost.io.publish.iceberg import IcebergDestination
from plboost.io.publish.parquet_file import ParquetFile
from plboost.io.publish.parquet_folder import ParquetFolder
from plboost.io.sources import Source, listing, tables
from plboost.io.storage.failures import without_secrets
from plboost.io.storage.locations import (
    StorageOptions,
    canonical,
    holds,
    is_file,
    is_remote,
    is_web,
    locate,
    suffix,
)

OutputFormat = Literal["parquet", "delta", "iceberg"]

_OTHER_FORMATS = {".json", ".jsonl", ".ndjson", ".xls", ".xlsx", ".avro", ".orc", ".gz", ".zst"}
_DATA_SUFFIXES = {*filter(None, listing.FORMATS), *_OTHER_FORMATS}


def open_destination(
    target: Any,
    source: Source,
    *,
    mode: Mode,
    format: OutputFormat | None,
    partition_by: tuple[str, ...] | None,
    metadata: Mapping[str, str],
    options: StorageOptions,
    replace_where: str | None = None,
    key: str | Sequence[str] | None = None,
    job_id: str | None = None,
) -> Destination:
    change = read_change(
        mode,
        partition_by=partition_by,
        replace_where=replace_where,
        key=key,
        job_id=job_id,
        source_filter=source.filter_columns,
    )
    if format is not None and format not in get_args(OutputFormat):
        raise PlboostError(f"Unknown output format {format!r}. {suggest(format, get_args(OutputFormat))}")
    common = {"name": name_of(target), "change": change, "metadata": metadata, "options": options}
    destination = _choose(target, format, common)
    _keep_apart(destination, source)
    return destination


def name_of(target: Any) -> str:
    if tables.is_delta_table(target):
        return without_secrets(locate(target.table_uri))
    if tables.is_iceberg_table(target):
        return ".".join(target.name())
    if isinstance(target, str | os.PathLike):
        return without_secrets(os.fspath(target))
    raise PlboostError(
        f"The destination must be a path, or a Delta or Iceberg table, not {type(target).__name__}."
    )


def _choose(target: Any, format: OutputFormat | None, common: dict[str, Any]) -> Destination:
    name, options, change = common["name"], common["options"], common["change"]
    found = tables.kind_of(target, options)
    if found is not None and found != (format or found):
        raise PlboostError(
            f"{name} is a table of the {found.title()} format, so it cannot take format={format!r}."
        )
    format_ = format or found
    if tables.is_iceberg_table(target):
        return IcebergDestination(**common, catalog=target.catalog, identifier=target.name())
    if format_ == "iceberg":
        catalog, identifier = tables.open_catalog(os.fspath(target), options)
        return IcebergDestination(**common, catalog=catalog, identifier=identifier)

    location, common["options"] = tables.delta_address(target, options)
    if is_web(location) or "*" in location:
        raise PlboostError(f"Cannot write to {name}. Give one path, or the URL of an object store.")
    if table := listing.enclosing_table([canonical(location)], common["options"]):
        raise PlboostError(
            f"{name} lies inside the {table[1].title()} table {table[0]}. Choose another place."
        )
    if format_ == "delta":
        return DeltaDestination(**common, location=location)
    if format_ not in (None, "parquet"):
        raise PlboostError(f"{name} is a Hudi table, which plboost cannot write.")

    if change.mode == "merge":
        raise PlboostError(
            f'mode="merge" needs a table, and {name} would be plain Parquet. '
            'Write one with format="delta" (--format delta), or Iceberg.'
        )
    is_folder = change.partition_by or os.fspath(target).endswith(("/", os.sep)) or os.path.isdir(location)
    if not is_folder and (suffix(location) in _DATA_SUFFIXES or is_file(location, common["options"])):
        return _one_file(location, change, common)
    if is_remote(location):
        raise PlboostError(
            f"An object store cannot publish the folder {name} in one step, so readers could see half of it. "
            'Write a table, with format="delta" (--format delta) or Iceberg, or one .parquet file.'
        )
    return ParquetFolder(**common, location=location)


def _one_file(location: str, change: Change, common: dict[str, Any]) -> ParquetFile:
    if listing.FORMATS.get(suffix(location)) in ("csv", "ipc") or suffix(location) in _OTHER_FORMATS:
        raise PlboostError(
            f"Scores are written as Parquet, so {common['name']} would mislead. End it in .parquet."
        )
    if change.is_incremental:
        action = (
            "be appended to" if change.mode == "append" else "be replaced in part, as it has no partitions"
        )
        raise PlboostError(
            f"One Parquet file cannot {action}. In place of {common['name']} give a folder, "
            'or a table with format="delta" (--format delta).'
        )
    return ParquetFile(**common, location=location)


def _keep_apart(destination: Destination, source: Source) -> None:
    """Output inside the source would be scored again next time, and output around it would replace it."""
    written = canonical(destination.place())
    for place in source.dataset.places():
        if listing.is_pattern(place):
            start = listing.fixed_part(place)
            pattern = canonical(start) + place[len(start) :]
            inside = listing.matches(pattern, written) or (
                not isinstance(destination, ParquetFile) and listing.may_match_below(pattern, written)
            )
            relation = "lies inside" if inside else None
        else:
            read = canonical(place)
            relation = "is" if read == written else "holds" if holds(written, read) else None
            relation = relation or ("lies inside" if holds(read, written) else None)
        if relation:
            raise PlboostError(
                f"The destination {destination.name} {relation} the source {place}. Write elsewhere."
            )
