"""Loading cached kernels without starting Numba's compiler."""

from typing import Any

from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys


class KernelCache(FunctionCache):
    """Numba's own first registers all that it can compile, in 0.1 s. Machine code needs only its runtime."""

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        try:
            guard, load = self._guard_against_spurious_io_errors, self._load_overload
        except AttributeError:  # a later Numba may rename them
            return super().load_overload(sig, target_context)
        rtsys.initialize(target_context)
        with guard():
            return load(sig, target_context)
