"""Launching the passes over a table's floats."""

from collections.abc import Callable
from typing import Any

import cupy
import numpy as np

from tallyboost.arrays import Array, to_host, wait_for
from tallyboost.backends.blocks import UNLISTED_CAPACITY, Blocks
from tallyboost.backends.cuda.geometry import BINNING_BYTES
from tallyboost.backends.cuda.launch import Launcher
from tallyboost.backends.cuda.upload import device_blocks
from tallyboost.backends.threads import ThreadPool

_BINNING_ROWS = 1024  # for each block, to pay for loading its cuts
_WEIGHT_BYTES = 4


class CudaIngest:
    def __init__(self, launcher: Launcher, upload: Callable[[Array], Array], threads: ThreadPool) -> None:
        self._launcher, self.asarray, self.threads = launcher, upload, threads

    def find_unlisted(
        self, table: Blocks, columns: np.ndarray, listed: np.ndarray, weights: np.ndarray | None, scratch: int
    ) -> list[np.ndarray]:
        found = cupy.zeros((len(columns), UNLISTED_CAPACITY), table.dtype)
        n_found = cupy.zeros(len(columns), np.uint32)
        lists = (self.asarray(columns), np.int32(len(columns)), self.asarray(listed))
        for rows, block in device_blocks(table, self.threads, scratch // 2, _WEIGHT_BYTES):
            counts = None if weights is None else self.asarray(weights[rows])
            grid = self._launcher.blocks(len(block) * len(columns))
            name = f"binning.find_unlisted_{table.dtype}"
            self._launcher.bind(name, grid, *_strided(block), *lists, counts, found, n_found)()
            del block, counts  # before the next are made
        return [values[:count] for values, count in zip(to_host(found), to_host(n_found), strict=True)]

    def bin_table(
        self, table: Blocks, cuts: np.ndarray, bins: Array, first_column: int, scratch: int
    ) -> None:
        n_groups = -(-table.n_columns * table.dtype.itemsize // BINNING_BYTES)
        columns = (np.int32(table.n_columns), self.asarray(cuts), np.int32(bins.shape[1]))
        for rows, block in device_blocks(table, self.threads, scratch):
            grid = (n_groups, self._launcher.blocks(len(block), _BINNING_ROWS))
            own = bins[rows].reshape(-1)[first_column:]
            self._launcher.bind(f"binning.bin_{table.dtype}", grid, *_strided(block), *columns, own)()
            del block  # before the next is made
        if table.on_gpu:
            wait_for(cupy.cuda.get_current_stream())  # a Dataset may go on to another stream


def _strided(block: Array) -> tuple[Any, ...]:
    return block, *(np.int64(stride // block.itemsize) for stride in block.strides), np.int32(len(block))
