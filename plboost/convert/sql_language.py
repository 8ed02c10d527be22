"""What the SQL dialects share. In all three, NaN equals itself and compares above every number."""

import math
import re
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import count
from typing import ClassVar

import numpy as np

from plboost.convert.arithmetic import Arithmetic
from plboost.convert.branches import Branches, names_by_bin
from plboost.convert.formula import Operand, Operator, add_in_halves
from plboost.data.bins import CategoryBins
from plboost.data.derived import Derived, Recipe
from plboost.data.schema import Feature
from plboost.errors import PlboostError
from plboost.runtime.arrays import Array, Bools, Floats

_DATE_PARTS = {"day": "DAY", "month": "MONTH", "day_of_year": "DOY"}
_FIELDS_IN_A_SCOPE = 1000  # PostgreSQL selects at most 1,664
_LEAST_EXPONENT = -700.0  # and raises an error where EXP underflows


class Sql(Branches[str], Arithmetic[str]):
    title: ClassVar[str]
    double: ClassVar[str]
    text: ClassVar[str]
    quote: ClassVar[str] = '"'
    unquotable: ClassVar[str] = r"^$|\x00"
    first_position: ClassVar[int] = 1
    # Templates. In those of arrays, {each} is a fresh name for an element.
    array: ClassVar[str]
    array_map: ClassVar[str]
    array_sum: ClassVar[str]
    array_max: ClassVar[str]
    array_sort: ClassVar[str]
    is_fractional: ClassVar[str]

    def __init__(self, columns: list[str]) -> None:
        self._check_names(columns)
        self._prefix = "_pb"  # of our own names, which must hide no column
        while any(name.lower().startswith(self._prefix) for name in columns):
            self._prefix += "_"
        self._numbers = count()
        self._shared: dict[str, str] = {}
        #: The formula of each field. A scope sees those before it.
        self._scopes: defaultdict[int, dict[str, str]] = defaultdict(dict)

    @abstractmethod
    def time_operands(self, operand: Operand[str], nanoseconds: int) -> tuple[str, str]:
        """A temporal column and a threshold that compare exactly, whatever the session's time zone."""

    @abstractmethod
    def within(self, scope: str, fields: dict[str, str], body: str) -> str:
        """The body, which may read each field as scope.field."""

    @abstractmethod
    def number_at(self, numbers: list[str], position: str) -> str:
        """Counting from 1. They are written as one text, which an engine parses far sooner than many numbers."""

    def same_name(self, name: str) -> str:
        """Names that this maps to one text are one column to the engine."""
        return name.lower()

    def _check_names(self, names: list[str]) -> None:
        seen: dict[str, str] = {}
        for name in names:
            self._quoted(name)
            if (twin := seen.setdefault(self.same_name(name), name)) != name:
                raise PlboostError(
                    f"{self.title} takes {twin!r} and {name!r} for one column. Rename one and fit again."
                )

    def _quoted(self, name: str) -> str:
        if re.search(self.unquotable, name):
            raise PlboostError(f"{self.title} cannot quote the name {name!r}. Rename it and fit again.")
        return f"{self.quote}{name.replace(self.quote, 2 * self.quote)}{self.quote}"

    def _fresh_name(self) -> str:
        return f"{self._prefix}{next(self._numbers)}"

    def share(self, values: str) -> str:
        if values not in self._shared:
            read = set(re.findall(rf"{self._prefix}s([0-9]{{1,9}})\.", values))
            depth = 1 + max((int(scope) for scope in read if int(scope) in self._scopes), default=-1)
            while len(self._scopes[depth]) == _FIELDS_IN_A_SCOPE:
                depth += 1
            self._scopes[depth][field := self._fresh_name()] = values
            self._shared[values] = f"{self._prefix}s{depth}.{field}"
        return self._shared[values]

    def with_shared(self, result: str) -> str:
        for depth, fields in sorted(self._scopes.items(), reverse=True):
            result = self.within(f"{self._prefix}s{depth}", fields, result)
        return result

    # Columns and constants

    def column(self, feature: Feature) -> str:
        return self._quoted(feature.name)

    def part(self, derived: Derived, whole: str) -> str:
        steps = (
            f".{self._quoted(step)}" if isinstance(step, str) else f"[{step + self.first_position}]"
            for step in derived.path
        )
        return f"(({whole}){''.join(steps)})"

    def number(self, value: float) -> str:
        if not math.isfinite(value):
            return self.as_double("NULL" if math.isnan(value) else f"'{'-' * (value < 0)}Infinity'")
        return self.finite(float(value))

    def finite(self, value: float) -> str:
        # Without an exponent the literal would be a decimal.
        return repr(value) if "e" in repr(value) else f"{value!r}e0"

    def integer(self, value: int) -> str:
        return str(value)

    def as_double(self, values: str) -> str:
        return f"CAST({values} AS {self.double})"

    def with_nan(self, operand: Operand[str]) -> str:
        return self.as_double(operand.values)

    def as_float(self, operand: Operand[str]) -> str:
        return f"NULLIF({self.with_nan(operand)}, CAST('NaN' AS {self.double}))"

    def as_text(self, values: str, *, codes: bool) -> str:
        text = f"CAST({values} AS {self.text})"
        return self.share(self.code_or_text(values, text)) if codes else text

    def code_or_text(self, values: str, text: str) -> str:
        """It must be valid for every type that the column may turn out to have."""
        whole = f"TRY_CAST({values} AS BIGINT)"
        code = f"CASE WHEN {whole} = TRY_CAST({values} AS DOUBLE) THEN CAST({whole} AS {self.text}) END"
        return self.choose(self.is_fractional.format(values), code, text)

    # Arithmetic

    def apply(self, left: str, operator: Operator, right: str) -> str:
        return f"({left} {operator} {right})"

    def total(self, terms: list[str]) -> str:
        return add_in_halves(terms, "({}\n+ {})".format)

    def floor(self, values: str) -> str:
        return f"FLOOR({values})"

    def exp(self, values: str) -> str:
        return f"EXP({values})"

    def log(self, values: str) -> str:
        return f"CASE WHEN {values} > 0 THEN LN({values}) WHEN {values} = 0 THEN {self.number(-math.inf)} END"

    def or_else(self, values: str, if_missing: str) -> str:
        return f"COALESCE({values}, {if_missing})"

    def join(self, left: str, right: str) -> str:
        return f"({left} || {right})"

    def digits(self, whole: str) -> str:
        return f"CAST(CAST({whole} AS BIGINT) AS {self.text})"

    def steps(self, values: str, bounds: Array, heights: Array) -> str:
        if not len(bounds):
            return str(heights[0])
        half = len(bounds) // 2
        below = self.steps(values, bounds[:half], heights[: half + 1])
        above = self.steps(values, bounds[half + 1 :], heights[half + 1 :])
        return self.choose(self.less(values, str(bounds[half])), below, above)

    def date_part(self, recipe: Recipe, days: str) -> str:
        return f"EXTRACT({_DATE_PARTS[recipe]} FROM DATE '1970-01-01' + CAST({days} AS INTEGER))"

    # Tests

    def choose(self, test: str, if_true: str, otherwise: str) -> str:
        if otherwise.startswith("CASE "):
            return f"CASE WHEN {test} THEN {if_true} {otherwise.removeprefix('CASE ')}"
        return f"CASE WHEN {test} THEN {if_true} ELSE {otherwise} END"

    def fails(self, test: str) -> str:
        return f"({test}) IS NOT TRUE"

    def less(self, left: str, right: str) -> str:
        return f"({left} < {right})"

    def compare_float(self, operand: Operand[str], threshold: float, *, above: bool) -> str:
        # Negated, NaN is still above every number, and so fails this test too.
        values = self.with_nan(operand)
        return f"-{values} < {self.number(-threshold)}" if above else f"{values} <= {self.number(threshold)}"

    def compare_integer(self, operand: Operand[str], threshold: int, *, above: bool) -> str:
        if above:
            return f"{operand.values} > {threshold} AND {self.is_present(operand)}"
        return f"{operand.values} <= {threshold}"

    def compare_time(self, operand: Operand[str], nanoseconds: int, *, above: bool) -> str:
        return (" > " if above else " <= ").join(self.time_operands(operand, nanoseconds))

    def is_present(self, operand: Operand[str]) -> str:
        return f"{self.as_float(operand) if operand.feature.is_numeric else operand.values} IS NOT NULL"

    def is_among(self, text: str, categories: Sequence[str]) -> str:
        return f"{text} IN ({', '.join(map(self.string, categories))})"

    def bin_of(self, text: str, bins: CategoryBins) -> str:
        cases = (
            f"WHEN {self.is_among(text, names)} THEN {bin}\n"
            for bin, names in enumerate(names_by_bin(bins), 1)
            if names
        )
        return f"CASE {''.join(cases)}END"

    def is_flagged(self, bin: str, flags: Bools) -> str:
        return f"substr('{np.where(flags, b'1', b'0').tobytes().decode()}', {bin}, 1) = '1'"

    # Vectors

    def vector(self, elements: list[str]) -> str:
        return self.array.format(",\n".join(elements))

    def element(self, vector: str, position: int) -> str:
        return self.at(vector, str(position + 1))

    def at(self, array: str, position: str) -> str:
        """Counting from 1."""
        return f"({array})[{position}]"

    def over(self, template: str, array: str, body: Callable[[str], str] = str) -> str:
        return template.format(array=array, each=(each := self._fresh_name()), body=body(each))

    def sum_rows(self, table: Floats, rows: list[str], bounds: list[int]) -> list[str]:
        width, reached = table.shape[1], self.share(self.vector(rows))
        cells = list(map(repr, table.ravel().tolist()))

        def total(column: str) -> str:
            added = self.over(
                self.array_map, reached, lambda row: self.number_at(cells, f"{row} * {width} + {column}")
            )
            return self.over(self.array_sum, added)

        columns = self.array.format(", ".join(map(str, range(1, width + 1))))
        totals = self.share(self.over(self.array_map, columns, total))
        return [self.element(totals, position) for position in range(width)]

    def ordered(self, vector: str, width: int) -> str:
        return self.over(self.array_sort, vector)

    def softmax(self, vector: str) -> str:
        raw = self.share(vector)
        greatest, least = self.share(self.over(self.array_max, raw)), self.number(_LEAST_EXPONENT)

        def odds_of(each: str) -> str:
            exponent = self.apply(each, "-", greatest)
            return self.choose(self.less(exponent, least), self.number(0.0), self.exp(exponent))

        odds = self.share(self.over(self.array_map, raw, odds_of))
        total = self.share(self.over(self.array_sum, odds))
        return self.over(self.array_map, odds, lambda each: self.apply(each, "/", total))

    def label_of_greatest(self, vector: str, labels: Sequence[str]) -> str:
        raw = self.share(vector)
        position = f"CAST(array_position({raw}, {self.over(self.array_max, raw)}) AS INTEGER)"
        return self.at(self.vector(list(map(self.string, labels))), position)
