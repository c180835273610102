"""Adding up a whole model's trees for many rows, by sweeps.

Each row's float32 totals take the trees in order, as in training. Training never compiles these kernels.
"""

from dataclasses import dataclass

import numpy as np

from tallyboost.arrays import aligned_zeros
from tallyboost.backends.cpu import sweep
from tallyboost.backends.cpu.jit import flattened, helper, inline, kernel, prefetch_all
from tallyboost.backends.cpu.predict import NODE_WORDS, walk
from tallyboost.backends.cpu.schedule import tasks
from tallyboost.backends.cpu.sweep import STEPS_PER_NODE, TILE
from tallyboost.backends.protocol import Forest
from tallyboost.backends.threads import ThreadPool
from tallyboost.caching import cached_for_each, cached_property
from tallyboost.model.ensemble import NO_OUTPUT, Model
from tallyboost.model.schema import BINS, row_width

_LEAST_SWEPT_ROWS = 48
_LEAST_SWEPT_TREES = 4
_FEATURES_PER_TREE = 32  # that can be transposed in the time that a sweep saves
_LEAST_VECTOR = 8  # outputs
_MOST_PREFETCHED = 1024  # values


@dataclass(frozen=True)
class WholeForest(Forest):
    """All of a model's trees. Threads may share it: at worst, two of them work out the same plan."""

    n_bins: np.ndarray
    """For each feature."""

    @property
    def row_cost(self) -> int:
        """In rough nanoseconds."""
        return len(self.weights) * (4 + self.outputs.shape[1] // 4)

    def repays_a_sweep(self, n_rows: int) -> bool:
        return n_rows >= _LEAST_SWEPT_ROWS and len(self.weights) >= max(
            len(self.n_bins) / _FEATURES_PER_TREE, _LEAST_SWEPT_TREES
        )

    def scratch_bytes(self, n_rows: int, n_threads: int) -> int:
        return self.repays_a_sweep(n_rows) * min(n_threads, -(-n_rows // TILE)) * self._tile_bytes

    def add_in_threads(self, threads: ThreadPool, bins: np.ndarray, scores: np.ndarray) -> None:
        def add(tiles: slice, _: int) -> None:
            rows = slice(tiles.start * TILE, tiles.stop * TILE)
            totals = np.ascontiguousarray(scores[:, rows].T)
            self.add_to(bins[rows], totals)
            scores[:, rows] = totals.T

        if len(bins) > TILE:
            self._plan  # noqa: B018  (or each thread would make its own)
        threads.run(add, tasks(threads, -(-len(bins) // TILE), TILE * self.row_cost))

    def add_to(self, bins: np.ndarray, totals: np.ndarray) -> None:
        """Add the trees to `totals`, `(rows, outputs)`, on this thread. `bins` is read-only."""
        columns = aligned_zeros((self._tile_bytes,), np.uint8)
        trees = (self.starts, self.weights, self.nodes.view(np.uint32), self.values, self.outputs)
        _add_swept(*trees, *self._plan, bins, columns, totals)

    @property
    def _tile_bytes(self) -> int:
        return (row_width(len(self.n_bins)) + sweep.BLOCK_COLUMNS) * TILE

    @cached_property
    def _plan(self) -> tuple[np.ndarray, ...]:
        n_nodes = len(self.nodes)
        steps, exits = np.empty(STEPS_PER_NODE * n_nodes, np.int64), np.empty(n_nodes, np.uint32)
        extents = np.empty((len(self.weights), 2), np.int64)
        sweep.plan(self.starts, self.nodes.view(np.uint32), self.n_bins, steps, exits, extents)
        return steps, exits, extents


@cached_for_each
def whole_forest(model: Model) -> WholeForest:
    n_bins = np.full(model.schema.n_features, BINS)
    n_bins[: len(model.schema.columns)] = [len(column.cuts) + 2 for column in model.schema.columns]
    return WholeForest(
        model.tree_starts, model.tree_weights, model.nodes, model.values, model.tree_outputs, n_bins
    )


@inline
def add_vector(leaf: np.ndarray, weight: np.float32, totals: np.ndarray) -> None:
    for k in range(len(leaf)):
        totals[k] += weight * leaf[k]


@inline
def is_vector(outputs: np.ndarray, totals: np.ndarray) -> bool:
    """Tell whether a tree has all outputs, and they are many."""
    return _LEAST_VECTOR <= len(outputs) == totals.shape[1] and outputs[-1] != NO_OUTPUT


@helper
def _add_one_tree(
    leaves: np.ndarray, weight: np.float32, outputs: np.ndarray, positions: np.ndarray, totals: np.ndarray
) -> None:
    if is_vector(outputs, totals):
        for i in range(len(positions)):
            add_vector(leaves[positions[i]], weight, totals[i])
        return
    for k in range(len(outputs)):
        if outputs[k] == NO_OUTPUT:
            break
        output = np.uint64(outputs[k])
        for i in range(len(positions)):
            totals[i, output] += weight * leaves[positions[i], k]


@kernel
def _add_swept(
    tree_starts: np.ndarray,
    tree_weights: np.ndarray,
    nodes: np.ndarray,
    values: np.ndarray,
    tree_outputs: np.ndarray,
    steps: np.ndarray,
    exits: np.ndarray,
    extents: np.ndarray,
    bins: np.ndarray,
    columns: np.ndarray,
    totals: np.ndarray,
) -> None:
    scratch, labels, width = np.empty(TILE, np.uint32), np.empty(TILE, np.uint8), bins.shape[1]
    for first in range(0, len(bins), TILE):
        positions, tile, own_totals = scratch[: len(bins) - first], flattened(bins[first:]), totals[first:]
        sweep.transpose(tile, width, len(positions), columns)
        for t in range(len(tree_weights)):
            start, size = tree_starts[t], tree_starts[t + 1] - tree_starts[t]
            own_exits, leaves = exits[start:], values[start:]
            prefetch_all(own_exits, min(size // 2, _MOST_PREFETCHED))
            prefetch_all(leaves, min(size * leaves.shape[1], _MOST_PREFETCHED))
            sweep.sweep(steps[STEPS_PER_NODE * start :], extents[t, 0], columns, labels)
            for i in range(len(positions)):
                positions[i] = own_exits[labels[i]]
            if not extents[t, 1]:
                walk(nodes[start * NODE_WORDS :], tile, np.uint64(width), positions)
            _add_one_tree(leaves, tree_weights[t], tree_outputs[t], positions, own_totals)
