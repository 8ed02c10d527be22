"""One snapshot of an Iceberg table."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from typing import Any

import polars as pl

from plboost.errors import PlboostError, import_extra
from plboost.io.sources.base import Dataset, Request
from plboost.io.sources.tables import (
    CATALOG_SCHEME,
    Version,
    iceberg_properties,
    number_or_time,
    open_catalog,
)
from plboost.io.storage.files import read_bytes
from plboost.io.storage.locations import StorageOptions, is_file, locate
from plboost.io.storage.logins import polars_login


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class IcebergSnapshot(Dataset):
    # Polars' scan forgets the table's endpoint, credentials and catalog when it is pickled.
    query_travels = False

    #: Makes a PyIceberg table of one metadata file. That never changes, so the table is pinned.
    table: Callable[..., Any]
    catalog: "_Catalog"
    #: None reads the current snapshot, with the current columns.
    earlier: int | None
    given: StorageOptions

    def read(self, request: Request) -> pl.LazyFrame:
        return pl.scan_iceberg(
            self.table(catalog=self.catalog.connection),
            snapshot_id=self.earlier,
            storage_options=polars_login(self.given)["storage_options"],
        )


@dataclass(frozen=True, repr=False)
class _Catalog:
    """Another process connects to it only if that is where it must renew its credentials."""

    connection: Any
    renews: bool

    def __reduce__(self) -> tuple[Any, ...]:
        from pyiceberg.catalog.noop import NoopCatalog

        kind = type(self.connection) if self.renews else NoopCatalog
        return _connect, (kind, self.connection.name, self.connection.properties, self.renews)


def _connect(kind: type, name: str, properties: dict[str, str], renews: bool) -> _Catalog:
    return _Catalog(kind(name, **properties), renews)


def pin_iceberg(table: Any, version: Version, options: StorageOptions) -> IcebergSnapshot:
    name = table if isinstance(table, str) else ".".join(table.name())
    if isinstance(table, str):
        table = _load(table, options)
    snapshot = table.current_snapshot() if version is None else _find_snapshot(table, version)
    if snapshot is None and version is not None:
        raise PlboostError(f"{name} has no snapshot for the version {version}.")
    snapshot_id = snapshot and snapshot.snapshot_id
    make = import_extra("pyiceberg.table", "iceberg").Table
    return IcebergSnapshot(
        name=name,
        options={**table.io.properties, **(options or {})},
        roots=(locate(table.location()),),
        version=snapshot_id,
        table=partial(
            make, table.name(), table.metadata, table.metadata_location, table.io, config=table.config
        ),
        catalog=_Catalog(table.catalog, any("expires-at" in key for key in table.io.properties)),
        earlier=None if version is None else snapshot_id,
        given=options,
    )


def _load(location: str, options: StorageOptions) -> Any:
    if location.startswith(CATALOG_SCHEME):
        catalog, name = open_catalog(location, options)
        return catalog.load_table(name)
    static = import_extra("pyiceberg.table", "iceberg").StaticTable
    if not location.endswith(".metadata.json"):
        hint = f"{location}/metadata/version-hint.text"
        if not is_file(hint, options):
            # The newest metadata file may belong to a commit that failed.
            raise PlboostError(
                f"{location} is an Iceberg table, and only its catalog knows the current version. Give "
                "iceberg://CATALOG/NAMESPACE.TABLE, a PyIceberg table, or one of its .metadata.json files."
            )
        stem = read_bytes(hint, options).decode().strip().removesuffix(".metadata.json")
        location = f"{location}/metadata/{'v' * stem.isdecimal()}{stem}.metadata.json"
    return static.from_metadata(location, iceberg_properties(options))


def _find_snapshot(table: Any, version: Version) -> Any:
    if isinstance(version, str) and (named := table.snapshot_by_name(version)):
        return named
    wanted = number_or_time(version)
    if isinstance(wanted, datetime):
        return table.snapshot_as_of_timestamp(int(wanted.timestamp() * 1000))
    return table.snapshot_by_id(wanted)
