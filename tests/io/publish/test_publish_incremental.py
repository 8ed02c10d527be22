"""Jobs that keep history: what each mode replaces, what it leaves, and what it refuses."""

# Importing a fixture looks like redefining it.
# ruff: noqa: F811

from datetime import UTC, date, datetime, timedelta

import polars as pl
import pytest
from lakehouse import MANY_FILES, TABLES, Target, claims, scored, target  # noqa: F401

import plboost as pb

HISTORY = claims(200).with_columns(day=pl.lit(date(2025, 3, 1)) + pl.duration(days=pl.col("id") // 20))
LAST = "day = '2025-03-10'"
EARLIER, LAST_DAY = HISTORY.head(180), HISTORY.tail(20)
LATE = LAST_DAY.with_columns(pl.col("id") + 1000)


@pytest.fixture
def days(target, monkeypatch):
    """Ten scored days. Later jobs are not told how they are partitioned."""
    settings = {**target.settings, "partition_by": None}
    target.score(HISTORY, partition_by="day")
    monkeypatch.setattr(Target, "settings", settings)
    return target


@MANY_FILES
def test_one_day_is_replaced_however_often_it_runs_and_no_other_file_is_touched(days):
    before = {file: file.stat() for file in days.files()}
    for _ in range(2):
        report = days.score(pb.scan(HISTORY, where=f"{LAST} AND id % 2 = 0"), mode="overwrite_partitions")
        days.assert_holds(EARLIER, LAST_DAY.gather_every(2))
        assert report.version == days.version()
    kept = days.files() & before.keys()
    assert len(kept) == 9
    assert all(
        (file.stat().st_ino, file.stat().st_mtime_ns) == (before[file].st_ino, before[file].st_mtime_ns)
        for file in kept
    )
    assert not days.strays()


@MANY_FILES
@pytest.mark.parametrize(
    "how",
    [{"mode": "overwrite_partitions"}, {"mode": "overwrite", "replace_where": "day >= '2025-03-10'"}],
    ids=str,
)
def test_other_days_are_not_read(days, how):
    first = days.files()
    days.score(LAST_DAY, mode="overwrite_partitions")
    others = {file: file.read_bytes() for file in first & days.files()}
    for file in others:
        file.write_bytes(b"damaged")
    days.score(LATE, **how)
    for file, content in others.items():
        file.write_bytes(content)
    days.assert_holds(EARLIER, LATE)


@MANY_FILES
def test_a_csv_or_pandas_feed_takes_the_types_of_the_rows_that_stay(days, tmp_path):
    LATE.rename({"id": "ID"}).write_csv(feed := tmp_path / "feed.csv", date_format="%d %b %Y")
    days.score(feed, mode="overwrite_partitions")
    days.assert_holds(EARLIER, LATE)
    days.score(LAST_DAY.to_pandas(), mode="overwrite_partitions")
    days.assert_holds(HISTORY)


@MANY_FILES
def test_null_and_oddly_spelt_partitions_are_replaced_one_by_one(target):
    regions = [None, "007", "7", "a=b/c", "%2F", "/", "é *?", "it's", "null", "Zürich", "a\\b", "a+b", "a b"]
    rows = claims(len(regions)).with_columns(region=pl.Series(regions))
    target.score(rows, mode="overwrite_partitions")
    fresh = rows.with_columns(pl.col("id") + 100)
    target.score(fresh.gather_every(2), mode="overwrite_partitions")
    target.assert_holds(rows.gather_every(2, 1), fresh.gather_every(2))
    target.score(fresh.gather_every(2, 1), mode="overwrite_partitions")
    target.assert_holds(fresh)


@MANY_FILES
@pytest.mark.parametrize(
    "values",
    [
        [-3, 2**40],
        [True, False],
        [datetime(2025, 3, 1, 1, 30), datetime(2025, 3, 1, 1, 30, 0, 5)],
        [datetime(2025, 3, 1, tzinfo=UTC) + timedelta(hours=hours) for hours in (0, 1)],
    ],
    ids=lambda values: repr(values[0]),
)
def test_only_the_pairs_of_keys_that_are_written_are_replaced(target, values):
    pairs = pl.DataFrame({"part": [*values, None]}).join(pl.DataFrame({"side": ["l", "r"]}), how="cross")
    rows = claims(6).hstack(pairs.sort("part", "side"))
    how = {"mode": "overwrite_partitions", "partition_by": ["part", "side"]}
    target.score(rows, **how)
    fresh = rows[[0, 3, 4]].with_columns(pl.col("id") + 100)
    target.score(fresh, **how)
    target.assert_holds(rows[[1, 2, 5]], fresh)


@MANY_FILES
def test_a_backfill_clears_a_day_that_has_no_rows_now(days):
    days.score(LATE, mode="overwrite", replace_where="day >= '2025-03-09'")
    days.assert_holds(HISTORY.head(160), LATE)
    days.score(LATE.clear(), mode="overwrite", replace_where=LAST)
    days.assert_holds(HISTORY.head(160))
    days.score(LATE.clear(), mode="overwrite", replace_where="day < '2030-01-01'")
    assert days.read().is_empty()
    days.score(LATE, mode="overwrite_partitions")
    days.assert_holds(LATE)
    assert not days.strays()


@TABLES
@pytest.mark.parametrize("partition_by", [None, "region"])
def test_a_table_replaces_single_rows_and_keeps_those_where_the_test_is_null(target, partition_by):
    rows = HISTORY.with_columns(Day=pl.when(pl.col("id") % 50 > 0).then("day")).drop("day")
    target.score(rows, partition_by=partition_by)
    fresh = rows.filter(pl.col("Day") >= date(2025, 3, 10), pl.col("id") % 2 == 0).with_columns(age=20.0)
    where = "Day >= '2025-03-05' AND id % 2 = 0"
    for _ in range(2):
        report = target.score(fresh, mode="overwrite", replace_where=where, partition_by=None)
        target.assert_holds(rows.remove(pl.col("Day") >= date(2025, 3, 5), pl.col("id") % 2 == 0), fresh)
    assert report.version == target.version()
    assert not target.strays()


@TABLES
@pytest.mark.parametrize("key", ["id", ["day", "id"], ["region", "id", "day"]], ids=str)
def test_a_merge_updates_and_inserts(target, key):
    target.score(HISTORY, mode="merge", key=key, partition_by="day")
    corrected = HISTORY.gather_every(7).with_columns(age=33.0)
    if key == "id":
        corrected = corrected.with_columns(day=date(2025, 3, 2))
    for _ in range(2):
        report = target.score(pl.concat([corrected, LATE]), mode="merge", key=key, partition_by=None)
        target.assert_holds(HISTORY.filter(pl.col("id") % 7 > 0), corrected, LATE)
    assert report.version == target.version()
    assert not target.strays()


@TABLES
def test_a_merge_takes_many_keys_and_any_column(target):
    rows = claims(3000).with_columns(
        pl.concat_list("id").alias("a.list"), pl.format("n{}", "id").alias('Odd "key"')
    )
    how = {"mode": "merge", "key": ['Odd "key"', "id"], "partition_by": None}
    target.score(rows.head(2000), **how)
    target.score(rows.tail(2000).with_columns(age=None), checks=False, **how)
    target.assert_holds(rows.head(1000), rows.tail(2000).with_columns(age=pl.lit(None, pl.Float64)))


@MANY_FILES
def test_a_retried_append_lands_once_even_after_its_rows_are_replaced(days):
    def append(rows, job_id="night 11/é"):
        return days.score(rows, mode="append", job_id=job_id)

    assert not append(LATE.clear()).already_landed, "A feed that has not come yet must not use the id up."
    first = append(LATE)
    again = append(LATE.lazy().map_batches(lambda _: 1 / 0, schema=LATE.schema))
    assert (first.already_landed, again.already_landed, again.version) == (False, True, first.version)
    days.assert_holds(HISTORY, LATE)
    days.score(EARLIER, mode="overwrite")
    assert append(LATE).already_landed
    assert not append(LAST_DAY, "night 12").already_landed
    days.assert_holds(HISTORY)
    assert not days.strays()


@MANY_FILES
def test_the_append_that_creates_a_destination_lands_once(target):
    assert [target.score(LATE, mode="append", job_id="a").already_landed for _ in range(2)] == [False, True]
    target.assert_holds(LATE)


@MANY_FILES
def test_what_would_lose_or_double_rows_is_refused(days):
    refused = [
        (
            pb.scan(HISTORY, where=LAST),
            {"mode": "overwrite"},
            'drop 9 other.*overwrite_partitions.*where="true"',
        ),
        (HISTORY.clear(), {"mode": "overwrite"}, 'would empty.*overwrite_partitions.*where="true"'),
        (
            HISTORY,
            {"mode": "overwrite", "replace_where": LAST},
            "day = 2025-03-0. lies outside `replace_where`",
        ),
        (
            LATE.with_columns(day=None),
            {"mode": "overwrite", "replace_where": LAST},
            "day = null lies outside",
        ),
        (LATE, {"mode": "overwrite", "replace_where": "day >= 2025-03-10"}, "day"),
        (LATE, {"mode": "overwrite", "replace_where": "dya = '2025-03-10'"}, "Did you mean 'day'"),
        (LATE, {"mode": "overwrite", "replace_where": "false"}, "no row can meet"),
        (LATE.with_columns(extra=1), {"mode": "overwrite_partitions"}, "no column 'extra'"),
        (LATE.drop("day"), {"mode": "overwrite_partitions"}, "lack its column 'day'"),
        (LATE.with_columns(day=datetime(2025, 3, 10, 8)), {"mode": "append"}, "Date cannot hold exactly"),
        (LATE.cast({"day": pl.Datetime("us", "UTC")}), {"mode": "append"}, "'day' is Date there"),
        (LATE, {"mode": "append", "replace_where": LAST}, '`replace_where` goes with mode="overwrite"'),
        (LATE, {"mode": "append", "key": "id"}, '`key` goes with mode="merge"'),
        (LATE, {"mode": "overwrite", "job_id": "a"}, '`job_id` goes with mode="append"'),
        (LATE, {"mode": "append", "job_id": ""}, "not empty"),
        (LATE, {"mode": "merge"}, "needs `key`"),
    ]
    merge = {"mode": "merge", "key": "id"}
    if days.kind == "folder":
        refused += [
            (LATE, merge, "needs a table"),
            (LATE, {"mode": "overwrite", "replace_where": "id > 500"}, "only whole partitions"),
        ]
    else:
        refused += [
            (pl.concat([LATE, LATE.tail(1)]), merge, "Several new rows have id = 1199"),
            (LATE.with_columns(pl.col("id").shift()), merge, "'id' has null"),
            (LATE, merge | {"key": "di"}, "`key` column 'di'"),
        ]
    version = days.version()
    for rows, how, message in refused:
        with pytest.raises(pb.PlboostError, match=message):
            days.score(rows, **how)
    days.score(HISTORY.clear(), mode="overwrite_partitions")
    days.assert_holds(HISTORY)
    assert days.version() == version


@MANY_FILES
def test_a_filtered_overwrite_passes_if_it_drops_no_partition_or_insists(days):
    days.score(pb.scan(HISTORY, where="day > '2025-01-01'"), mode="overwrite")
    days.score(pb.scan(HISTORY, where="id >= 20"), mode="overwrite")
    days.assert_holds(HISTORY.tail(180))
    days.score(pb.scan(HISTORY.with_columns(extra=1), where=LAST), mode="overwrite", replace_where="TRUE")
    days.assert_holds(LAST_DAY.with_columns(extra=1))


def test_partitions_cannot_be_replaced_where_there_are_none(target):
    for _ in range(2):
        with pytest.raises(pb.PlboostError, match="partitions"):
            target.score(LATE, mode="overwrite_partitions", partition_by=None)
        target.score(HISTORY, mode="overwrite", partition_by=None)
    target.assert_holds(HISTORY)


@pytest.mark.parametrize("target", ["folder", "delta"], indirect=True)
@pytest.mark.parametrize("dtype", [pl.String, pl.Categorical])
def test_empty_text_is_no_partition(target, dtype):
    with pytest.raises(pb.PlboostError, match="'region' holds empty text"):
        target.score(claims(2).with_columns(region=pl.Series(["north", ""], dtype=dtype)))
    assert not target.exists()
