"""The CPU's steps of a wave, divided among threads. No choice made here changes the model."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from tallyboost.backends.cpu.buffers import MAX_CHUNK_ROWS, CpuBuffers, max_tasks
from tallyboost.backends.cpu.kernels import histogram, partition, select, splits, wide_histogram
from tallyboost.backends.cpu.runtime.jit import bound
from tallyboost.backends.cpu.runtime.launch import Launch, Launcher, compile_launcher, kernel_weights
from tallyboost.backends.protocol import Forest
from tallyboost.backends.workspace import Rows, Workspace
from tallyboost.utils import paging
from tallyboost.utils.arrays import read_only, row_ranges

_MOVE_COST = 4  # rough nanoseconds for each row in partition


class _Block(NamedTuple):
    """The kernels of one block of features, bound to their arrays. `Launcher.run` runs them."""

    first_feature: int
    n_features: int
    build: Launch
    merge: Launch
    search: Launch
    choose: Callable[[], None]


class CpuTreeKernels:
    def __init__(
        self, launcher: Launcher, work: Workspace, rows: Rows, buffers: CpuBuffers, columns: np.ndarray | None
    ) -> None:
        """Bind the kernels. With `columns`, the bins' transpose, partition reads far fewer cache lines."""
        self._launcher, self._work, self._buffers, self._bins = launcher, work, buffers, read_only(rows.bins)
        self._weights, own = kernel_weights(rows.weight_values), buffers
        self._pages = [range(page.start, page.stop) for page in row_ranges(own.n_segments, own.page_segments)]
        self._n_builds = work.status["n_builds"].data

        table, slots = (work.status, work.nodes), (work.slot_owners, work.builds)
        self._select = bound(select.select, work.device_settings, *table, work.frontier, *slots)
        self._prefer_smaller = bound(select.prefer_smaller_children, *table, work.new_node_rows, *slots)
        self._count_moving = bound(partition.count_moving, *table, own.ranges)
        split_on = (self._bins, False) if columns is None else (read_only(columns), True)
        self._partition = partition.partition(
            *table, *split_on, own.segment_rows, own.row_order, own.ranges, own.right_rows, work.new_node_rows
        )
        planned = (own.chunks, own.chunk_order, own.partial_slots)
        self._plan_chunks = bound(
            histogram.plan_chunks, work.status, work.builds, own.ranges, *planned, then=(0, 0, 0, 0)
        )
        self._last_block = self._bind_block(0)
        compile_launcher()

    def start_tree(self, key: np.uint64) -> None:
        work, own = self._work, self._buffers
        self._mean_bins = int(work.features["n_bins"].sum()) / len(work.features)
        select.start_tree(key, work.status, work.nodes, work.slot_owners, work.builds)
        draws = (work.device_settings, work.parts, key, self._weights, work.sample, work.gradient_pairs)
        sample = partition.sample_rows(*draws, own.segment_rows, own.row_order, own.ranges)
        self._launcher.run(sample, range(own.n_segments), own.segment_rows / 2)

    def select(self) -> None:
        self._select()

    def partition(self) -> None:
        if not self._n_builds[0]:
            return
        self._work.new_node_rows.fill(0)
        segment_cost = _MOVE_COST * self._count_moving() / self._buffers.n_segments
        for segments in self._in_pages():
            self._launcher.run(self._partition, segments, segment_cost)

    def build_histograms(self, first_feature: int) -> None:
        if not self._n_builds[0]:
            return
        self._prefer_smaller()
        own, block = self._buffers, self._block(first_feature)
        n_shares = min(own.n_shares, max_tasks(self._launcher.threads.available))
        units_per_chunk = own.pair_groups * -(-block.n_features // own.span)
        span = min(own.span, block.n_features)
        for segments in self._in_pages():
            n_chunks, n_partials, n_rows = self._plan_chunks(
                segments.start, segments.stop, n_shares, MAX_CHUNK_ROWS
            )
            cost = span * (n_rows / max(n_chunks, 1) + self._mean_bins * own.pairs_at_once)
            self._launcher.run(block.build, range(n_chunks * units_per_chunk), cost, uneven=True)
            if n_partials:
                cost = n_partials * len(self._work.gradient_pairs) * self._mean_bins
                self._launcher.run(block.merge, range(block.n_features), cost)

    def find_splits(self, first_feature: int) -> None:
        if not self._n_builds[0]:
            return
        block, cost = self._block(first_feature), len(self._work.gradient_pairs) * (100 + 5 * self._mean_bins)
        self._launcher.run(block.search, range(self._n_builds[0] * block.n_features), cost)
        block.choose()

    def add_grown(self, forest: Forest, entries: np.ndarray, rows: Rows) -> bool:
        own = self._buffers
        if len(rows.scores) > 1 or own.is_paged or self._n_root_rows() < len(rows.bins):
            return False
        tree = (forest.nodes.view(np.uint32), forest.weights, forest.values, entries)
        add = partition.add_grown(*tree, read_only(rows.bins), own.row_order, own.ranges, rows.scores[0])
        self._launcher.run(add, range(own.n_segments), _MOVE_COST * own.segment_rows)
        return True

    def _n_root_rows(self) -> int:
        starts, stops = self._buffers.ranges[0].T.tolist()
        return sum(stops) - sum(starts)

    def _block(self, first_feature: int) -> _Block:
        if self._last_block.first_feature != first_feature:
            self._last_block = self._bind_block(first_feature)
        return self._last_block

    def _bind_block(self, first: int) -> _Block:
        work, own = self._work, self._buffers
        features = work.features[first : first + work.pool.shape[2]]
        builder = wide_histogram if own.pairs_at_once > 1 else histogram
        source = (
            self._bins,
            first,
            features,
            work.gradient_pairs.view(np.int64)[..., 0],
            own.row_order,
            own.ranges,
        )
        table = (work.device_settings, work.status, work.nodes)
        state = (first, *table, features, work.steps, work.pool, work.splits)
        return _Block(
            first,
            len(features),
            builder.build_histograms(
                own.chunks, own.chunk_order, own.span, *source, own.cells, work.pool, own.partials
            ),
            histogram.merge_partials(own.partial_slots, features, own.partials, work.pool),
            splits.find_splits(work.builds, *state, work.sketch_outputs, work.groups, work.side_bounds),
            bound(splits.choose_splits, *state, work.side_sums, work.side_bounds),
        )

    def _in_pages(self) -> Iterator[range]:
        """Yield the segments of each page, whose bins then leave memory."""
        segment_rows = self._buffers.segment_rows
        for segments in self._pages:
            yield segments
            if self._buffers.is_paged:
                paging.release(self._bins[segments.start * segment_rows : segments.stop * segment_rows])
