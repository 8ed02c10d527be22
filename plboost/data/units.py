"""Which rows belong together, and so must stay on one side of a holdout: a group's rows, or a row's copies."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from plboost.data.bins import MAX_BINS, OrderedBins
from plboost.data.choose_bins import ordered_bins
from plboost.data.ordered import store
from plboost.data.schema import TEXT, unnamed
from plboost.runtime.arrays import Array, Floats
from plboost.runtime.hashing import KEY_RANGE, random_stream, row_keys

_RESOLUTIONS = (MAX_BINS, 16)  # the second sees through a little jitter
_MOST_COLUMNS, _TRIES = 32, 8
_CHANCE_MATCHES = 0.1  # for each row, that a set of columns may have and still identify it
_AGREEMENT = 0.6  # the share of a row's information that a near copy repeats
_TARGET_DISTANCE = (
    0.75  # of near copies, against any two rows. Above this, one gives little of the other away.
)
_FEWEST_PAIRS, _FEWEST_COPIES_PER_ROW = 10, 0.05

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
    Equal rows of a table with little information are chance, and so stay apart.
    """
    names = [*features[:: -(-len(features) // _MOST_COLUMNS) or 1], target]
    random, most_pairs, best = np.random.default_rng(0), 0, Units(seed)
    enough = max(_FEWEST_PAIRS, _FEWEST_COPIES_PER_ROW * len(sample) ** 2 / rows / 2)
    for resolution in _RESOLUTIONS if len(sample) > 2 * _FEWEST_PAIRS else ():
        columns = [(name, _bins_of(sample[name], resolution)) for name in names]
        codes = np.array([_codes(sample[name], bins) for name, bins in columns], np.uint64)
        information = np.array(list(map(_information, codes)))
        for _ in range(_TRIES):
            order = np.append(random.permutation(len(names) - 1), len(names) - 1)  # the target only at need
            count = 1 + int(information[order].cumsum().searchsorted(math.log(rows / _CHANCE_MATCHES)))
            if count > len(order):
                break
            pairs = _count_copies(codes, order[:count], np.minimum(information, math.log(resolution)))
            if pairs >= enough and pairs > most_pairs:
                most_pairs, best = pairs, Units(seed, tuple(columns[at] for at in order[:count]))
    return best


def _bins_of(values: pl.Series, resolution: int) -> OrderedBins | None:
    return None if values.dtype in TEXT else ordered_bins(store(values), None, None, resolution)


def _information(codes: Array) -> float:
    """Minus the log of the chance that two rows agree."""
    counts = np.unique_counts(codes).counts
    return -math.log(max(int((counts * (counts - 1)).sum()), 1) / (len(codes) * (len(codes) - 1)))


def _count_copies(codes: Array, chosen: Array, information: Floats) -> int:
    """Among rows that the chosen columns bring together; 0 unless most are near copies. The target is last."""
    keys = pl.DataFrame({str(at): codes[at] for at in chosen}).hash_rows().to_numpy()
    order = keys.argsort(stable=True)
    match = np.flatnonzero(keys[order[1:]] == keys[order[:-1]])
    first, second = order[match], order[match + 1]
    agreed = ((codes[:-1, first] == codes[:-1, second]) * information[:-1, None]).sum(axis=0)
    is_copy = agreed >= _AGREEMENT * information[:-1].sum()
    if 2 * is_copy.sum() <= len(match):
        return 0
    targets = codes[-1].astype(np.float64)
    apart = np.abs(targets[first] - targets[second])[is_copy].mean()
    by_chance = np.abs(targets - np.random.default_rng(0).permutation(targets)).mean()
    return int(is_copy.sum()) if apart <= _TARGET_DISTANCE * by_chance else 0
