"""Models logged to a SQLite registry in a temporary folder."""

import json
import os
import subprocess
import sys
from datetime import UTC, date, datetime, time, timedelta, timezone
from functools import cache
from pathlib import Path

import mlflow
import numpy as np
import polars as pl
import pytest
from mlflow.utils.proto_json_utils import dataframe_from_parsed_json

import plboost as pb
from plboost.mlflow import load_model, log_model

COLUMNS = {
    "age": [20.5, 40.0, 60.0, None],
    "cars": [1, 2, 3, 5, None],
    "owner": [True, False, None],
    "region": ["north", "south", "", "east", "west", "7", None],
    "day": [date(2024, 1, 1), date(2024, 6, 1), None],
    "seen": [datetime(2024, 1, 1, hour, tzinfo=UTC) for hour in (1, 12, 23)] + [None],
    "clock": [time(1), time(13, 30), None],
    "wait": [timedelta(hours=1), timedelta(3), None],
    "home": [{"rooms": 1.0}, {"rooms": 4.0}, None],
    "years": [0.5, 1.0, 2.0],
}
PICKS = {
    name: np.random.default_rng(list(name.encode())).integers(len(each), size=400)
    for name, each in COLUMNS.items()
}
ROWS = pl.DataFrame(
    {name: pl.Series(COLUMNS[name]).gather(picks) for name, picks in PICKS.items()}
).with_columns(
    pl.col("seen").dt.convert_time_zone("Europe/Berlin"),
    embedding=pl.concat_arr("years", "age"),
    y=sum(picks % 2 for picks in PICKS.values()),
)


@cache
def claims():
    return pb.fit(ROWS, "y", loss="poisson", exposure="years", n_estimators=20, validation=0.2)


@pytest.fixture(scope="module", autouse=True)
def registry(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mlflow")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "environ", os.environ.copy())  # MLflow writes its settings there
        patch.setattr(sys, "path", sys.path.copy())  # and a pyfunc's code here
        mlflow.set_tracking_uri(f"sqlite:///{folder / 'registry.db'}")
        mlflow.set_experiment(
            experiment_id=mlflow.create_experiment("tests", (folder / "artifacts").as_uri())
        )
        yield
        mlflow.set_tracking_uri(None)


@pytest.fixture(scope="module")
def logged():
    return log_model(claims(), name="claims", registered_model_name="claims", tags={"team": "pricing"})


def test_the_registry_gives_the_same_model_back(logged):
    assert mlflow.active_run() is None
    for uri in ("models:/claims/1", logged.model_uri, f"runs:/{logged.run_id}/claims"):
        assert load_model(uri).fingerprint == claims().fingerprint


def test_options_history_and_signature_are_logged(logged):
    client = mlflow.MlflowClient()
    stored = client.get_logged_model(logged.model_id)
    assert stored.params["learning_rate"] == str(claims().options["learning_rate"])
    assert stored.tags["team"] == "pricing"
    curve = sorted(
        (each.step, each.value) for each in client.get_metric_history(logged.run_id, "validation_loss")
    )
    assert curve == claims().history.select("round", "validation_loss").rows()
    assert set(logged.signature.inputs.input_names()) == set(ROWS.columns) - {"y"}
    assert logged.signature.outputs.input_names() == ["prediction"]


def test_the_pyfunc_scores_pandas_by_name(logged):
    pyfunc, rows = mlflow.pyfunc.load_model("models:/claims/1"), ROWS.drop("y")[:, ::-1].to_pandas()
    rows["seen"] = rows["seen"].dt.tz_convert(timezone(timedelta(hours=5, minutes=30)))
    rows = rows.astype({"region": "category", "cars": "Int64"})
    predictions = pyfunc.predict(rows.iloc[::-1])
    assert predictions.sort_index().tolist() == claims().predict(ROWS).to_list()
    with pytest.raises(mlflow.MlflowException, match=r"missing inputs ..cars"):
        pyfunc.predict(rows.drop(columns="cars"))


def test_the_pyfunc_scores_requests_in_json(logged):
    pyfunc = mlflow.pyfunc.load_model(logged.model_uri)
    all_missing = ROWS.head(1).with_columns(pl.when(False).then(pl.exclude("years")))
    for rows in (ROWS.head(30), ROWS.head(1), all_missing):
        request = json.loads(rows.drop("y").write_json())
        parsed = dataframe_from_parsed_json(request, "records", pyfunc.metadata.get_input_schema())
        assert pyfunc.predict(parsed).tolist() == claims().predict(rows).to_list()


def test_the_artifact_holds_no_pickle_and_brings_its_own_code(logged, tmp_path):
    folder = Path(mlflow.artifacts.download_artifacts(logged.model_uri, dst_path=str(tmp_path)))
    files = [file for file in folder.rglob("*") if file.is_file()]
    assert {file.suffix for file in files} <= {"", ".json", ".yaml", ".txt", ".py", ".typed"}
    assert "plboost" not in (folder / "requirements.txt").read_text()
    ROWS.head(3).select(claims().features).with_columns(years=1.0).write_parquet(folder / "rows.parquet")
    script = (  # DuckDB reads only CSV files, and so is not among the requirements
        "import sys; sys.modules['duckdb'] = None; import mlflow, pandas\n"
        "mlflow.pyfunc.load_model('.').predict(pandas.read_parquet('rows.parquet'))\n"
        "print(sys.modules['plboost'].__file__)"
    )
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=folder, text=True)
    assert (folder / printed.strip()).is_relative_to(folder / "code")


def test_several_models_in_one_run():
    rows = ROWS.select("age", "region", "y").with_columns(size=pl.format("size {}", pl.col("y") // 3))
    classes = pb.fit(rows, "size", features=["age", "region"], n_estimators=3)
    band = pb.fit(rows, "y", features=["age", "region"], loss=pb.Quantile([0.1, 0.9]), n_estimators=2)
    with mlflow.start_run() as run:
        for model, output in ((classes, "prediction"), (classes, "class"), (band, "prediction")):
            info = log_model(model, output=output)
            found = mlflow.pyfunc.load_model(info.model_uri).predict(rows.select(model.features).to_pandas())
            expected = model.predict(rows, output=output)
            assert pl.from_pandas(found).equals(expected if output == "class" else expected.struct.unnest())
            assert info.run_id == run.info.run_id
    assert len(mlflow.MlflowClient().get_metric_history(run.info.run_id, "loss_q0.9")) == 2


def test_what_is_no_plboost_model_is_refused(tmp_path):
    with pytest.raises(pb.PlboostError, match="cannot fetch models:/absent/1"):
        load_model("models:/absent/1")
    with pytest.raises(pb.PlboostError, match="is not a model that"):
        load_model(str(tmp_path))
    with pytest.raises(pb.PlboostError, match="must be a plboost Model"):
        log_model("model.json")
