"""Imported models export too: deep trees, more thresholds than a byte holds, and other ideas of missing."""

from functools import cache

import numpy as np
import polars as pl
import pytest
from engines import ENGINES, assert_agrees, native
from makers import awkward_rows, frame_of, labelled_table, matrix, plain_frame, train_lightgbm, train_xgboost

import plboost as pb
from plboost.spark import batch_scorer


def chain():
    """Each value is far above the last, so every split takes off one row."""
    x = np.zeros((400, 4))
    x[:, 0] = np.arange(400)
    options = {"num_leaves": 400, "max_bin": 1000, "min_data_in_bin": 1, "min_data_in_leaf": 1}
    return train_lightgbm(x, (-1.0) ** x[:, 0] * (1 + x[:, 0] / 400), 1, categorical=(), **options)


MAKERS = {
    "zero as missing": lambda: train_lightgbm(*matrix(0), 2, zero_as_missing=True, objective="multiclass"),
    "unseen is not null": lambda: train_xgboost(*matrix(0), 2, objective="binary:logistic"),
    "hundreds of categories": lambda: train_lightgbm(
        *matrix(0, 4000, 600), 8, max_bin=1000, cat_smooth=1, max_cat_threshold=200
    ),
    "a chain": chain,
}


@cache
def imported(kind):
    maker = MAKERS[kind]()
    model = (pb.from_xgboost if "xgboost" in type(maker).__module__ else pb.from_lightgbm)(maker)
    return model, frame_of(awkward_rows(maker, 0, 200, 600 if "hundreds" in kind else 12))


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("kind", MAKERS)
def test_agrees_with_the_scorer(engine, kind):
    assert_agrees(engine, *imported(kind))


def test_the_models_under_test_are_beyond_what_training_makes():
    (deep,), (wide,) = (imported(kind)[0].booster.ensembles for kind in ("a chain", "hundreds of categories"))
    assert deep.tree_depths.max() > 300
    assert deep.bins[0].count > 255
    assert wide.bins[3].count > 255


def test_names_whose_spaces_lightgbm_replaced():
    table, signal = labelled_table(0)
    model = pb.from_lightgbm(train_lightgbm(table, signal, names="auto", categorical=None))
    rows = plain_frame(table)
    assert_agrees(native, model, rows)
    assert_agrees(native, model, rows.with_columns(car_age=pl.when(pl.col("flag") > 0).then(-1.0)))
    (scored,) = batch_scorer(model)(rows.to_arrow().to_batches())
    assert scored["prediction"].to_pylist() == model.predict(rows).to_list()
    with pytest.raises(pl.exceptions.PolarsError, match="car_age"):
        native(model, rows.drop("car age"))
