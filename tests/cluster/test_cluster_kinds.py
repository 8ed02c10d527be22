"""Classes, ranking, exposure, groups, time and derived features give the local model on a cluster too."""

from datetime import date
from functools import cache

import numpy as np
import polars as pl
import pytest
from dask_cluster import (  # noqa: F401
    FEATURES,
    SMALL,
    alive_on_workers,
    assert_same_model,
    client,
    eventually,
    policies,
    write_uneven,
)

import plboost as pb
from plboost.cluster.shard import ClusterShard

# ruff: noqa: F811


@cache
def visits():
    """Sorted by the target, so that each piece lacks some classes and has a part of every query."""
    random, rows = np.random.default_rng(1), policies(3000)
    rank, days = pl.col("id") / len(rows), pl.Series(random.integers(0, 800, len(rows)))
    return rows.with_columns(
        band=pl.format("band {}", (rank**2 * 4).cast(pl.Int8)),
        answer=pl.when("lapsed").then(pl.lit("yes")).otherwise(pl.lit("no")),
        relevance=(rank**3 * 4).cast(pl.Int8),
        query=pl.format("query {}", pl.Series(random.integers(0, 200, len(rows)))),
        shop=pl.format("shop {}", (rank * 400 + pl.Series(random.normal(0, 20, len(rows)))).cast(pl.Int32)),
        years=pl.Series(random.random(len(rows)) + 0.1),
        day=pl.lit(date(2020, 1, 1)) + pl.duration(days=days),
        sales=pl.col("smooth") + days / 20 + days % 7,
    )


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    return write_uneven(visits(), tmp_path_factory.mktemp("cluster") / "visits")


def assert_alike(client, files, target, **options):
    on_cluster, local = (pb.fit(files, target, client=each, **SMALL | options) for each in (client, None))
    assert_same_model(on_cluster, local, visits())
    assert on_cluster.booster.ensembles[0].is_split.sum() > 3
    return on_cluster


CHOSEN = {"n_estimators": None, "learning_rate": 0.9, "early_stopping_rounds": 2, "max_depth": 2}
KINDS = {
    "classes": ("band", {}),
    "weighted classes": ("band", {"weight": "weight", "validation": 0.3, "metric": "accuracy"}),
    "two labels": ("answer", {"validation": 0.3, "metric": "auc"}),
    "ranking": ("relevance", {"loss": "ranking", "group": "query", "subsample": 0.5, "validation": 0.3}),
    "exposure": ("claims", {"loss": "poisson", "exposure": "years", "validation": 0.3}),
    "group": ("y", {"group": "query", "validation": 0.3}),
    "category statistics": ("y", {"features": ["shop", "steps"], "weight": "weight"}),
    "category statistics of classes": ("band", {"features": ["shop", "steps"], "group": "query"}),
    "derived": (
        "sales",
        {
            "features": [*FEATURES, "day", "query"],
            "derived": [["weekday", "day"], ["ratio", "smooth", "gappy"], ["pair", "region", "query"]],
        },
    ),
}


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_of_fit(client, files, kind):
    assert_alike(client, files, KINDS[kind][0], **KINDS[kind][1])


def test_time_chooses_the_same_trend(client, files):
    assert_alike(client, files, "sales", features=["smooth", "day"], time="day", **CHOSEN)


def test_a_search_chooses_alike_and_frees_its_trials(client, files):
    def count_shards(done):
        if done.round == 1 and not done.is_trial:
            held.append(max(alive_on_workers(client, "LocalShard")))

    held, options = [], CHOSEN | {"max_depth": None, "early_stopping_rounds": 1, "learning_rate": 0.7}
    assert_alike(client, files, "y", callbacks=[count_shards], **options)
    assert 1 <= held[0] <= 4  # up to three members, and their mean
    assert eventually(lambda: alive_on_workers(client, "LocalTable") == [0, 0])


@pytest.mark.parametrize("kind", ["classes", "ranking", "category statistics"])
def test_pieces_are_made_again_in_the_middle_of_a_fit(client, files, monkeypatch, kind):
    leaves = ClusterShard.leaves

    def after_losing_every_piece(shard, *arguments):
        shard._crew._to_build.update(range(shard._crew.n_pieces))
        return leaves(shard, *arguments)

    monkeypatch.setattr(ClusterShard, "leaves", after_losing_every_piece)
    assert_alike(client, files, KINDS[kind][0], **KINDS[kind][1])


@pytest.mark.parametrize("kind", ["classes", "ranking", "exposure", "derived"])
def test_a_cluster_finishes_a_local_checkpoint(client, files, tmp_path, kind):
    target, options = KINDS[kind]
    options, log = SMALL | options, tmp_path / "fit.log"
    pb.fit(files, target, checkpoint=log, callbacks=[lambda done: done.round == 2], **options)
    resumed = pb.fit(files, target, checkpoint=log, client=client, **options)
    assert_same_model(resumed, pb.fit(files, target, **options), visits())
    assert len(log.read_bytes().splitlines()) == 1 + options["n_estimators"]
