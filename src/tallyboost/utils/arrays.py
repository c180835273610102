"""Helpers for arrays that may live on the host or on a GPU. They do not import CuPy."""

import math
import sys
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from tallyboost.utils import phases

Array: TypeAlias = Any
"""A NumPy array or a CuPy array."""

_CACHE_LINE = 64
_MAX_PINNED_BYTES = 1 << 20  # CuPy's pool keeps them, and a larger copy dwarfs its wait


def on_gpu(array: object) -> bool:
    return isinstance(array, getattr(sys.modules.get("cupy"), "ndarray", ()))


def namespace(array: Array) -> Any:
    """Return the module, NumPy or CuPy, whose functions take `array`."""
    return sys.modules["cupy"] if on_gpu(array) else np


def beside(array: Array) -> AbstractContextManager[Any]:
    """Make the GPU that holds `array`, if any, the current one."""
    return on_device(array.device.id) if on_gpu(array) else nullcontext()


@contextmanager
def on_device(index: int) -> Iterator[None]:
    """Make a GPU the current one, and afterwards restore the thread's context, or its lack of one.

    CuPy's `with Device(1)` ends with `cudaSetDevice(0)`, which opens a context there, or fails if it is full.
    """
    cuda = sys.modules["cupy"].cuda
    outer_device, outer_context = cuda.runtime.getDevice(), cuda.driver.ctxGetCurrent()
    cuda.runtime.setDevice(index)
    try:
        yield
    finally:
        if outer_device != index:
            cuda.driver.ctxSetCurrent(outer_context)


@contextmanager
def on_default_stream() -> Iterator[bool]:
    """Order a block's work, on the legacy default stream, with that of the current stream.

    cuDF works on that stream and does not say so. CUDA orders it with all but non-blocking streams. This
    yields whether the current stream is one of those.
    """
    cuda = sys.modules["cupy"].cuda
    if not (stream := cuda.get_current_stream()).is_non_blocking:
        yield False
        return
    wait_for(stream)
    with cuda.Stream.null:
        yield True
    wait_for(cuda.Stream.null)


def to_host(array: Array) -> np.ndarray:
    if not on_gpu(array):
        return array
    phases.count("syncs")
    phases.count("bytes_to_host", array.nbytes)
    with beside(array):
        return array.get()


def all_to_host(*arrays: Array) -> Sequence[np.ndarray]:
    """Copy contiguous arrays from the current GPU with one wait, which takes pinned memory."""
    if not (on_gpu(arrays[0]) and all(0 < array.nbytes <= _MAX_PINNED_BYTES for array in arrays)):
        return list(map(to_host, arrays))
    copies = [array.get(out=pinned(array.shape, array.dtype), blocking=False) for array in arrays]
    phases.count("bytes_to_host", sum(copy.nbytes for copy in copies))
    wait_for(sys.modules["cupy"].cuda.get_current_stream())
    return copies


def pinned(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """Return host memory from CuPy's pool, which a GPU copies to and from while the host goes on."""
    count = math.prod(shape)
    memory = sys.modules["cupy"].cuda.alloc_pinned_memory(count * dtype.itemsize)
    return np.frombuffer(memory, dtype, count).reshape(shape)


def taken_to(array: Array, values: np.ndarray) -> Array:
    """Return host `values` where `array` is: on the host, or on the current GPU."""
    if not on_gpu(array):
        return values
    phases.count("bytes_to_device", values.nbytes)
    return namespace(array).asarray(values)


def copy_to_gpu(out: Array, values: np.ndarray, stream: Any = None) -> None:
    """Copy host `values` to `out`, which must be on the current GPU."""
    phases.count("bytes_to_device", values.nbytes)
    out.set(values, stream)


def wait_for(queue: Any) -> None:
    """Wait until a GPU reaches an event, or the end of a stream."""
    phases.count("syncs")
    queue.synchronize()


def as_type(array: Array, dtype: DTypeLike) -> Array:
    """Convert an array without a needless copy, keeping the tiny float32 values that CuPy turns to zero."""
    converted = array.astype(dtype, copy=False)
    if not (on_gpu(array) and array.dtype == np.float32 and converted.dtype == np.float64):
        return converted
    xp, bits = namespace(array), array.view(np.int32)
    tiny = xp.where(bits < 0, -(bits & 0x7FFFFF), bits) * 2.0**-149
    return xp.where(bits & 0x7F800000 == 0, tiny, converted)


def bincount(codes: Array, weights: np.ndarray | None, minlength: int) -> Array:
    """Total host `weights` by code, or count the codes, on the device that holds them."""
    xp = namespace(codes)
    if weights is not None:
        return xp.bincount(codes, taken_to(codes, weights), minlength)
    # Without weights CuPy calls CUB, which allocates a whole histogram for each of hundreds of blocks.
    ones = xp.broadcast_to(xp.ones(1), codes.shape) if on_gpu(codes) else None
    return xp.bincount(codes, ones, minlength)


def aligned_zeros(shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    """Return zeros aligned to a cache line, which NumPy's are not, so that rows straddle few lines."""
    size = math.prod(map(int, shape)) * np.dtype(dtype).itemsize
    memory = np.zeros(size + _CACHE_LINE, np.uint8)
    start = -memory.ctypes.data % _CACHE_LINE
    return memory[start : start + size].view(dtype).reshape(shape)


def read_only(array: np.ndarray) -> np.ndarray:
    view = array.view()
    view.flags.writeable = False
    return view


def weighted_ranges(starts: np.ndarray, size: int, max_rows: int = 1 << 16) -> list[slice]:
    """Cut rows into ranges of one row, or of at most `size` items. `starts` has the items before each."""
    ranges, start = [], 0
    while start < len(starts) - 1:
        following = starts[start : start + max_rows + 1]
        stop = start + max(int(following.searchsorted(int(following[0]) + size, "right")) - 1, 1)
        ranges.append(slice(start, start := stop))
    return ranges


def row_ranges(n_rows: int, size: int) -> list[slice]:
    """Cut `n_rows` rows into consecutive ranges of at most `size` rows."""
    size = max(size, 1)
    return [slice(start, min(start + size, n_rows)) for start in range(0, n_rows, size)]


def ratios(above: np.ndarray, below: np.ndarray) -> np.ndarray:
    """Divide two vectors on the host, but give 0 where there is nothing to divide by."""
    return np.divide(above, below, out=np.zeros(len(above)), where=below > 0)
