"""A target or weight that is an expression."""

import numpy as np
import polars as pl
import polars.selectors as cs
import pytest
from textbook import mixed_table

import plboost as pb

TABLE = mixed_table(0, 200, pb.Gamma()).with_columns(w=np.linspace(1, 3, 200))
OPTIONS = {"n_estimators": 3}


@pytest.mark.parametrize(
    "target",
    [
        pl.col("y").log(),
        pl.col("y").log().alias("a"),
        pl.col("y") - pl.col("y").median().over(pl.int_range(pl.len()) % 2),
        cs.by_name("y"),
        pl.nth(3).log(),
        pl.col("^y$") > 1,
        pl.sum_horizontal(cs.starts_with("y")),
        pl.lit(TABLE["y"]),
    ],
)
def test_an_expression_is_its_column_and_what_it_reads_is_no_feature(target):
    weight = cs.by_name("w").sqrt()
    model = pb.fit(TABLE, target, weight=weight, **OPTIONS)
    stored = TABLE.with_columns(y=target, w=weight)
    plain = pb.fit(stored, "y", weight="w", **OPTIONS)
    assert model.features == ["a", "b", "c"]
    assert model.trees.equals(plain.trees)
    assert model.evaluate(TABLE).equals(plain.evaluate(stored))
    assert pb.fit(TABLE, target, **model.options).trees.equals(model.trees)


def test_a_column_that_an_expression_reads_is_a_feature_if_it_is_named():
    assert pb.fit(TABLE, pl.col("y") / pl.col("w"), features=["a", "w"], **OPTIONS).features == ["a", "w"]


def test_a_saved_model_asks_for_the_columns_that_were_computed(tmp_path):
    target, weight = pl.col("y").log().alias("log_y"), pl.col("w") * pl.col("b")
    model = pb.fit(TABLE, target, weight=weight, **OPTIONS)
    model.save(tmp_path / "model.json")
    loaded, rows = pb.load(tmp_path / "model.json"), TABLE.with_columns(target)
    for use in (loaded.evaluate, lambda rows: pb.fit(rows, "log_y", init=loaded, **OPTIONS)):
        with pytest.raises(pb.PlboostError, match=r"\.alias\('computed weight \(b, w\)'\)"):
            use(rows)
    rows = rows.with_columns(weight.alias("computed weight (b, w)"))
    assert loaded.evaluate(rows).equals(model.evaluate(TABLE))


@pytest.mark.parametrize(
    ("target", "message"),
    [
        (pl.col("yy").log(), "no target column 'yy'"),
        (cs.numeric().log(), "must give one column, and this expression gives 4"),
        (cs.by_name("z"), "Cannot compute the target"),
        (pl.col("c").log(), "Cannot compute the target"),
        (TABLE["y"], "a column name or an expression, not Series"),
    ],
)
def test_refusals(target, message):
    with pytest.raises(pb.PlboostError, match=message):
        pb.fit(TABLE, target)


def test_a_csv_file_gives_types_to_the_columns_that_are_asked_for(tmp_path):
    TABLE.write_csv(path := tmp_path / "rows.csv")

    def judged(data):
        options = {"features": "a", "weight": pl.col("w") * 2, "validation": data, **OPTIONS}
        model = pb.fit(data, pl.col("y").log(), **options)
        model = pb.fit(data, pl.col("y").log(), init=model, **options)
        return model.evaluate(data, by=pl.col("b") > 2)

    assert judged(path).equals(judged(TABLE))
