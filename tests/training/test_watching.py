"""Callbacks, the metric that picks a round, and a loss that changes between rounds."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics import mean_absolute_error, roc_auc_score
from textbook import fit_textbook, mixed_table

import plboost as pb

TABLE, UNSEEN = mixed_table(0, 200), mixed_table(1, 200)
OPTIONS = {"learning_rate": 0.5, "n_estimators": 12}
SPREAD = pb.Metric("spread", lambda y, prediction, weight: prediction.std(), higher_is_better=True)


def test_a_callback_sees_each_rounds_losses_and_metric():
    seen, watching = [], {"validation": UNSEEN, "early_stopping_rounds": 99, "metric": "mae"}
    pb.fit(TABLE, "y", callbacks=[seen.append], **watching, **OPTIONS)
    whole = pb.fit(TABLE, "y", **OPTIONS)
    assert [done.round for done in seen] == list(range(1, 13))
    for done in seen:
        fitted, predicted = (whole.predict(rows, n_trees=done.round) for rows in (TABLE, UNSEEN))
        assert done.loss == pytest.approx(((TABLE["y"] - fitted) ** 2).mean() / 2)
        assert done.validation_loss == pytest.approx(((UNSEEN["y"] - predicted) ** 2).mean() / 2)
        assert done.metric == pytest.approx(mean_absolute_error(UNSEEN["y"], predicted))
        assert not done.is_trial and done.quantile is None


@pytest.mark.parametrize("loss", ["huber", "gamma", pb.Quantile([0.2, 0.8])])
def test_true_stops_the_fit_and_keeps_the_model(loss):
    table, after = mixed_table(0, 200, pb.Gamma()), []
    stops = [lambda done: np.equal(done.round, 4), after.append]
    stopped = pb.fit(table, "y", loss=loss, callbacks=stops, **OPTIONS)
    assert stopped.fingerprint == pb.fit(table, "y", loss=loss, **OPTIONS | {"n_estimators": 4}).fingerprint
    levels = loss.alpha if isinstance(loss, pb.Quantile) else [None]
    assert [(done.quantile, done.round) for done in after] == [(q, at) for q in levels for at in range(1, 5)]


def test_no_other_answer_stops_it(tmp_path):
    with open(tmp_path / "log", "w") as log:
        assert pb.fit(TABLE, "y", callbacks=[lambda done: log.write(f"{done}\n")], **OPTIONS).n_trees == 12


def test_a_callback_bounds_a_fit_that_chooses_its_own_tree_count():
    seen, line = [], pl.DataFrame({"x": range(200), "y": range(200)})
    model = pb.fit(line, "y", callbacks=[seen.append, lambda done: done.round == 5])
    assert model.n_trees == max(done.round for done in seen) == 5
    assert seen[0].is_trial and seen[0].validation_loss is not None


def test_rounds_go_on_from_an_earlier_model_and_an_exception_gets_through():
    def prune(done):
        raise LookupError(done.round)

    with pytest.raises(LookupError, match=r"^13$"):
        pb.fit(TABLE, "y", init=pb.fit(TABLE, "y", **OPTIONS), callbacks=[prune], **OPTIONS)


@pytest.mark.parametrize(
    ("target", "metric", "worse"),
    [
        (pl.col("y") > 1, "auc", lambda y, prediction: -roc_auc_score(y, prediction)),
        (pl.col("y"), SPREAD, lambda y, prediction: -prediction.std()),
    ],
)
def test_the_metric_picks_the_round(target, metric, worse):
    options = {"learning_rate": 0.2, "n_estimators": 30}
    whole, y = pb.fit(TABLE, target, **options), UNSEEN.select(target).to_series()
    scores = [worse(y, whole.predict(UNSEEN, n_trees=trees)) for trees in range(31)]
    options |= {"validation": UNSEEN, "early_stopping_rounds": 99}
    model = pb.fit(TABLE, target, metric=metric, **options)
    assert model.n_trees == np.argmin(scores) != pb.fit(TABLE, target, **options).n_trees
    shown = model.history[f"validation_{getattr(metric, 'name', metric)}"]
    assert_allclose(shown, np.abs(scores[1 : model.n_trees + 1]))


def test_options_repeat_a_fit_that_a_metric_stopped():
    named, own = (pb.fit(TABLE, "y", validation=0.3, metric=each, **OPTIONS) for each in ("mae", SPREAD))
    assert pb.fit(TABLE, "y", **named.options).trees.equals(named.trees)
    assert pb.fit(TABLE, "y", **own.options | {"metric": SPREAD}).trees.equals(own.trees)
    with pytest.raises(pb.PlboostError, match=r"'spread'\. Pass it again"):
        pb.fit(TABLE, "y", **own.options)


class Relative(pb.Loss):
    def value(self, y, f):
        return (y - f) ** 2 / (1 + y**2) / 2

    def negative_gradient(self, y, f):
        return (y - f) / (1 + y**2)

    def hessian(self, y, f):
        return 1 / (1 + y**2)


class RelativeLater(pb.SquaredError):
    """It reads only y - f until its predictions have spread."""

    def for_round(self, y, f, rows):
        return Relative() if rows.mean((y - f) ** 2) < 0.9 * TABLE["y"].var(ddof=0) else self


def test_an_adaptive_loss_may_first_read_the_target_in_a_later_round():
    first = fit_textbook(TABLE, n_estimators=1, learning_rate=1)
    expected = fit_textbook(TABLE, init=first, loss=Relative(), n_estimators=2, learning_rate=1)
    model = fit_textbook(TABLE, loss=RelativeLater(), n_estimators=3, learning_rate=1)
    assert_allclose(model.predict(TABLE), expected.predict(TABLE), atol=1e-9)
