"""A model as one formula of its columns, in whatever language can write it."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Generic, Literal, NamedTuple, Protocol, TypeVar

import polars as pl

from plboost.data.bins import CategoryBins
from plboost.data.derived import PAIR_SEPARATOR, Derived
from plboost.data.schema import Feature
from plboost.data.trend import Trend
from plboost.losses.outputs import Output, Outputs
from plboost.trees.booster import Booster
from plboost.trees.ensemble import Ensemble

T = TypeVar("T")
Operator = Literal["+", "-", "*", "/"]

#: From here on, floats merge neighbouring integers.
EXACT_IN_FLOAT = 2**53
_HOLDS_A_CODE = rf"(^|{PAIR_SEPARATOR})-?[0-9]+({PAIR_SEPARATOR}|$)"


class Operand(NamedTuple, Generic[T]):
    feature: Feature
    values: T  # a category's are text


class Language(Protocol[T]):
    """A T stands for a value in each row. Arithmetic is in 64-bit floats, and keeps a missing value missing."""

    def number(self, value: float) -> T: ...

    def column(self, feature: Feature) -> T: ...

    def as_float(self, operand: Operand[T]) -> T:
        """Numbers as floats, with NaN missing."""

    def as_text(self, values: T, *, codes: bool) -> T:
        """With `codes`, a whole float or decimal must read as an integer does."""

    def derive(self, derived: Derived, sources: Sequence[Operand[T]]) -> T: ...

    def level(self, trend: Trend, time: Operand[T]) -> T: ...

    def apply(self, left: T, operator: Operator, right: T) -> T: ...

    def exp(self, values: T) -> T: ...

    def log(self, values: T) -> T:
        """Minus infinity at zero."""

    def total(self, terms: list[T]) -> T: ...

    def share(self, values: T) -> T:
        """The same values, written and computed once however often the result is used."""

    def tree_terms(self, ensemble: Ensemble, inputs: Callable[[int], Operand[T]]) -> list[list[T]]:
        """For each of the ensemble's outputs, terms that add up to what its trees give."""

    def respond(self, outputs: Outputs, raw: list[T], output: Output) -> T: ...


def formula(booster: Booster, language: Language[T], output: Output) -> T:
    booster.outputs.dtype(output)  # refuses an output that the model lacks
    operand, inputs = _operands(booster, language), booster.inputs

    def numbers(name: str) -> T:
        feature = Feature(name, "float")
        return language.as_float(Operand(feature, language.column(feature)))

    offsets = [] if booster.offset is None else [numbers(booster.offset)]
    offsets += [] if booster.exposure is None else [language.log(numbers(booster.exposure))]
    terms = [[language.number(start), *offsets] for start in booster.starts]
    for ensemble in filter(len, booster.ensembles):
        added = language.tree_terms(ensemble, lambda index: operand(inputs[index].name))
        for position, more in zip(ensemble.outputs, added, strict=True):
            terms[position] += more
    raw = list(map(language.total, terms))
    if trend := booster.trend:
        level = language.share(language.level(trend, operand(trend.time.name)))
        move = language.exp(level) if trend.multiplies else level
        raw = [language.apply(each, "*" if trend.multiplies else "+", move) for each in raw]
    return language.respond(booster.outputs, raw, output)


def add_in_halves(terms: list[T], add: Callable[[T, T], T]) -> T:
    """Engines refuse, or crawl through, a chain of a thousand additions."""
    if len(terms) == 1:
        return terms[0]
    half = len(terms) // 2
    return add(add_in_halves(terms[:half], add), add_in_halves(terms[half:], add))


def _operands(booster: Booster, language: Language[T]) -> Callable[[str], Operand[T]]:
    """Each input by its name, written only once it is asked for."""
    features = {feature.name: feature for feature in booster.inputs}
    recipes, coded = {each.feature.name: each for each in booster.derived}, _with_codes(booster)

    @cache
    def operand(name: str) -> Operand[T]:
        feature, derived = features[name], recipes.get(name)
        if derived is None:
            values = language.column(feature)
        else:
            values = language.derive(derived, list(map(operand, derived.sources)))
        if derived is not None and derived.recipe != "part":
            values = language.share(values)
        elif feature.type == "category":
            values = language.as_text(values, codes=name in coded)
        return Operand(feature, values)

    return operand


def _with_codes(booster: Booster) -> set[str]:
    """The inputs that a number could match."""
    coded = {
        feature.name
        for ensemble in booster.ensembles
        for feature, bins in zip(booster.inputs, ensemble.bins, strict=True)
        if isinstance(bins, CategoryBins)
        and pl.Series(bins.categories, dtype=pl.String).str.contains(_HOLDS_A_CODE).any()
    }
    for derived in reversed(booster.derived):
        if derived.feature.name in coded:
            coded.update(derived.sources)
    return coded
