"""Columns that are mostly one code give the histograms that a visit to every row gives."""

from unittest.mock import patch

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from many_threads import threads
from one_tree import Growth, random_rows
from test_histograms import check_every_step
from textbook import seeds

import plboost as pb
from plboost.training.growth import sparse
from plboost.training.growth.packing import RUN_ROWS
from plboost.training.growth.sparse import Sparse


def mostly_one_code(seed, rows, shares):
    n_bins = [[256, 7, 40][column % 3] for column in range(len(shares))]
    bins, gradient, hessian = random_rows(seed, rows, n_bins)
    random = np.random.default_rng(seed)
    for values, count, share in zip(bins, n_bins, shares, strict=True):
        values[random.random(rows) >= share] = random.integers(count)
    return bins, n_bins, gradient, hessian


def test_only_runs_of_sparse_columns_are_listed():
    bins = mostly_one_code(0, 5000, [1, 0.01, 0.01, 0.01, 0.5, *[0.05] * 4, 1, 1, *[0] * 4])[0]
    found = Sparse.room_for(bins)
    assert found.columns["dense_run"].tolist() == [5, 4, 3, 2, 1, 0, 0, 0, 0, 2, 1, 0, 0, 0, 0]
    found.find(bins, 4990)
    for values, (dense_run, _, first, end) in zip(bins[:, :4990], found.columns, strict=True):
        if not dense_run:
            rows = np.flatnonzero(values != np.bincount(values).argmax())
            np.testing.assert_array_equal(
                [found.rows[first:end], found.codes[first:end]], [rows, values[rows]]
            )


@settings(max_examples=25)
@given(seeds, st.integers(0, 5), st.sampled_from([1, 2, 6]), st.booleans(), st.booleans())
def test_histograms_are_the_sums_of_their_rows(seed, dense, count, has_hessian, wide):
    shares = [*[1] * dense, 0, 0.01, 0.05, 0.06, 1, *[0.03] * 5]
    bins, n_bins, gradient, hessian = mostly_one_code(seed, 2500, shares)
    rows = bins, n_bins, gradient, hessian if has_hessian else None
    assert len(Sparse.room_for(bins).rows)
    with threads(count):
        assert check_every_step(Growth(*rows, wide=wide), *rows) > 1


def test_more_rows_than_a_packed_count_holds():
    bins, n_bins, gradient, _ = mostly_one_code(1, RUN_ROWS + 70_000, [0.02] * 8)
    rows = bins, n_bins, gradient // 2**10, None
    with threads(1):
        assert check_every_step(Growth(*rows, max_depth=2), *rows) == 2


@pytest.mark.parametrize("options", [{"subsample": 1.0}, {"subsample": 0.4, "weight": "w"}])
def test_a_model_is_the_same_as_with_dense_columns(options):
    random = np.random.default_rng(2)
    amounts = random.lognormal(size=(6000, 12)) * (random.random((6000, 12)) < 0.05)
    table = pl.DataFrame(amounts).with_columns(pl.nth(range(5)).replace(0, None), w=random.random(6000) + 1)
    table = table.with_columns(y=amounts.sum(axis=1) + random.normal(size=6000))
    model = pb.fit(table, "y", n_estimators=20, **options)
    with patch.object(sparse, "_FEWEST_ROWS", 10**9):
        assert pb.fit(table, "y", n_estimators=20, **options).predict(table).equals(model.predict(table))
