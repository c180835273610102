"""Sharing a tree's kernels among threads. No choice made here changes the model."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from tallyboost import paging
from tallyboost.arrays import read_only, row_ranges
from tallyboost.backends.cpu import histogram, partition, select, splits, wide_histogram
from tallyboost.backends.cpu.buffers import MOST_PIECE_ROWS, CpuBuffers, most_tasks
from tallyboost.backends.threads import ThreadPool
from tallyboost.backends.workspace import Rows, Workspace

# Costs are rough nanoseconds.
_LEAST_TASK = 100_000  # waking a thread costs about half of this
_MOST_TASK = 100_000_000  # Ctrl-C waits for the tasks in progress
_MOVE_COST = 8  # for each row in partition, which mostly waits for memory

_ALL_ONES = np.empty(0, np.float32)


def tasks(threads: ThreadPool, n_units: int, unit_cost: float) -> list[slice]:
    """Cut `n_units` units of work into stretches that are worth a thread each."""
    cost, n_threads = int(n_units * unit_cost), threads.available
    count = min(cost // _LEAST_TASK, most_tasks(n_threads))
    if count > n_threads:
        count -= count % n_threads
    return row_ranges(n_units, -(-n_units // max(count, cost // _MOST_TASK + 1)))


def tasks_within(threads: ThreadPool, units: slice, unit_cost: float) -> list[slice]:
    own = tasks(threads, units.stop - units.start, unit_cost)
    return [slice(units.start + task.start, units.start + task.stop) for task in own]


def kernel_weights(weights: np.ndarray | None) -> np.ndarray:
    return _ALL_ONES if weights is None else weights


class CpuTreeKernels:
    def __init__(
        self,
        threads: ThreadPool,
        work: Workspace,
        rows: Rows,
        buffers: CpuBuffers,
        columns: np.ndarray | None,
    ) -> None:
        """`columns` is the bins' transpose, if there is one. Partition then reads far fewer cache lines."""
        self._threads, self._work, self._buffers, self._bins = threads, work, buffers, read_only(rows.bins)
        self._weights = kernel_weights(rows.weight_values)
        self._pages = row_ranges(buffers.n_shards, buffers.page_shards)
        self._split_on = (self._bins, False) if columns is None else (read_only(columns), True)
        self._builder: Any = wide_histogram if buffers.pairs_at_once > 1 else histogram
        self._packed_pairs = work.pairs.view(np.int64)[..., 0]
        # Only large nodes need it, and compiling it then would add to a large fit's peak memory.
        histogram.merge_spares(buffers.pieces[:0], work.features, 0, 0, buffers.spares, work.pool)

    def start_tree(self, key: np.uint64) -> None:
        work, own = self._work, self._buffers
        self._mean_bins = float(work.features["n_bins"].mean())
        select.start_tree(key, work.status, work.nodes, work.slot_owners, work.builds)
        inputs = (work.settings, work.parts, key, self._weights, own.shard_rows)
        self._threads.run(
            lambda task, _: partition.sample_rows(*inputs, task.start, task.stop, own.row_order, own.ranges),
            tasks(self._threads, own.n_shards, own.shard_rows / 2),
        )

    def select(self) -> None:
        work = self._work
        select.select(work.settings, work.status, work.nodes, work.frontier, work.slot_owners, work.builds)

    def partition(self) -> None:
        work, own = self._work, self._buffers
        if work.status["done"][0]:
            return
        inputs, order = (
            (work.status, work.nodes, *self._split_on, own.shard_rows),
            (own.row_order, own.ranges),
        )
        counts = np.zeros((len(own.right_rows), len(work.new_node_rows)), np.int64)
        shard_cost = _MOVE_COST * partition.count_moving(work.status, work.nodes, own.ranges) / own.n_shards

        def split(task: slice, thread: int) -> None:
            partition.partition(
                *inputs, task.start, task.stop, *order, own.right_rows[thread], counts[thread]
            )

        for shards in self._in_pages():
            self._threads.run(split, tasks_within(self._threads, shards, shard_cost))
        counts.sum(axis=0, out=work.new_node_rows)

    def build_histograms(self, first_feature: int) -> None:
        work = self._work
        builds = work.builds[: work.status["n_builds"][0]]
        if not len(builds):
            return
        select.prefer_smaller_children(work.status, work.nodes, work.new_node_rows, work.slot_owners, builds)
        for shards in self._in_pages():
            self._add_page(builds, shards, first_feature)

    def _add_page(self, builds: np.ndarray, shards: slice, first_feature: int) -> None:
        work, own, features = self._work, self._buffers, self._block(first_feature)
        n_pieces, n_spares, n_rows = histogram.plan_pieces(
            builds,
            own.ranges,
            shards.start,
            shards.stop,
            min(own.n_shares, most_tasks(self._threads.available)),
            MOST_PIECE_ROWS,
            own.pieces,
            own.piece_rows,
        )
        pieces = own.pieces[:n_pieces]
        inputs = (
            own.span,
            self._bins,
            first_feature,
            features,
            self._packed_pairs,
            own.row_order,
            own.ranges,
        )
        self._threads.run(
            lambda task, thread: self._builder.build_histograms(
                pieces, *task, *inputs, own.cells[thread], work.pool, own.spares
            ),
            self._histogram_tasks(n_pieces, n_rows, own.pair_groups * -(-len(features) // own.span)),
        )
        if n_spares:
            self._threads.run(
                lambda task, _: histogram.merge_spares(
                    pieces, features, task.start, task.stop, own.spares, work.pool
                ),
                tasks(self._threads, len(features), n_spares * len(work.pairs) * self._mean_bins),
            )

    def _histogram_tasks(self, n_pieces: int, n_rows: int, units_per_piece: int) -> list[tuple[int, int]]:
        """Group units into tasks that shrink toward the end, so that the threads finish together."""
        own, n_threads = self._buffers, self._threads.available
        per_row, per_unit = 0.5 * own.span, self._mean_bins * own.span * own.pairs_at_once
        remaining = units_per_piece * (n_rows * per_row + n_pieces * per_unit)
        if remaining < (2 * _LEAST_TASK if n_threads > 1 else _MOST_TASK):
            return [(0, n_pieces * units_per_piece)]
        order = np.argsort(-own.piece_rows[:n_pieces])
        own.pieces[:n_pieces] = own.pieces[order]
        ends = np.repeat(own.piece_rows[order] * per_row + per_unit, units_per_piece).cumsum()
        groups, start, spent = [], 0, 0.0
        while start < len(ends):
            size = min(max((remaining - spent) / (2 * n_threads), _LEAST_TASK), _MOST_TASK)
            stop = max(int(ends.searchsorted(spent + size, "right")), start + 1)
            groups.append((start, stop))
            start, spent = stop, ends[stop - 1]
        return groups

    def find_splits(self, first_feature: int) -> None:
        work, features = self._work, self._block(first_feature)
        n_units = int(work.status["n_builds"][0]) * len(features)
        if not n_units:
            return
        state = (
            first_feature,
            work.settings,
            work.status,
            work.nodes,
            features,
            work.steps,
            work.pool,
            work.splits,
        )
        rules = (work.channels, work.groups, work.side_bounds)
        self._threads.run(
            lambda task, _: splits.find_splits(task.start, task.stop, work.builds, *state, *rules),
            tasks(self._threads, n_units, len(work.pairs) * (100 + 5 * self._mean_bins)),
        )
        splits.choose_splits(*state, work.side_sums, work.side_bounds)

    def _block(self, first_feature: int) -> np.ndarray:
        return self._work.features[first_feature : first_feature + self._work.pool.shape[2]]

    def _in_pages(self) -> Iterator[slice]:
        """Yield the shards of each page, whose bins then leave memory."""
        shard_rows = self._buffers.shard_rows
        for shards in self._pages:
            yield shards
            if self._buffers.is_paged:
                paging.release(self._bins[shards.start * shard_rows : shards.stop * shard_rows])
