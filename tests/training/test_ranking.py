"""The listwise loss."""

import numpy as np
import polars as pl
import pytest
from scipy.special import softmax
from sklearn.metrics import ndcg_score

import plboost as pb

TEXTBOOK = {"min_samples_leaf": 1, "l2_regularization": 0, "subsample": 1, "max_features": 1}


def results(queries, seed=0):
    """A query's own level hides the order inside it from a regression. Its rows are scattered."""
    random, query = np.random.default_rng(seed), np.arange(queries).repeat(8)
    good, other = random.normal(size=(2, len(query)))
    relevance = (good + random.normal(size=queries)[query] + 1.5).round().clip(0, 4)
    rows = pl.DataFrame({"query": query, "good": good, "other": other, "relevance": relevance})
    return rows.sample(fraction=1, shuffle=True, seed=0)


def rank(rows, **options):
    return pb.fit(rows, "relevance", loss="ranking", group="query", **options)


def test_a_leaf_is_newtons_step_on_each_querys_softmax():
    rows = results(30).with_columns(good=pl.col("good") > 0).drop("other")
    model = rank(rows, n_estimators=3, learning_rate=0.5, max_depth=1, **TEXTBOOK)
    query, side, y = (rows[name].to_numpy() for name in rows.columns)
    scores = np.zeros(len(rows))
    for _ in range(3):
        gradient, hessian = np.zeros((2, len(rows)))
        for own in (query == each for each in np.unique(query[y > 0])):
            share = softmax(scores[own])
            gradient[own], hessian[own] = softmax(y[own] * np.log(2)) - share, share * (1 - share)
        scores += 0.5 * (np.bincount(side, gradient) / np.bincount(side, hessian))[side * 1]
    assert model.predict(rows).to_numpy() == pytest.approx(scores)


def test_the_default_fit_is_stopped_by_ndcg_and_orders_new_queries():
    model, new = rank(results(150)), results(100, seed=1).sort("query")
    assert model.features == ["good", "other"]
    assert model.history["validation_ndcg"][-1] > 0.95
    actual, scores = (values.to_numpy().reshape(-1, 8) for values in (new["relevance"], model.predict(new)))
    has_relevant = actual.max(axis=1) > 0
    expected = ndcg_score(2 ** actual[has_relevant] - 1, scores[has_relevant], k=10)
    assert model.evaluate(new)["ndcg"].item() == pytest.approx(expected)
    assert expected > 0.97


def test_queries_of_one_row_or_with_nothing_relevant_do_no_harm():
    rows = results(40).with_columns(pl.col("good", "other").round())
    lone = rows[:20].with_columns(query=pl.int_range(100, 120), relevance=pl.lit(4.0))
    barren = rows[:20].with_columns(query=pl.lit(200, pl.Int64), relevance=pl.lit(0.0))
    options = {"n_estimators": 5, "max_depth": 2, "learning_rate": 0.3} | TEXTBOOK
    padded = rank(pl.concat([rows, lone, barren]), **options)
    assert padded.predict(rows).to_numpy() == pytest.approx(rank(rows, **options).predict(rows).to_numpy())


def test_a_query_never_straddles_the_holdout():
    sizes = []

    def watch(y, prediction, weight):
        return y.count() + 0 * prediction.sum()

    rank(
        results(50),
        validation=0.3,
        n_estimators=1,
        metric=pb.Metric("rows", watch, higher_is_better=True),
        callbacks=[lambda done: sizes.append(done.metric)],
    )
    assert sizes == [15 * 8]


def test_ranking_needs_a_group_and_a_relevance():
    with pytest.raises(pb.PlboostError, match="needs `group`"):
        pb.fit(results(5), "relevance", loss="ranking")
    with pytest.raises(pb.PlboostError, match="relevance from 0 to 100"):
        rank(results(5).with_columns(relevance=-1))
