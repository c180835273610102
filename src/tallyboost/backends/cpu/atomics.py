"""Atomic operations on an item of a flat int64 array. They are sequentially consistent."""

from typing import Any

from numba import types
from numba.core import cgutils

from tallyboost.backends.cpu.jit import intrinsic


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
