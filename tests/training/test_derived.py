"""Fitting with derived features. Each must act as the same column would, if the user had made it."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from textbook import fit_textbook

import plboost as pb

ZONE, OPTIONS = "America/New_York", {"n_estimators": 8, "learning_rate": 0.5}
AT, A, B = pl.col("at"), pl.col("a"), pl.col("b")
CALENDAR = {
    "time_of_day": AT.dt.time().cast(pl.Int64) // 10**9,
    "weekday": AT.dt.weekday(),
    "day": AT.dt.day(),
    "month": AT.dt.month(),
    "day_of_year": AT.dt.ordinal_day(),
}


def orders(seed, rows=600, days=(0, 800)):
    rng = np.random.default_rng(seed)
    hours = pl.Series(rng.integers(24 * days[0], 24 * days[1], rows) + 440_000)
    table = pl.DataFrame(
        {
            "at": (hours * 3_600_000).cast(pl.Datetime("ms", "UTC")).dt.convert_time_zone(ZONE),
            "a": rng.uniform(1, 5, rows),
            "b": rng.integers(1, 6, rows),
            "c": rng.choice(list("pqrs"), rows),
            "d": rng.choice(list("wxyz"), rows),
        }
    )
    signal = 3 * (AT.dt.weekday() > 5) + 3 * AT.dt.hour().is_between(9, 17) + A / B
    return table.with_columns(
        y=signal + ((pl.col("c") < "r") ^ (pl.col("d") < "y")) + rng.normal(0, 0.1, rows)
    )


TABLE, UNSEEN = orders(0), orders(1)


def split_on(model):
    return set(model.trees["feature"].drop_nulls())


@pytest.mark.parametrize(
    ("recipe", "name", "by_hand"),
    [
        *(([part, "at"], f"{part}(at)", values) for part, values in CALENDAR.items()),
        (["sum", "a", "b"], "a + b", A + B),
        (["difference", "a", "b"], "a - b", A - B),
        (["product", "a", "b"], "a * b", A * B),
        (["ratio", "a", "b"], "a / b", A / B),
    ],
)
def test_a_recipe_is_the_column_made_by_hand(recipe, name, by_hand):
    table = TABLE.with_columns(y=pl.col("y") + 9 * (by_hand > by_hand.median()))
    model, plain = fit_textbook(table, derived=[recipe]), fit_textbook(table.with_columns(made=by_hand))
    assert name in split_on(model) and model.features == table.columns[:-1]
    assert_allclose(model.predict(UNSEEN), plain.predict(UNSEEN.with_columns(made=by_hand)))


@pytest.mark.parametrize("other", [pl.col("d"), B, B > 2], ids=["text", "integer", "boolean"])
def test_a_pair_learns_what_neither_column_shows_alone(other):
    def crossed(rows):
        rows = rows.select("c", other.alias("other"))
        return rows.with_columns(y=(pl.col("c").rank("dense") + pl.col("other").rank("dense")) % 2 * 1.0)

    options = OPTIONS | {"max_depth": 1, "learning_rate": 1}
    paired = pb.fit(crossed(TABLE), "y", derived=[["pair", "c", "other"]], **options)
    assert paired.evaluate(crossed(UNSEEN))["r2"].item() > 0.9
    assert pb.fit(crossed(TABLE), "y", derived=False, **options).evaluate(crossed(UNSEEN))["r2"].item() < 0.2


def test_a_pair_of_many_rare_values_does_not_leak_the_target():
    rng = np.random.default_rng(0)
    rows = pl.DataFrame({name: rng.integers(0, 30, 4000).astype(str) for name in "cd"})
    rows = rows.with_columns(y=rng.normal(size=4000))
    model = pb.fit(rows, "y", derived=[["pair", "c", "d"]], n_estimators=10, max_depth=1)
    # Statistics that knew a row's own target would explain a fifth of this noise.
    assert model.history["loss"][-1] > 0.95 * rows["y"].var() / 2


def test_calendar_parts_are_made_by_default_and_carry_into_later_times():
    model, later = pb.fit(TABLE, "y", **OPTIONS), orders(2, days=(800, 900))
    assert {"weekday(at)", "time_of_day(at)"} <= split_on(model)
    assert model.evaluate(later)["r2"].item() > 0.9
    assert pb.fit(TABLE, "y", derived=False, **OPTIONS).evaluate(later)["r2"].item() < 0.3
    assert fit_textbook(TABLE).options["derived"] == []


@pytest.mark.parametrize(
    ("rows", "parts"),
    [
        (orders(0, days=(0, 20)), ["time_of_day", "weekday"]),
        (TABLE.with_columns(AT.dt.date()), ["weekday", "day", "month", "day_of_year"]),
    ],
)
def test_only_parts_that_vary_and_have_come_round_are_made(rows, parts):
    assert pb.fit(rows, "y", n_estimators=0).options["derived"] == [[part, "at"] for part in parts]


def test_the_same_instant_in_another_zone_is_the_same():
    def in_tokyo(rows):
        return rows.with_columns(AT.dt.convert_time_zone("Asia/Tokyo").dt.cast_time_unit("ns"))

    def used(convert):
        model = pb.fit(TABLE, "y", validation=convert(UNSEEN), **OPTIONS)
        return model.history, pb.fit(convert(TABLE), "y", init=model, **OPTIONS).predict(convert(UNSEEN))

    assert all(one.equals(other) for one, other in zip(used(in_tokyo), used(pl.DataFrame.clone), strict=True))


def nested(rows):
    return rows.select("y", order=pl.struct("c", when=pl.struct("at")), pair=pl.concat_arr(A, B.cast(float)))


def test_fields_and_elements_are_the_flat_columns():
    gaps = pl.when(pl.int_range(pl.len()) % 9 > 0)
    flat = TABLE.select("y", gaps.then(pl.col("c", "at")), A, B.cast(float))
    model = pb.fit(nested(TABLE).with_columns(gaps.then("order")), "y", **OPTIONS)
    assert model.features == ["order", "pair"]
    assert {"weekday(order.when.at)", "pair[0]"} <= split_on(model)
    assert_allclose(model.predict(nested(UNSEEN)), pb.fit(flat, "y", **OPTIONS).predict(UNSEEN))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (pl.struct(c=pl.lit("p")).alias("order"), "'order' .* lacks the part 'order.when.at'"),
        (pl.concat_arr(pl.col("y")).alias("pair"), "'pair' .* shape"),
        (pl.concat_arr("pair", "pair"), "'pair' .* shape"),
    ],
)
def test_another_shape_is_refused(change, message):
    rows, other = nested(TABLE), nested(UNSEEN).with_columns(change)
    model = pb.fit(rows, "y", n_estimators=1)
    for use in (
        lambda: model.predict(other),
        lambda: pb.fit(rows, "y", validation=other, n_estimators=1),
        lambda: pb.fit(other, "y", init=model, n_estimators=1),
    ):
        with pytest.raises(pb.PlboostError, match=message):
            use()


def test_explanations_are_in_the_users_columns():
    derived = [["weekday", "at"], ["time_of_day", "at"], ["ratio", "a", "b"], ["pair", "c", "d"]]
    model = pb.fit(TABLE, "y", derived=derived, **OPTIONS)
    assert {"weekday(at)", "a / b", "c & d"} <= split_on(model)
    why, gain = model.explain(UNSEEN), model.importance()
    assert why.columns == [*model.features, "baseline"]
    assert_allclose(why.sum_horizontal(), model.predict(UNSEEN))
    assert gain["feature"][0] == "at" and sorted(gain["feature"]) == sorted(model.features)
    assert gain["gain"].sum() == pytest.approx(model.trees["gain"].sum())
    moved = [model.predict(UNSEEN.with_columns(b=value)).mean() for value in (1, 5)]
    assert_allclose(model.partial_dependence(UNSEEN, "b", grid={"b": [1, 5]})["prediction"], moved)
    assert pb.fit(TABLE, "y", **model.options).trees.equals(model.trees)


def test_a_monotone_time_gets_no_calendar_parts():
    model = pb.fit(TABLE, "y", monotone={"at": 1}, **OPTIONS)
    assert model.predict(UNSEEN.sort("at").with_columns(pl.exclude("at").first())).diff().min() >= 0


@pytest.mark.parametrize("groups", [[], [["a", "c"], ["b", "d", "at"]], [["a", "b"], ["c", "d"]]])
def test_a_derived_feature_joins_only_columns_that_may_interact(groups):
    derived = [["weekday", "at"], ["ratio", "a", "b"], ["pair", "c", "d"]]
    model = pb.fit(TABLE, "y", derived=derived, interactions=groups, n_estimators=20)
    assert ({"a / b", "c & d"} <= split_on(model)) == (["a", "b"] in groups)

    def moved(*names):
        return model.predict(UNSEEN.with_columns(pl.col(*names).reverse()))

    for one, other in [("a", "b"), ("c", "d"), ("at", "a"), ("at", "b")]:
        joint = (moved(one, other) - moved(one) - moved(other) + model.predict(UNSEEN)).abs().max()
        assert (joint > 1e-9) == any({one, other} <= set(group) for group in groups)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"derived": ["weekday", "at"]}, "must be False, or lists"),
        ({"derived": [["hour", "at"]]}, "no recipe 'hour'"),
        ({"derived": [["weekday", "a"]]}, "of type date or datetime"),
        ({"derived": [["ratio", "a", "y"]]}, "'y', which is not a feature"),
        ({"derived": [["ratio", "a", "b"]], "monotone": {"b": -1}}, "cannot hold for 'b' beside .* 'a / b'"),
        ({"data": TABLE.with_columns(a=pl.concat_list(A))}, r"'a' has dtype List.*\.list\.to_array"),
        ({"data": TABLE.with_columns(s=pl.struct(pl.concat_list(A)))}, "'s.a' has dtype List"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(pb.PlboostError, match=message):
        pb.fit(**{"data": TABLE, "target": "y"} | options)
