"""`plboost compile` reaches every kernel, with every set of argument types that real work needs."""

import subprocess
import sys
from pathlib import Path

import numba

from plboost.cli import compile as command
from plboost.cli import main
from plboost.runtime.kernel_cache import KernelCache
from plboost.runtime.kernels import kernel

FLIGHTS = Path(__file__).parents[2] / "examples" / "data" / "nyc_flights_sample.parquet"
RELEASED = Path(__file__).parents[1] / "released"
# A process asks the cache for each kernel once, whether it then loads it or compiles it.
WORK = """
import importlib, pkgutil, sys
from pathlib import Path
import polars as pl
import plboost as pb
from plboost.cli import main
from plboost.runtime.kernel_cache import KernelCache

asked, load = [], KernelCache.load_overload

def noting(cache, signature, context):
    asked.append((cache._py_func, signature))
    return load(cache, signature, context)

KernelCache.load_overload = noting
assert main(["compile"]) == 0
compiled, asked = {function for function, _ in asked}, []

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
for number, options in enumerate(fits):
    for rows in (flights.head(1000), many):
        model = pb.fit(rows, **options, n_estimators=3)
    model.predict(flights.row(0, named=True))
    model.explain(flights.head(300))
    model.evaluate(flights)
    model.score(many, f"{number}.parquet")
pb.fit(flights.head(300), "arr_delay").importance(flights.head(300))
pb.load(Path(sys.argv[2], "version1_huber.json")).predict(Path(sys.argv[2], "version1.parquet"))
for function, signature in asked:
    print("compiled later:", function.__name__, signature)

for module in pkgutil.walk_packages(pb.__path__, "plboost."):
    for thing in vars(importlib.import_module(module.name)).values() if "__main__" not in module.name else ():
        if type(getattr(thing, "_cache", None)) is KernelCache and thing.py_func not in compiled:
            print("never compiled:", thing.__module__, thing.__name__)
"""


def test_fitting_scoring_and_explaining_need_no_other_kernel(tmp_path):
    done = subprocess.run(
        [sys.executable, "-c", WORK, FLIGHTS, RELEASED], cwd=tmp_path, capture_output=True, text=True
    )
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout == "The kernels are compiled and saved.\n", (
        "cli/compile.py must make calls that reach these"
    )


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
