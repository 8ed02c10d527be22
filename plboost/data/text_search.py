"""Finding each text's position among some names, in a hash table that reads Polars' string views in place."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from plboost.data.chunks import Chunk, Chunks
from plboost.runtime.arrays import Array, Bytes, Ints
from plboost.runtime.kernels import kernel

_LONGEST_IN_A_VIEW = 12
_LOW_HALF, _HALF, _MIXER = np.uint64(2**32 - 1), np.uint64(32), np.uint64(0x9E3779B97F4A7C15)
_FEWEST_SLOTS, _SLOTS_FOR_A_NAME = 4096, 4


class TextSearch:
    """Maps a text to its position among `names`, and null or any other text to their number."""

    def __init__(self, names: Sequence[str]) -> None:
        positions = np.empty(len(names), np.int64)
        ((self._names, _),) = Chunks(pl.Series(names, dtype=pl.String).rechunk()).filling(0, positions)
        size = max(_FEWEST_SLOTS, 1 << (_SLOTS_FOR_A_NAME * len(names)).bit_length())
        self._slots = np.full(size, len(names), np.uint32)
        self(self._names, positions, learn=True)

    def __call__(self, texts: Chunk, out: Ints, *, learn: bool = False) -> None:
        names, present = self._names, texts.present()
        _find(texts.values, texts.buffers, present, names.values, names.buffers, self._slots, learn, out)


@intrinsic  # type: ignore[untyped-decorator]
def _word_at(_typing: Any, address: Any) -> Any:
    def generate(_context: Any, builder: Any, _signature: Any, given: Any) -> Any:
        return builder.load(builder.inttoptr(given[0], ir.IntType(64).as_pointer()), align=1)

    return types.uint64(types.int64), generate


@kernel
def _find(
    views: Array,
    buffers: Ints,
    present: Bytes,
    names: Array,
    name_buffers: Ints,
    slots: Array,
    learn: bool,
    out: Ints,
) -> None:
    """A longer text is read a word at a time, and its last word overlaps the one before."""
    last_slot = np.uint64(len(slots) - 1)
    for row in range(len(views)):
        if not present[row]:
            out[row] = len(names)
            continue
        head, tail = views[row].head, views[row].tail
        length, text, mixed = np.int64(head & _LOW_HALF), 0, tail
        if length > _LONGEST_IN_A_VIEW:
            text = buffers[tail & _LOW_HALF] + np.int64(tail >> _HALF)
            mixed, at = _word_at(text + length - 8), 4
            while at < length - 8:
                mixed, at = (mixed ^ mixed >> _HALF) * _MIXER + _word_at(text + at), at + 8
        mixed = (mixed ^ mixed >> _HALF) * _MIXER + head
        slot = ((mixed ^ mixed >> _HALF) * _MIXER) >> _HALF & last_slot
        while slots[slot] < len(names):
            difference, its_tail = names[slots[slot]].head ^ head, names[slots[slot]].tail
            if length <= _LONGEST_IN_A_VIEW:
                difference |= its_tail ^ tail
            elif not difference:
                other, at = name_buffers[its_tail & _LOW_HALF] + np.int64(its_tail >> _HALF), 4
                difference = _word_at(text + length - 8) ^ _word_at(other + length - 8)
                while at < length - 8 and not difference:
                    difference, at = _word_at(text + at) ^ _word_at(other + at), at + 8
            if not difference:
                break
            slot = (slot + np.uint64(1)) & last_slot
        out[row] = slots[slot]
        if learn:
            slots[slot] = row
