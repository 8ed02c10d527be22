"""Time a night's job against a short and a long history, and a merge beside each library's own.

    python benchmarks/writes.py [--days 1000]

The model has three trees, so the time is that of writing. Each figure is the least of `--repeats` runs.
"""

import argparse
import tempfile
import time
from datetime import date
from pathlib import Path

import numpy as np
import polars as pl
from pyiceberg.catalog.sql import SqlCatalog

import plboost as pb

MERGED_INTO, MERGED = 1_000_000, 10_000


def feed(days: int, rows_a_day: int) -> pl.DataFrame:
    rows = pl.DataFrame({"km": np.random.default_rng(0).gamma(2, 8, days * rows_a_day)}).with_columns(
        id=pl.int_range(pl.len())
    )
    return rows.with_columns(day=pl.lit(date(2025, 1, 1)) + pl.duration(days=pl.col("id") // rows_a_day))


class Scores:
    """A destination that holds these rows, partitioned by day."""

    def __init__(self, model: pb.Model, kind: str, folder: Path, rows: pl.DataFrame) -> None:
        folder.mkdir()
        self.model, self.kind, self.place, self.options = model, kind, str(folder / "scores"), None
        if kind == "iceberg":
            self.place = "iceberg://lake/jobs.scores"
            self.options = {"uri": f"sqlite:///{folder}/catalog.db", "warehouse": folder.as_uri()}
            self.catalog = SqlCatalog("lake", **self.options)
            self.catalog.create_namespace("jobs")
        self.write(rows, format=kind, partition_by="day")

    def write(self, rows: pl.DataFrame, **how: str) -> None:
        self.model.score(rows, self.place, storage_options=self.options, **how)

    def merge_with_its_library(self, rows: pl.DataFrame) -> None:
        scored = rows.with_columns(self.model.expr() + time.time())  # or PyIceberg finds nothing to change
        if self.kind == "iceberg":
            self.catalog.load_table("jobs.scores").upsert(scored.to_arrow(), join_cols=["id"])
            return
        options = {"predicate": "new.id = old.id", "source_alias": "new", "target_alias": "old"}
        merger = scored.write_delta(self.place, mode="merge", delta_merge_options=options)
        merger.when_matched_update_all().when_not_matched_insert_all().execute()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--days", type=int, default=1000, help="of the long history")
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()

    def seconds(work, *arguments, **options) -> float:
        times = []
        for _ in range(args.repeats):
            started = time.perf_counter()
            work(*arguments, **options)
            times.append(time.perf_counter() - started)
        return min(times)

    model = pb.fit(feed(1, 2000).with_columns(y="km"), "y", features=["km"], n_estimators=3)
    with tempfile.TemporaryDirectory() as scratch:
        print(f"| Replacing | In 10 days | In {args.days:,} days |\n|---|---|---|")
        for kind in ("parquet", "delta", "iceberg"):
            histories = [feed(days, 1000) for days in (10, args.days)]
            places = [Scores(model, kind, Path(scratch, f"{kind} {len(rows)}"), rows) for rows in histories]
            for days, label in [(1, "one day"), (2, "two days")]:
                short, long = (
                    seconds(place.write, rows.tail(1000 * days), mode="overwrite_partitions")
                    for place, rows in zip(places, histories, strict=True)
                )
                print(f"| {kind}, {label} | {short:.2f} s | {long:.2f} s |", flush=True)

        print(
            f"\n| Merging {MERGED:,} rows into {MERGED_INTO:,} | plboost | The library's own |\n|---|---|---|"
        )
        rows = feed(50, MERGED_INTO // 50)
        for kind in ("delta", "iceberg"):
            place = Scores(model, kind, Path(scratch, kind), rows)
            ours = seconds(place.write, rows.tail(MERGED), mode="merge", key="id")
            theirs = seconds(place.merge_with_its_library, rows.tail(MERGED))
            print(f"| {kind} | {ours:.2f} s | {theirs:.2f} s |", flush=True)


if __name__ == "__main__":
    main()
