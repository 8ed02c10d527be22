"""The hot loops of a job's drift figures."""

import numpy as np

from plboost.runtime.arrays import Array, Bytes, Ints
from plboost.runtime.kernels import kernel

_CHUNK = 2048


@kernel
def count_up_to(values: Array, edges: Array, counts: Ints) -> None:
    """Add how many values are at most each edge. For a dozen edges, vectorised passes beat any search."""
    for start in range(0, len(values), _CHUNK):
        chunk = values[start : start + _CHUNK]
        for index in range(len(edges)):
            edge, count = edges[index], np.int32(0)
            for row in range(len(chunk)):
                count = np.int32(count + np.int32(chunk[row] <= edge))
            counts[index] += count


@kernel
def count_cells(cells: Bytes, counts: Ints) -> None:
    """Add each cell's rows to one of four tallies in turn, since a run of one cell would wait on itself."""
    for row in range(len(cells)):
        counts[row & 3, cells[row]] += 1
