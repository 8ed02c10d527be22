import numpy as np
import polars as pl
import pytest
import textbook
from hypothesis import given
from hypothesis import strategies as st
from sklearn.ensemble import GradientBoostingRegressor
from textbook import ALL_LOSSES, FRIEDMAN_LOSSES, fit_textbook, mixed_table, seeds

import plboost as pb


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("models")


@given(seeds, st.sampled_from(FRIEDMAN_LOSSES), st.booleans(), st.sampled_from([0.0, 2.5]))
def test_every_split_is_the_best_and_every_leaf_follows_its_rule(folder, seed, loss, weighted, l2):
    """Gains are compared, not thresholds, so that ties cannot fail it."""
    table = mixed_table(seed, 60)
    # With L2, the best set of categories need not be a cut of their order.
    features = ["a", "b"] if l2 else ["a", "b", "c"]
    given_weights = np.random.default_rng(seed).integers(1, 5, 60) if weighted else np.ones(60)
    model = fit_textbook(
        table.with_columns(w=given_weights), loss=loss, features=features, weight="w", l2_regularization=l2
    )
    document, splits = textbook.saved(model, folder), list(textbook.all_splits(table, features))
    scale = given_weights.mean()
    residual = table["y"].to_numpy() - document["starts"][0]

    def check(node, rows, depth, gradient, leaf_rule):
        def gain(right):
            return textbook.gain(gradient, given_weights / scale, rows, right, l2)

        best = max([0, *(gain(right) for right in splits if 0 < (rows & right).sum() < rows.sum())])
        if "value" in node:
            weight = given_weights[rows].sum() / scale
            assert node["value"] == pytest.approx(0.5 * leaf_rule(rows) * weight / (weight + l2), abs=1e-12)
            assert depth == 3 or best < 1e-9
            return rows * node["value"]
        right = np.array([textbook.goes_right(node, value) for value in table[node["name"]]])
        assert gain(right) == pytest.approx(best, abs=1e-9)
        sides = ((node["left"], rows & ~right), (node["right"], rows & right))
        return sum(check(child, mask, depth + 1, gradient, leaf_rule) for child, mask in sides)

    for tree in textbook.read_trees(document):
        rules = textbook.round_rules(loss, residual, given_weights.astype(float))
        residual = residual - check(tree, np.ones(60, bool), 0, *rules)


@pytest.mark.parametrize(
    "shape",
    [{"max_depth": 4}, {"max_depth": 16, "max_leaf_nodes": 11}, {"max_depth": 5, "min_samples_leaf": 30}],
)
@pytest.mark.parametrize("weighted", [False, True])
def test_squared_error_equals_scikit_learn(shape, weighted):
    rng = np.random.default_rng(1)
    x = rng.integers(0, 255, (3000, 5))
    y = np.sin(x[:, 0] / 30) * x[:, 1] + rng.normal(size=3000) * 20
    w = rng.random(3000) + 0.1 if weighted else np.ones(3000)
    peer = GradientBoostingRegressor(n_estimators=25, learning_rate=0.3, **shape).fit(x, y, w)
    table = pl.DataFrame(x).with_columns(y=y, w=w)
    model = fit_textbook(table, weight="w", n_estimators=25, learning_rate=0.3, **shape)
    np.testing.assert_allclose(model.predict(table), peer.predict(x), atol=1e-6, rtol=0)


@pytest.mark.parametrize("leaves", [None, 700])
def test_deep_wide_trees_equal_scikit_learn(leaves):
    """Their levels do not fit in one step's histograms."""
    rng = np.random.default_rng(2)
    x = rng.integers(0, 200, (6000, 150))
    y = x[:, :12].sum(axis=1) + rng.normal(size=6000)
    shape = {
        "n_estimators": 1,
        "learning_rate": 1.0,
        "max_depth": 12,
        "max_leaf_nodes": leaves,
        "min_samples_leaf": 4,
    }
    table = pl.DataFrame(x).with_columns(y=y)
    expected = GradientBoostingRegressor(**shape).fit(x, y).predict(x)
    np.testing.assert_allclose(fit_textbook(table, **shape).predict(table), expected, atol=1e-6, rtol=0)


@given(seeds, st.floats(0.05, 1.95))
def test_a_round_lowers_squared_error_by_the_stated_amount(seed, rate):
    table = mixed_table(seed)
    model = fit_textbook(table, learning_rate=rate)
    stages = [model.predict(table, n_trees=k).to_numpy() for k in range(4)]
    losses = [np.mean((table["y"].to_numpy() - stage) ** 2) / 2 for stage in stages]
    changes = [(rate**2 / 2 - rate) * np.mean((step / rate) ** 2) for step in np.diff(stages, axis=0)]
    assert np.diff(losses) == pytest.approx(changes)
    assert model.history["loss"].to_list() == pytest.approx(losses[1:])


@given(seeds, st.sampled_from([pb.AbsoluteError(), pb.Quantile(0.1), pb.Quantile(0.9)]), st.floats(0.05, 1))
def test_no_round_raises_absolute_or_quantile_loss(seed, loss, rate):
    losses = fit_textbook(mixed_table(seed), loss=loss, learning_rate=rate, n_estimators=8).history["loss"]
    assert losses.diff().max() <= 1e-12


@given(seeds, st.sampled_from(FRIEDMAN_LOSSES[:5]), st.sampled_from([2.0**-500, 2.0**-30, 2.0**40, 2.0**400]))
def test_scaling_the_target_scales_the_predictions(seed, loss, factor):
    table = mixed_table(seed).with_columns(o=pl.col("b") * 0.1)
    scaled = table.with_columns(pl.col("y", "o") * factor)
    plain, large = (
        pb.fit(data, "y", loss=loss, offset="o", n_estimators=5).predict(data) for data in (table, scaled)
    )
    assert (large / factor).to_list() == plain.to_list()


@pytest.mark.parametrize("factor", [1e-9, 1e12])
def test_fixed_delta_scales_with_the_target(factor):
    table = mixed_table(0, 300)
    plain = fit_textbook(table, loss=pb.Huber(delta=2.0), init=1.0).predict(table)
    scaled = fit_textbook(
        table.with_columns(pl.col("y") * factor), loss=pb.Huber(delta=2 * factor), init=factor
    )
    np.testing.assert_allclose(scaled.predict(table) / factor, plain, rtol=1e-9)


@given(seeds, st.sampled_from(ALL_LOSSES), st.sampled_from([1, 0.1, 1e6]))
def test_whole_weights_are_repeated_rows(seed, loss, unit):
    copies = np.random.default_rng(seed).integers(0, 4, 200)
    table = mixed_table(seed, 200, loss)
    # One stump on one feature, where gains hardly ever tie.
    options = {"loss": loss, "features": ["b"], "max_depth": 1, "n_estimators": 1}
    weighted = fit_textbook(table.with_columns(w=copies * unit), weight="w", **options)
    repeated = fit_textbook(table[np.arange(200).repeat(copies)], **options)
    np.testing.assert_allclose(weighted.predict(table), repeated.predict(table), atol=1e-9)


def test_weights_shape_the_bins_as_repeated_rows_do():
    rng = np.random.default_rng(0)
    table, copies = (
        pl.DataFrame({"x": rng.normal(size=900), "y": rng.normal(size=900)}),
        rng.integers(1, 9, 900),
    )
    weighted = fit_textbook(table.with_columns(w=copies / 10), weight="w", max_bins=16)
    repeated = fit_textbook(table[np.arange(900).repeat(copies)], max_bins=16)
    np.testing.assert_allclose(weighted.predict(table), repeated.predict(table), atol=1e-9)


def test_a_zero_weight_row_is_absent():
    table = mixed_table(3, 400).with_columns(w=pl.Series(np.random.default_rng(0).integers(0, 3, 400)))
    spoilt = table.with_columns(y=pl.when(pl.col("w") > 0).then("y"))
    models = [pb.fit(data, "y", weight="w", loss="huber") for data in (spoilt, table.filter(pl.col("w") > 0))]
    assert models[0].fingerprint == models[1].fingerprint


@given(seeds, st.sampled_from(ALL_LOSSES), st.booleans(), st.sampled_from([0.6, 1.0]))
def test_polars_histograms_give_the_identical_model(seed, loss, weighted, share):
    table = mixed_table(seed, loss=loss).with_columns(
        w=pl.col("b") * weighted + 0.5, d=pl.col("a") ** 2, e=pl.col("b") % 2
    )
    options = {
        "loss": loss,
        "weight": "w",
        "n_estimators": 3,
        "subsample": share,
        "max_features": share,
        "seed": seed,
    }
    numba, polars = (pb.fit(table, "y", histograms=way, **options) for way in ("numba", "polars"))
    assert numba.fingerprint == polars.fingerprint


@pytest.mark.parametrize("loss", [pb.Huber(), pb.Huber(alpha=0.5), pb.Quantile(0.9)], ids=repr)
@pytest.mark.parametrize("weight", [None, "w"])
def test_polars_alone_gives_the_identical_quantiles_of_many_rows(loss, weight):
    table = mixed_table(0, 70_000).with_columns(w=np.random.default_rng(0).integers(1, 4, 70_000))
    options = {"loss": loss, "weight": weight, "features": ["a", "b", "c"], "n_estimators": 4}
    numba, polars = (pb.fit(table, "y", histograms=way, **options) for way in ("numba", "polars"))
    assert numba.fingerprint == polars.fingerprint


@pytest.mark.parametrize("loss", [pb.Huber(alpha=0.8), pb.Quantile(0.9), pb.AbsoluteError()], ids=repr)
@pytest.mark.parametrize("weights", ["equal", "skewed", "tied"])
def test_quantiles_of_many_rows_are_exact(loss, weights):
    """These are taken from a few candidate rows, which ties and a few huge weights make hard to choose."""
    rng, rows = np.random.default_rng(4), 240_000
    x, y = rng.integers(0, 4, rows), rng.standard_t(2, rows)
    w = np.ones(rows) if weights == "equal" else np.ceil(rng.pareto(0.7, rows))
    y = (y.round() if weights == "tied" else y) + 20 * x
    table = pl.DataFrame({"x": x, "y": y, "w": w})
    model = fit_textbook(table, loss=loss, weight="w", n_estimators=1, learning_rate=1.0, init=30.5)
    prediction = model.predict(table).to_numpy()

    def quantile(values, level, weights):
        order = np.argsort(values)
        reached = np.cumsum(weights[order]) * 10
        ends = [
            np.searchsorted(reached, round(level * 10) * weights.sum(), side) for side in ("left", "right")
        ]
        return values[order[ends]].mean()

    delta = quantile(abs(y - 30.5), 0.8, w) if isinstance(loss, pb.Huber) else 0
    assert model.history["delta"][0] == (pytest.approx(delta, abs=1e-12) if delta else None)
    assert len(np.unique(prediction)) > 1
    for value in np.unique(prediction):
        leaf = prediction == value
        centre = quantile(y[leaf], loss.level, w[leaf])
        assert value == pytest.approx(
            centre + np.average(np.clip(y[leaf] - centre, -delta, delta), weights=w[leaf])
        )


@pytest.mark.parametrize("weighted", [False, True])
def test_one_huge_target_among_millions_leaves_a_small_signal_visible(weighted):
    row = pl.int_range(2_200_000)
    table = pl.select(odd=row % 2, huge=row == 7, y=row % 2 + (row == 7) * 1e12, w=1 + row % 3 * weighted)
    model = fit_textbook(table, weight="w", n_estimators=1, learning_rate=1.0, max_depth=2)
    assert model.predict(table.head(8)).to_list() == pytest.approx([0, 1, 0, 1, 0, 1, 0, 1e12 + 1], abs=1e-3)


def test_ties_go_to_the_lowest_feature_and_thresholds_lie_midway(tmp_path):
    table = pl.DataFrame({"first": [1.0, 2, 4, 9], "second": [1.0, 2, 4, 9], "y": [0, 0, 5, 5]})
    (tree,) = textbook.read_trees(textbook.saved(fit_textbook(table, n_estimators=1), tmp_path))
    assert (tree["name"], tree["threshold"]) == ("first", 3.0)


def test_history_holds_each_rounds_delta_and_loss():
    table = mixed_table(5, 200)
    model = fit_textbook(table, loss="huber")
    y = table["y"].to_numpy()
    for number, loss, delta, _ in model.history.iter_rows():
        before, after = (abs(y - model.predict(table, n_trees=k).to_numpy()) for k in (number - 1, number))
        assert delta == pytest.approx(textbook.quantile(before, 0.9))
        assert loss == pytest.approx(
            np.where(after <= delta, after**2 / 2, delta * (after - delta / 2)).mean()
        )
