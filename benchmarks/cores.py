"""How plboost's time falls with threads on this machine. It needs no other library.

    python benchmarks/cores.py [--threads 1 2 16] [--only TEXT ...]

By default the threads double up to the machine's cores. More threads than cores shows what happens in a container
that sees more processors than it may use. Polars fixes its threads as it starts, so each count has its own process.
"""

import argparse
import json
import os
import subprocess
import sys
import timeit
from functools import partial
from unittest.mock import patch

import numpy as np
import polars as pl
from tables import SHAPE, UNSAMPLED, for_loss

import plboost as pb

REPEATS = 3  # A shared machine's speed drifts, so the counts take turns, and the median is shown.
LOSSES = {
    "squared": "squared_error",
    "absolute": "absolute_error",
    "quantile 0.9": pb.Quantile(0.9),
    "Huber": "huber",
    "Poisson": "poisson",
    "binary": "log_loss",
}


def fitting(rows, features, loss="squared_error"):
    options = {"max_depth": SHAPE["depth"], "min_samples_leaf": SHAPE["leaf_rows"], **UNSAMPLED}
    options |= {"n_estimators": SHAPE["trees"], "learning_rate": SHAPE["rate"], "progress": False}
    fit = partial(pb.fit, for_loss(rows, features, 0, loss), "y", loss=loss, **options)
    fit(n_estimators=1)  # loads or compiles the kernels
    return fit


def using(method, rows):
    call = partial(method, fitting(100_000, 20)(), for_loss(rows, 20, 1, None))
    call()
    return call


WORK = {f"Fit 1M x 20, {name}": partial(fitting, 1_000_000, 20, loss) for name, loss in LOSSES.items()} | {
    "Fit 100k x 20": partial(fitting, 100_000, 20),
    "Fit 100k x 500": partial(fitting, 100_000, 500),
    "Score 1M x 20": partial(using, pb.Model.predict, 1_000_000),
    "Explain 100k x 20": partial(using, pb.Model.explain, 100_000),
}


def least_seconds(call):
    times = [timeit.timeit(call, number=1)]
    while sum(times) < 1.5:
        times.append(timeit.timeit(call, number=1))
    return min(times)


def in_own_process(script, threads, *arguments):
    """What a script prints as JSON, when Polars has this many threads."""
    variables = os.environ | {"POLARS_MAX_THREADS": str(threads)}
    return json.loads(subprocess.check_output([sys.executable, script, *arguments], env=variables))


def seconds_on(threads, names):
    return in_own_process(__file__, threads, "--time", *names)


def table(names, counts, repeats=REPEATS):
    """The lines of a Markdown table."""
    times = np.median([[seconds_on(count, names) for count in counts] for _ in range(repeats)], axis=0)
    yield "| Work | " + " | ".join(f"{count} thread{'s' * (count > 1)}" for count in counts) + " |"
    yield "|---" * (len(counts) + 1) + "|"
    for name, (first, *others) in zip(names, zip(*times, strict=True), strict=True):
        yield f"| {name} | {first:.3g} s |" + "".join(f" {t:.3g} s, {first / t:.2f}x |" for t in others)


def doubling():
    cores = pl.thread_pool_size()
    return sorted({cores, *(1 << power for power in range(cores.bit_length()))})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", nargs="+", type=int, default=doubling())
    parser.add_argument("--only", nargs="+", default=[""], help="run the rows whose name holds one of these")
    parser.add_argument("--repeats", type=int, default=REPEATS)
    parser.add_argument("--time", nargs="+", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.time:
        with patch("os.sched_getaffinity", return_value=range(pl.thread_pool_size()), create=True):
            print(json.dumps([least_seconds(WORK[name]()) for name in args.time]))
    else:
        chosen = [name for name in WORK if any(map(name.count, args.only))]
        print(*table(chosen, args.threads, args.repeats), sep="\n")
