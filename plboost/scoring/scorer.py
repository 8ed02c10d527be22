"""Predictions for a frame, and the elementwise expression that makes them."""

import sys
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl
import polars.selectors as cs

from plboost.data.schema import feature_type, refuse_not_finite, require_columns, require_numbers
from plboost.runtime.arrays import Floats
from plboost.scoring.ensemble_scorer import EnsembleScorer
from plboost.scoring.few_rows import FEW_ROWS, FewRowsBinner, is_plain
from plboost.trees.booster import PREDICTION, Booster

# Rows times trees that NumPy can walk in the time that Numba takes to load, and its overhead for each tree.
_WALKS_WITHOUT_NUMBA, _WALKS_FOR_A_TREE = 5_000_000, 4000


def elementwise(
    booster: Booster, function: Callable[[pl.DataFrame], pl.Series], dtype: pl.DataType
) -> pl.Expr:
    """An expression that calls `function` on batches of the columns that the model reads."""
    # Absent columns are let through, so that the function can name them in a PlboostError.
    filler = max(booster.dtypes, key=len) + "_"  # a struct needs at least one field
    columns = pl.struct(cs.by_name(booster.dtypes, require_all=False), pl.lit(None).alias(filler))

    def of_batch(rows: pl.Series) -> pl.Series:
        frame = rows.struct.unnest()
        frame.drop_in_place(filler)
        return function(frame)

    return columns.map_batches(of_batch, dtype, is_elementwise=True)


class _Binding(NamedTuple):
    """What is known of frames with these columns and dtypes."""

    schema: tuple[list[str], list[pl.DataType]]
    suspects: list[int]  # features of the wrong type, which pass only while they hold no value
    few_rows: list[FewRowsBinner] | None


class Scorer:
    """Safe to call from many threads. `one_off` is for a scorer that may do too little to repay loading Numba."""

    def __init__(self, booster: Booster, *, one_off: bool = False) -> None:
        self.booster = booster
        self._starts = np.array(booster.starts)[:, None]
        self._walks_left = _WALKS_WITHOUT_NUMBA if one_off and "numba" not in sys.modules else -1
        self._last_binding: _Binding | None = None

    def __reduce__(self) -> tuple[type["Scorer"], tuple[Booster]]:
        return Scorer, (self.booster,)

    @cached_property
    def _ensembles(self) -> list[EnsembleScorer]:
        return [EnsembleScorer(ensemble, self.booster.features) for ensemble in self.booster.ensembles]

    def check(self, schema: Mapping[str, pl.DataType]) -> None:
        """Refuse absent and nested columns. A wrong type is refused with its first value that is not null."""
        require_columns((feature.name for feature in self.booster.features), schema, "feature")
        for feature in self.booster.features:
            feature_type(feature.name, schema[feature.name])
        if self.booster.offset is not None:
            require_numbers(self.booster.offset, schema, "offset")

    def _bind(self, frame: pl.DataFrame) -> _Binding:
        features, binding, key = self.booster.features, self._last_binding, (frame.columns, frame.dtypes)
        if (
            binding is None
            or binding.schema != key
            or (frame.height <= FEW_ROWS) != (binding.few_rows is not None)
        ):
            schema = frame.schema
            self.check(schema)
            suspects = [i for i, feature in enumerate(features) if not feature.accepts(schema[feature.name])]
            few_rows = None
            if frame.height <= FEW_ROWS:
                is_simple = self._walks_left < 0 and not suspects and all(map(is_plain, key[1]))
                few_rows = [FewRowsBinner(trees.features, key[0]) for trees in self._ensembles if is_simple]
            self._last_binding = binding = _Binding(key, suspects, few_rows)
        for index in binding.suspects:
            features[index].conform(frame.get_column(features[index].name))
        return binding

    def require_usable(self, frame: pl.DataFrame) -> None:
        """Refuse a frame that `raw` would refuse for its columns."""
        self._bind(frame)

    def offset(self, frame: pl.DataFrame) -> Floats | float:
        if (name := self.booster.offset) is None:
            return 0.0
        values = frame.get_column(name).cast(pl.Float64).to_numpy()
        refuse_not_finite(name, "offset", len(values) - int(np.count_nonzero(np.isfinite(values))))
        return values

    def raw(self, frame: pl.DataFrame) -> Floats:
        """[output, row], before the link and before quantiles are put in order."""
        few_rows, height = self._bind(frame).few_rows, frame.height
        raw: Floats = np.add(self._starts, self.offset(frame), out=np.empty((len(self._starts), height)))
        for position, trees in enumerate(self._ensembles if height else ()):
            out = raw[trees.ensemble.output]
            if few_rows:
                trees.add_few(few_rows[position](frame.rows()), out)
                continue
            self._walks_left -= (height + _WALKS_FOR_A_TREE) * len(trees.ensemble)
            (trees.add if self._walks_left < 0 else trees.add_without_numba)(frame, out)
        return raw

    def response(self, raw: Floats) -> pl.Series:
        booster = self.booster
        if booster.link == "identity" and booster.quantiles is None:
            return pl.Series(PREDICTION, raw[0])
        outputs = pl.DataFrame([pl.Series(str(output), values) for output, values in enumerate(raw)])
        return outputs.lazy().select(self._response).collect(engine="in-memory").to_series()

    @cached_property
    def _response(self) -> pl.Expr:
        return self.booster.response([pl.col(str(output)) for output in range(len(self._starts))])

    def predict(self, frame: pl.DataFrame) -> pl.Series:
        return self.response(self.raw(frame))

    def expr(self) -> pl.Expr:
        return elementwise(self.booster, self.predict, self.booster.prediction_dtype).alias(PREDICTION)
