"""Features, the recipes of derived ones and the trend, as the model file holds them."""

from itertools import pairwise
from typing import Any, get_args

import numpy as np
import polars as pl

from plboost.data.derived import ARITHMETIC, CALENDAR, Derived, Recipe
from plboost.data.schema import Feature, FeatureType
from plboost.data.trend import Trend
from plboost.trees.strict import fields, numbers, optional_text, present, require, texts, typed

_INSTANTS = ("date", "datetime")


def read_features(listed: Any) -> tuple[Feature, ...]:
    features = tuple(map(_read_feature, typed(listed, list, "features")))
    require(0 < len(features) == len({feature.name for feature in features}), "feature names must differ")
    return features


def _read_feature(document: Any) -> Feature:
    name, kind, time_zone = fields(document, "name", "type", "time_zone")
    require(kind in get_args(FeatureType), "a feature's type is unknown")
    return Feature(typed(name, str, "a feature's name"), kind, optional_text(time_zone, "time_zone"))


def derived_document(derived: Derived) -> dict[str, Any]:
    recipe = {"feature": vars(derived.feature), "recipe": derived.recipe, "sources": list(derived.sources)}
    return recipe | present(path=list(derived.path), band=list(derived.band))


def read_derived(listed: Any, features: tuple[Feature, ...]) -> tuple[Derived, ...]:
    known, derived = {feature.name: feature for feature in features}, []
    for document in typed(listed, list, "derived"):
        described, recipe, names, path, band = fields(
            document, "feature", "recipe", "sources", path=[], band=[]
        )
        feature, sources = _read_feature(described), texts(names, "a recipe's sources")
        require(recipe in get_args(Recipe), "a recipe is unknown")
        require(feature.name not in known, "feature names must differ")
        require(known.keys() >= set(sources), "a recipe's source is unknown")
        for step in typed(path, list, "path"):
            require(
                0 <= step < 2**31 if type(step) is int else texts([step], "a path"), "a path is out of range"
            )
        ends = numbers(band, "band", whole=False, length=2 * (recipe == "masked")).tolist()
        require(ends == sorted(ends), "a band must rise")
        derived.append(Derived(feature, recipe, sources, tuple(path), tuple(ends)))
        require(_suits(derived[-1], [known[name] for name in sources]), "a recipe does not suit its types")
        known[feature.name] = feature
    return tuple(derived)


def _suits(derived: Derived, sources: list[Feature]) -> bool:
    made, kinds = derived.feature, [source.type for source in sources]
    if derived.recipe == "part" or derived.path:
        return (
            derived.recipe == "part" and bool(derived.path) and kinds == ["nested"] and made.type != "nested"
        )
    if derived.recipe in CALENDAR:
        pl.Series(dtype=sources[0].dtype).dt.year()  # raises for an unknown zone
        return len(kinds) == 1 and kinds[0] in _INSTANTS and made.is_numeric
    count = 1 if derived.recipe in ("masked", "filled") else 2
    if derived.recipe in ARITHMETIC or derived.recipe == "masked":
        return len(kinds) == count and all(feature.is_numeric for feature in (*sources, made))
    return kinds == ["category"] * count and made.type == "category"


def trend_document(trend: Trend) -> dict[str, Any]:
    points = {name: np.array(getattr(trend, name), np.float64) for name in ("knots", "levels")}
    return {"time": trend.time.name, **points, "multiplies": bool(trend.multiplies)}


def read_trend(document: Any, features: tuple[Feature, ...]) -> Trend:
    name, knots, levels, multiplies = fields(document, "time", "knots", "levels", "multiplies")
    times = [each for each in features if each.name == name and (each.is_numeric or each.type in _INSTANTS)]
    require(times, "its trend has no time column")
    knots = tuple(numbers(knots, "knots", whole=False).tolist())
    levels = tuple(numbers(levels, "levels", whole=False, length=len(knots)).tolist())
    require(len(knots) > 1 and all(low < high for low, high in pairwise(knots)), "a trend's knots must rise")
    trend = Trend(times[0], knots, levels, typed(multiplies, bool, "multiplies"))
    require(
        np.isfinite([(end - start, slope) for start, end, slope in trend.pieces]).all(),
        "a trend is too steep",
    )
    return trend
