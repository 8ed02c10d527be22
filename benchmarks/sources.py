"""The CPU time of reading one day of a large folder, and of reading CSV files, beside plain Polars.

    python benchmarks/sources.py

Each figure is the least of three runs, from opening the source to holding its rows.
"""

import io
import tempfile
import time
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import polars as pl

import plboost as pb

FILES = 10_000


def cpu_seconds(read) -> float:
    def once() -> float:
        started = time.process_time()
        read()
        return time.process_time() - started

    return min(once() for _ in range(3))


def compare(work: str, ours, theirs) -> None:
    assert ours().shape == theirs().shape
    own, plain = cpu_seconds(ours), cpu_seconds(theirs)
    print(f"| {work} | {own:.3f} s | {plain:.3f} s | {own / plain:.1f} |", flush=True)


def one_day(folder: Path, days: int) -> None:
    part = io.BytesIO()
    pl.DataFrame(np.random.default_rng(0).random((100, 5))).write_parquet(part)
    for index in range(FILES):
        day = date(2000, 1, 1) + timedelta(index % days)
        (folder / f"day={day}").mkdir(parents=True, exist_ok=True)
        (folder / f"day={day}/{index}.parquet").write_bytes(part.getvalue())
    compare(
        f"One of {days:,} days, {FILES:,} files",
        lambda: pb.scan(folder, where=f"day = '{day}'").frame.collect(),
        lambda: pl.scan_parquet(folder).filter(pl.col("day") == day).collect(),
    )


def csv(folder: Path, files: int, rows: int, columns: int) -> None:
    folder.mkdir()
    for index in range(files):
        numbers = np.random.default_rng(index).normal(size=(rows, columns)).round(4)
        pl.DataFrame(numbers).write_csv(folder / f"{index:04}.csv")
    compare(
        f"CSV, {files:,} x {rows:,} rows of {columns:,} columns",
        lambda: pb.scan(folder).frame.collect(),
        lambda: pl.scan_csv(folder).collect(),
    )


if __name__ == "__main__":
    print("| Reading | plboost | Polars | Ratio |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        for days in (100, FILES):
            one_day(Path(scratch, f"{days} days"), days)
        for shape in [(1, 200_000, 10), (1_000, 100, 10), (1, 1_000, 500), (1, 1_000, 1_000)]:
            csv(Path(scratch, f"{shape}"), *shape)
