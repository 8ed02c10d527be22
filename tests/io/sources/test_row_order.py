"""A query's rows are matched to results by position only if their order is fixed."""

import numpy as np
import polars as pl
import pytest
from lakehouse import claims, claims_model
from polars.io.plugins import register_io_source

import plboost as pb
from plboost.data.batches import Stream, batches
from plboost.io.sources import open_source
from plboost.io.sources.plans import last_step, scans_table

ID = pl.col("id")


@pytest.fixture(scope="module")
def rows(tmp_path_factory):
    path = tmp_path_factory.mktemp("order") / "claims.parquet"
    claims(2000).write_parquet(path, row_group_size=100)
    return pl.scan_parquet(path)


def joined(rows, **how):
    return rows.drop("age").join(rows.select("id", "age"), on="id", **how)


def regional(rows, **how):
    means = rows.group_by("region").agg(pl.col("age").mean())
    return rows.drop("age").join(means, on="region", **how)


UNFIXED = [
    ("JOIN", joined),
    ("JOIN", lambda rows: joined(rows.collect().lazy(), how="left").filter(ID > 3).head(50)),
    ("JOIN", lambda rows: joined(rows, how="full", coalesce=True, maintain_order="left")),
    ("JOIN", lambda rows: joined(rows).map_batches(lambda batch: batch)),
    ("JOIN", lambda rows: joined(rows.sort("id"))),
    ("JOIN", lambda rows: joined(rows).unique("id", maintain_order=True)),
    ("GROUP BY", lambda rows: rows.group_by("region").agg(pl.col("age").mean())),
    ("GROUP BY", lambda rows: regional(rows, maintain_order="right")),
    ("GROUP BY", lambda rows: rows.sql("SELECT region, avg(age) AS age FROM self GROUP BY region")),
    ("UNIQUE", lambda rows: rows.unique("id")),
    ("UNION", lambda rows: pl.union([rows, rows])),
    ("UNION", lambda rows: pl.union([rows, rows.head(5)])),
    ("SORT", lambda rows: rows.sort("region")),
    ("SORT", lambda rows: joined(rows).sort("region", maintain_order=True).with_columns(z=1)),
    ("shuffle", lambda rows: rows.with_columns(pl.col("age").shuffle())),
    ("shuffle", lambda rows: rows.sort(ID.shuffle())),
    ("sample", lambda rows: rows.filter(ID.is_in(ID.sample(100).implode()))),
]
FIXED = [
    lambda rows: rows.filter(ID > 5).with_columns(note=pl.lit("JOIN .shuffle(")).head(900),
    lambda rows: joined(rows, how="left", maintain_order="left"),
    lambda rows: regional(rows, maintain_order="left"),
    lambda rows: joined(rows).sort("id"),
    lambda rows: joined(rows).sort("region", "id").filter(ID > 5).head(700),
    lambda rows: joined(rows).sort("id").drop("id"),
    lambda rows: joined(rows).sort(-ID),
    lambda rows: joined(rows).sort("id").sort("region", maintain_order=True),
    lambda rows: pl.union([rows, rows]).sort("id"),
    lambda rows: rows.sort("region", maintain_order=True),
    lambda rows: rows.group_by("region", maintain_order=True).agg(pl.col("age").max()),
    lambda rows: rows.group_by("region").agg(pl.col("age").mean()).sort("region"),
    lambda rows: rows.unique("region", keep="first", maintain_order=True),
    lambda rows: rows.drop("age").join_asof(rows.select("id", "age"), on="id"),
    lambda rows: pl.concat([rows, rows]).with_row_index(),
    lambda rows: rows.filter(pl.int_range(pl.len()).shuffle(seed=1) < 100),
]


@pytest.mark.parametrize(("step", "query"), UNFIXED)
def test_an_open_order_is_refused(rows, step, query):
    assert not open_source(query(rows)).has_fixed_order
    for method in (claims_model().predict, claims_model().explain):
        with pytest.raises(pb.PlboostError, match=rf"{step}.*model\.expr\(\)"):
            method(query(rows))


@pytest.mark.parametrize("query", FIXED)
def test_a_fixed_order_gives_each_row_its_own_prediction(rows, query):
    assert np.array_equal(claims_model().predict(query(rows)), claims_model().predict(query(rows).collect()))


def test_a_job_takes_any_order_since_it_writes_the_rows_too(rows, tmp_path):
    claims_model().score(joined(rows), tmp_path / "out.parquet")
    written = pl.read_parquet(tmp_path / "out.parquet")
    assert written["prediction"].equals(claims_model().predict(written))


def test_a_plan_shows_its_files_and_reads_no_row(tmp_path):
    def never(*_):
        raise AssertionError("read")

    claims().write_delta(tmp_path / "table")
    for name in "ab":
        claims().write_csv(tmp_path / f"{name}.csv")
    table, loose = pl.scan_delta(tmp_path / "table").filter(ID < 0), pl.scan_csv(tmp_path / "*.csv")
    schema = claims().schema
    others = [Stream(never, schema, ("mine",)).lazy(), register_io_source(never, schema=schema)]
    steps = last_step(pl.concat([table, loose, *others], how="vertical_relaxed")).walk()
    assert [(step.format, step.files) for step in steps if step.files] == [
        ("parquet", [str(file) for file in (tmp_path / "table").rglob("*.parquet")]),
        ("csv", [str(tmp_path / "a.csv"), str(tmp_path / "b.csv")]),
        (None, ["mine"]),
    ]
    assert scans_table(table) and not scans_table(loose)


@pytest.mark.parametrize(
    "query",
    [
        lambda rows: rows,
        lambda rows: rows.select("region", "id").filter(ID % 7 == 0),
        lambda rows: rows.head(45).filter(ID > 10),
        lambda rows: rows.filter(ID > 10).slice(30, 45).select("age"),
        lambda rows: rows.select(pl.len()),
    ],
)
def test_a_stream_answers_queries_as_a_frame_does(query):
    stream = Stream(lambda names: claims().select(names).iter_slices(20), claims().schema, ())
    assert pl.concat(batches(query(stream.lazy()))).equals(query(claims()))
