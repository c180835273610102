"""The machine's own CuPy and NVRTC, whichever side is swapped in. Neither needs a GPU to import."""

import importlib
from functools import cache
from types import ModuleType

import pytest

from tests.emulator.swap import use_modules


def real_cupy() -> ModuleType:
    """Skips the calling test if CuPy is not installed."""
    with use_modules(emulated=False):
        return pytest.importorskip("cupy")


def real_nvrtc() -> ModuleType:
    """Skips the calling test if CuPy is not installed."""
    with use_modules(emulated=False):
        nvrtc = real_cupy().cuda.nvrtc
        nvrtc.getVersion()  # the first call loads the library, and may import more of CuPy
        return nvrtc


@cache
def has_gpu() -> bool:
    with use_modules(emulated=False):
        try:
            runtime = importlib.import_module("cupy").cuda.runtime
        except ImportError:
            return False
        try:
            return runtime.getDeviceCount() > 0
        except runtime.CUDARuntimeError:
            return False
