"""Turning a table into one byte for each cell."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass

import numpy as np

from tallyboost import paging
from tallyboost.arrays import Array, beside, namespace, on_gpu, row_ranges, taken_to, to_host
from tallyboost.backends.protocol import Backend
from tallyboost.data.convert import Converter
from tallyboost.data.lookups import Lookups
from tallyboost.data.reader import Tile, each_tile
from tallyboost.data.scratch import Room, backend_beside, less_mappings
from tallyboost.data.table import Table
from tallyboost.model.schema import Schema

_CODE_BYTES = 32  # for each row, to make a column's codes and look them up
_MOST_COPY_BYTES = 64 << 20


@dataclass(frozen=True)
class BinnedTable:
    schema: Schema
    """Without encodings, which each fit learns from its own targets."""
    bins: Array
    """uint8, `(rows, row_width(columns))`."""
    codes: dict[int, Array]
    """For each column with many levels, int32: 0 for missing, else 1 + the level's position."""

    @property
    def n_rows(self) -> int:
        return len(self.bins)

    @property
    def layout(self) -> tuple[tuple[str, ...] | None, int]:
        return self.schema.layout

    @property
    def gpu_array(self) -> Array | None:
        return self.bins if on_gpu(self.bins) else None

    def copy_features(self, schema: Schema, backend: Backend, bins: Array, scratch: int, rows: slice) -> None:
        """Write `rows`, with the encodings of `schema`, to `bins`."""
        n_columns = len(schema.columns)
        scratch = min(less_mappings(scratch, self.bins, bins) // 2, _MOST_COPY_BYTES)
        for chunk in row_ranges(rows.stop - rows.start, scratch // (self.bins.shape[1] + bins.shape[1] + 4)):
            own = slice(rows.start + chunk.start, rows.start + chunk.stop)
            bins[chunk, :n_columns] = backend.asarray(self.bins[own])[:, :n_columns]
            paging.release(self.bins[own])
            for column, codes in self.codes.items():
                _encode(schema, column, codes[own], backend, bins[chunk], scratch)
                paging.release(codes[own])
            paging.release(bins[chunk])


class Binner:
    """Bins tables whose columns are aligned with a schema. It prepares once for any number of them."""

    def __init__(self, schema: Schema, lookups: Lookups | None = None) -> None:
        self.schema, self._lookups = schema, lookups or Lookups(schema)
        self._converters = list(map(Converter, schema.columns, self._lookups.levels))

    def write(
        self,
        table: Table,
        rows: slice,
        backend: Backend,
        bins: Array,
        codes: Mapping[int, np.ndarray],
        scratch: int,
    ) -> None:
        """Write the features of `rows` to `bins`, and their codes to those of `codes` that are given."""
        room = Room.of(less_mappings(scratch, bins), table.n_columns, backend.on_gpu)
        on_host = table.gpu_array is None
        place = nullcontext(backend) if on_host else backend_beside(table.gpu_array, backend)

        def visit(tile: Tile, left: int) -> None:
            own = slice(tile.rows.start - rows.start, tile.rows.stop - rows.start)
            left = room.gpu if backend.on_gpu and on_host else left  # all that is converted is on the host
            if home is backend:
                backend.ingest().bin_table(tile, self._cuts_of(tile), bins[own], tile.positions[0], left)
            else:
                self._bin_elsewhere(tile, home, backend, bins[own], left)
            for position, values in tile.converted.items():
                if self.schema.columns[position].has_many_levels:
                    found = namespace(values).where(values == values, values + 1, 0).astype(np.int32)
                    if position in codes:
                        codes[position][own] = to_host(found)
                    _encode(self.schema, position, found, backend, bins[own], left)

        with place as home:
            each_tile(visit, table, rows, range(table.n_columns), self._converters, room.on(not on_host))
        table.kept.clear()

    def _bin_elsewhere(self, tile: Tile, home: Backend, backend: Backend, bins: Array, scratch: int) -> None:
        """A table on a GPU is binned there, wherever the bins go next: they are smaller than its floats."""
        columns = slice(tile.positions[0], tile.positions[-1] + 1)
        for rows in row_ranges(tile.n_rows, scratch // 2 // (tile.n_columns + bins.shape[1])):
            block = home.zeros((rows.stop - rows.start, tile.n_columns), np.uint8)
            home.ingest().bin_table(tile.narrowed(rows), self._cuts_of(tile), block, 0, scratch // 2)
            _put(block, backend, bins[rows], columns)

    def _cuts_of(self, tile: Tile) -> np.ndarray:
        return self._lookups.cuts(tile.dtype)[tile.positions[0] : tile.positions[-1] + 1]


def beside_kept_columns(tables: Sequence[Table], backend: Backend, scratch: int) -> int:
    """Return what the columns that `tables` have kept leave of `scratch`. They go if that is too little."""
    kept = 0 if backend.on_gpu else sum(table.kept_bytes for table in tables)
    if kept <= scratch // 2:
        return scratch - kept
    for table in tables:
        table.kept.clear()
    return scratch


def _encode(schema: Schema, column: int, codes: Array, backend: Backend, bins: Array, scratch: int) -> None:
    """Write the encodings of one column."""
    for feature, encoding in enumerate(schema.encodings, len(schema.columns)):
        if encoding.column == column:
            for rows in row_ranges(len(codes), scratch // (_CODE_BYTES + bins.shape[1])):
                with beside(codes):
                    encoded = taken_to(codes, encoding.level_bins)[codes[rows]]
                _put(encoded, backend, bins[rows], feature)


def _put(block: Array, backend: Backend, bins: Array, columns: slice | int) -> None:
    """Copy a block from any device to some columns of `bins`."""
    with beside(bins):
        bins[:, columns] = backend.asarray(block)
    paging.release(bins)
