"""What is particular to Delta tables: their rules, features and deletion vectors."""

import json
from datetime import datetime
from pathlib import Path

import polars as pl
import pytest
from deltalake import DeltaTable, Field, Schema, write_deltalake
from lakehouse import Target, claims, scored

import plboost as pb

OLD = claims(30)
NORTH = claims(5, first_id=1000).with_columns(region=pl.lit("north"))
CHANGES = [
    {"mode": "overwrite_partitions"},
    {"mode": "overwrite", "replace_where": "region = 'north'"},
    {"mode": "overwrite", "replace_where": "id > 20"},
    {"mode": "merge", "key": "id"},
]


@pytest.fixture
def lake(tmp_path):
    return Target("delta", tmp_path)


def edit_first_commit(lake, edit):
    commit = Path(lake.address, f"_delta_log/{0:020}.json")
    actions = [json.loads(line) for line in commit.read_text().splitlines()]
    for action in actions:
        edit(action)
    commit.write_text("\n".join(map(json.dumps, actions)))


@pytest.mark.parametrize("id_type", ["long", "integer"])
def test_an_added_column_leaves_the_others_rules(lake, id_type):
    key = Field("id", id_type, nullable=False, metadata={"comment": "key"})
    DeltaTable.create(lake.address, Schema([key, Field("prediction", "double")]))
    how = {"mode": "overwrite", "keep": ["id", "age"], "partition_by": None}
    lake.score(OLD, **how)
    assert lake.table().schema().fields[0] == Field("id", "long", nullable=False, metadata={"comment": "key"})
    with pytest.raises(pb.PlboostError):
        lake.score(OLD.with_columns(pl.col("id").shift()), **how)
    assert lake.read()["id"].equals(OLD["id"])


@pytest.mark.parametrize("how", CHANGES, ids=str)
def test_constraints_and_append_only_bind_every_mode(lake, how):
    lake.score(OLD)
    lake.table().alter.add_constraint({"known": "id < 1000"})
    with pytest.raises(pb.PlboostError, match="Cannot score"):
        lake.score(NORTH, **how)
    lake.table().alter.set_table_properties({"delta.appendOnly": "true"})
    with pytest.raises(pb.PlboostError, match="append-only"):
        lake.score(NORTH, **how)
    lake.assert_holds(OLD)
    assert not lake.strays()


def test_an_unsupported_feature_is_named_before_scoring(lake):
    DeltaTable.create(lake.address, scored(OLD).to_arrow().schema, partition_by="region")
    features = {
        "minReaderVersion": 1,
        "minWriterVersion": 7,
        "writerFeatures": ["domainMetadata", "rowTracking"],
    }
    edit_first_commit(lake, lambda action: action.get("protocol", {}).update(features))
    with pytest.raises(pb.PlboostError, match="feature rowTracking"):
        lake.score(OLD.lazy().map_batches(lambda _: 1 / 0, schema=OLD.schema), mode="append")


def test_a_new_timestamp_column_does_not_hide_another_writers_append(lake):
    lake.score(OLD)
    stamped = OLD.with_columns(at=datetime(2025, 3, 1))
    with pytest.raises(pb.PlboostError, match="Another writer"), lake.pausing(stamped, "overwrite"):
        scored(NORTH).write_delta(lake.address, mode="append")
    lake.assert_holds(OLD, NORTH)


def test_nor_does_it_hide_one_made_just_before_its_feature_is_added(lake, monkeypatch):
    lake.score(OLD)
    alterer = type(lake.table().alter)
    add_feature = alterer.add_feature

    def add_second(*arguments, **options):
        scored(NORTH).write_delta(lake.address, mode="append")
        add_feature(*arguments, **options)

    monkeypatch.setattr(alterer, "add_feature", add_second)
    with pytest.raises(pb.PlboostError, match="Another writer"):
        lake.score(OLD.with_columns(at=datetime(2025, 3, 1)), mode="overwrite")
    lake.assert_holds(OLD, NORTH)


@pytest.mark.parametrize("mode", ["overwrite_partitions", "overwrite"])
def test_files_with_deletion_vectors_are_replaced(lake, mode):
    regions = ["it's \\", None, "stays"]
    rows = claims(6).with_columns(region=pl.Series(regions * 2))
    configuration = {"delta.enableDeletionVectors": "true"}
    write_deltalake(lake.address, scored(rows), partition_by="region", configuration=configuration)
    first_row = "^Bg9^0rr910000000000iXQKl0rr91000005c8Xg00000"
    vector = {"storageType": "i", "pathOrInlineDv": first_row, "sizeInBytes": 34, "cardinality": 1}
    edit_first_commit(lake, lambda action: action.get("add", {}).update(deletionVector=vector))
    lake.assert_holds(rows.tail(3))
    fresh = rows.head(2).with_columns(pl.col("id") + 100)
    where = "region IS NULL OR region < 'j'" if mode == "overwrite" else None
    lake.score(fresh, mode=mode, replace_where=where)
    lake.assert_holds(rows.tail(1), fresh)


@pytest.mark.parametrize(
    ("where", "message"), [("id / 2 = 3", "1 old rows for Polars and 2"), ("id // 2 = 3", "")]
)
def test_a_condition_that_deltalake_reads_otherwise_is_refused(lake, where, message):
    lake.score(OLD)
    with pytest.raises(pb.PlboostError, match=f"replace_where.*{message}"):
        lake.score(OLD.clear(), mode="overwrite", replace_where=where)
    lake.assert_holds(OLD)


def test_a_job_id_outlives_the_log_that_recorded_it(lake):
    lake.score(OLD, mode="append", job_id="a")
    lake.score(NORTH, mode="append")
    lake.table().create_checkpoint()
    Path(lake.address, f"_delta_log/{0:020}.json").unlink()
    assert lake.score(OLD, mode="append", job_id="a").already_landed


def test_a_commit_whose_answer_is_lost_is_found(lake, monkeypatch):
    lake.score(OLD)
    commit = DeltaTable.create_write_transaction

    def commit_then_fail(table, *arguments, **options):
        commit(table, *arguments, **options)
        if "plboost-" not in table.table_uri:
            raise OSError("Connection reset")

    monkeypatch.setattr(DeltaTable, "create_write_transaction", commit_then_fail)
    assert lake.score(NORTH, mode="append").version == 1
    lake.assert_holds(OLD, NORTH)
