"""Models in MLflow: a pyfunc that holds the model file, and no pickle."""

import datetime
import importlib.metadata
import re
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import polars as pl
import pyarrow as pa

from plboost.convert.lists import lists_as_arrays
from plboost.data.schema import Feature
from plboost.errors import PlboostError, import_extra
from plboost.io.sources.frames import from_pandas
from plboost.io.storage.failures import without_secrets
from plboost.losses.outputs import PREDICTION, Output
from plboost.model import Model, load
from plboost.runtime.version import __version__

mlflow = import_extra("mlflow", "mlflow")
pd = import_extra("pandas", "mlflow")

_FLAVOR, _FILE = "plboost", "model.json"
_OUTPUT_TYPES: dict[object, str] = {pl.Float64(): "double", pl.Boolean(): "boolean", pl.String(): "string"}
_INPUT_TYPES: dict[object, str] = {
    pl.Float64(): "double",
    pl.Boolean(): "boolean",
    pl.Date(): "datetime",
    pl.Datetime("us"): "datetime",
}
_NEEDED_TO_SCORE = ("polars", "pyarrow", "numpy", "numba", "tqdm", "filelock", "pandas")
_LONGEST_PARAMETER = 6000  # MLflow's limit


def log_model(model: Model, name: str = "model", *, output: Output = "prediction", **more: Any) -> Any:
    """Log a model to the active run, or to a new one. Returns MLflow's `ModelInfo`.

    The options become the logged model's parameters, and the history its metrics, with the round as the step.

    Args:
        model: What `pb.fit` or `pb.load` returned.
        name: The logged model's name.
        output: What the pyfunc predicts, as for `Model.expr`. A struct comes as a frame of its fields.
        **more: For `mlflow.pyfunc.log_model`, such as `registered_model_name`, `tags` or your own `signature`.
    """
    if not isinstance(model, Model):
        raise PlboostError(f"`model` must be a plboost Model, not {type(model).__name__}.")
    settings = {
        "signature": _signature(model, output),
        # plboost is on no package index, so the model carries its code, and names only what that needs.
        "code_paths": [str(Path(__file__).parent)],
    }
    if "conda_env" not in more:
        pinned = [f"{package}=={importlib.metadata.version(package)}" for package in _NEEDED_TO_SCORE]
        settings["pip_requirements"] = pinned + list(more.pop("extra_pip_requirements", None) or ())
    about: dict[str, Any] = {"version": __version__, "fingerprint": model.fingerprint, "output": output}
    about["columns"] = {column: str(dtype) for column, dtype in model.booster.dtypes.items()}
    options = {option: str(value) for option, value in model.options.items()}
    settings |= more | {
        "metadata": (more.get("metadata") or {}) | {_FLAVOR: about},
        "model_config": {"output": output},
        "params": {option: text for option, text in options.items() if len(text) <= _LONGEST_PARAMETER}
        | (more.get("params") or {}),
    }
    with tempfile.TemporaryDirectory() as folder, ExitStack() as started:
        run = mlflow.active_run() or started.enter_context(mlflow.start_run())
        model.save(file := Path(folder, _FILE))
        logged = mlflow.pyfunc.log_model(name=name, loader_module=__name__, data_path=str(file), **settings)
        _log_history(model, run.info.run_id, logged.model_id)
    return logged


def load_model(uri: str) -> Model:
    """The Model that `log_model` logged. Only its model file is read, and no code that came with it is run.

    Args:
        uri: Such as "models:/claims@champion", "models:/claims/3" or a `ModelInfo.model_uri`.
    """
    with tempfile.TemporaryDirectory() as temporary:
        try:
            folder = Path(mlflow.artifacts.download_artifacts(uri, dst_path=temporary))
        except (mlflow.MlflowException, OSError) as error:
            raise PlboostError(without_secrets(f"MLflow cannot fetch {uri}: {error}")) from error
        if not (file := folder / "data" / _FILE).is_file():
            raise PlboostError(
                f"{without_secrets(uri)} is not a model that `plboost.mlflow.log_model` logged."
            )
        return load(file)


def _log_history(model: Model, run_id: str, model_id: str) -> None:
    history, now, metrics = model.record.history, time.time_ns() // 10**6, []
    names = model.booster.outputs.names if history["output"].n_unique() > 1 else None
    for measure in history.drop("output", "round"):
        key = re.sub(r"[^\w.\- ]", "_", measure.name)  # MLflow refuses other characters
        for output, step, value in zip(history["output"], history["round"], measure, strict=True):
            if value is not None:
                named = key if names is None else f"{key}_{names[output]}"
                metrics.append(mlflow.entities.Metric(named, value, now, step, model_id=model_id))
    mlflow.MlflowClient().log_batch(run_id, metrics)


def _signature(model: Model, output: Output) -> Any:
    booster, types = model.booster, mlflow.types.schema

    def column(name: str) -> Any:
        # MLflow refuses what does not fit a type exactly, and has none for an integer that may be missing, a
        # pandas category, a zone or a duration. Those are left for the model to check.
        dtype = features[name].dtype if name in features else None
        return types.ColSpec(_INPUT_TYPES.get(dtype, types.AnyType()), name)

    features, dtype = {feature.name: feature for feature in booster.features}, booster.outputs.dtype(output)
    fields = dtype.to_schema() if isinstance(dtype, pl.Struct) else {PREDICTION: dtype}
    return mlflow.models.ModelSignature(
        types.Schema(list(map(column, booster.dtypes))),
        types.Schema([types.ColSpec(_OUTPUT_TYPES[kind], name) for name, kind in fields.items()]),
    )


class _Pyfunc:
    def __init__(self, model: Model, output: Output) -> None:
        self._model, self._output = model, output

    def get_raw_model(self) -> Model:
        return self._model

    def predict(self, rows: Any, params: object = None) -> Any:
        booster = self._model.booster
        features = {feature.name: feature for feature in booster.features}
        read = {name: _parsed(rows[name], features.get(name)) for name in booster.dtypes if name in rows}
        frame = lists_as_arrays(booster, from_pandas(pd.DataFrame(read), scoring=True))
        predictions = self._model.predict(frame, output=self._output)
        columns = predictions.struct.unnest() if predictions.dtype == pl.Struct else predictions
        return columns.to_pandas().set_axis(rows.index)


def _parsed(values: Any, feature: Feature | None) -> Any:
    """A request in JSON spells times in ISO 8601."""
    if feature is not None and pd.api.types.infer_dtype(values) == "string":
        if feature.type == "datetime":
            values = pd.to_datetime(values, utc=True, format="ISO8601")
        elif feature.type == "duration":
            values = pd.to_timedelta(values)
        elif feature.type == "time":
            values = values.map(datetime.time.fromisoformat, na_action="ignore")
    # Polars would take a column of nothing but None for one of Python objects.
    return (
        pd.Series(pa.nulls(len(values)), values.index, pd.ArrowDtype(pa.null()))
        if values.isna().all()
        else values
    )


def _load_pyfunc(path: str, model_config: dict[str, Any]) -> _Pyfunc:
    """MLflow calls this."""
    return _Pyfunc(load(path), model_config["output"])
