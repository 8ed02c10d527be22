"""The native expression, ONNX and each SQL dialect agree with `predict` on fitted models."""

import math
from datetime import date, datetime, timedelta
from functools import cache

import numpy as np
import polars as pl
import pytest
from engines import ENGINES, SQL, assert_agrees, in_duckdb, in_onnx, native

import plboost as pb

NAN, INF = math.nan, math.inf
ODD_NAME = "a\"b`c' -- $x \\"
TEXTS = [
    "plain",
    "a|.*",
    "it's",
    'say "hi"',
    "back\\slash\\",
    "'); DROP TABLE rows; --",
    "${spark.app.name}",
    "é日本",
    "",
    "a\nb",
]
MICROSECOND = timedelta(microseconds=1)
MOMENTS = [datetime(1500, 1, 1), datetime(1969, 12, 31, 23, 59, 59, 999_999), datetime(2024, 3, 31, 2, 30)]
MOMENTS += [MOMENTS[-1] + MICROSECOND, datetime(9999, 1, 1)]
# For each column, the values to train on, and further values to score.
COLUMNS = {
    ODD_NAME: (
        pl.Float64,
        [-INF, -1.0, 0.0, 0.2, 1.0, 1e300, INF, None],
        [NAN, -0.0, -0.5, 0.1, math.nextafter(0.1, 1)],
    ),
    "never_missing": (pl.Float32, [0.0, 0.2, 3.0], [0.1, NAN, None, INF, -INF]),
    "only_missing": (pl.Float64, [1.0, NAN], [None, INF, -INF]),
    "big": (pl.Int64, [-(2**63), 0, 2**62, 2**62 + 1, 2**62 + 3], [2**62 + 2, 2**63 - 1, None]),
    "flag": (pl.Boolean, [True, False], [None]),
    "money": (pl.Decimal(10, 2), ["0.10", "0.30", "9.99"], ["0.20", None]),
    "text": (pl.String, [*TEXTS, None], ["unseen", "PLAIN", "plain "]),
    "day": (
        pl.Date,
        [date(1900, 1, 1), date(2024, 1, 1), date(2024, 1, 3), date(9999, 12, 31)],
        [date(2024, 1, 2), None],
    ),
    "naive": (pl.Datetime("us"), MOMENTS, [MOMENTS[1] + MICROSECOND, None]),
    "zoned": (pl.Datetime("us", "UTC"), MOMENTS[1:], [MOMENTS[2] - timedelta(hours=1), None]),
    "wait": (
        pl.Duration("us"),
        [-timedelta(1), timedelta(0), MICROSECOND, timedelta(400)],
        [timedelta(200), None],
    ),
}


def draw(rows, *, for_scoring):
    random = np.random.default_rng(int(for_scoring))
    columns, target = [], np.zeros(rows)
    for name, (dtype, trained, further) in COLUMNS.items():
        values = pl.Series(name, trained + further * for_scoring).cast(dtype)
        picks = random.integers(len(values), size=rows)
        columns.append(values.gather(picks))
        target += random.permutation(len(values))[picks] / len(values)
    return pl.DataFrame(columns).with_columns(
        y=target, exposure=random.normal(size=rows) / 10, row=np.arange(rows)
    )


ROWS = draw(400, for_scoring=True)


@cache
def model_of(kind):
    settings = {
        "every type": {"n_estimators": 40, "max_depth": 4, "max_features": 0.3},
        "poisson with an offset": {"loss": "poisson", "offset": "exposure"},
        "log loss": {"loss": "log_loss"},
        "quantile set": {"loss": pb.Quantile([0.45, 0.5, 0.55])},
        "constant": {"n_estimators": 0},
        "continued": {"init": None if kind != "continued" else model_of("every type")},
        "a thousand trees": {"n_estimators": 1000, "max_depth": 2},
    }[kind]
    rows = draw(1000, for_scoring=False)
    if kind == "log loss":
        rows = rows.with_columns(y=pl.col("y") > pl.col("y").median())
    return pb.fit(rows, "y", features=list(COLUMNS), **{"n_estimators": 5, "max_depth": 3} | settings)


@pytest.mark.parametrize("run", ENGINES)
@pytest.mark.parametrize(
    "kind",
    [
        "every type",
        "poisson with an offset",
        "log loss",
        "quantile set",
        "constant",
        "continued",
        "a thousand trees",
    ],
)
def test_agrees_with_predict(run, kind):
    rows = ROWS.remove(big=-(2**63)) if run is in_onnx else ROWS  # there it stands for a missing value
    assert_agrees(run, model_of(kind), rows)


def test_the_model_under_test_splits_on_every_column():
    query = model_of("every type").to_sql("duckdb")
    assert all('"' + name.replace('"', '""') + '"' in query for name in COLUMNS)


@pytest.mark.parametrize("run", [native, *SQL])
def test_harmless_changes_of_dtype(run):
    changed = ROWS.cast(
        {"big": pl.Float64, "never_missing": pl.Float64, "day": pl.Datetime("us"), "naive": pl.Date}
    )
    changed = changed.with_columns(pl.when(pl.col("big") == 0).then(NAN).otherwise("big").alias("big"))
    assert_agrees(run, model_of("every type"), changed.filter(~pl.col("big").is_between(2.0**62, 2.0**62)))


@pytest.mark.parametrize("run", [native, in_duckdb])
@pytest.mark.parametrize(
    "values",
    [
        pl.Series([10**18, 10**18 + 1, 10**18 + 2]).cast(pl.Datetime("ns")),
        pl.Series([0, 1000, 86_399 * 10**9]).cast(pl.Time),
        pl.Series([2**64 - 3, 2**64 - 2, 2**64 - 1], dtype=pl.UInt64),
        pl.Series(["a\0b", "a", "b"]),
        pl.Series(["x", "y", "z"], dtype=pl.Enum(["z", "y", "x"])),
    ],
    ids=lambda values: str(values.dtype.base_type()),
)
def test_types_that_not_every_engine_has(run, values):
    rows = pl.DataFrame({"x": values, "y": [1.0, 5.0, 2.0]})
    model = pb.fit(
        rows, "y", n_estimators=1, learning_rate=1.0, min_samples_leaf=1, l2_regularization=0.0, subsample=1.0
    )
    assert model.predict(rows).n_unique() == 3
    assert_agrees(run, model, rows)
    if refusal := {
        pl.Datetime: "tells nanoseconds of 'x' apart",
        pl.UInt64: "cannot hold the values of 'x'",
    }.get(values.dtype.base_type()):
        with pytest.raises(pb.PlboostError, match=refusal):
            in_onnx(model, rows)
    else:
        assert_agrees(in_onnx, model, rows)


def test_the_native_expression_calls_no_python():
    assert "python_udf" not in ROWS.lazy().select(model_of("log loss").expr(native=True)).explain()


@pytest.mark.parametrize(
    ("names", "dialect", "message"),
    [
        (["a"], "postgresql", "Did you mean 'postgres'"),
        (["a", "A"], "duckdb", "for one column"),
        (["${env:HOME}"], "spark", "cannot quote"),
    ],
)
def test_what_sql_cannot_say_is_refused(names, dialect, message):
    model = pb.fit(pl.DataFrame(dict.fromkeys([*names, "y"], (1.0, 2.0))), "y", n_estimators=1)
    with pytest.raises(pb.PlboostError, match=message):
        model.to_sql(dialect)
