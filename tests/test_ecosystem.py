"""The scikit-learn wrappers, other processes, and optional packages staying optional."""

import multiprocessing
import runpy
import subprocess
import sys

import joblib
import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy.special import softmax
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.class_weight import compute_sample_weight
from sklearn.utils.estimator_checks import parametrize_with_checks

import plboost as pb
import plboost.sklearn
from plboost.sklearn import PlboostClassifier, PlboostRegressor

OPTIONS = {"n_estimators": 20, "max_depth": 3, "learning_rate": 0.3}
TEXTBOOK = {"min_samples_leaf": 1, "l2_regularization": 0, "subsample": 1, "max_features": 1}


@parametrize_with_checks([PlboostRegressor(**OPTIONS), PlboostClassifier(**OPTIONS)])
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


@pytest.fixture(scope="module")
def rows():
    random, size = np.random.default_rng(0), 300
    x, kind = random.normal(size=size), random.choice(list("abc"), size)
    day = pl.Series(random.integers(0, 99, size)).cast(pl.Date).cast(pl.Datetime("us"))
    return pl.DataFrame(
        {"x": x, "kind": kind, "day": day, "y": x + 2 * (kind == "b") + random.normal(0, 0.3, size)}
    )


@pytest.mark.parametrize("estimator", [PlboostRegressor, PlboostClassifier])
def test_with_textbook_options_whole_weights_are_repeated_rows(estimator, rows):
    x, y, weights = rows.select("x").to_numpy(), (rows["y"] > 1).to_numpy(), np.arange(300) % 3
    weighted = estimator(**OPTIONS | TEXTBOOK).fit(x, y, weights)
    repeated = estimator(**OPTIONS | TEXTBOOK).fit(x.repeat(weights, axis=0), y.repeat(weights))
    frame = rows.select(x0="x")
    np.testing.assert_allclose(weighted.model_.predict(frame), repeated.model_.predict(frame), atol=1e-9)


@pytest.mark.parametrize(
    "convert",
    [
        lambda frame: frame,
        pl.DataFrame.to_pandas,
        lambda frame: frame.to_pandas().astype({"kind": "category"}),
    ],
    ids=["polars", "pandas", "pandas categories"],
)
def test_a_frame_gives_the_model_of_fit(rows, convert):
    features, weights = convert(rows.drop("y")), np.arange(300) % 4
    wrapped = PlboostRegressor(loss="huber", random_state=5, **OPTIONS).fit(features, rows["y"], weights)
    direct = pb.fit(rows.with_columns(w=weights), "y", weight="w", loss="huber", seed=5, **OPTIONS)
    np.testing.assert_array_equal(wrapped.predict(features), direct.predict(rows))
    assert wrapped.feature_names_in_.tolist() == ["x", "kind", "day"]
    shares = dict(direct.importance().select("feature", "gain_share").iter_rows())
    assert wrapped.feature_importances_.tolist() == [shares[name] for name in ("x", "kind", "day")]


def test_rows_pair_by_position_whatever_the_pandas_index(rows):
    features = pd.DataFrame(rows.select("x").to_numpy(), index=range(300, 0, -1))
    by_frame = PlboostRegressor(**OPTIONS).fit(features, pd.Series(rows["y"].to_numpy()))
    by_array = PlboostRegressor(**OPTIONS).fit(features.to_numpy(), rows["y"].to_list())
    assert by_frame.model_.fingerprint == by_array.model_.fingerprint


def test_an_option_of_another_library_gets_our_name():
    with pytest.raises(
        pb.PlboostError, match=r"PlboostRegressor has no option `num_leaves`.*'max_leaf_nodes'"
    ):
        PlboostRegressor(num_leaves=31)
    with pytest.raises(pb.PlboostError, match="'random_state'"):
        PlboostClassifier().set_params(seed=1)
    with pytest.raises(pb.PlboostError, match="'X_val'"):
        PlboostRegressor().fit([[0]], [0], eval_set=[])


def test_columns_in_another_order_are_refused(rows):
    features = rows.select("x", z=pl.col("x").abs())
    with pytest.raises(ValueError, match="same order"):
        PlboostRegressor(**OPTIONS).fit(features, rows["y"]).predict(features.select("z", "x"))


def test_a_scikit_learn_that_binds_by_position_is_refused(monkeypatch):
    monkeypatch.setattr("sklearn.__version__", "1.8.0")
    with pytest.raises(pb.PlboostError, match=r"scikit-learn>=1\.9"):
        runpy.run_path(plboost.sklearn.__file__)


@pytest.mark.parametrize("class_weight", [None, "balanced", {10: 3.0}, {9: 0.0}], ids=str)
def test_many_classes_give_the_model_of_fit(rows, class_weight):
    features, y = rows.drop("y"), np.array([9, 10, 100])[np.digitize(rows["y"], [0, 2])]
    wrapped = PlboostClassifier(class_weight=class_weight, **OPTIONS).fit(features, y)
    weighted = features.with_columns(y=y, w=compute_sample_weight(class_weight, y))
    labels = pl.col("y").cast(pl.String).cast(pl.Enum(["9", "10", "100"]))
    direct = pb.fit(weighted.with_columns(labels), "y", weight="w", **OPTIONS)
    chances = direct.predict(rows).struct.unnest()
    expected = np.array([chances.get_column(label, default=np.zeros(300)) for label in ("9", "10", "100")]).T
    np.testing.assert_allclose(wrapped.predict_proba(features), expected)
    np.testing.assert_allclose(softmax(wrapped.decision_function(features), axis=1), expected)
    assert wrapped.predict(features).tolist() == direct.predict(rows, output="class").cast(pl.Int64).to_list()


def test_class_weights_multiply_sample_weights_in_validation_too(rows):
    x, y, weights = rows.drop("y"), (rows["y"] > 2).to_numpy(), np.arange(300) % 3 + 1.0

    def fitted(weights, **options):
        held_out = {"X_val": x[200:], "y_val": y[200:], "sample_weight_val": weights[200:]}
        return PlboostClassifier(**OPTIONS, **options).fit(x[:200], y[:200], weights[:200], **held_out).model_

    assert fitted(weights, class_weight={True: 5}).history.equals(fitted(weights * (1 + 4 * y)).history)


def test_integer_categories_of_pandas_are_categories():
    code, effects = np.arange(600) % 60, np.random.default_rng(0).normal(size=60)
    features = pd.DataFrame({"store": pd.Categorical(code)})
    wrapped = PlboostRegressor(**OPTIONS | {"max_depth": 1}).fit(features, effects[code])
    assert wrapped.score(features, effects[code]) > 0.9
    np.testing.assert_array_equal(wrapped.predict(features.astype(int)), wrapped.predict(features))


def test_a_query_whose_order_can_change_is_refused(rows):
    with pytest.raises(pb.PlboostError, match="order"):
        PlboostRegressor(**OPTIONS).fit(rows.lazy().group_by("x").len(), rows["y"])


def test_pipelines_and_searches(rows):
    scaled = Pipeline([("scale", StandardScaler()), ("boost", PlboostRegressor(**OPTIONS))])
    search = GridSearchCV(scaled, {"boost__max_depth": np.array([0, 2])}, cv=3).fit(
        rows.select("x"), rows["y"]
    )
    assert search.best_params_ == {"boost__max_depth": 2}
    labels = np.where(rows["y"] > 1, "late", "early")
    for features in (rows.drop("y"), rows.drop("y").to_pandas()):
        assert (
            cross_val_score(PlboostClassifier(**OPTIONS), features, labels, cv=3, scoring="roc_auc").min()
            > 0.9
        )


def test_validation_rows_an_offset_and_a_feature_named_target(rows):
    rows = rows.rename({"kind": "target"}).with_columns(base=pl.col("x") / 2)
    training, held_out = rows.head(200), rows.tail(100)
    options = OPTIONS | {"offset": "base", "n_estimators": 200, "early_stopping_rounds": 3}
    wrapped = PlboostRegressor(**options)
    wrapped.fit(training.drop("y"), training["y"], X_val=held_out.drop("y"), y_val=held_out["y"])
    direct = pb.fit(training, "y", validation=held_out, **options)
    assert wrapped.model_.n_trees == direct.n_trees < 200
    np.testing.assert_array_equal(wrapped.predict(rows.drop("y")), direct.predict(rows))
    assert wrapped.feature_importances_[-1] == 0


def test_a_quantile_set_gives_a_column_each(rows):
    wrapped = PlboostRegressor(loss=pb.Quantile([0.1, 0.5, 0.9]), **OPTIONS).fit(rows.drop("y"), rows["y"])
    predicted, y = wrapped.predict(rows.drop("y")), rows["y"].to_numpy()
    assert (y[:, None] <= predicted).mean(axis=0) == pytest.approx([0.1, 0.5, 0.9], abs=0.08)
    assert wrapped.score(rows.drop("y"), y) == pytest.approx(
        1 - ((y - predicted[:, 1]) ** 2).mean() / y.var()
    )


def test_refusals(rows):
    features, two = rows.drop("y"), np.arange(300) % 2
    for estimator, y, extra, message in [
        (PlboostRegressor(loss="softmax"), two, {}, "Use PlboostClassifier"),
        (PlboostClassifier(class_weight={0: -1}), two, {}, "negative"),
        (PlboostClassifier(loss="huber"), two, {}, "logit link"),
        (PlboostClassifier(), two, {"X_val": features, "y_val": two + 1}, "other than those of y"),
        (PlboostRegressor(), two, {"X_val": features}, "both `X_val` and `y_val`"),
        (PlboostRegressor(), two, {"sample_weight": [1, 2]}, "each of 300 rows"),
        (PlboostRegressor(max_depth=-1), two, {}, "`max_depth`"),
    ]:
        with pytest.raises(pb.PlboostError, match=message):
            estimator.fit(features, y, **extra)


def test_models_work_in_spawned_processes(rows):
    model = pb.fit(rows, "y", **OPTIONS)
    predicted, explained = model.predict(rows), model.explain(rows)  # so that it has caches to leave behind
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        assert pool.apply(model.predict, [rows]).equals(predicted)
        assert pool.apply(model.explain, [rows]).equals(explained)
    # With max_nbytes=1, joblib hands every array over as a read-only memory map.
    jobs = [joblib.delayed(model.explain)(rows), joblib.delayed(pb.fit)(rows, "y", **OPTIONS)]
    there, refitted = joblib.Parallel(n_jobs=2, max_nbytes=1)(jobs)
    assert there.equals(explained)
    assert refitted.fingerprint == model.fingerprint


def test_importing_loads_no_optional_package_and_a_missing_one_is_named():
    script = """
import sys
import plboost as pb, plboost.cli, polars as pl
optional = {"altair", "vl_convert", "sklearn", "pandas", "dask", "distributed", "deltalake", "pyiceberg", "numba"}
print(sorted(optional & set(sys.modules)))
sys.modules.update(altair=None, sklearn=None)
model = pb.fit(pl.DataFrame({"x": [1, 2], "y": [1, 2]}), "y", n_estimators=0)
for use in (lambda: model.plot, lambda: __import__("plboost.sklearn")):
    try:
        use()
    except pb.PlboostError as error:
        print(str(error).split()[-1])
"""
    printed = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    ).stdout
    assert printed.split() == ["[]", "'.[plot]'", "'.[sklearn]'"]
