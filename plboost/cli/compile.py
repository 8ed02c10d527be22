"""Compile every kernel now, as when building an image, so that no later run has to."""

import argparse
import importlib.util
import logging
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from plboost.errors import PlboostError
from plboost.fitting import fit

# Enough to take the paths that large tables take.
_ROWS = 70_000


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


def _fits() -> list[dict[str, Any]]:
    """Numba compiles a kernel anew for each set of argument types, so only real calls find them all."""
    small = {
        "target": "y",
        "features": ["wide", "narrow", "whole", "code"],
        "n_estimators": 2,
        "progress": False,
    }
    variants: list[dict[str, Any]] = [
        {"subsample": 1.0, "monotone": {"wide": 1}},
        {"subsample": 0.5, "validation": 0.2, "loss": "huber"},
        {"subsample": 1.0, "loss": "poisson", "weight": "weight"},
        {"subsample": 0.5, "loss": "huber", "weight": "weight"},
        {"subsample": 1.0, "loss": "absolute_error", "max_depth": 12, "min_samples_leaf": 1},
        {"subsample": 0.5, "max_depth": 16, "min_samples_leaf": 1, "n_estimators": 1},
        {"target": "label", "validation": 0.2},
    ]
    return [small | variant for variant in variants]


def _fit_and_use(rows: pl.DataFrame) -> None:
    with tempfile.TemporaryDirectory() as folder:
        for options in _fits():
            for some in (rows.head(500), rows):
                model = fit(some, **options)
                for count in (1, 5000):
                    model.predict(rows.head(count))
                model.explain(rows.head(2))
        model.score(rows, Path(folder, "scores.parquet"), progress=False)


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
        for options in _fits():
            fit(rows, client=client, **options)
