"""Loops that no compiler vectorises well by itself, as plain LLVM vector operations for any processor."""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from plboost.runtime.native import element, prefetch, repeated

BINS_TOGETHER, ROWS_TOGETHER = 8, 64
_MOST_WORDS, _SET_BYTES = 3, 32
_BYTE, _LANE, _WORD = ir.IntType(8), ir.IntType(32), ir.IntType(64)
# For each byte, the places of its set bits, and then the others.
_PLACES_OF_BITS = np.argsort(np.arange(256)[:, None] >> np.arange(8) & 1 == 0, stable=True).astype(np.uint8)


def _vector_at(context: Any, builder: Any, kind: Any, array: Any, first: Any, lanes: int) -> Any:
    element(context, builder, kind, array, builder.add(first, _WORD(lanes - 1)))  # for its bounds check
    pointer = element(context, builder, kind, array, first)
    return builder.bitcast(pointer, ir.VectorType(context.get_data_type(kind.dtype), lanes).as_pointer())


def _pick(builder: Any, vector: Any, lanes: list[int]) -> Any:
    """A lane past the vector's end is 0."""
    return builder.shuffle_vector(vector, vector.type(None), ir.VectorType(_LANE, len(lanes))(lanes))


def _running(builder: Any, values: Any, carried: Any) -> Any:
    for step in (1, 2, 4):
        earlier = [lane - step if lane >= step else BINS_TOGETHER for lane in range(BINS_TOGETHER)]
        values = builder.add(values, _pick(builder, values, earlier))
    before = builder.load(carried)
    builder.store(builder.add(before, _pick(builder, values, [BINS_TOGETHER - 1] * BINS_TOGETHER)), carried)
    return builder.add(values, before)


@intrinsic  # type: ignore[untyped-decorator]
def accumulate(_typing: Any, cells: Any, n_bins: Any, out: Any) -> Any:
    """`out[word, i]` = that word's sum over the flat `cells` 0 to i. `n_bins` is a multiple of BINS_TOGETHER."""

    def generate(context: Any, builder: Any, _signature: Any, given: Any) -> None:
        shape = context.make_array(out)(context, builder, given[2]).shape
        n_words, stride = cgutils.unpack_tuple(builder, shape)
        zeros = ir.VectorType(_WORD, BINS_TOGETHER)(None)
        for words in range(1, _MOST_WORDS + 1):
            with builder.if_then(builder.icmp_signed("==", n_words, _WORD(words))):
                carried = [cgutils.alloca_once_value(builder, zeros) for _ in range(words)]
                with cgutils.for_range_slice(builder, _WORD(0), given[1], _WORD(BINS_TOGETHER)) as (i, _):
                    first, lanes = builder.mul(i, _WORD(words)), BINS_TOGETHER * words
                    mixed = builder.load(_vector_at(context, builder, cells, given[0], first, lanes), align=8)
                    for word in range(words):
                        sums = _running(
                            builder, _pick(builder, mixed, [*range(word, lanes, words)]), carried[word]
                        )
                        first = builder.add(i, builder.mul(stride, _WORD(word)))
                        builder.store(
                            sums, _vector_at(context, builder, out, given[2], first, BINS_TOGETHER), align=8
                        )

    return types.void(cells, types.int64, out), generate


def _look_up(builder: Any, table: Any, places: Any) -> Any:
    """LLVM makes one byte shuffle of this, where the processor has one."""
    found = table.type(None)
    for lane in map(_LANE, range(_SET_BYTES)):
        place = builder.zext(builder.extract_element(places, lane), _LANE)
        found = builder.insert_element(found, builder.extract_element(table, place), lane)
    return found


def _is_among(context: Any, builder: Any, kind: Any, flags: Any) -> Callable[[Any], Any]:
    """A test of _SET_BYTES bytes at a time, against the set that has these 256 flags."""

    def each(number: int) -> Any:
        return repeated(builder, _BYTE(number), _SET_BYTES)

    members = each(0)  # byte b is bit b // 32 of member b % 32
    for bit in range(8):
        some = _vector_at(context, builder, kind, flags, _WORD(_SET_BYTES * bit), _SET_BYTES)
        members = builder.or_(members, builder.shl(builder.load(some, align=1), each(bit)))

    def test(values: Any) -> Any:
        member = _look_up(builder, members, builder.and_(values, each(_SET_BYTES - 1)))
        bit = builder.shl(each(1), builder.lshr(values, each(5)))
        return builder.icmp_unsigned("!=", builder.and_(member, bit), each(0))

    return test


def _descend(
    context: Any, builder: Any, signature: Any, given: Any, goes_right: Callable[[Any], Any], lanes: int
) -> None:
    """For the arguments (column, parent, left, at, ...)."""
    column, at = signature.args[0], signature.args[3]
    parents, lefts = (repeated(builder, node, lanes) for node in given[1:3])
    rows = context.make_array(at)(context, builder, given[3]).nitems
    with cgutils.for_range_slice(builder, _WORD(0), rows, _WORD(lanes)) as (i, _):
        bins = builder.load(_vector_at(context, builder, column, given[0], i, lanes), align=1)
        here = builder.load(place := _vector_at(context, builder, at, given[3], i, lanes), align=1)
        child = builder.add(lefts, builder.zext(goes_right(bins), here.type))
        builder.store(builder.select(builder.icmp_unsigned("==", here, parents), child, here), place, align=1)
        # The column's next rows: the processor cannot foresee reads that hop from one column to another.
        prefetch(builder, builder.gep(element(context, builder, column, given[0], i), [rows]))


@intrinsic  # type: ignore[untyped-decorator]
def descend_by_set(_typing: Any, column: Any, parent: Any, left: Any, at: Any, goes_right: Any) -> Any:
    """Move the rows `at` the parent to `left + goes_right[bin]`. They come in multiples of ROWS_TOGETHER."""

    def generate(context: Any, builder: Any, signature: Any, given: Any) -> None:
        test = _is_among(context, builder, goes_right, given[4])
        _descend(context, builder, signature, given, test, _SET_BYTES)

    return types.void(column, at.dtype, at.dtype, at, goes_right), generate


@intrinsic  # type: ignore[untyped-decorator]
def descend_by_cut(_typing: Any, column: Any, parent: Any, left: Any, at: Any, shift: Any, cut: Any) -> Any:
    """The same, to `left + (bin - shift > cut)`. A shift of 1 wraps the missing bin round to the top."""

    def generate(context: Any, builder: Any, signature: Any, given: Any) -> None:
        shifts, cuts = (repeated(builder, each, ROWS_TOGETHER) for each in given[4:])

        def test(bins: Any) -> Any:
            return builder.icmp_unsigned(">", builder.sub(bins, shifts), cuts)

        _descend(context, builder, signature, given, test, ROWS_TOGETHER)

    return types.void(column, at.dtype, at.dtype, at, types.uint8, types.uint8), generate


@intrinsic  # type: ignore[untyped-decorator]
def list_flagged(_typing: Any, at: Any, flags: Any, out: Any) -> Any:
    """Write to `out` each i for which `flags[at[i] % 256]`, and count them. The rows fill whole vectors."""

    def generate(context: Any, builder: Any, _signature: Any, given: Any) -> Any:
        is_flagged = _is_among(context, builder, flags, given[1])
        count = cgutils.alloca_once_value(builder, _WORD(0))
        kind = types.Array(types.uint8, 1, "C", readonly=True)
        table = context.make_constant_array(builder, kind, _PLACES_OF_BITS.ravel())
        rows = context.make_array(at)(context, builder, given[0]).nitems
        with cgutils.for_range_slice(builder, _WORD(0), rows, _WORD(_SET_BYTES)) as (i, _):
            nodes = builder.load(_vector_at(context, builder, at, given[0], i, _SET_BYTES), align=1)
            low_bytes = builder.trunc(nodes, ir.VectorType(_BYTE, _SET_BYTES))
            bits = builder.zext(builder.bitcast(is_flagged(low_bytes), _LANE), _WORD)
            firsts = repeated(builder, builder.trunc(i, _LANE), 8)
            for first in range(0, _SET_BYTES, 8):
                byte = builder.and_(builder.lshr(bits, _WORD(first)), _WORD(255))
                places = _vector_at(context, builder, kind, table, builder.mul(byte, _WORD(8)), 8)
                places = builder.add(builder.zext(builder.load(places, align=1), firsts.type), firsts)
                listed = builder.load(count)
                builder.store(places, _vector_at(context, builder, out, given[2], listed, 8), align=1)
                builder.store(builder.add(listed, builder.ctpop(byte)), count)
                firsts = builder.add(firsts, repeated(builder, _LANE(8), 8))
        return builder.load(count)

    return types.int64(at, flags, out), generate
