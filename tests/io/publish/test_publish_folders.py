"""Parquet folders: what other readers make of them, and what a job leaves alone."""

import os
from datetime import UTC, date, datetime
from decimal import Decimal
from urllib.parse import quote

import duckdb
import pandas as pd
import polars as pl
import pyarrow.parquet as pq
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from lakehouse import Target, claims, claims_model, scored
from polars.testing import assert_frame_equal

import plboost as pb
from plboost.io.publish import folder_swap
from plboost.io.publish.partition_names import folder_name, is_misread


@pytest.fixture
def lake(tmp_path):
    return Target("folder", tmp_path)


def with_regions(*regions, first_id=0):
    return claims(len(regions), first_id).with_columns(region=pl.Series(regions))


@pytest.mark.parametrize("key", ["part", "Año (1)"])
@pytest.mark.parametrize(
    "values",
    [
        ["Zürich", "007", "a b/c=%41+"],
        [-1, 5],
        [date(2025, 3, 1), date(2025, 3, 2)],
        [datetime(2025, 3, 1, 9)],
        [datetime(2025, 3, 1, 9, tzinfo=UTC)],
        [True, False],
    ],
    ids=lambda values: repr(values[0]),
)
def test_every_reader_opens_a_folder_with_no_options(lake, key, values):
    rows = claims(len(values)).with_columns(pl.Series(key, values))
    lake.score(rows, partition_by=key)
    lake.assert_holds(rows)
    assert_frame_equal(
        pb.scan(lake.address).frame.sort("id").collect(), scored(rows), check_column_order=False
    )
    by_duckdb = duckdb.sql(f"FROM '{lake.address}/**/*.parquet' ORDER BY id").pl()
    by_pyarrow = pl.DataFrame(pq.read_table(lake.address)).sort("id")
    by_pandas = pl.DataFrame(pd.read_parquet(lake.address).sort_values("id").astype({key: str}))
    for read in (by_duckdb, by_pyarrow, by_pandas):
        assert read[key].cast(pl.String).to_list() == rows[key].cast(pl.String).to_list()


@pytest.mark.parametrize("feed", ["pandas", "csv"])
def test_so_it_does_when_the_days_came_from_pandas_or_csv(lake, tmp_path, feed):
    rows = claims(2).with_columns(day=pl.Series([date(2025, 3, 1), date(2025, 3, 2)]), hour=7)
    rows.write_csv(tmp_path / "feed.csv")
    source = rows.to_pandas() if feed == "pandas" else tmp_path / "feed.csv"
    lake.score(source, partition_by=["day", "hour"])
    lake.score(pb.scan(source, where="day = '2025-03-02'"), mode="overwrite_partitions", partition_by=None)
    read = pd.read_parquet(lake.address)
    assert ([day[:10] for day in read["day"]], list(read["hour"])) == (["2025-03-01", "2025-03-02"], [7, 7])


def test_a_csv_files_partition_column_stays_text_if_a_type_would_respell_it(lake, tmp_path):
    (rows := with_regions("north", "north").with_columns(shop=pl.Series(["12", "007"]))).write_csv(
        tmp_path / "a.csv"
    )
    lake.score(tmp_path / "a.csv", partition_by="shop", mode="overwrite_partitions")
    assert lake.read()["shop"].equals(rows["shop"])


@pytest.mark.parametrize("key", [".hidden", "a=b/c", "100%"])
def test_a_column_whose_name_is_escaped_is_stored_too(lake, key):
    rows = claims(2).with_columns(pl.Series(key, ["x", "y"]))
    for part in (rows, rows.head(1)):
        lake.score(part, partition_by=key, mode="overwrite_partitions")
    assert_frame_equal(pb.scan(lake.address).frame.sort("id").collect(), scored(rows))
    assert pl.read_parquet(lake.address)[key].to_list() == ["x", "y"]


def test_letters_are_not_escaped_since_spark_decodes_each_byte_as_a_character(lake):
    lake.score(with_regions("Zürich", "東京/1"))
    assert sorted(os.listdir(lake.address)) == ["region=Zürich", "region=東京%2F1"]


@pytest.mark.parametrize(
    "values",
    [["007", "12"], ["1e5"], ["2025-03-10"], [None, "true"], [Decimal("1.50")]],
    ids=str,
)
def test_a_value_that_a_name_would_change_is_stored_too(lake, values):
    rows = claims(len(values)).with_columns(part=pl.Series(values))
    for _ in range(2):
        lake.score(rows, partition_by="part", mode="overwrite_partitions")
        lake.assert_holds(rows)
    assert pq.read_table(lake.address, partitioning=None)["part"].to_pylist() == values


@settings(max_examples=150, derandomize=True, database=None, deadline=None)
@given(
    st.lists(
        st.sampled_from([*"0179.-+:/ eTxd_", "2025", "03", "12", "inf", "NaN", "true"]),
        min_size=1,
        max_size=7,
    ).map("".join)
)
@example("0x1F")
@example("12:30")
@example("2025-1-1")
@example("2025-03-10T01:02:03Z")
def test_text_that_passes_for_text_is_read_as_text(tmp_path_factory, text):
    if not is_misread([text]):
        root = tmp_path_factory.mktemp("folder")
        (root / folder_name("key", text)).mkdir()
        pl.DataFrame({"id": [1]}).write_parquet(root / folder_name("key", text) / "0.parquet")
        assert pl.read_parquet(root)["key"].to_list() == pq.read_table(root)["key"].to_pylist() == [text]


def test_007_stays_text_when_the_words_beside_it_go(lake):
    lake.score(rows := with_regions("007", "north"))
    lake.score(rows.clear(), mode="overwrite", replace_where="region = 'north'")
    lake.assert_holds(rows.head(1))


def test_the_key_is_still_stored_when_the_job_that_came_first_stored_it(lake):
    with lake.pausing(words := with_regions("north"), "append"):
        lake.score(digits := with_regions("007", first_id=10), mode="append")
    lake.assert_holds(words, digits)


def test_a_folder_of_the_first_release_takes_more_rows_and_replacements(lake, tmp_path):
    """Its parts store their keys, and its names escape every byte."""
    old = with_regions("Zürich", "Bern")
    for index, (region,) in enumerate(old.select("region").rows()):
        (folder := tmp_path / f"scores/region={quote(region)}").mkdir(parents=True)
        scored(old[index]).write_parquet(folder / f"part-000000-{index:06}.parquet")
    more, fresh = with_regions("Zürich", "Genève", first_id=10), with_regions("Zürich", first_id=20)
    lake.score(more, mode="append", partition_by=None, job_id="a")
    lake.assert_holds(old, more)
    lake.score(fresh, mode="overwrite_partitions", partition_by=None)
    lake.assert_holds(old.tail(1), more.tail(1), fresh)
    assert pq.read_table(lake.address, partitioning=None)["region"].null_count == 0


@pytest.mark.parametrize(
    ("names", "value"),
    [
        (["3", "03", "4"], 3),
        (["2025-03-01 09%3A00%3A00", "2025-03-01 10%3A00%3A00"], datetime(2025, 3, 1, 9)),
    ],
    ids=["month", "hour"],
)
def test_another_writers_spelling_of_a_value_is_the_same_partition(lake, tmp_path, names, value):
    for index, name in enumerate(names):
        (tmp_path / f"scores/part={name}").mkdir(parents=True)
        scored(claims(1, index)).write_parquet(tmp_path / f"scores/part={name}/0.parquet")
    lake.score(claims(1, 50).with_columns(part=value), mode="overwrite_partitions", partition_by=None)
    assert lake.read()["id"].to_list() == [len(names) - 1, 50]


@pytest.mark.parametrize("mode", ["append", "overwrite_partitions"])
@pytest.mark.parametrize("regions", [["a"], ["a", "new"]], ids=str)
def test_markers_and_permissions_stay(lake, tmp_path, mode, regions):
    lake.score(with_regions("a", "b"))
    markers = [tmp_path / "scores" / folder / "_SUCCESS" for folder in ("", "region=a", "region=b")]
    for marker in [*markers, summary := tmp_path / "scores/_metadata"]:
        marker.touch()
        marker.parent.chmod(0o750)
    lake.score(with_regions(*regions, first_id=10), mode=mode)
    assert [marker.exists() and marker.parent.stat().st_mode & 0o777 for marker in markers] == [0o750] * 3
    assert not summary.exists()


@pytest.mark.parametrize(
    "how",
    [
        {"mode": "append", "job_id": "a"},
        {"mode": "overwrite_partitions"},
        {"mode": "overwrite", "replace_where": "region = 'r20'"},
    ],
    ids=str,
)
def test_one_partition_costs_the_same_however_many_there_are(lake, monkeypatch, how):
    lake.score(with_regions(*(f"r{number}" for number in range(40))))
    touched = set()

    def recording(call):
        return lambda path, *more, **options: (touched.add(str(path)), call(path, *more, **options))[1]

    for name in ("scandir", "link", "open"):
        monkeypatch.setattr(os, name, recording(getattr(os, name)))
    lake.score(with_regions("r20", first_id=100), **how)
    partitions = {path.split("region=")[1].split("/")[0] for path in touched if "region=" in path}
    assert "r20" in partitions
    assert len(partitions) <= 3


def test_a_cleared_partition_leaves_no_folder(lake):
    lake.score(rows := with_regions("a", "a", "b"), partition_by=["region", "id"])
    lake.score(rows.clear(), mode="overwrite", replace_where="region = 'a'", partition_by=None)
    assert os.listdir(lake.address) == ["region=b"]


def test_a_partition_with_a_strangers_file_is_not_replaced(lake, tmp_path):
    lake.score(rows := with_regions("a", "b", "c"))
    (notes := tmp_path / "scores/region=a/notes.txt").write_text("precious")
    with pytest.raises(pb.PlboostError, match=r"holds region=a/notes\.txt"):
        lake.score(rows.clear(), mode="overwrite", replace_where="region = 'a'")
    assert notes.read_text() == "precious"


def test_a_job_on_one_partitions_folder_stages_nothing_in_the_data_set(tmp_path, monkeypatch):
    put_in_place, seen = folder_swap.put_in_place, []

    def look_then_put(*paths):
        seen.append(sorted(path.name for path in (tmp_path / "scores").rglob("*")))
        put_in_place(*paths)

    monkeypatch.setattr(folder_swap, "put_in_place", look_then_put)
    for _ in range(2):
        claims_model().score(claims(), tmp_path / "scores/day=2025-03-01", mode="overwrite")
    assert seen == [[], ["day=2025-03-01", "part-000000-000000.parquet"]]
    assert os.listdir(tmp_path) == ["scores"]


@pytest.mark.parametrize("name", ["models/model=v1.2", "scores.2025-03-10", "a.parquet", "b.PQ"])
def test_only_a_data_files_suffix_means_a_file(tmp_path, name):
    claims_model().score(claims(), tmp_path / name)
    assert (tmp_path / name).is_file() == (name in ("a.parquet", "b.PQ"))


def test_replace_where_with_a_number_does_not_pass_over_a_padded_folder(tmp_path):
    rows, out = claims(4).with_columns(month=pl.Series(["09", "10"] * 2)), tmp_path / "out"
    claims_model().score(rows, out, partition_by="month")
    october = rows.filter(month="10")
    with pytest.raises(pb.PlboostError, match="month=09 makes it text"):
        claims_model().score(october, out, mode="overwrite", replace_where="month IN (9, 10)")
    assert len(pl.read_parquet(out)) == 4
    claims_model().score(october, out, mode="overwrite", replace_where="month IN ('09', '10')")
    assert [folder.name for folder in out.iterdir()] == ["month=10"]
