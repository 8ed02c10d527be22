"""Scoring beside CatBoost and XGBoost, each with its own model of 100 trees.

python benchmarks/scoring.py [--only TEXT ...] [--seed N]
"""

from functools import partial

import numpy as np
import polars as pl
from peers import PEERS, Problem, plboost, timed
from speed import HEADER, MILLION, Result, parse_arguments, wanted
from tables import SHAPE, UNSAMPLED, for_loss, four_columns, synthetic

DERIVED = [
    *([part, "at"] for part in ("time_of_day", "weekday", "day", "month", "day_of_year")),
    *(["ratio", "x0", "x1"], ["product", "x0", "x1"], ["difference", "x7", "x8"], ["pair", "x18", "x19"]),
]


def with_times(rows, seed):
    """Timestamps with daily, weekly and yearly cycles, and two text columns that act together."""
    seconds = np.random.default_rng(seed).integers(0, 3 * 365 * 86_400, rows)
    cycles = sum(2 * np.sin(2 * np.pi * seconds / (days * 86_400)) for days in (1, 7, 30.44, 365.25))
    together = pl.concat_str("x18", "x19").str.to_integer(strict=False).fill_null(0) % 7
    table = synthetic(rows, 20, seed, strings=2)
    codes = table.select(pl.col("x18", "x19").str.strip_prefix("level ")).select(together).to_series()
    return table.with_columns(
        at=pl.Series(seconds * 1000).cast(pl.Datetime("ms", "Europe/Berlin")), y=table["y"] + cycles + codes
    )


def problem(table, rows, seed, *, depth=6, loss="squared_error", training_rows=30_000):
    train, test = table(training_rows, seed=seed), table(rows, seed=seed + 1)
    return Problem(train, test, loss=loss, shape=SHAPE | {"depth": depth})


def cases(seed):
    plain, million = partial(synthetic, features=20), partial(problem, rows=MILLION, seed=seed)

    def classes(loss):
        return million(partial(for_loss, features=20, loss=loss), loss=loss)

    return {
        "1M x 20": partial(million, plain),
        "1M x 20, five of text": partial(million, partial(plain, strings=5)),
        "200k x 300": partial(million, partial(plain, features=300), rows=200_000, training_rows=80_000),
        "1M x 20, depth 10": partial(million, plain, depth=10, training_rows=100_000),
        "1.5M x 4, two of text": partial(million, four_columns, rows=1_500_000),
        "1M x 20, binary": partial(classes, "log_loss"),
        "1M x 20, 7 classes": partial(classes, "softmax"),
        # The peers have only the plain columns, and so less to do.
        "1M x 21 and 9 derived features": partial(million, with_times),
        "10,000 x 20": partial(million, plain, rows=10_000),
        "one row": partial(million, plain, rows=1),
    }


def milliseconds(contender, table):
    model, rows = contender.fit(), contender.prepare(table)
    contender.predict(model, contender.prepare(table.head(5000)))  # loads the kernels
    return timed(lambda: contender.predict(model, rows), budget=0.4, most=2000)[1] * 1000


def results(args):
    for name, make in cases(args.seed).items():
        if wanted(f"Score {name}", args):
            case, derived = make(), DERIVED if "derived" in name else False
            ours = milliseconds(plboost(case, derived=derived, **UNSAMPLED), case.test)
            for peer in (peer for peer in ("CatBoost", "XGBoost") if peer in args.peers):
                theirs = milliseconds(PEERS[peer](case), case.test)
                yield Result(f"Score {name}", ours, peer, theirs, unit="ms")


if __name__ == "__main__":
    print(HEADER)
    for result in results(parse_arguments(__doc__)):
        print(result, flush=True)
