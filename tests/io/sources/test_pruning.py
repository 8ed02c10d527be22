"""A filter rules out partitions by their folders' names, before any of their files is opened."""

from datetime import date, datetime, timedelta

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from lakehouse import claims, claims_model
from polars.testing import assert_frame_equal

import plboost as pb
from plboost.io.sources import open_source

DAYS = [date(2025, 3, 8) + timedelta(later) for later in range(3)]
ROWS = claims(90).with_columns(day=pl.Series(DAYS * 30))
LAST = "day = '2025-03-10'"
WRITERS = {
    "parquet": pl.DataFrame.write_parquet,
    "arrow": pl.DataFrame.write_ipc,
    "csv": pl.DataFrame.write_csv,
}


def write(rows, folder, keys, suffix="parquet", stored=False):
    for values, part in rows.partition_by(keys, as_dict=True, include_key=stored).items():
        names = ["__HIVE_DEFAULT_PARTITION__" if value is None else value for value in values]
        path = folder.joinpath(*map("{}={}".format, keys, names), f"0.{suffix}")
        path.parent.mkdir(parents=True)
        WRITERS[suffix](part, path)
    return folder


@pytest.mark.parametrize("suffix", WRITERS)
@pytest.mark.parametrize("stored", [False, True])
@pytest.mark.parametrize("where", [LAST, f"age > 0 AND (id >= 0 AND {LAST})", "day > '2025-03-09'"])
def test_excluded_partitions_are_never_opened(tmp_path, suffix, stored, where):
    folder = write(ROWS, tmp_path / "in", ["day"], suffix, stored)
    for day in DAYS[:2]:
        (folder / f"day={day}/0.{suffix}").write_bytes(b"")
    assert claims_model().score(pb.scan(folder, where=where), tmp_path / "out.parquet").rows == 30


@pytest.fixture(scope="module")
def nested(tmp_path_factory):
    rows = ROWS.with_columns(pl.when(pl.col("id") % 7 > 0).then("region").alias("region"))
    return rows, write(rows, tmp_path_factory.mktemp("nested"), ["day", "region"])


@given(
    st.lists(
        st.sampled_from(
            [LAST, "day < '2025-03-01'", "region = '007'", "region IS NULL", "region <> '12'", "age > 50"]
        ),
        min_size=3,
        max_size=3,
    ),
    st.sampled_from(["{} AND {} AND {}", "{} OR {} AND {}", "({} OR {}) AND {}", "NOT ({} AND {}) AND {}"]),
)
def test_pruning_changes_neither_rows_nor_types(nested, tests, shape):
    (rows, folder), where = nested, shape.format(*tests)
    found = pb.scan(folder, where=where).frame.select(rows.columns).sort("id").collect()
    assert_frame_equal(found, rows.sql(f"SELECT * FROM self WHERE {where}"))


@pytest.mark.parametrize(
    ("values", "where", "kept"),
    [
        (["9", "10", "100"], "key < '2'", ["10", "100"]),
        (["9", "10", "100"], "key LIKE '9%'", ["9"]),
        (
            pl.Series([datetime(2025, 3, 9, 23), datetime(2025, 3, 10)]),
            "key = '2025-03-10'",
            [datetime(2025, 3, 10)],
        ),
    ],
)
def test_a_partition_column_that_files_store_is_compared_by_their_type(tmp_path, values, where, kept):
    folder = write(pl.DataFrame({"key": values, "x": 1}), tmp_path, ["key"], stored=True)
    assert pb.scan(folder, where=where).frame.collect()["key"].to_list() == kept


def test_a_file_outside_the_partitions_is_still_read(tmp_path):
    write(ROWS[:3], tmp_path, ["day"])
    ROWS[3:6].write_parquet(tmp_path / "late.parquet")
    assert pb.scan(tmp_path, where=LAST).frame.collect()["id"].to_list() == [2, 5]


def test_a_model_types_the_partitions_that_are_pruned(tmp_path):
    write(pl.DataFrame({"month": ["01", "02"], "x": [1, 2]}), tmp_path, ["month"])
    source = open_source(pb.scan(tmp_path, where="month = 2"), dtypes={"month": pl.Int64()})
    assert (len(source.dataset.files), source.frame.collect().rows()) == (1, [(2, 2)])


def test_guards_hold_under_a_filter(tmp_path):
    folder = write(ROWS, tmp_path / "in", ["day"])
    files = sorted(folder.rglob("*.parquet"))
    for source in (folder, files):
        with pytest.raises(pb.PlboostError, match="the source"):
            claims_model().score(pb.scan(source, where=LAST), files[0], mode="overwrite")
    ROWS.write_delta(tmp_path / "table", delta_write_options={"partition_by": "day"})
    with pytest.raises(pb.PlboostError, match="Delta table"):
        claims_model().predict(pb.scan(tmp_path / "table/**/*.parquet", where=LAST))


def test_an_unquoted_date_is_not_arithmetic(tmp_path):
    for data in (ROWS, write(ROWS, tmp_path / "in", ["day"])):
        with pytest.raises(pb.PlboostError, match=r"day.*single quotes"):
            claims_model().score(pb.scan(data, where="day >= 2025-03-10"), tmp_path / "out.parquet")


def test_a_source_tells_its_filter(tmp_path):
    source = pb.scan(ROWS, where=f"{LAST} AND age > 30")
    assert (source.filter_columns, source.version) == ({"day", "age"}, None)
    assert pb.scan(ROWS).filter_columns == set()


@pytest.mark.parametrize("format", ["parquet", "csv"])
def test_a_number_does_not_pass_over_a_padded_folder(tmp_path, format):
    for month in (9, 10):
        (folder := tmp_path / f"month={month:02}").mkdir()
        getattr(pl.DataFrame({"id": [month]}), f"write_{format}")(folder / f"rows.{format}")
    for where in ["month = 9", "9 <> month", "id > 0 AND month IN (9, 10)", "month >= 9"]:
        with pytest.raises(pb.PlboostError, match="month=09 makes it text"):
            pb.scan(tmp_path, where=where).frame.collect()
    for where in [
        "month = '09'",
        "CAST(month AS INT) = 9",
        "month IN ('09') AND id = 9",
        "LEFT(month, 1) = '0'",
    ]:
        assert pb.scan(tmp_path, where=where).frame.collect().rows() == [(9, "09")]
