"""The machine operations that Numba lacks: prefetches, vector adds, bit casts and atomics."""

from typing import Any

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils

from tallyboost.backends.cpu.runtime.jit import inline, intrinsic


def address(context: Any, builder: Any, array_type: Any, array: Any, offset: Any) -> Any:
    data = context.make_array(array_type)(context, builder, array).data
    return builder.gep(builder.bitcast(data, cgutils.voidptr_t), [offset])


def _prefetcher(locality: int) -> Any:
    def typed(typing_context: Any, array: Any, byte_offset: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
            line = address(context, builder, array, *arguments)
            int32 = cgutils.int32_t
            declaration = ir.FunctionType(ir.VoidType(), [line.type, int32, int32, int32])
            function = cgutils.get_or_insert_function(builder.module, declaration, "llvm.prefetch.p0")
            builder.call(function, [line, int32(0), int32(locality), int32(1)])  # for reading data

        return types.void(array, types.uint64), generate

    return intrinsic(typed)


# Each starts loading the cache line at a byte offset in an array. The address need not be valid.
prefetch, prefetch_to_l2 = _prefetcher(3), _prefetcher(2)


@inline
def prefetch_all(array: Any, count: int) -> None:
    """Start loading the first `count` items. Hardware is slow to notice a stream of only a few kilobytes."""
    for offset in range(0, count * array.itemsize, 64):
        prefetch(array, numba.uint64(offset))


@intrinsic
def load_word(typing_context: Any, array: Any, byte_offset: Any) -> Any:
    """Read four bytes at any alignment, as a little-endian uint64."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        word = builder.bitcast(address(context, builder, array, *arguments), cgutils.int32_t.as_pointer())
        return builder.zext(builder.load(word, align=1), ir.IntType(64))

    return types.uint64(array, types.uint64), generate


@intrinsic
def nonzero_bytes(typing_context: Any, array: Any, byte_offset: Any) -> Any:
    """Return a bit for each of 64 bytes, which is set unless the byte is 0."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = ir.VectorType(ir.IntType(8), 64)
        start = builder.bitcast(address(context, builder, array, *arguments), vector.as_pointer())
        return builder.bitcast(
            builder.icmp_unsigned("!=", builder.load(start, align=1), vector(None)), ir.IntType(64)
        )

    return types.int64(array, types.int64), generate


@intrinsic
def trailing_zeros(typing_context: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], cgutils.false_bit)

    return types.int64(types.int64), generate


@intrinsic
def add_four(typing_context: Any, totals: Any, total: Any, terms: Any, term: Any) -> Any:
    """Add group number `term` of four int64 to group number `total`, as one vector."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        def group(array_type: Any, array: Any, index: Any) -> Any:
            byte = address(context, builder, array_type, array, builder.mul(index, index.type(32)))
            return builder.bitcast(byte, ir.VectorType(ir.IntType(64), 4).as_pointer())

        out, added = group(totals, *arguments[:2]), group(terms, *arguments[2:])
        builder.store(builder.add(builder.load(out, align=8), builder.load(added, align=8)), out, align=8)

    return types.void(totals, types.uint64, terms, types.uint64), generate


@intrinsic
def flattened(typing_context: Any, array: Any) -> Any:
    """Return a flat view of a C-ordered array, even in a helper. The view does not keep the array alive."""
    assert array.layout == "C"
    flat_type = array.copy(ndim=1)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        source = context.make_array(array)(context, builder, arguments[0])
        flat = context.make_array(flat_type)(context, builder)
        size = source.itemsize
        context.populate_array(
            flat, data=source.data, shape=[source.nitems], strides=[size], itemsize=size, meminfo=None
        )
        return flat._getvalue()

    return flat_type(array), generate


def _bit_cast(source: Any, target: Any) -> Any:
    def typed(typing_context: Any, value: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return builder.bitcast(arguments[0], context.get_value_type(target))

        return target(source), generate

    return intrinsic(typed)


float32_bits = _bit_cast(types.float32, types.int32)
float32_from_bits = _bit_cast(types.int32, types.float32)
float64_bits = _bit_cast(types.float64, types.int64)
float64_from_bits = _bit_cast(types.int64, types.float64)


# The atomics act on an item of a flat int64 array, and are sequentially consistent.
def _item(context: Any, builder: Any, array_type: Any, array: Any, index: Any) -> Any:
    assert (array_type.dtype, array_type.ndim) == (types.int64, 1)
    words = context.make_array(array_type)(context, builder, array)
    return cgutils.get_item_pointer(context, builder, array_type, words, [index])


@intrinsic
def atomic_load(typing_context: Any, array: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load_atomic(_item(context, builder, array, *arguments), "seq_cst", 8)

    return types.int64(array, types.int64), generate


def _update(operation: str) -> Any:
    def typed(typing_context: Any, array: Any, index: Any, value: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            item = _item(context, builder, array, *arguments[:2])
            return builder.atomic_rmw(operation, item, arguments[2], "seq_cst")

        return types.int64(array, types.int64, types.int64), generate

    return intrinsic(typed)


# Each takes the array, the index and a value, and returns what the item was.
atomic_add, atomic_max, atomic_swap = map(_update, ("add", "max", "xchg"))
