"""Metrics on rows in memory, against scikit-learn's."""

import os
import subprocess
import sys

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit, softmax
from sklearn import metrics as oracle

import plboost as pb
from plboost.evaluation import sorter
from plboost.evaluation.metrics import Metric, measure, resolve_metric
from plboost.evaluation.named import ndcg
from plboost.losses.links import IDENTITY, LOG, LOGIT, SOFTMAX
from plboost.losses.outputs import Classes, Outputs, Quantiles

NUMBER = Outputs(IDENTITY), pb.SquaredError()
BINARY = Outputs(LOGIT), pb.LogLoss()
draws = given(st.integers(0, 1000).map(np.random.default_rng), st.sampled_from([0, 9]))


def value(metric, model, *rows, **more):
    return measure(resolve_metric(metric, *model, stopping=False), *model, *rows, **more)


@settings(max_examples=10)
@draws
def test_metrics_of_numbers(rng, decimals):
    y, raw, weight = rng.normal(size=80) + 1e6, (rng.normal(size=80) + 1e6).round(decimals), rng.random(80)
    for name, function in {
        "rmse": oracle.root_mean_squared_error,
        "mae": oracle.mean_absolute_error,
        "mape": oracle.mean_absolute_percentage_error,
        "r2": oracle.r2_score,
        "deviance_explained": oracle.r2_score,
    }.items():
        assert value(name, NUMBER, y, raw[None], weight) == pytest.approx(
            function(y, raw, sample_weight=weight)
        )


@settings(max_examples=10)
@draws
def test_metrics_of_two_classes(rng, decimals):
    y, weight = rng.permutation(80) % 3 == 0, rng.random(80)
    raw = (rng.normal(size=80) + y).round(decimals)
    models = [(BINARY, raw[None]), ((Classes(SOFTMAX, ("a", "b")), None), np.array([raw * 0, raw]))]
    for name, function in {
        "log_loss": oracle.log_loss,
        "auc": oracle.roc_auc_score,
        "gini": lambda *pair, **weights: 2 * oracle.roc_auc_score(*pair, **weights) - 1,
        "average_precision": oracle.average_precision_score,
        "brier": oracle.brier_score_loss,
        "accuracy": lambda y, chance, **weights: oracle.accuracy_score(y, chance > 0.5, **weights),
        "deviance_explained": oracle.d2_log_loss_score,
    }.items():
        for model, outputs in models:
            expected = function(y, expit(raw), sample_weight=weight)
            assert value(name, model, y, outputs, weight) == pytest.approx(expected), name


@settings(max_examples=10)
@draws
def test_metrics_of_many_classes(rng, decimals):
    y, weight, model = rng.permutation(80) % 4, rng.random(80), (Classes(SOFTMAX, tuple("abcd")), None)
    raw = (
        rng.normal(size=(4, 80)) + np.eye(4)[y].T if decimals else rng.normal(size=(4, 8)).repeat(10, axis=1)
    )
    chances, weights = softmax(raw, axis=0).T, {"sample_weight": weight}
    expected = {
        "log_loss": oracle.log_loss(y, chances, **weights),
        "auc": oracle.roc_auc_score(y, chances, multi_class="ovr", **weights),
        "average_precision": oracle.average_precision_score(y, chances, **weights),
        "brier": oracle.brier_score_loss(y, chances, **weights),
        "accuracy": oracle.accuracy_score(y, chances.argmax(axis=1), **weights),
        "deviance_explained": oracle.d2_log_loss_score(y, chances, **weights),
    }
    assert {name: value(name, model, y, raw, weight) for name in expected} == pytest.approx(expected)


@pytest.mark.parametrize("power", [1, 1.5, 2])
@pytest.mark.parametrize("unit", [1e-9, 1, 1e12])
def test_deviance_explained(power, unit):
    rng, model = np.random.default_rng(0), (Outputs(LOG), pb.Tweedie(power))
    rate, weight, exposure = np.exp(rng.normal(size=200)) * unit, rng.random(200), rng.random(200)
    y = rng.gamma(2, rate / 2)
    expected = oracle.d2_tweedie_score(y, rate, sample_weight=weight, power=power)
    assert value("deviance_explained", model, y, np.log(rate)[None], weight) == pytest.approx(expected)
    # The deviance of amounts is that of rates, weighted by a power of the exposure.
    expected = oracle.d2_tweedie_score(y, rate, sample_weight=weight * exposure ** (2 - power), power=power)
    rows = y * exposure, np.log(rate * exposure)[None], weight
    assert value("deviance_explained", model, *rows, log_exposure=np.log(exposure)) == pytest.approx(expected)


def test_gini_is_twice_the_area_between_the_lorenz_curve_and_the_diagonal():
    rng, model = np.random.default_rng(0), (Outputs(LOG), pb.Poisson())
    level, exposure = rng.integers(0, 5, 500), rng.random(500)
    y = rng.poisson(np.exp(level / 2) * exposure)
    x, found = (np.r_[0, np.bincount(level, values).cumsum()] / values.sum() for values in (exposure, y))
    raw = (np.log(exposure) + level / 3)[None]
    assert value("gini", model, y, raw, log_exposure=np.log(exposure)) == pytest.approx(
        1 - 2 * oracle.auc(x, found)
    )


def test_gini_needs_a_total_above_zero():
    """Shares of a negative total would make the best order score worst."""
    y = np.array([-3.0, -2.0, 1.0])
    assert np.isnan(value("gini", NUMBER, y, y[None]))
    assert value("gini", NUMBER, y + 3, y[None]) == pytest.approx(8 / 15)


@settings(max_examples=10)
@draws
def test_ndcg(rng, decimals):
    query, y = rng.integers(0, 8, 150), rng.integers(0, 4, 150)
    y[query == 0], raw = 0, rng.normal(size=150).round(decimals)
    each = [oracle.ndcg_score([2.0 ** y[query == q] - 1], [raw[query == q]], k=10) for q in range(1, 8)]
    assert measure(ndcg(10), *NUMBER, y, raw[None], None, query) == pytest.approx(np.mean(each))
    weighted = measure(ndcg(10), *NUMBER, y, raw[None], query + 1.0, query)
    assert weighted == pytest.approx(np.average(each, weights=np.arange(2, 9)))


def test_ndcg_needs_queries():
    with pytest.raises(pb.PlboostError, match="`group`"):
        measure(ndcg(10), *NUMBER, np.ones(2), np.ones((1, 2)))


def test_a_quantile_set_is_measured_in_order_and_averaged():
    y, raw = np.array([1.0, 5.0]), np.array([[3.0, 0.0], [0.0, 4.0]])
    model = Quantiles.of((0.1, 0.9)), pb.Quantile([0.1, 0.9])
    each = oracle.mean_pinball_loss(y, [0, 0], alpha=0.1), oracle.mean_pinball_loss(y, [3, 4], alpha=0.9)
    assert value("loss", model, y, raw) == pytest.approx(np.mean(each))


def test_what_the_rows_do_not_define_is_nan():
    y, raw = np.zeros(3), np.array([[1.0, 2.0, 3.0]])
    assert np.isnan([value(name, BINARY, y, raw) for name in ("auc", "average_precision", "r2")]).all()
    assert np.isnan(measure(ndcg(10), *NUMBER, y, raw, None, np.arange(3)))


def test_a_users_metric_sees_targets_and_predictions_as_the_user_does():
    worst = Metric("worst", lambda y, prediction, weight: ((y - prediction).abs() * weight).max())
    rows = np.array([1.0, 5.0]), np.log([[2.0, 3.0]]), np.array([1.0, 4.0])
    assert value(worst, (Outputs(LOG), pb.Poisson()), *rows) == pytest.approx(8)
    of_cats = Metric(
        "cats", lambda y, prediction, _: prediction.struct["cat"].filter(y == "cat").mean(), True
    )
    model = Classes(LOGIT, ("cat", "dog")), pb.LogLoss()
    assert value(of_cats, model, np.array([0, 1]), np.array([[-1.0, 3.0]])) == pytest.approx(expit(1))


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda y, prediction, weight: y - prediction, "gives List"),
        (lambda y, prediction: y.max(), "positional"),
        (lambda y, prediction, weight: 1.0, "gives float"),
        (lambda y, prediction, weight: pl.col("age").max(), "age"),
        (lambda y, prediction, weight: y.to_numpy().max(), "to_numpy"),
    ],
)
def test_a_users_metric_must_aggregate(function, message):
    with pytest.raises(pb.PlboostError, match=f"'mine'.*{message}"):
        value(Metric("mine", function), NUMBER, np.ones(2), np.ones((1, 2)))


@pytest.mark.parametrize(
    ("name", "model", "message"),
    [
        ("l2", NUMBER, "Use 'rmse'"),
        ("neg_mean_absolute_error", NUMBER, "Use 'mae'"),
        ("AUC", BINARY, "Use 'auc'"),
        ("binary_logloss", BINARY, "Use 'log_loss'"),
        ("acuracy", BINARY, "Did you mean 'accuracy'"),
        ("auc", NUMBER, "does not suit.*'rmse'"),
        ("ndcg@5", BINARY, "does not suit"),
        ("mean_target", NUMBER, "no better direction"),
        (max, NUMBER, "pb.Metric"),
    ],
)
def test_a_name_that_will_not_do_gets_one_that_will(name, model, message):
    with pytest.raises(pb.PlboostError, match=message):
        resolve_metric(name, *model)


def test_no_value_depends_on_threads():
    program = """
import numpy as np, plboost as pb
from plboost.evaluation.metrics import *
from plboost.losses.links import LOGIT
rng, model = np.random.default_rng(0), (Outputs(LOGIT), pb.LogLoss())
rows = rng.random(300_000) < 0.3, rng.normal(size=(1, 300_000)).round(3), rng.random(300_000)
own = Metric("own", lambda y, prediction, weight: ((y - prediction) * weight).sum() / weight.mean())
print([measure(resolve_metric(metric, *model), *model, *rows) for metric in ("loss", "auc", "r2", own)])
"""
    environments = [os.environ | {"POLARS_MAX_THREADS": count} for count in ("1", "7")]
    one, many = (subprocess.check_output([sys.executable, "-c", program], env=each) for each in environments)
    assert one == many


@settings(max_examples=20)
@given(st.integers(0, 1000).map(np.random.default_rng), st.integers(1, 30), st.integers(1, 150))
def test_rows_set_aside_come_back_in_order_with_equal_keys_together(rng, values, batch):
    rows = pl.DataFrame(
        {"a": rng.integers(0, 3, 200), "b": rng.integers(0, values, 200) / 2}
    ).with_row_index()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sorter, "RUN_ROWS", 30)
        patch.setattr(sorter, "BLOCK_ROWS", 7)
        pile = sorter.Sorter("a", "b")
        for part in rows.iter_slices(batch):
            pile.add(part)
        pieces = list(pile.pieces())
    assert len(pieces) > 1
    assert pl.concat(pieces).drop("index").equals(rows.drop("index").sort("a", "b"))
    assert pl.concat(pieces).sort("index").equals(rows)
    assert sum(piece.n_unique(["a", "b"]) for piece in pieces) == rows.n_unique(["a", "b"])
