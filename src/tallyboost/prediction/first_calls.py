"""Answering small batches at once in a process whose kernels are not compiled.

A script that predicts a few times never compiles. A server does so on a thread, and answers meanwhile. A loop
that does little else waits for the compiler, as the two would only slow each other.
"""

import os
import threading
import time
from collections import deque
from collections.abc import Callable
from typing import Any

import numpy as np

from tallyboost.backends.protocol import MAY_COMPILE, NotCompiledError
from tallyboost.utils.threads import try_to_start

_FEW_CALLS = 32


class Compilation:
    def __init__(self) -> None:
        self.is_awaited = False
        """True to compile at once."""
        self.reset()

    def reset(self) -> None:
        self._calls: deque[tuple[float, float]] = deque(maxlen=_FEW_CALLS)  # their starts and seconds
        self.under_way = threading.Lock()

    def run(
        self, kernels: Callable[..., np.ndarray], plain: Callable[..., np.ndarray], *given: Any
    ) -> np.ndarray:
        """Call `kernels` if that needs no compiling, and else `plain`, which gives the same."""
        if not self.under_way.locked():  # else even loading a kernel would wait for Numba's lock
            token = MAY_COMPILE.set(self.is_awaited)
            try:
                return kernels(*given)
            except NotCompiledError:
                pass
            finally:
                MAY_COMPILE.reset(token)
        start = time.perf_counter()
        result = plain(*given)
        self._calls.append((start, time.perf_counter() - start))
        if len(calls := list(self._calls)) == _FEW_CALLS and self.under_way.acquire(blocking=False):
            is_loop = 2 * sum(seconds for _, seconds in calls) > time.perf_counter() - calls[0][0]
            compiler = threading.Thread(None, self._compile, "tallyboost", (kernels, given), daemon=False)
            if is_loop or not try_to_start(compiler):
                compiler.run()
        return result

    def _compile(self, kernels: Callable[..., np.ndarray], given: tuple[Any, ...]) -> None:
        """If this fails, the lock stays taken, and `plain` serves for good."""
        kernels(*given)
        self.reset()


COMPILATION = Compilation()

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=COMPILATION.reset)  # the child has no such thread
