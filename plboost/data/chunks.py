"""A column's memory as Polars holds it, which any thread can read without calling Polars or copying it whole."""

from bisect import bisect_right
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from plboost.runtime.arrays import Array, Bytes, Ints, read_only

#: Arrow's string view. Its head is the length and the first four bytes. Its tail is the rest of a text of up to
#: 12 bytes, or else the number of a buffer and the text's place there.
VIEW = np.dtype([("head", np.uint64), ("tail", np.uint64)])

_FEWEST_ROWS_IN_A_CHUNK = 4096  # on average. Smaller chunks are quicker to copy together.
_NO_BUFFERS = np.empty(0, np.int64)


class Chunk(NamedTuple):
    values: Array  # numbers, or a VIEW of each text. What stands at a null means nothing.
    validity: Bytes | None  # a bit for each row, from bit `offset` on. None if no row is null.
    offset: int = 0
    buffers: Ints = _NO_BUFFERS  # the addresses that views refer to
    keeps_alive: object = None

    def present(self) -> Bytes:
        """1 for each row that is not null."""
        if self.validity is None:
            return np.ones(len(self.values), np.uint8)
        skipped = self.offset % 8
        bits = np.unpackbits(self.validity[self.offset // 8 :], None, skipped + len(self.values), "little")
        return bits[skipped:]


class Chunks:
    """Of a String column, or of one that is held as numbers which NumPy has."""

    def __init__(self, column: pl.Series) -> None:
        if (count := column.n_chunks()) == 1:
            parts = [column]
        else:
            parts = (
                [column.rechunk()] if count * _FEWEST_ROWS_IN_A_CHUNK > len(column) else column.get_chunks()
            )
        self._chunks, self._firsts = [], [0]
        for chunk in map(_chunk, filter(len, parts)):
            self._chunks.append(chunk)
            self._firsts.append(self._firsts[-1] + len(chunk.values))

    def filling(self, start: int, out: Array) -> Iterator[tuple[Chunk, Array]]:
        """The rows from `start` that `out` has room for: each run of them, and its part of `out`."""
        while len(out):
            index = bisect_right(self._firsts, start) - 1
            values, validity, offset, buffers, array = self._chunks[index]
            skip = start - self._firsts[index]
            values = values[skip : skip + len(out)]
            yield Chunk(values, validity, offset + skip, buffers, array), out[: len(values)]
            start, out = start + len(values), out[len(values) :]


def _chunk(part: pl.Series) -> Chunk:
    if not ((is_text := isinstance(part.dtype, pl.String)) or part.has_nulls()):
        return Chunk(part.to_numpy(), None)
    array: Any = part.to_arrow(compat_level=pl.CompatLevel.newest())
    validity, values, *texts = array.buffers()
    kind = VIEW if is_text else array.type.to_pandas_dtype()
    return Chunk(
        read_only(np.frombuffer(values, kind, array.offset + len(array))[array.offset :]),
        np.frombuffer(validity, np.uint8) if array.null_count else None,
        array.offset,
        np.array([text.address for text in texts], np.int64),
        array,
    )
