"""Reading a sparse matrix: in dense blocks, or in tiles of its entries."""

import sys
from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import sparse

from tallyboost.data.inputs.columns import Numbers, Source, has_huge_integers
from tallyboost.utils.arrays import beside, row_ranges, weighted_ranges
from tallyboost.utils.caching import cached_property

_ENTRY_BYTES = 64
"""Indexing takes at most this much memory for each stored entry that it copies."""


class SparseRows:
    """A sparse matrix that gives the dense block of ascending rows and a range of columns when indexed.

    The time is in proportion to the block. CSR, and CSC with sorted indices, are read in place. Other formats
    are converted to CSR.
    """

    def __init__(self, matrix: Any) -> None:
        self.dtype, self.shape = matrix.dtype, matrix.shape
        self._by_column = matrix.format == "csc" and matrix.has_sorted_indices
        self._matrix = matrix if self._by_column else sparse.csr_array(matrix)
        self.n_entries = int(self._matrix.indptr[-1])
        self._longest_row = 0 if self._by_column else _longest(self._matrix.indptr)

    def row_bytes(self, n_columns: int) -> int:
        """Return the most memory that indexing takes for each row, with the result."""
        n_entries = n_columns if self._by_column else self._longest_row
        return n_columns * self.dtype.itemsize + (n_entries + 1) * _ENTRY_BYTES

    @cached_property
    def is_exact(self) -> bool:
        """Whether float64 holds every value."""
        return self.dtype.itemsize <= 8 and not has_huge_integers(self._matrix.data)

    @property
    def copy_bytes(self) -> int:
        """The size of the CSR copy that `starts` and `tiles` make of CSC, and keep until `drop_copy`."""
        index_bytes = self._matrix.indptr.itemsize
        size = self.n_entries * (self.dtype.itemsize + index_bytes) + (self.shape[0] + 1) * index_bytes
        return size if self._by_column else 0

    def drop_copy(self) -> None:
        vars(self).pop("_by_row", None)

    @cached_property
    def _by_row(self) -> Any:
        return sparse.csr_array(self._matrix)

    @property
    def starts(self) -> np.ndarray:
        """The number of entries before each row, and then of all."""
        return self._by_row.indptr

    def count(self, rows: slice) -> int:
        """Return the number of entries in some rows."""
        return int(self.starts[rows.stop]) - int(self.starts[rows.start])

    @cached_property
    def longest_row(self) -> int:
        if not self._by_column:
            return self._longest_row
        counts = np.zeros(self.shape[0], np.int32)
        np.add.at(counts, self._matrix.indices[: self.n_entries], np.int32(1))
        return int(counts.max(initial=0))

    def tiles(
        self, rows: slice | np.ndarray, size: int, n_more: int = 0, columns: slice = slice(None)
    ) -> Iterator[tuple[np.ndarray, Any]]:
        """Yield the numbers of a few of `rows` at a time, with a sorted CSR copy of about `size` entries.

        Each row counts as `n_more` beyond its own. The copy has only `columns`.
        """
        count = rows.stop - rows.start if isinstance(rows, slice) else len(rows)
        for part in row_ranges(count, size // 4):
            numbers = np.arange(part.start, part.stop) + rows.start if isinstance(rows, slice) else rows[part]
            lengths = self.starts[numbers + 1] - self.starts[numbers] + np.int64(n_more + 1)
            for some in weighted_ranges(np.append(0, lengths.cumsum()), size):
                own = numbers[some]
                is_run = own[-1] - own[0] < len(own)
                tile = (
                    self._by_row[own[0] : own[-1] + 1, columns].copy()
                    if is_run
                    else self._by_row[own][:, columns]
                )
                tile.sum_duplicates()
                yield own, tile

    def open_column(self, position: int) -> Source:
        return lambda rows: Numbers(self[rows, position : position + 1][:, 0])

    def __getitem__(self, index: tuple[slice | np.ndarray, slice]) -> np.ndarray:
        rows, columns = index
        if self._by_column:
            numbers = np.arange(*rows.indices(self.shape[0])) if isinstance(rows, slice) else rows
            return self._from_columns(numbers, columns)
        if isinstance(rows, slice):
            return self._matrix[rows, columns].toarray()
        return self._matrix[rows][:, columns].toarray()

    def _from_columns(self, rows: np.ndarray, columns: slice) -> np.ndarray:
        starts = self._search(columns, rows[0])
        counts = self._search(columns, rows[-1] + 1) - starts
        block, ends = np.zeros((len(counts), len(rows)), self.dtype), counts.cumsum()
        # Between scattered rows, there may be many more entries than the block has cells.
        for some in row_ranges(int(ends[-1]), block.size):
            entries = np.arange(some.start, some.stop)
            owners = ends.searchsorted(entries, "right")
            entries += (starts + counts - ends)[owners]
            numbers = self._matrix.indices[entries]
            if rows[-1] - rows[0] < len(rows):
                places = numbers - rows[0]
            else:
                places = rows.searchsorted(numbers)
                wanted = rows[places] == numbers
                entries, owners, places = entries[wanted], owners[wanted], places[wanted]
            np.add.at(block.reshape(-1), owners * len(rows) + places, self._matrix.data[entries])
        return block.T

    def _search(self, columns: slice, row: int) -> np.ndarray:
        """Bisect all columns at once, for their first entries from `row` on."""
        bounds, indices = self._matrix.indptr, self._matrix.indices
        low, high = bounds[:-1][columns].astype(np.int64), bounds[1:][columns].astype(np.int64)
        while (undecided := low < high).any():
            middle = (low + high) // 2
            before = undecided & (indices.take(middle, mode="clip") < row)
            low, high = np.where(before, middle + 1, low), np.where(before, high, middle)
        return low


def with_entries_on_host(data: Any) -> Any:
    """Return a SciPy copy of one of CuPy's sparse matrices, and anything else as it is."""
    kind: Any = getattr(sys.modules.get("cupyx.scipy.sparse"), "spmatrix", ())
    if not isinstance(data, kind):
        return data
    with beside(data.data):
        return data.get()


def _longest(bounds: np.ndarray) -> int:
    lengths = (np.diff(bounds[rows.start : rows.stop + 1]) for rows in row_ranges(len(bounds) - 1, 1 << 14))
    return max((int(some.max()) for some in lengths), default=0)
