"""Delta and Iceberg tables, each pinned to one version."""

import sys
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any, TypeAlias

import polars as pl

from plboost.errors import PlboostError, import_extra
from plboost.io.sources.base import Framed
from plboost.io.sources.listing import is_pattern, is_web, table_kind
from plboost.io.storage.files import read_bytes
from plboost.io.storage.locations import StorageOptions, is_file, locate, text_options

Version: TypeAlias = int | str | datetime | None

CATALOG_SCHEME = "iceberg://"
_ICEBERG_PROPERTIES = {
    "access_key_id": "s3.access-key-id",
    "secret_access_key": "s3.secret-access-key",
    "session_token": "s3.session-token",
    "region": "s3.region",
    "azure_storage_account_name": "adls.account-name",
    "azure_storage_account_key": "adls.account-key",
    "azure_storage_sas_token": "adls.sas-token",
    "endpoint": "s3.endpoint",
    "endpoint_url": "s3.endpoint",
}


def is_delta_table(value: object) -> bool:
    return isinstance(value, getattr(sys.modules.get("deltalake"), "DeltaTable", ()))


def is_iceberg_table(value: object) -> bool:
    return isinstance(value, getattr(sys.modules.get("pyiceberg.table"), "Table", ()))


def kind_of(table: Any, options: StorageOptions) -> str | None:
    """The format of the table that an object or a path stands for, if it is a table."""
    if is_delta_table(table):
        return "delta"
    if is_iceberg_table(table):
        return "iceberg"
    location = locate(table)
    if location.startswith(CATALOG_SCHEME) or location.endswith(".metadata.json"):
        return "iceberg"
    return None if is_web(location) or is_pattern(location) else table_kind(location, options)


def delta_address(table: Any, options: StorageOptions) -> tuple[str, dict[str, str] | None]:
    """The location and storage options of a `DeltaTable` or of a path."""
    if not is_delta_table(table):
        return locate(table), text_options(options)
    return locate(table.table_uri), text_options({**(table._storage_options or {}), **(options or {})})


def pin_delta(table: Any, version: Version, options: StorageOptions) -> Framed:
    location, options = delta_address(table, options)
    if version is None and is_delta_table(table):
        version = table.version()
    wanted = _number_or_time(version)
    # A private copy, since a `DeltaTable` moves on to each version that is written through it.
    pinned = import_extra("deltalake", "delta").DeltaTable(location, storage_options=options)
    if isinstance(wanted, int) and not 0 <= wanted <= pinned.version():
        raise PlboostError(f"{location} has no version {wanted}. Its newest is {pinned.version()}.")
    if wanted is not None:
        pinned.load_as_version(wanted)
    # Asked for a time before the first commit, deltalake gives the first commit.
    if isinstance(wanted, datetime) and _first_commit_ms(pinned) > wanted.timestamp() * 1000:
        raise PlboostError(f"{location} has no version as old as {wanted}.")
    frame = pl.scan_delta(pinned, version=pinned.version())
    return Framed(name=location, options=options, roots=(location,), frame=frame, version=pinned.version())


def _first_commit_ms(table: Any) -> int:
    return min((commit.get("timestamp", 0) for commit in table.history()), default=0)


def _number_or_time(version: Version) -> int | datetime | None:
    if isinstance(version, str):
        try:
            version = int(version) if version.isdecimal() else datetime.fromisoformat(version)
        except ValueError:
            raise PlboostError(
                f"The version {version!r} is not a number, an ISO 8601 time, or a tag of an Iceberg table."
            ) from None
    if isinstance(version, datetime):
        return version.replace(tzinfo=version.tzinfo or UTC)
    if version is None or (isinstance(version, int) and not isinstance(version, bool)):
        return version
    raise PlboostError(f"version must be a number, a string or a datetime, not {version!r}.")


def iceberg_properties(options: StorageOptions) -> dict[str, str]:
    """Storage options under PyIceberg's names. Its own names pass through."""
    return {
        _ICEBERG_PROPERTIES.get(name.lower().removeprefix("aws_"), name): value
        for name, value in (text_options(options) or {}).items()
    }


def store_options(properties: Mapping[str, str]) -> dict[str, str] | None:
    """The other way: what Polars and obstore need of PyIceberg's properties."""
    names = {theirs: ours for ours, theirs in _ICEBERG_PROPERTIES.items()}
    return {names[name]: value for name, value in properties.items() if name in names} or None


def open_catalog(address: str, options: StorageOptions) -> tuple[Any, str]:
    """The catalog and table name in `iceberg://CATALOG/NAMESPACE.TABLE`."""
    catalog, _, name = address.removeprefix(CATALOG_SCHEME).partition("/")
    if not address.startswith(CATALOG_SCHEME) or not catalog or "." not in name:
        raise PlboostError(
            f"{address} does not name an Iceberg table. Give iceberg://CATALOG/NAMESPACE.TABLE, with a "
            "catalog from PyIceberg's configuration, or a PyIceberg table."
        )
    return import_extra("pyiceberg.catalog", "iceberg").load_catalog(
        catalog, **iceberg_properties(options)
    ), name


def _load_iceberg(location: str, options: StorageOptions) -> Any:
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


def pin_iceberg(table: Any, version: Version, options: StorageOptions) -> Framed:
    name = table if isinstance(table, str) else ".".join(table.name())
    if isinstance(table, str):
        table = _load_iceberg(table, options)
    snapshot = table.current_snapshot() if version is None else _find_snapshot(table, version)
    if snapshot is None and version is not None:
        raise PlboostError(f"{name} has no snapshot for the version {version}.")
    # Metadata files never change, so a table made from one is pinned, with its current schema.
    pinned = import_extra("pyiceberg.table", "iceberg").Table(
        table.name(), table.metadata, table.metadata_location, table.io, table.catalog, table.config
    )
    snapshot_id = snapshot and snapshot.snapshot_id
    frame = pl.scan_iceberg(
        pinned, snapshot_id=None if version is None else snapshot_id, storage_options=text_options(options)
    )
    return Framed(
        name=name,
        options={**table.io.properties, **(options or {})},
        roots=(locate(table.location()),),
        frame=frame,
        version=snapshot_id,
    )


def _find_snapshot(table: Any, version: Version) -> Any:
    if isinstance(version, str) and (named := table.snapshot_by_name(version)):
        return named
    wanted = _number_or_time(version)
    if isinstance(wanted, datetime):
        return table.snapshot_as_of_timestamp(int(wanted.timestamp() * 1000))
    return table.snapshot_by_id(wanted)
