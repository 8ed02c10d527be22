"""What needs a fresh process: peak memory, start-up and first compilation."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import polars as pl
from peers import light_gbm, plboost, timed
from speed import MILLION, Result, made, wanted
from tables import synthetic

PEAK = "\nprint(next(line.split()[1] for line in open('/proc/self/status') if line.startswith('VmHWM')))"
FIT = """
import sys, plboost as pb
pb.fit(sys.argv[1], "y", n_estimators=10, max_depth=6, loss=sys.argv[2])
"""
FIT_LIGHTGBM = """
import sys, lightgbm, polars as pl
table = pl.scan_parquet(sys.argv[1])
x = table.drop("y").cast(pl.Float32).collect().to_numpy()
data = lightgbm.Dataset(x, table.select("y").collect().to_series().to_numpy()).construct()
del x
lightgbm.train({"objective": "l1", "max_depth": 6, "num_leaves": 64, "verbose": -1}, data, 10)
"""
# Hiding pandas and scikit-learn, which LightGBM would import, makes this the script at its quickest.
SCORE_LIGHTGBM = """
import sys
sys.modules.update(sklearn=None, pandas=None, pyarrow=None, dask=None)
import lightgbm, polars as pl
table = pl.read_parquet(sys.argv[2])
prediction = lightgbm.Booster(model_file=sys.argv[1]).predict(table.drop("y").cast(pl.Float32).to_numpy())
table.with_columns(prediction=prediction).write_parquet(sys.argv[3])
"""


def python(*arguments, **environment):
    return subprocess.check_output(
        [sys.executable, *map(str, arguments)], env=os.environ | environment, text=True
    )


def peak_memory(folder):
    path = folder / "large.parquet"
    pl.concat(synthetic(MILLION, 20, seed) for seed in range(10)).write_parquet(path)
    ours, theirs = (
        int(python("-c", script + PEAK, path, "absolute_error")) / 1e6 for script in (FIT, FIT_LIGHTGBM)
    )
    yield Result("Peak memory, fit from Parquet, 10M x 20, absolute", ours, "LightGBM", theirs, unit="GB")


def start_up(folder):
    problem, data, out = made(20_000, 20, 0), folder / "small.parquet", folder / "out.parquet"
    problem.test.head(1000).write_parquet(data)
    plboost(problem).fit().save(folder / "model.json")
    light_gbm(problem).fit().save_model(folder / "model.txt")
    command = ("-m", "plboost", "score", folder / "model.json", data, "-o", out, "--mode", "overwrite")
    ours = timed(lambda: python(*command), budget=5)[1]
    theirs = timed(
        lambda: python("-c", SCORE_LIGHTGBM, folder / "model.txt", data, folder / "peer.parquet"), budget=5
    )[1]
    yield Result("`plboost score`, 1,000 rows, whole process", ours, "LightGBM script", theirs)


def compiling(folder):
    synthetic(20_000, 20, 0, strings=3).write_parquet(data := folder / "first.parquet")
    cold, warm = (
        timed(lambda: python("-c", FIT, data, "huber", NUMBA_CACHE_DIR=str(folder / "cache")))[1]
        for _ in "12"
    )
    yield Result("The first fit after install, whole process", cold, "the same process, cached,", warm)


def results(args):
    for measure in (peak_memory, start_up, compiling):
        if wanted(measure.__name__, args):
            with tempfile.TemporaryDirectory() as folder:
                yield from measure(Path(folder))
