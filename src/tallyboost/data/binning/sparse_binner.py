"""Turning sparse matrices into `SparseBins`, in time and memory that follow their non-zeros."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from tallyboost.backends.layout import BIN_BITS
from tallyboost.backends.sparse_bins import SparseBins
from tallyboost.data.inputs.sparse_rows import SparseRows
from tallyboost.model.crosses import NumberCross
from tallyboost.model.schema import BINS, Schema, row_width
from tallyboost.utils import paging
from tallyboost.utils.arrays import read_only
from tallyboost.utils.caching import cached_for_each

ENTRY_BYTES = 96
"""The most that binning or finding cuts takes for each entry that it is working on."""
_MAX_TILE_ENTRIES = 1 << 19
_MIN_COLUMNS, _CELLS_PER_ENTRY = 128, 20


def is_mostly_zeros(n_rows: int, n_columns: int, n_nonzeros: int) -> bool:
    """Say whether sparse bins pay. At these bounds they are about as fast as dense ones."""
    return n_columns >= _MIN_COLUMNS and n_nonzeros * _CELLS_PER_ENTRY <= n_rows * n_columns


@cached_for_each
def has_plain_numbers(schema: Schema) -> bool:
    """Say whether every column's values are binned as they are, which sparse bins require."""
    return all(column.kind in ("number", "empty") and not column.origin for column in schema.columns)


def tile_entries(scratch: int) -> int:
    return min(scratch // ENTRY_BYTES, _MAX_TILE_ENTRIES)


class Nonzeros(NamedTuple):
    """How many entries some sparse rows have."""

    n_entries: int = 0
    longest_row: int = 0
    copy_bytes: int = 0
    """The bytes of CSC matrices in CSR, from which sparse bins are made."""

    def plus(self, matrix: SparseRows, in_turn: bool = False) -> "Nonzeros":
        """Count a further matrix. Those that are read `in_turn` are never in memory together."""
        copies = (max if in_turn else sum)([self.copy_bytes, matrix.copy_bytes])
        return Nonzeros(self.n_entries + matrix.n_entries, max(self.longest_row, matrix.longest_row), copies)


def most_column_bins(n_columns: int, n_nonzeros: int, max_bin: int) -> int:
    """Return the most bins of all columns. Each has one for NaN, one for zero and one for each entry."""
    return min(2 * n_columns + n_nonzeros, (max_bin + 1) * n_columns)


class SparseBinner:
    """The tables of a schema that `has_plain_numbers`. Threads may share them.

    `bins_of` gives the bins of features' values. It takes 0 for the cells that a matrix leaves out.
    """

    def __init__(self, schema: Schema, bins_of: Callable[[np.ndarray, np.ndarray], np.ndarray]) -> None:
        all_cuts, self._bins_of = schema.feature_cuts, bins_of
        self._repeated = [encoding.column for encoding in schema.column_encodings.values()]
        crosses = [cross for cross in schema.crosses.values() if isinstance(cross, NumberCross)]
        self._crossed = np.array([cross.features for cross in crosses], np.intp).ravel()
        self._tables = [cross.table(all_cuts) for cross in crosses]
        self.n_further = len(self._repeated) + len(self._tables)
        """The features beyond the columns, each of which may add an entry to every row."""
        self._defaults = np.zeros(row_width(schema.n_features), np.uint8)
        self._defaults[: len(all_cuts)] = bins_of(np.arange(len(all_cuts)), np.zeros(len(all_cuts), np.uint8))
        self._new = slice(len(all_cuts), schema.n_features)
        self._defaults[self._new] = self._cross(self._defaults[None, self._crossed])[0]

    def tiles_of(self, matrix: SparseRows, scratch: int, rows: slice | None = None) -> Iterator[Any]:
        """Yield some rows or all, in tiles that `bin` can work on within `scratch`."""
        for _, tile in matrix.tiles(rows or slice(0, matrix.shape[0]), tile_entries(scratch), self.n_further):
            yield tile

    def bin(self, tiles: Iterable[Any], n_rows: int, n_entries: int, is_paged: bool = False) -> SparseBins:
        """Return the bins of sorted CSR `tiles`, which it changes. They hold at most `n_entries` in all."""
        new, most = _in_file if is_paged else np.zeros, n_entries + n_rows * self.n_further
        starts, entries, first = new(n_rows + 1, np.int64), new(most, np.uint32), 0
        for tile in tiles:
            coded, last = self._coded(tile), first + tile.shape[0]
            starts[first : last + 1] = starts[first] + coded.indptr
            own = entries[starts[first] : starts[last]]
            own[:] = coded.indices.astype(np.uint32) << BIN_BITS | coded.data - 1
            paging.release(own)
            paging.release(starts[first:last])
            first = last
        return SparseBins(starts, entries[: starts[-1]], self._defaults)

    def _coded(self, tile: Any) -> Any:
        """Return a matrix of all features that holds 1 + the bin, but nothing for a default bin."""
        if self._repeated:
            tile = sparse.hstack([tile, tile[:, self._repeated]], "csr").sorted_indices()
        tile.data = _code(self._bins_of(tile.indices, tile.data), self._defaults[tile.indices])
        tile.eliminate_zeros()
        if not self._tables:
            return tile
        crossed = tile[:, self._crossed].toarray()
        bins = self._cross(np.where(crossed, crossed - 1, self._defaults[self._crossed]))
        return sparse.hstack([tile, sparse.csr_array(_code(bins, self._defaults[self._new]))], "csr")

    def _cross(self, crossed: np.ndarray) -> np.ndarray:
        bins = np.empty((len(crossed), len(self._tables)), np.uint8)
        for number, table in enumerate(self._tables):
            bins[:, number] = table[crossed[:, 2 * number], crossed[:, 2 * number + 1]]
        return bins


def _in_file(length: int, dtype: Any) -> np.ndarray:
    return paging.temporary_bytes(length * np.dtype(dtype).itemsize).view(dtype)


def _code(bins: np.ndarray, defaults: np.ndarray) -> np.ndarray:
    return (bins + np.uint16(1)) * (bins != defaults)


@cached_for_each
def sparse_binner(schema: Schema) -> SparseBinner:
    """Return the binner of a user's values."""
    from tallyboost.backends.cpu.kernels.binning import bin_entries

    all_cuts = schema.feature_cuts
    cuts, starts = np.concatenate(all_cuts), np.cumsum([0, *map(len, all_cuts)])

    def bins_of(features: np.ndarray, values: np.ndarray) -> np.ndarray:
        bins = np.empty(len(values), np.uint8)
        features, values = features.astype(np.int32, copy=False), values.astype(np.float64, copy=False)
        bin_entries(read_only(features), read_only(values), starts, cuts, bins)
        return bins

    return SparseBinner(schema, bins_of)


def rebinner(schema: Schema, tables: Mapping[int, np.ndarray], defaults: np.ndarray) -> SparseBinner:
    """Return the binner of other sparse bins, as `as_matrix` gives them, whose columns have `defaults`.

    `tables` has the new bin of each old one, for the features in which those differ.
    """
    pieces = [np.arange(BINS).astype(np.uint8), *tables.values()]
    defaults = defaults[schema.feature_columns[: len(schema.feature_cuts)]]
    flat, starts = np.concatenate(pieces), np.zeros(len(defaults), np.int64)
    starts[list(tables)] = np.cumsum(list(map(len, pieces)))[:-1]

    def bins_of(features: np.ndarray, codes: np.ndarray) -> np.ndarray:
        return flat[starts[features] + np.where(codes, codes - 1, defaults[features])]

    return SparseBinner(schema, bins_of)


def as_matrix(bins: SparseBins, n_columns: int) -> Any:
    """Return CSR that holds 1 + the bin of each entry."""
    codes, columns = bins.entries.astype(np.uint8) + np.uint16(1), (bins.entries >> BIN_BITS).view(np.int32)
    return sparse.csr_array((codes, columns, bins.starts), (len(bins), n_columns))
