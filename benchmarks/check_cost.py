"""Time a Parquet-to-Parquet job with its drift figures and checks, and with nothing counted at all.

    python benchmarks/check_cost.py [--rows 4000000]

The job writes an id and the prediction, which is its quickest form. Runs alternate, and the median is shown.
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

TABLES = {"20 numbers": (20, 0), "14 numbers, 6 texts": (20, 6)}


def score_only(tally, batch, scorer):
    raw = scorer.raw(batch)
    return raw, scorer.response(raw)


def seconds(model, folder, clock):
    started = clock()
    model.score(folder / "in.parquet", folder / "out.parquet", keep="id", mode="overwrite", progress=False)
    return clock() - started


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rows", type=int, default=4_000_000)
    parser.add_argument("--trees", type=int, nargs="+", default=[100])
    parser.add_argument("--repeats", type=int, default=7)
    parser.add_argument("--cpu", action="store_true", help="time the processor, for a busy machine")
    args = parser.parse_args()
    clock = time.process_time if args.cpu else time.perf_counter
    print("| Features | Trees | Counting nothing | With checks | More time |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        for label, (features, texts) in TABLES.items():
            rows = synthetic(args.rows, features, 0, strings=texts)
            rows.with_columns(id=pl.row_index()).write_parquet(folder / "in.parquet")
            for trees in args.trees:
                model = pb.fit(rows[:50_000], "y", n_estimators=trees, max_depth=6)
                bare, checked = [], []
                for _ in range(1 + args.repeats):
                    checked.append(seconds(model, folder, clock))
                    with patch.object(Tally, "add", score_only):
                        bare.append(seconds(model, folder, clock))
                without, with_ = (statistics.median(times[1:]) for times in (bare, checked))
                print(f"| {label} | {trees} | {without:.2f} s | {with_:.2f} s | {with_ / without - 1:.0%} |")


if __name__ == "__main__":
    main()
