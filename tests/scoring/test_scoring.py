import os
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl
import pytest
import textbook
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics
from textbook import fit_textbook, mixed_table, seeds

import plboost as pb


@pytest.fixture(scope="module")
def model():
    return pb.fit(mixed_table(0, 500), "y", loss="huber", n_estimators=20)


@given(seeds, st.integers(0, 12), st.sampled_from([1, 6, 37]), st.sampled_from([1, 31, 150]))
def test_the_scorer_equals_a_naive_walker(tmp_path_factory, seed, depth, trees, rows):
    model = fit_textbook(mixed_table(seed, 700), max_depth=depth, n_estimators=trees, learning_rate=0.1)
    fresh = (
        mixed_table(seed + 1, 150)
        .head(rows)
        .with_columns(pl.col("c").replace("c0", "new"), pl.col("a") + 0.05)
    )
    expected = textbook.walk(textbook.saved(model, tmp_path_factory.getbasetemp()), fresh)
    assert model.predict(fresh).to_list() == expected.tolist()
    many = np.arange(9001) % rows
    assert model.predict(fresh[many]).to_list() == expected[many].tolist()


def test_the_expression_works_wherever_polars_takes_one(model, tmp_path):
    table = mixed_table(1, 150_000)
    scored = table.with_columns(model.predict(table))
    assert table.with_columns(model.expr()).equals(scored)
    assert table.lazy().filter(model.expr() > 0.5).collect().equals(table.filter(scored["prediction"] > 0.5))
    highest = table.group_by("b").agg(model.expr().max()).sort("b")
    assert highest.equals(scored.group_by("b").agg(pl.col("prediction").max()).sort("b"))
    table.lazy().with_columns(model.expr()).sink_parquet(tmp_path / "out.parquet")
    assert pl.read_parquet(tmp_path / "out.parquet").equals(scored)
    assert table.clear().with_columns(model.expr()).schema == scored.schema
    assert model.predict(table.clear().lazy()).dtype == pl.Float64


def test_the_expression_lets_pushdown_through(model, tmp_path):
    mixed_table(1).write_parquet(tmp_path / "t.parquet")
    plan = pl.scan_parquet(tmp_path / "t.parquet").with_columns(model.expr()).filter(pl.col("b") > 2)
    scan = plan.select("prediction").explain().partition("SCAN")[2]
    assert "SELECTION" in scan
    assert "PROJECT 3/4" in scan


def test_many_threads_can_share_a_model(model):
    table = mixed_table(2, 40_000)
    fresh = pickle.loads(pickle.dumps(model))
    with ThreadPoolExecutor(6) as pool:
        results = list(pool.map(lambda _: table.select(fresh.expr()).to_series(), range(12)))
    assert all(result.equals(model.predict(table)) for result in results)


def test_a_model_cannot_be_changed(model):
    with pytest.raises(AttributeError):
        model.target = "other"
    model.options["seed"] = 9
    assert model.options["seed"] == 0


FIT_EVERY_WAY = """
import sys, polars as pl, plboost as pb
table = pl.scan_parquet(sys.argv[1])
for options in [{"loss": "huber"}, {"loss": "huber", "weight": "w"}, {"weight": "w", "validation": 0.2}, {}]:
    print(pb.fit(table, "y", n_estimators=4, **options).fingerprint)
print(pb.fit(table.with_columns(pl.col("y").abs()), "y", loss="poisson", n_estimators=4).fingerprint)
"""


def test_the_model_does_not_depend_on_threads_or_chunks(tmp_path):
    rng = np.random.default_rng(0)
    table = mixed_table(0, 300_000).with_columns(w=rng.random(300_000), d=rng.lognormal(size=300_000))
    outputs = set()
    for threads, group_rows in ((1, 300_000), (2, 7_777), (5, 100_001)):
        table.write_parquet(tmp_path / "t.parquet", row_group_size=group_rows)
        environment = os.environ | {"POLARS_MAX_THREADS": str(threads)}
        outputs.add(
            subprocess.check_output(
                [sys.executable, "-c", FIT_EVERY_WAY, tmp_path / "t.parquet"], env=environment
            )
        )
    assert len(outputs) == 1
    assert len(set(outputs.pop().split())) == 5


def test_metrics_equal_scikit_learns():
    table = mixed_table(0, 400).with_columns(pl.col("y") + 1e9, w=pl.col("b") + 0.5)
    model = pb.fit(table, "y", weight="w", loss=pb.Quantile(0.8), n_estimators=10)
    found = model.evaluate(table, by="c")
    assert found["c"].to_list() == ["c0", "c1", "c2", "c3", None]
    for row in found.iter_rows(named=True):
        group = table.filter(pl.col("c").eq_missing(row["c"]))
        pair, weight = (group["y"], model.predict(group)), {"sample_weight": group["w"]}
        assert row["rows"] == group.height
        assert row["rmse"] == pytest.approx(metrics.root_mean_squared_error(*pair, **weight))
        assert row["mae"] == pytest.approx(metrics.mean_absolute_error(*pair, **weight))
        assert row["r2"] == pytest.approx(metrics.r2_score(*pair, **weight), abs=1e-6)
        assert row["loss"] == pytest.approx(metrics.mean_pinball_loss(*pair, alpha=0.8, **weight))
    plain = model.evaluate(table.drop("w"), weighted=False)
    assert plain["coverage"].item() == pytest.approx((table["y"] <= model.predict(table)).mean())


def test_classification_metrics():
    table = mixed_table(0, 400, pb.LogLoss()).with_columns(pl.col("y") > 0)
    model = pb.fit(table, "y", loss="log_loss", n_estimators=10)
    found, probability = model.evaluate(table), model.predict(table)
    assert found["loss"].item() == pytest.approx(metrics.log_loss(table["y"], probability))
    assert found["accuracy"].item() == pytest.approx(metrics.accuracy_score(table["y"], probability > 0.5))
