"""Small fits run on Polars' own threads, which must neither deadlock nor swallow an error."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from textbook import mixed_table

import plboost as pb

AT_ONCE = """
from concurrent.futures import ThreadPoolExecutor
from textbook import mixed_table
import plboost as pb

tables = mixed_table(0, 300), mixed_table(0, 120_000)

def fit(job):
    is_large = job % 6 == 0
    return pb.fit(tables[is_large], "y", loss="huber", n_estimators=3 if is_large else 80).fingerprint

with ThreadPoolExecutor(6) as pool:
    assert list(pool.map(fit, range(18))) == [fit(0), *[fit(1)] * 5] * 3
in_a_query = tables[0].group_by("b").map_groups(lambda rows: rows.select(pb.fit(rows, "y", n_estimators=9).expr()))
assert len(in_a_query) == 300
"""


@pytest.mark.parametrize("threads", [1, 2])
def test_more_fits_at_once_than_polars_has_threads(threads):
    variables = os.environ | {"POLARS_MAX_THREADS": str(threads)}
    subprocess.run(
        [sys.executable, "-c", AT_ONCE], cwd=Path(__file__).parents[1], env=variables, check=True, timeout=240
    )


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
