"""The little that the harness itself asks of a GPU."""

from typing import Any

import numpy as np

from benchmarks.speed.data import Rows


def name() -> str:
    """Raises if CuPy or a usable GPU is missing."""
    import cupy

    return cupy.cuda.runtime.getDeviceProperties(cupy.cuda.Device().id)["name"].decode()


def upload(rows: Rows) -> Rows:
    return Rows(*map(upload_array, rows))


def upload_array(array: Any) -> Any:
    """Not by `cupy.asarray`, which would first pin as much host memory, in XGBoost's time."""
    import cupy

    if isinstance(array, cupy.ndarray):
        return array
    copy = cupy.empty(array.shape, array.dtype)
    copy.set(array)
    return copy


def download(array: Any) -> np.ndarray:
    return array if isinstance(array, np.ndarray) else array.get()


def synchronize() -> None:
    import cupy

    cupy.cuda.runtime.deviceSynchronize()


def release_memory() -> None:
    """Empty CuPy's pool, so that its users pay for their allocations as XGBoost does."""
    import cupy

    cupy.get_default_memory_pool().free_all_blocks()


def used_bytes() -> int:
    """By the driver, so for every library and process."""
    import cupy

    free, total = cupy.cuda.runtime.memGetInfo()
    return total - free
