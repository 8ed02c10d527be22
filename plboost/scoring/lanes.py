"""All of a model's ensembles on one set of byte columns, called lanes, so that a row is binned once.

An ordered input has the edges of every ensemble, and a further lane for each 254 of them. A category has a lane
for each way in which an ensemble bins it or, where those bins overflow a byte, one for each eight splits.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from plboost.data.bins import MAX_BINS, MISSING_BIN, Bins, CategoryBins, OrderedBins
from plboost.data.ordered import Threshold
from plboost.runtime.arrays import Bytes, Ints
from plboost.trees.ensemble import SET_BYTES, Ensemble

_EDGES = MAX_BINS - 1
_SET_OF_BIT = np.packbits(np.arange(256) >> np.arange(8)[:, None] & 1, axis=1, bitorder="little")


class Lane(NamedTuple):
    input: int
    bins: Bins
    table: Bytes | None = None  # for a category: the lane's byte for each of its bins


class Lanes:
    """`ensembles` are the same trees, with an index into `lanes` as each split's feature."""

    def __init__(self, ensembles: Sequence[Ensemble]) -> None:
        self.lanes: list[Lane] = []
        self._category_lanes: dict[tuple[int, CategoryBins], int] = {}
        edges: dict[int, set[Threshold]] = defaultdict(set)
        for ensemble in ensembles:
            for index in ensemble.used_features:
                if isinstance(bins := ensemble.bins[index], OrderedBins):
                    edges[index].update(bins.edges)
        self._edges = {index: sorted(edges[index]) for index in sorted(edges)}
        self._first_lane = {}
        for index, rising in self._edges.items():
            self._first_lane[index] = len(self.lanes)
            for first in range(0, max(len(rising), 1), _EDGES):
                self.lanes.append(Lane(index, OrderedBins(tuple(rising[first : first + _EDGES]))))
        moved = list(map(self._moved, ensembles))
        self.ensembles = [replace(each, bins=tuple(lane.bins for lane in self.lanes)) for each in moved]

    def _moved(self, ensemble: Ensemble) -> Ensemble:
        nodes = ensemble.nodes
        lane, cut, missing_right = nodes.feature.copy(), nodes.cut.copy(), nodes.missing_right.copy()
        sets = nodes.right_sets[:, :SET_BYTES].copy()
        for index, splits in ensemble.splits_by_feature().items():
            bins = ensemble.bins[index]
            if isinstance(bins, OrderedBins):
                lane[splits], cut[splits] = self._ordered(index, bins, nodes.cut[splits])
            elif bins.count <= MAX_BINS:
                lane[splits] = self._category_lanes.setdefault((index, bins), len(self.lanes))
                if lane[splits[0]] == len(self.lanes):
                    self.lanes.append(
                        Lane(index, bins, np.arange(MISSING_BIN, bins.count + 1, dtype=np.uint8))
                    )
            else:
                rank = np.arange(len(splits))
                lane[splits], missing_right[splits] = len(self.lanes) + rank // 8, False
                sets[ensemble.set_of[splits]] = _SET_OF_BIT[rank % 8]
                for eight in np.split(splits, rank[8::8]):
                    answers = np.packbits(ensemble.goes_right(eight), axis=0, bitorder="little")[0]
                    self.lanes.append(Lane(index, bins, answers))
        moved = nodes._replace(feature=lane, cut=cut, missing_right=missing_right, right_sets=sets)
        return replace(ensemble, nodes=moved)

    def _ordered(self, index: int, bins: OrderedBins, cuts: Ints) -> tuple[Ints, Ints]:
        """The lane and the cut in it, for each of an ensemble's cuts. The last cut is past every edge."""
        rising = self._edges[index]
        place = np.array([*map(partial(bisect_left, rising), bins.edges), len(rising)])[cuts - 1]
        lane = np.minimum(place, max(len(rising) - 1, 0)) // _EDGES
        return self._first_lane[index] + lane, place - lane * _EDGES + 1
