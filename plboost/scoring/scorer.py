"""Predictions for a frame, and the elementwise expression that makes them."""

import sys
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
import polars as pl
import polars.selectors as cs

from plboost.data.bins import Binner
from plboost.data.schema import refuse_not_finite, require_numbers, unnamed
from plboost.errors import PlboostError
from plboost.losses.links import IDENTITY
from plboost.losses.outputs import PREDICTION, Output
from plboost.runtime.arrays import Floats
from plboost.scoring.ensemble_scorer import EnsembleScorer
from plboost.scoring.few_rows import FEW_ROWS, FewRowsBinner, is_plain
from plboost.scoring.inputs import Inputs
from plboost.scoring.program import used_features
from plboost.trees.booster import Booster

# Rows times trees that NumPy can walk in the time that Numba takes to load, and its overhead for each tree.
_WALKS_WITHOUT_NUMBA, _WALKS_FOR_A_TREE = 5_000_000, 4000


def elementwise(
    booster: Booster, function: Callable[[pl.DataFrame], pl.Series], dtype: pl.DataType
) -> pl.Expr:
    """An expression that calls `function` on batches of the columns that the model reads."""
    # Absent columns are let through, so that the function can name them in a PlboostError.
    filler = max(booster.dtypes, key=len) + "_"  # a struct needs at least one field
    columns = pl.struct(cs.by_name(booster.dtypes, require_all=False), pl.lit(None).alias(filler))
    # `Expr.map_batches` would wrap the function in a local one, which pickle refuses.
    return pl.map_batches([columns], partial(_of_batch, function, filler), dtype, is_elementwise=True)


def _of_batch(
    function: Callable[[pl.DataFrame], pl.Series], filler: str, rows: Sequence[pl.Series]
) -> pl.Series:
    frame = rows[0].struct.unnest()
    frame.drop_in_place(filler)
    return function(frame)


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
        self._responses: dict[Output, pl.Expr] = {}

    def __reduce__(self) -> tuple[type["Scorer"], tuple[Booster]]:
        return Scorer, (self.booster,)

    @cached_property
    def _ensembles(self) -> list[EnsembleScorer]:
        inputs = self.booster.inputs
        return [EnsembleScorer(ensemble, inputs) for ensemble in self.booster.ensembles]

    @cached_property
    def _inputs(self) -> Inputs:
        used = (index for ensemble in self.booster.ensembles for index in used_features(ensemble))
        return Inputs(self.booster, used)

    def check(self, schema: Mapping[str, pl.DataType]) -> None:
        """Refuse absent columns and parts. A wrong type is refused with its first value that is not null."""
        self._inputs.check(schema)
        for role, name in (("offset", self.booster.offset), ("exposure", self.booster.exposure)):
            if name is not None:
                require_numbers(name, schema, role)

    def _bind(self, frame: pl.DataFrame) -> _Binding:
        features, binding, key = self.booster.features, self._last_binding, (frame.columns, frame.dtypes)
        if (
            binding is None
            or binding.schema != key
            or (frame.height <= FEW_ROWS) != (binding.few_rows is not None)
        ):
            schema = frame.schema
            self.check(schema)
            suspects = [
                i
                for i, feature in enumerate(features)
                if feature.type != "nested" and not feature.accepts(schema[feature.name])
            ]
            few_rows = None
            if frame.height <= FEW_ROWS:
                is_simple = self._walks_left < 0 and not suspects and not self._inputs.stages
                is_simple &= all(map(is_plain, key[1])) and not any(
                    feature.type == "category" and schema[feature.name].is_float() for feature in features
                )
                few_rows = [FewRowsBinner(trees.features, key[0]) for trees in self._ensembles if is_simple]
            self._last_binding = binding = _Binding(key, suspects, few_rows)
        for index in binding.suspects:
            features[index].conform(frame.get_column(features[index].name))
        return binding

    def require_usable(self, frame: pl.DataFrame) -> None:
        """Refuse a frame that `raw` would refuse for its columns."""
        self._bind(frame)

    def inputs(self, frame: pl.DataFrame) -> pl.DataFrame:
        """The frame, checked, with each derived feature that a tree splits on as a column of its name."""
        self._bind(frame)
        return self._inputs.added_to(frame)

    def binners(self, frame: pl.DataFrame) -> list[list[Binner]]:
        """For each ensemble, a writer of `bin_dtype` bins for each of its `used_features`."""
        inputs = self.inputs(frame)
        return [trees.binners(inputs) for trees in self._ensembles]

    def offset(self, frame: pl.DataFrame) -> Floats | float:
        """What each row adds to every output before the trees: its offset and the log of its exposure."""
        return sum(self._offsets(frame), 0.0)

    def _offsets(self, frame: pl.DataFrame) -> list[Floats]:
        offsets = []
        if (name := self.booster.offset) is not None:
            offsets.append(_finite(frame, name, "offset"))
        if (name := self.booster.exposure) is not None:
            exposure = _finite(frame, name, "exposure")
            if negative := int(np.count_nonzero(exposure < 0)):
                raise PlboostError(
                    f"The exposure column {name!r} is negative in {negative:,} "
                    f"row{'s' * (negative > 1)}. Filter those rows out or correct them."
                )
            with np.errstate(divide="ignore"):
                offsets.append(np.log(exposure))
        return offsets

    def before_trend(self, frame: pl.DataFrame) -> Floats:
        """[output, row]: the start, the offsets and the trees."""
        few_rows, height = self._bind(frame).few_rows, frame.height
        raw = self._starts.repeat(height, axis=1)
        for offset in self._offsets(frame):
            raw += offset
        inputs = self._inputs.added_to(frame)
        rows = frame.rows() if few_rows else []
        for position, trees in enumerate(self._ensembles if height else ()):
            out = raw[trees.outputs]
            if few_rows:
                trees.add_few(few_rows[position](rows), out)
                continue
            self._walks_left -= (height + _WALKS_FOR_A_TREE) * len(trees.ensemble) * len(out)
            (trees.add if self._walks_left < 0 else trees.add_without_numba)(inputs, out)
        return raw

    def with_trend(self, raw: Floats, frame: pl.DataFrame) -> Floats:
        if (trend := self.booster.trend) is None:
            return raw
        times = trend.time.conform(frame.get_column(trend.time.name)).alias(trend.time.name)
        level: Floats = times.to_frame().select(trend.level()).to_series().to_numpy()
        return raw * np.exp(level) if trend.multiplies else raw + level

    def raw(self, frame: pl.DataFrame) -> Floats:
        """[output, row], before the link and before quantiles are put in order."""
        return self.with_trend(self.before_trend(frame), frame)

    def response(self, raw: Floats, output: Output = "prediction") -> pl.Series:
        outputs = self.booster.outputs
        if outputs.label is None and (
            output == "raw" or (output == "prediction" and outputs.link == IDENTITY)
        ):
            return pl.Series(PREDICTION, raw[0])
        if not (isinstance(output, str) and output in self._responses):
            self._responses[output] = outputs.response([pl.col(str(at)) for at in range(len(raw))], output)
        columns = pl.DataFrame([pl.Series(str(at), values) for at, values in enumerate(raw)])
        return columns.lazy().select(self._responses[output]).collect(engine="in-memory").to_series()

    def predict(self, frame: pl.DataFrame, output: Output = "prediction") -> pl.Series:
        return self.response(self.raw(frame), output)

    def expr(self, output: Output = "prediction") -> pl.Expr:
        dtype = self.booster.outputs.dtype(output)
        return elementwise(self.booster, partial(self.predict, output=output), dtype).alias(PREDICTION)


def _finite(frame: pl.DataFrame, name: str, role: str) -> Floats:
    values = unnamed(frame.get_column(name)).cast(pl.Float64).to_numpy()
    refuse_not_finite(name, role, len(values) - int(np.count_nonzero(np.isfinite(values))))
    return values
