"""The values that trees split on: the user's columns, and the features derived from them."""

from collections.abc import Iterable, Mapping

import polars as pl

from plboost.data.derived import Derived, dtype_of_part, require_parts
from plboost.data.schema import Feature, feature_type, require_columns
from plboost.scoring.selecting import select
from plboost.trees.booster import Booster


class Inputs:
    """Computes the derived features among `wanted`, which index `booster.inputs`."""

    def __init__(self, booster: Booster, wanted: Iterable[int]) -> None:
        self._booster, inputs = booster, booster.inputs
        self._by_name = {feature.name: feature for feature in inputs}
        needed = {inputs[index].name for index in wanted}
        for derived in reversed(booster.derived):
            needed.update(derived.sources if derived.feature.name in needed else ())
        stage_of: dict[str, int] = {}
        self.stages: list[list[Derived]] = []  # each reads only the user's columns and earlier stages
        for derived in booster.derived:
            if derived.feature.name in needed:
                stage_of[derived.feature.name] = stage = 1 + max(
                    stage_of.get(name, -1) for name in derived.sources
                )
                self.stages += [[]] if stage == len(self.stages) else []
                self.stages[stage].append(derived)

    def check(self, schema: Mapping[str, pl.DataType]) -> None:
        require_columns((feature.name for feature in self._booster.features), schema, "feature")
        for feature in self._booster.features:
            if feature.type != "nested":
                feature_type(feature.name, schema[feature.name])
        require_parts(self._booster.derived, schema)

    def added_to(self, frame: pl.DataFrame) -> pl.DataFrame:
        for stage in self.stages:
            names = dict.fromkeys(name for derived in stage for name in derived.sources)
            position = {name: pl.nth(index) for index, name in enumerate(names)}
            sources = {name: _conformed(self._by_name[name], frame) for name in names}
            recipes = [
                position[derived.sources[0]].is_null().pipe(pl.when).then(None)
                if derived.path and dtype_of_part(derived, sources[derived.sources[0]].dtype) == pl.Null
                else derived.expression(
                    [self._by_name[name] for name in derived.sources],
                    [position[name] for name in derived.sources],
                )
                for derived in stage
            ]
            made = zip(select(list(sources.values()), recipes), stage, strict=True)
            frame = pl.DataFrame(frame.to_dict() | {each.feature.name: values for values, each in made})
        return frame


def _conformed(feature: Feature, frame: pl.DataFrame) -> pl.Series:
    values = frame.get_column(feature.name)
    return values if feature.type == "nested" else feature.conform(values)
