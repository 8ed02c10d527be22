"""Find the files of an Iceberg table that hold certain rows, and the other rows that those hold."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import and_
from typing import Any

import polars as pl

from plboost.data.batches import Stream
from plboost.data.schema import column, unnamed
from plboost.errors import PlboostError
from plboost.io.conditions import Condition
from plboost.io.publish.change import Change, spelt
from plboost.io.publish.iceberg_layout import polars_schema
from plboost.io.publish.iceberg_private import pyiceberg
from plboost.io.storage.locations import StorageOptions
from plboost.io.storage.logins import polars_login

# PyIceberg does not compare a longer list of values with a file's statistics.
_LONGEST_LIST = 200


@dataclass(frozen=True, repr=False)
class Doomed:
    """Old rows that a commit removes."""

    #: Every value that they have in the columns that tell them from the others.
    values: pl.DataFrame
    drop: Callable[[pl.LazyFrame], pl.LazyFrame]

    @classmethod
    def among(cls, values: pl.DataFrame) -> "Doomed":
        def drop(rows: pl.LazyFrame) -> pl.LazyFrame:
            on = list(map(column, values.columns))
            return rows.join(values.lazy(), on=on, how="anti", nulls_equal=True, maintain_order="left")

        return cls(values, drop)

    @classmethod
    def where(cls, condition: Condition, table: Any, options: StorageOptions) -> "Doomed":
        rows = pl.scan_iceberg(table, storage_options=polars_login(options)["storage_options"])
        return cls(
            condition.keep(rows).select(map(column, condition.columns)).unique().collect(), condition.drop
        )

    def files(self, table: Any, *, skip_spec: int | None = None) -> tuple[list[Any], list[Any]]:
        """The scan tasks of the files that hold only such rows, and of those that hold others too."""
        whole: list[Any] = []
        mixed: list[Any] = []
        if self.values.is_empty():
            return whole, mixed
        for task in table.scan(row_filter=reduce(and_, map(bounds, self.values))).plan_files():
            if task.file.spec_id != skip_spec:
                rows = _read(table, task, self.values.columns)
                if (left := self.drop(rows.lazy()).select(pl.len()).collect().item()) < len(rows):
                    (mixed if left else whole).append(task)
        return whole, mixed

    def survivors(self, table: Any, tasks: Sequence[Any]) -> pl.LazyFrame:
        """The other rows of these files, read one file at a time."""
        schema = polars_schema(table.metadata)

        def batches(columns: list[str]) -> Iterator[pl.DataFrame]:
            for task in tasks:
                rows = self.drop(_read(table, task, schema.names()).lazy())
                yield rows.select(map(column, columns)).collect()

        return Stream(batches, schema, ()).lazy()


def files_in(table: Any, partitions: set[Any]) -> list[Any]:
    """The scan tasks of the files in these partitions of the current spec."""
    expressions, spec, scan = pyiceberg("expressions"), table.spec(), table.scan()
    limits = []
    for position, field in enumerate(spec.fields):
        values = [partition[position] for partition in partitions]
        if all(type(value) in (int, str, type(None)) for value in values):
            limits.append(bounds(pl.Series(field.name, values)))
    # A filter on the rows could not say "this bucket" or "this month".
    scan.partition_filters[spec.spec_id] = reduce(and_, limits, expressions.AlwaysTrue())
    files = scan.plan_files()
    return [task for task in files if task.file.spec_id == spec.spec_id and task.file.partition in partitions]


def require_replaceable(table: Any, change: Change, name: str) -> None:
    """Refuse a table whose old rows PyIceberg cannot find."""
    if change.mode == "append":
        return
    kinds, spec = pyiceberg("manifest"), table.spec()
    manifests = table.current_snapshot().manifests(table.io)
    deletes = (each for each in manifests if each.content == kinds.ManifestContent.DELETES)
    contents = {entry.data_file.content for each in deletes for entry in each.fetch_manifest_entry(table.io)}
    if kinds.DataFileContent.EQUALITY_DELETES in contents:
        raise PlboostError(
            f"{name} has equality deletes, which PyIceberg cannot apply. "
            f"Compact the table first, or use {spelt('append')}."
        )
    specs = {
        each.partition_spec_id for each in manifests if each.has_added_files() or each.has_existing_files()
    }
    has_transform = any(str(field.transform) != "identity" for field in spec.fields)
    if change.mode == "overwrite_partitions" and has_transform and specs - {spec.spec_id}:
        raise PlboostError(
            f"{name} has files from before it was partitioned as it is now. "
            f"Name the rows to replace, with {spelt('overwrite')} and replace_where."
        )


def bounds(values: pl.Series) -> Any:
    """A filter that PyIceberg can prune by, and that all of these values pass."""
    expressions, name, values = pyiceberg("expressions"), values.name, unnamed(values)
    if not (values.dtype.is_integer() or values.dtype in (pl.String, pl.Date, pl.Datetime)):
        return expressions.AlwaysTrue()
    known = values.drop_nulls().unique()
    if values.dtype.is_temporal():
        known = known.to_physical()
    if len(known) <= _LONGEST_LIST:
        passed = expressions.In(name, known.to_list())
    else:
        passed = expressions.GreaterThanOrEqual(name, known.min()) & expressions.LessThanOrEqual(
            name, known.max()
        )
    return passed | expressions.IsNull(name) if values.has_nulls() else passed


def _read(table: Any, task: Any, columns: Sequence[str]) -> pl.DataFrame:
    everything = pyiceberg("expressions").AlwaysTrue()
    scan = pyiceberg("io.pyarrow").ArrowScan(
        table.metadata, table.io, table.schema().select(*columns), everything
    )
    return pl.DataFrame(scan.to_table([task]))
