"""Explanations of derived features, exposure and trends, against a model that was given them as plain columns."""

from dataclasses import replace
from datetime import datetime, timedelta

import numpy as np
import polars as pl
import pytest
from drawing import drawn

import plboost as pb
from plboost.data.derived import PAIR_SEPARATOR, Derived
from plboost.data.schema import Feature
from plboost.data.trend import Trend
from plboost.explain.moves import movables

START, DAY = datetime(2024, 1, 1), 86_400_000
OWN = ["at", "price", "area", "shop", "kind", "home", "vector"]
RECIPES = {
    "weekday(at)": (pl.col("at").dt.weekday(), "weekday", ("at",), ()),
    "clock(at)": (pl.col("at").dt.hour().cast(pl.Int32) * 3600, "time_of_day", ("at",), ()),
    "price / area": (pl.col("price") / pl.col("area"), "ratio", ("price", "area"), ()),
    "shop & kind": (pl.col("shop") + PAIR_SEPARATOR + pl.col("kind"), "pair", ("shop", "kind"), ()),
    "home.rooms": (pl.col("home").struct["rooms"], "part", ("home",), ("rooms",)),
    "vector[1]": (pl.col("vector").arr.get(1), "part", ("vector",), (1,)),
}


def by_hand(rows):
    made = {name: recipe[0] for name, recipe in RECIPES.items()}
    return rows.with_columns(**made).with_columns(home=None, vector=None)


@pytest.fixture(scope="module")
def rows():
    random, size = np.random.default_rng(0), 600
    rows = pl.DataFrame(
        {
            "at": [START + timedelta(hours=int(hours)) for hours in random.integers(0, 2400, size)],
            "price": random.uniform(1, 5, size),
            "area": random.uniform(1, 5, size),
            "shop": random.choice(list("abc"), size),
            "kind": random.choice(list("xy"), size),
            "home": pl.DataFrame({"floor": 1, "rooms": random.integers(1, 5, size)}).to_struct(),
            "vector": random.random((size, 2)),
            "years": random.uniform(0.5, 2, size),
        }
    )
    weekday, clock, ratio, pair, rooms, element = (recipe[0] for recipe in RECIPES.values())
    matched = pair.is_in([f"a{PAIR_SEPARATOR}x", f"b{PAIR_SEPARATOR}y"])
    return rows.with_columns(
        y=2.0 * (weekday > 5) + (clock > 30_000) + ratio + matched + rooms / 2 + 2 * element
    )


@pytest.fixture(scope="module")
def plain(rows):
    options = {"n_estimators": 12, "max_depth": 4, "learning_rate": 0.4, "max_features": 1}
    counted = by_hand(rows).with_columns(pl.col("at").to_physical())
    return pb.fit(counted, "y", features=[*OWN, *RECIPES], loss="gamma", **options)


@pytest.fixture(scope="module")
def model(plain):
    inputs, (trees,) = plain.booster.inputs, plain.booster.ensembles
    features = Feature("at", "datetime"), *inputs[1:5], Feature("home", "nested"), Feature("vector", "nested")
    derived = tuple(Derived(each, *RECIPES[each.name][1:]) for each in inputs[len(OWN) :])
    nanoseconds = replace(trees.bins[0], edges=tuple(int(edge) * 1000 for edge in trees.bins[0].edges))
    trees = replace(trees, bins=(nanoseconds, *trees.bins[1:]))
    return pb.Model(
        replace(plain.booster, features=features, derived=derived, ensembles=(trees,)), plain.record
    )


def changed(model, **changes):
    return pb.Model(replace(model.booster, **changes), model.record)


def trending(model, multiplies=False):
    first = (START - datetime(1970, 1, 1)).days * DAY
    return changed(
        model, trend=Trend(Feature("at", "datetime"), (first, first + 90 * DAY), (-0.2, 0.3), multiplies)
    )


def folded(values):
    """From a value for each plain column."""
    own = {name: values[name] for name in OWN}
    for name, (_, _, sources, _) in RECIPES.items():
        own |= {source: own[source] + values[name] / len(sources) for source in sources}
    return own


def test_contributions_fold_into_their_sources(model, plain, rows):
    expected = plain.explain(by_hand(rows).with_columns(pl.col("at").to_physical()))
    assert all(expected[name].abs().max() > 0.01 for name in RECIPES)
    explained = model.explain(rows)
    assert explained.columns == [*OWN, "baseline"]
    for name, values in folded(expected).items():
        np.testing.assert_allclose(explained[name], values, atol=1e-12)


@pytest.mark.parametrize("multiplies", [False, True])
def test_the_time_takes_the_trend_and_the_baseline_the_exposure(model, rows, multiplies):
    full = changed(trending(model, multiplies), exposure="years")
    explained, without = full.explain(rows), model.explain(rows)
    np.testing.assert_allclose(explained.sum_horizontal(), full.predict(rows).log(), atol=1e-12)
    np.testing.assert_allclose(explained["baseline"], without["baseline"] + rows["years"].log())
    assert explained.drop("at", "baseline").equals(without.drop("at", "baseline"))
    unexposed = full.explain(rows.head(1).with_columns(years=0)).row(0)
    assert np.isfinite(unexposed[:-1]).all()
    assert unexposed[-1] == -np.inf


def test_gain_folds_into_its_sources(model, plain):
    gains, expected = (dict(each.importance().select("feature", "gain").rows()) for each in (model, plain))
    assert gains == pytest.approx(folded(expected))


def test_shuffling_a_column_moves_what_is_derived_from_it(model, rows):
    model, order = (
        changed(trending(model), exposure="years"),
        np.random.default_rng([0, 1]).permutation(len(rows)),
    )

    def loss(frame):
        return pl.select(
            pb.Gamma().value(pl.lit(frame["y"]), pl.lit(model.predict(frame).log())).mean()
        ).item()

    for name, rise in model.importance(rows, repeats=1).select("feature", "permutation").rows():
        assert rise == pytest.approx(
            loss(rows.with_columns(rows[name].gather(order))) - loss(rows), abs=1e-12
        )


def test_a_trend_alone_makes_the_time_important(model, rows):
    table = trending(model.truncate(0)).importance(rows)
    assert table.filter(pl.col("permutation") != 0)["feature"].to_list() == ["at"]


SETTERS = {
    "home.rooms": lambda value: pl.col("home").struct.with_fields(rooms=value),
    "vector[1]": lambda value: pl.concat_arr(0.0, value).alias("vector"),
}


@pytest.mark.parametrize(
    "names", [["at"], ["price", "shop"], ["home"], ["home.rooms", "vector[1]"]], ids="+".join
)
def test_partial_dependence_moves_the_source(model, rows, names):
    model = changed(trending(model, multiplies=True), exposure="years")
    table = model.partial_dependence(rows, names, grid=3)
    assert table["prediction"].n_unique() >= 3
    for *values, mean in table.rows():
        changes = [
            SETTERS[name](value) if name in SETTERS else pl.lit(value).alias(name)
            for name, value in zip(names, values, strict=True)
        ]
        assert mean == pytest.approx(model.predict(rows.with_columns(changes)).mean(), rel=1e-12)


@pytest.mark.parametrize("zone", [None, "Europe/Paris"])
@pytest.mark.parametrize(
    ("recipe", "value", "expected"),
    [
        ("time_of_day", 9000, ["2024-01-31 02:30", "2024-03-31 02:30"]),
        ("weekday", 1, ["2024-01-29 00:15", "2024-03-25 23:00"]),
        ("day", 5, ["2024-01-05 00:15", "2024-03-05 23:00"]),
        ("month", 2, ["2024-02-29 00:15", "2024-02-29 23:00"]),
        ("day_of_year", 366, ["2024-12-31 00:15", "2024-12-31 23:00"]),
    ],
)
def test_a_calendar_part_moves_on_the_clock_that_it_was_trained_on(zone, recipe, value, expected):
    def times(texts):
        return pl.Series("at", texts).str.to_datetime().dt.replace_time_zone(zone)

    if zone and recipe == "time_of_day":  # the clocks skip that hour
        expected = [expected[0], "2024-03-31 03:30"]
    rows = times(["2024-01-31 00:15", "2024-03-31 23:00", None]).to_frame().with_columns(y=1.0)
    booster = pb.fit(rows, "y", derived=[[recipe, "at"]], n_estimators=0).booster
    elsewhere = rows.select(pl.col("at").dt.convert_time_zone("Asia/Tokyo"))
    moved = movables(booster)[f"{recipe}(at)"].put(pl.lit(value), pl.col("at"), elsewhere.dtypes[0])
    assert (
        elsewhere.select(moved).to_series().dt.epoch().to_list()
        == times([*expected, None]).dt.epoch().to_list()
    )


def test_the_effect_of_a_weekday(model, rows):
    table = model.partial_dependence(rows, "weekday(at)")
    monday = pl.col("at") - pl.duration(days=pl.col("at").dt.weekday() - 1)
    expected = [model.predict(rows.with_columns(at=monday + timedelta(days=day))).mean() for day in range(7)]
    assert table["weekday(at)"].to_list() == [1, 2, 3, 4, 5, 6, 7]
    np.testing.assert_allclose(table["prediction"], expected)
    assert {"Saturday", "12:00"} <= {
        text
        for name in ("weekday(at)", "clock(at)")
        for text in drawn(model.plot.partial_dependence(rows, name))
    }


def test_a_derived_feature_cannot_move_alone(model, rows):
    with pytest.raises(pb.PlboostError, match="computed from 'price' and 'area'"):
        model.partial_dependence(rows, "price / area")


def test_trees_name_the_part(model):
    splits = model.trees.drop_nulls("feature")
    columns = dict(splits.select("feature", "columns").rows())
    assert {name: tuple(columns[name]) for name in RECIPES} == {
        name: each[2] for name, each in RECIPES.items()
    }
    conditions = " | ".join(splits["condition"])
    assert "weekday(at) <= Friday" in conditions
    assert "clock(at) <= 08:30" in conditions
    assert "a & x" in conditions


def test_the_summary_is_in_plain_words(model):
    text = repr(trending(model))
    assert "weekday and time of day of at; 1 part of home and vector; price over area; shop with kind" in text
    assert "rises by 64.9% as at goes from 2024-01-01 to 2024-03-31, and is flat after that" in text
