"""A real cluster of processes, and awkward data to fit on it."""

import gc
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import pytest
from distributed import Client, LocalCluster

import plboost as pb

FEATURES = ["smooth", "gappy", "steps", "region"]
SMALL = {"features": FEATURES, "n_estimators": 4, "max_depth": 3, "learning_rate": 0.5}


@contextmanager
def started_cluster(workers: int) -> Iterator[Client]:
    with pytest.MonkeyPatch.context() as environment:
        environment.setenv("POLARS_MAX_THREADS", "1")
        environment.setenv("AWS_EC2_METADATA_DISABLED", "true")
        with (
            LocalCluster(
                n_workers=workers,
                threads_per_worker=1,
                host="127.0.0.1",
                dashboard_address=None,
                scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},  # its health page would take port 8787
            ) as cluster,
            Client(cluster, set_as_default=False) as client,
        ):
            yield client


@pytest.fixture(scope="module")
def client() -> Iterator[Client]:
    with started_cluster(2) as running:
        yield running


@cache
def policies(rows: int = 6000) -> pl.DataFrame:
    """Sorted by the target, so that no piece resembles another."""
    random = np.random.default_rng(rows)
    smooth, gappy, steps = random.normal(size=rows), random.normal(size=rows), random.integers(0, 6, rows)
    region = random.integers(0, 5, rows)
    signal = smooth + np.abs(gappy) + 0.3 * steps + np.array([0.5, -1, 1, 0, 2])[region]
    frame = pl.DataFrame(
        {
            "smooth": smooth,
            "gappy": pl.Series(gappy).scatter(np.flatnonzero(random.random(rows) < 0.1), None),
            "steps": steps,
            "region": pl.Series(np.array(list("abcde"))[region], dtype=pl.Categorical),
            "y": signal + random.standard_t(2, rows),
            "amount": random.gamma(2, np.exp(signal / 3)),
            "claims": random.poisson(np.exp(signal / 3 - 1)),
            "lapsed": random.logistic(size=rows) < signal - 2,
            "weight": random.exponential(size=rows) * (random.random(rows) < 0.9),
            "offset": random.normal(0, 0.2, rows),
        }
    )
    return frame.sort("y").with_row_index("id")


def write_uneven(frame: pl.DataFrame, folder: Path) -> Path:
    """Files of very different sizes, three of them empty."""
    folder.mkdir()
    rows = frame.height
    for number, (start, stop) in enumerate(pairwise([0, 0, 1, rows // 10, rows // 10, rows - 7, rows, rows])):
        frame[start:stop].write_parquet(folder / f"{number}.parquet", row_group_size=max(rows // 8, 1))
    return folder


@pytest.fixture(scope="module")
def files(tmp_path_factory: pytest.TempPathFactory) -> Path:
    return write_uneven(policies(), tmp_path_factory.mktemp("cluster") / "policies")


def assert_same_model(found: pb.Model, expected: pb.Model, rows: pl.DataFrame | None = None) -> None:
    for ours, theirs in zip(found.booster.ensembles, expected.booster.ensembles, strict=True):
        assert ours.bins == theirs.bins
        for part in ("feature", "cut", "missing_right", "right_sets"):
            np.testing.assert_array_equal(getattr(ours.nodes, part), getattr(theirs.nodes, part))
    rows = policies() if rows is None else rows
    for measure in (lambda model: model.predict(rows), lambda model: model.history):
        np.testing.assert_allclose(measure(found).to_numpy(), measure(expected).to_numpy(), rtol=0, atol=1e-9)


def assert_fits_alike(client: Client, data: Any, target: str = "y", **options: Any) -> pb.Model:
    on_cluster = pb.fit(data, target, client=client, **SMALL | options)
    assert_same_model(on_cluster, pb.fit(data, target, **SMALL | options))
    return on_cluster


def worker_pids(client: Client) -> list[int]:
    return [pid for _, pid in sorted(client.run(os.getpid).items())]


def _count_alive(class_name: str) -> int:
    return sum(type(thing).__name__ == class_name for thing in gc.get_objects())


def alive_on_workers(client: Client, class_name: str) -> list[int]:
    """How many objects of a class each worker has, without the help of a garbage collection."""
    return sorted(client.run(_count_alive, class_name).values())


def eventually(condition: Callable[[], object]) -> bool:
    deadline = time.monotonic() + 60
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.1)
    return True
