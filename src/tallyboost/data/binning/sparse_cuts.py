"""The columns of sparse matrices, as `SchemaInference` would find them from the dense array.

It reads only the non-zeros, and treats many columns in each array call.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import repeat
from typing import NamedTuple

import numpy as np

from tallyboost.backends.layout import BIN_BITS
from tallyboost.data.binning import cuts
from tallyboost.data.binning.sparse_binner import ENTRY_BYTES, tile_entries
from tallyboost.data.inputs.sparse_rows import SparseRows
from tallyboost.exact.weights import Weights
from tallyboost.model.schema import Column, Schema
from tallyboost.utils.arrays import read_only, weighted_ranges
from tallyboost.utils.threads import ThreadPool

_MAX_BLOCK = 1 << 16  # so that a radix sort can order a block's columns


class _Values(NamedTuple):
    """Some values, each with its uint16 column within a block, and its integer weight."""

    columns: np.ndarray
    values: np.ndarray
    totals: np.ndarray

    def take(self, which: np.ndarray) -> "_Values":
        return _Values(*(array[which] for array in self))


def _merged(parts: Sequence[_Values]) -> _Values:
    """Return the distinct ones, in order of column and then value."""
    found = _Values(*map(np.concatenate, zip(*parts, strict=True)))
    order = found.values.argsort()
    found = found.take(order[found.columns[order].argsort(kind="stable")])
    is_first = np.ones(len(order), bool)
    is_first[1:] = (found.columns[1:] != found.columns[:-1]) | (found.values[1:] != found.values[:-1])
    firsts = np.flatnonzero(is_first)
    return _Values(found.columns[firsts], found.values[firsts], np.add.reduceat(found.totals, firsts))


@dataclass(frozen=True)
class SparseCuts:
    """The search for the cuts of this worker's matrices. All workers take part."""

    matrices: Sequence[tuple[int, SparseRows]]
    """Each matrix comes after the number of its first row."""
    n_columns: int
    weights: Weights
    max_bin: int
    scratch: int
    keeps_values: bool = False
    """The columns get `bin_values`."""

    def schema(self, threads: ThreadPool) -> Schema:
        return Schema(tuple(self._all_columns(cuts.sample_rows(self.weights, threads))), None)

    def _all_columns(self, sample: np.ndarray) -> list[Column]:
        columns, has_few = list[Column](), np.zeros(self.n_columns, bool)
        for block in self._blocks(self._counts(sample)):
            found = self._distinct(block, sample)
            columns += self._columns(block, found)
            has_few[block] = np.bincount(found.columns, minlength=block.stop - block.start) <= self.max_bin
        if sum(self.weights.shard.comm.all_gather(len(sample))) == self.weights.n_positive:
            return columns
        for block in self._blocks(np.minimum(self._counts(None), self.max_bin) * has_few):
            if has_few[block].any():  # these get a bin for each value of any row, if that is possible
                found = self._distinct(block, None, has_few[block])
                whole = self._columns(block, found._replace(totals=np.ones_like(found.totals)))
                for offset in np.flatnonzero(has_few[block]).tolist():
                    columns[block.start + offset] = whole[offset]
        return columns

    def _tiles(
        self, sample: np.ndarray | None, block: slice = slice(None)
    ) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """Yield a block's entries in some rows, or in all: their columns in it, values and rows' weights."""
        for first, matrix in self.matrices:
            own: slice | np.ndarray = slice(0, matrix.shape[0])
            if sample is not None:
                own = sample[slice(*sample.searchsorted([first, first + matrix.shape[0]]))] - first
            for rows, tile in matrix.tiles(own, tile_entries(self.scratch // 2), columns=block):
                integers = self.weights.integers_or_ones(first + rows)
                yield tile.indices, tile.data, np.repeat(integers, np.diff(tile.indptr))

    def _counts(self, sample: np.ndarray | None) -> np.ndarray:
        counts = np.zeros(self.n_columns, np.int64)
        for columns, _, _ in self._tiles(sample):
            np.add.at(counts, columns, 1)
        self.weights.shard.comm.all_reduce(counts)
        return counts

    def _blocks(self, counts: np.ndarray) -> list[slice]:
        comm = self.weights.shard.comm
        size = min(comm.all_gather(self.scratch)) // (2 * ENTRY_BYTES * comm.size)
        return weighted_ranges(np.append(0, (counts + 1).cumsum()), size, _MAX_BLOCK)

    def _distinct(
        self, block: slice, sample: np.ndarray | None, has_few: np.ndarray | None = None
    ) -> _Values:
        """Return the values other than NaN. With `has_few`, unmark and skip the columns that have many."""
        n_columns, comm = block.stop - block.start, self.weights.shard.comm
        integers = self.weights.integers(slice(None) if sample is None else sample)
        n_rows = self.weights.shard.n_rows if sample is None else len(sample)
        zeros = np.full(n_columns, n_rows if integers is None else integers.sum())
        del integers
        parts = [_Values(np.empty(0, np.uint16), np.empty(0), np.empty(0, np.int64))]
        for columns, values, totals in self._tiles(sample, block):
            own = _Values(columns.astype(np.uint16), values.astype(float), totals)
            np.subtract.at(zeros, own.columns, own.totals)
            is_wanted = (own.totals > 0) & (own.values == own.values)
            if has_few is None:
                parts.append(own.take(is_wanted))
            else:
                parts = [
                    self._with_few(_merged([*parts, own.take(is_wanted & has_few[own.columns])]), has_few)
                ]
        parts.append(
            _Values(np.arange(n_columns).astype(np.uint16), np.zeros(n_columns), zeros).take(zeros > 0)
        )
        found = _merged([part for own in comm.all_gather(parts) for part in own])
        if has_few is not None:
            has_few[:] = np.all(comm.all_gather(has_few), axis=0)
        return found if has_few is None else self._with_few(found, has_few)

    def _with_few(self, found: _Values, has_few: np.ndarray) -> _Values:
        has_few &= np.bincount(found.columns, minlength=len(has_few)) <= self.max_bin
        return found.take(has_few[found.columns])

    def _columns(self, block: slice, found: _Values) -> list[Column]:
        starts = np.append(0, np.bincount(found.columns, minlength=block.stop - block.start).cumsum())
        all_cuts = cuts.cuts_of_columns(starts, found.values, found.totals, self.max_bin)
        medians = _medians(all_cuts, found) if self.keeps_values else repeat(None)
        return [
            Column("number", own, bin_values=next(medians)) if count else _EMPTY
            for own, count in zip(all_cuts, np.diff(starts).tolist(), strict=True)
        ]


def _medians(all_cuts: Sequence[np.ndarray], found: _Values) -> Iterator[np.ndarray]:
    """Yield the `bin_medians` of each column that has values. The running total may wrap around."""
    from tallyboost.backends.cpu.kernels.binning import bin_entries

    bins, cut_starts = np.empty(len(found.values), np.uint8), np.cumsum([0, *map(len, all_cuts)])
    columns = found.columns.astype(np.int32)
    bin_entries(read_only(columns), read_only(found.values), cut_starts, np.concatenate(all_cuts), bins)
    firsts = np.flatnonzero(np.diff(columns << BIN_BITS | bins, prepend=-1))
    lengths, running = np.diff(firsts, append=len(bins)), found.totals.cumsum()
    running -= (running - found.totals)[firsts].repeat(lengths)
    is_below = 2 * running < running[firsts + lengths - 1].repeat(lengths)
    medians = found.values[firsts + np.add.reduceat(is_below, firsts, dtype=np.int64)] + 0.0
    yield from np.split(medians, np.flatnonzero(np.diff(columns[firsts])) + 1)


_EMPTY = Column("empty")
