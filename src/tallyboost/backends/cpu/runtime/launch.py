"""Parallel loops: kernels that a pool's threads call without the GIL, as a GPU's blocks are launched.

A launch is a block of memory: the addresses of two functions, then the arguments in their native form. One
function is the kernel. The other, a trampoline generated for its signature, reads the arguments and calls it.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, cast

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from tallyboost.backends.cpu.runtime.jit import address_of, cached, intrinsic, is_ready, kernel

_TRAMPOLINE, _KERNEL, _ARGUMENTS = range(3)
_BLOCK_WORDS = 192
_WORD = ir.IntType(64)
_TRAMPOLINE_TYPE = ir.FunctionType(cgutils.bool_t, [_WORD.as_pointer(), _WORD, _WORD, _WORD])

_ALL_ONES = np.empty(0, np.float32)


class Task(NamedTuple):
    """The units from `start` to `stop`, for the thread of that number."""

    start: int
    stop: int
    thread: int


class Launch(NamedTuple):
    """A kernel that is bound to its arguments."""

    address: int
    block: np.ndarray
    arguments: tuple[Any, ...]
    """The arguments as Python objects, which keep the arrays alive."""


class Parallel:
    """A kernel that does the `Task` in its first argument. Called with the others, it gives a `Launch`."""

    def __init__(self, function: Callable[..., None]) -> None:
        self._fill = kernel(_fill)
        self.__wrapped__ = cached(function, no_cpython_wrapper=True)
        self._kernels: dict[int, int] = {}  # by their trampolines, which stand for the signatures

    def __call__(self, *arguments: Any) -> Launch:
        block = np.empty(_BLOCK_WORDS, np.int64)
        address, trampoline = self._fill(block, arguments)
        if trampoline not in self._kernels:
            self._kernels[trampoline] = address_of(self.__wrapped__, Task(0, 0, 0), *arguments)
        block[_KERNEL] = self._kernels[trampoline]
        return Launch(address, block, arguments)

    compile = __call__

    def is_ready(self, *arguments: Any) -> bool:
        return is_ready(self.__wrapped__, Task(0, 0, 0), *arguments)


def _fill(block: np.ndarray, arguments: tuple[Any, ...]) -> tuple[int, int]:
    return _store(block, arguments), block[_TRAMPOLINE]


@intrinsic
def _store(typing_context: Any, block: Any, arguments: Any) -> Any:
    """Write the trampoline's address and the arguments, and return the block's own address."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        assert context.get_abi_sizeof(context.get_data_type(arguments)) <= 8 * (_BLOCK_WORDS - _ARGUMENTS)
        words = context.make_array(block)(context, builder, values[0]).data
        trampoline = _define_trampoline(context, builder.module, arguments)
        builder.store(builder.ptrtoint(trampoline, _WORD), builder.gep(words, [_WORD(_TRAMPOLINE)]))
        borrowed = _borrowed(context, builder, arguments, values[1])
        context.pack_value(builder, arguments, borrowed, _arguments_in(context, builder, words, arguments))
        return builder.ptrtoint(words, _WORD)

    return types.int64(block, arguments), generate


def _arguments_in(context: Any, builder: Any, words: Any, arguments: Any) -> Any:
    start = builder.gep(words, [_WORD(_ARGUMENTS)])
    return builder.bitcast(start, context.get_data_type(arguments).as_pointer())


def _borrowed(context: Any, builder: Any, kind: Any, value: Any) -> Any:
    """Drop the arrays' reference counts, which end with this call, and which threads would fight over."""
    if isinstance(kind, types.BaseTuple):
        items = zip(cast(Any, kind), cgutils.unpack_tuple(builder, value), strict=True)
        return context.make_tuple(builder, kind, [_borrowed(context, builder, *item) for item in items])
    if isinstance(kind, types.Array):
        array = context.make_array(kind)(context, builder, value)
        array.meminfo = array.meminfo.type(None)
        return array._getvalue()
    return value


def _define_trampoline(context: Any, module: Any, arguments: Any) -> Any:
    trampoline = ir.Function(module, _TRAMPOLINE_TYPE, module.get_unique_name("call_kernel"))
    trampoline.linkage = "internal"
    builder, (words, *task) = ir.IRBuilder(trampoline.append_basic_block()), trampoline.args
    kinds = (numba.typeof(Task(0, 0, 0)), *arguments)
    stored = context.unpack_value(builder, arguments, _arguments_in(context, builder, words, arguments))
    values = [context.make_tuple(builder, kinds[0], task), *cgutils.unpack_tuple(builder, stored)]
    declared = context.call_conv.get_function_type(types.none, kinds)
    function = builder.inttoptr(builder.load(builder.gep(words, [_WORD(_KERNEL)])), declared.as_pointer())
    status, _ = context.call_conv.call_function(builder, function, types.none, kinds, values)
    builder.ret(status.is_ok)
    return trampoline


@intrinsic
def run_task(typing_context: Any, address: Any, start: Any, stop: Any, thread: Any) -> Any:
    """Do one task of the launch at `address`. Return False if the kernel raised."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        words = builder.inttoptr(values[0], _WORD.as_pointer())
        trampoline = builder.load(builder.gep(words, [_WORD(_TRAMPOLINE)]))
        return builder.call(builder.inttoptr(trampoline, _TRAMPOLINE_TYPE.as_pointer()), [words, *values[1:]])

    return types.boolean(*[types.int64] * 4), generate


def kernel_weights(weights: np.ndarray | None) -> np.ndarray:
    """Return weights as kernels take them: an empty array if all are 1."""
    return _ALL_ONES if weights is None else weights
