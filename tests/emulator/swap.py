"""Switches what `import cupy` finds: the machine's own CuPy, if it has one, or the stand-in.

The CUDA back end binds CuPy and caches kernels at import, so each side keeps its own copy of that too.
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType

from tests.emulator import standin

_BACKENDS = "tallyboost.backends"
_CUDA_BACKEND = f"{_BACKENDS}.cuda"
_SWAPPED_PACKAGES = ("cupy", "cupyx", "cupy_backends", _CUDA_BACKEND)
_SWAPPED_PREFIXES = tuple(f"{package}." for package in _SWAPPED_PACKAGES)


class _Sides:
    def __init__(self) -> None:
        self.emulated = False
        self._set_aside: dict[str, ModuleType] = dict(standin.MODULES)

    def choose(self, emulated: bool) -> None:
        if emulated == self.emulated:
            return
        names = [name for name in list(sys.modules) if f"{name}.".startswith(_SWAPPED_PREFIXES)]
        leaving = {name: sys.modules.pop(name) for name in names}
        sys.modules.update(self._set_aside)
        self._set_aside, self.emulated = leaving, emulated
        # `from tallyboost.backends import cuda` looks at the attribute before it looks at sys.modules.
        if parent := sys.modules.get(_BACKENDS):
            vars(parent).pop("cuda", None)
            if backend := sys.modules.get(_CUDA_BACKEND):
                parent.cuda = backend


_sides = _Sides()


@contextmanager
def use_modules(*, emulated: bool) -> Iterator[None]:
    previous = _sides.emulated
    _sides.choose(emulated)
    try:
        yield
    finally:
        _sides.choose(previous)
