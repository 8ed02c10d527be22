"""Jobs that fail, are killed, or race: a reader sees the old output or the whole new one."""

# Importing a fixture looks like redefining it.
# ruff: noqa: F811

import errno
import shutil
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import polars as pl
import pytest
from lakehouse import claims, claims_model, scored, target  # noqa: F401
from polars.testing import assert_frame_equal

import plboost as pb
from plboost.jobs.report import Tally

OLD, NEW, OTHER = claims(), claims(32_000, first_id=1000), claims(300, first_id=50_000)


@pytest.fixture
def run_job(tmp_path, target):
    claims_model().save(tmp_path / "model.json")
    (tmp_path / "in").mkdir()
    for index, part in enumerate(NEW.iter_slices(4000)):
        part.write_parquet(tmp_path / f"in/{index}.parquet")

    def run_job(mode, fault):
        command = [
            sys.executable,
            Path(__file__).parents[2] / "faulty_job.py",
            target.kind,
            target.folder,
            mode,
            fault,
        ]
        return subprocess.run(command, capture_output=True, text=True, timeout=300)

    return run_job


@pytest.mark.parametrize("point", ["while scoring", "before the commit", "after the commit"])
def test_a_killed_job_leaves_one_whole_output_and_reruns_cleanly(target, run_job, point):
    target.score(OLD)
    assert run_job("overwrite", f"killed {point}").returncode == -signal.SIGKILL
    survivor = NEW if point == "after the commit" else OLD
    assert_frame_equal(target.read(), scored(survivor))
    assert target.strays()

    appends = target.kind != "file"
    target.score(OTHER, mode="append" if appends else "overwrite")
    assert_frame_equal(target.read(), scored(pl.concat([survivor, OTHER]) if appends else OTHER))
    assert not target.strays()


def test_a_killed_first_run_publishes_nothing(target, run_job):
    assert run_job("error", "killed before the commit").returncode == -signal.SIGKILL
    assert not target.exists()
    target.score(OTHER)
    assert_frame_equal(target.read(), scored(OTHER))
    assert not target.strays()


@pytest.mark.parametrize(
    ("fault", "message"), [("interrupted", "KeyboardInterrupt"), ("disk full", "too large")]
)
def test_a_stopped_job_clears_up_after_itself(target, run_job, fault, message):
    target.score(OLD)
    assert message in run_job("overwrite", fault).stderr
    assert_frame_equal(target.read(), scored(OLD))
    assert not target.strays()


@pytest.mark.parametrize("during_clean_up", [True, False])
def test_a_writer_that_outlives_a_failed_sink_leaves_nothing(target, monkeypatch, during_clean_up):
    if target.kind == "file":
        pytest.skip("its one file is open before the sink starts")
    target.score(OLD)
    rmtree, late_files = shutil.rmtree, []

    def remove_beside_a_writer(folder, ignore_errors=False, **kwargs):
        rmtree(folder, ignore_errors, **kwargs)
        if Path(folder).is_relative_to(target.folder) and not ignore_errors and not late_files:
            late_files.append(Path(folder) / "late.parquet")
            Path(folder).mkdir()
            late_files[0].touch()
            if during_clean_up:
                raise OSError(errno.ENOTEMPTY, "Directory not empty")

    def fail(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(shutil, "rmtree", remove_beside_a_writer)
    monkeypatch.setattr(Tally, "add", fail)
    with pytest.raises(pb.PlboostError, match="No space left"):
        target.score(NEW, mode="overwrite")
    assert late_files
    assert_frame_equal(target.read(), scored(OLD))
    assert not target.strays()


@pytest.mark.parametrize("first_run", [True, False])
def test_a_source_that_fails_midway_changes_nothing(target, tmp_path, first_run):
    if not first_run:
        target.score(OLD)
    (tmp_path / "in").mkdir()
    NEW.write_csv(tmp_path / "in/a.csv")
    (tmp_path / "in/b.csv").write_text("id,age,region\n1,old,north\n")
    with pytest.raises(pb.PlboostError, match=r"b\.csv holds 'old'"):
        target.score(tmp_path / "in", mode="overwrite")
    assert not target.exists() if first_run else target.read().equals(scored(OLD))
    assert not target.strays()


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
