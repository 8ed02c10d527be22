"""Checks of model quality on public data, beside scikit-learn and LightGBM.

python benchmarks/real_data.py DATA
"""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import polars as pl
from accuracy import read, split
from peers import Problem, light_gbm, plboost
from sklearn.ensemble import GradientBoostingRegressor
from tables import SHAPE, UNSAMPLED

import plboost as pb


def round_trips(folder):
    losses = ["squared_error", "absolute_error", "huber", pb.Quantile(0.9)]
    for name in json.loads((folder / "catalog.json").read_text()):
        table, target, weight = read(folder, name)
        for loss in losses:
            model = pb.fit(table, target, weight=weight, loss=loss, n_estimators=30)
            with tempfile.TemporaryDirectory() as scratch:
                model.save(f"{scratch}/model.json")
                pb.load(f"{scratch}/model.json").score(folder / f"{name}.parquet", f"{scratch}/out.parquet")
                scored = pl.read_parquet(f"{scratch}/out.parquet").drop_nulls(target)["prediction"]
            assert scored.equals(model.predict(table)) and scored.is_finite().all()
        print(f"{name}: fits, saves, loads and scores with {len(losses)} losses")


def against_scikit_learn(folder):
    table, target, _ = read(folder, "boston_housing")
    shape = {"n_estimators": 100, "max_depth": 3, "learning_rate": 0.1}
    for name in ("squared_error", "absolute_error", "huber"):
        scores = []
        for train, test in (split(table, seed, 0.7) for seed in range(10)):
            model = pb.fit(train, target, loss=pb.Huber(0.8) if name == "huber" else name, **shape)
            peer = GradientBoostingRegressor(loss=name, alpha=0.8, random_state=0, **shape)
            peer.fit(train.drop(target).to_numpy(), train[target])
            scores.append(
                [model.evaluate(test)["r2"].item(), peer.score(test.drop(target).to_numpy(), test[target])]
            )
        print("boston_housing {}: R² {:.4f}, scikit-learn {:.4f}".format(name, *np.mean(scores, axis=0)))


def claim_frequency(folder):
    table, target, exposure = read(folder, "fremtpl2_freq")
    problem = Problem(*split(table, 0), target, exposure, "poisson", SHAPE)
    contenders = {
        "plboost": plboost(problem),
        "plboost, unsampled": plboost(problem, **UNSAMPLED),
        "LightGBM": light_gbm(problem),
    }
    for name, contender in contenders.items():
        model = contender.fit()
        deviance = problem.error(contender.predict(model, contender.prepare(problem.test)))
        rate = np.asarray(contender.predict(model, contender.prepare(problem.train)))
        total = np.average(rate, weights=problem.train[exposure]) / np.average(
            *problem.labels()[:1], weights=problem.train[exposure]
        )
        print(f"fremtpl2_freq {name}: test deviance {deviance:.5f}, predicted / actual claims {total:.4f}")


def interval_coverage(folder):
    for name in ("king_county", "california_housing", "aus_auto_bi", "nyc_flights"):
        table, target, _ = read(folder, name)
        train, rest = split(table, 0, 0.6)
        holdout, test = split(rest, 1, 0.5)
        model = pb.fit(train, target, loss=pb.Quantile([0.05, 0.95]), n_estimators=300)
        bounds = [variant.predict(test).struct.unnest() for variant in (model, model.calibrate(holdout))]
        before, after = (test[target].is_between(*ends).mean() for ends in bounds)
        print(f"{name}: 90% intervals cover {before:.1%} of unseen rows, and {after:.1%} once calibrated")


if __name__ == "__main__":
    for check in (round_trips, against_scikit_learn, claim_frequency, interval_coverage):
        check(Path(sys.argv[1]))
