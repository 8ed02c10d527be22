"""An ONNX graph under construction, and arithmetic in it. A missing float is NaN."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from plboost.convert.arithmetic import DAY_MS, Arithmetic
from plboost.convert.formula import Operand, Operator
from plboost.data.derived import Recipe
from plboost.errors import import_extra
from plboost.runtime.arrays import Array

onnx = import_extra("onnx", "onnx")

DOUBLE, INT64, STRING, BOOL = (
    getattr(onnx.TensorProto, name) for name in ("DOUBLE", "INT64", "STRING", "BOOL")
)
ML_DOMAIN = "ai.onnx.ml"
#: ONNX has no nulls. These are a code point that Unicode keeps out of all text, and NumPy's NaT.
MISSING_TEXT, MISSING_INTEGER = "\uffff", -(2**63)

_OPERATORS = {"+": "Add", "-": "Sub", "*": "Mul", "/": "Div"}
_DAYS_IN_400_YEARS = 146_097  # after which the calendar repeats


class Tensor(NamedTuple):
    """Of shape [rows, 1] or [rows, width], or a constant."""

    name: str
    type: int


class Graph(Arithmetic[Tensor]):
    def __init__(self, prefix: str) -> None:
        """`prefix` begins the name of every tensor inside the graph."""
        self._prefix = prefix
        self.nodes: list[Any] = []
        self.constants: list[Any] = []
        self._made: dict[object, Tensor] = {}

    def _new(self, type: int) -> Tensor:
        return Tensor(f"{self._prefix}{len(self.nodes) + len(self.constants)}", type)

    def constant(self, values: Any) -> Tensor:
        array = np.asarray(values)
        proto = onnx.numpy_helper.from_array(array.astype(object) if array.dtype.kind == "U" else array)
        if (key := proto.SerializeToString()) not in self._made:
            self._made[key] = self._new(proto.data_type)
            proto.name = self._made[key].name
            self.constants.append(proto)
        return self._made[key]

    def node(self, operator: str, *inputs: Tensor, type: int | None = None, **attributes: Any) -> Tensor:
        """The result has the first input's type, unless `type` says otherwise. Equal nodes are made once."""
        node = onnx.helper.make_node(operator, [each.name for each in inputs], [], **attributes)
        if (key := (operator, node.SerializeToString())) not in self._made:
            self._made[key] = result = self._new(inputs[0].type if type is None else type)
            node.output.extend(
                [result.name, f"{result.name}_positions"] if operator == "TopK" else [result.name]
            )
            self.nodes.append(node)
        return self._made[key]

    def cast(self, values: Tensor, type: int) -> Tensor:
        return self.node("Cast", values, type=type, to=type)

    def look_up(self, table: Any, positions: Tensor) -> Tensor:
        return self.node("Gather", self.constant(table), positions)

    def is_missing(self, values: Tensor) -> Tensor:
        if values.type == DOUBLE:
            return self.node("IsNaN", values, type=BOOL)
        missing = self.constant(MISSING_TEXT if values.type == STRING else MISSING_INTEGER)
        return self.node("Equal", values, missing, type=BOOL)

    def floats_where_present(self, source: Tensor, values: Tensor) -> Tensor:
        return self.choose(self.is_missing(source), self.number(np.nan), self.cast(values, DOUBLE))

    def number(self, value: float) -> Tensor:
        return self.constant(float(value))

    def string(self, text: str) -> Tensor:
        return self.constant(text)

    def as_float(self, operand: Operand[Tensor]) -> Tensor:
        values = operand.values
        return values if values.type == DOUBLE else self.floats_where_present(values, values)

    def as_text(self, values: Tensor, *, codes: bool) -> Tensor:
        return values

    def milliseconds(self, operand: Operand[Tensor]) -> Tensor:
        values, thousand = operand.values, self.constant(1000)
        if operand.feature.type == "date":
            return self.by(self.as_float(operand), "*", DAY_MS)
        whole = self.apply(values, "-", self.node("Mod", values, thousand))  # as Div rounds towards zero
        return self.floats_where_present(values, self.apply(whole, "/", thousand))

    def share(self, values: Tensor) -> Tensor:
        return values

    def apply(self, left: Tensor, operator: Operator, right: Tensor) -> Tensor:
        return self.node(_OPERATORS[operator], left, right)

    def floor(self, values: Tensor) -> Tensor:
        return self.node("Floor", values)

    def exp(self, values: Tensor) -> Tensor:
        return self.node("Exp", values)

    def log(self, values: Tensor) -> Tensor:
        return self.node("Log", values)

    def less(self, left: Tensor, right: Tensor) -> Tensor:
        return self.node("Less", left, right, type=BOOL)

    def choose(self, test: Tensor, if_true: Tensor, otherwise: Tensor) -> Tensor:
        return self.node("Where", test, if_true, otherwise, type=if_true.type)

    def or_else(self, values: Tensor, if_missing: Tensor) -> Tensor:
        return self.choose(self.is_missing(values), if_missing, values)

    def join(self, left: Tensor, right: Tensor) -> Tensor:
        return self.node("StringConcat", left, right)

    def digits(self, whole: Tensor) -> Tensor:
        text = self.cast(self.cast(self.or_else(whole, self.number(0.0)), INT64), STRING)
        return self.choose(self.is_missing(whole), self.string(MISSING_TEXT), text)

    def rank(self, values: Tensor, bounds: Array) -> Tensor:
        """How many of the rising bounds are below each value, by a binary search."""
        is_float, bits = values.type == DOUBLE, max(len(bounds).bit_length(), 1)
        padded = np.full(2**bits, np.inf if is_float else np.iinfo(np.int64).max)
        padded[1 : len(bounds) + 1] = bounds
        count = self.constant([[0]])
        for bit in reversed(range(bits)):
            more = self.apply(count, "+", self.constant(2**bit))
            count = self.choose(self.less(self.look_up(padded, more), values), more, count)
        return count

    def steps(self, values: Tensor, bounds: Array, heights: Array) -> Tensor:
        below = np.nextafter(bounds.astype(np.float64), -np.inf)
        return self.look_up(heights.astype(np.float64), self.rank(values, below))

    def date_part(self, recipe: Recipe, days: Tensor) -> Tensor:
        day = self.remainder(days, _DAYS_IN_400_YEARS)
        firsts = np.arange(400 * 12).astype("datetime64[M]").astype("datetime64[D]").astype(np.int64)
        if recipe == "month":
            month = self.steps(day, firsts[1:], np.arange(len(firsts)) % 12 + 1)
            return self.floats_where_present(days, month)
        firsts = firsts if recipe == "day" else firsts[::12]
        return self.apply(day, "-", self.steps(day, firsts[1:], firsts - 1))

    def vector(self, elements: list[Tensor]) -> Tensor:
        return self.node("Concat", *map(self.for_each_row, elements), axis=1)

    def element(self, vector: Tensor, position: int) -> Tensor:
        return self.node("Gather", vector, self.constant([position]), axis=1)

    def ordered(self, vector: Tensor, width: int) -> Tensor:
        return self.node("TopK", vector, self.constant([width]), axis=1, largest=0)

    def softmax(self, vector: Tensor) -> Tensor:
        return self.node("Softmax", vector, axis=1)

    def label_of_greatest(self, vector: Tensor, labels: Sequence[str]) -> Tensor:
        return self.look_up(np.array(labels, object), self.node("ArgMax", vector, type=INT64, axis=1))

    @abstractmethod
    def for_each_row(self, values: Tensor) -> Tensor:
        """Of shape [rows, 1], even if it is a constant."""
