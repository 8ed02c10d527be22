"""Cumulative histograms, eight bins at a time. No compiler vectorises a running sum by itself."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from plboost.runtime.native import element

LANES = 8
_MOST_WORDS = 3
_WORD = ir.IntType(64)
_VECTOR = ir.VectorType(_WORD, LANES)


def _pick(builder: Any, vector: Any, lanes: list[int]) -> Any:
    """A lane past the vector's end is 0."""
    return builder.shuffle_vector(vector, vector.type(None), ir.VectorType(ir.IntType(32), LANES)(lanes))


def _running(builder: Any, values: Any, carried: Any) -> Any:
    for step in (1, 2, 4):
        earlier = [lane - step if lane >= step else LANES for lane in range(LANES)]
        values = builder.add(values, _pick(builder, values, earlier))
    before = builder.load(carried)
    builder.store(builder.add(before, _pick(builder, values, [LANES - 1] * LANES)), carried)
    return builder.add(values, before)


@intrinsic  # type: ignore[untyped-decorator]
def accumulate(_typing: Any, cells: Any, n_bins: Any, out: Any) -> Any:
    """`out[word, i]` = the sum of that word of cells 0 to i. `cells` is flat, and `n_bins` a multiple of LANES."""

    def generate(context: Any, builder: Any, _signature: Any, given: Any) -> None:
        n_words, stride = cgutils.unpack_tuple(builder, context.make_array(out)(context, builder, given[2]).shape)

        def vector_at(kind: Any, array: Any, first: Any, lanes: int) -> Any:
            element(context, builder, kind, array, builder.add(first, _WORD(lanes - 1)))  # for a bounds check
            pointer = element(context, builder, kind, array, first)
            return builder.bitcast(pointer, ir.VectorType(_WORD, lanes).as_pointer())

        for words in range(1, _MOST_WORDS + 1):
            with builder.if_then(builder.icmp_signed("==", n_words, _WORD(words))):
                carried = [cgutils.alloca_once_value(builder, _VECTOR(None)) for _ in range(words)]
                with cgutils.for_range_slice(builder, _WORD(0), given[1], _WORD(LANES)) as (i, _):
                    read = vector_at(cells, given[0], builder.mul(i, _WORD(words)), LANES * words)
                    eight = builder.load(read, align=8)
                    for word in range(words):
                        values = _pick(builder, eight, list(range(word, LANES * words, words)))
                        written = vector_at(out, given[2], builder.add(i, builder.mul(stride, _WORD(word))), LANES)
                        builder.store(_running(builder, values, carried[word]), written, align=8)

    return types.void(cells, types.int64, out), generate
