"""All of a model's trees, ready to be added to a frame's raw predictions."""

import threading
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from plboost.data.binning import threads_for
from plboost.runtime.arrays import Bytes, Floats
from plboost.runtime.threads import even_ranges, in_parallel
from plboost.scoring.few_rows import FEW_ROWS
from plboost.scoring.lane_binner import LaneBinner
from plboost.scoring.lanes import Lanes
from plboost.scoring.program import Program, compile_program
from plboost.trees.booster import Booster

if TYPE_CHECKING:
    from plboost.scoring.blocks import BlockScorer

_SPAN_ROWS, _SPAN_BYTES = 1 << 16, 1 << 25  # binned at a time by one thread


class Forest:
    def __init__(self, booster: Booster) -> None:
        lanes = Lanes([ensemble for ensemble in booster.ensembles if len(ensemble)])
        self._ensembles, self._n_lanes = lanes.ensembles, len(lanes.lanes)
        self.binner = LaneBinner(booster, lanes.lanes)
        #: What a row costs, in leaves added.
        self.leaves_added = sum(len(ensemble) * len(ensemble.outputs) for ensemble in self._ensembles)
        self._of_thread = threading.local()

    @cached_property
    def _program(self) -> Program:
        return compile_program(self._ensembles)

    def _block_scorer(self, rows: int) -> "BlockScorer":
        from plboost.scoring.blocks import BlockScorer  # loads Numba

        return BlockScorer(self._program, rows)

    def add(self, frame: pl.DataFrame, raw: Floats) -> None:
        write, height = self.binner.writer(frame), frame.height
        shares = even_ranges(
            height, min(height, threads_for(height * (self._n_lanes + self.leaves_added // 2)))
        )

        def score(share: int) -> None:
            first, end = shares[share]
            span = min(end - first, _SPAN_ROWS, max(_SPAN_BYTES // max(self._n_lanes, 1), 1024))
            bins, add_trees = np.empty((self._n_lanes, span + 64), np.uint8), self._block_scorer(span)
            for start in range(first, end, span):
                rows = min(span, end - start)
                write(start, bins[:, :rows])
                add_trees(bins, raw, start, rows)

        in_parallel(score, len(shares))

    def add_few(self, bins: Bytes, raw: Floats) -> None:
        if not hasattr(self._of_thread, "scorer"):
            self._of_thread.scorer = self._block_scorer(FEW_ROWS)
        self._of_thread.scorer(bins, raw, 0, raw.shape[1])

    def add_without_numba(self, frame: pl.DataFrame, raw: Floats) -> None:
        """The same sums in NumPy: for a small job, quicker than loading Numba."""
        bins, rows = np.zeros((self._n_lanes, frame.height), np.uint8), np.arange(frame.height)
        self.binner.writer(frame, compiled=False)(0, bins)
        for ensemble in self._ensembles:
            out = raw[ensemble.outputs.start : ensemble.outputs.stop]
            for root, size in zip(ensemble.roots.tolist(), ensemble.sizes.tolist(), strict=True):
                tree = np.arange(root, root + size)
                step = ensemble.goes_right(tree) & ensemble.is_split[tree, None]
                child = (ensemble.left[tree, None] - root + step).ravel()
                first_cell, at = ensemble.nodes.feature[tree] * len(rows), np.zeros(len(rows), np.int64)
                for _ in range(ensemble.depth[tree[-1]]):
                    at = child.take(at * 256 + bins.take(first_cell.take(at) + rows))
                out += ensemble.values[tree].T.take(at, axis=1)
