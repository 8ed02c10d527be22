import numpy as np
import polars as pl
import pytest

import plboost as pb

TABLE = pl.DataFrame(
    {"age": [1.0, 2, 3, 4], "city": [*"abab"], "w": [1.0, 2, 1, 2], "amount": [0.0, 1, 2, 3]}
)


def changed(**columns):
    return TABLE.with_columns(pl.Series(name, values, strict=False) for name, values in columns.items())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": "amont"}, "'amont'. Did you mean 'amount'"),
        ({"target": "city", "loss": "huber"}, "'city' has dtype String"),
        ({"features": ["Age"]}, "Did you mean 'age'"),
        ({"features": ["age", "amount"]}, "target 'amount' is among"),
        ({"features": ["age", "age"]}, "more than once"),
        ({"features": []}, "features"),
        ({"features": [pl.col("age") * 2]}, "names or Polars selectors"),
        ({"weight": "amount"}, "both the target and the weight"),
        ({"weight": np.ones(4)}, "`weight` must be a column name"),
        ({"offset": "exposure"}, "no offset column 'exposure'"),
        ({"data": changed(age=[[1]] * 4)}, "'age' has dtype List"),
        (
            {"data": changed(amount=[None, np.nan, np.inf, 1.0])},
            "'amount' is null, NaN or infinite in 3 rows",
        ),
        ({"data": changed(w=[None, 1, 1, 1]), "weight": "w"}, "weight column 'w' .* 1 row"),
        ({"data": changed(w=[-np.inf, 1, 1, 1]), "offset": "w"}, "offset column 'w' .* 1 row"),
        ({"data": changed(w=[-1, -1, 1, 1]), "weight": "w"}, "negative in 2"),
        ({"data": changed(w=[0] * 4), "weight": "w"}, "no rows with a weight above zero"),
        ({"data": TABLE.clear()}, "no rows"),
        ({"data": 7}, "int"),
        ({"loss": "hubber"}, "Did you mean 'huber'"),
        ({"loss": pb.Huber}, "instance"),
        ({"loss": type("Mine", (pb.SquaredError,), {"link": "logg"})()}, "`link` of Mine .* 'log'"),
        ({"loss": "quantile"}, r"pb\.Quantile"),
        ({"loss": {"name": "huber", "alpah": 0.5}}, "takes alpha, delta, leaf, not .*alpah"),
        ({"loss": {"name": "quantile"}}, "'quantile' takes alpha"),
        ({"loss": {"name": ["huber"]}}, "must be a name"),
        ({"interactions": [[["age", "city"]]]}, "must be lists of feature names"),
        ({"loss": "gamma"}, "above 0, and 'amount' is not in 1"),
        ({"loss": "log_loss"}, "from 0 to 1, and 'amount' is not in 2"),
        ({"loss": "poisson", "data": changed(amount=[0] * 4)}, "0 on every row"),
        ({"loss": "log_loss", "data": changed(amount=[1] * 4)}, "one class"),
        ({"n_estimators": -1}, "n_estimators"),
        ({"n_estimators": 1.5}, "n_estimators"),
        ({"n_estimators": True}, "n_estimators"),
        ({"learning_rate": 0}, "learning_rate"),
        ({"learning_rate": float("nan")}, "learning_rate"),
        ({"max_depth": 17}, "max_depth"),
        ({"max_leaf_nodes": 1}, "max_leaf_nodes"),
        ({"min_samples_leaf": 0}, "min_samples_leaf"),
        ({"l2_regularization": -1}, "l2_regularization"),
        ({"max_bins": 256}, "max_bins"),
        ({"subsample": 1.1}, "subsample"),
        ({"max_features": "sqrt"}, "max_features"),
        ({"seed": -1}, "seed"),
        ({"init": float("inf")}, "init"),
        ({"histograms": "gpu"}, "histograms"),
        ({"max_dept": 3}, "Did you mean 'max_depth'"),
        ({"num_leaves": 31}, "In plboost it is 'max_leaf_nodes'"),
        ({"reg_lambda": 1}, "In plboost it is 'l2_regularization'"),
        ({"objective": "l1"}, "In plboost it is 'loss'"),
        ({"eval_set": [TABLE]}, "In plboost it is 'validation'"),
        ({"cat_features": ["city"]}, "Enum columns are categories"),
        ({"is_unbalance": True}, "Give `weight` an expression"),
        ({"n_jobs": 2}, "POLARS_MAX_THREADS"),
        ({"loss": "mae"}, "In plboost it is 'absolute_error'"),
        ({"metric": "l1"}, "Use 'mae'"),
        ({"metric": "auc"}, "does not suit"),
        ({"callbacks": print}, "list of functions"),
        ({"monotone": {"agee": 1}}, "Did you mean 'age'"),
        ({"monotone": {"age": 2}}, "monotone"),
        ({"monotone": [1, 0]}, "monotone"),
        ({"monotone": {"city": 1}}, "no order"),
        ({"interactions": ["age", "city"]}, "lists of feature names"),
        ({"interactions": [["age", "town"]]}, "'town'"),
        ({"validation": 1.0}, "validation"),
        ({"validation": TABLE.drop("age")}, "no feature column 'age'"),
        ({"validation": TABLE.clear()}, "validation data has no rows"),
        ({"validation": changed(age=[*"wxyz"])}, "'age' has dtype String"),
        ({"early_stopping_rounds": 5, "n_estimators": 9}, "early_stopping_rounds"),
        ({"checkpoint": "s3://bucket/log"}, "local file"),
    ],
)
def test_fit_names_the_cause(options, message):
    with pytest.raises(pb.PlboostError, match=message):
        pb.fit(**{"data": TABLE, "target": "amount"} | options)


@pytest.mark.parametrize(
    "make",
    [
        lambda: pb.Huber(alpha=1.0),
        lambda: pb.Huber(delta=0),
        lambda: pb.Huber(alpha=0.9, delta=1),
        lambda: pb.Huber(leaf="mean"),
        lambda: pb.Quantile(90),
        lambda: pb.Quantile("0.9"),
        lambda: pb.Quantile([]),
        lambda: pb.Quantile([0.5, 0.5]),
        lambda: pb.Tweedie(power=3),
    ],
)
def test_loss_parameters_are_checked(make):
    with pytest.raises(pb.PlboostError, match=r"alpha|delta|leaf|power"):
        make()


def test_the_schema_is_checked_before_any_row_is_read():
    poisoned = TABLE.lazy().with_columns(pl.col("city").cast(pl.Int64))
    with pytest.raises(pb.PlboostError, match="Did you mean"):
        pb.fit(poisoned, "amount", monotone={"agee": 1})


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (TABLE.rename({"age": "AGE"}), "no feature column 'age'"),
        (changed(age=["1", "2", "3", "4"]), "'age' has dtype String, but the model was trained on numbers"),
        (changed(city=[True] * 4), "'city' has dtype Boolean, but the model was trained on text"),
        (changed(city=[1.5, 2, 3, 4]), "'city' has fractions, but the model was trained on categories"),
        (TABLE.with_columns(pl.col("age").cast(pl.Int32).cast(pl.Date)), "'age' has dtype Date"),
        (changed(age=[{"a": 1}] * 4), "'age' has dtype Struct"),
        (TABLE.select("amount"), "no (feature|offset) column"),
        (TABLE.drop("w"), "no offset column 'w'"),
        (changed(w=[None, 1, 1, 1]), "offset column 'w' .* 1 row"),
    ],
)
def test_scoring_names_the_cause(data, message):
    model = pb.fit(TABLE, "amount", offset="w")
    for score in (
        model.predict,
        model.evaluate,
        lambda rows: model.predict(rows.lazy()),
        lambda rows: rows.select(model.expr()),
    ):
        with pytest.raises(pb.PlboostError, match=message):
            score(data)
