"""Calibrating quantiles."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.metrics import mean_pinball_loss

import plboost as pb
from plboost.evaluation.judged import predicted_quantiles
from plboost.evaluation.levels import adjustments
from plboost.losses.links import IDENTITY
from plboost.losses.outputs import Quantiles

PERCENTILES = tuple(np.arange(1, 100) / 100)


def calibrated(levels, holdout, raw, **options):
    return predicted_quantiles(Quantiles(IDENTITY, levels, adjustments(levels, *holdout, **options)), raw)


def too_narrow(rng, levels, rows, noise=0.2):
    """Raw outputs that cross and cover too little, and logistic targets of many scales."""
    scale, at = np.exp(rng.normal(size=rows)), np.array(levels)[:, None]
    raw = (0.5 * np.log(at / (1 - at)) + 0.3 + noise * rng.normal(size=(len(levels), rows))) * scale
    return raw, rng.logistic(size=rows) * scale


@pytest.mark.parametrize("levels", [(0.9,), (0.05, 0.95), (0.49, 0.5, 0.51), PERCENTILES], ids=len)
@pytest.mark.parametrize("options", [{}, {"conformal": False}, {"monotone": True}], ids=str)
def test_levels_come_true_on_new_rows(levels, options):
    rng = np.random.default_rng(0)
    raw, y = too_narrow(rng, levels, 10_000)
    found = calibrated(levels, too_narrow(rng, levels, 10_000), raw, **options)
    assert_allclose((y <= found).mean(axis=1), levels, atol=0.02)
    assert (np.diff(found, axis=0) >= 0).all()


@given(
    st.integers(0, 1000), st.integers(1, 12), st.integers(1, 60), st.booleans(), st.sampled_from([0, 1, 9])
)
def test_any_rows_give_ordered_quantiles(seed, count, rows, monotone, decimals):
    rng = np.random.default_rng(seed)
    levels = tuple(np.sort(rng.choice(PERCENTILES, count, replace=False)))
    holdout = [values.round(decimals) for values in too_narrow(rng, levels, rows)]
    moves = adjustments(levels, *holdout, rng.exponential(size=rows), monotone=monotone, conformal=False)
    found = predicted_quantiles(
        Quantiles(IDENTITY, levels, moves), too_narrow(rng, levels, 50)[0].round(decimals)
    )
    assert np.isfinite(found).all()
    assert (np.diff(found, axis=0) >= 0).all()
    assert not monotone or all(0 <= move.share <= 1 for move in moves)


def test_one_level_moves_by_the_conformal_residual():
    y = np.random.default_rng(0).normal(size=99)
    for level, rank in ((0.9, 90), (0.25, 25)):
        (move,) = adjustments([level], np.full((1, 99), 2.0), y)
        assert (move.share, move.shift) == (0, pytest.approx(np.sort(y)[rank - 1] - 2, abs=1e-7))


@pytest.mark.parametrize("conformal", [True, False])
def test_narrow_intervals_are_not_swamped(conformal):
    rng, scale = np.random.default_rng(0), np.repeat([1.0, 1000.0], 4000)
    raw, (y, fresh) = np.array([-scale, scale]), rng.normal(size=(2, 8000)) * scale
    low, high = calibrated((0.05, 0.95), (raw, y), raw, conformal=conformal)
    assert_allclose(((low <= fresh) & (fresh <= high)).reshape(2, -1).mean(axis=1), 0.9, atol=0.05)


@pytest.mark.parametrize("conformal", [True, False])
def test_mostly_zero_targets_keep_bounds_of_exactly_zero(conformal):
    rng, levels = np.random.default_rng(0), (0.05, 0.5, 0.95)
    y, fresh = rng.exponential(size=(2, 8000)) * (rng.random((2, 8000)) < 0.2)
    raw = np.array([[0.0], [0.0], [0.5]]).repeat(8000, axis=1)
    found = calibrated(levels, (raw, y), raw, conformal=conformal)
    assert not found[:2].any()
    assert (fresh <= found[2]).mean() == pytest.approx(0.95, abs=0.01)


def test_a_bound_on_a_repeated_target_includes_it():
    y, raw = np.arange(1000) % 7 * 0.1, np.array([[0.21], [0.33]]).repeat(1000, axis=1)
    low, high = calibrated((0.2, 0.8), (raw, y), raw)[:, 0]
    assert (low, high) == pytest.approx((0.1, 0.5))
    assert ((y < low).mean(), (y > high).mean()) <= (0.2, 0.2)
    assert ((low <= y) & (y <= high)).mean() > 0.7


def test_weights_count_as_repeated_rows():
    rng, levels = np.random.default_rng(0), (0.1, 0.9)
    raw, y = too_narrow(rng, levels, 6000)
    weight = np.where(y > 0, 5.0, 1.0) * 1e-200
    found = calibrated(levels, (raw, y, weight), raw)
    assert_allclose(np.average(y <= found, axis=1, weights=weight), levels, atol=0.002)


def test_a_few_rows_do_little_harm_to_quantiles_that_are_right():
    rng, levels = np.random.default_rng(0), (0.05, 0.95)
    right, y = np.array([[-1.645], [1.645]]), rng.normal(size=20_000)

    def loss(bounds):
        return sum(
            mean_pinball_loss(y, bound.repeat(len(y)), alpha=at)
            for at, bound in zip(levels, bounds, strict=True)
        )

    holdouts = [(right.repeat(40, axis=1), rng.normal(size=40)) for _ in range(30)]
    assert np.mean(
        [loss(calibrated(levels, rows, right, conformal=False)) for rows in holdouts]
    ) < 1.03 * loss(right)


def skewed(rng, rows):
    x = rng.normal(size=(rows, 5))
    log = x[:, 0] + np.sin(2 * x[:, 1]) + x[:, 2] * x[:, 3] / 4 + 0.1 * rng.normal(size=rows)
    return pl.DataFrame(x).with_columns(y=np.exp(log))


def test_calibration_keeps_monotone_constraints():
    rng, levels = np.random.default_rng(0), pb.Quantile([0.05, 0.5, 0.95])

    def narrowing(rows):
        x = rng.random(rows)
        return pl.DataFrame({"x": x, "y": x + (1 - x) * rng.normal(size=rows)})

    model = pb.fit(narrowing(300), "y", loss=levels, monotone={"x": 1}, n_estimators=20)
    wider = narrowing(2000).with_columns(pl.col("y") * 3)
    model = model.calibrate(wider)
    assert (np.diff(model.predict(wider.sort("x")).struct.unnest().to_numpy(), axis=0) >= 0).all()
    assert_allclose(model.evaluate(wider)["coverage"], levels.alpha, atol=0.002)
    assert model.calibrate(wider).predict(wider).equals(model.predict(wider))


def test_one_level_is_calibrated_under_a_trend_that_multiplies():
    rows = pl.DataFrame(
        {"t": np.arange(1000.0), "y": np.random.default_rng(0).lognormal(np.arange(1000) / 500)}
    )
    trend = {"knots": [0, 1000], "levels": [0, 2], "multiplies": True}
    model = pb.fit(rows, "y", loss=pb.Quantile(0.8), time="t", trend=trend, n_estimators=2)
    higher = rows.with_columns(pl.col("y") * 2)
    assert model.calibrate(higher).evaluate(higher)["coverage"].item() == pytest.approx(0.8, abs=0.002)


def test_a_model_whose_levels_cross_is_calibrated_and_stored(tmp_path):
    rng, levels = np.random.default_rng(0), [0.1, 0.4, 0.45, 0.5, 0.55, 0.9]
    model = pb.fit(skewed(rng, 4000), "y", loss=pb.Quantile(levels), n_estimators=100)
    model.calibrate(skewed(rng, 6000)).save(tmp_path / "model.json")
    model, fresh = pb.load(tmp_path / "model.json"), skewed(rng, 20_000)
    below = (fresh["y"].to_numpy()[:, None] <= model.predict(fresh).struct.unnest().to_numpy()).mean(axis=0)
    assert_allclose(below, levels, atol=0.025)
    assert_allclose(model.evaluate(fresh)["coverage"], below)
