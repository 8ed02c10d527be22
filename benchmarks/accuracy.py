"""Test error at default settings, over that of the best of four other libraries at theirs.

    python benchmarks/accuracy.py DATA... [--task TASK]

docs/accuracy.md has the protocol, and what a DATA folder holds.
"""

import argparse
import json
import time
from collections import defaultdict
from pathlib import Path
from statistics import geometric_mean, mean

import numpy as np
import polars as pl

import plboost as pb

LOSSES = {"quantile_0.9": pb.Quantile(0.9), "log_loss": None, "ndcg": "ranking"}
METRICS = {"squared_error": "rmse", "absolute_error": "mae", "quantile_0.9": "loss", "log_loss": "loss"}


def catalog(folder):
    return json.loads((folder / "catalog.json").read_text())


def read(folder, name):
    """A data set without its rows that have no target, with its target and weight columns."""
    entry = catalog(folder)[name]
    table = pl.read_parquet(folder / f"{name}.parquet").drop_nulls(entry["target"])
    return table, entry["target"], entry.get("weight")


def split(table, seed, share=0.8):
    order = np.random.default_rng(seed).permutation(table.height)
    return table[order[: int(share * table.height)]], table[order[int(share * table.height) :]]


def trainings_and_tests(table, roles):
    if "time" in roles:
        times = table[roles["time"]].unique().sort()
        is_tested = [table[roles["time"]] >= times[len(times) * 4 // 5]]
    elif "group" in roles:
        table = table.sort(roles["group"], maintain_order=True)
        is_tested = [table[roles["group"]].rank("dense") % 5 == fold for fold in range(5)]
    else:
        return [split(table, seed) for seed in range(3 if table.height < 10_000 else 1)]
    return [(table.filter(~each), table.filter(each)) for each in is_tested]


def error_and_seconds(train, test, target, loss, roles):
    started = time.process_time()
    model = pb.fit(train, target, loss=LOSSES.get(loss, loss), progress=False, **roles)
    seconds, measured = time.process_time() - started, model.evaluate(test)
    return 1 - measured["ndcg"].item() if loss == "ndcg" else measured[METRICS[loss]].item(), seconds


def coverage(train, test, target, roles):
    model = pb.fit(train, target, loss=pb.Quantile([0.05, 0.95]), progress=False, **roles)
    return test[target].is_between(*model.predict(test).struct.unnest()).mean()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, nargs="+")
    parser.add_argument("--task", choices=["regression", "forecast", "binary", "multiclass", "ranking"])
    args = parser.parse_args()
    ratios, seconds = defaultdict(list), defaultdict(float)
    for folder in args.data:
        for name, by_loss in json.loads((folder / "peer_scores.json").read_text()).items():
            entry = catalog(folder)[name]
            if args.task not in (None, task := entry.get("task", "regression")):
                continue
            table, target, _ = read(folder, name)
            roles = {role: entry[role] for role in ("time", "group") if role in entry}
            cases = trainings_and_tests(
                table.cast({target: pl.String} if "log_loss" in by_loss else {}), roles
            )
            for loss, peers in by_loss.items():
                runs = [error_and_seconds(*case, target, loss, roles) for case in cases]
                error, spent = map(mean, zip(*runs, strict=True))
                errors = {peer: score["error"] for peer, score in peers.items()}
                best, seconds[task] = min(errors.values()), seconds[task] + spent
                print(f"{name:20}{loss:16}{error / best:.3f} in {spent:.1f} CPU s", flush=True)
                for library, own in ({"plboost": error} | errors).items():
                    ratios[task, library].append(own / best)
            if task == "forecast":
                print(f"{name:20}a 90% interval covers {coverage(*cases[0], target, roles):.1%}", flush=True)
    for (task, library), values in ratios.items():
        print(f"{task:12}{library:14}geometric mean {geometric_mean(values):.3f}, worst {max(values):.3f}")
    print("CPU seconds:", ", ".join(f"{task} {spent:.0f}" for task, spent in seconds.items()))


if __name__ == "__main__":
    main()
