"""Fitting a target of classes."""

import json
import tracemalloc

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy.special import softmax
from sklearn.datasets import load_digits
from sklearn.metrics import log_loss
from textbook import fit_textbook

import plboost as pb
from plboost.cli import main

PETS, OPTIONS = ["bird", "cat", "dog", "fish"], {"n_estimators": 6, "learning_rate": 0.5}


def pets(seed, rows=240):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, 2)).round(1)
    code = (x @ [[2, -2, 0, 0], [0, 0, 2, -1]] + rng.gumbel(size=(rows, 4))).argmax(axis=1)
    return pl.DataFrame({"a": x[:, 0], "b": x[:, 1], "y": np.array(PETS)[code]})


TABLE, UNSEEN = pets(0), pets(1)


def chances(model, rows=UNSEEN, **options):
    return model.predict(rows, **options).struct.unnest().to_numpy()


def leaf_of(nodes, row):
    node = nodes[0]
    while node["feature"] is not None:
        node = nodes[node["left" if row[node["feature"]] <= node["threshold"] else "right"]]
    return node["node"]


@pytest.mark.parametrize(("weighted", "l2"), [(False, 0), (True, 0), (True, 3)])
def test_each_leaf_takes_a_newton_step_for_each_class(weighted, l2):
    weight = np.random.default_rng(0).uniform(0.2, 3, 240) if weighted else np.ones(240)
    weight /= weight.mean()
    model = fit_textbook(TABLE.with_columns(w=weight), weight="w", l2_regularization=l2, n_estimators=5)
    is_of = TABLE["y"].to_numpy()[:, None] == np.array(PETS)
    raw = np.tile(np.log(weight @ is_of / 240), (240, 1))
    for tree, done in zip(model.trees.partition_by("tree"), model.history.to_dicts(), strict=True):
        nodes, p = tree.sort("node").to_dicts(), softmax(raw, axis=1)
        leaves = np.array([leaf_of(nodes, row) for row in TABLE.to_dicts()])
        for leaf in set(leaves):
            own = weight * (leaves == leaf)
            step = 0.5 * np.clip(own @ (is_of - p) / (own @ (p * (1 - p)) + l2), -2, 2)
            assert_allclose(list(nodes[leaf]["value"].values()), step, atol=1e-9)
            raw[leaves == leaf] += step
        assert done["loss"] == pytest.approx(log_loss(TABLE["y"], softmax(raw, axis=1), sample_weight=weight))
    assert_allclose(chances(model, TABLE, output="raw"), raw, atol=1e-9)
    assert_allclose(chances(model, TABLE), softmax(raw, axis=1), atol=1e-9)
    assert model.predict(TABLE, output="class").to_list() == [PETS[at] for at in raw.argmax(axis=1)]


def test_digits_are_learned():
    x, y = load_digits(return_X_y=True)
    rows = pl.DataFrame(x).with_columns(y=y).sample(fraction=1, shuffle=True, seed=0)
    model = pb.fit(rows[:1400], "y", loss="softmax", n_estimators=60)
    assert model.evaluate(rows[1400:])["accuracy"].item() > 0.94


@pytest.mark.parametrize(
    ("labels", "dtype", "loss", "classes"),
    [
        (["b", "a", "D", "c"], pl.String, None, ["D", "a", "b", "c"]),
        (["", "*", "^a$", "null"], pl.Categorical, None, ["", "*", "^a$", "null"]),
        (list("abcd"), pl.Enum(list("dzcab")), None, list("dcab")),
        ([10, -1, 9, 0], pl.Int8, "softmax", ["-1", "0", "9", "10"]),
        ([10, -1, 9, 0], pl.Float32, "softmax", ["-1", "0", "9", "10"]),
    ],
)
def test_classes_are_text_in_the_order_of_their_dtype(labels, dtype, loss, classes):
    rows = pl.DataFrame({"x": list(range(4)) * 30, "y": pl.Series(labels * 30).cast(dtype)})
    model = pb.fit(rows, "y", loss=loss, n_estimators=20)
    assert model.classes == model.predict(rows).struct.fields == classes
    assert model.predict(rows[:4], output="class").to_list() == list(map(str, labels))


def test_two_classes_are_log_loss_with_a_probability_for_each():
    is_cat = pl.col("y") == "cat"
    named = pb.fit(TABLE, pl.when(is_cat).then(pl.lit("yes")).otherwise(pl.lit("no")), **OPTIONS)
    chance = pb.fit(TABLE, is_cat, **OPTIONS).predict(UNSEEN).to_numpy()
    assert (named.classes, named.loss) == (["no", "yes"], pb.LogLoss())
    assert_allclose(chances(named), np.stack([1 - chance, chance], axis=1))


def test_whole_weights_are_repeated_rows():
    rows = TABLE.with_columns(w=pl.int_range(240) % 3)
    repeated = TABLE[np.arange(240).repeat(rows["w"])]
    assert_allclose(chances(fit_textbook(rows, weight="w")), chances(fit_textbook(repeated)), atol=1e-9)


def test_classes_of_one_row_survive_whichever_holdout_takes_them():
    rare = TABLE[:8].with_columns(y=pl.format("rare {}", pl.int_range(8)))
    model = pb.fit(pl.concat([TABLE, rare]), "y", learning_rate=0.4)
    assert model.classes == PETS + rare["y"].to_list()
    assert 0 < chances(model)[:, 4:].min() <= chances(model)[:, 4:].mean() < 0.02
    judged = model.evaluate(UNSEEN).row(0, named=True)
    assert judged["loss"] < 0.8 * judged["constant_loss"]


def test_validation_may_lack_a_class():
    lacking = UNSEEN.filter(pl.col("y") != "cat")
    model = pb.fit(TABLE, "y", validation=lacking, **OPTIONS)
    expected = log_loss(lacking["y"], chances(model, lacking), labels=PETS)
    assert model.history["validation_loss"][-1] == pytest.approx(expected)


def many_classes(count, rows):
    code = np.arange(rows) % count
    return pl.DataFrame({"a": code // 32, "b": code % 32}).with_columns(y=pl.format("c{}", pl.Series(code)))


def test_a_thousand_classes_take_a_few_numbers_for_each_row_and_class():
    rows, options = many_classes(1000, 2000), {"n_estimators": 2, "max_depth": 3}
    pb.fit(TABLE, "y", **options)  # so that loading the kernels is not counted
    tracemalloc.start()
    model = pb.fit(rows, "y", **options)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(model.classes) == 1000 and model.history["loss"][-1] < np.log(1000) - 0.1
    assert peak < 8 * 8 * 1000 * 2000


def relabelled(old, new):
    return TABLE.with_columns(pl.col("y").replace(old, new))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"data": many_classes(1001, 3000)}, "over 1,000 classes"),
        ({"data": relabelled("cat", None)}, "'y' is null"),
        ({"data": relabelled(PETS, "cat")}, "one class only, 'cat'"),
        ({"data": TABLE.with_columns(y=pl.lit(None, pl.String))}, "no labels"),
        ({"data": TABLE.with_columns(y=pl.col("a").cast(pl.String))}, "looks like amounts"),
        ({"target": "a", "loss": "softmax"}, "has fractions"),
        ({"validation": relabelled("cat", "lion")}, "label 'lion' in 'y', which training lacks"),
        ({"validation": relabelled("cat", None)}, "'y' is null"),
        ({"monotone": {"a": 1}}, "`monotone` has no meaning for many classes"),
        ({"offset": "a"}, "`offset` has no meaning for many classes"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(pb.PlboostError, match=message):
        pb.fit(**{"data": TABLE, "target": "y"} | options)


def test_continuing_is_one_longer_fit_and_keeps_the_classes():
    first = pb.fit(TABLE, "y", **OPTIONS)
    longer = pb.fit(TABLE, "y", **first.options | {"n_estimators": 12})
    assert_allclose(
        chances(pb.fit(TABLE, "y", **first.options | {"init": first})), chances(longer), atol=1e-8
    )
    assert pb.fit(TABLE.filter(y="cat"), "y", init=first, **OPTIONS).classes == PETS
    with pytest.raises(pb.PlboostError, match="label 'lion'"):
        pb.fit(relabelled("cat", "lion"), "y", init=first, **OPTIONS)


@pytest.mark.parametrize("more", [{}, {"validation": 0.3}])
def test_a_fit_resumes_from_its_checkpoint(more, tmp_path):
    def fail(done):
        if done.round == 3:
            raise KeyboardInterrupt

    options = OPTIONS | more | {"checkpoint": tmp_path / "log"}
    with pytest.raises(KeyboardInterrupt):
        pb.fit(TABLE, "y", callbacks=[fail], **options)
    assert (tmp_path / "log").read_text().count("\n") > 3
    assert pb.fit(TABLE, "y", **options).fingerprint == pb.fit(TABLE, "y", **OPTIONS | more).fingerprint


@pytest.mark.parametrize("labels", [PETS, ["7", "10", "11", "12"]])
def test_the_command_line_fits_continues_judges_and_scores(labels, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    relabelled(PETS, labels).write_csv("rows.csv")
    fit = ["fit", "rows.csv", "--target", "y", "-o", "m.json", "--n-estimators", "3"]
    assert main(fit + ["--loss", "softmax"] * (labels != PETS)) == 0
    assert main([*fit, "--init", "m.json", "--validation", "rows.csv"]) == 0
    assert main(["score", "m.json", "rows.csv", "-o", "out.parquet", "--output-type", "class"]) == 0
    capsys.readouterr()
    assert main(["evaluate", "m.json", "rows.csv", "--json"]) == 0
    scored, model = pl.read_parquet("out.parquet"), pb.load("m.json")
    assert (model.classes, model.n_trees) == (labels, 6)
    accuracy = json.loads(capsys.readouterr().out)[0]["accuracy"]
    assert accuracy == pytest.approx((scored["prediction"] == scored["y"]).mean()) and accuracy > 0.5
