"""The Parquet parts of a folder: which columns they store, and how they are written."""

import json
import uuid
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, NamedTuple

import polars as pl

from plboost.data.width import rows_at_a_time
from plboost.io.publish.partition_names import KINDS, Values, folder_name, key_name, kind_of, parsed
from plboost.io.publish.schemas import cast_to, in_microseconds
from plboost.io.sources.footers import Footer
from plboost.io.storage.failures import FAILURES

#: In a footer: the kind of each partition column, which a folder's name does not say.
_KEYS = "plboost.partition_by"


class Part(NamedTuple):
    file: Path
    values: Values


@dataclass(frozen=True)
class Layout:
    schema: pl.Schema
    keys: tuple[str, ...]
    #: Whether the parts store the partition columns too. That keeps their types, but PyArrow refuses it.
    stores_keys: bool
    #: Another writer's folder is never rewritten.
    is_ours: bool = True

    @classmethod
    def new(cls, schema: pl.Schema, keys: tuple[str, ...]) -> "Layout":
        times = {key: dtype for key in keys if isinstance(dtype := schema[key], pl.Datetime)}
        schema = pl.Schema(schema | {key: in_microseconds(dtype) for key, dtype in times.items()})
        names_suffice = all(kind_of(schema[key]) and key_name(key) == key for key in keys)
        return cls(schema, keys, stores_keys=len(keys) == len(schema) or not names_suffice)

    @classmethod
    def like(cls, part: Path, keys: tuple[str, ...], new: pl.Schema) -> "Layout":
        """That of an existing part. Where nothing gives a partition column's type, the new rows do."""
        schema = Footer(str(part), "parquet", None).schema
        stores_keys, kinds = all(key in schema for key in keys), recorded_keys(part)
        for key in keys:
            if key not in schema:
                schema[key] = KINDS.get(kinds.get(key, ""), new.get(key, pl.String()))
        return cls(schema, keys, stores_keys, is_ours=bool(kinds))

    @property
    def stored(self) -> pl.Schema:
        kept = (name for name in self.schema if self.stores_keys or name not in self.keys)
        return pl.Schema({name: self.schema[name] for name in kept})

    def footer(self, metadata: Mapping[str, str]) -> dict[str, str]:
        return {**metadata, _KEYS: json.dumps({key: kind_of(self.schema[key]) for key in self.keys})}


def scan_part(file: Path) -> pl.LazyFrame:
    return pl.scan_parquet(file, hive_partitioning=False, glob=False)


def has_rows(file: Path) -> bool:
    """A damaged file may have."""
    try:
        return bool(scan_part(file).select(pl.len()).collect().item())
    except FAILURES:
        return file.stat().st_size > 0


def recorded_keys(file: Path) -> dict[str, str]:
    with file.open("rb") as part:
        return dict(json.loads(pl.read_parquet_metadata(part).get(_KEYS, "{}")))


def new_part(scratch: Path) -> Path:
    """No value from the data is in this name, and no glob for Parquet files finds it."""
    return scratch / f"{uuid.uuid4().hex}.part"


def sink(rows: pl.LazyFrame, target: IO[bytes] | pl.PartitionBy, metadata: Mapping[str, str]) -> None:
    row_group_size = rows_at_a_time(rows.collect_schema().values())
    rows.sink_parquet(target, metadata=dict(metadata), row_group_size=row_group_size)


def sink_part(rows: pl.LazyFrame, file: Path, metadata: Mapping[str, str]) -> Path:
    with file.open("wb") as part:  # Given a path, Polars might create it after failing.
        sink(rows, part, metadata)
    return file


def write_parts(scratch: Path, layout: Layout, metadata: Mapping[str, str], rows: pl.LazyFrame) -> list[Part]:
    parts: list[tuple[int, Part]] = []

    def name_part(request: Any) -> str:
        values = tuple(column[0] for column in request.partition_keys.cast(pl.String))
        for key, value in zip(layout.keys, values, strict=True):
            folder_name(key, value)  # A value that can name no folder stops the job now.
        part = Part(new_part(scratch), values)
        parts.append((request.index_in_partition, part))
        return part.file.name

    partitioned = pl.PartitionBy(
        scratch,
        key=layout.keys or None,
        include_key=layout.stores_keys if layout.keys else None,
        file_path_provider=name_part,
        approximate_bytes_per_file=1 << 31,
    )
    sink(rows, partitioned, layout.footer(metadata))
    return [part for _, part in sorted(parts)]


def rewritten(part: Part, layout: Layout, scratch: Path) -> Path:
    """A copy of a part, with the columns that this layout stores."""
    rows = scan_part(part.file)
    for key, text in zip(layout.keys, part.values, strict=True):
        if key not in rows.collect_schema():
            rows = rows.with_columns(pl.lit(parsed([text], layout.schema[key])).first().alias(key))
    with part.file.open("rb") as file:
        metadata = pl.read_parquet_metadata(file)
    metadata.pop("ARROW:schema", None)
    return sink_part(cast_to(rows, layout.stored), new_part(scratch), layout.footer(metadata))
