"""Tables, charts and reports for classes, counts with exposure, rankings and imported models."""

import html
import re
import tracemalloc

import makers
import numpy as np
import polars as pl
import pytest
from drawing import data_with, drawn
from sklearn import metrics

import plboost as pb

OPTIONS = {"features": ["x", "kind"], "n_estimators": 8, "max_depth": 3, "learning_rate": 0.4}
PETS = ["</script><b>", "cat", "constructor", "dog"]


@pytest.fixture(scope="module")
def rows():
    random, size = np.random.default_rng(0), 900
    x, kind, years = random.normal(size=size), random.choice(list("abc"), size), random.uniform(0.1, 2, size)
    signal = x + (kind == "b") + random.normal(size=size)
    grade = np.digitize(signal, [-0.5, 0.5, 1.5])
    return pl.DataFrame(
        {
            "id": [f"row-{number}" for number in range(size)],
            "x": x,
            "kind": kind,
            "w": random.choice([0.1, 1.0, 20.0], size),
            "years": years,
            "query": np.arange(size) % 60,
            "grade": grade,
            "pet": np.array(PETS)[grade],
            "loan": np.where(signal > 2.5, "bad", "good"),
            "claims": random.poisson(years * np.exp(x / 2 + (kind == "b")) / 4),
        }
    )


@pytest.fixture(scope="module")
def pets(rows):
    return pb.fit(rows, "pet", weight="w", **OPTIONS)


@pytest.fixture(scope="module")
def loans(rows):
    return pb.fit(rows, "loan", **OPTIONS)


@pytest.fixture(scope="module")
def claims(rows):
    return pb.fit(rows, "claims", loss="poisson", exposure="years", weight="w", **OPTIONS)


@pytest.fixture(scope="module")
def ranks(rows):
    return pb.fit(rows, "grade", loss="ranking", group="query", **OPTIONS)


@pytest.fixture
def report(tmp_path):
    def text(model, data, **options):
        model.report(data, tmp_path / "report.html", **options)
        page = (tmp_path / "report.html").read_text(encoding="utf-8")
        assert not re.search("NaN|<script", page)
        return html.unescape(page)

    return text


def shuffled(rows, name):
    return rows.with_columns(rows[name].gather(np.random.default_rng([0, 1]).permutation(rows.height)))


@pytest.mark.parametrize("outputs_at_once", [1 << 22, 1000])
def test_dependence_and_importance_of_classes(pets, rows, monkeypatch, outputs_at_once):
    monkeypatch.setattr("plboost.explain.rows._OUTPUTS_AT_ONCE", outputs_at_once)
    table = pets.partial_dependence(rows, "x", grid=3)
    assert table["class"].unique(maintain_order=True).to_list() == PETS
    for x, label, mean in table.rows():
        assert mean == pytest.approx(
            np.average(pets.predict(rows.with_columns(x=x)).struct[label], weights=rows["w"])
        )

    def loss(frame):
        return metrics.log_loss(frame["pet"], pets.predict(frame).struct.unnest(), sample_weight=frame["w"])

    for name, rise in pets.importance(rows, repeats=1).select("feature", "permutation").rows():
        assert rise == pytest.approx(loss(shuffled(rows, name)) - loss(rows))


def test_importance_for_a_ranking_is_the_fall_in_ndcg(ranks, rows):
    def ndcg(frame):
        scores = (ranks.predict(frame), 2 ** frame["grade"] - 1)
        predicted, gains = (values.to_numpy().reshape(-1, 60).T for values in scores)
        return metrics.ndcg_score(gains, predicted, k=10)

    for name, fall in ranks.importance(rows, repeats=1).select("feature", "permutation").rows():
        assert fall == pytest.approx(ndcg(rows) - ndcg(shuffled(rows, name)))


def test_shared_trees_are_listed_once_with_a_value_for_each_class(pets):
    nodes = pets.trees
    assert nodes.filter(node=0)["tree"].to_list() == list(range(8))
    assert nodes["value"].struct.fields == PETS
    assert nodes["gain"].sum() == pytest.approx(pets.importance()["gain"].sum())
    leaves = nodes.filter(tree=1).drop_nulls("value")["value"].struct["cat"]
    shown = [
        float(text) for text in drawn(pets.plot.tree(1, label="cat")) if re.fullmatch(r"[+-][\d.]+", text)
    ]
    assert sorted(shown) == pytest.approx(sorted(leaves), rel=1e-3)


def test_a_thousand_classes_need_little_memory_beyond_the_result():
    random = np.random.default_rng(0)
    rows = pl.DataFrame({"x": random.random(2000), "z": random.random(2000), "y": np.arange(2000) % 1000})
    model = pb.fit(rows, "y", loss="softmax", n_estimators=2, max_depth=3)
    model.explain(rows.head(1))
    tracemalloc.start()
    explained = model.explain(rows)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.2 * 2000 * 3 * 1000 * 8
    total = sum(column.struct["999"] for column in explained)
    np.testing.assert_allclose(total, model.predict(rows, output="raw").struct["999"], atol=1e-12)


def test_curves_of_classes(pets, loans, rows):
    chances = pets.predict(rows).struct.unnest()
    for chart, score in [
        (pets.plot.roc(rows), metrics.roc_auc_score),
        (pets.plot.precision_recall(rows), metrics.average_precision_score),
    ]:
        scores = [score(rows["pet"] == pet, chances[pet], sample_weight=rows["w"]) for pet in PETS]
        assert {f"{pet} ({score:.3f})" for pet, score in zip(PETS, scores, strict=True)} <= set(drawn(chart))
        assert PETS[0] not in chart.to_html()
    precision, recall, _ = metrics.precision_recall_curve(
        rows["loan"] == "bad", loans.predict(rows).struct["bad"]
    )
    best = (2 * precision * recall / np.maximum(precision + recall, 1e-9)).max()
    assert any(f"F1 peaks at {best:.1%}" in text for text in drawn(loans.plot.thresholds(rows, label="bad")))


def test_confusion(pets, loans, rows):
    predicted = pets.predict(rows, output="class")
    expected = metrics.confusion_matrix(rows["pet"], predicted, sample_weight=rows["w"], normalize="true")
    chart = pets.plot.confusion(rows)
    np.testing.assert_allclose(data_with(chart, "share")["share"], expected.ravel())
    assert set(PETS) <= set(drawn(chart))
    pooled = data_with(pets.plot.confusion(rows, top=2), "share")
    assert (pooled.height, pooled["weight"].sum()) == (9, pytest.approx(rows["w"].sum()))
    flagged = metrics.confusion_matrix(rows["loan"] == "bad", loans.predict(rows).struct["bad"] >= 0.2)
    chart = loans.plot.confusion(rows, threshold=0.2, label="bad")
    assert data_with(chart, "share")["weight"].to_list() == flagged.ravel().tolist()


def test_rates_are_for_each_unit_of_exposure(claims, rows):
    def rate(values):
        return (values * pl.col("w")).sum() / (pl.col("years") * pl.col("w")).sum()

    expected = (
        rows.group_by("kind").agg(actual=rate(pl.col("claims")), predicted=rate(claims.expr())).sort("kind")
    )
    chart = claims.plot.actual_vs_predicted(rows, "kind")
    np.testing.assert_allclose(
        data_with(chart, "value")["value"], [*expected["actual"], *expected["predicted"]]
    )
    assert {"claims per unit of years", "Bars: w × years"} <= set(drawn(chart))
    # Calibration does not depend on the unit in which each policy's time is cut.
    halves = pl.concat(
        [rows.with_columns(pl.col("years") / 2, claims=pl.col("claims") * share) for share in (0, 1)]
    )
    whole, cut = (data_with(claims.plot.calibration(each), "statistic") for each in (rows, halves))
    np.testing.assert_allclose(whole["actual", "predicted"], cut["actual", "predicted"])


def test_relevance_by_position(ranks, rows):
    table = data_with(ranks.plot.ranking(rows), "position").pivot("variable", index="position")
    np.testing.assert_allclose(
        table["best"], np.sort(rows["grade"].to_numpy().reshape(-1, 60), 0)[::-1][:10].mean(1)
    )
    np.testing.assert_allclose(table["random"], rows["grade"].mean())
    assert table["random"][0] + 0.5 < table["model"][0] <= table["best"][0]


def test_a_waterfall_runs_from_the_baseline_to_the_prediction(pets, loans, claims, rows):
    steps, explained = data_with(claims.plot.waterfall(rows.lazy(), 7), "right"), claims.explain(rows)[7]
    assert steps["end"][0] == pytest.approx(np.exp(explained["baseline"][0]))
    assert steps["end"][-1] == pytest.approx(claims.predict(rows)[7])
    assert f"×{np.exp(explained['x'][0]):.3f}" in steps["text"]
    likeliest = pets.predict(rows, output="class")[7]
    assert f"raw score of pet = {likeliest}" in drawn(pets.plot.waterfall(rows, 7))
    last = data_with(loans.plot.waterfall(rows, 7, label="bad"), "right")["end"][-1]
    assert 1 / (1 + np.exp(-last)) == pytest.approx(loans.predict(rows).struct["bad"][7])


def test_a_beeswarm_spans_the_contributions_and_is_coloured_by_rank(claims, rows):
    dots, values = data_with(claims.plot.beeswarm(rows), "level"), claims.explain(rows)["x"]
    assert [dots["contribution"][0], dots["contribution"][-1]] == pytest.approx(
        [values.min(), values.max()], 1e-3
    )
    assert dots["contribution"].median() == pytest.approx(values.median(), abs=0.02)
    assert np.corrcoef(dots["level"], dots["contribution"])[0, 1] > 0.7


def test_charts_that_do_not_suit_are_refused(pets, claims, ranks, rows):
    for call, message in [
        (lambda: claims.plot.roc(rows), "needs a model of classes"),
        (lambda: pets.plot.residuals(rows), "no residuals"),
        (lambda: ranks.plot.calibration(rows), "an order within each query"),
        (lambda: claims.plot.ranking(rows), "needs a model of an order"),
        (lambda: pets.explain(rows, label="cta"), "Did you mean 'cat'"),
        (lambda: pets.explain(rows, quantile=0.5), "Give `label`"),
        (lambda: pets.plot.waterfall(rows, 900), "the data has 900"),
        (lambda: claims.plot.waterfall(rows.with_columns(years=0)), "no exposure"),
        (lambda: claims.plot.beeswarm(rows.head(0)), "no rows"),
    ]:
        with pytest.raises(pb.PlboostError, match=message):
            call()


CHARTS = [
    "ROC curve",
    "Confusion",
    "By threshold",
    "Lorenz curve",
    "Residuals",
    "Relevance by position",
    "R²",
]


@pytest.mark.parametrize(
    ("kind", "expected"),
    [("pets", CHARTS[:2]), ("loans", CHARTS[:3]), ("claims", CHARTS[3:4]), ("ranks", CHARTS[5:6])],
)
def test_a_report_shows_what_suits_the_loss(request, rows, report, kind, expected):
    model = request.getfixturevalue(kind)
    page = report(model, rows, keep="id")
    assert [title for title in CHARTS if f">{title}<" in page] == expected
    listed = [int(number) for number in re.findall(r">row-(\d+)<", page)]
    assert len(listed) == 25
    if kind == "loans":
        bad = metrics.average_precision_score(rows["loan"] == "bad", model.predict(rows).struct["bad"])
        assert (
            f"Average precision, bad</dt><dd>{bad:.4g}<small>A constant: {(rows['loan'] == 'bad').mean():.4g}"
            in page
        )
    if kind == "claims":
        y, mean = rows["claims"].to_numpy(), model.predict(rows).to_numpy()
        deviance = y * np.log(np.maximum(y, 1e-300) / mean) - y + mean
        assert listed == np.argsort(-deviance * rows["w"].to_numpy())[:25].tolist()
    if kind == "ranks":
        scored = rows.with_columns(model.expr())
        for row in scored[listed].iter_rows(named=True):
            above = scored.filter(pl.col("prediction") >= row["prediction"], query=row["query"])
            assert above["grade"].min() < row["grade"]


def test_a_report_holds_no_row_and_no_rare_name_unless_asked(report):
    random = np.random.default_rng(0)
    owner = [f"secret{number % 40}" for number in range(200)] + ["plain"] * 200
    pay = np.r_[random.normal(5e4, 1e4, 399), 987_654.321]
    y = np.r_[random.normal(0, 90, 40)[np.arange(200) % 40], np.zeros(200)] + pay / 2000
    rows = pl.DataFrame({"owner": owner, "pay": pay, "y": y}).with_columns(
        id=pl.format("id-{}", pl.row_index())
    )
    model = pb.fit(
        rows.drop("id"), "y", n_estimators=10, max_depth=3, category_min_rows=1, category_smoothing=0
    )
    assert any("secret" in text for text in drawn(model.plot.tree(0)))
    page = report(model, rows)
    assert ">plain<" in page
    assert "Actual and predicted by pay" in page
    assert not re.search(
        rf"secret|id-\d|987,?654|<tbody|{y.max():.4g}\b", re.sub(r' (d|transform)="[^"]*"', "", page)
    )
    assert re.search(r">id-\d+<", report(model, rows, keep="id"))


def test_reports_of_little_data_and_of_constants(loans, claims, ranks, rows, report):
    assert "Accuracy" in report(loans, rows.filter(loan="good").head(3))
    assert "Relevance by position" in report(ranks, rows.with_columns(grade=0), keep="id")
    page = report(claims.truncate(0), rows.filter(claims=0).head(1), keep="id")
    assert re.findall("<h2>(.*?)<", page) == ["Worst rows", "Training"]
    fitted = pb.fit(rows, "grade", loss=pb.Huber(delta=50), features="x", n_estimators=0)
    assert "0 of the rows" in report(fitted, rows, keep="id")


def test_a_report_of_quantiles_of_a_computed_target(rows, report):
    model = pb.fit(rows, pl.col("claims") + pl.col("x"), loss=pb.Quantile([0.1, 0.5, 0.9]), **OPTIONS)
    page = report(model, rows.lazy().join(rows.lazy().select("id"), "id"), keep="id")
    assert all(text in page for text in ("at the 0.5 quantile", ">Calibration<", ">Coverage<"))


def test_an_imported_model_of_classes(report):
    x, signal = makers.matrix(0)
    model = pb.from_lightgbm(makers.train_lightgbm(x, signal, objective="multiclass", zero_as_missing=True))
    rows = pl.from_numpy(x, makers.NAMES).with_columns(
        pl.Series(model.target, makers.target_for("multi", signal))
    )
    assert model.trees.filter(node=0).select("class", "tree").rows() == [
        (label, tree) for label in "012" for tree in range(4)
    ]
    page = report(model, rows)
    assert all(text in page for text in (">ROC curve<", "Effect of zeros", "Tree 0, for class"))
    assert "Training history" not in page
