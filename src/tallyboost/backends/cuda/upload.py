"""Bringing a table's floats to the GPU, a block at a time."""

from collections.abc import Iterator
from typing import Any

import cupy
import numpy as np

from tallyboost.arrays import Array, copy_to_gpu, pinned, row_ranges, wait_for
from tallyboost.backends.blocks import Blocks, row_bytes
from tallyboost.backends.threads import ThreadPool

_DEVICE_BLOCK_BYTES = 256 << 20
_STAGE_BYTES = 128 << 20  # threads meet at a barrier after each
_COPY_BYTES = 8 << 20
_LEAST_COPY_BYTES = 1 << 20


def device_blocks(
    table: Blocks, threads: ThreadPool, scratch: int, own_bytes: int = 0
) -> Iterator[tuple[slice, Array]]:
    """Yield ranges of rows with their floats on the GPU. Each block is valid until the next.

    They fit in `scratch` bytes, together with the caller's `own_bytes` for each row.
    """
    float_bytes = table.n_columns * table.dtype.itemsize
    if table.on_gpu:
        fitting = scratch // cost if (cost := row_bytes(table) + own_bytes) else table.n_rows
        for rows in row_ranges(table.n_rows, min(fitting, _DEVICE_BLOCK_BYTES // float_bytes)):
            yield rows, table.read(rows)
        return

    # Threads fill one pinned buffer while the GPU reads the other.
    ranges = row_ranges(table.n_rows, min(scratch, _STAGE_BYTES) // (float_bytes + own_bytes))
    shape = (ranges[0].stop, table.n_columns)
    stages = [pinned(shape, table.dtype) for _ in ranges[:2]]
    copied: list[Any] = [None, None]
    block, stream = cupy.empty(shape, table.dtype), cupy.cuda.get_current_stream()
    try:
        for number, rows in enumerate(ranges):
            if copied[number % 2] is not None:
                wait_for(copied[number % 2])
            stage = stages[number % 2][: rows.stop - rows.start]
            _fill(stage, table, rows.start, threads)
            copy_to_gpu(block[: len(stage)], stage, stream)
            copied[number % 2] = stream.record()
            yield rows, block[: len(stage)]
    finally:
        wait_for(stream)  # the pinned buffers go back to CuPy's pool


def _fill(stage: np.ndarray, table: Blocks, first_row: int, threads: ThreadPool) -> None:
    share = min(max(stage.nbytes // threads.available, _LEAST_COPY_BYTES), _COPY_BYTES)
    threads.run(
        lambda part, _: np.copyto(
            stage[part], table.read(slice(first_row + part.start, first_row + part.stop))
        ),
        row_ranges(len(stage), share // stage[0].nbytes),
    )
