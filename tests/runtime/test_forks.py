"""Work that would hang in a forked process is refused there, and nothing else is."""

import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = """
import multiprocessing, sys
import polars as pl

def query():
    return pl.select(a=pl.int_range(100_000) % 7).lazy().group_by("a").len().collect().height

def work():
    from plboost.runtime.forks import PlboostError, refuse_if_forked
    try:
        refuse_if_forked()
    except PlboostError as error:
        return print("refused" if "spawn" in str(error) else error)
    print(query())

def start(method):
    process = multiprocessing.get_context(method).Process(target=work, daemon=True)
    process.start()
    process.join(60)

if __name__ == "__main__":
    if sys.argv[1] == "early":
        import plboost.runtime.forks
    start("fork")
    query()
    start("fork")
    start("spawn")
    work()
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")
@pytest.mark.parametrize("imported", ["early", "late"])
def test_only_a_fork_that_lost_its_threads_is_refused(imported, tmp_path):
    (script := tmp_path / "forking.py").write_text(SCRIPT)
    printed = subprocess.check_output([sys.executable, script, imported], text=True)
    assert printed.split() == ["7", "refused", "7", "7"]


CALLS = """
import os, signal, sys
import polars as pl
import plboost as pb

rows = pl.read_parquet(sys.argv[1])
fit = lambda target, **more: pb.fit(rows, target, features=["distance", "carrier"], n_estimators=1, **more)
mean, count, flag = fit("arr_delay"), fit("late", loss="poisson"), fit(pl.col("late") > 0)
row = rows.row(0, named=True)
calls = {
    "fit": lambda: fit("late"),
    "predict": lambda: mean.predict(rows),
    "expr": mean.expr,
    "score": lambda: mean.score(rows, "scores.parquet"),
    "explain": lambda: mean.explain(rows),
    "evaluate": lambda: mean.evaluate(rows),
    "drift": lambda: mean.drift(rows),
    "cross_validate": lambda: pb.cross_validate(rows, "late", features=["distance"], n_estimators=1),
    "a row's probability": lambda: flag.predict(row),
    "a row's mean": lambda: mean.predict(row),
    "a row's count": lambda: count.predict(row),
}
for name, call in calls.items():
    if not os.fork():
        signal.alarm(20)
        try:
            call()
            print(name, "ran", flush=True)
        except pb.PlboostError as error:
            print(name, "refused" if "spawn" in str(error) else error, flush=True)
        os._exit(0)
    assert os.wait()[1] == 0, name
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")
def test_each_call_runs_or_is_refused(tmp_path):
    rows = Path(__file__).parents[1] / "released" / "version1.parquet"
    printed = subprocess.check_output(
        [sys.executable, "-c", CALLS, rows], cwd=tmp_path, text=True
    ).splitlines()
    assert len(printed) == 11
    assert [line for line in printed if not line.endswith("refused")] == [
        "a row's mean ran",
        "a row's count ran",
    ]
