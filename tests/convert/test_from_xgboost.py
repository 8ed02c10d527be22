import contextlib
import json
import pickle

import numpy as np
import polars as pl
import pytest
import xgboost
from hypothesis import given, settings
from hypothesis import strategies as st
from makers import (
    NAMES,
    as_matrix,
    awkward_rows,
    contributions_of,
    dmatrix,
    frame_of,
    labelled_table,
    matrix,
    plain_frame,
    train_xgboost,
)
from mutations import mutate

import plboost as pb
from plboost.cli import main
from plboost.importing import from_xgboost

OBJECTIVES = (
    "reg:squarederror reg:absoluteerror reg:quantileerror reg:pseudohubererror reg:squaredlogerror count:poisson "
    "reg:gamma reg:tweedie survival:cox survival:aft binary:logistic reg:logistic binary:logitraw multi:softprob "
    "rank:ndcg rank:map rank:pairwise"
)


def close_to(expected):
    return pytest.approx(expected, rel=1e-5, abs=1e-5)


def assert_same(model, booster, x, frame=None, **more):
    frame, expected = frame_of(x) if frame is None else frame, booster.predict(dmatrix(x, **more))
    assert as_matrix(model.predict(frame)) == close_to(expected)
    assert as_matrix(model.predict(frame[:8])) == close_to(expected[:8])


def from_bytes(content, folder):
    (folder / "model").write_bytes(content)
    return from_xgboost(folder / "model")


@pytest.fixture(scope="module")
def booster():
    return train_xgboost(*labelled_table(0), rounds=2, max_depth=3, booster="dart")


@given(
    st.integers(0, 10**6),
    st.sampled_from(
        [
            {},
            {"booster": "dart", "rate_drop": 0.5},
            {"num_parallel_tree": 3, "subsample": 0.6},
            {"max_cat_to_onehot": 50},
            {"tree_method": "approx"},
            {"gamma": 1e9},
            {"grow_policy": "lossguide", "max_leaves": 20, "max_depth": 0},
        ]
    ),
    st.sampled_from(["json", "ubj"]),
)
def test_every_row_takes_xgboosts_branches(tmp_path_factory, seed, options, layout):
    booster = train_xgboost(*matrix(seed), **options)
    model = from_bytes(booster.save_raw(layout), tmp_path_factory.getbasetemp())
    assert_same(model, booster, awkward_rows(booster, seed))


@pytest.mark.parametrize("objective", OBJECTIVES.split())
def test_predictions_and_contributions_of_every_objective(objective):
    more = {"quantile_alpha": 0.9} if "quantile" in objective else {}
    booster = train_xgboost(*matrix(1), objective=objective, **more)
    model, x = pickle.loads(pickle.dumps(from_xgboost(booster))), awkward_rows(booster, 1, 200)
    assert_same(model, booster, x)
    expected = booster.predict(dmatrix(x), pred_contribs=True).reshape(len(x), -1)
    assert contributions_of(model, frame_of(x)) == close_to(expected)
    assert model.loss == pb.Quantile(0.9) or not more


@pytest.mark.parametrize("strategy", ["one_output_per_tree", "multi_output_tree"])
def test_a_classifier_and_its_file_stop_at_the_best_iteration(strategy, tmp_path):
    x, signal = matrix(2)
    y = np.digitize(signal, [0, 2])
    maker = xgboost.XGBClassifier(
        learning_rate=0.8, early_stopping_rounds=3, multi_strategy=strategy, n_jobs=1
    )
    maker.fit(x[:200], y[:200], eval_set=[(x[200:], y[200:])], verbose=False).save_model(
        tmp_path / "model.ubj"
    )
    for given_as in (maker, tmp_path / "model.ubj"):
        model = from_xgboost(given_as, features=NAMES, classes=["low", "middle", "high"])
        assert model.n_trees == maker.best_iteration + 1
        assert as_matrix(model.predict(frame_of(x))) == close_to(maker.predict_proba(x))
    whole = from_xgboost(maker.get_booster(), features=NAMES)
    assert as_matrix(whole.predict(frame_of(x))) == close_to(maker.get_booster().predict(xgboost.DMatrix(x)))
    assert whole.classes == ["0", "1", "2"]


def test_exact_trees_that_are_deep_and_pruned():
    x, signal = matrix(3, 2000)
    options = {
        "tree_method": "exact",
        "max_depth": 30,
        "gamma": 0.02,
        "reg_lambda": 0,
        "min_child_weight": 0,
        "n_jobs": 1,
    }
    maker = xgboost.XGBRegressor(n_estimators=3, **options).fit(x, signal)
    model, rows = from_xgboost(maker, features=NAMES), awkward_rows(maker.get_booster(), 3, 5000)
    (ensemble,) = model.booster.ensembles
    assert min(ensemble.tree_depths.max() - 16, ensemble.bins[0].count - 255) > 0
    assert model.predict(frame_of(rows)).to_numpy() == close_to(maker.predict(rows))
    narrow = rows.astype(np.float32)
    assert model.predict(frame_of(narrow)).to_numpy() == close_to(maker.predict(narrow))


@pytest.mark.parametrize("missing", [0.0, -1.0, 3.0, 0.1])
def test_a_number_can_stand_for_missing(missing):
    x, signal = matrix(4)
    x[::7, 0], x[:, 3] = missing, np.nan_to_num(x[:, 3], nan=round(missing))
    booster = train_xgboost(x, signal, missing=missing)
    rows = awkward_rows(booster, 4)
    rows[::5, 0], rows[1::5, 0] = missing, missing * (1 + 1e-9)
    assert_same(from_xgboost(booster, missing=missing), booster, rows, missing=missing)
    maker = xgboost.XGBRegressor(n_estimators=3, missing=missing, n_jobs=1).fit(x, signal)
    assert from_xgboost(maker, features=NAMES).predict(frame_of(rows)).to_numpy() == close_to(
        maker.predict(rows)
    )


def test_an_offset_takes_the_base_scores_place():
    x, signal = matrix(5)
    booster = train_xgboost(x, signal, objective="count:poisson")
    frame = frame_of(x).with_columns(margin=signal / 9)
    assert_same(from_xgboost(booster, offset="margin"), booster, x, frame, base_margin=signal / 9)


def test_pandas_labels(booster, tmp_path):
    fresh = labelled_table(1)[0]
    booster.save_model(tmp_path / "model.json")
    assert main(["import", str(tmp_path / "model.json"), "-o", str(tmp_path / "ours.json")]) == 0
    assert_same(pb.load(tmp_path / "ours.json"), booster, fresh, plain_frame(fresh))


def test_labels_that_xgboost_garbles_are_asked_for():
    table, signal = labelled_table(0)
    table["size"] = table["size"].cat.rename_categories(["étroit", "moyen", "large"])
    booster = train_xgboost(table, signal)
    with pytest.raises(pb.PlboostError, match="labels of 'size' are unknown"):
        from_xgboost(booster)
    model = from_xgboost(booster, categories={"size": table["size"].cat.categories})
    assert_same(model, booster, table, plain_frame(table))


def test_a_classifier_is_trained_further_within_its_constraints():
    x, signal = matrix(6, 600)
    options = {
        "monotone_constraints": (0, 1, 0, 0),
        "interaction_constraints": [["a", "b"], ["code", "zeros"]],
    }
    model = from_xgboost(train_xgboost(x, signal, 2, objective="binary:logistic", **options), target="y")
    table = frame_of(x).with_columns(y=signal > np.quantile(signal, 0.7))
    further = pb.fit(table, "y", init=model, n_estimators=10)
    assert further.options["monotone"] == {"b": 1}
    assert further.options["interactions"] == options["interaction_constraints"]
    assert further.evaluate(table)["loss"].item() < model.evaluate(table)["loss"].item()


def test_several_classes_are_trained_further():
    x, signal = matrix(7, 600)
    model = from_xgboost(train_xgboost(x, signal, 2, objective="multi:softmax"), target="y")
    table = frame_of(x).with_columns(y=np.digitize(signal, np.quantile(signal, [0.3, 0.7])))
    further = pb.fit(table, "y", init=model, n_estimators=10)
    assert further.n_trees == 12
    assert further.predict(table, n_trees=2).equals(model.predict(table))
    assert further.predict(table, n_trees=5).equals(further.truncate(7).predict(table, n_trees=5))
    assert further.truncate(5).n_trees == 5
    assert further.evaluate(table)["loss"].item() < model.evaluate(table)["loss"].item()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"booster": "gblinear"}, "the booster 'gblinear'"),
        ({"objective": "binary:hinge"}, "the objective 'binary:hinge'"),
        ({"objective": "reg:quantileerror", "quantile_alpha": [0.1, 0.9]}, "2 outputs"),
    ],
)
def test_what_cannot_be_exact_is_refused_by_name(options, message):
    x, signal = matrix(0)
    booster = xgboost.train(options | {"nthread": 1}, xgboost.DMatrix(x, signal > 1), 2)
    with pytest.raises(pb.PlboostError, match=f"{message}.*cannot reproduce exactly"):
        from_xgboost(booster)


@given(st.data(), st.sampled_from(["json", "ubj"]))
def test_a_cut_file_is_refused(booster, tmp_path_factory, data, layout):
    content = booster.save_raw(layout)
    with pytest.raises(pb.PlboostError, match="not a whole XGBoost model"):
        from_bytes(content[: data.draw(st.integers(0, len(content) - 1))], tmp_path_factory.getbasetemp())


def test_a_cycle_is_refused(booster, tmp_path):
    document = json.loads(booster.save_raw("json"))
    document["learner"]["gradient_booster"]["gbtree"]["model"]["trees"][0]["left_children"][1] = 1
    with pytest.raises(pb.PlboostError, match="cycle"):
        from_bytes(json.dumps(document).encode(), tmp_path)


@settings(max_examples=400)
@given(st.data(), st.booleans())
def test_an_edited_file_is_refused_or_scores(booster, tmp_path_factory, data, as_text):
    content = booster.save_raw("json" if as_text else "ubj")
    if as_text:
        document = json.loads(content)
        mutate(data, document, "learner", "gradient_booster", "gbtree", "model", "trees")
        content = json.dumps(document).encode()
    else:
        content[data.draw(st.integers(0, len(content) - 1))] = data.draw(
            st.sampled_from(b"\0\1\x7f\xff[{$#LSd")
        )
    with contextlib.suppress(pb.PlboostError):
        model = from_bytes(content, tmp_path_factory.getbasetemp())
        assert model.predict(plain_frame(labelled_table(1, 40)[0])).dtype == pl.Float64
