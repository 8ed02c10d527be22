"""A model as an ONNX file of standard operators."""

import json
from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any

import numpy as np
import polars as pl

from plboost.convert.formula import EXACT_IN_FLOAT, Operand, formula
from plboost.convert.onnx_graph import DOUBLE, INT64, MISSING_TEXT, ML_DOMAIN, STRING, Graph, Tensor, onnx
from plboost.data.bins import Bins, CategoryBins, OrderedBins
from plboost.data.derived import Derived
from plboost.data.ordered import NANOSECONDS, Domain
from plboost.data.schema import Feature
from plboost.errors import PlboostError
from plboost.losses.outputs import PREDICTION, Output
from plboost.runtime.arrays import Floats
from plboost.runtime.version import __version__
from plboost.trees.booster import Booster
from plboost.trees.ensemble import Ensemble

_OPSETS, _IR_VERSION = {"": 21, ML_DOMAIN: 5}, 10
_AT_MOST, _IS_MEMBER = 0, 6  # modes of a TreeEnsemble's node
_MAX_BYTES, _BYTES_FOR_A_NODE = 2 * 10**9, 32  # Protocol Buffers hold 2 GiB
_FLOATS_FOR_A_ROW = 256  # of vector leaves, held at once

#: The nanoseconds in an input's unit, and its description.
_TIMES = {
    "date": (NANOSECONDS["day"], "Days since 1970-01-01"),
    "datetime": (NANOSECONDS["us"], "Microseconds since 1970-01-01 UTC"),
    "time": (NANOSECONDS["ns"], "Nanoseconds since midnight"),
    "duration": (NANOSECONDS["us"], "Microseconds"),
}
_IF_MISSING = {DOUBLE: "NaN", INT64: "-2^63", STRING: "U+FFFF"}


def to_onnx(booster: Booster, output: Output = "prediction", fingerprint: str = "") -> bytes:
    """Where `predict` gives a struct, the output has a column for each of its fields."""
    size = sum(
        each.values.nbytes // 2 + _BYTES_FOR_A_NODE * int(each.sizes.sum()) for each in booster.ensembles
    )
    if size > _MAX_BYTES:
        raise PlboostError(
            f"This model would take {size / 1e9:.1f} GB, and ONNX holds 2 GB. Fit fewer trees."
        )
    graph, dtype = _ModelGraph(booster), booster.outputs.dtype(output)
    result = formula(booster, graph, output)
    fields = [field.name for field in dtype.fields] if isinstance(dtype, pl.Struct) else []
    if not fields:
        result = graph.node("Squeeze", graph.for_each_row(result), graph.constant([1]))
    graph.nodes.append(onnx.helper.make_node("Identity", [result.name], [PREDICTION]))

    shape = ["rows", len(fields)] if fields else ["rows"]
    outputs = [onnx.helper.make_tensor_value_info(PREDICTION, result.type, shape)]
    model = onnx.helper.make_model(
        onnx.helper.make_graph(graph.nodes, "plboost", graph.inputs, outputs, graph.constants),
        opset_imports=[onnx.helper.make_opsetid(*opset) for opset in _OPSETS.items()],
        ir_version=_IR_VERSION,
        producer_name="plboost",
        producer_version=__version__,
    )
    onnx.helper.set_model_props(model, {"fingerprint": fingerprint, "fields": json.dumps(fields)})
    return bytes(model.SerializeToString())


def _columns(booster: Booster) -> Iterator[Feature]:
    """What a caller passes. A Struct or Array comes as its parts."""
    yield from (feature for feature in booster.features if feature.type != "nested")
    yield from (each.feature for each in booster.derived if each.recipe == "part")
    yield from (Feature(name, "float") for name in (booster.offset, booster.exposure) if name is not None)


def _needs_int64(booster: Booster, feature: Feature) -> bool:
    """Whether an integer column is split where floats would merge neighbouring values."""
    index = booster.inputs.index(feature)
    bins = (ensemble.bins[index] for ensemble in booster.ensembles)
    edges = [edge for each in bins if isinstance(each, OrderedBins) for edge in each.edges]
    if any(2**63 <= edge < 2**64 for edge in edges):
        raise PlboostError(f"ONNX's int64 cannot hold the values of {feature.name!r}. Fit on it as a float.")
    return any(EXACT_IN_FLOAT <= abs(edge) < 2**63 for edge in edges)


class _ModelGraph(Graph):
    def __init__(self, booster: Booster) -> None:
        columns: dict[str, Feature] = {}
        for feature in _columns(booster):
            columns.setdefault(feature.name, feature)  # the offset may be a feature too
        prefix = "_"
        while any(name.startswith(prefix) for name in columns):
            prefix += "_"
        super().__init__(prefix)
        self.inputs: list[Any] = []
        self._given = {name: self._declare(booster, feature) for name, feature in columns.items()}

    def _declare(self, booster: Booster, feature: Feature) -> Tensor:
        if feature.name in ("", PREDICTION):
            raise PlboostError(f"ONNX cannot have an input named {feature.name!r}. Rename it and fit again.")
        type, meaning = (STRING, "Text") if feature.type == "category" else (DOUBLE, "A number")
        if feature.type in _TIMES:
            type, meaning = INT64, _TIMES[feature.type][1]
        elif feature.type == "integer" and _needs_int64(booster, feature):
            type = INT64
        described = f"{meaning}, or {_IF_MISSING[type]} if missing."
        self.inputs.append(onnx.helper.make_tensor_value_info(feature.name, type, ["rows"], described))
        return Tensor(feature.name, type)

    def _read(self, name: str) -> Tensor:
        return self.node("Unsqueeze", self._given[name], self.constant([1]))

    def column(self, feature: Feature) -> Tensor:
        return Tensor("", 0) if feature.type == "nested" else self._read(feature.name)

    def part(self, derived: Derived, whole: Tensor) -> Tensor:
        return self._read(derived.feature.name)

    def for_each_row(self, values: Tensor) -> Tensor:
        return self.node(
            "Expand", values, self.node("Shape", self._read(next(iter(self._given))), type=INT64)
        )

    def tree_terms(self, ensemble: Ensemble, inputs: Callable[[int], Operand[Tensor]]) -> list[list[Tensor]]:
        columns, thresholds = {}, np.zeros(len(ensemble.is_split))
        for index in ensemble.used_features:
            columns[index], edges = self._as_floats(inputs(index), ensemble.bins[index])
            splits = (ensemble.nodes.feature == index) & ~ensemble.is_categorical
            thresholds[splits] = np.append(edges, np.inf)[ensemble.nodes.cut[splits] - 1]
        matrix = self.vector(list(columns.values()) or [self.number(0.0)])
        width = len(ensemble.outputs)
        if width == 1:
            trees = _tree_attributes(ensemble, list(columns), thresholds, ensemble.values[:, 0], apart=False)
            return [[self.node("TreeEnsemble", matrix, **trees)]]

        # ONNX has no vector leaves. A few trees at a time each give a row of a table, and those rows are added.
        sums, batch = [], np.arange(len(ensemble)) // max(1, _FLOATS_FOR_A_ROW // width)
        for chosen in (batch == number for number in range(batch[-1] + 1)):
            some = ensemble.only(chosen)
            row = (np.cumsum(~some.is_split) - 1).astype(np.float64)
            trees = _tree_attributes(
                some, list(columns), thresholds[chosen[ensemble.tree_of]], row, apart=True
            )
            rows = self.cast(self.node("TreeEnsemble", matrix, **trees), INT64)
            vectors = self.look_up(some.values[~some.is_split], rows)
            sums.append(self.node("ReduceSum", vectors, self.constant([1]), keepdims=0))
        total = self.total(sums)
        return [[self.element(total, position)] for position in range(width)]

    def _as_floats(self, operand: Operand[Tensor], bins: Bins) -> tuple[Tensor, Floats]:
        """A column that a TreeEnsemble can split exactly, and what the edges of the bins become in it."""
        feature, values = operand
        if isinstance(bins, CategoryBins):
            if any(MISSING_TEXT in name for name in bins.categories):
                raise PlboostError(
                    f"A category of {feature.name!r} holds U+FFFF, which marks a missing text in ONNX."
                )
            found = self.node(
                "LabelEncoder",
                values,
                type=INT64,
                domain=ML_DOMAIN,
                keys_strings=[*bins.categories, MISSING_TEXT],
                values_int64s=[*bins.bins, 0],
                default_int64=0,
            )
            return self.look_up(np.append(np.nan, np.arange(1.0, bins.count + 1)), found), np.empty(0)
        if values.type == DOUBLE:
            return values, Domain(np.float64).floor(bins.edges)
        edges = Domain(np.int64, _TIMES[feature.type][0] if feature.type in _TIMES else 1).floor(bins.edges)
        if feature.type in ("datetime", "duration") and any(
            later - earlier < NANOSECONDS["us"] // 2 for earlier, later in pairwise(bins.edges)
        ):
            raise PlboostError(
                f"The model tells nanoseconds of {feature.name!r} apart, and its ONNX input has microseconds. "
                "Fit on it as a number."
            )
        below_all = len(bins.edges) - len(edges)
        ranks = (np.arange(len(bins.edges)) - below_all).astype(np.float64)
        return self.floats_where_present(values, self.rank(values, edges)), ranks


def _tree_attributes(
    ensemble: Ensemble, columns: list[int], thresholds: Floats, leaves: Floats, *, apart: bool
) -> dict[str, Any]:
    """Those of a TreeEnsemble, whose true branch is the left one. With `apart`, each tree has its own target."""
    is_leaf, nodes = ~ensemble.is_split, ensemble.nodes
    # A tree of one leaf is written as a split with that leaf on both sides.
    is_inner = ensemble.is_split.copy()
    is_inner[ensemble.roots] = True
    inner_number, leaf_number = np.cumsum(is_inner) - 1, np.cumsum(is_leaf) - 1
    left = ensemble.left[is_inner]
    attributes: dict[str, Any] = {}
    for side, child in (("true", left), ("false", left + ensemble.is_split[is_inner])):
        attributes[f"nodes_{side}leafs"] = is_leaf[child].astype(np.int64).tolist()
        attributes[f"nodes_{side}nodeids"] = np.where(is_leaf, leaf_number, inner_number)[child].tolist()

    members = []
    for split in np.flatnonzero(ensemble.is_categorical):
        count = ensemble.bins[nodes.feature[split]].count
        goes_left = np.flatnonzero(~ensemble.goes_right(np.array([split]))[0, 1 : count + 1]) + 1
        members += [goes_left if len(goes_left) else [count + 1], [np.nan]]  # no set may be empty
    tensor = onnx.numpy_helper.from_array
    if members:
        attributes["membership_values"] = tensor(np.concatenate(members))
    return attributes | {
        "domain": ML_DOMAIN,
        "n_targets": len(ensemble) if apart else 1,
        "tree_roots": inner_number[ensemble.roots].tolist(),
        "nodes_featureids": np.searchsorted(columns, nodes.feature[is_inner]).tolist(),
        "nodes_modes": tensor(
            np.where(ensemble.is_categorical, _IS_MEMBER, _AT_MOST)[is_inner].astype(np.uint8)
        ),
        "nodes_splits": tensor(thresholds[is_inner]),
        "nodes_missing_value_tracks_true": (~nodes.missing_right[is_inner]).astype(np.int64).tolist(),
        "leaf_targetids": (ensemble.tree_of[is_leaf] * apart).tolist(),
        "leaf_weights": tensor(leaves[is_leaf]),
    }
