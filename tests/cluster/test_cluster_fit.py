"""A fit on a cluster gives the model of a local fit."""

import logging
import pickle
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from dask_cluster import (  # noqa: F401
    SMALL,
    alive_on_workers,
    assert_fits_alike,
    assert_same_model,
    client,
    eventually,
    files,
    policies,
    write_uneven,
)
from distributed import Client
from lakehouse import Target

import plboost as pb
from plboost.cli import main
from plboost.cluster import connections, table, workers
from plboost.cluster.pieces import Cutter
from plboost.cluster.shard import ClusterShard
from plboost.io.sources import open_source

# ruff: noqa: F811

LOSSES = [
    ("y", pb.SquaredError()),
    ("y", pb.AbsoluteError()),
    ("claims", pb.AbsoluteError()),
    ("y", pb.Huber()),
    ("claims", pb.Huber(alpha=0.2)),
    ("y", pb.Huber(delta=1.0, leaf="mean_gradient")),
    ("y", pb.Quantile([0.05, 0.9])),
    ("claims", pb.Poisson()),
    ("amount", pb.Gamma()),
    ("claims", pb.Tweedie(1.5)),
    ("lapsed", pb.LogLoss()),
]


@pytest.mark.parametrize(("target", "loss"), LOSSES, ids=str)
@pytest.mark.parametrize("columns", [{}, {"weight": "weight", "offset": "offset"}], ids=["plain", "weighted"])
def test_each_loss_on_uneven_empty_and_sorted_files(client, files, target, loss, columns):
    model = assert_fits_alike(client, files, target, loss=loss, **columns)
    assert model.booster.ensembles[0].is_split.sum() > 10


@pytest.mark.parametrize(
    "options",
    [
        {"loss": "huber", "monotone": {"gappy": 1}, "interactions": [["gappy", "region"], ["smooth"]]},
        {"subsample": 0.5, "max_features": 0.5, "seed": 3, "weight": "weight"},
        {"max_depth": None, "max_leaf_nodes": 12, "max_bins": 16},
        {"max_depth": 9, "min_samples_leaf": 2, "loss": "absolute_error", "n_estimators": 2},
        {"max_depth": 0, "loss": "absolute_error", "init": 5.0},
        {"n_estimators": 0},
        {"histograms": "polars"},
        {"n_estimators": None, "learning_rate": 0.9, "early_stopping_rounds": 2},
    ],
    ids=str,
)
def test_options(client, files, options):
    assert_fits_alike(client, files, **options)


@pytest.mark.parametrize("options", [{"subsample": 1.0}, {"subsample": 0.5, "weight": "w"}], ids=str)
def test_workers_bundle_flags_and_skip_zeros_each_in_their_own_way(client, tmp_path, options):
    random, rows = np.random.default_rng(0), 16_000
    kind, amounts = (
        random.integers(30, size=rows),
        random.random((rows, 9)) * (random.random((rows, 9)) < 0.05),
    )
    y = kind % 4 + amounts.sum(axis=1) * 9 + random.normal(size=rows)
    frame = pl.DataFrame(amounts).with_columns(kind=kind, y=y, w=random.random(rows) + 1)
    frame = frame.sort("kind").to_dummies("kind")
    data = write_uneven(frame, tmp_path / "flags")
    options = SMALL | {"features": None} | options
    assert_same_model(pb.fit(data, "y", client=client, **options), pb.fit(data, "y", **options), frame)


@pytest.mark.parametrize("validation", [0.3, policies(500)], ids=["share", "table"])
def test_early_stopping(client, files, validation):
    options = {"n_estimators": 50, "learning_rate": 1.0, "early_stopping_rounds": 2}
    assert 0 < assert_fits_alike(client, files, loss="huber", validation=validation, **options).n_trees < 48


def test_default_options_on_real_data(client):
    flights = Path(__file__).parents[2] / "examples" / "data" / "nyc_flights_sample.parquet"
    on_cluster, local = (
        pb.fit(flights, "arr_delay", n_estimators=20, client=each) for each in (client, None)
    )
    assert_same_model(on_cluster, local, pl.read_parquet(flights))


def test_many_categories_in_more_rows_than_the_sample(client):
    shop = (pl.col("smooth").abs() * 200 + pl.col("id") % 50).cast(pl.Int32).cast(pl.String)
    rows = policies(120_000).with_columns(region=shop.cast(pl.Categorical))
    on_cluster, local = (pb.fit(rows, "y", client=each, **SMALL) for each in (client, None))
    assert_same_model(on_cluster, local, rows)


def test_continuing_a_model(client, files):
    assert assert_fits_alike(client, files, init=pb.fit(files, "y", **SMALL)).n_trees == 8


def test_several_pieces_on_a_worker_cost_no_more_round_trips(client, files, monkeypatch, caplog):
    caplog.set_level(logging.DEBUG, "plboost")
    assert_fits_alike(client, files)
    monkeypatch.setattr(table, "PIECE_ROWS", 100)
    assert_fits_alike(client, files)
    one, several = (record.args[-1] for record in caplog.records if "traffic" in record.msg)
    # Survey, load, size and start; then gradients, three levels, leaves and the loss for each tree.
    assert one.round_trips == several.round_trips == 4 + 4 * 6
    assert_fits_alike(client, files, loss="huber", weight="weight")


@pytest.mark.parametrize("loss", ["squared_error", "huber"])
def test_pieces_with_no_rows(client, monkeypatch, loss):
    monkeypatch.setattr(table, "PIECE_ROWS", 10)
    rows = policies(80).with_columns(pl.col("weight") * (pl.col("id") > 60))
    assert_fits_alike(client, rows, loss=loss, weight="weight", validation=0.1, features=["smooth"])
    assert_fits_alike(client, rows.head(9), loss=loss, validation=0.3, features=["smooth"])
    assert_fits_alike(client, rows.head(1), loss=loss)


def test_millions_of_rows_and_the_traffic_for_them(client, tmp_path, caplog):
    """Bins come from a sample here, cells are wide, and one bin has more rows than a packed count holds."""
    caplog.set_level(logging.DEBUG, "plboost")
    random, size = np.random.default_rng(0), 2_400_000
    smooth, rare = random.normal(size=size), random.random(size) < 0.05
    rows = pl.DataFrame({"smooth": smooth, "rare": rare, "y": smooth + 9 * rare + random.normal(size=size)})
    options = {"loss": "huber", "n_estimators": 3, "max_depth": 3, "subsample": 1.0, "max_features": 1.0}
    for count in (size // 3, size):
        folder = write_uneven(rows.head(count), tmp_path / str(count))
        assert_same_model(
            pb.fit(folder, "y", client=client, **options), pb.fit(folder, "y", **options), rows.head(1000)
        )
    fewer, more = (record.args[-1] for record in caplog.records if "traffic" in record.msg)
    assert more.bytes_received < 1.5 * fewer.bytes_received


@pytest.mark.parametrize("target", ["y", "claims"])
def test_weighted_leaves_large_enough_to_be_bracketed(client, target):
    assert_fits_alike(client, policies(120_000), target, loss="huber", weight="weight", max_depth=2)


@pytest.mark.parametrize("kind", ["delta", "iceberg"])
def test_a_pinned_table_version(client, tmp_path, kind):
    lake, rows = Target(kind, tmp_path / "lake"), policies().cast({"region": pl.String, "id": pl.Int64})
    if kind == "delta":
        rows.write_delta(lake.address)
    else:
        lake.catalog().create_table("risk.scores", rows.to_arrow().schema).append(rows.to_arrow())
    lake.table().delete("steps = 2")
    pinned = pb.scan(lake.table(), where="id > 100")
    lake.table().delete("steps = 3")
    expected = pb.fit(rows.filter(pl.col("steps") != 2, pl.col("id") > 100), "y", **SMALL)
    assert_same_model(pb.fit(pinned, "y", client=client, **SMALL), expected)


def test_other_sources(client, files, tmp_path):
    policies().write_csv(tmp_path / "policies.csv")
    policies().write_parquet(tmp_path / "hive", partition_by="steps")
    for data in (
        pb.scan(tmp_path / "policies.csv", where="steps > 0"),
        pb.scan(tmp_path / "hive", where="steps > 3"),
        pl.scan_parquet(files).filter(pl.col("smooth") > -1).with_columns(pl.col("y") * 2),
        policies().lazy().sort("smooth"),
    ):
        assert_fits_alike(client, data)


def test_a_filter_that_keeps_one_corner_is_shared_evenly(client, files):
    pieces = Cutter(client, pb.scan(files, where="id >= 5800")).cut(lambda rows: 2)
    first, second = (piece.frame.collect()["id"].to_list() for piece in pieces)
    assert first + second == list(range(5800, 6000))
    assert abs(len(first) - len(second)) <= 50


def test_a_piece_of_a_frame_carries_only_its_rows(client):
    rows = policies().select("y", text=pl.col("smooth").cast(pl.String))
    pieces = Cutter(client, open_source(rows)).cut(lambda rows: 4)
    assert max(len(pickle.dumps(piece)) for piece in pieces) < len(pickle.dumps(rows.lazy())) / 3


def test_messages_can_go_through_the_scheduler(client, files):
    with Client(client.scheduler.address, direct_to_workers=False, set_as_default=False) as distant:
        assert_fits_alike(distant, files, loss="huber")


def test_the_command_line(client, files, tmp_path):
    arguments = ["fit", str(files), "--target", "y", "--n-estimators", "3", "--max-depth", "2", "-o"]
    assert not main([*arguments, str(tmp_path / "a.json"), "--scheduler", client.scheduler.address])
    assert not main([*arguments, str(tmp_path / "b.json")])
    assert_same_model(pb.load(tmp_path / "a.json"), pb.load(tmp_path / "b.json"))


def test_workers_free_dropped_shards_and_then_everything(client, files, monkeypatch):
    held, add_grown = [], ClusterShard.add_grown

    def counting(*arguments):
        held.append(alive_on_workers(client, "LocalShard"))
        add_grown(*arguments)

    assert eventually(lambda: alive_on_workers(client, "LocalShard") == [0, 0])
    monkeypatch.setattr(ClusterShard, "add_grown", counting)
    options = SMALL | {"n_estimators": 1, "validation": 0.2, "loss": pb.Quantile([0.1, 0.5, 0.9])}
    pb.fit(files, "y", client=client, **options)
    assert held == [[2, 2]] * 3
    assert eventually(lambda: alive_on_workers(client, "LocalTable") == [0, 0])
    assert alive_on_workers(client, "LocalShard") == [0, 0]


def own_loss(leaf=None, gradient=None):
    class Mine(pb.Loss):
        def value(self, y, f):
            return (y - f).abs()

        def negative_gradient(self, y, f):
            return (gradient or pl.Expr.tanh)(y - f)

        def leaf_value(self, y, f, rows):
            return super().leaf_value(y, f, rows) if leaf is None else leaf(y - f, rows)

    return Mine()


def winsorised_mean(residual, rows):
    centre = rows.mean(residual)
    spread = rows.quantile((residual - centre).abs(), 0.8)
    return centre + rows.mean((residual - centre).clip(-spread, spread))


@pytest.mark.parametrize("weight", [None, "weight"])
def test_a_users_loss_with_nested_statistics(client, files, weight):
    assert_fits_alike(client, files, loss=own_loss(winsorised_mean), weight=weight)


@pytest.mark.parametrize(
    "leaf",
    [
        lambda residual, rows: residual.median(),
        lambda residual, rows: rows.sum(residual) / rows.weight.sum(),
        lambda residual, rows: rows.sum(residual) / pl.len(),
        lambda residual, rows: rows.mean(residual.clip(-residual.std(), residual.std())),
        lambda residual, rows: rows.mean(residual.max()),
    ],
)
def test_an_inexact_leaf_is_refused_before_any_row_is_read(client, files, monkeypatch, leaf):
    monkeypatch.delattr(table, "Cutter")
    with pytest.raises(pb.PlboostError, match=r"Mine\.leaf_value .* rows\.sum, rows\.mean"):
        pb.fit(files, "y", client=client, loss=own_loss(leaf), **SMALL)


def test_a_gradient_that_looks_at_other_rows_is_refused(client, files):
    with pytest.raises(pb.PlboostError, match=r"Mine\.negative_gradient .* other rows"):
        pb.fit(files, "y", client=client, loss=own_loss(gradient=lambda r: r / r.std()), **SMALL)


@pytest.mark.parametrize(
    ("step", "query"),
    [
        ("JOIN", lambda rows: rows.join(rows.select("id"), on="id")),
        ("UNIQUE", lambda rows: rows.unique("id")),
        ("SORT", lambda rows: rows.sort("steps")),
        ("shuffle", lambda rows: rows.with_columns(pl.col("y").shuffle())),
    ],
)
def test_a_query_without_a_fixed_order_is_refused(client, files, step, query):
    with pytest.raises(pb.PlboostError, match=f"{step}.*sink_parquet"):
        pb.fit(query(pl.scan_parquet(files)), "y", client=client, **SMALL)


def test_bad_data_is_refused_as_it_is_locally(client, files):
    with pytest.raises(pb.PlboostError, match=f"is not in {(policies()['y'] < 0).sum():,} of the rows"):
        pb.fit(files, "y", client=client, loss="poisson", **SMALL)
    for nothing in (pb.scan(files, where="id > 99999"), policies().clear()):
        with pytest.raises(pb.PlboostError, match="The data has no rows"):
            pb.fit(nothing, "y", client=client, **SMALL)


def test_a_damaged_file_is_named(client, tmp_path):
    damaged = write_uneven(policies(), tmp_path / "data") / "4.parquet"
    with damaged.open("r+b") as file:
        file.write(b"PAR1" + b"\xff" * 50_000)
    with pytest.raises(pb.PlboostError, match=r"Cannot read .*4\.parquet"):
        pb.fit(damaged.parent, "y", client=client, **SMALL)


def test_other_versions_on_the_workers_are_refused(client, files, monkeypatch):
    for module, data in ((connections, policies()), (workers, files)):
        monkeypatch.setattr(module, "versions", lambda: "plboost 0.0.1")
        with pytest.raises(pb.PlboostError, match=r"the driver has plboost 0\.0\.1"):
            pb.fit(data, "y", client=client, **SMALL)


def test_something_other_than_a_client_is_refused(client, files):
    with pytest.raises(pb.PlboostError, match=r"must be a dask\.distributed\.Client, not LocalCluster"):
        pb.fit(files, "y", client=client.cluster, **SMALL)
