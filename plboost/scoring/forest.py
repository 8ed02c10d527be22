"""All of a model's trees, ready to be added to a frame's raw predictions."""

import math
import threading
from functools import cached_property
from itertools import product
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from plboost.runtime.arrays import Bytes, Floats
from plboost.runtime.threads import even_ranges, in_parallel, thread_count
from plboost.scoring.few_rows import FEW_ROWS
from plboost.scoring.lane_binner import LaneBinner
from plboost.scoring.lanes import Lanes
from plboost.scoring.program import Program, compile_program
from plboost.trees.booster import Booster

if TYPE_CHECKING:
    from plboost.scoring.blocks import BlockScorer

# Binned at a time: rows for each thread, and bytes in all. Past 32 MB, glibc maps fresh pages for every call.
_SPAN_ROWS, _SPAN_BYTES = 1 << 17, 30 << 20
_WRITES_FOR_A_THREAD = 4
_STEPS_FOR_A_THREAD, _ROWS_FOR_A_THREAD = 1 << 20, 512  # a step bins a value or adds a leaf


class Forest:
    def __init__(self, booster: Booster) -> None:
        lanes = Lanes([ensemble for ensemble in booster.ensembles if len(ensemble)])
        self._ensembles, self._n_lanes = lanes.ensembles, len(lanes.lanes)
        self.binner = LaneBinner(booster, lanes.lanes)
        self._leaves_added = sum(len(ensemble) * len(ensemble.outputs) for ensemble in self._ensembles)
        self._of_thread = threading.local()

    @cached_property
    def _program(self) -> Program:
        return compile_program(self._ensembles)

    def _block_scorer(self, rows: int) -> "BlockScorer":
        from plboost.scoring.blocks import BlockScorer  # loads Numba

        return BlockScorer(self._program, rows)

    def added_to(self, before: Floats, frame: pl.DataFrame) -> Floats:
        """[output, row]. `before` has the same shape, or one column for all rows."""
        (numbers, texts), height = self.binner.writers(frame), frame.height
        raw = np.empty((len(before), height))
        before = np.broadcast_to(before, raw.shape)
        steps = height * (self._n_lanes + self._leaves_added)
        threads = max(1, min(thread_count(), steps // _STEPS_FOR_A_THREAD, height // _ROWS_FOR_A_THREAD))
        most = max(
            min(threads * _SPAN_ROWS, _SPAN_BYTES // max(self._n_lanes, 1)), threads * _ROWS_FOR_A_THREAD
        )
        spans = even_ranges(height, math.ceil(height / most))
        longest = math.ceil(height / len(spans))
        bins = np.empty((self._n_lanes, longest + 64), np.uint8)
        scorers = [self._block_scorer(longest) for _ in range(threads)]
        # Each call holds the GIL for a moment, so a wide table is shared out by lanes and not by rows.
        parts = min(threads, math.ceil(_WRITES_FOR_A_THREAD * threads / max(len(numbers), 1)))

        def score(start: int, end: int) -> None:
            shares = even_ranges(end - start, threads)
            writes = [*product(texts, shares), *product(numbers, even_ranges(end - start, parts))]

            def write(index: int) -> None:
                writer, (first, stop) = writes[index]
                writer(start + first, bins[:, first:stop])

            def add_trees(share: int) -> None:
                first, stop = shares[share]
                raw[:, start + first : start + stop] = before[:, start + first : start + stop]
                scorers[share](bins, first, raw, start + first, stop - first)

            in_parallel(write, len(writes), threads)
            in_parallel(add_trees, threads)

        for span in spans:
            score(*span)
        return raw

    def add_few(self, bins: Bytes, raw: Floats) -> None:
        if not hasattr(self._of_thread, "scorer"):
            self._of_thread.scorer = self._block_scorer(FEW_ROWS)
        self._of_thread.scorer(bins, 0, raw, 0, raw.shape[1])
