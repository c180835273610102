"""Launching a tree's kernels. Grids are fixed and kernels read their work from device memory, so the
host never waits to learn what a wave holds."""

from collections.abc import Callable

import cupy
import numpy as np

from tallyboost.backends.cuda.geometry import BLOCK, HEAP_ENTRY_BYTES, HISTOGRAM_BLOCK, PARTITION_ROWS, WARP
from tallyboost.backends.cuda.launch import Launcher
from tallyboost.backends.workspace import Rows, Workspace
from tallyboost.model.schema import BINS

_HISTOGRAM_BYTES = 2 * BINS * WARP * 4


class CudaTreeKernels:
    def __init__(self, launcher: Launcher, work: Workspace, rows: Rows) -> None:
        self._launcher, self._work, self._weights = launcher, work, rows.weight_values
        (n_rows, width), (_, n_pairs, n_features, *_) = rows.bins.shape, work.pool.shape
        wave_size = int(work.plan.wave_size)
        self._row_order = row_order = cupy.empty((2, n_rows), np.uint32)
        self._ranges = ranges = cupy.empty((int(work.plan.node_capacity), 2), np.int32)
        offsets = cupy.empty(2 * wave_size + 1, np.int64)
        self._row_blocks = launcher.blocks(n_rows, BLOCK * PARTITION_ROWS)
        state, bins = (work.settings, work.status, work.nodes), (rows.bins, np.int32(width))
        lists = (work.slot_owners, work.builds, ranges, work.new_node_rows, offsets)

        frontier = cupy.empty((len(work.frontier), HEAP_ENTRY_BYTES), np.uint8)
        self._select = launcher.bind("select.select_nodes", 1, *state, frontier, *lists, block=WARP)
        blocks = launcher.blocks(n_rows + wave_size * BLOCK * PARTITION_ROWS, BLOCK * PARTITION_ROWS)
        self._partition = launcher.bind(
            "partition.partition", blocks, *state, *bins, offsets, row_order, ranges, work.new_node_rows
        )
        blocks = launcher.blocks(wave_size * work.pool[0].size, 8 * BLOCK)
        self._prepare = launcher.bind("histogram.prepare_histograms", blocks, *state, *lists, work.pool)
        n_units = n_pairs * -(-n_features // WARP)
        self._build = launcher.bind(
            "histogram.build_histograms",
            (n_units, _row_slices(n_units, launcher.n_multiprocessors)),
            *(*state, work.builds, offsets, ranges, row_order, *bins, work.pairs, work.pool),
            block=HISTOGRAM_BLOCK,
            shared_bytes=_HISTOGRAM_BYTES,
        )

        def searches(n_parents: int) -> tuple[Callable[[], None], ...]:
            name = "splits.find_monotone_splits" if work.plan.is_monotone else "splits.find_splits"
            rules = (work.features, work.groups, work.channels, work.steps, work.side_bounds)
            find = (*state, work.builds, *rules, work.pool, work.splits)
            choose = (
                *state,
                work.splits,
                work.features,
                work.steps,
                work.pool,
                work.side_sums,
                work.side_bounds,
            )
            return (
                launcher.bind(name, (n_features, n_parents), *find),
                launcher.bind("splits.choose_splits", 2 * n_parents, *choose),
            )

        # Wave w expands at most 2**w nodes, so the first waves take smaller grids.
        self._searches = [searches(min(2**wave, wave_size)) for wave in range(wave_size.bit_length() + 1)]
        self._wave = 0

    def start_tree(self, key: np.uint64) -> None:
        work, bind, self._wave = self._work, self._launcher.bind, -1
        state = (work.status, work.nodes, work.slot_owners, work.builds, self._ranges)
        bind("select.start_tree", 1, work.settings, key, *state, block=WARP)()
        bind(
            "partition.sample_rows",
            self._row_blocks,
            work.settings,
            key,
            self._weights,
            self._row_order,
            self._ranges,
        )()

    def select(self) -> None:
        self._select()

    def partition(self) -> None:
        self._wave += 1
        self._partition()

    def build_histograms(self) -> None:
        self._prepare()
        self._build()

    def find_splits(self) -> None:
        for launch in self._searches[min(max(self._wave, 0), len(self._searches) - 1)]:
            launch()


def _row_slices(n_units: int, n_multiprocessors: int) -> int:
    """Return the fewest slices of the rows whose blocks keep nine tenths of the GPU busy to the end."""

    def busy(n_slices: int) -> float:
        n_blocks = n_units * n_slices
        return n_blocks / (-(-n_blocks // n_multiprocessors) * n_multiprocessors)

    return next(
        n for n in range(max(n_multiprocessors // n_units, 1), n_multiprocessors + 1) if busy(n) >= 0.9
    )
