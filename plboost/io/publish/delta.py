"""A Delta table, written in one commit."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any
from urllib.parse import unquote

import polars as pl

from plboost.errors import PlboostError
from plboost.io.publish import delta_rows
from plboost.io.publish.base import Outcome
from plboost.io.publish.delta_layout import LOG, DeltaLayout, deltalake, live_files
from plboost.io.publish.table import Staged, TableDestination
from plboost.io.publish.table_runs import RUN_KEY, WORKSPACE
from plboost.io.storage.failures import FAILURES
from plboost.io.storage.locations import StorageOptions, files_under
from plboost.io.storage.logins import delta_options
from plboost.io.storage.workspace import RUN_PREFIX

_JOB_PREFIX = "plboost:"


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class DeltaDestination(TableDestination[DeltaLayout]):
    location: str

    def place(self) -> str:
        return self.location

    def _storage(self) -> tuple[str, str, StorageOptions]:
        return self.location, self.location, self.options

    def _login(self) -> dict[str, str] | None:
        return delta_options(self.location, self.options)

    def _load(self) -> Any:
        if not any(files_under(f"{self.location}/{LOG}", self.options)):
            return None
        try:
            return deltalake().DeltaTable(self.location, storage_options=self._login())
        except deltalake(".exceptions").TableNotFoundError:
            return None

    def _keys(self, table: Any) -> tuple[str, ...]:
        return tuple(table.metadata().partition_columns)

    def _schema(self, table: Any) -> pl.Schema:
        return pl.Schema(table.schema())

    def _job_version(self, table: Any, job_id: str) -> int | None:
        version: int | None = table.transaction_version(f"{_JOB_PREFIX}{job_id}")
        return version

    def _look_up(self, run: str) -> tuple[int | None, bool]:
        if (table := self._load()) is None:
            return None, False
        is_live = any(f"/{run}/" in file for file in table.file_uris())
        return table.version(), is_live or any(commit.get(RUN_KEY) == run for commit in table.history())

    def _layout(self, table: Any, schema: pl.Schema) -> DeltaLayout:
        layout = DeltaLayout.of(table, schema, self.change, self.name)
        self.change.require_possible(self.name, layout.schema, layout.keys)
        if table is None:
            self._require_unused()
        elif (condition := self.change.replace_where) and not condition.columns <= set(layout.keys):
            delta_rows.require_understood(table, condition)
        return layout

    def _require_unused(self) -> None:
        """A table's vacuum would one day delete whatever else is in its folder."""
        for file in files_under(self.location, self.options):
            if not file.startswith((RUN_PREFIX, f"{WORKSPACE}/", f"{LOG}/")):
                raise PlboostError(
                    f"{self.name} holds {file} and is not a Delta table. Choose an empty folder."
                )

    def _read_back(self, staged: Staged[DeltaLayout]) -> pl.LazyFrame:
        folders = [f"{staged.run.staging_folder}/{batch.name}" for batch in staged.batches]
        scans = [pl.scan_delta(folder, storage_options=self._login()) for folder in folders]
        return pl.concat(scans) if scans else staged.layout.schema.to_frame().lazy()

    def _committer(self, staged: Staged[DeltaLayout]) -> Callable[[Any], Outcome | None]:
        return partial(self._commit_to, staged)

    def _commit_to(self, staged: Staged[DeltaLayout], table: Any) -> Outcome | None:
        change, run, layout = self.change, staged.run, staged.layout
        if table is None:
            return self._add_files(staged, None, [])
        if not staged.batches and change.mode != "overwrite":
            return Outcome(table.version())
        if change.mode == "append":
            return self._add_files(staged, table, [])
        if change.mode == "merge":
            return self._copy_rows(staged, table, partial(delta_rows.merge, change.key))

        files, condition = live_files(table), change.replace_where
        new = pl.concat(
            [files.clear(), *(batch.files.listed for batch in staged.batches)], how="vertical_relaxed"
        )
        in_new = partial(pl.DataFrame.join, other=new, on="partition", nulls_equal=True)
        by_row = condition is not None and not condition.columns <= set(layout.keys)
        if condition is None:
            doomed = files if change.replaces_all else in_new(files, how="semi")
        elif by_row:
            doomed = delta_rows.files_that_may_match(table, files, condition)
        else:
            doomed = files.filter(condition.holds(files["partition"].struct.unnest()))
        if staged.start is None or staged.start.version() != table.version():
            known = () if staged.start is None else live_files(staged.start)["path"].to_list()
            self._require_seen(run, set(doomed["path"]).difference(known))

        if change.replaces_all:
            if not staged.batches:
                change.refuse_emptying(self.name, has_rows=lambda: files["has_rows"].any())
            dropped = partial(in_new, files, how="anti")
            change.refuse_dropping(self.name, layout.keys, dropped=lambda: dropped()["partition"].n_unique())
            if _allows_naive_timestamps_now(table, layout):
                return None  # That took a commit, so look again for what others have written.
            return self._add_files(staged, table, None)
        if condition is not None and by_row and len(doomed):
            return self._copy_rows(staged, table, partial(delta_rows.replace_where, condition))
        if doomed["has_deleted_rows"].any():  # Only deltalake's own writes can remove such a file.
            partitions = (
                pl.concat([doomed, new], how="vertical_relaxed")["partition"].unique().struct.unnest()
            )
            return self._copy_rows(staged, table, partial(delta_rows.replace_partitions, partitions))
        return self._add_files(staged, table, doomed["path"].to_list())

    def _add_files(
        self, staged: Staged[DeltaLayout], table: Any, removed: list[str] | None
    ) -> Outcome | None:
        """Commit the files as they are, in place of some others, or of all if that is None."""
        run, schema, keys = staged.run, staged.layout.delta_schema, list(staged.layout.keys) or None
        transaction = deltalake(".transaction")
        actions = [
            transaction.AddAction(
                path=f"{run.name}/{batch.name}/{add['path']}",
                size=add["size"],
                partition_values=add["partitionValues"],
                modification_time=add["modificationTime"],
                data_change=True,
                stats=add["stats"],
            )
            for batch in staged.batches
            for add in batch.files.adds
        ]
        now = int(time.time() * 1000)
        actions += [transaction.RemoveAction(unquote(path), True, now) for path in removed or ()]
        if table is None:
            commit = partial(
                transaction.create_table_with_add_actions,
                self.location,
                schema,
                actions,
                partition_by=keys,
                storage_options=self._login(),
            )
        else:
            mode = "overwrite" if removed is None else "append"
            commit = partial(table.create_write_transaction, actions, mode, schema, keys)
        run.adopt((batch.name for batch in staged.batches), LOG)
        run.is_claimed = True
        return self._send(staged, table, commit)

    def _copy_rows(
        self, staged: Staged[DeltaLayout], table: Any, write: Callable[..., None]
    ) -> Outcome | None:
        """Have deltalake write the new rows again, with the old ones that share their files."""
        if staged.run.has_adopted:
            raise self._overtaken()
        return self._send(staged, table, partial(write, self._read_back(staged), table))

    def _send(self, staged: Staged[DeltaLayout], table: Any, commit: Callable[..., None]) -> Outcome | None:
        run, transaction = staged.run, deltalake(".transaction")
        version = 0 if table is None else table.version() + 1
        has_job = self.change.job_id is not None and staged.batches
        jobs = [transaction.Transaction(f"{_JOB_PREFIX}{self.change.job_id}", version)] if has_job else None
        try:
            # deltalake must not retry on top of a commit that this job has not looked at.
            commit(
                commit_properties=transaction.CommitProperties(
                    self._commit_metadata(run), max_commit_retries=0, app_transactions=jobs
                )
            )
        except FAILURES as error:
            try:
                rival = self._run_of(version)
            except FAILURES:
                raise self._unknown(error) from None
            if rival == run.name:
                return Outcome(version)
            if rival is None and run.scratch is None and run.is_claimed:
                raise self._unknown(error) from None
            run.release()
            if rival is None:
                raise
            return None
        return Outcome(version)

    def _run_of(self, version: int) -> str | None:
        """The run that made a version, which is empty for another program's, or None if there is none yet."""
        table = self._load()
        if table is None or table.version() < version:
            return None
        commits = table.history(table.version() - version + 1)
        return next((commit.get(RUN_KEY, "") for commit in commits if commit["version"] == version), "")


def _allows_naive_timestamps_now(table: Any, layout: DeltaLayout) -> bool:
    """deltalake cannot add such a column and its table feature in one commit."""
    features = table.protocol().reader_features or ()
    if '"timestamp_ntz"' not in layout.delta_schema.to_json() or "timestampNtz" in features:
        return False
    feature = deltalake().TableFeatures.TimestampWithoutTimezone
    table.alter.add_feature(feature, allow_protocol_versions_increase=True)
    return True
