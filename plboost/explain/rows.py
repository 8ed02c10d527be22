"""Reading the rows that an explanation is about, in bounded memory."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from plboost.data.schema import unnamed
from plboost.errors import PlboostError, require_whole
from plboost.evaluation.evaluate import kind_of
from plboost.evaluation.labelled import labelled_batches
from plboost.io.storage.locations import StorageOptions
from plboost.record import Record
from plboost.scoring.reading import scoring_batches
from plboost.scoring.scorer import Scorer

_OUTPUTS_AT_ONCE = 1 << 22


def rows_at_once(scorer: Scorer, rows: pl.DataFrame) -> int:
    """How many of these to score in bounded memory. One output is never cut, as a ranking needs whole queries."""
    outputs = len(scorer.booster.outputs)
    return max(rows.height, 1) if outputs == 1 else _OUTPUTS_AT_ONCE // outputs


def row_at(scorer: Scorer, data: Any, row: int, storage_options: StorageOptions) -> pl.DataFrame:
    before, row = 0, require_whole("row", row, 0, 2**63 - 1)
    for batch in scoring_batches(scorer, data, storage_options):
        if row < before + batch.height:
            return batch.slice(row - before, 1)
        before += batch.height
    raise PlboostError(f"There is no `row` {row:,}: the data has {before:,}, counted from 0.")


@dataclass(frozen=True)
class Sample:
    """At most `max_rows` rows of some data, evenly at random and in their order, whatever the batch size."""

    max_rows: int | None
    seed: int = 0
    storage_options: StorageOptions = None

    def __post_init__(self) -> None:
        require_whole("seed", self.seed, 0, 2**64 - 1)
        if self.max_rows is not None:
            require_whole("max_rows", self.max_rows, 1, 2**40)

    def labelled(self, scorer: Scorer, record: Record, data: Any) -> pl.DataFrame:
        frames = labelled_batches(scorer, record, data, storage_options=self.storage_options)
        return self.draw(
            frames, record.group if kind_of(scorer.booster.outputs, record) == "ranking" else None
        )

    def unlabelled(self, scorer: Scorer, data: Any) -> pl.DataFrame:
        rows = self.draw(scoring_batches(scorer, data, self.storage_options, ordered=False))
        if rows.is_empty():
            raise PlboostError("The data has no rows. Give at least one.")
        return rows

    def draw(self, frames: Iterable[pl.DataFrame], query: str | None = None) -> pl.DataFrame:
        """The rows of a `query` are kept or left together, and one is kept whole even if it alone is too long."""
        random, kept, keys, limit = np.random.default_rng([self.seed, 0]), [], np.empty(0), np.inf
        for frame in frames:
            kept.append(frame)
            if self.max_rows is not None:
                keys = np.append(keys, self._keys(frame, query, random))
                if len(keys) > self.max_rows:
                    limit = min(limit, np.partition(keys, self.max_rows)[self.max_rows])
                if (dropped := (keys >= limit) & (keys > keys.min(initial=np.inf))).any():
                    kept, keys = [pl.concat(kept).filter(~dropped)], keys[~dropped]
        return pl.concat(kept or [pl.DataFrame()], rechunk=True)

    def _keys(self, frame: pl.DataFrame, query: str | None, random: np.random.Generator) -> Any:
        if query is None:
            return random.random(frame.height)
        return unnamed(frame.get_column(query)).cast(pl.String).hash(self.seed).to_numpy() / 2.0**64
