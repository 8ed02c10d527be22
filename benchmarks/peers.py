"""The other libraries behind one interface, each given its best input, prepared outside the timing."""

import time
from dataclasses import dataclass, field

import catboost
import lightgbm
import numpy as np
import polars as pl
import xgboost
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from tables import CLASSES

import plboost as pb

THREADS = pl.thread_pool_size()
QUANTILE = 0.9


@dataclass
class Problem:
    train: pl.DataFrame
    test: pl.DataFrame
    target: str = "y"
    weight: str | None = None
    loss: str = "squared_error"  # or absolute_error, quantile, huber, poisson, log_loss, softmax
    shape: dict = field(
        default_factory=dict
    )  # trees, depth, rate, leaf_rows; empty for each library's defaults
    monotone: dict = field(default_factory=dict)
    delta: float = 1.0  # the peers' Huber losses need one

    @property
    def features(self):
        return [name for name in self.train.columns if name not in (self.target, self.weight)]

    @property
    def categories(self):
        return [name for name in self.features if self.train[name].dtype == pl.String]

    def labels(self):
        weight = None if self.weight is None else self.train[self.weight].to_numpy()
        return self.train[self.target].cast(pl.Float64).to_numpy(), weight

    def directions(self):
        return [self.monotone.get(name, 0) for name in self.features]

    def matrix(self, frame, order="c", most_categories=None):
        """Float32, with categories as codes, the commonest first."""
        columns = []
        for name in self.features:
            values = frame[name]
            if name in self.categories:
                counts = self.train[name].drop_nulls().value_counts().sort("count", name, descending=True)
                values = values.cast(pl.Enum(counts[name][:most_categories]), strict=False)
            columns.append(values.to_physical().cast(pl.Float32))
        return pl.DataFrame(columns).to_numpy(order=order, writable=True)

    def error(self, prediction):
        y = self.test[self.target].to_numpy()
        if self.loss in CLASSES:
            shares = np.asarray(prediction.struct.unnest() if self._is_struct(prediction) else prediction)
            shares = shares if shares.ndim == 2 else np.column_stack([1 - shares, shares])
            return float(-np.log(shares[np.arange(len(y)), y]).mean())
        r, mean = y - np.asarray(prediction), np.maximum(prediction, 1e-12)
        terms = {
            "squared_error": lambda: r**2,
            "absolute_error": lambda: abs(r),
            "quantile": lambda: np.maximum(QUANTILE * r, (QUANTILE - 1) * r),
            "huber": lambda: np.where(abs(r) < self.delta, r**2 / 2, self.delta * (abs(r) - self.delta / 2)),
            "poisson": lambda: 2 * (y * np.log(np.maximum(y, 1e-300) / mean) - r),
        }[self.loss]()
        return float(np.average(terms, weights=None if self.weight is None else self.test[self.weight]))

    @staticmethod
    def _is_struct(prediction):
        return isinstance(prediction, pl.Series) and prediction.dtype == pl.Struct

    def shaped(self, **names):
        return {name: self.shape[key] for key, name in names.items() if key in self.shape}


@dataclass
class Contender:
    fit: object  # () -> model
    prepare: object  # frame -> input
    predict: object  # (model, input) -> predictions


def plboost(problem, **more):
    options = problem.shaped(
        trees="n_estimators", depth="max_depth", rate="learning_rate", leaf_rows="min_samples_leaf"
    )
    loss = pb.Quantile(QUANTILE) if problem.loss == "quantile" else problem.loss
    options |= {
        "loss": loss,
        "weight": problem.weight,
        "monotone": problem.monotone,
        "progress": False,
    } | more
    return Contender(
        lambda: pb.fit(problem.train, problem.target, **options), lambda frame: frame, pb.Model.predict
    )


def light_gbm(problem):
    x, (y, weight) = problem.matrix(problem.train), problem.labels()
    objective = {"squared_error": "l2", "absolute_error": "l1", "log_loss": "binary"}.get(
        problem.loss, problem.loss
    )
    options = problem.shaped(
        trees="num_iterations", depth="max_depth", rate="learning_rate", leaf_rows="min_data_in_leaf"
    )
    options |= {"objective": objective, "num_threads": THREADS, "verbose": -1}
    options["alpha"] = problem.delta if problem.loss == "huber" else QUANTILE
    if problem.loss == "softmax":
        options["num_class"] = CLASSES["softmax"]
    if problem.shape:
        options["num_leaves"] = 2 ** problem.shape["depth"]
    if problem.monotone:
        options["monotone_constraints"] = problem.directions()
    categories = [problem.features.index(name) for name in problem.categories]
    return Contender(
        lambda: lightgbm.train(
            options, lightgbm.Dataset(x, y, weight=weight, categorical_feature=categories)
        ),
        problem.matrix,
        lightgbm.Booster.predict,
    )


def xg_boost(problem):
    x, (y, weight) = problem.matrix(problem.train), problem.labels()
    options = problem.shaped(depth="max_depth", rate="eta") | {"nthread": THREADS}
    options |= {
        "squared_error": {"objective": "reg:squarederror"},
        "absolute_error": {"objective": "reg:absoluteerror"},
        "quantile": {"objective": "reg:quantileerror", "quantile_alpha": QUANTILE},
        # From its own start, far from the data, XGBoost's pseudo-Huber diverges.
        "huber": {
            "objective": "reg:pseudohubererror",
            "huber_slope": problem.delta,
            "base_score": np.median(y),
        },
        "poisson": {"objective": "count:poisson"},
        "log_loss": {"objective": "binary:logistic"},
        "softmax": {"objective": "multi:softprob", "num_class": CLASSES["softmax"]},
    }[problem.loss]
    if problem.monotone:
        options["monotone_constraints"] = tuple(problem.directions())
    types = ["c" if name in problem.categories else "q" for name in problem.features]

    def fit():
        data = xgboost.QuantileDMatrix(x, y, weight=weight, feature_types=types, enable_categorical=True)
        return xgboost.train(options, data, problem.shape.get("trees", 100))

    return Contender(fit, problem.matrix, xgboost.Booster.inplace_predict)


def cat_boost(problem):
    def prepare(frame):
        if not problem.categories:
            return problem.matrix(frame, order="fortran")
        numbers = pl.exclude(problem.categories).to_physical().cast(pl.Float32)
        text = pl.col(problem.categories).fill_null("(missing)").cast(pl.Categorical)
        return frame.select(problem.features).with_columns(numbers, text).to_pandas()

    x, (y, weight) = prepare(problem.train), problem.labels()
    options = problem.shaped(trees="iterations", depth="depth", rate="learning_rate")
    options["loss_function"] = {
        "squared_error": "RMSE",
        "absolute_error": "MAE",
        "quantile": f"Quantile:alpha={QUANTILE}",
        "huber": f"Huber:delta={problem.delta}",
        "poisson": "Poisson",
        "log_loss": "Logloss",
        "softmax": "MultiClass",
    }[problem.loss]
    if problem.shape:
        options["bootstrap_type"] = "No"  # by default it samples
    kind = catboost.CatBoostClassifier if problem.loss in CLASSES else catboost.CatBoostRegressor
    if problem.monotone:
        options["monotone_constraints"] = problem.directions()
    options |= {"thread_count": THREADS, "verbose": 0, "allow_writing_files": False}
    return Contender(
        lambda: kind(**options).fit(x, y, problem.categories or None, sample_weight=weight),
        prepare,
        kind.predict_proba if problem.loss in CLASSES else kind.predict,
    )


def hist_gradient_boosting(problem):
    if problem.loss == "huber":
        return None

    def prepare(frame):
        return problem.matrix(frame, most_categories=254)

    x, (y, weight) = prepare(problem.train), problem.labels()
    options = problem.shaped(
        trees="max_iter", depth="max_depth", rate="learning_rate", leaf_rows="min_samples_leaf"
    )
    options |= {"max_leaf_nodes": None, "early_stopping": False}
    options |= {} if problem.loss in CLASSES else {"loss": problem.loss, "quantile": QUANTILE}
    kind = HistGradientBoostingClassifier if problem.loss in CLASSES else HistGradientBoostingRegressor
    options["categorical_features"] = [name in problem.categories for name in problem.features]
    options["monotonic_cst"] = problem.directions() if problem.monotone else None
    return Contender(
        lambda: kind(**options).fit(x, y, weight),
        prepare,
        kind.predict_proba if problem.loss in CLASSES else kind.predict,
    )


PEERS = {
    "LightGBM": light_gbm,
    "XGBoost": xg_boost,
    "CatBoost": cat_boost,
    "scikit-learn": hist_gradient_boosting,
}


def timed(work, *, budget=0.0, most=200):
    """The result and the least time, of as many runs as begin within `budget` seconds."""
    times = []
    while not times or (sum(times) < budget and len(times) < most):
        started = time.perf_counter()
        result = work()
        times.append(time.perf_counter() - started)
    return result, min(times)
