"""Models that LightGBM and XGBoost trained, as ordinary plboost models."""

import json
import math
import os
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from plboost.convert.foreign import ForeignModel
from plboost.convert.naming import Naming, named_model
from plboost.errors import PlboostError, is_number
from plboost.io.storage.failures import without_secrets
from plboost.io.storage.files import read_bytes
from plboost.io.storage.locations import StorageOptions
from plboost.model import Model
from plboost.trees import model_file
from plboost.trees.strict import Unsupported, refusing


def from_lightgbm(
    model: Any,
    *,
    features: Sequence[str] | None = None,
    categories: Mapping[str, Sequence[Any]] | None = None,
    classes: Sequence[Any] | None = None,
    target: str = "target",
    offset: str | None = None,
    exposure: str | None = None,
    group: str | None = None,
    storage_options: StorageOptions = None,
) -> Model:
    """A Model that sends every row down the same branches as a LightGBM model does.

    Args:
        model: The path or URL of a text file, a `lightgbm.Booster`, or a fitted estimator. A file needs no
            LightGBM.
        features: A column name for each feature, in order. By default they are the model's own.
        categories: For a feature that was trained on codes, the labels that 0, 1, ... stand for. pandas labels
            are kept anyway.
        classes: The label of each class, in order. By default they are an estimator's own, or else 0, 1, ...
        target: The column that `evaluate` and `report` compare predictions with.
        offset: The column that held `init_score`, which is added to the raw prediction.
        exposure: The column whose logarithm was `init_score`.
        group: For a ranking model, the column that names each row's query.
        storage_options: Credentials and settings for an object store.
    """
    from plboost.convert.lightgbm import read_lightgbm

    naming = Naming(features, categories, classes, target, offset, exposure, group, _estimator_classes(model))
    if isinstance(model, str | os.PathLike):
        content = read_bytes(model, storage_options)
    else:
        content = (
            _booster_of(model, "LightGBM", "model_to_string", lambda: model.booster_)
            .model_to_string()
            .encode()
        )
    return _imported(partial(read_lightgbm, content), _name_of(model), "LightGBM", naming)


def from_xgboost(
    model: Any,
    *,
    features: Sequence[str] | None = None,
    categories: Mapping[str, Sequence[Any]] | None = None,
    classes: Sequence[Any] | None = None,
    target: str = "target",
    offset: str | None = None,
    exposure: str | None = None,
    group: str | None = None,
    missing: float | None = None,
    storage_options: StorageOptions = None,
) -> Model:
    """A Model that sends every row down the same branches as an XGBoost model does.

    As in XGBoost, an estimator or its file stops at the best iteration, and a Booster or its file uses every tree.

    Args:
        model: The path or URL of a JSON or UBJSON file, an `xgboost.Booster`, or a fitted estimator. A file needs
            no XGBoost.
        features: A column name for each feature, in order. By default they are the model's own.
        categories: For a feature that was trained on codes, the labels that 0, 1, ... stand for. Files hold the
            labels of a data frame from XGBoost 3.1 on.
        classes: The label of each class, in order. By default they are 0, 1, ...
        target: The column that `evaluate` and `report` compare predictions with.
        offset: The column that held `base_margin`, which takes the base score's place.
        exposure: The column whose logarithm was `base_margin`.
        group: For a ranking model, the column that names each row's query.
        missing: A number that stands for a missing value: 0 for a model trained on a sparse matrix. By default it
            is an estimator's own. Null and NaN are always missing.
        storage_options: Credentials and settings for an object store.
    """
    from plboost.convert.xgboost import read_xgboost

    naming = Naming(features, categories, classes, target, offset, exposure, group, _estimator_classes(model))
    if missing is not None and not (is_number(missing) and not math.isinf(missing)):
        raise PlboostError(f"`missing` must be a finite number, not {missing!r}.")
    if isinstance(model, str | os.PathLike):
        content, booster, training = read_bytes(model, storage_options), model, {}
    else:
        booster = _booster_of(model, "XGBoost", "save_raw", lambda: model.get_booster())
        content, missing = (
            bytes(booster.save_raw("ubj")),
            getattr(model, "missing", None) if missing is None else missing,
        )
        training = json.loads(booster.save_config())["learner"]["gradient_booster"]
    read = partial(
        read_xgboost,
        content,
        training,
        math.nan if missing is None else missing,
        is_estimator=booster is not model,
        has_margin=offset is not None or exposure is not None,
    )
    return _imported(read, _name_of(model), "XGBoost", naming)


def _booster_of(model: Any, library: str, method: str, of_estimator: Callable[[], Any]) -> Any:
    try:
        booster = model if hasattr(model, method) else of_estimator()
    except (AttributeError, ValueError):  # an estimator that is not fitted raises both
        booster = None
    if not hasattr(booster, method):
        raise PlboostError(
            f"`model` must be a path, or {library}'s Booster or fitted estimator, not this {type(model).__name__}."
        )
    return booster


def _estimator_classes(model: Any) -> list[Any]:
    return list(np.asarray(getattr(model, "classes_", [])).tolist())


def _name_of(model: Any) -> str:
    return (
        without_secrets(str(model))
        if isinstance(model, str | os.PathLike)
        else f"This {type(model).__name__}"
    )


def _imported(read: Callable[[], ForeignModel], name: str, library: str, naming: Naming) -> Model:
    try:
        with (
            refusing(f"{name} is not a whole {library} model", f"Save it again from {library}."),
            np.errstate(all="ignore"),
        ):
            # What is imported passes every check that our own files do.
            return Model(*model_file.checked(*named_model(read(), naming)))
    except Unsupported as what:
        raise PlboostError(
            f"{name} has {what}, which plboost cannot reproduce exactly. "
            f"Score it with {library}, or retrain with pb.fit."
        ) from None
