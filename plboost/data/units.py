"""Which rows belong together, and so must stay on one side of a holdout: a group's rows, or a row's copies."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl

from plboost.data.bins import MAX_BINS, OrderedBins
from plboost.data.choose_bins import ordered_bins
from plboost.data.ordered import store
from plboost.data.schema import TEXT, unnamed
from plboost.runtime.arrays import Array, Floats
from plboost.runtime.hashing import KEY_RANGE, random_stream, row_keys

_COARSE_BINS, _NEAR_BINS = 16, 2  # these see through a little jitter
_MOST_COLUMNS, _TRIES, _ROWS_FOR_BINS = 32, 6, 8192
_CHANCE_MATCHES = 0.1  # for each row, that a set of columns may have and still identify it
_EXACT_FLOAT = math.log(100)  # two measurements are seldom equal by chance, though copies make it look so
# The largest unit, by how many there are. A few large ones are categories that new rows will have too.
_UNIT_SIZES, _UNITS_FOR_EACH_COPY = (3.5, 24), 50
_FEWEST_PAIRS, _FEWEST_COPIES_PER_ROW = 10, 0.05
_REPEATED_BY = 0.8  # of the pairs, for a column to count as copied
# Copies either repeat half of a row's information and nearly its target, or most of it with a like target.
# A target's distance is against that of any two rows.
_SHARES_AND_DISTANCES = (0.5, 0.25), (0.75, 0.8)
_MEASUREMENT = math.log(64)  # the information of a column that a like target needs copied three times over

_Column = tuple[str, OrderedBins | None]


@dataclass(frozen=True)
class Units:
    """Rows that agree on `columns`, by their bins where there are some, are one unit. With none, each row is."""

    seed: int
    columns: tuple[_Column, ...] = ()

    def keys(self, batch: pl.DataFrame, row_numbers: Array) -> Floats:
        """A random number from 0 to 1 for each row, which the rows of a unit share."""
        if not self.columns:
            return sampling_keys(self.seed, row_numbers) / KEY_RANGE
        codes = pl.DataFrame(
            {str(at): _codes(batch[name], bins) for at, (name, bins) in enumerate(self.columns)}
        )
        return np.asarray((codes.hash_rows(self.seed).to_numpy() >> np.uint64(11)) * 2.0**-53)


def sampling_keys(seed: int, row_numbers: Array) -> Array:
    return row_keys(random_stream(seed, 5), row_numbers)


def _codes(values: pl.Series, bins: OrderedBins | None) -> Array:
    if bins is None:  # a category's own code depends on the process
        return unnamed(values.cast(pl.String) if values.dtype in TEXT else values).hash().to_numpy()
    bins.binner(values)(0, codes := np.empty(len(values), np.uint8))
    return codes


def find_copies(sample: pl.DataFrame, features: Sequence[str], target: str, rows: int, seed: int) -> Units:
    """Look in a sample of a table for a few columns that bring near copies together, and hardly any other rows.

    Near copies agree on most of their information, which is far more than chance allows, and have like targets.
    Equal rows of a table with little information, or with few kinds of row, are honest and so stay apart.
    """
    names = features[:: -(-len(features) // _MOST_COLUMNS) or 1]
    random, most_pairs, best = np.random.default_rng(0), 0, Units(seed)
    if len(sample) <= 2 * _FEWEST_PAIRS or not names:
        return best
    enough = max(_FEWEST_PAIRS, _FEWEST_COPIES_PER_ROW * len(sample) ** 2 / rows / 2)

    def coded(resolution: int | None) -> tuple[list[_Column], Array, Floats]:
        columns = [(name, _bins_of(sample[name], resolution)) for name in names]
        codes = np.array([_codes(sample[name], bins) for name, bins in columns], np.uint64)
        return columns, codes, np.array(list(map(_information, codes)))

    fine, fine_codes, fine_information = coded(MAX_BINS)
    reach = _NEAR_BINS * np.array([bins is not None and bins.count > MAX_BINS // 2 for _, bins in fine])
    targets = _codes(sample[target], _bins_of(sample[target], MAX_BINS)).astype(np.float64)
    judge = _Judge(
        fine_codes.view(np.int64), reach, np.minimum(fine_information, math.log(MAX_BINS)), targets
    )
    coarse = min(max(_COARSE_BINS, math.ceil(1.2 * (rows / _CHANCE_MATCHES) ** (1 / len(names)))), MAX_BINS)
    for columns, codes, information in (coded(None), coded(coarse)):
        is_measured = [sample[name].dtype.is_float() and bins is None for name, bins in columns]
        surprise = information + _EXACT_FLOAT * (information > math.log(MAX_BINS)) * is_measured
        for _ in range(_TRIES):
            order = random.permutation(len(names))
            count = 1 + int(surprise[order].cumsum().searchsorted(math.log(rows / _CHANCE_MATCHES)))
            if count > len(order):
                break
            first, second = _neighbours(codes[order[:count]], rows)
            if len(first) >= enough and len(first) > most_pairs and judge.are_copies(first, second):
                most_pairs, best = len(first), Units(seed, tuple(columns[at] for at in order[:count]))
    return best


def _bins_of(values: pl.Series, resolution: int | None) -> OrderedBins | None:
    if resolution is None or values.dtype in TEXT:
        return None
    return ordered_bins(store(values.gather_every(-(-len(values) // _ROWS_FOR_BINS))), None, None, resolution)


def _information(codes: Array) -> float:
    """Minus the log of the chance that two rows agree."""
    if codes.max() <= MAX_BINS:
        counts = np.bincount(codes.astype(np.intp))
        matches = int((counts * (counts - 1)).sum())
    else:
        matches = _matches(np.sort(codes))
    return -math.log(max(matches, 1) / (len(codes) * (len(codes) - 1)))


def _matches(ordered: Array) -> int:
    """How many ordered pairs of these sorted values are equal."""
    counts = np.diff(np.flatnonzero(ordered[1:] != ordered[:-1]), prepend=-1, append=len(ordered) - 1)
    return int((counts * (counts - 1)).sum())


def _neighbours(codes: Array, rows: int) -> tuple[Array, Array]:
    """Pairs of rows that agree on these columns. None if they come in units too large to be copies."""
    keys = pl.DataFrame(dict(zip(map(str, range(len(codes))), codes, strict=True))).hash_rows().to_numpy()
    order = keys.argsort(stable=True)
    keys = keys[order]
    size = 1 + _matches(keys) * rows / len(keys) ** 2  # of a typical row's unit, in the whole table
    match = np.flatnonzero(
        (keys[1:] == keys[:-1]) & (size <= np.clip(rows / size / _UNITS_FOR_EACH_COPY, *_UNIT_SIZES))
    )
    return order[match], order[match + 1]


class _Judge(NamedTuple):
    codes: Array  # [column, row]
    reach: Array  # how far apart each column's codes may be, and still agree
    information: Floats
    targets: Floats

    def are_copies(self, first: Array, second: Array) -> bool:
        """Mere neighbours differ now in one column and now in another. Copies repeat the same ones."""
        gaps = np.abs(self.codes[:, first] - self.codes[:, second])
        copied = self.information[(gaps <= self.reach[:, None]).mean(axis=1) >= _REPEATED_BY]
        by_chance = np.abs(self.targets - np.random.default_rng(0).permutation(self.targets)).mean()
        apart = np.abs(self.targets[first] - self.targets[second]).mean()
        return any(
            copied.sum() >= share * self.information.sum() and apart < distance * by_chance
            for share, distance in _SHARES_AND_DISTANCES[: 1 + ((copied >= _MEASUREMENT).sum() >= 3)]
        )
