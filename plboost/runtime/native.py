"""The few machine operations that kernels need and Numba lacks."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

_WORD = ir.IntType(64)
_IN_ORDER = "seq_cst"
#: Words enough for a call: two addresses, then the arguments.
CALL_WORDS = 256
_ENTRY = ir.FunctionType(ir.IntType(1), [_WORD] * 3)


def element(context: Any, builder: Any, kind: Any, array: Any, index: Any) -> Any:
    """A pointer into a flat array."""
    fields = context.make_array(kind)(context, builder, array)
    if context.enable_boundscheck:
        cgutils.do_boundscheck(context, builder, index, fields.nitems)
    return builder.gep(fields.data, [index])


def repeated(builder: Any, value: Any, lanes: int) -> Any:
    """A vector with this value in every lane."""
    first = builder.insert_element(ir.VectorType(value.type, lanes)(ir.Undefined), value, _WORD(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), lanes)(None))


def prefetch(builder: Any, place: Any, *, to_write: bool = False) -> None:
    """Begin to fetch a line into the cache. It is only a hint, so `place` may be past an array's end."""
    options = [ir.IntType(32)(option) for option in (int(to_write), 3, 1)]  # to keep, as data
    kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *(option.type for option in options)])
    function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
    builder.call(function, [builder.bitcast(place, cgutils.voidptr_t), *options])


def _atomic(operation: str) -> Any:
    def typed(_typing: Any, words: Any, index: Any, value: Any) -> Any:
        def generate(context: Any, builder: Any, _signature: Any, given: Any) -> Any:
            return builder.atomic_rmw(
                operation, element(context, builder, words, *given[:2]), given[2], _IN_ORDER
            )

        return types.int64(words, types.int64, types.int64), generate

    return intrinsic(typed)


#: Each changes `words[index]` in one step, and returns what it held before.
fetch_add, exchange = _atomic("add"), _atomic("xchg")


@intrinsic  # type: ignore[untyped-decorator]
def peek(_typing: Any, words: Any, index: Any) -> Any:
    """`words[index]` as it is now. The fence also paces a loop that waits for it."""

    def generate(context: Any, builder: Any, _signature: Any, given: Any) -> Any:
        builder.fence(_IN_ORDER)
        return builder.load_atomic(element(context, builder, words, *given), _IN_ORDER, 8)

    return types.int64(words, types.int64), generate


def _prefetching(*, to_write: bool) -> Any:
    def typed(_typing: Any, array: Any, index: Any) -> Any:
        def generate(context: Any, builder: Any, _signature: Any, given: Any) -> None:
            place = builder.gep(context.make_array(array)(context, builder, given[0]).data, [given[1]])
            prefetch(builder, place, to_write=to_write)

        return types.void(array, types.int64), generate

    return intrinsic(typed)


#: `prefetch`, of `array[index]`.
prepare_to_read, prepare_to_write = _prefetching(to_write=False), _prefetching(to_write=True)

# The interpreter's own locks are the same on every platform, and need no GIL.
new_lock = types.ExternalFunction("PyThread_allocate_lock", types.intp())
acquire = types.ExternalFunction("PyThread_acquire_lock", types.intc(types.intp, types.intc))
release = types.ExternalFunction("PyThread_release_lock", types.void(types.intp))


@intrinsic  # type: ignore[untyped-decorator]
def floats_at(_typing: Any, address: Any, count: Any) -> Any:
    """The array at an address, so that one kernel can take any number of columns, in Polars' own chunks."""
    kind = types.float64[::1]

    def generate(context: Any, builder: Any, _signature: Any, given: Any) -> Any:
        array, size = context.make_array(kind)(context, builder), _WORD(np.float64().itemsize)
        data = builder.inttoptr(given[0], array.data.type)
        context.populate_array(
            array, data=data, shape=[given[1]], strides=[size], itemsize=size, meminfo=None
        )
        return array._getvalue()

    return kind(types.int64, types.int64), generate


@intrinsic  # type: ignore[untyped-decorator]
def record_call(_typing: Any, call: Any, arguments: Any) -> Any:
    """Write into `call` all that `invoke` needs, except the kernel's address, which belongs in `call[1]`."""
    kinds = (types.int64, types.int64, *arguments)

    def generate(context: Any, builder: Any, _signature: Any, given: Any) -> None:
        kernel = context.call_conv.get_function_type(types.none, kinds)
        layout = ir.LiteralStructType([_ENTRY.as_pointer(), kernel.as_pointer(), given[1].type])
        assert context.get_abi_sizeof(layout) <= 8 * CALL_WORDS

        def field(builder: Any, address: Any, number: int) -> Any:
            return cgutils.gep_inbounds(builder, builder.inttoptr(address, layout.as_pointer()), 0, number)

        entry = ir.Function(builder.module, _ENTRY, builder.module.get_unique_name("entry"))
        entry.linkage = "internal"
        inside, (address, task, member) = ir.IRBuilder(entry.append_basic_block()), entry.args
        values = cgutils.unpack_tuple(inside, inside.load(field(inside, address, 2)), len(arguments))
        status, _ = context.call_conv.call_function(
            inside, inside.load(field(inside, address, 1)), types.none, kinds, [task, member, *values]
        )
        inside.ret(status.is_error)

        address = builder.ptrtoint(element(context, builder, call, given[0], _WORD(0)), _WORD)
        builder.store(entry, field(builder, address, 0))
        builder.store(given[1], field(builder, address, 2))

    return types.void(call, arguments), generate


@intrinsic  # type: ignore[untyped-decorator]
def invoke(_typing: Any, address: Any, task: Any, member: Any) -> Any:
    """Run one task of the call recorded at this address. Returns whether it failed."""

    def generate(_context: Any, builder: Any, _signature: Any, given: Any) -> Any:
        return builder.call(builder.load(builder.inttoptr(given[0], _ENTRY.as_pointer().as_pointer())), given)

    return types.boolean(types.int64, types.int64, types.int64), generate
