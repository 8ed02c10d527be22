"""A catalog for one private Iceberg table, with the real table's access to its files."""

import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

from plboost.errors import import_extra

# Longer than Polars' own margin, so that whenever it asks for new credentials it gets some.
_RENEW_SECONDS_EARLY = 120


def pyiceberg(module: str) -> Any:
    return import_extra(f"pyiceberg.{module}", "iceberg")


@dataclass(frozen=True, repr=False)
class FileAccess:
    """A table's IO properties. It can be pickled, and renews credentials that the catalog vended."""

    properties: Mapping[str, str]
    #: The user's own, which come first.
    given: Mapping[str, str]
    connect: Callable[[], Any] | None
    identifier: tuple[str, ...]

    @classmethod
    def of(cls, table: Any, given: Mapping[str, str], *, is_created: bool) -> "FileAccess":
        catalog, properties = table.catalog, {**table.io.properties, **given}
        renews = is_created and _expiry(properties) is not None
        kind: Callable[..., Any] = type(catalog)
        connect = partial(kind, catalog.name, **catalog.properties) if renews else None
        return cls(properties, given, connect, table.name())

    def renewed(self, properties: Mapping[str, str]) -> dict[str, str]:
        expiry = _expiry(properties)
        if self.connect is None or expiry is None or time.time() < expiry - _RENEW_SECONDS_EARLY:
            return dict(properties)
        return {**self.connect().load_table(self.identifier).io.properties, **self.given}


def _expiry(properties: Mapping[str, str]) -> float | None:
    times = (value for name, value in properties.items() if "expires-at" in name and str(value).isdecimal())
    return min((int(milliseconds) / 1000 for milliseconds in times), default=None)


@contextmanager
def private_catalog(access: FileAccess) -> Iterator[Any]:
    with tempfile.TemporaryDirectory() as scratch:
        address = {"uri": f"sqlite:///{scratch}/catalog.db", "init_catalog_tables": "true"}
        properties = access.renewed(access.properties) | address
        with pyiceberg("catalog.sql").SqlCatalog("private", **properties) as catalog:
            load_table = catalog.load_table

            def load_with_fresh_credentials(identifier: Any) -> Any:
                catalog.properties = access.renewed(catalog.properties) | address
                return load_table(identifier)

            # Polars renews a long sink's credentials by loading its table again.
            catalog.load_table = load_with_fresh_credentials
            catalog.create_namespace("private")
            yield catalog
