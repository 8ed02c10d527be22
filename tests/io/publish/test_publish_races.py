"""Jobs that overlap: one writes its rows, another runs from start to end, and then the first commits."""

# Importing a fixture looks like redefining it.
# ruff: noqa: F811

import threading
from concurrent.futures import ThreadPoolExecutor

import polars as pl
import pytest
from lakehouse import INCREMENTAL, MANY_FILES, TABLES, Target, claims, claims_model, scored, target  # noqa: F401

import plboost as pb

OLD = claims(60)


def of(region, first_id):
    return claims(10, first_id).with_columns(region=pl.lit(region))


def outside(rows, *regions):
    return rows.filter(~pl.col("region").is_in(regions))


@INCREMENTAL
@pytest.mark.parametrize("is_first_night", [False, True])
def test_jobs_on_different_partitions_both_land(target, how, is_first_night):
    old = OLD.clear() if is_first_night else OLD
    if not is_first_night:
        target.score(OLD)
    with target.pausing(of("north", 1000), **how):
        target.score(of("12", 2000), mode="overwrite_partitions")
    replaced = ["12", "north"] if "overwrite" in how["mode"] else ["12"]
    target.assert_holds(outside(old, *replaced), of("north", 1000), of("12", 2000))
    assert not target.strays()


@INCREMENTAL
def test_a_job_and_its_twin_leave_the_rows_once(target, how):
    target.score(outside(OLD, "north"))
    with target.pausing(of("north", 1000), **how):
        target.score(of("north", 1000), **how)
    target.assert_holds(outside(OLD, "north"), of("north", 1000))
    assert not target.strays()


@MANY_FILES
def test_many_threads_create_and_fill_one_destination(target):
    claims_model()
    batches = [of(f"r{number}", 100 * number) for number in range(5)]
    start = threading.Barrier(len(batches))

    def job(rows):
        start.wait()
        return target.score(rows, mode="overwrite_partitions").version

    with ThreadPoolExecutor(len(batches)) as pool:
        versions = set(pool.map(job, batches))
    target.assert_holds(*batches)
    assert len(versions) == (1 if target.kind == "folder" else len(batches))
    assert not target.strays()


@MANY_FILES
def test_rows_are_not_added_to_a_destination_whose_columns_changed_meanwhile(target):
    target.score(OLD)
    with (
        pytest.raises(pb.PlboostError, match="lack its column 'extra'"),
        target.pausing(of("12", 1000), "append"),
    ):
        target.score(OLD.with_columns(extra=1), mode="overwrite")
    target.assert_holds(OLD.with_columns(extra=1))
    assert not target.strays()


def append_with_its_own_library(target, rows):
    if target.kind == "delta":
        scored(rows).write_delta(target.address, mode="append")
    else:
        target.table().append(scored(rows).to_arrow())


@TABLES
@pytest.mark.parametrize(
    "how",
    [
        {"mode": "overwrite"},
        {"mode": "overwrite_partitions"},
        {"mode": "overwrite", "replace_where": "region = 'north'"},
        {"mode": "overwrite", "replace_where": "id BETWEEN 1000 AND 2999"},
    ],
    ids=str,
)
def test_another_programs_rows_are_never_replaced_unseen(target, how):
    target.score(OLD)
    with pytest.raises(pb.PlboostError, match="Another writer"), target.pausing(of("north", 1000), **how):
        append_with_its_own_library(target, of("north", 2000))
    target.assert_holds(OLD, of("north", 2000))
    assert not target.strays()
    if len(how) > 1 or how["mode"] != "overwrite":
        with target.pausing(of("north", 1000), **how):
            append_with_its_own_library(target, of("12", 3000))
        assert {1000, 2000, 3000}.intersection(target.read()["id"]) == {1000, 3000}


@TABLES
@pytest.mark.parametrize("is_first_night", [False, True])
def test_a_commit_that_loses_by_a_moment_is_made_again(target, monkeypatch, is_first_night):
    if not is_first_night:
        target.score(OLD)
    kind = type(target.open("append"))
    send, rivals = kind._send, [of("12", 2000)]

    def send_second(*arguments):
        if rivals and is_first_night and target.kind == "iceberg":
            target.catalog().create_table("risk.scores", scored(OLD).to_arrow().schema)
        if rivals:
            append_with_its_own_library(target, rivals.pop())
        return send(*arguments)

    monkeypatch.setattr(kind, "_send", send_second)
    report = target.score(of("north", 1000), mode="append", job_id="a", partition_by=None)
    target.assert_holds(OLD.clear() if is_first_night else OLD, of("north", 1000), of("12", 2000))
    assert report.version == target.version()
    assert target.score(OLD, mode="append", job_id="a", partition_by=None).version == report.version
    assert not target.strays()
