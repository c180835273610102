"""A table that comes in batches, from a source that can be read again and must then give the same.

The first pass keeps a summary, so that inferring a schema seldom needs a pass of its own.
"""

import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import count
from typing import Any, TypeAlias

import numpy as np

from tallyboost.data.binning import cuts
from tallyboost.data.binning.convert import chunk_rows, float_type, ordered_floats
from tallyboost.data.binning.levels import LevelCounter, LevelCounts
from tallyboost.data.binning.sample import ColumnSample, join
from tallyboost.data.binning.scratch import sample_bytes
from tallyboost.data.binning.sparse_binner import Nonzeros, is_mostly_zeros, tile_entries
from tallyboost.data.inputs.columns import (
    Categories,
    Numbers,
    Ordered,
    Times,
    Values,
    numbers_of,
    sorted_distinct,
    take,
    typed,
    with_arrays,
)
from tallyboost.data.inputs.meta_info import MetaInfo
from tallyboost.data.inputs.parts import Outline, read_part
from tallyboost.data.inputs.sparse_rows import SparseRows
from tallyboost.data.inputs.table import Table, check_shape, listed_positions
from tallyboost.exact.weights import Weights
from tallyboost.model.schema import BINS, Column
from tallyboost.utils import paging
from tallyboost.utils.arrays import Array, beside, row_ranges, to_host
from tallyboost.utils.spool import Spool

MakeBatches: TypeAlias = Callable[[], Iterable[Any]]
"""Calling it starts a pass over batches of `(X, y)` or `(X, y, weight)`."""

CHUNK_BYTES = 8 << 20
_CHECKED_ROWS = 1 << 15
_AGAIN = "make_batches must return a fresh iterator of the same batches each time"
_MAX_PIECES = 256
_SPOOLED_ENTRY_BYTES = 16


class FirstPass:
    """A summary of the rows so far: those that may be sampled, and each column's levels or first values.

    The sample's threshold falls as rows arrive, so the rows under it at any time include the final sample.
    """

    def __init__(self, header: Table, listed: set[int]) -> None:
        self._samples = [ColumnSample(header.label(p), p in listed) for p in range(header.n_columns)]
        self._numbers: list[np.ndarray] = []
        self._n_positive = self._n_surely_positive = 0
        self._distinct: dict[int, Ordered] = {}
        """A column of numbers or times has its distinct values here, until they outnumber any bins."""
        self._counters: dict[int, LevelCounter] = {}
        # Of the current chunk: its rows in the sample, and a mask of its rows of positive weight.
        self._rows = np.empty(0, np.int64)
        self._counts: np.ndarray | None = None

    def has_sample_for(self, weights: Weights) -> bool:
        """Return False if a fit gives further rows no weight, as its sample then has rows that are gone."""
        return weights.n_positive >= self._n_surely_positive

    def start_chunk(self, first: int, n_rows: int, weight: np.ndarray | None) -> None:
        """Announce the rows that `add` gets next, a column at a time."""
        if len(self._numbers) >= _MAX_PIECES or sum(map(len, self._numbers[1:])) > cuts.SAMPLE_ROWS // 2:
            self._prune()
        self._counts = None if weight is None or weight.all() else weight > 0
        self._n_positive += n_rows if self._counts is None else int(np.count_nonzero(self._counts))
        # Weights end up as float32, where the tiniest may turn to zero.
        n_sure = n_rows if weight is None else int(np.count_nonzero(weight.astype(np.float32)))
        self._n_surely_positive += n_sure
        rows = cuts.hits(first, first + n_rows, self._n_surely_positive) - first
        self._rows = rows if self._counts is None else rows[self._counts[rows]]
        self._numbers.append(self._rows + first)

    def add(self, position: int, values: Values, place: str) -> None:
        sample = self._samples[position]
        sample.add(values, self._rows, place)
        own = typed(values)
        if sample.is_category:
            counts = None if self._counts is None else self._counts.astype(np.int64)
            self._counters.setdefault(position, LevelCounter()).add(sample.label, values, counts)
        elif not isinstance(own, Categories) and self._is_complete(position):
            self._add_distinct(position, own)

    def _add_distinct(self, position: int, values: Ordered) -> None:
        numbers = with_arrays(numbers_of(values), to_host)
        present = (numbers if self._counts is None else take(numbers, self._counts)).present()
        if not len(present):
            return
        found = _distinct(present, values)
        if position in self._distinct:
            found = join([self._distinct[position], found])
            found = _distinct(numbers_of(found).values, found)
        self._distinct[position] = found

    def _is_complete(self, position: int) -> bool:
        return position not in self._distinct or len(numbers_of(self._distinct[position]).values) < BINS

    def _prune(self) -> None:
        numbers = np.concatenate(self._numbers)
        kept = cuts.are_hits(numbers, self._n_surely_positive)
        self._numbers = [numbers[kept]]
        for sample in self._samples:
            if not sample.is_category:
                sample.pieces = [take(sample.joined(), kept)]

    def samples(self, positions: range, rows: np.ndarray, listed: set[int]) -> list[ColumnSample]:
        """Return the samples of some columns, given the final `rows`."""
        if len(self._numbers) > 1:
            self._prune()
        places = self._numbers[0].searchsorted(rows)
        assert np.array_equal(self._numbers[0][places], rows), "the weights are not those of the batches"
        samples = []
        for position in positions:
            own = self._samples[position]
            pieces = [take(piece, places) for piece in own.pieces]
            samples.append(replace(own, is_listed=own.is_listed or position in listed, pieces=pieces))
        return samples

    def scan_results(
        self,
        columns: Sequence[Column],
        categories: Sequence[int],
        few_values: dict[int, np.ndarray],
        weights: Weights,
        max_bin: int,
    ) -> dict[int, LevelCounts] | None:
        """Do what a scan of all rows would, or return None if the summary is not enough for that."""
        if weights.n_positive != self._n_positive:
            return None
        if any(position in self._distinct or position not in self._counters for position in categories):
            return None  # it had been taken for numbers or times
        if any(self._counters[position].has_overflowed for position in categories):
            return None
        counts = {position: self._counters[position].counts() for position in categories}
        if weights.values is not None and any(len(own.rows) > max_bin for own in counts.values()):
            return None  # they are ordered by weights whose scale was not yet known
        for position in few_values.keys() & self._distinct.keys():
            floats = ordered_floats(self._distinct[position], columns[position])
            assert floats is not None
            few_values[position] = np.union1d(few_values[position], floats.astype(float_type(floats.dtype)))
        if all(self._is_complete(p) or len(values) > max_bin for p, values in few_values.items()):
            return counts
        return None  # converting merged some distinct values


def _distinct(values: np.ndarray, like: Ordered) -> Ordered:
    """Return up to `BINS` distinct values, as numbers or as times in the unit of `like`."""
    numbers = Numbers(sorted_distinct(values)[:BINS].copy())
    return Times(numbers, like.per_second) if isinstance(like, Times) else numbers


@dataclass(eq=False)
class Batches:
    """A source of batches, with the lengths and checksums that every later pass must match."""

    make_batches: MakeBatches
    outline: Outline
    header: Table
    lengths: list[int]
    checksums: list[int]
    scratch: int
    first_pass: FirstPass | None
    """This summary is dropped once a schema has been inferred from it."""
    nonzeros: Nonzeros | None
    """The batches' entries, if all are sparse."""
    alignments: tuple[tuple[Any, ...], ...] = ()
    gpu_array = None

    @classmethod
    def read(
        cls,
        make_batches: MakeBatches,
        scratch: int,
        categorical_features: Sequence[Any] | None = None,
        keeps_sample: bool = True,
        sample_limit: int | None = None,
    ) -> tuple["Batches", MetaInfo]:
        """Make the first pass. Return the batches, and their joined `MetaInfo`.

        With `keeps_sample`, the sample for inferring a schema is kept whole and outside `scratch`. That then
        needs no pass of its own, unless for weighted rows of a column with many levels, or for mixed types.
        A sample that could pass `sample_limit` bytes is not kept: each block of columns then takes a pass.
        Nor is one of batches that are mostly zeros, as it would be dense.
        """
        scratch = min(scratch, CHUNK_BYTES)
        outline, first_pass, n_rows = None, None, 0
        joined = defaultdict[str, _GrowingArray](_GrowingArray)
        lengths, checksums = [], []
        nonzeros: Nonzeros | None = Nonzeros()
        for name, table, info in _read_batches(make_batches, warn=True):
            lengths.append(table.n_rows)
            if not table.n_rows:
                checksums.append(0)
                continue
            check_shape(n_rows + table.n_rows, table.n_columns, f"X up to {name}")
            own = Outline.of(name, table, info)
            outline = own if outline is None else outline.admit(own, "")
            n_sample_bytes = sample_bytes(n_rows + table.n_rows, table.n_columns)
            table = outline.ordered(table)
            matrix = table.sparse if nonzeros else None
            nonzeros = nonzeros.plus(matrix, in_turn=True) if nonzeros and matrix else None
            keeps_sample &= not (matrix and is_mostly_zeros(table.n_rows, table.n_columns, matrix.n_entries))
            if not keeps_sample or (sample_limit is not None and n_sample_bytes > sample_limit):
                first_pass = None
            elif first_pass is None:
                listed = listed_positions(*table.layout, categorical_features)
                first_pass = FirstPass(outline.header(), listed)
            checksums.append(_scan(table, info, scratch, first_pass, n_rows))
            for field in info.arrays():
                joined[field].append(getattr(info, field))
            n_rows += table.n_rows
            del table, info, matrix  # before the source makes the next
        if outline is None:
            raise ValueError(f"X is empty: make_batches gave {len(lengths)} batch(es), and no rows")
        batches = cls(
            make_batches, outline, outline.header(), lengths, checksums, scratch, first_pass, nonzeros
        )
        return batches, outline.info.map_items(lambda field, _: joined[field].finish())

    @property
    def n_rows(self) -> int:
        return sum(self.lengths)

    @property
    def layout(self) -> tuple[tuple[str, ...] | None, int]:
        return self.header.layout

    @property
    def sample_bytes(self) -> int:
        return 0 if self.first_pass is None else sample_bytes(self.n_rows, self.header.n_columns)

    def aligned(self, *alignment: Any) -> "Batches":
        header = self.header.aligned(*alignment)
        nonzeros = self.nonzeros if header is self.header else None  # they were counted in other columns
        alignments = (*self.alignments, alignment)
        return replace(self, header=header, first_pass=None, nonzeros=nonzeros, alignments=alignments)

    def matrices(self) -> Iterator[tuple[int, SparseRows]]:
        """Make another pass over batches that have `nonzeros`."""
        for first, table in self.tables():
            if (matrix := table.sparse) is None:
                raise ValueError(f"X{table.place} is not sparse, but was on the first pass: {_AGAIN}")
            yield first, matrix
            del table, matrix

    def repeatable(self, size: int) -> Iterable[tuple[int, SparseRows]]:
        """Return `matrices` for many passes: in tiles of `size` from a temporary file, if it fits."""
        assert self.nonzeros is not None
        try:
            paging.check_room(_SPOOLED_ENTRY_BYTES * (self.nonzeros.n_entries + self.n_rows))
        except OSError:
            return _Passes(self.matrices)

        def tiles() -> Iterator[tuple[int, SparseRows]]:
            for first, matrix in self.matrices():
                for rows, tile in matrix.tiles(slice(0, matrix.shape[0]), size):
                    yield first + int(rows[0]), SparseRows(tile)
                del matrix

        return Spool(tiles())

    def tables(self) -> Iterator[tuple[int, Table]]:
        """Make another pass. Each table is valid until the next."""
        first = number = 0
        for name, table, info in _read_batches(self.make_batches, warn=False):
            if number == len(self.lengths):
                raise ValueError(f"{name} was not there on the first pass: {_AGAIN}")
            if table.n_rows != self.lengths[number]:
                raise ValueError(
                    f"{name} has {table.n_rows:,} rows, "
                    f"but had {self.lengths[number]:,} on the first pass: {_AGAIN}"
                )
            if table.n_rows:
                self.outline.admit(Outline.of(name, table, info), "on a later pass, ")
                table = self.outline.ordered(table)
                if _scan(table, info, self.scratch) != self.checksums[number]:
                    raise ValueError(f"{name} has other values than on the first pass: {_AGAIN}")
                for alignment in self.alignments:
                    table = table.aligned(*alignment)
                yield first, table
            first, number = first + table.n_rows, number + 1
            del table, info
        if number < len(self.lengths):
            raise ValueError(
                f"batch {number} is missing: the first pass had {len(self.lengths)} batch(es), "
                f"and a later one {number}. {_AGAIN}"
            )


@dataclass(frozen=True)
class _Passes:
    """Matrices that are read anew for each loop over them."""

    start: Callable[[], Iterator[tuple[int, SparseRows]]]

    def __iter__(self) -> Iterator[tuple[int, SparseRows]]:
        return self.start()


def _read_batches(make_batches: MakeBatches, warn: bool) -> Iterator[tuple[str, Table, MetaInfo]]:
    if not callable(make_batches):
        raise TypeError(
            "make_batches must be a function that returns a fresh iterator of batches, "
            f"as they are read more than once, but got {type(make_batches).__name__}"
        )
    numbers = count()  # `enumerate` would hold on to each batch while the next is made
    if not isinstance(batches := make_batches(), Iterable) and not hasattr(batches, "__getitem__"):
        raise TypeError(f"make_batches must return an iterator of batches, not {type(batches).__name__}")
    for batch in batches:
        name = f"batch {next(numbers)}"
        if not isinstance(batch, tuple | list) or len(batch) not in (2, 3, 4):
            given = f"{len(batch)} items" if isinstance(batch, tuple | list) else type(batch).__name__
            raise TypeError(f"{name} must be (X, y), (X, y, weight) or (X, y, weight, qid), but got {given}")
        info = MetaInfo(**dict(zip(("y", "weight", "qid"), batch[1:], strict=False)))
        yield name, *read_part(batch[0], info, name, "", warn)
        del batch, info


def _scan(
    table: Table, info: MetaInfo, scratch: int, first_pass: FirstPass | None = None, first: int = 0
) -> int:
    """Return a batch's checksum, and add it to `first_pass` from row `first` on."""
    checksum, matrix = 0, table.matrix
    for array in info.arrays().values():
        checksum = _checksum(array, checksum)
    is_summed = True
    if isinstance(matrix, np.ndarray):
        checksum = _checksum(matrix, checksum)
    elif entries := matrix if isinstance(matrix, SparseRows) else table.sparse:
        for _, tile in entries.tiles(slice(0, table.n_rows), tile_entries(scratch)):
            for array in (tile.indptr, tile.indices, tile.data):
                checksum = _checksum(array, checksum)
    else:
        is_summed = False
    if is_summed and not first_pass:
        return checksum
    with beside(table.gpu_array):
        for rows in row_ranges(table.n_rows, chunk_rows(table, range(table.n_columns), scratch)):
            if first_pass:
                first_pass.start_chunk(first + rows.start, rows.stop - rows.start, info.take(rows).weight)
            for position in range(table.n_columns):
                values = table.column(position, rows)
                if first_pass:
                    first_pass.add(position, values, table.place)
                if not is_summed:
                    checksum = _column_checksum(values, checksum)
    return checksum


def _column_checksum(values: Values, checksum: int) -> int:
    """Add a column to `checksum`. Categories count by their text, as their codes may differ each time."""
    if isinstance(values, Categories):
        given = Categories(to_host(values.codes), values.levels)
        if len(given.levels) > len(given.codes):
            used, codes = np.unique(given.codes, return_inverse=True)
            given = Categories(np.where(given.codes < 0, -1, codes), [given.levels[code] for code in used])
        return _checksum(given.look_up(_hashes(given.levels), 0), checksum)
    numbers = numbers_of(values)
    array = to_host(numbers.values)
    if numbers.missing is not None:
        missing = to_host(numbers.missing)
        checksum, array = _checksum(missing, checksum), array[~missing]
    return _checksum(array, checksum ^ (values.per_second if isinstance(values, Times) else 0))


def _hashes(objects: Sequence[Any]) -> np.ndarray:
    return np.fromiter(map(hash, map(str, objects)), np.int64, len(objects))


def _checksum(array: Array, checksum: int) -> int:
    row_size = array.size // max(len(array), 1)
    for rows in row_ranges(len(array), _CHECKED_ROWS // max(row_size, 1)):
        block = array[rows]
        if block.dtype.kind in "OT":
            block = _hashes(block.ravel().tolist())
        elif block.dtype.kind == "f" and block.itemsize > 8:  # its padding is arbitrary
            block = block.astype(np.float64)
        checksum = zlib.crc32(np.ascontiguousarray(block).view(np.uint8).data, checksum)
    return checksum


class _GrowingArray:
    """An array that takes copies of others, end to end. It grows in place, so it is never held twice."""

    def __init__(self) -> None:
        self._array, self._length = np.empty(0), 0

    def append(self, rows: np.ndarray) -> None:
        if not self._length:
            self._array = rows[:0].copy()
        self._array = self._array.astype(np.result_type(self._array, rows), copy=False)
        stop = self._length + len(rows)
        if stop > len(self._array):
            self._array.resize((stop + stop // 16, *rows.shape[1:]), refcheck=False)
        self._array[self._length : stop], self._length = rows, stop

    def finish(self) -> np.ndarray:
        self._array.resize((self._length, *self._array.shape[1:]), refcheck=False)
        return self._array
