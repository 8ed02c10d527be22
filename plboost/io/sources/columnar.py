"""Parquet and Arrow files, read as one table although their columns differ in order or type."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import Any, Literal
from urllib.parse import unquote

import polars as pl

from plboost.data.schema import column
from plboost.errors import PlboostError
from plboost.io.sources.base import Request, refused_when_read
from plboost.io.sources.listing import for_each
from plboost.io.sources.loose import LooseFiles, in_order
from plboost.io.sources.partitions import folder_names, is_partition
from plboost.io.storage.failures import attempting
from plboost.io.storage.locations import text_options
from plboost.io.widening import common_dtype


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class ColumnarFiles(LooseFiles):
    format: Literal["parquet", "ipc"]

    def scan_file(self, file: str) -> pl.LazyFrame:
        return self._scan([file], hive_partitioning=False)

    def _scan(self, files: list[str], **settings: Any) -> pl.LazyFrame:
        scan = pl.scan_parquet if self.format == "parquet" else pl.scan_ipc
        return scan(files, glob=False, storage_options=text_options(self.options), **settings)

    @cached_property
    def schemas(self) -> list[pl.Schema]:
        """Each file's own columns."""

        def schema(file: str) -> pl.Schema:
            with attempting(f"read {file}", self.options):
                return self._with_spark_timestamps(file, self.scan_file(file).collect_schema())

        return for_each(schema, self.files)

    def stored_dtypes(self, file: str) -> Mapping[str, pl.DataType]:
        with attempting(f"read {file}", self.options):
            return self.scan_file(file).collect_schema()

    def _with_spark_timestamps(self, file: str, schema: pl.Schema) -> pl.Schema:
        """Spark's INT96 holds microseconds. Read as nanoseconds, 9999-12-31 would become a day in 2262."""
        suspects = [name for name, dtype in schema.items() if dtype == pl.Datetime("ns")]
        if suspects and self.format == "parquet":
            footer = pl.read_parquet_metadata(file, storage_options=text_options(self.options))
            if "org.apache.spark.version" in footer:
                schema.update(dict.fromkeys(suspects, pl.Datetime("us")))
        return schema

    def read(self, request: Request) -> pl.LazyFrame:
        # Where a file stores a partition column too, the file knows its type.
        from_folders = [
            {key: value for key, value in values.items() if key not in schema}
            for values, schema in zip(self.partitions, self.schemas, strict=True)
        ]
        schema, clashes = self._merge_schemas()
        for name, dtype in self.folder_dtypes.items():
            schema.setdefault(name, dtype)
        runs = []
        for _, indices in groupby(range(len(self.files)), lambda index: self._layout(index, schema)):
            run = list(indices)
            rows = self._scan_run(run, list(from_folders[run[0]]), schema)
            stored = rows.collect_schema()
            changes = [
                refused_when_read(clashes[name], schema[name]).alias(name)
                if name in clashes
                else column(name).cast(schema[name])
                for name, dtype in stored.items()
                if dtype != schema[name]
            ]
            runs.append(
                rows.with_columns(
                    *changes, *self.fill_absent(self.files[run[0]], stored, schema, request.dtypes)
                )
            )
        return in_order(runs, schema)

    def _merge_schemas(self) -> tuple[dict[str, pl.DataType], dict[str, str]]:
        """A type for each column that holds every file's values, and a complaint where there is none."""
        merged: dict[str, pl.DataType] = {}
        first_file: dict[str, str] = {}
        clashes: dict[str, str] = {}
        for file, schema in zip(self.files, self.schemas, strict=True):
            for name, dtype in schema.items():
                first_file.setdefault(name, file)
                if (common := common_dtype(merged.get(name, dtype), dtype)) is not None:
                    merged[name] = common
                elif name not in clashes:
                    clashes[name] = (
                        f"Column {name!r} is {merged[name]} in {first_file[name]} but {dtype} in {file}. "
                        "Rewrite one of them, or leave the column out."
                    )
        return merged, clashes

    def _layout(
        self, index: int, schema: Mapping[str, pl.DataType]
    ) -> tuple[dict[str, pl.DataType], list[str]]:
        """Neighbouring files of one layout share a scan: Polars plans thousands of scans very slowly."""
        as_scanned = {
            name: schema[name] if self.format == "parquet" and _scan_widens(dtype, schema[name]) else dtype
            for name, dtype in self.schemas[index].items()
        }
        keys = [name.split("=")[0] for name in folder_names(self.files[index]) if is_partition(name)]
        return as_scanned, keys

    def _scan_run(
        self, run: list[int], from_folders: list[str], schema: Mapping[str, pl.DataType]
    ) -> pl.LazyFrame:
        stored, keys = self._layout(run[0], schema)
        settings: dict[str, Any] = {"hive_partitioning": bool(from_folders)}
        if self.format == "parquet":
            casts = pl.ScanCastOptions(
                integer_cast=["upcast", "allow-float"],
                float_cast="upcast",
                datetime_cast="nanosecond-downcast",
            )
            settings |= {"schema": stored, "cast_options": casts}
        files = [self.files[index] for index in run]
        if not from_folders:
            return self._scan(files, **settings)
        # Polars makes a column of every key=value in a path, and skips files by it when filtering.
        names = [unquote(key) for key in keys]
        for name in names:
            if names.count(name) > 1 or (name in stored and name not in self.partitions[run[0]]):
                raise PlboostError(f"A folder {name}=... above {files[0]} clashes with the column {name!r}.")
        settings["hive_schema"] = {name: schema.get(name, pl.String()) for name in names}
        return self._scan(files, **settings).select(map(column, [*stored, *from_folders]))


def _scan_widens(stored: pl.DataType, wanted: pl.DataType) -> bool:
    plain = (pl.Int8, pl.Int16, pl.Int32, pl.Int64, pl.Float32, pl.Float64)
    return stored in plain and wanted in plain
