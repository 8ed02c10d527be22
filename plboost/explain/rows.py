"""Reading the rows that an explanation is about, in bounded memory."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from plboost.errors import require_whole
from plboost.evaluation.evaluate import labelled_batches
from plboost.io.storage.locations import StorageOptions
from plboost.record import Record
from plboost.scoring.reading import scoring_batches
from plboost.scoring.scorer import Scorer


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
        return self._draw(labelled_batches(scorer, record, data, storage_options=self.storage_options))

    def unlabelled(self, scorer: Scorer, record: Record, data: Any) -> pl.DataFrame:
        return self._draw(scoring_batches(scorer, data, self.storage_options, record.weight))

    def _draw(self, frames: Iterable[pl.DataFrame]) -> pl.DataFrame:
        random, kept, keys = np.random.default_rng([self.seed, 0]), [], np.empty(0)
        for frame in frames:
            kept.append(frame)
            if self.max_rows is not None:
                keys = np.append(keys, random.random(frame.height))
                if len(keys) > self.max_rows:
                    lowest = np.sort(np.argpartition(keys, self.max_rows)[: self.max_rows])
                    kept, keys = [pl.concat(kept)[lowest]], keys[lowest]
        return pl.concat(kept or [pl.DataFrame()], rechunk=True)
