"""Jobs that fail, are killed, or race: a reader sees the old output or the whole new one."""

# Importing a fixture looks like redefining it.
# ruff: noqa: F811

import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from pathlib import Path

import polars as pl
import pytest
from faulty_job import run_job, run_jobs
from lakehouse import INCREMENTAL, MANY_FILES, claims, claims_model, scored, target  # noqa: F401

import plboost as pb

OLD, OTHER = claims(), claims(300, first_id=50_000)
NEW = claims(32_000, first_id=1000).with_columns(region=pl.lit("north"))
KILLED = -signal.SIGKILL


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    folder = tmp_path_factory.mktemp("job")
    claims_model().save(folder / "model.json")
    (folder / "in").mkdir()
    for index, part in enumerate(NEW.iter_slices(4000)):
        part.write_parquet(folder / f"in/{index}.parquet")
    return folder / "in"


def meet_every_fault(target, source, how, expected):
    target.score(OLD)
    outcomes = run_jobs(
        target, source, ["interrupted while scoring", "disk full", "killed while scoring"], **how
    )
    for message in ("Interrupt", "too large"):
        assert message in next(outcomes)
        target.assert_holds(OLD)
        assert not [stray for stray in target.strays() if not is_in_workspace(stray)]
    for outcome in chain(outcomes, run_jobs(target, source, ["killed before the commit"], **how)):
        assert outcome == KILLED
        target.assert_holds(OLD)
        assert target.strays()
    assert run_job(target, source, "killed after the commit", **how) == KILLED
    target.assert_holds(*expected)
    assert target.score(source, **how).already_landed == ("job_id" in how)
    target.assert_holds(*expected)
    if "job_id" in how:
        target.score(NEW.clear(), mode="append")
    assert not target.strays()


def is_in_workspace(path):
    """The writers of a failed sink may yet make a file there, which the next run sweeps away."""
    return any(folder.endswith(".plboost") for folder in Path(path).parts)


def test_an_overwrite_is_whole_or_absent_after_any_fault_and_reruns_cleanly(target, source):
    meet_every_fault(target, source, {"mode": "overwrite"}, [NEW])


@INCREMENTAL
def test_so_is_every_incremental_write(target, source, how):
    kept = OLD.filter(pl.col("region") != "north") if "overwrite" in how["mode"] else OLD
    meet_every_fault(target, source, how, [kept, NEW])


@MANY_FILES
@pytest.mark.parametrize("moment", ["before", "after"])
def test_ctrl_c_at_the_commit_leaves_an_append_that_lands_once(target, source, moment):
    target.score(OLD)
    how = {"mode": "append", "job_id": "a"}
    assert "Interrupt" in run_job(target, source, f"interrupted {moment} the commit", **how)
    assert not target.strays()
    assert target.score(source, **how).already_landed == (moment == "after")
    target.assert_holds(OLD, NEW)


@pytest.mark.parametrize("target", ["folder"], indirect=True)
def test_a_killed_append_is_remembered_by_a_job_that_then_replaces_its_rows(target, source):
    target.score(OLD)
    with target.pausing(fresh := NEW.head(1), "overwrite_partitions"):
        assert run_job(target, source, "killed after the commit", mode="append", job_id="a") == KILLED
    assert target.score(source, mode="append", job_id="a").already_landed
    target.assert_holds(OLD.filter(pl.col("region") != "north"), fresh)


def test_a_killed_first_run_publishes_nothing(target, source):
    assert run_job(target, source, "killed before the commit") == KILLED
    assert not target.exists()
    target.score(OTHER)
    target.assert_holds(OTHER)
    assert not target.strays()


def test_the_next_run_sweeps_away_what_a_writer_made_after_its_job_had_failed(target):
    target.score(OLD)
    with pytest.raises(ZeroDivisionError), target.open("overwrite").staging(scored(NEW).schema) as stage:
        stage.write(scored(NEW).lazy())
        (written, *_) = (
            path for path in target.folder.rglob("*.par*") if is_in_workspace(path) and path.is_file()
        )
        raise ZeroDivisionError
    assert not target.strays()
    os.makedirs(written.parent)
    written.touch()
    target.score(OTHER, mode="overwrite")
    assert not target.strays()


@pytest.mark.parametrize("first_run", [True, False])
def test_a_source_that_fails_midway_changes_nothing(target, tmp_path, first_run):
    if not first_run:
        target.score(OLD)
    (tmp_path / "in").mkdir()
    NEW.head(2000).write_csv(tmp_path / "in/a.csv")
    (tmp_path / "in/b.csv").write_text("age,id,region\nold,1,north\n")
    with pytest.raises(pb.PlboostError, match=r"b\.csv holds 'old'"):
        target.score(tmp_path / "in", mode="overwrite")
    assert not target.exists() if first_run else target.read().equals(scored(OLD))
    assert all(map(is_in_workspace, target.strays()))


@pytest.mark.parametrize("mode", ["error", "overwrite", "append"])
def test_racing_jobs_leave_whole_results(target, mode):
    if (target.kind, mode) == ("file", "append"):
        pytest.skip("one file cannot be appended to")
    claims_model()
    start = threading.Barrier(2)

    def job(rows):
        start.wait()
        target.score(rows, mode=mode)

    with ThreadPoolExecutor(2) as pool:
        errors = [future.exception() for future in [pool.submit(job, rows) for rows in (NEW, OTHER)]]
    winners = [rows for rows, error in zip((NEW, OTHER), errors, strict=True) if error is None]
    assert len(winners) == (1 if mode == "error" else 2), errors
    assert all("already exists" in str(error) for error in errors if error)
    allowed = [pl.concat(winners)] if mode == "append" else winners
    assert any(target.read().equals(scored(rows)) for rows in allowed)
    assert not target.strays()
