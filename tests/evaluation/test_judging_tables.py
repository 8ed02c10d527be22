"""The tables behind the charts, against scikit-learn and plain Polars."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from polars.testing import assert_frame_equal
from sklearn import metrics as oracle

import plboost as pb
from plboost.evaluation import tables
from plboost.evaluation.bands import actual_vs_predicted, double_lift

pytestmark = pytest.mark.usefixtures("small_batches")
W = pl.col("w")


def of(table, model, *arguments, **options):
    return table(model.scorer, model.record, *arguments, **options)


def rates(rows, model, by, exposure=W):
    scored = rows.with_columns(model.expr())
    means = {"actual": pl.col(model.target), "predicted": pl.col("prediction")}
    totals = {name: (values * W).sum() / exposure.sum() for name, values in means.items()}
    grouped = scored.group_by(key=by).agg(rows=pl.len().cast(pl.Int64), exposure=exposure.sum(), **totals)
    return grouped.sort("key", nulls_last=True).drop("key")


def assert_points_of_sklearn(found, y, chance, weight):
    false, true, cuts = oracle.roc_curve(y, chance, sample_weight=weight, drop_intermediate=False)
    at = np.searchsorted(-cuts, -found.points["threshold"].to_numpy() - 1e-12)
    assert_allclose(found.points.select("false_positive_rate", "recall"), np.c_[false, true][at], atol=1e-12)
    precision = oracle.precision_recall_curve(y, chance, sample_weight=weight)[0][::-1]
    assert_allclose(found.points["precision"], precision[at])
    assert found.points["flagged"][-1] == 1
    assert found.auc == pytest.approx(oracle.roc_auc_score(y, chance, sample_weight=weight))
    assert found.average_precision == pytest.approx(
        oracle.average_precision_score(y, chance, sample_weight=weight)
    )
    assert found.share == pytest.approx(np.average(y, weights=weight))


def test_a_curve_is_some_of_the_exact_points(people, binary, monkeypatch):
    monkeypatch.setattr(tables, "_GRID", 5)
    found = of(tables.curve, binary, people)
    assert_points_of_sklearn(found, people["event"], binary.predict(people), people["w"])
    assert 10 <= found.points.height < binary.predict(people).n_unique() / 2


def test_one_class_is_set_against_the_rest(people, pets):
    y, chance = people["pet"] == "dog", pets.predict(people).struct["dog"]
    assert_points_of_sklearn(of(tables.curve, pets, people, label="dog"), y, chance, people["w"])
    recall = oracle.recall_score(y, chance >= 0.3, sample_weight=people["w"])
    assert pets.thresholds(people, 0.3, label="dog")["recall"].item() == pytest.approx(recall)
    assert of(actual_vs_predicted, pets, people, "pet", label="dog")["actual"].to_list() == [0, 1, 0]
    expected = people.group_by(actual="pet", predicted=pets.expr(output="class")).agg(
        rows=pl.len(), weight=W.sum()
    )
    assert_frame_equal(
        of(tables.confusion, pets, people), expected.sort("actual", "predicted"), check_dtypes=False
    )


def test_amounts_are_set_against_their_exposure(people, claims):
    points, gini = of(tables.lorenz, claims, people)
    assert (points.row(0), points.row(-1)) == ((0, 0), (1, 1))
    assert gini == pytest.approx(claims.evaluate(people)["gini"].item())
    assert gini == pytest.approx(1 - 2 * oracle.auc(*points), abs=1e-4)
    found = of(actual_vs_predicted, claims, people, "region").drop("band", "low", "high")
    assert_frame_equal(found, rates(people, claims, pl.col("region"), W * pl.col("years")))


def test_thresholds(people, binary):
    y, chance, weights = people["event"], binary.predict(people), {"sample_weight": people["w"]}
    table = of(tables.thresholds, binary, people, at=[0.5, chance[0], 0.2])
    assert table["threshold"].to_list() == sorted([0.5, chance[0], 0.2])
    for row in table.iter_rows(named=True):
        flags = chance >= row["threshold"]
        counts = ["true_negatives", "false_positives", "false_negatives", "true_positives"]
        expected = dict(zip(counts, oracle.confusion_matrix(y, flags, **weights).ravel(), strict=True))
        expected |= {
            name: getattr(oracle, f"{name}_score")(y, flags, **weights)
            for name in ("precision", "recall", "f1", "accuracy")
        }
        expected |= {"rows": flags.sum(), "flagged": np.average(flags, weights=people["w"])}
        expected["false_positive_rate"] = 1 - oracle.recall_score(~y, ~flags, **weights)
        assert {name: row[name] for name in expected} == pytest.approx(expected)
    assert of(tables.thresholds, binary, people)["rows"].is_between(1, 599).all()
    assert of(tables.thresholds, binary, people, at=1)["precision"].to_list() == [None]


def test_a_label_may_be_given_as_the_target_holds_it(people):
    for target, label, name in [(pl.col("event"), False, "false"), (pl.col("event") + 1.0, 1.0, "1")]:
        rows = people.with_columns(y=target)
        model = pb.fit(rows, "y", features="x", loss="softmax", n_estimators=2)
        assert_frame_equal(model.thresholds(rows, label=label), model.thresholds(rows, label=name))
        assert model.thresholds(rows, 0, label=label)["true_positives"].item() == (~people["event"]).sum()


def test_confusion_of_two_classes(people, binary):
    found = of(tables.confusion, binary, people)
    expected = oracle.confusion_matrix(
        people["event"], binary.predict(people) > 0.5, sample_weight=people["w"]
    )
    assert_allclose(found["weight"], expected.ravel())
    assert found.row(1)[:2] == ("false", "true")
    assert found["rows"].sum() == 600


def test_bands_of_categories(people, binary):
    found = of(actual_vs_predicted, binary, people, "region")
    assert found["band"].to_list() == ["north", "south", "(missing)"]
    assert_frame_equal(found.drop("band", "low", "high"), rates(people, binary, pl.col("region")))
    people = people.with_columns(
        name=pl.int_range(600).cast(pl.String).replace({"7": "(other)"}), w=W + (pl.int_range(600) == 7) * 9
    )
    found = of(actual_vs_predicted, binary, people, "name", bins=3)
    largest = people.top_k(3, by="w")["name"].sort().to_list()
    assert found["band"].to_list() == [*largest, "((other))"]
    kept = pl.when(pl.col("name").is_in(largest)).then("name")
    assert_frame_equal(found.drop("band", "low", "high"), rates(people, binary, kept))


@pytest.mark.parametrize(
    "values",
    [
        pl.col("x"),
        pl.when(pl.col("x") > 1).then(float("nan")).otherwise(pl.col("x") / 1e6 + 1),
        (pl.col("x") * 50).cast(pl.Int64).cast(pl.Date),
        (pl.col("x") * 500).cast(pl.Int64).cast(pl.Datetime("ns", "Asia/Tokyo")),
        pl.col("x").cast(pl.Decimal(9, 2)),
        pl.col("x").cast(pl.Float32),
    ],
    ids=["float", "close floats", "date", "nanoseconds", "decimal", "single"],
)
def test_bands_of_numbers_and_times_have_equal_exposure(people, binary, values):
    people = people.with_columns(values.alias("^.*$")).with_columns(v=values)
    found = of(actual_vs_predicted, binary, people, "^.*$", bins=5)
    present = found.drop_nulls("low")
    assert found["band"].n_unique() == found.height
    assert_allclose(present["exposure"], present["exposure"].mean(), rtol=0.1)
    values = people["v"].fill_nan(None) if people["v"].dtype.is_float() else people["v"]
    band = pl.when(values.is_not_null()).then(present["high"].search_sorted(values))
    assert_frame_equal(found.drop("band", "low", "high"), rates(people, binary, band))


def test_a_few_values_get_a_band_each_and_none_is_no_error(people, binary):
    people = people.with_columns(few=pl.int_range(600).clip(0, 3), none=pl.lit(None, pl.Float64))
    assert of(actual_vs_predicted, binary, people, "few")["band"].to_list() == ["0", "1", "2", "3"]
    assert of(actual_vs_predicted, binary, people, "none").select("band", "rows").rows() == [
        ("(missing)", 600)
    ]


def test_double_lift(people, binary):
    people = people.with_columns(old=pl.col("years") / 3)
    found = of(double_lift, binary, people, "old", bins=4)
    ratio = (binary.predict(people) / people["old"]).cast(pl.Float32).cast(pl.Float64)
    band = found["high"].search_sorted(ratio)
    assert_frame_equal(found.drop("band", "low", "high", "other"), rates(people, binary, band))
    assert_allclose(
        found["other"], np.bincount(band, people["old"] * people["w"]) / found["exposure"].to_numpy()
    )
    assert_allclose(found["exposure"], people["w"].sum() / 4, rtol=0.02)


def test_what_does_not_suit_is_refused(people, binary):
    numbers = pb.fit(people, "x", features="region", loss=pb.Quantile([0.1, 0.9]), n_estimators=0)
    for table, model, arguments, options, message in [
        (tables.curve, numbers, [people], {}, "model of classes.*predicts quantiles"),
        (tables.curve, binary, [people.filter("event")], {}, "rows that are not"),
        (tables.lorenz, binary, [people], {}, "predicts classes"),
        (tables.lorenz, numbers, [people], {}, "quantile set"),
        (tables.thresholds, binary, [people], {"at": [50]}, "`at` must be a number from 0 to 1"),
        (tables.thresholds, binary, [people], {"at": "0.5"}, "not '0.5'"),
        (tables.thresholds, binary, [people], {"label": "cat"}, "no named classes"),
        (actual_vs_predicted, binary, [people, "regio"], {}, "no `by` column 'regio'. Did you mean 'region'"),
        (actual_vs_predicted, binary, [people, "x"], {"bins": 0}, "`bins`"),
        (double_lift, binary, [people, "x"], {}, "negative in"),
        (double_lift, binary, [people, "pet"], {}, "dtype String"),
        (double_lift, binary, [people.with_columns(old=None), "old"], {}, "null.*600 rows"),
    ]:
        with pytest.raises(pb.PlboostError, match=message):
            of(table, model, *arguments, **options)
