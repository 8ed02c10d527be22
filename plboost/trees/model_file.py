"""The model file: one strict JSON document, described in docs/model-format.md.

Kernels check no bounds, so reading checks everything that they rely on.
"""

import hashlib
import json
import sys
from collections.abc import Callable
from itertools import pairwise
from typing import Any, TypeVar, get_args

import numpy as np
import polars as pl

from plboost.data.bins import MAX_BINS, Bins, CategoryBins, OrderedBins
from plboost.data.schema import Feature, FeatureType
from plboost.errors import PlboostError
from plboost.losses.catalogue import quantile_levels, rebuild_loss
from plboost.losses.links import LINKS
from plboost.losses.outputs import Outputs, Quantiles
from plboost.record import HISTORY_SCHEMA, Record
from plboost.runtime.arrays import Array
from plboost.trees.booster import Booster
from plboost.trees.ensemble import MAX_DEPTH, NO_FEATURE, SET_BYTES, Ensemble, Nodes

FORMAT, VERSION = "plboost", 1

_Value = TypeVar("_Value")


def fingerprint(booster: Booster, record: Record) -> str:
    """A SHA-256 of the content, which does not depend on how the file is laid out."""

    def digest(array: Array) -> str:
        return hashlib.sha256(array.astype("<f8" if array.dtype.kind == "f" else "<i8").tobytes()).hexdigest()

    return hashlib.sha256(_dump(_document(booster, record), digest, sort_keys=True)).hexdigest()


def to_json(booster: Booster, record: Record) -> bytes:
    header = {"format": FORMAT, "version": VERSION, "fingerprint": fingerprint(booster, record)}
    return _dump(header | _document(booster, record), np.ndarray.tolist, sort_keys=False) + b"\n"


def _dump(document: dict[str, Any], write_array: Callable[[Array], object], *, sort_keys: bool) -> bytes:
    text = json.dumps(
        document, default=write_array, allow_nan=False, separators=(",", ":"), sort_keys=sort_keys
    )
    return text.encode()


def _document(booster: Booster, record: Record) -> dict[str, Any]:
    return {
        "features": [vars(feature) for feature in booster.features],
        "offset": booster.offset,
        "link": booster.link,
        "quantiles": booster.quantiles,
        "starts": np.array(booster.starts),
        "training": {name: getattr(record, name) for name in ("target", "weight", "loss", "options", "rows")}
        | {"history": record.history.to_dict(as_series=False)},
        "ensembles": [_ensemble_document(ensemble) for ensemble in booster.ensembles],
    }


def _ensemble_document(ensemble: Ensemble) -> dict[str, Any]:
    nodes, is_split = ensemble.nodes, ensemble.is_split
    return {
        "output": ensemble.output,
        "bins": [
            {"edges": bins.edges}
            if isinstance(bins, OrderedBins)
            else {"categories": bins.categories, "bins": bins.bins}
            for bins in ensemble.bins
        ],
        "sizes": ensemble.sizes,
        "feature": nodes.feature,
        "cut": nodes.cut[is_split],
        "missing_right": nodes.missing_right[is_split].astype(np.int64),
        "gain": nodes.gain[is_split],
        "right_sets": nodes.right_sets.tobytes().hex(" ", SET_BYTES).split(),
        "value": nodes.value[~is_split],
        "weight": nodes.weight[~is_split],
    }


def from_json(content: bytes, name: str) -> tuple[Booster, Record]:
    try:
        document = json.loads(content, parse_constant=lambda word: _require(False, f"it holds {word}"))
    except (ValueError, RecursionError) as error:
        raise PlboostError(f"{name} is not a whole plboost model: it is not valid JSON ({error}).") from None
    if not isinstance(document, dict) or document.pop("format", None) != FORMAT:
        raise PlboostError(f"{name} is not a plboost model. Load a file written by `Model.save`.")
    if type(version := document.pop("version", None)) is int and version > VERSION:
        raise PlboostError(
            f"{name} has model format version {version}, and this plboost reads up to {VERSION}. Upgrade plboost."
        )
    try:
        _require(type(version) is int and version == VERSION, "its version is unknown")
        claimed = document.pop("fingerprint", None)
        booster, record = _read(document)
        _require(claimed == fingerprint(booster, record), "its content does not match its fingerprint")
    except (
        ValueError,
        TypeError,
        KeyError,
        OverflowError,
        RecursionError,
        pl.exceptions.PolarsError,
    ) as error:
        cause = str(error).splitlines()[0][:200] if str(error) else type(error).__name__
        raise PlboostError(
            f"{name} is damaged or was edited: {cause}. Restore it, or save the model again."
        ) from None
    return booster, record


def _require(condition: object, fault: str) -> None:
    if not condition:
        raise ValueError(fault)


def _fields(document: Any, *names: str) -> list[Any]:
    _require(
        isinstance(document, dict) and set(document) == set(names), f"expected the fields {', '.join(names)}"
    )
    return [document[name] for name in names]


def _typed(value: Any, kind: type[_Value], what: str) -> _Value:
    _require(type(value) is kind, f"{what} must be of type {kind.__name__}")
    if kind is str:
        value.encode()  # JSON can spell a lone surrogate, which Polars cannot hold
    return value  # type: ignore[no-any-return]


def _optional_text(value: Any, what: str) -> str | None:
    return None if value is None else _typed(value, str, what)


def _numbers(values: Any, what: str, *, whole: bool, length: int | None = None) -> Array:
    _require(
        set(map(type, _typed(values, list, what))) <= ({int} if whole else {int, float}),
        f"{what} must be numbers",
    )
    _require(length in (None, len(values)), f"{what} has the wrong length")
    array = np.array(values, np.int64 if whole else np.float64)
    _require(np.isfinite(array).all(), f"{what} must be finite")
    return array


def _read(document: Any) -> tuple[Booster, Record]:
    listed, offset, link, quantiles, starts, training, ensembles = _fields(
        document, "features", "offset", "link", "quantiles", "starts", "training", "ensembles"
    )
    features = tuple(map(_read_feature, _typed(listed, list, "features")))
    _require(0 < len(features) == len({feature.name for feature in features}), "feature names must differ")
    _require(isinstance(link, str) and link in LINKS, "its link is unknown")
    record = _read_record(training)
    loss = rebuild_loss(record.loss)
    levels = None if loss is None else quantile_levels(loss)
    _require(quantiles == (levels and list(levels)), "its quantiles do not match its loss")
    _require(loss is None or loss.link == link, "its link does not match its loss")
    outputs = len(levels or [0])
    booster = Booster(
        features,
        _optional_text(offset, "offset"),
        Outputs(LINKS[link]) if levels is None else Quantiles.of(levels),
        tuple(_numbers(starts, "starts", whole=False, length=outputs).tolist()),
        tuple(
            _read_ensemble(ensemble, features, outputs) for ensemble in _typed(ensembles, list, "ensembles")
        ),
    )
    _require(
        record.history["output"].is_between(0, outputs - 1).all(ignore_nulls=False),
        "its history is of no output",
    )
    return booster, record


def _read_feature(document: Any) -> Feature:
    name, kind, time_zone = _fields(document, "name", "type", "time_zone")
    _require(kind in get_args(FeatureType), "a feature's type is unknown")
    return Feature(_typed(name, str, "a feature's name"), kind, _optional_text(time_zone, "time_zone"))


def _read_record(document: Any) -> Record:
    target, weight, loss, options, rows, history = _fields(
        document, "target", "weight", "loss", "options", "rows", "history"
    )
    columns = dict(zip(HISTORY_SCHEMA, _fields(history, *HISTORY_SCHEMA), strict=True))
    for name, values in columns.items():
        present = [value for value in _typed(values, list, name) if value is not None]
        _numbers(present, name, whole=HISTORY_SCHEMA[name].is_integer())
    return Record(
        _typed(target, str, "target"),
        _optional_text(weight, "weight"),
        _typed(loss, dict, "loss"),
        _typed(options, dict, "options"),
        _typed(rows, int, "rows"),
        pl.DataFrame(columns, HISTORY_SCHEMA),
    )


def _read_bins(document: Any, feature: Feature) -> Bins:
    if "edges" in _typed(document, dict, "bins"):
        (edges,) = _fields(document, "edges")
        _require(len(_numbers(edges, "edges", whole=False)) < MAX_BINS, "a feature has too many edges")
        _require(all(abs(edge) <= sys.float_info.max for edge in edges), "an edge is out of range")
        _require(all(low < high for low, high in pairwise(edges)), "edges must rise")
        return OrderedBins(tuple(edges))
    categories, bins = _fields(document, "categories", "bins")
    names = tuple(_typed(name, str, "a category") for name in _typed(categories, list, "categories"))
    numbers = _numbers(bins, "bins", whole=True, length=len(names))
    _require(
        feature.type == "category" and len(set(names)) == len(names), "categories are repeated or misplaced"
    )
    _require(((numbers >= 1) & (numbers <= MAX_BINS)).all(), "a category's bin is out of range")
    return CategoryBins(names, tuple(bins))


def _read_ensemble(document: Any, features: tuple[Feature, ...], outputs: int) -> Ensemble:
    output, listed, sizes, feature, cut, missing_right, gain, right_sets, value, weight = _fields(
        document,
        "output",
        "bins",
        "sizes",
        "feature",
        "cut",
        "missing_right",
        "gain",
        "right_sets",
        "value",
        "weight",
    )
    _require(0 <= _typed(output, int, "output") < outputs, "an ensemble's output is out of range")
    _require(len(_typed(listed, list, "bins")) == len(features), "each feature must have bins")
    bins = tuple(map(_read_bins, listed, features))
    feature, sizes = _numbers(feature, "feature", whole=True), _numbers(sizes, "sizes", whole=True)
    _require(
        ((sizes > 0) & (sizes <= len(feature))).all() and sizes.sum() == len(feature), "tree sizes are wrong"
    )
    _require(((feature >= NO_FEATURE) & (feature < len(features))).all(), "a split's feature is out of range")
    is_split = feature != NO_FEATURE

    def at(where: Array, values: Any, what: str, *, whole: bool) -> Array:
        spread = np.zeros(len(feature), np.int64 if whole else np.float64)
        spread[where] = _numbers(values, what, whole=whole, length=int(where.sum()))
        return spread

    sides = at(is_split, missing_right, "missing_right", whole=True)
    _require(((sides == 0) | (sides == 1)).all(), "missing_right must be 0 or 1")
    sets = [bytes.fromhex(text) for text in _typed(right_sets, list, "right_sets")]
    _require(all(len(bits) == SET_BYTES for bits in sets), "a category set has the wrong length")
    nodes = Nodes(
        feature,
        at(is_split, cut, "cut", whole=True),
        sides.astype(np.bool_),
        at(is_split, gain, "gain", whole=False),
        at(~is_split, value, "value", whole=False),
        at(~is_split, weight, "weight", whole=False),
        np.frombuffer(b"".join(sets), np.uint8).reshape(-1, SET_BYTES),
    )
    ensemble = Ensemble(output, bins, sizes, nodes)
    _check_trees(ensemble, features)
    return ensemble


def _check_trees(ensemble: Ensemble, features: tuple[Feature, ...]) -> None:
    nodes, is_split = ensemble.nodes, ensemble.is_split
    splits = np.flatnonzero(is_split)
    splits_in_tree = np.bincount(ensemble.tree_of[splits], minlength=len(ensemble))
    _require((ensemble.sizes == 2 * splits_in_tree + 1).all(), "a tree's splits and leaves do not add up")
    _require((ensemble.left[splits] > splits).all(), "a tree has a cycle")
    _require(len(ensemble.levels) <= MAX_DEPTH, "a tree is too deep")
    _require((nodes.weight[~is_split] > 0).all(), "a leaf has no weight")
    _require(len(nodes.right_sets) == ensemble.is_categorical.sum(), "category sets are missing or extra")

    fits = [
        feature.type != "empty" and isinstance(bins, CategoryBins) == (feature.type == "category")
        for feature, bins in zip(features, ensemble.bins, strict=True)
    ]
    _require(np.array(fits)[nodes.feature[splits]].all(), "a split does not suit its feature's type")
    ordered = splits[~ensemble.is_categorical[splits]]
    counts = np.array([bins.count for bins in ensemble.bins])[nodes.feature[ordered]]
    cuts = nodes.cut[ordered]
    _require(((cuts >= 1) & (cuts < counts + nodes.missing_right[ordered])).all(), "a cut is out of range")
    _require(not nodes.cut[ensemble.is_categorical].any(), "a categorical split has a cut")
