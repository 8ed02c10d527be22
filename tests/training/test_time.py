"""`time=`: choices made on the latest rows, and a trend where it wins."""

from datetime import date

import numpy as np
import polars as pl
import pytest

import plboost as pb

DAYS, SPLIT = 500, 400


def series(level, noise=0.02, seed=0):
    """Three shops of unlike sizes, with a weekly pattern. `level` takes the day's number and the plain sales."""
    random, day = np.random.default_rng(seed), np.arange(DAYS).repeat(3)
    plain = np.tile([10.0, 30.0, 90.0], DAYS) * (1 + 0.3 * (day % 7 == 2))
    rows = pl.DataFrame({"day": day, "shop": ["a", "b", "c"] * DAYS})
    rows = rows.with_columns(
        day=pl.lit(date(2024, 1, 1)) + pl.duration(days="day"),
        y=level(day, plain) * (1 + noise * random.normal(size=len(day))),
    )
    return rows[: 3 * SPLIT].sample(fraction=1, shuffle=True, seed=0), rows[3 * SPLIT :]


def mae(model, rows):
    return (model.predict(rows) - rows["y"]).abs().mean()


def growing(day, plain):
    return plain * np.exp(day / 400)


@pytest.mark.parametrize(
    ("level", "loss", "multiplies"),
    [
        (growing, "squared_error", True),
        (growing, "poisson", False),  # on the log scale
        (lambda day, plain: plain + 150 - day / 4, "absolute_error", False),
    ],
)
def test_a_steady_trend_is_followed(level, loss, multiplies):
    past, future = series(level)
    options = {"loss": loss, "time": "day", "max_depth": 4}
    model, flat = pb.fit(past, "y", **options), pb.fit(past, "y", trend=False, **options)
    assert model.options["trend"]["multiplies"] is multiplies
    assert mae(model, future) < 0.5 * mae(flat, future)
    assert "trend" in str(model).split("options")[0]
    assert pb.fit(past, "y", **model.options).predict(future).equals(model.predict(future))


def test_the_trend_fades_and_does_not_depend_on_units():
    past, _ = series(growing)
    model = pb.fit(past, "y", time="day", max_depth=3)
    days = [date(2025, 2, 10), date(2026, 2, 9), date(2030, 2, 11), date(2040, 2, 13)]  # all Mondays
    near, later, far, farther = model.predict(pl.DataFrame({"day": days, "shop": "a"}))
    assert near < later < far < 2.2 * near
    assert farther == pytest.approx(far, rel=0.05)
    in_cents = pb.fit(past.with_columns(pl.col("y") * 128), "y", time="day", max_depth=3)
    assert (in_cents.predict(past) / 128).to_numpy() == pytest.approx(
        model.predict(past).to_numpy(), rel=1e-3
    )


@pytest.mark.parametrize(
    "level",
    [
        lambda day, plain: plain,
        lambda day, plain: plain * np.exp(np.minimum(day, 250) / 300),  # it has stopped
        lambda day, plain: plain * (2 + np.sin(day / 25)),
    ],
)
def test_no_trend_is_added_where_the_level_does_not_keep_going(level):
    assert pb.fit(series(level)[0], "y", time="day", max_depth=3).options["trend"] == {}


def test_the_history_tells_of_later_rows():
    """A random holdout would find each day's level in that day's other rows."""
    wander = np.exp(np.random.default_rng(3).normal(0, 0.03, DAYS).cumsum())
    past, _ = series(lambda day, plain: plain * wander[day])
    losses = [
        pb.fit(past, "y", time=time, max_depth=4, trend=False).history["validation_loss"][-1]
        for time in ("day", None)
    ]
    assert losses[0] > 3 * losses[1]


def test_an_interval_covers_the_future():
    past, future = series(growing, noise=0.1)
    low, high = pb.fit(past, "y", time="day", loss=pb.Quantile([0.05, 0.95])).predict(future).struct.unnest()
    assert 0.82 <= future["y"].is_between(low, high).mean() <= 0.97


def test_time_may_be_a_number_and_need_not_be_a_feature():
    past, future = (rows.with_columns(pl.col("day").cast(pl.Int32)) for rows in series(growing))
    assert pb.fit(past, "y", time="day", max_depth=3).options["trend"]["multiplies"]
    model = pb.fit(past, "y", time="day", features=["shop"], max_depth=3)
    assert model.predict(future.drop("day")).n_unique() == 3


def test_a_continued_model_keeps_its_trend():
    past, future = series(growing)
    model = pb.fit(past, "y", time="day", max_depth=3)
    assert mae(pb.fit(past, "y", init=model, n_estimators=5), future) == pytest.approx(
        mae(model, future), rel=0.3
    )
