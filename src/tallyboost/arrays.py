"""Handling arrays that may live on the host or on a GPU, without importing CuPy."""

import sys
from typing import Any, TypeAlias

import numpy as np

Array: TypeAlias = Any
"""A NumPy array or a CuPy array."""


def on_gpu(array: object) -> bool:
    return isinstance(array, getattr(sys.modules.get("cupy"), "ndarray", ()))


def namespace(array: Array) -> Any:
    """Return the module, NumPy or CuPy, whose functions take `array`."""
    return sys.modules["cupy"] if on_gpu(array) else np


def to_host(array: Array) -> np.ndarray:
    return array.get() if on_gpu(array) else array


def read_only(array: np.ndarray) -> np.ndarray:
    view = array.view()
    view.flags.writeable = False
    return view


def row_ranges(n_rows: int, size: int) -> list[slice]:
    """Cut `n_rows` rows into consecutive ranges of at most `size` rows."""
    size = max(size, 1)
    return [slice(start, min(start + size, n_rows)) for start in range(0, n_rows, size)]
