"""Threads change no model, and must neither deadlock nor swallow an error."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from many_threads import threads
from textbook import mixed_table

import plboost as pb

AT_ONCE = """
from concurrent.futures import ThreadPoolExecutor
from textbook import mixed_table
import plboost as pb

tables = mixed_table(0, 300), mixed_table(0, 160_000)

def fit(job):
    is_large = job % 6 == 0
    return pb.fit(tables[is_large], "y", loss="huber", n_estimators=3 if is_large else 20).fingerprint

with ThreadPoolExecutor(6) as pool:
    assert list(pool.map(fit, range(18))) == [fit(0), *[fit(1)] * 5] * 3
in_a_query = tables[0].group_by("b").map_groups(lambda rows: rows.select(pb.fit(rows, "y", n_estimators=9).expr()))
assert len(in_a_query) == 300
print(fit(0), fit(1))
"""


def test_more_fits_at_once_than_polars_has_threads():
    def fingerprints(count):
        variables, folder = os.environ | {"POLARS_MAX_THREADS": str(count)}, Path(__file__).parents[1]
        return subprocess.check_output(
            [sys.executable, "-c", AT_ONCE], cwd=folder, env=variables, timeout=240
        )

    assert fingerprints(1) == fingerprints(3) != b""


@pytest.mark.parametrize(
    ("target", "options"),
    [
        (pl.col("y"), {"loss": "huber", "weight": "w", "subsample": 0.5}),
        (pl.col("y").abs(), {"loss": "poisson", "max_leaf_nodes": 20, "subsample": 1.0}),
        (pl.col("y").rank("dense") % 3, {"loss": "softmax"}),
    ],
    ids=["huber", "poisson", "softmax"],
)
def test_the_model_is_the_same_on_any_number_of_threads(target, options):
    rows = mixed_table(0, 60_000).with_columns(y=target, w=np.arange(60_000) % 7 + 0.1)
    models = set()
    for count in (1, 2, 7):
        with threads(count):
            model = pb.fit(rows, "y", n_estimators=3, **options)
        models.add((model.fingerprint, *model.history["loss"]))
    assert len(models) == 1


@pytest.mark.parametrize("error", [ZeroDivisionError("mine"), KeyboardInterrupt()], ids=repr)
def test_an_error_in_a_round_arrives_unchanged(error):
    class Failing(pb.SquaredError):
        def for_round(self, y, f, rows):
            if rows.mean((y - f).abs()) > 1:  # only real rows say so
                raise error
            return self

    with pytest.raises(type(error)) as raised:
        pb.fit(mixed_table(0), "y", loss=Failing(), n_estimators=5, init=100.0)
    assert raised.value is error
    assert raised.traceback[-1].name == "for_round"
