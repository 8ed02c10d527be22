"""What a job counts on its way: every value in the cells of the profile, and a small sample for the checks."""

import threading
from dataclasses import dataclass

import numpy as np
import polars as pl

from plboost.data.profile import MISSING
from plboost.evaluation.gauges import figures
from plboost.evaluation.watch import Watch
from plboost.runtime.arrays import Array, Floats, Ints
from plboost.scoring.scorer import Scorer

_SAMPLE_ROWS = 1 << 12
#: Small batches wait for others, since counting has a cost for each column of each batch.
_FEWEST_ROWS_COUNTED, _MOST_BATCHES_WAITING, _MOST_CELLS_WAITING = 1 << 15, 256, 1 << 22
_HIGHEST_KEY = 2**32 - 1
#: Its multiples spread evenly over 32 bits, and fall in step with no period in the rows.
_GOLDEN = np.uint32(0x9E3779B9)


@dataclass(frozen=True)
class Counts:
    rows: int
    cells: list[Ints]  # for each gauge
    #: Rows that include those of lowest `keys`, with a column for each gauge that matters.
    sample: pl.DataFrame
    keys: Array
    #: No row with a higher key can be among the lowest.
    ceiling: int = _HIGHEST_KEY

    def __add__(self, other: "Counts") -> "Counts":
        cells = [ours + theirs for ours, theirs in zip(self.cells, other.cells, strict=True)]
        samples = [each.sample for each in (self, other) if len(each.keys)]
        total = Counts(
            self.rows + other.rows,
            cells,
            pl.concat(samples, how="vertical_relaxed") if samples else self.sample,
            np.concatenate([self.keys, other.keys]),
            min(self.ceiling, other.ceiling),
        )
        return total.thinned() if len(total.keys) > 2 * _SAMPLE_ROWS else total

    def thinned(self) -> "Counts":
        if len(self.keys) <= _SAMPLE_ROWS:
            return self
        kept = np.argpartition(self.keys, _SAMPLE_ROWS - 1)[:_SAMPLE_ROWS]
        return Counts(self.rows, self.cells, self.sample[kept], self.keys[kept], int(self.keys[kept[-1]]))

    def missing(self, gauge: int) -> int:
        return int(self.cells[gauge][MISSING])


class Tally:
    """Counts the batches that any number of threads show it."""

    def __init__(self, watch: Watch, sampled: list[int]) -> None:
        self._watch, self._sampled = watch, sampled
        cells = [np.zeros(gauge.size, np.int64) for gauge in watch.gauges]
        self._counts = Counts(0, cells, pl.DataFrame(), np.empty(0, np.uint32))
        self._waiting: list[tuple[pl.DataFrame, pl.Series]] = []
        self._waiting_rows, self._fewest_rows = (
            0,
            min(_FEWEST_ROWS_COUNTED, _MOST_CELLS_WAITING // len(cells)),
        )
        self._lock = threading.Lock()

    def add(self, batch: pl.DataFrame, scorer: Scorer) -> tuple[Floats, pl.Series]:
        """Score the batch and count it. Gives its raw outputs and its prediction."""
        raw = scorer.raw(batch)
        prediction = scorer.response(raw)
        if len(batch) >= self._fewest_rows:
            self._count(batch, prediction)
        else:
            self._hold(batch, prediction)
        return raw, prediction

    def _hold(self, batch: pl.DataFrame, prediction: pl.Series) -> None:
        with self._lock:
            self._waiting.append((batch, prediction))
            self._waiting_rows += len(batch)
            is_due = self._waiting_rows >= self._fewest_rows or len(self._waiting) >= _MOST_BATCHES_WAITING
        if is_due:
            self._count_waiting()

    def include(self, counts: Counts) -> None:
        with self._lock:
            self._counts += counts

    def counts(self) -> Counts:
        """Call this once every batch has been added."""
        self._count_waiting()
        self._counts = self._counts.thinned()
        return self._counts

    def table(self) -> pl.DataFrame:
        return figures(self._watch.gauges, [cells[None] for cells in self.counts().cells])

    def _count_waiting(self) -> None:
        with self._lock:
            waiting, rows = self._waiting, self._waiting_rows
            self._waiting, self._waiting_rows = [], 0
        if rows:
            batches, predictions = zip(*waiting, strict=True)
            self._count(pl.concat(batches), pl.concat(predictions))

    def _count(self, batch: pl.DataFrame, prediction: pl.Series) -> None:
        gauges, columns = self._watch.gauges, self._watch.columns(batch, prediction)
        cells = [gauge.count(values) for gauge, values in zip(gauges, columns, strict=True)]
        sample, keys = pl.DataFrame(), np.empty(0, np.uint32)
        if self._sampled:
            # Starting from the batch's own content, a retry takes the same sample.
            start = np.uint32(hash(tuple(np.concatenate(cells).tolist())) % 2**32)
            keys = np.arange(len(batch), dtype=np.uint32) * _GOLDEN + start
            # The keys are evenly spread, so this leaves a few more rows than a whole sample.
            ceiling = min(self._counts.ceiling, int(1.1 * _HIGHEST_KEY * _SAMPLE_ROWS / len(batch)))
            rows = np.flatnonzero(keys <= ceiling)
            sample, keys = pl.DataFrame({str(at): columns[at] for at in self._sampled})[rows], keys[rows]
            if coded := {
                name: pl.String for name, dtype in sample.schema.items() if dtype in (pl.Categorical, pl.Enum)
            }:
                sample = sample.cast(coded)  # type: ignore[arg-type]
        self.include(Counts(len(batch), cells, sample, keys))
