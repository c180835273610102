"""Reading a table as blocks of floats, in the way that a schema's columns describe."""

import copy
from collections.abc import Sequence

import numpy as np
from scipy import sparse

from tallyboost.arrays import Array, as_type, namespace
from tallyboost.data.columns import (
    Categories,
    Numbers,
    Times,
    Values,
    canonical_level,
    is_empty,
    narrowed,
    storage,
)
from tallyboost.data.table import Table
from tallyboost.model.schema import Column

_EVERY = slice(None)
_NANOSECONDS = 10**9


class Reader:
    """A table as floats: categories by position, times in seconds, and NaN for missing values."""

    def __init__(
        self, table: Table, columns: Sequence[Column], loaded: dict[int, Values] | None = None
    ) -> None:
        """`loaded` has columns that were read already. It is emptied, to free them one by one."""
        self.n_rows, self.n_columns = table.n_rows, table.n_columns
        self.on_gpu = table.gpu_array is not None
        self.is_sparse = sparse.issparse(table.matrix)
        self._xp = namespace(table.gpu_array)
        self._matrix = table.matrix
        self.vectors: dict[int, Array] = {}
        """The columns that do not come straight from the matrix."""
        for position, column in enumerate(columns):
            if table.matrix is None or column.kind not in ("number", "empty") or column.origin:
                values = loaded.pop(position) if loaded else table.column(position)
                self.vectors[position] = _convert(values, column, table.label(position))
        sources = [*self.vectors.values(), *([] if table.matrix is None else [table.matrix])]
        fits_float32 = all(np.can_cast(source.dtype, np.float32) for source in sources)
        self.dtype = np.dtype(np.float32 if fits_float32 else np.float64)

    def read(self, rows: slice | Array, columns: slice = _EVERY) -> Array:
        positions = range(self.n_columns)[columns]
        if self._matrix is None:
            n_rows = len(range(self.n_rows)[rows]) if isinstance(rows, slice) else len(rows)
            block = self._xp.empty((len(positions), n_rows), self.dtype).T
        else:
            block = self._matrix[rows, columns]
            block = block.toarray() if self.is_sparse else block
            block = as_type(block.copy() if self.vectors else block, self.dtype)
        for position in self.vectors.keys() & positions if self.vectors else ():
            block[:, position - positions.start] = as_type(self.vectors[position][rows], self.dtype)
        return block

    def sparse_sample(self, rows: np.ndarray) -> "Reader":
        """Return some rows of a sparse table, stored so that reading a column does not scan the others."""
        assert self._matrix is not None
        sample = copy.copy(self)
        sample.n_rows, sample._matrix = len(rows), self._matrix[rows].tocsc()
        sample.vectors = {position: vector[rows] for position, vector in self.vectors.items()}
        return sample


def _convert(values: Values, column: Column, label: str) -> Array:
    if column.kind != "empty":
        converted = (_category_positions if column.kind == "category" else _ordered)(values, column)
        if converted is not None:
            return converted
        if not is_empty(values):  # a column without values has no type of its own
            raise _changed_type(label, column, values)
    array = storage(values)
    return namespace(array).full(len(array), np.nan, np.float32)


def _ordered(values: Values, column: Column) -> Array | None:
    if isinstance(values, Categories):
        values = narrowed(values)
    if isinstance(values, Numbers) and column.kind == "number":
        return _with_missing(_less_origin(values.values, column.origin), values.missing)
    if isinstance(values, Times) and column.kind == "time":
        ticks, per_second = values.ticks.values, values.per_second
        nanoseconds = ticks % per_second * (_NANOSECONDS // per_second)  # the same in any unit
        seconds = _less_origin(ticks // per_second, column.origin) + nanoseconds / _NANOSECONDS
        return _with_missing(seconds, values.ticks.missing)
    return None


def _category_positions(values: Values, column: Column) -> Array | None:
    if isinstance(values, Times):
        return None
    given = values.as_categories() if isinstance(values, Numbers) else values
    levels = [canonical_level(level) for level in given.levels]
    # "7" against 7 is a table read with other types, and would make every value look unseen.
    trained_on_text, given_text = ({isinstance(v, str) for v in group} for group in (column.levels, levels))
    if trained_on_text and given_text and not trained_on_text & given_text:
        return None
    positions = {level: position for position, level in enumerate(column.levels)}
    dtype = np.float32 if len(positions) < 2**24 else np.float64
    return given.look_up(np.array([positions.get(level, np.nan) for level in levels], dtype), np.nan)


def _changed_type(label: str, column: Column, values: Values) -> ValueError:
    names = {Numbers: "numbers", Times: "dates or durations", Categories: "text"}
    has_text = any(isinstance(level, str) for level in column.levels)
    before = Times if column.kind == "time" else Categories if has_text else Numbers
    now = type(narrowed(values) if isinstance(values, Categories) else values)
    return ValueError(f"{label} held {names[before]} in training, but now holds {names[now]}")


def _less_origin(values: Array, origin: int) -> Array:
    if not origin:
        return values
    if values.dtype.kind not in "iu" or values.dtype.itemsize < 8:
        return values.astype(np.float64) - float(origin)
    # In halves, as the difference may not fit 64 bits.
    high = (values >> 32).astype(np.int64) - (origin >> 32)
    low = (values & 0xFFFFFFFF).astype(np.int64) - (origin & 0xFFFFFFFF)
    return high * 2.0**32 + low


def _with_missing(values: Array, missing: Array | None) -> Array:
    if missing is None:
        return values
    floats = values.astype(np.promote_types(values.dtype, np.float32), copy=False)
    return namespace(values).where(missing, floats.dtype.type("nan"), floats)
