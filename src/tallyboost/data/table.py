"""One face for every kind of `X`: arrays, sparse matrices and frames, on the host or on a GPU."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from tallyboost.arrays import Array
from tallyboost.backends import adopt_gpu_array
from tallyboost.data.columns import Numbers, Values, from_array, storage
from tallyboost.data.frames import library_of, open_frame

MOST_ROWS = 2**31 - 2**16
"""Row numbers are int32, with room for kernels to step past the last."""


@dataclass(frozen=True)
class Table:
    n_rows: int
    n_columns: int
    names: tuple[str, ...] | None
    read_column: Callable[[int], Values]
    matrix: Array | None = None
    """The whole table, if it is one dense or CSR array of numbers."""
    gpu_array: Array | None = None
    """Some of the table's memory, if that is on a GPU."""
    numbered: bool = False
    """A frame whose columns are labelled 0, 1, 2 and so on, which count as no names."""

    @property
    def layout(self) -> tuple[tuple[str, ...] | None, int]:
        return self.names, self.n_columns

    def label(self, position: int) -> str:
        return f"column {self.names[position]!r}" if self.names else f"column {position}"

    def column(self, position: int) -> Values:
        try:
            return self.read_column(position)
        except (TypeError, ValueError, OverflowError) as error:
            kind = TypeError if isinstance(error, TypeError) else ValueError
            raise kind(f"cannot read {self.label(position)}: {error}") from error

    def aligned(self, names: tuple[str, ...] | None, n_columns: int, name: str, expecter: str) -> "Table":
        """Return the columns of the training table: by name where both sides have names, else by position."""
        wanted = names or tuple(map(str, range(n_columns)))
        own = tuple(map(str, range(self.n_columns))) if self.numbered else self.names
        by_name = self.names and (names or set(self.names) & set(wanted))  # no names means 0, 1, ...
        if own and (by_name or set(own) == set(wanted)):
            positions = {column: position for position, column in enumerate(own)}
            if absent := [column for column in wanted if column not in positions]:
                listed = ", ".join(map(repr, absent[:10])) + (", ..." if len(absent) > 10 else "")
                raise ValueError(f"{name} lacks {len(absent)} of the columns seen in training: {listed}")
            return replace(
                self,
                n_columns=len(wanted),
                names=wanted,
                read_column=lambda position: self.read_column(positions[wanted[position]]),
            )
        if self.n_columns != len(wanted):
            raise ValueError(
                f"{name} has {self.n_columns} features, "
                f"but {expecter} is expecting {len(wanted)} features as input."
            )
        return self


def as_table(data: Any, name: str = "X") -> Table:
    if (frame := open_frame(data)) is not None:
        table = _from_frame(*frame, name, in_gpu_memory=library_of(data) == "cudf")
    else:
        table = _from_matrix(data, name)
    shape = (table.n_rows, table.n_columns)
    if 0 in shape:
        lacking = "sample(s)" if table.n_rows == 0 else "feature(s)"
        raise ValueError(
            f"{name} is empty: it has 0 {lacking} (shape={shape}) while a minimum of 1 is required."
        )
    if table.n_rows > MOST_ROWS:
        raise ValueError(f"{name} has {table.n_rows:,} rows, and the limit is {MOST_ROWS:,}")
    return table


def _from_frame(
    labels: list[Any], n_rows: int, read_column: Callable[[int], Values], name: str, in_gpu_memory: bool
) -> Table:
    names = None if labels == list(range(len(labels))) else tuple(map(str, labels))
    if repeated := [column for column, count in Counter(names or ()).items() if count > 1]:
        raise ValueError(f"{name} has more than one column named {repeated[0]!r}")
    gpu_array = storage(read_column(0)) if in_gpu_memory and labels else None
    return Table(n_rows, len(labels), names, read_column, gpu_array=gpu_array, numbered=names is None)


def _from_matrix(data: Any, name: str) -> Table:
    gpu_array = adopt_gpu_array(data)
    matrix = gpu_array if gpu_array is not None else data if sparse.issparse(data) else host_array(data, name)
    if matrix.dtype.names and matrix.ndim == 1:
        fields = matrix.dtype.names
        return Table(len(matrix), len(fields), fields, lambda position: from_array(matrix[fields[position]]))
    if matrix.ndim != 2:
        raise ValueError(
            f"{name} must be a 2-D table, but got {type(data).__name__} of shape {matrix.shape}. "
            "Reshape your data with reshape(-1, 1) if it is one column, or reshape(1, -1) if it is one row."
        )
    if matrix.dtype.kind == "c":
        raise ValueError(f"Complex data not supported, in {name}")
    n_rows, n_columns = matrix.shape
    if sparse.issparse(matrix):
        rows = sparse.csr_array(matrix)
        return Table(
            n_rows, n_columns, None, lambda position: Numbers(rows[:, [position]].toarray()[:, 0]), rows
        )
    numbers = matrix if matrix.dtype.kind in "biuf" else None
    return Table(
        n_rows, n_columns, None, lambda position: from_array(matrix[:, position]), numbers, gpu_array
    )


def host_array(data: Any, name: str) -> np.ndarray:
    """Like `np.asarray`, but masked cells become missing, and lists of text and numbers keep both."""
    if isinstance(data, np.ma.MaskedArray):
        if data.dtype.names:
            fields = {field: host_array(data[field], name) for field in data.dtype.names}
            return np.rec.fromarrays(list(fields.values()), [(field, a.dtype) for field, a in fields.items()])
        if not data.mask.any():
            return np.asarray(data)
        missing: Any = np.array(None, data.dtype if data.dtype.kind in "fcmM" else object)  # NaN, NaT or None
        return np.where(data.mask, missing, data.data)
    if hasattr(data, "__dlpack__") and not hasattr(data, "__array__"):
        return np.from_dlpack(data)
    try:
        array = np.asarray(data)
    except ValueError as error:
        raise ValueError(f"{name} cannot be read as an array: {error}") from None
    return np.array(data, object) if isinstance(data, list | tuple) and array.dtype.kind in "US" else array
