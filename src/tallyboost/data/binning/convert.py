"""Reading a table as tiles of floats: categories by position, times in seconds, and NaN for missing.

Arrays of plain numbers need no conversion, so they are one tile. Other columns are converted a few at a
time, for as many rows as fit: each conversion has a fixed cost in the frame's library.
"""

import copy
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np

from tallyboost.data.binning.unseen import Lookalikes, Unseen
from tallyboost.data.inputs.columns import (
    EXACT_INTEGERS,
    HEAD_ROWS,
    NANOSECONDS,
    Categories,
    Numbers,
    Objects,
    Text,
    Times,
    Values,
    canonical_level,
    is_empty,
    is_missing,
    narrowed,
    storage,
    typed,
)
from tallyboost.data.inputs.sparse_rows import SparseRows
from tallyboost.data.inputs.survey import Messages, parsed
from tallyboost.data.inputs.table import Table
from tallyboost.model.matching import LevelIndex
from tallyboost.model.schema import Column
from tallyboost.model.text import digest
from tallyboost.utils.arrays import Array, as_type, namespace, row_ranges
from tallyboost.utils.caching import cached_property

TYPE_NAMES = {Numbers: "numbers", Times: "dates or durations", Categories: "text", Text: "text"}
_HELD = {"number": TYPE_NAMES[Numbers], "time": TYPE_NAMES[Times]}
_PLAIN_TYPES = {str, int, float, bool, type(None)}
_CONVERTED_COLUMNS = 16
# For each cell that is being converted: from a code, on a GPU, and by way of a Python object.
_CODE_BYTES, _GPU_BYTES, _OBJECT_BYTES = 64, 128, 320
_TEXT_COPIES = 4  # in the library's table of levels as that grows, in Python, and in UTF-8
_MIN_MEASURED_ROWS = 1 << 12
_WIDENING_BYTES = 32  # for each cell, in `as_type` on a GPU


class LevelLookup:
    """An index of one column's levels by value, which is built on first use. Threads may share it."""

    def __init__(self, column: Column) -> None:
        self.column, self.lookalikes = column, Lookalikes(column)

    @cached_property
    def positions(self) -> LevelIndex:
        return LevelIndex(self.column.levels)

    @cached_property
    def is_text(self) -> set[bool]:
        """The set has True if any level is text, and False if any is not."""
        return {kind != "number" for kind in self.column.level_types}

    def of_cells(self, cells: list[Any], label: str) -> list[float] | None:
        """Return each cell's position or NaN, or None unless all are missing or plainly of a level's type."""
        if self.column.vocabulary is not None or not _PLAIN_TYPES.issuperset(map(type, cells)):
            return None
        for cell in set(cells):
            if cell is not None and cell == cell and (type(cell) is str) not in self.is_text:
                return None
            if type(cell) is float and abs(cell) >= EXACT_INTEGERS:
                return None  # it may be an integer that pandas has rounded, to put NaN beside it
        found = list(self.positions.find(cells, np.nan))
        if np.nan in found:  # by identity
            present = [(cell, at) for cell, at in zip(cells, found, strict=True) if not is_missing(cell)]
            unseen = [cell for cell, at in present if at != at]
            Unseen(len(unseen), len(present), unseen).warn(label, self.column, self.lookalikes)
        return found


class Converter:
    """A converter reads one column, chunk after chunk, and reuses its mapping of levels while it can."""

    def __init__(self, column: Column, levels: LevelLookup | None = None, warns: bool = False) -> None:
        self.column, self._levels = column, levels or LevelLookup(column)
        self._unseen = Unseen() if warns and column.levels and column.vocabulary is None else None
        self._last_levels: Sequence[Any] | None = None
        self._last_positions: np.ndarray | None = None

    def changes(self, table: Table, position: int) -> bool:
        """Tell whether a column of `table` needs `read`, or else can be binned as it is."""
        if self.column.kind == "empty":
            return table.matrix is None
        return self.column.kind != "number" or bool(self.column.origin) or not table.is_plain(position)

    def read(self, table: Table, position: int, rows: slice) -> Array:
        values = table.column(position, rows)
        if self.column.kind != "empty":
            if self.column.kind == "category":
                converted = self._categories(values)
            elif isinstance(values, Categories) and str in set(map(type, values.levels)):
                label = f"{table.label(position)}{table.place}"
                messages = Messages(
                    f"{label} held {_HELD[self.column.kind]} in training, but now holds text: it"
                )
                converted = ordered_floats(parsed(values, self.column, messages), self.column)
            else:
                converted = ordered_floats(values, self.column)
            if not table.is_held(position):
                self._last_levels = self._last_positions = None
            if converted is not None:
                return converted
            if not is_empty(values):  # a column without values has no type of its own
                raise self._changed_type(table, position, values)
        array = storage(values)
        return namespace(array).full(len(array), np.nan, np.float32)

    def _categories(self, values: Values) -> Array | None:
        if isinstance(values, Times):
            return None
        given = values.as_categories() if isinstance(values, Numbers) else values
        if given.levels is not self._last_levels:
            self._last_levels, self._last_positions = given.levels, self._positions_of(given)
        if self._last_positions is None:
            return None
        if self._unseen:
            self._unseen.add(given, np.isnan(self._last_positions))
        return given.look_up(self._last_positions, np.nan)

    def warn_of_unseen(self, label: str) -> None:
        """With `warns`, tell once if most of the values so far were no levels."""
        if self._unseen:
            self._unseen.warn(label, self.column, self._levels.lookalikes)
            self._unseen = None

    def _positions_of(self, given: Categories) -> np.ndarray | None:
        levels, types = given.levels, set(map(type, given.levels))
        if not types <= {str, int, float}:  # which are equal to their canonical spelling
            levels = list(map(canonical_level, levels))
            types = set(map(type, levels))
        if self.column.vocabulary is not None:
            levels, types = list(map(digest, map(canonical_level, levels))), {str}
        dtype = np.float32 if len(self.column.levels) < 2**24 else np.float64
        positions = np.fromiter(self._levels.positions.find(levels, np.nan), dtype, len(levels))
        if not levels or not np.isnan(positions).all():
            return positions
        # "7" against 7 is a table read with other types, and would make every value look unseen.
        is_other_type = not self._levels.is_text & {kind is str for kind in types}
        return None if is_other_type or isinstance(typed(given), Times) else positions

    def _changed_type(self, table: Table, position: int, values: Values) -> ValueError:
        had_text = True in self._levels.is_text
        before = Times if self.column.kind == "time" else Categories if had_text else Numbers
        now = type(narrowed(values) if isinstance(values, Categories) else values)
        return ValueError(
            f"{table.label(position)} held {TYPE_NAMES[before]} in training, "
            f"but now holds {TYPE_NAMES[now]}{table.place}"
        )


def ordered_floats(values: Values, column: Column) -> Array | None:
    """Convert a column of numbers or times, or return None if `values` are of another type."""
    if isinstance(values, Categories):
        values = values.narrowed if isinstance(values, Objects) else narrowed(values)
    if isinstance(values, Numbers) and column.kind == "number":
        return _with_missing(_less_origin(values.values, column.origin), values.missing)
    if isinstance(values, Times) and column.kind == "time":
        seconds = _less_origin(values.seconds(), column.origin)
        return _with_missing(seconds + values.nanoseconds() / NANOSECONDS, values.ticks.missing)
    return None


def float_type(*dtypes: np.dtype) -> np.dtype:
    """Return float32 if it holds all values of these types, else float64."""
    return np.dtype(np.float32 if all(np.can_cast(dtype, np.float32) for dtype in dtypes) else np.float64)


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


def chunk_rows(table: Table, positions: Iterable[int], scratch: int, n_held: int = 0) -> int:
    """Return how many rows of any of some columns can be converted at once, beside `n_held` of floats."""
    return max(scratch // (max(_cell_bytes(table, position) for position in positions) + 8 * n_held), 1)


def _cell_bytes(table: Table, position: int) -> int:
    if table.matrix is None and table.is_coded(position):
        return _CODE_BYTES
    if table.gpu_array is not None:
        return _GPU_BYTES
    if table.n_rows < _MIN_MEASURED_ROWS or table.matrix is not None or table.is_held(position):
        return _OBJECT_BYTES
    head = table.column(position, slice(HEAD_ROWS))
    levels = head.levels if isinstance(head, Categories) else ()
    length = sum(len(level) for level in levels if isinstance(level, str | bytes))
    return _OBJECT_BYTES + _TEXT_COPIES * length // HEAD_ROWS


class Tile:
    """Some rows of some columns, as the `Floats` that a back end takes.

    The tile of a matrix spans all columns from the first of `positions` to the last.
    """

    def __init__(
        self, table: Table, rows: slice, positions: Sequence[int], converted: dict[int, Array]
    ) -> None:
        self._matrix, self.on_gpu = table.matrix, table.gpu_array is not None
        self.rows, self.converted = rows, converted
        self.positions = positions if self._matrix is None else range(positions[0], positions[-1] + 1)
        self.n_rows, self.n_columns = rows.stop - rows.start, len(self.positions)
        self._xp = namespace(table.gpu_array)
        if self._matrix is None:
            vectors = (converted[p] if p in converted else storage(table.column(p, rows)) for p in positions)
            self._vectors = dict(enumerate(vectors))
        else:
            self._vectors = {position - positions[0]: vector for position, vector in converted.items()}
        dtypes = {source.dtype for source in (*self._vectors.values(), self._matrix) if source is not None}
        self.dtype = float_type(*dtypes)
        self.copies = bool(self._vectors) or isinstance(self._matrix, SparseRows) or dtypes != {self.dtype}
        self.spare_bytes = 0
        if isinstance(self._matrix, SparseRows):
            self.spare_bytes = self._matrix.row_bytes(self.n_columns)
        elif self.on_gpu and self.copies:
            self.spare_bytes = _WIDENING_BYTES * (1 if self._matrix is None else self.n_columns)

    def read(self, rows: slice, buffer: np.ndarray | None = None) -> Array:
        n_rows = rows.stop - rows.start
        if self._matrix is None:
            block = self._allocate(n_rows, buffer).reshape(self.n_columns, n_rows).T
        else:
            start, first = self.rows.start + rows.start, self.positions[0]
            given = self._matrix[start : start + n_rows, first : first + self.n_columns]
            if not self.copies:
                return given
            cells = self._allocate(n_rows, buffer)
            by_row = abs(given.strides[0]) >= abs(given.strides[1])
            block = cells.reshape(given.shape) if by_row else cells.reshape(given.shape[::-1]).T
            block[...] = self._castable(given)
        for offset, vector in self._vectors.items():
            block[:, offset] = self._castable(vector[rows])
        return block

    def narrowed(self, rows: slice) -> "Tile":
        """Return some of this tile's rows, for reading only."""
        tile = copy.copy(self)
        tile.rows = slice(self.rows.start + rows.start, self.rows.start + rows.stop)
        tile.n_rows = rows.stop - rows.start
        tile._vectors = {offset: vector[rows] for offset, vector in self._vectors.items()}
        return tile

    def _allocate(self, n_rows: int, buffer: np.ndarray | None) -> Array:
        size = n_rows * self.n_columns
        return self._xp.empty(size, self.dtype) if buffer is None else buffer[:size]

    def _castable(self, array: Array) -> Array:
        return as_type(array, self.dtype) if self.on_gpu else array


def each_tile(
    visit: Callable[[Tile, int], None],
    table: Table,
    rows: slice,
    positions: Sequence[int],
    converters: Sequence[Converter],
    scratch: int,
) -> None:
    """Call `visit(tile, scratch left)` for tiles that cover `rows` of the ascending `positions`."""
    changed = [position for position in positions if converters[position].changes(table, position)]
    if not changed:
        return visit(Tile(table, rows, positions, {}), scratch)
    n_rows = rows.stop - rows.start
    rows_beside = partial(chunk_rows, table, changed, scratch // 2)
    width = len(changed) if rows_beside(len(changed)) >= n_rows else _CONVERTED_COLUMNS
    groups = [changed[some] for some in row_ranges(len(changed), width)]
    bounds = [0, *np.searchsorted(positions, [group[0] for group in groups[1:]]).tolist(), len(positions)]
    for chunk in row_ranges(n_rows, rows_beside(len(groups[0]))):
        own = slice(rows.start + chunk.start, rows.start + chunk.stop)
        for group, first, last in zip(groups, bounds, bounds[1:], strict=False):
            converted = {position: converters[position].read(table, position, own) for position in group}
            visit(Tile(table, own, positions[first:last], converted), scratch // 2)
            del converted  # before the next are made
