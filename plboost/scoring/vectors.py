"""The block scorer's operations on whole vectors, which Numba does not find for itself in loops so short.

They are plain LLVM vector operations, compiled for whatever processor runs them. None checks bounds.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from plboost.runtime.native import prefetch, repeated
from plboost.scoring.program import OUTPUTS_ADDED_TOGETHER

BLOCK_ROWS = 1024
MASK_WORDS = BLOCK_ROWS // 64

_WORD = ir.IntType(64)
_MASK, _FLAGS = ir.VectorType(_WORD, MASK_WORDS), ir.VectorType(ir.IntType(1), 64)


def _operation(write: Callable[..., None]) -> Any:
    """A function for kernels, from one that writes its code given a builder and each array's address or number."""

    def typed(_: Any, arguments: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, given: Any) -> None:
            values = (
                context.make_array(kind)(context, builder, value).data
                if isinstance(kind, types.Array)
                else value
                for kind, value in zip(arguments, cgutils.unpack_tuple(builder, given[0]), strict=True)
            )
            write(builder, *values)

        return types.void(arguments), generate

    operation = intrinsic(typed)
    operation.py_func = write  # so that the kernel cache watches this file
    return operation


def _at(builder: Any, address: Any, kind: Any, index: Any = 0) -> Any:
    offset = _WORD(index) if isinstance(index, int) else index
    return builder.gep(builder.bitcast(address, kind.as_pointer()), [offset])


def _load(builder: Any, address: Any, kind: Any, index: Any = 0) -> Any:
    return builder.load(_at(builder, address, kind, index), align=1)


def _store(builder: Any, value: Any, address: Any, index: Any = 0) -> None:
    builder.store(value, _at(builder, address, value.type, index), align=1)


@_operation
def prefetch_block(builder: Any, lane: Any) -> None:
    """Start to fetch a block's bytes. Past the end of the array this does no harm."""
    for line in range(MASK_WORDS):
        prefetch(builder, builder.gep(lane, [_WORD(64 * line)]))


@_operation
def mask_above(builder: Any, view: Any, bits: Any, cut: Any, mask: Any) -> None:
    """Bit i of `mask` = view[i] & bits > cut."""
    bits, cut = repeated(builder, bits, 64), repeated(builder, cut, 64)
    for word in range(MASK_WORDS):
        above = builder.icmp_unsigned(">", builder.and_(_load(builder, view, cut.type, word), bits), cut)
        _store(builder, builder.bitcast(above, _WORD), mask, word)


@_operation
def pass_split(builder: Any, tests: Any, test: Any, masks: Any, low: Any, high: Any, own: Any) -> None:
    """masks[own] = masks[high] | (masks[low] & tests[test])"""
    going_right = builder.and_(_load(builder, masks, _MASK, low), _load(builder, tests, _MASK, test))
    _store(builder, builder.or_(_load(builder, masks, _MASK, high), going_right), masks, own)


@_operation
def exclusive_or(builder: Any, masks: Any, first: Any, end: Any, step: Any, out: Any) -> None:
    """Of masks[first:end:step]."""
    total = cgutils.alloca_once_value(builder, _MASK(None))
    with cgutils.for_range_slice(builder, first, end, step) as (index, _):
        builder.store(builder.xor(builder.load(total), _load(builder, masks, _MASK, index)), total)
    _store(builder, builder.load(total), out)


@_operation
def take_numbers(builder: Any, masks: Any, count: Any, numbers: Any) -> None:
    """Bit b of numbers[i] = bit i of masks[b], for `count` masks."""
    short, together = ir.VectorType(ir.IntType(16), 64), 4
    sums = [cgutils.alloca_once(builder, short) for _ in range(together)]
    with cgutils.for_range(builder, _WORD(MASK_WORDS // together)) as part:
        words = [
            builder.add(builder.mul(part.index, _WORD(together)), _WORD(word)) for word in range(together)
        ]
        for total in sums:
            builder.store(short(None), total)
        with cgutils.for_range(builder, count) as bit:
            mask = _at(builder, masks, _MASK, bit.index)
            value = repeated(builder, builder.trunc(builder.shl(_WORD(1), bit.index), short.element), 64)
            for word, total in zip(words, sums, strict=True):
                flags, before = (
                    builder.bitcast(_load(builder, mask, _WORD, word), _FLAGS),
                    builder.load(total),
                )
                builder.store(builder.select(flags, builder.add(before, value), before), total)
        for word, total in zip(words, sums, strict=True):
            _store(
                builder, builder.zext(builder.load(total), ir.VectorType(ir.IntType(32), 64)), numbers, word
            )


@_operation
def add_outputs(builder: Any, sums: Any, at: Any, *leaves: Any) -> None:
    """Add to vector `at` of `sums` one vector of each array in turn. Each array is followed by an index."""
    kind = ir.VectorType(ir.DoubleType(), OUTPUTS_ADDED_TOGETHER)
    total = _load(builder, sums, kind, at)
    for values, index in zip(leaves[::2], leaves[1::2], strict=True):
        total = builder.fadd(total, _load(builder, values, kind, index))
    _store(builder, total, sums, at)
