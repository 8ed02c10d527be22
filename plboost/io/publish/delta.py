"""A Delta table, written in one commit.

Each writer fills a private table inside the real one's folder, which lets Polars and deltalake do the
layout, statistics and constraint checks. The commit then adds those files to the real log.
"""

import json
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any
from urllib.parse import unquote

import polars as pl

from plboost.errors import PlboostError, import_extra
from plboost.io.publish.base import Outcome, PartedDestination, Stage
from plboost.io.publish.schemas import cast_to, changed_columns, require_fit, table_schema
from plboost.io.publish.table_runs import NOTES, RUN_KEY, RUN_PREFIX, Run, table_run
from plboost.io.storage.files import read_bytes
from plboost.io.storage.locations import files_under, remove_folder, text_options

_CONSTRAINT = "delta.constraints."
_APPEND_RETRIES = 15


def _deltalake(module: str = "") -> Any:
    return import_extra(f"deltalake{module}", "delta")


@dataclass(frozen=True, repr=False)
class _PartWriter:
    run: Run
    schema_json: str
    keys: tuple[str, ...]
    constraints: dict[str, str]
    options: dict[str, str] | None

    def __call__(self, rows: pl.LazyFrame) -> list[Any]:
        attempt = uuid.uuid4().hex[:12]
        folder = f"{self.run.folder}/{attempt}"
        schema = _deltalake().Schema.from_json(self.schema_json)
        private = _deltalake().DeltaTable.create(
            folder, schema, partition_by=list(self.keys) or None, storage_options=self.options
        )
        if self.constraints:
            private.alter.add_constraint(self.constraints)
        cast_to(rows, pl.Schema(schema)).sink_delta(folder, mode="append", storage_options=self.options)

        log = f"{folder}/_delta_log"
        commits = sorted(name for name in files_under(log, self.options) if name.endswith(".json"))
        lines = [line for name in commits for line in read_bytes(f"{log}/{name}", self.options).splitlines()]
        remove_folder(log, self.options)
        return [
            _deltalake(".transaction").AddAction(
                path=f"{self.run.name}/{attempt}/{unquote(add['path'])}",
                size=add["size"],
                partition_values=add["partitionValues"],
                modification_time=add["modificationTime"],
                data_change=True,
                stats=add["stats"],
            )
            for action in map(json.loads, lines)
            if (add := action.get("add"))
        ]


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class DeltaDestination(PartedDestination[Any]):
    location: str

    def place(self) -> str:
        return self.location

    @contextmanager
    def staging(self, schema: pl.Schema) -> Iterator[Stage[Any]]:
        schema = table_schema(schema, "Delta", lacks=(pl.Time, pl.Duration, pl.Object))
        with table_run(self.location, self.location, self.options, self._is_committed) as run:
            table = self._load()
            stored = _deltalake().Schema.from_arrow(schema.to_frame().to_arrow().schema)
            keys, settings = self.partition_by or (), {}
            if table is None:
                self._require_unused()
            else:
                self.refuse_existing()
                keys = self.keep_partitioning(table.metadata().partition_columns)
                settings = table.metadata().configuration
                self._require_writable(settings)
                existing = pl.Schema(table.schema())
                if self.mode == "append":
                    require_fit(schema, existing, self.name)
                if self.mode == "append" or not changed_columns(schema, existing):
                    stored = table.schema()
                elif absent := [key for key in keys if key not in schema]:
                    raise PlboostError(
                        f"{self.name} is partitioned by {absent[0]!r}, which the new rows lack."
                    )
            constraints = {
                name.removeprefix(_CONSTRAINT): rule
                for name, rule in settings.items()
                if name.startswith(_CONSTRAINT)
            }
            write = _PartWriter(run, stored.to_json(), keys, constraints, text_options(self.options))
            yield Stage(write, partial(self._commit, run, table, stored, list(keys) or None))

    def _load(self) -> Any:
        if not any(files_under(f"{self.location}/_delta_log", self.options)):
            return None
        try:
            return _deltalake().DeltaTable(self.location, storage_options=text_options(self.options))
        except _deltalake(".exceptions").TableNotFoundError:
            return None

    def _require_unused(self) -> None:
        """A table's vacuum would one day delete whatever else is in its folder."""
        for file in files_under(self.location, self.options):
            if not file.startswith((RUN_PREFIX, f"{NOTES}/", "_delta_log/")):
                raise PlboostError(
                    f"{self.name} holds {file} and is not a Delta table. Choose an empty folder."
                )

    def _require_writable(self, settings: dict[str, str]) -> None:
        if settings.get("delta.columnMapping.mode", "none") != "none":
            raise PlboostError(
                f"{self.name} uses column mapping, which Polars cannot write. Use a table without."
            )
        if self.mode == "overwrite" and settings.get("delta.appendOnly", "").lower() == "true":
            raise PlboostError(f'{self.name} is append-only. Use mode="append" (--mode append).')

    def _is_committed(self, run: str) -> bool:
        table = self._load()
        return table is not None and (
            any(f"/{run}/" in file for file in table.file_uris())
            or any(commit.get(RUN_KEY) == run for commit in table.history())
        )

    def _commit(
        self, run: Run, table: Any, schema: Any, keys: list[str] | None, parts: Sequence[Any]
    ) -> Outcome:
        transaction = _deltalake(".transaction")
        appends = table is not None and self.mode == "append"
        # Anything but an append must not be retried on top of a commit that it has not seen.
        properties = transaction.CommitProperties(
            {**self.metadata, RUN_KEY: run.name}, max_commit_retries=_APPEND_RETRIES if appends else 0
        )
        if table is None and self._load() is not None:
            raise run.overtaken(self.name)
        run.prepare_commit()
        try:
            if table is None:
                transaction.create_table_with_add_actions(
                    self.location,
                    schema,
                    list(parts),
                    partition_by=keys,
                    storage_options=text_options(self.options),
                    commit_properties=properties,
                )
            else:
                _allow_naive_timestamps(table, schema)
                table.create_write_transaction(
                    list(parts), self.mode, schema, keys, commit_properties=properties
                )
        except _deltalake(".exceptions").CommitFailedError:
            if not self._is_committed(run.name):
                raise run.overtaken(self.name) from None
        return Outcome(self._load().version())


def _allow_naive_timestamps(table: Any, schema: Any) -> None:
    """deltalake would commit such a column without its table feature, and no reader could open the table."""
    if '"timestamp_ntz"' in schema.to_json() and "timestampNtz" not in (
        table.protocol().reader_features or ()
    ):
        feature = _deltalake().TableFeatures.TimestampWithoutTimezone
        table.alter.add_feature(feature, allow_protocol_versions_increase=True)
