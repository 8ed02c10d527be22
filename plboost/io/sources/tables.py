"""How Delta and Iceberg tables and their versions are named, for sources and destinations alike."""

import sys
from datetime import UTC, datetime
from typing import Any, TypeAlias

from plboost.errors import PlboostError, import_extra
from plboost.io.sources.listing import is_pattern, table_kind
from plboost.io.storage.locations import StorageOptions, is_file, is_web, locate
from plboost.io.storage.logins import PROVIDER, delta_options, text_options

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
    "endpoint_url_s3": "s3.endpoint",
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
    # Whoever may read one file need not be allowed to list what lies below its name.
    if is_web(location) or is_pattern(location) or is_file(location, options):
        return None
    return table_kind(location, options)


def delta_address(table: Any, options: StorageOptions) -> tuple[str, StorageOptions]:
    """The location and storage options of a `DeltaTable` or of a path."""
    if not is_delta_table(table):
        return locate(table), options
    return locate(table.table_uri), {**(table._storage_options or {}), **(options or {})} or None


def number_or_time(version: Version) -> int | datetime | None:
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
    given = text_options(options) or {}
    if {"aws_profile", "profile", PROVIDER} & set(options or ()):  # Logins that PyIceberg cannot take.
        given |= delta_options("s3://", options) or {}
    return {
        _ICEBERG_PROPERTIES.get(name.lower().removeprefix("aws_"), name): value
        for name, value in given.items()
    }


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
