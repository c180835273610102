"""What a back end does with a table's floats."""

from typing import Protocol

import numpy as np

from tallyboost.arrays import Array

UNLISTED_CAPACITY = 1024


class Blocks(Protocol):
    """A table that yields any range of its rows as floats, in any layout, with NaN for missing."""

    n_rows: int
    n_columns: int
    dtype: np.dtype
    on_gpu: bool

    def read(self, rows: slice) -> Array: ...


class Ingest(Protocol):
    def find_unlisted(
        self, table: Blocks, columns: np.ndarray, listed: np.ndarray, weights: np.ndarray | None
    ) -> list[np.ndarray]:
        """Return values of each of `columns`, in rows of positive weight, that its row of `listed` lacks.

        `listed` is `(columns, BINS)`, sorted and padded with NaN. At least the first
        `UNLISTED_CAPACITY` finds are returned, with repeats.
        """

    def bin_table(self, table: Blocks, cuts: np.ndarray, bins: Array) -> None:
        """Fill `bins`. `cuts` is `(columns, BINS)` in the table's type, padded with infinity."""
