"""Filling a model's lanes from a frame.

A text column is looked up once, in all the names that its lanes and pairs know. The rest is tables of positions.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from plboost.data.bins import MISSING_BIN, Binner, CategoryBins, OrderedBins
from plboost.data.derived import PAIR_SEPARATOR, text_in_pair
from plboost.runtime.arrays import Array, Bytes, Ints
from plboost.scoring.lanes import Lane
from plboost.scoring.selecting import select
from plboost.trees.booster import Booster

_MOST_PAIR_CELLS = 1 << 24  # a larger pair is looked up by its text

#: Fills its lanes of `out[lane, row]` from a first row on. It does not call Polars.
LaneWriter = Callable[[int, Bytes], None]


class _Vocabulary:
    """Names by position, from 1. Position 0 is for null and for any other text."""

    def __init__(self) -> None:
        self.position: dict[str, int] = {}

    def add(self, names: Sequence[str]) -> list[int]:
        return [self.position.setdefault(name, len(self.position) + 1) for name in names]

    def table(self, positions: Sequence[int], entries: Any, dtype: Any, otherwise: int = 0) -> Array:
        table = np.full(len(self.position) + 1, otherwise, dtype)
        table[positions] = entries
        return table

    def look_up(self, texts: pl.Series) -> Binner:
        """A writer of positions."""
        return self._bins.binner(texts, by_position=self._positions)

    @cached_property
    def _positions(self) -> Ints:
        return np.roll(np.arange(len(self.position) + 1), -1)

    @cached_property
    def _bins(self) -> CategoryBins:
        return CategoryBins(tuple(self.position), ())


class _Way(NamedTuple):
    halves: tuple[str, str]
    position: int  # of the name that they join into


class _Pair(NamedTuple):
    sources: tuple[int, int]
    cell_parts: tuple[Array, Array]  # for each source's positions. Their sum is a cell.
    position_of_cell: Array


class LaneBinner:
    def __init__(self, booster: Booster, lanes: Sequence[Lane]) -> None:
        self.inputs = booster.inputs
        self.ordered = [
            (row, index, bins) for row, (index, bins, _) in enumerate(lanes) if isinstance(bins, OrderedBins)
        ]
        self.vocabularies: dict[int, _Vocabulary] = defaultdict(_Vocabulary)
        known: dict[
            tuple[int, int], list[int]
        ] = {}  # by the identity of the bins, which many lanes may share
        for lane in lanes:
            if isinstance(lane.bins, CategoryBins) and (id(lane.bins), lane.input) not in known:
                known[id(lane.bins), lane.input] = self.vocabularies[lane.input].add(lane.bins.categories)
        self._pairs = self._tabled_pairs(booster)
        #: For each category input, the row of each of its lanes, and the lane's byte by position.
        self.tables: dict[int, list[tuple[int, Bytes]]] = defaultdict(list)
        for row, (index, bins, bytes_of_bins) in enumerate(lanes):
            if isinstance(bins, CategoryBins) and bytes_of_bins is not None:
                entries, missing = bytes_of_bins.take(bins.bins), bytes_of_bins[MISSING_BIN]
                table = self.vocabularies[index].table(known[id(bins), index], entries, np.uint8, missing)
                self.tables[index].append((row, table))
        self._texts = [index for index in self.vocabularies if index not in self._pairs]
        #: The inputs whose values it reads.
        self.reads = sorted({*self._texts, *(index for _, index, _ in self.ordered)})

    def _tabled_pairs(self, booster: Booster) -> dict[int, _Pair]:
        """Each pair whose position can be found from its sources' positions, with no text joined."""
        index_of = {feature.name: index for index, feature in enumerate(self.inputs)}
        recipes = {index_of[each.feature.name]: each for each in booster.derived if each.recipe == "pair"}
        found = {}
        for index in sorted(recipes, reverse=True):  # a pair may be a later one's source
            if index not in self.vocabularies:
                continue
            ways = list(_halves(self.vocabularies[index].position))
            halves = [list(dict.fromkeys(way.halves[side] for way in ways)) for side in (0, 1)]
            if (len(halves[0]) + 1) * (len(halves[1]) + 1) <= _MOST_PAIR_CELLS:
                sources = [index_of[name] for name in recipes[index].sources]
                for source, names in zip(sources, halves, strict=True):
                    self.vocabularies[source].add(names)
                found[index] = sources, halves, ways
        return {index: self._pair(*found[index]) for index in sorted(found)}

    def _pair(self, sources: list[int], halves: list[list[str]], ways: list[_Way]) -> _Pair:
        parts, cells = [], np.zeros(len(ways), np.intp)
        for side, step in enumerate((len(halves[1]) + 1, 1)):
            vocabulary = self.vocabularies[sources[side]]
            steps = step * np.arange(1, len(halves[side]) + 1)
            parts.append(vocabulary.table(vocabulary.add(halves[side]), steps, np.intp))
            cells += parts[side].take(vocabulary.add([way.halves[side] for way in ways]))
        positions = [way.position for way in ways]
        table = np.zeros(
            (len(halves[0]) + 1) * (len(halves[1]) + 1), np.min_scalar_type(max(positions, default=0))
        )
        table[cells] = positions
        return _Pair((sources[0], sources[1]), (parts[0], parts[1]), table)

    def writers(self, frame: pl.DataFrame) -> tuple[list[LaneWriter], list[LaneWriter]]:
        """One for each ordered lane; and one for all the others, if there are any."""
        values = {
            index: self.inputs[index].conform(frame.get_column(self.inputs[index].name))
            for index in self.reads
        }
        writers = [partial(_write_lane, row, bins.binner(values[index])) for row, index, bins in self.ordered]
        numbers = [index for index in self._texts if self.inputs[index].is_numeric]
        digits = [text_in_pair(self.inputs[index], pl.nth(at)) for at, index in enumerate(numbers)]
        values.update(zip(numbers, select([values[index] for index in numbers], digits), strict=True))
        looked_up = {index: self.vocabularies[index].look_up(values[index]) for index in self._texts}

        def write(start: int, out: Bytes) -> None:
            positions = {index: np.empty(out.shape[1], np.int64) for index in looked_up}
            for index, write_positions in looked_up.items():
                write_positions(start, positions[index])
            self._write_texts(positions, out)

        return [*writers], [write] if self.tables else []

    def _write_texts(self, positions: dict[int, Array], out: Bytes) -> None:
        for index, ((left, right), (of_left, of_right), position_of_cell) in self._pairs.items():
            positions[index] = position_of_cell.take(
                of_left.take(positions[left]) + of_right.take(positions[right])
            )
        for index, tables in self.tables.items():
            at = positions[index].astype(np.intp, copy=False)
            for row, table in tables:
                table.take(at, out=out[row], mode="clip")  # any other mode copies


def _write_lane(lane: int, write: Binner, start: int, out: Bytes) -> None:
    write(start, out[lane])


def _halves(positions: dict[str, int]) -> Iterator[_Way]:
    """Every two texts that join into each name: a text may itself hold the separator."""
    for name, position in positions.items():
        at = -1
        while (at := name.find(PAIR_SEPARATOR, at + 1)) >= 0:
            yield _Way((name[:at], name[at + 1 :]), position)
