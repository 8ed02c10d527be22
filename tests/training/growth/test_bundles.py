"""Features share a byte where they can, and no tree or model shows it."""

from unittest.mock import patch

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from many_threads import threads
from one_tree import Growth, random_rows, rows_of_nodes, splits_of
from textbook import seeds

import plboost as pb
from plboost.training.growth import bundles
from plboost.training.growth.bundles import Bundles, bundle

bin_counts = st.lists(st.sampled_from([2, 2, 3, 5, 17, 128, 256]), min_size=1, max_size=12)


def in_small_tables():
    return patch.object(bundles, "_ROWS_FOR_A_CODE", 1)


@given(seeds, bin_counts, st.sampled_from([0, 1, 100, 3000]), st.integers(0, 12))
def test_every_bin_can_be_read_back(seed, n_bins, rows, count):
    bins = random_rows(seed, rows, n_bins)[0]
    with in_small_tables():
        found = bundle(codes := bins.copy(), np.array(n_bins)).first(count)
    assert found.firsts[-1] == min(count, len(n_bins))
    for feature, column in enumerate(found.column_of):
        assert found.firsts[column] <= feature < found.firsts[column + 1]
        assert (codes[column] < found.sizes[column]).all()
        np.testing.assert_array_equal(found.bin_of[feature, codes[column]], bins[feature])


def test_a_one_hot_encoding_takes_one_byte_and_so_do_eight_flags():
    random = np.random.default_rng(0)
    one_hot = random.integers(200, size=20_000) == np.arange(200)[:, None]
    bins = 1 + np.vstack([random.integers(2, size=(8, 20_000)), random.integers(255, size=20_000), one_hot])
    found = bundle(bins.astype(np.uint8), bins.max(axis=1) + 1)
    assert (found.firsts.tolist(), found.sizes.tolist()) == ([0, 8, 9, 209], [256, 256, 200])


@given(seeds, bin_counts, st.sampled_from([1, 2, 6]), st.booleans(), st.booleans(), st.sampled_from([3, 9]))
def test_a_tree_is_the_same_with_bundles(seed, n_bins, count, has_hessian, wide, depth):
    bins, gradient, hessian = random_rows(seed, 1500, n_bins := [3, 2, *n_bins])
    rows = bins, n_bins, gradient, hessian if has_hessian else None
    kinds = {"is_categorical": np.arange(len(n_bins)) % 3 == 0}
    options = {"wide": wide, "max_depth": depth, "max_features": 0.7, "kinds": kinds}
    with threads(count), in_small_tables():
        growth = Growth(*rows, **options, bundled=True)
        tree = growth.tree()
    assert growth.bundles.is_shared.any()
    assert splits_of(tree) == splits_of(Growth(*rows, **options).tree())
    at = tree.final_of[growth.at] if len(tree.final_of) else growth.at
    assert (tree.nodes["left"][at] == at).all() and rows_of_nodes(tree, bins)[at, np.arange(1500)].all()


@pytest.mark.parametrize(
    "options",
    [{"n_estimators": 8, "subsample": 0.5}, {"n_estimators": 3, "histograms": "polars"}, {"validation": 0.3}],
)
def test_a_model_is_the_same_with_bundles(options):
    random = np.random.default_rng(1)
    table = pl.DataFrame({"kind": random.integers(12, size=9000), "rooms": random.integers(4, size=9000)})
    noise = random.normal(size=9000)
    table = table.with_columns(y=pl.col("kind") % 5 * pl.col("rooms") + noise).to_dummies("kind")
    model = pb.fit(table, "y", **options)
    with patch("plboost.training.table.bundle", lambda _, n_bins: Bundles.none(n_bins)):
        assert pb.fit(table, "y", **options).predict(table).equals(model.predict(table))
