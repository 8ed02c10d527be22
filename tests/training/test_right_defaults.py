"""Inputs on which default settings could give a badly wrong model without a word."""

import pickle

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from textbook import ALL_LOSSES, TEXTBOOK, fit_textbook, mixed_table, seeds

import plboost as pb


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def noisy_line(rng, rows):
    x = rng.normal(size=(rows, 3))
    return pl.DataFrame(x).with_columns(y=x[:, 0] + 2 * rng.normal(size=rows))


def skewed(rng, rows):
    x = rng.normal(size=(rows, 5))
    signal = x[:, 0] + np.sin(2 * x[:, 1]) + x[:, 2] * x[:, 3] / 4
    return pl.DataFrame(x).with_columns(y=np.exp(signal + 0.1 * rng.normal(size=rows)))


def rmse(model, rows):
    return ((model.predict(rows) - rows["y"]) ** 2).mean() ** 0.5


def values(model, rows):
    prediction = model.predict(rows)
    return (prediction.struct.unnest() if prediction.dtype == pl.Struct else prediction).to_numpy()


def test_a_relativity_is_found_in_any_unit_of_exposure(rng):
    x, years = rng.random(30_000), rng.uniform(0.2, 1, 30_000)
    claims = rng.poisson(years * np.where(x > 0.8, 0.3, 0.06))
    for unit in (1, 300_000):
        rows = pl.DataFrame({"x": x, "rate": claims / (years * unit), "exposure": years * unit})
        model = pb.fit(rows, "rate", weight="exposure", loss="poisson")
        low, high = model.predict(pl.DataFrame({"x": [0.4, 0.9]}))
        assert high / low == pytest.approx(5, rel=0.2)


class Curved(pb.Loss):
    """Squared error, with a Hessian of its own."""

    def value(self, y, f):
        return (y - f) ** 2 * 1e-4

    def negative_gradient(self, y, f):
        return (y - f) * 2e-4

    def hessian(self, y, f):
        return pl.lit(2e-4)


@settings(max_examples=25)
@given(
    seeds, st.sampled_from([*ALL_LOSSES, Curved()]), st.integers(-20, 20), st.integers(-20, 20), st.booleans()
)
def test_no_choice_depends_on_units(seed, loss, of_target, of_weight, stops_early):
    """Powers of two, so that no tie between splits is broken another way."""
    rng = np.random.default_rng(seed)
    table = mixed_table(seed, 150, loss).with_columns(w=rng.uniform(0.5, 2, 150), o=rng.normal(0, 0.1, 150))
    scale = 1.0 if loss.link == "logit" or getattr(loss, "delta", None) else 2.0**of_target
    offset = pl.col("o") * scale if loss.link == "identity" else pl.col("o") + of_weight / 2
    other = table.with_columns(y=pl.col("y") * scale, w=pl.col("w") * 2.0**of_weight, o=offset)
    options = {"loss": loss, "weight": "w", "offset": "o"}
    options |= {"learning_rate": 0.5, "early_stopping_rounds": 3} if stops_early else {"n_estimators": 8}
    model, rescaled = pb.fit(table, "y", **options), pb.fit(other, "y", **options)
    assert rescaled.n_trees == model.n_trees
    assert_allclose(rescaled.predict(other) / scale, model.predict(table), rtol=1e-6, atol=1e-9)


def test_a_given_lambda_keeps_its_meaning():
    rows = pl.DataFrame({"x": [0] * 4 + [1] * 4, "y": [1.0] * 4 + [3.0] * 4})
    model = fit_textbook(
        rows, loss="poisson", n_estimators=1, learning_rate=1, l2_regularization=2, balance=False
    )
    assert model.predict(rows).unique().sort().to_list() == pytest.approx(2 * np.exp([-0.4, 0.4]))


@pytest.mark.parametrize("trees", [None, 100])
def test_a_rare_strong_signal_is_learned(rng, trees):
    x, flag = rng.normal(size=(200_000, 4)), rng.random(200_000) < 0.0005
    event = rng.random(200_000) < np.where(flag, 0.5, 0.0003 * np.exp(x[:, 0]))
    rows = pl.DataFrame(x).with_columns(flag=flag, y=event)
    assert pb.fit(rows, "y", loss="log_loss", n_estimators=trees).predict(rows.filter("flag")).mean() > 0.3


@pytest.mark.parametrize("loss", ["poisson", "gamma", "tweedie"])
def test_exposure_multiplies_the_prediction(rng, loss):
    rows = mixed_table(0, 300, pb.Gamma()).with_columns(years=rng.uniform(0.1, 2, 300))
    model = pb.fit(rows, "y", loss=loss, exposure="years", n_estimators=10)
    logged = rows.with_columns(pl.col("years").log())
    assert model.features == ["a", "b", "c"]
    assert_allclose(
        model.predict(rows), pb.fit(logged, "y", loss=loss, offset="years", n_estimators=10).predict(logged)
    )
    assert_allclose(model.predict(rows.with_columns(years=1)) * rows["years"], model.predict(rows))


def test_rows_without_exposure_are_absent_unless_they_have_a_claim(rng):
    rows = mixed_table(0, 100, pb.Poisson()).with_columns(years=1.0)
    idle = rows[:5].with_columns(years=0.0)
    options = {"loss": "poisson", "exposure": "years", "n_estimators": 3}
    model = pb.fit(pl.concat([idle.with_columns(y=0.0), rows]), "y", **options)
    assert model.fingerprint == pb.fit(rows, "y", **options).fingerprint
    assert model.predict(idle).to_list() == [0] * 5
    with pytest.raises(pb.PlboostError, match="'years' is negative, or 0 with a target"):
        pb.fit(pl.concat([idle, rows]), "y", **options)
    with pytest.raises(pb.PlboostError, match="`exposure` needs a loss with a log link"):
        pb.fit(rows, "y", exposure="years")


@pytest.mark.parametrize("loss", ["gamma", "tweedie"])
def test_predictions_add_up_to_the_total(rng, loss):
    x = rng.normal(size=(20_000, 6))
    cost = np.exp(7 + 0.4 * x[:, 0] + 1.3 * rng.normal(size=20_000))
    claims = 1 if loss == "gamma" else rng.poisson(0.06 * np.exp(0.5 * x[:, 1]))
    rows = pl.DataFrame(x).with_columns(y=cost * claims)
    assert pb.fit(rows, "y", loss=loss).predict(rows).sum() == pytest.approx(rows["y"].sum(), rel=1e-9)


@pytest.mark.parametrize("trees", [0, 30])
def test_balance_is_weighted_and_only_scales_the_plain_fit(rng, trees):
    rows = mixed_table(1, 400, pb.Gamma()).with_columns(
        w=rng.exponential(size=400), e=rng.uniform(0.1, 3, 400)
    )
    options = {"loss": "gamma", "weight": "w", "exposure": "e", "n_estimators": trees}
    for more in ({}, {"validation": rows.sample(100, seed=0).with_columns(pl.col("y").shuffle(0))}):
        balanced, plain = (
            pb.fit(rows, "y", balance=on, **options, **more).predict(rows) for on in (None, False)
        )
        assert balanced.dot(rows["w"]) == pytest.approx(rows["y"].dot(rows["w"]), rel=1e-9)
        assert (balanced / plain).std() < 1e-12 < abs((balanced / plain).mean() - 1)


def test_a_default_interval_covers_what_it_says(rng):
    train, test, loss = skewed(rng, 5000), skewed(rng, 20_000), pb.Quantile([0.05, 0.95])
    model = pb.fit(train, "y", loss=loss)
    low, high = (test["y"].to_numpy()[:, None] <= values(model, test)).mean(axis=0)
    assert high - low == pytest.approx(0.9, abs=0.025)
    as_fitted = pb.fit(train, "y", **model.options | {"calibration": False})
    assert model.evaluate(test)["loss"].sum() <= as_fitted.evaluate(test)["loss"].sum()


@pytest.mark.parametrize("jitter", [0, 0.002])
def test_doubled_rows_are_not_memorised(rng, jitter):
    train, test = noisy_line(rng, 2000), noisy_line(rng, 20_000)
    copies = train + pl.DataFrame(rng.normal(0, jitter, train.shape))
    assert rmse(pb.fit(pl.concat([train, copies]), "y"), test) < 1.02 * rmse(pb.fit(train, "y"), test)


@pytest.mark.parametrize("group", [None, "customer"])
def test_customers_with_several_rows_are_not_memorised(rng, group):
    def customers(count, visits):
        x = rng.normal(size=(count, 8))
        rows = pl.DataFrame(x).with_columns(
            y=rng.random(count) < 1 / (1 + np.exp(1.5 - x[:, 0] - x[:, 1] / 2))
        )
        each = pl.DataFrame({"visit": range(visits)})
        return rows.with_row_index("customer").join(each, how="cross", maintain_order="left_right")

    train, test = customers(3000, 6), customers(20_000, 1)
    model = pb.fit(train if group else train.drop("customer"), "y", loss="log_loss", group=group)
    assert "customer" not in model.features
    assert model.evaluate(test)["loss"].item() < 0.50  # a constant has 0.53


def test_a_doubled_table_of_one_column_is_not_memorised(rng):
    train, test = (noisy_line(rng, rows).select("column_0", "y") for rows in (600, 20_000))
    assert rmse(pb.fit(pl.concat([train, train]), "y"), test) < 1.02 * rmse(pb.fit(train, "y"), test)


def test_columns_that_describe_one_category_make_no_copies(rng):
    city, about = rng.integers(0, 200, 4000), rng.normal(size=(200, 5))
    rows = pl.DataFrame(about[city, :4]).with_columns(y=about[city, 4] + rng.normal(0, 0.3, 4000))
    assert rmse(pb.fit(rows[:3000], "y"), rows[3000:]) < 0.35


def test_equal_rows_of_few_values_are_still_learned(rng):
    cells, effect = rng.integers(0, 6, (6000, 3)), rng.normal(size=(6, 6, 6))
    rows = pl.DataFrame(cells).with_columns(y=effect[*cells.T] + rng.normal(0, 0.3, 6000))
    assert rmse(pb.fit(rows[:5000], "y"), rows[5000:]) < 0.33


def test_a_group_never_straddles_a_validation_share(rng):
    rows = noisy_line(rng, 1000).with_columns(shop=pl.int_range(1000) % 10)
    assert pb.fit(rows, "y", group="shop", validation=0.27, n_estimators=2).record.rows == 700
    with pytest.raises(pb.PlboostError, match="One group cannot be split"):
        pb.fit(rows.with_columns(shop=1), "y", group="shop", validation=0.3)
    with pytest.raises(pb.PlboostError, match="group column 'shop' is null"):
        pb.fit(rows.with_columns(pl.col("shop").replace(3, None)), "y", group="shop")


def test_thousands_of_categories_use_all_their_rows(rng):
    effect = rng.normal(size=8000)

    def sales(rows):
        store, x = rng.integers(0, 8000, rows), rng.normal(size=rows)
        y = x + effect[store] + rng.normal(size=rows)
        return pl.DataFrame({"x": x, "store": pl.Series(store).cast(pl.String), "y": y})

    assert rmse(pb.fit(sales(1_000_000), "y"), sales(100_000)) < 1.03


@pytest.mark.parametrize(
    ("common", "sign", "dtype"), [(0, 1, pl.Float64), (0, -1, pl.Int64), (0.1, 1, pl.Float32)]
)
def test_rare_values_are_told_from_the_common_one(rng, common, sign, dtype):
    amount = np.full(1_000_000, float(common))
    amount[rng.choice(len(amount), 400, replace=False)] = sign * rng.uniform(1, 1000, 400)
    rows = pl.DataFrame({"amount": pl.Series(amount).cast(dtype), "y": 100.0 * (amount != common)})
    model = pb.fit(rows, "y", n_estimators=20, learning_rate=0.5)
    assert model.predict(rows.filter(pl.col("y") > 0)).min() > 50
    assert model.predict(pl.DataFrame({"amount": [common]})).item() < 1


def test_a_continued_model_keeps_its_constraints_and_weight(rng):
    x = np.linspace(0, 10, 500)
    rows = pl.DataFrame({"x": x, "z": rng.random(500), "w": rng.random(500), "y": x + 3 * np.sin(2 * x)})
    first = pb.fit(rows, "y", monotone={"x": 1}, interactions=[], weight="w", n_estimators=30)
    longer = pb.fit(rows, "y", init=first, n_estimators=20)
    assert longer.predict(rows.with_columns(z=0.5)).diff().min() >= 0
    assert [longer.options[name] for name in ("weight", "interactions")] == ["w", []]
    freed = pb.fit(rows, "y", init=first, n_estimators=20, monotone={})
    assert freed.predict(rows.with_columns(z=0.5)).diff().min() < 0


def test_continuing_draws_new_samples(rng):
    rows = noisy_line(rng, 1000)
    options = {"learning_rate": 0.1, "subsample": 0.6, "max_features": 0.5, "l2_regularization": 1}
    halves = pb.fit(rows, "y", n_estimators=10, init=pb.fit(rows, "y", n_estimators=10, **options), **options)
    assert_allclose(
        halves.predict(rows), pb.fit(rows, "y", n_estimators=20, **options).predict(rows), atol=1e-8
    )


@pytest.mark.parametrize(
    ("target", "options"),
    [
        ("y", {}),
        ("y", {"loss": pb.Huber(0.7), "weight": "w", "validation": 0.2}),
        ("y", {"loss": pb.Quantile([0.1, 0.5, 0.9]), "group": "code"}),
        ("y", {"loss": pb.Quantile(0.8), "features": ["column_0", "day"], "init": 1.0}),
        ("y", {"loss": "tweedie", "exposure": "w", "time": "day"}),
        ("kind", {}),
    ],
)
def test_a_models_options_give_it_again(rng, tmp_path, target, options):
    rows = skewed(rng, 1200).with_columns(
        w=rng.uniform(0.5, 2, 1200),
        day=pl.int_range(1200).cast(pl.Date),
        code=pl.Series(rng.integers(0, 300, 1200)).cast(pl.String),
        kind=pl.Series(rng.choice(list("abc"), 1200)),
    )
    rows = rows.with_columns(kind=pl.when(pl.col("y") > 1).then("kind").otherwise(pl.lit("a")))
    model = pb.fit(rows, target, learning_rate=0.3 if options else None, **options)  # long steps are quick
    model.save(tmp_path / "model.json")
    again = pb.fit(rows, target, **pb.load(tmp_path / "model.json").options)
    assert again.trees.equals(model.trees)
    assert_array_equal(values(again, rows), values(model, rows))


def test_the_textbook_algorithm_is_a_limit(rng):
    rows = mixed_table(0, 500).with_columns(c=pl.Series(rng.integers(0, 60, 500)).cast(pl.String))
    options = {"n_estimators": 60, "learning_rate": 0.7, "max_depth": 1}
    near = fit_textbook(rows, l2_regularization=1e-12, **options)
    assert_allclose(near.predict(rows), fit_textbook(rows, **options).predict(rows), atol=1e-9)
    halfway = pb.fit(rows, "y", **TEXTBOOK | options | {"l2_regularization": 0.5}).options
    assert (halfway["category_smoothing"], halfway["category_penalty"]) == (10, 0.35)


def test_a_boolean_target_gives_probabilities(rng):
    rows = noisy_line(rng, 5000).with_columns(y=pl.col("column_0") + pl.col("column_1") > 2)
    model = pb.fit(rows, "y", n_estimators=50)
    assert model.loss == pb.LogLoss()
    assert model.predict(rows).is_between(0, 1).all()


def test_monotone_follows_an_enums_declared_order(rng):
    sizes = ["small", "medium", "large", "unsold", "huge"]
    code = rng.choice([0, 1, 2, 4], 600)
    rows = pl.DataFrame({"size": pl.Series(np.array(sizes)[code], dtype=pl.Enum(sizes))})
    rows = rows.with_columns(y=np.array([0, 3, 2, 0, 6])[code] + rng.normal(0, 0.1, 600))
    found = pb.fit(rows, "y", monotone={"size": 1}).predict(pl.DataFrame({"size": sizes}))
    assert found.diff().min() >= 0
    assert found.gather([0, 1, 2, 4]).to_list() == pytest.approx([0, 2.5, 2.5, 6], abs=0.3)


def test_no_name_of_a_few_rows_or_of_an_unused_feature_is_stored(rng, tmp_path):
    shop = np.where(rng.random(5000) < 0.1, np.arange(5000) // 2 + 100, rng.integers(0, 20, 5000))
    rows = noisy_line(rng, 5000).with_columns(
        email=pl.format("user{}@example.com", pl.int_range(pl.len())),
        shop=pl.format("shop {}.", pl.Series(shop)),
        secret=pl.when(pl.int_range(pl.len()) > 0).then(pl.lit("everyone")).otherwise(pl.lit("someone")),
    )
    pb.fit(rows.with_columns(pl.col("y") + (shop % 2) * 5), "y").save(tmp_path / "model.json")
    text = (tmp_path / "model.json").read_text()
    assert "@example.com" not in text and "someone" not in text
    assert {code for code in shop.tolist() if f"shop {code}." in text} == set(range(20))


@pytest.mark.parametrize(
    ("email", "options"),
    [
        (pl.col("email").cast(pl.Categorical), {}),
        (pl.struct("email"), {}),
        (pl.col("email"), {"derived": [["pair", "email", "kind"]]}),
        (pl.col("email"), {"group": "email", "validation": 0.2}),
        (pl.col("email"), TEXTBOOK),
    ],
)
def test_a_name_of_two_rows_is_in_nothing_that_is_shared(rng, tmp_path, email, options):
    rows = noisy_line(rng, 1200).with_columns(
        email=pl.format("user{}@example.com", pl.int_range(pl.len()) // 2), kind=rng.choice(["a", "b"], 1200)
    )
    model = pb.fit(rows.with_columns(email), "y", n_estimators=10, **options)
    model.save(tmp_path / "model.json")
    shared = (tmp_path / "model.json").read_text(), str(pickle.dumps(model)), model.to_sql("duckdb")
    assert not any("@example.com" in text for text in shared)
