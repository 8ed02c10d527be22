"""An Iceberg table, written in one commit.

Each writer fills a private copy of the table, empty and in a catalog of its own, which lets Polars apply
the partition transforms and sort order. The commit then adds those files to the real table.
"""

import tempfile
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import polars as pl

from plboost.errors import PlboostError, import_extra
from plboost.io.publish.base import Outcome, PartedDestination, Stage
from plboost.io.publish.schemas import cast_to, changed_columns, require_fit, table_schema
from plboost.io.publish.table_runs import RUN_KEY, Run, table_run
from plboost.io.sources.tables import iceberg_properties, store_options
from plboost.io.storage.locations import locate, remove_folder

_PATH_SETTINGS = ("write.data.path", "write.metadata.path", "write.object-storage.enabled")


def _pyiceberg(module: str) -> Any:
    return import_extra(f"pyiceberg.{module}", "iceberg")


def _polars_schema(metadata: Any) -> pl.Schema:
    return pl.DataFrame(metadata.schema().as_arrow().empty_table()).schema


@dataclass(frozen=True, repr=False)
class _PartWriter:
    run: Run
    metadata_json: str
    properties: dict[str, str]

    def __call__(self, rows: pl.LazyFrame) -> list[Any]:
        folder = f"{self.run.folder}/{uuid.uuid4().hex[:12]}"
        real = _pyiceberg("table.metadata").TableMetadataUtil.parse_raw(self.metadata_json)
        settings = {name: value for name, value in real.properties.items() if name not in _PATH_SETTINGS}
        history = {name: [] for name in ("snapshots", "snapshot_log", "metadata_log", "statistics")}  # type: ignore[var-annotated]
        empty = real.model_copy(
            update={
                "location": folder,
                "properties": settings,
                "current_snapshot_id": None,
                "refs": {},
                **history,
            }
        )
        first = f"{folder}/metadata/00000-{uuid.uuid4()}.metadata.json"
        io = _pyiceberg("io").load_file_io(self.properties, folder)
        _pyiceberg("serializers").ToOutputFile.table_metadata(empty, io.new_output(first))
        with tempfile.TemporaryDirectory() as scratch:
            address = {"uri": f"sqlite:///{scratch}/catalog.db", "init_catalog_tables": "true"}
            with _pyiceberg("catalog.sql").SqlCatalog("private", **self.properties | address) as catalog:
                catalog.create_namespace("private")
                private = catalog.register_table("private.part", first)
                cast_to(rows, _polars_schema(real)).sink_iceberg(
                    private, mode="append", storage_options=store_options(self.properties)
                )
                files = [task.file for task in catalog.load_table("private.part").scan().plan_files()]
        remove_folder(locate(f"{folder}/metadata"), store_options(self.properties))
        return files


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class IcebergDestination(PartedDestination[Any]):
    catalog: Any
    identifier: str | tuple[str, ...]

    def place(self) -> str:
        return locate(self._found.location())

    @cached_property
    def _found(self) -> Any:
        """The table, or what the catalog would create. Either tells where the files go."""
        if (table := self._load()) is not None:
            return table
        blank = _pyiceberg("schema").Schema()
        return self._create(blank)._table

    def _load(self) -> Any:
        try:
            return self.catalog.load_table(self.identifier)
        except _pyiceberg("exceptions").NoSuchTableError:
            return None

    def _create(self, schema: Any, location: str | None = None) -> Any:
        """A transaction that creates the table only when it commits."""
        namespace = self.catalog.namespace_from(self.identifier)
        if not self.catalog.namespace_exists(namespace):
            raise PlboostError(
                f"The Iceberg catalog has no namespace {namespace!r} for {self.name}. Create it first."
            )
        return self.catalog.create_table_transaction(self.identifier, schema, location)

    @contextmanager
    def staging(self, schema: pl.Schema) -> Iterator[Stage[Any]]:
        schema = table_schema(schema, "Iceberg", lacks=(pl.Duration, pl.Object))
        found = self._found
        properties = {**found.io.properties, **iceberg_properties(self.options)}
        data_folder = found.properties.get("write.data.path", f"{found.location()}/data").rstrip("/")
        with table_run(found.location(), data_folder, store_options(properties), self._is_committed) as run:
            table = self._load()
            change = self._begin_new(schema) if table is None else self._begin(table, schema)
            write = _PartWriter(run, change.table_metadata.model_dump_json(), properties)
            yield Stage(write, partial(self._commit, run, table, change))

    def _begin_new(self, schema: pl.Schema) -> Any:
        change = self._create(_arrow_schema(schema), self._found.location())
        with change.update_spec() as spec:
            for key in self.partition_by or ():
                spec.add_identity(key)
        return change

    def _begin(self, table: Any, schema: pl.Schema) -> Any:
        if table.current_snapshot() is not None:
            self.refuse_existing()
        keys = self.keep_partitioning(
            [table.schema().find_column_name(key.source_id) for key in table.spec().fields]
        )
        existing = _polars_schema(table.metadata)
        change = table.transaction()
        if self.mode == "overwrite" and (changed := changed_columns(schema, existing)):
            if absent := [key for key in keys if key not in schema]:
                raise PlboostError(f"{self.name} is partitioned by {absent[0]!r}, which the new rows lack.")
            with change.update_schema(allow_incompatible_changes=True) as update:
                for name in changed.intersection(existing).difference(keys):
                    update.delete_column((name,))
            remaining = _polars_schema(change.table_metadata)
            with change.update_schema() as update:
                update.union_by_name(
                    _arrow_schema({name: schema[name] for name in schema if name not in remaining})
                )
        require_fit(schema, _polars_schema(change.table_metadata), self.name)
        return change

    def _is_committed(self, run: str) -> bool:
        table = self._load()
        return table is not None and (
            any(snapshot.summary and snapshot.summary[RUN_KEY] == run for snapshot in table.snapshots())
            or any(f"/{run}/" in task.file.file_path for task in table.scan().plan_files())
        )

    def _commit(self, run: Run, table: Any, change: Any, parts: Sequence[Any]) -> Outcome:
        failures = _pyiceberg("exceptions")
        update = change.update_snapshot({**self.metadata, RUN_KEY: run.name})
        replaces = table is not None and self.mode != "append"
        run.prepare_commit()
        try:
            with update.overwrite() if replaces else update.fast_append() as snapshot:
                for task in table.scan().plan_files() if replaces else ():
                    snapshot.delete_data_file(task.file)
                for part in parts:
                    snapshot.append_data_file(part)
            change.commit_transaction()
        except (
            failures.CommitFailedException,
            failures.ValidationException,
            failures.TableAlreadyExistsError,
        ):
            if not self._is_committed(run.name):
                raise run.overtaken(self.name) from None
        return Outcome(snapshot.snapshot_id)


def _arrow_schema(schema: Any) -> Any:
    import pyarrow as pa

    fields = pl.DataFrame(schema=schema).to_arrow().schema
    # Iceberg keeps times of day in microseconds.
    return pa.schema(
        field.with_type(pa.time64("us")) if pa.types.is_time(field.type) else field for field in fields
    )
