"""Small LightGBM and XGBoost models, and rows that lie on and around their thresholds."""

import json
import re

import lightgbm
import numpy as np
import pandas as pd
import polars as pl
import xgboost

NAMES = ["a", "b", "zeros", "code"]
ODD_NUMBERS = [
    np.nan,
    0.0,
    -0.0,
    1e-36,
    -1e-36,
    float(np.float32(1e-35)),
    -float(np.float32(1e-35)),
    1e30,
    -1e30,
]


def matrix(seed, rows=300, codes=12):
    """Normal values with gaps, whole numbers, mostly zeros, and category codes with gaps."""
    rng = np.random.default_rng(seed)
    x = np.column_stack(
        [
            np.where(rng.random(rows) < 0.1, np.nan, rng.normal(size=rows)),
            rng.integers(-5, 6, rows),
            rng.normal(size=rows) * (rng.random(rows) < 0.5),
            np.where(rng.random(rows) < 0.1, np.nan, rng.integers(0, codes, rows)),
        ]
    )
    effects = rng.normal(size=codes + 1)[np.nan_to_num(x[:, 3], nan=codes).astype(int)]
    signal = np.nan_to_num(x[:, 0], nan=2) + x[:, 1] / 4 + np.where(x[:, 2] == 0, 2, x[:, 2]) + effects
    return x, signal + rng.normal(size=rows) / 3


def target_for(objective, signal):
    if re.search("multi|rank", objective):
        return np.digitize(signal, np.quantile(signal, [0.3, 0.7]))
    if re.search("binary|logistic|entropy", objective):
        return (signal > np.quantile(signal, 0.7)).astype(int)
    return np.exp(signal / 4) if re.search("poisson|gamma|tweedie|log|surv|mape", objective) else signal


def train_lightgbm(x, signal, rounds=4, names=NAMES, categorical=(3,), **options):
    objective = options.setdefault("objective", "regression")
    options = {"verbose": -1, "num_threads": 1, "min_data_in_leaf": 3, "min_data_per_group": 2} | options
    options |= {"num_class": 3} if "multi" in objective else {}
    group = [10] * (len(x) // 10) if "rank" in objective else None
    kinds = "auto" if categorical is None else list(categorical)
    data = lightgbm.Dataset(
        x, target_for(objective, signal), group=group, feature_name=names, categorical_feature=kinds
    )
    return lightgbm.train(options, data, rounds)


def dmatrix(x, **more):
    if not isinstance(x, pd.DataFrame):
        more |= {"feature_names": NAMES, "feature_types": ["q", "q", "q", "c"]}
    return xgboost.DMatrix(x, enable_categorical=True, nthread=1, **more)


def train_xgboost(x, signal, rounds=4, missing=np.nan, **options):
    objective = options.setdefault("objective", "reg:squarederror")
    options |= {"nthread": 1} | ({"num_class": 3} if "multi" in objective else {})
    y = target_for(objective, signal)
    data = dmatrix(x, label=y > 0 if objective == "rank:map" else y, missing=missing)
    if "rank" in objective:
        data.set_group([10] * (len(x) // 10))
    if objective == "survival:aft":
        data.set_info(label_lower_bound=y, label_upper_bound=y)
    return xgboost.train(options, data, rounds)


def thresholds_of(booster):
    if isinstance(booster, lightgbm.Booster):
        lines = re.findall(r"^threshold=(.*)", booster.model_to_string(), re.MULTILINE)
        return np.array(" ".join(lines).split(), float)
    trees = re.findall(rb'"split_conditions":(\[.*?\])', booster.save_raw("json"))
    exact = np.array([value for tree in trees for value in json.loads(tree)], np.float32)
    below = np.nextafter(exact, np.float32(-np.inf))
    return np.concatenate([exact, below, (exact.astype(float) + below) / 2])


def awkward_rows(booster, seed, rows=600, codes=12):
    """Half of the numbers are thresholds, their neighbours, or odd. Codes may be unseen or negative."""
    rng, x = np.random.default_rng(seed), matrix(seed + 1, rows, codes)[0]
    cuts = thresholds_of(booster)
    cuts = cuts[np.abs(cuts) < 1e30]
    for pool, share in (
        ([*cuts, *np.nextafter(cuts, np.inf), *np.nextafter(cuts, -np.inf), 0], 0.5),
        (ODD_NUMBERS, 0.15),
    ):
        x[:, :3] = np.where(rng.random((rows, 3)) < share, rng.choice(pool, (rows, 3)), x[:, :3])
    x[:, 3] = np.where(rng.random(rows) < 0.15, rng.choice([-1, -7, codes, codes + 70, 10**6], rows), x[:, 3])
    return x


def frame_of(x):
    return pl.DataFrame(x, NAMES, orient="row")


def as_matrix(prediction):
    return (prediction.struct.unnest() if prediction.dtype == pl.Struct else prediction).to_numpy()


def contributions_of(model, frame):
    """[row, output and then feature], as both libraries lay them out."""
    labels = model.classes if len(model.classes or ()) > 2 else [None]
    return np.hstack([model.explain(frame, label=label).to_numpy() for label in labels])


def labelled_table(seed, rows=300):
    """Names with spaces, and pandas categories of text, of integers, and in order."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "car age": rng.normal(size=rows),
            "flag": rng.integers(0, 2, rows),
            "fuel type": pd.Categorical(rng.choice(["petrol", "diesel", "two stroke", None], rows)),
            "size": pd.Categorical(rng.choice(["s", "m", "l"], rows), ["s", "m", "l"], ordered=True),
            "zone": pd.Categorical(rng.choice([30, 10, 20, 1], rows)),
        }
    )
    signal = table["car age"] + table["flag"] + 2 * (table["fuel type"] == "diesel") + table["size"].cat.codes
    return table, (signal + 2 * (table["zone"] == 20) - table["fuel type"].isna()).to_numpy()


def plain_frame(table):
    return pl.DataFrame(
        {name: [None if pd.isna(each) else each for each in table[name].tolist()] for name in table}
    )
