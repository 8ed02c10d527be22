"""The charts, the notebook summary, and the report in a real browser."""

import re
import shutil
from datetime import timedelta
from itertools import pairwise
from xml.etree import ElementTree

import altair as alt
import numpy as np
import polars as pl
import pytest
from drawing import data_with, drawn

import plboost as pb
from plboost.cli import main

MARKUP = "</script><b>"
ODD_NAME = "a.b[0]: <i>\"c\" \\ 'd'"
TARGET = "<u>cost</u> {x}"
OPTIONS = {"n_estimators": 15, "max_depth": 3, "learning_rate": 0.3, "max_features": 1, "min_samples_leaf": 5}


@pytest.fixture(scope="module")
def rows():
    random, size = np.random.default_rng(0), 1500
    x, kind = random.normal(size=size), random.choice([MARKUP, "constructor", "__proto__", "<!--"], size)
    return pl.DataFrame(
        {
            "id": [f"claim {number}" for number in range(size)],
            ODD_NAME: pl.Series(x).scatter(range(0, size, 40), None),
            "kind": kind,
            TARGET: 500 + 100 * x + 400 * (kind == MARKUP) + random.lognormal(4, 2.2, size),
        }
    )


@pytest.fixture(scope="module")
def model(rows):
    return pb.fit(rows.drop("id"), TARGET, loss="huber", validation=0.2, **OPTIONS)


def test_users_text_stays_text_in_every_chart(model, rows):
    plot = model.plot
    for chart, expected in [
        (plot.history(), ["Huber's delta", "Validation absolute error"]),
        (plot.importance(), [ODD_NAME]),
        (plot.importance(rows), [ODD_NAME, "Importance by permutation"]),
        (plot.partial_dependence(rows, "kind"), [MARKUP, "constructor", "__proto__", "<!--"]),
        (plot.partial_dependence(rows, ODD_NAME), [ODD_NAME, f"Mean predicted {TARGET}"]),
        (plot.partial_dependence(rows, [ODD_NAME, "kind"]), [ODD_NAME, MARKUP, "(missing)"]),
        (plot.calibration(rows), [f"Actual {TARGET}", "median"]),
        (plot.beeswarm(rows), [ODD_NAME, f"Contribution to {TARGET}"]),
        (plot.waterfall(rows.filter(kind=MARKUP)), [f"kind = {MARKUP}", TARGET]),
        (plot.actual_vs_predicted(rows, "kind"), [MARKUP, "constructor", "__proto__", TARGET]),
        (plot.double_lift(rows, TARGET), [TARGET, f"This model less {TARGET}"]),
        (plot.lorenz(rows), [f"Share of actual {TARGET}"]),
        (plot.tree(0), [model.trees["condition"][0]]),
    ]:
        assert isinstance(chart, alt.TopLevelMixin)
        assert set(expected) <= set(drawn(chart))
        assert MARKUP not in chart.to_html()


def test_residuals_count_every_row_and_mark_delta(model, rows):
    chart, residuals = model.plot.residuals(rows), (rows[TARGET] - model.predict(rows)).to_numpy()
    bins = data_with(chart, "share")
    inner = bins.slice(1, bins.height - 2)
    assert inner["rows"].to_list() == [
        ((low <= residuals) & (residuals < high)).sum() for low, high, *_ in inner.rows()
    ]
    assert bins["rows"].sum() == rows.height
    assert bins["share"].max() < 0.25  # on an even axis, one bar would hold nearly everything
    delta = model.history["delta"][-1]
    assert data_with(chart, "delta")["delta"].to_list() == [-delta, delta]
    assert {"+δ", "0", "1000", "10k"} <= set(drawn(chart))


def test_calibration_is_by_decile_of_weight():
    random = np.random.default_rng(1)
    rows = pl.DataFrame({"x": np.arange(20), "w": [1, 3] * 10, "y": np.arange(20) + random.random(20) / 2})
    model = pb.fit(rows.with_columns(y=1.0), "y", features="x", weight="w", offset="x", n_estimators=0)
    table = data_with(model.plot.calibration(rows), "statistic")
    for field, values in [("actual", rows["y"]), ("predicted", model.predict(rows))]:
        np.testing.assert_allclose(table[field], values.to_numpy().reshape(10, 2) @ [0.25, 0.75])
    constant = pb.fit(rows, "y", n_estimators=0)
    assert data_with(constant.plot.calibration(rows), "statistic")["rows"].to_list() == [20]


def test_a_tree_shows_its_leaves_and_folds_what_is_too_deep(model):
    leaves = model.trees.filter(tree=2).drop_nulls("value")
    shown = [text for text in drawn(model.plot.tree(2)) if re.fullmatch(r"[+-][\d.,]+", text)]
    assert sorted(float(text.replace(",", "")) for text in shown) == pytest.approx(
        sorted(leaves["value"]), rel=1e-3
    )
    assert any("mean of" in text for text in drawn(model.plot.tree(2, max_depth=1)))
    with pytest.raises(pb.PlboostError, match="`index` must be"):
        model.plot.tree(model.n_trees)
    with pytest.raises(pb.PlboostError, match="no tree to draw"):
        model.truncate(0).plot.tree()


STEPS = pl.Series(range(40))


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ((STEPS * 9).cast(pl.Date), "April"),
        ((STEPS * 600_000).cast(pl.Datetime("ms", "Asia/Tokyo")), "12 PM"),
        ((STEPS * 1800 * 10**9).cast(pl.Time), "12:00"),
        (pl.Series([timedelta(hours=step) for step in STEPS]), "x, in hours"),
        (STEPS > 9, "True"),
        (STEPS.cast(pl.Decimal(9, 2)), "30"),
        (STEPS.cast(pl.Float32).replace(39, float("inf")), "30"),
        (1.5**STEPS, "1M"),
        ((STEPS % 3).cast(pl.String).cast(pl.Categorical), "2"),
        (pl.Series([None] * 40), "(missing)"),
    ],
    ids=lambda value: value if isinstance(value, str) else str(value.dtype.base_type()),
)
def test_an_effect_is_drawn_in_the_features_units(values, expected):
    rows = pl.DataFrame({"x": values, "other": STEPS % 2, "y": STEPS * 1e-3})
    plot = pb.fit(rows, "y", **OPTIONS).plot
    assert expected in drawn(plot.partial_dependence(rows, "x"))
    assert "Effect of x and other" in drawn(plot.partial_dependence(rows, ["x", "other"]))


def test_the_notebook_summary(model):
    page = ElementTree.fromstring(model._repr_html_())
    cells = {row[0].text: "".join(row[1].itertext()).strip() for row in page.iter("tr")}
    assert (cells["target"], cells["trained on"]) == (TARGET, "1,200 rows")
    assert cells[ODD_NAME] == f"{model.importance().filter(feature=ODD_NAME)['gain_share'].item():.1%}"


def test_a_report_never_replaces_its_inputs(model, rows, tmp_path, capsys):
    model.save(saved := tmp_path / "model.json")
    rows.write_parquet(data := tmp_path / "rows.parquet")
    for output, flags, message in [
        (saved, [], "the model itself"),
        (data, [], "the data itself"),
        (tmp_path / "report.html", ["--keep", "idd"], "Did you mean 'id'"),
    ]:
        assert main(["report", str(saved), str(data), "-o", str(output), *flags]) == 1
        assert message in capsys.readouterr().err
    assert pl.read_parquet(data).equals(rows)
    assert sorted(tmp_path.iterdir()) == [saved, data]


@pytest.mark.skipif(shutil.which("chromium") is None, reason="needs chromium on PATH")
def test_the_report_in_a_browser(model, rows, tmp_path):
    from playwright.sync_api import sync_playwright

    model.save(saved := tmp_path / "model.json")
    rows.write_parquet(data := tmp_path / "rows.parquet")
    report = tmp_path / "report.html"
    assert main(["report", str(saved), str(data), "-o", str(report), "--keep", "id"]) == 0

    with sync_playwright() as playwright:
        page = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=["--disable-background-networking"]
        ).new_page()
        requests, complaints = [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: complaints.append(message.text))
        page.on("pageerror", lambda error: complaints.append(str(error)))
        page.goto(report.as_uri())
        assert (requests, complaints) == ([report.as_uri()], [])
        assert page.locator("script, b, i, u").count() == 0
        assert page.title() == page.inner_text("h1") == f"Model of {TARGET}"
        assert {MARKUP, ODD_NAME} <= set(page.locator("svg text").all_text_contents())
        assert page.locator("figure svg:visible").count() == 10
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")

        residual_axis = page.locator("figure", has_text="Residuals").locator(".role-axis-label").first
        boxes = [label.bounding_box() for label in residual_axis.locator("text").all()]
        assert len(boxes) >= 5
        assert all(left["x"] + left["width"] < right["x"] for left, right in pairwise(boxes))

        outliers = page.locator("section", has_text="Outliers")
        misses = (rows[TARGET] - model.predict(rows)).abs()
        assert outliers.inner_text().count(f"{(misses > model.history['delta'][-1]).sum()} of the rows") == 1
        worst = misses.arg_sort(descending=True).head(25)
        assert outliers.locator("td:nth-child(1)").all_inner_texts() == worst.cast(pl.String).to_list()
        assert outliers.locator("td:nth-child(2)").all_inner_texts() == rows["id"].gather(worst).to_list()
        assert MARKUP in outliers.locator("td").all_inner_texts()


def test_names_that_polars_would_read_as_patterns(tmp_path):
    def use(number, kind, group, weight, target):
        rows = pl.DataFrame(
            {
                number: STEPS.cast(pl.Float64).replace(3, None),
                kind: (STEPS % 3).cast(pl.String),
                group: STEPS % 4,
            }
            | {weight: STEPS % 5, target: STEPS + STEPS % 3 * 9}
        )
        options = OPTIONS | {"features": [number, kind], "weight": weight}
        model = pb.fit(rows, target, **options)
        model.report(rows, tmp_path / "report.html", keep=group)
        assert f"Effect of {number} and {kind}" in drawn(model.plot.partial_dependence(rows, [number, kind]))
        tables = [
            model.explain(rows.lazy()),
            rows.select(model.explain_expr()).unnest("contributions"),
            model.importance(rows).drop("feature"),
            model.partial_dependence(rows, [number, kind], grid={kind: ["1"]}),
            *(
                pb.cross_validate(rows, target, **options | split).predictions
                for split in ({"folds": group}, {"folds": 2, "group": group}, {"folds": 2, "time": group})
            ),
        ]
        return [table.rows() for table in tables]

    assert (
        use("^x$", "*", "^g.*$", "^w$", "^y$") == use("", "k", "g", "w", "y") == use("x", "k", "g", "w", "y")
    )
