"""A nightly job that keeps its history: three nights, a retry, a backfill and a late correction.

Needs the `delta` extra. Run: python examples/delta_job.py
"""

import tempfile
from datetime import date
from pathlib import Path

import numpy as np
import polars as pl

import plboost as pb


def deliveries(day: int, depots: tuple[str, ...] = ("007", "012"), rows: int = 2000) -> pl.DataFrame:
    """One day of a made-up feed, in March 2025."""
    random = np.random.default_rng(day)
    feed = pl.DataFrame(
        {
            "day": date(2025, 3, day),
            "parcel": day * rows + np.arange(rows),
            "depot": random.choice(depots, rows),
            "km": random.gamma(2, 8, rows),
        }
    )
    slow_depot = pl.col("depot") == "007"
    return feed.with_columns(minutes=10 + 2 * pl.col("km") + 15 * slow_depot + random.standard_t(2, rows))


def land(rows: pl.DataFrame, where: str) -> None:
    """What the upstream system does: replace some rows of the feed."""
    rows.write_delta(feed, mode="overwrite", delta_write_options={"predicate": where})


def score(where: str, **how: str) -> None:
    """Safe to kill and to run again: readers see the last whole result until the new one is committed."""
    report = model.score(
        pb.scan(feed, where=where),
        eta,
        format="delta",
        partition_by="day",
        keep=["parcel"],
        checks=pb.Checks(min_rows=1),  # A day that has not landed is an error.
        **how,
    )
    print(report, end="\n\n")


def night(day: int) -> None:
    score(f"day = '{date(2025, 3, day)}'", mode="overwrite_partitions")


with tempfile.TemporaryDirectory() as folder:
    feed, eta = Path(folder, "deliveries"), Path(folder, "eta")
    pl.concat([deliveries(1), deliveries(2)]).write_delta(feed, delta_write_options={"partition_by": "day"})
    model = pb.fit(pb.scan(feed, version=0), "minutes", features=["depot", "km"], loss="huber")

    land(deliveries(3), "day = '2025-03-03'")
    night(3)

    # A new depot is ordinary change. The scheduler then runs the night again, which changes nothing.
    land(deliveries(4, depots=("007", "012", "099")), "day = '2025-03-04'")
    night(4)
    night(4)

    # Distances arrive in metres. Nothing is published until they are repaired.
    land(deliveries(5).with_columns(pl.col("km") * 1000), "day = '2025-03-05'")
    try:
        night(5)
    except pb.CheckError as error:
        print(error, end="\n\n")
    land(deliveries(5), "day = '2025-03-05'")
    night(5)

    # A backfill of the days before the job began.
    score("day < '2025-03-03'", mode="overwrite", replace_where="day < '2025-03-03'")

    # A late correction: ten parcels of the 3rd went further than was recorded.
    corrected = "parcel BETWEEN 6000 AND 6009"
    land(deliveries(3).head(10).with_columns(pl.col("km") + 5), corrected)
    score(corrected, mode="merge", key="parcel")

    published = pl.read_delta(eta).sort("parcel")
    expected = pl.read_delta(feed).with_columns(model.expr()).sort("parcel").select(published.columns)
    assert published.equals(expected)
    print(published.group_by("day", maintain_order=True).agg(pl.len(), pl.col("prediction").mean()))
