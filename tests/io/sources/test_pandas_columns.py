"""Categories, bands, offsets and row indexes mean the same in a pandas frame and in whatever is saved from it."""

import subprocess
import sys
from datetime import UTC, datetime

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import plboost as pb
from plboost.io.sources import open_source
from plboost.io.sources.frames import from_pandas

FORMS = ["frame", "table", "stream", "parquet", "feather"]
STUMP = {"n_estimators": 1, "learning_rate": 1, "max_depth": 1, "l2_regularization": 0, "subsample": 1}


@pytest.fixture
def saved(tmp_path):
    def saved(frame, form):
        if form in ("frame", "table", "stream"):
            table = pa.Table.from_pandas(frame)
            return {"frame": frame, "table": table, "stream": table.to_reader()}[form]
        getattr(frame, f"to_{form}")(tmp_path / f"rows.{form}")
        return tmp_path / f"rows.{form}"

    return saved


@pytest.mark.parametrize("form", FORMS)
def test_integer_categories_are_categories(saved, form):
    codes = np.tile(np.arange(8), 50)
    frame = pd.DataFrame({"shop": pd.Categorical(codes), "y": 10.0 * (codes % 2)})
    model = pb.fit(saved(frame, form), "y", **STUMP)
    for shop in (pd.Categorical(range(8)), np.arange(8), np.arange(8.0)):
        assert_allclose(model.predict(saved(pd.DataFrame({"shop": shop}), form)), [0, 10] * 4, atol=1e-9)


@pytest.mark.parametrize("form", FORMS)
def test_categories_keep_their_declared_order_and_their_gaps(saved, form):
    frame = pd.DataFrame(
        {
            "grade": pd.Categorical(["high", None, "low"], ["low", "mid", "high"], ordered=True),
            "stars": pd.Categorical([10, 2, None], ordered=True),
            "zone": pd.Categorical([7.0, np.nan, 3.0]),
            "dose": pd.Categorical([0.5, 1.0, np.nan]),
            "town": pd.Categorical(["Graz", "Linz", None]),
        }
    )
    rows = pb.scan(saved(frame, form), where="zone IS NULL OR zone > 0").frame.collect()
    enums = [pl.Enum(["low", "mid", "high"]), pl.Enum(["2", "10"])]
    assert rows.dtypes == [*enums, pl.Categorical, pl.Float64, pl.Categorical]
    assert rows.rows() == [
        ("high", "10", "7", 0.5, "Graz"),
        (None, "2", None, 1, "Linz"),
        ("low", None, "3", None, None),
    ]


@pytest.mark.parametrize("form", FORMS)
def test_codes_stay_numbers_for_a_model_or_a_role_that_needs_numbers(saved, form):
    frame = pd.DataFrame({"shop": pd.Categorical([7, 3]), "y": pd.Categorical([0, 1])})
    assert open_source(saved(frame, form), dtypes={"shop": pl.Int64()}).frame.collect().row(0) == (7, 0)
    assert open_source(saved(frame, form), numbers=["y"]).frame.collect().row(0) == ("7", 0)
    assert (from_pandas(frame).row(0), from_pandas(frame, scoring=True).row(0)) == (("7", "0"), (7, 0))


def banded(**how):
    return pd.DataFrame({"age": pd.cut([30, 5, np.nan, 70], [0, 17.5, 65, 120], **how), "y": [1.0, 0, 0, 2]})


@pytest.mark.parametrize("form", ["frame", "table", "feather"])  # pandas cannot save them as Parquet.
@pytest.mark.parametrize("right", [True, False])
def test_bands_are_ordered_and_spelt_as_pandas_prints_them(saved, form, right):
    frame = banded(right=right)
    bands = pb.scan(saved(frame, form)).frame.collect()["age"]
    assert bands.dtype == pl.Enum(map(str, frame["age"].cat.categories))
    assert bands.to_list() == pl.read_csv(saved(frame, "csv"))["age"].to_list()


def test_bands_keep_their_order_when_a_model_is_trained_further():
    frame = pd.DataFrame({"y": np.arange(200.0)}).assign(
        band=lambda rows: pd.cut(rows["y"], [-1, 5, 20, 100, 200])
    )
    model = pb.fit(frame, "y", monotone={"band": 1}, n_estimators=2, min_samples_leaf=2)
    assert pb.fit(frame, "y", init=model, n_estimators=2).predict(frame).is_sorted()


def test_saved_bands_are_read_without_pandas(saved):
    code = "import plboost as pb, sys; print(pb.scan(sys.argv[1]).frame.collect()['age'].to_list())"
    done = subprocess.run(
        [sys.executable, "-c", code, saved(banded(right=False), "feather")], capture_output=True
    )
    assert done.stdout.decode().strip() == "['[17.5, 65.0)', '[0.0, 17.5)', None, '[65.0, 120.0)']"


@pytest.mark.parametrize("form", [*FORMS, "csv"])
def test_a_fixed_offset_is_an_instant(saved, form):
    utc = pd.date_range("2024-06-01", periods=200, freq="h", tz="UTC")
    model = pb.fit(pd.DataFrame({"at": utc, "y": np.arange(200.0) // 50}), "y", n_estimators=10)
    shifted = pd.DataFrame({"at": pd.to_datetime(utc.tz_convert("Asia/Kolkata").astype(str))})
    assert_array_equal(model.predict(saved(shifted, form)), model.predict(pd.DataFrame({"at": utc})))


def test_files_that_polars_cannot_read_join_the_others_in_a_folder(tmp_path):
    for shop, offset in enumerate(["05:30+05:30", "00:00+00:00", "05:45+05:45"]):
        (tmp_path / f"shop={shop}").mkdir()
        frame = pd.DataFrame({"at": pd.to_datetime([f"2024-06-01 {offset}"])})
        frame.to_parquet(tmp_path / f"shop={shop}/0.parquet")
    midnight = datetime(2024, 6, 1, tzinfo=UTC)
    assert pb.scan(tmp_path).frame.collect().rows() == [(midnight, shop) for shop in range(3)]


@pytest.mark.parametrize("form", [*FORMS, "csv"])
@pytest.mark.parametrize("levels", [1, 2])
def test_a_saved_row_index_is_no_feature_and_can_be_scored(saved, tmp_path, form, levels):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(600, 4)), columns=["column_0", *"bcy"])
    frame = frame.sort_values("y", ignore_index=True).sample(frac=0.8, random_state=0)
    frame.index = pd.MultiIndex.from_arrays([frame.index] * levels) if levels > 1 else frame.index
    model = pb.fit(saved(frame, form), "y", n_estimators=2)
    assert model.features == ["column_0", "b", "c"]
    assert model.score(saved(frame, form), tmp_path / "out.parquet").rows == 480
    assert ("" in pl.read_parquet(tmp_path / "out.parquet")) == (form == "csv")
    assert pl.read_parquet(tmp_path / "out.parquet").width == 5 + levels * (form != "frame")


def test_row_indexes_by_their_names(saved, tmp_path):
    (tmp_path / "r.csv").write_text('"","x"\n"1",5\n')
    (tmp_path / "twice.csv").write_text(",Unnamed: 0,x,Unnamed: 3\n0,0,5,6\n")
    named = saved(pd.DataFrame({"id": [4, 9, 5], "x": 1}).set_index("id"), "parquet")
    sources = map(
        pb.scan, [tmp_path / "r.csv", tmp_path / "twice.csv", named, pl.read_csv(tmp_path / "r.csv")]
    )
    assert [source.index_columns for source in sources] == [("",), ("", "Unnamed: 0"), ("id",), ("",)]


@pytest.mark.parametrize("form", [*FORMS, "csv"])
def test_a_column_with_an_empty_name_passes_through(saved, tmp_path, form):
    frame = pd.DataFrame({"x": [1.0, 2.0], "": ["a", "b"], "z": ["c", "d"]})
    model = pb.fit(frame, "x", features=[""], n_estimators=1)
    data = saved(frame, form)
    if form == "csv":
        frame.to_csv(data, index=False)
    model.score(data, tmp_path / "out.parquet")
    written = pl.read_parquet(tmp_path / "out.parquet").drop("prediction").cast({"x": pl.Float64})
    assert written.to_dict(as_series=False) == frame.to_dict("list")


def test_plain_pandas_columns_convert_as_in_polars():
    frame = pd.DataFrame(
        {
            0: [1.5, np.nan],
            "text": ["a", None],
            "objects": pd.Series([None, "b"], dtype=object),
            "counts": pd.array([None, 2], "Int64"),
            "at": pd.to_datetime(["2024-01-01", None]),
            "zoned": pd.to_datetime(["2024-01-01", None]).tz_localize("Europe/Vienna"),
        },
        index=[5, 3],
    )
    for rows in (frame, frame[["text"]], frame[[0]], frame[:0]):
        assert from_pandas(rows).equals(pl.from_pandas(rows))
    with pytest.raises(pb.PlboostError, match="two columns named 'text'"):
        from_pandas(frame[["text", "text"]])
