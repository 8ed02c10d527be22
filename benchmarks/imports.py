"""Imported models beside the libraries that made them, scoring the same trees; and the time that importing takes.

python benchmarks/imports.py [--only TEXT ...] [--seed N]
"""

import tempfile
from functools import partial
from pathlib import Path

import lightgbm
import numpy as np
import xgboost
from peers import THREADS, Problem, timed
from speed import HEADER, MILLION, Result, parse_arguments, wanted
from tables import synthetic

import plboost as pb


def light_gbm(x, y, names, trees, **options):
    options |= {"num_threads": THREADS, "verbose": -1}
    return lightgbm.train(options, lightgbm.Dataset(x, y, feature_name=names), trees)


def xg_boost(x, y, names, trees, **options):
    return xgboost.train(
        options | {"nthread": THREADS}, xgboost.QuantileDMatrix(x, y, feature_names=names), trees
    )


#: How each library trains, imports, predicts and loads; its files; and its options for 1,000 leaves.
LIBRARIES = {
    "LightGBM": (
        light_gbm,
        pb.from_lightgbm,
        lightgbm.Booster.predict,
        lambda path: lightgbm.Booster(model_file=path),
        ["model.txt"],
        {"num_leaves": 1000},
    ),
    "XGBoost": (
        xg_boost,
        pb.from_xgboost,
        xgboost.Booster.inplace_predict,
        lambda path: xgboost.Booster(model_file=path),
        ["model.ubj", "model.json"],
        {"max_leaves": 1000, "max_depth": 0, "grow_policy": "lossguide"},
    ),
}


def results(args):
    problem = Problem(synthetic(50_000, 20, args.seed), synthetic(MILLION, 20, args.seed + 1))
    table, matrix = problem.test, problem.matrix(problem.test)
    data = problem.matrix(problem.train), problem.labels()[0], problem.features
    for library, (train, convert, predict, load, files, large) in LIBRARIES.items():
        for shape, options in (("defaults", {}), ("1,000 leaves", large)):
            if wanted(name := f"Score 1M x 20, imported from {library}, {shape}", args):
                model = convert(booster := train(*data, 100, **options))
                model.predict(table.head(10_000))  # loads the kernels
                found, ours = timed(partial(model.predict, table), budget=0.5)
                expected, theirs = timed(partial(predict, booster, matrix))
                note = f"greatest difference {np.abs(found.to_numpy() - expected).max():.1g}"
                yield Result(name, ours, library, theirs, note=note)
        if wanted(name := f"Import 5,000 trees from {library}", args):
            booster = train(data[0][:2000], data[1][:2000], data[2], 5000, eta=0.01, colsample_bytree=0.25)
            with tempfile.TemporaryDirectory() as folder:
                for path in (Path(folder, file) for file in files):
                    booster.save_model(path)
                    imported, ours = timed(partial(convert, path), budget=1)
                    note = f"{len(imported.booster.ensembles[0].is_split):,} nodes"
                    yield Result(
                        f"{name}'s {path.name}", ours, library, timed(partial(load, path))[1], note=note
                    )


if __name__ == "__main__":
    print(HEADER)
    for result in results(parse_arguments(__doc__)):
        print(result, flush=True)
