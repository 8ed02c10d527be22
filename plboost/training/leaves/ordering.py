"""Ordering a shard's rows by leaf: a stable counting sort, shared out by spans of rows."""

import numpy as np

from plboost.runtime.arrays import Array, Floats, Ints
from plboost.runtime.kernels import kernel
from plboost.runtime.native import floats_at, prepare_to_write
from plboost.runtime.team import share_out
from plboost.runtime.threads import thread_count
from plboost.training.rows.spans import Spanned


class LeafOrder:
    def __init__(self, at: Array, starts: Ints, n_nodes: int, final_of: Ints) -> None:
        """`at` has each row's node. Unless `final_of` is empty, it is first renumbered by that."""
        self._at, self._firsts = at, np.zeros((len(starts) - 1, n_nodes), np.int64)
        #: The rows of each node.
        self.sizes = np.empty(n_nodes, np.int64)
        share_out(_count, len(self._firsts), starts, final_of, at, self._firsts)
        _first_places(self._firsts, self.sizes)

    def gather(self, columns: Spanned, outs: list[Floats]) -> None:
        """Write each column, in this order, to its match in `outs`."""
        cursors = np.empty((thread_count(), len(self.sizes) + 8), np.int64)  # in cache lines of their own
        rows = columns.starts, self._at, self._firsts
        share_out(
            _scatter,
            columns.n_spans,
            *rows,
            cursors,
            columns.addresses,
            np.array([out.ctypes.data for out in outs]),
        )


def spread(numbers: Array, sizes: Ints, starts: Ints, out: Array) -> None:
    """`out = numbers.repeat(sizes)`, by the spans with these `starts`."""
    share_out(_spread, len(starts) - 1, starts, sizes, numbers, out)


@kernel
def _count(span: int, _member: int, starts: Ints, final_of: Ints, all_at: Array, all_counts: Ints) -> None:
    at, counts = all_at[starts[span] : starts[span + 1]], all_counts[span]
    for i in range(len(at) if len(final_of) else 0):
        at[i] = final_of[at[i]]
    for i in range(len(at)):
        counts[at[i]] += 1


@kernel
def _first_places(counts: Ints, sizes: Ints) -> None:
    """Turn `counts[span, node]` into where the first of those rows goes."""
    place = 0
    for node in range(len(sizes)):
        first = place
        for span in range(len(counts)):
            counts[span, node], place = place, place + counts[span, node]
        sizes[node] = place - first


@kernel
def _scatter(
    span: int,
    member: int,
    starts: Ints,
    all_at: Array,
    firsts: Ints,
    all_cursors: Ints,
    columns: Ints,
    outs: Ints,
) -> None:
    at, cursors = all_at[starts[span] : starts[span + 1]], all_cursors[member]
    for column in range(len(columns)):
        values, out = floats_at(columns[column, span], len(at)), floats_at(outs[column], len(all_at))
        for node in range(firsts.shape[1]):
            cursors[node] = firsts[span, node]
        for i in range(len(at)):
            node = at[i]
            place = cursors[node]
            cursors[node], out[np.uint64(place)] = place + 1, values[i]
            prepare_to_write(out, place + 16)  # the processor cannot follow so many streams by itself


@kernel
def _spread(span: int, _member: int, starts: Ints, sizes: Ints, numbers: Array, out: Array) -> None:
    end = 0
    for group in range(len(sizes)):
        own, number = out[max(end, starts[span]) : min(end + sizes[group], starts[span + 1])], numbers[group]
        for i in range(len(own)):
            own[i] = number
        end += sizes[group]
