"""Inferring a schema from the rows of all workers.

A sample of rows gives each column's type, origin and cuts. A scan of all rows then adds levels, and rare
values to the columns that have few. Neither depends on how the rows are split among tables or workers.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import Any, TypeAlias

import numpy as np

from tallyboost.backends.layout import SEARCH_BYTES, UNLISTED_CAPACITY
from tallyboost.backends.protocol import Backend
from tallyboost.data.binning import cuts
from tallyboost.data.binning.batches import Batches
from tallyboost.data.binning.convert import Converter, Tile, chunk_rows, each_tile, ordered_floats
from tallyboost.data.binning.levels import LevelCounter, LevelCounts, RepeatFinder, category, ordered_category
from tallyboost.data.binning.sample import TEXT, TIMES, ColumnSample, gather
from tallyboost.data.binning.scratch import (
    SAMPLED_CELL_BYTES,
    SAMPLED_ROW_BYTES,
    SORTED_ROW_BYTES,
    ScratchBudget,
    backend_beside,
)
from tallyboost.data.binning.text_columns import TextColumns
from tallyboost.data.inputs.columns import (
    Categories,
    Ordered,
    Times,
    Values,
    compact,
    has_huge_integers,
    sorted_distinct,
)
from tallyboost.data.inputs.parts import Parts
from tallyboost.data.inputs.survey import Survey
from tallyboost.data.inputs.table import Table, listed_positions
from tallyboost.data.text.prose import ProseColumns
from tallyboost.exact.weights import Weights
from tallyboost.model.schema import BINS, Column, LevelType, Schema
from tallyboost.params import MAX_BINS
from tallyboost.utils.arrays import Array, beside, row_ranges

_COLUMNS_PER_THREAD = 16
_CELLS_PER_THREAD = 1 << 15
_SORT_BYTES = 24  # for each row of the sample and each thread
_BLOCK_BYTES = 8 << 20
_KEPT_SHARE = 4  # converted columns may take one part in this many of the spare room
_EXCHANGE_COPIES = 3  # a worker's own, their pickles, and all workers'

FewValues: TypeAlias = dict[int, np.ndarray]
"""A column has its distinct values here if its sample has at most `max_bin` of them."""


class SchemaInference:
    """The state of finding one table's schema, which `run` returns. All workers take part.

    The columns in `ordered` take any order that their type has. `keeps_values` asks for `bin_values`.
    """

    def __init__(
        self,
        source: Table | Parts | Batches,
        weights: Weights,
        max_bin: int,
        categorical_features: Sequence[Any] | None,
        backend: Backend,
        scratch: int,
        ordered: Sequence[int] = (),
        keeps_values: bool = False,
        before: Schema | None = None,
        prose: ProseColumns | None = None,
    ) -> None:
        self._text = TextColumns(before.columns if before else ())
        self._parsed: dict[int, Column] = {}
        """A column of text that holds numbers or times has its kind and notation here."""
        self._ordered, self._keeps_values = set(ordered), keeps_values
        self._categories: dict[int, Callable[..., Column]] = {}
        """An ordered category has the function that makes its column here."""
        self._source, self._weights, self._backend = source, weights, backend
        self._comm, self._max_bin = weights.shard.comm, min(int(max_bin), MAX_BINS)
        self._listed = listed_positions(*source.layout, categorical_features)
        self._prose = prose or ProseColumns(source.layout, None, None, None)
        self._prose.check_apart(self._listed)
        self._listed |= self._prose.named
        self._columns = [Column("empty")] * source.layout[1]
        self._room = ScratchBudget.of(scratch, len(self._columns), backend.on_gpu)
        first_pass = source.first_pass if isinstance(source, Batches) else None
        self._first_pass = first_pass if first_pass and first_pass.has_sample_for(weights) else None
        self._few_values: FewValues = {}
        self._keepable = 0
        """Tables on the host may keep so many bytes of converted columns for binning."""

    def run(self) -> Schema:
        rows = cuts.sample_rows(self._weights, self._backend.threads)
        is_whole = self._examine_sample(rows) == self._weights.n_positive
        searched = {} if is_whole else dict(self._few_values)
        scans = self._comm.all_gather((self._scan_all_rows(searched), searched))
        columns = self._columns
        for position in scans[0][0]:
            if position in self._text.with_words:
                self._text.check_words(position, (levels[position].surveyed() for levels, _ in scans))
            make = self._categories.get(position, category)
            made = make([levels[position] for levels, _ in scans], self._max_bin)
            # An id that keeps no level is still a category to the exports.
            columns[position] = made if made.levels else replace(made, omitted=columns[position].omitted)
        counts = {position: [levels[position] for levels, _ in scans] for position in scans[0][0]}
        self._prose.add_vocabularies(
            columns, counts, self._listed, self._source, self._weights, self._room.host
        )
        for position, distinct in self._few_values.items():
            if not is_whole:
                distinct = reduce(np.union1d, [found[position] for _, found in scans])
            if not len(distinct):
                columns[position] = Column("empty")
            elif not is_whole and len(distinct) <= self._max_bin:
                self._cut(position, distinct, np.ones(len(distinct), np.int64))
        if isinstance(self._source, Batches):
            self._source.first_pass = None
        return Schema(tuple(columns), self._source.layout[0])

    def _examine_sample(self, rows: np.ndarray) -> int:
        """Describe the columns, as many at a time as fit, and return the size of all workers' sample."""
        counts, parts = zip(*self._comm.all_gather((len(rows), self._weights.integers(rows))), strict=True)
        weights = None if parts[0] is None else np.concatenate(parts)
        del parts
        n_sampled, threads = max(sum(counts), 1), self._backend.threads
        spare = self._room.host - n_sampled * SAMPLED_ROW_BYTES
        examining, column_bytes = n_sampled * SORTED_ROW_BYTES, n_sampled * SAMPLED_CELL_BYTES
        self._keepable = max(spare - examining - column_bytes, 0) // _KEPT_SHARE
        spare -= self._keepable
        working = max(examining, spare // 2)  # for reading a block of columns, and then for examining it
        width = (spare - working) // (column_bytes * (_EXCHANGE_COPIES if self._comm.size > 1 else 1))
        # Each block scans all columns of a sparse table, so there are few.
        ample = max(_COLUMNS_PER_THREAD * threads.size, len(self._columns) // 8, _BLOCK_BYTES // column_bytes)
        blocks = row_ranges(len(self._columns), min(self._comm.all_gather(min(width, ample))))
        for block in blocks:
            self._examine_columns(block, rows, weights, n_sampled, working)
        self._parsed = self._text.to_parse()
        for block in blocks:
            if any(block.start <= position < block.stop for position in self._parsed):
                self._first_pass = None  # it took them for categories
                self._examine_columns(block, rows, weights, n_sampled, working)
        return sum(counts)

    def _examine_columns(
        self, block: slice, rows: np.ndarray, weights: np.ndarray | None, n_sampled: int, scratch: int
    ) -> None:
        samples, *others = self._comm.all_gather(self._gather(block, rows, scratch))
        for other in others:
            for sample, addition in zip(samples, other, strict=True):
                sample.merge(addition)
        del others
        described = [(p, self._describe(p, sample)) for p, sample in enumerate(samples, block.start)]
        columns = [(position, values) for position, values in described if values is not None]
        worthwhile = len(columns) * n_sampled // _CELLS_PER_THREAD
        n_threads = max(min(scratch // (n_sampled * _SORT_BYTES), worthwhile, self._backend.threads.size), 1)
        # Allocated here, because malloc would keep what other threads free for those threads alone.
        buffers = np.empty((n_threads, 2, n_sampled), np.int64)
        self._backend.threads.run(
            lambda column, thread: self._place_cuts(*column, weights, buffers[thread]), columns, n_threads
        )

    def _gather(self, block: slice, rows: np.ndarray, scratch: int) -> list[ColumnSample]:
        source, positions = self._source, range(block.start, block.stop)
        if self._first_pass:
            return self._first_pass.samples(positions, rows, self._listed)
        header = source if isinstance(source, Table) else source.header
        samples = [
            ColumnSample(header.label(p), p in self._listed, parsed_as=self._parsed.get(p)) for p in positions
        ]
        for first, table in source.tables():
            start, stop = rows.searchsorted([first, first + table.n_rows])
            own = rows[start:stop] - first if first else rows[start:stop]
            on_gpu = table.gpu_array is not None
            budget, keepable = (self._room.gpu, 0) if on_gpu else (scratch, self._keepable)
            share = 0 if isinstance(source, Batches) else keepable * table.n_rows // source.n_rows
            gather(samples, table, block, own, self._backend.threads, budget, share)
        return samples

    def _describe(self, position: int, sample: ColumnSample) -> np.ndarray | None:
        """Decide what a column is. If it needs cuts, return its sample, converted."""
        if position in self._prose.named and sample.held and TEXT not in sample.held:
            raise ValueError(f"text_features lists {sample.label}, which holds {min(sample.held)}")
        if sample.is_listed and sample.held == {TIMES}:
            raise ValueError(f"categorical_features lists {sample.label}, which holds dates or durations")
        is_ordered = sample.orders and (position in self._ordered or any(sample.orders.values()))
        if is_ordered and position not in self._prose.named:
            self._categories[position] = partial(ordered_category, declared=sample.orders, label=sample.label)
        if sample.is_category or not sample.types:
            self._text.add(position, sample)
            omitted = frozenset[LevelType](["text" if TEXT in sample.held else "number"] * sample.is_category)
            self._columns[position] = Column("category" if sample.is_category else "empty", omitted=omitted)
            return None
        values = sample.joined()
        sample.pieces.clear()
        notation = sample.parsed_as.notation if sample.parsed_as else None
        self._columns[position] = replace(_column_of(values), notation=notation)
        return ordered_floats(values, self._columns[position])

    def _place_cuts(
        self, position: int, values: np.ndarray, weights: np.ndarray | None, buffers: np.ndarray
    ) -> None:
        distinct, totals = cuts.value_counts(values, weights, buffers)
        self._cut(position, distinct, totals)
        if len(distinct) <= self._max_bin:
            self._few_values[position] = distinct.copy()

    def _cut(self, position: int, distinct: np.ndarray, totals: np.ndarray) -> None:
        column = self._columns[position]
        found = cuts.column_cuts(column, distinct, totals, self._max_bin)
        medians = cuts.bin_medians(found, distinct, totals) if self._keeps_values and len(distinct) else None
        self._columns[position] = replace(column, cuts=found, bin_values=medians)

    def _scan_all_rows(self, few_values: FewValues) -> dict[int, LevelCounts]:
        """Count this worker's levels, and add its distinct values to `few_values` until past `max_bin`."""
        columns, max_bin = self._columns, self._max_bin
        categories = [position for position, column in enumerate(columns) if column.kind == "category"]
        if self._first_pass:
            known = self._first_pass.scan_results(columns, categories, few_values, self._weights, max_bin)
            if known is not None:
                return known
        self._keepable = 0
        if not isinstance(self._source, Batches):
            share = self._room.host // _KEPT_SHARE  # more than beside the sample, which is gone
            self._keepable = share - sum(table.kept_bytes for _, table in self._source.tables())
            self._room = replace(self._room, host=self._room.host - share)
        counters = {position: LevelCounter() for position in categories}
        converters = [Converter(column) for column in columns]
        coded: list[tuple[Table, int, np.ndarray]] = []
        for first, table in self._source.tables() if counters or few_values else ():
            with backend_beside(table.gpu_array, self._backend) as home:
                for position, counter in counters.items():
                    if (codes := self._count_levels(counter, first, table, position)) is not None:
                        coded.append((table, position, codes))
                        self._keepable -= codes.nbytes
                self._add_rare_values(few_values, first, table, converters, home)
        overflowed = [position for position, counter in counters.items() if counter.has_overflowed]
        filtered = sorted(set().union(*self._comm.all_gather(overflowed)))
        levels = {p: counter.levels for p, counter in counters.items() if p not in filtered}
        for table, position, codes in coded:
            if position in levels:
                table.kept[position] = Categories(codes, levels[position])
        del coded
        if filtered:
            counters |= self._count_repeated_levels(filtered)
        return {position: counter.counts() for position, counter in counters.items()}

    def _count_levels(self, counter: LevelCounter, first: int, table: Table, position: int) -> Array | None:
        """Add a column to `counter`. If there is room, return its codes, which binning then reuses."""
        is_ready = position in table.kept or table.is_coded(position)
        keeps = table.gpu_array is None and not is_ready and 4 * table.n_rows <= self._keepable
        codes = np.empty(table.n_rows, np.int32) if keeps else None
        for rows, integers in self._chunks(first, table, position):
            if counter.has_overflowed:
                return None
            own_codes = None if codes is None else codes[rows]
            counter.add(table.label(position), table.column(position, rows), integers, own_codes)
        return None if codes is None or counter.has_overflowed else compact(codes, counter.n_levels)

    def _count_repeated_levels(self, positions: Sequence[int]) -> dict[int, LevelCounter]:
        """Find the hashes that repeat in one pass, and count the levels that have them in another."""

        def read(visit: Callable[[str, int, Values, np.ndarray | None], None]) -> None:
            for first, table in self._source.tables():
                with beside(table.gpu_array):
                    for position in positions:
                        for rows, integers in self._chunks(first, table, position):
                            visit(table.label(position), position, table.column(position, rows), integers)

        finders = {p: RepeatFinder(Survey() if p in self._text.with_words else None) for p in positions}
        read(lambda _, position, values, integers: finders[position].add(values, integers))
        counters = {position: finder.counter(self._comm) for position, finder in finders.items()}
        read(lambda label, position, values, integers: counters[position].add(label, values, integers))
        return counters

    def _chunks(self, first: int, table: Table, position: int) -> Iterator[tuple[slice, np.ndarray | None]]:
        """Yield ranges of the table that starts at row `first`, with their integer weights."""
        for rows in row_ranges(table.n_rows, chunk_rows(table, [position], self._room.beside(table))):
            yield rows, self._weights.integers(slice(first + rows.start, first + rows.stop))

    def _add_rare_values(
        self, known: FewValues, first: int, table: Table, converters: Sequence[Converter], home: Backend
    ) -> None:
        max_bin, weights, scratch = self._max_bin, self._weights.values, self._room.beside(table)

        def search(tile: Tile, left: int) -> None:
            own = None if weights is None else weights[first:][tile.rows]
            pending = [p for p in tile.positions if p in group and len(known[p]) <= max_bin]
            while pending:
                offsets = np.searchsorted(tile.positions, pending).astype(np.int32)
                listed = _listed([known[position] for position in pending], tile.dtype)
                searched, pending = pending, []
                finds = home.ingest().find_unlisted(tile, offsets, listed, own, left)
                for position, found in zip(searched, finds, strict=True):
                    if len(found):
                        known[position] = np.union1d(known[position], found)[: max_bin + 1].copy()
                    if len(found) >= UNLISTED_CAPACITY and len(known[position]) <= max_bin:
                        pending.append(position)

        positions = sorted(position for position, values in known.items() if len(values) <= max_bin)
        for some in row_ranges(len(positions), scratch // 4 // SEARCH_BYTES):
            group = set(positions[some])
            each_tile(search, table, slice(0, table.n_rows), positions[some], converters, scratch)


def _column_of(sample: Ordered) -> Column:
    """Return a column of numbers or times, without cuts as yet."""
    if isinstance(sample, Times):
        origin = _middle(sample.ticks.present()) // sample.per_second
        return Column("time", origin=origin, is_duration=sample.is_duration)
    if has_huge_integers(sample.values) and has_huge_integers(present := sample.present()):
        return Column("number", origin=int(float(_middle(present))))
    return Column("number")


def _middle(integers: np.ndarray) -> int:
    """Return the median of the distinct values: neither repeated rows nor a common placeholder move it."""
    distinct = sorted_distinct(integers)
    return int(distinct[len(distinct) // 2]) if len(distinct) else 0


def _listed(known: Sequence[np.ndarray], dtype: np.dtype) -> np.ndarray:
    """Return a row of values for each column, padded with NaN, less those that `dtype` cannot hold."""
    listed = np.full((len(known), BINS), np.nan, dtype)
    for row, values in zip(listed, known, strict=True):
        with np.errstate(over="ignore", under="ignore"):
            held = values[values.astype(dtype) == values]
        row[: len(held)] = held
    return listed
