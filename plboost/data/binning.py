"""Turning a frame's columns into bins."""

from collections.abc import Sequence

import polars as pl

from plboost.data.bins import Binner, Bins, CategoryBins
from plboost.data.schema import Feature
from plboost.runtime.arrays import Bytes
from plboost.runtime.threads import even_ranges, in_parallel, thread_count

_SHARED_CAST_PAYS_FROM_ROWS = 1 << 16
_CELLS_FOR_A_THREAD = 1 << 18


def threads_for(cells: int) -> int:
    return max(1, min(thread_count(), cells // _CELLS_FOR_A_THREAD))


def binners(
    features: Sequence[tuple[Feature, Bins]], frame: pl.DataFrame, *, compiled: bool = True
) -> list[Binner]:
    columns = {
        str(index): feature.conform(frame.get_column(feature.name))
        for index, (feature, _) in enumerate(features)
    }
    # Hashing text is slow, and in one query Polars shares the columns between its threads.
    text = {
        name: pl.col(name).cast(bins.enum, strict=False)
        for (name, values), (_, bins) in zip(columns.items(), features, strict=True)
        if isinstance(bins, CategoryBins)
        and len(values) >= _SHARED_CAST_PAYS_FROM_ROWS
        and values.dtype == pl.String
    }
    if len(text) > 1:
        columns |= pl.DataFrame(columns).select(**text).to_dict()
    return [
        bins.binner(values, compiled=compiled)
        for values, (_, bins) in zip(columns.values(), features, strict=True)
    ]


def write_bins(writers: Sequence[Binner], out: Bytes | Sequence[Bytes]) -> None:
    """Fill `out[feature][row]` with all the rows."""
    shares = even_ranges(len(writers), threads_for(sum(map(len, out))))

    def write(share: int) -> None:
        for index in range(*shares[share]):
            writers[index](0, out[index])

    in_parallel(write, len(shares))
