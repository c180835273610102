"""Turning a table into one byte for each cell, or a Dataset's bins into those of another schema."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from tallyboost.backends.protocol import Backend
from tallyboost.backends.sparse_bins import SparseBins
from tallyboost.data.binning.convert import Converter, LevelLookup, Tile, each_tile
from tallyboost.data.binning.cross_lookup import CrossLookup
from tallyboost.data.binning.scratch import ScratchBudget, backend_beside, less_mappings
from tallyboost.data.binning.sparse_binner import Nonzeros, SparseBinner, as_matrix, rebinner, tile_entries
from tallyboost.data.inputs.table import Table, listed_positions
from tallyboost.data.text import prose
from tallyboost.data.text.documents import ROW_BYTES, Documents, read_documents
from tallyboost.data.text.lookup import text_lookups
from tallyboost.model.matching import codes_in
from tallyboost.model.rounding import rounded_down
from tallyboost.model.schema import BINS, MISSING_BIN, NO_COLUMN, Column, Encoding, Schema
from tallyboost.params import MAX_BINS
from tallyboost.utils import paging
from tallyboost.utils.arrays import Array, beside, namespace, on_gpu, row_ranges, taken_to, to_host
from tallyboost.utils.caching import cached_for_each, cached_property

_CODE_BYTES = 32  # for each row, to make a column's codes and look them up
_MAX_COPY_BYTES = 64 << 20
_COLUMNS_PER_STEP = 32


@dataclass(frozen=True)
class BinnedTable:
    """The bins that a `Dataset` holds, with the schema that they follow."""

    schema: Schema
    """The schema has no encodings, which each fit learns from its own targets."""
    bins: Array
    """The bins are uint8, `(rows, row_width(columns))`, or `SparseBins`."""
    codes: dict[int, Array]
    """Each column with many levels has int32 codes: 0 for missing, else 1 + the level's position."""
    max_bin: int = MAX_BINS
    is_borrowed: bool = False
    """The schema is that of a reference, and was not learned from these rows."""
    documents: dict[int, Documents] = field(default_factory=dict)
    """Each column of free text has its rows' terms, on the host."""

    @property
    def n_rows(self) -> int:
        return len(self.bins)

    @property
    def layout(self) -> tuple[tuple[str, ...] | None, int]:
        return self.schema.layout

    @property
    def gpu_array(self) -> Array | None:
        return self.storage if on_gpu(self.storage) else None

    @property
    def is_sparse(self) -> bool:
        return isinstance(self.bins, SparseBins)

    @property
    def storage(self) -> Array:
        """An array that is where the bins are: on the host, on a GPU or in a file."""
        return self.bins.entries if self.is_sparse else self.bins

    @property
    def nonzeros(self) -> Nonzeros | None:
        return Nonzeros(len(self.bins.entries), self.bins.longest_row) if self.is_sparse else None

    def arrays(self) -> list[Array]:
        of_text = (array for own in self.documents.values() for array in own.arrays)
        return [*(self.bins.arrays if self.is_sparse else [self.bins]), *self.codes.values(), *of_text]

    def without_rows(self) -> "BinnedTable":
        """Return a table on the host with the same columns, which is small enough to send anywhere."""
        codes = {position: np.empty(0, np.int32) for position in self.codes}
        bins = self.bins.take(np.arange(0)) if self.is_sparse else np.empty((0, self.bins.shape[1]), np.uint8)
        return BinnedTable(self.schema, bins, codes, self.max_bin)

    def check_agrees(
        self, max_bin: int, categorical_features: Sequence[Any] | None, text_features: Any
    ) -> None:
        """Refuse binning parameters that come too late to have an effect."""
        if max_bin < MAX_BINS and max_bin != self.max_bin:
            raise ValueError(f"max_bin={max_bin}, but the Dataset was binned with max_bin={self.max_bin}")
        prose.check_agrees(self.schema, text_features, "the Dataset")
        for position in listed_positions(*self.layout, categorical_features):
            if position in self.schema.vocabularies:
                raise ValueError(
                    f"categorical_features lists column {position}, which the Dataset has as free text: "
                    "pass categorical_features to the Dataset"
                )
            if self.schema.columns[position].kind not in ("category", "empty"):
                raise ValueError(
                    f"categorical_features lists column {position}, which the Dataset binned as numbers: "
                    "pass categorical_features to the Dataset"
                )

    def has_features_of(self, schema: Schema) -> bool:
        """Tell whether the bins serve as they are."""
        return not schema.encodings and self.schema.columns == schema.columns

    def gives_features_of(self, schema: Schema, roughly: bool = False) -> bool:
        """Tell whether `copy_features` is exact or, `roughly`, can take each bin's median for its rows."""
        own = self.schema
        has_other_names = own.names and schema.names and own.names != schema.names
        if has_other_names or len(own.columns) != len(schema.columns):
            return False
        found = translation(own, schema)
        return not (found.unknown if roughly else found.inexact)

    def codes_for(self, schema: Schema) -> dict[int, Array]:
        """Return those of its codes that are also the codes of `schema`."""
        return {p: own for p, own in self.codes.items() if self.schema.columns[p] == schema.columns[p]}

    def documents_of(self, position: int, rows: slice) -> Documents:
        if position not in self.documents:  # so all its values are missing
            return Documents(np.zeros(rows.stop - rows.start + 1, np.int64), np.empty(0, np.uint16))
        return self.documents[position][rows]

    def sparse_features(self, schema: Schema, scratch: int, rows: slice) -> SparseBins:
        """Return the features of some `rows` of sparse bins, on the host."""
        tables, bins = translation(self.schema, schema), self.bins.on_host
        if not (tables.bins or schema.encodings):
            return bins if rows == slice(0, self.n_rows) else bins.rows(rows)
        binner = _rebinner(tables, schema, bins.defaults)

        def tiles() -> Iterator[Any]:
            for some, tile in bins.tiles(tile_entries(scratch) // (2 + binner.n_further), rows):
                yield as_matrix(tile, len(schema.columns))
                bins.release(slice(rows.start + some.start, rows.start + some.stop))

        n_entries = int(bins.starts[rows.stop] - bins.starts[rows.start])
        return binner.bin(tiles(), rows.stop - rows.start, n_entries)

    def copy_features(
        self,
        schema: Schema,
        backend: Backend,
        bins: Array,
        codes: Mapping[int, np.ndarray],
        scratch: int,
        rows: slice,
    ) -> None:
        """Write the features of `rows` to `bins`, and their codes to those of `codes` that are given."""
        copy = partial(self._copy_columns, schema, backend)
        cross_lookup(schema).write_after(copy, rows, backend, bins, codes, scratch)
        for lookup in text_lookups(schema):
            for chunk in row_ranges(len(bins), scratch // ROW_BYTES):
                own = slice(rows.start + chunk.start, rows.start + chunk.stop)
                documents = self.documents_of(lookup.column, own)
                _put(lookup.bins(documents), backend, bins[chunk], lookup.numbers)

    def _copy_columns(
        self,
        schema: Schema,
        backend: Backend,
        rows: slice,
        bins: Array,
        codes: Mapping[int, np.ndarray],
        scratch: int,
    ) -> None:
        n_columns, sources = len(schema.columns), schema.feature_columns
        tables = translation(self.schema, schema)
        scratch = min(less_mappings(scratch, self.storage, bins) // 2, _MAX_COPY_BYTES)
        for chunk in row_ranges(rows.stop - rows.start, scratch // (self.bins.shape[1] + bins.shape[1] + 4)):
            own = slice(rows.start + chunk.start, rows.start + chunk.stop)
            block = self.bins.dense(own) if self.is_sparse else self.bins[own]
            bins[chunk, :n_columns] = backend.asarray(block)[:, :n_columns]
            for feature, table in tables.bins.items():
                cells = self._cells(sources[feature], own, block)
                _look_up(table, cells, backend, bins[chunk], feature, scratch)
            for position, out in codes.items():
                for some in row_ranges(own.stop - own.start, scratch // _CODE_BYTES):
                    cells = to_host(self._cells(position, own, block)[some])
                    out[chunk][some] = tables.codes[position][cells] if position in tables.codes else cells
            for array in (block, bins[chunk], *(held[own] for held in self.codes.values())):
                paging.release(array)
            block = cells = array = None  # before the next is made

    def _cells(self, position: int, rows: slice, block: Array) -> Array:
        return self.codes[position][rows] if position in self.codes else block[:, position]


cross_lookup = cached_for_each(CrossLookup)


class Lookups:
    """The tables that binning derives from a schema, each on first use. Threads may share them."""

    def __init__(self, schema: Schema) -> None:
        self.schema = schema
        self._cuts: dict[np.dtype, np.ndarray] = {}

    @cached_property
    def levels(self) -> list[LevelLookup]:
        return [LevelLookup(column) for column in self.schema.columns]

    def cuts(self, dtype: np.dtype) -> np.ndarray:
        """Return `(features with cuts, BINS)`, padded with infinity."""
        if dtype not in self._cuts:
            self._cuts[dtype] = _cut_table(self.schema.feature_cuts, dtype)
        return self._cuts[dtype]


class Binner:
    """A binner prepares once for a schema, and then bins any number of tables that are aligned with it."""

    def __init__(self, schema: Schema, lookups: Lookups | None = None, warns: bool = False) -> None:
        self.schema, self._lookups = schema, lookups or Lookups(schema)
        self._converters = [Converter(levels.column, levels, warns) for levels in self._lookups.levels]
        self._encodings: dict[int, list[tuple[int, Encoding]]] = {}
        for feature, encoding in schema.column_encodings.items():
            self._encodings.setdefault(encoding.column, []).append((feature, encoding))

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
        write = partial(self._write_columns, table, backend)
        cross_lookup(self.schema).write_after(write, rows, backend, bins, codes, scratch)
        for lookup in text_lookups(self.schema):
            for chunk, documents in read_documents(table, lookup.column, lookup.vocabulary, rows, scratch):
                _put(lookup.bins(documents), backend, bins[chunk], lookup.numbers)

    def _write_columns(
        self,
        table: Table,
        backend: Backend,
        rows: slice,
        bins: Array,
        codes: Mapping[int, np.ndarray],
        scratch: int,
    ) -> None:
        room = ScratchBudget.of(less_mappings(scratch, bins), table.n_columns, backend.on_gpu)
        on_host = table.gpu_array is None
        place = nullcontext(backend) if on_host else backend_beside(table.gpu_array, backend)

        def visit(tile: Tile, left: int) -> None:
            own = slice(tile.rows.start - rows.start, tile.rows.stop - rows.start)
            left = room.gpu if backend.on_gpu and on_host else left  # all that is converted is on the host
            self._bin(tile, tile.positions[0], home, backend, bins[own], left)
            for position, encodings in self._encodings.items():
                if position in tile.positions and self.schema.columns[position].kind != "category":
                    converted = {p: values for p, values in tile.converted.items() if p == position}
                    column = Tile(table, tile.rows, [position], converted)
                    for feature, _ in encodings:
                        self._bin(column, feature, home, backend, bins[own], left)
            for position, values in tile.converted.items():
                is_wanted = position in codes or position in self._encodings
                if is_wanted and self.schema.columns[position].kind == "category":
                    found = namespace(values).where(values == values, values + 1, 0).astype(np.int32)
                    if position in codes:
                        codes[position][own] = to_host(found)
                    for feature, encoding in self._encodings.get(position, ()):
                        _look_up(encoding.level_bins, found, backend, bins[own], feature, left)

        with place as home:
            each_tile(visit, table, rows, range(table.n_columns), self._converters, room.beside(table))

    def warn_of_unseen(self, table: Table) -> None:
        """With `warns`, tell of each column whose values so far were mostly no levels."""
        for position, converter in enumerate(self._converters):
            if converter.column.levels:
                converter.warn_of_unseen(table.label(position))

    def _bin(
        self, tile: Tile, first: int, home: Backend, backend: Backend, bins: Array, scratch: int
    ) -> None:
        """Write a tile as the features from `first` on.

        A table on a GPU is binned there, wherever the bins go next: they are smaller than its floats.
        """
        features = slice(first, first + tile.n_columns)
        cuts = self._lookups.cuts(tile.dtype)[features]
        if home is backend:
            return backend.ingest().bin_table(tile, cuts, bins, first, scratch)
        for rows in row_ranges(tile.n_rows, scratch // 2 // (tile.n_columns + bins.shape[1])):
            block = home.zeros((rows.stop - rows.start, tile.n_columns), np.uint8)
            home.ingest().bin_table(tile.narrowed(rows), cuts, block, 0, scratch // 2)
            _put(block, backend, bins[rows], features)


def _look_up(
    table: np.ndarray, codes: Array, backend: Backend, bins: Array, feature: int, scratch: int
) -> None:
    """Write a feature, whose bin for each code is in `table`."""
    for rows in row_ranges(len(codes), scratch // (_CODE_BYTES + bins.shape[1])):
        with beside(codes):
            encoded = taken_to(codes, table)[codes[rows]]
        _put(encoded, backend, bins[rows], feature)


def _put(block: Array, backend: Backend, bins: Array, columns: slice | int) -> None:
    """Copy a block from any device to some columns of `bins`."""
    with beside(bins):
        bins[:, columns] = backend.asarray(block)
    paging.release(bins)


def _cut_table(all_cuts: Sequence[np.ndarray], dtype: np.dtype) -> np.ndarray:
    table = np.empty((len(all_cuts), BINS), dtype)
    for some in row_ranges(len(all_cuts), _COLUMNS_PER_STEP):
        exact = np.full(table[some].shape, np.inf)
        for row, cuts in zip(exact, all_cuts[some], strict=True):
            row[: len(cuts)] = cuts
        table[some] = exact if dtype == exact.dtype else rounded_down(exact)
    return table


class Translation:
    """Tables that take the cells of a Dataset's `own` schema to the codes and bins of another schema.

    A Dataset knows each row's *cell* in a column: its level's code if it keeps codes, and else its bin.
    """

    def __init__(self, own: Schema, schema: Schema) -> None:
        self.codes: dict[int, np.ndarray] = {}
        """Each category has the code of each of its cells."""
        self.bins: dict[int, np.ndarray] = {}
        """Each feature that is not one of the Dataset's as it stands has the bin of each of its cells."""
        self.inexact: set[int] = set()
        """In these columns, the rows of a cell may belong in different bins."""
        self.unknown: set[int] = set()
        """In these inexact columns, the cells have no typical value to go by."""
        of_features = ((run[0].column, run[0].vocabulary) for run in schema.text_runs.values())
        for position, vocabulary in chain(schema.vocabularies.items(), of_features):
            source = own.columns[position]
            self._flag(
                position, source.vocabulary != vocabulary, source.kind != "empty" or bool(source.omitted)
            )
        for position in own.vocabularies.keys() - schema.vocabularies.keys():
            self._flag(position, bool(schema.columns[position].levels), True)
        for feature, position in enumerate(schema.feature_columns.tolist()):
            if position == NO_COLUMN:
                continue
            source, column, target = own.columns[position], schema.columns[position], schema.feature(feature)
            if target is column and (source is column or source == column):
                continue
            if "empty" in (source.kind, column.kind) or source.kind != column.kind:
                self.bins[feature] = np.full(len(source.levels) + len(source.cuts) + 2, MISSING_BIN, np.uint8)
                self.codes[position] = self.bins[feature].astype(np.int32)
                self._flag(position, column.kind != "empty", source.kind != "empty")
            elif column.kind == "category":
                self.bins[feature] = self._level_bins(position, source, column, target.level_bins)
            else:
                assert target.cuts is not None
                self.bins[feature] = self._number_bins(position, source, column, target.cuts)

    def _level_bins(self, position: int, source: Column, column: Column, bins: np.ndarray) -> np.ndarray:
        codes = codes_in(column, source.levels)
        cells = np.arange(len(codes)) if source.has_many_levels else source.level_bins
        self.codes[position] = of_cells = np.zeros(int(cells[-1]) + 1, np.int32)
        of_cells[cells] = codes
        lacks_levels = len(np.unique(codes)) <= len(column.levels)
        is_coarse = (bins[of_cells[cells]] != bins[codes]).any()
        self._flag(position, lacks_levels or is_coarse, not source.level_types & column.level_types)
        return bins[of_cells]

    def _number_bins(self, position: int, source: Column, column: Column, cuts: np.ndarray) -> np.ndarray:
        values, shift = np.append(source.cuts, np.inf), float(source.origin - column.origin)
        if not np.isin(cuts, source.cuts + shift).all():
            self._flag(position, True, source.bin_values is None)
            values = values if source.bin_values is None else source.bin_values
        return np.append(MISSING_BIN, cuts.searchsorted(values + shift) + 1).astype(np.uint8)

    def _flag(self, position: int, is_inexact: bool | np.bool_, is_unknown: bool) -> None:
        if is_inexact:
            self.inexact.add(position)
            self.unknown.update([position] * is_unknown)


def translation(own: Schema, schema: Schema) -> Translation:
    """Return a translation that is kept for as long as both schemas are."""
    kept = _translations_to(schema)
    return kept.get(own) or kept.setdefault(own, Translation(own, schema))


@cached_for_each
def _rebinner(tables: Translation, schema: Schema, defaults: np.ndarray) -> SparseBinner:
    return rebinner(schema, tables.bins, defaults)


@cached_for_each
def _translations_to(_: Schema) -> WeakKeyDictionary[Schema, Translation]:
    return WeakKeyDictionary()
