"""Turning a frame's columns into bins."""

from collections.abc import Sequence

import polars as pl

from plboost.data.bins import Binner, Bins
from plboost.data.schema import Feature
from plboost.runtime.arrays import Bytes
from plboost.runtime.threads import even_ranges, in_parallel, thread_count

_CELLS_FOR_A_THREAD = 1 << 18


def threads_for(cells: int) -> int:
    return max(1, min(thread_count(), cells // _CELLS_FOR_A_THREAD))


def binners(
    features: Sequence[tuple[Feature, Bins]], frame: pl.DataFrame, *, compiled: bool = True
) -> list[Binner]:
    return [
        bins.binner(feature.conform(frame.get_column(feature.name)), compiled=compiled)
        for feature, bins in features
    ]


def write_bins(writers: Sequence[Binner], out: Bytes | Sequence[Bytes]) -> None:
    """Fill `out[feature][row]` with all the rows."""
    shares = even_ranges(len(writers), threads_for(sum(map(len, out))))

    def write(share: int) -> None:
        for index in range(*shares[share]):
            writers[index](0, out[index])

    in_parallel(write, len(shares))
