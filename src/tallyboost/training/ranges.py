"""Working through a set in ranges of rows, so that float64 arrays have a bounded size."""

import numpy as np
from numpy.typing import DTypeLike

from tallyboost import arrays, paging
from tallyboost.arrays import Array
from tallyboost.backends.protocol import Backend
from tallyboost.losses.objective import Link

_HOST_CELLS = 1 << 17
_GPU_CELLS = 1 << 21  # enough work to hide a launch

SMALL_ARRAYS = 8 << 10
"""Bytes for a few short arrays, and for CuPy's rounding of every array to 512 bytes."""


def range_rows(n_rows: int, n_outputs: int, on_gpu: bool) -> int:
    """Return the length of the longest range."""
    return min(max((_GPU_CELLS if on_gpu else _HOST_CELLS) // n_outputs, 1), n_rows)


def ranges_of(scores: Array) -> list[slice]:
    """Cut the rows of `scores`, which are `(outputs, rows)` or `(rows,)`."""
    n_rows, n_outputs = scores.shape[-1], len(scores) if scores.ndim > 1 else 1
    return arrays.row_ranges(n_rows, range_rows(n_rows, n_outputs, arrays.on_gpu(scores)))


def is_kept(n_rows: int, n_outputs: int, on_gpu: bool) -> bool:
    """Say whether a set keeps what it could work out again, which would cost a GPU a copy or a sync."""
    return on_gpu and range_rows(n_rows, n_outputs, on_gpu) == n_rows


def link_bytes(link: Link, on_gpu: bool) -> int:
    """Return the most bytes that a cell of a range takes on its way from a score to a prediction."""
    # CuPy sorts pairs of a row's number and a value, and Thrust merges them in a second buffer.
    return 3 * 8 + 17 * (on_gpu and link is Link.SORTED)


def most_bytes(n_rows: int, widths: tuple[int, ...], cell_bytes: int, on_gpu: bool) -> int:
    """Return the bytes for work on one range of an array of any of `widths` cells a row."""
    n_cells = max(range_rows(n_rows, width, on_gpu) * width for width in widths)
    casts = 0 if on_gpu else 3 * 8 * min(n_cells, np.getbufsize())  # NumPy's buffers for mixed types
    return n_cells * cell_bytes + casts + SMALL_ARRAYS


def by_column(backend: Backend, given: np.ndarray, dtype: DTypeLike = np.float64) -> Array:
    """Copy host `(rows, columns)` to `(columns, rows)` on the device. A GPU takes one more range to do it."""
    columns = backend.zeros(given.shape[::-1], dtype)
    for rows in ranges_of(columns):
        # Converted on the host, as CuPy would turn the tiniest float32 values to zero.
        part = backend.asarray(np.asarray(given[rows], dtype)) if arrays.on_gpu(columns) else given[rows]
        columns[:, rows] = part.T
        del part
        paging.release(given[rows])
    return columns
