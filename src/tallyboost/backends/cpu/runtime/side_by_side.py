"""Compiling kernels in several processes, as Numba compiles only one at a time in each.

The helpers are new interpreters that run this file. So nothing is forked and the user's script is not
imported again, which makes them safe in notebooks and in daemonic workers. They only fill the disk cache:
whatever one fails to do, the fit compiles when it needs it.

As this file also runs before the package is set up, it imports the package only inside functions.
"""

import gc
import os
import pkgutil
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from types import ModuleType
from typing import Any, TypeAlias

Kernels: TypeAlias = Callable[[], Sequence[tuple[Any, tuple[Any, ...]]]]
"""A module's function that lists kernels, each with examples of its arguments."""

_MAX_PROCESSES = 5  # with more, all would wait for the largest kernel
_MIN_KERNELS = 3  # for each process, to pay for its start
_HELPER_BYTES = 500 << 20
_TIMEOUT = 120


@contextmanager
def compiling(kernels: Kernels, n_processes: int, n_bytes: int) -> Iterator[None]:
    """Have helpers compile what the cache lacks, and join in after the block. An error in it ends them.

    `n_bytes` of the free memory are left to the caller.
    """
    from tallyboost.backends.cpu.runtime import kernel_cache
    from tallyboost.utils import atomic_files, phases

    with ExitStack() as stack:
        helpers = []
        with suppress(OSError):  # there is no room for another folder or process
            if (cache := kernel_cache.writable_folder()) and (
                count := _n_helpers(kernels, n_processes, n_bytes)
            ):
                claims = stack.enter_context(atomic_files.scratch_folder(cache))
                # The workers of a cluster start together, and have memory for only one set of helpers.
                for _ in range(count * (list(cache.glob(f"*{claims.suffix}")) == [claims])):
                    helpers.append(stack.enter_context(_start(kernels, str(claims))))
                    stack.callback(helpers[-1].kill)
        yield
        if helpers:
            with suppress(OSError, subprocess.TimeoutExpired), phases.compiling():
                _compile_unclaimed(kernels, str(claims))
                for helper in helpers:
                    helper.wait(_TIMEOUT)


def _n_helpers(kernels: Kernels, n_processes: int, n_bytes: int) -> int:
    from tallyboost.utils import host_memory

    if not Path(sys.executable or "").name.lower().startswith("python"):  # Python is frozen or embedded
        return 0
    n_missing = sum(not kernel.is_ready(*arguments) for kernel, arguments in kernels())
    n_fitting = (host_memory.free_bytes() - n_bytes) // _HELPER_BYTES
    return max(min(n_processes, n_missing // _MIN_KERNELS, n_fitting, _MAX_PROCESSES) - 1, 0)


def _start(kernels: Kernels, claims: str) -> subprocess.Popen[bytes]:
    from tallyboost.backends.cpu.runtime.kernel_cache import named_folder

    command = [sys.executable, "-P", __file__, f"{kernels.__module__}:{kernels.__name__}", claims]
    inherited = {"PYTHONPATH": os.pathsep.join(map(str, sys.path)), "NUMBA_CACHE_DIR": named_folder()}
    nothing = subprocess.DEVNULL
    return subprocess.Popen(
        command, env=os.environ | inherited, stdin=nothing, stdout=nothing, stderr=nothing
    )


def _compile_unclaimed(kernels: Kernels, claims: str) -> None:
    for number, (kernel, arguments) in enumerate(kernels()):
        with suppress(FileExistsError):
            Path(claims, str(number)).mkdir()
            kernel.compile(*arguments)


if __name__ == "__main__":
    gc.disable()  # which saves a tenth
    # The package's own `__init__` would import scikit-learn, for a second and more.
    package = sys.modules["tallyboost"] = ModuleType("tallyboost")
    package.__path__ = [str(Path(__file__).parents[3])]
    _compile_unclaimed(pkgutil.resolve_name(sys.argv[1]), sys.argv[2])
    os._exit(0)  # without freeing all that
