"""Derived features that may be worth a trial: those of the features that a first trial leant on."""

from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import NamedTuple

import polars as pl

from plboost.data.recipes import Listed
from plboost.data.schema import Feature

_LEADING_NUMBERS, _LEADING_CATEGORIES = 5, 7
_FEWEST_NUMBERS = 11  # trees cross two short scales well enough
_FEWEST_PAIRS = 100
_ALIKE = 3.0


class _Scale(NamedTuple):
    name: str
    spread: float
    is_amount: bool  # measured from a true zero, unlike a year or a latitude


def arithmetic(sample: pl.DataFrame, leading: Sequence[Feature]) -> Iterator[Listed]:
    """Sums and differences of numbers with like spreads, and ratios and products of amounts."""
    scales: list[_Scale] = []
    for name in (each.name for each in leading if each.type in ("integer", "float")):
        values = sample[name].alias("").cast(pl.Float64).drop_nans().drop_nulls()
        if len(scales) < _LEADING_NUMBERS and values.n_unique() >= _FEWEST_NUMBERS:
            least, low, middle, high = (values.quantile(level) or 0.0 for level in (0, 0.1, 0.5, 0.9))
            scales.append(_Scale(name, high - low, least >= 0 and middle <= _ALIKE * (high - low)))
    for a, b in combinations(scales, 2):
        are_alike = b.spread / _ALIKE < a.spread < b.spread * _ALIKE
        recipes = ["difference", "sum"] * are_alike
        if a.is_amount and b.is_amount:
            recipes += ["ratio"] if are_alike else ["ratio", "product"]
        yield from ([recipe, a.name, b.name] for recipe in recipes)


def pairs(sample: pl.DataFrame, leading: Sequence[Feature]) -> Iterator[Listed]:
    """Those with too many combinations for trees to take apart, and with clearly more than either column has."""
    names = [each.name for each in leading if each.type == "category"][:_LEADING_CATEGORIES]
    for a, b in combinations(names, 2):
        both = pl.DataFrame({"a": sample[a], "b": sample[b]})
        if both.n_unique() >= max(_FEWEST_PAIRS, *(1.1 * values.n_unique() for values in both)):
            yield ["pair", a, b]
