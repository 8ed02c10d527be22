"""Frames, files and folders as sources."""

from datetime import date, datetime

import duckdb
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from polars.testing import assert_frame_equal

from plboost.errors import PlboostError
from plboost.io.sources import open_source, scan

ROWS = pl.DataFrame({"x": [1.5, 2.5, None], "kind": ["a", "b", "a"]})


def read(data, **settings):
    source = open_source(data, **settings)
    with source.reading():
        return source.frame.collect()


def write(path, **columns):
    path.parent.mkdir(parents=True, exist_ok=True)
    pl.DataFrame(columns).write_parquet(path)


@pytest.mark.parametrize(
    "convert",
    [
        pl.DataFrame.lazy,
        pl.DataFrame.to_arrow,
        pl.DataFrame.to_pandas,
        lambda rows: duckdb.from_arrow(rows.to_arrow()),
    ],
)
def test_any_table_in_memory_is_a_source(convert):
    assert_frame_equal(read(convert(ROWS)), ROWS)


def test_a_pandas_index_is_no_column():
    assert read(ROWS.to_pandas().iloc[[2, 0, 1]]).columns == ["x", "kind"]


@pytest.mark.parametrize("data", [42, [], {"x": [1]}, pl.Series([1])])
def test_what_is_no_table_is_refused(data):
    with pytest.raises(PlboostError, match="Give a Polars frame"):
        open_source(data)


def test_arrow_files_and_names_with_brackets(tmp_path):
    ROWS.write_ipc(tmp_path / "rows [1].arrow")
    assert_frame_equal(read(tmp_path / "rows [1].arrow"), ROWS)
    assert_frame_equal(read(tmp_path.as_uri()), ROWS)


def test_bookkeeping_files_are_ignored(tmp_path):
    write(tmp_path / "000000_0", x=[1])
    write(tmp_path / "_temporary/0/part-1.parquet", x=[2])
    for name in ["_SUCCESS", ".000000_0.crc", "old_$folder$"]:
        (tmp_path / name).write_text("not data")
    assert read(tmp_path)["x"].to_list() == read(tmp_path / "*")["x"].to_list() == [1]


def test_a_stray_file_is_named_and_not_skipped(tmp_path):
    write(tmp_path / "a.parquet", x=[1])
    write(tmp_path / "b.snappy", x=[2])
    with pytest.raises(PlboostError, match=r"b\.snappy is not named like"):
        read(tmp_path)
    assert read(scan(tmp_path, format="parquet"))["x"].to_list() == [1, 2]


@pytest.mark.parametrize(
    ("name", "message"),
    [("gone.parquet", "does not exist"), ("*.parquet", "No file matches"), ("", "no data files")],
)
def test_nothing_to_read(tmp_path, name, message):
    with pytest.raises(PlboostError, match=message):
        read(tmp_path / name)


def test_the_file_list_is_pinned(tmp_path):
    write(tmp_path / "a.parquet", x=[1])
    source = open_source(tmp_path)
    write(tmp_path / "b.parquet", x=[2])
    assert read(source, dtypes={"x": pl.Int64()})["x"].to_list() == [1]


@pytest.mark.parametrize("pattern", ["", "**/*.parquet", "year=*", "year=2024"])
def test_partition_values_are_carried_unchanged(tmp_path, pattern):
    root = tmp_path / "env=prod" / "sales"
    write(root / "year=2024/day=2024-01-31/shop=007/a.parquet", x=[1])
    write(root / "year=2024/day=2024-01-31/shop=12/a.parquet", x=[2])
    write(root / "year=2024/day=2024-02-01/shop=__HIVE_DEFAULT_PARTITION__/a.parquet", x=[3])
    write(root / "year=2024/day=2024-02-01/shop=a%2Fb/a.parquet", x=[4])
    days = [date(2024, 1, 31)] * 2 + [date(2024, 2, 1)] * 2
    expected = pl.DataFrame(
        {"x": [1, 2, 3, 4], "year": 2024, "day": days, "shop": ["007", "12", None, "a/b"]}
    )
    assert_frame_equal(read(root / pattern), expected.cast({"year": pl.Int64}))


def test_a_model_decides_the_type_of_a_partition_column(tmp_path):
    write(tmp_path / "shop=12/month=01/a.parquet", x=[1])
    assert read(tmp_path).row(0) == (1, 12, "01")
    assert read(tmp_path, dtypes={"shop": pl.String(), "month": pl.Int64()}).row(0) == (1, "12", 1)


def test_a_filter_skips_the_files_of_other_partitions(tmp_path):
    write(tmp_path / "day=2024-01-01/a.parquet", x=[1, 2])
    write(tmp_path / "day=2024-01-02/a.parquet", x=[3, 4])
    rows = scan(tmp_path, where="day < '2024-01-02' AND x > 1").frame
    (tmp_path / "day=2024-01-02/a.parquet").write_text("never opened again")
    assert rows.collect()["x"].to_list() == [2]


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ("knid = 'a'", "Did you mean 'kind'"),
        ("x >", "Cannot filter by"),
        ("kind > 1", "Cannot filter by"),
        ("x > 1) UNION ALL (SELECT * FROM rows", "Cannot filter by"),
    ],
)
def test_a_bad_filter_is_explained(where, message):
    with pytest.raises(PlboostError, match=message):
        read(scan(ROWS, where=where))


@pytest.mark.parametrize("suffix", ["parquet", "arrow"])
def test_files_may_differ_in_order_and_harmlessly_in_type(tmp_path, suffix):
    noon = datetime(2024, 1, 1, 12)
    first = {"n": pl.Int32, "kind": pl.Categorical, "at": pl.Datetime("ms", "UTC"), "late": pl.Null}
    second = {"late": pl.Int8, "at": pl.Datetime("ns", "Asia/Tokyo"), "kind": pl.String, "n": pl.Float64}
    frames = [
        pl.DataFrame([(1, "a", noon, None)], first, orient="row"),
        pl.DataFrame([(7, noon, "b", 2.5)], second, orient="row"),
    ]
    for index, frame in enumerate(frames):
        (frame.write_parquet if suffix == "parquet" else frame.write_ipc)(tmp_path / f"{index}.{suffix}")
    rows = read(tmp_path)
    assert rows.drop("at").rows() == [(1.0, "a", None), (2.5, "b", 7)]
    assert rows["at"].to_list() == [frame["at"][0] for frame in frames]


def test_a_file_that_lacks_a_column_is_named_only_if_it_is_needed(tmp_path):
    write(tmp_path / "a.parquet", x=[1], note=["new"])
    write(tmp_path / "b.parquet", x=[2])
    assert read(tmp_path, dtypes={"x": pl.Int64()})["note"].to_list() == ["new", None]
    assert open_source(tmp_path).frame.select("x").collect()["x"].to_list() == [1, 2]
    for dtypes in [None, {"note": pl.String()}]:
        with pytest.raises(PlboostError, match=r"b\.parquet has no column 'note'"):
            read(tmp_path, dtypes=dtypes)


def test_a_harmful_difference_of_type_names_both_files(tmp_path):
    write(tmp_path / "a.parquet", x=[1], y=[1])
    write(tmp_path / "b.parquet", x=["one"], y=[2])
    with pytest.raises(PlboostError, match=r"'x' is Int64 in .*a\.parquet but String in .*b\.parquet"):
        read(tmp_path)
    assert open_source(tmp_path).frame.select("y").collect()["y"].to_list() == [1, 2]


@pytest.mark.parametrize(
    "damage", [lambda data: data[:-20], lambda data: b"", lambda data: data[:4] + bytes(60) + data[64:]]
)
def test_a_damaged_file_is_named(tmp_path, damage):
    for name in "abc":
        write(tmp_path / f"{name}.parquet", x=range(1000))
    (tmp_path / "b.parquet").write_bytes(damage((tmp_path / "b.parquet").read_bytes()))
    with pytest.raises(PlboostError, match=r"^Cannot read \S*b\.parquet: [^\n]+$"):
        read(tmp_path)


def test_sparks_far_timestamps_survive(tmp_path):
    far = pa.table({"until": [datetime(9999, 12, 31)]})
    with pq.ParquetWriter(tmp_path / "a.parquet", far.schema, flavor="spark", store_schema=False) as writer:
        writer.add_key_value_metadata({"org.apache.spark.version": "3.5.0"})
        writer.write_table(far)
    assert read(tmp_path).rows() == [(datetime(9999, 12, 31),)]


def test_a_refusal_about_the_rows_names_the_file(tmp_path):
    write(tmp_path / "a.parquet", x=[1])
    with (
        pytest.raises(PlboostError, match=r"^No such target\. \(In \S*a\.parquet\.\)$"),
        open_source(tmp_path / "a.parquet").reading(),
    ):
        raise PlboostError("No such target.")
