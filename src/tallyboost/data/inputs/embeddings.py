"""Columns of equally long lists, each of which is read as so many columns of numbers."""

import reprlib
import sys
from bisect import bisect_right
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from numbers import Real
from typing import Any

import numpy as np

from tallyboost.data.inputs.columns import (
    ALL_ROWS,
    Numbers,
    Source,
    Values,
    is_missing,
    take,
    typed,
    with_arrays,
)
from tallyboost.data.inputs.frames import from_arrow, is_polars, library_of
from tallyboost.utils.caching import cached_property

NULL = -1
"""This stands for the length of a cell that is missing."""
_LISTS = (list, tuple, np.ndarray)
_MAYBE_LISTS = {*_LISTS, type(...)}  # `cells_of` has `...` for what Polars would be slow to convert


@dataclass(frozen=True)
class Lists:
    """Consecutive rows of an embedding."""

    cells: Numbers
    """The numbers in the lists, as `(lists, length)`."""
    places: np.ndarray | None
    """If some rows are missing, this has each row's list, or -1."""

    @classmethod
    def of(cls, flat: Numbers, is_present: np.ndarray, length: int) -> "Lists":
        flat = flat if is_present.any() else Numbers(np.zeros(length, flat.values.dtype))
        places = None if is_present.all() else np.where(is_present, is_present.cumsum(dtype=np.int32) - 1, -1)
        return cls(with_arrays(flat, lambda array: array.reshape(-1, length)), places)

    def __len__(self) -> int:
        return len(self.cells.values if self.places is None else self.places)

    def read(self, rows: slice, index: int | slice) -> Numbers:
        if self.places is None:
            return take(self.cells, (rows, index))
        found = take(self.cells, (places := self.places[rows], index))
        missing = np.zeros(found.values.shape, bool) if found.missing is None else found.missing
        missing[places < 0] = True
        return Numbers(found.values, missing)


@dataclass(eq=False)
class Embedding:
    """A column of lists. It is checked and flattened when first read, so a spare one may hold anything."""

    length: int
    flatten: Callable[[], list[Lists]]

    @cached_property
    def _chunks(self) -> tuple[list[Lists], list[int]]:
        chunks = self.flatten()
        return chunks, list(accumulate(map(len, chunks), initial=0))

    @property
    def n_rows(self) -> int:
        return self._chunks[1][-1]

    def open_element(self, index: int) -> Source:
        first, *others = self._chunks[0]
        is_view = not others and first.places is None
        return first.read(ALL_ROWS, index) if is_view else partial(self._read, index)

    def cells(self) -> np.ndarray:
        """Return `(rows, length)` Python objects."""
        numbers = self._read(slice(None), ALL_ROWS)
        cells = numbers.values.astype(object)
        if numbers.missing is not None:
            cells[numbers.missing] = None
        return cells

    def _read(self, index: int | slice, rows: slice) -> Numbers:
        chunks, firsts = self._chunks
        start, stop, _ = rows.indices(self.n_rows)
        pieces = [
            chunks[number].read(slice(max(start - firsts[number], 0), stop - firsts[number]), index)
            for number in range(bisect_right(firsts, start) - 1, bisect_right(firsts, stop - 1))
        ]
        values = np.concatenate([piece.values for piece in pieces])
        if all(piece.missing is None for piece in pieces):
            return Numbers(values)
        masks = [np.zeros(own.values.shape, bool) if own.missing is None else own.missing for own in pieces]
        return Numbers(values, np.concatenate(masks))


def embeddings_in_frame(frame: Any, labels: Sequence[Any], name: str) -> dict[int, Embedding]:
    """Return a frame's columns of lists, by position. Errors call the frame `name`."""
    found: dict[int, Embedding | None] = {}
    if library_of(frame) == "pandas":
        for position, dtype in enumerate(frame.dtypes.tolist()):
            if dtype.kind != "O":
                continue
            label = _label(labels[position], name)
            if isinstance(dtype, np.dtype):
                found[position] = _of_objects(frame.iloc[:, position].to_numpy(), label)
            elif hasattr(dtype, "pyarrow_dtype") and is_embedding_type(dtype.pyarrow_dtype):
                found[position] = _of_arrow(frame.iloc[:, position].array.__arrow_array__().chunks, label)
    elif is_polars(frame):
        polars = sys.modules["polars"]
        for position, dtype in enumerate(frame.dtypes):
            if type(dtype) in (polars.List, polars.Array) and (
                dtype.inner.is_numeric() or dtype.inner in (polars.Boolean, polars.Null)
            ):
                chunks = [chunk.to_arrow() for chunk in frame.to_series(position).get_chunks()]
                found[position] = _of_arrow(chunks, _label(labels[position], name))
    elif (pa := sys.modules.get("pyarrow")) and isinstance(frame, pa.Table | pa.RecordBatch):
        for position, kind in enumerate(frame.schema.types):
            if kind.num_fields and is_embedding_type(kind):
                chunks = pa.table(frame).column(position).chunks
                found[position] = _of_arrow(chunks, _label(labels[position], name))
    return {position: own for position, own in found.items() if own}


def embeddings_in_cells(cells: np.ndarray, labels: Sequence[Any], name: str) -> dict[int, Embedding]:
    """Return the columns of lists among `(rows, columns)` Python objects."""
    found = map(_of_objects, cells.T, (_label(label, name) for label in labels))
    return {position: own for position, own in enumerate(found) if own}


def may_hold_lists(cells: np.ndarray | None) -> bool:
    return cells is None or not _MAYBE_LISTS.isdisjoint(map(type, cells.flat))


def _label(column: Any, name: str) -> str:
    return f"column {str(column)!r} of {name}"


def _is_list(cell: Any) -> bool:
    return isinstance(cell, _LISTS) and getattr(cell, "ndim", 1) > 0


def _of_objects(cells: np.ndarray, label: str) -> Embedding | None:
    first = next((cell for cell in cells if (len(cell) if _is_list(cell) else not _is_null(cell))), None)
    if first is None or not _is_list(first):
        return None
    if isinstance(first, tuple) and any(isinstance(item, str) for item in first):  # a compound category
        return None
    return Embedding(len(first), lambda: [_flatten_objects(cells, len(first), label)])


def _is_null(cell: Any) -> bool:
    return not hasattr(cell, "__len__") and is_missing(cell)


def _flatten_objects(cells: np.ndarray, length: int, label: str) -> Lists:
    lengths = np.full(len(cells), NULL)
    for row, cell in enumerate(cells):
        if _is_list(cell):
            lengths[row] = len(cell)
        elif not _is_null(cell):
            raise TypeError(f"{label} holds lists, but row {row} has {reprlib.repr(cell)}")
    _check_lengths(lengths, length, label)
    lists = cells[is_present := lengths != NULL].tolist()
    try:
        matrix = np.array(lists)
    except ValueError:  # some hold further lists
        matrix = np.empty(0)
    if matrix.ndim != 2 or matrix.dtype.kind not in "biuf":
        for row in np.flatnonzero(is_present).tolist():
            for value in cells[row]:
                if not (type(value) is float or isinstance(value, Real | np.bool_) or _is_null(value)):
                    raise TypeError(
                        f"{label} has {reprlib.repr(value)} in the list in row {row}, "
                        "but a list must hold only numbers"
                    )
        matrix = np.array([[np.nan if is_missing(value) else value for value in own] for own in lists], float)
    return Lists.of(Numbers(matrix), is_present, length)


def _check_lengths(lengths: np.ndarray, length: int, label: str) -> None:
    if (is_uneven := ~np.isin(lengths, (NULL, length))).any():
        row, usual = is_uneven.argmax(), (lengths == length).argmax()
        raise ValueError(
            f"{label} has a list of {lengths[row]:,} in row {row}, but one of {length:,} in row {usual}: "
            "all its lists must be equally long"
        )


def is_embedding_type(kind: Any) -> bool:
    """Tell whether an Arrow type is a list of numbers."""
    types = sys.modules["pyarrow"].types
    if not (types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind)):
        return False
    tests = (types.is_floating, types.is_integer, types.is_boolean, types.is_decimal, types.is_null)
    return any(test(kind.value_type) for test in tests)


def list_lengths(array: Any) -> np.ndarray:
    """Return the length of each cell of an Arrow array, or `NULL`."""
    if array.null_count == len(array):
        return np.full(len(array), NULL)
    return array.value_lengths().fill_null(NULL).to_numpy()


def first_length(chunks: Iterable[Any]) -> int:
    """Return the length of the first list that is not empty, or 0. A type may state it."""
    for chunk in chunks:
        if length := getattr(chunk.type, "list_size", 0):
            return length
        if (is_filled := (lengths := list_lengths(chunk)) > 0).any():
            return int(lengths[is_filled.argmax()])
    return 0


def flatten_arrow(array: Any, length: int, read: Callable[[Any], Values] = from_arrow) -> Lists:
    """Flatten an Arrow array whose lists all have `length`. Numbers without nulls are not copied."""
    is_present = array.is_valid().to_numpy(zero_copy_only=False)
    flat = typed(read(array.flatten())) if is_present.any() else Numbers(np.empty(0, np.int8))
    assert isinstance(flat, Numbers)
    return Lists.of(flat, is_present, length)


def _of_arrow(chunks: Sequence[Any], label: str) -> Embedding | None:
    def flatten() -> list[Lists]:
        _check_lengths(np.concatenate(list(map(list_lengths, chunks))), length, label)
        return [flatten_arrow(chunk, length) for chunk in chunks if len(chunk)]

    return Embedding(length, flatten) if (length := first_length(chunks)) else None
