"""`plboost export`, and what an ONNX file says of itself."""

import json

import numpy as np
import polars as pl
import pytest
from engines import onnx_session

import plboost as pb
from plboost.cli import main

ROWS = pl.DataFrame({"size": [1, 2, 3] * 20, "town": ["Århus", "", "Köln"] * 20, "kind": list("abc") * 20})


@pytest.fixture
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pb.fit(ROWS, "kind", n_estimators=10, max_features=0.5, min_samples_leaf=1).save("model.json")
    return pb.load("model.json")


@pytest.mark.parametrize("dialect", ["duckdb", "spark", "postgres"])
def test_sql_goes_to_a_file_or_to_standard_output(model, dialect, tmp_path, capsysbinary):
    assert main(["export", "model.json", "--to", dialect]) == 0
    assert capsysbinary.readouterr().out.decode() == model.to_sql(dialect) + "\n"
    assert main(["export", "model.json", "--to", dialect, "-o", "a.sql", "--output-type", "class"]) == 0
    assert (tmp_path / "a.sql").read_text("utf-8") == model.to_sql(dialect, output="class") + "\n"


def test_an_onnx_file_describes_its_inputs_and_its_output(model, tmp_path):
    assert main(["export", "model.json", "--to", "onnx", "-o", "model.onnx"]) == 0
    session = onnx_session((tmp_path / "model.onnx").read_bytes())
    assert [
        (each.name, each.type, each.shape) for each in [*session.get_inputs(), *session.get_outputs()]
    ] == [
        ("size", "tensor(double)", ["rows"]),
        ("town", "tensor(string)", ["rows"]),
        ("prediction", "tensor(double)", ["rows", 3]),
    ]
    about = session.get_modelmeta().custom_metadata_map
    assert (json.loads(about["fields"]), about["fingerprint"]) == (model.classes, model.fingerprint)
    (found,) = session.run(None, {"size": [np.nan, 2.0], "town": ["", "\uffff"]})
    expected = model.predict(pl.DataFrame({"size": [None, 2], "town": ["", None]})).struct.unnest()
    np.testing.assert_allclose(found, expected.to_numpy(), rtol=1e-12)


def test_the_model_is_not_written_over(model):
    assert main(["export", "model.json", "--to", "onnx", "-o", "./model.json"]) == 1
    assert pb.load("model.json").fingerprint == model.fingerprint


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (ROWS.rename({"size": "prediction"}), "cannot have an input named 'prediction'"),
        (ROWS.select("kind", town=pl.col("town") + "\uffff"), "A category of 'town' holds U.FFFF"),
    ],
)
def test_what_onnx_cannot_say_is_refused(rows, message, tmp_path):
    with pytest.raises(pb.PlboostError, match=message):
        pb.fit(rows, "kind", n_estimators=1, min_samples_leaf=1).to_onnx(tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())
