"""The files of a Delta table.

Each writer fills a private table, which lets Polars and deltalake do the layout, statistics and
constraint checks. The commit then adds those files to the real log.
"""

import json
import uuid
from dataclasses import dataclass
from typing import Any, NamedTuple
from urllib.parse import unquote

import polars as pl

from plboost.errors import PlboostError, import_extra
from plboost.io.publish.change import Change, spelt
from plboost.io.publish.delta_rows import sink
from plboost.io.publish.schemas import changed_columns, require_fit, require_keys, table_schema
from plboost.io.publish.table import Batch
from plboost.io.storage.files import read_bytes
from plboost.io.storage.locations import StorageOptions
from plboost.io.storage.logins import delta_options

LOG = "_delta_log"

_CONSTRAINT = "delta.constraints."
_WRITABLE_FEATURES = {
    *("appendOnly", "changeDataFeed", "checkConstraints", "columnMapping", "deletionVectors"),
    *("domainMetadata", "generatedColumns", "inCommitTimestamp", "invariants", "timestampNtz"),
    *("v2Checkpoint", "vacuumProtocolCheck", "variantType", "variantType-preview"),
}


def deltalake(module: str = "") -> Any:
    return import_extra(f"deltalake{module}", "delta")


class DeltaFiles(NamedTuple):
    #: The log's `add` actions, with paths below the batch.
    adds: list[dict[str, Any]]
    #: The same, as `live_files` gives them.
    listed: pl.DataFrame


def live_files(table: Any) -> pl.DataFrame:
    """Each file's `path`, its `partition` values, and whether it `has_rows` and `has_deleted_rows`."""
    files = pl.DataFrame(table.get_add_actions())
    deleted = pl.col("deletion_vector").struct.field("cardinality") if "deletion_vector" in files else None
    return files.select(
        "path",
        partition="partition" if "partition" in files else pl.repeat(None, pl.len()),
        has_rows=pl.col("num_records").ne_missing(0),
        has_deleted_rows=pl.repeat(False, pl.len()) if deleted is None else deleted.is_not_null(),
    )


@dataclass(frozen=True, repr=False)
class DeltaLayout:
    #: The columns, as the log describes them.
    fields: list[dict[str, Any]]
    keys: tuple[str, ...]
    constraints: dict[str, str]

    @classmethod
    def of(cls, table: Any, new: pl.Schema, change: Change, name: str) -> "DeltaLayout":
        existing = pl.Schema(None if table is None else table.schema())
        new = table_schema(new, existing, "Delta", lacks=(pl.Time, pl.Duration, pl.Object))
        fields = _fields(deltalake().Schema.from_arrow(new.to_frame().to_arrow().schema))
        if table is None:
            return cls(fields, change.partition_by or (), {})
        change.refuse_existing(name)
        keys = change.keep_partitioning(name, table.metadata().partition_columns)
        _require_writable(table, change, name)
        old = _fields(table.schema())
        if change.is_incremental:
            require_fit(new, existing, name)
        elif changed := changed_columns(new, existing):
            require_keys(new, keys, name)
            # A column keeps its rules and its comment, whatever happens to its type or to the others.
            kept = {field["name"]: field for field in old}
            old = [
                kept.get(field["name"], field) | ({"type": field["type"]} if field["name"] in changed else {})
                for field in fields
            ]
        settings = table.metadata().configuration.items()
        rules = {key.removeprefix(_CONSTRAINT): rule for key, rule in settings if key.startswith(_CONSTRAINT)}
        return cls(old, keys, rules)

    @property
    def delta_schema(self) -> Any:
        return deltalake().Schema.from_json(json.dumps({"type": "struct", "fields": self.fields}))

    @property
    def schema(self) -> pl.Schema:
        return pl.Schema(self.delta_schema)

    @property
    def never_empty(self) -> tuple[str, ...]:
        return self.keys

    def write(self, folder: str, options: StorageOptions, rows: pl.LazyFrame) -> list[Batch]:
        batch, login = uuid.uuid4().hex[:12], delta_options(folder, options)
        folder = f"{folder}/{batch}"
        private = deltalake().DeltaTable.create(
            folder, self.delta_schema, partition_by=list(self.keys) or None, storage_options=login
        )
        if self.constraints:
            private.alter.add_constraint(self.constraints)
        sink(rows, folder, mode="append", storage_options=login)
        private = deltalake().DeltaTable(folder, storage_options=delta_options(folder, options))
        commit = read_bytes(f"{folder}/{LOG}/{private.version():020}.json", options)
        actions = map(json.loads, commit.splitlines())
        adds = [add | {"path": unquote(add["path"])} for action in actions if (add := action.get("add"))]
        return [Batch(batch, DeltaFiles(adds, live_files(private)))] if adds else []


def _fields(schema: Any) -> list[dict[str, Any]]:
    return list(json.loads(schema.to_json())["fields"])


def _require_writable(table: Any, change: Change, name: str) -> None:
    settings = table.metadata().configuration
    if features := sorted(set(table.protocol().writer_features or ()) - _WRITABLE_FEATURES):
        raise PlboostError(
            f"{name} uses the Delta feature {features[0]}, which deltalake cannot write. Use a table without."
        )
    if settings.get("delta.columnMapping.mode", "none") != "none":
        raise PlboostError(f"{name} uses column mapping, which Polars cannot write. Use a table without.")
    if change.mode != "append" and settings.get("delta.appendOnly", "").lower() == "true":
        raise PlboostError(f"{name} is append-only. Use {spelt('append')}.")
