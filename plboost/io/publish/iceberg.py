"""An Iceberg table, written in one commit of one snapshot."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import polars as pl

from plboost.data.schema import column
from plboost.errors import PlboostError
from plboost.io.publish.base import Outcome
from plboost.io.publish.iceberg_catalog import ResolvingCatalog
from plboost.io.publish.iceberg_layout import (
    LOG,
    IcebergLayout,
    arrow_schema,
    moved,
    polars_schema,
    take_columns,
)
from plboost.io.publish.iceberg_private import FileAccess, pyiceberg
from plboost.io.publish.iceberg_rows import Doomed, files_in, require_replaceable
from plboost.io.publish.schemas import require_fit, require_keys, table_schema
from plboost.io.publish.table import Batch, Staged, TableDestination
from plboost.io.publish.table_runs import RUN_KEY
from plboost.io.sources.tables import iceberg_properties
from plboost.io.storage.locations import StorageOptions, is_remote, locate
from plboost.io.storage.logins import polars_login, vended_login

# A table property, since a snapshot's summary expires with it.
_JOB_PREFIX = "plboost.job."


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class IcebergDestination(TableDestination[IcebergLayout]):
    catalog: Any
    identifier: str | tuple[str, ...]

    def place(self) -> str:
        return locate(self._found.location())

    @cached_property
    def _found(self) -> Any:
        """The table, or what the catalog would create. Either tells where the files go."""
        if (table := self._load()) is not None:
            return table
        return self._create(pyiceberg("schema").Schema())._table

    def _storage(self) -> tuple[str, str, StorageOptions]:
        folder = self._found.location()
        data_folder = self._found.properties.get("write.data.path", f"{folder}/data").rstrip("/")
        return (
            folder,
            data_folder,
            vended_login(self._found, self.options) if is_remote(locate(data_folder)) else None,
        )

    def _load(self) -> Any:
        try:
            return self.catalog.load_table(self.identifier)
        except pyiceberg("exceptions").NoSuchTableError:
            return None

    def _create(self, schema: Any, location: str | None = None) -> Any:
        """A transaction that creates the table only when it commits."""
        namespace = self.catalog.namespace_from(self.identifier)
        if not self.catalog.namespace_exists(namespace):
            raise PlboostError(
                f"The Iceberg catalog has no namespace {namespace!r} for {self.name}. Create it first."
            )
        return self.catalog.create_table_transaction(self.identifier, schema, location)

    def _keys(self, table: Any) -> tuple[str, ...]:
        return tuple(table.schema().find_column_name(key.source_id) for key in table.spec().fields)

    def _schema(self, table: Any) -> pl.Schema:
        return polars_schema(table.metadata)

    def _job_version(self, table: Any, job_id: str) -> int | None:
        snapshot_id = table.properties.get(f"{_JOB_PREFIX}{job_id}")
        return None if snapshot_id is None else int(snapshot_id)

    def _look_up(self, run: str) -> tuple[int | None, bool]:
        if (table := self._load()) is None:
            return None, False
        return table.metadata.current_snapshot_id, (
            any(snapshot.summary and snapshot.summary[RUN_KEY] == run for snapshot in table.snapshots())
            or any(f"/{run}/" in task.file.file_path for task in table.scan().plan_files())
        )

    def _layout(self, table: Any, schema: pl.Schema) -> IcebergLayout:
        schema = _stored(schema, table)
        keys = (self.change.partition_by or ()) if table is None else self._keys(table)
        if table is not None:
            self.change.keep_partitioning(self.name, keys)
            if table.current_snapshot() is not None:
                self.change.refuse_existing(self.name)
                require_replaceable(table, self.change, self.name)
            if self.change.replaces_all:
                require_keys(schema, keys, self.name)
        access = FileAccess.of(table or self._found, iceberg_properties(self.options), is_created=bool(table))
        layout = IcebergLayout.of(self._begin(table, schema).table_metadata, access)
        require_fit(schema, layout.schema, self.name)
        self.change.require_possible(self.name, layout.schema, keys)
        return layout

    def _begin(self, table: Any, schema: pl.Schema) -> Any:
        """A transaction in which the table has the columns that the files are written with."""
        if table is not None:
            transaction = table.transaction()
            if self.change.replaces_all:
                take_columns(transaction, schema, self._keys(table))
            return transaction
        transaction = self._create(arrow_schema(schema), self._found.location())
        with transaction.update_spec() as spec:
            for key in self.change.partition_by or ():
                spec.add_identity(key)
        return transaction

    def _read_back(self, staged: Staged[IcebergLayout]) -> pl.LazyFrame:
        paths = [locate(file.file_path) for batch in staged.batches for file in batch.files]
        if not paths:
            return staged.layout.schema.to_frame().lazy()
        return pl.scan_parquet(paths, glob=False, hive_partitioning=False, **polars_login(staged.run.options))

    def _committer(self, staged: Staged[IcebergLayout]) -> Callable[[Any], Outcome | None]:
        # Old rows go that have the new rows' keys, or their partition values in files of an older spec.
        columns = self.change.key
        if self.change.mode == "overwrite_partitions" and staged.start and len(staged.start.specs()) > 1:
            columns = tuple(dict.fromkeys(self._keys(staged.start)))
        values = self._read_back(staged).select(map(column, columns)).unique().collect() if columns else None
        return partial(self._commit_to, staged, None if values is None else Doomed.among(values))

    def _commit_to(self, staged: Staged[IcebergLayout], doomed: Doomed | None, table: Any) -> Outcome | None:
        change, run, batches = self.change, staged.run, list(staged.batches)
        if table is not None and not batches and change.mode not in ("overwrite", "error"):
            return Outcome(table.metadata.current_snapshot_id)
        whole: list[Any] = []
        mixed: list[Any] = []
        if table is not None and table.current_snapshot() is not None:
            if change.replace_where is not None:
                doomed = Doomed.where(change.replace_where, table, self.options)
            whole = self._whole_files(table, batches)
            if doomed is not None:
                skipped = table.spec().spec_id if change.mode == "overwrite_partitions" else None
                more, mixed = doomed.files(table, skip_spec=skipped)
                whole += more
            removed = {task.file.file_path for task in whole + mixed}
            if removed and change.mode != "merge" and table.current_snapshot() != _snapshot(staged.start):
                known = staged.start.scan().plan_files() if staged.start else ()
                self._require_seen(run, removed.difference(task.file.file_path for task in known))
            if doomed is not None and mixed:
                batches += staged.layout.write(
                    run.staging_folder, run.options, doomed.survivors(table, mixed)
                )
        run.adopt((batch.name for batch in batches), LOG)
        added = [file for batch in batches for file in moved(batch, run.folder)]
        return self._send(staged, table, added, [task.file for task in whole + mixed])

    def _whole_files(self, table: Any, batches: Sequence[Batch]) -> list[Any]:
        """The scan tasks of the files that go because of their partitions."""
        change = self.change
        new = {(table.spec().spec_id, file.partition) for batch in batches for file in batch.files}
        if change.mode == "overwrite_partitions":
            return files_in(table, {partition for _, partition in new})
        if not change.replaces_all:
            return []
        tasks = list(table.scan().plan_files())
        if not batches:
            change.refuse_emptying(self.name, has_rows=lambda: bool(tasks))
        old = {(task.file.spec_id, task.file.partition) for task in tasks}
        change.refuse_dropping(self.name, self._keys(table), dropped=lambda: len(old - new))
        return tasks

    def _send(
        self, staged: Staged[IcebergLayout], table: Any, added: list[Any], removed: list[Any]
    ) -> Outcome | None:
        failures, transaction = pyiceberg("exceptions"), self._begin(table, _stored(staged.given, table))
        update = transaction.update_snapshot(self._commit_metadata(staged.run))
        with update.overwrite() if removed else update.fast_append() as snapshot:
            for file in removed:
                snapshot.delete_data_file(file)
            for file in added:
                snapshot.append_data_file(file)
        if self.change.job_id is not None and added:
            transaction.set_properties({f"{_JOB_PREFIX}{self.change.job_id}": str(snapshot.snapshot_id)})
        transaction._table.catalog = ResolvingCatalog(self.catalog, staged.run, snapshot.snapshot_id)
        try:
            transaction.commit_transaction()
        except failures.ValidationException:
            return None
        except failures.CommitStateUnknownException as error:
            raise self._unknown(error) from None
        return Outcome(snapshot.snapshot_id)


def _stored(schema: pl.Schema, table: Any) -> pl.Schema:
    existing = {} if table is None else polars_schema(table.metadata)
    return table_schema(schema, existing, "Iceberg", lacks=(pl.Duration, pl.Object))


def _snapshot(table: Any) -> Any:
    return None if table is None else table.current_snapshot()
