"""The values that trees split on: the user's columns, and the features derived from them."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import polars as pl

from plboost.data.derived import Derived, dtype_of_part, require_parts
from plboost.data.schema import Feature, feature_type, require_columns
from plboost.scoring.selecting import select
from plboost.trees.booster import Booster


class _Stage(NamedTuple):
    """Recipes that read only the user's columns and earlier stages."""

    sources: list[str]
    recipes: list[tuple[Derived, int, pl.Expr]]  # each with its first source's position


class Inputs:
    """Computes the derived features among `wanted`, which index `booster.inputs`."""

    def __init__(self, booster: Booster, wanted: Iterable[int]) -> None:
        self._booster, inputs = booster, booster.inputs
        self._by_name = {feature.name: feature for feature in inputs}
        needed = {inputs[index].name for index in wanted}
        for derived in reversed(booster.derived):
            needed.update(derived.sources if derived.feature.name in needed else ())
        stage_of: dict[str, int] = {}
        stages: dict[int, list[Derived]] = defaultdict(list)
        for derived in booster.derived:
            if derived.feature.name in needed:
                stage_of[derived.feature.name] = 1 + max(stage_of.get(name, -1) for name in derived.sources)
                stages[stage_of[derived.feature.name]].append(derived)
        self._stages = list(map(self._stage, stages.values()))

    def __bool__(self) -> bool:
        return bool(self._stages)

    def check(self, schema: Mapping[str, pl.DataType]) -> None:
        require_columns((feature.name for feature in self._booster.features), schema, "feature")
        for feature in self._booster.features:
            if feature.type != "nested":
                feature_type(feature.name, schema[feature.name])
        require_parts(self._booster.derived, schema)

    def added_to(self, frame: pl.DataFrame) -> pl.DataFrame:
        for names, recipes in self._stages:
            sources = [_conformed(self._by_name[name], frame) for name in names]
            expressions = [
                pl.when(pl.nth(at).is_null()).then(None)
                if derived.path and dtype_of_part(derived, sources[at].dtype) == pl.Null
                else expression
                for derived, at, expression in recipes
            ]
            made = zip(select(sources, expressions), recipes, strict=True)
            frame = pl.DataFrame(frame.to_dict() | {each.feature.name: values for values, (each, *_) in made})
        return frame

    def _stage(self, recipes: list[Derived]) -> _Stage:
        names = list(dict.fromkeys(name for derived in recipes for name in derived.sources))
        position, stage = {name: at for at, name in enumerate(names)}, _Stage(names, [])
        for derived in recipes:
            sources = [self._by_name[name] for name in derived.sources]
            expression = derived.expression(sources, [pl.nth(position[each.name]) for each in sources])
            stage.recipes.append((derived, position[derived.sources[0]], expression))
        return stage


def _conformed(feature: Feature, frame: pl.DataFrame) -> pl.Series:
    values = frame.get_column(feature.name)
    return values if feature.type == "nested" else feature.conform(values)
