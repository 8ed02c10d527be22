"""What `explain` gains from every core, against one, for several kinds of model.

    python benchmarks/contributions_scaling.py

Each model has 100 trees of depth 6 on 20 numbers; the mixed one also has two text columns and a timestamp.
Polars fixes its threads as it starts, so each count runs in a process of its own. Times are the best of five.
"""

import json
import os
import subprocess
import sys
import tempfile
import timeit
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

import plboost as pb

OPTIONS = {"n_estimators": 100, "max_depth": 6, "learning_rate": 0.1, "subsample": 1, "max_features": 1}


def save_cases(folder: Path) -> None:
    random, size = np.random.default_rng(0), 100_000
    x = random.random((size, 20))
    y = 10 * np.sin(np.pi * x[:, 0] * x[:, 1]) + 10 * x[:, 3] + 5 * x[:, 4] + random.normal(size=size)
    rows = pl.from_numpy(x).with_columns(y=y)
    mixed = rows.with_columns(
        shop=pl.Series((x[:, 3] * 200).astype(int)).cast(pl.String),
        kind=pl.Series((x[:, 4] * 8).astype(int)).cast(pl.String),
        at=pl.Series((x[:, 0] * 3e10).astype(int)).cast(pl.Datetime("ms", "Europe/Paris")),
    )
    cases = {"numbers": rows, "mixed": mixed}
    for classes, count in ((7, 50_000), (26, 20_000)):
        grade = (pl.col("y").rank("ordinal") * classes // (size + 1)).cast(pl.String)
        cases[f"{classes} classes"] = rows.with_columns(y=grade).head(count)
    for name, data in cases.items():
        pb.fit(data.head(10_000), "y", **OPTIONS).save(folder / f"{name}.json")
        data.write_parquet(folder / f"{name}.parquet")


def time_cases(folder: Path) -> list[dict[str, object]]:
    results = []
    for path in sorted(folder.glob("*.json")):
        model, data = pb.load(path), pl.read_parquet(path.with_suffix(".parquet"))
        model.explain(data.head(5000))
        seconds = min(timeit.repeat(partial(model.explain, data), number=1, repeat=5))
        results.append({"model": path.stem, "rows": data.height, "seconds": seconds})
    return results


def on_threads(threads: int, folder: str) -> pl.DataFrame:
    environment = os.environ | {"POLARS_MAX_THREADS": str(threads)}
    return pl.DataFrame(
        json.loads(subprocess.check_output([sys.executable, __file__, folder], env=environment))
    )


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        save_cases(Path(folder))
        one, every = (on_threads(threads, folder) for threads in (1, pl.thread_pool_size()))
    print(f"{pl.thread_pool_size()} threads")
    with pl.Config(tbl_formatting="ASCII_MARKDOWN", tbl_hide_dataframe_shape=True, float_precision=3):
        print(every.with_columns(one_thread=one["seconds"], gain=one["seconds"] / every["seconds"]))


if __name__ == "__main__":
    print(json.dumps(time_cases(Path(sys.argv[1])))) if sys.argv[1:] else main()
