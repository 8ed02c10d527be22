"""What a first pass learns of the features: a random sample of rows, and each small set of distinct values."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl

from plboost.data.bins import MAX_BINS
from plboost.data.schema import column, unnamed
from plboost.runtime.arrays import Array, Ints
from plboost.runtime.hashing import KEY_RANGE, random_stream, row_keys

SAMPLE_ROWS = 1 << 16
# The keys are uniform, so this many more than the sample needs is over fifteen standard deviations more.
_SURPLUS = 1.0625
_GLIMPSE_ROWS, _FEW = 1024, MAX_BINS + 2  # null and NaN take no bin
_SAMPLE_STREAM = random_stream(0)


class Batch(NamedTuple):
    rows: pl.DataFrame
    numbers: Ints  # of the rows, in the whole table


@dataclass(frozen=True)
class Survey:
    """A survey of some rows. Merged surveys give the same result however the rows were cut."""

    rows: int
    sample: pl.DataFrame  # the rows with the SAMPLE_ROWS lowest keys, in order, and perhaps more
    numbers: Ints  # of those rows
    distinct: dict[str, pl.Series]  # every value, missing ones too, of the columns that have few

    @classmethod
    def empty(cls, frame: pl.DataFrame, features: Sequence[str]) -> "Survey":
        none = frame.clear()
        return cls(
            0, none, np.empty(0, np.int64), {name: _comparable(unnamed(none[name])) for name in features}
        )

    @property
    def keys(self) -> Array:
        return row_keys(_SAMPLE_STREAM, self.numbers)

    def extended(self, batch: pl.DataFrame, numbers: Ints) -> "Survey":
        """This survey and the next batch."""
        keys = row_keys(_SAMPLE_STREAM, numbers)
        entering = keys <= _highest_likely(self.rows + len(keys))
        sample = batch if entering.all() else batch.filter(pl.Series(entering))
        names = list(self.distinct)
        if not self.rows:  # a glimpse rules most continuous columns out without hashing all their values
            seen = batch.head(_GLIMPSE_ROWS).lazy().select(column(name).n_unique() for name in names)
            names = [each.name for each in seen.collect(engine="in-memory") if each.item() <= _FEW]
        distinct = _few_values(batch, {name: column(name) for name in names})
        return self.merged(Survey(batch.height, sample, numbers[entering], distinct))

    def merged(self, later: "Survey") -> "Survey":
        both = {
            name: pl.lit(self.distinct[name].clone().append(values))
            for name, values in later.distinct.items()
            if name in self.distinct
        }
        merged = Survey(
            self.rows + later.rows,
            pl.concat([self.sample, later.sample]),
            np.concatenate([self.numbers, later.numbers]),
            _few_values(pl.DataFrame(), both) if self.rows else later.distinct,
        )
        return merged.trimmed() if len(merged.numbers) > 3 * SAMPLE_ROWS else merged

    def trimmed(self, table_rows: int | None = None) -> "Survey":
        """With just the sample; or, for a piece of a table with this many rows, with its share of it."""
        keys = self.keys
        highest = _highest_kept(keys) if table_rows is None else _highest_likely(table_rows)
        if (kept := keys <= highest).all():
            return self
        return Survey(self.rows, self.sample.filter(pl.Series(kept)), self.numbers[kept], self.distinct)


def _highest_likely(rows: int) -> int:
    """No sample of this many rows, or of more, has a higher key."""
    return min(int(KEY_RANGE * _SURPLUS * SAMPLE_ROWS / max(rows, 1)), KEY_RANGE - 1)


def _highest_kept(keys: Array) -> int:
    if len(keys) <= SAMPLE_ROWS:
        return KEY_RANGE - 1
    return int(np.partition(keys, SAMPLE_ROWS - 1)[SAMPLE_ROWS - 1])


def _comparable(values: pl.Series) -> pl.Series:
    """Category codes differ between processes, so keep their text."""
    return values.cast(pl.String) if values.dtype in (pl.Categorical, pl.Enum) else values


def _few_values(rows: pl.DataFrame, columns: dict[str, pl.Expr]) -> dict[str, pl.Series]:
    """The distinct values of those that have few. One query for them all is far quicker than one each."""
    query = rows.lazy().select(
        each.unique().implode().alias(str(at)) for at, each in enumerate(columns.values())
    )
    found = zip(columns, (each[0] for each in query.collect(engine="in-memory")), strict=True)
    return {name: _comparable(values) for name, values in found if len(values) <= _FEW}
