"""Sharing the passes over a table's floats among threads."""

import numpy as np

from tallyboost.arrays import read_only, row_ranges
from tallyboost.backends.blocks import UNLISTED_CAPACITY, Blocks
from tallyboost.backends.cpu import binning
from tallyboost.backends.cpu.schedule import kernel_weights
from tallyboost.backends.threads import ThreadPool

_BLOCK_CELLS = 1 << 20


class CpuIngest:
    def __init__(self, threads: ThreadPool) -> None:
        self.threads = threads

    def find_unlisted(
        self, table: Blocks, columns: np.ndarray, listed: np.ndarray, weights: np.ndarray | None
    ) -> list[np.ndarray]:
        found = np.empty((self.threads.size, len(columns), UNLISTED_CAPACITY), table.dtype)
        n_found = np.zeros(found.shape[:2], np.int64)

        def search(rows: slice, thread: int) -> None:
            block, counts = read_only(table.read(rows)), kernel_weights(weights)[rows]
            binning.find_unlisted(block, columns, listed, counts, found[thread], n_found[thread])

        self.threads.run(search, row_ranges(table.n_rows, _BLOCK_CELLS // table.n_columns))
        filled = np.arange(UNLISTED_CAPACITY) < n_found[..., None]
        return [found[:, j][filled[:, j]] for j in range(len(columns))]

    def bin_table(self, table: Blocks, cuts: np.ndarray, bins: np.ndarray) -> None:
        self.threads.run(
            lambda rows, _: binning.bin_block(read_only(table.read(rows)), cuts, bins[rows]),
            row_ranges(table.n_rows, _BLOCK_CELLS // table.n_columns),
        )
