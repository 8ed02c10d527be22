"""One ensemble, ready to add its trees to a frame's raw predictions."""

import threading
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from plboost.data.binning import binners, threads_for
from plboost.data.bins import Binner
from plboost.data.schema import Feature
from plboost.runtime.arrays import Bytes, Floats
from plboost.runtime.threads import even_ranges, in_parallel
from plboost.scoring.few_rows import FEW_ROWS
from plboost.scoring.program import Program, compile_ensemble, used_features
from plboost.trees.ensemble import Ensemble

if TYPE_CHECKING:
    from plboost.scoring.blocks import BlockScorer

_SPAN_ROWS = 1 << 16  # binned at a time by one thread


class EnsembleScorer:
    def __init__(self, ensemble: Ensemble, features: Sequence[Feature]) -> None:
        self.ensemble, self._used = ensemble, used_features(ensemble)
        self.features = [(features[index], ensemble.bins[index]) for index in self._used]
        self.outputs = slice(ensemble.outputs.start, ensemble.outputs.stop)
        self._of_thread = threading.local()

    @cached_property
    def _program(self) -> Program:
        return compile_ensemble(self.ensemble)

    def _block_scorer(self, rows: int) -> "BlockScorer":
        from plboost.scoring.blocks import BlockScorer  # loads Numba

        return BlockScorer(self._program, rows)

    def binners(self, frame: pl.DataFrame) -> list[Binner]:
        return binners(self.features, frame)

    def add(self, frame: pl.DataFrame, raw: Floats) -> None:
        writers = self.binners(frame)
        threads = threads_for(frame.height * len(writers) + raw.size * len(self.ensemble) // 2)
        shares = even_ranges(frame.height, min(frame.height, threads))

        def score(share: int) -> None:
            first, end = shares[share]
            span = min(end - first, _SPAN_ROWS)
            bins, add_trees = np.empty((len(writers), span + 64), np.uint8), self._block_scorer(span)
            for start in range(first, end, span):
                rows = min(span, end - start)
                for write, row in zip(writers, bins[:, :rows], strict=True):
                    write(start, row)
                add_trees(bins, raw, start, rows)

        in_parallel(score, len(shares))

    def add_few(self, bins: Bytes, raw: Floats) -> None:
        if not hasattr(self._of_thread, "scorer"):
            self._of_thread.scorer = self._block_scorer(FEW_ROWS)
        self._of_thread.scorer(bins, raw, 0, raw.shape[1])

    def add_without_numba(self, frame: pl.DataFrame, raw: Floats) -> None:
        """The same sums in NumPy: for a small job, quicker than loading Numba."""
        ensemble, nodes = self.ensemble, self.ensemble.nodes
        bins = np.zeros((len(ensemble.bins), frame.height), np.uint8)
        for index, write in zip(self._used, binners(self.features, frame, compiled=False), strict=True):
            write(0, bins[index])
        rows = np.arange(frame.height)
        for root, size in zip(ensemble.roots.tolist(), ensemble.sizes.tolist(), strict=True):
            tree = np.arange(root, root + size)
            child = (
                ensemble.left[tree, None] - root + (ensemble.goes_right(tree) & ensemble.is_split[tree, None])
            ).ravel()
            first_cell, at = nodes.feature[tree] * len(rows), np.zeros(len(rows), np.int64)
            for _ in range(ensemble.depth[tree[-1]]):
                at = child.take(at * 256 + bins.take(first_cell.take(at) + rows))
            raw += ensemble.values[tree].T.take(at, axis=1)
