"""Two loops that no compiler vectorises by itself, as plain LLVM vector operations for any processor."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from plboost.runtime.native import element

BINS_TOGETHER, ROWS_TOGETHER = 8, 32
_MOST_WORDS = 3
_BYTE, _LANE, _WORD = ir.IntType(8), ir.IntType(32), ir.IntType(64)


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


def _repeated(builder: Any, value: Any) -> Any:
    return _pick(
        builder,
        builder.insert_element(ir.VectorType(value.type, 1)(None), value, _LANE(0)),
        [0] * ROWS_TOGETHER,
    )


def _look_up(builder: Any, table: Any, places: Any) -> Any:
    """LLVM makes one byte shuffle of this, where the processor has one."""
    found = table.type(None)
    for lane in map(_LANE, range(ROWS_TOGETHER)):
        place = builder.zext(builder.extract_element(places, lane), _LANE)
        found = builder.insert_element(found, builder.extract_element(table, place), lane)
    return found


@intrinsic  # type: ignore[untyped-decorator]
def descend_by_set(_typing: Any, column: Any, goes_right: Any, parent: Any, left: Any, at: Any) -> Any:
    """Move the rows `at` the parent to `left + goes_right[bin]`. They come in multiples of ROWS_TOGETHER."""

    def generate(context: Any, builder: Any, _signature: Any, given: Any) -> None:
        def vector_at(kind: Any, array: Any, first: Any) -> Any:
            return _vector_at(context, builder, kind, array, first, ROWS_TOGETHER)

        def each(number: int) -> Any:
            return _repeated(builder, _BYTE(number))

        members = each(0)  # bin b is bit b // 32 of byte b % 32
        for bit in range(8):
            flags = builder.load(vector_at(goes_right, given[1], _WORD(ROWS_TOGETHER * bit)), align=1)
            members = builder.or_(members, builder.shl(flags, each(bit)))
        parents, lefts = (_repeated(builder, node) for node in given[2:4])
        rows = context.make_array(at)(context, builder, given[4]).nitems
        with cgutils.for_range_slice(builder, _WORD(0), rows, _WORD(ROWS_TOGETHER)) as (i, _):
            bins = builder.load(vector_at(column, given[0], i), align=1)
            here = builder.load(place := vector_at(at, given[4], i), align=1)
            byte = _look_up(builder, members, builder.and_(bins, each(ROWS_TOGETHER - 1)))
            bit = builder.shl(each(1), builder.lshr(bins, each(5)))
            step = builder.zext(builder.icmp_unsigned("!=", builder.and_(byte, bit), each(0)), here.type)
            is_here = builder.icmp_unsigned("==", here, parents)
            builder.store(builder.select(is_here, builder.add(lefts, step), here), place, align=1)

    return types.void(column, goes_right, at.dtype, at.dtype, at), generate
