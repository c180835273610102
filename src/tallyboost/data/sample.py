"""Collecting a column's values in the rows of the sample, and its type, from tables that may differ."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from tallyboost.arrays import beside, namespace, row_ranges, to_host
from tallyboost.backends.threads import ThreadPool
from tallyboost.data.columns import (
    Categories,
    Numbers,
    Objects,
    Ordered,
    Times,
    Values,
    is_empty,
    numbers_of,
    size_of,
    take,
    typed,
    with_arrays,
)
from tallyboost.data.convert import HOLDINGS
from tallyboost.data.reader import chunk_rows
from tallyboost.data.sparse_rows import SparseRows
from tallyboost.data.table import Table

_NUMBERS, _TIMES, _TEXT = HOLDINGS[Numbers], HOLDINGS[Times], HOLDINGS[Categories]
_NUMBERED_CATEGORIES = "categories of numbers"
_COPY_BYTES = 512 << 10  # transposing is fast only within the cache
_SPARSE_COPY_BYTES = 8 << 20
_GLANCE_ROWS = 256


@dataclass
class ColumnSample:
    label: str
    is_listed: bool
    """Whether `categorical_features` has the column."""
    pieces: list[Ordered] = field(default_factory=list)
    """On the host. Categories have none."""
    types: dict[tuple[str, bool], str] = field(default_factory=dict)
    """What the column held, and whether as Python objects, each with the place where it first did."""

    @property
    def is_category(self) -> bool:
        held = {holds for holds, _ in self.types}
        return bool(held) and (self.is_listed or held not in ({_NUMBERS}, {_TIMES}))

    @property
    def holds_only_times(self) -> bool:
        return {holds for holds, _ in self.types} == {_TIMES}

    def add(self, values: Values, rows: np.ndarray, place: str) -> None:
        """Note the type of some of the column, and keep `rows` of that."""
        own = typed(values)
        if is_empty(own):  # so it has no type
            return self.add_missing(len(rows))
        holds = HOLDINGS[type(own)]
        if isinstance(own, Categories) and not any(isinstance(level, str | bytes) for level in own.levels):
            holds = _NUMBERS if self.is_listed else _NUMBERED_CATEGORIES
        self.note(holds, isinstance(values, Objects), place)
        if not self.is_category and not isinstance(own, Categories):
            self.pieces.append(with_arrays(own, lambda array: to_host(array[namespace(array).asarray(rows)])))

    def add_missing(self, n_rows: int) -> None:
        if not self.is_category:
            self.pieces.append(Numbers(np.zeros(n_rows, bool), np.ones(n_rows, bool)))

    def note(self, holds: str, as_objects: bool, place: str) -> None:
        """Only Python objects may be of several types, which makes them categories."""
        for (before, before_as_objects), before_place in self.types.items():
            if before != holds and not (as_objects and before_as_objects):
                raise ValueError(f"{self.label} holds {holds}{place}, but {before}{before_place}")
        self.types.setdefault((holds, as_objects), place)
        if self.is_category:
            self.pieces.clear()

    def merge(self, other: "ColumnSample") -> None:
        """Add the rows of another worker."""
        for (holds, as_objects), place in other.types.items():
            self.note(holds, as_objects, place)
        if not self.is_category:
            self.pieces += other.pieces

    def joined(self) -> Ordered:
        self.pieces = [join(self.pieces)]
        return self.pieces[0]


def join(pieces: Sequence[Ordered]) -> Ordered:
    """Put pieces end to end, in the type or the unit that holds them all."""
    if len(pieces) == 1:
        return pieces[0]
    per_second = max((piece.per_second for piece in pieces if isinstance(piece, Times)), default=0)
    arrays = [
        piece.ticks.values * (per_second // piece.per_second) if isinstance(piece, Times) else piece.values
        for piece in pieces
    ]
    joined, masks = Numbers(np.concatenate(arrays)), [numbers_of(piece).missing for piece in pieces]
    if any(mask is not None for mask in masks):
        joined.missing = np.concatenate(
            [
                np.zeros(len(array), bool) if mask is None else mask
                for array, mask in zip(arrays, masks, strict=True)
            ]
        )
    return Times(joined, per_second) if per_second else joined


def gather(
    samples: Sequence[ColumnSample],
    table: Table,
    columns: slice,
    rows: np.ndarray,
    threads: ThreadPool,
    scratch: int,
    keepable: int,
) -> None:
    """Add the ascending `rows` of `table` to the samples of `columns`.

    The table may keep `keepable` bytes of converted columns in all.
    """
    with beside(table.gpu_array):
        if table.matrix is not None:
            return _gather_from_matrix(samples, table, columns, rows, threads, scratch)
        keepable -= table.kept_bytes
        for position, sample in enumerate(samples, columns.start):
            if table.n_rows > chunk_rows(table, scratch):
                _gather_by_chunks(sample, table, position, rows, scratch)
                continue
            values = table.column(position)
            sample.add(values, rows, table.place)
            if not table.is_plain(position) and size_of(values) <= keepable:
                table.kept[position] = values
                keepable -= size_of(values)


def _gather_by_chunks(
    sample: ColumnSample, table: Table, position: int, rows: np.ndarray, scratch: int
) -> None:
    """The first chunk is small, as it is all that most categories need."""
    size = chunk_rows(table, scratch)
    start, stop = 0, min(_GLANCE_ROWS, size)
    while start < table.n_rows:
        values, (first, last) = table.column(position, slice(start, stop)), rows.searchsorted([start, stop])
        sample.add(values, rows[first:last] - start, table.place)
        if isinstance(typed(values), Categories) and not is_empty(values):
            return
        if table.is_plain(position) and not is_empty(values):  # the rest is of the same type
            if not sample.is_category:
                sample.pieces.append(_take_to_host(table.column(position), rows[last:], size))
            return
        start, stop = stop, stop + size
        del values  # before the next are made


def _take_to_host(values: Values, rows: np.ndarray, size: int) -> Numbers:
    assert isinstance(values, Numbers)
    if isinstance(values.values, np.ndarray):
        return take(values, rows)
    xp, taken = namespace(values.values), np.empty(len(rows), values.values.dtype)
    for some in row_ranges(len(rows), size):
        taken[some] = to_host(values.values[xp.asarray(rows[some])])
    return Numbers(taken)


def _gather_from_matrix(
    samples: Sequence[ColumnSample],
    table: Table,
    columns: slice,
    rows: np.ndarray,
    threads: ThreadPool,
    scratch: int,
) -> None:
    matrix = table.matrix
    assert matrix is not None
    dtype = matrix.dtype.newbyteorder("=") if matrix.dtype.itemsize <= 8 else np.dtype(np.float64)
    taken = np.empty((len(samples), len(rows)), dtype)
    cost = len(samples) * matrix.dtype.itemsize
    if table.gpu_array is not None:  # only this thread is on the caller's device and stream
        xp = namespace(matrix)
        for some in row_ranges(len(rows), scratch // 2 // (2 * cost + 8)):
            taken[:, some] = to_host(xp.ascontiguousarray(matrix[xp.asarray(rows[some]), columns].T))
    else:
        is_sparse = isinstance(matrix, SparseRows)
        cost = matrix.row_bytes(len(samples)) if is_sparse else cost
        n_threads = 1 if is_sparse else max(scratch // 2 // _COPY_BYTES, 1)
        share = min(scratch // 2, _SPARSE_COPY_BYTES if is_sparse else _COPY_BYTES)
        threads.run(
            lambda some, _: np.copyto(taken[:, some], matrix[rows[some], columns].T),
            row_ranges(len(rows), share // cost),
            n_threads,
        )
    for position, (sample, values) in enumerate(zip(samples, taken, strict=True), columns.start):
        if is_empty(Numbers(values[:_GLANCE_ROWS])) and _is_all_missing(table, position, scratch):
            sample.add_missing(len(rows))
            continue
        sample.note(_NUMBERS, False, table.place)
        if not sample.is_category:
            sample.pieces.append(Numbers(values))


def _is_all_missing(table: Table, position: int, scratch: int) -> bool:
    chunks = row_ranges(table.n_rows, chunk_rows(table, scratch))
    return all(is_empty(table.column(position, rows)) for rows in chunks)
