"""The files of an Iceberg table.

Each writer fills a private copy of the table, empty and in a catalog of its own, which lets Polars apply
the partition transforms and sort order. The commit then adds those files to the real table.
"""

import uuid
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import polars as pl

from plboost.data.width import rows_at_a_time
from plboost.io.publish.iceberg_private import FileAccess, private_catalog, pyiceberg
from plboost.io.publish.schemas import changed_columns
from plboost.io.publish.table import Batch
from plboost.io.storage.locations import StorageOptions
from plboost.io.storage.logins import polars_login

LOG = "metadata"

_PATH_SETTINGS = ("write.data.path", "write.metadata.path", "write.object-storage.enabled")


def polars_schema(metadata: Any) -> pl.Schema:
    return pl.DataFrame(metadata.schema().as_arrow().empty_table()).schema


def arrow_schema(schema: Mapping[str, pl.DataType]) -> Any:
    import pyarrow as pa

    fields = pl.DataFrame(schema=schema).to_arrow().schema
    # Iceberg keeps times of day in microseconds.
    return pa.schema(
        each.with_type(pa.time64("us")) if pa.types.is_time(each.type) else each for each in fields
    )


def take_columns(transaction: Any, new: pl.Schema, keys: tuple[str, ...]) -> None:
    """Give the table the new rows' columns. A field is replaced only if Iceberg cannot widen it."""
    before = transaction.table_metadata
    changed = changed_columns(new, polars_schema(before)).difference(keys)
    if not changed:
        return
    types = pyiceberg("io.pyarrow")._pyarrow_to_schema_without_ids(arrow_schema(new))
    with transaction.update_schema(allow_incompatible_changes=True) as update:
        old = {each.name: each for each in before.schema().fields if each.name in changed}
        wanted = {each.name: each.field_type for each in types.fields if each.name in changed}
        for name in old:
            if name in wanted and _widens(old[name].field_type, wanted[name]):
                update.update_column((name,), wanted.pop(name))
            else:
                update.delete_column((name,))
        for name, field_type in wanted.items():
            rules = {"doc": old[name].doc, "required": old[name].required} if name in old else {}
            update.add_column((name,), field_type, **rules)


def _widens(old: Any, new: Any) -> bool:
    kinds = (type(old).__name__, type(new).__name__)
    if kinds == ("DecimalType", "DecimalType"):
        return bool(old.scale == new.scale and old.precision <= new.precision)
    return kinds in (("IntegerType", "LongType"), ("FloatType", "DoubleType"))


@dataclass(frozen=True, repr=False)
class IcebergLayout:
    #: The schema and the partition spec.
    shape: tuple[str, str]
    #: The table's metadata, without its history.
    empty_json: str = field(compare=False)
    access: FileAccess = field(compare=False)
    schema: pl.Schema = field(compare=False)
    never_empty: tuple[str, ...] = ()

    @classmethod
    def of(cls, metadata: Any, access: FileAccess) -> "IcebergLayout":
        settings = {name: value for name, value in metadata.properties.items() if name not in _PATH_SETTINGS}
        history: dict[str, Any] = {
            name: [] for name in ("snapshots", "snapshot_log", "metadata_log", "statistics")
        }
        empty = metadata.model_copy(
            update={"properties": settings, "current_snapshot_id": None, "refs": {}, **history}
        )
        shape = (metadata.schema().as_struct().model_dump_json(), metadata.spec().model_dump_json())
        return cls(shape, empty.model_dump_json(), access, polars_schema(metadata))

    def write(self, folder: str, options: StorageOptions, rows: pl.LazyFrame) -> list[Batch]:
        batch = uuid.uuid4().hex[:12]
        folder = f"{folder}/{batch}"
        empty = pyiceberg("table.metadata").TableMetadataUtil.parse_raw(self.empty_json)
        first = f"{folder}/{LOG}/00000-{uuid.uuid4()}.metadata.json"
        with private_catalog(self.access) as catalog:
            output = pyiceberg("io").load_file_io(catalog.properties, folder).new_output(first)
            pyiceberg("serializers").ToOutputFile.table_metadata(
                empty.model_copy(update={"location": folder}), output
            )
            private = catalog.register_table("private.part", first)
            rows.sink_iceberg(
                private,
                mode="append",
                storage_options=polars_login(options)["storage_options"],
                row_group_size=rows_at_a_time(self.schema.values()),
            )
            files = [task.file for task in catalog.load_table("private.part").scan().plan_files()]
        return [Batch(batch, files)] if files else []


def moved(batch: Batch, folder: str) -> list[Any]:
    """The batch's data files, as they are once it lies in this folder."""
    data_file, files = pyiceberg("manifest").DataFile, []
    for old in batch.files:
        path = f"{folder}/{batch.name}/{old.file_path.partition(f'/{batch.name}/')[2]}"
        files.append(data_file(*(path if value is old.file_path else value for value in _values(old))))
        files[-1].spec_id = old.spec_id
    return files


def _values(record: Any) -> list[Any]:
    return [record[position] for position in range(len(record))]
