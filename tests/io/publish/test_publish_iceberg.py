"""What is particular to Iceberg tables: catalogs that misreport, and schemas and specs that evolve."""

from datetime import datetime

import polars as pl
import pytest
from lakehouse import Target, claims, scored
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.exceptions import CommitFailedException, CommitStateUnknownException, ForbiddenError
from pyiceberg.manifest import DataFile, DataFileContent, FileFormat, ManifestContent, ManifestWriterV2
from pyiceberg.schema import Schema
from pyiceberg.transforms import BucketTransform, DayTransform
from pyiceberg.typedef import Record
from pyiceberg.types import DoubleType, FloatType, IntegerType, LongType, NestedField, StringType

import plboost as pb

OLD, NEW = claims(30), claims(7, first_id=1000)


@pytest.fixture
def lake(tmp_path):
    return Target("iceberg", tmp_path)


def on_next_commit(monkeypatch, answer):
    """`answer` takes the place of the real catalog's next commit, and is given that commit to call."""
    commit_table, answers = SqlCatalog.commit_table, [answer]

    def intercept(catalog, *arguments):
        def commit():
            return commit_table(catalog, *arguments)

        return answers.pop()(commit) if answers and catalog.name == "lake" else commit()

    monkeypatch.setattr(SqlCatalog, "commit_table", intercept)


@pytest.mark.parametrize("is_first_night", [False, True])
@pytest.mark.parametrize("error", [CommitStateUnknownException("504"), ConnectionError("reset")], ids=repr)
def test_a_commit_that_lands_after_the_job_gave_up_finds_its_files(lake, monkeypatch, error, is_first_night):
    if not is_first_night:
        lake.score(OLD)
    delayed = []

    def time_out(commit):
        delayed.append(commit)
        raise error

    on_next_commit(monkeypatch, time_out)
    with pytest.raises(pb.PlboostError, match=r"may still land.*safe to run the job again"):
        lake.score(NEW, mode="append", job_id="a")
    with lake.open("append").staging(scored(NEW).schema):  # Another run sweeps meanwhile.
        delayed[0]()
    assert lake.score(NEW, mode="append", job_id="a").already_landed
    lake.assert_holds(OLD.clear() if is_first_night else OLD, NEW)
    lake.score(OLD, mode="overwrite")
    assert not lake.strays()


@pytest.mark.parametrize("error", [CommitStateUnknownException("504"), ForbiddenError("403")], ids=repr)
def test_files_go_once_their_commit_can_no_longer_land(lake, monkeypatch, error):
    lake.score(OLD)

    def fail(commit):
        raise error

    on_next_commit(monkeypatch, fail)
    with pytest.raises(pb.PlboostError, match=str(error)):
        lake.score(NEW, mode="append")
    assert bool(lake.strays()) == isinstance(error, CommitStateUnknownException)
    lake.score(NEW, mode="append")
    lake.assert_holds(OLD, NEW)
    assert not lake.strays()


@pytest.mark.parametrize("mode", ["append", "overwrite"])
@pytest.mark.parametrize(
    "error", [CommitFailedException("409"), CommitStateUnknownException("504")], ids=repr
)
def test_a_commit_that_landed_but_was_answered_with_an_error_stands(lake, monkeypatch, error, mode):
    lake.score(OLD)
    lake.table().transaction().set_properties({"commit.retry.num-retries": "0"}).commit_transaction()

    def land_then_fail(commit):
        commit()
        raise error

    on_next_commit(monkeypatch, land_then_fail)
    assert lake.score(NEW, mode=mode).version == lake.version()
    lake.assert_holds(OLD if mode == "append" else OLD.clear(), NEW)


@pytest.mark.parametrize("moment", ["while scoring", "at the commit"])
def test_files_are_not_filed_under_a_spec_that_came_meanwhile(lake, monkeypatch, moment):
    lake.score(OLD)

    def repartition(commit=lambda: None):
        with lake.table().update_spec() as spec:
            spec.remove_field("region").add_field("id", BucketTransform(4))
        return commit()

    with (
        pytest.raises(pb.PlboostError, match="Another writer"),
        lake.pausing(NEW, "append", partition_by=None),
    ):
        repartition() if moment == "while scoring" else on_next_commit(monkeypatch, repartition)
    lake.assert_holds(OLD)
    assert not lake.strays()


def test_an_overwrite_widens_a_field_and_keeps_its_rules(lake):
    fields = [
        NestedField(1, "id", IntegerType(), required=True, doc="key"),
        NestedField(2, "age", FloatType(), doc="years"),
        NestedField(3, "prediction", StringType(), doc="score"),
    ]
    lake.catalog().create_table("risk.scores", Schema(*fields, identifier_field_ids=[1]))
    lake.score(OLD, mode="overwrite", partition_by=None)
    schema = lake.table().schema()
    assert schema.fields[:2] == (
        NestedField(1, "id", LongType(), required=True, doc="key"),
        NestedField(2, "age", DoubleType(), doc="years"),
    )
    assert schema.find_field("prediction").doc == "score"
    with pytest.raises(pb.PlboostError):
        lake.score(OLD.with_columns(pl.col("id").shift()), mode="overwrite", partition_by=None)
    lake.assert_holds(OLD)


def test_a_whole_day_is_replaced_where_a_transform_makes_the_partitions(lake):
    def at(first_id, *stamps):
        times = [datetime(2025, 3, day, hour) for day, hour in stamps]
        return claims(len(stamps), first_id).with_columns(at=pl.Series(times, dtype=pl.Datetime))

    lake.score(at(0), partition_by=None)
    with lake.table().update_spec() as spec:
        spec.add_field("at", DayTransform())
    for rows in (old := at(0, (1, 3), (2, 3)), fresh := at(10, (2, 20))):
        lake.score(rows, mode="overwrite_partitions", partition_by=None)
    lake.assert_holds(old.head(1), fresh)


def test_rows_from_before_the_table_was_partitioned_are_replaced_too(lake):
    lake.score(OLD, partition_by=None)
    with lake.table().update_spec() as spec:
        spec.add_identity("region")
    lake.score(north := NEW.with_columns(region=pl.lit("north")), mode="overwrite_partitions")
    lake.assert_holds(OLD.filter(pl.col("region") != "north"), north)
    with lake.table().update_spec() as spec:
        spec.add_field("id", BucketTransform(4))
    with pytest.raises(pb.PlboostError, match="before it was partitioned as it is now"):
        lake.score(NEW, mode="overwrite_partitions", partition_by=None)


def test_a_job_id_outlives_its_snapshot(lake):
    first = lake.score(OLD, mode="append", job_id="a").version
    lake.score(NEW, mode="append")
    lake.table().maintenance.expire_snapshots().by_id(first).commit()
    assert lake.score(OLD, mode="append", job_id="a").already_landed


def add_delete_file(lake, monkeypatch, rows, content):
    """As Spark or Flink would. PyIceberg has no call for it."""
    rows.write_parquet(path := lake.folder / "deletes")
    file = DataFile.from_args(
        content=content,
        file_path=path.as_uri(),
        file_format=FileFormat.PARQUET,
        partition=Record(),
        record_count=len(rows),
        file_size_in_bytes=path.stat().st_size,
        equality_ids=[1] if content == DataFileContent.EQUALITY_DELETES else None,
    )
    with monkeypatch.context() as patch, lake.table().transaction() as transaction:
        patch.setattr(ManifestWriterV2, "content", lambda _: ManifestContent.DELETES)
        with transaction.update_snapshot().fast_append() as snapshot:
            snapshot.append_data_file(file)


def test_equality_deletes_are_refused_before_scoring(lake, monkeypatch):
    lake.score(OLD, partition_by=None)
    add_delete_file(lake, monkeypatch, OLD.select("id").head(1), DataFileContent.EQUALITY_DELETES)
    with pytest.raises(pb.PlboostError, match="equality deletes"):
        lake.score(
            NEW.lazy().map_batches(lambda _: 1 / 0, schema=NEW.schema), mode="overwrite", partition_by=None
        )


def test_a_merge_does_not_bring_deleted_rows_back(lake, monkeypatch):
    lake.score(OLD, partition_by=None)
    (task,) = lake.table().scan().plan_files()
    first_row = pl.DataFrame({"file_path": [task.file.file_path], "pos": [0]})
    add_delete_file(lake, monkeypatch, first_row, DataFileContent.POSITION_DELETES)
    lake.score(corrected := OLD.tail(1).with_columns(age=20.0), mode="merge", key="id", partition_by=None)
    lake.assert_holds(OLD[1:-1], corrected)
