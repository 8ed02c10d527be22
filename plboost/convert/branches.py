"""Trees as nested conditions, for a language that has no other way to say them."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cache
from typing import Generic

import numpy as np

from plboost.convert.formula import EXACT_IN_FLOAT, Operand, T
from plboost.data.bins import CategoryBins
from plboost.runtime.arrays import Bools, Floats
from plboost.trees.ensemble import Ensemble

#: A split lists its categories if they take no more characters than this, or than a flag for each bin would.
LISTED_CHARACTERS = 200
_CHARACTERS_BETWEEN_NAMES = 4
_NESTS_FREELY_TO_DEPTH = 12


class Branches(ABC, Generic[T]):
    """Every test must be false or null for a missing value."""

    @abstractmethod
    def number(self, value: float) -> T: ...

    @abstractmethod
    def integer(self, value: int) -> T: ...

    @abstractmethod
    def share(self, values: T) -> T: ...

    @abstractmethod
    def choose(self, test: T, if_true: T, otherwise: T) -> T: ...

    @abstractmethod
    def fails(self, test: T) -> T:
        """Whether the test is false or null."""

    @abstractmethod
    def compare_float(self, operand: Operand[T], threshold: float, *, above: bool) -> T:
        """Whether the value is above the threshold, or else whether it is at or below it."""

    @abstractmethod
    def compare_integer(self, operand: Operand[T], threshold: int, *, above: bool) -> T:
        """The same, where floats would merge neighbouring integers."""

    @abstractmethod
    def compare_time(self, operand: Operand[T], nanoseconds: int, *, above: bool) -> T: ...

    @abstractmethod
    def is_present(self, operand: Operand[T]) -> T: ...

    @abstractmethod
    def is_among(self, text: T, categories: Sequence[str]) -> T: ...

    @abstractmethod
    def bin_of(self, text: T, bins: CategoryBins) -> T:
        """Null for an unknown text."""

    @abstractmethod
    def is_flagged(self, bin: T, flags: Bools) -> T:
        """`flags` has an entry for each bin from 1."""

    @abstractmethod
    def sum_rows(self, table: Floats, rows: list[T], bounds: list[int]) -> list[T]:
        """For each column of the table, its sum over these rows. rows[i] is in range(bounds[i], bounds[i + 1])."""

    def tree_terms(self, ensemble: Ensemble, inputs: Callable[[int], Operand[T]]) -> list[list[T]]:
        values, tests = ensemble.values, _Tests(self, ensemble, inputs)
        if len(ensemble.outputs) == 1:
            return [self._trees(ensemble, tests, lambda leaf: self.number(float(values[leaf, 0])))]
        # Each tree is written once, and gives a row of one table of all the leaves.
        row = np.cumsum(~ensemble.is_split) - 1
        rows = self._trees(ensemble, tests, lambda leaf: self.integer(int(row[leaf])))
        bounds = [0, *(row[ensemble.roots + ensemble.sizes - 1] + 1).tolist()]
        return [[total] for total in self.sum_rows(values[~ensemble.is_split], rows, bounds)]

    def _trees(self, ensemble: Ensemble, tests: "_Tests[T]", at_leaf: Callable[[int], T]) -> list[T]:
        """From the leaves up, as a tree may be deeper than Python's stack."""
        written: dict[int, tuple[int, T]] = {}  # a subtree's depth and formula
        for node in reversed(range(len(ensemble.is_split))):
            if not ensemble.is_split[node]:
                written[node] = 0, at_leaf(node)
                continue
            # Missing values fail every test, so the test picks the child that they do not take.
            right, left = not ensemble.nodes.missing_right[node], int(ensemble.left[node])
            (depth, picked), (other_depth, other) = written.pop(left + right), written.pop(left + (not right))
            if (test := tests.goes(node, right=right)) is None:
                written[node] = other_depth, other
                continue
            if depth > max(other_depth, _NESTS_FREELY_TO_DEPTH):  # a chain of "otherwise" needs no nesting
                test, picked, other = self.fails(test), other, picked
            written[node] = 1 + max(depth, other_depth), self.choose(test, picked, other)
        return [written[root][1] for root in ensemble.roots.tolist()]


def names_by_bin(bins: CategoryBins) -> list[list[str]]:
    """From bin 1."""
    names: list[list[str]] = [[] for _ in range(bins.count + 1)]
    for name, bin in zip(bins.categories, bins.bins, strict=True):
        names[bin].append(name)
    return names[1:]


def listed_characters(names: Sequence[str]) -> int:
    return sum(map(len, names)) + _CHARACTERS_BETWEEN_NAMES * len(names)


class _Tests(Generic[T]):
    def __init__(
        self, language: Branches[T], ensemble: Ensemble, inputs: Callable[[int], Operand[T]]
    ) -> None:
        self._language, self._ensemble, self._inputs = language, ensemble, inputs
        self._set_tests = cache(self._tests_of_sets)

    def goes(self, node: int, *, right: bool) -> T | None:
        """Whether a present value goes to one side. None if no value does."""
        language, ensemble, index = self._language, self._ensemble, int(self._ensemble.nodes.feature[node])
        if ensemble.is_categorical[node]:
            sides = ensemble.goes_right(np.array([node]))[0, 1 : ensemble.bins[index].count + 1]
            return self._set_tests(index)(sides == right)
        operand, threshold = self._inputs(index), ensemble.threshold(node)
        if threshold is None:
            return None if right else language.is_present(operand)
        if not operand.feature.is_numeric:
            return language.compare_time(operand, math.floor(threshold), above=right)
        if operand.feature.type == "integer" and EXACT_IN_FLOAT <= abs(threshold) < 2**64:
            return language.compare_integer(operand, math.floor(threshold), above=right)
        return language.compare_float(operand, float(threshold), above=right)

    def _tests_of_sets(self, index: int) -> Callable[[Bools], T | None]:
        """Long lists of names are not repeated in split after split: those test a bin that is looked up once."""
        language, bins, text = self._language, self._ensemble.bins[index], self._inputs(index).values
        assert isinstance(bins, CategoryBins)
        names = names_by_bin(bins)
        characters = np.array(list(map(listed_characters, names)))
        looked_up = cache(lambda: language.share(language.bin_of(text, bins)))

        def test(flags: Bools) -> T | None:
            if characters[flags].sum() > max(LISTED_CHARACTERS, bins.count):
                return language.is_flagged(looked_up(), flags)
            listed = [name for bin in np.flatnonzero(flags) for name in names[bin]]
            return language.is_among(text, listed) if listed else None

        return test
