"""Compile every kernel now, as when building an image, so that no later run has to."""

import argparse
import importlib.util
import logging
import tempfile
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from plboost.errors import PlboostError
from plboost.fitting import fit

# Enough to take the paths that large tables take.
_ROWS, _COPIES_FOR_WIDE_SUMS = 70_000, 16
_SMALL: dict[str, Any] = {
    "target": "y",
    "features": ["wide", "narrow", "whole", "code"],
    "n_estimators": 2,
    "progress": False,
}
_LOSSES: list[dict[str, Any]] = [
    {"loss": "huber"},
    {"loss": "huber", "weight": "weight"},
    {"loss": "poisson"},
    {"target": "label"},
]
_DEPTHS = 3, 10, 16  # a node's number takes one, two or four bytes


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "They are kept in NUMBA_CACHE_DIR if that is set, or else in the package's own folders."


def run(args: argparse.Namespace) -> None:
    from plboost.runtime.kernel_cache import KernelCache  # loads Numba

    rows = _table()
    _fit_and_use(rows)
    if importlib.util.find_spec("distributed"):
        _fit_on_a_cluster(rows)
    if KernelCache.unsaved:
        raise PlboostError(
            f"The kernels cannot be saved in {min(KernelCache.unsaved)}. Set NUMBA_CACHE_DIR to a writable folder."
        )
    print("The kernels are compiled and saved.")


def _table() -> pl.DataFrame:
    """A column for each way that values are held."""
    random = np.random.default_rng(0)
    wide, narrow, weight = random.random((3, _ROWS))
    whole, code = random.integers(1000, size=(2, _ROWS))
    y = wide + narrow + whole / 1000 + code % 2 + random.random(_ROWS)
    return pl.DataFrame(
        {
            "wide": wide,
            "narrow": narrow.astype(np.float32),
            "whole": whole,
            "code": code % 6,
            "weight": weight,
            "y": y,
        }
    ).with_columns(pl.col("code").cast(pl.String), label=pl.col("y").round().cast(pl.String))


def _fit_and_use(rows: pl.DataFrame) -> None:
    """Numba compiles a kernel anew for each set of argument types, so only real calls find them all."""
    for loss, depth, subsample in product(_LOSSES, _DEPTHS, (0.5, 1.0)):
        fit(rows, **_SMALL | loss, max_depth=depth, subsample=subsample, validation=0.1)
    with tempfile.TemporaryDirectory() as folder:
        for loss in _LOSSES:
            model = fit(rows.head(500), **_SMALL | loss)
            model.predict(rows.head(1))
            model.explain(rows.head(2))
            model.score(rows, Path(folder, "scores.parquet"), mode="overwrite", progress=False)
    few_values = rows.with_columns(pl.col("wide", "narrow").round(1), pl.col("whole") % 5)
    fit(few_values, **_SMALL)
    seldom = {f"seldom {at}": pl.col("wide") * (pl.col("whole") % 50 == at) for at in range(12)}
    for subsample in 0.5, 1.0:
        fit(rows.select("y", **seldom), "y", n_estimators=2, subsample=subsample, progress=False)
    fit(rows, **_SMALL, monotone={"wide": 1})
    narrow: dict[str, Any] = _SMALL | {"features": ["wide"]}
    fit(pl.concat([rows] * _COPIES_FOR_WIDE_SUMS), **narrow, subsample=1.0)


def _fit_on_a_cluster(rows: pl.DataFrame) -> None:
    """The workers' own kernels, on a cluster that lives inside this process."""
    from plboost.cluster.workers import distributed

    with (
        distributed.LocalCluster(
            n_workers=1,
            processes=False,
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},  # of its health page
            worker_dashboard_address="127.0.0.1:0",
            silence_logs=logging.ERROR,
        ) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        for loss in _LOSSES:
            fit(rows, **_SMALL | loss, client=client)
