"""A model as nested conditions and sums, in whatever language can write those."""

import math
from collections.abc import Callable, Sequence
from typing import Protocol, TypeVar

from plboost.data.schema import Feature
from plboost.trees.booster import Booster
from plboost.trees.ensemble import Ensemble

T = TypeVar("T")

_EXACT_IN_FLOAT = 2**53


class Language(Protocol[T]):
    """Every test must be false or null for a missing value."""

    def number(self, value: float) -> T: ...

    def as_float(self, feature: Feature) -> T:
        """A column of numbers as 64-bit floats, with null for NaN."""

    def compare_float(self, feature: Feature, threshold: float, *, above: bool) -> T:
        """Whether the value is above the threshold, or else whether it is at or below it."""

    def compare_integer(self, feature: Feature, threshold: int, *, above: bool) -> T:
        """The same, where floats would merge neighbouring integers."""

    def compare_time(self, feature: Feature, nanoseconds: int, *, above: bool) -> T: ...

    def is_present(self, feature: Feature) -> T: ...

    def is_among(self, feature: Feature, categories: Sequence[str]) -> T: ...

    def choose(self, test: T, if_true: T, otherwise: T) -> T: ...

    def total(self, terms: list[T]) -> T: ...


def raw_outputs(booster: Booster, language: Language[T]) -> list[T]:
    """A formula for each raw output of the model."""
    offset = [] if booster.offset is None else [language.as_float(Feature(booster.offset, "float"))]
    formulas = []
    for output, start in enumerate(booster.starts):
        trees = [
            _subtree(booster, ensemble, root, language)
            for ensemble in booster.ensembles_of(output)
            for root in ensemble.roots.tolist()
        ]
        formulas.append(language.total([language.number(start), *offset, *trees]))
    return formulas


def add_in_halves(terms: list[T], add: Callable[[T, T], T]) -> T:
    """Engines refuse, or crawl through, a chain of a thousand additions."""
    if len(terms) == 1:
        return terms[0]
    half = len(terms) // 2
    return add(add_in_halves(terms[:half], add), add_in_halves(terms[half:], add))


def _subtree(booster: Booster, ensemble: Ensemble, node: int, language: Language[T]) -> T:
    if not ensemble.is_split[node]:
        return language.number(float(ensemble.nodes.value[node]))
    # Missing values fail every test, so the test picks the child that they do not take.
    picks_right = not ensemble.nodes.missing_right[node]
    left = int(ensemble.left[node])
    otherwise = _subtree(booster, ensemble, left + (not picks_right), language)
    test = _test(booster.features[ensemble.nodes.feature[node]], ensemble, node, picks_right, language)
    if test is None:
        return otherwise
    return language.choose(test, _subtree(booster, ensemble, left + picks_right, language), otherwise)


def _test(feature: Feature, ensemble: Ensemble, node: int, right: bool, language: Language[T]) -> T | None:
    """Whether a present value goes to one side. None if no value does."""
    if ensemble.is_categorical[node]:
        categories = ensemble.categories(node, right=right)
        return language.is_among(feature, categories) if categories else None
    threshold = ensemble.threshold(node)
    if threshold is None:
        return None if right else language.is_present(feature)
    if not feature.is_numeric:
        return language.compare_time(feature, math.floor(threshold), above=right)
    if feature.type == "integer" and _EXACT_IN_FLOAT <= abs(threshold) < 2**64:
        return language.compare_integer(feature, math.floor(threshold), above=right)
    return language.compare_float(feature, float(threshold), above=right)
