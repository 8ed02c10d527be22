"""The training profile, and the drift figures against plain arithmetic on the rows."""

import json
from collections import Counter
from copy import deepcopy
from datetime import date, time, timedelta
from decimal import Decimal
from math import log

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal
from polars.testing.parametric import series
from trips import MINUTES, TRIPS, trips, trips_model

import plboost as pb
from plboost.data.ordered import store
from plboost.data.profile import require_profile, summarise_ordered
from plboost.data.schema import Feature

km, depot, ROW = pl.col("km"), pl.col("depot"), pl.int_range(pl.len())
LATER = trips(6000, seed=1).with_columns(
    km=pl.when(ROW % 10 == 0).then(None).when(ROW % 10 == 1).then(np.nan).otherwise(km * 4 - 3),
    depot=pl.when(ROW % 4 == 0).then(pl.lit("East")).when(ROW % 20 > 1).then(depot),
)


def psi(then, now):
    shares = [{cell: count / len(cells) for cell, count in Counter(cells).items()} for cells in (then, now)]
    pairs = ([max(each.get(cell, 0), 1e-4) for each in shares] for cell in {*then, *now})
    return sum((after - before) * log(after / before) for before, after in pairs)


def cells(values, training):
    edges = [np.nextafter(training.min(), -np.inf), *np.quantile(training, np.arange(1, 11) / 10)]
    return np.where(np.isnan(values.to_numpy()), -1, np.searchsorted(edges, values)).tolist()


def by_feature(table):
    return table.rows_by_key("feature", named=True, unique=True)


def test_the_figures_are_those_of_the_rows():
    model = trips_model()
    found = by_feature(model.drift(LATER))
    assert list(found) == ["km", "depot", "prediction"]
    assert [found["km"][name] for name in ("rows", "missing", "missing_share", "unseen")] == [
        6000,
        1200,
        0.2,
        0,
    ]
    outside = ~LATER["km"].drop_nans().is_between(TRIPS["km"].min(), TRIPS["km"].max())
    assert found["km"]["out_of_range_share"] == pytest.approx(outside.sum() / 6000, abs=0.002)
    assert found["km"]["psi"] == pytest.approx(
        psi(*(cells(rows["km"], TRIPS["km"]) for rows in (TRIPS, LATER))), 0.02
    )
    assert [found["depot"][name] for name in ("missing", "unseen", "unseen_share")] == [300, 1500, 0.25]
    assert found["depot"]["psi"] == pytest.approx(psi(TRIPS["depot"].to_list(), LATER["depot"].to_list()))
    then, now = model.predict(TRIPS), model.predict(LATER)
    assert found["prediction"]["psi"] == pytest.approx(psi(cells(then, then), cells(now, then)), rel=0.1)


def test_groups_and_a_job_give_the_same_figures(tmp_path):
    model = trips_model()
    grouped = model.drift(LATER, by=["depot", (pl.col("id") >= 5000).alias("late")])
    assert grouped.select("depot", "late").unique(maintain_order=True).rows() == [
        (name, late) for name in ("East", "North", "South", None) for late in (False, True)
    ]
    for (name, late), table in grouped.group_by("depot", "late"):
        rows = LATER.filter(depot.eq_missing(name), (pl.col("id") >= 5000) == late)
        assert_frame_equal(table.drop("depot", "late"), model.drift(rows))
    report = model.score(LATER, tmp_path / "scores.parquet")
    assert_frame_equal(
        pl.concat([report.features, report.predictions]), model.drift(LATER).drop("role", "rows")
    )


def test_groups_span_batches():
    rows = pl.concat([LATER] * 50).with_columns(part=ROW // 140_000)
    found = trips_model().drift(rows, by="part").filter(feature="km")
    assert found.select("part", "rows", "missing").rows() == [
        (0, 140_000, 28_000),
        (1, 140_000, 28_000),
        (2, 20_000, 4000),
    ]


def test_no_rows():
    assert (
        trips_model().drift(TRIPS.clear()).select("rows", "missing_share", "psi").rows()
        == [(0, None, None)] * 3
    )
    assert trips_model().drift(TRIPS.clear(), by="day").columns[:2] == ["day", "feature"]


@pytest.mark.parametrize(
    ("by", "message"),
    [("dya", "Did you mean 'day'"), ([1], "takes column names"), (km.alias("psi"), "Rename")],
)
def test_a_bad_grouping_is_refused(by, message):
    with pytest.raises(pb.PlboostError, match=message):
        trips_model().drift(TRIPS[:5], by=by)


def test_training_rows_of_every_type_show_no_drift():
    n = ROW.shuffle(0)
    rows = TRIPS[:5000].with_columns(
        y=MINUTES,
        single=km.cast(pl.Float32),
        wide=n + 2**62,
        unsigned=pl.when(n > 9).then(n.cast(pl.UInt64) + 2**63),
        flag=n % 7 == 0,
        money=(n * Decimal("0.01")).cast(pl.Decimal(9, 2)),
        at=pl.col("day").cast(pl.Datetime("ms", "Asia/Kolkata")),
        clock=pl.time(n % 24),
        wait=pl.duration(seconds=n),
        kind=depot.cast(pl.Categorical),
        constant=pl.lit(3.5),
        nothing=pl.lit(None),
        **{"^a$": n % 3},
    )
    model = pb.fit(rows, "y", n_estimators=3)
    for table in (
        model.drift(rows),
        model.drift(rows, by=pl.lit(1)),
        model.drift(rows.cast({"single": pl.Float64})),
    ):
        assert table["feature"].to_list() == [*model.features, "prediction"]
        assert (table["psi"].null_count(), table["psi"].max(), table["out_of_range"].sum()) == (0, 0, 0)
    later = rows.with_columns(
        day=date(2025, 3, 12), clock=time(23, 59), wait=timedelta(-1), wide=2**62 + 6000
    )
    assert model.drift(later).filter(out_of_range=5000)["feature"].to_list() == [
        "day",
        "wide",
        "clock",
        "wait",
    ]


ORDERED = [
    pl.Float64,
    pl.Float32,
    pl.Int64,
    pl.UInt64,
    pl.Int8,
    pl.Int32,
    pl.Boolean,
    pl.Date,
    pl.Datetime,
    pl.Duration,
]


@settings(max_examples=150, deadline=None, derandomize=True, database=None)
@given(st.sampled_from(ORDERED).flatmap(lambda dtype: series(dtype=dtype, min_size=1, max_size=30)))
def test_any_column_has_a_summary_that_loads(values):
    summary = json.loads(json.dumps(summarise_ordered(store(values)), allow_nan=False))
    profile = {"rows": len(values), "sampled": len(values), "columns": {"x": summary}, "predictions": {}}
    require_profile(profile, [Feature.of("x", values.dtype)])
    if "edges" in summary:
        beyond = (values.drop_nans().cast(pl.Float64).abs() > 1e300).sum() if values.dtype.is_float() else 0
        assert summary["counts"][1] + summary["counts"][-1] <= beyond


def test_a_profile_holds_no_value_of_a_row_and_no_rare_name():
    rows = TRIPS[:3000].with_columns(
        y=MINUTES + 99 * (ROW < 4),
        depot=pl.when(ROW < 4).then(pl.lit("Hermitage")).otherwise(depot),
        pay=(km * 7919).cast(pl.Int64) + 1_000_003,
        same=pl.lit("unused"),
    )
    text = json.dumps(pb.fit(rows.drop("id", "day"), "y", n_estimators=5).record.profile)
    numbers = set()
    json.loads(
        text, parse_float=lambda word: numbers.add(float(word)), parse_int=lambda word: numbers.add(int(word))
    )
    assert numbers.isdisjoint([*rows["km"], *rows["pay"].filter(rows["pay"] % 10 > 0)])
    assert ["North" in text, "Hermitage" in text, "unused" in text] == [True, False, False]
    assert len(text) < 2000


def test_each_quantile_has_its_figures_and_a_shorter_model_has_none():
    rows = TRIPS[:2000].select("km", "depot", y=MINUTES)
    model = pb.fit(rows, "y", loss=pb.Quantile([0.1, 0.9]), n_estimators=5)
    assert model.drift(rows).select("feature", "psi").rows()[2:] == [
        ("prediction.q0.1", 0),
        ("prediction.q0.9", 0),
    ]
    for changed in (model.truncate(2), model.calibrate(rows)):
        assert changed.drift(rows)["psi"].to_list() == [0, 0, None, None]
    assert "North" not in json.dumps(model.truncate(0).record.profile)


def test_a_saved_model_keeps_its_profile(tmp_path):
    trips_model().save(tmp_path / "model.json")
    assert_frame_equal(pb.load(tmp_path / "model.json").drift(LATER), trips_model().drift(LATER))


def test_every_wrong_value_in_a_profile_is_refused():
    def places(value, path=()):
        items = (
            value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
        )
        for key, inner in items:
            yield (*path, key)
            yield from places(inner, (*path, key))

    sound, inputs = trips_model().record.profile, trips_model().booster.inputs
    paths = list(places(sound))
    assert len(paths) > 80
    for *path, last in paths:
        for wrong in (None, "\ud800", [[]], -(10**400)):
            holder = profile = deepcopy(sound)
            for key in path:
                holder = holder[key]
            holder[last] = wrong
            with pytest.raises(ValueError, match="in the profile"):
                require_profile(profile, inputs)
