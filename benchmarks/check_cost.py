"""Time a Parquet-to-Parquet job with its drift figures and checks, and with nothing counted at all.

    python benchmarks/check_cost.py [--rows 4000000]

A job writes every column by default, and is quickest with only an id. Runs alternate, and the median is shown.
"""

import argparse
import statistics
import tempfile
import time
from pathlib import Path
from unittest.mock import patch

import polars as pl
from tables import synthetic

import plboost as pb
from plboost.jobs.tally import Tally

OUTPUTS = {"every column": None, "an id": "id"}
TABLES = {"20 numbers": (20, 0), "14 numbers, 6 texts": (20, 6)}


def score_only(tally, batch, scorer):
    raw = scorer.raw(batch)
    return raw, scorer.response(raw)


def seconds(model, folder, keep, clock):
    started = clock()
    model.score(folder / "in.parquet", folder / "out.parquet", keep=keep, mode="overwrite", progress=False)
    return clock() - started


def medians(model, folder, keep, clock, repeats):
    bare, checked = [], []
    for _ in range(1 + repeats):
        checked.append(seconds(model, folder, keep, clock))
        with patch.object(Tally, "add", score_only):
            bare.append(seconds(model, folder, keep, clock))
    return [statistics.median(times[1:]) for times in (bare, checked)]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rows", type=int, default=4_000_000)
    parser.add_argument("--trees", type=int, nargs="+", default=[100])
    parser.add_argument("--repeats", type=int, default=7)
    parser.add_argument("--cpu", action="store_true", help="time the processor, for a busy machine")
    args = parser.parse_args()
    clock = time.process_time if args.cpu else time.perf_counter
    print(
        "| Features | Trees | Writing | Counting nothing | With checks | More time |\n|---|---|---|---|---|---|"
    )
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        for label, (features, texts) in TABLES.items():
            rows = synthetic(args.rows, features, 0, strings=texts)
            rows.with_columns(id=pl.row_index()).write_parquet(folder / "in.parquet")
            for trees in args.trees:
                model = pb.fit(rows[:50_000], "y", n_estimators=trees, max_depth=6)
                for output, keep in OUTPUTS.items():
                    without, with_ = medians(model, folder, keep, clock, args.repeats)
                    times = f"{without:.2f} s | {with_:.2f} s | {with_ / without - 1:.0%}"
                    print(f"| {label} | {trees} | {output} | {times} |", flush=True)


if __name__ == "__main__":
    main()
