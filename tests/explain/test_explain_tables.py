"""Importance, partial dependence and the table of nodes."""

from datetime import date, datetime, time, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import plboost as pb
from plboost.explain.rows import Sample

STUMP = {"n_estimators": 1, "max_depth": 1, "min_samples_leaf": 1, "l2_regularization": 0, "learning_rate": 1}
STUMP |= {"subsample": 1, "max_features": 1}
OPTIONS = {"n_estimators": 20, "max_depth": 3, "learning_rate": 0.3, "max_features": 1}


@pytest.fixture(scope="module")
def rows():
    random, size = np.random.default_rng(1), 1200
    x, kind, days = (
        random.normal(size=size),
        random.choice(list("aaabbc"), size),
        random.integers(0, 90, size),
    )
    return pl.DataFrame(
        {
            "x": pl.Series(x).scatter(range(0, size, 50), None),
            "kind": kind,
            "day": pl.Series(days + 19_000).cast(pl.Date),
            "flat": 0,
            "offset": random.normal(0, 0.1, size),
            "w": random.choice([0.0, 1.0, 3.0], size),
            "y": np.exp(0.6 * x + 0.5 * (kind == "b") + days / 200 + random.normal(0, 0.2, size)),
        }
    )


@pytest.fixture(scope="module", params=["gamma", pb.Quantile([0.4, 0.5])], ids=["gamma", "quantiles"])
def model(request, rows):
    first = pb.fit(rows, "y", weight="w", offset="offset", loss=request.param, **OPTIONS)
    return pb.fit(rows.head(900), "y", weight="w", init=first, **OPTIONS | {"n_estimators": 3})


@pytest.mark.parametrize("features", [["x"], ["kind"], ["day"], ["flat"], ["day", "kind"]], ids="+".join)
def test_partial_dependence_is_the_mean_prediction(model, rows, features):
    table = model.partial_dependence(rows.lazy(), features, grid=5)
    for point in table.iter_rows(named=True):
        changed = rows.with_columns(pl.lit(point[name], rows.schema[name]).alias(name) for name in features)
        predicted = model.predict(changed)
        predicted = predicted.struct[f"q{point['quantile']}"] if "quantile" in point else predicted
        assert point["prediction"] == pytest.approx(np.average(predicted, weights=rows["w"]), rel=1e-12)
    assert [table.schema[name] for name in features] == [rows.schema[name] for name in features]


def test_the_grid(rows):
    model = pb.fit(rows, "y", weight="w", **OPTIONS)
    unlabelled = rows.drop("y", "w")
    *values, last = model.partial_dependence(unlabelled, "x", grid=4)["x"]
    assert last is None
    assert [values[0], values[-1]] == [rows["x"].min(), rows["x"].max()]
    assert (rows["x"] < values[1]).mean() == pytest.approx(0.5, abs=0.002)
    assert model.partial_dependence(rows, "kind", grid=2)["kind"].to_list() == ["a", "b"]
    given = model.partial_dependence(unlabelled, ("x", "kind"), grid={"x": [0, 0.5], "kind": ["c"]})
    assert given.drop("prediction").rows() == [(0, "c"), (0.5, "c")]
    assert given["prediction"][1] == pytest.approx(
        model.predict(rows.with_columns(x=0.5, kind=pl.lit("c"))).mean()
    )


@pytest.mark.parametrize("dtype", [pl.Float64, pl.Int32, pl.Date, pl.Duration("ms")], ids=str)
def test_the_grid_reaches_tails_that_the_sample_lacks(dtype):
    x = np.random.default_rng(0).lognormal(6, 1, 20_000).astype(int)
    rows = pl.DataFrame({"x": pl.Series(x).cast(dtype), "y": x > 5000})
    model = pb.fit(rows, "y", loss="squared_error", **STUMP)
    table = model.partial_dependence(rows, "x", max_rows=500)
    grid = table["x"].to_physical().to_numpy()
    assert (len(grid), grid[0], grid[-1]) == (40, x.min(), x.max())
    assert set(grid) <= set(x)
    # No stretch of the rows, nor of the axis where it has rows, goes without a point.
    assert np.diff([(x <= value).mean() for value in grid]).max() < 0.08
    assert np.abs(np.unique(x)[:, None] - grid).min(axis=1).max() < np.ptp(x) / 30
    assert table["prediction"][-1] > 0.5


def test_a_feature_may_be_named_prediction():
    rows = pl.DataFrame({"prediction": [1, 2], "y": [10, 20]})
    table = pb.fit(rows, "y", **STUMP).partial_dependence(rows, "prediction")
    assert table.to_dict(as_series=False) == {"prediction": [1, 2], "prediction_": [10, 20]}


@pytest.mark.parametrize(
    ("features", "options", "message"),
    [
        ("knid", {}, "Did you mean 'kind'"),
        (["x", "x"], {}, "two different"),
        (["x", "kind", "day"], {}, "one feature or two"),
        ("x", {"grid": 1}, "`grid` must be a whole number"),
        ("x", {"grid": {"kind": ["a"]}}, "not among `features`"),
        ("x", {"grid": {"x": []}}, "must list values"),
        ("x", {"grid": {"x": [1, "a"]}}, "must list values"),
        ("x", {"grid": {"x": ["a"]}}, "trained on numbers"),
        ("x", {"max_rows": 0}, "`max_rows`"),
    ],
)
def test_partial_dependence_refusals(model, rows, features, options, message):
    with pytest.raises(pb.PlboostError, match=message):
        model.partial_dependence(rows, features, **options)


def test_partial_dependence_needs_rows_and_sound_weights(model, rows):
    for data, message in [
        (rows.head(0), "no rows"),
        (rows.with_columns(w=-1), "negative"),
        (rows.with_columns(w=None), "null"),
    ]:
        with pytest.raises(pb.PlboostError, match=message):
            model.partial_dependence(data, "x")


def test_gain_and_splits_add_up_the_nodes(model):
    nodes = (
        model.trees.drop_nulls("feature")
        .group_by(feature=pl.col("columns").list.item())
        .agg(pl.col("gain").sum(), splits=pl.len())
    )
    table = model.importance()
    assert_frame_equal(
        table.head(3).drop("gain_share"), nodes.sort("gain", descending=True), check_dtypes=False
    )
    assert table.row(-1) == ("flat", 0, 0, 0)
    assert table["gain_share"].sum() == pytest.approx(1)


def test_permutation_importance_is_the_rise_in_evaluated_loss(model, rows):
    table = model.importance(rows, repeats=2, seed=7)
    present, random = rows.filter(pl.col("w") > 0), np.random.default_rng([7, 1])
    shuffles = [random.permutation(present.height) for _ in range(2)]
    before = model.evaluate(present)["loss"].mean()
    for name, mean, spread in table.select("feature", "permutation", "permutation_std").iter_rows():
        shuffled = [present.with_columns(present[name].gather(order)) for order in shuffles]
        rises = [model.evaluate(frame)["loss"].mean() - before for frame in shuffled]
        assert (mean, spread) == pytest.approx((np.mean(rises), np.std(rises, ddof=1)), abs=1e-12)
    assert table["feature"][0] == "x"


def test_permutation_importance_of_a_users_loss_is_in_squared_error(rows):
    class Mine(pb.SquaredError):
        pass

    mine, built_in = (
        pb.fit(rows, "y", features=["x", "kind"], loss=loss, **OPTIONS).importance(rows, repeats=1)
        for loss in (Mine(), "squared_error")
    )
    np.testing.assert_allclose(mine["permutation"], 2 * built_in["permutation"])
    assert mine["permutation_std"].is_null().all()


def test_a_sample_is_even_ordered_and_blind_to_batches():
    numbers = pl.DataFrame({"n": range(20_000)})
    whole, in_batches = (Sample(1000, 3).draw(numbers.iter_slices(size))["n"] for size in (20_000, 700))
    assert whole.to_list() == in_batches.to_list() == sorted(set(whole))
    assert len(whole) == 1000
    assert whole.mean() == pytest.approx(10_000, abs=600)


@pytest.mark.parametrize("max_rows", [3, 1000])
def test_a_sample_keeps_queries_whole(max_rows):
    rows = pl.DataFrame({"query": np.arange(20_000) % 2000})
    whole, in_batches = (Sample(max_rows).draw(rows.iter_slices(size), "query") for size in (20_000, 700))
    assert_frame_equal(whole, in_batches)
    assert whole["query"].unique_counts().to_list() == [10] * max(1, max_rows // 10)


PARIS = ZoneInfo("Europe/Paris")


@pytest.mark.parametrize(
    ("values", "column", "threshold", "condition"),
    [
        ([0.1, 0.2], "threshold", 0.15000000000000002, "x <= 0.15"),
        ([2**60, 2**60 + 2], "threshold", 2.0**60, f"x <= {2**60 + 1}"),
        ([False, True], "threshold", 0.5, "x is false"),
        ([1.0, None], "threshold", None, "x is not missing"),
        ([date(1969, 5, 1), date(1969, 5, 4)], "threshold_date", date(1969, 5, 2), "x <= 1969-05-02"),
        ([time(8), time(9)], "threshold_time", time(8, 30), "x <= 08:30:00"),
        ([timedelta(1), timedelta(2)], "threshold_duration", timedelta(1.5), "x <= 1d 12h"),
        (
            pl.Series([datetime(2024, 7, 1, 8), datetime(2024, 7, 1, 10)]).dt.replace_time_zone(
                "Europe/Paris"
            ),
            "threshold_datetime",
            datetime(2024, 7, 1, 9, tzinfo=PARIS),
            "x <= 2024-07-01 09:00:00+02:00",
        ),
    ],
)
def test_thresholds_are_in_the_columns_units(values, column, threshold, condition):
    root, left, right = pb.fit(pl.DataFrame({"x": values, "y": [0, 4]}), "y", **STUMP).trees.to_dicts()
    assert (root[column], root["condition"], root["left"], root["right"]) == (threshold, condition, 1, 2)
    assert (root["weight"], root["gain"], root["value"]) == (2, pytest.approx(8), None)
    assert (left["value"], right["value"], right["depth"], right["feature"]) == (-2, 2, 1, None)


def test_a_cut_just_below_a_round_number_does_not_take_it_in():
    rows = pl.DataFrame({"x": [11_999.999_99, 12_000], "y": [0, 4]})
    assert pb.fit(rows, "y", **STUMP).trees["condition"][0] == "x < 12000"


def test_nanosecond_thresholds_are_not_rounded():
    rows = pl.DataFrame({"x": pl.Series([10, 20]).cast(pl.Datetime("ns")), "y": [0, 4]})
    assert pb.fit(rows, "y", **STUMP).trees["threshold_datetime"].dt.epoch("ns")[0] == 15


def test_categories_are_listed_by_name():
    rows = pl.DataFrame({"x": list("abcdefghijkl"), "y": [0] * 5 + [1] * 7})
    root = pb.fit(rows, "y", **STUMP).trees.row(0, named=True)
    assert sorted([root["left_categories"], root["right_categories"]]) == [list("abcde"), list("fghijkl")]
    is_left = "a" in root["left_categories"]
    assert root["condition"] == f"x {'in' if is_left else 'not in'} {{a, b, c, d and 1 more}}"


def test_trees_are_numbered_across_fits_and_for_each_quantile(model, rows):
    roots = model.trees.filter(node=0)
    outputs = roots.partition_by("quantile") if "quantile" in roots.columns else [roots]
    assert all(output["tree"].to_list() == list(range(23)) for output in outputs)
    assert model.truncate(0).trees.columns == model.trees.columns
    assert model.truncate(0).trees.is_empty()
