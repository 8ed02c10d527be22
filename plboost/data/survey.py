"""What a first pass learns of the features: a random sample of rows, and each small set of distinct values."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from plboost.data.bins import MAX_BINS
from plboost.data.schema import column, unnamed
from plboost.runtime.arrays import Array
from plboost.runtime.hashing import KEY_RANGE, random_stream, row_keys

SAMPLE_ROWS = 1 << 16
MAX_CATEGORIES = 10_000
_GLIMPSE_ROWS = 1024
_SAMPLE_STREAM = random_stream(0)


@dataclass(frozen=True)
class Survey:
    """A survey of consecutive rows. Merged surveys give the same result however the rows were cut."""

    rows: int
    sample: pl.DataFrame  # the rows with the SAMPLE_ROWS lowest keys, in order, and perhaps more
    keys: Array
    distinct: dict[str, pl.Series]  # every value, missing ones too, of the columns that have few

    @classmethod
    def empty(cls, schema: pl.Schema, features: Sequence[str]) -> "Survey":
        frame = schema.to_frame()
        return cls(
            0, frame, np.empty(0, np.uint32), {name: _comparable(unnamed(frame[name])) for name in features}
        )

    def extended(self, batch: pl.DataFrame, first_row: int) -> "Survey":
        """This survey and the next batch, whose first row has this global number."""
        keys = sample_keys(first_row, batch.height)
        entering = keys <= _highest_kept(np.concatenate([self.keys, keys]))
        sample = batch if entering.all() else batch.filter(pl.Series(entering))
        # A glimpse rules most continuous columns out without hashing all their values.
        names = [
            name for name in self.distinct if _has_few(unnamed(batch[name]).head(_GLIMPSE_ROWS).unique())
        ]
        uniques = batch.select(column(name).unique().implode() for name in names)
        distinct = {name: _comparable(uniques[name][0]) for name in names}
        return self.merged(Survey(batch.height, sample, keys[entering], distinct))

    def merged(self, later: "Survey") -> "Survey":
        distinct = {
            name: pl.concat([self.distinct[name], values]).unique() if self.rows else values
            for name, values in later.distinct.items()
            if name in self.distinct
        }
        merged = Survey(
            self.rows + later.rows,
            pl.concat([self.sample, later.sample]),
            np.concatenate([self.keys, later.keys]),
            {name: values for name, values in distinct.items() if _has_few(values)},
        )
        return merged.trimmed() if len(merged.keys) > 3 * SAMPLE_ROWS else merged

    def trimmed(self) -> "Survey":
        if (kept := self.keys <= _highest_kept(self.keys)).all():
            return self
        return Survey(self.rows, self.sample.filter(pl.Series(kept)), self.keys[kept], self.distinct)


def sample_keys(first_row: int, count: int) -> Array:
    return row_keys(_SAMPLE_STREAM, first_row, count)


def _highest_kept(keys: Array) -> int:
    if len(keys) <= SAMPLE_ROWS:
        return KEY_RANGE - 1
    return int(np.partition(keys, SAMPLE_ROWS - 1)[SAMPLE_ROWS - 1])


def _comparable(values: pl.Series) -> pl.Series:
    """Category codes differ between processes, so keep their text."""
    return values.cast(pl.String) if values.dtype in (pl.Categorical, pl.Enum) else values


def _has_few(distinct: pl.Series) -> bool:
    is_text = distinct.dtype in (pl.String, pl.Categorical, pl.Enum)
    return len(distinct) <= (MAX_CATEGORIES if is_text else MAX_BINS) + 2  # null and NaN take no bin
