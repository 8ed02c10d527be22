"""Ten days of trips and a model of them, for the tests of checks and drift."""

from datetime import date, timedelta
from functools import cache

import numpy as np
import polars as pl

import plboost as pb


def trips(rows: int = 20_000, seed: int = 0) -> pl.DataFrame:
    random = np.random.default_rng(seed)
    return pl.DataFrame(
        {
            "day": [date(2025, 3, 1) + timedelta(10 * row // rows) for row in range(rows)],
            "id": range(rows),
            "km": random.gamma(2, 8, rows),
            "depot": random.choice(["North", "South"], rows),
        }
    )


TRIPS = trips()
MINUTES = 2 * pl.col("km") + 25 * (pl.col("depot") == "North")


@cache
def trips_model() -> pb.Model:
    return pb.fit(TRIPS.with_columns(y=MINUTES), "y", features=["km", "depot"], n_estimators=30)
