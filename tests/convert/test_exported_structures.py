"""Exports of random trees, which reach every derived feature, output and trend whatever a fit would choose."""

import math
from dataclasses import replace
from datetime import UTC, date, datetime, timedelta
from functools import cache

import numpy as np
import polars as pl
import pytest
from engines import ENGINES, SQL, assert_agrees, in_duckdb, in_onnx, native

import plboost as pb
from plboost.convert import sql
from plboost.convert.native import native_expr
from plboost.convert.onnx_model import to_onnx
from plboost.data.bins import CategoryBins, OrderedBins
from plboost.data.derived import ARITHMETIC, CALENDAR, Derived, derived_expressions, inputs_of
from plboost.data.schema import Feature
from plboost.data.trend import Trend
from plboost.losses.links import IDENTITY, LOG, LOGIT, SOFTMAX
from plboost.losses.outputs import Adjustment, Classes, Outputs, Quantiles
from plboost.trees.booster import Booster
from plboost.trees.ensemble import NO_FEATURE, Ensemble, Nodes

HEIGHT = 120
MICROSECOND = timedelta(microseconds=1)
# Either side of Berlin's changes of clock, of 1970, of a leap day and of the last change that Polars knows.
EDGES = [(2024, 3, 31, 1), (2024, 10, 27, 1), (1970, 1, 1), (2000, 2, 29, 23), (1900, 3, 1), (2100, 7, 1, 22)]
INSTANTS = [datetime(*edge, tzinfo=UTC) - step * MICROSECOND for edge in EDGES for step in (0, 1)]
INSTANTS += [datetime(1890, 1, 1, tzinfo=UTC) + timedelta(days=1777.37 * step) for step in range(30)]


def column(name, values, dtype=None):
    order = np.random.default_rng(list(name.encode())).permutation(HEIGHT) % len(values)
    return pl.Series(name, values, dtype).gather(order)


ROWS = pl.DataFrame(
    [
        column("a", [-2.5, -1.0, 0.0, 0.5, 3.0, math.inf, math.nan, None]),
        column("b", [-3, 0, 1, 2, 7, None]),
        column("flag", [True, False, None]),
        column("kind", ["x", "it's", "", "é", None]),
        column("code", ["7", "-1", "0", "12000000", "3", None]),
        column("store", [*(f"store number {number}" for number in range(90)), "o'\\", None]),
        column("day", [*(each.date() for each in INSTANTS), date(1, 1, 1), date(9999, 12, 31), None]),
        column("naive", [*(each.replace(tzinfo=None) for each in INSTANTS), None]),
        column("berlin", [*INSTANTS, None]).dt.convert_time_zone("Europe/Berlin"),
        column(
            "home", [{"a b": 1.5, "zip": "7"}, {"a b": None, "zip": "z"}, {"a b": -1.0, "zip": None}, None]
        ),
        column("embedding", [[0.5, 1.0], [-1.0, None], [2.0, 3.0], None], pl.Array(pl.Float32, 2)),
        column("years", [0.0, 0.25, 1.0, 30.0]),
        column("_pb0", [-0.5, 0.0, 0.25]),  # as SQL would name its first shared value
    ]
)
FEATURES = tuple(
    Feature(name, "nested") if dtype.is_nested() else Feature.of(name, dtype)
    for name, dtype in list(ROWS.schema.items())[:-2]
)
BY_NAME = {feature.name: feature for feature in FEATURES}
DERIVED = (
    *(
        Derived(Feature(f"{source}: {recipe}", "integer"), recipe, (source,))
        for source in ("day", "naive", "berlin")
        for recipe in CALENDAR
    ),
    Derived(Feature("home.a b", "float"), "part", ("home",), ("a b",)),
    Derived(Feature("home.zip", "category"), "part", ("home",), ("zip",)),
    Derived(Feature("embedding[1]", "float"), "part", ("embedding",), (1,)),
    *(Derived(Feature(recipe, "float"), recipe, ("a", "b")) for recipe in ARITHMETIC),
    Derived(Feature("of parts", "float"), "ratio", ("home.a b", "embedding[1]")),
    Derived(Feature("masked", "float"), "masked", ("a",), band=(-1.0, 0.0)),
    Derived(Feature("filled", "category"), "filled", ("code",)),
    Derived(Feature("kind and code", "category"), "pair", ("kind", "code")),
    Derived(Feature("store and zip", "category"), "pair", ("store", "home.zip")),
    Derived(Feature("b and kind", "category"), "pair", ("b", "kind")),
    Derived(Feature("a and weekday", "category"), "pair", ("a", "day: weekday")),
    Derived(Feature("flag and b", "category"), "pair", ("flag", "b")),
)
INPUTS = inputs_of(FEATURES, DERIVED)
VALUES = ROWS.with_columns(**derived_expressions(FEATURES, DERIVED))


def bins_of(feature):
    """Edges lie exactly on values, and one category is unknown."""
    if not (feature.is_numeric or feature.type == "category"):
        return OrderedBins(())
    values = VALUES[feature.name].drop_nulls().unique().sort()
    if feature.type == "category":
        names = tuple(values)[:-1]
        return CategoryBins(names, tuple(position % 40 + 1 for position in range(len(names))))
    return OrderedBins(tuple(value for value in values if math.isfinite(value)))


BINS = tuple(map(bins_of, INPUTS))
SPLITTABLE = [index for index, bins in enumerate(BINS) if bins.count > 1]


def ensemble(trees, *, width=None, output=0, bins=BINS, cuts=None, seed=0):
    """`trees` hold an input, or NO_FEATURE, for each node."""
    random, feature = np.random.default_rng([seed, output]), np.concatenate(trees)
    is_leaf, counts = feature == NO_FEATURE, np.array([each.count for each in bins])[feature]
    value = random.normal(size=(len(feature), width or 1)) * is_leaf[:, None] / 4
    sets = sum(isinstance(bins[index], CategoryBins) for index in feature[~is_leaf])
    nodes = Nodes(
        feature,
        (random.integers(1, counts + 1) if cuts is None else cuts) * ~is_leaf,
        (random.random(len(feature)) < 0.5) & ~is_leaf,
        np.zeros(len(feature)),
        value if width else value[:, 0],
        is_leaf.astype(float),
        random.integers(256, size=(sets, 32), dtype=np.uint8),
    )
    return Ensemble(output, bins, np.array(list(map(len, trees))), nodes)


def forest(count=6, **more):
    inputs = np.random.default_rng(count).choice(SPLITTABLE, (count, 3))
    return ensemble([[NO_FEATURE], *([*splits, *[NO_FEATURE] * 4] for splits in inputs)], **more)


@cache
def record():
    return pb.fit(ROWS, "years", features=["b"], n_estimators=0).record


def model(outputs, *ensembles, offset=None, **more):
    starts = tuple(np.linspace(0.1, 0.2, len(outputs)).tolist())
    return pb.Model(Booster(FEATURES, offset, outputs, starts, ensembles, derived=DERIVED, **more), record())


def stumps(names, copies=2):
    chosen = [index for index in SPLITTABLE if INPUTS[index].name in names]
    return model(Outputs(IDENTITY), ensemble([[index, NO_FEATURE, NO_FEATURE] for index in chosen * copies]))


def every_edge(names):
    """A stump for each, so that any wrong value shows."""
    splits = [(i, cut) for i in SPLITTABLE if INPUTS[i].name in names for cut in range(1, BINS[i].count + 1)]
    trees = [[index, NO_FEATURE, NO_FEATURE] for index, _ in splits]
    return model(Outputs(IDENTITY), ensemble(trees, cuts=np.repeat([cut for _, cut in splits], 3)))


THREE = Classes(SOFTMAX, ("cat", "it's a dog", "{}"))
CALIBRATED = Quantiles(
    IDENTITY,
    (0.1, 0.5, 0.9),
    (Adjustment(0, 1, -0.5, -0.1), Adjustment(1, 1, 0.0, 0.0), Adjustment(1, 2, 1.25, 0.2)),
)
OVER_TIME = Trend(BY_NAME["berlin"], (-1e12, 0.0, 1.7e12), (-0.5, 0.25, 1.0), multiplies=False)
OVER_NUMBERS = Trend(BY_NAME["a"], (-2.0, 1.0), (0.5, -0.5), multiplies=True)
CASES = {
    "calendar parts": (lambda: every_edge([each.feature.name for each in DERIVED[:15]]), ["prediction"]),
    "parts and arithmetic": (
        lambda: every_edge([each.feature.name for each in DERIVED[15:]]),
        ["prediction"],
    ),
    "exposure": (
        lambda: model(Outputs(LOG), forest(), offset="_pb0", exposure="years", trend=OVER_TIME),
        ["prediction", "raw"],
    ),
    "a flag": (lambda: model(Outputs(LOGIT), forest()), ["class"]),
    "two classes": (lambda: model(Classes(LOGIT, ("no", "yes")), forest()), ["prediction", "class"]),
    "vector leaves": (
        lambda: model(THREE, forest(width=3), forest(4, width=3, seed=1)),
        ["prediction", "raw", "class"],
    ),
    "a tree for each class": (lambda: model(THREE, forest(), forest(5, output=2)), ["prediction"]),
    "equal classes": (
        lambda: pb.Model(replace(model(THREE).booster, starts=(-900.0, 0.0, 0.0)), record()),
        ["class", "prediction"],
    ),
    "calibrated quantiles": (
        lambda: model(CALIBRATED, *(forest(3 + k, output=k) for k in range(3)), trend=OVER_NUMBERS),
        ["prediction"],
    ),
    "a trend over days": (
        lambda: model(Outputs(IDENTITY), trend=replace(OVER_TIME, time=BY_NAME["day"])),
        ["prediction"],
    ),
}


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("case", CASES)
def test_agrees_with_the_scorer(engine, case):
    make, outputs = CASES[case]
    for output in outputs:
        assert_agrees(engine, make(), ROWS, output)


@pytest.mark.parametrize("engine", [native, *SQL])
@pytest.mark.parametrize("dtype", [pl.Int64, pl.Float64, pl.Float32, pl.Decimal(12, 2)], ids=str)
def test_numbers_match_categories_by_their_text(engine, dtype):
    coded, rows = stumps(["code", "filled", "kind and code"]), ROWS.cast({"code": dtype})
    assert coded.predict(rows).equals(coded.predict(ROWS))
    assert_agrees(engine, coded, rows)


@pytest.mark.parametrize("engine", [native, in_duckdb])
def test_a_number_in_a_pair_may_change_its_type(engine):
    paired = every_edge(["b and kind", "flag and b"])
    rows = ROWS.cast({"b": pl.Float32, "flag": pl.Int8})
    assert paired.predict(rows).equals(paired.predict(ROWS))
    assert_agrees(engine, paired, rows)
    between = rows.with_columns(pl.col("b") + 0.25)
    assert paired.predict(between).equals(paired.predict(rows.with_columns(b=None)))


@pytest.mark.parametrize("engine", [native, in_onnx, in_duckdb])
def test_infinite_timestamps_have_no_calendar(engine):
    calendar = stumps([f"berlin: {recipe}" for recipe in CALENDAR], 4)
    ends = pl.Series("berlin", [2**63 - 1, 1 - 2**63, 2**62] * 40).cast(ROWS.schema["berlin"])
    rows = ROWS.with_columns(ends)
    assert calendar.predict(rows).equals(calendar.predict(ROWS.with_columns(berlin=None)))
    assert_agrees(engine, calendar, rows)


@pytest.mark.parametrize(("width", "message"), [(1, "lacks the part"), (3, "wider than in training")])
def test_an_array_of_another_width_is_refused(width, message):
    with pytest.raises(pb.PlboostError, match=message):
        stumps(["a"]).predict(ROWS.with_columns(embedding=pl.concat_arr(["a"] * width)))


@pytest.mark.parametrize("engine", ENGINES)
def test_text_that_only_looks_like_a_code_is_unseen(engine):
    assert_agrees(engine, stumps(["code"]), ROWS.with_columns(pl.col("code") + ".0"))


@pytest.mark.parametrize("engine", ENGINES)
def test_the_same_instant_in_another_zone(engine):
    elsewhere = ROWS.with_columns(pl.col("berlin").dt.convert_time_zone("Pacific/Auckland"))
    assert_agrees(engine, stumps(["berlin: time_of_day", "berlin: day"], 4), elsewhere)


@pytest.mark.parametrize("engine", [native, in_onnx, in_duckdb])
def test_a_thousand_classes(engine):
    many = Classes(SOFTMAX, tuple(map(str, range(1000))))
    assert_agrees(engine, model(many, forest(2, width=1000)), ROWS.head(10))


@pytest.mark.parametrize("engine", [native, in_onnx, in_duckdb])
def test_no_rows(engine):
    assert engine(CASES["vector leaves"][0](), ROWS.clear()) == []


@pytest.mark.parametrize(
    "dtype", [pl.Categorical, pl.Enum(ROWS["code"].drop_nulls().unique().sort())], ids=["Categorical", "Enum"]
)
def test_the_native_expression_takes_any_text_and_any_context(dtype):
    booster = model(THREE, forest(30, width=3), trend=OVER_TIME)
    rows, expression = ROWS.cast({"code": dtype}), native_expr(booster.booster, "class")
    assert_agrees(native, booster, rows)
    restored = pl.Expr.deserialize(expression.meta.serialize())
    assert rows.select(restored.over("kind")).to_series().equals(booster.scorer.predict(rows, "class"))


@pytest.mark.parametrize("dialect", sql.DIALECTS)
def test_sql_grows_with_the_model_and_no_faster(dialect):
    names = tuple(f"customer {number}@example.org" for number in range(20_000))
    wide = CategoryBins(names, tuple(number % 255 + 1 for number in range(len(names))))
    bins = tuple(wide if each.name == "store" else old for each, old in zip(INPUTS, BINS, strict=True))
    trees = ensemble([[INPUTS.index(BY_NAME["store"]), NO_FEATURE, NO_FEATURE]] * 500, bins=bins, width=3)
    booster = model(THREE, trees).booster
    text = sql.to_sql(booster, dialect)
    assert text.count("customer 19999") == 1
    assert text.count("substr(") == 500
    assert 0.7 < len(text) / sql.expected_bytes(booster) < 1.3


def test_sql_past_the_limit_is_refused_before_it_is_written(monkeypatch):
    monkeypatch.delattr(sql, "formula")
    many = Classes(SOFTMAX, tuple(map(str, range(1000))))
    with pytest.raises(pb.PlboostError, match="about 53 MB of SQL, and the limit is 50 MB"):
        sql.to_sql(model(many, forest(600, width=1000)).booster, "duckdb")


@pytest.mark.parametrize(
    "export", [native_expr, to_onnx, lambda booster, output: sql.to_sql(booster, "spark", output)]
)
def test_an_output_that_the_model_lacks_is_refused(export):
    with pytest.raises(pb.PlboostError, match="predicts numbers"):
        export(model(Outputs(IDENTITY)).booster, "class")
