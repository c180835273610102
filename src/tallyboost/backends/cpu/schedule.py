"""Sharing a tree's kernels among threads. No choice made here changes the model."""

from typing import Any

import numpy as np

from tallyboost.arrays import aligned_zeros, row_ranges
from tallyboost.backends.cpu import histogram, partition, select, splits, wide_histogram
from tallyboost.backends.threads import ThreadPool
from tallyboost.backends.workspace import Rows, Workspace
from tallyboost.model.schema import BINS

# Costs are rough nanoseconds.
_LEAST_TASK = 100_000  # waking a thread costs about half of this
_MOST_TASK = 100_000_000  # Ctrl-C waits for the tasks in progress

_LEAST_SHARD_ROWS = 4096
_SHARD_BYTES = 160 << 10  # two shards of narrow rows fit in the L2 cache
_SHARDS_PER_THREAD = 8
_MOST_RANGES = 1 << 19
_MOST_PIECE_ROWS = 1 << 21
_ALL_ONES = np.empty(0, np.float32)


def most_tasks(threads: ThreadPool) -> int:
    """Enough for a slow core to take fewer, but not so many that threads queue for the GIL."""
    return max(2 * threads.size, 8) if threads.size > 1 else 1


def tasks(threads: ThreadPool, n_units: int, unit_cost: float) -> list[slice]:
    """Cut `n_units` units of work into stretches that are worth a thread each."""
    cost = int(n_units * unit_cost)
    count = min(cost // _LEAST_TASK, most_tasks(threads))
    if count > threads.size:
        count -= count % threads.size
    return row_ranges(n_units, -(-n_units // max(count, cost // _MOST_TASK + 1)))


def _shard_rows(n_rows: int, width: int, n_nodes: int, n_threads: int) -> int:
    """Shards are small where rows share cache lines, if the table of ranges then stays small too."""
    n_shards = max(_SHARDS_PER_THREAD * n_threads, 2 * n_rows // _MOST_PIECE_ROWS)
    if width <= 64:
        n_shards = max(n_shards, min(n_rows * width // _SHARD_BYTES, _MOST_RANGES // n_nodes))
    return max(-(-n_rows // n_shards), min(n_rows, _LEAST_SHARD_ROWS))


def kernel_weights(weights: np.ndarray | None) -> np.ndarray:
    return _ALL_ONES if weights is None else weights


class CpuTreeKernels:
    def __init__(self, threads: ThreadPool, work: Workspace, rows: Rows) -> None:
        self._threads, self._work, self._bins = threads, work, rows.bins
        self._weights = kernel_weights(rows.weight_values)
        n_rows, (_, n_pairs, n_features, *_) = len(rows.bins), work.pool.shape
        n_long_pieces = n_rows // _MOST_PIECE_ROWS
        shard_rows = _shard_rows(n_rows, rows.bins.shape[1], len(work.nodes), threads.size)
        self._shard_rows, n_shards = shard_rows, -(-n_rows // shard_rows)
        self._row_order = np.zeros(n_rows + partition.LOOKAHEAD, np.uint32)
        self._ranges = np.zeros((len(work.nodes), n_shards, 2), np.int32)
        self._right_rows = np.empty((min(threads.size, n_shards), shard_rows + 1), np.uint32)
        self._sampling_tasks = tasks(threads, n_shards, shard_rows / 2)
        self._partition_tasks = tasks(threads, n_shards, shard_rows * 2)

        # Pairs and spans of features are free to split on; rows only as far as threads need more.
        self._builder: Any = wide_histogram if n_pairs > 2 else histogram
        n_spans, at_once = -(-n_features // self._builder.SPAN), self._builder.PAIRS
        self._span = -(-n_features // (16 * n_spans)) * 16
        self._units_per_piece = -(-n_pairs // at_once) * -(-n_features // self._span)
        wanted = most_tasks(threads)
        self._n_shares = min(-(-wanted // self._units_per_piece), n_shards)
        self._spares = np.zeros((self._n_shares + n_long_pieces + 1, *work.pool.shape[1:]), np.int64)
        self._pieces = np.zeros(len(work.builds) + len(self._spares), histogram.PIECE)
        self._piece_rows = np.zeros(len(self._pieces), np.int64)
        self._cells = aligned_zeros((threads.size, self._span * BINS * at_once), np.int64)
        self._packed_pairs = work.pairs.view(np.int64).reshape(n_pairs, n_rows)

    def start_tree(self, key: np.uint64) -> None:
        work = self._work
        self._mean_bins = float(work.features["n_bins"].mean())
        select.start_tree(key, work.status, work.nodes, work.slot_owners, work.builds)
        inputs = (work.settings, key, self._weights, self._shard_rows)
        self._threads.run(
            lambda task, _: partition.sample_rows(
                *inputs, task.start, task.stop, self._row_order, self._ranges
            ),
            self._sampling_tasks,
        )

    def select(self) -> None:
        work = self._work
        select.select(work.settings, work.status, work.nodes, work.frontier, work.slot_owners, work.builds)

    def partition(self) -> None:
        work = self._work
        if work.status["done"][0]:
            return
        inputs, order = (
            (work.status, work.nodes, self._bins, self._shard_rows),
            (self._row_order, self._ranges),
        )
        counts = np.zeros((len(self._right_rows), len(work.new_node_rows)), np.int64)
        self._threads.run(
            lambda task, thread: partition.partition(
                *inputs, task.start, task.stop, *order, self._right_rows[thread], counts[thread]
            ),
            self._partition_tasks,
        )
        counts.sum(axis=0, out=work.new_node_rows)

    def build_histograms(self) -> None:
        work = self._work
        builds = work.builds[: work.status["n_builds"][0]]
        if not len(builds):
            return
        select.prefer_smaller_children(work.status, work.nodes, work.new_node_rows, work.slot_owners, builds)
        n_pieces, n_spares, n_rows = histogram.plan_pieces(
            builds, self._ranges, self._n_shares, _MOST_PIECE_ROWS, self._pieces, self._piece_rows
        )
        pieces = self._pieces[:n_pieces]
        inputs = (self._span, self._bins, work.features, self._packed_pairs, self._row_order, self._ranges)
        self._threads.run(
            lambda task, thread: self._builder.build_histograms(
                pieces, *task, *inputs, self._cells[thread], work.pool, self._spares
            ),
            self._histogram_tasks(n_pieces, n_rows),
        )
        if n_spares:
            self._threads.run(
                lambda task, _: histogram.merge_spares(
                    pieces, work.features, task.start, task.stop, self._spares, work.pool
                ),
                tasks(self._threads, len(work.features), n_spares * len(work.pairs) * self._mean_bins),
            )

    def _histogram_tasks(self, n_pieces: int, n_rows: int) -> list[tuple[int, int]]:
        """Group units into tasks that shrink toward the end, so that the threads finish together."""
        per_row, per_unit = 0.5 * self._span, self._mean_bins * self._span * self._builder.PAIRS
        remaining = self._units_per_piece * (n_rows * per_row + n_pieces * per_unit)
        if remaining < 2 * _LEAST_TASK:
            return [(0, n_pieces * self._units_per_piece)]
        order = np.argsort(-self._piece_rows[:n_pieces])
        self._pieces[:n_pieces] = self._pieces[order]
        ends = np.repeat(self._piece_rows[order] * per_row + per_unit, self._units_per_piece).cumsum()
        groups, start, spent = [], 0, 0.0
        while start < len(ends):
            size = min(max((remaining - spent) / (2 * self._threads.size), _LEAST_TASK), _MOST_TASK)
            stop = max(int(ends.searchsorted(spent + size, "right")), start + 1)
            groups.append((start, stop))
            start, spent = stop, ends[stop - 1]
        return groups

    def find_splits(self) -> None:
        work = self._work
        n_units = int(work.status["n_builds"][0]) * len(work.features)
        if not n_units:
            return
        state = (work.settings, work.status, work.nodes, work.features, work.steps, work.pool, work.splits)
        rules = (work.channels, work.groups, work.side_bounds)
        self._threads.run(
            lambda task, _: splits.find_splits(task.start, task.stop, work.builds, *state, *rules),
            tasks(self._threads, n_units, len(work.pairs) * (100 + 5 * self._mean_bins)),
        )
        splits.choose_splits(*state, work.side_sums, work.side_bounds)
