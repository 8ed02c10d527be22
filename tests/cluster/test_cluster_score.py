"""Scoring on a cluster publishes what local scoring does, whole or not at all."""

import os
import signal
import subprocess
import sys
from dataclasses import fields
from functools import partial

import polars as pl
import pytest
from dask_cluster import assert_same_model, client, worker_pids, write_uneven  # noqa: F401
from lakehouse import (  # noqa: F401
    INCREMENTAL,
    SECRET,
    Target,
    bucket,
    claims,
    claims_model,
    s3_endpoint,
    scored,
    target,
)
from polars.testing import assert_frame_equal

import plboost as pb
from plboost.cluster import scoring, workers
from plboost.cluster.scoring import _PieceScoring, score_on_cluster
from plboost.jobs.job import JobOptions
from plboost.jobs.rows import ScoringPlan

# ruff: noqa: F811

ROWS = claims(1000).with_columns(age=pl.when(pl.col("id") % 10 > 0).then("age"))


@pytest.fixture
def source(tmp_path, monkeypatch):
    monkeypatch.setattr(scoring, "TASK_ROWS", 200)
    return write_uneven(ROWS, tmp_path / "claims")


def score(client, source, target, **settings):
    plan = ScoringPlan(claims_model().booster, claims_model().fingerprint, (), claims_model().record.profile)
    public = pb.Model.score.__kwdefaults__
    defaults = {option.name: public[option.name] for option in fields(JobOptions)}
    options = JobOptions(**defaults | target.settings | settings)
    return score_on_cluster(client, plan, source, target.address, options)


def test_the_output_and_report_are_the_local_ones(client, source, target, tmp_path):
    report = score(client, source, target)
    target.assert_holds(ROWS)
    assert not target.strays()
    local = claims_model().score(source, tmp_path / "local.parquet")
    assert (report.rows, report.fingerprint) == (1000, local.fingerprint)
    assert_frame_equal(report.features, local.features)
    assert_frame_equal(report.predictions, local.predictions)
    with pytest.raises(pb.PlboostError, match="already exists"):
        score(client, source, target)


@pytest.mark.parametrize("name", ["scores.parquet", "scores"])
def test_model_score_keeps_the_order_of_rows(client, source, tmp_path, name):
    keep = ["id", pl.col("age") // 10]
    claims_model().score(source, tmp_path / name, keep=keep, name="p", client=client)
    assert_frame_equal(pl.read_parquet(tmp_path / name), scored(ROWS).select(*keep, p="prediction"))


def test_no_rows(client, target):
    assert score(client, ROWS.clear(), target).rows == 0
    assert target.read().is_empty()


def test_a_worker_killed_after_writing_its_part_adds_no_rows(client, source, target, tmp_path, monkeypatch):
    marker = tmp_path / "killed"

    class DyingOnce(_PieceScoring):
        def __call__(self, piece):
            result = _PieceScoring.__call__(self, piece)
            if 500 in piece.frame.collect()["id"] and not marker.exists():
                marker.write_text(str(os.getpid()))
                os.kill(os.getpid(), signal.SIGKILL)
            return result

    monkeypatch.setattr(scoring, "_PieceScoring", DyingOnce)
    assert score(client, source, target).rows == 1000
    target.assert_holds(ROWS)
    client.wait_for_workers(2)
    assert int(marker.read_text()) not in worker_pids(client)


def test_a_failed_piece_leaves_the_old_output_and_nothing_else(client, source, target):
    target.score(old := claims(10))

    def refuse_late_rows(ids):
        if ids.max() > 600:
            raise RuntimeError("a bad row")
        return ids

    failing = pl.col("id").map_batches(refuse_late_rows, pl.Int64, is_elementwise=True).alias("checked")
    with pytest.raises(pb.PlboostError, match="a bad row"):
        score(client, source, target, keep=[pl.all(), failing], mode="overwrite")
    target.assert_holds(old)
    assert not target.strays()


KILLED_DRIVER = """
import os, signal, sys
from distributed import Client
import plboost as pb
from plboost.io.publish.parquet_folder import ParquetFolder

ParquetFolder._commit = lambda *arguments: os.kill(os.getpid(), signal.SIGKILL)
pb.load(sys.argv[1]).score(sys.argv[2], sys.argv[3], mode="overwrite", client=Client(sys.argv[4]))
"""


def test_a_killed_driver_publishes_nothing_and_the_next_run_clears_up(client, source, tmp_path):
    lake = Target("folder", tmp_path / "lake")
    lake.score(old := claims(10))
    claims_model().save(model := tmp_path / "model.json")
    killed = subprocess.run(
        [sys.executable, "-c", KILLED_DRIVER, model, source, lake.address, client.scheduler.address]
    )
    assert killed.returncode == -signal.SIGKILL
    lake.assert_holds(old)
    score(client, source, lake, mode="overwrite")
    lake.assert_holds(ROWS)
    assert not lake.strays()


@INCREMENTAL
def test_an_incremental_job_run_twice_lands_once_and_keeps_the_rest(client, target, how):
    is_north = pl.col("region") == "north"
    target.score(old := claims(60, first_id=5000).filter(~is_north))
    reports = [score(client, ROWS.filter(is_north), target, **how) for _ in range(2)]
    target.assert_holds(old, ROWS.filter(is_north))
    assert [report.already_landed for report in reports] == [False, "job_id" in how]


def test_the_workers_rows_are_checked_together_before_anything_is_published(client, tmp_path):
    lake = Target("delta", tmp_path / "lake")
    lake.score(old := claims(10))
    claims(1000).with_columns(pl.col("region").cast(pl.Categorical), age=pl.col("age") * 12).write_parquet(
        source := tmp_path / "months.parquet"
    )
    with pytest.raises(pb.CheckError, match="'age' is typically"):
        score(client, source, lake, mode="overwrite")
    lake.assert_holds(old)
    assert not lake.strays()
    assert (
        score(client, source, lake, mode="overwrite", checks=pb.Checks(min_rows=1000, ignore="age")).rows
        == 1000
    )


def test_fitting_and_scoring_in_an_object_store(client, bucket):
    for number, rows in enumerate(ROWS.iter_slices(400)):
        bucket.put(f"claims/{number}.parquet", rows)
    source, settings = f"{bucket.url}/claims", {"storage_options": bucket.options, "client": client}
    on_cluster, local = pb.fit(source, "id", n_estimators=2, **settings), pb.fit(ROWS, "id", n_estimators=2)
    assert_same_model(on_cluster, local, ROWS)

    claims_model().score(source, f"{bucket.url}/scores", format="delta", **settings)
    assert_frame_equal(
        pl.read_delta(f"{bucket.url}/scores", storage_options=bucket.options).sort("id"), scored(ROWS)
    )
    with pytest.raises(pb.PlboostError, match="one file in an object store"):
        claims_model().score(source, f"{bucket.url}/scores.parquet", **settings)
    assert SECRET not in f"{client.get_worker_logs()} {client.get_scheduler_logs()}"


def test_explanations_are_the_local_ones(client, source, tmp_path):
    for name, each in (("cluster.parquet", client), ("local.parquet", None)):
        claims_model().score(source, tmp_path / name, explain=True, client=each)
    assert_frame_equal(
        pl.read_parquet(tmp_path / "cluster.parquet"), pl.read_parquet(tmp_path / "local.parquet")
    )


def test_a_task_shows_dask_nothing_of_its_arguments(client):
    task = workers._Task(partial(dict, secret_access_key="dummy-secret"))
    future = client.submit(task, pure=False)
    assert future.result() == {"secret_access_key": "dummy-secret"}
    assert "dummy-secret" not in f"{task!r} {future.key} {client.story(future.key)}"
