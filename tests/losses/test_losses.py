import pickle

import numpy as np
import polars as pl
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from sklearn import metrics
from textbook import ALL_LOSSES, fit_textbook, mixed_table, seeds

import plboost as pb

FIXED_LOSSES = [loss for loss in ALL_LOSSES if getattr(loss, "alpha", None) is None] + [pb.Quantile(0.2)]


def at(method, y, f):
    return pl.DataFrame({"y": y, "f": f}).select(method(pl.col("y"), pl.col("f"))).to_series().to_numpy()


@pytest.mark.parametrize("loss", FIXED_LOSSES, ids=repr)
@given(st.floats(0.01, 1), st.floats(-4, 4))
def test_derivatives_match_finite_differences(loss, y, f):
    assume(abs(y - f) > 1e-3)
    around = [f - 1e-6, f + 1e-6]
    slope = np.diff(at(loss.value, [y, y], around))[0] / 2e-6
    assert at(loss.negative_gradient, [y], [f])[0] == pytest.approx(-slope, abs=1e-5)
    if loss.hessian(pl.col("y"), pl.col("f")) is not None:
        curvature = -np.diff(at(loss.negative_gradient, [y, y], around))[0] / 2e-6
        assert at(loss.hessian, [y], [f])[0] == pytest.approx(curvature, abs=1e-5)


@pytest.mark.parametrize("loss", [pb.Poisson(), pb.Tweedie(1.3), pb.Gamma()], ids=repr)
def test_values_are_half_deviances(loss):
    y, f = mixed_table(0, loss=loss)["y"].to_numpy(), np.linspace(-1, 1, 120)
    assert 2 * at(loss.value, y, f).mean() == pytest.approx(
        metrics.mean_tweedie_deviance(y, np.exp(f), power=loss.power)
    )


def test_log_loss_does_not_overflow():
    assert at(pb.LogLoss().value, [1.0, 0.0, 1.0], [800.0, 800.0, -800.0]).tolist() == [0, 800, 800]


@given(seeds, st.sampled_from([loss for loss in FIXED_LOSSES if not isinstance(loss, pb.Huber)]))
def test_the_start_minimises_the_loss_given_the_offset(seed, loss):
    table = mixed_table(seed, loss=loss).with_columns(o=pl.col("b") / 3 - 1, w=pl.col("b") + 0.5)
    p = (
        pb.fit(table, "y", loss=loss, offset="o", weight="w", n_estimators=0, balance=False)
        .predict(table)
        .to_numpy()
    )
    raw = p if loss.link == "identity" else np.log(p if loss.link == "log" else p / (1 - p))
    assert np.ptp(raw - table["o"].to_numpy()) < 1e-9
    totals = [at(loss.value, table["y"], raw + shift) @ table["w"].to_numpy() for shift in (0, -1e-4, 1e-4)]
    assert totals[0] <= min(totals) + 1e-10


def test_poisson_with_exposure_recovers_each_groups_rate():
    rng = np.random.default_rng(0)
    group, exposure = rng.integers(0, 3, 3000), rng.random(3000) + 0.01
    table = pl.DataFrame(
        {"g": group, "o": np.log(exposure), "y": rng.poisson(exposure * np.array([0.02, 1, 40])[group])}
    )
    model = fit_textbook(table, loss="poisson", offset="o", n_estimators=60)
    totals = table.group_by("g").agg(pl.col("y").sum(), model.expr().sum())
    np.testing.assert_allclose(totals["prediction"], totals["y"], rtol=1e-6)


@pytest.mark.parametrize("loss", ["poisson", "gamma", pb.Tweedie(1.5), "log_loss"])
def test_steps_stay_safe_on_extreme_targets(loss):
    y = [0.0] * 999 + [1.0] if loss == "log_loss" else [1e-9] * 999 + [1e9]
    table = pl.DataFrame({"x": range(1000), "y": y})
    model = fit_textbook(table, loss=loss, n_estimators=150, learning_rate=1.0, max_bins=255)
    assert model.predict(table).is_finite().all()
    assert model.history["loss"][-1] < model.history["loss"][0]


class PseudoHuber(pb.Loss):
    def value(self, y, f):
        return (1 + (y - f) ** 2).sqrt() - 1

    def negative_gradient(self, y, f):
        return (y - f) / (1 + (y - f) ** 2).sqrt()


def test_a_users_loss_trains_and_its_model_needs_none_of_its_code(tmp_path):
    class Squared(pb.Loss):  # local, so it cannot be pickled
        def value(self, y, f):
            return (f - y) ** 2 / 2

        def negative_gradient(self, y, f):
            return -(f - y)

        def hessian(self, y, f):
            return pl.lit(1)

    table = mixed_table(0)
    model = fit_textbook(table, loss=Squared())
    model.save(tmp_path / "model.json")
    for copy in (pickle.loads(pickle.dumps(model)), pb.load(tmp_path / "model.json")):
        np.testing.assert_allclose(copy.predict(table), fit_textbook(table).predict(table), atol=1e-9)
        assert copy.loss is None
        assert "rmse" in copy.evaluate(table).columns


def test_a_users_loss_finds_its_start_at_any_scale():
    table = pl.DataFrame({"x": 0, "y": [1e6 - 5, 1e6, 1e6 + 5]})
    assert pb.fit(table, "y", loss=PseudoHuber(), n_estimators=0).predict(table)[0] == pytest.approx(
        1e6, abs=1e-6
    )


def test_a_users_leaf_aggregation_is_used():
    class Midrange(PseudoHuber):
        def leaf_value(self, y, f, rows):
            return ((y - f).max() + (y - f).min()) / 2

    table = pl.DataFrame({"x": [0, 0, 0, 1, 1, 1], "y": [-1, -2, -9, 1, 2, 5]})
    model = fit_textbook(table, loss=Midrange(), n_estimators=1, learning_rate=1.0, init=0)
    assert model.predict(table).unique(maintain_order=True).to_list() == [-5, 3]


def test_a_subclass_that_reads_the_target_itself_gets_it():
    class Relative(pb.SquaredError):
        def leaf_value(self, y, f, rows):
            return rows.sum((y - f) / y) / rows.sum(1 / y)

    table = pl.DataFrame({"x": 0, "y": [1.0, 3.0]})
    assert fit_textbook(table, loss=Relative(), learning_rate=1.0).predict(table)[0] == pytest.approx(1.5)


@pytest.mark.parametrize(
    ("method", "broken", "message"),
    [
        ("negative_gradient", lambda self, y, f: (y - f).log(), "NaN"),
        ("negative_gradient", lambda self, y, f: (y - f) / (y - f).std(), "other rows"),
        ("leaf_value", lambda self, y, f, rows: y - f, "aggregation"),
        ("hessian", lambda self, y, f: y - f, "negative"),
    ],
)
def test_a_broken_loss_is_named(method, broken, message):
    with pytest.raises(pb.PlboostError, match=message):
        fit_textbook(mixed_table(0), loss=type("Broken", (PseudoHuber,), {method: broken})(), init=0.0)


def test_adaptive_huber_is_usable_in_any_query():
    assert at(pb.Huber(alpha=0.5).negative_gradient, [1.0, -2.0, 50.0], [0.0] * 3).tolist() == [1, -2, 2]


def test_huber_keeps_null_and_nan_and_takes_integers():
    loss, y, f = pb.Huber(delta=2.0), pl.col("y"), pl.lit(0)
    both = {"value": loss.value(y, f), "gradient": loss.negative_gradient(y, f)}
    odd = pl.DataFrame({"y": [None, np.nan, -np.inf]}).select(**both)
    assert odd.equals(pl.DataFrame({"value": [None, np.nan, np.inf], "gradient": [None, np.nan, -2.0]}))
    assert pl.DataFrame({"y": [-5, 1, None]}).select(**both).rows() == [(8, -2), (0.5, 1), (None, None)]


@pytest.mark.parametrize("loss", [pb.Poisson(), pb.Gamma(), pb.Tweedie(1.4), pb.LogLoss()], ids=repr)
def test_running_exponentials_stay_true_over_many_rounds(loss):
    table = mixed_table(3, 300, loss)
    model = fit_textbook(table, loss=loss, n_estimators=300, max_depth=2)
    for rounds in (1, 40, 300):
        mean = model.predict(table, n_trees=rounds).to_numpy()
        raw = np.log(mean / (1 - mean)) if loss.link == "logit" else np.log(mean)
        afresh = table.select(loss.value(pl.col("y"), pl.lit(pl.Series(raw))).mean()).item()
        assert model.history["loss"][rounds - 1] == pytest.approx(afresh, rel=1e-9)


def test_an_exponential_recovers_from_underflow():
    class DownAndBack(pb.Poisson):
        def leaf_value(self, y, f, rows):
            return pl.when(rows.mean(f) < -1).then(800.0).otherwise(-800.0)

    table = pl.DataFrame({"x": [0, 1], "y": [1.0, 1.0]})
    model = fit_textbook(table, loss=DownAndBack(), n_estimators=2, learning_rate=1.0, max_depth=0)
    assert model.history["loss"].to_list() == pytest.approx([799, 0])
