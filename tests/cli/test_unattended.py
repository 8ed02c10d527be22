"""What a scheduler sees of a job: its exit status, its JSON, its log, and its answer to SIGTERM."""

import json
import logging
import os
import signal
import subprocess
import sys

import polars as pl
import pytest
from polars.testing import assert_frame_equal
from trips import TRIPS, trips_model

from plboost.cli import main
from plboost.runtime import progress

SCORE = ["score", "model.json", "trips.parquet", "-o", "scores"]
LAST_DAY = "day = '2025-03-10'"


@pytest.fixture(autouse=True)
def _in_a_folder_with_a_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    trips_model().save("model.json")
    TRIPS.write_parquet("trips.parquet")


def report_of(arguments, capsys, status=0):
    assert main([*arguments, "--json"]) == status
    return json.loads(capsys.readouterr().out)


def test_the_report_tells_what_was_read_and_what_was_committed(capsys):
    TRIPS[:100].write_delta("feed")
    TRIPS[100:].write_delta("feed", mode="append")
    job = ["score", "model.json", "feed", "-o", "scores", "--format", "delta", "--where", LAST_DAY]
    job += ["--mode", "append", "--job-id", "night 10"]
    first, retry = report_of(job, capsys), report_of(job, capsys)
    facts = ["source", "source_version", "where", "version", "already_landed", "rows", "failures"]
    assert [first[name] for name in facts] == [os.path.realpath("feed"), 1, LAST_DAY, 0, False, 2000, []]
    assert [retry[name] for name in facts] == [os.path.realpath("feed"), 1, LAST_DAY, 0, True, 0, []]
    assert 0 < first["predictions"]["prediction"]["psi"] < 0.05
    assert main(job) == 0
    assert "already landed" in capsys.readouterr().out


def test_flags_choose_the_mode_and_the_columns():
    flags = [
        "--keep",
        "id",
        "--keep-sql",
        "km * 1000 AS metres",
        "--fingerprint-column",
        "--output-type",
        "raw",
    ]
    for mode in (
        ["--format", "delta", "--partition-by", "day"],
        ["--mode", "overwrite_partitions", "--where", LAST_DAY],
        ["--mode", "overwrite", "--where", LAST_DAY, "--replace-where", LAST_DAY],
        ["--mode", "merge", "--key", "id", "--where", "id < 50"],
    ):
        assert main([*SCORE, *flags, *mode]) == 0
    model = trips_model()
    expected = TRIPS.select(
        "id", "day", model.expr(), metres=pl.col("km") * 1000, fingerprint=pl.lit(model.fingerprint)
    )
    assert_frame_equal(pl.read_delta("scores").sort("id"), expected, check_column_order=False)


def test_a_failed_check_has_its_own_status_and_still_reports(capsys):
    TRIPS.with_columns(pl.col("km") * 1000).write_parquet("trips.parquet")
    assert main([*SCORE, "--json"]) == 3
    printed = capsys.readouterr()
    assert [(each["check"], each["column"]) for each in json.loads(printed.out)["failures"]] == [
        ("broken_feed", "km")
    ]
    (line,) = printed.err.splitlines()
    assert "'km'" in line
    assert not os.path.exists("scores")


@pytest.mark.parametrize(
    ("flags", "status"),
    [
        ("--no-checks", 0),
        ("--ignore km", 0),
        ("--no-checks --min-rows 20001", 3),
        ("--no-checks --max-drift 0.25", 3),
        ("--no-checks --max-drift 0.25 --max-drift km=99 --max-drift prediction=99", 0),
        ("--no-checks --max-out-of-range km=0.5", 3),
        ("--max-missing lots", 1),
        ("--keep-sql (", 1),
    ],
)
def test_flags_set_the_checks(flags, status):
    TRIPS.with_columns(pl.col("km") * 1000).write_parquet("trips.parquet")
    assert main([*SCORE, *flags.split()]) == status


def test_drift_and_describe_as_json(capsys):
    model = trips_model()
    rows = report_of(["drift", "model.json", "trips.parquet", "--by", "depot"], capsys)
    assert_frame_equal(pl.DataFrame(rows), model.drift(TRIPS, by="depot"))
    described = report_of(["describe", "model.json"], capsys)
    assert (described["fingerprint"], described["n_trees"], described["rows"]) == (
        model.fingerprint,
        30,
        20_000,
    )
    assert described["columns"] == {"km": "Float64", "depot": "String"}


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (SCORE, "Scoring: 20,000 rows so far"),
        (
            ["fit", "trips.parquet", "--target", "km", "--n-estimators", "3", "-o", "new.json"],
            "2 of 3 trees so far",
        ),
        (["drift", "model.json", "trips.parquet"], "Comparing: 20,000 rows in"),
    ],
)
def test_verbose_logs_to_standard_error_without_a_terminal(arguments, expected, capsys, monkeypatch):
    monkeypatch.setattr(progress, "_SECONDS_BETWEEN_LINES", 0)
    assert main([*arguments, "--verbose"]) == 0
    printed = capsys.readouterr()
    assert expected in printed.err
    assert expected not in printed.out and "\r" not in printed.err
    assert not logging.getLogger("plboost").handlers


# The source never ends, so only a signal that gets through to Polars can stop the job.
ENDLESS_JOB = """
import os, signal, sys, time
import polars as pl
from polars.io.plugins import register_io_source
import plboost as pb
from plboost.cli import main, score

def endless(*_):
    yield rows
    os.kill(os.getpid(), signal.SIGTERM)
    while True:
        time.sleep(0.01)
        yield rows

rows = pl.read_parquet("trips.parquet").head(100)
source = register_io_source(endless, schema=rows.schema)
if sys.argv[1] == "command":
    score.source_from = lambda *_: source
    sys.exit(main(sys.argv[2:]))
pb.load("model.json").score(source, "scores", mode="overwrite")
"""


@pytest.mark.skipif(os.name != "posix", reason="sends signals")
@pytest.mark.parametrize(
    ("caller", "on_sigint"),
    [("command", signal.SIG_DFL), ("command", signal.SIG_IGN), ("python", signal.SIG_DFL)],
    ids=["command", "command in the background", "python"],
)
def test_sigterm_cleans_up_and_leaves_the_old_output(caller, on_sigint):
    assert main(SCORE) == 0
    done = subprocess.run(
        [sys.executable, "-c", ENDLESS_JOB, caller, *SCORE, "--mode", "overwrite"],
        preexec_fn=lambda: signal.signal(signal.SIGINT, on_sigint),
        capture_output=True,
        text=True,
        timeout=60,
    )
    assert (done.returncode, done.stderr) == (143, "plboost: terminated\n" * (caller == "command"))
    assert sorted(os.listdir()) == ["model.json", "scores", "trips.parquet"]
    assert len(pl.read_parquet("scores")) == len(TRIPS)


def test_a_programs_own_sigterm_handler_is_left_alone():
    for handler in (lambda *_: None, signal.SIG_DFL):
        signal.signal(signal.SIGTERM, handler)
        assert main([*SCORE, "--mode", "overwrite"]) == 0
        assert (signal.getsignal(signal.SIGTERM), signal.set_wakeup_fd(-1)) == (handler, -1)
