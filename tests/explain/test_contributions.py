"""Contributions against Shapley's definition, with trees walked from `Model.trees` alone."""

import itertools
import math
import pickle
from dataclasses import replace
from functools import cache

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

import plboost as pb
from plboost.cli import main
from plboost.losses.links import LOGIT, SOFTMAX
from plboost.losses.outputs import Adjustment, Classes

TEXTBOOK = {
    "min_samples_leaf": 1,
    "l2_regularization": 0,
    "subsample": 1,
    "max_features": 1,
    "learning_rate": 0.5,
}


def goes_left(node, value):
    if node["left_categories"] is not None:
        known = value in node["left_categories"] + node["right_categories"]
        return value in node["left_categories"] if known else node["missing"] == "left"
    if value is None or value != value:
        return node["missing"] == "left"
    return node["threshold"] is None or value <= node["threshold"]


def brute_force(model, row, label=None):
    """Each feature's Shapley value in the game where unknown features follow the training weight."""
    trees, names = [tree.to_dicts() for tree in model.trees.partition_by("tree")], model.features

    def expected(tree, node, known):
        if node["feature"] is None:
            return node["value"] if label is None else node["value"][label]
        left, right = tree[node["left"]], tree[node["right"]]
        if node["feature"] in known:
            return expected(tree, left if goes_left(node, row[node["feature"]]) else right, known)
        return sum(child["weight"] * expected(tree, child, known) for child in (left, right)) / node["weight"]

    @cache
    def worth(known):
        return sum(expected(tree, tree[0], known) for tree in trees)

    def shapley(name):
        others = [other for other in names if other != name]
        return sum(
            (worth(frozenset((*known, name))) - worth(frozenset(known)))
            / len(names)
            / math.comb(len(others), size)
            for size in range(len(names))
            for known in itertools.combinations(others, size)
        )

    return [shapley(name) for name in names]


COLUMNS = [
    (pl.Float64, st.sampled_from([None, math.nan, -1.5, 0.0, 0.25, 1.0, 2.0, 7.0, math.inf])),
    (pl.Int64, st.none() | st.integers(0, 12)),
    (pl.String, st.sampled_from([None, *"abcdefghijk"])),
    (pl.Boolean, st.none() | st.booleans()),
]


@st.composite
def models_and_rows(draw):
    size = draw(st.integers(12, 40))

    def column(values, dtype):
        return pl.Series(draw(st.lists(values, min_size=size + 3, max_size=size + 3)), dtype=dtype)

    kinds = draw(st.lists(st.sampled_from(COLUMNS), min_size=1, max_size=5))
    rows = pl.DataFrame({f"x{index}": column(values, dtype) for index, (dtype, values) in enumerate(kinds)})
    random = np.random.default_rng(draw(st.integers(0, 1000)))
    rows = rows.with_columns(y=random.normal(size=size + 3), w=random.choice([0.01, 1.0, 5.0], size + 3))
    options = {"n_estimators": draw(st.integers(1, 3)), "max_depth": draw(st.integers(1, 8))}
    # The last three rows are new, and so may hold unseen categories.
    return pb.fit(rows.head(size), "y", weight="w", **TEXTBOOK | options), rows.tail(5)


@given(models_and_rows())
def test_contributions_are_shapley_values(case):
    model, rows = case
    explained = model.explain(rows)
    assert explained.columns == [*model.features, "baseline"]
    expected = [brute_force(model, row) for row in rows.iter_rows(named=True)]
    np.testing.assert_allclose(explained.drop("baseline").to_numpy(), expected, atol=1e-12)
    np.testing.assert_allclose(explained.sum_horizontal(), model.predict(rows), atol=1e-12)


def with_classes(model, count):
    """The same trees, with a random vector in each leaf."""
    random, (trees,) = np.random.default_rng(count), model.booster.ensembles
    values = random.normal(size=(len(trees.left), count)) * ~trees.is_split[:, None]
    booster = replace(
        model.booster,
        outputs=Classes(SOFTMAX, tuple(map(str, range(count)))),
        starts=tuple(random.normal(size=count)),
        ensembles=(replace(trees, nodes=trees.nodes._replace(value=values)),),
    )
    return pb.Model(booster, model.record)


@given(models_and_rows(), st.sampled_from([3, 5]))
def test_each_class_gets_its_shapley_values(case, count):
    model, rows = with_classes(case[0], count), case[1]
    explained = model.explain(rows)
    for label, raw in zip(model.classes, model.scorer.raw(rows), strict=True):
        values = np.stack([column.struct[label] for column in explained], axis=1)
        np.testing.assert_allclose(values.sum(axis=1), raw, atol=1e-12)
    expected = [brute_force(model, row, label) for row in rows.iter_rows(named=True)]
    np.testing.assert_allclose(values[:, :-1], expected, atol=1e-12)


def test_one_walk_for_all_classes_equals_a_walk_for_each():
    random = np.random.default_rng(0)
    rows = pl.from_numpy(random.random((700, 12))).with_columns(y=random.random(700))
    model = with_classes(pb.fit(rows, "y", n_estimators=3, max_depth=14, **TEXTBOOK), 9)
    assert model.trees["depth"].max() == 14
    every = model.explain(rows)
    for label in (0, "8"):
        one = pl.DataFrame(column.struct[str(label)].alias(column.name) for column in every)
        assert_frame_equal(model.explain(rows, label=label), one, abs_tol=1e-12, rel_tol=0)
    assert_frame_equal(model.explain(rows.slice(301, 5)), every.slice(301, 5), check_exact=True)
    assert_frame_equal(rows.select(model.explain_expr()).unnest("contributions"), every)


def test_the_deepest_tree_with_a_new_feature_at_every_level():
    """One row is set apart at each level, and a row is worth 1 if it reaches the bottom: a product game."""
    x = 1 - np.eye(17)[:, :16]
    rows = pl.from_numpy(x).with_columns(y=x.prod(axis=1), w=np.arange(1.0, 18))
    model = pb.fit(rows, "y", weight="w", n_estimators=1, max_depth=16, **TEXTBOOK | {"learning_rate": 1})
    splits = model.trees.drop_nulls("feature")
    assert splits["depth"].to_list() == list(range(16))
    passing = model.trees["weight"].gather(splits["right"]).to_numpy() / splits["weight"].to_numpy()
    explained = model.explain(rows.tail(1))
    for name, share, others in zip(
        splits["feature"], passing, (np.delete(passing, i) for i in range(16)), strict=True
    ):
        by_size = np.poly(-others)  # sums of products over the sets of unknown features of each size
        expected = (1 - share) * sum(total / 16 / math.comb(15, size) for size, total in enumerate(by_size))
        assert explained[name].item() == pytest.approx(expected, rel=1e-11)


@pytest.fixture(scope="module")
def rows():
    random = np.random.default_rng(0)
    size = 3001
    x, kind, exposure = (
        random.normal(size=size),
        random.choice(list("abcde"), size),
        random.uniform(0.2, 2, size),
    )
    counts = random.poisson(exposure * np.exp(0.5 * x + (kind == "b")))
    columns = {
        "x": x,
        "kind": kind,
        "noise": random.random(size),
        "flat": 1,
        "log_exposure": np.log(exposure),
    }
    return pl.DataFrame(columns | {"y": counts})


@pytest.fixture(scope="module")
def model(rows):
    first = pb.fit(rows, "y", loss="poisson", offset="log_exposure", n_estimators=10, max_depth=9)
    return pb.fit(rows.head(2000), "y", init=first, n_estimators=5, max_depth=3)


def test_a_continued_model_with_an_offset_sums_to_its_raw_prediction(model, rows):
    explained = model.explain(rows)
    np.testing.assert_allclose(explained.sum_horizontal(), model.predict(rows).log(), atol=1e-12)
    assert np.ptp((explained["baseline"] - rows["log_exposure"]).to_numpy()) < 1e-12
    assert (explained["flat"] == 0).all()


def test_a_row_is_explained_alike_in_any_company(model, rows, monkeypatch):
    whole = model.explain(rows)
    for start, length in [(0, 1), (255, 3), (700, 513), (0, 0)]:
        assert_frame_equal(
            model.explain(rows.slice(start, length)), whole.slice(start, length), check_exact=True
        )
    assert_frame_equal(model.explain(rows.lazy()), whole, check_exact=True)
    assert_frame_equal(model.explain(rows.lazy().head(0)), whole.head(0))
    monkeypatch.setattr("plboost.explain.contributions._VISITS_PER_TASK", 1)
    assert_frame_equal(model.explain(pl.concat([rows] * 3)), pl.concat([whole] * 3), check_exact=True)


def test_the_expression_streams_and_pickles(model, rows):
    expression = pickle.loads(pickle.dumps(model.explain_expr()))
    streamed = rows.lazy().select(expression).collect(engine="streaming")
    assert_frame_equal(streamed.unnest("contributions"), model.explain(rows), check_exact=True)


def test_a_batch_job_writes_contributions(model, rows, tmp_path):
    model.save(saved := tmp_path / "model.json")
    rows.write_parquet(data := tmp_path / "rows.parquet")
    out = tmp_path / "out.parquet"
    assert main(["score", str(saved), str(data), "-o", str(out), "--explain", "--keep", "y"]) == 0
    scored = pl.read_parquet(out)
    assert scored.columns == ["y", "prediction", "contributions"]
    assert_frame_equal(scored["contributions"].struct.unnest(), model.explain(rows), check_exact=True)


def test_each_quantile_sums_to_its_prediction_where_quantiles_cross(rows):
    rows = rows.select("x", "noise", y=pl.col("x") + pl.col("log_exposure")).head(400)
    options = TEXTBOOK | {"n_estimators": 10, "max_depth": 4}
    model = pb.fit(rows, "y", loss=pb.Quantile([0.45, 0.5]), **options)
    lower, upper = (
        pb.fit(rows, "y", loss=pb.Quantile(level), **options).predict(rows) for level in (0.45, 0.5)
    )
    assert (lower > upper).any()
    every = model.explain(rows)
    for level in (0.45, 0.5):
        one = model.explain(rows, quantile=level)
        np.testing.assert_allclose(one.sum_horizontal(), model.predict(rows).struct[f"q{level}"], atol=1e-12)
        assert_frame_equal(
            every.select(every[name].struct[f"q{level}"].alias(name) for name in one.columns), one
        )
    assert_frame_equal(rows.select(model.explain_expr()).unnest("contributions"), every)
    with pytest.raises(pb.PlboostError, match=r"no `quantile` 0\.9.*0\.45, 0\.5"):
        model.explain(rows, quantile=0.9)


def test_calibrated_quantiles_still_add_up(rows):
    fitted = pb.fit(rows, "y", features=["x", "noise"], loss=pb.Quantile([0.6, 0.7, 0.9]), n_estimators=5)
    adjustments = Adjustment(0, 1, -0.5, -0.25), Adjustment(0, 2, 0.3, 0.0), Adjustment(1, 2, 1.5, 2.0)
    outputs = replace(fitted.booster.outputs, adjustments=adjustments)
    model = pb.Model(replace(fitted.booster, outputs=outputs), fitted.record)
    for level in outputs.levels:
        explained, predicted = model.explain(rows, quantile=level), model.predict(rows).struct[f"q{level}"]
        np.testing.assert_allclose(explained.sum_horizontal(), predicted, atol=1e-12)
    low, high = (fitted.explain(rows, quantile=level)["x"] for level in (0.7, 0.9))
    np.testing.assert_allclose(
        explained["x"], 1.5 * high - 0.5 * low, atol=1e-12
    )  # the shift is no feature's


def test_two_classes_share_their_log_odds(rows):
    flags = pb.fit(rows.with_columns(y=pl.col("y") > 0), "y", loss="log_loss", n_estimators=5)
    model = pb.Model(replace(flags.booster, outputs=Classes(LOGIT, ("no", "yes"))), flags.record)
    assert_frame_equal(model.explain(rows), flags.explain(rows))
    for label in model.classes:
        odds = model.explain(rows, label=label).sum_horizontal().exp()
        np.testing.assert_allclose(odds / (1 + odds), model.predict(rows).struct[label])


@pytest.mark.parametrize("options", [{"n_estimators": 0}, {"n_estimators": 3, "max_depth": 0}])
def test_a_constant_is_all_baseline(options):
    rows = pl.DataFrame({"baseline": [1, 2, 3], "*": [3, 2, 1], "y": [1.0, 2.0, 6.0]})
    explained = pb.fit(rows, "y", **TEXTBOOK | options).explain(rows)
    assert explained.row(0, named=True) == pytest.approx({"baseline": 0, "*": 0, "baseline_": 3})


def test_refusals(model, rows):
    with pytest.raises(pb.PlboostError, match="no feature column 'kind'"):
        model.explain(rows.drop("kind"))
    with pytest.raises(pb.PlboostError, match="'x' has dtype String"):
        model.explain(rows.cast({"x": pl.String}))
    with pytest.raises(pb.PlboostError, match="has one output"):
        model.explain_expr(quantile=0.5)
