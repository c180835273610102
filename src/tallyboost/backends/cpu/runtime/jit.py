"""The decorators that compile kernels and their helpers with Numba.

LLVM takes 40% of a first fit, but optimising at level 1 would save only a ninth.
"""

import functools
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

import numba
from llvmlite.binding import ffi
from numba.core import event
from numba.core.compiler_lock import global_compiler_lock
from numba.extending import intrinsic as _intrinsic

from tallyboost.backends.cpu.runtime.helper_compiler import HelperCompiler
from tallyboost.backends.cpu.runtime.kernel_cache import KernelCache
from tallyboost.backends.protocol import MAY_COMPILE, NotCompiledError
from tallyboost.utils import phases
from tallyboost.utils.forking import held_during_fork
from tallyboost.utils.threads import try_to_start

intrinsic: Any = _intrinsic  # Numba's annotations keep the typing context, which callers do not pass

_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
_ALLOCATOR_OPTIONS = {**_OPTIONS, "no_cpython_wrapper": True}
_HELPER_OPTIONS = {**_ALLOCATOR_OPTIONS, "_nrt": False, "pipeline_class": HelperCompiler}

held_during_fork(global_compiler_lock._lock)
held_during_fork(ffi.lib._lock._lock)  # LLVM is also called outside the compiler, as for a kernel's address


def cached(function: Callable[..., Any], **options: Any) -> Any:
    compiled = numba.njit(**_OPTIONS, **options)(function)
    compiled._cache = KernelCache(function)
    return compiled


def is_ready(compiled: Any, *arguments: Any) -> bool:
    """Say whether the code for the types of `arguments` is at hand or in the cache."""
    signature = tuple(map(numba.typeof, arguments))
    return signature in compiled.overloads or compiled._cache.read(signature) is not None


def compile_for(compiled: Any, *arguments: Any) -> Any:
    """Return Numba's result for the types of `arguments`: at hand, from the cache or newly compiled."""
    signature = tuple(map(numba.typeof, arguments))
    if signature not in compiled.overloads:
        if not MAY_COMPILE.get() and not is_ready(compiled, *arguments):
            raise NotCompiledError
        done: Future[None] = Future()
        # On a thread of its own, because LLVM's callbacks swallow a KeyboardInterrupt. An executor would
        # refuse work once the main thread has ended. It is no daemon, so that Python does not exit under it.
        compiler = threading.Thread(None, _compile, "tallyboost", (compiled, signature, done), daemon=False)
        with phases.compiling():
            if not try_to_start(compiler):
                compiler.run()
            done.result()
    return compiled.overloads[signature]


def address_of(compiled: Any, *arguments: Any) -> int:
    """Return the address of a function's machine code for the types of `arguments`."""
    result = compile_for(compiled, *arguments)
    return int(result.library.get_pointer_to_function(result.fndesc.llvm_func_name))


def _compile(compiled: Any, signature: tuple[Any, ...], done: Future[None]) -> None:
    try:
        compiled.compile(signature)
    except BaseException as error:
        done.set_exception(error)
    else:
        done.set_result(None)


def kernel(function: Callable[..., Any]) -> Any:
    """Compile a function that Python calls, on first use and for one signature, and cache it on disk."""
    compiled = cached(function)

    @functools.wraps(compiled, updated=())
    def call(*arguments: Any) -> Any:
        if not compiled.overloads:
            compile_for(compiled, *arguments)
        return compiled(*arguments)

    vars(call).update(
        compile=functools.partial(compile_for, compiled), is_ready=functools.partial(is_ready, compiled)
    )
    return call


def bound(function: Any, *arguments: Any) -> Callable[..., Any]:
    """Fix a kernel's first arguments. Checking their types takes longer than a small kernel runs."""
    return functools.partial(compile_for(function.__wrapped__, *arguments).entry_point, *arguments)


def kernel_for_any_layout(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a `kernel` for each type and layout that its first argument comes in."""

    @functools.cache
    def variant(dtype: Any, layout: str) -> Any:
        return kernel(function)

    def dispatch(array: Any, *rest: Any) -> Any:
        flags = array.flags  # as `numba.typeof` has it, which takes longer than predicting a row
        return variant(array.dtype, "C" if flags.c_contiguous else "F" if flags.f_contiguous else "A")(
            array, *rest
        )

    return dispatch


def helper(function: Callable[..., Any]) -> Any:
    """Compile a function that only kernels call. It cannot allocate, so it counts no references."""
    return numba.njit(**_HELPER_OPTIONS)(function)


def allocator(function: Callable[..., Any]) -> Any:
    """Compile a function that makes a kernel's scratch arrays."""
    return numba.njit(**_ALLOCATOR_OPTIONS)(function)


def inline(function: Callable[..., Any]) -> Any:
    """Compile a helper into each of its callers, where its loops can be unrolled or vectorised."""
    return numba.njit(forceinline=True, **_HELPER_OPTIONS)(function)


class _CompileNotice(event.Listener):
    def on_start(self, started: event.Event) -> None:
        if started.data["dispatcher"].py_func.__module__.startswith("tallyboost."):
            phases.print_compile_notice()

    def on_end(self, ended: event.Event) -> None:
        pass


event.register("numba:compile", _CompileNotice())
