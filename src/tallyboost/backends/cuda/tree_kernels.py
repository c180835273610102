"""The GPU's steps of a wave.

Grids are fixed and kernels read their work from device memory, so the host never waits to learn what a wave
holds.
"""

from collections.abc import Callable

import numpy as np

from tallyboost.backends.cuda.buffers import BLOCK, HISTOGRAM_BLOCK, PARTITION_ROWS, WARP, CudaBuffers
from tallyboost.backends.cuda.launch import Launcher, stacked
from tallyboost.backends.protocol import Forest
from tallyboost.backends.workspace import Rows, Workspace
from tallyboost.model.schema import BINS
from tallyboost.utils.arrays import Array

_HISTOGRAM_BYTES = 2 * BINS * WARP * 4


class CudaTreeKernels:
    def __init__(self, launcher: Launcher, work: Workspace, rows: Rows, own: CudaBuffers) -> None:
        self._launcher, self._work, self._buffers = launcher, work, own
        self._by_row = rows.sample_keys, rows.weight_values
        n_rows, wave_size, is_sparse = len(rows.bins), int(work.settings.wave_size), work.settings.n_cells > 0
        self._row_blocks = launcher.blocks(n_rows, BLOCK * PARTITION_ROWS)
        state = (work.device_settings, work.status, work.nodes)
        bins = (*rows.bins.arrays, work.features) if is_sparse else (rows.bins, rows.bins.shape[1])
        lists = (work.slot_owners, work.builds, own.ranges, work.new_node_rows, own.offsets)

        self._select = launcher.bind(
            "select.select_nodes", 1, *state, own.heap, work.frontier, *lists, block=WARP
        )
        blocks = launcher.blocks(n_rows + wave_size * BLOCK * PARTITION_ROWS, BLOCK * PARTITION_ROWS)
        order = (own.offsets, own.row_order, own.ranges)
        name = "partition.partition_sparse" if is_sparse else "partition.partition"
        self._partition = launcher.bind(name, blocks, *state, *bins, *order, work.new_node_rows)
        blocks = launcher.blocks(wave_size * work.pool[0].size, 8 * BLOCK)
        self._prepare = launcher.bind("histogram.prepare_histograms", blocks, *state, *lists, work.pool)
        bind_build = self._bind_sparse_build if is_sparse else self._bind_build
        self._builds = {first: bind_build(rows.bins, first) for first in work.blocks}
        # Wave w expands at most 2**w nodes, so the first waves take smaller grids.
        sizes = [min(2**wave, wave_size) for wave in range(wave_size.bit_length() + 1)]
        self._searches = [{first: self._bind_search(first, size) for first in work.blocks} for size in sizes]
        self._wave = 0

    def _bind_build(self, bins: Array, first_feature: int) -> tuple[Callable[[], None], ...]:
        work, own, launcher = self._work, self._buffers, self._launcher
        n_units = len(work.gradient_pairs) * -(-int(work.settings.block_features) // WARP)
        grid = (n_units, _row_slices(n_units, launcher.n_multiprocessors))
        state = (work.device_settings, work.status, work.nodes, work.builds, own.offsets, own.ranges)
        inputs = (*state, own.row_order, bins, bins.shape[1], work.gradient_pairs, work.pool, first_feature)
        options = {"block": HISTOGRAM_BLOCK, "shared_bytes": _HISTOGRAM_BYTES}
        return (launcher.bind("histogram.build_histograms", grid, *inputs, **options),)

    def _bind_sparse_build(self, bins: Array, _: int) -> tuple[Callable[[], None], ...]:
        work, own, bind, warps = self._work, self._buffers, self._launcher.bind, BLOCK // WARP
        state, n_pairs = (work.device_settings, work.status), len(work.gradient_pairs)
        rows = (own.ranges, own.row_order, bins.starts, bins.entries, work.first_cells, work.gradient_pairs)
        by_row = stacked(self._launcher.blocks(len(bins), warps), n_pairs)
        by_feature = stacked(-(-len(work.features) // warps), n_pairs)
        return (
            bind("sparse_histogram.add_entries", by_row, *state, work.nodes, work.builds, *rows, work.pool),
            bind("sparse_histogram.fill_defaults", by_feature, *state, work.builds, work.features, work.pool),
        )

    def _bind_search(self, first_feature: int, n_parents: int) -> tuple[Callable[[], None], ...]:
        work, bind, first = self._work, self._launcher.bind, np.int32(first_feature)
        name = "splits.find_monotone_splits" if work.settings.is_monotone else "splits.find_splits"
        grid = (int(min(work.settings.block_features, work.settings.n_features - first_feature)), n_parents)
        state = (work.device_settings, work.status, work.nodes)
        rules = (work.features, work.groups, work.sketch_outputs, work.steps, work.side_bounds)
        chosen = (work.features, work.steps, work.pool, work.side_sums, work.side_bounds)
        return (
            bind(name, grid, *state, work.builds, *rules, work.pool, work.splits, first),
            bind("splits.choose_splits", 2 * n_parents, *state, work.splits, *chosen, first),
        )

    def start_tree(self, key: np.uint64) -> None:
        work, own, bind, self._wave = self._work, self._buffers, self._launcher.bind, -1
        state = (work.status, work.nodes, work.slot_owners, work.builds, own.ranges)
        bind("select.start_tree", 1, work.device_settings, key, *state, block=WARP)()
        inputs = (work.device_settings, work.parts, key, *self._by_row, work.sample, work.gradient_pairs)
        bind("partition.sample_rows", self._row_blocks, *inputs, own.row_order, own.ranges)()

    def run_waves(self) -> bool:
        return False

    def select(self) -> None:
        self._select()

    def partition(self) -> None:
        self._wave += 1
        self._partition()

    def build_histograms(self, first_feature: int) -> None:
        self._prepare()
        for launch in self._builds[first_feature]:
            launch()

    def find_splits(self, first_feature: int) -> None:
        for launch in self._searches[min(max(self._wave, 0), len(self._searches) - 1)][first_feature]:
            launch()

    def add_grown(self, forest: Forest, entries: np.ndarray, rows: Rows) -> bool:
        return False


def _row_slices(n_units: int, n_multiprocessors: int) -> int:
    """Return the fewest slices of the rows whose blocks keep nine tenths of the GPU busy to the end."""

    def busy(n_slices: int) -> float:
        n_blocks = n_units * n_slices
        return n_blocks / (-(-n_blocks // n_multiprocessors) * n_multiprocessors)

    return next(
        n for n in range(max(n_multiprocessors // n_units, 1), n_multiprocessors + 1) if busy(n) >= 0.9
    )
