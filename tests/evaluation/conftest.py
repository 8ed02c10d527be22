import numpy as np
import polars as pl
import pytest

import plboost as pb
from plboost.evaluation import groups, labelled, sorter

FEW_TREES = {
    "features": ["x", "region"],
    "weight": "w",
    "n_estimators": 6,
    "max_depth": 3,
    "learning_rate": 0.4,
}


@pytest.fixture
def people():
    return _people()


def _people():
    rng, size = np.random.default_rng(0), 600
    x, years = rng.normal(size=size), rng.uniform(0.1, 2, size)
    return pl.DataFrame(
        {
            "x": x,
            "region": pl.Series(["north", "south", None]).gather(rng.integers(0, 3, size)),
            "w": rng.uniform(0.5, 3, size),
            "years": years,
            "event": x + rng.logistic(size=size) > 1,
            "claims": rng.poisson(np.exp(x / 2) * years),
            "pet": np.array(["cat", "dog", "fish"])[
                (np.outer(x, [1, 0, -1]) + rng.gumbel(size=(size, 3))).argmax(1)
            ],
            "query": rng.integers(0, 40, size).astype(str),
        }
    )


@pytest.fixture(scope="session")
def binary():
    return pb.fit(_people(), "event", loss="log_loss", **FEW_TREES)


@pytest.fixture(scope="session")
def pets():
    return pb.fit(_people(), "pet", **FEW_TREES)


@pytest.fixture(scope="session")
def claims():
    return pb.fit(_people(), "claims", loss="poisson", exposure="years", **FEW_TREES)


@pytest.fixture
def small_batches(monkeypatch):
    """Small data takes the path of large data: many batches, and sorted runs on disk."""
    monkeypatch.setattr(labelled, "batches", lambda frame: frame.collect().iter_slices(130))
    monkeypatch.setattr(groups, "_FIRST_ROWS", 2)
    monkeypatch.setattr(sorter, "RUN_ROWS", 100)
    monkeypatch.setattr(sorter, "BLOCK_ROWS", 16)
