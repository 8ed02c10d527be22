"""`Model.evaluate`, against scikit-learn."""

import json
from datetime import timedelta
from decimal import Decimal

import numpy as np
import polars as pl
import polars.selectors as cs
import pytest
from polars.testing import assert_frame_equal
from sklearn import metrics as oracle

import plboost as pb
from plboost.cli import main


def test_a_binary_model_is_set_beside_a_constant(people, binary):
    for row in binary.evaluate(people, by="region").iter_rows(named=True):
        group = people.filter(pl.col("region").eq_missing(row["region"]))
        y, weights = group["event"].to_numpy(), {"sample_weight": group["w"].to_numpy()}
        constant = np.full(len(y), np.average(y, weights=group["w"]))
        for prefix, chance in (("", binary.predict(group).to_numpy()), ("constant_", constant)):
            expected = {
                "loss": oracle.log_loss(y, chance, **weights),
                "average_precision": oracle.average_precision_score(y, chance, **weights),
                "brier": oracle.brier_score_loss(y, chance, **weights),
                "accuracy": oracle.accuracy_score(y, chance > 0.5, **weights),
            }
            assert {name: row[prefix + name] for name in expected} == pytest.approx(expected)
        assert row["auc"] == pytest.approx(oracle.roc_auc_score(y, binary.predict(group), **weights))
        assert row["rmse"] ** 2 == pytest.approx(row["brier"])


def test_many_classes(people, pets, small_batches):
    found = pets.evaluate(people, by="region")
    assert found.columns[:8] == [
        "region",
        "rows",
        "weight",
        "loss",
        "auc",
        "average_precision",
        "brier",
        "accuracy",
    ]
    assert "rmse" not in found.columns
    for row in found.iter_rows(named=True):
        group = people.filter(pl.col("region").eq_missing(row["region"]))
        y, weights = (
            np.searchsorted(pets.classes, group["pet"].to_numpy()),
            {"sample_weight": group["w"].to_numpy()},
        )
        constant = np.tile(np.bincount(y, group["w"]) / group["w"].sum(), (len(y), 1))
        chances = pets.predict(group).struct.unnest().to_numpy()
        for prefix, chance in (("", chances), ("constant_", constant)):
            expected = {
                "loss": oracle.log_loss(y, chance, **weights),
                "average_precision": oracle.average_precision_score(y, chance, **weights),
                "brier": oracle.brier_score_loss(y, chance, **weights),
                "accuracy": oracle.accuracy_score(y, chance.argmax(axis=1), **weights),
            }
            assert {name: row[prefix + name] for name in expected} == pytest.approx(expected)
        assert row["auc"] == pytest.approx(oracle.roc_auc_score(y, chances, multi_class="ovr", **weights))


def test_labels_stay_labels_and_must_be_known(people, pets):
    found = pets.evaluate(people.cast({"pet": pl.Categorical}), by="pet", weighted=False)
    is_right = pets.predict(people, output="class") == people["pet"]
    recalls = {label: is_right.filter(people["pet"] == label).mean() for label in pets.classes}
    assert dict(found.select("pet", "accuracy").iter_rows()) == pytest.approx(recalls)
    assert pets.evaluate(people.filter(pl.col("pet") != "dog"))["auc"].item() > 0.5
    for label, message in (("newt", "label 'newt'"), (None, "null")):
        with pytest.raises(pb.PlboostError, match=message):
            pets.evaluate(people.with_columns(pl.col("pet").replace("dog", label)))


def test_two_text_classes_are_judged_as_a_boolean_is(people):
    options = {"features": "x", "n_estimators": 3}
    boolean, words = pb.fit(people, "event", **options).evaluate(people), people.cast({"event": pl.String})
    found = pb.fit(words, "event", **options).evaluate(words)
    assert_frame_equal(found, boolean.select(found.columns))


def test_counts_are_judged_by_their_rate(people, claims, small_batches):
    rate, exposure = claims.predict(people.with_columns(years=1.0)), people["w"] * people["years"]
    unexposed = people.head(200).with_columns(years=0.0, claims=pl.lit(0, pl.Int64))
    found = claims.evaluate(pl.concat([unexposed, people])).row(0, named=True)
    y, actual = people["claims"] / people["years"], people["w"] * people["claims"]
    level = rate.rank("dense")
    lorenz = (np.bincount(level, values).cumsum() / values.sum() for values in (exposure, actual))
    expected = {
        "rows": 600,
        "exposure": exposure.sum(),
        "deviance_explained": oracle.d2_tweedie_score(y, rate, sample_weight=exposure, power=1),
        "gini": 1 - 2 * oracle.auc(*lorenz),
        "predicted_over_actual": (rate * exposure).sum() / actual.sum(),
    }
    assert {name: found[name] for name in expected} == pytest.approx(expected)


def test_ranking_is_judged_by_queries_that_lie_anywhere(people, small_batches):
    model = pb.fit(people, "claims", loss="ranking", group="query", features="x", n_estimators=3)
    queries = people.with_columns(model.expr()).partition_by("query")
    found = model.evaluate(people, metrics=["ndcg", "ndcg@3"])
    for name, depth in (("ndcg", 10), ("ndcg@3", 3)):
        each = [oracle.ndcg_score([2.0 ** q["claims"] - 1], [q["prediction"]], k=depth) for q in queries]
        assert found[name].item() == pytest.approx(np.mean(each))
    assert model.evaluate(people, by="query")["ndcg"].mean() == pytest.approx(found["ndcg"].item())


def test_metrics_replace_the_usual_ones(people, claims, small_batches):
    middle = pb.Metric("middle", lambda y, prediction, weight: ((y - prediction) * weight).median())
    found = claims.evaluate(people, by="region", metrics=[middle, "mae"])
    assert found.columns == ["region", "rows", "weight", "exposure", "middle", "mae"]
    value = middle.function(pl.col("claims"), claims.expr(), pl.col("w"))
    expected = (
        people.with_columns(claims.expr())
        .group_by("region")
        .agg(middle=value)
        .sort("region", nulls_last=True)
    )
    assert_frame_equal(found.select("region", "middle"), expected)


def test_a_quantile_set_has_a_row_for_each_group_and_level(people):
    model = pb.fit(people, "x", features="pet", loss=pb.Quantile([0.2, 0.9]), n_estimators=3)
    found = model.evaluate(people, by="event", metrics="coverage")
    scored = people.with_columns(model.expr()).unnest("prediction")
    expected = [
        (event, level, len(rows), (rows["x"] <= rows[f"q{level}"]).mean())
        for event in (False, True)
        for rows in [scored.filter(event=event)]
        for level in (0.2, 0.9)
    ]
    assert found.rows() == expected


def test_a_target_and_weight_that_were_computed(people, tmp_path):
    target, weight = pl.col("years").log(), pl.col("w") * 2
    model = pb.fit(people, target, weight=weight, features="x", n_estimators=2)
    expected = oracle.mean_absolute_error(
        people["years"].log(), model.predict(people), sample_weight=people["w"]
    )
    assert model.evaluate(people)["mae"].item() == pytest.approx(expected)
    assert "weight" not in model.evaluate(people.drop("w"), weighted=False)
    model.save(tmp_path / "model.json")
    with pytest.raises(pb.PlboostError, match="was an expression"):
        pb.load(tmp_path / "model.json").evaluate(people)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"by": "regin"}, "no `by` column 'regin'"),
        ({"by": pl.col("regin") > 1}, "Did you mean 'region'"),
        ({"by": 3}, "names or Polars expressions"),
        ({"by": ["x", pl.col("x") > 0]}, "two columns named 'x'"),
        ({"by": pl.col("x").alias("auc")}, "name of a metric"),
        ({"by": pl.col("x").head(3)}, "length"),
        ({"metrics": ["auc", "auc"]}, "two columns named 'auc'"),
        ({"metrics": "ndcg"}, "does not suit"),
    ],
)
def test_refusals(people, binary, options, message):
    with pytest.raises(pb.PlboostError, match=message):
        binary.evaluate(people, **options)


def test_the_command_takes_metrics_and_thresholds(people, pets, tmp_path, capsys):
    files = [str(tmp_path / "model.json"), str(tmp_path / "rows.csv")]
    pets.save(files[0])
    people.write_csv(files[1])
    for flags, expected in [
        (["--metrics", "brier", "gini"], pets.evaluate(people, metrics=["brier", "gini"])),
        (["--thresholds", "--label", "cat"], pets.thresholds(people, label="cat")),
        (["--thresholds", "0.3", "--unweighted"], pets.thresholds(people, 0.3, weighted=False)),
    ]:
        assert main(["evaluate", *files, "--json", *flags]) == 0
        assert_frame_equal(pl.DataFrame(json.loads(capsys.readouterr().out)), expected)
    assert main(["evaluate", *files, "--thresholds", "--by", "pet"]) == 1


def test_a_group_of_one_class_has_no_auc(people, binary):
    assert binary.evaluate(people, by="event")["auc"].to_list() == [None, None]


def test_by_takes_expressions_over_all_rows(people, binary, small_batches):
    decile, older = binary.expr().rank("dense") % 3, pl.col("x") > pl.col("x").mean()
    expected = binary.evaluate(people.with_columns(decile, old=older), by=["prediction", "old", "region"])
    found = binary.evaluate(people.lazy(), by=[decile, older, cs.starts_with("reg")])
    assert_frame_equal(found.rename({"x": "old"}), expected)
    assert binary.evaluate(people, by=pl.col("region", "event")).equals(
        binary.evaluate(people, by=["region", "event"])
    )


LABELS = [
    pl.Series([1.0000001, 1.0000002, float("nan"), None]),
    pl.Series(
        ["a" * 60 + "1", "a" * 60 + "2", "\x1b[31m\x9b\u202e\n", "null", None, "", " ", "'null'", "a|b"]
    ),
    pl.Series([[1, 2, 3, 4, 5], [1, 2, 0, 4, 5], None]),
    pl.Series([{"a": "\x1b"}, {"a": "b"}]),
    pl.Series([b"\x1b", b"\xff"]),
    pl.Series([1, 2]).cast(pl.Datetime("ns")),
    pl.Series([timedelta(days=1), timedelta(microseconds=1)]),
    pl.Series([Decimal("1.50"), Decimal("2.25")]),
    pl.Series(["b", "a"], dtype=pl.Enum(["b", "a"])),
    pl.Series(["b", "\x07"], dtype=pl.Categorical),
    pl.Series([None]),
]


@pytest.mark.parametrize("labels", LABELS, ids=lambda labels: str(labels.dtype))
def test_labels_are_printed_whole_and_harmless(people, binary, labels, tmp_path, capsys, small_batches):
    name, files = "^\x1b.*$", [str(tmp_path / "model.json"), str(tmp_path / "rows.parquet")]
    binary.save(files[0])
    people.insert_column(0, labels.gather(np.arange(600) * len(labels) // 600).alias(name)).write_parquet(
        files[1]
    )
    assert main(["evaluate", *files, "--by", name]) == 0
    lines = capsys.readouterr().out.splitlines()
    assert all(line.isprintable() and "…" not in line and "..." not in line for line in lines)
    assert len({line.split("|")[1].strip() for line in lines[2:]}) == len(lines[2:]) == len(labels)
    assert main(["evaluate", *files, "--by", name, "--json"]) == 0
    printed = capsys.readouterr().out.strip()
    assert printed.isprintable()
    assert sum(row["rows"] for row in json.loads(printed)) == 600
