"""Modes, schemas and guards, for every kind of destination."""

# Importing a fixture looks like redefining it.
# ruff: noqa: F811

import os
import pickle
from datetime import datetime, time, timedelta

import polars as pl
import pytest
from deltalake import DeltaTable
from lakehouse import MANY_FILES, TABLES, Target, claims, claims_model, scored, target  # noqa: F401
from polars.testing import assert_frame_equal

import plboost as pb
from plboost.io.storage.files import read_bytes, write_bytes

OLD, NEW = claims(), claims(50, first_id=1000).filter(pl.col("region") != "north")


def test_existing_output_is_replaced_only_on_request(target):
    target.score(OLD)
    with pytest.raises(pb.PlboostError, match="already exists"):
        target.score(NEW)
    assert_frame_equal(target.read(), scored(OLD))
    target.score(NEW, mode="overwrite")
    assert_frame_equal(target.read(), scored(NEW))
    assert not target.strays()


@MANY_FILES
def test_append_keeps_the_layout_and_the_types(target):
    target.score(OLD, mode="append")
    narrower = NEW.select("region", "age", pl.col("id").cast(pl.Int16)).cast({"region": pl.Categorical})
    target.score(narrower, mode="append", partition_by=None)
    assert_frame_equal(target.read(), scored(pl.concat([OLD, NEW])))


@MANY_FILES
@pytest.mark.parametrize(
    ("rows", "settings", "message"),
    [
        (NEW.with_columns(extra=1), {}, "no column 'extra'"),
        (NEW.drop("id"), {}, "lack its column 'id'"),
        (NEW.cast({"id": pl.String}), {}, "'id' is Int64 there"),
        (NEW.with_columns(id=pl.lit(2**63, pl.UInt64)), {}, "cannot hold exactly"),
        (NEW, {"partition_by": "id"}, r"is partitioned by \['region'\]"),
    ],
)
def test_an_append_that_does_not_fit_is_refused(target, rows, settings, message):
    target.score(OLD)
    with pytest.raises(pb.PlboostError, match=message):
        target.score(rows, mode="append", **settings)
    assert_frame_equal(target.read(), scored(OLD))
    assert not target.strays()


def test_overwrite_may_change_the_columns(target):
    target.score(OLD.with_columns(gone=1, note=2, code=pl.lit("a")))
    changed = NEW.with_columns(note=pl.lit("text"), code=1, at=datetime(2024, 1, 1))
    target.score(changed, mode="overwrite")
    assert_frame_equal(target.read(), scored(changed), check_column_order=False)


def test_empty_input_gives_empty_output_with_the_schema(target):
    assert target.score(OLD.clear()).rows == 0
    assert_frame_equal(target.read(), scored(OLD).clear())
    target.score(OLD, mode="overwrite" if target.kind == "file" else "append")
    assert_frame_equal(target.read(), scored(OLD))
    with pytest.raises(pb.PlboostError, match="would empty"):
        target.score(OLD.clear(), mode="overwrite")
    target.score(OLD.clear(), mode="overwrite", replace_where="true")
    target.score(OLD.clear(), mode="overwrite")
    assert target.read().is_empty()


def test_output_carries_the_fingerprint(target):
    fingerprint = target.score(OLD).fingerprint
    if target.kind == "delta":
        (metadata,) = target.table().history()
    elif target.kind == "iceberg":
        (metadata,) = (snapshot.summary for snapshot in target.table().snapshots())
    else:
        metadata = pl.read_parquet_metadata(next(file for file in target.folder.rglob("*.parquet")))
    assert metadata["plboost.fingerprint"] == fingerprint


@MANY_FILES
def test_partition_values_stay_inside_and_come_back_unchanged(target, tmp_path):
    regions = ["../../../out", "/abs", "..", "a=b/c", "%2F", "é *?", "007", "7", None]
    rows = claims(len(regions)).with_columns(region=pl.Series(regions))
    target.score(rows)
    assert_frame_equal(target.read(), scored(rows))
    assert os.listdir(tmp_path) == ["lake"]
    assert all("scores" in file.parts for file in target.folder.rglob("*.parquet"))


@TABLES
def test_tables_get_the_nearest_types_or_a_refusal(target):
    at = pl.lit(datetime(2024, 1, 1, 12)).dt.cast_time_unit("ns").dt.replace_time_zone("Asia/Tokyo")
    rows = OLD.with_columns(pl.col("region").cast(pl.Enum(["007", "12", "north"])), at=at, none=None)
    for column, message in [
        (timedelta(1), "cannot hold column 'at'"),
        (at + pl.duration(nanoseconds=1), "exactly"),
    ]:
        with pytest.raises(pb.PlboostError, match=message):
            target.score(rows.with_columns(at=column))
        assert not target.exists()
    target.score(rows)
    expected = scored(rows).cast({"region": pl.String, "at": pl.Datetime("us", "UTC"), "none": pl.String})
    assert_frame_equal(target.read(), expected)


@TABLES
def test_a_table_object_is_a_destination(target):
    target.score(OLD)
    claims_model().score(NEW, target.table(), mode="append")
    assert_frame_equal(target.read(), scored(pl.concat([OLD, NEW])))


def test_a_delta_tables_own_rules_hold(tmp_path):
    target = Target("delta", tmp_path)
    target.score(OLD)
    target.table().alter.add_constraint({"known": "id < 1000"})
    target.table().alter.set_table_properties({"delta.appendOnly": "true"})
    for mode, message in [("append", "Cannot score"), ("overwrite", "append-only")]:
        with pytest.raises(pb.PlboostError, match=message):
            target.score(NEW, mode=mode, format=None)
    assert_frame_equal(target.read(), scored(OLD))
    assert not target.strays()


def test_an_iceberg_tables_own_partition_transform_is_used(tmp_path):
    from pyiceberg.transforms import MonthTransform

    target = Target("iceberg", tmp_path)
    rows = claims(3).with_columns(
        at=pl.Series([datetime(2024, month, 9) for month in (1, 1, 2)]), opens=time(9)
    )
    target.score(rows.clear(), partition_by=None)
    with target.table().update_spec() as spec:
        spec.add_field("at", MonthTransform())
    target.score(rows, mode="append", partition_by=None)
    assert_frame_equal(target.read(), scored(rows))
    assert sorted(task.file.record_count for task in target.table().scan().plan_files()) == [1, 2]


def test_only_the_parts_given_to_commit_are_published(target):
    with target.open("error").staging(OLD.schema) as stage:
        write = pickle.loads(pickle.dumps(stage.write))
        first, _retried, second = (pickle.dumps(write(rows.lazy())) for rows in (OLD, NEW, NEW))
        assert not target.exists()
        stage.commit(pickle.loads(first) + pickle.loads(second))
    assert_frame_equal(target.read(), pl.concat([OLD, NEW]))
    assert not target.strays()
    with pytest.raises(pb.PlboostError, match="shared file system"):
        write(OLD.lazy())


@pytest.mark.parametrize(
    ("source", "destination"),
    [
        ("data/in/a.parquet", "data/in/a.parquet"),
        ("data/in", "data/in"),
        ("data/in", "data"),
        ("data/in", "data/in/out.parquet"),
        ("data/in", "link/out"),
        ("link", "data/in/../in"),
        ("linked.parquet", "data/in"),
        ("data/in/*.parquet", "link/out.parquet"),
        ("data/*/*.parquet", "data/out"),
        ("data/**/*.parquet", "data/out/deeper"),
        (lambda: pl.scan_parquet("data/in/a.parquet").head(), "link/a.parquet"),
    ],
)
def test_a_destination_that_overlaps_the_source_is_refused(tmp_path, monkeypatch, source, destination):
    monkeypatch.chdir(tmp_path)
    os.makedirs("data/in")
    OLD.write_parquet("data/in/a.parquet")
    os.symlink("data/in", "link")
    os.symlink("data/in/a.parquet", "linked.parquet")
    with pytest.raises(pb.PlboostError, match=r"The destination .* the source"):
        claims_model().score(source() if callable(source) else source, destination, mode="overwrite")
    assert os.listdir("data/in") == ["a.parquet"]
    assert_frame_equal(pl.read_parquet("data/in/a.parquet"), OLD)


def test_a_destination_beside_the_source_is_fine(tmp_path):
    OLD.write_parquet(tmp_path / "in-1.parquet")
    for name in ["out.parquet", "in-1"]:
        assert claims_model().score(tmp_path / "in-*.parquet", tmp_path / name).rows == len(OLD)


@TABLES
def test_a_table_is_not_scored_onto_itself(target):
    target.score(OLD)
    with pytest.raises(pb.PlboostError, match="is the source"):
        target.score(target.table(), mode="overwrite", name="again")


@pytest.mark.parametrize(
    "stranger", ["notes.txt", "customers.parquet", "2023/part-0.parquet", "region=12/.env"]
)
@pytest.mark.parametrize("format", ["parquet", "delta"])
def test_overwrite_deletes_nothing_but_parts(tmp_path, stranger, format):
    (tmp_path / stranger).parent.mkdir(exist_ok=True)
    (tmp_path / stranger).write_text("precious")
    with pytest.raises(pb.PlboostError, match=f"holds {stranger}"):
        claims_model().score(OLD, tmp_path, mode="overwrite", format=format)
    assert (tmp_path / stranger).read_text() == "precious"


def test_another_writers_data_set_is_appended_to_and_overwritten(tmp_path):
    target = Target("folder", tmp_path)
    layout = pl.PartitionBy(target.address, key="region", include_key=False)
    scored(OLD).lazy().sink_parquet(layout)
    (tmp_path / "scores/_SUCCESS").touch()
    target.score(NEW, mode="append")
    read = pb.scan(target.address).frame.sort("id").collect()
    assert_frame_equal(read, scored(pl.concat([OLD, NEW])), check_column_order=False)
    target.score(NEW, mode="overwrite")
    assert_frame_equal(target.read(), scored(NEW))


def test_parquet_does_not_land_on_other_things(tmp_path):
    OLD.write_delta(tmp_path / "table")
    (tmp_path / "notes.md").write_text("precious")
    refused = {
        "table": "Delta format",
        "table/extra.parquet": "inside the Delta",
        "notes.md": "not a Parquet",
        **dict.fromkeys(["a.csv", "a.csv.zst", "a.orc", "a.avro", "a.xls"], "mislead"),
    }
    for name, message in refused.items():
        with pytest.raises(pb.PlboostError, match=message):
            claims_model().score(NEW, tmp_path / name, mode="overwrite", format="parquet")
    assert DeltaTable(tmp_path / "table").version() == 0


def test_replacing_a_file_keeps_its_link_and_permissions(tmp_path):
    write_bytes(tmp_path / "v1/model.json", b"old")
    (tmp_path / "v1/model.json").chmod(0o600)
    (tmp_path / "current").symlink_to("v1/model.json")
    write_bytes(tmp_path / "current", b"new")
    assert read_bytes(tmp_path / "v1/model.json") == b"new"
    assert (tmp_path / "v1/model.json").stat().st_mode & 0o777 == 0o600
    assert os.listdir(tmp_path / "v1") == ["model.json"]
