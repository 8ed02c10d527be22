"""Delta tables as Spark leaves them, written here from the protocol, and read as deltalake reads them."""

import json
import pickle
import shutil
import struct
import zlib
from datetime import UTC, datetime

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable
from lakehouse import claims, claims_model
from polars.testing import assert_frame_equal

import plboost as pb

FAR = datetime(9999, 12, 31)


def field(name, kind, **notes):
    return {"name": name, "type": kind, "nullable": True, "metadata": notes}


def mapped(name, kind, number):
    notes = {"delta.columnMapping.id": number, "delta.columnMapping.physicalName": f"col-{number}"}
    return field(name, kind, **notes)


def create(folder, fields, files, features=(), keys=(), settings=None, **writing):
    """`files` holds each file's path, its rows and whatever else the log says of it."""
    protocol = {
        "minReaderVersion": 3,
        "minWriterVersion": 7,
        "readerFeatures": features,
        "writerFeatures": features,
    }
    metadata = {
        "id": "0",
        "format": {"provider": "parquet", "options": {}},
        "partitionColumns": keys,
        "configuration": settings or {},
        "schemaString": json.dumps({"type": "struct", "fields": fields}),
    }
    actions = [{"protocol": protocol}, {"metaData": metadata}]
    (folder / "_delta_log").mkdir(parents=True)
    for path, rows, more in files:
        pq.write_table(pa.table(rows), folder / path, **writing)
        size, logged = (folder / path).stat().st_size, path.replace("%", "%25").replace(" ", "%20")
        add = {"path": logged, "size": size, "partitionValues": {}, "modificationTime": 0, "dataChange": True}
        actions.append({"add": add | more})
    (folder / f"_delta_log/{0:020}.json").write_text("\n".join(map(json.dumps, actions)))
    return folder


def read(folder, **options):
    return pb.scan(folder, **options).frame.collect()


def as_deltalake_reads(folder):
    return pl.DataFrame(DeltaTable(folder).scan()).sort("id")


def test_int96_keeps_far_dates(tmp_path):
    rows = {"id": [1], "until": [FAR], "terms": [[FAR]]}
    terms = {"type": "array", "elementType": "timestamp", "containsNull": True}
    fields = [field("id", "long"), field("until", "timestamp"), field("terms", terms)]
    spark = {"use_deprecated_int96_timestamps": True, "store_schema": False}
    far = FAR.replace(tzinfo=UTC)
    assert read(create(tmp_path / "t", fields, [("a.parquet", rows, {})], **spark)).row(0) == (1, far, [far])
    pq.write_table(pa.table(rows), tmp_path / "hive.parquet", **spark)
    assert read(tmp_path / "hive.parquet").row(0) == (1, FAR, [FAR])


def test_true_nanoseconds_are_kept(tmp_path):
    rows = pl.DataFrame({"at": pl.Series([1], dtype=pl.Datetime("ns"))})
    pq.write_table(rows.to_arrow(), tmp_path / "a.parquet", store_schema=False)
    assert_frame_equal(read(tmp_path / "a.parquet"), rows)


@pytest.mark.parametrize("mode", ["name", "id"])
def test_column_mapping(tmp_path, mode):
    def stored(number, kind):
        return pa.field(f"col-{number}", kind, metadata={"PARQUET:field_id": str(number)})

    home = {"type": "struct", "fields": [mapped("town", "string", 4)]}
    fields = [
        mapped("id", "long", 1),
        mapped("shop no", "string", 2),
        mapped("home", home, 3),
        mapped("new", "long", 5),
    ]
    schema = pa.schema([stored(1, pa.int64()), stored(3, pa.struct([stored(4, pa.string())]))])
    files = [
        (f"{id}.parquet", pa.table([[id], [home]], schema=schema), {"partitionValues": {"col-2": shop}})
        for id, home, shop in [(1, {"col-4": "Graz"}, "007"), (2, None, "12")]
    ]
    settings = {"delta.columnMapping.mode": mode, "delta.columnMapping.maxColumnId": "5"}
    table = create(tmp_path, fields, files, ["columnMapping"], ["shop no"], settings)
    assert read(table).rows() == [(1, "007", {"town": "Graz"}, None), (2, "12", None, None)]
    assert_frame_equal(read(table), as_deltalake_reads(table))
    assert read(table, where="\"shop no\" = '12' AND id > 0")["id"].to_list() == [2]


@pytest.mark.parametrize("feature", ["v2Checkpoint", "vacuumProtocolCheck", "typeWidening"])
def test_features_that_leave_the_files_plain(tmp_path, feature):
    narrow = pa.table({"id": pa.array([1], pa.int32()), "x": pa.array([0.5], pa.float32())})
    files = [("a.parquet", narrow, {}), ("b.parquet", {"id": [2**40], "x": [0.1]}, {})]
    table = create(tmp_path, [field("id", "long"), field("x", "double")], files, [feature])
    assert read(table).rows() == [(1, 0.5), (2**40, 0.1)]


def test_an_unknown_feature_is_named(tmp_path):
    with pytest.raises(pb.PlboostError, match="timeMachine"):
        pb.scan(create(tmp_path, [field("id", "long")], [], ["timeMachine"]))


def test_deleted_rows_stay_deleted_in_any_slice_and_process(tmp_path):
    deleted = [1, 3]
    # One Roaring bitmap, of one container, in the file that the protocol describes.
    bitmap = struct.pack("<IQIIIHHI2H", 1681511377, 1, 0, 12346, 1, 0, len(deleted) - 1, 16, *deleted)
    (tmp_path / "gone.bin").write_bytes(
        b"\1" + struct.pack(">I", len(bitmap)) + bitmap + struct.pack(">I", zlib.crc32(bitmap))
    )
    vector = {"storageType": "p", "pathOrInlineDv": (tmp_path / "gone.bin").as_uri(), "offset": 1}
    vector |= {"sizeInBytes": len(bitmap), "cardinality": len(deleted)}
    files = [
        ("b 100%.parquet", {"id": range(5, 10)}, {"deletionVector": vector, "stats": '{"numRecords": 5}'}),
        ("a.parquet", {"id": range(5)}, {}),
    ]
    rows = pb.scan(create(tmp_path / "my table", [field("id", "long")], files, ["deletionVectors"])).frame
    assert rows.collect()["id"].to_list() == [0, 1, 2, 3, 4, 5, 7, 9]
    assert pickle.loads(pickle.dumps(rows.slice(4, 3))).collect()["id"].to_list() == [4, 5, 7]
    assert rows.select(pl.len()).collect().item() == 8


def test_a_later_checkpoint_does_not_reorder_the_rows(tmp_path):
    for first in range(0, 60, 10):
        claims(10, first).write_delta(tmp_path, mode="append")
    rows = pb.scan(tmp_path).frame
    before, travelling = rows.collect(), pickle.dumps(rows)
    DeltaTable(tmp_path).create_checkpoint()
    (checkpoint,) = tmp_path.glob("_delta_log/*.checkpoint.parquet")
    actions = pq.read_table(checkpoint)
    pq.write_table(actions.take(list(reversed(range(len(actions))))), checkpoint)
    (tmp_path / "_delta_log/_last_checkpoint").unlink()
    assert_frame_equal(pickle.loads(travelling).collect(), before)
    assert_frame_equal(read(tmp_path), before)


@pytest.mark.parametrize("where", ["region = 'north'", "id >= 1000"])
def test_the_log_rules_out_files_unopened(tmp_path, where):
    old, new = (
        claims(20).with_columns(region=pl.lit("007")),
        claims(20, 1000).with_columns(region=pl.lit("north")),
    )
    pl.concat([old, new]).write_delta(tmp_path, delta_write_options={"partition_by": "region"})
    (damaged,) = tmp_path.glob("region=007/*.parquet")
    damaged.write_bytes(b"")
    assert_frame_equal(read(tmp_path, where=where), new)


def test_time_travel_on_a_copied_table(tmp_path):
    for first in range(3):
        claims(1, first).write_delta(tmp_path / "table", mode="append")
        log = tmp_path / f"table/_delta_log/{first:020}.json"
        actions = [json.loads(line) for line in log.read_text().splitlines()]
        for action in actions:
            action.get("commitInfo", {})["timestamp"] = int(
                datetime(2025, 3, 1 + first, tzinfo=UTC).timestamp() * 1000
            )
        log.write_text("\n".join(map(json.dumps, actions)))
    copy = shutil.copytree(tmp_path / "table", tmp_path / "copy", copy_function=shutil.copy)
    sources = [pb.scan(copy, version=time) for time in ("2025-03-01", "2025-03-02T23:00", "2025-04-01")]
    assert [(source.version, source.frame.collect().height) for source in sources] == [(0, 1), (1, 2), (2, 3)]


@pytest.mark.parametrize("scan", [pl.scan_delta, lambda table: pb.scan(table).frame])
@pytest.mark.parametrize("last", [100, -1])
def test_a_lazy_scan_of_a_table_is_not_written_over(tmp_path, scan, last):
    claims().write_delta(tmp_path)
    with pytest.raises(pb.PlboostError, match="the source"):
        claims_model().score(
            scan(tmp_path).filter(pl.col("id") < last), tmp_path, mode="overwrite", keep=["id"]
        )
    assert_frame_equal(pl.read_delta(tmp_path), claims())
