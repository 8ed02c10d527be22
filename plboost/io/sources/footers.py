"""One Parquet or Arrow file: what its footer says, and PyArrow's reading of what Polars cannot read."""

import base64
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import IO, TYPE_CHECKING, Any, Literal

import polars as pl

from plboost.data.batches import Stream
from plboost.io.sources import arrow_types
from plboost.io.storage.files import open_file
from plboost.io.storage.locations import StorageOptions, is_remote
from plboost.io.storage.logins import polars_login

if TYPE_CHECKING:
    import pyarrow as pa

ColumnarFormat = Literal["parquet", "ipc"]


def scan_files(
    files: list[str], format: ColumnarFormat, options: StorageOptions, **settings: Any
) -> pl.LazyFrame:
    scan = pl.scan_parquet if format == "parquet" else pl.scan_ipc
    return scan(files, glob=False, **polars_login(options), **settings)


@dataclass(frozen=True, repr=False, eq=False)
class Footer:
    file: str
    format: ColumnarFormat
    options: StorageOptions

    @cached_property
    def arrow(self) -> "pa.Schema":
        """The columns as the writer held them. Empty if it left no such note, as Spark leaves none."""
        import pyarrow as pa

        if self.format == "ipc":
            with self._opened() as stream:
                return _open_ipc(stream).schema
        note = pl.read_parquet_metadata(self.file, **polars_login(self.options)).get("ARROW:schema")
        return pa.ipc.read_schema(pa.py_buffer(base64.b64decode(note))) if note else pa.schema([])

    @cached_property
    def needs_pyarrow(self) -> bool:
        """Polars fails on an offset such as +05:30, and on the missing categories in pandas' Arrow files."""
        from_pandas = self.format == "ipc" and b"pandas" in (self.arrow.metadata or {})
        return any(
            arrow_types.has_odd_offset(field) or (from_pandas and arrow_types.is_dictionary(field))
            for field in self.arrow
        )

    @cached_property
    def schema(self) -> pl.Schema:
        if self.needs_pyarrow:
            return arrow_types.to_polars(self._empty()).schema
        schema = self.scan().collect_schema()
        if self.format == "parquet" and "time_unit='ns'" in str(schema):
            # INT96 holds times that nanoseconds cannot: 9999-12-31 would become a day in 2262.
            coarse, fine = (self._empty(unit).schema for unit in ("us", "ns"))
            changed = [field for field, other in zip(coarse, fine, strict=True) if field.type != other.type]
            schema.update({field.name: pl.Series(_nulls(field)).dtype for field in changed})
        return schema

    def scan(self) -> pl.LazyFrame:
        if self.needs_pyarrow:
            return Stream(self._frames, self.schema, (self.file,)).lazy()
        return scan_files([self.file], self.format, self.options, hive_partitioning=False)

    def levels(self, name: str) -> list[Any] | None:
        """An ordered column's categories, where the file keeps them. Each batch has them all."""
        first = next(self._tables([name]), None)
        return None if first is None else arrow_types.declared_levels(first.field(0), first[0])

    def _opened(self) -> Any:
        """Arrow's threads can abort an exiting process when they let go of a Python file."""
        import pyarrow as pa

        return open_file(self.file, self.options) if is_remote(self.file) else pa.OSFile(self.file)

    def _empty(self, int96_unit: str = "us") -> "pa.Table":
        import pyarrow as pa
        import pyarrow.parquet as pq

        schema = self.arrow
        if self.format == "parquet":
            with self._opened() as stream:
                schema = pq.ParquetFile(stream, coerce_int96_timestamp_unit=int96_unit).schema_arrow
        return pa.Table.from_arrays(list(map(_nulls, schema)), schema=schema)

    def _frames(self, names: list[str]) -> Iterator[pl.DataFrame]:
        return map(arrow_types.to_polars, self._tables(names))

    def _tables(self, names: list[str]) -> Iterator["pa.Table"]:
        import pyarrow as pa
        import pyarrow.parquet as pq

        with self._opened() as stream:
            if self.format == "parquet":
                batches = pq.ParquetFile(stream, coerce_int96_timestamp_unit="us").iter_batches(columns=names)
            else:
                reader = _open_ipc(stream)
                batches = map(reader.get_batch, range(reader.num_record_batches))
            yield from (pa.Table.from_batches([batch]).select(names) for batch in batches)


def _open_ipc(stream: IO[bytes]) -> "pa.ipc.RecordBatchFileReader":
    import pyarrow as pa

    try:
        return pa.ipc.open_file(stream)
    except TypeError:
        # Once pandas has taught Arrow its interval type, Arrow cannot open a file of `pd.cut` bands.
        types = sys.modules["pandas.core.arrays.arrow.extension_types"]
        interval = types.ArrowIntervalType(pa.int64(), "right")
        pa.unregister_extension_type(interval.extension_name)
        try:
            return pa.ipc.open_file(stream)
        finally:
            pa.register_extension_type(interval)


def _nulls(field: "pa.Field") -> "pa.Array":
    import pyarrow as pa

    return pa.nulls(0, field.type)
