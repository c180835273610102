"""Turning sparse matrices into `SparseBins`, in time and memory that follow their non-zeros."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse

from tallyboost.backends.layout import BIN_BITS
from tallyboost.backends.sparse_bins import SparseBins
from tallyboost.data.inputs.sparse_rows import SparseRows
from tallyboost.model.crosses import NumberCross
from tallyboost.model.schema import Schema, row_width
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


class SparseBinner:
    """The tables of a schema that `has_plain_numbers`. Threads may share them."""

    def __init__(self, schema: Schema) -> None:
        all_cuts = schema.feature_cuts
        self._cuts, self._cut_starts = np.concatenate(all_cuts), np.cumsum([0, *map(len, all_cuts)])
        self._repeated = [encoding.column for encoding in schema.column_encodings.values()]
        crosses = [cross for cross in schema.crosses.values() if isinstance(cross, NumberCross)]
        self._crossed = np.array([cross.features for cross in crosses], np.intp).ravel()
        self._tables = [cross.table(all_cuts) for cross in crosses]
        self._defaults = np.zeros(row_width(schema.n_features), np.uint8)
        self._defaults[: len(all_cuts)] = self._bins_of(np.arange(len(all_cuts)), np.zeros(len(all_cuts)))
        self._new = slice(len(all_cuts), schema.n_features)
        self._defaults[self._new] = self._cross(self._defaults[None, self._crossed])[0]

    def bin(self, matrices: Sequence[tuple[SparseRows, slice]], scratch: int) -> SparseBins:
        """Return the bins of some rows of each matrix, one after another."""
        n_rows, n_further = (
            sum(rows.stop - rows.start for _, rows in matrices),
            len(self._repeated) + len(self._tables),
        )
        most = sum(matrix.count(rows) for matrix, rows in matrices) + n_rows * n_further
        starts, entries, first = np.zeros(n_rows + 1, np.int64), np.empty(most, np.uint32), 0
        for matrix, rows in matrices:
            for _, tile in matrix.tiles(rows, tile_entries(scratch), n_further):
                coded, last = self._coded(tile), first + tile.shape[0]
                starts[first : last + 1] = starts[first] + coded.indptr
                entries[starts[first] : starts[last]] = (
                    coded.indices.astype(np.uint32) << BIN_BITS | coded.data - 1
                )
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

    def _bins_of(self, features: np.ndarray, values: np.ndarray) -> np.ndarray:
        from tallyboost.backends.cpu.kernels.binning import bin_entries

        bins = np.empty(len(values), np.uint8)
        features, values = features.astype(np.int32, copy=False), values.astype(np.float64, copy=False)
        bin_entries(read_only(features), read_only(values), self._cut_starts, self._cuts, bins)
        return bins

    def _cross(self, crossed: np.ndarray) -> np.ndarray:
        bins = np.empty((len(crossed), len(self._tables)), np.uint8)
        for number, table in enumerate(self._tables):
            bins[:, number] = table[crossed[:, 2 * number], crossed[:, 2 * number + 1]]
        return bins


def _code(bins: np.ndarray, defaults: np.ndarray) -> np.ndarray:
    return (bins + np.uint16(1)) * (bins != defaults)


sparse_binner = cached_for_each(SparseBinner)
