"""The CPU's steps of a wave, divided among threads. No choice made here changes the model."""

from collections.abc import Iterator
from typing import cast

import numpy as np

from tallyboost.backends.cpu.buffers import MAX_CHUNK_ROWS, CpuBuffers, max_tasks
from tallyboost.backends.cpu.kernels import (
    histogram,
    partition,
    select,
    small_nodes,
    sorted_entries,
    sorted_splits,
    sparse_histogram,
    sparse_rows,
    sparse_splits,
    splits,
    waves,
    wide_histogram,
)
from tallyboost.backends.cpu.runtime.jit import bound
from tallyboost.backends.cpu.runtime.launch import Launch, kernel_weights
from tallyboost.backends.cpu.runtime.launcher import STEP, Launcher, compile_launcher
from tallyboost.backends.layout import BIN_BITS
from tallyboost.backends.protocol import Forest
from tallyboost.backends.workspace import Rows, Workspace
from tallyboost.utils import paging
from tallyboost.utils.arrays import read_only, row_ranges

_SAMPLED_ENTRIES = 1 << 12


class CpuTreeKernels:
    def __init__(self, launcher: Launcher, work: Workspace, rows: Rows, buffers: CpuBuffers) -> None:
        self._launcher, self._work, self._buffers = launcher, work, buffers
        own, self._n_builds = buffers, work.status["n_builds"].data
        self._pages = [range(page.start, page.stop) for page in row_ranges(own.n_segments, own.page_segments)]
        self._steps, self._launches = (
            np.zeros(waves.N_STEPS, STEP),
            cast(list[Launch], [None] * waves.N_STEPS),
        )
        self._firsts, self._n_units = self._steps["first"], self._steps["n_units"]
        self._n_units[:], self._steps["is_uneven"][waves.BUILD] = 1, True
        self._key, self._n_shares = np.zeros(1, np.uint64), np.ones(1, np.int64)
        self._n_root_rows, self._max_small_rows = (
            np.zeros(1, np.int64),
            np.array([_max_small_rows(work, rows, own)]),
        )

        table, slots = (work.status, work.nodes), (work.slot_owners, work.builds)
        self._start = bound(select.start_tree, self._key, *table, *slots)
        keys = (self._key, self._key[:0] if rows.sample_keys is None else rows.sample_keys)
        draws = (work.parts, *keys, kernel_weights(rows.weight_values), work.sample, work.gradient_pairs)
        order = (own.segment_rows, own.row_order, own.ranges)
        self._sample = partition.sample_rows(work.device_settings, *draws, *order, self._n_root_rows)
        self._set(waves.PREFER_SMALLER, select.prefer_smaller_children(*table, work.new_node_rows, *slots))
        self._set(waves.SELECT, select.select(work.device_settings, *table, work.frontier, *slots))
        self._set(
            waves.PLAN_PARTITION, waves.plan_partition(*table, own.ranges, work.new_node_rows, self._steps)
        )
        self._bind_to(rows)
        self._is_whole = not own.is_paged and len(work.blocks) == 1
        compile_launcher()

    def start_tree(self, key: np.uint64) -> None:
        own, n_tasks = self._buffers, max_tasks(self._launcher.threads.available)
        self._key[0], self._n_shares[0], self._n_root_rows[0] = key, min(own.n_shares, n_tasks), 0
        self._start()
        self._launcher.run(self._sample, range(own.n_segments), own.segment_rows / 2)

    def run_waves(self) -> bool:
        if self._is_whole:
            self._n_units[waves.PARTITION] = self._buffers.n_segments
            self._run(waves.PREFER_SMALLER, -1)
        return self._is_whole

    def select(self) -> None:
        self._run(waves.SELECT, waves.N_STEPS)

    def partition(self) -> None:
        for _ in self._in_pages():
            self._run(waves.PARTITION, waves.PREFER_SMALLER)

    def build_histograms(self, first_feature: int) -> None:
        if first_feature != self._first_feature:
            self._bind_block(first_feature)
        for _ in self._in_pages():
            self._run(waves.PREFER_SMALLER, waves.SEARCH)

    def find_splits(self, first_feature: int) -> None:
        if self._n_builds[0]:
            self._run(waves.SEARCH, waves.SELECT)

    def add_grown(self, forest: Forest, entries: np.ndarray, rows: Rows) -> bool:
        own = self._buffers
        if len(rows.scores) > 1 or own.is_paged or self._n_root_rows[0] < len(rows.bins):
            return False
        tree = (forest.nodes.view(np.uint32), forest.weights, forest.values, entries)
        add = partition.add_grown(*tree, read_only(rows.bins), own.row_order, own.ranges, rows.scores[0])
        self._launcher.run(add, range(own.n_segments), waves.MOVE_COST * own.segment_rows)
        return True

    def _set(self, step: int, launch: Launch) -> None:
        self._steps["launch"][step], self._launches[step] = launch.address, launch

    def _run(self, first: int, stop: int) -> None:
        self._launcher.run_steps(self._steps, self._launches, first, stop)

    def _bind_to(self, rows: Rows) -> None:
        """Bind the steps that read bins. By their transpose, partition reads far fewer cache lines."""
        work, own, self._bins = self._work, self._buffers, read_only(rows.bins)
        split_on = (self._bins, False) if rows.by_column is None else (read_only(rows.by_column), True)
        order = (own.segment_rows, own.row_order, own.ranges, own.right_rows)
        self._set(
            waves.PARTITION,
            partition.partition(work.status, work.nodes, *split_on, *order, work.new_node_rows),
        )
        self._bind_block(0)

    def _bind_block(self, first: int) -> None:
        """Bind the steps that work on one block of features."""
        work, own, self._first_feature = self._work, self._buffers, first
        features, pairs = work.features[first : first + work.pool.shape[2]], work.gradient_pairs
        chunks, units_per_chunk = (
            (own.chunks, own.chunk_order),
            own.pair_groups * -(-len(features) // own.span),
        )
        sizes = (len(pairs), units_per_chunk, self._n_shares, MAX_CHUNK_ROWS)
        planned = (*chunks, own.partial_slots, self._steps)
        self._set(
            waves.PLAN_SEARCH,
            waves.plan_search(
                work.status,
                work.nodes,
                work.builds,
                self._max_small_rows,
                features,
                own.ranges,
                *sizes,
                *planned,
            ),
        )
        build = (wide_histogram if own.pairs_at_once > 1 else histogram).build_histograms
        source = (self._bins, first, features, pairs.view(np.int64)[..., 0], own.row_order, own.ranges)
        self._set(waves.BUILD, build(*chunks, own.span, *source, own.cells, work.pool, own.partials))
        self._set(waves.MERGE, histogram.merge_partials(own.partial_slots, features, own.partials, work.pool))
        table = (work.device_settings, work.status, work.nodes)
        rows = (self._bins, pairs, own.row_order, own.ranges, self._max_small_rows)
        state = (first, *table, features, work.steps, work.pool, work.splits, rows)
        rules = (work.sketch_outputs, work.groups, work.side_bounds)
        self._set(waves.SEARCH, splits.find_splits(work.builds, *state, *rules))
        self._set(waves.CHOOSE, splits.choose_splits(*state, work.side_sums, work.side_bounds))

    def _in_pages(self) -> Iterator[None]:
        """Give the steps the segments of each page in turn, whose bins then leave memory."""
        segment_rows = self._buffers.segment_rows
        for segments in self._pages if self._n_builds[0] else ():
            self._firsts[waves.PARTITION], self._n_units[waves.PARTITION] = segments.start, len(segments)
            yield
            if self._buffers.is_paged:
                paging.release(self._bins[segments.start * segment_rows : segments.stop * segment_rows])


class CpuSparseTreeKernels(CpuTreeKernels):
    """The same waves on `SparseBins`, which are never paged, nor searched in blocks."""

    def add_grown(self, forest: Forest, entries: np.ndarray, rows: Rows) -> bool:
        return False

    def _bind_to(self, rows: Rows) -> None:
        work, own, self._first_feature = self._work, self._buffers, 0
        bins = tuple(map(read_only, rows.bins.arrays))
        moved = (own.row_order, own.ranges, own.right_rows, work.new_node_rows)
        self._set(
            waves.PARTITION, sparse_rows.partition(work.status, work.nodes, work.features, bins, *moved)
        )
        (self._bind_sorted if work.settings.n_entries else self._bind_histograms)(rows, bins)
        self._steps["is_uneven"][waves.SEARCH] = True

    def _bind_sorted(self, rows: Rows, bins: tuple[np.ndarray, ...]) -> None:
        work, own, n_entries = self._work, self._buffers, len(rows.bins.entries)
        pairs, n_spans = work.gradient_pairs.view(np.int64)[..., 0], own.splits.shape[1]
        entries = own.all_entries[:n_entries]
        sorted_entries.list_entries(bins, entries)
        entries.sort()
        firsts, shift = entries[:: n_entries // n_spans + 1], sorted_entries.FEATURE_SHIFT
        cuts = np.append(entries.searchsorted(firsts >> shift << shift), [n_entries] * (n_spans + 1))

        sizes = len(pairs), n_entries // max(len(rows.bins), 1) + 1
        self._set(
            waves.PLAN_SEARCH,
            sorted_entries.plan_search(work.status, own.ranges, own.splits, *sizes, self._steps),
        )
        table = (work.status, work.nodes)
        self._set(
            waves.BUILD,
            sorted_entries.sum_rows(*table, pairs, own.row_order, own.ranges, work.pool, own.sides),
        )
        source = (own.entries, own.spans, pairs)
        state = (
            work.device_settings,
            *table,
            work.features,
            work.steps,
            work.pool,
            own.splits,
            own.winners,
            source,
        )
        division = (entries, cuts, work.first_cells, own.sides, own.right_entries)
        rules = (work.sketch_outputs, work.groups, work.side_bounds)
        self._set(waves.SEARCH, sorted_splits.find_splits(*state, division, *rules))
        self._set(waves.CHOOSE, sorted_splits.choose_splits(*state, work.side_sums, work.side_bounds))

    def _bind_histograms(self, rows: Rows, bins: tuple[np.ndarray, ...]) -> None:
        work, own, entries = self._work, self._buffers, rows.bins.entries
        order = (own.row_order, own.ranges)

        # Each thread sums an equal share of the entries.
        sample = np.sort(np.append(entries[:: len(entries) // _SAMPLED_ENTRIES + 1] >> BIN_BITS, 0))
        n_spans = self._launcher.threads.size
        cuts = np.array(
            [0, *sample[np.arange(1, n_spans) * len(sample) // n_spans], rows.bins.shape[1]], np.int64
        )
        row_work = len(work.gradient_pairs) * (len(entries) // max(len(rows.bins), 1) + 1)
        sizes = n_spans, own.winners.shape[1], row_work, own.occupied.shape[1]
        planned = (work.status, work.builds, own.ranges, own.splits, sizes, self._steps)
        self._set(waves.PLAN_SEARCH, sparse_histogram.plan_search(*planned))
        source = (work.features, work.first_cells, bins, work.gradient_pairs.view(np.int64)[..., 0], *order)
        self._set(
            waves.BUILD,
            sparse_histogram.build_histograms(work.builds, cuts, *source, work.pool, own.occupied),
        )

        table = (work.device_settings, work.status, work.nodes)
        state = (*table, work.features, work.steps, work.pool, own.splits, own.winners)
        rules, is_shared = (
            (work.sketch_outputs, work.groups, work.side_bounds),
            rows.weights.shard.comm.size > 1,
        )
        self._set(
            waves.SEARCH, sparse_splits.find_splits(work.builds, is_shared, *state, own.occupied, *rules)
        )
        self._set(
            waves.CHOOSE,
            sparse_splits.choose_splits(work.builds, *state, work.side_sums, work.side_bounds),
        )


def _max_small_rows(work: Workspace, rows: Rows, buffers: CpuBuffers) -> int:
    """Return the most rows of two siblings that split search sums for itself, if it has them at hand."""
    if (
        buffers.is_paged
        or rows.weights.shard.comm.size > 1
        or len(work.gradient_pairs) > small_nodes.MAX_PAIRS
    ):
        return -1
    return small_nodes.max_rows(work.features["n_bins"].mean())
