"""The model file: one strict JSON document, described in docs/model-format.md.

Version 2 only adds fields that are left out when absent, so one reader serves both versions.
"""

import hashlib
import json
from collections.abc import Callable
from typing import Any

import numpy as np
import polars as pl

from plboost.data.derived import inputs_of
from plboost.data.profile import require_profile
from plboost.errors import PlboostError
from plboost.losses.catalogue import rebuild_loss
from plboost.losses.links import LINKS, LOG, LOGIT, SOFTMAX
from plboost.losses.outputs import MAX_CLASSES, Adjustment, Classes, Outputs, Quantiles
from plboost.record import HISTORY_SCHEMA, Record
from plboost.runtime.arrays import Array
from plboost.trees.booster import Booster
from plboost.trees.ensemble_file import ensemble_document, read_ensemble
from plboost.trees.inputs_file import (
    derived_document,
    read_derived,
    read_features,
    read_trend,
    trend_document,
)
from plboost.trees.strict import fields, numbers, optional_text, present, refusing, require, texts, typed

FORMAT, VERSION = "plboost", 2


def fingerprint(booster: Booster, record: Record) -> str:
    """A SHA-256 of the content, which does not depend on how the file is laid out."""
    return _fingerprint(_document(booster, record))


def _fingerprint(document: dict[str, Any]) -> str:
    def digest(array: Array) -> str:
        return hashlib.sha256(array.astype("<f8" if array.dtype.kind == "f" else "<i8").tobytes()).hexdigest()

    return hashlib.sha256(_dump(document, digest, sort_keys=True)).hexdigest()


def to_document(booster: Booster, record: Record) -> dict[str, Any]:
    """The file's content, with its long lists of numbers as NumPy arrays. It names no class of ours."""
    document = _document(booster, record)
    return {"format": FORMAT, "version": VERSION, "fingerprint": _fingerprint(document)} | document


def to_json(booster: Booster, record: Record) -> bytes:
    return _dump(to_document(booster, record), np.ndarray.tolist, sort_keys=False) + b"\n"


def _dump(document: dict[str, Any], write_array: Callable[[Array], object], *, sort_keys: bool) -> bytes:
    text = json.dumps(
        document, default=write_array, allow_nan=False, separators=(",", ":"), sort_keys=sort_keys
    )
    return text.encode()


def _document(booster: Booster, record: Record) -> dict[str, Any]:
    outputs = booster.outputs
    return {
        "features": [vars(feature) for feature in booster.features],
        "offset": booster.offset,
        "link": outputs.link.name,
        "quantiles": list(outputs.levels) if isinstance(outputs, Quantiles) else None,
        "starts": np.array(booster.starts),
        **present(
            exposure=booster.exposure,
            classes=list(outputs.classes) if isinstance(outputs, Classes) else None,
            adjustments=list(map(_adjustment_document, getattr(outputs, "adjustments", ()))),
            derived=list(map(derived_document, booster.derived)),
            trend=booster.trend and trend_document(booster.trend),
        ),
        "training": {name: getattr(record, name) for name in ("target", "weight", "loss", "options", "rows")}
        | {"history": record.history.to_dict(as_series=False)}
        | present(group=record.group, time=record.time, profile=record.profile),
        "ensembles": list(map(ensemble_document, booster.ensembles)),
    }


def _adjustment_document(step: Adjustment) -> dict[str, Any]:
    return {
        "start": int(step.start),
        "end": int(step.end),
        "share": float(step.share),
        "shift": float(step.shift),
    }


def from_json(content: bytes, name: str) -> tuple[Booster, Record]:
    try:
        document = json.loads(content, parse_constant=lambda word: require(False, f"it holds {word}"))
    except (ValueError, RecursionError) as error:
        raise PlboostError(f"{name} is not a whole plboost model: it is not valid JSON ({error}).") from None
    return from_document(document, name)


def from_document(document: Any, name: str) -> tuple[Booster, Record]:
    if not isinstance(document, dict) or (document := document.copy()).pop("format", None) != FORMAT:
        raise PlboostError(f"{name} is not a plboost model. Load a file written by `Model.save`.")
    if type(version := document.pop("version", None)) is int and version > VERSION:
        raise PlboostError(
            f"{name} has model format version {version}, and this plboost reads up to {VERSION}. Upgrade plboost."
        )
    with refusing(f"{name} is damaged or was edited", "Restore it, or save the model again."):
        require(type(version) is int and version >= 1, "its version is unknown")
        claimed = document.pop("fingerprint", None)
        booster, record = _read(document)
        require(claimed == fingerprint(booster, record), "its content does not match its fingerprint")
    return booster, record


def checked(booster: Booster, record: Record) -> tuple[Booster, Record]:
    """The same model, or a ValueError if its file could not be read back."""
    return _read(_document(booster, record))


def _read(document: Any) -> tuple[Booster, Record]:
    required = "features", "offset", "link", "quantiles", "starts", "training", "ensembles"
    (
        listed,
        offset,
        link,
        quantiles,
        starts,
        training,
        ensembles,
        exposure,
        classes,
        adjustments,
        recipes,
        trend,
    ) = fields(document, *required, exposure=None, classes=None, adjustments=[], derived=[], trend=None)
    features, record = read_features(listed), _read_record(training)
    derived, outputs = (
        read_derived(recipes, features),
        _read_outputs(record, link, quantiles, classes, adjustments),
    )
    inputs, width = inputs_of(features, derived), len(outputs)
    if record.profile is not None:
        require_profile(record.profile, inputs)
    require(exposure is None or outputs.link == LOG, "an exposure needs the log link")
    require(
        record.history["output"].is_between(0, width - 1).all(ignore_nulls=False),
        "its history is of no output",
    )
    booster = Booster(
        features,
        optional_text(offset, "offset"),
        outputs,
        tuple(numbers(starts, "starts", whole=False, length=width).tolist()),
        tuple(read_ensemble(ensemble, inputs, width) for ensemble in typed(ensembles, list, "ensembles")),
        optional_text(exposure, "exposure"),
        derived,
        None if trend is None else read_trend(trend, features),
    )
    return booster, record


def _read_outputs(record: Record, name: Any, quantiles: Any, classes: Any, adjustments: Any) -> Outputs:
    require(isinstance(name, str) and name in LINKS, "its link is unknown")
    try:
        link, loss = LINKS[name], rebuild_loss(record.loss)
    except PlboostError as error:
        raise ValueError(f"in its loss, {error}") from None
    levels = None if loss is None else getattr(loss.outputs(), "levels", None)
    require(quantiles == (levels and list(levels)), "its quantiles do not match its loss")
    require(loss is None or loss.link == name, "its link does not match its loss")
    steps = tuple(
        _read_adjustment(step, len(levels or ())) for step in typed(adjustments, list, "adjustments")
    )
    if classes is not None or link == SOFTMAX:
        labels, most = texts(classes, "classes"), {LOGIT: 2, SOFTMAX: MAX_CLASSES}.get(link, 0)
        require(
            2 <= len(set(labels)) == len(labels) <= most, "its classes are repeated, or do not suit its link"
        )
        return Classes(link, labels)
    if levels is None:
        return Outputs(link)
    require(len(steps) in (0, len(levels)), "each quantile must have an adjustment")
    return Quantiles(link, levels, steps)


def _read_adjustment(document: Any, levels: int) -> Adjustment:
    start, end, share, shift = fields(document, *Adjustment._fields)
    require(
        all(0 <= typed(at, int, "a level") < levels for at in (start, end)), "an adjustment is of no quantile"
    )
    return Adjustment(start, end, *numbers([share, shift], "an adjustment", whole=False).tolist())


def _read_record(document: Any) -> Record:
    target, weight, loss, options, rows, history, group, time, profile = fields(
        document,
        "target",
        "weight",
        "loss",
        "options",
        "rows",
        "history",
        group=None,
        time=None,
        profile=None,
    )
    further = [
        name
        for name in texts(list(typed(history, dict, "history")), "measures")
        if name not in HISTORY_SCHEMA
    ]
    schema = pl.Schema(dict(HISTORY_SCHEMA) | dict.fromkeys(further, pl.Float64()))
    columns = dict(zip(schema, fields(history, *schema), strict=True))
    for name, values in columns.items():
        known = [value for value in typed(values, list, name) if value is not None]
        numbers(known, name, whole=schema[name].is_integer())
    return Record(
        typed(target, str, "target"),
        optional_text(weight, "weight"),
        typed(loss, dict, "loss"),
        typed(options, dict, "options"),
        typed(rows, int, "rows"),
        pl.DataFrame(columns, schema),
        optional_text(group, "group"),
        optional_text(time, "time"),
        None if profile is None else typed(profile, dict, "profile"),
    )
