"""All of a model's trees, ready to be added to a frame's raw predictions."""

import math
import threading
from functools import cached_property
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

_SPAN_ROWS, _SPAN_BYTES = 1 << 17, 1 << 25  # binned at a time by one thread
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
        write, height = self.binner.writer(frame), frame.height
        raw = np.empty((len(before), height))
        before = np.broadcast_to(before, raw.shape)
        steps = height * (self._n_lanes + self._leaves_added)
        threads = max(1, min(thread_count(), steps // _STEPS_FOR_A_THREAD, height // _ROWS_FOR_A_THREAD))
        most = min(_SPAN_ROWS, max(_SPAN_BYTES // max(self._n_lanes, 1), 1024))
        count = threads * math.ceil(height / threads / most)
        unclaimed, longest = iter(even_ranges(height, count)), math.ceil(height / count)

        def score(_thread: int) -> None:
            bins, add_trees = np.empty((self._n_lanes, longest + 64), np.uint8), self._block_scorer(longest)
            for start, end in unclaimed:
                raw[:, start:end] = before[:, start:end]
                write(start, bins[:, : end - start])
                add_trees(bins, raw, start, end - start)

        in_parallel(score, threads)
        return raw

    def add_few(self, bins: Bytes, raw: Floats) -> None:
        if not hasattr(self._of_thread, "scorer"):
            self._of_thread.scorer = self._block_scorer(FEW_ROWS)
        self._of_thread.scorer(bins, raw, 0, raw.shape[1])
