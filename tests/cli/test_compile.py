"""After `plboost compile`, a process that can write nowhere compiles nothing."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numba
import pytest

from plboost.cli import compile as command
from plboost.cli import main
from plboost.runtime.kernel_cache import KernelCache
from plboost.runtime.kernels import kernel

FLIGHTS = Path(__file__).parents[2] / "examples" / "data" / "nyc_flights_sample.parquet"
RELEASED = Path(__file__).parents[1] / "released"
WORK = """
import importlib, os, pkgutil, sys
from pathlib import Path
import polars as pl
from numba.core import event
import plboost as pb
from plboost.runtime.kernel_cache import KernelCache

cache = Path(os.environ["NUMBA_CACHE_DIR"])
assert not any(os.access(folder, os.W_OK, effective_ids=True) for folder in cache.iterdir())
flights, late = pl.read_parquet(sys.argv[1]), pl.col("arr_delay") > 15
many = flights.sample(100_000, with_replacement=True, seed=0)
fits = [
    {"target": "arr_delay"},
    {"target": "arr_delay", "loss": pb.Quantile([0.1, 0.9]), "weight": "distance", "max_leaf_nodes": 300},
    {"target": "arr_delay", "loss": "absolute_error", "monotone": {"distance": -1}, "max_depth": 13},
    {"target": pl.col("arr_delay").clip(0), "loss": "tweedie", "exposure": "distance", "max_depth": 8},
    {"target": late, "group": "carrier", "validation": 0.3, "metric": "auc"},
    {"target": late.cast(pl.Int8), "loss": "ranking", "group": "dest"},
    {"target": "origin", "max_depth": 9},
]
with event.install_recorder("numba:compile") as compiled:
    for number, options in enumerate(fits):
        for rows in (flights.head(1000), many):
            model = pb.fit(rows, **options, n_estimators=3)
        model.predict(flights.row(0, named=True))
        model.explain(flights.head(300))
        model.evaluate(flights)
        model.score(many, f"{number}.parquet")
    pb.fit(flights.head(300), "arr_delay").importance(flights.head(300))
    pb.load(Path(sys.argv[2], "version1_huber.json")).predict(Path(sys.argv[2], "version1.parquet"))
for moment in (each for _, each in compiled.buffer if each.is_start):
    print("compiled again:", moment.data["dispatcher"].py_func.__name__, moment.data["args"])

for module in pkgutil.walk_packages(pb.__path__, "plboost."):
    for thing in vars(importlib.import_module(module.name)).values() if "__main__" not in module.name else ():
        if type(getattr(thing, "_cache", None)) is KernelCache:
            if not list(cache.glob(f"*/{thing.__module__}.{thing.__name__}-*")):
                print("never compiled:", thing.__module__, thing.__name__)
"""
IS_ROOT = hasattr(os, "geteuid") and os.geteuid() == 0
# Root can write anywhere until it gives that right up.
AS_A_USER = ["setpriv", "--bounding-set=-dac_override", "--inh-caps=-dac_override"] * IS_ROOT


@pytest.mark.skipif(
    os.name != "posix" or (IS_ROOT and not shutil.which("setpriv")),
    reason="needs a folder that cannot be written",
)
def test_a_read_only_cache_serves_fitting_scoring_and_explaining(tmp_path):
    def python(*arguments):
        variables = os.environ | {"NUMBA_CACHE_DIR": str(cache)}
        return subprocess.run(
            [*AS_A_USER, sys.executable, *arguments],
            env=variables,
            cwd=tmp_path,
            capture_output=True,
            text=True,
        )

    cache = tmp_path / "kernels"
    done = python("-m", "plboost", "compile")
    assert (done.returncode, done.stderr) == (0, "")
    for folder in cache.iterdir():
        folder.chmod(0o555)
    done = python("-c", WORK, FLIGHTS, RELEASED)
    assert done.returncode == 0, done.stderr
    assert done.stdout == "", "plboost/cli/compile.py must make calls that reach these"


def test_kernels_that_cannot_be_saved_fail_the_command(monkeypatch, tmp_path, capsys):
    def double(x):
        return 2 * x

    (tmp_path / "file").touch()
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "file"))
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "file"))
    monkeypatch.setattr(KernelCache, "unsaved", set())
    monkeypatch.setattr(command, "_fit_and_use", lambda rows: kernel(double)(1))
    monkeypatch.setattr(command, "_fit_on_a_cluster", lambda rows: None)
    assert main(["compile"]) == 1
    assert "Set NUMBA_CACHE_DIR to a writable folder" in capsys.readouterr().err
