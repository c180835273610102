"""Finding the non-zeros of an array or a frame that is mostly zeros. NaN is one of them."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple, TypeAlias

import numpy as np
from scipy import sparse

from tallyboost.data.binning.sparse_binner import is_mostly_zeros
from tallyboost.data.inputs.columns import HEAD_ROWS, Numbers, Source, SparseColumn, has_huge_integers
from tallyboost.data.inputs.sparse_rows import SparseRows
from tallyboost.utils.arrays import row_ranges
from tallyboost.utils.caching import cached_property

MIN_CELLS = 1 << 20
"""A smaller dense table is not searched, as its dense bins take little time and memory."""
_SLACK = 1.25  # for the first rows, or one partition, may be a little fuller than the whole table
_BLOCK_CELLS, _COLUMN_ROWS = 1 << 16, 1 << 15


class _Entries(NamedTuple):
    """The non-zeros in some rows of one column, or else of all columns, row by row."""

    rows: np.ndarray
    columns: np.ndarray | int
    values: np.ndarray


Read: TypeAlias = Callable[[int], Iterator[_Entries | None]]
"""A function that yields the entries of the first n rows, each row's by column, or None at a non-number."""


def reader(matrix: np.ndarray | None, source: Callable[[int], Source], n_columns: int) -> Read:
    """Return what reads a table in the order of its memory."""
    if matrix is not None and abs(matrix.strides[0]) >= abs(matrix.strides[1]):
        return partial(_by_row, matrix)
    return lambda n_rows: (own for p in range(n_columns) for own in _of_column(source(p), p, n_rows))


def _by_row(matrix: np.ndarray, n_rows: int) -> Iterator[_Entries]:
    for some in row_ranges(n_rows, _BLOCK_CELLS // matrix.shape[1]):
        rows, columns = np.divmod(np.flatnonzero((block := matrix[some]) != 0), matrix.shape[1])
        yield _Entries(rows + some.start, columns, block[rows, columns])


def _of_column(source: Source, position: int, n_rows: int) -> Iterator[_Entries | None]:
    if isinstance(source, SparseColumn):
        for some in row_ranges(int(source.rows.searchsorted(n_rows)), _COLUMN_ROWS):
            yield _Entries(source.rows[some], position, source.values[some])
        return
    for some in row_ranges(n_rows, _COLUMN_ROWS):
        try:
            numbers, own = (source(some), slice(None)) if callable(source) else (source, some)
        except (TypeError, ValueError, OverflowError):  # dense binning will name the column
            numbers = None
        if not isinstance(numbers, Numbers):
            yield None
            return
        values = numbers.values[own]
        if numbers.missing is None or not (missing := numbers.missing[own]).any():
            rows = np.flatnonzero(values != 0)
            found = values[rows]
        else:
            rows = np.flatnonzero((values != 0) | missing)
            found = np.where(missing[rows], np.float32("nan"), values[rows])
            if has_huge_integers(values):
                yield None
        yield _Entries(rows + some.start, position, found)


def _while_sparse(read: Read, n_rows: int, shape: tuple[int, int]) -> Iterator[_Entries | None]:
    """Yield the entries in `n_rows`, but None once they are too many for `shape`, or not exact as float64."""
    count = 0
    for entries in read(n_rows):
        if entries is None or entries.values.itemsize > 8 or has_huge_integers(entries.values):
            yield None
        else:
            count += len(entries.rows)
            yield entries if is_mostly_zeros(*shape, int(count / _SLACK)) else None


def starts_with_zeros(read: Read, n_rows: int, n_columns: int) -> bool:
    """Tell from its first rows whether a dense table is worth searching. Most are ruled out at once."""
    n_first = min(n_rows, HEAD_ROWS)
    return n_rows * n_columns >= MIN_CELLS and all(_while_sparse(read, n_first, (n_first, n_columns)))


def count_nonzeros(read: Read, n_rows: int, n_columns: int) -> SparseRows | None:
    """Return the non-zeros, or None if sparse bins are not for them. A short last batch may have more."""
    lengths, dtype = np.zeros(n_rows, np.int32), np.dtype(bool)
    for entries in _while_sparse(read, n_rows, (max(n_rows, MIN_CELLS // n_columns), n_columns)):
        if entries is None:
            return None
        np.add.at(lengths, entries.rows, np.int32(1))
        dtype = np.promote_types(dtype, entries.values.dtype)
    dtype = np.promote_types(dtype, np.float32) if dtype.kind == "f" else dtype  # SciPy has no float16
    return _CopiedRows(read, lengths, n_columns, dtype)


class _CopiedRows(SparseRows):
    """Non-zeros that are counted, but copied to CSR only once a plan has found room for that."""

    is_exact, _by_column = True, False

    def __init__(self, read: Read, lengths: np.ndarray, n_columns: int, dtype: np.dtype) -> None:
        self._read, self.dtype, self.shape = read, dtype, (len(lengths), n_columns)
        self.n_entries, self._longest_row = int(lengths.sum()), int(lengths.max(initial=0))
        self._index_type = np.dtype(np.int32 if self.n_entries < 2**31 else np.int64)
        self._lengths: np.ndarray | None = lengths

    @property
    def copy_bytes(self) -> int:
        index_bytes = self._index_type.itemsize
        return self.n_entries * (self.dtype.itemsize + index_bytes) + (self.shape[0] + 1) * (index_bytes + 4)

    def drop_copy(self) -> None:
        super().drop_copy()
        vars(self).pop("_matrix", None)
        self._lengths = None

    @cached_property
    def _matrix(self) -> sparse.csr_array:
        n_rows, lengths, self._lengths = self.shape[0], self._lengths, None
        # Row r's next place is kept at r + 1, where it ends up as the start of the next row.
        starts = np.zeros(n_rows + 2, self._index_type)
        if lengths is None:
            for entries in filter(None, self._read(n_rows)):
                np.add.at(starts[2:], entries.rows, starts.dtype.type(1))
        else:
            starts[2:] = lengths
        np.cumsum(starts, out=starts)
        columns, values = np.empty(self.n_entries, self._index_type), np.empty(self.n_entries, self.dtype)
        for rows, own_columns, own_values in filter(None, self._read(n_rows)):
            places = starts[1:][rows]
            if not isinstance(own_columns, int):
                places = places[:1] + np.arange(len(rows))
            columns[places], values[places] = own_columns, own_values
            np.add.at(starts[1:], rows, starts.dtype.type(1))
        return sparse.csr_array((values, columns, starts[:-1]), self.shape)
