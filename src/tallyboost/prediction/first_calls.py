"""Answering small batches at once in a process whose kernels are not compiled.

A script that predicts a few times never compiles. A server does so on a thread, and answers meanwhile.
"""

import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

from tallyboost.backends.protocol import MAY_COMPILE, NotCompiledError
from tallyboost.utils.threads import try_to_start

_PATIENCE = 0.25
"""The seconds spent without kernels before compiling them, which takes several."""


class Compilation:
    def __init__(self) -> None:
        self.is_awaited = False
        """True to compile at once."""
        self.reset()

    def reset(self) -> None:
        self._spent = 0.0
        self._thread: threading.Thread | None = None

    def run(
        self, kernels: Callable[..., np.ndarray], plain: Callable[..., np.ndarray], *given: Any
    ) -> np.ndarray:
        """Call `kernels` if that needs no compiling, and else `plain`, which gives the same."""
        if self._thread is None:  # else even loading a kernel would wait for Numba's lock
            token = MAY_COMPILE.set(self.is_awaited)
            try:
                return kernels(*given)
            except NotCompiledError:
                pass
            finally:
                MAY_COMPILE.reset(token)
        start = time.perf_counter()
        result = plain(*given)
        self._spent += time.perf_counter() - start
        if self._spent > _PATIENCE and self._thread is None:
            self._thread = threading.Thread(None, self._compile, "tallyboost", (kernels, given))
            if not try_to_start(self._thread):
                self._compile(kernels, given)
        return result

    def _compile(self, kernels: Callable[..., np.ndarray], given: tuple[Any, ...]) -> None:
        with suppress(Exception):  # `plain` goes on serving
            kernels(*given)
        self.reset()


COMPILATION = Compilation()

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=COMPILATION.reset)  # the child has no such thread
