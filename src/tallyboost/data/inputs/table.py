"""One interface to every kind of `X`: arrays, sparse matrices and frames, on the host or on a GPU."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import Any

import numpy as np
from scipy import sparse

from tallyboost.backends import adopt_gpu_array
from tallyboost.data.binning.sparse_binner import is_mostly_zeros
from tallyboost.data.inputs import nonzeros
from tallyboost.data.inputs.columns import (
    ALL_ROWS,
    Categories,
    Numbers,
    Source,
    SparseColumn,
    Text,
    Values,
    from_array,
    is_empty,
    is_missing,
    open_array,
    size_of,
    storage,
    take,
)
from tallyboost.data.inputs.embeddings import (
    Embedding,
    embeddings_in_cells,
    embeddings_in_frame,
    may_hold_lists,
)
from tallyboost.data.inputs.frames import cells_of, library_of, open_frame
from tallyboost.data.inputs.records import has_records, is_renamed, read_records
from tallyboost.data.inputs.sparse_rows import SparseRows, with_entries_on_host
from tallyboost.model.elements import (
    count_user_columns,
    elements,
    embedding_lengths,
    expanded,
    user_names,
)
from tallyboost.utils import limits
from tallyboost.utils.arrays import Array
from tallyboost.utils.caching import cached_property
from tallyboost.utils.lazy import refuse_lazy

MAX_ROWS = 2**31 - 2**16
"""Row numbers are int32, with room for kernels to step past the last."""
_MAX_LISTED = 10
_FEW_ROWS = 8  # whose cells, which a prediction needs anyway, are quicker to look at than a frame's types


@dataclass(frozen=True, eq=False)
class Table:
    """A view of the user's table. Nothing is converted until it is read, and then only the rows asked for."""

    n_rows: int
    n_columns: int
    names: tuple[str, ...] | None
    open_column: Callable[[int], Source]
    matrix: Array | SparseRows | None = None
    """This is the whole table, if that is one array of numbers."""
    gpu_array: Array | None = None
    """This is some of the table's memory, if that is on a GPU."""
    numbered: bool = False
    """The table is a frame whose columns are labelled 0, 1, 2 and so on, which count as no names."""
    place: str = ""
    """Errors name one of several tables by this, as in " in batch 3"."""
    cells: Callable[[], np.ndarray | None] = lambda: None
    """This returns the whole table as an array of Python objects, if that is quick for few rows."""
    wholes: dict[str, Callable[[], Values]] = field(default_factory=dict)
    """Each embedding's name has what reads its cells whole, as they may be compound ids."""
    follows_zeros: bool = False
    """The table is a batch or a partition of a set whose first one `looks_sparse`."""
    kept: dict[int, Values] = field(default_factory=dict, init=False)
    """Columns that were converted to infer the schema stay here until binning, while there is room."""

    @property
    def layout(self) -> tuple[tuple[str, ...] | None, int]:
        return self.names, self.n_columns

    @cached_property
    def sparse(self) -> SparseRows | None:
        """The table's non-zeros, if sparse bins can be made from them. A dense table may take a pass."""
        if isinstance(self.matrix, SparseRows):
            return self.matrix if self.matrix.is_exact else None
        if self.gpu_array is not None or not (self.follows_zeros or self.looks_sparse):
            return None
        return nonzeros.count_nonzeros(self._read_nonzeros, self.n_rows, self.n_columns)

    @cached_property
    def is_dense(self) -> bool:
        """The table stores every cell, unlike a sparse matrix or a frame with sparse columns."""
        if self.matrix is not None or self.gpu_array is not None:
            return not isinstance(self.matrix, SparseRows)
        return not any(isinstance(self._source(p), SparseColumn) for p in range(self.n_columns))

    @cached_property
    def looks_sparse(self) -> bool:
        """The table is a frame or an array on the host whose non-zeros are worth counting."""
        if self.gpu_array is not None or isinstance(self.matrix, SparseRows):
            return False
        if not is_mostly_zeros(self.n_rows, self.n_columns, 0):
            return False
        return not self.is_dense or nonzeros.starts_with_zeros(
            self._read_nonzeros, self.n_rows, self.n_columns
        )

    @property
    def _read_nonzeros(self) -> nonzeros.Read:
        matrix: Any = self.matrix
        return nonzeros.reader(matrix, self._source, self.n_columns)

    @property
    def kept_bytes(self) -> int:
        return sum(map(size_of, self.kept.values()))

    def tables(self) -> Iterator[tuple[int, "Table"]]:
        """Yield the number of the first row and the table, as `Parts` and `Batches` do for each of theirs."""
        yield 0, self

    def label(self, position: int) -> str:
        return f"column {self.names[position]!r}" if self.names else f"column {position}"

    def is_plain(self, position: int) -> bool:
        """Tell whether a column is an array of numbers, with only NaN for missing values."""
        if self.matrix is not None:
            return True
        source = self._source(position)
        return isinstance(source, Numbers) and source.missing is None

    def is_held(self, position: int) -> bool:
        """Tell whether a column is in memory whole, so that all chunks of a category have the same levels."""
        return position in self.kept or not callable(self._source(position))

    def is_coded(self, position: int) -> bool:
        """Tell whether a column is held whole as codes, so that reading it makes no Python objects."""
        return type(self.kept.get(position) or self._source(position)) in (Categories, Text)

    def column(self, position: int, rows: slice = ALL_ROWS) -> Values:
        rows = ALL_ROWS if len(range(self.n_rows)[rows]) == self.n_rows else rows
        source = self.kept.get(position) or self._source(position)
        if not callable(source):
            return source if rows == ALL_ROWS else take(source, rows)
        try:
            return source(rows)
        except (TypeError, ValueError, OverflowError) as error:
            kind = TypeError if isinstance(error, TypeError) else ValueError
            raise kind(f"cannot read {self.label(position)}{self.place}: {error}") from error

    @cached_property
    def _source(self) -> Callable[[int], Source]:
        """This opens each column once. It does not hold the table, so `sparse` makes no cycle with it."""
        return cache(self.open_column)

    def aligned(self, names: tuple[str, ...] | None, n_columns: int, name: str, expecter: str) -> "Table":
        """Return the columns of the training table: by name where both sides have names, else by position."""
        if (names, n_columns) == self.layout and not self.numbered:
            return self
        wanted = names or tuple(map(str, range(n_columns)))
        own = tuple(map(str, range(self.n_columns))) if self.numbered else self.names
        by_name = self.names and (names or set(self.names) & set(wanted))  # no names means 0, 1, ...
        if own and (by_name or set(own) == set(wanted)):
            if is_renamed(own, wanted):
                own = wanted
            positions = {column: position for position, column in enumerate(own)}
            blanks = _match_embeddings(own, wanted, positions, name)
            if absent := user_names([column for column in wanted if column not in positions]):
                listed = some_names(absent)
                raise ValueError(f"{name} lacks {len(absent)} of the columns seen in training: {listed}")
            order = [positions[column] for column in wanted]
            table = self._with_blanks(blanks, name) if blanks else self
            return replace(
                self,
                n_columns=len(wanted),
                names=wanted,
                open_column=lambda position: table.open_column(order[position]),
                cells=lambda: None if (cells := table.cells()) is None else cells[:, order],
            )
        if self.n_columns != len(wanted):
            raise ValueError(
                f"{name} has {self.n_columns} features, "
                f"but {expecter} is expecting {len(wanted)} features as input."
                + (" An array has an embedding's elements side by side." if embedding_lengths(names) else "")
            )
        return self

    def _with_blanks(self, blanks: list[int], name: str) -> "Table":
        """Return a table that refuses values in `blanks`. It waits, as Dask aligns made-up rows first."""

        @cache
        def blank(position: int) -> Values:
            if not is_empty(values := self.column(position)):
                raise ValueError(f"{self.label(position)} of {name} must hold lists, but has single values")
            return values

        def cells() -> np.ndarray | None:
            for position in blanks:
                blank(position)
            return self.cells()

        return replace(
            self, open_column=lambda p: blank(p) if p in blanks else self.open_column(p), cells=cells
        )

    def expanded(self, embeddings: dict[int, Embedding], name: str) -> "Table":
        """Return a table with the elements of `embeddings`, in the place of the columns at their keys."""
        if not embeddings:
            return self
        own = self.names or tuple(map(str, range(self.n_columns)))
        counts = [embeddings[p].length if p in embeddings else 1 for p in range(self.n_columns)]
        limits.check(sum(counts), limits.MAX_COLUMNS, name, "columns", "an element of a list counts as one")
        names = expanded(own, {own[position]: counts[position] for position in embeddings})
        _check_distinct(names, name)
        stops = np.cumsum(counts)

        def open_column(position: int) -> Source:
            source = int(stops.searchsorted(position, "right"))
            if source in embeddings:
                return embeddings[source].open_element(int(position - stops[source]) + counts[source])
            return self.open_column(source)

        def cells() -> np.ndarray | None:
            if (found := self.cells()) is None:
                return None
            found = found.repeat(counts, axis=1)
            for position, embedding in embeddings.items():
                try:
                    found[:, stops[position] - embedding.length : stops[position]] = embedding.cells()
                except (TypeError, ValueError):  # which matters only if the column is read
                    return None
            return found

        wholes: dict[str, Callable[[], Values]] = {own[p]: partial(self.column, p) for p in embeddings}
        return Table(self.n_rows, len(names), names, open_column, cells=cells, wholes=wholes)


def _match_embeddings(
    own: Sequence[str], wanted: Sequence[str], positions: dict[str, int], name: str
) -> list[int]:
    """Refuse lists of other lengths than are wanted, and return the columns that have none but should.

    Those may be missing throughout, so `positions` gets them for all their elements.
    """
    lengths, blanks = embedding_lengths(wanted), []
    for column, length in embedding_lengths(own).items():
        if lengths.get(column, length) != length or column in wanted:
            before = f"lists of {lengths[column]:,}" if column in lengths else "no lists"
            raise ValueError(
                f"column {column!r} of {name} starts with a list of {length:,}, but held {before} in training"
            )
    for column, length in lengths.items():
        if column in positions:
            blanks.append(positions[column])
            positions |= dict.fromkeys(elements(column, length), positions[column])
    return blanks


def as_table(data: Any, name: str = "X") -> Table:
    table = open_table(data, name)
    check_shape(table.n_rows, table.n_columns, name)
    return table


def open_table(data: Any, name: str) -> Table:
    """Return any kind of `X` as a table, which may be empty."""
    refuse_lazy(data, name)
    if isinstance(data, Table):
        return data
    if (frame := open_frame(data)) is not None:
        labels, n_rows, open_column = frame
        is_short = 0 < n_rows <= _FEW_ROWS
        few = cells_of(data) if is_short else None
        table = _from_frame(
            data, labels, n_rows, open_column, lambda: few if is_short else cells_of(data), name
        )
        return table.expanded(embeddings_in_frame(data, labels, name), name) if may_hold_lists(few) else table
    if has_records(data):
        labels, cells = read_records(data, name)
        table = _from_frame(data, labels, len(cells), lambda p: open_array(cells[:, p]), lambda: cells, name)
        return (
            table.expanded(embeddings_in_cells(cells, labels, name), name) if may_hold_lists(cells) else table
        )
    return _from_matrix(with_entries_on_host(data), name)


def check_shape(n_rows: int, n_columns: int, name: str) -> None:
    if 0 in (shape := (n_rows, n_columns)):
        lacking = "sample(s)" if n_rows == 0 else "feature(s)"
        raise ValueError(
            f"{name} is empty: it has 0 {lacking} (shape={shape}) while a minimum of 1 is required."
        )
    limits.check(n_rows, MAX_ROWS, name, "rows")


def listed_positions(
    names: tuple[str, ...] | None,
    n_columns: int,
    listed: Sequence[Any] | None,
    parameter: str = "categorical_features",
) -> set[int]:
    """Return the columns that a parameter lists, by name, by position or as a mask."""
    entries = [] if listed is None else list(listed)
    if entries and all(isinstance(entry, bool | np.bool_) for entry in entries):
        if len(entries) != (count := count_user_columns(names, n_columns)):
            raise ValueError(f"{parameter} has {len(entries)} booleans for {count} columns")
        entries = np.flatnonzero(entries).tolist()
    return {column_position(names, n_columns, entry, parameter) for entry in entries}


def column_position(names: tuple[str, ...] | None, n_columns: int, column: str | int, parameter: str) -> int:
    """Find a column by its name, or by its position among the user's. An embedding's elements have names."""
    if not isinstance(column, str):
        count = count_user_columns(names, n_columns)
        if not 0 <= column < count:
            raise ValueError(f"{parameter} has position {column}, but X has {count} columns")
        if not (names and embedding_lengths(names)):
            return int(column)
        column = user_names(names)[column]
    if names and column in names:
        return names.index(column)
    if column in embedding_lengths(names):
        raise ValueError(
            f"{parameter} has column {column!r}, which holds lists: name its elements, such as '{column}[0]'"
        )
    raise ValueError(f"{parameter} names {column!r}, which is not a column of X")


def column_positions(
    names: tuple[str, ...] | None, n_columns: int, column: str | int, parameter: str
) -> range:
    """Find a column as `column_position` does, or all the elements of an embedding."""
    if names and (lengths := embedding_lengths(names)):
        name = column if isinstance(column, str) else dict(enumerate(user_names(names))).get(column)
        if name in lengths:
            return range(first := names.index(f"{name}[0]"), first + lengths[name])
    return range(position := column_position(names, n_columns, column, parameter), position + 1)


def some_names(names: Sequence[str]) -> str:
    """List as many names as an error has room for."""
    return ", ".join(map(repr, names[:_MAX_LISTED])) + (", ..." if len(names) > _MAX_LISTED else "")


def _from_frame(
    data: Any,
    labels: list[Any],
    n_rows: int,
    open_column: Callable[[int], Source],
    cells: Callable[[], np.ndarray | None],
    name: str,
) -> Table:
    is_numbered = all(not is_missing(label) and label == number for number, label in enumerate(labels))
    names = None if is_numbered else tuple(map(str, labels))
    _check_distinct(names or (), name)
    table = Table(n_rows, len(labels), names, open_column, numbered=is_numbered, cells=cells)
    if labels and library_of(data) == "cudf":
        return replace(table, gpu_array=storage(table.column(0, slice(1))))
    return table


def _check_distinct(names: Sequence[str], name: str) -> None:
    if len(set(names)) < len(names):
        repeated = next(column for column, count in Counter(names).items() if count > 1)
        raise ValueError(f"{name} has more than one column named {repeated!r}")


def _from_matrix(data: Any, name: str) -> Table:
    matrix = gpu_array = adopt_gpu_array(data)
    is_masked = isinstance(data, np.ma.MaskedArray) and bool(data.dtype.names or data.mask.any())
    if matrix is None:
        matrix = data if is_masked or sparse.issparse(data) else host_array(data, name)
    open_vector = _open_masked if is_masked else open_array
    if matrix.dtype.names and matrix.ndim == 1:
        fields = matrix.dtype.names
        if nested := [field for field in fields if matrix.dtype[field].shape]:
            raise TypeError(f"a cell must hold one value, but {name} has arrays in {some_names(nested)}")
        return Table(len(matrix), len(fields), fields, lambda position: open_vector(matrix[fields[position]]))
    if matrix.ndim != 2:
        raise ValueError(
            f"{name} must be a 2-D table, but got {type(data).__name__} of shape {matrix.shape}. "
            "Reshape your data with reshape(-1, 1) if it is one column, or reshape(1, -1) if it is one row."
        )
    if matrix.dtype.kind == "c":
        raise ValueError(f"Complex data not supported, in {name}")
    n_rows, n_columns = matrix.shape
    limits.check(n_columns, limits.MAX_COLUMNS, name, "columns", "are its rows and columns swapped?")
    if sparse.issparse(matrix):
        stored = SparseRows(matrix)
        return Table(n_rows, n_columns, None, stored.open_column, stored)
    numbers = matrix if matrix.dtype.kind in "biuf" and not is_masked else None
    objects = matrix if matrix.dtype.kind in "OU" and not is_masked else None
    return Table(
        n_rows,
        n_columns,
        None,
        lambda position: open_vector(matrix[:, position]),
        numbers,
        gpu_array,
        cells=lambda: None if objects is None else objects.astype(object, copy=False),
    )


def _open_masked(vector: Array) -> Source:
    if vector.dtype.kind in "biuf":
        return lambda rows: Numbers(vector.data[rows], np.ma.getmaskarray(vector[rows]))
    return lambda rows: from_array(host_array(vector[rows], "X"))


def host_array(data: Any, name: str) -> np.ndarray:
    """Return a NumPy array in which masked cells are missing, and a list's text and numbers stay apart."""
    refuse_lazy(data, name)
    if isinstance(data, np.ma.MaskedArray):
        if data.dtype.names or not data.mask.any():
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
