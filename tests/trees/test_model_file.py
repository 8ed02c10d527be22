import contextlib
import json
import pickle
import re
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from mutations import mutate
from sklearn.base import clone
from textbook import ALL_LOSSES, fit_textbook, mixed_table, saved

import plboost as pb
from plboost.trees import model_file

RELEASED = Path(__file__).parents[1] / "released"
TABLE = mixed_table(0, 80)


@pytest.fixture(scope="module")
def content(tmp_path_factory):
    return json.dumps(
        saved(fit_textbook(TABLE, loss="huber", n_estimators=2), tmp_path_factory.mktemp("model"))
    )


@pytest.mark.parametrize("loss", [*ALL_LOSSES, pb.Quantile([0.2, 0.8])], ids=repr)
def test_a_reloaded_model_is_the_same(loss, tmp_path):
    table = mixed_table(0, loss=loss).with_columns(o=pl.col("b") / 10)
    model = pb.fit(table, "y", loss=loss, offset="o", n_estimators=5, validation=0.2, monotone={"a": 1})
    model.save(tmp_path / "first.json")
    copy = pb.load(tmp_path / "first.json")
    copy.save(tmp_path / "second.json")
    assert (tmp_path / "first.json").read_bytes() == (tmp_path / "second.json").read_bytes()
    assert copy.predict(table).equals(model.predict(table))
    assert copy.history.equals(model.history)
    assert (copy.loss, copy.options, repr(copy)) == (loss, model.options, repr(model))


def test_a_model_whose_names_came_from_numpy_can_be_unpickled():
    y, a, b, c = np.array(["y", "a", "b", "c"])
    model = pb.fit(TABLE, y, features=np.array([a, b, c]), time=b, derived=[["ratio", a, b]], n_estimators=3)
    copy = pickle.loads(pickle.dumps(model))
    assert (copy.target, copy.features, copy.fingerprint) == ("y", ["a", "b", "c"], model.fingerprint)
    assert copy.predict(TABLE).equals(model.predict(TABLE))


def released_pickles():
    return pickle.loads((RELEASED / "version1.pickle").read_bytes())


@pytest.mark.parametrize("name", ["huber", "quantiles", "poisson"])
@pytest.mark.parametrize("pickled", [False, True], ids=["file", "pickle"])
def test_version_1_models_open_whole(name, pickled, tmp_path):
    rows, file = pl.read_parquet(RELEASED / "version1.parquet"), RELEASED / f"version1_{name}.json"
    model, document = released_pickles()[name] if pickled else pb.load(file), json.loads(file.read_text())
    found, expected = (
        values.struct.unnest() if name == "quantiles" else values
        for values in (model.predict(rows), rows[name])
    )
    assert found.to_numpy() == pytest.approx(expected.to_numpy(), rel=1e-14)
    assert model.fingerprint == document["fingerprint"]
    assert saved(pickle.loads(pickle.dumps(model)), tmp_path) == document | {"version": 2}
    assert model.history.height > 0
    assert model.score(rows, tmp_path / "scores.parquet").rows == rows.height
    assert pb.fit(rows, model.target, init=model, n_estimators=2).n_trees == model.n_trees + 2


def test_version_1_estimators_predict_and_fit_again():
    rows, expected = (pl.read_parquet(RELEASED / f"version1{end}.parquet") for end in ("", "_estimators"))
    x, estimators = rows.select("carrier", "distance"), released_pickles()
    regressor, classifier = estimators["regressor"], estimators["classifier"]
    assert regressor.predict(x) == pytest.approx(expected["regressor"].to_numpy(), rel=1e-14)
    assert classifier.predict_proba(x)[:, 1] == pytest.approx(expected["probability"].to_numpy(), rel=1e-14)
    assert classifier.predict(x).tolist() == expected["classifier"].to_list()
    assert clone(regressor).fit(x, rows["arr_delay"]).model_.loss == pb.Huber(0.8)
    assert classifier.fit(x, expected["classifier"]).model_.n_trees == 5


def test_a_pickle_names_no_class_behind_the_model():
    content = pickle.dumps(fit_textbook(TABLE, n_estimators=2))
    assert re.findall(rb"plboost\.[\w.]+|polars", content) == [b"plboost.model"]


def test_a_file_holds_no_name_that_no_split_reads(tmp_path):
    """Not of the column itself, of a pair that it is in, or of its profile, and not after truncation."""
    rng = np.random.default_rng(0)
    x, who = rng.integers(0, 2, 3000), rng.integers(0, 30, 3000)
    rows = pl.DataFrame({"x": x, "mail": [f"user{each}@example.org" for each in who], "kind": "a"})
    rows = rows.with_columns(y=100.0 * (x > 0) + who % 2)
    options = {
        "max_depth": 1,
        "learning_rate": 1.0,
        "max_features": 1.0,
        "derived": [["pair", "mail", "kind"]],
    }
    short, long = (pb.fit(rows, "y", n_estimators=trees, **options) for trees in (1, 20))
    assert "example.org" in json.dumps(saved(long, tmp_path))
    for model in (short, long.truncate(1)):
        assert "example.org" not in json.dumps(saved(model, tmp_path))


def test_layout_does_not_matter(content, tmp_path):
    (tmp_path / "pretty.json").write_text(json.dumps(json.loads(content), indent=2, sort_keys=True))
    assert pb.load(tmp_path / "pretty.json").fingerprint == json.loads(content)["fingerprint"]


@given(st.data())
def test_a_cut_file_is_refused(content, data):
    with pytest.raises(pb.PlboostError, match="not a whole plboost model"):
        model_file.from_json(content[: data.draw(st.integers(0, len(content) - 1))].encode(), "m.json")


@settings(max_examples=300)
@given(st.data())
def test_an_edited_file_is_refused(content, data):
    document = json.loads(content)
    mutate(data, document, "ensembles")
    if document not in (json.loads(content), json.loads(content) | {"version": 1}):
        with pytest.raises(pb.PlboostError, match=r"m\.json"):
            model_file.from_json(json.dumps(document).encode(), "m.json")


@settings(max_examples=500)
@given(st.data())
def test_an_edit_with_a_matching_fingerprint_is_refused_or_harmless(content, data):
    document = json.loads(content)
    mutate(data, document, "ensembles")
    with pytest.MonkeyPatch.context() as patch, contextlib.suppress(pb.PlboostError):
        patch.setattr(model_file, "fingerprint", lambda *_: document.get("fingerprint"))
        model = pb.Model(*model_file.from_json(json.dumps(document).encode(), "m.json"))
        assert repr(model).startswith("plboost model")
        assert model.predict(pl.concat([TABLE] * 60)).head(80).equals(model.predict(TABLE))


def test_a_cycle_is_refused(content):
    document = json.loads(content)
    features = document["ensembles"][0]["feature"]
    last = document["ensembles"][0]["sizes"][0] - 1
    features[0], features[last] = features[last], features[0]
    with pytest.raises(pb.PlboostError, match="cycle"):
        model_file.from_json(json.dumps(document).encode(), "m.json")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (b'{"format": "plboost", "version": 3}', "Upgrade plboost"),
        (b'{"format": "plboost", "version": NaN}', "NaN"),
        (b'{"learner": {}}', "not a plboost model"),
        (b"[" * 100_000, "not valid JSON"),
        (b"PAR1\xff\xfe\x00", "not valid JSON"),
    ],
    ids=["newer", "nan", "other", "nested", "binary"],
)
def test_other_files_get_a_clear_error(text, message, tmp_path):
    (tmp_path / "m.json").write_bytes(text)
    with pytest.raises(pb.PlboostError, match=message):
        pb.load(tmp_path / "m.json")
