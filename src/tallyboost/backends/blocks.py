"""What a back end does with a table's floats."""

from typing import Protocol

import numpy as np

from tallyboost.arrays import Array

UNLISTED_CAPACITY = 1024
SEARCH_BYTES = 24 * UNLISTED_CAPACITY
"""What one thread needs for each column in `find_unlisted`."""


class Blocks(Protocol):
    """A table that yields any range of its rows as floats, in any layout, with NaN for missing."""

    n_rows: int
    n_columns: int
    dtype: np.dtype
    on_gpu: bool
    copies: bool
    """Whether a block is a copy, and not a view."""
    spare_bytes: int
    """What `read` needs for each row, besides the block."""

    def read(self, rows: slice, buffer: np.ndarray | None = None) -> Array:
        """If the block is a copy, it may be made in `buffer`, a flat array of `dtype`."""


def row_bytes(table: Blocks) -> int:
    """Return the memory that reading takes for each row."""
    return table.copies * table.n_columns * table.dtype.itemsize + table.spare_bytes


class Ingest(Protocol):
    """`scratch` bounds the bytes that a call allocates on the device, but for copies of its arguments."""

    def find_unlisted(
        self, table: Blocks, columns: np.ndarray, listed: np.ndarray, weights: np.ndarray | None, scratch: int
    ) -> list[np.ndarray]:
        """Return values of each of `columns`, in rows of positive weight, that its row of `listed` lacks.

        `listed` is `(columns, BINS)`, sorted and padded with NaN. At least the first
        `UNLISTED_CAPACITY` finds are returned, with repeats. Half of `scratch` must hold `SEARCH_BYTES`
        for each column.
        """

    def bin_table(
        self, table: Blocks, cuts: np.ndarray, bins: Array, first_column: int, scratch: int
    ) -> None:
        """Fill `bins` from `first_column` on. `cuts` is `(columns, BINS)` in the table's type.

        It is padded with infinity.
        """
