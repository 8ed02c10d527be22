"""A table streamed twice: once to survey it, and once into one-byte bins."""

from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple, Protocol

import numpy as np
import polars as pl

from plboost.data.batches import batches
from plboost.data.binning import binners, write_bins
from plboost.data.bins import CategoryBins
from plboost.data.category_groups import out_of_fold_bins
from plboost.data.choose_bins import Binning
from plboost.data.roles import Roles
from plboost.data.survey import Survey
from plboost.data.targets import Audit
from plboost.errors import PlboostError
from plboost.io.sources import Source
from plboost.losses.base import Loss
from plboost.runtime.arrays import Array, Floats
from plboost.runtime.hashing import random_stream, row_keys
from plboost.scoring.scorer import Scorer
from plboost.training.options import MAX_ROWS_PER_MACHINE, Settings
from plboost.training.rows.shard import LocalShard, Shard
from plboost.trees.booster import Booster

_LEAST_WEIGHT = 1e-150  # so that no weight, nor its square, rounds to zero
_KEPT_BYTES = 32 << 20  # a table this small is read only once


class Selection(NamedTuple):
    """The rows whose random keys are inside a range, or those outside it."""

    low: int
    high: int
    inside: bool


class Table(Protocol):
    """Training or validation rows, on one machine or on a cluster."""

    def survey(self, loss: Loss, *, features: bool) -> tuple[Survey, Audit]: ...

    def load(self, binning: Binning, earlier: Booster | None, *, weighted: bool) -> float:
        """Bin the rows and score them with the model being continued. Returns the sum of the weights."""

    def scale_weights(self, divisor: float) -> None: ...

    def digest(self) -> int:
        """A 64-bit checksum of the loaded rows. Those of a table's pieces add up to the table's."""

    def shard(self, output: int, settings: Settings, selection: Selection | None = None) -> Shard: ...


def selection_keys(seed: int, first_row: int, count: int) -> Array:
    return row_keys(random_stream(seed, 5), first_row, count)


class LocalTable:
    def __init__(self, source: Source, roles: Roles, first_row: int = 0) -> None:
        """`first_row` is the global number of the first row of non-zero weight."""
        self._source, self._roles, self._first_row = source, roles, first_row
        self._frame = roles.read(source.frame)
        self._kept: list[pl.DataFrame] | None = None
        self._rows = 0

    def _batches(self) -> Iterator[pl.DataFrame]:
        with self._source.reading():
            yield from batches(self._frame) if self._kept is None else self._kept

    def survey(self, loss: Loss, *, features: bool) -> tuple[Survey, Audit]:
        roles, size = self._roles, 0.0
        kept: list[pl.DataFrame] = []
        survey = Survey.empty(self._frame.collect_schema(), roles.feature_names if features else [])
        audit = Audit({})
        for batch in self._batches():
            survey = survey.extended(batch, self._first_row + survey.rows)
            audit = audit.merged(Audit.of(batch, roles, loss))
            size += batch.estimated_size()
            kept = [*kept, batch] if size <= _KEPT_BYTES else []
            if survey.rows > MAX_ROWS_PER_MACHINE:
                raise PlboostError(
                    f"One machine trains on at most {MAX_ROWS_PER_MACHINE:,} rows. Use `client`."
                )
        self._rows, self._kept = survey.rows, kept if size <= _KEPT_BYTES else None
        return survey, audit

    def load(self, binning: Binning, earlier: Booster | None, *, weighted: bool) -> float:
        roles, rows = self._roles, self._rows
        usable = [(binning.features[index], binning.bins[index]) for index in binning.usable]
        scorer = None if earlier is None else Scorer(earlier)
        self._bins, self._target = np.empty((len(usable), rows), np.uint8), np.empty(rows)
        self._weight = np.empty(rows) if weighted else None
        has_raw = earlier is not None or roles.offset is not None
        self._raw = np.empty((1 if earlier is None else len(earlier.starts), rows)) if has_raw else None
        end = 0
        for batch in self._batches():
            span = slice(end, end := end + batch.height)
            if end > rows:
                break
            write_bins(binners(usable, batch), self._bins[:, span])
            for index, tables in binning.out_of_fold.items():
                bins, values = binning.bins[index], batch[binning.features[index].name]
                assert isinstance(bins, CategoryBins)
                folded = out_of_fold_bins(bins, tables, values, self._first_row + span.start)
                self._bins[binning.usable.index(index), span] = folded
            self._target[span] = _floats(batch, roles.target)
            if self._weight is not None:
                self._weight[span] = _floats(batch, roles.weight)
            if self._raw is not None:
                self._raw[:, span] = _floats(batch, roles.offset) if scorer is None else scorer.raw(batch)
        if end != rows:
            raise PlboostError(
                "The data gave different rows when read twice. Collect it, or write it to a file."
            )
        self._kept, self._given_weight = None, np.empty(0) if self._weight is None else self._weight
        return float(rows if self._weight is None else self._weight.sum())

    def scale_weights(self, divisor: float) -> None:
        if self._weight is not None:
            self._weight = np.maximum(self._given_weight / divisor, _LEAST_WEIGHT)

    def digest(self) -> int:
        keys = row_keys(random_stream(6), self._first_row, self._rows).astype(np.uint64) * 2 + 1
        floats = [self._target, *[self._given_weight] * (self._weight is not None)]
        floats += [] if self._raw is None else list(self._raw)
        words = (bits ^ (bits >> 32) for bits in (values.view(np.uint64) for values in floats))
        sums = (int((keys * values).sum()) for values in chain(self._bins, words))
        return sum((2 * position + 1) * total for position, total in enumerate(sums)) % 2**64

    def shard(self, output: int, settings: Settings, selection: Selection | None = None) -> LocalShard:
        needs_keys = selection is not None or settings.subsample < 1
        keys = selection_keys(settings.seed, self._first_row, self._rows) if needs_keys else None
        raw = np.zeros(self._rows) if self._raw is None else self._raw[min(output, len(self._raw) - 1)].copy()
        if selection is None or keys is None:
            return LocalShard(self._bins, self._target, raw, self._weight, keys, settings)
        chosen = ((keys >= selection.low) & (keys < selection.high)) == selection.inside
        weight = None if self._weight is None else self._weight[chosen]
        return LocalShard(
            self._bins.compress(chosen, axis=1),
            self._target[chosen],
            raw[chosen],
            weight,
            keys[chosen],
            settings,
        )


def _floats(batch: pl.DataFrame, name: str | None) -> Floats:
    assert name is not None
    return batch.get_column(name).cast(pl.Float64).to_numpy()
