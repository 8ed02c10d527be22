"""A broken feed is not published, ordinary change is, and a user's own limits hold."""

import pickle
from dataclasses import replace
from datetime import date, datetime, timedelta

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from lakehouse import claims, scored, target  # noqa: F401
from polars.testing import assert_frame_equal
from trips import MINUTES, TRIPS, trips, trips_model

import plboost as pb

# ruff: noqa: F811

x, km, depot = pl.col("x"), pl.col("km"), pl.col("depot")
ROW = pl.int_range(pl.len())
ROWS = 3000


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def failures(model, feed, checks=True):
    try:
        model.score(feed, "scores.parquet", mode="overwrite", checks=checks)
    except pb.CheckError as error:
        return [(failure.check, failure.column) for failure in error.report.failures]
    return []


@pytest.mark.parametrize("fault", [km * 1000, km * None, depot.str.to_uppercase()], ids=str)
def test_a_broken_feed_is_not_published(fault):
    model = trips_model()
    model.score(TRIPS, "scores.parquet")
    with pytest.raises(pb.PlboostError, match=fault.meta.output_name()):
        model.score(TRIPS.with_columns(fault), "scores.parquet", mode="overwrite")
    assert pl.read_parquet("scores.parquet")["prediction"].equals(model.predict(TRIPS))


def test_a_failed_check_leaves_every_kind_of_destination_as_it_was(target):
    target.score(claims())
    with pytest.raises(pb.CheckError, match="'age' is typically"):
        target.score(claims().with_columns(pl.col("age") * 12), mode="overwrite")
    assert_frame_equal(target.read(), scored(claims()), check_column_order=False)
    assert not target.strays()


def draw(kind, seed):
    random = np.random.default_rng(seed)
    days = random.integers(0, 700, ROWS)
    values = {
        "amounts": random.lognormal(3, 1.5, ROWS),
        "signed": random.normal(size=ROWS).astype(np.float32),
        "ages": random.integers(18, 91, ROWS),
        "percents": random.uniform(0, 100, ROWS),
        "mostly zero": random.gamma(2, 500, ROWS) * (random.random(ROWS) < 0.1),
        "often null": pl.Series(np.where(random.random(ROWS) < 0.3, np.nan, days), nan_to_null=True),
        "celsius": random.normal(14, 6, ROWS),
        "counter": np.arange(ROWS) // 100,
        "years": random.integers(2010, 2020, ROWS),
        "flags": (random.random(ROWS) < 0.99).astype(int),
        "dates": np.datetime64("2023-01-01") + days,
        "timestamps": (np.datetime64("2023-01-01") + days).astype("datetime64[ms]"),
        "durations": days.astype("timedelta64[m]").astype("timedelta64[ms]"),
        "cities": random.choice(["New York", "Zürich", "Saint-Denis", "Oslo"], ROWS, p=[0.4, 0.3, 0.2, 0.1]),
        "codes": random.choice(["007", "012", "031"], ROWS),
        "grades": random.choice(["A", "B", "C"], ROWS),
        "months": [f"2024-{1 + day % 12:02}" for day in days],
    }
    return pl.DataFrame({"x": values[kind]})


def model_of(kind):
    return pb.fit(draw(kind, 0).with_columns(y=x.rank().fill_null(0)), "y", n_estimators=3)


BROKEN = {
    "amounts": [
        x * 100,
        x / 100,
        pl.lit(0.0),
        pl.lit(-1),
        pl.lit(9999),
        x * np.nan,
        pl.lit(None),
        pl.lit(np.inf),
    ],
    "signed": [x * 1000, x / 1000, pl.lit(-1.0), pl.lit(-999.9, pl.Float32)],
    "ages": [
        x * 12,
        x / 12,
        pl.lit(99),
        pl.lit(-500),
        pl.lit(255),
        pl.when(ROW % 3 == 0).then(x * 365).otherwise(x),
    ],
    "percents": [x / 100, x * 100, pl.lit(2**31 - 1)],
    "mostly zero": [x * 100, x / 1000],
    "often null": [x.fill_null(-999), x.fill_null(-1), x.fill_null(2**31 - 1)],
    "celsius": [x + 273.15],
    "counter": [x * 1000, pl.lit(999_999), pl.lit(-1)],
    "years": [x / 1000, pl.lit(0), pl.lit(9999)],
    "dates": [pl.lit(day) for day in (date(1970, 1, 1), date(1900, 1, 1), date(9999, 12, 31), date.min)],
    "timestamps": [
        (x.to_physical() // 1000).cast(pl.Datetime("ms")),
        x.to_physical().cast(pl.Datetime("us")),
    ],
    "durations": [x * 1000, x / 60],
    "cities": [
        x.str.to_lowercase().cast(pl.Categorical),
        x.str.pad_end(20),
        x.str.replace_many([" ", "-", "ü"], ["_", " ", "u"]),
        pl.format('"{}"', x),
        x.str.slice(0, 2),
        x.rank("dense").cast(pl.String),
        pl.lit(""),
        pl.lit("<NA>"),
        pl.lit(r"\N"),
        pl.lit(None),
    ],
    "codes": [x.str.strip_chars_start("0"), x.cast(pl.Float64).cast(pl.String)],
}
ORDINARY = {
    "amounts": [
        x * 1.1,
        x * 3,
        x / 3,
        pl.when(ROW % 2 == 0).then(x),
        pl.when(ROW == 0).then(1e12).otherwise(x),
    ],
    "signed": [x + 3, x.abs()],
    "ages": [pl.lit(40), pl.lit(91), pl.when(ROW % 3 == 0).then(99).otherwise(x), x + 10, x.cast(pl.Float32)],
    "mostly zero": [pl.lit(0.0), pl.when(x > 0).then(x).otherwise(800)],
    "often null": [pl.lit(None), x.fill_null(350)],
    "celsius": [x - 25, x + 15, pl.lit(-3.5), x - 14],
    "counter": [x + 30, x + 3650, pl.lit(99), ROW // 10 + 30],
    "years": [pl.lit(2031), x + 10],
    "flags": [pl.lit(0), pl.lit(1)],
    "dates": [x + timedelta(3650), pl.lit(date(2005, 1, 1))],
    "timestamps": [pl.lit(datetime(2040, 1, 1))],
    "cities": [pl.lit("Lima"), pl.lit("Oslo"), x.replace("New York", "Lima"), x.replace("Oslo", "OSLO")],
    "codes": [pl.lit("099"), "1" + x],
    "grades": [pl.lit("A-"), pl.lit("N"), x.replace("A", "A+")],
    "months": [x.str.replace("2024", "2025")],
}


@pytest.mark.parametrize("kind", BROKEN)
def test_each_kind_of_fault_is_caught(kind):
    model, feed = model_of(kind), draw(kind, 1)[:1000]
    missed = [str(fault) for fault in BROKEN[kind] if not failures(model, feed.with_columns(x=fault))]
    assert (failures(model, feed), missed) == ([], [])


@pytest.mark.parametrize("kind", ORDINARY)
def test_ordinary_change_passes(kind):
    model, feed = model_of(kind), draw(kind, 1)
    assert [str(change) for change in ORDINARY[kind] if failures(model, feed.with_columns(x=change))] == []


@settings(max_examples=15, deadline=None, derandomize=True, database=None)
@given(
    st.lists(
        st.tuples(st.sampled_from([None, 0.0, -1.0, -999.0, 1e-6, 1.0, 9999.0, 1e9]), st.integers(1, 3000)),
        min_size=2,
        max_size=5,
    )
)
def test_no_segment_of_the_training_rows_is_broken(segments):
    values = [
        (at, value and value * (1 + row % 3 * at / 9))
        for at, (value, size) in enumerate(segments)
        for row in range(size)
    ]
    rows = pl.DataFrame(values, {"segment": pl.Int64, "x": pl.Float64}, orient="row")
    model = pb.fit(rows, "segment", n_estimators=2, min_samples_leaf=1)
    assert [failures(model, feed) for feed in rows.partition_by("segment")] == [[]] * len(segments)


def test_a_tiny_batch_is_too_small_to_judge():
    feed = TRIPS.with_columns(km * None)
    assert failures(trips_model(), feed[:29]) == []
    assert failures(trips_model(), feed[:30]) == [("broken_feed", "km")]


def test_a_fault_is_seen_however_the_rows_come_in_batches(tmp_path):
    feed = trips(120_000, seed=1).with_columns(km=pl.when(ROW >= 70_000).then(-999).otherwise(km))
    feed.write_parquet("feed.parquet", row_group_size=1000)
    for source in (feed, "feed.parquet"):
        with pytest.raises(pb.CheckError, match=r"'km' is -999 in 4[0-4]% of rows"):
            trips_model().score(source, "scores.parquet")


def test_only_a_feature_that_matters_stops_a_job():
    rows = TRIPS.with_columns(y=MINUTES, noise=pl.col("id").shuffle(0))
    model = pb.fit(rows, "y", features=["km", "depot", "noise"], n_estimators=10)
    assert failures(model, rows.with_columns(noise=None)) == []
    assert failures(model, rows.with_columns(noise=None), pb.Checks(max_missing=0.5)) == [
        ("max_missing", "noise")
    ]


def test_an_offset_in_other_units_stops_a_job():
    rows = TRIPS.with_columns(y=MINUTES, base=pl.col("id") % 50 + 1.0)
    model = pb.fit(rows, "y", features=["km", "depot"], offset="base", n_estimators=3)
    assert failures(model, rows.with_columns(pl.col("base") * 100)) == [("broken_feed", "base")]


def test_a_model_that_was_trained_further_still_accepts_its_earlier_data():
    first = TRIPS.with_columns(y=MINUTES, km=pl.when(depot == "North").then(km))
    later = TRIPS[:2000].with_columns(y=MINUTES, km=km / 1000)
    model = pb.fit(later, "y", init=pb.fit(first, "y", features=["km"], n_estimators=3), n_estimators=3)
    assert [failures(model, feed) for feed in (later, *first.partition_by("depot"))] == [[], [], []]
    assert failures(model, TRIPS.with_columns(km * 1000)) == [("broken_feed", "km")]


FEED = TRIPS[:1000].with_columns(
    km=pl.when(ROW < 100).then(None).when(ROW < 150).then(500).otherwise(km),
    depot=pl.when(ROW < 200).then(pl.lit("East")).otherwise(depot),
)


@pytest.mark.parametrize(
    ("limits", "expected"),
    [
        (
            {
                "min_rows": 1000,
                "max_missing": 0.1,
                "max_unseen": 0.2,
                "max_out_of_range": 0.06,
                "max_drift": 2,
            },
            [],
        ),
        ({"min_rows": 1001}, [("min_rows", None)]),
        ({"max_missing": 0.099, "max_unseen": 0.199}, [("max_missing", "km"), ("max_unseen", "depot")]),
        ({"max_out_of_range": {"km": 0.049}}, [("max_out_of_range", "km")]),
        ({"max_drift": {"prediction": 0.01}}, [("max_drift", "prediction")]),
        ({"max_drift": {None: 0.25, "km": 9, "prediction": 9}}, [("max_drift", "depot")]),
        ({"max_missing": 0, "ignore": "km"}, []),
    ],
)
def test_a_users_limits(limits, expected):
    assert failures(trips_model(), FEED, pb.Checks(**limits)) == expected


def test_an_empty_feed_fails_min_rows_alone():
    assert failures(trips_model(), TRIPS.clear(), pb.Checks(min_rows=1, max_drift=0)) == [("min_rows", None)]


def test_limits_add_to_the_default_checks_which_can_be_turned_off():
    model, feed = trips_model(), TRIPS.with_columns(km * 1000)
    assert failures(model, feed, pb.Checks(min_rows=10)) == [("broken_feed", "km")]
    for checks in (False, pb.Checks(broken_feed=False), pb.Checks(ignore=["km"])):
        assert failures(model, feed, checks) == []


def test_a_limit_on_drift_lets_dates_move_on_unless_they_are_named():
    model, later = model_of("dates"), draw("dates", 1).with_columns(x + timedelta(700))
    assert failures(model, later, pb.Checks(max_drift=0.25, ignore="prediction")) == []
    assert failures(model, later, pb.Checks(max_drift={"x": 0.25})) == [("max_drift", "x")]


def test_a_model_with_no_profile_scores_and_takes_the_limits_that_need_none():
    model = pb.Model(trips_model().booster, replace(trips_model().record, profile=None))
    assert failures(model, TRIPS.with_columns(km * 1000)) == []
    assert failures(model, FEED, pb.Checks(max_unseen=0.1)) == [("max_unseen", "depot")]
    with pytest.raises(pb.PlboostError, match="no profile"):
        failures(model, FEED, pb.Checks(max_drift=0.25))


@pytest.mark.parametrize(
    ("checks", "message"),
    [
        (lambda: pb.Checks(max_missing=20), "share from 0 to 1"),
        (lambda: pb.Checks(max_drift=float("nan")), "from 0 up"),
        (lambda: pb.Checks(max_unseen={"depot": "0.1"}), "max_unseen"),
        (lambda: pb.Checks(min_rows=-1), "min_rows"),
        (lambda: pb.Checks(ignore=3), "column names"),
        (lambda: pb.Checks(ignore="kms"), "Did you mean 'km'"),
        (lambda: pb.Checks(max_missing={"Depot": 0}), "Did you mean 'depot'"),
        (lambda: pb.Checks(max_out_of_range={"depot": 0}), "cannot measure"),
        (lambda: {"min_rows": 1}, "must be a pb.Checks"),
    ],
)
def test_a_check_that_makes_no_sense_is_refused(checks, message):
    with pytest.raises(pb.PlboostError, match=message):
        failures(trips_model(), FEED, checks())


def test_the_error_carries_its_report_between_processes():
    with pytest.raises(pb.CheckError) as caught:
        trips_model().score(FEED, "scores.parquet", checks=pb.Checks(max_missing=0))
    error = pickle.loads(pickle.dumps(caught.value))
    assert (str(error), error.report.rows) == (str(caught.value), 1000)
    assert "'km' is missing in 10.00% of rows" in str(error)
