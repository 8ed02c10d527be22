"""Predictions for a frame, and the elementwise expression that makes them."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import polars as pl

from plboost.data.binning import binners
from plboost.data.bins import Binner
from plboost.data.schema import Feature, refuse_not_finite, require_numbers, unnamed
from plboost.data.spelling import either_spelling, respellings
from plboost.errors import PlboostError
from plboost.losses.links import IDENTITY, LOGIT
from plboost.losses.outputs import PREDICTION, Output
from plboost.runtime.arrays import Floats
from plboost.runtime.forks import refuse_if_forked
from plboost.scoring.few_rows import FEW_ROWS, FewRowsBinner
from plboost.scoring.forest import Forest
from plboost.scoring.inputs import Inputs
from plboost.scoring.selecting import select
from plboost.trees.booster import Booster


def elementwise(
    booster: Booster, function: Callable[[pl.DataFrame], pl.Series], dtype: pl.DataType
) -> pl.Expr:
    """An expression that calls `function` on batches of the columns that the model reads."""
    refuse_if_forked()
    # Absent columns are let through, so that the function can name them in a PlboostError.
    filler = max(booster.dtypes, key=len) + "_"  # a struct needs at least one field
    columns = pl.struct(either_spelling(booster.dtypes), pl.lit(None).alias(filler))
    # `Expr.map_batches` would wrap the function in a local one, which pickle refuses.
    return pl.map_batches([columns], partial(_of_batch, function, filler), dtype, is_elementwise=True)


def _of_batch(
    function: Callable[[pl.DataFrame], pl.Series], filler: str, rows: Sequence[pl.Series]
) -> pl.Series:
    frame = rows[0].struct.unnest()
    frame.drop_in_place(filler)
    return function(frame)


@dataclass
class _Binding:
    """What is known of frames with these columns and dtypes."""

    schema: tuple[list[str], list[pl.DataType]]
    respellings: dict[str, str]
    suspects: list[Feature]  # of the wrong type, which pass only while they hold no value
    few_rows: FewRowsBinner | None = None


class Scorer:
    """Safe to call from many threads."""

    def __init__(self, booster: Booster) -> None:
        self.booster = booster
        self._starts = np.array(booster.starts)[:, None]
        self._last_binding: _Binding | None = None
        self._responses: dict[Output, pl.Expr] = {}

    def __reduce__(self) -> tuple[type["Scorer"], tuple[Booster]]:
        return Scorer, (self.booster,)

    @cached_property
    def _forest(self) -> Forest:
        return Forest(self.booster)

    @cached_property
    def _split_on(self) -> Inputs:
        return Inputs(
            self.booster, (index for ensemble in self.booster.ensembles for index in ensemble.used_features)
        )

    @cached_property
    def _binned(self) -> Inputs:
        """Fewer than are split on: most pairs are binned from their sources."""
        return Inputs(self.booster, self._forest.binner.reads)

    def check(self, schema: Mapping[str, pl.DataType]) -> None:
        """Refuse absent columns and parts. A wrong type is refused with its first value that is not null."""
        self._split_on.check(self._respelled(schema))
        for role, name in (("offset", self.booster.offset), ("exposure", self.booster.exposure)):
            if name is not None:
                require_numbers(name, schema, role)

    def _respellings(self, columns: Collection[str]) -> dict[str, str]:
        return respellings((feature.name for feature in self.booster.features), columns)

    def _respelled(self, schema: Mapping[str, pl.DataType]) -> dict[str, pl.DataType]:
        return {**schema, **{name: schema[column] for column, name in self._respellings(schema).items()}}

    def _bind(self, frame: pl.DataFrame) -> tuple[_Binding, pl.DataFrame]:
        """Check the frame, and give it a column of each feature's exact name."""
        binding, key = self._last_binding, (frame.columns, frame.dtypes)
        if binding is None or binding.schema != key:
            self.check(frame.schema)
            schema = self._respelled(frame.schema)
            flat = (feature for feature in self.booster.features if feature.type != "nested")
            typed = (feature for feature in flat if schema[feature.name] != pl.Null)
            suspects = [feature for feature in typed if not feature.accepts(schema[feature.name])]
            self._last_binding = binding = _Binding(key, self._respellings(key[0]), suspects)
        if binding.respellings:
            frame = frame.hstack(
                [frame.get_column(old).alias(new) for old, new in binding.respellings.items()]
            )
        for feature in binding.suspects:
            feature.conform(frame.get_column(feature.name))
        return binding, frame

    def require_usable(self, frame: pl.DataFrame) -> None:
        """Refuse a frame that `raw` would refuse for its columns."""
        self._bind(frame)

    def inputs(self, frame: pl.DataFrame) -> pl.DataFrame:
        """The frame, checked, with each derived feature that a tree splits on as a column of its name."""
        return self._split_on.added_to(self._bind(frame)[1])

    def binners(self, frame: pl.DataFrame) -> list[list[Binner]]:
        """For each ensemble, a writer of `bin_dtype` bins for each of its `used_features`."""
        refuse_if_forked()
        values, inputs = self.inputs(frame), self.booster.inputs
        return [
            binners(
                [(inputs[index], ensemble.bins[index]) for index in ensemble.used_features],
                values,
                compiled=ensemble.bin_dtype is np.uint8,
            )
            for ensemble in self.booster.ensembles
        ]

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
        (binding, frame), height, forest = self._bind(frame), frame.height, self._forest
        if height > FEW_ROWS or self._needs_queries:
            refuse_if_forked()
        raw = self._starts if height > FEW_ROWS else self._starts.repeat(height, axis=1)
        for offset in self._offsets(frame):
            raw = raw + offset
        if height > FEW_ROWS:
            return forest.added_to(raw, self._binned.added_to(frame))
        if height:
            inputs = self._split_on.added_to(frame)
            binding.few_rows = binding.few_rows or FewRowsBinner(forest.binner, inputs.schema)
            forest.add_few(binding.few_rows(inputs), raw)
        return raw

    @cached_property
    def _needs_queries(self) -> bool:
        """Without them a few rows can be scored in a forked process, as web servers do."""
        outputs = self.booster.outputs
        return bool(self._split_on or self.booster.trend or outputs.label or outputs.link == LOGIT)

    @cached_property
    def _level(self) -> pl.Expr | None:
        return None if self.booster.trend is None else self.booster.trend.level()

    def with_trend(self, raw: Floats, frame: pl.DataFrame) -> Floats:
        if (trend := self.booster.trend) is None:
            return raw
        times = trend.time.conform(frame.get_column(trend.time.name)).alias(trend.time.name)
        level: Floats = times.to_frame().select_seq(self._level).to_series().to_numpy()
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
            self._responses[output] = outputs.response(list(map(pl.nth, range(len(raw)))), output)
        return select(list(map(pl.Series, raw)), [self._responses[output]])[0].alias(PREDICTION)

    def predict(self, frame: pl.DataFrame, output: Output = "prediction") -> pl.Series:
        return self.response(self.raw(frame), output)

    def expr(self, output: Output = "prediction") -> pl.Expr:
        dtype = self.booster.outputs.dtype(output)
        return elementwise(self.booster, partial(self.predict, output=output), dtype).alias(PREDICTION)


def _finite(frame: pl.DataFrame, name: str, role: str) -> Floats:
    values = unnamed(frame.get_column(name)).cast(pl.Float64).to_numpy()
    refuse_not_finite(name, role, len(values) - int(np.count_nonzero(np.isfinite(values))))
    return values
