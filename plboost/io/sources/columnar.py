"""Parquet and Arrow files, read as one table although their columns differ in order or type."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import Any
from urllib.parse import unquote

import polars as pl

from plboost.data.schema import column
from plboost.errors import PlboostError
from plboost.io.sources import arrow_types
from plboost.io.sources.base import Request, refused_when_read
from plboost.io.sources.footers import ColumnarFormat, Footer, scan_files
from plboost.io.sources.listing import for_each
from plboost.io.sources.loose import LooseFiles, in_order
from plboost.io.sources.partitions import folder_column, folder_names, is_partition
from plboost.io.storage.failures import FAILURES, attempting, refusal
from plboost.io.widening import common_dtype


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class ColumnarFiles(LooseFiles):
    format: ColumnarFormat

    def blame(self, error: BaseException) -> PlboostError | None:
        """Polars does not say which file is damaged, so read each until one fails."""
        if isinstance(error, OSError) and "os error" in str(error):
            return None
        for file in self.files:
            try:
                Footer(file, self.format, self.options).scan().select(
                    pl.struct(pl.all()).hash().max()
                ).collect()
            except FAILURES as own_error:
                return refusal(f"read {file}", own_error, self.options)
        return None

    def stored_dtypes(self, file: str) -> Mapping[str, pl.DataType]:
        return self._footer(file).schema

    def _footer(self, file: str) -> Footer:
        footer = Footer(file, self.format, self.options)
        with attempting(f"read {file}", self.options):
            _ = footer.schema
        return footer

    @cached_property
    def footers(self) -> list[Footer]:
        return for_each(self._footer, self.files)

    @cached_property
    def schemas(self) -> list[pl.Schema]:
        """Each file's own columns."""
        return [footer.schema for footer in self.footers]

    def saved_index(self) -> list[str]:
        return [name for footer in self.footers for name in arrow_types.saved_index(footer.arrow)]

    def categories(self, rows: pl.LazyFrame) -> list[pl.Expr]:
        ordered: dict[str, list[Footer]] = {}
        for footer in self.footers:
            for field in filter(arrow_types.is_dictionary, footer.arrow):
                is_ordered = field.type.ordered and footer.schema[field.name] != pl.Enum
                ordered.setdefault(field.name, []).extend([footer] * is_ordered)
        return [
            arrow_types.as_category(
                rows, name, bool(footers), arrow_types.merged_levels(each.levels(name) for each in footers)
            )
            for name, footers in ordered.items()
        ]

    def read(self, request: Request) -> pl.LazyFrame:
        # Where a file stores a partition column too, the file knows its type.
        from_folders = [
            {key: value for key, value in values.items() if key not in schema}
            for values, schema in zip(self.partitions, self.schemas, strict=True)
        ]
        schema, clashes = self._merge_schemas()
        for name, dtype in self.folder_dtypes.items():
            schema.setdefault(name, dtype)
        runs, dtypes = [], request.dtypes_of(schema)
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
                rows.with_columns(*changes, *self.fill_absent(self.files[run[0]], stored, schema, dtypes))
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
    ) -> tuple[dict[str, pl.DataType], list[str], int | None]:
        """Neighbouring files of one layout share a scan: Polars plans thousands of scans very slowly."""
        as_scanned = {
            name: schema[name] if self.format == "parquet" and _scan_widens(dtype, schema[name]) else dtype
            for name, dtype in self.schemas[index].items()
        }
        keys = [name.split("=")[0] for name in folder_names(self.files[index]) if is_partition(name)]
        return as_scanned, keys, index if self.footers[index].needs_pyarrow else None

    def _scan_run(
        self, run: list[int], from_folders: list[str], schema: Mapping[str, pl.DataType]
    ) -> pl.LazyFrame:
        stored, keys, alone = self._layout(run[0], schema)
        if alone is not None:
            values = [folder_column(key, self.partitions[alone][key], schema[key]) for key in from_folders]
            return self.footers[alone].scan().with_columns(values)
        settings: dict[str, Any] = {"hive_partitioning": bool(from_folders)}
        if self.format == "parquet":
            settings |= {"schema": stored, "cast_options": widening_casts()}
        files = [self.files[index] for index in run]
        if not from_folders:
            return scan_files(files, self.format, self.options, **settings)
        # Polars makes a column of every key=value in a path, and skips files by it when filtering.
        names = [unquote(key) for key in keys]
        for name in names:
            if names.count(name) > 1 or (name in stored and name not in self.partitions[run[0]]):
                raise PlboostError(f"A folder {name}=... above {files[0]} clashes with the column {name!r}.")
        settings["hive_schema"] = {name: schema.get(name, pl.String()) for name in names}
        return scan_files(files, self.format, self.options, **settings).select(
            map(column, [*stored, *from_folders])
        )


def widening_casts() -> pl.ScanCastOptions:
    """What a scan may do to a file's values to give them the type that it was told."""
    return pl.ScanCastOptions(
        integer_cast=["upcast", "allow-float"],
        float_cast="upcast",
        datetime_cast=["nanosecond-downcast", "millisecond-upcast", "convert-timezone"],
        missing_struct_fields="insert",
        extra_struct_fields="ignore",
        categorical_to_string="allow",
    )


def _scan_widens(stored: pl.DataType, wanted: pl.DataType) -> bool:
    plain = (pl.Int8, pl.Int16, pl.Int32, pl.Int64, pl.Float32, pl.Float64)
    return stored in plain and wanted in plain
