"""One version of a Delta table, as a fixed list of files.

`scan_delta` lists them anew in each process, in the order of whichever checkpoint it finds there, and
overflows on Spark's INT96 times. This scans them as it would, through the same private keywords.
"""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from typing import Any
from urllib.parse import unquote

import polars as pl

from plboost.data.schema import column
from plboost.errors import PlboostError, import_extra
from plboost.io.sources.base import Dataset, Request
from plboost.io.sources.columnar import widening_casts
from plboost.io.sources.tables import Version, delta_address, is_delta_table, number_or_time
from plboost.io.storage.locations import StorageOptions
from plboost.io.storage.logins import delta_options, polars_login

_NEWEST_PROTOCOL = 3
_READABLE_FEATURES = {
    *("columnMapping", "deletionVectors", "timestampNtz", "v2Checkpoint", "vacuumProtocolCheck"),
    *("typeWidening", "typeWidening-preview", "variantType", "variantType-preview"),
}
_STORED_NAME = "delta.columnMapping.physicalName"


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class DeltaVersion(Dataset):
    schema: pl.Schema
    #: The columns under the names that the files give them, in the same order.
    stored: pl.Schema
    keys: tuple[str, ...]
    paths: list[str]
    #: What the log says of each of those: its partition, and its least and greatest values.
    actions: pl.DataFrame
    #: For each file with deleted rows, whether each row is still there.
    masks: Mapping[str, pl.Series]

    def read(self, request: Request) -> pl.LazyFrame:
        if not self.paths:
            return self.schema.to_frame().lazy()
        stored_as = dict(zip(self.schema, self.stored, strict=True))
        keys = {stored_as[key]: self.schema[key] for key in self.keys}
        values = [self.actions["partition"].struct.field(key).alias(stored_as[key]) for key in self.keys]
        rows = pl.scan_parquet(
            self.paths,
            glob=False,
            schema={name: dtype for name, dtype in self.stored.items() if name not in keys},
            hive_partitioning=bool(keys),
            hive_schema=keys or None,
            cast_options=widening_casts(),
            missing_columns="insert",
            extra_columns="ignore",
            _hive_partitions=pl.DataFrame(values).cast(keys) if keys else None,  # type: ignore[arg-type]
            _deletion_files=("delta-deletion-vector", partial(_masks_of, self.masks)) if self.masks else None,
            _table_statistics=self._statistics(request.filtered),
            **polars_login(self.options),
        )
        return rows.select(
            _renamed(column(stored_as[name]), self.stored[stored_as[name]], dtype).alias(name)
            for name, dtype in self.schema.items()
        )

    def _statistics(self, filtered: frozenset[str]) -> pl.DataFrame | None:
        """They let Polars skip files that it has not opened."""
        from polars.io.delta._utils import _extract_table_statistics_from_delta_add_actions

        names = [name for name in self.schema if name in filtered and name not in self.keys]
        if not names or self.stored != self.schema:
            return None
        return _extract_table_statistics_from_delta_add_actions(
            self.actions, filter_columns=names, best_effort_columns=[], schema=self.schema, verbose=False
        )


def _masks_of(masks: Mapping[str, pl.Series], files: pl.DataFrame) -> pl.DataFrame:
    found = [masks.get(_file_key(path)) for path in files["path"]]
    return pl.Series("selection_vector", found, pl.List(pl.Boolean)).to_frame()


def _file_key(path: str) -> str:
    """deltalake escapes a path once, twice or not at all, and Windows turns its slashes."""
    return unquote(unquote(path.split("://")[-1])).replace("\\", "/").lstrip("/")


def _renamed(values: pl.Expr, stored: Any, wanted: Any) -> pl.Expr:
    """With the fields of every struct inside under the table's names."""
    if stored == wanted:
        return values
    if isinstance(wanted, pl.List):
        return values.list.eval(_renamed(pl.element(), stored.inner, wanted.inner))
    if not isinstance(wanted, pl.Struct):
        return values.cast(wanted)
    fields = [
        _renamed(values.struct.field(old.name), old.dtype, new.dtype).alias(new.name)
        for old, new in zip(stored.fields, wanted.fields, strict=True)
    ]
    return pl.when(values.is_not_null()).then(pl.struct(fields))


def pin_delta(table: Any, version: Version, options: StorageOptions) -> DeltaVersion:
    deltalake = import_extra("deltalake", "delta")
    location, options = delta_address(table, options)
    if version is None and is_delta_table(table):
        version = table.version()
    # A private copy, since a `DeltaTable` moves on to each version that is written through it.
    pinned = deltalake.DeltaTable(location, storage_options=delta_options(location, options))
    _travel(pinned, number_or_time(version), location)
    features = _readable_features(pinned, location)

    schema = pinned.schema()
    is_mapped = pinned.metadata().configuration.get("delta.columnMapping.mode", "none") != "none"
    stored = json.loads(schema.to_json(), object_hook=_under_stored_name if is_mapped else None)
    paths = [path.replace("lakefs://", "s3://", 1) for path in pinned.file_uris()]
    order = sorted(range(len(paths)), key=paths.__getitem__)
    actions = pl.DataFrame(pinned.get_add_actions())[order] if paths else pl.DataFrame()
    masks = {}
    if "deletionVectors" in features:
        vectors = pl.DataFrame(pinned.deletion_vectors())
        masks = dict(zip(map(_file_key, vectors["filepath"]), vectors["selection_vector"], strict=True))
        if lost := masks.keys() - set(map(_file_key, paths)):
            raise PlboostError(f"{location} has deleted rows in {min(lost)}, which is none of its files.")
    return DeltaVersion(
        name=location,
        options=options,
        roots=(location,),
        version=pinned.version(),
        schema=pl.Schema(schema),
        stored=pl.Schema(deltalake.Schema.from_json(json.dumps(stored))),
        keys=tuple(pinned.metadata().partition_columns),
        paths=sorted(paths),
        actions=actions,
        masks=masks,
    )


def _under_stored_name(field: dict[str, Any]) -> dict[str, Any]:
    stored = field.get("metadata", {}).get(_STORED_NAME)
    return field if stored is None else field | {"name": stored}


def _readable_features(table: Any, location: str) -> set[str]:
    protocol = table.protocol()
    features = set(protocol.reader_features or ())
    if protocol.min_reader_version > _NEWEST_PROTOCOL or not features <= _READABLE_FEATURES:
        needs = ", ".join(sorted(features - _READABLE_FEATURES)) or f"version {protocol.min_reader_version}"
        raise PlboostError(
            f"{location} needs a Delta reader with {needs}. Copy its rows to a plain table or to Parquet."
        )
    return features


def _travel(table: Any, wanted: int | datetime | None, location: str) -> None:
    if isinstance(wanted, int) and not 0 <= wanted <= table.version():
        raise PlboostError(f"{location} has no version {wanted}. Its newest is {table.version()}.")
    if isinstance(wanted, datetime):
        wanted = _version_at(table, wanted, location)
    if wanted is not None:
        table.load_as_version(wanted)


def _version_at(table: Any, time: datetime, location: str) -> int | datetime:
    """deltalake goes by the times of the log's files, which a copy or a restore from backup resets."""
    for commit in table.history():
        if (made := commit.get("inCommitTimestamp", commit.get("timestamp"))) is None:
            return time
        if made <= time.timestamp() * 1000:
            return int(commit["version"])
    raise PlboostError(f"{location} has no version as old as {time}.")
