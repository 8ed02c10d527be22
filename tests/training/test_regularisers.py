"""`split_noise` and the four options for categories, each alone."""

import numpy as np
import polars as pl
import pytest
from scipy.stats import norm
from textbook import fit_textbook

STUMP = {"n_estimators": 1, "max_depth": 1, "learning_rate": 1}


def sides(rows, **options):
    root = fit_textbook(rows, **STUMP | options).trees.row(0, named=True)
    return {"".join(sorted(root[f"{side}_categories"] or ())) for side in ("left", "right")}


def categories(**rows_and_mean):
    return pl.DataFrame(
        [(name, float(mean)) for name, (rows, mean) in rows_and_mean.items() for _ in range(rows)],
        ["c", "y"],
        orient="row",
    )


def test_split_noise_lets_a_weaker_split_win_as_often_as_its_draws_say():
    """The gains are as 1 to 0.64, and a tiny step keeps them so."""
    rows = pl.DataFrame({"a": [0, 0, 1, 1] * 5, "b": [0, 1] * 10}).with_columns(
        y=pl.col("a") + 0.8 * pl.col("b")
    )

    def share_of_weaker(noise, trees):
        model = fit_textbook(rows, n_estimators=trees, max_depth=1, learning_rate=1e-9, split_noise=noise)
        return (model.trees["feature"].drop_nulls() == "b").mean()

    assert share_of_weaker(0, 20) == 0
    assert share_of_weaker(0.4, 400) == pytest.approx(norm.cdf(np.log(0.64) / (0.4 * 2**0.5)), abs=0.06)


def test_smoothing_orders_a_small_category_as_if_it_had_more_rows_at_the_mean():
    """c's mean is 880/41 above the node's and b's 60/41. With 2 and 40 rows, they change places at 102.5."""
    rows = categories(a=(40, 0), b=(40, 4), c=(2, 24))
    assert sides(rows, category_smoothing=100) == {"ab", "c"}
    assert sides(rows, category_smoothing=110) == {"a", "bc"}


def test_a_category_under_the_fewest_rows_takes_the_nodes_mean():
    rows = categories(a=(40, 0), b=(40, 4), c=(2, 24))
    assert sides(rows, category_min_rows=2) == {"ab", "c"}
    assert sides(rows, category_min_rows=3) == {"a", "bc"}


def test_the_penalty_keeps_a_column_of_noise_from_beating_a_weak_signal():
    rng = np.random.default_rng(0)
    rows = pl.DataFrame({"x": rng.integers(0, 2, 2000), "c": rng.integers(0, 100, 2000).astype(str)})
    rows = rows.with_columns(y=0.2 * pl.col("x") + rng.normal(size=2000))

    def chosen(table, penalty):
        return fit_textbook(table, **STUMP, category_penalty=penalty).trees["feature"][0]

    assert (chosen(rows, 0), chosen(rows, 1)) == ("c", "x")
    assert chosen(rows.with_columns(pl.col("y") + pl.col("c").cast(pl.Int8) % 2), 1) == "c"


@pytest.mark.parametrize(("groups", "is_learned"), [(0, False), (4, True)])
def test_groups_tell_apart_the_categories_that_get_no_bin(groups, is_learned):
    code = np.arange(3000) % 300
    rows = pl.DataFrame({"c": code.astype(str), "y": code % 2})
    model = fit_textbook(rows, **STUMP, max_bins=16, category_groups=groups)
    assert ((model.predict(rows) - rows["y"]).abs().mean() < 0.05) == is_learned
