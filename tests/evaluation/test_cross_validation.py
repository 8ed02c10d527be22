import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal, assert_series_equal
from sklearn.metrics import log_loss

import plboost as pb
from plboost.evaluation import cross_validation

OPTIONS = {"n_estimators": 4, "max_depth": 2}


@pytest.fixture(scope="module")
def rows():
    random, size = np.random.default_rng(0), 203
    x = random.normal(size=size)
    return pl.DataFrame(
        {
            "x": x,
            "customer": [f"c{number}" for number in random.integers(0, 120, size)],
            "day": pl.Series(random.integers(0, 30, size)).cast(pl.Date),
            "y": x + random.normal(size=size),
        }
    )


def assert_folds_are_fits(result, rows, is_training, **options):
    for label in result.metrics["fold"].unique():
        held_out = result.predictions["fold"].eq_missing(label)
        training = rows.filter(is_training(held_out))
        model = pb.fit(training, "y", **OPTIONS | options)
        unseen = rows.filter(held_out)
        assert_series_equal(
            result.predictions["prediction"].filter(held_out), model.predict(unseen), check_exact=True
        )
        metrics = result.metrics.filter(fold=label)
        assert_frame_equal(metrics.drop("fold", "training_rows", "trees"), model.evaluate(unseen))
        assert metrics.select("training_rows", "trees").row(0) == (training.height, 4)


@pytest.mark.parametrize("loss", ["huber", pb.Quantile([0.1, 0.9])])
def test_each_fold_is_a_fit_on_the_others(rows, loss):
    result = pb.cross_validate(rows.lazy(), "y", folds=4, loss=loss, seed=3, **OPTIONS)
    assert sorted(result.predictions["fold"].value_counts()["count"]) == [50, 51, 51, 51]
    assert_folds_are_fits(result, rows, lambda held_out: ~held_out, loss=loss, seed=3)


def test_the_seed_decides_the_folds(rows):
    first, again, other = (
        pb.cross_validate(rows, "y", seed=seed, n_estimators=0).predictions for seed in (1, 1, 2)
    )
    assert_frame_equal(first, again)
    assert not first["fold"].equals(other["fold"])


def test_a_group_stays_in_one_fold_and_is_no_feature(rows):
    result = pb.cross_validate(rows, "y", folds=3, group="customer", **OPTIONS)
    assert rows.hstack(result.predictions).n_unique(["customer", "fold"]) == rows["customer"].n_unique()
    assert sorted(result.metrics["rows"]) == [67, 68, 68]
    assert_folds_are_fits(result, rows, lambda held_out: ~held_out, group="customer")


def test_time_folds_train_only_on_the_past(rows):
    result = pb.cross_validate(rows, "y", folds=3, time="day", **OPTIONS)
    assert_folds_are_fits(
        result, rows, lambda held_out: rows["day"] < rows["day"].filter(held_out).min(), time="day"
    )
    assert result.predictions["prediction"].is_null().equals(result.predictions["fold"].is_null())
    assert result.metrics["rows"].to_list() == pytest.approx([203 / 4] * 3, abs=10)


def test_time_and_group_together_keep_a_held_out_group_from_training(rows):
    def is_training(held_out):
        seen = rows["customer"].is_in(rows["customer"].filter(held_out).to_list())
        return (rows["day"] < rows["day"].filter(held_out).min()) & ~seen

    result = pb.cross_validate(rows, "y", folds=2, time="day", group="customer", **OPTIONS)
    assert_folds_are_fits(result, rows, is_training, group="customer", time="day")


@settings(max_examples=20)
@given(st.lists(st.sampled_from([1, 1, 2, 3, 30]), min_size=4, max_size=8), st.integers(2, 3))
def test_periods_are_never_empty_and_never_part_equal_times(counts, folds):
    times = np.repeat(np.arange(len(counts)), counts)[::-1]
    rows = pl.DataFrame({"t": times.copy(), "y": 1.0})
    fold = pb.cross_validate(rows, "y", folds=folds, time="t", n_estimators=0).predictions["fold"]
    by_time = rows.with_columns(fold.fill_null(-1)).unique().sort("t")["fold"].to_list()
    assert len(by_time) == len(counts)
    assert by_time == sorted(by_time)
    assert set(by_time) == set(range(-1, folds))


def test_a_column_can_give_the_folds(rows):
    rows = rows.with_columns(site=pl.Series(["north", "east", "west"] * 68).head(203))
    result = pb.cross_validate(rows, "y", folds="site", **OPTIONS)
    assert result.predictions["fold"].to_list() == rows["site"].to_list()
    assert_folds_are_fits(result, rows, lambda held_out: ~held_out, features=["x", "customer", "day"])


def test_a_rare_class_reaches_every_fold(rows):
    rows = rows.with_columns(y=pl.int_range(pl.len()) < 5)
    metrics, _ = pb.cross_validate(rows, "y", loss="log_loss", **OPTIONS)
    assert (metrics["mean_target"] * metrics["rows"]).to_list() == pytest.approx([1] * 5)


@pytest.mark.parametrize("group", [None, "customer"])
@pytest.mark.parametrize("target", [pl.col("kind"), pl.col("kind") == "a"], ids=["text", "Boolean"])
def test_classes_are_shared_out_by_default(rows, target, group):
    kind, firsts = np.full(203, "c"), rows["customer"].arg_unique().to_numpy()
    kind[firsts[:5]], kind[firsts[5:15]] = "a", "b"
    rows = rows.with_columns(kind=kind).drop("y")
    metrics, predictions = pb.cross_validate(rows, target, group=group, **OPTIONS)
    counts = predictions.with_columns(kind=kind).group_by("kind", "fold").len()
    assert counts.filter(kind="a")["len"].to_list() == [1] * 5
    assert metrics["rows"].to_list() == pytest.approx([203 / 5] * 5, abs=1)
    assert not metrics["auc"].has_nulls()


@pytest.mark.parametrize("common", ["bc", "bcd"])
def test_a_class_that_a_fold_lacks_gets_a_small_probability(rows, common):
    rows = rows.with_columns(y=np.array(["a", *(common * 101)[:202]]))
    metrics, predictions = pb.cross_validate(rows, "y", folds=3, **OPTIONS)
    chances = predictions["prediction"].struct.unnest()
    assert chances.columns == ["a", *common]
    assert chances["a"][0] == pytest.approx(0.5 / 135.5, rel=0.01)
    for fold, loss in metrics.select("fold", "loss").iter_rows():
        held_out = predictions["fold"] == fold
        expected = log_loss(rows["y"].filter(held_out), chances.filter(held_out), labels=chances.columns)
        assert loss == pytest.approx(expected)


def test_group_and_time_reach_each_fit(rows, monkeypatch):
    models = []
    monkeypatch.setattr(
        cross_validation,
        "fit",
        lambda *data, **options: models.append(pb.fit(*data, **options)) or models[-1],
    )
    pb.cross_validate(rows, "y", folds=2, time="day", group="customer", **OPTIONS)
    assert [(model.record.group, model.record.time) for model in models] == [("customer", "day")] * 2


def test_queries_are_ranked_in_folds_of_their_own(rows):
    rows = rows.with_columns(y=pl.col("y").clip(0, 2).round(), site=pl.col("day").dt.day() % 2)
    options = {"group": "day", "loss": "ranking", "features": ["x"]}
    result = pb.cross_validate(rows, "y", folds="site", **options, **OPTIONS)
    assert result.metrics.columns == ["fold", "training_rows", "trees", "rows", "ndcg"]
    assert_folds_are_fits(result, rows, lambda held_out: ~held_out, **options)


def test_an_expression_is_computed_over_all_rows_and_metrics_are_chosen(rows):
    following, worst = (
        pl.col("y").shift(-1).fill_null(0),
        pb.Metric("worst", lambda y, p, _: (y - p).abs().max()),
    )
    metrics, predictions = pb.cross_validate(
        rows, following, metrics=iter([worst, "mae"]), validation=rows, **OPTIONS
    )
    misses = predictions.with_columns(miss=(predictions["prediction"] - rows.select(following)["y"]).abs())
    expected = misses.group_by("fold").agg(worst=pl.col("miss").max(), mae=pl.col("miss").mean()).sort("fold")
    assert_frame_equal(metrics.drop("training_rows", "trees", "rows"), expected)


def test_a_query_whose_order_can_change_is_refused(rows):
    joined = rows.lazy().join(rows.lazy().select("x", z=pl.col("x") * 2), on="x")
    with pytest.raises(pb.PlboostError, match="order"):
        pb.cross_validate(joined, "y", **OPTIONS)
    expected = pb.cross_validate(joined.collect().sort("x"), "y", folds=2, **OPTIONS).predictions
    assert pb.cross_validate(joined.sort("x"), "y", folds=2, **OPTIONS).predictions.equals(expected)


def test_rows_without_weight_are_predicted_but_not_measured(rows):
    rows = rows.with_columns(w=pl.int_range(pl.len()) % 3)
    metrics, predictions = pb.cross_validate(rows, "y", weight="w", **OPTIONS)
    assert metrics["rows"].sum() == (rows["w"] > 0).sum()
    assert not predictions["prediction"].has_nulls()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"folds": 1}, "`folds` must be a whole number"),
        ({"folds": 500}, "203 rows, too few"),
        ({"folds": "day", "group": "customer"}, "Leave out `group`"),
        ({"group": "custmer"}, "Did you mean 'customer'"),
        ({"folds": "day", "time": "day"}, "Leave out `time`"),
        ({"metrics": ["l1"]}, "Use 'mae'"),
        ({"group": ["customer"]}, "must be a column name"),
        ({"group": "one"}, "has 1 distinct values"),
        ({"group": "gaps"}, "missing in 1 of the rows"),
        ({"time": "customer"}, "Cast it to a date"),
        ({"time": "day", "group": "two"}, "nothing is left to train on"),
        ({"checkpoint": "saved"}, "`checkpoint`"),
        ({"max_dept": 3}, "Did you mean 'max_depth'"),
        ({"loss": "gamma"}, "In fold 0: Gamma needs"),
    ],
)
def test_refusals(rows, options, message):
    number = pl.int_range(pl.len())
    rows = rows.with_columns(one=1, two=number % 2, gaps=number.replace(0, None))
    with pytest.raises(pb.PlboostError, match=message):
        pb.cross_validate(rows, "y", n_estimators=0, **options)
