"""Small inputs with answers that follow from the definitions in docs/mathematics.md."""

import polars as pl
import pytest
from textbook import TEXTBOOK

import plboost as pb


def case(name, loss, x, y, trees_rate_depth, answers, *, w=None, init=None, tolerance=1e-9):
    train = pl.DataFrame({"x": x, "y": y} | ({} if w is None else {"w": w}), strict=False)
    options = dict(zip(("n_estimators", "learning_rate", "max_depth"), trees_rate_depth, strict=True))
    return pytest.param(
        train, options | {"loss": loss, "init": init, "weight": w and "w"}, answers, tolerance, id=name
    )


FITS = [
    case(
        "huber_reaches_dollar_amounts",
        pb.Huber(),
        [0] * 10 + [1] * 10,
        [1000] * 10 + [50000] * 10,
        (60, 0.3, 1),
        {0: 1000, 1: 50000},
        tolerance=0.01,
    ),
    case(
        "huber_with_zero_delta",
        pb.Huber(),
        [0] * 38 + [1] * 2,
        [0] * 38 + [1000] * 2,
        (60, 0.3, 1),
        {0: 0, 1: 1000},
        tolerance=0.01,
    ),
    case(
        "tied_targets_absolute",
        pb.AbsoluteError(),
        [0] * 14 + [1] * 6,
        [0] * 14 + [100] * 6,
        (60, 0.3, 1),
        {0: 0, 1: 100},
        tolerance=0.01,
    ),
    case(
        "tied_targets_median_below",
        pb.Quantile(alpha=0.5),
        [0] * 14 + [1] * 6,
        [0] * 14 + [-100] * 6,
        (60, 0.3, 1),
        {0: 0, 1: -100},
        tolerance=0.01,
    ),
    case(
        "tied_targets_high_quantile",
        pb.Quantile(alpha=0.9),
        [0] * 38 + [1] * 2,
        [0] * 38 + [-100] * 2,
        (60, 0.3, 1),
        {0: 0, 1: -100},
        tolerance=0.01,
    ),
    case(
        "half_weights",
        pb.AbsoluteError(),
        [0, 0, 0, 0, 0],
        [1, 2, 3, 4, 100],
        (0, 1.0, 0),
        {0: 3},
        w=[0.5, 0.5, 0.5, 0.5, 0.5],
    ),
    case(
        "unit_weights",
        pb.AbsoluteError(),
        [0, 0, 0, 0],
        [0, 1, 100, 101],
        (0, 1.0, 0),
        {0: 50.5},
        w=[1, 1, 1, 1],
    ),
    case(
        "tenth_weights",
        pb.AbsoluteError(),
        [0, 0, 0, 0, 0, 0],
        [1, 2, 3, 4, 5, 6],
        (0, 1.0, 0),
        {0: 3.5},
        w=[0.1, 0.1, 0.1, 0.1, 0.1, 0.1],
    ),
    case("whole_weights", pb.AbsoluteError(), [0, 0, 0], [1, 2, 10], (0, 1.0, 0), {0: 6}, w=[1, 2, 3]),
    case(
        "weighted_quantile_leaf",
        pb.Quantile(alpha=0.75),
        [0, 0, 0, 0],
        [1, 2, 3, 4],
        (1, 1.0, 0),
        {0: 2},
        init=0.0,
        w=[1, 8, 1, 1],
    ),
    case(
        "split_on_missingness",
        pb.SquaredError(),
        [0.0, 0.0, 0.0, None, None, None],
        [1, 1, 1, 9, 9, 9],
        (1, 1.0, 1),
        {0.0: 1, None: 9},
    ),
    case(
        "new_missing_takes_heavier_side",
        pb.SquaredError(),
        [-1.0, 0.0, 5.0, 5.0, 5.0, 5.0],
        [1, 1, 9, 9, 9, 9],
        (1, 1.0, 1),
        {None: 9},
    ),
    case(
        "large_neighbouring_integers",
        pb.SquaredError(),
        [20180130, 20180130, 20180131, 20180131],
        [0, 0, 8, 8],
        (1, 1.0, 1),
        {20180130: 0, 20180131: 8},
    ),
    case(
        "null_is_not_the_word_null",
        pb.SquaredError(),
        ["null", "null", None, None],
        [0, 0, 8, 8],
        (1, 1.0, 1),
        {"null": 0, None: 8},
    ),
    case(
        "unseen_category",
        pb.SquaredError(),
        ["a", "a", "a", None, None],
        [0, 0, 0, 8, 8],
        (1, 1.0, 1),
        {"a": 0, None: 8, "zz": 8},
    ),
    case(
        "huge_target",
        pb.SquaredError(),
        [0, 0, 1, 1, 2],
        [0, 0, 1, 1, 1000000000.0],
        (1, 1.0, 2),
        {0: 0, 1: 1, 2: 1000000000.0},
        tolerance=1e-05,
    ),
    case(
        "huber_stump_mean_gradient",
        pb.Huber(delta=3, leaf="mean_gradient"),
        [0, 0, 1, 1, 1],
        [1, 2, 8, -1, -4],
        (1, 0.2, 1),
        {0: 0.3, 1: -0.06666666666666667},
        init=0.0,
    ),
    case(
        "huber_stump_friedman",
        pb.Huber(delta=3),
        [0, 0, 1, 1, 1],
        [1, 2, 8, -1, -4],
        (1, 0.2, 1),
        {0: 0.3, 1: -0.2},
        init=0.0,
    ),
    case(
        "clipped_mean_leaf",
        pb.Huber(delta=2, leaf="mean_gradient"),
        [0, 0, 0],
        [0.5, -2, 3],
        (1, 1.0, 0),
        {0: 0.16666666666666666},
        init=0.0,
    ),
    case(
        "corrected_median_leaf",
        pb.Huber(delta=2),
        [0, 0, 0, 0, 0, 0, 0],
        [0, 1, 2, 3, 50, 60, 70],
        (1, 1.0, 0),
        {0: 3.142857142857143},
        init=0.0,
    ),
    case(
        "adaptive_delta",
        pb.Huber(alpha=0.5),
        [0, 0, 0, 0, 0, 0, 0],
        [0, 1, 2, 3, 50, 60, 70],
        (1, 1.0, 0),
        {0: 3.4285714285714284},
        init=0.0,
    ),
    case(
        "squared_stump",
        pb.SquaredError(),
        [0, 0, 1, 1, 1],
        [2, 4, -3, 1, -2],
        (1, 0.1, 1),
        {0: 0.3, 1: -0.13333333333333333},
        init=0.0,
    ),
    case("mean_start", pb.SquaredError(), [0, 0, 0, 0, 0], [2, 3, 3, 7, 20], (0, 1.0, 0), {0: 7}),
    case("median_start", pb.AbsoluteError(), [0, 0, 0, 0, 0], [2, 3, 3, 7, 20], (0, 1.0, 0), {0: 3}),
    case(
        "median_start_with_ties", pb.AbsoluteError(), [0, 0, 0, 0, 0], [4, 6, 6, 9, 25], (0, 1.0, 0), {0: 6}
    ),
    case(
        "median_leaves",
        pb.AbsoluteError(),
        [0, 0, 0, 1, 1, 1],
        [5, 9, 30, 10, 10, 20],
        (1, 1.0, 1),
        {0: 9, 1: 10},
    ),
    case(
        "outlier_in_median_leaf",
        pb.AbsoluteError(),
        [0, 0, 0, 0, 0],
        [-3, -1, 2, 2, 40],
        (1, 0.5, 0),
        {0: 1},
        init=0.0,
    ),
    case(
        "full_step_median",
        pb.AbsoluteError(),
        [0, 0, 0, 0, 0],
        [-4, -1, 2, 7, 11],
        (1, 1.0, 0),
        {0: 2},
        init=0.0,
    ),
    case("even_leaf", pb.AbsoluteError(), [0, 0, 0, 0], [-3, -1, 5, 9], (1, 1.0, 0), {0: 2}, init=0.0),
    case(
        "median_times_rate",
        pb.AbsoluteError(),
        [0, 0, 0, 0, 0],
        [-5, -2, 1, 4, 30],
        (1, 0.4, 0),
        {0: 0.4},
        init=0.0,
    ),
    case("median_of_three", pb.AbsoluteError(), [0, 0, 0], [1, 3, 100], (1, 1.0, 0), {0: 3}, init=0.0),
]
EXPRESSIONS = [
    (pb.Huber(delta=2), [1, -2, 3, -5], [0.5, 2, 4, 8], [1, -2, 2, -2]),
    (pb.Huber(delta=1), [0.5, 2, 6], [0.125, 1.5, 5.5], [0.5, 1, 1]),
    (pb.Huber(delta=4), [0.5, 2, 6], [0.125, 2, 16], [0.5, 2, 4]),
    (pb.Huber(delta=2), [-1, 2, 5], [0.5, 2, 8], [-1, 2, 2]),
    (pb.Huber(delta=1.5), [-2.5], [2.625], [-1.5]),
    (pb.AbsoluteError(), [-3, -1, 0, 2, 40], [3, 1, 0, 2, 40], [-1, -1, 0, 1, 1]),
    (pb.SquaredError(), [-3, 0, 2], [4.5, 0, 2], [-3, 0, 2]),
]


@pytest.mark.parametrize("histograms", ["numba", "polars"])
@pytest.mark.parametrize(("train", "options", "answers", "tolerance"), FITS)
def test_fit(train, options, answers, tolerance, histograms):
    model = pb.fit(train, "y", histograms=histograms, **TEXTBOOK, **options)
    predictions = model.predict(pl.DataFrame({"x": list(answers)}))
    assert predictions.to_list() == pytest.approx(list(answers.values()), abs=tolerance, rel=0)


@pytest.mark.parametrize(("loss", "residuals", "values", "gradients"), EXPRESSIONS)
def test_expressions(loss, residuals, values, gradients):
    y, f = pl.col("y"), pl.lit(0)
    found = pl.DataFrame({"y": residuals}, strict=False).select(
        v=loss.value(y, f), g=loss.negative_gradient(y, f)
    )
    assert found["v"].to_list() == values
    assert found["g"].to_list() == gradients
