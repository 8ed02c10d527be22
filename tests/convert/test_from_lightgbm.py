import contextlib
import pickle
import subprocess
import sys

import lightgbm
import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from makers import (
    NAMES,
    as_matrix,
    awkward_rows,
    contributions_of,
    frame_of,
    labelled_table,
    matrix,
    plain_frame,
    train_lightgbm,
)

import plboost as pb
from plboost.importing import from_lightgbm

OBJECTIVES = (
    "regression regression_l1 huber fair quantile mape poisson gamma tweedie "
    "binary cross_entropy multiclass lambdarank rank_xendcg"
)
QUIET = {"verbose": -1, "n_jobs": 1}


def assert_same(model, booster, x, frame=None):
    frame = frame_of(x) if frame is None else frame
    expected = booster.predict(x, num_threads=1)
    assert as_matrix(model.predict(frame)) == pytest.approx(expected, rel=1e-9, abs=1e-9)
    assert as_matrix(model.predict(frame[:8])) == pytest.approx(expected[:8], rel=1e-9, abs=1e-9)


def from_text(text, folder):
    (folder / "model.txt").write_text(text)
    return from_lightgbm(folder / "model.txt")


@pytest.fixture(scope="module")
def text():
    text = train_lightgbm(
        *matrix(0), rounds=2, num_leaves=8, zero_as_missing=True, cat_l2=0, cat_smooth=1
    ).model_to_string()
    assert "cat_threshold" in text
    return text


@given(
    st.integers(0, 10**6),
    st.sampled_from([{}, {"zero_as_missing": True}, {"use_missing": False}]),
    st.sampled_from(
        [
            {},
            {"boosting": "dart", "skip_drop": 0, "drop_rate": 0.5},
            {"boosting": "rf", "bagging_freq": 1, "bagging_fraction": 0.6},
            {"max_cat_to_onehot": 50},
            {"min_gain_to_split": 1e9},
        ]
    ),
    st.sampled_from([2, 31]),
)
def test_every_row_takes_lightgbms_branches(seed, missing, more, leaves):
    booster = train_lightgbm(*matrix(seed), num_leaves=leaves, **missing, **more)
    x = awkward_rows(booster, seed)
    x[:2, :3] = [[np.inf], [-np.inf]]
    assert_same(from_lightgbm(booster), booster, x)


@pytest.mark.parametrize("objective", OBJECTIVES.split())
def test_predictions_and_contributions_of_every_objective(objective):
    booster = train_lightgbm(
        *matrix(1), objective=objective, zero_as_missing=objective in ("huber", "multiclass")
    )
    model, x = pickle.loads(pickle.dumps(from_lightgbm(booster))), awkward_rows(booster, 1, 200)
    assert_same(model, booster, x)
    assert contributions_of(model, frame_of(x)) == pytest.approx(
        booster.predict(x, pred_contrib=True), abs=1e-9
    )


def test_a_steeper_sigmoid():
    booster = train_lightgbm(*matrix(2), objective="binary", sigmoid=2.5)
    assert_same(from_lightgbm(booster), booster, awkward_rows(booster, 2))


def test_deep_trees_with_many_thresholds_and_categories(tmp_path):
    x, signal = matrix(3, 4000, codes=700)
    options = {"max_bin": 2000, "min_data_in_bin": 1, "cat_smooth": 1, "cat_l2": 0, "min_data_in_leaf": 1}
    booster = train_lightgbm(
        x, signal + 4 * np.nan_to_num(x[:, 0]) ** 3, rounds=3, num_leaves=1000, **options
    )
    from_lightgbm(booster).save(tmp_path / "model.json")
    model, rows = pb.load(tmp_path / "model.json"), awkward_rows(booster, 3, 5000, codes=700)
    (ensemble,) = model.booster.ensembles
    assert (
        min(ensemble.tree_depths.max() - 16, ensemble.bins[0].count - 255, ensemble.bins[3].count - 255) > 0
    )
    assert_same(model, booster, rows)
    expected = booster.predict(rows[:30], pred_contrib=True)
    assert contributions_of(model, frame_of(rows[:30])) == pytest.approx(expected, abs=1e-8)


@pytest.mark.parametrize("kind", [pl.Int16, pl.UInt64, pl.Float32, pl.String])
def test_codes_may_be_of_any_type(kind):
    x, signal = matrix(4, 5000)
    booster = train_lightgbm(x[:300], signal[:300])
    frame = frame_of(x).with_columns(pl.col("code").fill_nan(None).cast(pl.Int64).cast(kind))
    assert_same(from_lightgbm(booster), booster, x, frame)


@pytest.mark.parametrize("zero_as_missing", [False, True])
def test_pandas_labels_and_names_with_spaces(zero_as_missing, tmp_path):
    booster = train_lightgbm(*labelled_table(0), 10, "auto", None, zero_as_missing=zero_as_missing)
    booster.save_model(tmp_path / "model.txt")
    model, fresh = from_lightgbm(tmp_path / "model.txt"), labelled_table(1)[0]
    fresh["fuel type"] = fresh["fuel type"].cat.rename_categories({"petrol": "unseen"})
    frame, expected = plain_frame(fresh), booster.predict(fresh)
    assert model.features == ["car_age", "flag", "fuel_type", "size", "zone"]
    assert_same(model, booster, fresh, frame)
    assert frame.lazy().select(model.expr()).collect().to_series().to_numpy() == pytest.approx(expected)
    assert model.predict(frame.rename({"car age": "car_age"})).to_numpy() == pytest.approx(expected)
    assert model.explain(frame).to_numpy() == pytest.approx(booster.predict(fresh, pred_contrib=True))


def test_labels_that_could_be_of_either_column_are_asked_for():
    table, signal = labelled_table(0)
    table = table[["flag", "size"]].assign(flag=np.arange(len(table)) % 3)
    booster = train_lightgbm(table, signal, 3, "auto", None)
    with pytest.raises(pb.PlboostError, match="labels of 'flag' or 'size' are unknown"):
        from_lightgbm(booster)
    assert_same(
        from_lightgbm(booster, categories={"size": ["s", "m", "l"]}), booster, table, plain_frame(table)
    )


@pytest.mark.filterwarnings("ignore:.*eval_set")
def test_a_classifier_keeps_its_labels_and_its_best_iteration():
    x, signal = matrix(5)
    for names in (["no", "yes"], ["low", "middle", "high"], [False, True]):
        y = np.array(names)[np.digitize(signal, np.quantile(signal, [0.5, 0.8][: len(names) - 1]))]
        stop = lightgbm.early_stopping(3, verbose=False)
        maker = lightgbm.LGBMClassifier(learning_rate=0.5, min_child_samples=2, **QUIET)
        maker.fit(x[:200], y[:200], eval_set=[(x[200:], y[200:])], callbacks=[stop])
        model, chances = from_lightgbm(maker, features=NAMES), maker.predict_proba(x)
        assert model.n_trees == maker.best_iteration_ < 50
        assert model.classes == (sorted(names) if names[0] else None)
        assert as_matrix(model.predict(frame_of(x))) == pytest.approx(chances if names[0] else chances[:, 1])
        assert model.predict(frame_of(x), output="class").to_list() == maker.predict(x).tolist()


def test_it_is_trained_further_within_its_constraints():
    x, signal = matrix(6, 1000)
    years = np.random.default_rng(0).random(1000) + 0.5
    claims = np.random.default_rng(1).poisson(np.exp(signal / 4) * years)
    data = lightgbm.Dataset(x, claims, init_score=np.log(years), feature_name=NAMES, categorical_feature=[3])
    options = {"objective": "poisson", "monotone_constraints": [0, -1, 0, 0], "zero_as_missing": True}
    booster = lightgbm.train(options | QUIET, data, 3)
    model = from_lightgbm(booster, target="claims", exposure="years")
    table = frame_of(x).with_columns(claims=claims, years=years)
    assert model.predict(table).to_numpy() == pytest.approx(booster.predict(x) * years)
    further = pb.fit(table, "claims", init=model, n_estimators=20, balance=False)
    assert further.n_trees == 23
    assert further.predict(table, n_trees=3).equals(model.predict(table))
    assert further.evaluate(table)["loss"].item() < model.evaluate(table)["loss"].item()
    assert (further.predict(table.with_columns(pl.col("b") + 1)) <= further.predict(table)).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"linear_tree": True}, "linear leaves"),
        ({"reg_sqrt": True}, "reg_sqrt"),
        ({"objective": "multiclassova"}, "'multiclassova'"),
        ({"objective": "cross_entropy_lambda"}, "'cross_entropy_lambda'"),
    ],
)
def test_what_cannot_be_exact_is_refused_by_name(options, message):
    with pytest.raises(pb.PlboostError, match=f"{message}.*cannot reproduce exactly"):
        from_lightgbm(train_lightgbm(*matrix(0), rounds=2, **options))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"features": ["a"]}, "has 1 names, but the model has 4"),
        ({"features": "abcd"}, "must be a list"),
        ({"features": list("abca")}, "a name twice"),
        ({"categories": {"cod": ["x"]}}, "Did you mean 'code'"),
        ({"categories": {"code": ["x"]}}, "more codes than its 1 labels"),
        ({"classes": ["x", "y"]}, "is for a classifier"),
        ({"exposure": "years"}, "needs a log link"),
        ({"target": None}, "must be a column name"),
    ],
)
def test_bad_arguments(text, arguments, message):
    with pytest.raises(pb.PlboostError, match=message):
        from_lightgbm(lightgbm.Booster(model_str=text), **arguments)


@pytest.mark.parametrize("other", [None, 3, lightgbm.LGBMRegressor()], ids=repr)
def test_other_objects_are_refused(other):
    with pytest.raises(pb.PlboostError, match="must be a path, or LightGBM's Booster or fitted estimator"):
        from_lightgbm(other)


@given(st.data())
def test_a_cut_file_is_refused(text, tmp_path_factory, data):
    end = data.draw(st.integers(0, len(text) - 2) | st.integers(len(text) - 20, len(text) - 2))
    with pytest.raises(pb.PlboostError, match="not a whole LightGBM model"):
        from_text(text[:end], tmp_path_factory.getbasetemp())


def test_a_cycle_is_refused(text, tmp_path):
    start = text.index("left_child=")
    looped = text[:start] + "left_child=" + " ".join(["1"] * 7) + text[text.index("\n", start) :]
    with pytest.raises(pb.PlboostError, match="cycle"):
        from_text(looped, tmp_path)


@settings(max_examples=300)
@given(st.data())
def test_an_edited_file_is_refused_or_scores(text, tmp_path_factory, data):
    lines = text.split("\n")
    at = data.draw(st.integers(0, lines.index("end of trees")))
    key, _, value = lines[at].partition("=")
    words = value.split(" ")
    junk = [
        "",
        "0",
        "1",
        "-1",
        "2",
        "6",
        "-8",
        "-9",
        "0.5",
        "nan",
        "inf",
        "-inf",
        "x",
        "4294967296",
        "9" * 18,
        "9" * 30,
    ]
    words[data.draw(st.integers(0, len(words) - 1))] = data.draw(st.sampled_from(junk))
    lines[at] = data.draw(st.sampled_from([f"{key}={' '.join(words)}"] * 5 + [""]))
    with contextlib.suppress(pb.PlboostError):
        model = from_text("\n".join(lines), tmp_path_factory.getbasetemp())
        assert np.isfinite(model.predict(frame_of(matrix(1, 40)[0])).to_numpy()).all()


def test_the_command_needs_no_lightgbm(text, tmp_path):
    (tmp_path / "model.txt").write_bytes(text.replace("\n", "\r\n").encode())
    program = "import sys; sys.modules['lightgbm'] = None; from plboost.cli import main; sys.exit(main())"
    arguments = ["import", "model.txt", "-o", "model.json", "--target", "y", "--features", *"pqrs"]
    subprocess.run([sys.executable, "-c", program, *arguments], cwd=tmp_path, check=True)
    model, x = pb.load(tmp_path / "model.json"), matrix(1)[0]
    assert model.target == "y"
    assert_same(model, lightgbm.Booster(model_str=text), x, pl.DataFrame(x, list("pqrs"), orient="row"))
