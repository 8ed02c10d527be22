from datetime import date, datetime, time, timedelta
from decimal import Decimal

import duckdb
import numpy as np
import polars as pl
import polars.selectors as cs
import pytest
from hypothesis import given
from hypothesis import strategies as st
from textbook import fit_textbook, mixed_table

import plboost as pb
from plboost.data.bins import OrderedBins

NOON = 1_700_000_000_000_000_000
RISING = [
    pl.Series([False, True]),
    pl.Series([-128, 126, 127], dtype=pl.Int8),
    pl.Series([2**24, 2**24 + 1, 2**31 - 1], dtype=pl.Int32),
    pl.Series([-(2**63), -(2**63) + 1, 2**53, 2**53 + 1, 2**63 - 2, 2**63 - 1]),
    pl.Series([0, 2**63 - 1, 2**63, 2**64 - 2, 2**64 - 1], dtype=pl.UInt64),
    pl.Series([-5, 3, 2**100], dtype=pl.Int128),
    pl.Series([-np.inf, -1e308, 0.0, 5e-324, 1.0, np.nextafter(1, 2), 1.7e308, np.inf]),
    pl.Series(np.array([-np.inf, 0.1, np.nextafter(np.float32(0.1), 1), np.inf], np.float32)),
    pl.Series([0.5, 1.0, 1.001], dtype=pl.Float16),
    pl.Series([Decimal("-0.01"), Decimal("99999.98"), Decimal("99999.99")]),
    pl.Series([date(1, 1, 1), date(2020, 1, 1), date(2020, 1, 2), date(9999, 12, 31)]),
    pl.Series([NOON, NOON + 1, NOON + 2]).cast(pl.Datetime("ns", "Asia/Tokyo")),
    pl.Series([datetime(1, 1, 1), datetime(9999, 1, 1), datetime(9999, 1, 1, 0, 0, 0, 1)]),
    pl.Series([time(0), time(0, 0, 0, 1), time(23)]),
    pl.Series([timedelta(-1), timedelta(0), timedelta(microseconds=1)]),
    pl.Series(["", " ", "a", "A", "null", "é"]),
    pl.Series(["x", "y"], dtype=pl.Categorical),
    pl.Series(["y", "x"], dtype=pl.Enum(["unused", "x", "y"])),
]


def memorise(x, y=None):
    table = pl.DataFrame({"x": x, "y": np.arange(len(x)) if y is None else y})
    return fit_textbook(table, n_estimators=1, learning_rate=1.0, max_depth=10)


@pytest.mark.parametrize("values", RISING, ids=lambda values: str(values.dtype))
@pytest.mark.parametrize("copies", [1, 3000], ids=["few", "many"])
def test_every_value_and_null_stay_apart(values, copies, tmp_path):
    values = values.extend_constant(None, 1)
    rows = np.tile(np.arange(len(values)), copies)
    memorise(values.gather(rows), rows).save(tmp_path / "model.json")
    predictions = pb.load(tmp_path / "model.json").predict(values.gather(rows).to_frame("x"))
    np.testing.assert_allclose(predictions, rows, atol=1e-9)


@pytest.mark.parametrize(
    ("trained", "others"),
    [
        (
            pl.Series([1, 2, 70], dtype=pl.Int32),
            [pl.Float64, pl.Float32, pl.Int8, pl.UInt64, pl.Decimal(9, 2)],
        ),
        (pl.Series([-1.0, 2.0, 3.0]), [pl.Int64, pl.Float32]),
        (pl.Series([False, True]), [pl.Int64, pl.Float64]),
        (
            pl.Series([date(1969, 12, 30), date(1969, 12, 31), date(2020, 1, 1)]),
            [pl.Datetime("ms"), pl.Datetime("ns")],
        ),
        (pl.Series([-1, 0, 1, 2]).cast(pl.Datetime("ms", "UTC")), [pl.Datetime("ns", "America/Lima")]),
        (pl.Series([-1, 0, 1]).cast(pl.Duration("ms")), [pl.Duration("ns")]),
        (pl.Series(["b", "a", "c"]), [pl.Categorical, pl.Enum(["c", "z", "a", "b"])]),
        (pl.Series(["b", "a"], dtype=pl.Enum(["a", "b"])), [pl.String, pl.Categorical]),
    ],
)
def test_a_harmless_change_of_dtype_scores_the_same(trained, others):
    model = memorise(trained)
    for rows in (np.arange(len(trained)), np.arange(5000) % len(trained)):
        for dtype in others:
            np.testing.assert_allclose(
                model.predict(trained.gather(rows).cast(dtype).to_frame("x")), rows, atol=1e-9
            )


@pytest.mark.parametrize(
    "trained", [[1.0, 2.0, None], ["a", "b", None], [date(2020, 1, 1), date(2020, 1, 2), None]]
)
@pytest.mark.parametrize(
    "absent", [pl.Series([None]), pl.Series([None], dtype=pl.String), pl.Series([np.nan])]
)
def test_a_batch_with_no_values_is_missing_whatever_its_dtype(trained, absent):
    assert memorise(trained).predict(absent.to_frame("x")).item() == pytest.approx(2)


numbers = st.floats(allow_nan=False, allow_infinity=False) | st.integers(-(2**65), 2**65) | st.integers(-5, 5)


@given(
    st.lists(numbers, max_size=254, unique=True),
    st.sampled_from([pl.Float64, pl.Float32, pl.Int64, pl.UInt64]),
)
def test_bins_agree_with_exact_comparison(edges, dtype):
    edges = sorted(edges)
    near = [int(edge) + step for edge in edges for step in (-1, 0, 1) if abs(edge) < 2**66]
    values = pl.Series([*near, 0, None], dtype=pl.Int128).cast(dtype, strict=False)
    if dtype.is_float():
        values.append(pl.Series([*map(float, edges), -0.0, np.inf, -np.inf, np.nan]).cast(dtype))
    expected = [0 if x is None or x != x else 1 + sum(x > edge for edge in edges) for x in values]
    for copies in (1, 5000 // len(values) + 1):
        out = np.empty(len(values) * copies, np.uint8)
        OrderedBins(tuple(edges)).binner(pl.concat([values] * copies))(0, out)
        assert out.tolist() == expected * copies


def test_a_value_met_once_in_a_long_file_is_split_exactly(tmp_path):
    row = pl.int_range(600_000)
    pl.select(x=pl.when(row == 599_990).then(5).otherwise(row % 2 * 10), y=row == 599_990).write_parquet(
        tmp_path / "t.parquet"
    )
    model = fit_textbook(tmp_path / "t.parquet", loss="squared_error", n_estimators=1, learning_rate=1.0)
    assert model.predict(pl.DataFrame({"x": [0, 5, 10]})).to_list() == pytest.approx([0, 1, 0], abs=1e-9)


def test_bins_cover_a_sorted_file_evenly():
    table = pl.select(x=pl.int_range(700_000) ** 2.0, y=pl.int_range(700_000))
    model = fit_textbook(table.lazy(), n_estimators=1, learning_rate=1.0, max_depth=10)
    assert (model.predict(table) - table["y"]).abs().max() < 700_000 / 255


def test_a_very_common_value_has_a_bin_to_itself():
    x = np.concatenate([np.linspace(-1, 1, 1000), np.zeros(3000)])
    assert memorise(x, 1.0 * (x == 0)).predict(pl.DataFrame({"x": [-0.001, 0, 0.001]})).round(
        9
    ).to_list() == [
        0,
        1,
        0,
    ]


def test_one_split_separates_any_set_of_categories():
    table = pl.DataFrame(
        {"x": [f"c{i}" for i in range(200)], "y": np.random.default_rng(0).integers(0, 2, 200)}
    )
    model = fit_textbook(table, n_estimators=1, learning_rate=1.0, max_depth=1)
    np.testing.assert_allclose(model.predict(table), table["y"], atol=1e-9)


def test_categories_past_max_bins_share_one():
    table = pl.DataFrame(
        {"x": [*"aaaaabbbbcccddde", None], "y": [1] * 5 + [2] * 4 + [10] * 3 + [20] * 3 + [6, 8]}
    )
    model = fit_textbook(table, n_estimators=1, learning_rate=1.0, max_bins=3)
    assert model.predict(pl.DataFrame({"x": [*"abcde", "new"]})).round(9).to_list() == [1, 2, 15, 15, 7, 7]


def test_a_million_ids_keep_the_model_small(tmp_path):
    table = pl.select(id=pl.int_range(1_000_000).cast(pl.String), y=pl.int_range(1_000_000) % 7)
    pb.fit(table, "y", n_estimators=2).save(tmp_path / "model.json")
    assert (tmp_path / "model.json").stat().st_size < 300_000


def test_columns_bind_by_name_whatever_their_characters():
    table = mixed_table(0)
    odd = table.rename({"a": "*", "b": "^b.*$", "c": "", "y": "^y$"}).with_columns(bb=1, target=2, leaf=3)
    model = fit_textbook(odd, "^y$", features=["*", "^b.*$", "", "target", "leaf"])
    shuffled = odd.select(pl.nth(range(odd.width - 1, -1, -1))).with_columns(extra=pl.lit([1]))
    expected = fit_textbook(table).predict(table)
    assert model.predict(shuffled).equals(expected)
    assert model.predict(shuffled.lazy()).equals(expected)
    assert shuffled.select(model.expr()).to_series().equals(expected)
    assert model.evaluate(shuffled, by="")["rows"].sum() == 120


@pytest.mark.parametrize("values", RISING, ids=lambda values: str(values.dtype))
def test_a_name_that_reads_as_a_pattern_works_for_every_dtype(values):
    rows = np.arange(5000) % (len(values) + 1)
    table = pl.DataFrame({"^x$": values.extend_constant(None, 1).gather(rows), "y": rows})
    np.testing.assert_allclose(
        fit_textbook(table, learning_rate=1.0, max_depth=8).predict(table), rows, atol=1e-9
    )


def test_selectors_choose_features_but_never_the_target():
    table = mixed_table(0).with_columns(w=1.0)
    assert fit_textbook(table, features=cs.numeric(), weight="w").features == ["a", "b"]
    assert fit_textbook(table, features=["c", cs.integer(), "w"], weight="w").features == ["c", "b", "w"]


def test_every_kind_of_table_gives_the_same_model(tmp_path):
    table = mixed_table(0)
    table.write_parquet(tmp_path / "t.parquet")
    model = fit_textbook(table)
    kinds = [
        table.lazy(),
        tmp_path / "t.parquet",
        f"{tmp_path}/*.parquet",
        table.to_arrow(),
        table.to_pandas(),
    ]
    for data in [*kinds, duckdb.from_arrow(table.to_arrow())]:
        assert fit_textbook(data).fingerprint == model.fingerprint
        assert model.predict(data).equals(model.predict(table))


def test_only_the_columns_needed_are_read():
    table = mixed_table(0).lazy().with_columns(poison=pl.col("c").cast(pl.Int64))
    assert len(fit_textbook(table, features=["a"]).predict(table)) == 120


def test_constant_and_empty_features_give_the_start():
    table = pl.DataFrame({"same": 1, "none": None, "y": [1.0, 2.0, 6.0]})
    assert pb.fit(table, "y").predict(table.with_columns(none=pl.lit("text"))).to_list() == pytest.approx(
        [3] * 3
    )
